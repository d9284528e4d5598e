"""Producing, and consuming by assignment."""

import time

import pytest
from confluent_kafka import (
    TIMESTAMP_CREATE_TIME,
    TIMESTAMP_LOG_APPEND_TIME,
    Consumer,
    KafkaError,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient
from conftest import PATIENCE, consume, create, produce

CODECS = ["gzip", "snappy", "lz4", "zstd"]
VALUES = [b"%d " % number * 20 for number in range(3000)]
HOUR_AGO = int(time.time() * 1000) - 3_600_000


@pytest.mark.parametrize("codec", ["none", *CODECS])
def test_records_come_back_in_order(
    admin: AdminClient, consumer: Consumer, topic: str, codec: str
) -> None:
    create(admin, topic, 3)
    records = [{"value": value, "partition": n % 3} for n, value in enumerate(VALUES)]
    options = {"compression.type": codec, "enable.idempotence": True}
    assert not any(report.error() for report in produce(topic, records, options))
    starts = [TopicPartition(topic, partition, 0) for partition in range(3)]
    messages = consume(consumer, starts, len(VALUES))
    for partition in range(3):
        read = [(it.offset(), it.value()) for it in messages if it.partition() == partition]
        assert read == list(enumerate(VALUES[partition::3]))


@pytest.mark.parametrize("codec", CODECS)
def test_the_brokers_compression_is_readable(
    admin: AdminClient, consumer: Consumer, topic: str, codec: str
) -> None:
    create(admin, topic, compression_type=codec)
    produce(topic, [{"value": value} for value in VALUES])
    messages = consume(consumer, [TopicPartition(topic, 0, 1234)], len(VALUES) - 1234)
    assert [message.value() for message in messages] == VALUES[1234:]


def test_null_and_empty_stay_apart(admin: AdminClient, consumer: Consumer, topic: str) -> None:
    create(admin, topic)
    headers = [("a", None), ("a", b""), ("é", b"\x00")]
    produce(topic, [{"key": b"", "value": None, "headers": headers}, {"value": b""}])
    first, second = consume(consumer, [TopicPartition(topic, 0, 0)], 2)
    assert (first.key(), first.value(), first.headers()) == (b"", None, headers)
    assert (second.key(), second.value()) == (None, b"")


def test_offsets_are_found_by_time(admin: AdminClient, consumer: Consumer, topic: str) -> None:
    create(admin, topic)
    produce(topic, [{"timestamp": HOUR_AGO + delay} for delay in (20, 10, 50, 30)])
    for delay, offset in [(0, 0), (21, 2), (51, -1)]:
        query = [TopicPartition(topic, 0, HOUR_AGO + delay)]
        assert consumer.offsets_for_times(query, PATIENCE)[0].offset == offset
    assert consumer.get_watermark_offsets(TopicPartition(topic, 0), PATIENCE) == (0, 4)
    (message,) = consume(consumer, [TopicPartition(topic, 0, 3)], 1)
    assert message.timestamp() == (TIMESTAMP_CREATE_TIME, HOUR_AGO + 30)


def test_the_broker_can_stamp_records(admin: AdminClient, consumer: Consumer, topic: str) -> None:
    create(admin, topic, message_timestamp_type="LogAppendTime")
    (report,) = produce(topic, [{"timestamp": HOUR_AGO}])
    (message,) = consume(consumer, [TopicPartition(topic, 0, 0)], 1)
    kind, stamped = message.timestamp()
    assert (kind, stamped) == (TIMESTAMP_LOG_APPEND_TIME, report.timestamp()[1])
    assert stamped >= HOUR_AGO + 3_600_000


def test_an_offset_out_of_range_resets(admin: AdminClient, consumer: Consumer, topic: str) -> None:
    create(admin, topic)
    produce(topic, [{"value": b"only"}])
    assert consume(consumer, [TopicPartition(topic, 0, 99)], 1)[0].offset() == 0


def test_too_large_a_record_is_refused(admin: AdminClient, topic: str) -> None:
    create(admin, topic, max_message_bytes="1000")
    error = produce(topic, [{"value": bytes(2000)}])[0].error()
    assert error is not None and error.code() == KafkaError.MSG_SIZE_TOO_LARGE
