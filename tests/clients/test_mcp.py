"""What the official mcp client makes of each fault, over every transport."""

import asyncio
import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, RequestTimeoutError, StdioServerParameters
from mcp.client.sse import sse_client
from pydantic import ValidationError

from conftest import Deck

Call = Callable[..., Any]
Cases = dict[str, str]
SERVER = [sys.executable, str(Path(__file__).with_name("tool_server.py"))]
RATING = {"note": "fine", "score": 0.9}
SLOW = ["latency --delay 300ms", "latency --factor 15", "slow-stream --delay 40ms"]
FAULTS = [
    *SLOW,
    "hang",
    "error --status 503",
    "lost-ack",
    "drift --field score --mode label",
    "set --field note --value null",
    "malformed --mode fence",
    "token-bloat --factor 3",
    "truncate",
]


@pytest.fixture(scope="module")
def urls(deck: Deck) -> dict[str, str]:
    events, plain, sse = deck.start(*SERVER, "http")[0].split()
    upstreams = {"events": f"{events}/mcp", "json": f"{plain}/mcp", "sse": f"{sse}/sse"}
    return {name: deck.proxy(upstream) for name, upstream in upstreams.items()}


@pytest.fixture(scope="module")
def cases(deck: Deck, urls: dict[str, str]) -> Cases:
    """The argument that brings each fault on."""
    return {fault: deck.arm(fault, "params.arguments.case") for fault in FAULTS}


@pytest.fixture(
    scope="module",
    params=["stdio auto", "events auto", "events legacy", "json legacy", "sse legacy"],
)
def connect(
    request: pytest.FixtureRequest, deck: Deck, urls: dict[str, str], cases: Cases
) -> Callable[[], Client]:
    transport, mode = request.param.split()
    if transport == "stdio":
        arguments = ["proxy", "mcp", "--", *SERVER]
        command = StdioServerParameters(command=deck.binary, args=arguments, env=deck.environment)
        return lambda: Client(command, mode=mode)
    if transport == "sse":
        return lambda: Client(sse_client(urls["sse"]), mode=mode)
    return lambda: Client(urls[transport], mode=mode)


@pytest.fixture(scope="module")
def call(connect: Callable[[], Client]) -> Iterator[Call]:
    with start_blocking_portal() as loop, loop.wrap_async_context_manager(connect()) as client:
        yield lambda tool, timeout=60, **arguments: loop.call(
            partial(client.call_tool, tool, arguments, read_timeout_seconds=timeout)
        )


def count(call: Call, case: str) -> int:
    return int(call("count", of=case).content[0].text)


def test_no_fault(call: Call) -> None:
    result = call("rate", case="none")
    assert result.structured_content == json.loads(result.content[0].text) == RATING


@pytest.mark.parametrize("fault", SLOW)
def test_a_slow_result_is_whole(call: Call, cases: Cases, fault: str) -> None:
    started = time.monotonic()
    assert call("rate", case=cases[fault]).structured_content == RATING
    assert time.monotonic() - started >= 0.3


def test_hang_runs_into_the_timeout_and_holds_no_other_call_up(call: Call, cases: Cases) -> None:
    with pytest.raises(RequestTimeoutError):
        call("rate", case=cases["hang"], timeout=0.3)
    assert count(call, cases["hang"]) == 0


def test_error_is_a_failed_result_for_the_model(call: Call, cases: Cases) -> None:
    result = call("rate", case=cases["error --status 503"])
    assert result.is_error
    assert "503" in result.content[0].text
    assert count(call, cases["error --status 503"]) == 0


def test_lost_ack_fails_a_call_that_happened(call: Call, cases: Cases) -> None:
    before = count(call, cases["lost-ack"])
    with pytest.raises(MCPError, match="injected"):
        call("rate", case=cases["lost-ack"])
    assert count(call, cases["lost-ack"]) == before + 1


@pytest.mark.parametrize(
    ("fault", "change"),
    [
        ("drift --field score --mode label", {"score": "High"}),
        ("set --field note --value null", {"note": None}),
    ],
)
def test_both_forms_change(call: Call, cases: Cases, fault: str, change: dict[str, Any]) -> None:
    result = call("rate", case=cases[fault])
    assert result.structured_content == json.loads(result.content[0].text) == RATING | change


def test_malformed_fails_the_client_s_validation(call: Call, cases: Cases) -> None:
    with pytest.raises((RuntimeError, ValidationError), match=r"structured ?[cC]ontent"):
        call("rate", case=cases["malformed --mode fence"])


def test_token_bloat(call: Call, cases: Cases) -> None:
    result = call("rate", case=cases["token-bloat --factor 3"])
    assert result.content[0].text == 3 * call("rate", case="none").content[0].text


def test_truncate_leaves_no_result(connect: Callable[[], Client], cases: Cases) -> None:
    # A broken response can end the client's whole session, so this one has its own.
    async def session() -> None:
        async with connect() as client:
            assert (await client.call_tool("rate", {"case": "none"})).structured_content == RATING
            await client.call_tool("rate", {"case": cases["truncate"]}, read_timeout_seconds=1)

    failure = (MCPError, httpx2.RemoteProtocolError)
    with pytest.RaisesGroup(
        pytest.RaisesExc(failure), flatten_subgroups=True, allow_unwrapped=True
    ):
        asyncio.run(session())
