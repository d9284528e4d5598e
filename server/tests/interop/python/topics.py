"""Topics to work on, and what a reader of committed data finds in them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from processes import PATIENCE

# Nodes come back within seconds, and a client's pause would otherwise grow to ten.
PROMPT: dict[str, Any] = {"reconnect.backoff.max.ms": 500, "log_level": 2}


def create(bootstrap: str, *topics: NewTopic) -> None:
    """Creates the topics."""
    admin = AdminClient({"bootstrap.servers": bootstrap})
    for created in admin.create_topics(list(topics)).values():
        created.result()


def is_in_sync(bootstrap: str) -> bool:
    """Whether every replica of every topic is."""
    admin = AdminClient({"bootstrap.servers": bootstrap} | PROMPT)
    topics = admin.list_topics(timeout=PATIENCE).topics.values()
    partitions = (partition for topic in topics for partition in topic.partitions.values())
    return all(len(partition.isrs) == len(partition.replicas) for partition in partitions)


class Reader:
    """The committed records of one topic, from its beginning."""

    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._records: list[Message] = []

    def records(self) -> list[Message]:
        """All that have arrived by now."""
        while messages := self._consumer.consume(10_000, 0):
            # Errors tell of nodes that are down, or of a topic that is yet to be made.
            self._records += (message for message in messages if not message.error())
        return self._records


@contextmanager
def reader(bootstrap: str, topic: str, partitions: int) -> Iterator[Reader]:
    """librdkafka insists on a group id, although assignment does not use one."""
    settings = {
        "bootstrap.servers": bootstrap,
        "group.id": "unused",
        "enable.auto.commit": False,
        "isolation.level": "read_committed",
        "auto.offset.reset": "earliest",
        "fetch.wait.max.ms": 100,
    }
    with closing(Consumer(settings | PROMPT)) as consumer:
        consumer.assign([TopicPartition(topic, it, OFFSET_BEGINNING) for it in range(partitions)])
        yield Reader(consumer)
