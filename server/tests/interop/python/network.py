"""A network namespace for each node, joined by a bridge in this process's own."""

import os
import subprocess
import time
from collections.abc import Callable

PATIENCE = 90.0


def wait_until(condition: Callable[[], bool], what: str) -> None:
    """Returns once `condition` holds, and fails if it takes absurdly long."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)


def _ip(*commands: str, prefix: tuple[str, ...] = ()) -> None:
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def make_bridge() -> None:
    """Gives clients in this namespace a way to every `Host`."""
    links = subprocess.check_output(["ip", "-brief", "link", "show", "up"], text=True)
    assert not links, "start this suite with ./run, which gives it a network of its own"
    _ip(
        "link add hub type bridge",
        "address add 10.0.0.100/24 dev hub",
        "link set hub up",
        "link set lo up",
    )


class Host:
    """One node's network. It lasts across the node's restarts."""

    def __init__(self, number: int) -> None:
        self.address = f"10.0.0.{number}"
        holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        namespace = f"/proc/{holder.pid}/ns/net"
        ours = os.readlink("/proc/self/ns/net")
        wait_until(lambda: os.readlink(namespace) != ours, "the namespace exists")
        self.enter = ("nsenter", f"--net={namespace}")
        _ip(
            f"link add node{number} type veth peer name eth0 netns {holder.pid}",
            f"link set node{number} master hub up",
        )
        _ip(
            f"address add {self.address}/24 dev eth0",
            "link set eth0 up",
            "link set lo up",
            prefix=self.enter,
        )

    def stop_hearing(self, other: "Host") -> None:
        """Drops what comes from `other`, in silence."""
        self._nft(
            "add table ip cut",
            "add chain ip cut input { type filter hook input priority 0; }",
            f"add rule ip cut input ip saddr {other.address} drop",
        )

    def heal(self) -> None:
        """Hears everyone again."""
        self._nft("flush ruleset")

    def _nft(self, *rules: str) -> None:
        subprocess.run(
            [*self.enter, "nft", "-f", "-"], input="\n".join(rules), text=True, check=True
        )
