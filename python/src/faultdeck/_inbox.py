"""Faults on `consume`, and how far a consumer may commit. The client's wrapper does the I/O."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from ._engine import Pause, Strike
from ._runtime import Runtime
from ._select import Traffic
from ._treatment import Hold, Treatment

M = TypeVar("M")
Partition = tuple[str, int]
Wanted = Callable[[Partition], bool]


@dataclass(eq=False)
class Parcel(Generic[M]):
    """A fetched message that the agent has not been given yet."""

    message: M
    partition: Partition
    offset: int
    treatment: Treatment | None = None
    #: Later messages have overtaken it.
    late: bool = False


class Inbox(Generic[M]):
    """The messages that a consumer has fetched but not yet given to the agent.

    `describe` turns a message into `Traffic` for selectors. `unwrap` returns the message for the
    agent, with its changed body if there is one.
    """

    def __init__(
        self,
        runtime: Runtime,
        describe: Callable[[M], Traffic],
        unwrap: Callable[[M, bytes | None], M],
    ) -> None:
        self._runtime, self._describe, self._unwrap = runtime, describe, unwrap
        # Agents often commit from another thread than the one that polls.
        self._lock = threading.RLock()
        self._arrived: deque[Parcel[M]] = deque()
        self._ready: deque[Parcel[M]] = deque()
        self._hold: Hold[list[Parcel[M]]] = Hold()
        self._pauses: list[Pause] = []
        #: The latency faults on the messages that the agent is processing, and when it got each
        #: one.
        self._in_hand: list[tuple[Treatment, float]] = []
        self._doomed: tuple[Parcel[M], Strike] | None = None
        #: For partitions that must be fetched again, the first offset that the agent never got.
        self._abandoned: dict[Partition, int] = {}
        #: Commits that were held back: the offset that was committed, and the one that was asked
        #: for.
        self._deferred: dict[Partition, tuple[int, int]] = {}
        self._reached: dict[Partition, int] = {}
        self._moved: set[Partition] = set()
        runtime.inboxes.add(self)

    def add(self, message: M, partition: Partition, offset: int) -> None:
        self._runtime.engine.note_read(partition[0])
        with self._lock:
            self._abandoned.pop(partition, None)
            self._arrived.append(Parcel(message, partition, offset))

    def is_empty(self) -> bool:
        return not (self._arrived or self._ready or self._hold.item)

    def is_paused(self) -> bool:
        return any(pause.left() for pause in self._pauses)

    def begin_poll(self) -> None:
        """Call this when the agent polls, which means that it has finished its last messages."""
        self.crash_if_doomed()
        with self._lock:
            for treatment, since in self._in_hand:
                self._pauses += treatment.after(time.monotonic() - since)
            self._in_hand.clear()

    def take(self, limit: float, wanted: Wanted) -> list[M]:
        """The messages that the agent may have now, up to `limit`."""
        batch: list[M] = []
        with self._lock:
            while len(batch) < limit and self._doomed is None and not self.is_paused():
                self._pauses.clear()
                parcel = next((p for p in self._ready if wanted(p.partition)), None)
                if parcel is None:
                    if not self._admit(wanted):
                        break
                    continue
                # A reordered message starts a new batch, or it would be committed with those that
                # overtook it.
                if parcel.late and batch:
                    break
                try:
                    body = parcel.treatment.changed_body if parcel.treatment else None
                    batch.append(self._unwrap(parcel.message, body))
                except Exception:
                    if batch:
                        break
                    # Deserialising failed. As in the client itself, the message is delivered again.
                    self._ready.remove(parcel)
                    self._arrived.appendleft(replace(parcel, treatment=None))
                    raise
                self._hand_over(parcel)
        return batch

    def _admit(self, wanted: Wanted) -> bool:
        """Applies faults to the next message and queues it. Returns false if there is none."""
        if released := self._hold.release_if_due():
            self._ready += released
            return True
        parcel = next((p for p in self._arrived if wanted(p.partition)), None)
        if parcel is None:
            return False
        engine, topic = self._runtime.engine, parcel.partition[0]
        copies = [parcel]
        if engine.faults:
            traffic = self._describe(parcel.message)
            parcel.treatment = treatment = Treatment(engine.strikes(traffic), traffic.body)
            self._pauses, copies = treatment.before(), copies * treatment.deliveries
        self._arrived.remove(parcel)
        if not copies:
            self._reach(parcel)
        elif parcel.treatment and self._hold.hold(copies, topic, parcel.treatment.reorder):
            parcel.late = True
        else:
            self._ready += copies + (self._hold.overtake(topic) or [])
        return True

    def _hand_over(self, parcel: Parcel[M]) -> None:
        self._ready.remove(parcel)
        self._reach(parcel)
        if treatment := parcel.treatment:
            if treatment.delays:
                self._in_hand.append((treatment, time.monotonic()))
            if treatment.crash:
                self._doomed, treatment.crash = (parcel, treatment.crash), None
        if self._runtime.settings.sends_receipts:
            for name in self._describe(parcel.message).receipt_names:
                self._runtime.telemetry.add_receipt(name)

    def _reach(self, parcel: Parcel[M]) -> None:
        partition = parcel.partition
        self._reached[partition] = max(parcel.offset + 1, self._reached.get(partition, 0))
        self._moved.add(partition)

    def is_doomed(self) -> bool:
        return self._doomed is not None

    def crash_if_doomed(self) -> None:
        with self._lock:
            if self._doomed is None:
                return
            (parcel, strike), self._doomed = self._doomed, None
            partition = parcel.partition
            # If the crash hook raises, this entry stays, so `close` cannot commit past the message.
            self._abandoned[partition] = parcel.offset
            self._runtime.crash(strike)
            del self._abandoned[partition]
            self._moved.add(partition)

    def _owed(self) -> Iterator[tuple[Partition, int]]:
        doomed = self._doomed[:1] if self._doomed else ()
        for parcel in (*self._arrived, *self._ready, *(self._hold.item or ()), *doomed):
            yield parcel.partition, parcel.offset
        yield from self._abandoned.items()

    def clamp(self, partition: Partition, offset: int) -> int:
        """Lowers `offset` to that of the earliest message which the agent has yet to receive."""
        with self._lock:
            return min([offset, *(at for where, at in self._owed() if where == partition)])

    def seek_target(self, partition: Partition, offset: int) -> int:
        """The offset to seek to. Seeking back must not skip a held message; seeking forward may."""
        with self._lock:
            goes_back = offset <= self._reached.get(partition, -1)
            return self.clamp(partition, offset) if goes_back else offset

    def committable(self, partition: Partition, asked: int) -> int:
        """Like `clamp`, but a held-back commit completes once its blocking message is committed."""
        with self._lock:
            if (deferred := self._deferred.get(partition)) and asked > deferred[0]:
                asked = max(asked, self._deferred.pop(partition)[1])
            allowed = self.clamp(partition, asked)
            if allowed < asked:
                self._deferred[partition] = (allowed, asked)
            return allowed

    def take_progress(self) -> dict[Partition, int]:
        """The offsets that an automatic commit may take, where they have changed."""
        with self._lock:
            moved, self._moved = self._moved, set()
            return {p: self.clamp(p, self._reached[p]) for p in moved if p in self._reached}

    def abandon(self, partitions: Collection[Partition] | None = None) -> None:
        """Leaves the partitions' messages to their next owner. Commits still stop before them."""
        with self._lock:
            for partition, offset in list(self._owed()):
                if partitions is None or partition in partitions:
                    self._abandoned[partition] = min(offset, self._abandoned.get(partition, offset))
            self._discard(partitions)

    def reset(self, partitions: Collection[Partition] | None = None) -> None:
        """Forgets the partitions' state, because they are about to be read from a new position."""
        with self._lock:
            self._discard(partitions)
            for partition in list(self._abandoned if partitions is None else partitions):
                self._abandoned.pop(partition, None)

    def _discard(self, partitions: Collection[Partition] | None) -> None:
        def stays(partition: Partition) -> bool:
            return partitions is not None and partition not in partitions

        self._arrived = deque(p for p in self._arrived if stays(p.partition))
        self._ready = deque(p for p in self._ready if stays(p.partition))
        if self._hold.item and not stays(self._hold.item[0].partition):
            self._hold.release()
        if self._doomed and not stays(self._doomed[0].partition):
            self._doomed = None
        if not self._ready:
            self._pauses.clear()
        self._reached = {p: at for p, at in self._reached.items() if stays(p)}
        self._deferred = {p: at for p, at in self._deferred.items() if stays(p)}
