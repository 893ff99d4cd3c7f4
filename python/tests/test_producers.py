"""Faults on `publish`, judged by what Apache Kafka stored."""

from typing import Any

import pytest

from clients import Topic, only
from memory_bus import MemoryBus
from support import eventually

pytestmark = pytest.mark.kafka


def test_each_fault_does_to_the_topic_and_the_sender_what_it_says(
    bus: MemoryBus, topic: Topic, client: Any
) -> None:
    faults = [
        bus.arm("drop", **only(1)),
        bus.arm("duplicate", copies=2, **only(2)),
        bus.arm("error", **only(3)),
        bus.arm("lost-ack", **only(4)),
        bus.arm("drift", field="n", **only(5)),
        bus.arm("latency", delay_ms=20, factor=2, **only(6)),
        bus.arm("reorder", window=2, **only(7)),
    ]
    client.start_producer()
    assert [number for number in range(11) if not client.send(number)] == [3, 4]
    client.flush()
    assert topic.numbers() == [0, 2, 2, 2, 4, "5", 6, 8, 9, 7, 10]
    assert {(m.key(), *m.headers()) for m in topic.messages()} == {(b"key", ("trace", b"t"))}
    assert list(map(bus.disarm, faults)) == [1] * len(faults)


@pytest.mark.parametrize("release", ["flush", "close", "disarm"])
def test_a_held_message_is_never_lost(
    bus: MemoryBus, topic: Topic, client: Any, release: str
) -> None:
    fault = bus.arm("reorder", **only(0))
    client.start_producer()
    assert all(map(client.send, range(2)))
    assert eventually(topic.numbers) == [1]
    if release == "disarm":
        bus.disarm(fault)
    else:
        getattr(client, release)()
    eventually(lambda: topic.numbers() == [1, 0])
