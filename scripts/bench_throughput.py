"""Times `report` beside jq and the tap beside kcat; then counts instructions and memory."""

import argparse
import json
import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from console_driver import Console
from harness import FAULTDECK, KCAT_TUNING, megabytes, output_of, scratch, start_kafka, workload

ROUNDS = 3
PARTS = ["report", "tap", "instructions", "memory"]
# Each shape of benches/workload.rs, with the path at which jq finds its sender.
SHAPES = {"events": ".agent", "uuids": ".agent", "foreign": ".meta.sender", "storm": ".agent"}
COUNTED_EVENTS = 100_000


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
        print(f"  {name:28} {taken:6.2f} s {speed}", flush=True)


def write(folder: Path, shape: str, count: int) -> Path:
    """It replaces the file written before, since each takes half a gigabyte."""
    path = folder / "events.jsonl"
    with path.open("w") as file:
        subprocess.run([workload(), shape, str(count)], stdout=file, check=True)
        os.fsync(file)
    return path


def bench_report(folder: Path, shape: str, count: int) -> None:
    events = write(folder, shape, count)
    command = [FAULTDECK, "report", str(events), "--threads"]
    one, three = (output_of(*command, threads, "--format=json") for threads in "13")
    report = json.loads(one)
    assert one == three
    assert report["events"] == count
    assert report["finding_counts"] == ({"duplicate_key": count // 2} if shape == "storm" else {})
    print(f"{shape}: {count:,} events of {events.stat().st_size // count} bytes")
    rivals = {
        "jq": lambda: seconds("jq", "-c", SHAPES[shape], events),
        "report --threads 2": lambda: seconds(*command, "2"),
    }
    if shape == "events":
        rivals["report --threads 1"] = lambda: seconds(*command, "1")
        rivals["bare serde_json"] = lambda: seconds(workload(), "parse", events)
    compare(count, rivals)


def drain(bus: str, topic: str, count: int, recording: Path | None) -> float:
    """From its start until it says that it has caught up."""
    command = [FAULTDECK, "watch", "--bus", bus, "--topic", topic, "--from", "start"]
    command += ["--headless", "--format=json", *(["--record", str(recording)] if recording else [])]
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


def bench_tap(bus: str, broker: Path, events: Path, count: int, partitions: int) -> None:
    topic = f"events-{partitions}"
    create = ["--create", "--topic", topic, "--partitions", str(partitions)]
    output_of(Path(__file__).with_name("kafka"), "tool", broker, "--", "topics", *create)
    output_of("kcat", "-P", "-b", bus, "-t", topic, "-l", events)
    kcat = ["kcat", "-C", "-q", "-b", bus, "-t", topic, "-o", "beginning", "-c", str(count)]
    print(f"a backlog of {count:,} events; partitions: {partitions}")
    rivals = {
        "kcat, tuned": lambda: seconds(*kcat, *KCAT_TUNING),
        "kcat as it comes": lambda: seconds(*kcat),
        "watch": lambda: drain(bus, topic, count, None),
        "watch --record": lambda: drain(bus, topic, count, events.with_name("run.jsonl")),
    }
    compare(count, rivals)


def bench_instructions(folder: Path, shape: str) -> None:
    """Unlike times, these are the same on a busy machine."""
    events = write(folder, shape, COUNTED_EVENTS)

    def each(*command: str | Path) -> str:
        callgrind = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={folder / 'counts'}"]
        said = subprocess.run([*callgrind, *command], capture_output=True, check=True, text=True)
        return f"{int(re.findall(r'Collected : ([0-9]+)', said.stderr)[0]) // COUNTED_EVENTS:,}"

    ours, jq = each(FAULTDECK, "report", events, "--threads=1"), each("jq", SHAPES[shape], events)
    print(f"{shape}: instructions an event: report {ours}, jq {jq}", flush=True)


def report_of(shape: str, count: int, *flags: str) -> tuple[dict[str, Any], str]:
    """The report on a piped workload, and what it took."""
    command, pipe = [FAULTDECK, "report", "-", "--format=json", *flags], subprocess.PIPE
    with subprocess.Popen([workload(), shape, str(count)], stdout=pipe) as writer:
        reader = subprocess.Popen(command, stdin=writer.stdout, stdout=pipe)
        assert reader.stdout
        report = json.load(reader.stdout)
        used = os.wait4(reader.pid, 0)[2]
    taken, peak = used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6
    return report, f"{taken:.1f} s of CPU, {peak:.0f} MB at the peak"


def bench_memory(folder: Path, count: int) -> None:
    for loops, memory in [(40_000, "256MiB"), (200_000, "256MiB"), (200_000, "2GiB")]:
        report, used = report_of("loops", loops, "--memory", memory)
        found, unchecked = (
            report["finding_counts"].get("loop", 0),
            report["unchecked_conversations"],
        )
        print(f"{loops:,} loops in {memory}: {found:,} found, {unchecked:,} not checked; {used}")
    for events in [count, 10 * count]:
        report, used = report_of("distinct", events)
        windows = {
            row["kind"]: row["window"]["keys"] for row in report["detectors"] if row["window"]
        }
        print(f"{events:,} distinct events: {used}; windows {windows}")
    with Console(["replay", str(write(folder, "agents", count))], 140, 24) as console:
        console.wait_for("►")
        for column in [120, 40, 100, 60]:
            console.press(f"\x1b[<0;{column};23M")
            console.watch(2)
        peak = megabytes(console.process.pid)
    print(f"replay of {count:,} events from 2,000 agents: {peak:.0f} MB at the peak")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--port", type=int, default=19292, help="the first of five free ports")
    options = parser.parse_args()
    os.environ["FAULTDECK_WORKLOAD"] = workload()
    with ExitStack() as stack:
        folder = scratch(stack)
        for shape in SHAPES if "report" in options.parts else []:
            bench_report(folder, shape, options.events)
        for shape in ["events", "foreign"] if "instructions" in options.parts else []:
            bench_instructions(folder, shape)
        if "memory" in options.parts:
            bench_memory(folder, options.events)
        if "tap" in options.parts:
            broker, events = scratch(stack), write(folder, "events", options.events)
            bus = start_kafka(stack, options.port, broker)
            for partitions in [1, 200]:
                bench_tap(bus, broker, events, options.events, partitions)


if __name__ == "__main__":
    main()
