"""Faults on `consume`."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from .._engine import TICK
from .._inbox import Inbox, Partition
from .._interceptor import ChaosInterceptor
from .._select import Traffic
from ._shapes import header_pairs, limited_offsets

_Rebalance = Callable[[Any, list[TopicPartition]], object]


def _keys(partitions: Iterable[TopicPartition]) -> set[Partition]:
    return {(one.topic, one.partition) for one in partitions}


def _describe(message: Message) -> Traffic:
    position = f"{message.partition()}@{message.offset()}"
    headers = header_pairs(message.headers())
    body = message.value() or b""
    return Traffic("consume", body, message.topic(), headers, position, key=message.key())


def _unwrap(message: Message, body: bytes | None) -> Message:
    if body is not None:
        message.set_value(body)
    return message


def _position(message: Message) -> tuple[Partition, int]:
    return (message.topic() or "", message.partition() or 0), message.offset() or 0


class Consumer(confluent_kafka.Consumer):
    """A `confluent_kafka.Consumer` with faults. Pass the interceptor, then the usual config.

    No commit, automatic or not, goes past a message that a fault is keeping from the agent.
    """

    def __init__(self, chaos: ChaosInterceptor, config: Mapping[str, Any], **more: Any) -> None:
        config = {**config, **more}
        self._is_on = chaos._runtime.is_on
        self._inbox = Inbox(chaos._runtime, _describe, _unwrap)
        self._paused: set[Partition] = set()
        self._errors: deque[Message] = deque()
        # The client would store an offset on fetch. We store it when the agent gets the message.
        stores = str(config.get("enable.auto.offset.store", True)).lower()
        self._stores = stores in ("true", "t", "1")
        ours = {"enable.auto.offset.store": False} if self._is_on else {}
        super().__init__({**config, **ours})

    def poll(self, timeout: float | None = -1) -> Message | None:
        timeout = -1 if timeout is None else timeout
        if not self._is_on:
            return super().poll(timeout)
        poll = super().poll
        batch = self._next(1, timeout, lambda wait: [] if (m := poll(wait)) is None else [m])
        return batch[0] if batch else None

    def consume(self, num_messages: int = 1, timeout: float = -1) -> list[Message]:
        consume = super().consume
        if not self._is_on or num_messages < 1:
            return consume(num_messages, timeout)
        return self._next(num_messages, timeout, lambda wait: consume(num_messages, wait))

    def _next(
        self, limit: int, timeout: float, fetch: Callable[[float], list[Message]]
    ) -> list[Message]:
        inbox, tried = self._inbox, False
        inbox.begin_poll()
        deadline = time.monotonic() + timeout if timeout >= 0 else math.inf
        while True:
            batch = inbox.take(limit, lambda partition: partition not in self._paused)
            self._store(batch)
            while self._errors and len(batch) < limit:
                batch.append(self._errors.popleft())
            left = max(0, deadline - time.monotonic())
            if batch or (tried and not left):
                return batch
            tried = True
            if inbox.is_paused():
                time.sleep(min(left, TICK))
                continue
            wait = left if inbox.is_empty() else min(left, TICK)
            for message in fetch(-1 if wait == math.inf else wait):
                if message.error():
                    self._errors.append(message)
                else:
                    partition, offset = _position(message)
                    # A rebalance may have resumed it.
                    self._paused.discard(partition)
                    inbox.add(message, partition, offset)

    def _store(self, batch: list[Message]) -> None:
        progress = self._inbox.take_progress()
        if not self._stores:
            return
        # Store by message where possible: it carries the leader epoch, which detects log
        # truncation.
        messages = {_position(message): message for message in batch}
        for partition, offset in progress.items():
            # It fails for a partition that has just been revoked.
            with contextlib.suppress(KafkaException):
                if (message := messages.get((partition, offset - 1))) is not None:
                    super().store_offsets(message)
                else:
                    super().store_offsets(offsets=[TopicPartition(*partition, offset)])

    def _before_commit(self) -> None:
        self._inbox.crash_if_doomed()
        self._store([])

    def _committable(
        self, message: Message | None, offsets: list[TopicPartition] | None
    ) -> dict[str, Any]:
        self._before_commit()
        if message is not None and offsets is None and not message.error():
            partition, offset = _position(message)
            allowed = self._inbox.committable(partition, offset + 1)
            if allowed != offset + 1:
                return {"offsets": [TopicPartition(*partition, allowed)]}
        given = {"message": message, "offsets": offsets}
        if offsets is not None:
            given["offsets"] = limited_offsets(offsets, self._inbox.committable)
        return {name: value for name, value in given.items() if value is not None}

    def commit(
        self,
        message: Message | None = None,
        offsets: list[TopicPartition] | None = None,
        asynchronous: bool = True,
    ) -> Any:
        arguments = {**self._committable(message, offsets), "asynchronous": asynchronous}
        try:
            return super().commit(**arguments)
        except KafkaException as error:
            # There is nothing to commit only because a fault is holding a message, so hide the
            # error.
            if error.args[0].code() == KafkaError._NO_OFFSET and not self._inbox.is_empty():
                return []
            raise

    def store_offsets(
        self, message: Message | None = None, offsets: list[TopicPartition] | None = None
    ) -> None:
        super().store_offsets(**self._committable(message, offsets))

    def position(self, partitions: list[TopicPartition]) -> list[TopicPartition]:
        return limited_offsets(super().position(partitions), self._inbox.clamp)

    def subscribe(
        self,
        topics: list[str],
        on_assign: _Rebalance | None = None,
        on_revoke: _Rebalance | None = None,
        on_lost: _Rebalance | None = None,
    ) -> None:
        def then(ours: Callable[[set[Partition]], None], theirs: _Rebalance | None) -> Any:
            def rebalanced(consumer: Any, partitions: list[TopicPartition]) -> None:
                ours(_keys(partitions))
                if theirs:
                    theirs(consumer, partitions)

            return rebalanced

        super().subscribe(
            topics,
            on_assign=then(self._inbox.reset, on_assign),
            on_revoke=then(self._inbox.abandon, on_revoke),
            on_lost=then(self._inbox.abandon, on_lost or on_revoke),
        )

    def unsubscribe(self) -> None:
        self._before_commit()
        self._inbox.abandon()
        super().unsubscribe()

    def assign(self, partitions: list[TopicPartition]) -> None:
        super().assign(partitions)
        self._inbox.reset()

    def unassign(self) -> None:
        self._inbox.abandon()
        super().unassign()

    def incremental_unassign(self, partitions: list[TopicPartition]) -> None:
        self._inbox.abandon(_keys(partitions))
        super().incremental_unassign(partitions)

    def seek(self, partition: TopicPartition) -> None:
        super().seek(*limited_offsets([partition], self._inbox.seek_target))
        self._inbox.reset(_keys([partition]))

    def pause(self, partitions: list[TopicPartition]) -> None:
        super().pause(partitions)
        self._paused |= _keys(partitions)

    def resume(self, partitions: list[TopicPartition]) -> None:
        super().resume(partitions)
        self._paused -= _keys(partitions)

    def close(self) -> None:
        self._before_commit()
        self._inbox.abandon()
        super().close()
        self._inbox.reset()

    def __exit__(self, *_: Any) -> None:
        self.close()
