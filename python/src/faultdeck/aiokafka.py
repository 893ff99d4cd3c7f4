"""aiokafka's producer and consumer, with faults on `publish` and `consume`."""

# aiokafka annotates few of its methods.
# mypy: allow-untyped-calls

import asyncio
import dataclasses
import functools
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition
from aiokafka.errors import ConsumerStoppedError, KafkaConnectionError, RequestTimedOutError
from aiokafka.structs import OffsetAndMetadata, RecordMetadata

from ._calls import injected
from ._engine import TICK, Pause, await_out, log
from ._inbox import Inbox, Partition
from ._interceptor import ChaosInterceptor
from ._select import Traffic
from ._treatment import Hold, Treatment

__all__ = ["Consumer", "Producer"]

_Record = ConsumerRecord[Any, Any]
_Send = Callable[[], Awaitable[Any]]
_Offsets = Mapping[TopicPartition, Any]


def _limited(offsets: _Offsets, limit: Callable[[Partition, int], int]) -> _Offsets:
    def limited(partition: TopicPartition, given: Any) -> Any:
        if isinstance(given, int):
            return limit(partition, given)
        return OffsetAndMetadata(limit(partition, given[0]), given[1])

    return {partition: limited(partition, given) for partition, given in offsets.items()}


class Producer(AIOKafkaProducer):
    """An `AIOKafkaProducer` with faults. Pass the interceptor, then the usual arguments."""

    def __init__(self, chaos: ChaosInterceptor, **config: Any) -> None:
        self._runtime = chaos._runtime
        # Faults work on the bytes, so serialising comes first.
        self._serialize_value = config.pop("value_serializer", None) or (lambda value: value)
        self._hold: Hold[_Send] = Hold()
        self._tasks: set[asyncio.Future[Any]] = set()
        self._sending_late = asyncio.Lock()
        super().__init__(**config)

    async def send(
        self,
        topic: str,
        value: Any = None,
        key: Any = None,
        partition: int | None = None,
        timestamp_ms: int | None = None,
        headers: Any = None,
    ) -> "asyncio.Future[RecordMetadata]":
        value = self._serialize_value(value)
        send: Callable[[Any], Awaitable[asyncio.Future[RecordMetadata]]] = functools.partial(
            super().send,
            topic,
            key=key,
            partition=partition,
            timestamp_ms=timestamp_ms,
            headers=headers,
        )
        engine = self._runtime.engine
        if not engine.faults or not isinstance(value, bytes | bytearray | memoryview | None):
            return await send(value)
        # A key that is still to be serialised cannot be compared.
        known = key if isinstance(key, str | bytes) else None
        traffic = Traffic("publish", bytes(value or b""), topic, headers or (), key=known)
        treatment = Treatment(engine.strikes(traffic), traffic.body)
        await await_out(treatment.before())
        if treatment.failure:
            raise KafkaConnectionError(str(injected(treatment.failure)))

        async def send_all() -> "asyncio.Future[RecordMetadata]":
            body = value if treatment.changed_body is None else treatment.changed_body
            deliveries = [await send(body) for _ in range(treatment.deliveries)]
            return deliveries[-1]

        if not treatment.deliveries:
            delivery = _pretend_delivery(topic)
        elif limit := self._hold.hold(send_all, topic, treatment.reorder):
            self._spawn(self._release_at(limit))
            delivery = _pretend_delivery(topic)
        else:
            delivery = await send_all()
            await self._send_late(functools.partial(self._hold.overtake, topic))
        if treatment.deliveries and (treatment.delays or treatment.lost_ack):
            return self._spawn(_acknowledged(treatment, delivery))
        return delivery

    def _spawn(self, work: Awaitable[Any]) -> "asyncio.Future[Any]":
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _release_at(self, limit: Pause) -> None:
        await await_out([limit])
        await self._send_late(self._hold.release_if_due)

    async def _send_late(self, release: Callable[[], _Send | None]) -> None:
        """Sends a held message. The caller was already told it was sent, so failures are logged."""
        async with self._sending_late:
            try:
                if send := release():
                    await send()
            except Exception:
                log.exception("a message that a reorder fault held back could not be sent")

    async def flush(self) -> None:
        await self._send_late(self._hold.release)
        await super().flush()

    async def stop(self) -> None:
        await self._send_late(self._hold.release)
        await super().stop()

    async def send_offsets_to_transaction(self, offsets: _Offsets, group_id: str) -> None:
        for inbox in list(self._runtime.inboxes):
            inbox.crash_if_doomed()
            offsets = _limited(offsets, inbox.committable)
        await super().send_offsets_to_transaction(offsets, group_id)

    async def commit_transaction(self) -> None:
        await self._send_late(self._hold.release)
        await super().commit_transaction()

    async def abort_transaction(self) -> None:
        self._hold.release()
        await super().abort_transaction()


def _pretend_delivery(topic: str) -> "asyncio.Future[RecordMetadata]":
    delivery: asyncio.Future[RecordMetadata] = asyncio.get_running_loop().create_future()
    delivery.set_result(RecordMetadata(topic, -1, TopicPartition(topic, -1), -1, None, 0, None))
    return delivery


async def _acknowledged(treatment: Treatment, delivery: Awaitable[RecordMetadata]) -> Any:
    started = time.monotonic()
    stored = await delivery
    await await_out(treatment.after(time.monotonic() - started))
    if treatment.lost_ack and treatment.lost_ack.lands():
        raise RequestTimedOutError(str(injected(treatment.lost_ack)))
    return stored


def _describe(record: _Record) -> Traffic:
    position = f"{record.partition}@{record.offset}"
    key = record.key if isinstance(record.key, str | bytes) else None
    return Traffic("consume", record.value or b"", record.topic, record.headers, position, key=key)


class Consumer(AIOKafkaConsumer):
    """An `AIOKafkaConsumer` with faults. Pass the interceptor, then the usual arguments.

    No commit, automatic or not, goes past a message that a fault is keeping from the agent.
    """

    def __init__(self, chaos: ChaosInterceptor, *topics: str, **config: Any) -> None:
        self._is_on = chaos._runtime.is_on
        # Faults work on the bytes, so deserialising comes last.
        deserialize = config.pop("value_deserializer", None) if self._is_on else None

        def unwrap(record: _Record, body: bytes | None) -> _Record:
            value = record.value if body is None else body
            return dataclasses.replace(record, value=deserialize(value) if deserialize else value)

        self._inbox = Inbox(chaos._runtime, _describe, unwrap)
        self._followed: Any = None
        super().__init__(*topics, **config)

    def _follow_assignment(self) -> None:
        """Resets the inbox after a rebalance, and limits the offsets that are committed by default.

        aiokafka makes a new assignment object at each rebalance, and a commit with no offsets takes
        them from it. There is no public hook for either, so this patches the assignment.
        """
        subscription = self._subscription.subscription
        assignment = subscription.assignment if subscription else None
        if assignment is self._followed:
            return
        self._followed = assignment
        self._inbox.reset()
        if assignment is not None:
            consumed, clamp = assignment.all_consumed_offsets, self._inbox.clamp
            assignment.all_consumed_offsets = lambda: _limited(consumed(), clamp)

    async def getone(self, *partitions: TopicPartition) -> _Record:
        if not self._is_on:
            return await super().getone(*partitions)
        return (await self._next(partitions, math.inf, 1))[0]

    async def getmany(
        self, *partitions: TopicPartition, timeout_ms: float = 0, max_records: int | None = None
    ) -> dict[TopicPartition, list[_Record]]:
        if not self._is_on:
            return await super().getmany(
                *partitions, timeout_ms=timeout_ms, max_records=max_records
            )
        batches: dict[TopicPartition, list[_Record]] = {}
        limit = self._max_poll_records if max_records is None else max_records
        for record in await self._next(partitions, timeout_ms / 1000, limit):
            batches.setdefault(TopicPartition(record.topic, record.partition), []).append(record)
        return batches

    async def _next(
        self, partitions: tuple[TopicPartition, ...], timeout: float, limit: int | None
    ) -> list[_Record]:
        inbox, tried = self._inbox, False
        deadline = time.monotonic() + timeout
        if self._closed:
            raise ConsumerStoppedError
        inbox.begin_poll()

        def wanted(partition: Partition) -> bool:
            if self._subscription.reassignment_in_progress or partition in paused:
                return False
            return not partitions or partition in partitions

        while True:
            self._follow_assignment()
            paused = self.paused() if self._followed else ()
            batch = inbox.take(math.inf if limit is None else limit, wanted)
            left = max(0, deadline - time.monotonic())
            if batch or (tried and not left) or (self._closed and timeout < math.inf):
                return batch
            tried = True
            if inbox.is_paused() or inbox.is_doomed():
                await asyncio.sleep(min(left, TICK))
                inbox.crash_if_doomed()
                continue
            wait = left if inbox.is_empty() else min(left, TICK)
            if wait == math.inf:
                records = [await super().getone(*partitions)]
            else:
                got = await super().getmany(*partitions, timeout_ms=wait * 1000, max_records=limit)
                records = [record for batch in got.values() for record in batch]
            # Nothing is awaited from the fetch to here, so no commit can come between.
            self._follow_assignment()
            for record in records:
                inbox.add(record, (record.topic, record.partition), record.offset)

    async def commit(self, offsets: _Offsets | None = None) -> None:
        self._inbox.crash_if_doomed()
        self._follow_assignment()
        await super().commit(offsets and _limited(offsets, self._inbox.committable))

    async def position(self, partition: TopicPartition) -> int:
        position = await super().position(partition)
        self._follow_assignment()
        return self._inbox.clamp(partition, position)

    def seek(self, partition: TopicPartition, offset: int) -> None:
        self._follow_assignment()
        super().seek(partition, self._inbox.seek_target(partition, offset))
        self._inbox.reset([partition])

    async def seek_to_beginning(self, *partitions: TopicPartition) -> None:
        self._inbox.reset(partitions or None)
        await super().seek_to_beginning(*partitions)

    async def seek_to_end(self, *partitions: TopicPartition) -> None:
        self._inbox.reset(partitions or None)
        await super().seek_to_end(*partitions)

    async def seek_to_committed(self, *partitions: TopicPartition) -> Any:
        self._inbox.abandon(partitions or None)
        committed = await super().seek_to_committed(*partitions)
        self._inbox.reset(partitions or None)
        return committed

    async def stop(self) -> None:
        try:
            self._inbox.crash_if_doomed()
        finally:
            self._inbox.abandon()
            await super().stop()
            self._inbox.reset()
