"""Three `skidway serve` processes, each on a host of its own."""

import http.client
import os
import secrets
import signal
import struct
import subprocess
from pathlib import Path

from network import PATIENCE, Host, wait_until


class Node:
    """A process, and the data that outlives it."""

    def __init__(self, node_id: int, host: Host, flags: list[str], directory: Path) -> None:
        self.host = host
        self.log = directory / f"node-{node_id}.log"
        self._data = directory / f"node-{node_id}"
        self._command = [
            *host.enter,
            os.environ["INTEROP_BINARY"],
            "serve",
            f"--node-id={node_id}",
            *flags,
            f"--data-dir={self._data}",
            f"--peer-secret-file={directory / 'secret'}",
            "--listen=0.0.0.0:9092",
            "--http=0.0.0.0:9644",
            "--shards=2",
            "--memory=256MiB",
            # A follower that only its leader can't reach holds writes up for this long.
            "--set=replica.lag.time.max.ms=3000",
        ]
        self.start()

    def start(self) -> None:
        """Starts a new process on the same data."""
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stderr=log)

    def kill(self) -> None:
        """SIGKILL."""
        self.process.kill()
        assert self.process.wait() == -signal.SIGKILL, "it had ended by itself"

    def is_ready(self) -> bool:
        """Whether it serves, and is in sync everywhere."""
        assert self.process.poll() is None, f"a node ended: see {self.log}"
        return self._get("/health/ready") is not None

    def is_active_controller(self) -> bool:
        """Whether it believes so itself."""
        return "\nskidway_active_controller 1\n" in (self._get("/metrics") or "")

    def metadata_index(self) -> str | None:
        """How far it has applied the metadata."""
        lines = (self._get("/metrics") or "").splitlines()
        return next((it for it in lines if it.startswith("skidway_metadata_index ")), None)

    def count(self, name: str) -> int:
        """A counter, added up over its shards."""
        lines = (self._get("/metrics") or "").splitlines()
        values = [it.split()[-1] for it in lines if it.startswith(f"skidway_{name}_total")]
        assert values, f"it has no counter {name}"
        return sum(map(int, values))

    def batches(self) -> list[bytes]:
        """The batches in its segment files, partition after partition."""
        found = []
        for segment in sorted(self._data.rglob("0*.log")):
            if segment.is_relative_to(self._data / "metadata"):
                continue
            contents, start = segment.read_bytes(), 0
            while start + 12 <= len(contents):
                (length,) = struct.unpack_from(">i", contents, start + 8)
                if length <= 0:
                    break
                found.append(contents[start : start + 12 + length])
                start += 12 + length
        return found

    def _get(self, path: str) -> str | None:
        connection = http.client.HTTPConnection(self.host.address, 9644, timeout=5)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read().decode() if response.status == 200 else None
        except OSError:
            return None
        finally:
            connection.close()


class Cluster:
    """Node `n` is at index `n - 1`."""

    def __init__(self, hosts: list[Host], settings: list[str], directory: Path) -> None:
        numbered = list(enumerate(hosts, start=1))
        voters = ",".join(f"{node_id}@{host.address}:9093" for node_id, host in numbered)
        (directory / "secret").write_text(secrets.token_hex())
        flags = [f"--voters={voters}", *(f"--set={it}" for it in settings)]
        self.nodes = [Node(node_id, host, flags, directory) for node_id, host in numbered]
        self.bootstrap = ",".join(f"{host.address}:9092" for host in hosts)

    def wait_until_ready(self) -> None:
        """Waits for every node, and for them to agree on one active controller."""

        def are_ready() -> bool:
            # A node that was cut off takes itself for ready until it hears that it was fenced.
            indexes = {node.metadata_index() for node in self.nodes}
            return all(node.is_ready() for node in self.nodes) and len(indexes) == 1

        wait_until(are_ready, "all nodes are ready")
        wait_until(
            lambda: sum(node.is_active_controller() for node in self.nodes) == 1,
            "there is one active controller",
        )

    def by_role(self) -> list[Node]:
        """The active controller, then the others."""
        return sorted(self.nodes, key=lambda node: not node.is_active_controller())

    def stop(self) -> None:
        """SIGTERM, which every node must take well."""
        for node in self.nodes:
            node.process.terminate()
        assert [node.process.wait(PATIENCE) for node in self.nodes] == [0] * len(self.nodes)
