"""`intercept_tool_call`, with nothing set up."""

import asyncio
import json
import random
import threading
from typing import Any

import pytest

from faultdeck import ChaosInterceptor

DRIFTING = ChaosInterceptor(semantic_drift_probability=1)


def test_by_default_a_call_gets_its_arguments_and_keeps_its_result() -> None:
    result = {"n": 1}
    assert ChaosInterceptor().intercept_tool_call(lambda: result) is result
    echoed = ChaosInterceptor().intercept_tool_call(lambda *a, **k: (a, k), 1, fn=2, self=3)
    assert echoed == ((1,), {"fn": 2, "self": 3})


def test_it_delays_and_then_calls(monkeypatch: pytest.MonkeyPatch) -> None:
    steps: list[object] = []
    monkeypatch.setattr("time.sleep", steps.append)
    ChaosInterceptor(1.0, 500).intercept_tool_call(steps.append, "call")
    assert steps == [0.5, "call"]


def test_each_probability_is_a_share_of_the_calls(monkeypatch: pytest.MonkeyPatch) -> None:
    delays: list[float] = []
    monkeypatch.setattr("time.sleep", delays.append)
    random.seed(1)
    chaos = ChaosInterceptor(latency_probability=0.1, latency_ms=5, semantic_drift_probability=0.5)
    results = [chaos.intercept_tool_call(lambda: {"n": 1}) for _ in range(2000)]
    assert 150 < len(delays) < 250
    assert 900 < results.count({"n": "1"}) < 1100


def test_an_exception_becomes_an_error_that_does_not_drift() -> None:
    assert DRIFTING.intercept_tool_call(lambda: 1 / 0) == {
        "status": "error",
        "message": "division by zero",
    }


def test_an_interrupt_is_not_swallowed() -> None:
    def interrupted() -> None:
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ChaosInterceptor().intercept_tool_call(interrupted)


@pytest.mark.parametrize(
    ("value", "drifted"),
    [
        (42, {"key": "42"}),
        (0.93, {"key": "0.93"}),
        ("Oslo", {"key": "NULL_OR_CORRUPTED"}),
        (True, {}),
        (None, {}),
        ([1], {}),
        ({"inner": 1}, {}),
    ],
)
def test_drift_changes_a_copy_by_the_type_of_the_value(value: Any, drifted: Any) -> None:
    original = {"key": value}
    assert DRIFTING.intercept_tool_call(lambda: original) == drifted
    assert original == {"key": value}


def test_drift_changes_one_key_and_any_may_be_it() -> None:
    random.seed(1)
    results = [DRIFTING.intercept_tool_call(lambda: {"a": 1, "b": 2, 3: 3}) for _ in range(50)]
    assert {tuple(result.values()) for result in results} == {("1", 2, 3), (1, "2", 3), (1, 2, "3")}


def test_a_string_becomes_a_malformed_error_body() -> None:
    body = DRIFTING.intercept_tool_call(lambda: '{"ok": true}')
    assert body.startswith('{"error"')
    with pytest.raises(json.JSONDecodeError):
        json.loads(body)


@pytest.mark.parametrize("result", [{}, [1], 5, None])
def test_other_results_have_nothing_to_drift(result: Any) -> None:
    assert DRIFTING.intercept_tool_call(lambda: result) is result


def test_an_async_call_waits_without_blocking_the_loop() -> None:
    steps = []

    async def tool(name: str) -> dict[str, int]:
        steps.append(name)
        return {"n": 1 // len(name)}

    async def main() -> list[Any]:
        slow = ChaosInterceptor(1, 50, 1)
        calls = slow.intercept_tool_call(tool, "a"), slow.intercept_tool_call(tool, ""), tool("b")
        return list(await asyncio.gather(*calls))

    drifted, failed, _ = asyncio.run(main())
    assert (drifted, failed["status"], steps[0]) == ({"n": "1"}, "error", "b")


def test_without_a_bus_nothing_is_wrapped_or_started() -> None:
    threads = set(threading.enumerate())
    chaos = ChaosInterceptor(agent="billing")
    assert chaos.tool(len) is len
    assert chaos.emit("greet", "hello")["agent"] == "billing"
    assert set(threading.enumerate()) <= threads
    with pytest.raises(ConnectionError, match="set FAULTDECK_BUS"):
        chaos.wait_ready()


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"latency_probability": 10}, "0.1 for 10%"),
        ({"semantic_drift_probability": float("nan")}, "from 0 to 1"),
        ({"latency_ms": -1}, "0 or more"),
        ({"bus": "127.0.0.1:1"}, "needs `agent`"),
        ({"agent": "a", "bus": "kafka://ops:hunter2@127.0.0.1:1"}, "client_settings"),
        ({"agent": "a", "bus": "ftp://127.0.0.1"}, "kafka://HOST:PORT"),
        ({"agent": "a", "bus": "two words"}, "HOST:PORT"),
        (
            {"agent": "a", "bus": "127.0.0.1:1", "client_settings": {"sasl.pw": "hunter2"}},
            "sasl.pw",
        ),
        ({"namespace": "a b"}, "letters, digits"),
        ({"secret": " \n"}, "empty"),
        ({"allow": ["latncy"]}, "latency"),
    ],
)
def test_a_bad_setting_is_refused_with_its_remedy(settings: Any, remedy: str) -> None:
    with pytest.raises(ValueError, match=remedy) as refusal:
        ChaosInterceptor(**settings)
    assert "hunter2" not in str(refusal.value)
