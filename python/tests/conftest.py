import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pytest

from clients import Aiokafka, Confluent, Topic
from faultdeck import ChaosInterceptor
from memory_bus import MemoryBus
from support import DUMMY_AWS, PATIENCE, User, service_variable

os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
os.environ.update(DUMMY_AWS)


@pytest.fixture(autouse=True)
def no_ambient_bus(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in ("BUS", "CONTROL_BUS", "NAMESPACE", "SECRET"):
        monkeypatch.delenv(f"FAULTDECK_{name}", raising=False)


@pytest.fixture
def bus(monkeypatch: pytest.MonkeyPatch) -> MemoryBus:
    bus = MemoryBus()
    monkeypatch.setattr("faultdeck._interceptor.connector", lambda *_: lambda: bus)
    return bus


@pytest.fixture
def join(bus: MemoryBus) -> Iterator[Callable[..., ChaosInterceptor]]:
    """Starts an interceptor on the bus in memory."""
    with ExitStack() as interceptors:

        def join(**settings: Any) -> ChaosInterceptor:
            chaos = ChaosInterceptor(**{"agent": "billing", "bus": "memory", **settings})
            interceptors.enter_context(chaos)
            if not bus.is_down:
                chaos.wait_ready(PATIENCE)
            return chaos

        yield join


@pytest.fixture
def chaos(join: Callable[..., ChaosInterceptor]) -> ChaosInterceptor:
    return join()


@pytest.fixture
def user(tmp_path: Path) -> Iterator[User]:
    """Has an embedded broker, which is the first of the user's children."""
    user = User(tmp_path)
    try:
        user.env["FAULTDECK_BUS"] = user.bus = user.start("faultdeck broker").line_with("kafka://")
        yield user
    finally:
        user.leave()


@pytest.fixture
def kafka_user(tmp_path: Path) -> Iterator[User]:
    user = User(tmp_path, service_variable("KAFKA_PLAIN"))
    yield user
    user.leave()


@pytest.fixture
def topic() -> Topic:
    return Topic()


@pytest.fixture(params=[Confluent, Aiokafka])
def connect(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[Any]:
    """Makes clients of either library. They hold a message however slow the test is."""
    monkeypatch.setattr("faultdeck._treatment.MAX_HOLD", 3600)
    with ExitStack() as clients:
        yield lambda chaos, topic: clients.enter_context(closing(request.param(chaos, topic)))


@pytest.fixture
def client(chaos: ChaosInterceptor, topic: Topic, connect: Any) -> Any:
    return connect(chaos, topic)
