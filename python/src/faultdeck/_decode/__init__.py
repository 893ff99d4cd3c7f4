"""Decodes a message as the observer does, as far as an interceptor needs.

This is a port of `src/decode` without `--map`. `tests/vectors.json` checks that the two agree.
"""

import re
from itertools import accumulate

from .. import _json
from .._body import open_body
from . import envelope, foreign, roles, spans
from .envelope import Event
from .search import Headers, Place, Search
from .value import ABSENT, Value, header_value

__all__ = ["Event", "Headers", "events", "header_value", "payload_spans"]

_MAX_DEPTH = 100
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_NON_FINITE = re.compile(f"({_STRING})|NaN|-?Infinity")
_BRACKET = re.compile(_STRING + r"|([][{}])")
# The observer reads a byte that is not UTF-8 as Windows-1252.
_STRAY_BYTES = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)
}


def events(body: bytes, key: str | bytes | None, headers: Headers) -> list[Event]:
    root = _readable(body)
    if root is None:
        return _outside(foreign.kind_of(body), key, headers)
    # An id in the headers makes the message one event, whatever its body is.
    batch = None if Search(headers).any(lambda c: c.role == "Id") else _batch(root)
    if batch is None:
        return _outside("other", key, headers) if root.opens_with("[") else _read(root, headers)
    objects = [item for item in batch if item.opens_with("{")]
    if batch and not objects:
        return _outside(foreign.kind_of(body), key, headers)
    return [event for item in objects for event in _read(item, headers)]


def payload_spans(text: str, headers: Headers) -> list[slice]:
    """The spans of `text`, the JSON of a message, that are payload and not envelope, in order."""
    root, found = Value(text, _json.root(text)), []
    for item in _batch(root) or [root]:
        if item.opens_with("{") and not _is_too_deep(item.written):
            found += [span for event in _read(item, headers) for span in event.payload]
        else:
            found.append(item.span)
    return found


def _read(owner: Value, headers: Headers) -> list[Event]:
    found = spans.read(owner)
    return [envelope.read(owner, headers)] if found is None else found


def _readable(body: bytes) -> Value | None:
    """The JSON object or array in `body`. Like the observer, this tolerates NaN and bad UTF-8."""
    opened = open_body(body)
    if opened is None or not opened.json.startswith((b"{", b"[")):
        return None
    text = _json.document(opened.json)
    if text is None:
        repaired = opened.json.decode(errors="surrogateescape").translate(_STRAY_BYTES)
        text = _json.document(_NON_FINITE.sub(lambda it: it[1] or "null", repaired).encode())
    return None if text is None or _is_too_deep(text) else Value(text, _json.root(text))


def _is_too_deep(text: str) -> bool:
    if text.count("{") + text.count("[") <= _MAX_DEPTH:
        return False
    steps = (1 if bracket in "[{" else -1 for bracket in _BRACKET.findall(text) if bracket)
    return any(depth > _MAX_DEPTH for depth in accumulate(steps))


def _batch(root: Value) -> list[Value] | None:
    """The items of an array, or of an object such as `{"events": […]}` that only wraps one."""
    if root.opens_with("["):
        return root.items
    fields = (roles.field(key) for key, _ in root.members)
    if any(field and field.role not in ("Time", "Payload") for field in fields):
        return None
    for key, value in root.members:
        is_alone = len(root.members) == 1 and key in ("data", "items", "results")
        is_list = is_alone or key.lower() in ("events", "records")
        if is_list and value.items and value.items[0].opens_with("{"):
            return value.items
    return None


def _outside(kind: str, key: str | bytes | None, headers: Headers) -> list[Event]:
    """For a body that is not a JSON object: the event in the key and the headers, if any."""
    search = Search(headers)
    envelope.search_by_profile(ABSENT, headers, search)
    # Tracing adds a header to everything, so that alone does not make an event.
    if kind != "schema" and not search.any(
        lambda c: c.role in ("Id", "Agent", "Conversation") and c.name != "traceparent"
    ):
        return []
    if kind != "other" and (it := header_value(key)) and _json.document(it.written.encode()):
        search.walk(Value(it.source, it.span), "Context", Place.HEADER)
    return [envelope.event_of(search.chosen(), [])]
