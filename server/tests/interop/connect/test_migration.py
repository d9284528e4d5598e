"""MirrorMaker 2, set up as the manual says, copies topics and group offsets from Apache Kafka."""

from contextlib import ExitStack, closing
from pathlib import Path

from confluent_kafka import Consumer, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic
from processes import PATIENCE, Java, brokers, wait_until
from topics import create, reader

MANUAL = Path(__file__).parents[4] / "docs/guides/migration.md"
SETTINGS = ("offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=3")
PARTITIONS = 3


def properties(kafka: str, skidway: str) -> str:
    text = MANUAL.read_text().split("```properties\n")[1].split("```")[0]
    assert "kafka-1:9092" in text and "skidway-1:9092" in text
    return text.replace("kafka-1:9092", kafka).replace("skidway-1:9092", skidway)


def order(producer: Producer, numbers: range, commit: bool = True) -> None:
    """Markers and aborted records are not copied, so the two clusters' offsets drift apart."""
    producer.begin_transaction()
    for number in numbers:
        headers: list[tuple[str, str | bytes | None]] = [("number", str(number))]
        partition = number % PARTITIONS
        producer.produce("orders", f"order {number}", f"key {number}", partition, headers=headers)
    assert producer.flush(PATIENCE) == 0
    (producer.commit_transaction if commit else producer.abort_transaction)(PATIENCE)


def partition_of(records: list[Message], partition: int) -> list[Message]:
    return [record for record in records if record.partition() == partition]


def contents(records: list[Message]) -> list[object]:
    return [
        (partition, record.key(), record.value(), record.headers(), record.timestamp())
        for partition in range(PARTITIONS)
        for record in partition_of(records, partition)
    ]


def commit(bootstrap: str, group: str, records: list[Message], count: int) -> None:
    """Has the group commit that it has read `count` records of each partition."""
    last = [partition_of(records, it)[count - 1].offset() or 0 for it in range(PARTITIONS)]
    offsets = [TopicPartition("orders", it, offset + 1) for it, offset in enumerate(last)]
    with closing(Consumer({"bootstrap.servers": bootstrap, "group.id": group})) as consumer:
        consumer.commit(offsets=offsets, asynchronous=False)


def committed(bootstrap: str, group: str) -> list[int]:
    partitions = [TopicPartition("orders", it) for it in range(PARTITIONS)]
    with closing(Consumer({"bootstrap.servers": bootstrap, "group.id": group})) as consumer:
        return [it.offset for it in consumer.committed(partitions, PATIENCE)]


def test_topics_and_group_offsets_arrive(tmp_path: Path) -> None:
    with ExitStack() as stack:
        old = stack.enter_context(brokers(tmp_path / "old", 1, *SETTINGS, kafka=True)).bootstrap
        new = stack.enter_context(brokers(tmp_path / "new", 1, *SETTINGS)).bootstrap
        compacted = {"cleanup.policy": "compact", "delete.retention.ms": "123456789"}
        create(old, NewTopic("orders", PARTITIONS), NewTopic("prices", 2, config=compacted))
        originals = stack.enter_context(reader(old, "orders", PARTITIONS))
        producer = Producer({"bootstrap.servers": old, "transactional.id": "shop"})
        producer.init_transactions(PATIENCE)
        order(producer, range(300))
        order(producer, range(9000, 9030), commit=False)
        order(producer, range(300, 600))
        wait_until(lambda: len(originals.records()) == 600, "Kafka has the orders")
        commit(old, "behind", originals.records(), 150)
        commit(old, "billing", originals.records(), 200)

        file = tmp_path / "mm2.properties"
        file.write_text(properties(old, new))
        main = "org.apache.kafka.connect.mirror.MirrorMaker"
        mirror = stack.enter_context(Java(tmp_path / "mirror", main, str(file)))
        mirror.start()
        admin = AdminClient({"bootstrap.servers": new})

        def has_topics() -> bool:
            mirror.check()
            return {"orders", "prices"} <= admin.list_topics(timeout=PATIENCE).topics.keys()

        wait_until(has_topics, "the topics exist")
        assert len(admin.list_topics(timeout=PATIENCE).topics["prices"].partitions) == 2
        prices = ConfigResource(ResourceType.TOPIC, "prices")
        configs = admin.describe_configs([prices])[prices].result()
        assert {name: configs[name].value for name in compacted} == compacted

        copies = stack.enter_context(reader(new, "orders", PARTITIONS))
        wait_until(lambda: len(copies.records()) >= 600, "the old orders are copied")
        # MirrorMaker may note no offset but the last of a burst, and translates none before that.
        wait_until(lambda: committed(new, "billing") == [200] * 3, "it has noted where it is")
        order(producer, range(600, 900))
        wait_until(lambda: len(originals.records()) == 900, "Kafka has the new orders")
        wait_until(lambda: len(copies.records()) >= 900, "the new orders are copied")
        assert contents(copies.records()) == contents(originals.records())

        # A group that has read everything goes on exactly where it stopped.
        commit(old, "billing", originals.records(), 300)
        ends = [(partition_of(copies.records(), it)[-1].offset() or 0) + 1 for it in range(3)]
        wait_until(lambda: committed(new, "billing") == ends, "the group's offsets are copied")
        # One that is behind may read some records again, but misses none.
        commit(old, "behind", originals.records(), 250)
        wait_until(lambda: min(committed(new, "behind")) > 0, "the other group's are too")
        for partition, offset in enumerate(committed(new, "behind")):
            assert offset <= (partition_of(copies.records(), partition)[250].offset() or 0)
