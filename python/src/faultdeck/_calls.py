"""Faults on `llm` and `tool`."""

import functools
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from . import _json
from ._engine import Strike, await_out, wait_out
from ._fault import Fault
from ._runtime import Runtime
from ._select import Traffic
from ._treatment import Treatment
from ._usage import model_and_usage
from ._values import encode, rewritten

#: The conversation and the id that calls belong to.
context: ContextVar[tuple[str | None, str | None]] = ContextVar("faultdeck", default=(None, None))

_UNPUBLISHED = frozenset(("self", "cls", "auth", "headers", "extra_headers"))
_FAILURES = {
    "429": (429, "requests", "rate_limit_exceeded", "Rate limit reached"),
    "500": (500, "server_error", "internal_error", "The server had an error"),
    "503": (503, "server_error", "service_unavailable", "The service is unavailable"),
    "529": (529, "server_error", "overloaded", "The service is overloaded"),
    "context": (
        400,
        "invalid_request_error",
        "context_length_exceeded",
        "The request exceeds this model's maximum context length",
    ),
    "lost-ack": (504, "server_error", "timeout", "The request timed out"),
}


class InjectedError(Exception):
    """A failure that a fault injected. Handle it as you would the real failure that it imitates."""

    def __init__(self, fault_id: str, status_code: int, body: str) -> None:
        super().__init__(fault_id, status_code, body)
        self.fault_id = fault_id
        #: The HTTP status of the failure that it imitates.
        self.status_code = status_code
        #: A JSON error body in the shape of the OpenAI API.
        self.body = body

    def __str__(self) -> str:
        return f"status {self.status_code} (injected by fault {self.fault_id})"


Translate = Callable[[InjectedError], BaseException]


def failure(fault: Fault) -> tuple[int, str]:
    """The status and the body that an `error` or a `lost-ack` reports."""
    status, kind, code, message = _FAILURES[fault.status if fault.kind == "error" else fault.kind]
    message += " (injected by faultdeck)"
    error = {"message": message, "type": kind, "param": None, "code": code}
    return status, _json.compact({"error": error}).decode()


def injected(strike: Strike) -> InjectedError:
    return InjectedError(strike.id, *failure(strike.fault))


def is_async(function: Callable[..., object]) -> bool:
    """Also looks through decorators, because SDKs put sync ones around their async methods."""
    candidates = (function, inspect.unwrap(function), type(function).__call__)
    return any(map(inspect.iscoroutinefunction, candidates))


def name_of(function: Callable[..., object]) -> str:
    inner = function.func if isinstance(function, functools.partial) else function
    return getattr(inner, "__name__", type(inner).__name__)


def _signature(function: Callable[..., object]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError, NameError):
        return None


def _request(signature: inspect.Signature | None, args: Any, kwargs: dict[str, Any]) -> bytes:
    """The arguments as a JSON object, by name."""
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = signature.parameters.values() if signature else ()
    names = [parameter.name for parameter in parameters if parameter.kind in positional]
    extra = {"args": args[len(names) :]} if len(args) > len(names) else {}
    named = {**dict(zip(names, args, strict=False)), **extra, **kwargs}
    return encode({k: v for k, v in named.items() if k not in _UNPUBLISHED}) or b""


class _Call:
    """One call, from publishing its event to publishing its result."""

    def __init__(
        self, runtime: Runtime, tool: str | None, request: bytes, translate: Translate | None
    ) -> None:
        conversation, call_id = context.get()
        self._point = "llm" if tool is None else "tool"
        self._runtime, self._translate = runtime, translate
        traffic = Traffic(
            self._point, request, tool=tool, call_id=call_id, call_conversation=conversation
        )
        self.treatment = Treatment(runtime.engine.strikes(traffic))
        self._fields = {"tool": tool, "conversation": conversation}
        self._fields["parent_id"] = self._publish_body("call", request)
        self._started = 0.0

    def _publish_body(self, stage: str, body: bytes, **more: object) -> str:
        fields = {"type": f"{self._point}_{stage}", **self._fields, **more}
        return self._runtime.telemetry.publish(fields, self._runtime.telemetry.payload(body))

    def _publish_error(self, **problem: object) -> None:
        self._runtime.telemetry.publish({"type": "error", **self._fields}, _json.compact(problem))

    def _fail(self, strike: Strike) -> None:
        error = injected(strike)
        happened = {"took_effect": True} if strike.fault.kind == "lost-ack" else {}
        self._publish_error(status=error.status_code, message=str(error), **happened)
        if self._translate:
            raise self._translate(error) from error
        raise error

    def begin(self) -> None:
        if self.treatment.failure:
            self._fail(self.treatment.failure)
        self._started = time.monotonic()

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # A client's error can quote the request, so publish its text only if bodies are
            # published.
            message = str(error) if self._runtime.settings.publishes_bodies else "the call failed"
            status = getattr(error, "status_code", None)
            self._publish_error(
                **({"status": status} if type(status) is int else {}), message=message
            )
            raise

    def end(self, result: Any) -> Any:
        wait_out(self.treatment.after(time.monotonic() - self._started))
        return self._deliver(result)

    async def end_async(self, pending: Awaitable[Any]) -> Any:
        with self.reporting_errors():
            result = await pending
            await await_out(self.treatment.after(time.monotonic() - self._started))
        return self._deliver(result)

    def _deliver(self, result: Any) -> Any:
        if self.treatment.lost_ack and self.treatment.lost_ack.lands():
            self._fail(self.treatment.lost_ack)
        for strike in self.treatment.rewrites:
            result = rewritten(result, strike)
        body = encode(result)
        if body is None:
            self._runtime.telemetry.publish(
                {"type": f"{self._point}_result", **self._fields}, b"null"
            )
        else:
            self._publish_body("result", body, **model_and_usage(body))
        return result


def wrap(
    runtime: Runtime, function: Callable[..., Any], tool: str | None, translate: Translate | None
) -> Any:
    """Wraps `function` as a call to `tool`, or as a model call if `tool` is `None`."""
    if not runtime.is_on:
        return function
    signature = _signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not runtime.is_on:
            return function(*args, **kwargs)
        one = _Call(runtime, tool, _request(signature, args, kwargs), translate)
        wait_out(one.treatment.before())
        one.begin()
        with one.reporting_errors():
            result = function(*args, **kwargs)
        return one.end_async(result) if inspect.iscoroutine(result) else one.end(result)

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if not runtime.is_on:
            return await function(*args, **kwargs)
        one = _Call(runtime, tool, _request(signature, args, kwargs), translate)
        with one.reporting_errors():
            await await_out(one.treatment.before())
        one.begin()
        with one.reporting_errors():
            pending = function(*args, **kwargs)
        return await one.end_async(pending)

    return call_async if is_async(function) else call
