"""Times what an operator waits for, on Apache Kafka, while the console reads 1,000 events a second.

The peer is the same broker's own delay, from one client's produce to another's poll.
"""

import argparse
import http.client
import json
import random
import subprocess
import threading
import time
from contextlib import ExitStack
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from confluent_kafka import Consumer, Producer, TopicPartition

from console_driver import Console
from harness import FAULTDECK, first_line, scratch, spread, start, start_kafka, steady_load

SAMPLES, OLD_COMMANDS = 200, 100_000
PRESET = '[[preset]]\nname = "fail"\nkind = "error"\nagent = "caller"\n'


def pause(console: Console) -> None:
    """Of a random length, so that no sample keeps step with a timer."""
    console.watch(random.uniform(0.1, 0.2))


def bench_broker(bus: str, producer: Producer) -> None:
    consumer = Consumer({"bootstrap.servers": bus, "group.id": "unused"})
    consumer.assign([TopicPartition("probes", 0, 1)])
    times = []
    for _ in range(SAMPLES + 1):
        started = time.perf_counter()
        producer.produce("probes", b"{}", partition=0)
        consumer.poll()
        times.append(time.perf_counter() - started)
        time.sleep(0.02)
    consumer.close()
    print(f"the broker alone, produce to poll: {spread(times[1:])}")


def bench_findings(console: Console, producer: Producer) -> None:
    """Until the count beside the tab has gone up."""
    console.press("f")
    times = []
    for number in range(1, SAMPLES + 1):
        event = json.dumps({"id": f"twice-{number}", "agent": "probe", "payload": {}})
        producer.produce("probes", event, partition=0)
        pause(console)
        started = time.perf_counter()
        producer.produce("probes", event, partition=0)
        while f"▲{number} " not in console.line(1):
            output, came = console.read(1), time.perf_counter()
            assert came - started < 10, console.text()
            console.show(output)
        times.append(came - started)
    print(f"event produced to finding on screen: {spread(times)}")


class Tool(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")


def start_sidecar(stack: ExitStack, bus: str) -> http.client.HTTPConnection:
    tool = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Tool))
    threading.Thread(target=tool.serve_forever, daemon=True).start()
    stack.callback(tool.shutdown)
    flags = f"--bus {bus} --agent caller --upstream http://127.0.0.1:{tool.server_port}"
    url = first_line(start(stack, FAULTDECK, "proxy", "http", *flags.split()))
    return http.client.HTTPConnection(url.removeprefix("http://"))


def call_until(sidecar: http.client.HTTPConnection, status: int) -> None:
    for _ in range(10_000):
        sidecar.request("GET", "/tool")
        response = sidecar.getresponse()
        response.read()
        if response.status == status:
            return
        time.sleep(0.001)
    raise SystemExit(f"no call was answered with {status}")


def bench_arming(console: Console, sidecar: http.client.HTTPConnection, bus: str) -> None:
    by_key, by_command = [], []
    for _ in range(SAMPLES // 4):
        started = time.perf_counter()
        console.press("1")
        call_until(sidecar, 500)
        by_key.append(time.perf_counter() - started)
        pause(console)
        console.wait_for("FAULT LIVE")
        console.press("x")
        call_until(sidecar, 204)
        console.wait_for("no faults")
        pause(console)

        started, quiet = time.perf_counter(), subprocess.DEVNULL
        command = [FAULTDECK, "arm", "error", "--agent", "caller", "--bus", bus]
        with subprocess.Popen(command, stdout=quiet, stderr=quiet):
            call_until(sidecar, 500)
            by_command.append(time.perf_counter() - started)
        console.wait_for("FAULT LIVE")
        console.press("x")
        call_until(sidecar, 204)
        console.wait_for("no faults")
        pause(console)
    print(f"key in the console to first failed call: {spread(by_key[1:])}")
    print(f"  the first key, which has to connect: {by_key[0] * 1000:.0f} ms")
    print(f"start of `faultdeck arm` to first failed call: {spread(by_command)}")


def seconds_to_ready(bus: str) -> float:
    flags = f"--bus {bus} --upstream http://127.0.0.1:1"
    command, started = [FAULTDECK, "proxy", "http", *flags.split()], time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as sidecar:
        assert sidecar.stdout
        next(line for line in sidecar.stdout if b"ready for faults" in line)
        taken = time.monotonic() - started
        sidecar.terminate()
    return taken


def bench_start(bus: str, producer: Producer) -> None:
    before = max(seconds_to_ready(bus) for _ in range(5))
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    deadline = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 3600))
    send = partial(producer.produce, "faultdeck.control")
    for number in range(OLD_COMMANDS // 2):
        head = {"version": 1, "id": f"old{number}", "operator": "bench", "issued": now}
        arm = {"deadline": deadline, "duration_ms": 3_600_000, "fault": {"kind": "error"}}
        send(json.dumps({**head, "type": "arm", **arm}))
        send(json.dumps({**head, "type": "disarm"}))
        producer.poll(0)
    producer.flush()
    after = max(seconds_to_ready(bus) for _ in range(5))
    print(f"a sidecar's start, worst of 5: {before:.2f} s")
    print(f"  with {OLD_COMMANDS:,} old commands: {after:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=19292, help="the first of five free ports")
    with ExitStack() as stack:
        bus, config = start_kafka(stack, parser.parse_args().port), scratch(stack) / "config.toml"
        config.write_text(PRESET)
        producer = Producer({"bootstrap.servers": bus, "linger.ms": 0})
        producer.produce("probes", b"{}", partition=0)
        producer.flush()
        sidecar = start_sidecar(stack, bus)
        steady_load(stack, bus, "events")
        with Console(["watch", "--bus", bus, "--config", str(config)], 120, 20) as console:
            console.wait_for("agent-1")
            bench_findings(console, producer)
            bench_arming(console, sidecar, bus)
        bench_broker(bus, producer)
        bench_start(bus, producer)


if __name__ == "__main__":
    main()
