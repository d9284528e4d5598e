"""Writes what runc needs to run a node as the Dockerfile does.

bundle.py allow < NAMES                       a seccomp profile that allows those calls
bundle.py config PROFILE BINARY ARGUMENT...   a config.json, for ./root and ./data
"""

import json
import sys
from pathlib import Path

USER = 10092
HOME = "/var/lib/skidway"


def bind(source: str | Path, destination: str, mode: str = "ro") -> object:
    return {"source": str(source), "destination": destination, "options": ["rbind", mode]}


def config(profile: str, binary: str, *arguments: str) -> object:
    system = [it for it in ("/usr", "/lib", "/lib64", "/etc", "/sys") if Path(it).exists()]
    return {
        "ociVersion": "1.0.2",
        "root": {"path": "root", "readonly": True},
        "process": {
            "args": ["/skidway", *arguments],
            "cwd": HOME,
            "user": {"uid": USER, "gid": USER},
            "capabilities": {},
        },
        "mounts": [
            {"type": "proc", "source": "proc", "destination": "/proc"},
            {"type": "tmpfs", "source": "tmpfs", "destination": "/dev"},
            *(bind(path, path) for path in system),
            bind(binary, "/skidway"),
            bind(Path("data").resolve(), HOME, "rw"),
        ],
        "linux": {
            "namespaces": [{"type": "mount"}, {"type": "pid"}],
            "seccomp": json.loads(Path(profile).read_text()),
        },
    }


def allow() -> object:
    rule = {"action": "SCMP_ACT_ALLOW", "names": sorted(set(sys.stdin.read().split()))}
    return {"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [rule]}


if __name__ == "__main__":
    json.dump(allow() if sys.argv[1] == "allow" else config(*sys.argv[2:]), sys.stdout)
