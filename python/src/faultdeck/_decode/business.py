"""Separates an envelope's fields from business data of the same name, such as an order's `id`."""

from .search import Candidate, Place, Search
from .value import Value

_SIGNS_NEEDED = 2
_SPEECH = {"content", "text", "message"}
# Next to these keys, an `id` usually identifies an entity such as an order, not an event.
_ENTITY = {"status", "state", "amount", "price", "currency", "quantity", "sku", "address"}
_NEED_AN_ENVELOPE = ("Id", "To", "Parent", "Seq", "Effect", "State")


def pass_over_in_unknown(search: Search, owner: Value) -> None:
    """In an object of no known format, drops the candidates that are probably business data."""
    top = [c for c in search.candidates if c.place == Place.TOP]
    sure = {c.role for c in top if not c.is_doubtful}
    doubtful = {c.role for c in top if c.is_doubtful}
    at_top, keys = sure | doubtful, {key.lower() for key, _ in owner.members}
    has_payload = "Payload" in sure or any(
        c.role == "Payload" and c.value.opens_with("{") for c in top
    )
    is_named_here = "Parent" in at_top or bool(sure & {"Id", "Conversation"})
    is_named_elsewhere = search.any(
        lambda c: c.place in (Place.WRAPPER, Place.HEADER) and c.role in ("Id", "Agent")
    )
    # The envelope is in headers or under a key such as `meta`, so the rest is the payload.
    if is_named_elsewhere and not (has_payload or "Agent" in sure or is_named_here):
        search.pass_over(lambda c: _is_in_doubt(c) and c.role not in ("Type", "Time"))
        return
    hints = (
        "Agent" in doubtful,
        "To" in at_top,
        is_named_here,
        "Seq" in at_top,
        search.any(lambda c: c.role.endswith("Tokens")),
        bool(keys & _SPEECH),
    )
    signs = sum(hints) + _SIGNS_NEEDED * (("Agent" in sure) + has_payload)
    if signs - (not has_payload and bool(keys & _ENTITY)) < _SIGNS_NEEDED:
        search.pass_over(
            lambda c: _is_in_doubt(c) and (c.role in _NEED_AN_ENVELOPE or c.name.lower() == "from")
        )


def _is_in_doubt(candidate: Candidate) -> bool:
    return candidate.place == Place.TOP and candidate.is_doubtful


def pass_over_by_value(search: Search) -> None:
    """Drops the candidates whose values show them to be business data, such as an email address."""
    has_source = search.any(lambda c: c.name.lower() == "source")

    def is_business(c: Candidate) -> bool:
        if c.role == "To" and c.name.lower() in ("target", "destination"):
            return not has_source
        if c.role in ("To", "Agent"):
            return c.name.lower() != "agent" and _is_contact(c.value.written)
        return c.role == "Payload" and c.is_doubtful and not c.value.opens_with("{", "[")

    search.pass_over(is_business)


def _is_contact(written: str) -> bool:
    """An email address or a phone number."""
    user, _, host = written.partition("@")
    is_email = "/" not in user and "." in host and host[0] not in "0123456789"
    return is_email or written.startswith('"+')
