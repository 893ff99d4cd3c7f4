"""The control connection through confluent-kafka."""

import time
from collections.abc import Iterable
from typing import Any

import confluent_kafka as kafka
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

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

_STEP = 0.5
_BATCH = 1000


def connector(brokers: str, settings: dict[str, Any]) -> Connector:
    config = {
        "client.id": "faultdeck",
        "log_level": 0,
        **{name: value for name, value in settings.items() if name not in NOT_BORROWED},
        "allow.auto.create.topics": False,
    }
    config.pop("bootstrap.servers", None)
    try:
        # With no brokers it connects to nothing.
        kafka.Producer(config)
    except KafkaException as error:
        raise ValueError(f"the client settings do not work: {error.args[0].str()}") from None
    return lambda: _Transport({**config, "bootstrap.servers": brokers})


class _Transport:
    def __init__(self, config: dict[str, Any]) -> None:
        self.failed = 0
        self._troubles: list[str] = []
        self._embedded = False
        self._config = config
        # Kept as attributes, so that a forked child, which drops this thread's stack, never frees
        # them.
        self._admin: AdminClient | None = None
        self._readers: list[_Reader] = []
        limits = {"queue.buffering.max.kbytes": 16384, "message.timeout.ms": 30_000}
        self._producer = kafka.Producer({**limits, **config, "error_cb": self._note_trouble})

    def _note_trouble(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._troubles = [error.str()]

    def _metadata(self, topic: str) -> Any:
        deadline, step = time.monotonic() + TIMEOUT, _STEP
        while True:
            try:
                return self._producer.list_topics(topic, step)
            except KafkaException:
                self._producer.poll(0)
                step *= 2
                if self._troubles or time.monotonic() > deadline:
                    cause = "".join(self._troubles) or "no answer; check the address"
                    raise ConnectionError(f"cannot connect to the bus: {cause}") from None

    def _partitions(self, topic: str) -> list[int]:
        metadata = self._metadata(topic)
        self._embedded = is_embedded(metadata.cluster_id)
        return list(metadata.topics[topic].partitions)

    def ensure_topics(self, topics: Iterable[Topic]) -> None:
        missing = [topic for topic in topics if not self._partitions(topic.name)]
        if not missing:
            return
        self._admin = AdminClient({**self._config, "allow.auto.create.topics": self._embedded})
        self._admin.poll(0)
        if self._embedded:
            for topic in missing:
                self._admin.list_topics(topic.name, TIMEOUT)
        else:
            self._create(self._admin, missing)
        self._admin = None
        # Brokers learn of a new topic a moment after the controller has confirmed it.
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline and not all(self._partitions(t.name) for t in missing):
            time.sleep(0.05)

    @staticmethod
    def _create(admin: AdminClient, topics: list[Topic]) -> None:
        requests = [
            NewTopic(t.name, t.partitions, BROKER_DEFAULT_REPLICATION, config=topic_settings(t))
            for t in topics
        ]
        for creation in admin.create_topics(requests, request_timeout=TIMEOUT).values():
            try:
                creation.result(2 * TIMEOUT)
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise cannot_create(topics, error.args[0].str()) from None

    def _count_failure(self, error: KafkaError | None, _: kafka.Message) -> None:
        self.failed += error is not None

    def send(self, topic: str, key: str, body: bytes) -> None:
        try:
            self._producer.produce(topic, body, key, on_delivery=self._count_failure)
            self._producer.poll(0)
        except (BufferError, KafkaException, ValueError):
            self.failed += 1

    def confirm(self, topic: str, key: str, body: bytes) -> float | None:
        reports: list[tuple[KafkaError | None, kafka.Message]] = []
        self._producer.produce(topic, body, key, on_delivery=lambda e, m: reports.append((e, m)))
        self._producer.flush(TIMEOUT)
        if not reports or reports[0][0]:
            cause = reports[0][0].str() if reports and reports[0][0] else "no answer"
            raise ConnectionError(f"cannot write to {topic}: {cause}")
        kind, millis = reports[0][1].timestamp()
        stamped = kind == kafka.TIMESTAMP_LOG_APPEND_TIME and not self._embedded
        return millis / 1000 if stamped else None

    def read(self, topic: str, since: float) -> "_Reader":
        partitions = self._partitions(topic)
        config = {
            "group.id": "faultdeck-interceptor",
            **self._config,
            "fetch.wait.max.ms": fetch_wait_ms(self._embedded),
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
        }
        reader = _Reader(kafka.Consumer(config), topic, set(partitions))
        self._readers.append(reader)
        reader.start(None if self._embedded else int(since * 1000))
        return reader

    def close(self) -> None:
        self._producer.flush(LAST_FLUSH)
        self._producer.purge()
        while self._readers:
            self._readers.pop().close()


class _Reader:
    def __init__(self, consumer: kafka.Consumer, topic: str, partitions: set[int]) -> None:
        self._consumer, self._topic, self._behind = consumer, topic, partitions

    def start(self, since_ms: int | None) -> None:
        topic = self._topic
        # Serves the callback that fetches an OAuth token.
        self._consumer.poll(0)
        start = kafka.OFFSET_BEGINNING if since_ms is None else since_ms
        starts = [TopicPartition(topic, partition, start) for partition in self._behind]
        if since_ms is not None:
            starts = self._consumer.offsets_for_times(starts, TIMEOUT)
        for one in starts:
            if one.error:
                raise ConnectionError(f"cannot read {topic}: {one.error.str()}")
            # `OFFSET_END` is resolved later, and would skip whatever is written in between.
            if one.offset == kafka.OFFSET_END:
                one.offset = kafka.OFFSET_BEGINNING
        self._consumer.assign(starts)

    def poll(self, timeout: float) -> list[bytes]:
        bodies = []
        for message in self._consumer.consume(_BATCH, timeout):
            error = message.error()
            if error is None:
                bodies.append(message.value() or b"")
            elif error.code() == KafkaError._PARTITION_EOF:
                self._behind -= {message.partition()}
            elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED and not bodies:
                raise cannot_read(self._topic)
        return bodies

    def caught_up(self) -> bool:
        return not self._behind

    def close(self) -> None:
        self._consumer.close()
