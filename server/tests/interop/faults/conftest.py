"""The hosts that all tests share, and a new cluster on them for each."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from cluster import Cluster
from network import Host, make_bridge


@pytest.fixture(scope="session")
def hosts() -> list[Host]:
    make_bridge()
    return [Host(number) for number in (1, 2, 3)]


@pytest.fixture
def settings() -> list[str]:
    return []


@pytest.fixture
def cluster(hosts: list[Host], settings: list[str], tmp_path: Path) -> Iterator[Cluster]:
    cluster = Cluster(hosts, settings, tmp_path)
    yield cluster
    for node in cluster.nodes:
        node.process.kill()
        node.process.wait()
        node.host.heal()
        print(f"--- {node.log.name}\n{node.log.read_text()}")
