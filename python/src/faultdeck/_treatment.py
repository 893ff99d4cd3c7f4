"""What the armed faults decide for one message or call."""

import math
from collections.abc import Iterable
from itertools import accumulate
from typing import Generic, TypeVar

from ._engine import Pause, Strike

T = TypeVar("T")
# The longest reorder, in seconds. On a quiet topic nothing may overtake the held message, and a
# reorder must not become a drop.
MAX_HOLD = 5.0
# The kinds that count as hits immediately. The others may still turn out to have no effect.
_AT_ONCE = ("latency", "hang", "error", "drop", "duplicate")


class Treatment:
    """The combined effect of the faults that strike one message or call.

    A message's `body` is rewritten at once. A call has no result yet, so the faults that change its
    result are saved in `rewrites`.
    """

    def __init__(self, strikes: Iterable[Strike], body: bytes | None = None) -> None:
        self._original = self._body = body
        #: How many times to deliver it: 0 if it is dropped or fails.
        self.deliveries = 1
        self.delays: list[Strike] = []
        self.rewrites: list[Strike] = []
        self._hangs: list[Strike] = []
        self._first: dict[str, Strike] = {}
        for strike in strikes:
            # No more faults apply after a drop or an error, except that a call still waits before
            # it fails.
            if self.deliveries or (body is None and strike.fault.kind in ("latency", "hang")):
                self._apply(strike)
        self.failure = self._first.get("error")
        self.reorder = self._first.get("reorder")
        self.lost_ack = self._first.get("lost-ack")
        self.crash = self._first.get("crash")

    def _apply(self, strike: Strike) -> None:
        if strike.fault.kind in _AT_ONCE and not strike.lands():
            return
        self._first.setdefault(strike.fault.kind, strike)
        match strike.fault.kind:
            case "latency":
                self.delays.append(strike)
            case "hang":
                self._hangs.append(strike)
            case "error" | "drop":
                self.deliveries = 0
            case "duplicate":
                self.deliveries += strike.fault.copies
            case "reorder" | "lost-ack" | "crash":
                pass
            case _ if self._body is None:
                self.rewrites.append(strike)
            case _:
                self._body = strike.rewrite(self._body)

    @property
    def changed_body(self) -> bytes | None:
        return None if self._body == self._original else self._body

    def before(self) -> list[Pause]:
        """The waits before the operation. Those of several faults add up."""
        delays = self._pauses(strike.dice.delay_ms() / 1000 for strike in self.delays)
        return delays + [strike.pause(math.inf) for strike in self._hangs]

    def after(self, took: float) -> list[Pause]:
        """The waits after an operation that really `took` this long."""
        return self._pauses(took * ((strike.fault.factor or 1) - 1) for strike in self.delays)

    def _pauses(self, lengths: Iterable[float]) -> list[Pause]:
        return list(map(Strike.pause, self.delays, accumulate(lengths)))


class Hold(Generic[T]):
    """Holds one message back while later ones overtake it."""

    def __init__(self) -> None:
        self.item: T | None = None
        self._topic, self._left = "", 0
        self._limit: Pause | None = None

    def hold(self, item: T, topic: str, strike: Strike | None) -> Pause | None:
        """Holds `item` if a reorder struck and nothing is held. Returns the hold's time limit."""
        if strike is None or self.item is not None or not strike.lands():
            return None
        self.item, self._topic, self._left = item, topic, strike.fault.window
        self._limit = strike.pause(MAX_HOLD)
        return self._limit

    def overtake(self, topic: str) -> T | None:
        """Counts a message on the held one's topic, and releases that once enough have passed."""
        if self.item is None or topic != self._topic:
            return None
        self._left -= 1
        return None if self._left else self.release()

    def release_if_due(self) -> T | None:
        return None if self._limit and self._limit.left() else self.release()

    def release(self) -> T | None:
        item, self.item, self._limit = self.item, None, None
        return item
