"""The `faultdeck` fixture, in users' test suites with the official client and a loopback model."""

import json
import os
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import pytest

from support import REPOSITORY, binary, eventually

PRELUDE = """
import os, socket, openai, pytest
def ask(client, text="Hello", model="gpt-4o", **more):
    messages = [{"role": "user", "content": text}]
    return client.chat.completions.create(model=model, messages=messages, **more)
"""
USAGE = {"prompt_tokens": 70, "completion_tokens": 30, "total_tokens": 100}
REFUND = {"name": "refund", "arguments": '{"order": 7}'}


class Model(ThreadingHTTPServer):
    """It asks for a refund whenever it is given tools."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Completions)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests: list[Any] = []


class Completions(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Model

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        message: dict[str, Any] = {"role": "assistant", "content": '{"score": 1}'}
        if "tools" in request:
            call = {"id": f"call_{len(self.server.requests)}", "type": "function"}
            message["tool_calls"] = [{**call, "function": REFUND}]
        choice = {"index": 0, "finish_reason": "stop", "message": message, "delta": message}
        answer = {"id": "c", "model": request["model"], "choices": [choice]}
        if "stream" not in request or "stream_options" in request:
            answer["usage"] = USAGE
        body, form = json.dumps(answer), "application/json"
        if "stream" in request:
            body, form = f"data: {body}\n\ndata: [DONE]\n\n", "text/event-stream"
        self.send_response(200)
        self.send_header("content-type", form)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        pass


@pytest.fixture
def model() -> Iterator[Model]:
    with Model() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


class Suite:
    def __init__(self, pytester: pytest.Pytester) -> None:
        self.pytester = pytester

    def run(self, source: str | None, *flags: str) -> pytest.RunResult:
        if source:
            self.pytester.makepyfile(test_app=PRELUDE + source)
        plugins = ("-p", "pytest_faultdeck", "-p", "anyio.pytest_plugin")
        return self.pytester.runpytest_subprocess(*plugins, "--strict-markers", "-rA", *flags)


@pytest.fixture
def suite(pytester: pytest.Pytester, monkeypatch: pytest.MonkeyPatch, model: Model) -> Suite:
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "python/src"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("FAULTDECK_BIN", binary())
    monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy")
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "REAL_URL"):
        monkeypatch.setenv(name, model.url)
    return Suite(pytester)


def failures(result: pytest.RunResult) -> str:
    return result.stdout.str().partition("short test summary info")[0]


def test_faults_hit_one_test_and_everything_so_far_is_counted(suite: Suite) -> None:
    result = suite.run("""
def test_a_single_500_is_retried(faultdeck):
    fault = faultdeck.arm("error", status=500, times=1)
    assert ask(openai.OpenAI()).choices
    assert (fault.hits, faultdeck.calls, faultdeck.tokens) == (1, 2, 100)
    assert faultdeck.agents["agent"].errors == 1
    assert faultdeck.cost == faultdeck.agents["agent"].cost > 0
    assert faultdeck.findings() == []

def test_in_the_middle(faultdeck):
    client = openai.OpenAI(max_retries=0)
    for round in range(1, 11):
        ask(client, f"Question {round}")
        assert faultdeck.tokens == 100 * round
        with faultdeck.arm("error --status 429") as fault, pytest.raises(openai.RateLimitError):
            ask(client)
        assert fault.hits == 1

def test_settings(faultdeck):
    faultdeck.arm("set", field="score", value="two words", where={"model": "big"}, duration="1h")
    assert "two words" not in ask(openai.OpenAI()).choices[0].message.content
    assert "two words" in ask(openai.OpenAI(), model="big").choices[0].message.content

def test_a_loop(faultdeck):
    faultdeck.arm("latency", delay="1ms")
    for _ in range(8):
        ask(openai.OpenAI())
    assert [finding.agents for finding in faultdeck.findings("loop")] == [["agent"]]

def test_the_next_starts_afresh(faultdeck):
    assert (faultdeck.calls, faultdeck.findings(), faultdeck.agents) == (0, [], {})

@pytest.fixture
def anyio_backend():
    return "asyncio"

@pytest.mark.anyio
@pytest.mark.faultdeck(agent="support")
async def test_async(faultdeck):
    fault = faultdeck.arm("slow-stream", delay="1ms")
    async with openai.AsyncOpenAI() as client:
        async for _ in await ask(client, stream=True, stream_options={"include_usage": True}):
            pass
    assert (fault.hits, faultdeck.agents["support"].tokens) == (1, 100)

def test_the_variables_are_restored():
    assert os.environ["OPENAI_BASE_URL"] == os.environ["REAL_URL"]
""")
    result.assert_outcomes(passed=7)


def test_a_test_that_proves_nothing_fails_and_is_told_why(suite: Suite) -> None:
    result = suite.run("""
ON_IMPORT = openai.OpenAI()

def test_no_hit(faultdeck):
    faultdeck.arm("error", where="model=other")
    ask(openai.OpenAI())

def test_client_from_import(faultdeck):
    ask(ON_IMPORT)
    assert not faultdeck.findings()

def test_overwritten(faultdeck, monkeypatch):
    faultdeck.arm("error")
    monkeypatch.setenv("OPENAI_BASE_URL", os.environ["REAL_URL"])
    ask(openai.OpenAI())

def test_no_price(faultdeck):
    ask(openai.OpenAI(), model="home-made")
    assert faultdeck.cost < 1

def test_no_usage(faultdeck):
    list(ask(openai.OpenAI(), stream=True))
    assert faultdeck.tokens < 1000

def test_no_effects(faultdeck):
    ask(openai.OpenAI())
    assert not faultdeck.findings("duplicate_effect")

def test_misspelt_finding(faultdeck):
    assert not faultdeck.findings("loops")

def test_misspelt_setting(faultdeck):
    faultdeck.arm("error", staus=500)

def test_not_for_calls(faultdeck):
    faultdeck.arm("drop")

def test_its_own_failure_stands(faultdeck):
    faultdeck.arm("error", where="model=other")
    assert 1 + 1 == 3

@pytest.mark.faultdeck(casette=True)
def test_misspelt_marker():
    pass

def test_skipped(faultdeck):
    faultdeck.arm("error")
    pytest.skip()
""")
    result.assert_outcomes(failed=10, errors=1, skipped=1)
    for message in [
        "the fault `error --where model=other` never hit",
        "`faultdeck_early = true`",
        "OPENAI_BASE_URL was changed after",
        'add "home-made" to [prices]',
        "stream_options.include_usage",
        "no tool with a side effect was called",
        "unknown finding 'loops'",
        "did you mean `status`",
        "the sidecar refuses `drop`",
        "assert (1 + 1) == 3",
        "no setting 'casette'",
    ]:
        assert message in failures(result)


WITH_CASSETTES = """
pytestmark = pytest.mark.faultdeck(cassette=True)

@pytest.mark.parametrize("text", ["a/b", "a b"])
def test_own_file(text):
    assert ask(openai.OpenAI(), text).usage.total_tokens == 100

@pytest.mark.faultdeck(cassette="shared.json")
def test_a_fault_on_top(faultdeck):
    faultdeck.arm("error", times=1)
    assert ask(openai.OpenAI()).choices

def test_that_swallows_errors():
    try:
        ask(openai.OpenAI(), os.environ.get("TOPIC", "Order 17"))
    except openai.APIError:
        pass
"""


def test_cassettes_replay_offline_and_a_miss_fails_with_what_differed(
    suite: Suite, model: Model, monkeypatch: pytest.MonkeyPatch
) -> None:
    suite.run(WITH_CASSETTES).assert_outcomes(passed=4)
    files = {path.name for path in suite.pytester.path.glob("cassettes/test_app/*.json")}
    assert len(files) == 3
    assert "test_that_swallows_errors.json" in files
    assert "sk-dummy" not in (suite.pytester.path / "shared.json").read_text()

    monkeypatch.setenv("TOPIC", "Order 18")
    result = suite.run(None, "--faultdeck-offline")
    result.assert_outcomes(passed=3, failed=1)
    assert "the cassette lacks a call to gpt-4o" in failures(result)
    assert "`Order 17`, and is now `Order 18`" in failures(result)
    assert len(model.requests) == 4


def test_agents_and_repeated_effects_show(suite: Suite) -> None:
    result = suite.run("""
def converse(role, tool, rounds):
    messages = [{"role": "system", "content": role}, {"role": "user", "content": "Order 7"}]
    tools = [{"type": "function", "function": {"name": tool}}]
    for _ in range(rounds):
        answer = openai.OpenAI().chat.completions.create(model="m", messages=messages, tools=tools)
        message = answer.choices[0].message
        result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "paid"}
        messages += [message.model_dump(exclude_none=True), result]
    return messages

@pytest.mark.faultdeck(effects="refund")
def test_a_repeat_without_a_result_is_no_pass(faultdeck):
    converse("You pay refunds.", "refund", 2)
    with pytest.raises(pytest.fail.Exception, match="may have been a repeat"):
        faultdeck.findings("duplicate_effect")

@pytest.mark.faultdeck(effects="refund")
@pytest.mark.parametrize(("rounds", "repeats"), [(1, 0), (2, 1)])
def test_effects(faultdeck, rounds, repeats):
    messages = converse("You pay refunds.", "refund", rounds)
    openai.OpenAI().chat.completions.create(model="m", messages=messages)
    assert len(faultdeck.findings("duplicate_effect")) == repeats

def test_two_agents(faultdeck):
    converse("You are the Triage agent. Sort what customers ask for.", "look_up", 1)
    converse("You are the Billing agent. Handle money, invoices and refunds.", "refund", 2)
    spend = {name: agent.tokens for name, agent in faultdeck.agents.items()}
    assert spend == {"Triage": 100, "Billing": 200}
""")
    result.assert_outcomes(passed=4)


SHARED_CLIENT = """
@pytest.mark.parametrize("status", [429, 500, 503])
def test_each_has_its_own_fault(client, faultdeck, status):
    ask(client)
    faultdeck.arm("error", status=status)
    with pytest.raises(openai.APIStatusError) as raised:
        ask(client)
    assert (raised.value.status_code, faultdeck.calls) == (status, 2)

def test_without_the_fixture_it_is_forwarded(client):
    assert ask(client).choices
"""
MADE_ON_IMPORT = """
import openai, pytest
CLIENT = openai.OpenAI(max_retries=0)
client = pytest.fixture(lambda: CLIENT, name="client")
"""


def test_a_client_may_be_shared_by_a_session(suite: Suite, model: Model) -> None:
    fixture = """
@pytest.fixture(scope="session")
def client(faultdeck_session):
    return openai.OpenAI(max_retries=0)

@pytest.fixture
def another_model(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
        yield

def test_with_an_upstream_of_its_own(client, another_model, faultdeck):
    with pytest.raises(openai.InternalServerError, match="502"):
        ask(client)
"""
    suite.run(fixture + SHARED_CLIENT).assert_outcomes(passed=5)
    assert len(model.requests) == 4


@pytest.mark.parametrize("flags", [[], ["-p", "xdist.plugin", "-n", "2"]], ids=["alone", "xdist"])
def test_a_client_may_be_made_on_import(suite: Suite, model: Model, flags: list[str]) -> None:
    suite.pytester.makeini("[pytest]\nfaultdeck_early = true")
    suite.pytester.makeconftest(MADE_ON_IMPORT)
    suite.run(SHARED_CLIENT, *flags).assert_outcomes(passed=4)
    assert len(model.requests) == 4


def test_a_missing_or_wrong_binary_is_named_and_harms_no_other_test(
    suite: Suite, monkeypatch: pytest.MonkeyPatch
) -> None:
    source = """
import sys
def test_with(faultdeck): pass
def test_without(): assert "faultdeck" not in sys.modules
"""
    suite.pytester.makepyfile(test_app=source)
    old = suite.pytester.makefile("", old="#!/bin/sh\necho 'unrecognized subcommand' >&2; exit 2")
    old.chmod(0o755)
    monkeypatch.setenv("PATH", str(suite.pytester.path))
    for given, problem in [("", "not on PATH"), ("no", "is no program"), (old, "plugin's version")]:
        monkeypatch.setenv("FAULTDECK_BIN", str(given))
        result = suite.run(None)
        result.assert_outcomes(passed=1, errors=1)
        result.stdout.fnmatch_lines([f"*{problem}*cargo install*"])


def test_the_wheel_s_binary_comes_before_the_one_on_path(
    suite: Suite, monkeypatch: pytest.MonkeyPatch, tmp_path
) -> None:
    record = tmp_path / "lib/faultdeck_cli-0.1.0.dist-info"
    for folder in (record, tmp_path / "bin", tmp_path / "path"):
        folder.mkdir(parents=True)
    (record / "METADATA").write_text("Name: faultdeck-cli\nVersion: 0.1.0\n")
    (record / "RECORD").write_text("../bin/faultdeck,,\n")
    (tmp_path / "bin/faultdeck").symlink_to(binary())
    (tmp_path / "path/faultdeck").symlink_to("/bin/false")
    monkeypatch.setenv("PYTHONPATH", str(record.parent), prepend=":")
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.delenv("FAULTDECK_BIN")
    suite.run("def test_it(faultdeck): pass").assert_outcomes(passed=1)


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_no_process_is_left_however_pytest_ends(suite: Suite, ending: str) -> None:
    suite.pytester.makepyfile(
        test_app=f"""
import os, pathlib
def test_it(faultdeck):
    children = pathlib.Path(f"/proc/self/task/{{os.getpid()}}/children").read_text()
    pathlib.Path("children").write_text(children)
    {ending}
"""
    )
    suite.run(None)
    children = (suite.pytester.path / "children").read_text().split()
    assert len(children) == 3
    # One that has ended has no folder, even while it waits to be reaped.
    eventually(lambda: not any(os.path.exists(f"/proc/{child}/cwd") for child in children))
