"""Whether a fault's selectors match a message or a call."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from . import _json
from ._fault import Fault, glob_matches

_ID_NAMES = ("id", "eventid", "messageid", "msgid")
_TYPE_NAMES = ("type", "eventtype", "messagetype", "kind")
_TOOL_NAMES = ("tool", "toolname")


def _folded(name: str) -> str:
    return name.replace("_", "").replace("-", "").lower() if name.isascii() else name


@dataclass
class Traffic:
    """A message or a call, as selectors see it. A call has no topic; its body is the request."""

    point: str
    body: bytes
    topic: str | None = None
    headers: Sequence[tuple[str, str | bytes | None]] = ()
    #: `PARTITION@OFFSET` of a consumed message.
    position: str | None = None
    tool: str | None = None
    call_id: str | None = None

    @cached_property
    def identity(self) -> str | None:
        if self.topic is None:
            return self.call_id
        own = self._field(_ID_NAMES)
        return f"{self.topic} {self.position}" if own is None and self.position else own

    @cached_property
    def _document(self) -> str | None:
        return _json.document(self.body)

    @cached_property
    def _top(self) -> dict[str, str]:
        text = self._document or ""
        members = reversed(_json.members(text, _json.root(text)))
        return {_folded(member.name): text[member.value] for member in members}

    def _field(self, names: Sequence[str]) -> str | None:
        """The first of `names` at the top of the body, else in the headers, however spelt."""
        value = next((self._top[name] for name in names if name in self._top), "null")
        if value != "null":
            return _json.plain(value)
        headers = {_folded(name.removeprefix("ce_")): v for name, v in reversed(self.headers)}
        found = next((headers[name] for name in names if headers.get(name) is not None), None)
        return found.decode(errors="replace") if isinstance(found, bytes) else found

    def _holds(self, path: str, wanted: str) -> bool:
        place = None if self._document is None else _json.find(self._document, path)
        return place is not None and _json.plain(place.value) in (wanted, _json.plain(wanted))

    def _has_labels(self, fault: Fault) -> bool:
        if fault.tool is not None and not _fits(fault.tool, self.tool or self._field(_TOOL_NAMES)):
            return False
        if self.topic is None:
            return _fits(fault.type, f"{self.point}_call")
        return fault.type is None or _fits(fault.type, self._field(_TYPE_NAMES))

    def selection(self, fault: Fault) -> Literal["selected", "passed", "undecodable"]:
        """By every selector but the agent, which is settled when the fault is armed."""
        if not fault.works_at(self.point) or not _fits(fault.topic, self.topic):
            return "passed"
        labelled = self._has_labels(fault)
        if labelled and all(self._holds(path, value) for path, value in fault.where):
            return "selected"
        if (labelled or self.topic is not None) and self._document is None:
            return "undecodable"
        return "passed"


def _fits(glob: str | None, value: str | None) -> bool:
    return glob is None or (value is not None and glob_matches(glob, value))
