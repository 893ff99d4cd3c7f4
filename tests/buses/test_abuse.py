"""In mid-fault on Apache Kafka: kill -9, wrong clocks, a broker restart, a second console."""

import http.client
import json
import os
import signal
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import confluent_kafka
import pytest

from support import PATIENCE, REPOSITORY, binary, eventually

DURATION = 15
#: An interceptor knows the broker's time only to within a round trip.
CLOCK_ERROR = 1


class Tool(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 204 No Content\r\n\r\n")


@pytest.fixture
def tool():
    with ThreadingHTTPServer(("127.0.0.1", 0), Tool) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class HttpSidecar:
    FAULT = "error"

    def __init__(self, kafka, tool):
        self.child = kafka.start(f"proxy http --agent a --upstream {tool}", "for faults")

    def is_faulty(self):
        connection = http.client.HTTPConnection(self.child.line_with("http://")[7:])
        connection.request("GET", "/tool")
        return connection.getresponse().status == 500


class KafkaSidecar:
    FAULT = "set --on publish --field faulty --value true"

    def __init__(self, kafka, _tool):
        self.kafka, self.topic = kafka, kafka.create()
        self.child = kafka.start(f"proxy kafka --agent a --upstream {kafka.user.bus}", "for faults")

    def is_faulty(self):
        address = next(line for line in self.child.lines if line.startswith("127."))
        producer = confluent_kafka.Producer({"bootstrap.servers": address})
        producer.produce(self.topic, b"{}")
        assert producer.flush(PATIENCE) == 0
        return b"faulty" in eventually(lambda: self.kafka.take(self.topic))[0]


class McpSidecar:
    FAULT = "error"

    def __init__(self, kafka, _tool):
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.child = kafka.user.start("faultdeck proxy mcp --agent a -- cat", **pipes)
        self.child.line_with("for faults")

    def is_faulty(self):
        before = len(self.child.lines)
        call = {"jsonrpc": "2.0", "id": before, "method": "tools/call", "params": {"name": "t"}}
        print(json.dumps(call), file=self.child.process.stdin, flush=True)
        return "isError" in self.child.line_with("jsonrpc", before)


def arm(kafka, fault):
    """Returns when the fault must be over."""
    kafka.user.faultdeck(f"arm {fault} --for {DURATION}s")
    return time.monotonic() + DURATION + CLOCK_ERROR


def check_end(sidecar, end):
    def has_ended():
        is_overdue, is_faulty = time.monotonic() > end, sidecar.is_faulty()
        assert not (is_overdue and is_faulty), "the fault outlasts its duration"
        return not is_faulty

    eventually(has_ended)


def kill(child):
    child.process.kill()
    child.wait()


@pytest.mark.parametrize("kind", [HttpSidecar, KafkaSidecar, McpSidecar])
def test_a_killed_sidecar_s_successor_takes_up_the_fault_but_only_until_its_end(kafka, tool, kind):
    first = kind(kafka, tool)
    end = arm(kafka, kind.FAULT)
    assert first.is_faulty()
    kill(first.child)
    second = kind(kafka, tool)
    assert second.is_faulty()
    check_end(second, end)


@pytest.mark.parametrize("skew", [3600, -3600])
def test_a_clock_that_is_an_hour_wrong_neither_hides_nor_revives_a_fault(kafka, tool, skew):
    right = HttpSidecar(kafka, tool)
    kafka.user.faultdeck("arm error --for 1s")
    eventually(lambda: not right.is_faulty())
    library, source = kafka.user.home / "skew.so", REPOSITORY / "tests/buses/skew.c"
    subprocess.run(["cc", "-shared", "-fPIC", f"-DSKEW={skew}", "-o", library, source], check=True)
    wrong = {"LD_PRELOAD": str(library)}
    its_time = int(subprocess.check_output(["date", "+%s"], env=os.environ | wrong))
    assert its_time - time.time() == pytest.approx(skew, abs=60)
    own, kafka.user.env = kafka.user.env, kafka.user.env | wrong
    skewed = HttpSidecar(kafka, tool)
    kafka.user.env = own
    assert not skewed.is_faulty()
    end = arm(kafka, "error")
    eventually(skewed.is_faulty)
    check_end(skewed, end)


def test_a_fault_ends_and_its_recording_opens_after_the_console_is_killed(kafka, tool):
    sidecar, user = HttpSidecar(kafka, tool), kafka.user
    (user.home / "config.toml").write_text(
        f'[[preset]]\nname = "p"\nkind = "error"\nagent = "a"\nfor = "{DURATION}s"'
    )
    command = [binary(), "watch", "--config", "config.toml", "--record", "run.jsonl"]
    command += ["--topic", f"{user.namespace}.events"]
    keyboard, terminal = os.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "start_new_session": True}
    with subprocess.Popen(
        command, env=user.env | {"TERM": "xterm"}, cwd=user.home, **streams
    ) as console:
        os.read(keyboard, 1)
        os.write(keyboard, b"1")
        eventually(sidecar.is_faulty)
        end = time.monotonic() + DURATION
        eventually(lambda: '\\"hits\\":1' in kafka.recording())
        console.send_signal(signal.SIGKILL)
    os.close(keyboard)
    os.close(terminal)
    assert sidecar.is_faulty()
    outcome = user.attempt("report run.jsonl --format json")
    assert (json.loads(outcome.stdout)["faults"][0]["hits"], "cut short" in outcome.stderr) == (
        1,
        True,
    )
    check_end(sidecar, end)


def test_two_consoles_agree_across_a_broker_restart_and_the_fault_ends(kafka, tool):
    sidecar, topic = HttpSidecar(kafka, tool), kafka.create()
    names = ["one.jsonl", "two.jsonl"]
    line = f"watch --topic {topic} --headless --record"
    watches = [kafka.start(f"{line} {name}", "Watching") for name in names]
    end = arm(kafka, "error")
    kafka.send(topic, [kafka.event(number) for number in range(5000)])
    subprocess.run([REPOSITORY / "scripts/kafka", "restart"], check=True, stdout=subprocess.DEVNULL)
    kafka.send(topic, [kafka.event(number) for number in [7, *range(5000, 10000)]])
    for name in names:
        eventually(lambda name=name: "e9999" in (kafka.user.home / name).read_text())
    assert [watch.stop() for watch in watches] == [0, 0]

    for name in names:
        report = json.loads(kafka.user.faultdeck(f"report {name} --format json"))
        assert (report["events"], report["gap_count"]) == (10001, 0)
        assert [(it["kind"], it["event"]) for it in report["findings"]] == [("duplicate_key", "e7")]
        assert [it["kind"] for it in report["faults"]] == ["error"]
    check_end(sidecar, end)
