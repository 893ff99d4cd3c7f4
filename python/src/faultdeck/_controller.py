"""An interceptor's background thread: it reads the control topic and answers on the status topic.

No other thread uses the transport, so a slow bus cannot delay the agent's traffic.
"""

import json
import threading
import time
from collections import deque
from contextlib import closing, suppress
from typing import Any

from . import _json
from ._armory import Armed, Armory, News, Now
from ._engine import Engine, LiveFault, Strike, log
from ._fault import POINTS
from ._settings import Settings
from ._telemetry import Telemetry
from ._transport import Connector, Reader, Transport, own_topics

_POLL = 0.05
_COUNTS_INTERVAL = 0.2
_HEARTBEAT = 5.0
# The least time between hellos, however many pings arrive.
_MIN_HELLO_INTERVAL = 0.1
_RETRY = 2.0
_LONGEST_FAULT = 25 * 3600
_CLOCK_MARGIN = 300
_RECALL_TIMEOUT = 30.0
_REPORT_TIMEOUT = 10.0
_STOP_TIMEOUT = 3.0
_RECEIPTS_PER_STATUS = 500


class Controller:
    _transport: Transport
    _commands: Reader

    def __init__(self, settings: Settings, name: str, engine: Engine, telemetry: Telemetry) -> None:
        self._settings, self._name = settings, name
        self._engine, self._telemetry = engine, telemetry
        self._topics = own_topics(settings.namespace)
        self._armory = Armory(settings.agent, settings.kinds, settings.verifier)
        self._broker_ahead = self._greeted = self._counted = 0.0
        self._topics_announced = engine.topics_read
        self._urgent: deque[tuple[LiveFault, threading.Event]] = deque()
        self._stopping, self._finished = threading.Event(), threading.Event()
        self.ready = threading.Event()
        #: Why the last try to connect failed.
        self.problem: str | None = None

    def start(self, connect: Connector) -> None:
        threading.Thread(target=self._run, args=[connect], name="faultdeck", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        for live in self._engine.faults.values():
            live.disarmed.set()
        if self.problem is None:
            self._finished.wait(_STOP_TIMEOUT)

    def report(self, strike: Strike) -> bool:
        """Counts a hit, and waits until the broker has stored it."""
        if not strike.lands():
            return False
        stored = threading.Event()
        self._urgent.append((strike.live, stored))
        if stored.wait(_REPORT_TIMEOUT):
            return True
        strike.live.withdraw_hit(strike.name)
        return False

    def _run(self, connect: Connector) -> None:
        try:
            while not self._connect(connect):
                if self._stopping.wait(_RETRY):
                    return
            with closing(self._transport), closing(self._commands):
                self._serve()
                self._say_goodbye()
        except Exception:
            log.debug("faultdeck could not say goodbye", exc_info=True)
        finally:
            self._finished.set()

    def _connect(self, connect: Connector) -> bool:
        """Reads no commands until the broker has stored a hello, so no fault can hit unreported."""
        try:
            self._transport = connect()
            self._transport.ensure_topics(self._topics)
            sent = time.time()
            stamped = self._confirm(self._hello("hello"))
            if stamped is not None:
                # The smallest clock offset that explains the timestamp: zero within the round trip.
                self._broker_ahead = stamped - max(sent, min(stamped, time.time()))
            since = self._now().wall - _LONGEST_FAULT
            self._commands = self._transport.read(self._topics.control.name, since)
        except Exception as error:
            problem = str(error) or type(error).__name__
            if self.problem is None:
                log.warning("faultdeck passes all traffic unchanged for now: %s", problem)
            self.problem = problem
            with suppress(Exception):
                self._transport.close()
            return False
        self.problem, self._greeted = None, time.monotonic()
        return True

    def _now(self) -> Now:
        return Now(time.time() + self._broker_ahead, time.monotonic())

    def _serve(self) -> None:
        logged = None
        while not self._stopping.is_set():
            try:
                self._step()
            except Exception as error:
                problem = str(error) or type(error).__name__
                if problem != logged:
                    log.warning("faultdeck has trouble with the control topics: %s", problem)
                logged = problem
                if not self.ready.is_set():
                    self.problem = problem
                self._stopping.wait(_POLL)

    def _step(self) -> None:
        for body in self._commands.poll(_POLL):
            with suppress(RecursionError):
                self._armory.handle_message(body, self._now())
        for fault_id, live in self._engine.faults.items():
            if live.is_spent():
                self._armory.handle_spent(fault_id)
        self._armory.handle_time(self._now())
        if not self.ready.is_set():
            # Read all the history first, since an old arm may be followed by its disarm.
            if not self._commands.caught_up():
                return
            self.problem = None
            self._armory.forget_history()
            for armed in list(self._armory.armed.values()):
                if armed.fault.kind == "crash":
                    self._recall_crashes(armed)
        self._publish_news(self._armory.take_news())
        self.ready.set()
        self._publish_events()
        while self._urgent:
            live, stored = self._urgent.popleft()
            self._confirm(self._counts(live))
            stored.set()

        now = time.monotonic()
        is_due = self._armory.pinged or self._engine.topics_read != self._topics_announced
        greet = now - self._greeted >= (_MIN_HELLO_INTERVAL if is_due else _HEARTBEAT)
        if greet:
            self._greeted, self._armory.pinged = now, False
            self._tell(self._hello("hello"))
        if greet or now - self._counted >= _COUNTS_INTERVAL:
            self._counted = now
            for live in self._engine.faults.values():
                if greet or live.changed:
                    self._tell(self._counts(live))
            self._publish_receipts()

    def _recall_crashes(self, armed: Armed) -> None:
        """Loads the crashes of earlier runs from the status topic.

        Without them the attempt count would restart, and the same dice roll would crash every run.
        """
        deadline = time.monotonic() + _RECALL_TIMEOUT
        since = armed.issued - _CLOCK_MARGIN
        try:
            with closing(self._transport.read(self._topics.status.name, since)) as statuses:
                while not statuses.caught_up():
                    if time.monotonic() > deadline or self._stopping.is_set():
                        raise TimeoutError("it took too long")
                    for body in statuses.poll(_POLL):
                        armed.crashes.update(self._sampled_events(body, armed.id))
        except Exception as error:
            reason = f"it cannot read its earlier crashes from {self._topics.status.name}: {error}"
            self._armory.refuse(armed.id, reason)

    def _sampled_events(self, body: bytes, fault_id: str) -> list[str]:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            status = json.loads(body) if b'"samples"' in body else {}
            if (status["fault"], status["agent"]) == (fault_id, self._settings.agent):
                return [str(sample["event"]) for sample in status["samples"]]
        return []

    def _publish_news(self, news: dict[str, News]) -> None:
        """Applies the changes, then acknowledges them, so an ack means they are in effect."""
        before = self._engine.faults
        if news:
            self._engine.set_armed(self._armory.armed.values())
        for fault_id, one in news.items():
            self._tell(self._fault_status("ack", fault_id, one, before.get(fault_id)))

    def _publish_events(self) -> None:
        for key, event in self._telemetry.take_events():
            self._transport.send(self._topics.events.name, key, event)

    def _publish_receipts(self) -> None:
        receipts = self._telemetry.take_receipts()
        for start in range(0, len(receipts), _RECEIPTS_PER_STATUS):
            self._tell(self._status("receipt", events=receipts[start:][:_RECEIPTS_PER_STATUS]))

    def _say_goodbye(self) -> None:
        self._armory.armed.clear()
        self._publish_news(dict.fromkeys(self._engine.faults, News("ended")))
        self._publish_events()
        self._publish_receipts()
        self._tell(self._hello("bye"))

    def _status(self, kind: str, **members: Any) -> bytes:
        sender = {"interceptor": self._name, "agent": self._settings.agent}
        return _json.compact({"version": 1, "type": kind, **sender, **members})

    def _hello(self, kind: str) -> bytes:
        self._topics_announced = self._engine.topics_read
        reads = self._engine.announced_topics()
        return self._status(
            kind,
            kinds=self._settings.kinds,
            points=POINTS,
            signed=self._settings.verifier is not None,
            dropped=self._telemetry.dropped + self._transport.failed,
            offers=self._armory.offers,
            **({"limitations": self._armory.limitations} if self._armory.limitations else {}),
            **({"reads": reads} if reads else {}),
        )

    def _counts(self, live: LiveFault) -> bytes:
        news = News("active", live.armed.refused_disarm)
        return self._fault_status("hits", live.armed.id, news, live)

    def _fault_status(self, kind: str, fault: str, news: News, live: LiveFault | None) -> bytes:
        counts = live.take_counts() if live else {"hits": 0, "undecodable": 0}
        reason = {"reason": news.reason} if news.reason else {}
        return self._status(kind, fault=fault, state=news.state, **reason, **counts)

    def _tell(self, status: bytes) -> None:
        """Sends without waiting. Counts are totals and hellos repeat, so a loss is harmless."""
        self._transport.send(self._topics.status.name, self._name, status)

    def _confirm(self, status: bytes) -> float | None:
        return self._transport.confirm(self._topics.status.name, self._name, status)
