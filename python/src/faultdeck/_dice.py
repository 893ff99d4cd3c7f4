"""A fault's random choices, as a pure function of the seed, the fault and the message."""

import hashlib
import struct
from collections.abc import Sequence
from typing import TypeVar

from ._fault import Fault

T = TypeVar("T")
_DEFAULT_DELAY_MS = 500


class Dice:
    def __init__(self, fault: Fault, identity: str, attempt: int) -> None:
        selectors = (fault.agent, fault.on, fault.topic, fault.tool, fault.type, fault.field)
        parts = (fault.seed, fault.spelling, *(part or "" for part in selectors), identity, attempt)
        digest = hashlib.sha256("\n".join(map(str, parts)).encode(errors="replace")).digest()
        self._fault = fault
        self._words: tuple[int, ...] = struct.unpack(">4Q", digest)

    def _share(self, index: int) -> float:
        return (self._words[index] >> 11) / (1 << 53)

    def hits(self) -> bool:
        return self._share(0) < self._fault.rate

    def pick_field(self, fields: Sequence[T]) -> T | None:
        return fields[self._words[1] % len(fields)] if fields else None

    def pick_mode(self, modes: Sequence[str]) -> str:
        return modes[self._words[2] % len(modes)]

    def delay_ms(self) -> int:
        """How long a `latency` fault waits before the operation."""
        delay = self._fault.delay_ms
        if delay is None:
            delay = _DEFAULT_DELAY_MS if self._fault.factor is None else 0
        return int(max(0, delay + self._fault.jitter_ms * (self._share(3) * 2 - 1)))
