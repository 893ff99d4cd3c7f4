"""Faults on `publish`."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from .._calls import injected
from .._engine import Pause, log, wait_out
from .._interceptor import ChaosInterceptor
from .._select import Traffic
from .._treatment import Hold, Treatment
from ._shapes import header_pairs, limited_offsets

_Report = Callable[[KafkaError | None, Message], object]


class Producer(confluent_kafka.Producer):
    """A `confluent_kafka.Producer` with faults. Pass the interceptor, then the usual config."""

    def __init__(self, chaos: ChaosInterceptor, config: Mapping[str, Any], **more: Any) -> None:
        config = {**config, **more}
        self._runtime = chaos._runtime
        self._default_report: _Report | None = config.get("on_delivery")
        self._transactional = "transactional.id" in config
        self._lock = threading.RLock()
        self._hold: Hold[Callable[[], None]] = Hold()
        #: Delivery callbacks of messages that were never sent. `poll` and `flush` run them as
        #: usual.
        self._reports: deque[Callable[[], object]] = deque()
        super().__init__(dict(config))

    def produce(
        self,
        topic: str,
        value: str | bytes | None = None,
        key: str | bytes | None = None,
        partition: int = -1,
        callback: _Report | None = None,
        on_delivery: _Report | None = None,
        timestamp: int = 0,
        headers: Any = None,
    ) -> None:
        report = callback or on_delivery or self._default_report
        produce = super().produce

        def send(value: str | bytes | None, report: Any) -> None:
            produce(topic, value, key, partition, report, timestamp=timestamp, headers=headers)

        engine = self._runtime.engine
        if not engine.faults:
            send(value, report)
            return
        traffic = Traffic("publish", _bytes(value) or b"", topic, header_pairs(headers), key=key)
        treatment = Treatment(engine.strikes(traffic), traffic.body)
        wait_out(treatment.before())
        if not treatment.deliveries:
            error = None
            if treatment.failure:
                error = KafkaError(KafkaError._TRANSPORT, str(injected(treatment.failure)))
            # Raise, or the transaction would commit without the message, which no real failure
            # allows.
            if error and self._transactional:
                raise KafkaException(error)
            if report:
                unsent = Message(topic, partition, -1, _bytes(key), _bytes(value), headers, error)
                self._reports.append(lambda: report(error, unsent))
            return

        def send_all() -> None:
            body = value if treatment.changed_body is None else treatment.changed_body
            send(body, _reporting(treatment, report))
            for _ in range(treatment.deliveries - 1):
                send(body, lambda *_: None)

        with self._lock:
            if limit := self._hold.hold(send_all, topic, treatment.reorder):
                threading.Thread(target=self._release_at, args=[limit], daemon=True).start()
            else:
                send_all()
                _send_late(self._hold.overtake(topic))

    def _release_at(self, limit: Pause) -> None:
        wait_out([limit])
        with self._lock:
            _send_late(self._hold.release_if_due())

    def _release(self) -> None:
        with self._lock:
            if send := self._hold.release():
                send()

    def _serve_reports(self) -> int:
        served = 0
        while True:
            try:
                report = self._reports.popleft()
            except IndexError:
                return served
            report()
            served += 1

    def poll(self, timeout: float = -1) -> int:
        served = self._serve_reports()
        return served + super().poll(0 if served else timeout)

    def flush(self, timeout: float = -1) -> int:
        self._release()
        self._serve_reports()
        return super().flush(timeout)

    def __len__(self) -> int:
        return super().__len__() + len(self._reports) + (self._hold.item is not None)

    def purge(self, in_queue: bool = True, in_flight: bool = True, blocking: bool = True) -> None:
        self._release()
        super().purge(in_queue, in_flight, blocking)

    def send_offsets_to_transaction(
        self, positions: list[TopicPartition], group_metadata: Any, timeout: float = -1
    ) -> None:
        for inbox in list(self._runtime.inboxes):
            inbox.crash_if_doomed()
            positions = limited_offsets(positions, inbox.committable)
        super().send_offsets_to_transaction(positions, group_metadata, timeout)

    def commit_transaction(self, timeout: float = -1) -> None:
        self._release()
        self._serve_reports()
        super().commit_transaction(timeout)

    def abort_transaction(self, timeout: float = -1) -> None:
        with self._lock:
            self._hold.release()
        super().abort_transaction(timeout)

    def close(self) -> bool:
        self._release()
        self._serve_reports()
        return super().close()

    def __exit__(self, *exception: Any) -> bool | None:
        self._release()
        self._serve_reports()
        return super().__exit__(*exception)


def _reporting(treatment: Treatment, report: _Report | None) -> _Report | None:
    """Wraps the delivery callback, to delay it for `latency` and make it fail for `lost-ack`."""
    if not (treatment.delays or treatment.lost_ack):
        return report

    def reported(error: KafkaError | None, message: Message) -> None:
        wait_out(treatment.after(message.latency() or 0))
        if error is None and treatment.lost_ack and treatment.lost_ack.lands():
            error = KafkaError(KafkaError._MSG_TIMED_OUT, str(injected(treatment.lost_ack)))
            message.set_error(error)
        if report:
            report(error, message)

    return reported


def _send_late(send: Callable[[], None] | None) -> None:
    """Sends a held message. `produce` has already returned, so a failure can only be logged."""
    try:
        if send:
            send()
    except Exception:
        log.exception("a message that a reorder fault held back could not be sent")


def _bytes(value: str | bytes | None) -> bytes | None:
    return value.encode() if isinstance(value, str) else None if value is None else bytes(value)
