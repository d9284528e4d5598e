"""One story for each client, played by two or three groups at once on one topic."""

import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TypeVar

import pytest
from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Message,
    Producer,
)
from confluent_kafka.admin import AdminClient, NewTopic
from members import PROGRAMS, Group
from nodes import IDS, Nodes
from processes import PATIENCE, wait_until

TOPIC = "orders"
PARTITIONS = range(6)
ALL_PROTOCOLS = ["eager", "cooperative", "consumer"]
PROTOCOLS = {
    "java": ALL_PROTOCOLS,
    "confluent": ALL_PROTOCOLS,
    "franz": ALL_PROTOCOLS,
    "sarama": ["eager", "cooperative"],
    "kafkajs": ["eager", "eager"],
}
PASSING = {
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
}

T = TypeVar("T")


class Feed:
    """Produces to every partition five times a second."""

    def __init__(self, bootstrap: str) -> None:
        self._acknowledged: list[tuple[int, ...]] = []
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[bootstrap], daemon=True)
        self._thread.start()

    def _run(self, bootstrap: str) -> None:
        producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True})
        numbers = itertools.count()
        while not self._stopped.wait(0.2):
            for partition in PARTITIONS:
                value = str(next(numbers))
                producer.produce(TOPIC, value, partition=partition, on_delivery=self._note)
            producer.poll(0)

    def _note(self, error: KafkaError | None, record: Message) -> None:
        if error is None:
            place = (record.partition() or 0, record.offset() or 0)
            self._acknowledged.append((*place, int(record.value() or b"")))

    def records(self) -> set[tuple[int, ...]]:
        """The partition, offset and value of every record acknowledged so far."""
        return set(self._acknowledged[:])

    def stop(self) -> None:
        """Produces no more."""
        self._stopped.set()
        self._thread.join()


@pytest.fixture
def nodes(tmp_path: Path) -> Iterator[Nodes]:
    """A cluster that has the topic."""
    cluster = Nodes(tmp_path)
    for node in IDS:
        cluster.start(node)
    try:
        wait_until(cluster.are_ready, "the nodes are ready")
        admin = AdminClient({"bootstrap.servers": cluster.bootstrap})
        admin.create_topics([NewTopic(TOPIC, len(PARTITIONS), 3)])[TOPIC].result()
        yield cluster
    finally:
        cluster.kill(*IDS)


def catch_up(groups: list[Group], feed: Feed) -> None:
    """Waits until every group has committed, in every partition, a record newer than any so far."""
    ends = {partition: offset + 1 for partition, offset, _ in sorted(feed.records())}
    # The feed hears of acknowledgements late, so a member that has gone may have committed more.
    before = {group.name: group.committed() for group in groups}

    def is_ahead(group: Group) -> bool:
        now, then = group.committed(), before[group.name]
        return all(now.get(it, 0) > max(ends.get(it, 0), then.get(it, 0)) for it in PARTITIONS)

    for group in groups:
        wait_until(partial(is_ahead, group), f"{group.name} catches up")


def add(groups: list[Group], *names: str) -> None:
    """Starts members in every group, and waits until each has partitions."""
    for group, name in itertools.product(groups, names):
        group.start(name)
    wait_until(
        lambda: all(group.has_committed(name) for group in groups for name in names),
        f"{names} commit",
    )


def patiently(ask: Callable[[], Future[T]]) -> T:
    """Asks again while the coordinator moves or loads, which librdkafka leaves to its caller."""
    answers: list[T] = []

    def is_answered() -> bool:
        try:
            answers.append(ask().result())
        except KafkaException as failure:
            if failure.args[0].code() not in PASSING:
                raise
        return bool(answers)

    wait_until(is_answered, "the coordinator answers")
    return answers[0]


def coordinator(bootstrap: str, group: Group) -> int:
    """The id of the node that coordinates it."""
    admin = AdminClient({"bootstrap.servers": bootstrap})
    describe = partial(admin.describe_consumer_groups, [group.name], request_timeout=PATIENCE)
    return int(patiently(lambda: describe()[group.name]).coordinator.id)


def stored(bootstrap: str, group: Group) -> dict[int, int]:
    """The offsets that its coordinator has."""
    admin = AdminClient({"bootstrap.servers": bootstrap})
    asked = [ConsumerGroupTopicPartitions(group.name)]
    ask = partial(admin.list_consumer_group_offsets, asked, request_timeout=PATIENCE)
    listed = patiently(lambda: ask()[group.name])
    return {it.partition: it.offset for it in listed.topic_partitions}


def kill_each_coordinator(nodes: Nodes, groups: list[Group], feed: Feed) -> None:
    """Kills nodes under running groups until every group has lost its coordinator."""
    spared = groups
    while spared:
        coordinators = [coordinator(nodes.bootstrap, group) for group in spared]
        victim = coordinators[0]
        spared = [group for group, node in zip(spared, coordinators, strict=True) if node != victim]
        nodes.kill(victim)
        catch_up(groups, feed)
        nodes.start(victim)
        wait_until(nodes.are_ready, "the node is back")


def check_commits_never_go_back(group: Group) -> None:
    """Were a commit lost, a later owner of the partition would commit a lower offset."""
    for partition in PARTITIONS:
        commits = [
            (generation, offset)
            for member in group.members.values()
            for index, offset, generation in member.lines("committed")
            if index == partition
        ]
        offsets = [offset for _, offset in sorted(commits)]
        assert offsets == sorted(offsets), f"{group.name} went back in partition {partition}"


@pytest.mark.parametrize("client", PROTOCOLS)
def test_groups_read_every_record_whoever_dies(client: str, nodes: Nodes, tmp_path: Path) -> None:
    groups = [
        Group(name, [*PROGRAMS[client], nodes.bootstrap, name, TOPIC, protocol], tmp_path)
        for number, protocol in enumerate(PROTOCOLS[client])
        for name in [f"{protocol}-{number}"]
    ]
    feed = Feed(nodes.bootstrap)
    with ExitStack() as cleanup:
        cleanup.callback(feed.stop)
        for group in groups:
            cleanup.callback(group.kill_all)
        add(groups, "first", "second")
        for group in groups:
            group.kill("first")
        catch_up(groups, feed)
        add(groups, "third")
        kill_each_coordinator(nodes, groups, feed)
        for group in groups:
            group.leave("second")
        produced = feed.records()
        catch_up(groups, feed)

    # With the members dead, nothing can make up for a commit that a crash of every node loses.
    nodes.kill(*IDS)
    for node in IDS:
        nodes.start(node)
    wait_until(nodes.are_ready, "the nodes are back")
    for group in groups:
        assert not produced - group.reads(), f"{group.name} missed records"
        shared = {key: names for key, names in group.owners().items() if len(names) > 1}
        assert not shared, f"{group.name} had two owners of a partition in one generation"
        assert len({generation for _, generation in group.owners()}) >= 3
        check_commits_never_go_back(group)
        kept = stored(nodes.bootstrap, group)
        assert all(kept[it] >= offset for it, offset in group.committed().items()), group.name
