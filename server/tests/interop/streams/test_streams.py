"""An application with a repartition and a state store counts each payment exactly once."""

import random
import re
from contextlib import ExitStack
from pathlib import Path

from confluent_kafka import KafkaError, Message, Producer
from confluent_kafka.cimpl import NewTopic
from processes import PATIENCE, Java, brokers, wait_until
from topics import PROMPT, Reader, create, is_in_sync, reader

PARTITIONS = 3
ACCOUNTS = [f"account-{number}" for number in range(20)]
BACKLOG = 500
SETTINGS = (
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
)

# The count and the sum of each account's payments.
Totals = dict[str, tuple[int, int]]


class Payer:
    """An idempotent producer of payments, and the totals of what it has sent."""

    def __init__(self, bootstrap: str) -> None:
        self.paid: Totals = {}
        self._failures: list[KafkaError] = []
        self._dice = random.Random(0)
        settings = {"bootstrap.servers": bootstrap, "enable.idempotence": True}
        self._producer = Producer(settings | PROMPT)

    def pay_each_account(self) -> None:
        for account in ACCOUNTS:
            payer, amount = f"payer-{self._dice.randrange(100)}", self._dice.randrange(10**6)
            self._producer.produce("payments", f"{account} {amount}", payer, on_delivery=self._note)
            count, total = self.paid.get(account, (0, 0))
            self.paid[account] = count + 1, total + amount
        self._producer.poll(0)

    def finish(self) -> None:
        """Fails unless every payment was acknowledged."""
        assert (self._producer.flush(PATIENCE), self._failures) == (0, [])

    def _note(self, error: KafkaError | None, _: Message) -> None:
        if error:
            self._failures.append(error)


def audit(output: Reader) -> Totals:
    """The latest totals. Fails unless each account's count has gone up by one every time."""
    totals: Totals = {}
    for record in output.records():
        account = (record.key() or b"").decode()
        count, total = map(int, (record.value() or b"").split())
        where = f"{account} at offset {record.offset()} of partition {record.partition()}"
        assert count == totals.get(account, (0, 0))[0] + 1, where
        totals[account] = count, total
    return totals


def count(totals: Totals) -> int:
    return sum(count for count, _ in totals.values())


def test_totals_are_exact_whatever_is_killed(tmp_path: Path) -> None:
    with ExitStack() as stack:
        cluster = stack.enter_context(brokers(tmp_path, 3, *SETTINGS))
        create(cluster.bootstrap, *(NewTopic(it, PARTITIONS, 3) for it in ("payments", "totals")))
        output = stack.enter_context(reader(cluster.bootstrap, "totals", PARTITIONS))
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        instances = first, second, fresh = [
            stack.enter_context(Java(home, quiet, "Totals", cluster.bootstrap, f"{home}/state"))
            for home in (tmp_path / name for name in ("first", "second", "fresh"))
        ]

        payer = Payer(cluster.bootstrap)

        def counted() -> Totals:
            """The totals. Meanwhile it pays, as fast as a busy machine counts."""
            for instance in instances:
                instance.check()
            totals = audit(output)
            if count(payer.paid) < count(totals) + BACKLOG:
                payer.pay_each_account()
            return totals

        def goes_on(after: str) -> None:
            """Every account gets past what was paid by now, so no partition is stuck."""
            due = {account: payer.paid.get(account, (0, 0))[0] for account in ACCOUNTS}

            def is_past() -> bool:
                totals = counted()
                return all(totals.get(it, (0, 0))[0] > due[it] for it in ACCOUNTS)

            wait_until(is_past, f"every account is counted after {after}")

        first.start()
        second.start()
        goes_on("the start")
        for node in (1, 2, 3):
            wait_until(lambda: is_in_sync(cluster.bootstrap), "every replica is in sync")
            goes_on("the replicas caught up")
            cluster.kill(node)
            goes_on(f"node {node} was killed")
            cluster.restart()
        max(first, second, key=lambda it: it.output().count("working")).kill()
        goes_on("the busier instance was killed")
        cluster.kill(1, 2, 3)
        cluster.restart()
        goes_on("every node was killed")

        # What the application knows now survives only in its changelog.
        first.kill()
        second.kill()
        before = count(audit(output))
        fresh.start()
        goes_on("every instance was killed")

        payer.finish()
        wait_until(lambda: count(audit(output)) >= count(payer.paid), "all is counted")
        assert audit(output) == payer.paid
        restored = re.findall(r"restored (\d+) of bank-store-changelog", fresh.output())
        assert sum(map(int, restored)) >= before > 0
