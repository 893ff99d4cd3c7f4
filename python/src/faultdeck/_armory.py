"""The faults that are armed in one interceptor, and the rules for accepting and ending them."""

import re
from collections import Counter, OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from . import _json
from ._fault import KINDS, MAX_DURATION_MS, Fault, glob_matches, parse_fault
from ._signature import Verifier

_MAX_BYTES = 1 << 20
_MAX_ARMED = 256
_NO_DISCONNECT = {
    "kind": "crash",
    "on": "consume",
    "with": "mode=disconnect",
    "reason": "only `proxy kafka` can cut an agent's connections; leave out --mode",
}
# How many ids are kept to recognise a replayed arm. An older replay is stopped by its deadline.
_MAX_REMEMBERED = 100_000
_MAX_NEWS = 1024
_TIME = re.compile(r"(.{10})[Tt ](.{8})(\.\d+)?(?:[Zz]|([+-]\d\d:\d\d))")


class Now(NamedTuple):
    #: The best guess at the broker's time. It only ever shortens a fault.
    wall: float
    monotonic: float


class News(NamedTuple):
    state: str
    reason: str | None = None


@dataclass
class Armed:
    id: str
    fault: Fault
    issued: float
    #: When the fault ends, on the monotonic clock.
    ends: float
    refused_disarm: str | None = None
    #: How often each message crashed earlier runs of the agent, keyed by its name in hit samples.
    crashes: Counter[str] = field(default_factory=Counter)


class Armory:
    def __init__(self, agent: str, kinds: Collection[str], verifier: Verifier | None) -> None:
        self._agent, self._verifier = agent, verifier
        #: The points at which it applies each kind. A hello announces this.
        self.offers = {kind: KINDS[kind].points for kind in kinds}
        self.limitations = [_NO_DISCONNECT] if "crash" in self.offers else []
        self._remembered: OrderedDict[str, None] = OrderedDict()
        # Only the latest change of each fault is kept, so old commands yield only the current
        # state.
        self._news: dict[str, News] = {}
        self.armed: dict[str, Armed] = {}
        self.pinged = False

    def take_news(self) -> dict[str, News]:
        news, self._news = self._news, {}
        return news

    def forget_history(self) -> None:
        self._news = dict.fromkeys(self.armed, News("active"))

    def refuse(self, fault_id: str, reason: str) -> None:
        self.armed.pop(fault_id, None)
        if len(self._news) < _MAX_NEWS:
            self._news[fault_id] = News("refused", reason)

    def handle_time(self, now: Now) -> None:
        self._end([armed.id for armed in self.armed.values() if now.monotonic >= armed.ends])

    def handle_spent(self, fault_id: str) -> None:
        """Ends a fault that has had all the hits that its `times` allows."""
        if armed := self.armed.pop(fault_id, None):
            hits = "1 hit" if armed.fault.times == 1 else f"{armed.fault.times:,} hits"
            self._news[fault_id] = News("ended", f"it has had the {hits} that --times allows")

    def handle_message(self, body: bytes, now: Now) -> None:
        text = _json.document(body) if len(body) <= _MAX_BYTES else None
        if text is None:
            return
        command = {m.name: text[m.value] for m in _json.members(text, _json.root(text))}
        kind, fault_id = _string(command, "type"), _string(command, "id")
        objection = self._verifier.objection(body) if self._verifier else None
        if kind == "arm" and fault_id is not None:
            self._handle_arm(fault_id, command, objection, now)
        elif command.get("version") != "1":
            return
        elif kind == "disarm" and (fault_id is not None or command.get("id", "null") == "null"):
            self._handle_disarm(fault_id, objection)
        elif kind == "ping":
            self.pinged = True

    def _handle_arm(
        self, fault_id: str, arm: dict[str, str], objection: str | None, now: Now
    ) -> None:
        agent = _json.find(arm.get("fault", "{}"), "agent")
        glob = _json.plain(agent.value) if agent and agent.value.startswith('"') else "*"
        if fault_id in self._remembered or not glob_matches(glob, self._agent):
            return
        # Do not remember a badly signed arm's id, or a forgery could block the real arm.
        if objection:
            self.refuse(fault_id, objection)
            return
        self._remember(fault_id)
        try:
            self.armed[fault_id] = self._admit(fault_id, arm, now)
            self._news[fault_id] = News("active")
        except ValueError as reason:
            self.refuse(fault_id, str(reason))

    def _admit(self, fault_id: str, arm: dict[str, str], now: Now) -> Armed:
        if (version := arm.get("version")) != "1":
            raise ValueError(f"control version {version} is unknown; upgrade this side")
        duration = arm.get("duration_ms", "")
        if not duration.isdigit() or not 1 <= float(duration) <= MAX_DURATION_MS:
            raise ValueError("a fault lasts from 1ms to 24h")
        left = min(_time(arm, "deadline") - now.wall, int(duration) / 1000)
        if left <= 0:
            raise ValueError(
                "its deadline has passed by this interceptor's clock; check both clocks"
            )
        fault = parse_fault(arm.get("fault", "{}"))
        if not any(map(fault.works_at, self.offers.get(fault.kind, ()))):
            remedy = "; name it in `allow`" if fault.kind == "crash" else ""
            raise ValueError(f"`{fault.kind}` is not among the kinds that it allows{remedy}")
        if (fault.kind, fault.mode) == ("crash", "disconnect"):
            raise ValueError(_NO_DISCONNECT["reason"])
        if len(self.armed) >= _MAX_ARMED:
            raise ValueError(f"it already holds {_MAX_ARMED} faults; disarm some")
        return Armed(fault_id, fault, _time(arm, "issued"), now.monotonic + left)

    def _handle_disarm(self, fault_id: str | None, objection: str | None) -> None:
        named = [known for known in self.armed if fault_id in (None, known)]
        if objection:
            for known in named:
                self.armed[known].refused_disarm = reason = f"not disarmed: {objection}"
                self._news[known] = News("active", reason)
            return
        self._end(named)
        if fault_id is not None:
            self._remember(fault_id)

    def _end(self, ids: list[str]) -> None:
        for fault_id in ids:
            del self.armed[fault_id]
            self._news[fault_id] = News("ended")

    def _remember(self, fault_id: str) -> None:
        self._remembered[fault_id] = None
        if len(self._remembered) > _MAX_REMEMBERED:
            self._remembered.popitem(last=False)


def _string(command: dict[str, str], name: str) -> str | None:
    value = command.get(name, "")
    return _json.plain(value) if value.startswith('"') else None


def _time(command: dict[str, str], name: str) -> float:
    # Before Python 3.11, `fromisoformat` takes neither `Z` nor any number of decimals.
    parts = _TIME.fullmatch(_string(command, name) or "")
    if parts is None:
        raise ValueError(f"`{name}` must be an RFC 3339 time")
    day, clock, fraction, zone = parts.groups()
    whole = datetime.fromisoformat(f"{day}T{clock}{zone or '+00:00'}")
    return whole.timestamp() + float(fraction or 0)
