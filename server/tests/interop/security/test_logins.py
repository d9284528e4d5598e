"""confluent-kafka over each way to log in."""

import os
from typing import Any

import pytest
from confluent_kafka import Consumer, KafkaError, Producer
from confluent_kafka.admin import AdminClient, ScramMechanism

MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
PATIENCE = 60


def login(protocol: str, mechanism: str) -> dict[str, Any]:
    """Alice's settings."""
    return {
        "bootstrap.servers": os.environ[protocol],
        "security.protocol": protocol,
        "ssl.ca.location": os.environ["CA"],
        "sasl.mechanisms": mechanism,
        "sasl.username": "alice",
        "sasl.password": os.environ["PASSWORD"],
    }


def round_trip(name: str, settings: dict[str, Any]) -> None:
    """Produces a record, and reads it in a group."""
    topic, value = f"alice-confluent-{name}", os.urandom(100_000)
    producer = Producer(settings)
    producer.produce(topic, value)
    assert producer.flush(PATIENCE) == 0
    consumer = Consumer(settings | {"group.id": topic, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    message = consumer.poll(PATIENCE)
    assert message is not None
    assert message.value() == value
    consumer.close()


def test_mutual_tls() -> None:
    """The certificate names the user."""
    settings = {
        "bootstrap.servers": os.environ["MUTUAL_TLS"],
        "security.protocol": "SSL",
        "ssl.ca.location": os.environ["CA"],
        "ssl.certificate.location": os.environ["IDENTITY"],
        "ssl.key.location": os.environ["IDENTITY"],
    }
    round_trip("mutual-tls", settings)


@pytest.mark.parametrize("protocol", ["SASL_PLAINTEXT", "SASL_SSL"])
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_sasl(protocol: str, mechanism: str) -> None:
    """Each mechanism works with and without TLS."""
    round_trip(f"{protocol}-{mechanism}", login(protocol, mechanism))


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_wrong_password_is_reported(mechanism: str) -> None:
    """The client hears why, rather than only lose its connection."""
    errors: list[KafkaError] = []
    settings = login("SASL_SSL", mechanism) | {"sasl.password": "wrong", "error_cb": errors.append}
    producer = Producer(settings)
    for _ in range(10 * PATIENCE):
        producer.poll(0.1)
        if any("Authentication failed" in error.str() for error in errors):
            return
    pytest.fail(f"it heard only {errors}")


def test_the_credentials_are_described() -> None:
    """Those that kafka-configs made."""
    admin = AdminClient({"bootstrap.servers": os.environ["BOOTSTRAP"]})
    found: Any = admin.describe_user_scram_credentials(["alice"])
    infos = found["alice"].result(PATIENCE).scram_credential_infos
    assert {(info.mechanism, info.iterations) for info in infos} == {
        (ScramMechanism.SCRAM_SHA_256, 4096),
        (ScramMechanism.SCRAM_SHA_512, 4096),
    }
