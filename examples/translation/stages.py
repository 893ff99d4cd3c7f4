"""What each stage does with a record. The three bugs are at the checks of `repaired`."""

import logging
import random
import sqlite3
import time
import uuid
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from confluent_kafka import Message

from draft_pb2 import Draft
from ledger import Ledger
from messaging import Connection

MOST_REVISIONS = 4
NOTICES = [
    "The lift is out of order until Monday",
    "Keep this door closed at all times",
    "Tickets are sold at the north entrance",
    "Swimming is not allowed beyond the buoys",
    "Leave wet umbrellas at the cloakroom",
]
LANGUAGES = ["fi", "pt", "ja", "pl"]
REMARKS = ["too formal", "a word is missing", "too long for the sign", "check the spelling"]


def ask_the_model() -> None:
    """Stands in for the time that a model takes."""
    time.sleep(random.uniform(0.005, 0.02))


def is_complete(value: Any) -> bool:
    if isinstance(value, Draft):
        return bool(value.job_no and value.wording)
    return value is not None and bool(value.get("job_no"))


def take_order(connection: Connection, ledger: Ledger) -> None:
    job = f"J-{uuid.uuid4().hex[:8]}"
    order = {"job_no": job, "language": random.choice(LANGUAGES), "notice": random.choice(NOTICES)}
    ledger.note("ordered", job)
    connection.send("orders", job, order, cause=None)


class Stage(ABC):
    name: ClassVar[str]
    reads: ClassVar[list[str]]

    def __init__(self, connection: Connection, ledger: Ledger, repaired: bool) -> None:
        self.connection, self.ledger, self.repaired = connection, ledger, repaired

    def take(self, record: Message) -> None:
        try:
            value = self.connection.read(record)
            if not is_complete(value):
                raise ValueError("the record is incomplete")
            self.handle(value, record)
        except Exception as error:
            logging.warning("%s cannot use a record: %r", self.name, error)
            # Repair 1: without this, the job is never heard of again.
            if self.repaired:
                self.connection.dead_letter(record, error)
                self.ledger.note("set aside", (record.key() or b"").decode())

    @abstractmethod
    def handle(self, value: Any, record: Message) -> None: ...


class Translator(Stage):
    """Drafts each order, and drafts it again whenever the proofreader asks."""

    name = "translator"
    reads: ClassVar = ["orders", "proofs"]

    def handle(self, value: dict[str, Any], record: Message) -> None:
        if value.get("mark") == "CLEAN":
            return
        job, language, revision = value["job_no"], value["language"], value.get("revision", 0) + 1
        # Repair 2: without this, a proofreader who is never satisfied keeps the job going for ever.
        if self.repaired and revision > MOST_REVISIONS:
            self.ledger.note("escalated", job)
            self.connection.send("escalated", job, {"job_no": job, "desk": language}, record)
            return
        ask_the_model()
        words = (value.get("notice") or value["wording"]).split()
        wording = " ".join(random.sample(words, len(words)))
        self.ledger.note("drafted", job, revision)
        draft = Draft(job_no=job, language=language, revision=revision, wording=wording)
        self.connection.send("drafts", job, draft, record)


class Proofreader(Stage):
    """Rejects one draft in five, but always accepts a job's third draft."""

    name = "proofreader"
    reads: ClassVar = ["drafts"]

    def handle(self, value: Draft, record: Message) -> None:
        ask_the_model()
        is_clean = value.revision >= 3 or random.random() >= 0.2
        proof = {
            "job_no": value.job_no,
            "language": value.language,
            "revision": value.revision,
            "wording": value.wording,
            "mark": "CLEAN" if is_clean else "REDO",
            "remark": None if is_clean else random.choice(REMARKS),
        }
        self.connection.send("proofs", value.job_no, proof, record)


class Printer(Stage):
    """Prints a sign for each clean proof, which costs money every time."""

    name = "printer"
    reads: ClassVar = ["proofs"]

    def __init__(
        self, connection: Connection, ledger: Ledger, repaired: bool, database: Path
    ) -> None:
        super().__init__(connection, ledger, repaired)
        self._database = sqlite3.connect(database, isolation_level=None, check_same_thread=False)
        self._database.execute("PRAGMA journal_mode = WAL")
        self._database.execute("CREATE TABLE IF NOT EXISTS printed (job TEXT PRIMARY KEY)")

    def handle(self, value: dict[str, Any], record: Message) -> None:
        job = value["job_no"]
        if value["mark"] != "CLEAN":
            return
        # Repair 3: without this, a proof that is delivered again is printed again.
        if self.repaired and self._has_printed(job):
            return
        self.ledger.note("printed", job)
        docket = {"job_no": job, "docket": uuid.uuid4().hex[:10], "letters": len(value["wording"])}
        self.connection.send("printed", job, docket, record)
        self._database.execute("INSERT OR IGNORE INTO printed VALUES (?)", [job])

    def _has_printed(self, job: str) -> bool:
        rows = self._database.execute("SELECT 1 FROM printed WHERE job = ?", [job])
        return rows.fetchone() is not None
