"""Compose files that were written for Apache Kafka's image, with only the image line changed."""

import json
import shutil
import urllib.request
from pathlib import Path

import yaml
from engine import CMD, ENTRYPOINT, ROOT, Container, Names, new_host, round_trip, skidway


def up(file: str, names: Names, directory: Path) -> dict[str, Container]:
    """Starts the services, and waits until they serve. A named volume is in `directory`."""
    services = yaml.safe_load((Path(__file__).parent / "compose" / file).read_text())["services"]
    containers = {}
    for name, service in services.items():
        host = new_host()
        names.point(name, [host.address])
        environment = {key: str(value) for key, value in service["environment"].items()}
        volumes = [it.split(":") for it in service.get("volumes", [])]
        mounts = {path: directory / volume for volume, path in volumes}
        containers[name] = Container(host, ENTRYPOINT + CMD, environment, mounts, directory / name)
    for container in containers.values():
        container.await_line(" serving\n")
    return containers


def test_no_variable_is_needed_and_ours_beat_the_images_defaults(
    names: Names, tmp_path: Path
) -> None:
    environment = {"SKIDWAY_HTTP": ":8080", "SKIDWAY_GROUP_INITIAL_REBALANCE_DELAY_MS": "0"}
    container = Container(new_host(), ENTRYPOINT + CMD, environment, {}, tmp_path)
    container.await_line(" serving\n")
    assert "I/O through the portable back end, since io_uring is not available" in container.log()
    round_trip("bare", "--bootstrap", "localhost:9092", inside=container.host)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert direct.open(f"http://{container.host.address}:8080/health/live").status == 200
    container.stop()


def test_an_ephemeral_node_needs_no_volume(names: Names, tmp_path: Path) -> None:
    container = Container(new_host(), [*ENTRYPOINT, "serve", "--ephemeral"], {}, {}, tmp_path)
    container.await_line(" serving\n")
    round_trip("passing", inside=container.host)
    container.stop()
    assert [it.name for it in tmp_path.rglob("*") if it.parent != tmp_path] == []


def test_a_lone_node_serves_both_listeners_and_keeps_its_volume(
    names: Names, tmp_path: Path
) -> None:
    node = up("lone.yaml", names, tmp_path)["kafka"]
    round_trip("outside", "--bootstrap", "localhost:9092", inside=node.host)
    round_trip("inside", "--bootstrap", "kafka:29092")
    node.stop()

    shutil.rmtree(tmp_path / "kafka")
    node = up("lone.yaml", names, tmp_path)["kafka"]
    kept = skidway("consume", "inside", "--from-beginning", "--count=1", "--bootstrap=kafka:29092")
    assert kept == "hello\n"
    node.stop()


def test_a_cluster_replicates_between_nodes_of_every_role(names: Names, tmp_path: Path) -> None:
    nodes = up("cluster.yaml", names, tmp_path)
    round_trip("copied", "--bootstrap", "plain:19092")
    topic = json.loads(skidway("topic", "describe", "copied", "--json", "-b", "both:19092"))
    assert sorted(topic["partitions"][0]["in_sync"]) == [2, 3]
    for node in reversed(nodes.values()):
        assert "the peer port is open" in node.log()
        node.stop()


def test_tls_comes_from_javas_stores(names: Names, tmp_path: Path) -> None:
    secrets = tmp_path / "secrets"
    shutil.copytree(ROOT / "engine/tls/tests/samples", secrets)
    (secrets / "store-password").write_text("secret\n")
    (secrets / "key-password").write_text("pässwört€\n", encoding="utf-8")
    (tmp_path / "config").mkdir()
    (tmp_path / "config/server.properties").write_text(
        "group.initial.rebalance.delay.ms=0\nnode.id=5"
    )
    node = up("tls.yaml", names, tmp_path)["secure"]
    assert "node 1\n" in node.log()
    assert "opens no peer port" in node.log()
    access = [f"--tls-ca={secrets}/trust.jks", f"--tls-cert={secrets}/legacy.p12"]
    access += [f"--tls-password-file={secrets}/store-password", "--bootstrap=localhost:9093"]
    round_trip("secret", *access, inside=node.host)
    node.stop()
