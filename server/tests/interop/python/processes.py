"""Brokers and Java programs, for the suites that kill them."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

PATIENCE = 180
PORT = int(os.environ["INTEROP_PORT"])


def wait_until(condition: Callable[[], bool], what: str) -> None:
    """Fails if `condition` does not come to hold."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.2)


class Brokers:
    """A cluster that the harness runs."""

    def __init__(self, harness: subprocess.Popen[str]) -> None:
        self._harness = harness
        self.bootstrap = self._answer()

    def kill(self, *nodes: int) -> None:
        """SIGKILL."""
        print(*nodes, file=self._harness.stdin, flush=True)
        self._answer()

    def restart(self) -> None:
        """Starts the nodes that were killed, and waits until they serve."""
        print(file=self._harness.stdin, flush=True)
        self._answer()

    def _answer(self) -> str:
        assert self._harness.stdout
        line: str = self._harness.stdout.readline().strip()
        assert line, "the brokers failed"
        return line


@contextmanager
def brokers(directory: Path, nodes: int, *settings: str, kafka: bool = False) -> Iterator[Brokers]:
    """The brokers under test or, beside them, Apache Kafka. Fails if a node dies unasked."""
    command = [os.environ["INTEROP_HARNESS"], f"--directory={directory}"]
    command.append(f"--port={PORT + 20 if kafka else PORT}")
    if os.environ["INTEROP_BINARY"] and not kafka:
        command.append(f"--skidway={os.environ['INTEROP_BINARY']}")
    command += ["brokers", str(nodes), *settings]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as harness:
        yield Brokers(harness)
    assert harness.returncode == 0, "a node ended"


class Java:
    """A program on the class path, whose output goes to `output.log` in a directory of its own."""

    def __init__(self, directory: Path, *arguments: str) -> None:
        self.directory = directory
        self._arguments = arguments
        self._process: subprocess.Popen[bytes] | None = None
        directory.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> "Java":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Starts it, or starts it again."""
        small = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        # A JVM that is killed leaves its native libraries behind.
        bound = ["setpriv", "--pdeathsig=KILL"]  # It must not outlive a test that is killed.
        command = [*bound, "java", *small, f"-Djava.io.tmpdir={self.directory}", *self._arguments]
        with (self.directory / "output.log").open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)

    def kill(self) -> None:
        """SIGKILL."""
        if self._process:
            self._process.kill()
            self._process.wait()
        self._process = None

    def check(self) -> None:
        """Fails if it has ended unasked."""
        assert not self._process or self._process.poll() is None, f"{self.directory.name} ended"

    def output(self) -> str:
        """All that it has printed."""
        return (self.directory / "output.log").read_text(errors="replace")
