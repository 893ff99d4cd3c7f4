"""What an interceptor's traffic shares with its controller: the live faults and their counts."""

import asyncio
import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

from ._armory import Armed
from ._dice import Dice
from ._rewrite import UndecodableError, rewrite
from ._samples import Change, Samples, sample_name
from ._select import Traffic

log = logging.getLogger("faultdeck")

#: How often, in seconds, a wait that cannot be woken checks whether its fault has ended.
TICK = 0.02
# A message that is redelivered after this many others counts as a first attempt.
_ATTEMPTS_REMEMBERED = 10_000
# For `nth`, a conversation's count restarts at 1 once this many others have matched since.
_CONVERSATIONS_REMEMBERED = 100_000
_MAX_TOPICS_READ = 200
# The kinds whose effect goes on after the hit is counted.
_LASTING = ("latency", "hang", "reorder", "crash")


class LiveFault:
    def __init__(self, armed: Armed, publishes_bodies: bool) -> None:
        self.armed, self.publishes_bodies = armed, publishes_bodies
        self.disarmed = threading.Event()
        self.changed = False
        # Re-entrant, because a signal handler may send a message in the middle of another.
        self._lock = threading.RLock()
        self._attempts: OrderedDict[int, int] = OrderedDict()
        self._ordinal = self._hits = self._undecodable = 0
        self._samples = Samples()
        self._matches: OrderedDict[int, int] = OrderedDict()
        # With `times`, the hits whose effect may still be going on.
        self._lasting: WeakSet[Strike] = WeakSet()

    def _has_all_hits(self) -> bool:
        times = self.armed.fault.times
        return times is not None and self._hits + self.armed.crashes.total() >= times

    def is_spent(self) -> bool:
        """Whether it has had all the hits that `times` allows, and their effects are over."""
        with self._lock:
            return self._has_all_hits() and not self._lasting

    def is_live(self) -> bool:
        """Each caller checks the deadline, so a fault ends even if the controller is stuck."""
        return time.monotonic() < self.armed.ends and not self.disarmed.is_set()

    def strike(self, traffic: Traffic) -> "Strike | None":
        if self._has_all_hits():
            return None
        selection = traffic.selection(self.armed.fault)
        if selection == "undecodable":
            self.count_undecodable()
        if selection != "selected":
            return None
        identity, attempt = self._attempt(traffic)
        dice = Dice(self.armed.fault, identity, attempt)
        is_due = self._is_nth(identity, traffic) and dice.hits()
        return Strike(self, dice, identity, traffic) if is_due else None

    def _earlier_crashes(self, identity: str, traffic: Traffic) -> int:
        crashes = self.armed.crashes
        return crashes[sample_name(traffic.hit_name or identity)] if crashes else 0

    def _is_nth(self, identity: str, traffic: Traffic) -> bool:
        """Counts a match, and says whether `nth` lets it be hit."""
        nth = self.armed.fault.nth
        if nth is None:
            return True
        key, crashes = hash(traffic.conversation), self._earlier_crashes(identity, traffic)
        # A crash loses the count, so resume it: each delivery that crashed was a selected match.
        least = nth.start + crashes if crashes else 0
        with self._lock:
            self._matches[key] = number = max(self._matches.pop(key, 0) + 1, least)
            if len(self._matches) > _CONVERSATIONS_REMEMBERED:
                self._matches.popitem(last=False)
        return number in nth

    def _attempt(self, traffic: Traffic) -> tuple[str, int]:
        identity = traffic.identity
        with self._lock:
            if identity is None:
                self._ordinal += 1
                return f"#{self._ordinal - 1}", 0
            key = hash((traffic.point, identity))
            attempt = self._attempts.pop(key, self._earlier_crashes(identity, traffic))
            self._attempts[key] = attempt + 1
            if len(self._attempts) > _ATTEMPTS_REMEMBERED:
                self._attempts.popitem(last=False)
            return identity, attempt

    def count_hit(self, strike: "Strike", change: Change | None) -> bool:
        """Counts a hit. Returns false, and counts nothing, if `times` allows no more."""
        with self._lock:
            if self._has_all_hits():
                return False
            self._hits += 1
            if self.armed.fault.times and self.armed.fault.kind in _LASTING:
                self._lasting.add(strike)
            # Finding the name takes a search of the whole message.
            if self._samples.has_room():
                self._samples.add(strike.name, change)
            self.changed = True
        return True

    def withdraw_hit(self, name: str) -> None:
        """Takes back a hit that was counted in advance, and whose effect then did not happen."""
        with self._lock:
            self._hits -= 1
            self._samples.remove(name)
            self.changed = True

    def count_undecodable(self) -> None:
        with self._lock:
            self._undecodable += 1
            self.changed = True

    def take_counts(self) -> dict[str, Any]:
        with self._lock:
            samples, self._samples, self.changed = self._samples.listed, Samples(), False
            counts = {"hits": self._hits, "undecodable": self._undecodable}
        return {**counts, "samples": samples} if samples else counts


class Strike:
    """A fault about to hit one message or call. It is a hit only once it has had an effect."""

    def __init__(self, live: LiveFault, dice: Dice, identity: str, traffic: Traffic) -> None:
        self.live, self.dice, self._identity, self._traffic = live, dice, identity, traffic
        self.id, self.fault = live.armed.id, live.armed.fault
        self._change: Change | None = None

    @property
    def name(self) -> str:
        """The observer's name for the message, or else the identity that the dice used."""
        return self._traffic.hit_name or self._identity

    def lands(self) -> bool:
        """Counts the hit and returns true, unless the fault has since ended or used up its hits.

        Call this just before applying the effect, and skip the effect if it returns false.
        """
        return self.live.is_live() and self.live.count_hit(self, self._change)

    def rewrite(self, body: bytes) -> bytes:
        """The body as this fault leaves it."""
        headers = None if self._traffic.topic is None else self._traffic.headers
        try:
            changed = rewrite(self.fault, body, self.dice, headers)
        except (UndecodableError, ValueError, RecursionError):
            self.live.count_undecodable()
            return body
        if changed is None:
            return body
        if self.live.publishes_bodies:
            self._change = body, changed
        return changed if self.lands() else body

    def pause(self, seconds: float) -> "Pause":
        """A wait that starts now, and ends early if the fault does."""
        return Pause(min(time.monotonic() + seconds, self.live.armed.ends), self)


@dataclass
class Pause:
    until: float
    #: While this reference exists, `times` does not end the fault.
    strike: Strike

    @property
    def disarmed(self) -> threading.Event:
        return self.strike.live.disarmed

    def left(self) -> float:
        return 0 if self.disarmed.is_set() else max(0, self.until - time.monotonic())


def wait_out(pauses: Iterable[Pause]) -> None:
    for pause in pauses:
        while left := pause.left():
            pause.disarmed.wait(left)


async def await_out(pauses: Iterable[Pause]) -> None:
    for pause in pauses:
        while left := pause.left():  # noqa: ASYNC110 - another thread disarms, knowing no loop
            await asyncio.sleep(min(left, TICK))


class Engine:
    def __init__(self, publishes_bodies: bool) -> None:
        self._publishes_bodies = publishes_bodies
        #: Replaced whole and never mutated, so that the agent's threads can read it without a lock.
        self.faults: dict[str, LiveFault] = {}
        #: The topics that the agent has read. It is replaced whole as well.
        self.topics_read: frozenset[str] = frozenset()
        self._reading = threading.RLock()

    def note_read(self, topic: str) -> None:
        if topic not in self.topics_read and len(self.topics_read) <= _MAX_TOPICS_READ:
            with self._reading:
                self.topics_read |= {topic}

    def announced_topics(self) -> list[str]:
        """None are announced if there are too many, because a partial list would mislead."""
        topics = self.topics_read
        return sorted(topics) if len(topics) <= _MAX_TOPICS_READ else []

    def set_armed(self, armed: Iterable[Armed]) -> None:
        """Makes exactly these faults live, and wakes whatever is waiting on any other."""
        before = self.faults
        self.faults = {
            one.id: before.get(one.id) or LiveFault(one, self._publishes_bodies) for one in armed
        }
        for fault_id in before.keys() - self.faults.keys():
            before[fault_id].disarmed.set()

    def strikes(self, traffic: Traffic) -> list[Strike]:
        """The faults that select `traffic` and win their dice roll, in the order of arming."""
        strikes = []
        for live in self.faults.values():
            try:
                if live.is_live() and (strike := live.strike(traffic)):
                    strikes.append(strike)
            except Exception:
                log.debug("a selector could not read a message", exc_info=True)
                live.count_undecodable()
        return strikes
