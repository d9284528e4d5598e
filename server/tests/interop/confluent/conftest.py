"""Clients at their default settings, but for the address."""

import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import pytest
from confluent_kafka import Consumer, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

PATIENCE = 30.0


def settings(extra: dict[str, Any] | None = None) -> dict[str, Any]:
    return {"bootstrap.servers": os.environ["BOOTSTRAP"]} | (extra or {})


def eventually(check: Callable[[], bool]) -> None:
    """Kafka answers an admin request a moment before its brokers act on it."""
    deadline = time.monotonic() + PATIENCE
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def create(admin: AdminClient, topic: str, partitions: int = 1, **config: str) -> None:
    dotted = {key.replace("_", "."): value for key, value in config.items()}
    admin.create_topics([NewTopic(topic, partitions, config=dotted)])[topic].result()
    eventually(lambda: topic in admin.list_topics(timeout=PATIENCE).topics)


def produce(
    topic: str, records: list[dict[str, Any]], extra: dict[str, Any] | None = None
) -> list[Message]:
    """Sends each record's keyword arguments, and returns the delivery reports."""
    reports: list[Message] = []
    producer = Producer(settings(extra))
    for record in records:
        producer.produce(topic, on_delivery=lambda _, it: reports.append(it), **record)
    assert producer.flush(PATIENCE) == 0
    return reports


def consume(consumer: Consumer, starts: list[TopicPartition], count: int) -> list[Message]:
    consumer.assign(starts)
    messages = consumer.consume(count, PATIENCE)
    assert [message.error() for message in messages] == [None] * count
    return messages


@pytest.fixture
def topic(request: pytest.FixtureRequest) -> str:
    """A name of the test's own."""
    return re.sub(r"\W", "-", request.node.name)


@pytest.fixture
def admin() -> AdminClient:
    return AdminClient(settings())


@pytest.fixture
def consumer() -> Iterator[Consumer]:
    """librdkafka insists on a group id, although assignment does not use one."""
    options = {
        "group.id": "unused",
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "check.crcs": True,
    }
    consumer = Consumer(settings(options))
    yield consumer
    consumer.close()
