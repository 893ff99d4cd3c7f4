"""A value in a body or a header, and its text for a role."""

import re

from .. import _json

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
#: For each role, an object is represented by the first of these members that it has.
_STANDS_FOR = {
    **dict.fromkeys(("Agent", "To", "Tool", "Model"), ("name", "id", "type")),
    **dict.fromkeys(("Conversation", "Parent"), ("id",)),
    "Id": ("$oid",),
}
_MAX_COUNT = 2**64


class Value:
    """The part of `source` at `span`, which is valid JSON unless `is_plain`."""

    def __init__(self, source: str, span: slice, is_plain: bool = False) -> None:
        self.source, self.span, self.is_plain = source, span, is_plain
        self.written = source[span]
        self._members: list[tuple[str, Value]] | None = None
        self._by_key: dict[str, Value] | None = None

    def opens_with(self, *starts: str) -> bool:
        return not self.is_plain and self.written.startswith(starts)

    def _children(self) -> list[tuple[str, "Value"]]:
        if self._members is None:
            members = _json.members(self.source, self.span)
            self._members = [(it.name, Value(self.source, it.value)) for it in members]
        return self._members

    @property
    def members(self) -> list[tuple[str, "Value"]]:
        return self._children() if self.opens_with("{") else []

    @property
    def items(self) -> list["Value"]:
        return [item for _, item in self._children()] if self.opens_with("[") else []

    def _keyed(self) -> dict[str, "Value"]:
        """Of repeated keys, the observer takes the first."""
        if self._by_key is None:
            self._by_key = dict(reversed(self.members))
        return self._by_key

    def get(self, *keys: str) -> "Value":
        """The member under the first of `keys` that it has, else `ABSENT`."""
        keyed = self._keyed()
        return next((keyed[key] for key in keys if key in keyed), ABSENT)

    def get_any_case(self, key: str) -> "Value":
        return self.get(key, *(name for name, _ in self.members if name.lower() == key))

    def has(self, *keys: str) -> bool:
        return self._keyed().keys() >= set(keys)

    def _scalar(self) -> str | None:
        if self.is_plain:
            return self.written
        return _json.plain(self.written) if self.opens_with(*'"-0123456789') else None

    def text(self, role: str) -> str | None:
        if role == "To" and len(self.items) == 1:
            return self.items[0].text(role)
        text = self._scalar()
        for key in _STANDS_FOR.get(role, ()):
            text = self.get_any_case(key)._scalar() if text is None else text
        return (text or "").strip(" \t\n\r\f") or None

    def fills(self, role: str) -> bool:
        if role == "Payload":
            return self.written != "null"
        text = self.text(role)
        if text is None or not (role == "Seq" or role.endswith("Tokens")):
            return text is not None
        try:
            return 0 <= float(text) < _MAX_COUNT and float(text).is_integer()
        except ValueError:
            return False


ABSENT = Value("", slice(0, 0))


def header_value(value: str | bytes | None) -> Value | None:
    """Some clients, such as Spring's, write each header as JSON."""
    try:
        text = value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return None
    if text is None or _CONTROL.search(text):
        return None
    is_quoted = len(text) > 1 and text[0] == text[-1] == '"'
    return Value(text, slice(0, len(text)), is_plain=not is_quoted)
