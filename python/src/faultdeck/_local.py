"""The faults that need no bus. They draw on `random`, so `random.seed` repeats a run."""

import asyncio
import copy
import inspect
import math
import numbers
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from ._drift import CORRUPTED

_MALFORMED = '{"error": "Malformed JSON response", "detail": "injected by faultdeck'


@dataclass(eq=False)
class LocalFaults:
    latency_probability: float
    latency_ms: float
    semantic_drift_probability: float

    def __post_init__(self) -> None:
        for name in ("latency_probability", "semantic_drift_probability"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be from 0 to 1, such as 0.1 for 10%")
        if not 0 <= self.latency_ms < math.inf:
            raise ValueError("latency_ms must be 0 or more")

    def _delay(self) -> float:
        return self.latency_ms / 1000 if _happens(self.latency_probability) else 0

    def _call(self, perform: Callable[[], Any]) -> Any:
        if delay := self._delay():
            time.sleep(delay)
        try:
            result = perform()
        except Exception as error:
            return _failure(error)
        if inspect.iscoroutine(result):
            return self._finish(lambda: result)
        return self._drifted(result)

    async def _call_async(self, perform: Callable[[], Awaitable[Any]]) -> Any:
        if delay := self._delay():
            await asyncio.sleep(delay)
        return await self._finish(perform)

    async def _finish(self, perform: Callable[[], Awaitable[Any]]) -> Any:
        try:
            result = await perform()
        except Exception as error:
            return _failure(error)
        return self._drifted(result)

    def _drifted(self, result: object) -> object:
        if not _happens(self.semantic_drift_probability):
            return result
        if isinstance(result, str):
            return _MALFORMED
        if not isinstance(result, dict) or not result:
            return result
        drifted = copy.copy(result)
        key = random.choice(list(drifted))
        value = drifted[key]
        if isinstance(value, numbers.Number) and not isinstance(value, bool):
            drifted[key] = str(value)
        elif isinstance(value, str):
            drifted[key] = CORRUPTED
        else:
            del drifted[key]
        return drifted


def _happens(probability: float) -> bool:
    return probability > 0 and random.random() < probability


def _failure(error: Exception) -> dict[str, str]:
    return {"status": "error", "message": str(error)}
