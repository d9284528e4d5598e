"""An idempotent producer and a consumer that run through the faults, and the check of both."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from network import PATIENCE, wait_until

TOPIC = "orders"
PARTITIONS = range(6)

# With librdkafka's defaults, a client waits a minute for a node that has gone silent.
IMPATIENT: dict[str, Any] = {
    "socket.timeout.ms": 3000,
    "socket.connection.setup.timeout.ms": 3000,
    "topic.metadata.refresh.interval.ms": 1000,
    "metadata.max.age.ms": 300_000,
    "reconnect.backoff.max.ms": 500,
}

# For each partition, the offset and the number of each record, in the order seen.
History = list[list[tuple[int | None, int]]]


def _note(history: History, message: Message) -> None:
    partition, value = message.partition(), message.value()
    assert partition is not None and value is not None
    history[partition].append((message.offset(), int(value)))


class Workload:
    """Writes 0, 1, 2... to every partition, so record `n` must be at offset `n`."""

    def __init__(
        self, bootstrap: str, topic_config: dict[str, str], access: dict[str, str] | None = None
    ) -> None:
        self._config = {"bootstrap.servers": bootstrap, **IMPATIENT, **(access or {})}
        admin = AdminClient(self._config)
        topic = NewTopic(TOPIC, len(PARTITIONS), 3, config=topic_config)
        admin.create_topics([topic])[TOPIC].result(PATIENCE)
        self._sent = 0
        self._failures: list[KafkaError] = []
        self._acknowledged: History = [[] for _ in PARTITIONS]
        self._consumed: History = [[] for _ in PARTITIONS]
        self._stop_producing = threading.Event()
        self._stop_consuming = threading.Event()
        self._threads = ThreadPoolExecutor()
        self._producing = self._threads.submit(self._produce)
        self._consuming = self._threads.submit(self._consume, self._consumed)

    def advance(self) -> None:
        """Waits until records that are not sent yet are acknowledged on every partition."""
        goal = self._sent + 100

        def reached() -> bool:
            assert not self._failures
            for task in (self._producing, self._consuming):
                if task.done():
                    task.result()
            return min(map(len, self._acknowledged)) >= goal

        wait_until(reached, "the producer gets on")

    def finish(self) -> None:
        """Stops, and checks what the producer, the running consumer and a new one saw."""
        self._stop_producing.set()
        self._producing.result()
        assert not self._failures
        reread: History = [[] for _ in PARTITIONS]
        rereading = self._threads.submit(self._consume, reread)
        readers = [self._consuming, rereading]
        wait_until(
            lambda: (
                min(map(len, self._consumed + reread)) >= self._sent
                or any(reader.done() for reader in readers)
            ),
            "the consumers have every record",
        )
        self.close()
        for reader in readers:
            reader.result()
        expected = [(number, number) for number in range(self._sent)]
        for partition in PARTITIONS:
            assert self._consumed[partition] == expected
            assert reread[partition] == expected
            # librdkafka reports no offset for a batch that it learns was a duplicate.
            assert [
                (number if offset is None or offset < 0 else offset, number)
                for offset, number in self._acknowledged[partition]
            ] == expected

    def close(self) -> None:
        """Ends the threads."""
        self._stop_producing.set()
        self._stop_consuming.set()
        self._threads.shutdown()

    def _produce(self) -> None:
        def delivered(error: KafkaError | None, message: Message) -> None:
            if error is None:
                _note(self._acknowledged, message)
            else:
                self._failures.append(error)

        producer = Producer(
            {
                **self._config,
                "acks": "all",
                "enable.idempotence": True,
                "request.timeout.ms": 2000,
                "delivery.timeout.ms": 0,
                "queue.buffering.max.messages": 0,
                "linger.ms": 1,
            }
        )
        while not self._stop_producing.is_set():
            value = str(self._sent).ljust(self._sent * 37 % 2000).encode()
            for partition in PARTITIONS:
                producer.produce(TOPIC, value, partition=partition, on_delivery=delivered)
            self._sent += 1
            producer.poll(0)
            time.sleep(0.002)
        assert producer.flush(PATIENCE) == 0, "records were never acknowledged"

    def _consume(self, history: History) -> None:
        consumer = Consumer(
            {
                **self._config,
                "group.id": "unused",
                "enable.auto.commit": False,
                "auto.offset.reset": "error",
                "check.crcs": True,
            }
        )
        consumer.assign([TopicPartition(TOPIC, partition, 0) for partition in PARTITIONS])
        while not self._stop_consuming.is_set():
            for message in consumer.consume(1000, 0.1):
                error = message.error()
                # A pod's name goes with the pod. The client reports that itself, and carries on.
                if error is not None and error.code() == KafkaError._RESOLVE:
                    continue
                assert error is None, error
                _note(history, message)
        consumer.close()
