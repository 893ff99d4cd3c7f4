"""Measures the console in a pseudo-terminal: CPU on a quiet bus, key to frame while the tap
works through a backlog, and seeks in a recording of a million events.
"""

import argparse
import itertools
import random
import re
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from console_driver import Console
from harness import megabytes, own_cpu_seconds, scratch, spread, start_kafka, workload

QUIET_SECONDS = 30
SEEKS = 40
TABS = ["w Flow", "e Events", "f Findings", "s Spend", "d Deck", "o Overview"]
FRAME_END = b"\x1b[?25l"


def produce(bus: str, topic: str, count: int) -> None:
    with subprocess.Popen([workload(), "events", str(count)], stdout=subprocess.PIPE) as events:
        command = ["kcat", "-P", "-b", bus, "-t", topic, "-p", "0"]
        subprocess.run(command, stdin=events.stdout, check=True)


def watch(bus: str, topic: str, *more: str) -> Console:
    where = ["--bus", bus, "--topic", topic, "--namespace", topic, "--from", "start"]
    return Console(["watch", *where, "--theme", "dark", *more], 200, 60)


def bench_quiet(bus: str, topic: str) -> None:
    produce(bus, topic, 5000)
    with watch(bus, topic) as console:
        console.wait_for("5,000 events")
        console.watch(5)
        before = own_cpu_seconds(console.process.pid)
        console.watch(QUIET_SECONDS)
        share = (own_cpu_seconds(console.process.pid) - before) / QUIET_SECONDS
    print(f"quiet bus, 200x60: {share:.2%} of a core")


def time_key(console: Console, tab: str) -> float:
    """Until the end of the frame in which the tab is the chosen one."""
    label, output = f" {tab} ".encode(), b""
    started = time.perf_counter()
    console.press(tab[0])
    while FRAME_END not in output.partition(label)[2]:
        output += console.read(1)
    return time.perf_counter() - started


def bench_keys(bus: str, topic: str, count: int) -> None:
    """Reads the backlog again and again. Only keys pressed while the tap is behind count."""
    times: list[float] = []
    while len(times) < 1000:
        with watch(bus, topic) as console:
            console.wait_for("agent-0")
            started, before = time.monotonic(), len(times)
            busy = started
            for tab in itertools.cycle(TABS):
                # The terminal is not emulated here, so that this script takes little of the CPU.
                taken, used = time_key(console, tab), own_cpu_seconds(console.process.pid)
                end = time.monotonic() + random.uniform(0.03, 0.05)
                while time.monotonic() < end:
                    console.read(end - time.monotonic())
                if own_cpu_seconds(console.process.pid) > used:
                    times.append(taken)
                    busy = time.monotonic()
                elif time.monotonic() - started > 1 and time.monotonic() - busy > 0.5:
                    break
            rate, memory = count / (busy - started), megabytes(console.process.pid)
        if len(times) - before < 20:
            raise SystemExit("the backlog is read too soon; raise --events")
    print(f"key to frame, 200x60, {len(times)} keys over all six views: {spread(times)}")
    print(f"  meanwhile the tap read {rate:,.0f} events/s; peak memory {memory:.0f} MB")


def bench_seek(bus: str, topic: str, count: int, folder: Path) -> None:
    recording = folder / "million.jsonl"
    with watch(bus, topic, "--record", str(recording)) as console:
        console.wait_for(f"{count:,} events")

    def shown(screen: str) -> list[str]:
        return re.findall(r"[\d,]+ events? ", screen)[:1]

    columns, rows, started = 140, 24, time.monotonic()
    with Console(["replay", str(recording), "--speed", "0.1"], columns, rows) as console:
        console.wait_for("►")
        indexed = time.monotonic() - started
        console.press("p")
        console.wait_for("‖")
        times = []
        for column in random.Random(1).sample(range(26, columns - 12), SEEKS):
            before, started = shown(console.line(0)), time.monotonic()
            console.press(f"\x1b[<0;{column};{rows - 1}M")
            while shown(console.line(0)) == before:
                console.show(console.read(1))
            times.append(time.monotonic() - started)
        size = recording.stat().st_size >> 20
        print(f"{SEEKS} seeks by the scrub bar in {count:,} events ({size} MiB): {spread(times)}")
        print(
            f"  indexing took {indexed:.1f} s; peak memory {megabytes(console.process.pid):.0f} MB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--port", type=int, default=19292, help="the first of five free ports")
    options = parser.parse_args()
    with ExitStack() as stack:
        bus = start_kafka(stack, options.port)
        bench_quiet(bus, "quiet")
        produce(bus, "busy", options.events)
        bench_keys(bus, "busy", options.events)
        bench_seek(bus, "busy", options.events, scratch(stack))


if __name__ == "__main__":
    main()
