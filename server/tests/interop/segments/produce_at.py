"""produce_at.py TOPIC TIMESTAMP...: writes a large batch with each timestamp."""

import os
import sys

from confluent_kafka import Producer

producer = Producer({"bootstrap.servers": os.environ["BOOTSTRAP"]})
for timestamp in sys.argv[2:]:
    producer.produce(sys.argv[1], bytes(100_000), timestamp=int(timestamp))
    assert producer.flush(60) == 0
