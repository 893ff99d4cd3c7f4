"""The names that decide which traffic a seed hits and which field it picks.

They never change, so that an experiment hits the same messages in every release. Everything else
that a fault knows of a message comes from `_decode` and its table of roles.
"""

from collections.abc import Sequence

from . import _json
from ._decode import Headers

IDS = ("id", "eventid", "messageid", "msgid")
TYPES = ("type", "eventtype", "messagetype", "kind")
TOOLS = ("tool", "toolname")
#: `drift` picks under the first of these that is present.
PAYLOADS = ("payload", "data")
#: Without one of those, it picks among all fields except these.
NEVER_PICKED = frozenset(
    ("id", "ts", "agent", "to", "type", "conversation", "parent_id", "seq", "idempotency_key")
)


def _folded(name: str) -> str:
    return name.replace("_", "").replace("-", "").lower() if name.isascii() else name


def top_of(text: str) -> dict[str, str]:
    """The members at the top of a document, for `field`."""
    members = reversed(_json.members(text, _json.root(text)))
    return {_folded(member.name): text[member.value] for member in members}


def field(names: Sequence[str], top: dict[str, str], headers: Headers) -> str | None:
    """The first of `names` at the body's top level, else in headers, ignoring case, `_` and `-`."""
    value = next((top[name] for name in names if name in top), "null")
    if value != "null":
        return _json.plain(value)
    named = {_folded(name.removeprefix("ce_")): v for name, v in reversed(headers)}
    found = next((named[name] for name in names if named.get(name) is not None), None)
    return found.decode(errors="replace") if isinstance(found, bytes) else found
