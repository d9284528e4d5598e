"""A full disk refuses records, loses none, and needs no restart; nor does it prevent one."""

import contextlib
import os
import random
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

PORT = int(os.environ["INTEROP_PORT"])
BROKER = f"127.0.0.1:{PORT}"
PATIENCE = 120
PARTITIONS = 40


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up"
        time.sleep(0.01)


class Node:
    """One process, with a file system to itself."""

    def __init__(self, directory: Path) -> None:
        self.disk, self.log = directory / "disk", directory / "output.log"
        self.disk.mkdir()
        image = directory / "image"
        subprocess.run(["mkfs.ext4", "-q", "-m0", "-b4096", image, "256M"], check=True)
        subprocess.run(["mount", "-o", "loop", image, self.disk], check=True)
        self.start()

    def start(self) -> None:
        flags = f"""--listen {BROKER} --http 127.0.0.1:{PORT + 1} --shards 2 --memory 256MiB
            --set log.retention.check.interval.ms=200 --set offsets.topic.num.partitions=2"""
        command = [os.environ["INTEROP_BINARY"], "serve", "--data-dir", f"{self.disk}/data"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command + flags.split(), stderr=log)
        eventually(lambda: "skidway_ready 1" in self.metrics())

    def metrics(self) -> str:
        assert self.process.poll() is None, self.log.read_text()
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{PORT + 1}/metrics") as response:
                return str(response.read().decode())
        except OSError:
            return ""

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def take_the_last_block(self) -> None:
        """As another program would."""
        os.sync()
        with (self.disk / "filler").open("ab", buffering=0) as filler:
            for size in (1 << 20, 4096):
                with contextlib.suppress(OSError):
                    while True:
                        os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, size)


class Load:
    """Writes small and large records, never retries, and remembers each answer."""

    def __init__(self, topic: str, **configs: str) -> None:
        self.topic = topic
        self.admin = AdminClient({"bootstrap.servers": BROKER})
        new = NewTopic(topic, PARTITIONS, config=configs)
        self.admin.create_topics([new])[topic].result(PATIENCE)
        self.producer = Producer({"bootstrap.servers": BROKER, "retries": 0, "linger.ms": 0})
        self.random = random.Random(topic)
        self.acknowledged: dict[tuple[int | None, int | None], bytes] = {}
        self.refusals = 0

    def note(self, value: bytes, error: KafkaError | None, message: Message) -> None:
        if error is None:
            self.acknowledged[message.partition(), message.offset()] = value
        elif error.code() == KafkaError.KAFKA_STORAGE_ERROR:
            self.refusals += 1

    def send(self, largest: int) -> None:
        while len(self.producer) < 64:
            size = self.random.choice([100, 100, 3000, largest])
            value = self.random.randbytes(4) * (size // 4)
            partition, note = self.random.randrange(PARTITIONS), partial(self.note, value)
            self.producer.produce(self.topic, value, partition=partition, on_delivery=note)
        self.producer.poll(0.01)

    def run_until(self, count: Callable[[], int], more: int, largest: int = 100) -> None:
        goal = count() + more

        def is_reached() -> bool:
            self.send(largest)
            return count() >= goal

        eventually(is_reached)

    def write(self, count: int) -> None:
        self.run_until(lambda: len(self.acknowledged), count)

    def write_until_refused(self, largest: int = 500_000) -> None:
        self.producer.flush(PATIENCE)
        self.run_until(lambda: self.refusals, 200, largest)

    def assert_kept(self, *, in_a_group: bool) -> None:
        self.producer.flush(PATIENCE)
        settings = {"group.id": self.topic, "auto.offset.reset": "earliest"}
        consumer = Consumer({"bootstrap.servers": BROKER, "enable.auto.commit": False, **settings})
        if in_a_group:
            consumer.subscribe([self.topic])
        else:
            consumer.assign([TopicPartition(self.topic, it, 0) for it in range(PARTITIONS)])
        unread = dict(self.acknowledged)

        def has_read_all() -> bool:
            for message in consumer.consume(10_000, 0.1):
                value = unread.pop((message.partition(), message.offset()), message.value())
                assert value == message.value()
            return not unread

        eventually(has_read_all)
        if in_a_group:
            assert not any(it.error for it in consumer.commit(asynchronous=False))
        consumer.close()


@pytest.fixture
def node(tmp_path: Path) -> Iterator[Node]:
    node = Node(tmp_path)
    yield node
    node.process.terminate()
    assert node.process.wait(PATIENCE) == 0
    subprocess.run(["umount", node.disk], check=True)


def test_producers_fill_it_and_deletion_frees_it(node: Node) -> None:
    kept, bulk = Load("kept"), Load("bulk")
    kept.write(1000)
    # Refusals may come and go before that, while a drain lets the spare files shrink.
    bulk.run_until(lambda: sum(map(len, bulk.acknowledged.values())), 100 << 20, largest=500_000)
    bulk.write_until_refused()

    def is_seen_full() -> bool:
        kept.write_until_refused()
        return 'skidway_disk_full{shard="0"} 1' in node.metrics()

    eventually(is_seen_full)
    bulk.assert_kept(in_a_group=True)

    bulk.admin.delete_topics(["bulk"])["bulk"].result(PATIENCE)
    kept.write(1000)
    kept.assert_kept(in_a_group=True)


def test_something_else_fills_it_and_retention_frees_it(node: Node) -> None:
    kept, bulk = Load("kept"), Load("bulk")
    bulk.run_until(lambda: len(bulk.acknowledged), 500, largest=500_000)
    bulk.producer.flush(PATIENCE)
    kept.write(1000)
    node.take_the_last_block()
    kept.write_until_refused(largest=50_000)

    entry = ConfigEntry("retention.ms", "1", incremental_operation=AlterConfigOpType.SET)
    change = ConfigResource(ResourceType.TOPIC, "bulk", incremental_configs=[entry])
    bulk.admin.incremental_alter_configs([change])[change].result(PATIENCE)
    kept.write(1000)
    kept.assert_kept(in_a_group=True)


def test_it_starts_again_with_no_free_block(node: Node) -> None:
    kept = Load("kept")
    kept.write(5000)
    for _ in range(2):
        node.kill()
        node.take_the_last_block()
        node.start()
        kept.assert_kept(in_a_group=False)
        kept.write_until_refused()
    (node.disk / "filler").unlink()
    kept.write(1000)
    kept.assert_kept(in_a_group=True)
