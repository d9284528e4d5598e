"""Three `skidway serve` processes on loopback."""

import os
import subprocess
import urllib.request
from pathlib import Path

IDS = (1, 2, 3)


def address(node: int, kind: int) -> str:
    """Kind 0 is for clients, 1 for peers and 2 for HTTP."""
    return f"127.0.0.1:{int(os.environ['INTEROP_PORT']) + 3 * node + kind}"


class Nodes:
    """The processes by node id, and the data that outlives them."""

    def __init__(self, directory: Path) -> None:
        self.bootstrap = ",".join(address(node, 0) for node in IDS)
        self._directory = directory
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def start(self, node: int) -> None:
        """Starts a node on whatever data it has."""
        command = [
            os.environ["INTEROP_BINARY"],
            "serve",
            f"--node-id={node}",
            "--voters=" + ",".join(f"{voter}@{address(voter, 1)}" for voter in IDS),
            f"--data-dir={self._directory}/node-{node}",
            f"--listen={address(node, 0)}",
            f"--http={address(node, 2)}",
            "--shards=2",
            "--memory=256MiB",
            "--set=offsets.topic.num.partitions=6",
            "--set=group.consumer.session.timeout.ms=6000",
            "--set=group.consumer.heartbeat.interval.ms=300",
        ]
        with (self._directory / f"node-{node}.log").open("ab") as log:
            self._processes[node] = subprocess.Popen(command, stderr=log)

    def kill(self, *nodes: int) -> None:
        """SIGKILL, to all at once."""
        for node in nodes:
            self._processes[node].kill()
        for node in nodes:
            self._processes[node].wait()

    def are_ready(self) -> bool:
        """Whether every node serves, and is in sync everywhere."""
        assert all(it.poll() is None for it in self._processes.values()), "a node ended"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            for node in IDS:
                direct.open(f"http://{address(node, 2)}/health/ready", timeout=5).close()
        except OSError:
            return False
        return True
