"""Whether a fault's selectors match a message or a call."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from . import _decode, _json, _pinned
from ._body import Body, open_body
from ._decode import Event, Headers, header_value
from ._fault import Fault, glob_matches


@dataclass
class Traffic:
    """A message or a call, as selectors see it. A call has no topic; its body is the request."""

    point: str
    body: bytes
    topic: str | None = None
    headers: Headers = ()
    #: `PARTITION@OFFSET` of a consumed message.
    position: str | None = None
    tool: str | None = None
    call_id: str | None = None
    key: str | bytes | None = None
    call_conversation: str | None = None

    @cached_property
    def identity(self) -> str | None:
        """The identity that the dice are rolled with. Reports use `hit_name` instead."""
        if self.topic is None:
            return self.call_id
        own = self._pinned(_pinned.IDS)
        return self._place if own is None else own

    @cached_property
    def conversation(self) -> str:
        """The conversation's name. For a message, what the observer would find, or else its key.

        All traffic that has no conversation shares the empty name.
        """
        if self.topic is None:
            return str(self.call_conversation or "")
        if len(self._events) == 1 and (named := self._events[0].conversation):
            return named
        if not isinstance(self.key, str | bytes):
            return ""
        if (key := header_value(self.key)) and (text := key.text("Conversation")):
            return text
        return self.key.hex() if isinstance(self.key, bytes) else self.key

    @property
    def hit_name(self) -> str | None:
        """The observer's name for a message: its event's id, or else its topic and position.

        A batch is named by its position if it has one, because that covers all of its events.
        """
        if self._place and len(self._events) > 1:
            return self._place
        return next((event.id for event in self._events if event.id), self._place)

    @property
    def receipt_names(self) -> list[str]:
        """The name of each event in a message."""
        names = [event.id for event in self._events]
        if not any(names):
            # With `--map`, the observer may use an `id` that looks like business data, so send
            # both.
            names = [self._pinned(_pinned.IDS), self._place]
        elif not all(names):
            names.append(self._place)
        return [name for name in names if name is not None]

    @property
    def _place(self) -> str | None:
        return f"{self.topic} {self.position}" if self.position else None

    @cached_property
    def _events(self) -> list[Event]:
        # A client may allow headers of any type, and a failure to decode must not affect the
        # message.
        with suppress(TypeError, ValueError, RecursionError):
            if self.topic is not None:
                return _decode.events(self.body, self.key, self.headers)
        return []

    @cached_property
    def _opened(self) -> Body | None:
        return open_body(self.body)

    @cached_property
    def _document(self) -> str | None:
        return None if self._opened is None else _json.document(self._opened.json)

    @cached_property
    def _top(self) -> dict[str, str]:
        """The top-level members, for plain JSON only.

        Other formats are left out, so that adding one never changes which messages a seed hits.
        """
        is_plain = self._opened is not None and self._opened.format == "plain"
        return _pinned.top_of(self._document or "") if is_plain else {}

    def _pinned(self, names: tuple[str, ...]) -> str | None:
        return _pinned.field(names, self._top, self.headers)

    def _label(self, names: tuple[str, ...], role: Callable[[Event], str | None]) -> str | None:
        """The first of the pinned `names`, else what the observer finds for `role`."""
        label = self._pinned(names)
        return role(self._events[0]) if label is None and len(self._events) == 1 else label

    def _value(self, path: str) -> str | None:
        """The value at a `--where` path. A body member named `@key` wins over the message's key."""
        if self._document is not None and (place := _json.find(self._document, path)):
            return place.value
        if path == "@topic":
            return self.topic
        values = [self.key] if path == "@key" else []
        if path.startswith("header:"):
            wanted = path.removeprefix("header:").lower()
            values = [value for name, value in self.headers if name.lower() == wanted]
        return next((it.written for it in map(header_value, values) if it), None)

    def _all_hold(self, fault: Fault, on_body: bool) -> bool:
        def holds(path: str, wanted: str) -> bool:
            value = self._value(path)
            return value is not None and _json.plain(value) in (wanted, _json.plain(wanted))

        return all(holds(*it) for it in fault.where if _is_on_body(it[0]) == on_body)

    def _has_labels(self, fault: Fault) -> bool:
        if fault.tool is not None:
            tool = self.tool or self._label(_pinned.TOOLS, lambda event: event.tool)
            if not _fits(fault.tool, tool):
                return False
        if self.topic is None:
            return _fits(fault.type, f"{self.point}_call")
        return fault.type is None or _fits(
            fault.type, self._label(_pinned.TYPES, lambda event: event.type)
        )

    def selection(self, fault: Fault) -> Literal["selected", "passed", "undecodable"]:
        """Applies every selector except the agent, which is checked when the fault is armed."""
        if not fault.works_at(self.point) or not _fits(fault.topic, self.topic):
            return "passed"
        if fault.conversation is not None and not _fits(fault.conversation, self.conversation):
            return "passed"
        if not self._all_hold(fault, on_body=False):
            return "passed"
        labelled = self._has_labels(fault)
        if labelled and self._all_hold(fault, on_body=True):
            return "selected"
        if (labelled or self.topic is not None) and self._document is None:
            return "undecodable"
        return "passed"


def _is_on_body(path: str) -> bool:
    return path not in ("@key", "@topic") and not path.startswith("header:")


def _fits(glob: str | None, value: str | None) -> bool:
    return glob is None or (value is not None and glob_matches(glob, value))
