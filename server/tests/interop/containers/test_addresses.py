"""Wildcards, both families and names with several addresses, beside what Kafka does with them."""

import socket
import subprocess
from pathlib import Path

import pytest
from engine import Container, Names, new_host, round_trip
from processes import PORT, brokers, wait_until


def answers(address: str, port: int) -> bool:
    try:
        socket.create_connection((address, port), timeout=30).close()
    except ConnectionRefusedError:
        return False
    return True


@pytest.mark.parametrize("kafka", [False, True], ids=["skidway", "kafka"])
def test_which_families_a_listener_answers_on(kafka: bool, names: Names, tmp_path: Path) -> None:
    first = PORT + (20 if kafka else 0)
    hosts = ["", "[::]", "::", "localhost", "0.0.0.0", "[::1]"]
    ports = [first + 10 + index for index in range(len(hosts))]
    extra = [f"L{port}://{host}:{port}" for host, port in zip(hosts, ports, strict=True)]
    plain = f"PLAINTEXT://127.0.0.1:{first}"
    protocols = [f"{it}:PLAINTEXT" for it in ("PLAINTEXT", "CONTROLLER", *(f"L{p}" for p in ports))]
    settings = [
        f"listeners={plain},{','.join(extra)},CONTROLLER://127.0.0.1:{first + 1}",
        f"advertised.listeners={plain}",
        f"listener.security.protocol.map={','.join(protocols)}",
    ]
    with brokers(tmp_path, 1, *settings, kafka=kafka):
        # Kafka opens its listeners one after another, and is taken for ready at the first.
        wait_until(
            lambda: all(answers("127.0.0.1", port) or answers("::1", port) for port in ports),
            "every listener is open",
        )
        found = [(answers("127.0.0.1", port), answers("::1", port)) for port in ports]
    both, ipv4, ipv6 = (True, True), (True, False), (False, True)
    # Kafka binds only one of a name's addresses, and takes IPv4's wildcard for IPv6's.
    assert found == [both, both, both, *([ipv4, both] if kafka else [both, ipv4]), ipv6]


@pytest.mark.parametrize(
    ("setting", "listen", "dial"),
    [
        ("net/ipv6/bindv6only", ":9092", ["127.0.0.1:9092", "[::1]:9092", "localhost:9092"]),
        ("net/ipv6/conf/all/disable_ipv6", ":9092", ["127.0.0.1:9092", "localhost:9092"]),
        ("net/ipv6/conf/all/disable_ipv6", "localhost:9092", ["LOCALHOST:9092"]),
        ("net/ipv6/bindv6only", "[fe80::1%eth0]:9092", ["[fe80::1%eth0]:9092"]),
    ],
)
def test_clients_get_through_however_the_machine_has_ipv6(
    setting: str, listen: str, dial: list[str], names: Names, tmp_path: Path
) -> None:
    host = new_host()
    script = f"ip address add fe80::1/64 dev eth0 nodad && echo 1 >/proc/sys/{setting}"
    subprocess.run([*host.enter, "sh", "-c", script], check=True)
    command = ["skidway", "serve", "--ephemeral", f"--listen={listen}"]
    container = Container(host, command, {}, {}, tmp_path)
    container.await_line(" serving\n")
    for index, address in enumerate(dial):
        round_trip(f"topic-{index}", "--bootstrap", address, inside=host)
    container.stop()


def test_a_second_ephemeral_node_needs_only_another_port(names: Names, tmp_path: Path) -> None:
    host = new_host()
    nodes: list[Container] = []
    for flags in ([], ["--listen=127.0.0.1:0"]):
        command = ["skidway", "serve", "--ephemeral", *flags]
        nodes.append(Container(host, command, {}, {}, tmp_path / str(len(nodes))))
        nodes[-1].await_line(" serving\n")
    for node in nodes:
        node.stop()
