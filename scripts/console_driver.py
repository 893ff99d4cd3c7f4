"""Runs faultdeck in a pseudo-terminal."""

import os
import pty
import select
import subprocess
import sys
import termios
import time
from collections.abc import Callable

import pyte

from harness import FAULTDECK

PATIENCE_SECONDS = 300


class Console:
    """A running console, with the default settings whatever the user's own are."""

    def __init__(self, arguments: list[str], columns: int, rows: int) -> None:
        self.screen = pyte.Screen(columns, rows)
        self._stream = pyte.ByteStream(self.screen)
        self._terminal, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (rows, columns))
        self.process = subprocess.Popen(
            [FAULTDECK, *arguments],
            preexec_fn=lambda: os.login_tty(theirs),
            env={
                "TERM": "xterm-256color",
                "COLORTERM": "truecolor",
                "FAULTDECK_CONFIG": os.devnull,
                "FAULTDECK_OPERATOR": "operator@demo",
            },
        )
        os.close(theirs)

    def __enter__(self) -> "Console":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._terminal)
        self.process.wait()

    def press(self, keys: str) -> None:
        os.write(self._terminal, keys.encode())

    def read(self, timeout: float) -> bytes:
        """What it has written, which the caller may `show` or drop."""
        if not select.select([self._terminal], [], [], max(timeout, 0))[0]:
            return b""
        try:
            return os.read(self._terminal, 1 << 16)
        except OSError:
            sys.exit(f"faultdeck ended:\n{self.text().strip()}")

    def show(self, output: bytes) -> None:
        self._stream.feed(output)

    def text(self) -> str:
        return "\n".join(self.screen.display)

    def line(self, row: int) -> str:
        return "".join(self.screen.buffer[row][at].data for at in range(self.screen.columns))

    def watch(self, seconds: float) -> None:
        """Returns between two frames."""
        end = time.monotonic() + seconds
        while (output := self.read(0.02)) or time.monotonic() < end:
            self.show(output)

    def wait_until(self, holds: Callable[[str], bool]) -> None:
        end = time.monotonic() + PATIENCE_SECONDS
        while not holds(self.text()):
            if time.monotonic() > end:
                sys.exit(f"gave up waiting at:\n{self.text()}")
            self.show(self.read(1))
            while output := self.read(0):
                self.show(output)

    def wait_for(self, text: str) -> None:
        self.wait_until(lambda screen: text in screen)
