"""Finds and edits values in JSON text by splicing, so that every other byte stays as it was."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, NoReturn

_MAX_DEPTH = 32
_MAX_LEAVES = 10_000
_SPACE = " \t\n\r\f"
_NEEDS_NO_PARSING = re.compile(r'"[^"\\\x00-\x1f]*"')
_SEPARATORS = re.compile(r"[ \t\n\r,:]*")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


# Used only to find where a value ends. Numbers stay text, so any size is accepted.
_SCANNER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=_refuse)


class Member(NamedTuple):
    """A member of an object, or an element of an array with its index for a name."""

    name: str
    key: slice | None
    value: slice

    @property
    def start(self) -> int:
        return int((self.key or self.value).start)


class Place(NamedTuple):
    """A member among its siblings."""

    text: str
    siblings: list[Member]
    position: int

    @property
    def member(self) -> Member:
        return self.siblings[self.position]

    @property
    def value(self) -> str:
        return self.text[self.member.value]

    def replace(self, value: str) -> str:
        return splice(self.text, self.member.value, value)

    def delete(self) -> str:
        """Removes the member together with one comma."""
        start, stop = self.member.start, self.member.value.stop
        if self.position + 1 < len(self.siblings):
            stop = self.siblings[self.position + 1].start
        elif self.position > 0:
            start = self.siblings[self.position - 1].value.stop
        return splice(self.text, slice(start, stop), "")

    def rename(self, name: str) -> str | None:
        if self.member.key is None or any(other.name == name for other in self.siblings):
            return None
        return splice(self.text, self.member.key, quoted(name))


def document(body: bytes) -> str | None:
    """`body` as text, if it is valid JSON."""
    try:
        text = body.decode()
        _SCANNER.decode(text[root(text)])
    except (ValueError, RecursionError):
        return None
    return text


def root(text: str) -> slice:
    start = len(text) - len(text.lstrip("\ufeff").lstrip(_SPACE))
    return slice(start, len(text.rstrip(_SPACE)))


def _inner_spans(text: str, span: slice) -> Iterator[slice]:
    at = span.start + 1
    while (gap := _SEPARATORS.match(text, at)) and gap.end() < span.stop - 1:
        at = _SCANNER.raw_decode(text, gap.end())[1]
        yield slice(gap.end(), at)


def members(text: str, span: slice) -> list[Member]:
    """The members of the object or array at `span` of a valid document. Empty for a scalar."""
    spans = _inner_spans(text, span)
    if text.startswith("{", span.start):
        return [Member(plain(text[key]), key, next(spans)) for key in spans]
    if text.startswith("[", span.start):
        return [Member(str(index), None, value) for index, value in enumerate(spans)]
    return []


def plain(value: str) -> str:
    """A string without its quotes and escapes; any other value as written."""
    if not value.lstrip().startswith('"'):
        return value
    if _NEEDS_NO_PARSING.fullmatch(value):
        return value[1:-1]
    try:
        # Encoding fails on half of a surrogate pair, which is not text.
        return str(json.loads(value)).encode().decode()
    except ValueError:
        return value


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def splice(text: str, span: slice, replacement: str) -> str:
    return text[: span.start] + replacement + text[span.stop :]


def _walk(text: str, path: str) -> tuple[Place | None, str]:
    """Follows `path` as far as it exists: the last place reached, and the rest of the path."""
    place: Place | None = None
    while path:
        siblings = members(text, place.member.value if place else root(text))
        # A name may itself hold dots, as in `gen_ai.usage`. Of repeated names, the last counts.
        fitting = [
            (len(member.name), position)
            for position, member in enumerate(siblings)
            if path == member.name or path.startswith(member.name + ".")
        ]
        if not fitting:
            break
        length, position = max(fitting)
        place, path = Place(text, siblings, position), path[length + 1 :]
    return place, path


def _dotted(path: str) -> str:
    """Turns the spellings of jq and JSONPath, such as `$.items[0].sku`, into `items.0.sku`."""
    path = path[1:] if path.startswith(("$.", "$[")) else path
    path = path.removeprefix(".").replace("[]", "").removeprefix("[")
    return path.replace("[", ".").replace("]", "")


def _follow(text: str, path: str) -> tuple[Place | None, str]:
    """Walks `path` as it is written or as it is dotted, whichever has fewer parts missing."""
    written, dotted = _walk(text, path), _dotted(path)
    if not written[1] or dotted in (path, ""):
        return written
    return min(_walk(text, dotted), written, key=lambda it: it[1].count(".") + bool(it[1]))


def find(text: str, path: str) -> Place | None:
    place, rest = _follow(text, path)
    return None if rest else place


def put(text: str, path: str, value: str) -> str | None:
    """Sets `path`, adding the objects that lead to it. `None` if something else is in the way."""
    place, rest = _follow(text, path)
    span = place.member.value if place else root(text)
    if not rest:
        return splice(text, span, value)
    if not text.startswith("{", span.start):
        return None
    comma = "," if text[span][1:-1].strip() else ""
    for name in reversed(rest.split(".")):
        value = f"{{{quoted(name)}:{value}}}"
    return splice(text, slice(span.stop - 1, span.stop), comma + value[1:])


def leaves(text: str, span: slice) -> list[tuple[str, Place]]:
    """Every scalar under the value at `span` with its dotted path, in document order."""

    def under(span: slice, prefix: str, depth: int) -> Iterator[tuple[str, Place]]:
        siblings = members(text, span)
        for position, member in enumerate(siblings):
            if text[member.value.start] not in "{[":
                yield prefix + member.name, Place(text, siblings, position)
            elif depth < _MAX_DEPTH:
                yield from under(member.value, f"{prefix}{member.name}.", depth + 1)

    return list(islice(under(span, "", 0), _MAX_LEAVES))
