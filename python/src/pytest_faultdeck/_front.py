"""The base URLs, which stay the same from test to test, and the sidecars behind them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

import pytest

from ._process import Process, find_binary


class Front:
    """There is one for each pytest process. Between tests, its URLs forward without faults."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = arguments
        self._binary = find_binary()
        self._ports = Process(self._binary, ["front"], os.environ)
        self._forwarder: Process | None = None
        self._held = pytest.MonkeyPatch()
        # Maps each variable and the URL that `hold` set it to, to the variable's original value.
        self._replaced: dict[tuple[str, str], str | None] = {}

    def close(self) -> None:
        self._held.undo()
        self._ports.close()
        if self._forwarder:
            self._forwarder.close()

    def _real_environment(self) -> dict[str, str]:
        """The environment as it would be without this plugin's URLs."""
        real = {name: self._replaced.get((name, it), it) for name, it in os.environ.items()}
        return {name: value for name, value in real.items() if value is not None}

    def _start(self, role: str, arguments: Sequence[str] = ()) -> Process:
        return Process(self._binary, [role, *self._arguments, *arguments], self._real_environment())

    def _lead_to(self, sidecar: Process) -> dict[str, str]:
        urls: dict[str, str] = self._ports.ask(sidecar.urls)["urls"]
        return urls

    def _publish(self, sidecar: Process, patch: pytest.MonkeyPatch) -> dict[str, str]:
        urls = self._lead_to(sidecar)
        for name, value in {**urls, **sidecar.variables}.items():
            patch.setenv(name, value)
        return urls

    def hold(self) -> None:
        """Sets the variables until the end, for the clients that are made outside any test."""
        former, self._forwarder = self._forwarder, self._start("forward")
        real = self._real_environment()
        for name, url in self._publish(self._forwarder, self._held).items():
            self._replaced[name, url] = real.get(name)
        if former:
            former.close()

    @contextmanager
    def serve_test(
        self, arguments: Sequence[str], patch: pytest.MonkeyPatch
    ) -> Iterator[tuple[Process, dict[str, str]]]:
        """Yields the test's own sidecar, and the URLs that lead to it."""
        self._forwarder = forwarder = self._forwarder or self._start("forward")
        with ExitStack() as stack:
            sidecar = stack.enter_context(closing(self._start("test", arguments)))
            stack.callback(self._lead_to, forwarder)
            yield sidecar, self._publish(sidecar, patch)
