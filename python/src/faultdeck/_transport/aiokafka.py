"""The control connection through aiokafka, on an event loop of the controller's own."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import (
    KafkaConnectionError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)
from aiokafka.helpers import create_ssl_context

from . import TIMEOUT, Connector, Topic
from .kafka import (
    BROKER_DEFAULT_REPLICATION,
    LAST_FLUSH,
    NOT_BORROWED,
    cannot_create,
    cannot_read,
    fetch_wait_ms,
    is_embedded,
    topic_settings,
)

T = TypeVar("T")
_MAX_UNSENT_BYTES = 16 << 20
_LOG_APPEND_TIME = 1
_NAMES = {
    "client.id": "client_id",
    "security.protocol": "security_protocol",
    "sasl.mechanism": "sasl_mechanism",
    "sasl.mechanisms": "sasl_mechanism",
    "sasl.username": "sasl_plain_username",
    "sasl.password": "sasl_plain_password",
}
_TLS_NAMES = {
    "ssl.ca.location": "cafile",
    "ssl.certificate.location": "certfile",
    "ssl.key.location": "keyfile",
    "ssl.key.password": "password",
}


class _Troubles(threading.local):
    """A log filter that keeps the cause of a failure, which aiokafka logs but does not raise."""

    is_ours = False
    latest: str | None = None

    def filter(self, record: logging.LogRecord) -> bool:
        if self.is_ours and record.levelno >= logging.ERROR:
            self.latest = record.getMessage()
        return not self.is_ours


_troubles = _Troubles()
for _name in list(logging.root.manager.loggerDict):
    if _name.split(".")[0] == "aiokafka":
        logging.getLogger(_name).addFilter(_troubles)


def connector(brokers: str, settings: dict[str, Any]) -> Connector:
    settings = {k: v for k, v in settings.items() if k.replace("_", ".") not in NOT_BORROWED}
    tls = {ours: settings.pop(name) for name, ours in _TLS_NAMES.items() if name in settings}
    config = {"client_id": "faultdeck"} | {_NAMES.get(k, k): v for k, v in settings.items()}
    if unknown := config.keys() - inspect.signature(AIOKafkaAdminClient).parameters.keys():
        raise ValueError(
            f"client setting {min(unknown)} is unknown to aiokafka; "
            "use its name for it, or install confluent-kafka"
        )
    for name in config.keys() & {"security_protocol", "sasl_mechanism"}:
        config[name] = config[name].upper()
    if config.get("security_protocol", "").endswith("SSL") and "ssl_context" not in config:
        config["ssl_context"] = create_ssl_context(**tls)
    return lambda: _Transport({**config, "bootstrap_servers": brokers})


class _Transport:
    def __init__(self, config: dict[str, Any]) -> None:
        self.failed = 0
        self._config = config
        self._loop = asyncio.new_event_loop()
        self._embedded = False
        self._admin: Any = None
        self._producer: Any = None
        self._consumers: list[Any] = []
        self._unsent: asyncio.Queue[tuple[str, bytes, bytes]] = asyncio.Queue()
        self._unsent_bytes = 0
        self._sender = self._loop.create_task(self._send_all())

    def run(self, work: Awaitable[T], timeout: float = 2 * TIMEOUT) -> T:
        try:
            return self._loop.run_until_complete(asyncio.wait_for(work, timeout))
        except asyncio.TimeoutError:
            raise ConnectionError("the bus did not answer in time") from None

    def ensure_topics(self, topics: Iterable[Topic]) -> None:
        _troubles.is_ours, _troubles.latest = True, None
        try:
            self.run(self._start(list(topics)), 4 * TIMEOUT)
        except KafkaConnectionError as error:
            cause = _troubles.latest or error
            raise ConnectionError(f"cannot connect to the bus: {cause}") from None

    async def _start(self, topics: list[Topic]) -> None:
        self._admin = admin = AIOKafkaAdminClient(**self._config)
        await self._admin.start()
        self._embedded = is_embedded((await admin.describe_cluster()).get("cluster_id"))
        existing = await admin.list_topics()
        missing = [topic for topic in topics if topic.name not in existing]
        if missing and not self._embedded:
            await self._create(missing)
        await self._admin.close()
        self._producer = AIOKafkaProducer(**self._config)
        await self._producer.start()
        for topic in topics:
            await self._producer.partitions_for(topic.name)

    async def _create(self, topics: list[Topic]) -> None:
        requests = []
        for topic in topics:
            request = NewTopic(topic.name, topic.partitions, 1, topic_configs=topic_settings(topic))
            # The constructor accepts -1 only together with a list of replicas, so set it
            # afterwards.
            request.replication_factor = BROKER_DEFAULT_REPLICATION
            requests.append(request)
        for _, code, *_ in (await self._admin.create_topics(requests)).topic_errors:
            if code not in (0, TopicAlreadyExistsError.errno):
                raise cannot_create(topics, for_code(code).__name__)
        # Brokers learn of a new topic a moment after the controller has confirmed it.
        names = {topic.name for topic in topics}
        while names - set(await self._admin.list_topics()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    def send(self, topic: str, key: str, body: bytes) -> None:
        if self._unsent_bytes + len(body) > _MAX_UNSENT_BYTES:
            self.failed += 1
        else:
            self._unsent_bytes += len(body)
            self._unsent.put_nowait((topic, key.encode(errors="replace"), body))

    async def _send_all(self) -> None:
        while True:
            topic, key, body = await self._unsent.get()
            try:
                (await self._producer.send(topic, body, key)).add_done_callback(self._count_failure)
            except Exception:
                self.failed += 1
            self._unsent_bytes -= len(body)
            self._unsent.task_done()

    def _count_failure(self, delivery: "asyncio.Future[object]") -> None:
        self.failed += delivery.cancelled() or delivery.exception() is not None

    async def _flush(self) -> None:
        await self._unsent.join()
        await self._producer.flush()

    def confirm(self, topic: str, key: str, body: bytes) -> float | None:
        self.run(self._flush(), TIMEOUT)
        stored = self.run(self._producer.send_and_wait(topic, body, key.encode()), TIMEOUT)
        stamped = stored.timestamp_type == _LOG_APPEND_TIME and not self._embedded
        return stored.timestamp / 1000 if stamped else None

    def read(self, topic: str, since: float) -> "_Reader":
        return self.run(self._read(topic, since))

    async def _read(self, topic: str, since: float) -> "_Reader":
        consumer: Any = AIOKafkaConsumer(
            **self._config,
            auto_offset_reset="earliest",
            fetch_max_wait_ms=fetch_wait_ms(self._embedded),
        )
        self._consumers.append(consumer)
        await consumer.start()
        partitions = [TopicPartition(topic, n) for n in await self._producer.partitions_for(topic)]
        consumer.assign(partitions)
        ends = await consumer.end_offsets(partitions)
        if not self._embedded:
            starts = await consumer.offsets_for_times(dict.fromkeys(partitions, int(since * 1000)))
            for partition, start in starts.items():
                consumer.seek(partition, start.offset if start else ends[partition])
        return _Reader(self, consumer, ends)

    def close(self) -> None:
        with suppress(Exception):
            if self._producer:
                self.run(self._flush(), LAST_FLUSH)
        endings = [client.stop for client in (*self._consumers, self._producer) if client]
        for end in endings + ([self._admin.close] if self._admin else []):
            with suppress(Exception, asyncio.CancelledError):
                self.run(end(), LAST_FLUSH)
        if tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(tasks, timeout=LAST_FLUSH))
        self._loop.close()


class _Reader:
    def __init__(self, transport: _Transport, consumer: Any, ends: dict[Any, int]) -> None:
        self._run, self._consumer, self._ends = transport.run, consumer, ends

    def poll(self, timeout: float) -> list[bytes]:
        try:
            batches = self._run(self._consumer.getmany(timeout_ms=timeout * 1000))
        except TopicAuthorizationFailedError as error:
            raise cannot_read(error.args[0]) from None
        return [record.value or b"" for batch in batches.values() for record in batch]

    def caught_up(self) -> bool:
        return all(self._run(self._consumer.position(p)) >= end for p, end in self._ends.items())

    def close(self) -> None:
        with suppress(Exception, asyncio.CancelledError):
            self._run(self._consumer.stop(), LAST_FLUSH)
