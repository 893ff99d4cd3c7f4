"""The `drift` fault: it changes one field's meaning, and keeps the JSON valid."""

from bisect import bisect_left

from . import _json
from ._decode import Headers, payload_spans
from ._dice import Dice
from ._fault import Fault
from ._pinned import NEVER_PICKED, PAYLOADS

CORRUPTED = "NULL_OR_CORRUPTED"


def drift(fault: Fault, text: str, dice: Dice, headers: Headers | None) -> str | None:
    places = [_json.find(text, fault.field)] if fault.field else _payload_fields(text, headers)
    place = dice.pick_field([p for p in places if p and _can_change(fault.mode, p.value)])
    if place is None:
        return None
    value = place.value
    match fault.mode or dice.pick_mode(_natural_modes(value)):
        case "delete":
            return place.delete()
        case "rename":
            return place.rename(_renamed(place.member.name))
        case "string":
            return place.replace(_json.quoted(value))
        case "label":
            return place.replace(_json.quoted(_label(float(value))))
        case "scale":
            return place.replace(_scaled(value))
        case "corrupt":
            return place.replace(_json.quoted(CORRUPTED))
        case _:
            return place.replace("null")


def _payload_fields(text: str, headers: Headers | None) -> list[_json.Place]:
    """The fields among which the dice pick. None is part of a message's envelope."""
    spans = [_json.root(text)] if headers is None else payload_spans(text, headers)

    def is_payload(place: _json.Place) -> bool:
        value = place.member.value
        at = bisect_left(spans, value.stop, key=lambda span: span.stop)
        return at < len(spans) and bool(spans[at].start <= value.start)

    for name in PAYLOADS:
        if (payload := _json.find(text, name)) and is_payload(payload):
            return [place for _, place in _json.leaves(text, payload.member.value)] or [payload]
    leaves = _json.leaves(text, _json.root(text))
    return [place for path, place in leaves if path not in NEVER_PICKED and is_payload(place)]


def _is_number(value: str) -> bool:
    return value[0] in "-0123456789"


def _can_change(mode: str | None, value: str) -> bool:
    match mode:
        case "string":
            return not value.startswith('"')
        case "label":
            return _is_number(value)
        case "scale":
            return _is_number(value) and float(value) != 0
        case "null":
            return value != "null"
        case _:
            return True


def _natural_modes(value: str) -> tuple[str, ...]:
    """The drift modes that match the mistakes that models really make with such a value."""
    if _is_number(value):
        return ("label", "string") if 0 <= float(value) <= 1 and "." in value else ("string",)
    return ("corrupt",) if value.startswith('"') else ("delete",)


def _label(score: float) -> str:
    """A score above 1 is taken to be out of 10 or 100."""
    share = score / (1 if score <= 1 else 10 if score <= 10 else 100)
    return "High" if share >= 0.75 else "Medium" if share >= 0.4 else "Low"


def _scaled(value: str) -> str:
    """Times 100, done on the digits so that nothing is rounded."""
    digits, _, exponent = value.lower().partition("e")
    if exponent:
        return f"{digits}e{int(exponent) + 2}"
    whole, point, fraction = digits.removeprefix("-").partition(".")
    whole = (whole + fraction[:2].ljust(2, "0")).lstrip("0") or "0"
    sign = "-" if digits.startswith("-") else ""
    return sign + whole + (point and "." + (fraction[2:] or "0"))


def _renamed(name: str) -> str:
    """`order_id` becomes `orderId`; a name of one word gains a suffix."""
    first, *rest = name.split("_")
    return (
        first + "".join(word[:1].upper() + word[1:] for word in rest) if rest else f"{name}_value"
    )
