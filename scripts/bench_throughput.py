"""Times `report` beside jq and a bare parse, and the tap beside kcat; then measures memory."""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from harness import FAULTDECK, KCAT_TUNING, output_of, scratch, start_kafka, workload

ROUNDS = 3


def seconds(*command: str | Path) -> float:
    started = time.monotonic()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - started


def compare(count: int, rivals: dict[str, Callable[[], float]]) -> None:
    """They take turns, so that a busy spell of the machine hurts all alike."""
    rounds = [{name: run() for name, run in rivals.items()} for _ in range(ROUNDS)]
    medians = {name: statistics.median(one[name] for one in rounds) for name in rivals}
    peer = next(iter(rivals))
    for name, taken in medians.items():
        speed = f"{count / taken:9,.0f} events/s {medians[peer] / taken:5.2f} x {peer}"
        print(f"{name:28} {taken:6.2f} s {speed}")


def bench_report(events: Path, count: int, tool: str) -> None:
    report = json.loads(output_of(FAULTDECK, "report", events, "--format", "json"))
    assert (report["events"], report["findings"]) == (count, [])
    print(f"{count:,} events of {events.stat().st_size // count} bytes; medians of {ROUNDS}")
    rivals = {
        "jq": lambda: seconds("jq", "-c", ".agent", events),
        "bare serde_json": lambda: seconds(tool, "parse", events),
        "faultdeck report": lambda: seconds(FAULTDECK, "report", events),
    }
    compare(count, rivals)


def drain(bus: str, count: int, recording: Path | None) -> float:
    """From its start until it says that it has caught up."""
    command = [FAULTDECK, "watch", "--bus", bus, "--from", "start", "--headless", "--format=json"]
    command += ["--record", str(recording)] if recording else []
    started, pipe = time.monotonic(), subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as watch:
        assert watch.stderr
        next(line for line in watch.stderr if line.startswith("Caught up"))
        taken = time.monotonic() - started
        watch.terminate()
        assert json.loads(watch.communicate()[0])["events"] == count
    if recording:
        recording.unlink()
    return taken


def bench_tap(stack: ExitStack, events: Path, count: int, port: int) -> None:
    bus = start_kafka(stack, port)
    output_of("kcat", "-P", "-b", bus, "-t", "events", "-p", "0", "-l", events)
    kcat = ["kcat", "-C", "-q", "-b", bus, "-t", "events", "-o", "beginning", "-c", str(count)]
    rivals = {
        "kcat, tuned": lambda: seconds(*kcat, *KCAT_TUNING),
        "kcat as it comes": lambda: seconds(*kcat),
        "faultdeck watch": lambda: drain(bus, count, None),
        "faultdeck watch --record": lambda: drain(bus, count, events.with_name("run.jsonl")),
    }
    compare(count, rivals)


def bench_memory(count: int, tool: str) -> None:
    def piped(*command: str, source: IO[bytes] | None = None) -> subprocess.Popen[bytes]:
        return subprocess.Popen(command, stdin=source, stdout=subprocess.PIPE)

    with piped(tool, "distinct", str(count)) as writer:
        reader = piped(FAULTDECK, "report", "-", source=writer.stdout)
        assert reader.stdout
        report = reader.stdout.read().decode().splitlines()
        used = os.wait4(reader.pid, 0)[2]
    taken, peak = used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6
    print(f"{count:,} distinct events: {taken:.1f} s of CPU, {peak:.0f} MB at the peak")
    print(*(f"  {line}" for line in report if line.startswith("Window")), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["report", "tap", "memory"])
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--port", type=int, default=19292, help="the first of five free ports")
    options, tool = parser.parse_args(), workload()
    with ExitStack() as stack:
        events = scratch(stack) / "events.jsonl"
        with events.open("w") as file:
            subprocess.run([tool, "events", str(options.events)], stdout=file, check=True)
        if "report" in options.parts:
            bench_report(events, options.events, tool)
        if "tap" in options.parts:
            bench_tap(stack, events, options.events, options.port)
    if "memory" in options.parts:
        bench_memory(options.events, tool)
        bench_memory(10 * options.events, tool)


if __name__ == "__main__":
    main()
