"""Administering topics."""

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions
from conftest import PATIENCE, create, eventually


def test_a_topic_is_created_grown_and_deleted(admin: AdminClient, topic: str) -> None:
    def leaders() -> list[int]:
        described = admin.describe_topics(TopicCollection([topic]))[topic].result()
        return [partition.leader.id for partition in described.partitions]

    create(admin, topic, 2)
    assert leaders() == [1, 1]
    with pytest.raises(KafkaException) as refusal:
        create(admin, topic)
    assert refusal.value.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS

    admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
    eventually(lambda: leaders() == [1, 1, 1])
    admin.delete_topics([topic])[topic].result()
    eventually(lambda: topic not in admin.list_topics(timeout=PATIENCE).topics)


def test_settings_are_described_and_changed(admin: AdminClient, topic: str) -> None:
    def retention() -> tuple[str, bool]:
        resource = ConfigResource(ResourceType.TOPIC, topic)
        entry = admin.describe_configs([resource])[resource].result()["retention.ms"]
        return entry.value, entry.is_default

    def change(operation: AlterConfigOpType, value: str | None) -> None:
        entry = ConfigEntry("retention.ms", value, incremental_operation=operation)
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
        admin.incremental_alter_configs([resource])[resource].result()

    create(admin, topic, retention_ms="1000000")
    assert retention() == ("1000000", False)
    with pytest.raises(KafkaException) as refusal:
        change(AlterConfigOpType.SET, "soon")
    assert refusal.value.args[0].code() == KafkaError.INVALID_CONFIG
    change(AlterConfigOpType.DELETE, None)
    eventually(lambda: retention() == ("604800000", True))


def test_the_cluster_is_described(admin: AdminClient) -> None:
    cluster = admin.describe_cluster().result()
    assert ([node.id for node in cluster.nodes], cluster.controller.id) == ([1], 1)
    assert len(cluster.cluster_id) == 22
