"""As much of a container engine as the image needs."""

import itertools
import json
import os
import platform
import signal
import struct
import subprocess
from collections.abc import Iterable
from pathlib import Path

from network import PATIENCE, Host, wait_until

ROOT = Path(__file__).resolve().parents[4]
BINARY = os.environ["INTEROP_BINARY"]


def _instruction(name: str) -> str:
    lines = (ROOT / "deploy/Dockerfile").read_text().splitlines()
    return [it.split(" ", 1)[1] for it in lines if it.startswith(f"{name} ")][-1]


ENTRYPOINT: list[str] = json.loads(_instruction("ENTRYPOINT"))
CMD: list[str] = json.loads(_instruction("CMD"))
WORKDIR = _instruction("WORKDIR")
USER = _instruction("USER").split(":")[0]


def _without_io_uring() -> bytes:
    """A seccomp filter under which its three calls fail with EPERM."""
    assert platform.machine() in ("x86_64", "aarch64"), "the calls' numbers are for these"
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    steps = [(load, 0, 0, 0)]
    for call in (425, 426, 427):
        steps += [(jump_if_equal, 0, 1, call), (give, 0, 0, 0x50001)]
    return b"".join(struct.pack("HBBI", *it) for it in [*steps, (give, 0, 0, 0x7FFF0000)])


class Names:
    """The hosts file of this process and of every container."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._addresses: dict[str, list[str]] = {}
        path.touch()
        self.point("localhost", ["::1", "127.0.0.1"])
        subprocess.run(["mount", "--bind", path, "/etc/hosts"], check=True)

    def point(self, name: str, addresses: Iterable[str]) -> None:
        """With no address, the name is gone."""
        self._addresses[name] = list(addresses)
        lines = [f"{it} {name}\n" for name, all in self._addresses.items() for it in all]
        # In place, since it is mounted; and never shorter, so that no reader finds it empty.
        with self._path.open("r+") as file:
            file.write("".join(lines).ljust(16_000))


_numbers = itertools.count(1)


def new_host() -> Host:
    """One with an address that nothing has had yet."""
    return Host(next(_numbers))


class Container:
    """One run of a command in the image. Its output goes to `output.log` in `directory`."""

    def __init__(
        self,
        host: Host,
        command: list[str],
        environment: dict[str, str],
        mounts: dict[str, Path],
        directory: Path,
    ) -> None:
        self.host, self._log = host, directory / "output.log"
        sandbox = ["bwrap", "--unshare-user", "--uid", USER, "--gid", USER, "--clearenv"]
        for path in (
            "/bin",
            "/sbin",
            "/lib",
            "/lib64",
            "/sys",
            "/usr/bin",
            "/usr/lib",
            "/usr/lib64",
        ):
            sandbox += ["--ro-bind-try", path, path]
        for path in ("/etc/host.conf", "/etc/hosts", "/etc/nsswitch.conf"):
            sandbox += ["--ro-bind-try", path, path]
        sandbox += ["--bind", "/proc", "/proc", "--dev", "/dev"]
        sandbox += ["--ro-bind", BINARY, "/usr/local/bin/skidway"]
        own = {path: directory / path.replace("/", "_") for path in ("/tmp", WORKDIR)}
        for path, source in (own | mounts).items():
            if not source.exists():
                source.mkdir(parents=True)
            sandbox += ["--bind", str(source), path]
        for name, value in ({"PATH": "/usr/local/bin:/usr/bin:/bin"} | environment).items():
            sandbox += ["--setenv", name, value]
        (directory / "filter").write_bytes(_without_io_uring())
        with (directory / "filter").open() as rules, self._log.open("ab") as log:
            sandbox += ["--remount-ro", "/", "--chdir", WORKDIR, "--seccomp", str(rules.fileno())]
            self._process = subprocess.Popen(
                [*host.enter, *sandbox, *command], stdout=log, stderr=log, pass_fds=[rules.fileno()]
            )

    def log(self) -> str:
        """What this run and earlier ones have printed."""
        return self._log.read_text()

    def check(self) -> None:
        """Fails if it has ended."""
        assert self._process.poll() is None, self.log()

    def await_line(self, text: str) -> None:
        """Waits until its log has `text`."""

        def is_there() -> bool:
            self.check()
            return text in self.log()

        wait_until(is_there, f"the log has {text!r}")

    def wait(self) -> None:
        """Waits for it to end well."""
        assert self._process.wait(PATIENCE) == 0, self.log()

    def stop(self) -> None:
        """SIGTERM, which it must take well."""
        self.check()
        pid = self._process.pid
        os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), signal.SIGTERM)
        self.wait()


def skidway(*arguments: str, inside: Host | None = None, text: str = "") -> str:
    """The output of a client command, which runs beside the containers or on the network of one."""
    command = [*(inside.enter if inside else ()), BINARY, *arguments]
    done = subprocess.run(command, input=text, text=True, capture_output=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return done.stdout


def round_trip(topic: str, *flags: str, inside: Host | None = None) -> None:
    """Writes a record, and reads it in a group."""
    skidway("produce", topic, *flags, inside=inside, text="hello\n")
    read = ("consume", topic, "--from-beginning", "--count", "1", "--group", topic)
    assert skidway(*read, *flags, inside=inside) == "hello\n"
