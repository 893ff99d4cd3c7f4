"""Converts Python values to the bodies that faults work on, and back."""

import copy
import dataclasses
import json
from collections.abc import Iterator, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from . import _json
from ._engine import Strike
from ._rewrite import CONTENT_NAMES
from ._telemetry import fingerprint

_WRITTEN_NAMES = (*CONTENT_NAMES, "arguments")


def _fields(value: Any) -> dict[str, Any] | None:
    """The fields of a Pydantic model or a dataclass, or `None` for any other value."""
    if isinstance(value, type):
        return None
    if hasattr(type(value), "model_dump"):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _stand_in(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if (fields := _fields(value)) is not None:
        return fields
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | PurePath | UUID):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    # A fingerprint lets loop detection compare objects without revealing what they hold.
    return f"<{type(value).__name__} {fingerprint(repr(value).encode(errors='replace'))}>"


def encode(value: object) -> bytes | None:
    """`value` as a body. `None` if it cannot be encoded, or if reading would consume it."""
    if isinstance(value, bytes):
        return value
    try:
        if isinstance(value, str):
            return value.encode()
        is_data = isinstance(value, Mapping | list | tuple | int | float | None)
        if isinstance(value, Iterator) or not (is_data or _fields(value) is not None):
            return None
        text = json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=_stand_in)
        return text.encode()
    except Exception:
        return None


def rewritten(value: Any, strike: Strike) -> Any:
    """A copy of `value` as the fault leaves it, of the same type wherever it can be."""
    body = encode(value)
    if body is None:
        strike.live.count_undecodable()
        return value
    if strike.fault.kind == "malformed" and _fields(value) is not None:
        changed = _with_malformed_text(body.decode(), strike)
    else:
        changed = strike.rewrite(body)
    if changed == body:
        return value
    if isinstance(value, bytes):
        return changed
    if isinstance(value, str):
        return changed.decode()
    try:
        return _merged(value, json.loads(body), json.loads(changed))
    except Exception:
        return changed.decode()


def _with_malformed_text(text: str, strike: Strike) -> bytes:
    """Breaks the model's text inside a response, since an SDK's object is always well formed."""
    for _, place in _json.leaves(text, _json.root(text)):
        if (
            place.member.name in _WRITTEN_NAMES
            and place.value.startswith('"')
            and place.value != '""'
        ):
            content = strike.rewrite(_json.plain(place.value).encode())
            return place.replace(_json.quoted(content.decode())).encode()
    strike.live.count_undecodable()
    return text.encode()


def _merged(original: Any, before: Any, after: Any) -> Any:
    """`after`, reusing each part of `original` that the fault left alone."""
    if repr(before) == repr(after):
        return original
    if isinstance(before, list) and isinstance(after, list):
        if len(before) == len(after):
            items = list(map(_merged, original, before, after))
        else:
            gone = next((n for n, item in enumerate(after) if item != before[n]), len(after))
            whole = after == before[:gone] + before[gone + 1 :]
            items = [*original[:gone], *original[gone + 1 :]] if whole else after
        return tuple(items) if isinstance(original, tuple) else items
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return after
    fields = _fields(original)
    # JSON turns every key into a string, in the same order.
    parts = dict(zip(before, (original if fields is None else fields).items(), strict=True))
    merged = {}
    for name, value in after.items():
        key, part = parts.get(name, (name, None))
        merged[key] = _merged(part, before[name], value) if name in parts else value
    if fields is None:
        return merged
    # Set without validation, since a wrong type is the point. A deleted field becomes None.
    updates = dict.fromkeys(fields) | merged
    if hasattr(original, "model_copy"):
        changes = {k: v for k, v in updates.items() if k not in fields or v is not fields[k]}
        return original.model_copy(update=changes)
    clone = copy.copy(original)
    for name, value in updates.items():
        if name in fields:
            object.__setattr__(clone, name, value)
    return clone
