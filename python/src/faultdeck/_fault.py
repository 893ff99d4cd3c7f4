"""The kinds of fault, and a fault's definition as an `arm` message gives it."""

import fnmatch
import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _json

MAX_DURATION_MS = 24 * 3600 * 1000
POINTS = ("publish", "consume", "llm", "tool")
MALFORMED_MODES = ("broken", "fence", "prose", "empty")


class Kind(NamedTuple):
    points: tuple[str, ...]
    settings: tuple[str, ...] = ()


KINDS = {
    "latency": Kind(POINTS, ("delay_ms", "jitter_ms", "factor")),
    "drift": Kind(POINTS, ("field", "mode")),
    "set": Kind(POINTS, ("field", "value")),
    "malformed": Kind(POINTS, ("mode",)),
    "drop": Kind(("publish", "consume")),
    "duplicate": Kind(("publish", "consume"), ("copies",)),
    "reorder": Kind(("publish", "consume"), ("window",)),
    "error": Kind(("publish", "llm", "tool"), ("status",)),
    "token-bloat": Kind(("llm", "tool"), ("factor",)),
    "lost-ack": Kind(("publish", "tool")),
    "hang": Kind(("llm", "tool")),
    "crash": Kind(("consume",), ("mode",)),
}
_COMMON = (
    *("kind", "agent", "on", "topic", "tool", "type", "where"),
    *("conversation", "nth", "times", "rate", "seed"),
)
_MAX_COUNT = 2**32 - 1
_NTH = re.compile(r"\s*([0-9]{1,10})\s*(?:-\s*([0-9]{1,10})\s*)?")
_CHOICES = {
    ("drift", "mode"): ("string", "label", "corrupt", "delete", "rename", "null", "scale"),
    ("malformed", "mode"): MALFORMED_MODES,
    ("crash", "mode"): ("redeliver", "disconnect"),
    ("error", "status"): ("429", "500", "503", "529", "context"),
}
_RANGES = {
    "rate": (0, 1),
    "factor": (1, 1000),
    "seed": (0, 2**64 - 1),
    "delay_ms": (0, MAX_DURATION_MS),
    "jitter_ms": (0, MAX_DURATION_MS),
    "times": (1, _MAX_COUNT),
    "copies": (1, 100),
    "window": (1, 1000),
}


def kind_named(given: str) -> str:
    name = given.lower().replace("_", "-")
    if name not in KINDS:
        raise ValueError(f"`{given}` is not among the kinds that it has: {', '.join(KINDS)}")
    return name


def glob_matches(glob: str, text: str) -> bool:
    """Only `*` and `?` are special."""
    return fnmatch.fnmatchcase(text, glob.replace("[", "[[]"))


@dataclass(frozen=True)
class Fault:
    kind: str
    #: The kind as the operator spelt it. The dice hash this, and not the normalised `kind`.
    spelling: str
    agent: str | None = None
    on: str | None = None
    topic: str | None = None
    tool: str | None = None
    type: str | None = None
    where: tuple[tuple[str, str], ...] = ()
    conversation: str | None = None
    #: The numbers of the matches that it hits within each conversation, from 1.
    nth: range | None = None
    times: int | None = None
    rate: float = 1.0
    seed: int = 0
    delay_ms: int | None = None
    jitter_ms: int = 0
    factor: float | None = None
    field: str | None = None
    mode: str | None = None
    #: JSON text, so that no number is ever rounded.
    value: str | None = None
    copies: int = 1
    window: int = 3
    status: str = "500"

    def works_at(self, point: str) -> bool:
        if point not in KINDS[self.kind].points or self.on not in (None, point):
            return False
        if point in ("llm", "tool") and self.topic is not None:
            return False
        return point != "llm" or self.tool is None


def parse_fault(text: str) -> Fault:
    """Parses a fault. Raises `ValueError`, with the reason to refuse it, if any part is invalid."""
    written = {m.name: text[m.value] for m in _json.members(text, _json.root(text))}
    spelling = _json.plain(written.pop("kind", ""))
    kind = kind_named(spelling)
    settings: dict[str, Any] = {}
    for name, value in written.items():
        known = name in _COMMON or any(name in other.settings for other in KINDS.values())
        if not known:
            raise ValueError(f"unknown setting `{name}`; upgrade this side, or leave it out")
        if value == "null" and name not in ("value", "where"):
            continue
        if name not in _COMMON and name not in KINDS[kind].settings:
            raise ValueError(f"`{kind}` takes no `{name}`; see `faultdeck arm --help`")
        settings[name] = value if name == "value" else _setting(kind, name, json.loads(value))
    fault = Fault(kind, spelling, **settings)

    paths = [fault.field, *(path for path, _ in fault.where)]
    if kind == "set" and None in (fault.field, fault.value):
        raise ValueError("`set` needs --field PATH and --value JSON")
    if any(path is not None and "" in path.removeprefix(".").split(".") for path in paths):
        raise ValueError("a path has an empty part; write it like payload.confidence")
    if fault.on not in (None, *KINDS[kind].points):
        points = "|".join(KINDS[kind].points)
        raise ValueError(f"`{kind}` does not work on {fault.on}; use --on {points}")
    if not any(map(fault.works_at, POINTS)):
        raise ValueError(
            "nothing can match: --topic selects messages only, and model calls have no --tool"
        )
    return fault


def _setting(kind: str, name: str, value: Any) -> object:
    if name == "where":
        if not isinstance(value, list) or not all(map(_is_condition, value)):
            raise ValueError("`where` must be a list of `path` and `value`, both strings")
        return tuple((condition["path"], condition["value"]) for condition in value)
    if name == "nth":
        return _nth(value)
    if name in _RANGES:
        least, most = _RANGES[name]
        types = (int, float) if name in ("rate", "factor") else (int,)
        if type(value) not in types or not least <= value <= most:
            number = "a number" if float in types else "a whole number"
            raise ValueError(f"`{name}` must be {number} from {least} to {most}")
    elif not isinstance(value, str):
        raise ValueError(f"`{name}` must be a string")
    elif (choices := _CHOICES.get((kind, name))) and value not in choices:
        raise ValueError(f"--{name}: `{value}` is unknown; use one of: {', '.join(choices)}")
    return value


def _nth(value: object) -> range:
    parts = _NTH.fullmatch(str(value)) if type(value) in (int, str) else None
    first, last = (int(parts[1]), int(parts[2] or parts[1])) if parts else (0, 0)
    if not 1 <= first <= last <= _MAX_COUNT:
        raise ValueError('`nth` must be a whole number from 1, or a range such as "2-4"')
    return range(first, last + 1)


def _is_condition(condition: object) -> bool:
    return (
        isinstance(condition, dict)
        and condition.keys() == {"path", "value"}
        and all(isinstance(part, str) for part in condition.values())
    )
