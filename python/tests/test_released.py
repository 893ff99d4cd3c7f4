"""Uses every public name of the released package, with every argument by its name."""

import asyncio
import json
from collections.abc import Callable

import aiokafka
import confluent_kafka
import pytest

import faultdeck
import faultdeck.aiokafka
import faultdeck.confluent
from faultdeck import ChaosInterceptor, InjectedError
from memory_bus import MemoryBus
from support import PATIENCE, REPOSITORY

RELEASED = REPOSITORY / "tests/released"


def test_the_modules_export_the_same_names() -> None:
    assert {"ChaosInterceptor", "InjectedError"} <= set(faultdeck.__all__)
    for module in (faultdeck.confluent, faultdeck.aiokafka):
        assert {"Consumer", "Producer"} <= set(module.__all__)


def test_the_interceptor_takes_the_same_arguments(bus: MemoryBus) -> None:
    local = ChaosInterceptor(0.5, 0, 0.0)
    assert local.intercept_tool_call(int, "11", base=2) == 3
    settings = local.latency_probability, local.latency_ms, local.semantic_drift_probability
    assert settings == (0.5, 0, 0.0)

    with ChaosInterceptor(
        latency_probability=0.0,
        latency_ms=0,
        semantic_drift_probability=0.0,
        agent="billing",
        bus="memory",
        client_settings={"linger.ms": 5},
        namespace="faultdeck",
        secret=None,
        allow=["*", "crash"],
        publish_bodies=True,
        send_receipts=True,
        on_crash=print,
    ) as chaos:
        chaos.wait_ready(timeout=PATIENCE)
        fault = bus.arm("error", status="429")
        for call in (
            chaos.tool(str, name="charge", error=ConnectionError),
            chaos.tool(name="charge", error=ConnectionError)(str),
            chaos.llm(str, error=ConnectionError),
        ):
            with chaos.context(conversation="c1", id="o1"), pytest.raises(ConnectionError) as info:
                call()
            cause = info.value.__cause__
            assert isinstance(cause, InjectedError)
            assert (cause.fault_id, cause.status_code) == (fault, 429)
            assert "error" in json.loads(cause.body)
        for make in (chaos.event, chaos.emit):
            event = make(step="charge", payload=1, parent={"id": "o1"}, to="shipping")
            members = {"id", "ts", "agent", "type", "conversation", "idempotency_key", "payload"}
            assert members | {"parent_id", "to"} <= event.keys()
        chaos.close()
    assert InjectedError(fault_id="f1", status_code=500, body="{}").status_code == 500


def test_the_kafka_clients_are_made_in_the_same_way() -> None:
    chaos, nowhere = ChaosInterceptor(), "127.0.0.1:1"
    config = {"bootstrap.servers": nowhere}
    producer = faultdeck.confluent.Producer(chaos=chaos, config=config)
    assert isinstance(producer, confluent_kafka.Producer)
    producer.close()
    consumer = faultdeck.confluent.Consumer(chaos=chaos, config={**config, "group.id": "g"})
    assert isinstance(consumer, confluent_kafka.Consumer)
    consumer.close()

    async def make() -> None:
        producer = faultdeck.aiokafka.Producer(chaos, bootstrap_servers=nowhere)
        assert isinstance(producer, aiokafka.AIOKafkaProducer)
        await producer.stop()
        consumer = faultdeck.aiokafka.Consumer(chaos, "orders", bootstrap_servers=nowhere)
        assert isinstance(consumer, aiokafka.AIOKafkaConsumer)
        await consumer.stop()

    asyncio.run(make())


def test_it_answers_the_signed_commands_of_the_release_as_the_release_did(
    bus: MemoryBus, join: Callable[..., ChaosInterceptor]
) -> None:
    join(secret=(RELEASED / "secret.txt").read_text())
    *earlier, disarm_all = (RELEASED / "control.jsonl").read_bytes().splitlines()
    statuses = map(json.loads, (RELEASED / "status.jsonl").read_bytes().splitlines())
    acks = [status for status in statuses if status["type"] == "ack"]
    assert {ack["state"] for ack in acks} == {"active", "refused", "ended"}
    for commands, states in ((earlier, ("active", "refused")), ([disarm_all], ("ended",))):
        for command in commands:
            bus.command(command)
        for ack in (ack for ack in acks if ack["state"] in states):
            answer = bus.answer(ack["fault"], type="ack", state=ack["state"])
            assert ack.keys() - {"samples"} <= answer.keys()
