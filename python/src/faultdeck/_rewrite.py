"""The faults that change a body."""

import math

from . import _json
from ._body import open_body
from ._decode import Headers
from ._dice import Dice
from ._drift import drift
from ._fault import MALFORMED_MODES, Fault

#: Where model providers and tools put their text.
CONTENT_NAMES = ("content", "text", "output_text", "result")
_DEFAULT_BLOAT = 10.0
_MAX_MESSAGE_BYTES = 16 << 20
_MAX_COUNT = 2**64 - 1


class UndecodableError(Exception):
    """The fault has to read the body, and cannot."""


def rewrite(fault: Fault, body: bytes, dice: Dice, headers: Headers | None = None) -> bytes | None:
    """`None` if the body has nothing for this fault to change, such as the named field.

    A message has `headers`, even if empty. The answer to a call has none, and no envelope either.
    """
    opened = open_body(body)
    if fault.kind in ("malformed", "token-bloat"):
        # These two work on any text, so they only need to skip a schema registry's frame.
        if opened is None or opened.format != "registry":
            return _rewrite_text(fault, body, dice)
        changed = _rewrite_text(fault, opened.json, dice)
        return None if changed is None else opened.close(changed)
    if opened is None or (text := _json.document(opened.json)) is None:
        raise UndecodableError
    if fault.field is not None and fault.value is not None:
        edited = _json.put(text, fault.field, fault.value)
    else:
        edited = drift(fault, text, dice, headers)
    return None if edited is None else opened.close(edited.encode())


def _rewrite_text(fault: Fault, body: bytes, dice: Dice) -> bytes | None:
    if fault.kind == "malformed":
        return _malformed(fault.mode or dice.pick_mode(MALFORMED_MODES), body)
    return _bloated(body, fault.factor or _DEFAULT_BLOAT)


def _text(body: bytes) -> str | None:
    try:
        return body.decode()
    except UnicodeDecodeError:
        return None


def _malformed(mode: str, body: bytes) -> bytes:
    if mode == "fence":
        return b"```json\n" + body + b"\n```"
    if mode == "prose":
        return b"Here is the JSON that you asked for:\n\n" + body + b"\n\nAnything else?"
    if mode == "empty":
        return b""
    cut = body[: len(body) * 2 // 3]
    if _text(body) is not None:
        cut = cut.decode(errors="ignore").encode()
    # A truncated number is still valid JSON, so add a comma to break it.
    return cut if _json.document(cut) is None else cut + b","


def _bloated(body: bytes, factor: float) -> bytes | None:
    text_factor = max(1.0, min(factor, _MAX_MESSAGE_BYTES / max(1, len(body))))
    text = _text(body)
    if text is None:
        raise UndecodableError
    if _json.document(body) is None:
        return _repeated(text, text_factor).encode()
    leaves = _json.leaves(text, _json.root(text))
    strings = [(path, place) for path, place in leaves if place.value.startswith('"')]
    content = {path for path, place in strings if place.member.name in CONTENT_NAMES}
    if strings and not content:
        content = {max(reversed(strings), key=lambda leaf: len(leaf[1].value.encode()))[0]}

    pieces, copied = [], 0
    for path, place in leaves:
        value = place.value
        if _is_token_count(path.lower(), value):
            value = str(min(_rounded(int(value) * float(factor)), _MAX_COUNT))
        elif path in content and value.startswith('"'):
            value = _json.quoted(_repeated(_json.plain(value), text_factor))
        pieces += [text[copied : place.member.value.start], value]
        copied = place.member.value.stop
    bloated = "".join(pieces) + text[copied:]
    return None if bloated == text else bloated.encode()


def _is_token_count(path: str, value: str) -> bool:
    is_count = value.isdigit() and len(value) <= 20 and int(value) <= _MAX_COUNT
    return is_count and "usage" in path and "token" in path


def _rounded(number: float) -> int:
    """Halves go up, where `round` would go to the even number."""
    return math.floor(number) + (number % 1 >= 0.5)


def _repeated(text: str, factor: float) -> str:
    return (text * math.ceil(factor))[: _rounded(len(text) * factor)]
