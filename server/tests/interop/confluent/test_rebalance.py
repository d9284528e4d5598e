"""A group with more members than partitions."""

from functools import partial
from threading import Thread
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

    def shares_are(expected: list[list[int]]) -> bool:
        for member in members:
            member.poll(0.01)
        shares = ([it.partition for it in member.assignment()] for member in members)
        return sorted(shares) == expected

    eventually(lambda: shares_are([[], [], [0]]))
    admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    eventually(lambda: shares_are([[], [0], [1]]))
    members.sort(key=lambda member: len(member.assignment()))
    # A member that closes may be in a rebalance, which ends only if the others go on polling.
    for left in ([[0], [1]], [[0, 1]], []):
        leaving = Thread(target=members.pop().close)
        leaving.start()
        eventually(partial(shares_are, left))
        leaving.join()
