"""The interceptor that a Python agent embeds."""

import functools
import hashlib
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar, overload

from . import _calls
from ._calls import Translate
from ._local import LocalFaults
from ._runtime import Runtime
from ._settings import Settings, allowed_kinds, checked_namespace, variable
from ._signature import Verifier
from ._telemetry import timestamp
from ._transport import connector
from ._values import encode

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


class ChaosInterceptor(LocalFaults):
    """Applies faults to one agent's calls and messages.

    The first three arguments govern `intercept_tool_call`, and need no bus. With an `agent` and a
    bus it also obeys what operators arm. It connects in the background, and while nothing is
    armed or the bus cannot be reached, traffic passes unchanged.

    Args:
        agent: The name that `--agent` selects.
        bus: Such as `kafka://localhost:9092`; else `FAULTDECK_CONTROL_BUS` or `FAULTDECK_BUS`.
        client_settings: For the bus's client, by librdkafka's names or by aiokafka's.
        namespace: The prefix of the control topics; else `FAULTDECK_NAMESPACE` or `faultdeck`.
        secret: Obey only commands that are signed with it; else `FAULTDECK_SECRET`.
        allow: Refuse every kind of fault but these. `"*"`, the default, is all but `crash`.
        publish_bodies: Publish requests, responses and changes as text, not as fingerprints.
        send_receipts: Report the id of each consumed message.
        on_crash: What a `crash` fault calls instead of ending the process.

    Raises:
        ValueError: If a setting is not valid.
        ImportError: If there is a bus, but no client for it.
    """

    def __init__(
        self,
        latency_probability: float = 0.0,
        latency_ms: float = 0,
        semantic_drift_probability: float = 0.0,
        *,
        agent: str | None = None,
        bus: str | None = None,
        client_settings: Mapping[str, Any] | None = None,
        namespace: str | None = None,
        secret: str | None = None,
        allow: Iterable[str] | None = None,
        publish_bodies: bool = False,
        send_receipts: bool = False,
        on_crash: Callable[[], object] | None = None,
    ) -> None:
        super().__init__(latency_probability, latency_ms, semantic_drift_probability)
        if bus and not agent:
            raise ValueError("a bus needs `agent`, the name that `--agent` selects")
        if agent and bus is None:
            bus = variable("CONTROL_BUS") or variable("BUS")
        namespace = checked_namespace(namespace)
        secret = variable("SECRET") if secret is None else secret
        settings = Settings(
            agent=agent or "agent",
            connect=connector(bus, client_settings or {}) if bus else None,
            namespace=namespace,
            verifier=None if secret is None else Verifier(secret, namespace),
            kinds=allowed_kinds(allow),
            publishes_bodies=publish_bodies,
            sends_receipts=send_receipts,
            on_crash=on_crash,
        )
        self._runtime = Runtime(settings)

    def intercept_tool_call(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Delays, calls `fn`, and lets its result drift, each by its probability.

        An exception becomes `{"status": "error", "message": ...}`. Await it if `fn` is async.
        """
        perform = functools.partial(self.tool(fn), *args, **kwargs)
        return self._call_async(perform) if _calls.is_async(fn) else self._call(perform)

    @overload
    def tool(
        self, fn: Callable[P, R], /, *, name: str | None = None, error: Translate | None = None
    ) -> Callable[P, R]: ...

    @overload
    def tool(
        self, /, *, name: str | None = None, error: Translate | None = None
    ) -> Callable[[F], F]: ...

    def tool(
        self,
        fn: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        error: Translate | None = None,
    ) -> Any:
        """Decorates a tool, sync or async, keeping its signature and docstring.

        `--tool` selects it by `name`, or by the function's. `error` turns an `InjectedError` into
        the exception that the real tool would raise.
        """
        if fn is None:
            return functools.partial(self.tool, name=name, error=error)
        if not callable(fn):
            raise TypeError("`tool` takes a function; put it below a framework's own decorator")
        return _calls.wrap(self._runtime, fn, name or _calls.name_of(fn), error)

    def llm(self, fn: F, /, *, error: Translate | None = None) -> F:
        """Wraps a function that calls a model, such as `client.chat.completions.create`."""
        wrapped: F = _calls.wrap(self._runtime, fn, None, error)
        return wrapped

    @contextmanager
    def context(self, *, conversation: str | None = None, id: str | None = None) -> Iterator[None]:
        """Names the `conversation` of the calls inside, which loop detection needs.

        `id` identifies the work, for example by the id of the event being handled, so that a seed
        hits the same calls in a retry or another run. Without it, the hits depend on call order.
        """
        given = zip((conversation, id), _calls.context.get(), strict=True)
        conversation, id = (outer if inner is None else str(inner) for inner, outer in given)
        token = _calls.context.set((conversation, id))
        try:
            yield
        finally:
            _calls.context.reset(token)

    def event(
        self, step: str, payload: object, *, parent: Mapping[str, Any] | None = None, **fields: Any
    ) -> dict[str, Any]:
        """An event in the native envelope, with `fields` such as `to`, `type` and `effect`.

        Its idempotency key is the same whenever this agent does this `step` for this `parent`.
        """
        agent, event_id = self._runtime.settings.agent, str(fields.get("id") or uuid.uuid4())
        parent = parent or {}
        parent_id = fields.get("parent_id") or parent.get("id")
        key = f"{event_id if parent_id is None else parent_id}{agent}{step}"
        event = {
            "id": event_id,
            "ts": timestamp(),
            "agent": agent,
            "type": "message",
            "conversation": parent.get("conversation") or _calls.context.get()[0] or event_id,
            "parent_id": parent_id,
            "idempotency_key": hashlib.sha256(key.encode()).hexdigest(),
            **fields,
        }
        return {name: v for name, v in event.items() if v is not None} | {"payload": payload}

    def emit(
        self, step: str, payload: object, *, parent: Mapping[str, Any] | None = None, **fields: Any
    ) -> dict[str, Any]:
        """Like `event`, but also queues the event and its payload for the events topic."""
        event = self.event(step, payload, parent=parent, **fields)
        if self._runtime.is_on:
            self._runtime.start()
            self._runtime.telemetry.add_event(event.get("conversation"), encode(event))
        return event

    def wait_ready(self, timeout: float = 10.0) -> None:
        """Waits until the armed faults are known, or raises `ConnectionError` with the cause."""
        self._runtime.wait_ready(timeout)

    def close(self) -> None:
        """Ends the faults, reports their final counts and disconnects, as exiting also does."""
        self._runtime.close()

    def __enter__(self) -> "ChaosInterceptor":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
