"""The hits that a status names."""

import json
from collections.abc import Callable

import pytest

from faultdeck import ChaosInterceptor
from faultdeck._samples import Samples
from memory_bus import MemoryBus


def test_five_hundred_hits_are_named_and_the_first_eight_have_bodies(
    bus: MemoryBus, join: Callable[..., ChaosInterceptor], monkeypatch: pytest.MonkeyPatch
) -> None:
    for interval in ("_COUNTS_INTERVAL", "_HEARTBEAT"):
        monkeypatch.setattr(f"faultdeck._controller.{interval}", float("inf"))
    chaos = join(publish_bodies=True)
    fault = bus.arm("set", field="n", value=0)
    score = chaos.tool(lambda: {"n": 1})
    for _ in range(600):
        score()
    assert bus.disarm(fault) == 600
    samples = bus.answer(fault, state="ended")["samples"]
    assert len({sample["event"] for sample in samples}) == 500
    assert [sample.get("after") for sample in samples] == ['{"n":0}'] * 8 + [None] * 492


def test_names_and_bodies_that_json_must_escape_still_fit_in_a_message() -> None:
    samples, text = Samples(), "🙂" * 10_000
    for _ in range(600):
        samples.add(text, (text.encode(), text.encode()))
    assert "after" in samples.listed[0]
    assert len(samples.listed) > 8
    assert len(json.dumps(samples.listed)) < 400 << 10
