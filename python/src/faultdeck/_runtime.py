"""An interceptor's life in a process: its start, a fork, a crash and the exit."""

import atexit
import multiprocessing.util
import os
import threading
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ._controller import Controller
from ._engine import Engine, Strike, log
from ._settings import Settings
from ._telemetry import Telemetry

if TYPE_CHECKING:
    from ._inbox import Inbox

#: What a shell shows for a process that was killed outright.
CRASH_EXIT_CODE = 137
_connected: set["Runtime"] = set()


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.inboxes: weakref.WeakSet[Inbox[Any]] = weakref.WeakSet()
        self.closed = False
        self._prepare()
        self.start()

    def _prepare(self) -> None:
        agent, bodies = self.settings.agent, self.settings.publishes_bodies
        name = f"{agent}-{os.urandom(4).hex()}"
        self._engine, self.telemetry = Engine(bodies), Telemetry(name, agent, bodies)
        self._controller = Controller(self.settings, name, self._engine, self.telemetry)
        self._starting, self._started = threading.RLock(), False

    def start(self) -> None:
        with self._starting:
            started, self._started = self._started, True
            if self.settings.connect and not started and not self.closed:
                _connected.add(self)
                # Children of `multiprocessing` leave without running `atexit`.
                multiprocessing.util.Finalize(None, self.close, exitpriority=0)
                self._controller.start(self.settings.connect)

    @property
    def is_on(self) -> bool:
        return self.settings.connect is not None and not self.closed

    @property
    def engine(self) -> Engine:
        """A forked child connects only on first use, since many children only call `exec`."""
        if not self._started:
            self.start()
        return self._engine

    def wait_ready(self, timeout: float) -> None:
        if not self.is_on:
            closed = "the interceptor has been closed"
            raise ConnectionError(closed if self.closed else "no bus is set; set FAULTDECK_BUS")
        self.start()
        if not self._controller.ready.wait(timeout):
            raise ConnectionError(self._controller.problem or "the bus has not answered yet")

    def crash(self, strike: Strike) -> None:
        if not self._controller.report(strike):
            return
        log.error("fault %s crashes this agent before its commit", strike.id)
        if self.settings.on_crash is None:
            os._exit(CRASH_EXIT_CODE)
        self.settings.on_crash()

    def close(self) -> None:
        was_running, self.closed = self.is_on and self._started, True
        if was_running:
            self._controller.stop()
        _connected.discard(self)

    def forked(self) -> None:
        # Leak the parent's clients. Freeing them in the child would make librdkafka wait for
        # threads that the fork did not copy, and asyncio unregister the parent's sockets.
        with suppress(ImportError, AttributeError):
            import ctypes

            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._controller))
        self._prepare()


@atexit.register
def _close_all() -> None:
    for runtime in list(_connected):
        runtime.close()


def _after_fork() -> None:
    for runtime in _connected:
        runtime.forked()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
