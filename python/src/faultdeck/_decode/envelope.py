"""Reads one object as an event, with special rules for known formats such as CloudEvents."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from . import business, roles
from .search import MAX_CANDIDATES, Candidate, Headers, Place, Search
from .value import ABSENT, Value

_NATIVE = (
    *("id", "ts", "agent", "to", "type", "tool", "conversation", "parent_id", "seq"),
    *("idempotency_key", "effect", "state", "model", "usage", "payload"),
)
_A2A_WRAPPERS = (
    *("params", "result", "message", "task", "status"),
    *("statusUpdate", "artifactUpdate", "artifact"),
)
_A2A_ROLES = {
    "messageId": "Id",
    "contextId": "Conversation",
    "timestamp": "Time",
    "role": "Agent",
    "state": "State",
    "kind": "Type",
    "method": "Type",
    "parts": "Payload",
}
_LAST_RESORT = (255, 0)
_TRACEPARENT = re.compile(r"..-(.{32})-.{16}-..")


class Event(NamedTuple):
    """As much of an event as an interceptor needs."""

    id: str | None
    type: str | None
    tool: str | None
    conversation: str | None
    #: The spans of the body that are payload and not envelope.
    payload: list[slice]


def event_of(chosen: dict[str, Value], payload: list[slice]) -> Event:
    own_id, kind, tool, conversation = (
        chosen.get(role, ABSENT).text(role) for role in ("Id", "Type", "Tool", "Conversation")
    )
    # Only the trace's id stays the same from hop to hop.
    if traceparent := _TRACEPARENT.fullmatch(conversation or ""):
        conversation = traceparent[1]
    return Event(own_id, kind, tool, conversation, payload)


def read(owner: Value, headers: Headers) -> Event:
    search = Search(headers)
    profile = search_by_profile(owner, headers, search)
    if profile != "native":
        business.pass_over_by_value(search)
    if profile == "other":
        business.pass_over_in_unknown(search, owner)
    chosen = search.chosen()
    if "Payload" in chosen:
        return event_of(chosen, [chosen["Payload"].span])
    if profile in ("cloud", "cloud binary"):
        return event_of(chosen, [] if profile == "cloud" else [owner.span])
    cuts = [*search.wrappers[:MAX_CANDIDATES], *chosen.values()]
    cuts += (c.value for c in search.candidates if c.role == "Time" or _is_sure(c))
    starts = {cut.span.start for cut in cuts if cut.source is owner.source}
    return event_of(chosen, list(_without(owner, starts)))


def _is_sure(candidate: Candidate) -> bool:
    return bool(candidate.name) and not candidate.is_doubtful


def _without(owner: Value, cuts: set[int]) -> Iterator[slice]:
    for _, value in owner.members:
        if value.span.start in cuts:
            continue
        if value.members and any(value.span.start < cut < value.span.stop for cut in cuts):
            yield from _without(value, cuts)
        else:
            yield value.span


def search_by_profile(owner: Value, headers: Headers, search: Search) -> str:
    """Detects the format of `owner`, adds its candidates to `search`, and returns its name."""
    attributes = ((roles.cloud_attribute(name) or "").lower() for name, _ in headers)
    if owner.has("specversion"):
        search.walk(owner, "Envelope", Place.TOP)
        _cloud_event(search, Place.TOP)
        return "cloud"
    if any(name in ("specversion", "id") for name in attributes):
        search.walk(owner, "Payload", Place.PAYLOAD)
        _cloud_event(search, Place.HEADER)
        return "cloud binary"
    is_native = _is_native(owner)
    if is_native or owner.has("agent"):
        search.walk(owner, "Envelope", Place.TOP, inside_payload=not is_native)
        # If there is an `event_id`, then `id` identifies something else.
        has_event_id = owner.has("event_id") or owner.has("eventId")
        search.vouch_for(Place.TOP, [it for it in _NATIVE if not (has_event_id and it == "id")])
        return "native" if is_native else "native and more"
    if owner.has("models_usage"):
        for call in owner.get_any_case("content").items[:1]:
            search.candidates.append(Candidate("Tool", call.get_any_case("name")))
        search.walk(owner, "Envelope", Place.TOP)
        search.vouch_for(Place.TOP, ["source"])
        return "autogen"
    if _is_a2a(owner):
        _a2a(owner, search)
        return "a2a"
    search.walk(owner, "Envelope", Place.TOP)
    return "other"


def _is_native(owner: Value) -> bool:
    keys = {key for key, _ in owner.members}
    # An `id` and a `state` alone may as well be an order's.
    may_be_order = "state" in keys and not keys & {"agent", "conversation", "payload"}
    return bool(keys) and keys.issubset(_NATIVE) and not may_be_order


def _cloud_event(search: Search, attributes: Place) -> None:
    search.pass_over(lambda candidate: candidate.name == "sequence")
    search.vouch_for(attributes, ("id", "time", "type", "data"))


def _is_a2a(owner: Value) -> bool:
    is_update = owner.has("artifact") or owner.get("status").opens_with("{")
    if owner.has("parts", "messageId") or (owner.has("contextId") and is_update):
        return True
    only_wraps = owner.has("jsonrpc") or owner.has("configuration") or len(owner.members) == 1
    return only_wraps and any(_is_a2a(it) for key, it in owner.members if key in _A2A_WRAPPERS)


def _a2a(owner: Value, search: Search) -> None:
    """Adds A2A's fields. Request and task ids repeat across events, so neither is the event id."""
    for key, value in owner.members:
        if role := _A2A_ROLES.get(key):
            # `role` says only `user` or `agent`, so any real name is better.
            rank = _LAST_RESORT if role == "Agent" else (0, 0)
            search.candidates.append(Candidate(role, value, rank=rank))
        elif key == "metadata":
            search.walk(value, "Context", Place.WRAPPER)
        elif key in _A2A_WRAPPERS:
            _a2a(value, search)
    if owner.has("jsonrpc") or owner.has("contextId"):
        search.wrappers += (owner.get("id"), owner.get("jsonrpc"))
