"""The control connection to Kinesis. A topic is a stream."""

import itertools
import random
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from . import TIMEOUT, Connector, Topic, known_settings

_THROTTLED = ("ProvisionedThroughputExceededException", "LimitExceededException")
_MAX_WAITING_BYTES = 16 << 20
_MAX_RECORDS, _MAX_BATCH_BYTES, _MAX_RECORD_BYTES, _MAX_KEY = 500, 4 << 20, 1_000_000, 256
_MAX_ATTEMPTS = 5
# All readers of a shard share five reads a second.
_BACKLOG_PAUSE, _LONGEST_PAUSE = 0.25, 10.0
# They also share 2 MiB a second, and a reply of 10 MiB throttles them all for five seconds. So
# reads aim for 1 MiB a second, and the first one assumes that each message is 1 KiB.
_BYTES_PER_SECOND, _FIRST_LIMIT, _HIGHEST_LIMIT = 1 << 20, 1000, 2000
_FLUSH_TIME, _LAST_FLUSH_TIME = 0.2, 1.0


def connector(url: str, settings: dict[str, Any]) -> Connector:
    known_settings(settings, "Kinesis", "endpoint.url", "poll.interval", "create.streams")
    region = url.partition("://")[2].rstrip("/").lower()
    if not re.fullmatch(r"[a-z0-9-]+", region):
        raise ValueError("a Kinesis URL names only a region, such as kinesis://eu-west-1")
    found = re.fullmatch(r"(\d+\.?\d*) ?(ms|s)?", str(settings.get("poll.interval", 1)))
    if not found:
        raise ValueError("poll.interval must be a time such as 500ms or 2s")
    interval = float(found[1]) / (1000 if found[2] == "ms" else 1)
    creates = str(settings.get("create.streams")).lower() == "true"
    # No retries: a put that is repeated after a timeout could show as a duplicate.
    config = Config(
        connect_timeout=TIMEOUT, read_timeout=TIMEOUT, retries={"total_max_attempts": 1}
    )

    def connect() -> _Transport:
        endpoint = settings.get("endpoint.url")
        client = boto3.Session().client("kinesis", region, endpoint_url=endpoint, config=config)
        return _Transport(client, interval, creates)

    return connect


def _code(error: Exception) -> str:
    return str(error.response["Error"].get("Code")) if isinstance(error, ClientError) else ""


class _Record(NamedTuple):
    key: str
    body: bytes
    attempts: int = 0


class _Transport:
    def __init__(self, client: Any, interval: float, creates_streams: bool) -> None:
        self.failed = 0
        self.client, self.interval, self._creates_streams = client, interval, creates_streams
        self._waiting: dict[str, list[_Record]] = {}
        self._waiting_bytes = 0
        self._not_before = 0.0
        self._numbers = itertools.count()

    def ensure_topics(self, topics: Iterable[Topic]) -> None:
        missing = [topic.name for topic in topics if not self._exists(topic.name)]
        if missing and not self._creates_streams:
            raise ConnectionError(
                f"there is no stream {', '.join(missing)}; set create.streams to true, or for each "
                "run: aws kinesis create-stream --shard-count 1 --stream-name NAME"
            )
        for name in missing:
            self.client.create_stream(StreamName=name, ShardCount=1)

    def _exists(self, stream: str) -> bool:
        try:
            self.client.describe_stream_summary(StreamName=stream)
        except ClientError as error:
            if _code(error) != "ResourceNotFoundException":
                raise
            return False
        return True

    def send(self, topic: str, key: str, body: bytes) -> None:
        if len(body) > _MAX_RECORD_BYTES or self._waiting_bytes + len(body) > _MAX_WAITING_BYTES:
            self.failed += 1
            return
        if topic.endswith(".events"):
            # A batch takes each key once, so make the keys unique. Readers order events by time
            # anyway.
            key = f"{next(self._numbers)}-{key}"
        self._waiting.setdefault(topic, []).append(_Record(key[:_MAX_KEY] or "-", body))
        self._waiting_bytes += len(body)

    def flush(self, allowed: float) -> None:
        deadline = time.monotonic() + allowed
        while self._waiting and self._not_before <= time.monotonic() < deadline:
            for stream in list(self._waiting):
                rest = self._put(stream, self._waiting.pop(stream))
                if rest:
                    self._waiting[stream] = rest

    def _put(self, stream: str, records: list[_Record]) -> list[_Record]:
        """Sends one batch and returns the rest. A batch is unordered, so it has each key once."""
        batch: dict[str, _Record] = {}
        later, size = [], 0
        for record in records:
            if record.key in batch or len(batch) == _MAX_RECORDS or size > _MAX_BATCH_BYTES:
                later.append(record)
            else:
                batch[record.key], size = record, size + len(record.body)
        entries = [{"PartitionKey": key, "Data": one.body} for key, one in batch.items()]
        try:
            results = self.client.put_records(StreamName=stream, Records=entries)["Records"]
            outcomes = zip(batch.values(), results, strict=True)
            refused = [one for one, result in outcomes if "ErrorCode" in result]
        except (BotoCoreError, ClientError) as error:
            refused = list(batch.values()) if _code(error) in _THROTTLED else []
            self.failed += len(batch) - len(refused)
        again = [it._replace(attempts=it.attempts + 1) for it in refused]
        again = [it for it in again if it.attempts < _MAX_ATTEMPTS]
        self.failed += len(refused) - len(again)
        self._waiting_bytes -= size - sum(len(it.body) for it in again)
        if refused:
            self._not_before = time.monotonic() + _BACKLOG_PAUSE
        return again + later

    def confirm(self, topic: str, key: str, body: bytes) -> float | None:
        self.client.put_record(StreamName=topic, PartitionKey=key[:_MAX_KEY], Data=body)
        return None

    def read(self, topic: str, since: float) -> "_Reader":
        return _Reader(self, topic, since)

    def close(self) -> None:
        deadline = time.monotonic() + _LAST_FLUSH_TIME
        while self._waiting and time.monotonic() < deadline:
            time.sleep(max(self._not_before - time.monotonic(), 0))
            self.flush(_FLUSH_TIME)
        self.client.close()


@dataclass
class _Shard:
    parents: list[str]
    iterator: str | None = None
    last_sequence: str | None = None
    limit: int = _FIRST_LIMIT
    is_behind: bool = True
    is_finished: bool = False


class _Reader:
    def __init__(self, transport: _Transport, stream: str, since: float) -> None:
        self._transport, self._client = transport, transport.client
        self._stream, self._since = stream, since
        self._shards: dict[str, _Shard] = {}
        self._next_read, self._failures = 0.0, 0
        self._list_shards()

    def _list_shards(self) -> None:
        pages = self._client.get_paginator("list_shards").paginate(StreamName=self._stream)
        for shard in pages.search("Shards"):
            parents = [shard.get("ParentShardId"), shard.get("AdjacentParentShardId")]
            self._shards.setdefault(shard["ShardId"], _Shard([it for it in parents if it]))

    def _readable(self) -> list[str]:
        """The shards whose parents are finished, so that a disarm is never read before its arm."""
        unfinished = {name: it for name, it in self._shards.items() if not it.is_finished}
        return [name for name, it in unfinished.items() if not unfinished.keys() & it.parents]

    def _read(self, name: str) -> list[bytes]:
        shard = self._shards[name]
        if shard.iterator is None:
            start: dict[str, Any] = {"ShardIteratorType": "AT_TIMESTAMP", "Timestamp": self._since}
            if shard.last_sequence is not None:
                start = {
                    "ShardIteratorType": "AFTER_SEQUENCE_NUMBER",
                    "StartingSequenceNumber": shard.last_sequence,
                }
            answer = self._client.get_shard_iterator(StreamName=self._stream, ShardId=name, **start)
            shard.iterator = answer["ShardIterator"]
        # After any failure, expiry too, the next read gets a new iterator.
        iterator, shard.iterator = shard.iterator, None
        page = self._client.get_records(ShardIterator=iterator, Limit=shard.limit)
        bodies = [record["Data"] for record in page["Records"]]
        if not page.get("NextShardIterator"):
            self._list_shards()
            shard.is_finished = True
        shard.iterator = page.get("NextShardIterator")
        has_more = page.get("MillisBehindLatest", 0) > 0 or len(bodies) >= shard.limit
        shard.is_behind = has_more and not shard.is_finished
        if bodies:
            shard.last_sequence = page["Records"][-1]["SequenceNumber"]
            fitting = _BYTES_PER_SECOND * len(bodies) // max(sum(map(len, bodies)), 1)
            shard.limit = min(max(fitting, 1), _HIGHEST_LIMIT)
        return bodies

    def poll(self, timeout: float) -> list[bytes]:
        self._transport.flush(_FLUSH_TIME)
        if time.monotonic() < self._next_read:
            time.sleep(timeout)
            return []
        bodies: list[bytes] = []
        try:
            for name in self._readable():
                bodies += self._read(name)
        except (BotoCoreError, ClientError) as error:
            self._failures = min(self._failures + 1, 10)
            pause = min(_BACKLOG_PAUSE * 2**self._failures, _LONGEST_PAUSE)
            # The system's generator, so as not to disturb an agent that has seeded `random`.
            self._next_read = time.monotonic() + pause * random.SystemRandom().uniform(0.5, 1)
            if not bodies and _code(error) not in (*_THROTTLED, "ExpiredIteratorException"):
                raise
        else:
            pause = self._transport.interval if self.caught_up() else _BACKLOG_PAUSE
            pause = max(pause, sum(map(len, bodies)) / _BYTES_PER_SECOND)
            self._next_read, self._failures = time.monotonic() + pause, 0
        return bodies

    def caught_up(self) -> bool:
        return not any(shard.is_behind for shard in self._shards.values())

    def close(self) -> None:
        self._shards.clear()
