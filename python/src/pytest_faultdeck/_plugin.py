"""The options, the marker and the fixtures."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import pytest

from ._deck import Faultdeck, fail
from ._front import Front
from ._process import ProcessError

MAX_NAME_CHARS = 100
MARKER = (
    "faultdeck(cassette=False, offline=False, effects=(), agent=None, url_vars=(), args=()): "
    "run the test behind faultdeck's sidecar, with these settings"
)

_fronts: WeakKeyDictionary[pytest.Config, Front] = WeakKeyDictionary()
_decks: WeakKeyDictionary[pytest.Item, Faultdeck] = WeakKeyDictionary()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("faultdeck").addoption(
        "--faultdeck-offline",
        action="store_true",
        help="fail a test whose cassette lacks an answer, rather than fetch that",
    )
    parser.addini(
        "faultdeck_early", "set the base URLs before anything is imported", "bool", default=False
    )
    parser.addini("faultdeck_args", "flags for every test's sidecar, such as --effect", "args")


def _front_of(config: pytest.Config) -> Front:
    if config not in _fronts:
        _fronts[config] = Front(config.getini("faultdeck_args"))
        config.add_cleanup(lambda: _close_front(config))
    return _fronts[config]


def _close_front(config: pytest.Config) -> None:
    if front := _fronts.pop(config, None):
        front.close()


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.getini("faultdeck_early"):
        try:
            _front_of(early_config).hold()
        except ProcessError as error:
            raise pytest.UsageError(f"faultdeck: {error}") from None


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", MARKER)
    # The workers of xdist have their own sidecars, and must inherit the real URLs.
    if config.getoption("dist", "no") != "no" and not hasattr(config, "workerinput"):
        _close_front(config)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        names = getattr(item, "fixturenames", ["faultdeck"])
        if "faultdeck" not in names and item.get_closest_marker("faultdeck"):
            # Make a new list, because the cases of a parametrized test share this one.
            item.fixturenames = [*names, "faultdeck"]  # type: ignore[attr-defined]


@pytest.fixture(scope="session")
def faultdeck_session(pytestconfig: pytest.Config) -> None:
    """Sets the base URLs for the rest of the run, for a client that several tests share."""
    __tracebackhide__ = True
    try:
        _front_of(pytestconfig).hold()
    except ProcessError as error:
        fail(str(error))


@pytest.fixture
def faultdeck(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Faultdeck]:
    """Routes the test's calls through its own sidecar, which applies faults and observes."""
    __tracebackhide__ = True
    item = request.node
    with ExitStack() as stack:
        try:
            serving = _front_of(request.config).serve_test(_arguments(item), monkeypatch)
            _decks[item] = Faultdeck(*stack.enter_context(serving))
        except ProcessError as error:
            fail(str(error))
        stack.callback(_decks.pop, item)
        yield _decks[item]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    outcome = yield
    error = outcome.excinfo[1] if outcome.excinfo else None
    has_run = error is None or isinstance(error, Exception | pytest.fail.Exception)
    if item not in _decks or not has_run:
        return
    try:
        review = _decks[item]._review()
    except pytest.fail.Exception as failure:
        outcome.force_exception(error or failure)
        return
    item.add_report_section("call", "faultdeck", "\n".join(review.account))
    # After a cassette miss, any other failure is probably caused by it, so report only the miss.
    problems = [review.miss] if review.miss else [] if error else review.doubts
    if problems:
        message = "\n".join(f"faultdeck: {problem}" for problem in problems)
        outcome.force_exception(pytest.fail.Exception(message, pytrace=False))


def _arguments(item: pytest.Item) -> list[str]:
    """The sidecar's flags, from the test's markers. The closest one wins for each setting."""
    __tracebackhide__ = True
    settings: dict[str, Any] = {}
    for marker in item.iter_markers("faultdeck"):
        if marker.args:
            fail(f"the marker takes keywords only: {MARKER.partition(':')[0]}")
        settings = {**marker.kwargs, **settings}
    flags = _listed(settings.pop("args", ()))
    for key, flag in (("effects", "--effect"), ("url_vars", "--url-var"), ("agent", "--agent")):
        flags += [f"{flag}={value}" for value in _listed(settings.pop(key, None) or ())]
    is_offline = settings.pop("offline", False) or item.config.getoption("faultdeck_offline")
    if cassette := settings.pop("cassette", False):
        path = _own_cassette(item) if cassette is True else item.path.parent / os.fspath(cassette)
        flags += [f"--cassette={path}", *(["--offline"] if is_offline else [])]
    if settings:
        fail(f"the marker has no setting {min(settings)!r}: {MARKER.partition(':')[0]}")
    return flags


def _listed(values: str | Iterable[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def _own_cassette(item: pytest.Item) -> Path:
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, item.name])
    safe = re.sub(r"[^A-Za-z0-9_.\[\]-]", "_", name)[:MAX_NAME_CHARS]
    if safe != name:
        # Add a hash, so that two names which sanitise alike get different files.
        safe += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return item.path.parent / "cassettes" / item.path.stem / f"{safe}.json"
