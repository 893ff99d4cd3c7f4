"""Measures `faultdeck proxy http` beside a direct call, nginx and Toxiproxy, on Linux.

All four lead to one nginx that answers a chat completion from memory. The sidecar has no fault
armed, and publishes two events a call to an embedded broker on the same machine.
"""

import argparse
import asyncio
import json
import os
import resource
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness import FAULTDECK, cpu_seconds, megabytes, toxiproxy

PATH = "/v1/chat/completions"
MESSAGES = [
    {"role": "system", "content": "You sort support tickets. Answer in one sentence."},
    {"role": "user", "content": "My order 17 has not arrived, and it is the second time. " * 4},
]
REQUEST = json.dumps({"model": "gpt-4o-mini", "messages": MESSAGES})
ANSWER = {"role": "assistant", "content": "A late delivery, for the shipping team. " * 3}
HEAD = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "gpt-4o-mini"}
RESPONSE = json.dumps(
    {
        **HEAD,
        "choices": [{"index": 0, "message": ANSWER, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 80, "completion_tokens": 27, "total_tokens": 107},
    }
)
WRK_SCRIPT = f"""
wrk.method, wrk.body = "POST", [==[{REQUEST}]==]
wrk.headers["Content-Type"] = "application/json"
function done(run, latency)
  local e = run.errors
  local failed = e.connect + e.read + e.write + e.status + e.timeout
  print(run.requests, run.duration, failed, latency:percentile(50), latency:percentile(99))
end
"""
STREAMS, EVENTS_PER_STREAM = 1000, 50


@dataclass
class Load:
    per_second: float
    p50_ms: float
    p99_ms: float
    cpu_us: float


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Servers:
    def __init__(self, faultdeck: str, stack: ExitStack) -> None:
        self.faultdeck, self.stack = faultdeck, stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = self.start([faultdeck, "broker"])
        assert broker.stdout
        self.bus = broker.stdout.readline().strip()

    def start(self, command: list[str], port: int | None = None) -> subprocess.Popen[str]:
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "LOG_LEVEL": "fatal"}
        pipe, both = subprocess.PIPE, subprocess.STDOUT
        process = subprocess.Popen(command, env=environment, stdout=pipe, stderr=both, text=True)
        self.stack.enter_context(process)
        self.stack.callback(process.terminate)
        while port:
            if process.poll() is not None:
                raise SystemExit(f"{command[0]} did not start: {process.communicate()[0]}")
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        return process

    def nginx(self, workers: int, location: str, upstream: str = "") -> tuple[int, int]:
        port = free_port()
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        config = self.folder / f"{port}.conf"
        config.write_text(
            f"daemon off; pid {port}.pid; worker_processes {workers}; events {{}} http {{"
            + "".join(f"{kind}_temp_path {kind};" for kind in kinds)
            + f"access_log off; keepalive_requests 1000000000; {upstream}"
            + f"server {{ listen 127.0.0.1:{port} reuseport; location / {{ {location} }} }} }}"
        )
        command = ["nginx", "-e", "stderr", "-p", str(self.folder), "-c", str(config)]
        return port, self.start(command, port).pid

    def toxiproxy(self, program: str, upstream: int) -> tuple[int, int]:
        port, config = free_port(), self.folder / "toxiproxy.json"
        route = {"listen": f"127.0.0.1:{port}", "upstream": f"127.0.0.1:{upstream}"}
        config.write_text(json.dumps([{"name": "model", **route}]))
        command = [program, "-host", "127.0.0.1", "-port", str(free_port()), "-config", str(config)]
        return port, self.start(command, port).pid

    def sidecar(self, upstream: int) -> tuple[int, subprocess.Popen[str]]:
        port = free_port()
        flags = f"--bus {self.bus} --listen {port} --upstream http://127.0.0.1:{upstream}"
        process = self.start([self.faultdeck, "proxy", "http", *flags.split()], port)
        assert process.stdout
        if not any("ready for faults" in line for line in process.stdout):
            raise SystemExit("the sidecar did not reach its bus")
        return port, process

    def load(self, port: int, pid: int, connections: int, seconds: int) -> Load:
        script = self.folder / "wrk.lua"
        script.write_text(WRK_SCRIPT)
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", str(script)]
        before = cpu_seconds(pid)
        output = subprocess.check_output([*command, f"http://127.0.0.1:{port}{PATH}"], text=True)
        calls, micros, failed, p50, p99 = map(float, output.splitlines()[-1].split())
        if failed:
            raise SystemExit(f"calls failed:\n{output}")
        cpu = cpu_seconds(pid) - before
        return Load(calls / micros * 1e6, p50 / 1000, p99 / 1000, cpu / calls * 1e6)


def compare(servers: Servers, seconds: int, rounds: int) -> None:
    direct = servers.nginx(1, f"default_type application/json; return 200 '{RESPONSE}';")
    pool = f"server 127.0.0.1:{direct[0]}; keepalive 64; keepalive_requests 1000000000;"
    forward = "proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection '';"
    port, sidecar = servers.sidecar(direct[0])
    peers = {
        "direct": direct,
        # As many workers as the sidecar has threads for traffic.
        "nginx": servers.nginx(2, forward, f"upstream model {{ {pool} }}"),
        "Toxiproxy": servers.toxiproxy(toxiproxy(), direct[0]),
        "faultdeck": (port, sidecar.pid),
    }
    runs: dict[tuple[str, int], list[Load]] = {}
    for _ in range(rounds):
        for connections in (1, 32):
            for name, peer in peers.items():
                load = servers.load(*peer, connections, seconds)
                runs.setdefault((name, connections), []).append(load)

    def median(name: str, connections: int, figure: str) -> float:
        return float(statistics.median(getattr(run, figure) for run in runs[name, connections]))

    print(f"Medians of {rounds} rounds of {seconds} s. Latency at 1 connection, the rest at 32.\n")
    print("| Through | p50 ms | added | p99 ms | calls/s | of nginx | its CPU µs/call |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in peers:
        p50, rate = median(name, 1, "p50_ms"), median(name, 32, "per_second")
        print(
            f"| {name} | {p50:.3f} | {p50 - median('direct', 1, 'p50_ms'):.3f} "
            f"| {median(name, 1, 'p99_ms'):.3f} | {rate:,.0f} "
            f"| {rate / median('nginx', 32, 'per_second'):.0%} | {median(name, 32, 'cpu_us'):.1f} |"
        )
    sidecar.terminate()
    print("\n" + (sidecar.communicate()[0].strip() or "The sidecar published every event."))


async def hold_streams(servers: Servers) -> None:
    chunk = {**HEAD, "choices": [{"index": 0, "delta": {"content": "word "}}]}
    event = f"data: {json.dumps(chunk)}\n\n".encode()
    held: list[asyncio.StreamWriter] = []

    async def model(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        held.append(writer)
        await reader.readuntil(REQUEST.encode())
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n")
        writer.write(b"transfer-encoding: chunked\r\n\r\n")
        for _ in range(EVENTS_PER_STREAM):
            await asyncio.sleep(0.02)
            writer.write(b"%x\r\n%s\r\n" % (len(event), event))

    async def caller(port: int) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        held.append(writer)
        head = f"POST {PATH} HTTP/1.1\r\nhost: sidecar\r\ncontent-length: {len(REQUEST)}\r\n\r\n"
        writer.write((head + REQUEST).encode())
        for _ in range(EVENTS_PER_STREAM):
            await reader.readuntil(b"\n\n")

    async with await asyncio.start_server(model, "127.0.0.1", 0, backlog=STREAMS) as server:
        port, sidecar = servers.sidecar(server.sockets[0].getsockname()[1])
        idle = megabytes(sidecar.pid)
        await asyncio.wait_for(asyncio.gather(*(caller(port) for _ in range(STREAMS))), 300)
        peak = megabytes(sidecar.pid)
        print(f"Peak resident memory: {idle:.0f} MB idle, {peak:.0f} MB with {STREAMS:,} streams.")
        for writer in held:
            writer.close()


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        servers = Servers(FAULTDECK, stack)
        compare(servers, args.seconds, args.rounds)
        asyncio.run(hold_streams(servers))


if __name__ == "__main__":
    main()
