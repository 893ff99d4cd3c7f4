"""Finds the `faultdeck` command, and talks to one of its processes in lines of JSON."""

import contextlib
import importlib.metadata
import json
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from typing import Any

PROTOCOL = 1
EXIT_PATIENCE = 15.0
WHEEL = "faultdeck-cli"
INSTALL = (
    f"install the {WHEEL} wheel, or run `cargo install --locked --path .` in faultdeck's "
    "checkout, or set FAULTDECK_BIN to where the command is"
)


class ProcessError(Exception):
    """The command is missing, has refused something, or has died."""


def find_binary() -> str:
    """The command in FAULTDECK_BIN, or else in this Python environment, or else on PATH."""
    given = os.environ.get("FAULTDECK_BIN")
    found = shutil.which(os.path.expanduser(given)) if given else _installed_binary()
    if found:
        return os.path.abspath(found)
    if given:
        raise ProcessError(f"FAULTDECK_BIN is {given}, which is no program; {INSTALL}")
    raise ProcessError(
        f"the `faultdeck` command is not on PATH or in this Python environment; {INSTALL}"
    )


def _installed_binary() -> str | None:
    # An IDE often runs pytest without putting its environment's `bin` folder on PATH.
    wheels = importlib.metadata.distributions(name=WHEEL)
    files = (file for wheel in wheels for file in wheel.files or [])
    candidates = [str(file.locate()) for file in files if file.name == "faultdeck"]
    return next(filter(None, map(shutil.which, [*candidates, "faultdeck"])), None)


class Process:
    """The process exits when its stdin closes, so it ends even if pytest is killed."""

    def __init__(self, binary: str, arguments: Sequence[str], environment: Mapping[str, str]):
        self._lock = threading.Lock()
        self._errors = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        try:
            self._child = subprocess.Popen(
                [binary, "fixture", *arguments],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                # Ctrl-C is for pytest, which then shuts this process down.
                start_new_session=True,
            )
        except OSError as error:
            self._errors.close()
            raise ProcessError(f"cannot run {binary}: {error}; {INSTALL}") from None
        try:
            greeting = self._greeting(binary)
        except BaseException:
            self.close()
            raise
        self.urls: dict[str, str] = greeting["urls"]
        self.variables: dict[str, str] = greeting["variables"]

    def _greeting(self, binary: str) -> dict[str, Any]:
        line = self._read_line()
        with contextlib.suppress(ValueError, LookupError, TypeError):
            greeting: dict[str, Any] = json.loads(line)
            if greeting["protocol"] == PROTOCOL:
                return greeting
        if line or "unrecognized subcommand" in self.complaints():
            raise ProcessError(f"{binary} is not of this plugin's version; {INSTALL}")
        raise ProcessError(f"faultdeck could not start: {self.complaints()}")

    def _read_line(self) -> bytes:
        assert self._child.stdout
        return self._child.stdout.readline()

    def ask(self, request: object) -> dict[str, Any]:
        assert self._child.stdin
        with self._lock:
            try:
                self._child.stdin.write(json.dumps(request).encode() + b"\n")
                self._child.stdin.flush()
                line = self._read_line()
            except (OSError, ValueError):
                line = b""
        if not line:
            raise ProcessError(f"faultdeck has ended. {self.complaints()}")
        answer: dict[str, Any] = json.loads(line)
        if "error" in answer:
            raise ProcessError(answer["error"])
        return answer

    def complaints(self) -> str:
        """What it has written to standard error."""
        if self._errors.closed:
            return ""
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace").strip()

    def close(self) -> None:
        try:
            # A forked child may hold the pipe open, so an empty line says the same as its end.
            with contextlib.suppress(subprocess.TimeoutExpired, ValueError):
                self._child.communicate(b"\n", EXIT_PATIENCE)
        finally:
            self._child.kill()
            self._child.wait()
            self._errors.close()
