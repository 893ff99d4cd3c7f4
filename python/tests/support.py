"""What the tests share: waiting, the `faultdeck` command, and child processes."""

import json
import os
import shlex
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from faultdeck import ChaosInterceptor, InjectedError

T = TypeVar("T")
REPOSITORY = Path(__file__).resolve().parents[2]
PATIENCE = 60.0
DUMMY_AWS = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def unique(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def eventually(condition: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.01)
    return outcome


def fails(chaos: ChaosInterceptor) -> bool:
    try:
        chaos.tool(str)()
    except InjectedError:
        return True
    return False


def service_variable(name: str) -> str:
    script = "scripts/" + name.partition("_")[0].lower()
    assert name in os.environ, f'{name} is not set; run: eval "$({script} start)"'
    return os.environ[name]


def binary() -> str:
    path = Path(os.environ.get("FAULTDECK_BIN") or REPOSITORY / "target/debug/faultdeck")
    assert path.is_file(), f"{path} is missing; run `cargo build`, or set FAULTDECK_BIN"
    return str(path.resolve())


class Child:
    """A process whose lines of output are collected as they come."""

    def __init__(self, command: list[str], env: dict[str, str], cwd: Path, **more: Any) -> None:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **more}
        self.process = subprocess.Popen(command, env=env, cwd=cwd, text=True, **pipes)
        self.lines: list[str] = []
        self._reader = threading.Thread(target=self._collect, daemon=True)
        self._reader.start()

    def _collect(self) -> None:
        assert self.process.stdout
        with self.process.stdout as output:
            self.lines.extend(line.rstrip("\n") for line in output)

    def line_with(self, text: str, after: int = 0) -> str:
        def found() -> str | None:
            is_running = self._reader.is_alive()
            line = next((line for line in self.lines[after:] if text in line), None)
            assert line or is_running, f"it ended without {text!r}: {self.lines}"
            return line

        return eventually(found)

    def wait(self) -> int:
        code = self.process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        return code

    def stop(self) -> int:
        self.process.terminate()
        return self.wait()


class User:
    """Someone with a home of their own, a bus, and a namespace on it."""

    def __init__(self, home: Path, bus: str | None = None) -> None:
        self.home, self.bus, self.namespace = home, bus, unique("faultdeck")
        self.children: list[Child] = []
        #: What a client needs besides the URL.
        self.settings: dict[str, str] = {}
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "PYTHONPATH": str(REPOSITORY / "python/src"),
            "PYTHONUNBUFFERED": "1",
            "FAULTDECK_NAMESPACE": self.namespace,
            **({"FAULTDECK_BUS": bus} if bus else {}),
        }

    @classmethod
    def on_rabbitmq(cls, home: Path) -> "User":
        return cls(home, service_variable("RABBITMQ"))

    @classmethod
    def on_kinesis(cls, home: Path) -> "User":
        user = cls(home, "kinesis://us-east-1")
        user.settings = {
            "endpoint.url": service_variable("KINESIS_ENDPOINT"),
            "create.streams": "true",
            "poll.interval": "200ms",
        }
        lines = (f'"{name}" = "{value}"\n' for name, value in user.settings.items())
        (home / "config.toml").write_text("[client]\n" + "".join(lines))
        user.env.update(DUMMY_AWS, FAULTDECK_CONFIG=str(home / "config.toml"))
        return user

    def start(self, line: str, **more: Any) -> Child:
        """`line` begins with `faultdeck` or `python`."""
        program, *arguments = shlex.split(line)
        command = [binary() if program == "faultdeck" else sys.executable, *arguments]
        self.children.append(Child(command, self.env, self.home, **more))
        return self.children[-1]

    def script(self, source: str, arguments: str = "") -> Child:
        name = f"{unique('script')}.py"
        (self.home / name).write_text(source)
        return self.start(f"python {name} {arguments}")

    def attempt(self, arguments: str) -> "subprocess.CompletedProcess[str]":
        command = [binary(), *shlex.split(arguments)]
        return subprocess.run(
            command, env=self.env, cwd=self.home, capture_output=True, text=True, timeout=PATIENCE
        )

    def faultdeck(self, arguments: str) -> str:
        outcome = self.attempt(arguments)
        assert outcome.returncode == 0, outcome.stderr
        return outcome.stdout.strip()

    def fault(self, fault_id: str) -> dict[str, Any]:
        faults = json.loads(self.faultdeck("faults --format json"))["faults"]
        return next(fault for fault in faults if fault["id"] == fault_id)

    def report(self) -> dict[str, Any]:
        """Of as much of the namespace's past as can be read in a moment."""
        flags = f"--topic '{self.namespace}*' --from start --headless --duration 1s --format json"
        return dict(json.loads(self.faultdeck(f"watch {flags}")))

    def has_found(self, kind: str, agent: str) -> bool:
        return any(f["kind"] == kind and agent in f["agents"] for f in self.report()["findings"])

    def leave(self) -> None:
        for child in reversed(self.children):
            child.stop()
