"""The transactional producer, which speaks the protocol from before KIP-890."""

from contextlib import closing

import pytest
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient
from conftest import PATIENCE, create, eventually, produce, settings


@pytest.fixture
def name(admin: AdminClient, topic: str) -> str:
    """Of a topic with two partitions, a transactional id and a group."""
    create(admin, topic, 2)
    return topic


def start(name: str, timeout_ms: int = 120_000) -> Producer:
    producer = Producer(settings({"transactional.id": name, "transaction.timeout.ms": timeout_ms}))
    producer.init_transactions(PATIENCE)
    return producer


def member(name: str, isolation: str = "read_committed") -> closing[Consumer]:
    options = {
        "group.id": name,
        "isolation.level": isolation,
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "fetch.wait.max.ms": 10,
    }
    return closing(Consumer(settings(options)))


def begin(producer: Producer, name: str, value: str, offset: int) -> None:
    """Begins a transaction that writes to both partitions and commits an offset."""
    producer.begin_transaction()
    for partition in (0, 1):
        producer.produce(name, value, partition=partition)
    assert producer.flush(PATIENCE) == 0
    with member(name) as consumer:
        offsets = [TopicPartition(name, 0, offset)]
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), PATIENCE)


def read(name: str, isolation: str = "read_committed") -> list[str]:
    """The sorted values, up to the end that this isolation level shows."""
    values, unfinished = [], {0, 1}
    with member(name, isolation) as consumer:
        consumer.assign([TopicPartition(name, it, OFFSET_BEGINNING) for it in unfinished])
        while unfinished:
            message = consumer.poll(PATIENCE)
            assert message is not None
            if error := message.error():
                assert error.code() == KafkaError._PARTITION_EOF
                unfinished -= {message.partition()}
            else:
                values.append((message.value() or b"").decode())
    return sorted(values)


def expect_committed(name: str, values: list[str], offset: int) -> None:
    """A transaction's end is acknowledged before its markers are written."""
    eventually(lambda: len(read(name)) >= len(values))
    assert read(name) == values
    with member(name) as consumer:
        assert consumer.committed([TopicPartition(name, 0)], PATIENCE)[0].offset == offset


def expect_fenced(producer: Producer) -> None:
    with pytest.raises(KafkaException) as refusal:
        producer.commit_transaction(PATIENCE)
    error = refusal.value.args[0]
    assert (error.code(), error.fatal()) == (KafkaError._FENCED, True)


def test_a_transaction_shows_once_committed(name: str) -> None:
    producer = start(name)
    begin(producer, name, "a", 1)
    assert (read(name), read(name, "read_uncommitted")) == ([], ["a", "a"])
    producer.commit_transaction(PATIENCE)
    begin(producer, name, "b", 2)
    producer.commit_transaction(PATIENCE)
    expect_committed(name, ["a", "a", "b", "b"], 2)


def test_an_aborted_transaction_never_shows(name: str) -> None:
    producer = start(name)
    begin(producer, name, "dropped", 1)
    producer.abort_transaction(PATIENCE)
    begin(producer, name, "kept", 2)
    producer.commit_transaction(PATIENCE)
    begin(producer, name, "dropped", 3)
    producer.abort_transaction(PATIENCE)
    produce(name, [{"value": "plain", "partition": it} for it in (0, 1)])
    expect_committed(name, ["kept", "kept", "plain", "plain"], 2)
    assert read(name, "read_uncommitted").count("dropped") == 4


def test_a_transaction_that_times_out_is_aborted(name: str) -> None:
    late = start(name, timeout_ms=5000)
    late.begin_transaction()
    late.produce(name, "late", partition=0)
    assert late.flush(PATIENCE) == 0
    produce(name, [{"value": "plain", "partition": 0}])
    eventually(lambda: read(name) != [])
    assert (read(name), read(name, "read_uncommitted")) == (["plain"], ["late", "plain"])
    expect_fenced(late)


def test_a_new_instance_fences_the_old(name: str) -> None:
    zombie = start(name)
    begin(zombie, name, "zombie", 1)
    successor = start(name)
    begin(successor, name, "successor", 2)
    zombie.produce(name, "zombie", partition=0)
    expect_fenced(zombie)
    successor.commit_transaction(PATIENCE)
    expect_committed(name, ["successor", "successor"], 2)
