"""What kind of thing a body is when it is not JSON."""

import re
from typing import Literal

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f\x7f-\x84\x86-\x9f]")
_VARINT = re.compile(rb"[\x80-\xff]{0,9}[\x00-\x7f]")
_WITH_SCHEMA = re.compile(rb"\x00.{4}|Obj\x01|\xc3\x01", re.DOTALL)
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")
_FIXED_BYTES = {1: 8, 5: 4}


def kind_of(body: bytes) -> Literal["schema", "binary", "other"]:
    """`schema` is Avro or Protobuf, `other` is text or compressed, and the rest is `binary`."""
    try:
        is_text = not _CONTROL.search(body.decode())
    except UnicodeDecodeError:
        is_text = False
    if is_text:
        # Protobuf with only strings can look like text. Its first tag is a newline, which is rare
        # in text.
        return "schema" if body.strip() and body[:1] == b"\n" and _is_protobuf(body) else "other"
    if body.startswith(_COMPRESSED):
        return "other"
    return "schema" if _WITH_SCHEMA.match(body) or _is_protobuf(body) else "binary"


def _is_protobuf(body: bytes) -> bool:
    """Whether it is a run of whole fields in Protobuf's wire format."""
    at = 0
    while at < len(body):
        tag = _VARINT.match(body, at)
        if tag is None or _number(tag[0]) >> 3 == 0:
            return False
        wire_type = tag[0][0] & 7
        if wire_type in _FIXED_BYTES:
            at = tag.end() + _FIXED_BYTES[wire_type]
        elif wire_type in (0, 2) and (varint := _VARINT.match(body, tag.end())):
            at = varint.end() + (_number(varint[0]) if wire_type == 2 else 0)
        else:
            return False
    return at == len(body)


def _number(varint: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(varint))
