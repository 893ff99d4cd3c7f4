"""Faults on `consume`, judged by what the agent got and by its group's offsets on Apache Kafka."""

import json
import random
from collections.abc import Callable
from typing import Any

import pytest

from clients import Confluent, Topic, only
from faultdeck import ChaosInterceptor
from memory_bus import MemoryBus
from support import eventually

pytestmark = pytest.mark.kafka
Join = Callable[..., ChaosInterceptor]
MANNERS = ["auto", "each", "position"]


@pytest.mark.parametrize("batch", [1, 10])
def test_each_fault_does_to_the_agent_s_messages_what_it_says(
    bus: MemoryBus, topic: Topic, client: Any, batch: int
) -> None:
    faults = [
        bus.arm("drop", **only(1)),
        bus.arm("duplicate", **only(2)),
        bus.arm("set", field="n", value=-3, **only(3)),
        bus.arm("latency", delay_ms=200, factor=2, **only(4)),
        bus.arm("reorder", window=2, **only(5)),
        bus.arm("drop", **only(9)),
    ]
    topic.write(range(10))
    client.start_consumer("auto", batch)
    assert client.take(9) == [0, 2, 2, -3, 4, 6, 7, 5, 8]
    eventually(lambda: client.poll() == [] and topic.committed() == 10)
    assert list(map(bus.disarm, faults)) == [1] * len(faults)


@pytest.mark.parametrize("batch", [1, 10])
@pytest.mark.parametrize("manner", MANNERS)
def test_commits_wait_at_a_held_message_and_then_catch_up(
    bus: MemoryBus, topic: Topic, client: Any, manner: str, batch: int
) -> None:
    fault = bus.arm("reorder", window=100, **only(2))
    topic.write(range(6))
    client.start_consumer(manner, batch)
    assert client.take(5) == [0, 1, 3, 4, 5]
    eventually(lambda: topic.committed() >= 2)
    assert (client.poll(), client.poll(), topic.committed()) == ([], [], 2)
    bus.disarm(fault)
    assert client.take(1) == [2]
    eventually(lambda: topic.committed() == 6)


@pytest.mark.parametrize(
    ("fault", "given"),
    [
        ({"kind": "reorder", "window": 100}, [0, 1, 3, 4]),
        ({"kind": "latency", "delay_ms": 3_600_000}, [0, 1]),
    ],
)
def test_closing_leaves_what_is_held_to_the_next_run(
    bus: MemoryBus, topic: Topic, client: Any, fault: Any, given: list[int]
) -> None:
    armed = bus.arm(**fault, **only(2))
    topic.write(range(5))
    client.start_consumer("auto", batch=10)
    assert client.take(len(given)) == given
    eventually(lambda: client.poll() == [] and bus.statuses(fault=armed, hits=1))
    client.close()
    assert topic.committed() == 2


def rebalance(bus: MemoryBus, join: Join, connect: Any, **settings: Any) -> None:
    topic = Topic(partitions=2)
    first, second = connect(join(), topic), connect(join(agent="newcomer"), topic)
    # Each partition has one message in the middle that the first member cannot have yet.
    bus.arm("reorder", agent="billing", window=100, **only(1))
    bus.arm("latency", agent="billing", delay_ms=1500, **only(11))
    first.start_consumer("auto", **settings)
    topic.write(range(4))
    got = first.take(3)
    topic.write(range(10, 14), partition=1)
    got += first.take(1)
    assert got == [0, 2, 3, 10]

    second.start_consumer("auto", **settings)

    def poll(*members: Any) -> set[int]:
        got.extend(number for member in members for number in member.poll())
        assert 1 in got or topic.committed() <= 1
        assert 11 in got or topic.committed(1) <= 1
        return set(got)

    eventually(lambda: poll(first, second) and first.partitions() == second.partitions() == 1)
    first.close()
    eventually(lambda: poll(second) == {*range(4), *range(10, 14)})


def test_a_rebalance_loses_nothing_that_is_held(bus: MemoryBus, join: Join, connect: Any) -> None:
    rebalance(bus, join, connect)


@pytest.mark.parametrize("connect", [Confluent], indirect=True)
def test_nor_does_a_cooperative_one(bus: MemoryBus, join: Join, connect: Any) -> None:
    rebalance(bus, join, connect, **{"partition.assignment.strategy": "cooperative-sticky"})


def test_a_transaction_stops_at_a_held_message(bus: MemoryBus, topic: Topic, client: Any) -> None:
    bus.arm("reorder", window=100, **only(2))
    topic.write(range(5))
    client.start_consumer("never")
    client.start_producer(transactional=True)
    assert client.take(4) == [0, 1, 3, 4]
    client.commit_transaction()
    assert eventually(lambda: max(0, topic.committed())) == 2


def test_seeking_back_keeps_a_held_message_and_seeking_on_skips_it(
    bus: MemoryBus, topic: Topic, client: Any
) -> None:
    bus.arm("reorder", window=100, **only(1))
    topic.write(range(8))
    client.start_consumer("each")
    assert client.take(3) == [0, 2, 3]
    client.seek(3)
    assert (client.take(2), topic.committed()) == ([2, 3], 1)
    client.seek(6)
    assert (client.take(2), topic.committed()) == ([6, 7], 8)


@pytest.mark.parametrize("manner", MANNERS)
def test_under_mixed_faults_no_commit_is_ahead_of_the_agent(
    bus: MemoryBus, topic: Topic, client: Any, manner: str
) -> None:
    seed = MANNERS.index(manner)
    reorder = bus.arm("reorder", rate=0.3, window=4, seed=seed)
    bus.arm("duplicate", rate=0.3, seed=seed)
    bus.arm("latency", rate=0.1, delay_ms=30, seed=seed)
    topic.write(range(60))
    client.start_consumer(manner, batch=random.Random(seed).randint(1, 5))
    got: list[int] = []

    def has(count: int) -> bool:
        got.extend(client.poll())
        assert set(range(topic.committed())) <= set(got)
        return len(set(got)) >= count

    eventually(lambda: has(59))
    assert bus.disarm(reorder) > 3
    eventually(lambda: has(60) and topic.committed() == 60)


def test_a_malformed_message_reaches_the_parser_and_can_be_skipped(
    bus: MemoryBus, topic: Topic, client: Any
) -> None:
    bus.arm("malformed", mode="fence", **only(1))
    topic.write(range(3))
    client.start_consumer("never")
    assert client.take(1) == [0]
    with pytest.raises(json.JSONDecodeError):
        client.take(1)
    client.seek(2)
    assert client.take(1) == [2]


def test_receipts_name_what_reached_the_agent(
    bus: MemoryBus, join: Join, topic: Topic, connect: Any
) -> None:
    chaos = join(send_receipts=True)
    bus.arm("drop", **only(1))
    topic.write(range(3))
    client = connect(chaos, topic)
    client.start_consumer("auto")
    assert client.take(2) == [0, 2]
    chaos.close()
    names = [e for status in bus.statuses(type="receipt") for e in status["events"]]
    # A bare `id` may be business data, and then the observer knows the event by its place.
    assert names == ["e-0", f"{topic.name} 0@0", "e-2", f"{topic.name} 0@2"]


@pytest.mark.parametrize("manner", MANNERS)
def test_with_no_bus_the_clients_are_the_library_s(topic: Topic, connect: Any, manner: str) -> None:
    client = connect(ChaosInterceptor(), topic)
    client.start_producer()
    assert all(map(client.send, range(3)))
    client.start_consumer(manner)
    assert client.take(3) == [0, 1, 2]
    eventually(lambda: topic.committed() == 3)


class DiedError(Exception):
    pass


def die() -> None:
    raise DiedError


@pytest.mark.parametrize("manner", MANNERS)
def test_a_crash_comes_before_the_commit_of_its_message(
    bus: MemoryBus, join: Join, topic: Topic, connect: Any, manner: str
) -> None:
    client = connect(join(allow="crash", on_crash=die), topic)
    fault = bus.arm("crash", **only(2))
    topic.write(range(2))
    client.start_consumer(manner, batch=10)
    assert client.take(2) == [0, 1]
    topic.write(range(2, 5))
    with pytest.raises(DiedError):
        client.take(3)
    assert bus.statuses(fault=fault, hits=1), "the hit is stored first"
    client.close()
    assert topic.committed() == 2
