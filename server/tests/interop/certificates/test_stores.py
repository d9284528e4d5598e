"""Each line of cases.txt gets a listener with mutual TLS, and a client with the same stores."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from processes import PORT, brokers

HERE = Path(__file__).resolve().parent
SAMPLES = HERE.parents[3] / "engine/tls/tests/samples"
TYPES = {".pem": "PEM", ".crt": "PEM", ".der": "PEM", ".p12": "PKCS12", ".jks": "JKS"}


@dataclass
class Case:
    name: str
    settings: dict[str, str]
    kafka: str
    skidway: bool
    # Whether Skidway can read the files, whatever the handshake then finds.
    opens: bool


def read_cases() -> list[Case]:
    cases = []
    for line in (SAMPLES / "cases.txt").read_text(encoding="utf-8").splitlines():
        if not line or line.startswith("#"):
            continue
        keys, password, own, trusted, trust_password, kafka, skidway = line.split(maxsplit=6)
        settings = {
            "ssl.keystore.location": str(SAMPLES / keys),
            "ssl.keystore.type": TYPES[Path(keys).suffix],
            "ssl.keystore.password": password,
            "ssl.key.password": own,
            "ssl.truststore.location": str(SAMPLES / trusted),
            "ssl.truststore.type": TYPES.get(Path(trusted).suffix, "JCEKS"),
            "ssl.truststore.password": trust_password,
        }
        given = {key: value for key, value in settings.items() if value != "-"}
        opens = not any(word in skidway for word in ("password", "-keyalg", "-dest", "P-256"))
        cases.append(Case(f"{keys} under {trusted}", given, kafka, skidway == "yes", opens))
    own, end, chain = (
        (SAMPLES / "v1.pem").read_text().replace("\n", " ").partition("END PRIVATE KEY-----")
    )
    settings = {"ssl.keystore.key": own + end, "ssl.keystore.certificate.chain": chain}
    settings["ssl.truststore.certificates"] = (SAMPLES / "ca.crt").read_text().replace("\n", " ")
    settings |= {"ssl.keystore.type": "PEM", "ssl.truststore.type": "PEM"}
    return [*cases, Case("inline", settings, kafka="yes", skidway=True, opens=True)]


CASES = read_cases()


def java_connects(files: list[Path]) -> list[bool]:
    java = ["java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=off", str(HERE / "Connects.java")]
    printed = subprocess.check_output([*java, *files], text=True, timeout=600)
    return [word == "yes" for word in printed.split()]


def command_connects(file: Path) -> bool:
    command = [os.environ["INTEROP_BINARY"], "topic", "list", f"--command-config={file}"]
    return subprocess.run([*command, "--timeout=60s"], check=False).returncode == 0


@pytest.mark.parametrize("kafka", [False, True], ids=["skidway", "kafka"])
def test_both_clients_connect_where_the_cases_say(kafka: bool, tmp_path: Path) -> None:
    """A broker gets the stores that it can read."""
    served = [it for it in CASES if (it.kafka != "unread" if kafka else it.opens)]
    first = PORT + (20 if kafka else 0)
    ports = {id(case): PORT + 40 + index for index, case in enumerate(served)}
    plain = f"PLAINTEXT://127.0.0.1:{first}"
    listeners = ",".join([plain, *(f"L{port}://localhost:{port}" for port in ports.values())])
    protocols = ",".join(f"L{port}:SSL" for port in ports.values())
    settings = [
        f"listeners={listeners},CONTROLLER://127.0.0.1:{first + 1}",
        f"advertised.listeners={listeners}",
        f"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,{protocols}",
        "ssl.client.auth=required",
    ]
    files = {}
    for case in served:
        port = ports[id(case)]
        for key, value in case.settings.items():
            settings.append(f"listener.name.l{port}.{key}={value}")
        client = case.settings | {
            "security.protocol": "SSL",
            "bootstrap.servers": f"localhost:{port}",
        }
        files[id(case)] = tmp_path / f"{port}.properties"
        files[id(case)].write_text("".join(f"{key}={it}\n" for key, it in client.items()), "utf-8")

    with brokers(tmp_path / "broker", 1, *settings, kafka=kafka):
        for case in served:
            assert command_connects(files[id(case)]) == case.skidway, case.name
        readable = [it for it in served if it.kafka != "unread"]
        by_java = java_connects([files[id(it)] for it in readable])
    for case, connects in zip(readable, by_java, strict=True):
        assert connects == (case.kafka == "yes" and (kafka or case.skidway)), case.name
