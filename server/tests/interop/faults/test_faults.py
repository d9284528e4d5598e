"""No fault loses, duplicates or reorders a record, and the replicas end up the same.

Each node leads two of the six partitions, so every victim is a leader.
"""

import signal
from collections.abc import Callable

import pytest
from cluster import Cluster, Node
from workload import Workload

# A fault is given the victim, then the other two nodes, and ends what it started.
Fault = Callable[[Workload, Node, Node, Node], None]


def kill(workload: Workload, victim: Node, *_: Node) -> None:
    victim.kill()
    workload.advance()
    victim.start()


def pause(workload: Workload, victim: Node, *_: Node) -> None:
    victim.process.send_signal(signal.SIGSTOP)
    workload.advance()
    victim.process.send_signal(signal.SIGCONT)


def kill_all(_: Workload, *nodes: Node) -> None:
    for node in nodes:
        node.process.kill()
    for node in nodes:
        node.kill()
        node.start()


def _cut(workload: Workload, *deaf_to: tuple[Node, Node]) -> None:
    """Clients still reach every node, so a deposed leader gets the chance to acknowledge."""
    for listener, speaker in deaf_to:
        listener.host.stop_hearing(speaker.host)
    workload.advance()
    for listener, _ in deaf_to:
        listener.host.heal()


def isolate(workload: Workload, victim: Node, one: Node, other: Node) -> None:
    _cut(workload, (victim, one), (victim, other), (one, victim), (other, victim))


def deafen(workload: Workload, victim: Node, one: Node, other: Node) -> None:
    _cut(workload, (victim, one), (victim, other))


def mute(workload: Workload, victim: Node, one: Node, other: Node) -> None:
    _cut(workload, (one, victim), (other, victim))


def cut_one_link(workload: Workload, victim: Node, _: Node, other: Node) -> None:
    _cut(workload, (victim, other), (other, victim))


@pytest.mark.parametrize(
    ("fault", "write_caching"),
    [
        *(
            (fault, "false")
            for fault in (kill, pause, kill_all, isolate, deafen, mute, cut_one_link)
        ),
        (kill, "true"),
        (kill_all, "true"),
    ],
)
def test_fault_of_the_active_controller_then_of_another_leader(
    cluster: Cluster, fault: Fault, write_caching: str
) -> None:
    cluster.wait_until_ready()
    config = {"write.caching": write_caching, "segment.bytes": str(1 << 20)}
    workload = Workload(cluster.bootstrap, config)
    try:
        workload.advance()
        for victim in (0, 1):
            nodes = cluster.by_role()
            fault(workload, nodes.pop(victim), *nodes)
            cluster.wait_until_ready()
            workload.advance()
        workload.finish()
    finally:
        workload.close()
    cluster.wait_until_ready()
    cluster.stop()
    first, *others = (node.batches() for node in cluster.nodes)
    same = all(batches == first for batches in others)
    assert first and same, "the replicas hold different batches"
