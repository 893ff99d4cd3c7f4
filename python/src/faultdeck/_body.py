"""The formats in which a body can hold JSON.

All code that reads or edits a body unwraps and rewraps it here, so a new format needs changes only
in this file.
"""

from typing import Literal, NamedTuple

from . import _json

_MARK = "\ufeff".encode()
_SPACE = b" \t\n\r\f"
# A schema registry's frame: a zero byte, then the schema's id in four bytes.
_REGISTRY_FRAME_BYTES = 5


class Body(NamedTuple):
    """A body, split into its JSON and the bytes around that."""

    #: The JSON is the body itself, follows a schema registry's frame, or is inside a string.
    format: Literal["plain", "registry", "quoted"]
    #: Not validated as JSON yet, because each reader parses it anyway.
    json: bytes
    before: bytes
    after: bytes

    def close(self, json: bytes) -> bytes:
        """The body in the same format and the same frame, with `json` in place of its own."""
        if self.format == "quoted":
            json = _json.quoted(json.decode()).encode()
        return self.before + json + self.after


def open_body(body: bytes) -> Body | None:
    """`None` if `body` is in a format that cannot be read as JSON."""
    is_framed = len(body) >= _REGISTRY_FRAME_BYTES and body[0] == 0
    rest = body[_REGISTRY_FRAME_BYTES:] if is_framed else body
    while not is_framed and rest.startswith(_MARK):
        rest = rest[len(_MARK) :]
    rest = rest.lstrip(_SPACE)
    inside = rest.rstrip(_SPACE)
    around = body[: len(body) - len(rest)], rest[len(inside) :]
    if is_framed:
        is_object = inside.startswith(b"{") and inside.endswith(b"}")
        return Body("registry", inside, *around) if is_object else None
    if inside.startswith(b'"{') and inside.endswith(b'}"'):
        text = _json.document(inside)
        return None if text is None else Body("quoted", _json.plain(text).encode(), *around)
    return Body("plain", inside, *around)
