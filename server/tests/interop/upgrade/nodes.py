"""Nodes that can be started with either release."""

import json
import os
import shutil
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from processes import PATIENCE, PORT, wait_until

OLD = os.environ["INTEROP_RELEASED"]
NEW = os.environ["INTEROP_BINARY"]


def release_of(binary: str) -> str:
    """As in 0.1.0."""
    return subprocess.check_output([binary, "--version"], text=True).split()[-1]


class Node:
    """It has a port without logins, on which anyone may do anything, and one with logins."""

    def __init__(self, directory: Path, number: int, *flags: str) -> None:
        self.number = number
        self.data = directory / f"node-{number}" / "data"
        self.address, self.logins, self.peers, self._http = (
            f"127.0.0.1:{PORT + 10 * number + it}" for it in range(4)
        )
        self.flags = list(flags)
        self._log = self.data.with_name("output.log")
        self._log.parent.mkdir(parents=True)
        self._process: subprocess.Popen[bytes] | None = None

    def spawn(self, binary: str, *flags: str) -> None:
        """Starts it, with `flags` for this run only."""
        settings = [
            f"listeners=PLAINTEXT://{self.address},SASL_PLAINTEXT://{self.logins}",
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users=User:ANONYMOUS",
            "offsets.topic.num.partitions=2",
            "transaction.state.log.num.partitions=2",
            "journal.bytes=4194304",
        ]
        command = ["setpriv", "--pdeathsig=KILL", binary, "serve", f"--node-id={self.number}"]
        command += [f"--data-dir={self.data}", f"--http={self._http}", "--shards=2"]
        command += ["--memory=128MiB", *(f"--set={it}" for it in settings), *self.flags, *flags]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)

    def start(self, binary: str, *flags: str) -> None:
        """Starts it, and waits until it is ready."""
        self.spawn(binary, *flags)
        wait_until(self.is_ready, f"node {self.number} is ready")

    def is_ready(self) -> bool:
        """Whether it serves, with all its replicas in sync. Fails if it has ended."""
        assert self._process and self._process.poll() is None, f"node {self.number} ended"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{self._http}/health/ready", timeout=PATIENCE):
                return True
        except OSError:
            return False

    def stop(self) -> None:
        """SIGTERM."""
        assert self._process
        self._process.terminate()
        assert self._process.wait(PATIENCE) == 0

    def kill(self) -> None:
        """SIGKILL."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def empty(self) -> None:
        """Removes its data."""
        shutil.rmtree(self.data)

    def refusal(self, binary: str) -> str:
        """Starts it, expects it to fail, and gives the last line of its log."""
        self.spawn(binary)
        assert self._process and self._process.wait(PATIENCE) != 0
        return self._log.read_text().splitlines()[-1]

    def run(
        self, line: str, stdin: str = "", binary: str = NEW
    ) -> subprocess.CompletedProcess[str]:
        """A client command, aimed at this node."""
        environment = os.environ | {"SKIDWAY_BOOTSTRAP": self.address}
        command = [binary, *line.split(), f"--timeout={PATIENCE}s"]
        return subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True)

    def output(self, line: str, stdin: str = "", binary: str = NEW) -> str:
        """What a client command prints. It must succeed."""
        ran = self.run(line, stdin, binary)
        assert ran.returncode == 0, f"{line}: {ran.stderr}"
        return ran.stdout

    def status(self) -> dict[str, Any]:
        """What `cluster status` says."""
        status: dict[str, Any] = json.loads(self.output("cluster status --json"))
        return status


@contextmanager
def running(nodes: list[Node]) -> Iterator[list[Node]]:
    """Runs the old release on `nodes`."""
    try:
        for node in nodes:
            node.spawn(OLD)
        wait_until(lambda: all(node.is_ready() for node in nodes), "all nodes are ready")
        yield nodes
    finally:
        for node in nodes:
            node.kill()
