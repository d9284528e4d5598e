"""From the last release to this build, as docs/guides/upgrades.md says."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pytest
from contents import check, check_first_example, fill, under_load
from nodes import NEW, OLD, Node, release_of, running
from processes import wait_until

WAIT = "--set=cluster.upgrade.automatic=false"


def cluster(directory: Path, *roles: str) -> list[Node]:
    """The first three vote."""
    nodes = [Node(directory, number, f"--roles={it}") for number, it in enumerate(roles, 1)]
    voters = ",".join(f"{node.number}@{node.peers}" for node in nodes[:3])
    for node in nodes:
        node.flags += [f"--voters={voters}", f"--peer-listen={node.peers}"]
    return nodes


def await_health(broker: Node) -> None:
    """Waits until the next node may be stopped."""

    def is_whole() -> bool:
        status = broker.status()
        return bool(status["healthy"]) and len(status["voters"]) == 3

    wait_until(is_whole, "the cluster is healthy")


def await_versions(broker: Node, version: int, *binaries: str) -> None:
    """Waits until `cluster status` shows this version, and the releases of `binaries`."""
    nodes = [{"id": number, "release": release_of(it)} for number, it in enumerate(binaries, 1)]

    def is_shown() -> bool:
        status = broker.status()
        assert (status["version"] or 0) <= version, "the version rose too soon"
        return bool(status["version"] == version and status["nodes"] == nodes)

    wait_until(is_shown, f"the cluster is at version {version}, with {nodes}")


def await_refusal(broker: Node, reason: str) -> None:
    """`cluster upgrade` fails throughout, and comes to give `reason`."""

    def is_given() -> bool:
        ran = broker.run("cluster upgrade")
        assert ran.returncode == 1, ran
        return f"yet: {reason}." in ran.stderr

    wait_until(is_given, f"the upgrade is refused because {reason}")


@pytest.mark.parametrize("end", [Node.stop, Node.kill])
def test_a_single_node_keeps_all_its_data(tmp_path: Path, end: Callable[[Node], None]) -> None:
    with running([Node(tmp_path, 1)]) as [node]:
        fill(node)
        end(node)
        node.start(NEW)
        await_versions(node, 2, NEW)
        end(node)
        assert "run the newer Skidway" in node.refusal(OLD)
        node.start(NEW)
        check(node)
        check_first_example(node)


def test_a_cluster_rolls_under_load_and_raises_its_version_by_itself(tmp_path: Path) -> None:
    with running(cluster(tmp_path, *["broker,controller"] * 3)) as nodes:
        fill(nodes[0])
        with under_load(nodes) as load:
            binaries = [OLD] * 3
            for index, node in enumerate(nodes):
                await_health(node)
                node.stop()
                node.start(NEW)
                binaries[index] = NEW
                await_versions(node, 1 if OLD in binaries else 2, *binaries)
                load.await_progress()
        check(nodes[0])
        check_first_example(nodes[0])

        await_health(nodes[0])
        nodes[2].stop()
        nodes[2].empty()
        assert "the cluster is at version 2, but node 3 runs release" in nodes[2].refusal(OLD)
        nodes[2].start(NEW)
        await_health(nodes[0])


def test_the_way_back_stays_open_until_the_operator_upgrades(tmp_path: Path) -> None:
    with running(cluster(tmp_path, *["broker,controller"] * 3, "controller")) as nodes:
        *brokers, controller = nodes
        first, second, _ = brokers
        old = release_of(OLD)
        fill(first)
        with under_load(brokers) as load:
            for node in brokers:
                await_health(node)
                node.stop()
                node.start(NEW, WAIT)
                rest = (f"node {it.number} runs release {old}" for it in nodes[node.number :])
                await_refusal(node, "; ".join(rest))
            controller.stop()
            await_refusal(first, "node 4 is down")
            controller.start(NEW, WAIT)
            await_versions(first, 1, NEW, NEW, NEW, NEW)

            # The old release rebuilds the metadata and the replicas from what new nodes send.
            await_health(first)
            first.stop()
            first.empty()
            first.start(OLD)
            await_health(second)
            await_versions(second, 1, OLD, NEW, NEW, NEW)
            load.await_progress()

            first.stop()
            first.start(NEW, WAIT)
            await_health(first)
            await_versions(first, 1, NEW, NEW, NEW, NEW)
            assert first.output("cluster upgrade") == "Raised the cluster from version 1 to 2.\n"
            wait_until(lambda: first.status()["version"] == 2, "the version has risen")
        check(first)
        check_first_example(first)


def test_a_node_that_has_two_secrets_and_one_of_the_last_release_connect(tmp_path: Path) -> None:
    nodes = cluster(tmp_path, *["broker,controller"] * 3)
    for node in nodes:
        secret = node.data.with_name("secret")
        secret.write_text("the secret in use,\non two lines\n")
        secret.with_name("secret.next").write_text("the secret that comes next\n")
        node.flags.append(f"--peer-secret-file={secret}")
    with running(nodes) as [first, *_]:
        first.output("topic create orders --partitions 3 --config min.insync.replicas=3")
        await_health(first)
        first.stop()
        first.start(NEW)
        await_health(first)
        await_versions(first, 1, NEW, OLD, OLD)
        for partition in range(3):
            first.output(f"produce orders --partition {partition}", "paid\n")

        refused = first.run("quota set --client-id app --request-percent 10")
        assert refused.returncode == 1
        # The words are those of the active controller, which may run either release.
        assert "request_percentage" in refused.stderr
        first.output("quota set --client-id app --produce 1MiB")
        for node in nodes:
            wait_until(partial(has_quota, node), f"node {node.number} has the quota")


def has_quota(node: Node) -> bool:
    """Whether it lists the quota of the test above."""
    return "1.00 MiB/s" in node.output("quota list")
