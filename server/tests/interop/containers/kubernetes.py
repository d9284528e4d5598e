"""As much of Kubernetes as the chart's pods need."""

import base64
import http.client
import http.server
import json
import re
import ssl
import subprocess
import threading
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from engine import ENTRYPOINT, ROOT, Container, Names, new_host
from network import Host, wait_until

CHART = ROOT / "deploy/helm/skidway"
NAMESPACE = "shop"
ZONE = "topology.kubernetes.io/zone"
HERE = "10.0.0.100"
TOKEN = "a-token"

Manifest = dict[str, Any]


def helm(action: list[str], values: Manifest) -> subprocess.CompletedProcess[str]:
    """Runs a command that takes the chart and its values."""
    command = ["helm", *action, str(CHART), f"--namespace={NAMESPACE}", "--values=-"]
    text = yaml.safe_dump({"image": {"repository": "skidway"}} | values)
    return subprocess.run(command, input=text, text=True, capture_output=True, check=False)


def render(values: Manifest) -> list[Manifest]:
    """What the release `log` would install. It must pass the linter."""
    linted = helm(["lint", "--strict"], values)
    assert linted.returncode == 0, linted.stdout
    rendered = helm(["template", "log"], values)
    assert rendered.returncode == 0, rendered.stderr
    return [it for it in yaml.safe_load_all(rendered.stdout) if it]


def certify(directory: Path, *names: str) -> Path:
    """Fills `directory` as cert-manager fills a secret, from a new authority."""
    directory.mkdir(parents=True)
    new = "openssl req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    leaf = "-CA ca.crt -CAkey ca.key -addext basicConstraints=critical,CA:FALSE"
    for command in (
        f"{new} -subj /CN=authority -keyout ca.key -out ca.crt",
        f"{new} -subj /CN=node -keyout tls.key -out tls.crt {leaf} "
        f"-addext subjectAltName={','.join(names)}",
    ):
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    (directory / "ca.key").unlink()
    return directory


def zone_of(machine: str) -> str:
    """`machine-0` is in `zone-0`."""
    return machine.replace("machine", "zone")


class _NodesApi(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        labels = {ZONE: zone_of(self.path.removeprefix("/api/v1/nodes/")), "z": "last"}
        fields: dict[str, object] = {"fieldsV1": {f"f:{ZONE}": {}}}
        node = {"metadata": {"labels": labels, "managedFields": [fields]}}
        self.send_response(200 if self.headers["Authorization"] == f"Bearer {TOKEN}" else 401)
        body = json.dumps(node, indent=2).encode()
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class StatefulSet:
    """The chart's pods. The secrets that it does not make are directories in `directory`."""

    def __init__(self, manifests: list[Manifest], names: Names, directory: Path) -> None:
        self._names, self._directory = names, directory
        (own,) = (it for it in manifests if it["kind"] == "StatefulSet")
        self._name, self._spec = own["metadata"]["name"], own["spec"]
        services = [it for it in manifests if it["kind"] == "Service"]
        (self._service,) = (
            it["metadata"]["name"] for it in services if "clusterIP" not in it["spec"]
        )
        (nodes,) = (it for it in services if it["metadata"]["name"] == self._spec["serviceName"])
        assert nodes["spec"]["publishNotReadyAddresses"]
        assert self._spec["podManagementPolicy"] == "Parallel"
        labels = self._spec["template"]["metadata"]["labels"].items()
        assert all(it["spec"]["selector"].items() <= labels for it in services)
        for secret in (it for it in manifests if it["kind"] == "Secret"):
            (directory / secret["metadata"]["name"]).mkdir()
            for key, value in secret["data"].items():
                (directory / secret["metadata"]["name"] / key).write_bytes(base64.b64decode(value))
        self.bootstrap = f"{self._service}.{NAMESPACE}.svc.cluster.local:9092"
        self._api_port = self._serve_api()
        self.pods: dict[int, Container] = {}
        for index in range(self._spec["replicas"]):
            self._start(index)
        for index in self.pods:
            self._await_ready(index)

    def restart(self, index: int) -> None:
        """As an update does: the pod is deleted, and comes back under another IP address."""
        self._names.point(self._host_name(index), [])
        self.pods.pop(index).stop()
        self._start(index)
        self._await_ready(index)

    def _host_name(self, index: int) -> str:
        return f"{self._name}-{index}.{self._spec['serviceName']}.{NAMESPACE}.svc.cluster.local"

    def _serve_api(self) -> int:
        account = certify(self._directory / "account", f"IP:{HERE}")
        (account / "token").write_text(TOKEN)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(account / "tls.crt", account / "tls.key")
        server = http.server.ThreadingHTTPServer((HERE, 0), _NodesApi)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server.server_port

    def _start(self, index: int) -> None:
        host, pod = new_host(), self._spec["template"]["spec"]
        for container in pod.get("initContainers", []):
            self._run(container, index, host).wait()
        (container,) = pod["containers"]
        self.pods[index] = self._run(container, index, host)
        # As in a real cluster, its name resolves only after it has started.
        self._names.point(self._host_name(index), [host.address])

    def _run(self, container: Manifest, index: int, host: Host) -> Container:
        fields = {
            "metadata.name": f"{self._name}-{index}",
            "metadata.labels['apps.kubernetes.io/pod-index']": str(index),
            f"metadata.labels['{ZONE}']": zone_of(f"machine-{index}"),
            "spec.nodeName": f"machine-{index}",
        }
        environment = {
            "KUBERNETES_SERVICE_HOST": HERE,
            "KUBERNETES_SERVICE_PORT": str(self._api_port),
        }
        for variable in container["env"]:
            environment[variable["name"]] = fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]

        def expand(found: re.Match[str]) -> str:
            return environment.get(found[1], found[0]) if found[1] else "$"

        command = container.get("command", ENTRYPOINT) + container.get("args", [])
        command = [re.sub(r"\$\$|\$\((\w+)\)", expand, it) for it in command]
        own = self._directory / f"pod-{index}"
        volumes = {
            it["metadata"]["name"]: own / "claim" for it in self._spec["volumeClaimTemplates"]
        }
        for volume in self._spec["template"]["spec"]["volumes"]:
            if "emptyDir" in volume:
                volumes[volume["name"]] = own / f"empty-{host.address}"
            else:
                name = volume["secret"]["secretName"] if "secret" in volume else "account"
                volumes[volume["name"]] = self._directory / name
                assert volumes[volume["name"]].exists()
        mounts = {it["mountPath"]: volumes[it["name"]] for it in container["volumeMounts"]}
        return Container(host, command, environment, mounts, own)

    def _await_ready(self, index: int) -> None:
        for probe in ("livenessProbe", "readinessProbe"):
            wait_until(partial(self._passes, index, probe), f"pod {index} passes its {probe}")
        addresses = [pod.host.address for pod in self.pods.values()]
        self._names.point(self.bootstrap.removesuffix(":9092"), addresses)

    def _passes(self, index: int, probe: str) -> bool:
        (container,) = self._spec["template"]["spec"]["containers"]
        request, pod = container[probe]["httpGet"], self.pods[index]
        (port,) = (
            it["containerPort"] for it in container["ports"] if it["name"] == request["port"]
        )
        pod.check()
        connection = http.client.HTTPConnection(pod.host.address, port, timeout=5)
        if request["scheme"] == "HTTPS":
            # A kubelet checks no certificate.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            connection = http.client.HTTPSConnection(
                pod.host.address, port, timeout=5, context=context
            )
        try:
            connection.request("GET", request["path"])
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()
