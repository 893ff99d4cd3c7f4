"""What the benchmarks and the soak share: processes, their use of the machine, and a broker."""

import json
import os
import re
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from confluent_kafka import Producer

REPOSITORY = Path(__file__).resolve().parent.parent
FAULTDECK = os.environ.get("FAULTDECK_BIN", str(REPOSITORY / "target/release/faultdeck"))
TOXIPROXY = "github.com/Shopify/toxiproxy/v2/cmd/server@v2.12.0"
# So that kcat never pauses because its own queue is full.
KCAT_TUNING = ["-Xqueued.min.messages=10000000", "-Xqueued.max.messages.kbytes=2000000"]
os.environ["FAULTDECK_CONFIG"] = os.devnull
# So that whatever a script has started is stopped with it.
signal.signal(signal.SIGTERM, signal.default_int_handler)


def output_of(*command: str | Path, **variables: str) -> str:
    return subprocess.check_output(command, env=os.environ | variables, text=True)


def start(stack: ExitStack, *command: str | Path) -> subprocess.Popen[str]:
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    stack.callback(process.wait)
    stack.callback(process.terminate)
    return process


def first_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return str(process.stdout.readline()).strip()


def scratch(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


def start_kafka(stack: ExitStack, port: int, folder: Path | None = None, **variables: str) -> str:
    """An empty Apache Kafka on this port and the next four, which ends with `stack`."""
    script, folder = REPOSITORY / "scripts/kafka", folder or scratch(stack)
    stack.callback(output_of, script, "stop", folder)
    output_of(script, "start", folder, FAULTDECK_KAFKA_PORT=str(port), **variables)
    return f"127.0.0.1:{port}"


def workload() -> str:
    """Builds benches/workload.rs, and returns its path."""
    if "FAULTDECK_WORKLOAD" in os.environ:
        return os.environ["FAULTDECK_WORKLOAD"]
    build = ["cargo", "bench", "--no-run", "--bench", "workload", "--message-format", "json"]
    built = map(
        json.loads, output_of(*build, "--manifest-path", REPOSITORY / "Cargo.toml").splitlines()
    )
    return next(
        str(it["executable"]) for it in built if it.get("target", {}).get("name") == "workload"
    )


def steady_load(stack: ExitStack, bus: str, topic: str) -> None:
    """The workload at 1,000 events a second, dated now, until `stack` ends."""
    events, stopping = start(stack, workload(), "events", str(10**12)), threading.Event()

    def produce() -> None:
        assert events.stdout
        producer, started = Producer({"bootstrap.servers": bus}), time.time()
        for number, line in enumerate(events.stdout):
            if number % 10 == 0 and stopping.wait(started + number / 1000 - time.time()):
                break
            producer.produce(topic, re.sub(r'"ts":[\d.]+', f'"ts":{time.time():.3f}', line))
            producer.poll(0)
        producer.flush()

    thread = threading.Thread(target=produce)
    thread.start()
    stack.callback(thread.join)
    stack.callback(stopping.set)


def toxiproxy() -> str:
    """Builds it with Go, the first time."""
    folder = REPOSITORY / "target/toxiproxy"
    if not (folder / "server").exists():
        output_of("go", "install", TOXIPROXY, GOBIN=str(folder))
    return str(folder / "server")


def cpu_seconds(pid: int) -> float:
    """Of the process and its children."""
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, check=False).stdout
    return own_cpu_seconds(pid) + sum(cpu_seconds(int(child)) for child in children.split())


def own_cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int, measure: str = "VmHWM") -> float:
    """Resident: by default at its peak, and with VmRSS now."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{measure}:\s+(\d+)", status)[0]) * 1024 / 1e6


def spread(seconds: list[float]) -> str:
    p99 = statistics.quantiles(seconds, n=100, method="inclusive")[98]
    figures = {"p50": statistics.median(seconds), "p99": p99, "max": max(seconds)}
    return ", ".join(f"{name} {value * 1000:.1f} ms" for name, value in figures.items())
