"""A transport in memory, and an operator on it."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timezone
from typing import Any

from faultdeck._transport import Topic
from support import eventually, unique


def rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat()


class MemoryBus:
    def __init__(self) -> None:
        self.topics: dict[str, list[bytes]] = defaultdict(list)
        self.failed = 0
        self.is_down = False
        #: How far the broker's clock is ahead, in seconds.
        self.ahead = 0.0

    def check(self) -> None:
        if self.is_down:
            raise ConnectionError("the bus is down")

    def ensure_topics(self, topics: Iterable[Topic]) -> None:
        self.check()

    def send(self, topic: str, key: str, body: bytes) -> None:
        if self.is_down:
            self.failed += 1
        else:
            self.topics[topic].append(body)

    def confirm(self, topic: str, key: str, body: bytes) -> float:
        self.check()
        self.send(topic, key, body)
        return time.time() + self.ahead

    def read(self, topic: str, since: float) -> "MemoryReader":
        return MemoryReader(self, self.topics[topic])

    def close(self) -> None:
        """The topics outlive a connection."""

    def command(self, message: dict[str, Any] | bytes) -> None:
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.topics["faultdeck.control"].append(body)

    def arm_message(self, kind: str, seconds: float = 600, **fault: Any) -> dict[str, Any]:
        now = time.time() + self.ahead
        return {
            "version": 1,
            "type": "arm",
            "id": unique("f"),
            "operator": "test",
            "issued": rfc3339(now),
            "deadline": rfc3339(now + seconds),
            "duration_ms": int(seconds * 1000),
            "fault": {"kind": kind, **fault},
        }

    def request(self, kind: str, seconds: float = 600, **fault: Any) -> str:
        message = self.arm_message(kind, seconds, **fault)
        self.command(message)
        return str(message["id"])

    def arm(self, kind: str, seconds: float = 600, **fault: Any) -> str:
        fault_id = self.request(kind, seconds, **fault)
        answer = self.answer(fault_id)
        assert answer["state"] == "active", answer
        return fault_id

    def disarm(self, fault_id: str) -> int:
        """Returns its final count of hits."""
        self.command({"version": 1, "type": "disarm", "id": fault_id})
        return int(self.answer(fault_id, state="ended")["hits"])

    def answer(self, fault_id: str, **members: Any) -> dict[str, Any]:
        return eventually(lambda: self.statuses(fault=fault_id, **members))[0]

    def statuses(self, **members: Any) -> list[dict[str, Any]]:
        statuses = map(json.loads, self.topics["faultdeck.status"])
        return [status for status in statuses if members.items() <= status.items()]

    def events(self, count: int) -> list[dict[str, Any]]:
        events = self.topics["faultdeck.events"]
        eventually(lambda: len(events) >= count)
        return list(map(json.loads, events))


class MemoryReader:
    """It gives one message at a time, as a slow bus might."""

    def __init__(self, bus: MemoryBus, messages: list[bytes]) -> None:
        self._bus, self._messages, self._next, self._end = bus, messages, 0, len(messages)

    def poll(self, timeout: float) -> list[bytes]:
        self._bus.check()
        if self._next == len(self._messages):
            time.sleep(0.005)
            return []
        self._next += 1
        return [self._messages[self._next - 1]]

    def caught_up(self) -> bool:
        return self._next >= self._end

    def close(self) -> None:
        """It holds nothing."""
