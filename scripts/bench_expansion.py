"""Measures the peak memory of the tap and the HTTP sidecar on input that expands greatly."""

import gzip
import http.client
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from confluent_kafka import Producer

from bench_http import PATH, REQUEST, RESPONSE, Servers
from harness import FAULTDECK, megabytes, output_of, start_kafka

KAFKA_PORT, TOPIC = 19292, "packed"
EVENTS, EVENT_BYTES = 200_000, 10_000
CALLERS, ANSWER_BYTES, BLOAT = 50, 15_000_000, 1000


def bench_tap(bus: str) -> None:
    batches = {"batch.size": 900_000, "linger.ms": 200, "queue.buffering.max.kbytes": 2_000_000}
    producer = Producer({"bootstrap.servers": bus, "compression.type": "zstd", **batches})
    for number in range(EVENTS):
        names = {"id": f"event-{number}", "agent": "writer", "conversation": f"run-{number}"}
        producer.produce(TOPIC, json.dumps({**names, "payload": "word " * (EVENT_BYTES // 5)}))
        if number % 10_000 == 0:
            producer.flush()
    producer.flush()
    command = [FAULTDECK, "watch", "--bus", bus, "--topic", TOPIC, "--from", "start", "--headless"]
    pipe = subprocess.PIPE
    with subprocess.Popen([*command, "--format=json"], stdout=pipe, stderr=pipe, text=True) as tap:
        assert tap.stderr
        next(line for line in tap.stderr if line.startswith("Caught up"))
        peak = megabytes(tap.pid)
        tap.terminate()
        assert json.loads(tap.communicate()[0])["events"] == EVENTS
    print(f"watch on a zstd backlog of {EVENTS * EVENT_BYTES / 1e9:.0f} GB: {peak:.0f} MB")


def start_model(stack: ExitStack, text_bytes: int) -> int:
    """It answers every call with this much text, in gzip. Returns its port."""
    answer = json.loads(RESPONSE)
    answer["choices"][0]["message"]["content"] = "word " * (text_bytes // 5)
    body = gzip.compress(json.dumps(answer).encode())

    class Model(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response_only(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-encoding", "gzip")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    class Server(ThreadingHTTPServer):
        request_queue_size = CALLERS

    server = stack.enter_context(Server(("127.0.0.1", 0), Model))
    threading.Thread(target=server.serve_forever).start()
    stack.callback(server.shutdown)
    return server.server_port


def call(port: int) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as sidecar:
        headers = {"content-type": "application/json", "accept-encoding": "gzip"}
        sidecar.request("POST", PATH, REQUEST, headers)
        response = sidecar.getresponse()
        unpack = gzip.decompress if response.getheader("content-encoding") else bytes
        assert len(unpack(response.read())) >= ANSWER_BYTES


def bench_sidecar(stack: ExitStack, factor: int) -> None:
    servers = Servers(FAULTDECK, stack)
    port, sidecar = servers.sidecar(start_model(stack, ANSWER_BYTES // factor))
    if factor > 1:
        fault = ["token-bloat", "--agent", "*", "--on", "llm", "--factor", str(factor)]
        output_of(FAULTDECK, "arm", *fault, "--bus", servers.bus)
    with ThreadPoolExecutor(CALLERS) as callers:
        list(callers.map(call, [port] * CALLERS))
    cause = f"token-bloat --factor {factor}" if factor > 1 else "gzip"
    answers = f"{CALLERS} answers of {ANSWER_BYTES / 1e6:.0f} MB at once"
    print(f"proxy http with {answers}, by {cause}: {megabytes(sidecar.pid):.0f} MB")


def main() -> None:
    for factor in (1, BLOAT):
        with ExitStack() as stack:
            bench_sidecar(stack, factor)
    with ExitStack() as stack:
        bench_tap(start_kafka(stack, KAFKA_PORT))


if __name__ == "__main__":
    main()
