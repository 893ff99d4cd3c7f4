"""The rules of docs/control.md."""

import hmac
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import confluent_kafka
import pytest

from faultdeck import ChaosInterceptor
from faultdeck._armory import Armory, Now
from faultdeck.confluent import Consumer
from memory_bus import MemoryBus, rfc3339
from support import PATIENCE, User, eventually, fails

Join = Callable[..., ChaosInterceptor]


def signed(message: dict[str, Any], secret: str) -> bytes:
    body = json.dumps(message)
    signature = hmac.new(secret.encode(), f"faultdeck\n{body}".encode(), "sha256").hexdigest()
    return f'{body[:-1]},"signature":"{signature}"}}'.encode()


def test_it_says_hello_answers_a_ping_and_leaves_with_final_counts(
    bus: MemoryBus, join: Join, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("faultdeck._controller._HEARTBEAT", 3600)
    chaos = join(allow=["Error", "lost_ack"])
    (hello,) = bus.statuses(type="hello", agent="billing", signed=False)
    assert hello["kinds"] == ["error", "lost-ack"]
    assert hello["offers"] == {"error": ["publish", "llm", "tool"], "lost-ack": ["publish", "tool"]}
    bus.command({"version": 1, "type": "ping"})
    eventually(lambda: len(bus.statuses(type="hello")) == 2)
    fault = bus.arm("error")
    assert fails(chaos)
    chaos.close()
    assert bus.statuses(fault=fault, state="ended", hits=1)
    assert bus.statuses()[-1]["type"] == "bye"
    assert not fails(chaos)


def test_it_names_a_topic_as_soon_as_the_agent_has_read_from_it(
    bus: MemoryBus, join: Join, user: User, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("faultdeck._controller._HEARTBEAT", 3600)
    config = {"bootstrap.servers": str(user.bus).removeprefix("kafka://")}
    producer = confluent_kafka.Producer(config)
    producer.produce("orders", b"{}", partition=0)
    producer.flush()
    with Consumer(join(), {**config, "group.id": "billing"}) as consumer:
        assert "reads" not in bus.statuses(type="hello")[0]
        consumer.assign([confluent_kafka.TopicPartition("orders", 0, 0)])
        assert consumer.poll(PATIENCE)
        eventually(lambda: bus.statuses(type="hello", reads=["orders"]))


def test_a_late_interceptor_takes_only_what_is_still_armed(bus: MemoryBus, join: Join) -> None:
    bus.request("error")
    bus.command({"version": 1, "type": "disarm"})
    bus.command({"version": 1, "type": "disarm", "id": bus.request("error")})
    bus.command({**bus.arm_message("error"), "deadline": rfc3339(time.time() - 1)})
    bus.request("error", agent="shipping")
    armed = bus.request("set", agent="bill*", field="n", value=2)
    assert join().tool(dict)(n=1) == {"n": 2}
    assert [status["fault"] for status in bus.statuses(type="ack")] == [armed]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"version": 2}, "version 2"),
        ({"duration_ms": 86_400_001}, "24h"),
        ({"deadline": "soon"}, "RFC 3339"),
        ({"deadline": "2020-01-01T00:00:00Z"}, "deadline has passed"),
        ({"fault": {"kind": "truncate"}}, "kinds that it has"),
        ({"fault": {"kind": "drop"}}, "kinds that it allows"),
        ({"fault": {"kind": "error", "region": "eu"}}, "unknown setting `region`"),
        ({"fault": None}, "kinds that it has"),
    ],
)
def test_it_refuses_with_a_reason(bus: MemoryBus, join: Join, change: Any, reason: str) -> None:
    chaos = join(allow=["error"])
    message = bus.arm_message("error") | change
    bus.command(message)
    assert reason in bus.answer(message["id"], state="refused")["reason"]
    assert not fails(chaos)


def test_a_crash_is_refused_unless_it_is_allowed_by_name(bus: MemoryBus, join: Join) -> None:
    join()
    assert "name it in `allow`" in bus.answer(bus.request("crash"), state="refused")["reason"]


def test_a_crash_that_only_disconnects_is_refused(bus: MemoryBus, join: Join) -> None:
    join(allow="crash")
    refusal = bus.answer(bus.request("crash", mode="disconnect"), state="refused")
    assert "only `proxy kafka`" in refusal["reason"]
    assert bus.statuses(type="hello")[0]["limitations"][0]["with"] == "mode=disconnect"
    bus.arm("crash", mode="redeliver")


def test_rubbish_on_the_control_topic_is_passed_over(
    bus: MemoryBus, chaos: ChaosInterceptor
) -> None:
    for body in (b"", b"\xff", b"[]", b"5", b"[" * 100_000, b'{"type":"arm","id":7}'):
        bus.command(body)
    bus.command({"version": 1, "type": "dance"})
    bus.arm("error")
    assert fails(chaos)


def test_with_a_secret_only_signed_commands_count(bus: MemoryBus, join: Join) -> None:
    chaos = join(secret="sesame\n")
    arm = bus.arm_message("error")
    disarm = {"version": 1, "type": "disarm"}
    for forged, reason in ((arm, "signed messages only"), (signed(arm, "guess"), "is wrong")):
        bus.command(forged)
        eventually(lambda r=reason: any(r in s["reason"] for s in bus.statuses(state="refused")))
    assert not fails(chaos)

    bus.command(signed(arm, "sesame"))
    bus.answer(arm["id"], state="active")
    bus.command(disarm)
    eventually(lambda: any("not disarmed" in s.get("reason", "") for s in bus.statuses()))
    assert fails(chaos)

    replayed, marker = signed(arm, "sesame"), bus.arm_message("drop")
    for message in (signed(disarm, "sesame"), replayed, signed(marker, "sesame")):
        bus.command(message)
    bus.answer(marker["id"])
    assert not fails(chaos)


@pytest.mark.parametrize(("wall_error", "lasts"), [(0, 60), (20, 40), (-86_400, 60)])
def test_a_wrong_clock_never_lengthens_a_fault(wall_error: float, lasts: float) -> None:
    armory = Armory("billing", ["error"], None)
    arm = MemoryBus().arm_message("error", 60)
    armory.handle_message(json.dumps(arm).encode(), Now(time.time() + wall_error, monotonic=100))
    # From here on the wall clock may jump as it likes.
    armory.handle_time(Now(wall=1e12, monotonic=100 + lasts - 10))
    assert armory.armed
    armory.handle_time(Now(wall=0, monotonic=100 + lasts))
    assert not armory.armed


def test_it_corrects_its_clock_by_the_broker_s(bus: MemoryBus, join: Join) -> None:
    bus.ahead = -7200
    chaos = join()
    bus.arm("error")
    assert fails(chaos)


def test_a_fault_ends_by_itself_while_the_bus_is_down(
    bus: MemoryBus, chaos: ChaosInterceptor
) -> None:
    fault = bus.arm("hang", seconds=2)
    bus.is_down = True
    assert chaos.tool(str)("answered") == "answered"
    bus.is_down = False
    assert bus.answer(fault, state="ended")["hits"] == 1


def test_disarming_lets_a_delayed_call_go(bus: MemoryBus, chaos: ChaosInterceptor) -> None:
    fault = bus.arm("latency", delay_ms=3_600_000)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(chaos.tool(str), "answered")
        bus.answer(fault, hits=1)
        assert not call.done()
        bus.disarm(fault)
        assert call.result(PATIENCE) == "answered"


def test_it_passes_traffic_until_the_bus_comes_up_and_counts_what_it_dropped(
    bus: MemoryBus, join: Join, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("faultdeck._controller._RETRY", 0.01)
    monkeypatch.setattr("faultdeck._telemetry._MAX_WAITING_BYTES", 1000)
    bus.is_down = True
    bus.request("error")
    chaos = join()
    assert not any(fails(chaos) for _ in range(50))
    with pytest.raises(ConnectionError, match="is down"):
        chaos.wait_ready(1)
    bus.is_down = False
    chaos.wait_ready(PATIENCE)
    kept = len(bus.events(1))
    assert 0 < bus.statuses(type="hello")[0]["dropped"] == 100 - kept
    assert fails(chaos)


def test_settings_come_from_the_environment(
    bus: MemoryBus, monkeypatch: pytest.MonkeyPatch
) -> None:
    for name, value in (("BUS", "memory"), ("NAMESPACE", "staging"), ("SECRET", "sesame")):
        monkeypatch.setenv(f"FAULTDECK_{name}", value)
    with ChaosInterceptor(agent="billing") as chaos:
        chaos.wait_ready(PATIENCE)
    assert json.loads(bus.topics["staging.status"][0])["signed"]
