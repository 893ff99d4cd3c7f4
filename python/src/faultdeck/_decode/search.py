"""Finds the fields of a message that may play a role, and ranks them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from . import roles
from .roles import Field
from .value import Value, header_value

Headers = Sequence[tuple[str, str | bytes | None]]

MAX_CANDIDATES = 128
_MAX_DEPTH = 3


class Place(IntEnum):
    TOP = 0
    WRAPPER = 1
    HEADER = 2
    PAYLOAD = 3


@dataclass(eq=False)
class Candidate:
    role: str
    value: Value
    #: The field's name. Empty for a candidate that was added by a known format's own rules.
    name: str = ""
    place: Place = Place.TOP
    #: Lower is likelier.
    rank: tuple[int, int] = (0, 0)
    #: Business data uses this name too.
    is_doubtful: bool = False


class Search:
    def __init__(self, headers: Headers) -> None:
        self.candidates: list[Candidate] = []
        #: Values in the body that belong to the envelope, whether or not they play a role.
        self.wrappers: list[Value] = []
        for header, written in headers:
            name = roles.bare_header(header)
            field = roles.field(name)
            if field and field.role != "Payload" and (value := header_value(written)):
                self._add(field, name, value, Place.HEADER)

    def _add(self, field: Field, name: str, value: Value, place: Place) -> None:
        if len(self.candidates) < MAX_CANDIDATES:
            is_trace = (field.role, field.tier) == ("Conversation", roles.TRACE_TIER)
            tier = field.tier + (16 if is_trace else 8 * (place == Place.PAYLOAD))
            rank = (1 + tier * 4 + place, field.order)
            found = Candidate(field.role, value, name, place, rank, field.reach == "?")
            self.candidates.append(found)

    def walk(
        self,
        owner: Value,
        scope: str,
        place: Place,
        inside_payload: bool = True,
        parent: str = "",
        depth: int = 0,
    ) -> None:
        for key, value in owner.members:
            is_object = value.opens_with("{")
            wrapper = roles.wrapper(key) if is_object or value.written == "null" else None
            field = None if wrapper else _field_in(scope, parent, depth, key)
            if field:
                self._add(field, key, value, place)
            inner = wrapper if wrapper and (wrapper == "Usage" or scope != "Payload") else "Payload"
            if inner in ("Envelope", "Usage"):
                self.wrappers.append(value)
            # Do not look inside an object that already has a role: a sender's fields are not the
            # event's.
            is_spent = field is not None and field.role not in ("Payload", "State")
            is_wanted = inner != "Payload" or (inside_payload and not is_spent)
            if is_object and is_wanted and depth < _MAX_DEPTH:
                below = Place.PAYLOAD if inner == "Payload" else max(place, Place.WRAPPER)
                self.walk(value, inner, below, inside_payload, key, depth + 1)
        # A provider's response names its model beside its usage.
        if scope == "Payload" and owner.has("model", "usage") and (model := roles.field("model")):
            self._add(model, "model", owner.get("model"), Place.PAYLOAD)

    def any(self, test: Callable[[Candidate], bool]) -> bool:
        return any(map(test, self.candidates))

    def pass_over(self, is_business: Callable[[Candidate], bool]) -> None:
        self.candidates = [c for c in self.candidates if not is_business(c)]

    def vouch_for(self, place: Place, names: Sequence[str]) -> None:
        for candidate in self.candidates:
            if candidate.place == place and candidate.name in names:
                candidate.rank, candidate.is_doubtful = (0, 0), False

    def chosen(self) -> dict[str, Value]:
        """The likeliest value that each role can take."""
        best: dict[str, Value] = {}
        for candidate in sorted(self.candidates, key=lambda candidate: candidate.rank):
            if candidate.role not in best and candidate.value.fills(candidate.role):
                best[candidate.role] = candidate.value
        return best


def _field_in(scope: str, parent: str, depth: int, key: str) -> Field | None:
    """The role that `key` can play in an object of this kind."""
    field = roles.field(key)
    if scope == "Envelope":
        if field is None and "." in key:
            # A nested field that is written as one key, such as `usage.prompt_tokens`.
            outer, _, last = key.rpartition(".")
            field = _field_in(roles.wrapper(outer) or "Payload", outer, 1, last)
        fits = field and (field.role != "Payload" or depth == 0 or field.reach != "?")
    elif scope == "Context":
        field = roles.field(parent + key) or field
        fits = field and (field.reach != "?" or field.role == "Time")
    elif scope == "Usage":
        field = field or roles.field(key + "tokens") or roles.field("tokens" + key)
        fits = field and (field.role.endswith("Tokens") or field.role == "Model")
    else:
        fits = field and field.reach == "*"
    return field if fits else None
