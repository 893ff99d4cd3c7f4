"""Bounded queues of events and receipts for the controller. Adding to them never blocks traffic."""

import hashlib
import itertools
import threading
from collections import deque
from collections.abc import Mapping
from datetime import datetime, timezone

from . import _json
from ._mask import masked

# A longer body is published as its start and its fingerprint.
_MAX_BODY_BYTES = 64 << 10
_FINGERPRINT_DIGITS = 24
_MAX_WAITING_BYTES = 16 << 20
_MAX_RECEIPTS = 50_000


def timestamp() -> str:
    return datetime.now(timezone.utc).isoformat().replace("+00:00", "Z")


def fingerprint(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()[:_FINGERPRINT_DIGITS]


class Telemetry:
    def __init__(self, interceptor: str, agent: str, publishes_bodies: bool) -> None:
        self._interceptor, self._agent = interceptor, agent
        self._publishes_bodies = publishes_bodies
        self._numbers = itertools.count()
        self._lock = threading.RLock()
        self._events: deque[tuple[str, bytes]] = deque()
        self._bytes = 0
        self._receipts: list[str] = []
        self.dropped = 0

    def payload(self, body: bytes) -> bytes:
        """A request or a response as JSON: its fingerprint, unless bodies are published."""
        # Mask before hashing, since a weak password could be guessed from its fingerprint.
        body = masked(body)
        if not self._publishes_bodies:
            return _json.compact({"fingerprint": fingerprint(body)})
        start = body[:_MAX_BODY_BYTES].decode(errors="replace")
        if len(body) > _MAX_BODY_BYTES:
            return _json.compact({"text": start, "fingerprint": fingerprint(body)})
        if text := _json.document(body):
            return text[_json.root(text)].encode()
        return _json.compact({"text": start})

    def publish(self, fields: Mapping[str, object], payload: bytes) -> str:
        """Returns the event's id."""
        event_id = f"{self._interceptor}-{next(self._numbers)}"
        event = {"id": event_id, "ts": timestamp(), "agent": self._agent, **fields}
        envelope = _json.compact({name: v for name, v in event.items() if v is not None})
        self.add_event(fields.get("conversation"), envelope[:-1] + b',"payload":' + payload + b"}")
        return event_id

    def add_event(self, conversation: object, event: bytes | None) -> None:
        """An event that could not be encoded counts as dropped."""
        with self._lock:
            if event is None or self._bytes + len(event) > _MAX_WAITING_BYTES:
                self.dropped += 1
            else:
                self._events.append((str(conversation or self._agent), event))
                self._bytes += len(event)

    def add_receipt(self, event: str) -> None:
        with self._lock:
            if len(self._receipts) >= _MAX_RECEIPTS:
                self.dropped += 1
            else:
                self._receipts.append(event)

    def take_events(self) -> deque[tuple[str, bytes]]:
        """Takes the queued events, each with its message key."""
        with self._lock:
            events, self._events, self._bytes = self._events, deque(), 0
        return events

    def take_receipts(self) -> list[str]:
        with self._lock:
            receipts, self._receipts = self._receipts, []
        return receipts
