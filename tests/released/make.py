"""Makes this folder's recordings, messages and outputs with a released build.

    PYTHONPATH=RELEASE/python/src python tests/released/make.py RELEASE/target/debug/faultdeck

The TOML files are written by hand, and this checks that the release takes them.
"""

import hmac
import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import confluent_kafka

from faultdeck import ChaosInterceptor
from faultdeck.confluent import Consumer, Producer

HERE = Path(__file__).resolve().parent
BINARY = str(Path(sys.argv[1]).resolve())
SECRET = (HERE / "secret.txt").read_text().strip()
HOME = Path(tempfile.mkdtemp())
ENV = {"PATH": os.environ["PATH"], "HOME": str(HOME), "FAULTDECK_OPERATOR": "ops@example"}
# Between them they have every member of a fault. The last is one that middleware refuses.
ARMS = [
    "set --agent bill* --on consume --topic orders --type order --where payload.tier=gold"
    " --rate 100% --seed 7 --field payload.total --value 0",
    "latency --tool search --delay 2s --jitter 1s --factor 2",
    "drift --tool search --mode null",
    "duplicate --topic other --copies 2",
    "reorder --topic other --window 5",
    "error --tool search --status 429",
    "rate-limit --tokens-per-minute 5000",
]
# By the name of a flag, else by what its help calls the value.
VALUES = {
    "--fail-on": "loop,lost_event",
    "--from": "10m",
    "--fault": "error --status 429",
    "--allow": "latency,drop",
    "--listen": "127.0.0.1:1",
    "--advertise": "127.0.0.1:1",
    "DURATION": "5s",
    "KEY=VALUE": "linger.ms=5",
    "URL": "http://127.0.0.1:1",
}
RUN = """
warmup = "1s"
cooldown = "1s"
topics = ["orders", "charges"]
[[fault]]
kind = "duplicate"
agent = "billing"
on = "consume"
for = "1s"
"""
JUDGED = f"""description = "Each order comes twice."
completed_by = ["charged"]{RUN}
[expect]
duplicate_effect = 0
findings = 1000
latency_p99 = "100x"
call_p95 = "5s"
conversation_p50 = "5s"
tokens = 1_000_000
cost = "$5"
completed = "10%"
recovery = "900ms"
[expect.agents."bill*"]
loop = 0
[[probe]]
name = "the ledger balances"
command = ["echo", "balanced"]
[[probe]]
name = "too slow"
command = ["sleep", "5"]
timeout = "100ms"
when = "after"
"""


def start(line: str, **more: Any) -> "subprocess.Popen[str]":
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": ENV, **more}
    return subprocess.Popen([BINARY, *shlex.split(line)], cwd=HERE, text=True, **options)


def run(line: str, *codes: int, **more: Any) -> str:
    process = start(line, **more)
    output, errors = process.communicate()
    assert process.returncode in (codes or (0,)), (line, process.returncode, errors)
    return output


def keep_json(name: str, output: str) -> None:
    (HERE / "outputs" / f"{name}.json").write_text(json.dumps(json.loads(output)) + "\n")


def wait(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def accepts(words: list[str]) -> bool:
    process = start(shlex.join([*words, "--help"]))
    process.communicate()
    return process.returncode == 0


def command_lines(path: list[str]) -> Iterator[list[str]]:
    """A line with every flag, twice where it may repeat, and a line for each fixed value."""
    text, _, kinds = run(shlex.join([*path, "-h"])).partition("Kinds and their settings")
    words = list(path)
    flags = re.findall(
        r"^ {2,6}(-\w)?(?:, )?(--[\w-]+)?(?: <([^>]+)>)?(.*(?:\n {8,}.*)*)", text, re.M
    )
    for short, long, value, about in flags:
        choices = re.search(r"possible\s+values:([^\]]+)", about)
        choices = choices[1].replace(",", " ").split() if choices else []
        for name in filter(None, [short, long] if long not in ("--help", "--version") else []):
            given = choices[0] if choices else VALUES.get(long) or VALUES.get(value, "1")
            flag = [name, given] if value else [name]
            assert accepts(path + flag), path + flag
            words += flag * 2 if accepts(path + flag * 2) else flag
        yield from ([*path, *filter(None, [long]), choice] for choice in choices[1:])
    for name in sorted(set(re.findall(r"^ {6}(--[\w-]+) ", kinds, re.M))):
        words += [name, "1"]
    yield words
    listed = text.partition("Commands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (?!help)(\w+)", listed, re.M):
        yield from command_lines([*path, name])


def make_command_lines() -> None:
    lines = [*command_lines([]), ["report", "--format", "md"], ["completions", "bash"]]
    assert all(map(accepts, lines))
    (HERE / "command-lines.txt").write_text("".join(shlex.join(line) + "\n" for line in lines))


@contextmanager
def broker() -> Iterator[str]:
    process = start("broker")
    try:
        yield process.stdout.readline().strip().removeprefix("kafka://")
    finally:
        process.terminate()


def event(kind: str, number: int, **fields: Any) -> str:
    name = {"id": f"{kind}-{number}", "type": kind, "conversation": f"c{number}"}
    return json.dumps({**name, "payload": {"tier": "gold", "total": 5}, **fields})


@contextmanager
def shop(bus: str, **settings: Any) -> Iterator[None]:
    """Orders go to `billing`, which charges for each delivery and ignores every fifth order."""
    config, stop = {"bootstrap.servers": bus}, threading.Event()
    chaos = ChaosInterceptor(agent="billing", bus=bus, publish_bodies=True, **settings)
    chaos.wait_ready()
    orders, charges = confluent_kafka.Producer(config), Producer(chaos, config)
    for topic in ("orders", "charges"):
        orders.list_topics(topic)
    inbox = Consumer(chaos, {**config, "group.id": "billing", "fetch.wait.max.ms": 10})
    inbox.assign([confluent_kafka.TopicPartition("orders", 0, 0)])
    charge = chaos.tool(lambda order: {"paid": order}, name="charge")

    def work() -> None:
        number = count = 0
        while not stop.wait(0.15):
            number += 1
            orders.produce(
                "orders", event("order", number, agent="shop", to="billing"), partition=0
            )
            orders.flush()
            while message := inbox.poll(0.05):
                order = int(json.loads(message.value())["id"].removeprefix("order-"))
                if order % 5:
                    count += 1
                    fields = {
                        "parent_id": f"order-{order}",
                        "effect": f"charge:{charge(order)['paid']}",
                    }
                    usage = {"model": "gpt-4o", "usage": {"input_tokens": 9, "output_tokens": 2}}
                    body = event(
                        "charged", order, id=f"k{count}", agent="billing", **fields, **usage
                    )
                    charges.produce("charges", body, partition=0)
                    charges.flush()

    worker = threading.Thread(target=work)
    worker.start()
    try:
        yield
    finally:
        stop.set()
        worker.join()
        inbox.close()
        chaos.close()


def make_experiments() -> None:
    for name, text in (("judged", JUDGED), ("aborted", f"{RUN}[abort]\nduplicate_effect = 1")):
        (HOME / f"{name}.toml").write_text(text)
        with broker() as bus, shop(bus):
            run(f"run {HOME}/{name}.toml --bus {bus} --record recordings/{name}.jsonl.zst", 1)
    (HOME / "interrupted.toml").write_text(RUN.replace('warmup = "1s"', 'warmup = "1m"'))
    with broker() as bus, shop(bus):
        process = start(
            f"run {HOME}/interrupted.toml --bus {bus} --record recordings/interrupted.jsonl.zst"
        )
        next(line for line in process.stderr if "warm" in line.lower())
        process.send_signal(signal.SIGINT)
        process.communicate()


def make_watch() -> None:
    """Only the console writes bookmarks. A message of 6 MiB makes the broker drop others."""
    path, (terminal, far_end) = HERE / "recordings/watch.jsonl", pty.openpty()
    termios.tcsetwinsize(terminal, (30, 120))

    def drain() -> None:
        with suppress(OSError):
            while os.read(terminal, 1 << 16):
                pass

    with broker() as bus:
        producer = confluent_kafka.Producer(
            {"bootstrap.servers": bus, "message.max.bytes": 1 << 25}
        )

        def send(body: str | bytes | None, partition: int = 0, **more: Any) -> None:
            producer.produce("orders", body, partition=partition, **more)
            producer.flush()

        headers = [("trace", b"\xff"), ("empty", None), ("Authorization", "Bearer x")]
        usage = {"model": "small-1", "usage": {"input_tokens": 9, "output_tokens": 2}}
        order = event("order", 1, agent="shop", to="billing", state="open", email="a@x", **usage)
        for body in (order, order, b"\xff\xfe", None, '{"id": 7, "amount": 3}'):
            send(body, key="c1", headers=headers)
        send('{"event_id": "e9", "sender": "shop", "from_agent": "web", "ts": "never"}')
        line = f"watch --bus {bus} --from start --record {path} --map tool=call.name"
        process = start(line, stdin=far_end, stdout=far_end, start_new_session=True)
        threading.Thread(target=drain, daemon=True).start()
        wait(lambda: path.exists() and "e9" in path.read_text())
        send(b"x" * (17 << 20), partition=1)
        wait(lambda: '"skipped"' in path.read_text())
        process.send_signal(signal.SIGSTOP)
        for body in (event("order", 2), b"x" * (6 << 20), event("order", 3), event("order", 4)):
            send(body)
        process.send_signal(signal.SIGCONT)
        wait(lambda: '"gap"' in path.read_text())
        os.write(terminal, b"bdeploy starts\r")
        wait(lambda: '"bookmark"' in path.read_text())
        os.write(terminal, b"q")
        assert process.wait() == 0


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        choices = [{"message": {"role": "assistant", "content": '{"ok": true}'}}]
        usage = {"prompt_tokens": 70, "completion_tokens": 5}
        body = json.dumps({"model": "gpt-4o", "choices": choices, "usage": usage}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def make_wrap() -> None:
    server = HTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    question = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]})
    endpoint = "$OPENAI_BASE_URL/chat/completions"
    call = f"curl -s -H content-type:application/json -d '{question}' {endpoint}"
    flags = "--agent triage --fault 'malformed --mode fence' --redact payload.email"
    line = f"wrap --headless {flags} --record recordings/wrap.jsonl -- sh -c {shlex.quote(call)}"
    run(line, env={**ENV, "OPENAI_BASE_URL": url, "ANTHROPIC_BASE_URL": url})


def lasting(command: str) -> str:
    """The same signed command, with a deadline that no test will live to see."""

    def signed(text: str) -> str:
        digest = hmac.new(SECRET.encode(), f"faultdeck\n{text}".encode(), "sha256").hexdigest()
        return f'{text[:-1]},"signature":"{digest}"}}'

    bare = re.sub(r',"signature":"\w+"', "", command)
    if bare == command:
        return command
    assert signed(bare) == command
    return signed(re.sub(r'"deadline":"\d+', '"deadline":"2096', bare))


def make_control() -> None:
    (HERE / "arms.txt").write_text("".join(f"{arm}\n" for arm in ARMS))
    with broker() as bus:
        flags = f"--bus {bus} --secret-file secret.txt"
        with shop(bus, secret=SECRET, send_receipts=True):
            for arm in ARMS:
                run(f"arm {arm} --for 1h {flags}", 0, 2)
            keep_json("faults", run(f"faults --format json {flags}"))
            run(f"disarm --all {flags}")
        reader = confluent_kafka.Consumer({"bootstrap.servers": bus, "group.id": "reader"})
        for topic in ("control", "status"):
            reader.assign([confluent_kafka.TopicPartition(f"faultdeck.{topic}", 0, 0)])
            bodies = [message.value().decode() for message in reader.consume(10_000, 3)]
            if topic == "control":
                bodies = [lasting(body) for body in dict.fromkeys(bodies)]
            else:
                # The last of each sort is enough, since counts are totals.
                statuses = {body: json.loads(body) for body in bodies}
                sorts = {
                    (it["type"], it.get("fault"), it.get("state"), *it): body
                    for body, it in statuses.items()
                }
                bodies = [body for body in statuses if body in sorts.values()]
            (HERE / f"{topic}.jsonl").write_text("".join(f"{body}\n" for body in bodies))


def make_outputs() -> None:
    for path in sorted((HERE / "recordings").iterdir()):
        keep_json(path.name, run(f"report recordings/{path.name} --format json", 0, 1, 3))
    keep_json("doctor-file", run("doctor recordings/watch.jsonl --format json"))
    keep_json("configured", run("report recordings/watch.jsonl --format json --config config.toml"))
    understood = re.findall(
        r"^(?:After .*?:|Expects) (.*)", run("run every-key.toml --dry-run"), re.M
    )
    (HERE / "outputs/every-key.txt").write_text("".join(f"{line}\n" for line in understood))


if __name__ == "__main__":
    for folder in (HERE / "recordings", HERE / "outputs"):
        folder.mkdir(exist_ok=True)
        for old in folder.iterdir():
            old.unlink()
    for make in (make_command_lines, make_watch, make_wrap, make_experiments, make_control):
        make()
    make_outputs()
