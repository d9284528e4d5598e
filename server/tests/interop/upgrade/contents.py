"""What a cluster holds before an upgrade, and the load that it is under."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition
from nodes import OLD, Node
from processes import PATIENCE, wait_until
from topics import PROMPT

ORDERS = [f"order-{it}" for it in range(1000)]


def transactional(node: Node, name: str) -> Producer:
    """A producer that has taken over this transactional id."""
    producer = Producer({"bootstrap.servers": node.address, "transactional.id": name} | PROMPT)
    producer.init_transactions(PATIENCE)
    return producer


def begin(producer: Producer, value: str) -> None:
    """Opens a transaction with one stored record in `payments`."""
    producer.begin_transaction()
    producer.produce("payments", value.encode())
    assert producer.flush(PATIENCE) == 0


def fill(node: Node) -> None:
    """Stores some of everything. The transaction of `unfinished` stays open."""
    for line in [
        "topic create orders --config retention.ms=-1 --config internal.segment.bytes=4096",
        "topic create payments",
        "acl add alice --consumer --topic orders --group billing",
    ]:
        node.output(line, binary=OLD)
    node.output("user set alice", "pencil\n", OLD)
    for start in range(0, len(ORDERS), 250):
        node.output("produce orders", "\n".join(ORDERS[start : start + 250]), OLD)
    settings = {"bootstrap.servers": node.address, "group.id": "billing"}
    with closing(Consumer(settings | PROMPT)) as consumer:
        consumer.commit(offsets=[TopicPartition("orders", 0, 600)], asynchronous=False)

    producer = transactional(node, "payer")
    begin(producer, "aborted")
    producer.abort_transaction(PATIENCE)
    begin(producer, "committed")
    producer.commit_transaction(PATIENCE)
    begin(transactional(node, "unfinished"), "open")


def check(node: Node) -> None:
    """All that `fill` stored is there, and works."""
    assert node.output("consume orders --from-beginning").split() == ORDERS
    configs = json.loads(node.output("topic describe orders --json"))["configs"]
    assert configs == {"internal.segment.bytes": "4096", "retention.ms": "-1"}

    password = node.data.with_name("password")
    password.write_text("pencil\n")
    as_alice = f"-b {node.logins} --user alice --password-file {password}"
    resumed = node.output(f"consume orders --group billing --until-end {as_alice}")
    assert resumed.split() == ORDERS[600:]
    assert node.run(f"consume payments --from-beginning {as_alice}").returncode == 1

    # A new owner aborts the open transaction, which it can only if the coordinator recalls it.
    producer = transactional(node, "unfinished")
    begin(producer, "later")
    producer.commit_transaction(PATIENCE)
    payments = "consume payments --from-beginning --follow --count"
    assert node.output(f"{payments} 2 --read-committed").split() == ["committed", "later"]
    assert node.output(f"{payments} 4").split() == ["aborted", "committed", "open", "later"]


def check_first_example(node: Node) -> None:
    """The README's."""
    node.output("produce greetings", "hello\n")
    assert node.output("consume greetings --from-beginning") == "hello\n"


class Load:
    """An idempotent producer that sends numbers to every partition of `load`, without a pause."""

    def __init__(self, nodes: list[Node]) -> None:
        self.sent = 0
        self.acknowledged = 0
        self.failures: list[KafkaError] = []
        self.stopping = threading.Event()
        servers = ",".join(node.address for node in nodes)
        self._producer = Producer(
            {"bootstrap.servers": servers, "enable.idempotence": True} | PROMPT
        )

    def run(self) -> None:
        """Sends until `stopping` is set."""
        while not self.stopping.is_set():
            for partition in range(6):
                value = str(self.sent).encode()
                self._producer.produce("load", value, partition=partition, on_delivery=self._note)
                self.sent += 1
            self._producer.poll(0)
            time.sleep(0.02)
        self._producer.flush(PATIENCE)

    def await_progress(self) -> None:
        """Waits until records that are sent from now on have been acknowledged."""
        goal = self.sent + 60
        wait_until(lambda: self.acknowledged >= goal or bool(self.failures), "records are stored")
        assert not self.failures

    def _note(self, error: KafkaError | None, _: Message) -> None:
        if error:
            self.failures.append(error)
        else:
            self.acknowledged += 1


@contextmanager
def under_load(brokers: list[Node]) -> Iterator[Load]:
    """Afterwards no produce has failed, and each record is stored once."""
    brokers[0].output("topic create load --partitions 6 --replicas 3", binary=OLD)
    load = Load(brokers)
    thread = threading.Thread(target=load.run, daemon=True)
    thread.start()
    try:
        load.await_progress()
        yield load
        load.await_progress()
    finally:
        load.stopping.set()
    thread.join()
    assert (load.failures, load.acknowledged) == ([], load.sent)
    stored = brokers[0].output("consume load --from-beginning").split()
    assert sorted(map(int, stored)) == list(range(load.sent))
