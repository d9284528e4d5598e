"""Large frames reach followers and consumers on other hosts whole, with `SEND_ZC` or without."""

import random
import resource

import pytest
from cluster import Cluster, Node
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from network import PATIENCE

SIZES = [100, 70_000, 900_000] * 20
BYTES = sum(SIZES)


def write_and_read(cluster: Cluster) -> Node:
    """Checks what a consumer and every replica get, and gives the leader, which sent it all."""
    client = {"bootstrap.servers": cluster.bootstrap}
    admin = AdminClient({**client})
    config = {"min.insync.replicas": "3"}
    topic = NewTopic("large", 1, replica_assignment=[[1, 2, 3]], config=config)
    admin.create_topics([topic])["large"].result(PATIENCE)
    values = [random.Random(number).randbytes(size) for number, size in enumerate(SIZES)]
    producer = Producer({**client, "enable.idempotence": True})
    for value in values:
        producer.produce("large", value)
    assert producer.flush(PATIENCE) == 0

    # With so little room, the broker's sends are cut short and have to wait.
    narrow = {"group.id": "reader", "socket.receive.buffer.bytes": 16384}
    consumer = Consumer({**client, **narrow, "check.crcs": True, "enable.auto.commit": False})
    consumer.assign([TopicPartition("large", 0, 0)])
    read = [message.value() for message in consumer.consume(len(values), PATIENCE)]
    consumer.close()
    is_whole = read == values
    assert is_whole
    return cluster.nodes[0]


def assert_replicas_agree(cluster: Cluster) -> None:
    cluster.stop()
    logs = {b"".join(node.batches()) for node in cluster.nodes}
    assert [len(log) > BYTES for log in logs] == [True]


def test_large_sends_are_not_copied(cluster: Cluster) -> None:
    cluster.wait_until_ready()
    assert write_and_read(cluster).count("zero_copy_sent_bytes") > 0
    assert_replicas_agree(cluster)


def test_they_are_copied_once_no_memory_may_be_locked(cluster: Cluster) -> None:
    cluster.wait_until_ready()
    resource.prlimit(cluster.nodes[0].process.pid, resource.RLIMIT_MEMLOCK, (0, 0))
    leader = write_and_read(cluster)
    assert leader.count("zero_copy_refusals") > 0
    assert leader.count("zero_copy_sent_bytes") == 0
    assert_replicas_agree(cluster)


@pytest.mark.parametrize("settings", [["socket.send.zero.copy.bytes=0"]])
def test_a_setting_has_them_all_copied(cluster: Cluster) -> None:
    cluster.wait_until_ready()
    leader = write_and_read(cluster)
    assert leader.count("zero_copy_sent_bytes") + leader.count("zero_copy_refusals") == 0
    assert_replicas_agree(cluster)
