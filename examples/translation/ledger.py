"""The bureau's own log of what it did. None of it is sent to Kafka."""

import json
import threading
from collections import Counter
from pathlib import Path
from typing import Literal

Act = Literal["ordered", "drafted", "printed", "escalated", "set aside"]


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        path.write_text("")

    def note(self, act: Act, job: str, revision: int = 0) -> None:
        with self._lock, self._path.open("a") as file:
            file.write(json.dumps({"act": act, "job": job, "revision": revision}) + "\n")

    def audit(self) -> dict[str, int]:
        with self._lock:
            lines = [json.loads(line) for line in self._path.read_text().splitlines()]

        def jobs(act: Act) -> Counter[str]:
            return Counter(line["job"] for line in lines if line["act"] == act)

        ordered, printed = jobs("ordered"), jobs("printed")
        escalated, set_aside = jobs("escalated"), jobs("set aside")
        return {
            "ordered": len(ordered),
            "printed": len(printed),
            "escalated": len(escalated),
            "set_aside": len(set_aside),
            "vanished": len(ordered.keys() - printed.keys() - escalated.keys() - set_aside.keys()),
            "printed_twice": sum(times > 1 for times in printed.values()),
            # A redelivered record repeats a draft, which is not a further round.
            "most_drafts": max((line["revision"] for line in lines), default=0),
        }
