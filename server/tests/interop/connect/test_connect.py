"""Two workers copy a file to a topic, exactly once, and the topic to another file."""

import json
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from confluent_kafka.cimpl import NewTopic
from processes import PORT, Java, brokers, wait_until
from topics import create, reader

SETTINGS = (
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
    "group.initial.rebalance.delay.ms=0",
)
WORKER = """
bootstrap.servers={bootstrap}
listeners=http://{address}
group.id=workers
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
exactly.once.source.support=enabled
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
status.storage.topic=connect-status
config.storage.replication.factor=-1
offset.storage.replication.factor=-1
status.storage.replication.factor=-1
offset.storage.partitions=3
offset.flush.interval.ms=500
plugin.discovery=service_load
scheduled.rebalance.max.delay.ms=0
session.timeout.ms=6000
heartbeat.interval.ms=500
consumer.session.timeout.ms=6000
consumer.heartbeat.interval.ms=500
consumer.isolation.level=read_committed
"""


class Worker(Java):
    """A worker, and its REST API."""

    def __init__(self, directory: Path, bootstrap: str, port: int) -> None:
        self.address = f"127.0.0.1:{port}"
        file = directory / "worker.properties"
        super().__init__(directory, "org.apache.kafka.connect.cli.ConnectDistributed", str(file))
        file.write_text(WORKER.format(bootstrap=bootstrap, address=self.address))

    def call(self, path: str, put: dict[str, str] | None = None) -> dict[str, Any]:
        """The reply, or nothing while the worker starts or its group rebalances."""
        self.check()
        request = urllib.request.Request(f"http://{self.address}/{path}")
        if put:
            request.method, request.data = "PUT", json.dumps(put).encode()
            request.add_header("Content-Type", "application/json")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(request, timeout=30) as response:
                return dict(json.load(response))
        except OSError:
            return {}

    def runner_of(self, connector: str) -> str | None:
        """The address of the worker on which a connector's task runs."""
        tasks = self.call(f"connectors/{connector}/status").get("tasks", [])
        return next((task["worker_id"] for task in tasks if task["state"] == "RUNNING"), None)

    def offset_of_sink(self) -> int:
        """What the sink's group has committed."""
        offsets = self.call("connectors/sink/offsets").get("offsets", [])
        return sum(partition["offset"]["kafka_offset"] for partition in offsets)


def test_connectors_resume_where_they_stopped(tmp_path: Path) -> None:
    source, sink = tmp_path / "source.txt", tmp_path / "sink.txt"
    source.touch()
    sink.touch()
    package = "org.apache.kafka.connect.file"
    connectors = {
        "source": {
            "connector.class": f"{package}.FileStreamSourceConnector",
            "exactly.once.support": "required",
            "file": str(source),
            "topic": "lines",
        },
        "sink": {
            "connector.class": f"{package}.FileStreamSinkConnector",
            "file": str(sink),
            "topics": "lines",
        },
    }
    with ExitStack() as stack:
        cluster = stack.enter_context(brokers(tmp_path, 1, *SETTINGS))
        create(cluster.bootstrap, NewTopic("lines", 1))
        topic = stack.enter_context(reader(cluster.bootstrap, "lines", 1))
        workers = [
            Worker(tmp_path / f"worker-{it}", cluster.bootstrap, PORT + it) for it in (50, 51)
        ]
        for worker in workers:
            stack.enter_context(worker).start()

        def copies(name: str, worker: Worker) -> None:
            """New lines arrive, and nothing that was committed before comes again."""
            lines = [f"{name} {number}" for number in range(1000)]
            copied = len(sink.read_text())
            with source.open("a") as file:
                file.writelines(f"{line}\n" for line in lines)
            whole = source.read_bytes().splitlines()
            wait_until(lambda: len(topic.records()) >= len(whole), f"the topic has {name}")
            last = topic.records()[-1].offset() or 0
            wait_until(lambda: worker.offset_of_sink() > last, f"the sink has committed {name}")
            assert [record.value() for record in topic.records()] == whole
            # A sink may repeat what it has not committed.
            assert list(dict.fromkeys(sink.read_text()[copied:].splitlines())) == lines

        first = workers[0]
        wait_until(lambda: all(it.call("health") for it in workers), "the workers have joined")
        put = {f"connectors/{name}/config": config for name, config in connectors.items()}
        wait_until(lambda: all(first.call(*it) for it in put.items()), "the connectors exist")
        copies("the first lines", first)

        wait_until(lambda: first.runner_of("source") is not None, "the source runs")
        runner = first.runner_of("source")
        survivor, victim = sorted(workers, key=lambda it: it.address == runner)
        victim.kill()
        copies("the lines after a worker was killed", survivor)
        wait_until(lambda: survivor.runner_of("source") == survivor.address, "the status is new")

        survivor.kill()
        cluster.kill(1)
        cluster.restart()
        victim.start()
        copies("the lines after everything was killed", victim)
