"""What a test sees: its faults, and what has come of its calls."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import pytest

from ._process import Process, ProcessError

NO_CALL = (
    "no call came through faultdeck's sidecar. A client must take its base URL from a variable "
    "such as OPENAI_BASE_URL, and be made after the `faultdeck` fixture. For one in a fixture of "
    "a wider scope, let that fixture use `faultdeck_session`. For one that is made on import, set "
    "`faultdeck_early = true` in pytest's configuration."
)
OVERWRITTEN = (
    "no call came through faultdeck's sidecar, because {name} was changed after the `faultdeck` "
    "fixture had set it. Set it in a fixture that comes before `faultdeck`."
)
MISS = "the cassette lacks {}; run the test once online to record what is new"
NO_EFFECT = (
    "duplicate_effect cannot be checked, because no tool with a side effect was called; name "
    'such tools with @pytest.mark.faultdeck(effects=["refund"])'
)
POSSIBLE_REPEAT = (
    "a call of a tool with a side effect may have been a repeat: the model never saw its result, "
    "or its wording differed; let the agent finish, or assert on the effect itself"
)


def _has_seen_effects(state: dict[str, Any]) -> bool:
    rows = state["report"]["detectors"]
    return any(row["kind"] == "duplicate_effect" and not row["lacks"] for row in rows)


def fail(message: str) -> NoReturn:
    __tracebackhide__ = True
    raise pytest.fail.Exception(f"faultdeck: {message}") from None


@dataclass(frozen=True)
class Finding:
    """One episode of a failure, such as a loop."""

    kind: str
    summary: str
    agents: list[str] = field(repr=False)
    conversation: str | None = field(repr=False)
    occurrences: int = field(repr=False)


class Agent:
    """A snapshot of one agent's totals, taken when it was looked up."""

    def __init__(self, row: dict[str, Any], state: dict[str, Any]) -> None:
        self.name: str = row["name"].removesuffix(f" ({state['process']})")
        self.errors: int = row["errors"]
        self._row, self._state = row, state

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"

    def _names(self) -> list[str]:
        """The agent's name and any that are gone, since it may have had one before a rename."""
        present = {row["name"] for row in self._state["report"]["agents"]}
        return [self._row["name"], *(it for it in self._state["uncounted"] if it not in present)]

    @property
    def tokens(self) -> int:
        """Input and output together."""
        __tracebackhide__ = True
        return _tokens(self._row, self._state, self._names())

    @property
    def cost(self) -> float:
        """In dollars."""
        __tracebackhide__ = True
        return _cost(self._row, self._state, self._names())


def _tokens(totals: dict[str, Any], state: dict[str, Any], agents: Iterable[str]) -> int:
    __tracebackhide__ = True
    for name in agents:
        if name in state["uncounted"]:
            fail(
                f"the spend is unknown, because an answer to {name} had no token counts; "
                "for a stream, set `stream_options.include_usage` in the request"
            )
    return int(totals["input_tokens"] + totals["output_tokens"])


def _cost(totals: dict[str, Any], state: dict[str, Any], agents: list[str]) -> float:
    __tracebackhide__ = True
    _tokens(totals, state, agents)
    for name in agents:
        if (model := state["unpriced"].get(name)) is not None:
            fail(f'the cost is unknown; add "{model}" to [prices] in the config file')
    return float(totals["cost"])


class Fault:
    """An armed fault. As a context manager, it ends with the block."""

    def __init__(self, deck: Faultdeck, fault_id: str, arguments: str) -> None:
        self._deck, self._id, self._arguments = deck, fault_id, arguments

    def __repr__(self) -> str:
        return f"<Fault {self._arguments}>"

    def __enter__(self) -> Fault:
        return self

    def __exit__(self, *_: object) -> None:
        self.disarm()

    @property
    def hits(self) -> int:
        return int(self._deck._observe()["hits"].get(self._id, 0))

    def disarm(self) -> None:
        """Ends the fault. It hits no call that begins after this returns."""
        self._deck._ask({"disarm": self._id})


def _flags(settings: Mapping[str, object]) -> Iterator[str]:
    """The flags of `faultdeck arm` for keyword arguments."""
    for name, value in settings.items():
        flag = "--for" if name == "duration" else "--" + name.replace("_", "-")
        if name == "value":
            yield f"{flag}={json.dumps(value)}"
        elif isinstance(value, Mapping):
            for path, wanted in value.items():
                yield f"{flag}={path}={wanted if isinstance(wanted, str) else json.dumps(wanted)}"
        elif isinstance(value, list | tuple):
            yield from (f"{flag}={item}" for item in value)
        elif value is not None:
            yield f"{flag}={value}"


class Faultdeck:
    """One test's sidecar. Its results include every call that has been answered so far."""

    def __init__(self, sidecar: Process, urls: dict[str, str]) -> None:
        self.urls = urls
        """The URL in each variable, for a client that is given its base URL by hand."""
        self._sidecar = sidecar
        self._faults: list[Fault] = []
        self._was_consulted = False
        self._were_calls_counted = False

    def __repr__(self) -> str:
        return "<Faultdeck>"

    def arm(self, kind: str, /, **settings: object) -> Fault:
        """Arms a fault, which is in effect when this returns. The test fails if it never hits.

        The settings are the flags of `faultdeck arm`, with `duration` for `--for`. By default the
        fault lasts as long as the test.
        """
        __tracebackhide__ = True
        armed = self._ask({"arm": " ".join([kind, *map(shlex.quote, _flags(settings))])})
        self._faults.append(Fault(self, armed["id"], armed["arguments"]))
        return self._faults[-1]

    def findings(self, *kinds: str) -> list[Finding]:
        """The findings of these kinds, or else of all."""
        __tracebackhide__ = True
        state = self._consult()
        for kind in kinds:
            if kind not in state["kinds"]:
                fail(f"unknown finding {kind!r}; the kinds are {', '.join(state['kinds'])}")
        if "duplicate_effect" in kinds and state["calls"] and not _has_seen_effects(state):
            fail(NO_EFFECT)
        rows = (row for row in state["report"]["findings"] if not kinds or row["kind"] in kinds)
        found = [Finding(**{key: row[key] for key in Finding.__annotations__}) for row in rows]
        if not found and state["doubts"] and "duplicate_effect" in (kinds or state["kinds"]):
            fail(POSSIBLE_REPEAT)
        return found

    @property
    def agents(self) -> dict[str, Agent]:
        state = self._consult()
        agents = (Agent(row, state) for row in state["report"]["agents"])
        return {agent.name: agent for agent in agents}

    @property
    def tokens(self) -> int:
        """Input and output together."""
        __tracebackhide__ = True
        state = self._consult()
        return _tokens(state["report"], state, state["uncounted"])

    @property
    def cost(self) -> float:
        """In dollars."""
        __tracebackhide__ = True
        state = self._consult()
        return _cost(state["report"], state, [*state["uncounted"], *state["unpriced"]])

    @property
    def calls(self) -> int:
        """How many calls have come through the sidecar, retries included."""
        self._were_calls_counted = True
        return int(self._observe()["calls"])

    def _ask(self, request: object) -> dict[str, Any]:
        __tracebackhide__ = True
        try:
            return self._sidecar.ask(request)
        except ProcessError as error:
            fail(str(error))

    def _observe(self) -> dict[str, Any]:
        return self._ask({"observe": {}})

    def _consult(self) -> dict[str, Any]:
        """Like `_observe`, but the test then fails if no call came through the sidecar.

        With no calls the answer is empty, which would look like a pass.
        """
        self._was_consulted = True
        return self._observe()

    def _review(self) -> Review:
        state = self._observe()
        hits = {fault: state["hits"].get(fault._id, 0) for fault in self._faults}
        account = [f"calls: {state['calls']}"]
        account += [f"hits of `{fault._arguments}`: {count}" for fault, count in hits.items()]
        account += [f"{row['kind']}: {row['summary']}" for row in state["report"]["findings"]]
        doubts = [
            f"the fault `{fault._arguments}` never hit; check its selectors against the calls "
            f"of {', '.join(row['name'] for row in state['report']['agents'])}"
            for fault, count in hits.items()
            if not count
        ]
        if not state["calls"] and (doubts or not self._were_calls_counted):
            account.append(self._why_no_call())
            if doubts or self._was_consulted or state["has_cassette"]:
                doubts = account[-1:]
        warnings = self._sidecar.complaints().splitlines()
        # The warnings quote what differed.
        miss = state["miss"] and "\n".join([MISS.format(state["miss"]), *warnings])
        return Review(account + warnings, doubts, miss)

    def _why_no_call(self) -> str:
        for name, url in self.urls.items():
            if os.environ.get(name) != url:
                return OVERWRITTEN.format(name=name)
        return NO_CALL


@dataclass(frozen=True)
class Review:
    """How a test went, at its end."""

    account: list[str]
    # Why a test that passed has proved nothing.
    doubts: list[str]
    # What an offline cassette lacked.
    miss: str | None
