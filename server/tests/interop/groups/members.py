"""Groups whose members are programs on other people's clients.

A member is given bootstrap servers, a group, a topic and a protocol. It leaves when a line comes on
its standard input. It prints `read PARTITION OFFSET VALUE` for each record, and
`committed PARTITION OFFSET GENERATION` for each commit that was acknowledged.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from processes import PATIENCE

WORK = os.environ["INTEROP_WORK"]
JAVA = ["java", "-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
PROGRAMS = {
    "java": [*JAVA, "-cp", f"{WORK}:{os.environ['CLASSPATH']}", "Member"],
    "confluent": [sys.executable, "confluent_member.py"],
    "franz": [f"{WORK}/go-member", "franz"],
    "sarama": [f"{WORK}/go-member", "sarama"],
    "kafkajs": ["node", f"{WORK}/member.mjs"],
}


class Member:
    """A process, and what it has printed."""

    def __init__(self, command: list[str], output: Path) -> None:
        self._output = output
        with output.open("wb") as lines, output.with_suffix(".log").open("wb") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=lines, stderr=log
            )

    def lines(self, kind: str) -> Iterator[tuple[int, ...]]:
        """The numbers on each whole line of this kind."""
        for line in self._output.read_text().split("\n")[:-1]:
            if line.startswith(kind):
                yield tuple(map(int, line.split()[1:]))


class Group:
    """All who are or were members, by name."""

    def __init__(self, name: str, command: list[str], directory: Path) -> None:
        self.name = name
        self.members: dict[str, Member] = {}
        self._present: set[str] = set()
        self._command = command
        self._directory = directory

    def start(self, name: str) -> None:
        """Starts a member."""
        self.members[name] = Member(self._command, self._directory / f"{self.name}-{name}.out")
        self._present.add(name)

    def leave(self, name: str) -> None:
        """Has a member leave in good order."""
        self._present.remove(name)
        self.members[name].process.communicate(b"\n", timeout=PATIENCE)
        assert self.members[name].process.returncode == 0, f"{name} of {self.name} failed"

    def kill(self, name: str) -> None:
        """SIGKILL."""
        self._present.discard(name)
        self.members[name].process.kill()
        self.members[name].process.wait()

    def kill_all(self) -> None:
        """SIGKILL to whoever is left."""
        for name in self.members:
            self.kill(name)

    def committed(self) -> dict[int, int]:
        """Each partition's highest acknowledged commit."""
        for name in self._present:
            assert self.members[name].process.poll() is None, f"{name} of {self.name} ended"
        commits = (line for member in self.members.values() for line in member.lines("committed"))
        return {partition: offset for partition, offset, _ in sorted(commits)}

    def has_committed(self, name: str) -> bool:
        """Whether a member has got as far as committing."""
        return bool(self.committed()) and any(self.members[name].lines("committed"))

    def reads(self) -> set[tuple[int, ...]]:
        """The partition, offset and value of every record that any member read."""
        return {line for member in self.members.values() for line in member.lines("read")}

    def owners(self) -> dict[tuple[int, int], set[str]]:
        """Who committed for each partition in each generation."""
        owners: dict[tuple[int, int], set[str]] = {}
        for name, member in self.members.items():
            for partition, _, generation in member.lines("committed"):
                owners.setdefault((partition, generation), set()).add(name)
        return owners
