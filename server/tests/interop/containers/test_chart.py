"""The Helm chart: what it renders, and the rendered pods at work."""

import json
from pathlib import Path

import pytest
from engine import Names, round_trip, skidway
from kubernetes import NAMESPACE, Manifest, StatefulSet, certify, helm, render
from workload import Workload

SMALL = {"shards": 1, "memory": "256MiB", "group.initial.rebalance.delay.ms": 0}


def racks(*flags: str) -> list[str]:
    status = json.loads(skidway("cluster", "status", "--json", *flags))
    return [broker["rack"] for broker in status["brokers"]]


def test_a_rolling_restart_under_load_with_tls_and_logins_loses_nothing(
    names: Names, tmp_path: Path
) -> None:
    domain = f"{NAMESPACE}.svc.cluster.local"
    pods = f"DNS:*.log-skidway-nodes.{domain}"
    authority = certify(tmp_path / "for-clients", pods, f"DNS:log-skidway.{domain}") / "ca.crt"
    certify(tmp_path / "for-peers", pods)
    values = {
        "replicas": 4,
        "tls": {"secretName": "for-clients"},
        "peers": {"tlsSecretName": "for-peers"},
        "racks": {"from": "node"},
        "settings": SMALL,
    }
    cluster = StatefulSet(render(values), names, tmp_path)
    password = tmp_path / "log-skidway-logins/password"
    flags = [f"--bootstrap={cluster.bootstrap}", f"--tls-ca={authority}"]
    with pytest.raises(AssertionError, match="wants a login"):
        racks(*flags)
    flags += ["--user=admin", f"--password-file={password}"]
    assert racks(*flags) == [f"zone-{index}" for index in range(4)]

    access = {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(authority),
        "sasl.mechanism": "SCRAM-SHA-256",
        "sasl.username": "admin",
        "sasl.password": password.read_text(),
    }
    workload = Workload(cluster.bootstrap, {}, access)
    try:
        for index in sorted(cluster.pods, reverse=True):
            workload.advance()
            cluster.restart(index)
        workload.advance()
        workload.finish()
    finally:
        workload.close()
    for pod in cluster.pods.values():
        assert " ERROR " not in pod.log()
    for pod in cluster.pods.values():
        pod.stop()


def test_the_default_values_give_a_cluster_with_racks_and_a_login(
    names: Names, tmp_path: Path
) -> None:
    manifests = render({"settings": SMALL})
    (budget,) = (it for it in manifests if it["kind"] == "PodDisruptionBudget")
    assert budget["spec"]["maxUnavailable"] == 1
    cluster = StatefulSet(manifests, names, tmp_path)
    password = tmp_path / "log-skidway-logins/password"
    flags = [f"--bootstrap={cluster.bootstrap}", "--user=admin", f"--password-file={password}"]
    assert racks(*flags) == ["zone-0", "zone-1", "zone-2"]
    round_trip("orders", *flags)
    for pod in cluster.pods.values():
        pod.stop()


def test_one_pod_with_mutual_tls_and_settings_as_they_were_typed(
    names: Names, tmp_path: Path
) -> None:
    domain = f"{NAMESPACE}.svc.cluster.local"
    tls = certify(
        tmp_path / "tls", f"DNS:*.log-skidway-nodes.{domain}", f"DNS:log-skidway.{domain}"
    )
    typed = {"log.retention.ms": 604800000000, "broker.rack": "$(POD_NAME): #1"}
    values = {
        "replicas": 1,
        "logins": {"enabled": False},
        "tls": {"secretName": "tls", "clientAuth": "required"},
        "settings": SMALL | typed | {"log.flush.interval.messages": 2**63 - 1},
    }
    cluster = StatefulSet(render(values), names, tmp_path)
    flags = [f"--bootstrap={cluster.bootstrap}", f"--tls-ca={tls}/ca.crt"]
    with pytest.raises(AssertionError, match="wants a certificate"):
        racks(*flags)
    assert racks(*flags, f"--tls-cert={tls}/tls.crt", f"--tls-key={tls}/tls.key") == [
        typed["broker.rack"]
    ]
    cluster.pods[0].stop()


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replicaCount": 3}, "replicaCount"),
        ({"replicas": 0}, "replicas"),
        ({"image": {}}, "image.repository"),
        ({"tls": {"clientAuth": "required"}}, "tls.secretName"),
        ({"settings": {"log": {"retention": 1}}}, "settings"),
    ],
)
def test_a_wrong_value_is_named(values: Manifest, named: str) -> None:
    rendered = helm(["template", "log"], values)
    assert rendered.returncode != 0
    assert named in rendered.stderr
