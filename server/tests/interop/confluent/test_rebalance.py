"""A group with more members than partitions."""

from typing import Any

import pytest
from confluent_kafka import Consumer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewPartitions
from conftest import create, eventually, settings


@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_idle_members_take_new_and_abandoned_partitions(
    admin: AdminClient, topic: str, assignor: str
) -> None:
    create(admin, topic)
    options: dict[str, Any] = {
        "group.id": topic,
        "partition.assignment.strategy": assignor,
        "heartbeat.interval.ms": 200,
        "topic.metadata.refresh.interval.ms": 500,
    }
    members = [Consumer(settings(options)) for _ in range(3)]
    for member in members:
        member.subscribe([topic])

    def shares() -> list[list[int]]:
        for member in members:
            member.poll(0.01)
        return sorted([it.partition for it in member.assignment()] for member in members)

    eventually(lambda: shares() == [[], [], [0]])
    admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    eventually(lambda: shares() == [[], [0], [1]])
    members.sort(key=lambda member: len(member.assignment()))
    members.pop().close()
    eventually(lambda: shares() == [[0], [1]])
    for member in members:
        member.close()
