"""Times kcat on Apache Kafka: direct, through Toxiproxy, and through `faultdeck proxy kafka`
with no fault and with one that selects 1% of the records by content.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from random import Random

from harness import (
    FAULTDECK,
    KCAT_TUNING,
    first_line,
    output_of,
    own_cpu_seconds,
    scratch,
    start,
    start_kafka,
    toxiproxy,
)

FAULT = "set --where payload.tier=gold --field payload.confidence --value 0 --for 1h"
WORDS = "invoice vendor amount order review total line tax due payment checked against approved"


@dataclass
class Route:
    name: str
    address: str
    proxy: subprocess.Popen[str] | None = None

    def cpu_seconds(self) -> float:
        return own_cpu_seconds(self.proxy.pid) if self.proxy else 0.0


def write_events(path: Path, count: int) -> None:
    """About 500 bytes each. Every hundredth is gold."""
    dice = Random(1)
    texts = [" ".join(dice.choices(WORDS.split(), k=50)) for _ in range(997)]
    with path.open("w") as file:
        for n in range(count):
            tier = "gold" if n % 100 == 0 else "basic"
            payload = {"text": texts[n % 997], "confidence": 0.9, "order": n, "tier": tier}
            event = {"id": f"e-{n}", "agent": "payment", "type": "message", "payload": payload}
            print(json.dumps(event, separators=(",", ":")), file=file)


def start_toxiproxy(stack: ExitStack, folder: Path, port: int) -> Route:
    program = toxiproxy()
    address, config = f"127.0.0.1:{port + 5}", folder / "toxiproxy.json"
    proxy = {"name": "kafka", "listen": address, "upstream": f"127.0.0.1:{port + 4}"}
    config.write_text(json.dumps([proxy | {"enabled": True}]))
    os.environ["LOG_LEVEL"] = "fatal"
    process = start(stack, program, "-host=127.0.0.1", f"-port={port + 6}", f"-config={config}")
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port + 5)) == 0:
                return Route("Toxiproxy", address, process)
        time.sleep(0.1)
    sys.exit("Toxiproxy did not start")


def start_sidecar(stack: ExitStack, name: str, faultdeck: list[str], broker: str) -> Route:
    process = start(stack, *faultdeck, "proxy", "kafka", "--upstream", broker, "--agent", "bench")
    return Route(name, first_line(process), process)


def timed(route: Route, *arguments: str | Path) -> tuple[float, float, str]:
    """Seconds in all, the proxy's seconds of CPU, and what kcat printed."""
    started, cpu = time.monotonic(), route.cpu_seconds()
    printed = output_of("kcat", "-b", route.address, "-q", "-p0", *arguments)
    return time.monotonic() - started, route.cpu_seconds() - cpu, printed


def measure(routes: list[Route], events: Path, options: argparse.Namespace) -> None:
    count = options.records
    produce = ["-P", "-l", str(events), "-z", options.codec]
    consume = ["-C", "-tsource", "-obeginning", f"-c{count}", "-f.", *KCAT_TUNING]
    timed(routes[0], *produce, "-tsource")
    results: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    # The first round only warms the broker up.
    for round_number in range(options.rounds + 1):
        shift = round_number % len(routes)
        for route in routes[shift:] + routes[:shift]:
            produced, consumed = timed(route, *produce, "-tsink"), timed(route, *consume)
            if len(consumed[2]) != count:
                sys.exit(f"{route.name}: {len(consumed[2])} of {count} records came")
            if round_number:
                results["produce", route.name].append(produced[:2])
                results["consume", route.name].append(consumed[:2])

    size = events.stat().st_size // count
    print(f"{count:,} records of {size} bytes, codec {options.codec}, median of {options.rounds}")
    print(f"{'':28}{'records/s':>11}{'range':>22}{'of Toxiproxy':>14}{'proxy CPU':>11}")
    for path in ("produce", "consume"):
        peer = statistics.median(wall for wall, _ in results[path, "Toxiproxy"])
        for route in routes:
            walls, cpus = zip(*results[path, route.name], strict=True)
            wall, cpu = statistics.median(walls), statistics.median(cpus)
            spread = f"{count / max(walls):,.0f}-{count / min(walls):,.0f}"
            figures = f"{count / wall:11,.0f}{spread:>22}{peer / wall:14.2f}{cpu:9.2f} s"
            print(f"{path} {route.name:20}{figures}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=500_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--codec", default="none")
    parser.add_argument("--port", type=int, default=19292, help="the first of seven free ports")
    options = parser.parse_args()
    port = options.port
    with ExitStack() as stack:
        folder = scratch(stack)
        events = folder / "events.jsonl"
        write_events(events, options.records)
        broker = start_kafka(stack, port, FAULTDECK_KAFKA_RELAY=str(port + 5))
        for topic in ("source", "sink"):
            output_of("kcat", "-b", broker, "-L", "-t", topic)
        idle, armed = ([FAULTDECK, "--bus", broker, "--namespace", n] for n in ("a", "b"))
        routes = [
            Route("direct", broker),
            start_toxiproxy(stack, folder, port),
            start_sidecar(stack, "faultdeck", idle, broker),
            start_sidecar(stack, "faultdeck, 1% fault", armed, broker),
        ]
        output_of(*armed, "arm", *FAULT.split())
        measure(routes, events, options)
        [fault] = json.loads(output_of(*armed, "faults", "--format", "json"))["faults"]
        print(f"The fault hit {fault['hits']:,} records; one that is fetched again counts once.")


if __name__ == "__main__":
    main()
