"""The network that all containers share."""

import pytest
from engine import Names
from network import make_bridge


@pytest.fixture(scope="session")
def names(tmp_path_factory: pytest.TempPathFactory) -> Names:
    make_bridge()
    return Names(tmp_path_factory.mktemp("names") / "hosts")
