"""A member on confluent-kafka. members.py describes its arguments and its output."""

import select
import struct
import sys

from confluent_kafka import Consumer, KafkaException, TopicPartition

PROTOCOLS: dict[str, dict[str, str | int]] = {
    "eager": {"partition.assignment.strategy": "range"},
    "cooperative": {"partition.assignment.strategy": "cooperative-sticky"},
    "consumer": {"group.protocol": "consumer"},
}
CLASSIC_TIMING: dict[str, str | int] = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 300}


def generation(consumer: Consumer) -> int:
    """Python has it only inside librdkafka's serialized group metadata, after the format's name."""
    return int(struct.unpack_from("=i", consumer.consumer_group_metadata(), len("CGMDv2:"))[0])


def read_and_commit(consumer: Consumer, topic: str) -> None:
    """Takes one record at a time, so that no rebalance comes between reading and committing."""
    record = consumer.poll(0.1)
    if record is None or record.error():
        return
    partition, offset, value = record.partition(), record.offset(), record.value()
    assert partition is not None and offset is not None and value is not None
    print("read", partition, offset, value.decode(), flush=True)
    before = generation(consumer)
    try:
        results = consumer.commit(
            offsets=[TopicPartition(topic, partition, offset + 1)], asynchronous=False
        )
    except KafkaException:
        return
    if results[0].error is None:
        print("committed", partition, offset + 1, before, flush=True)


def main(bootstrap: str, group: str, topic: str, protocol: str) -> None:
    """Reads until a line comes on standard input."""
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": group,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "reconnect.backoff.max.ms": 500,
            **PROTOCOLS[protocol],
            **({} if protocol == "consumer" else CLASSIC_TIMING),
        }
    )
    consumer.subscribe([topic])
    while not select.select([sys.stdin], [], [], 0)[0]:
        read_and_commit(consumer, topic)
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
