"""The samples of hits for the next status, limited so that the status stays under 400 KiB."""

from ._json import compact
from ._mask import masked

_MAX_NAMED = 500
_MAX_WITH_BODIES = 8
_MAX_NAME_CHARS = 256
_MAX_BODY_CHARS = 4096
# Both budgets count bytes of JSON, in which one character can take twelve.
_NAMES_BUDGET_BYTES = 128 << 10
_BODIES_BUDGET_BYTES = 256 << 10

#: A body before and after a hit.
Change = tuple[bytes, bytes]


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "…"


def sample_name(name: str) -> str:
    return _shorten(name, _MAX_NAME_CHARS)


class Samples:
    def __init__(self) -> None:
        self.listed: list[dict[str, str]] = []
        self._name_bytes = self._body_bytes = 0

    def has_room(self) -> bool:
        return len(self.listed) < _MAX_NAMED

    def add(self, name: str, change: Change | None) -> None:
        if not self.has_room():
            return
        sample = {"event": sample_name(name)}
        name_bytes = self._name_bytes + len(compact(sample["event"]))
        if name_bytes > _NAMES_BUDGET_BYTES:
            return
        self._name_bytes = name_bytes
        if change and len(self.listed) < _MAX_WITH_BODIES:
            before, after = (
                _shorten(masked(body).decode(errors="replace"), _MAX_BODY_CHARS) for body in change
            )
            body_bytes = self._body_bytes + len(compact(before)) + len(compact(after))
            if body_bytes <= _BODIES_BUDGET_BYTES:
                self._body_bytes = body_bytes
                sample |= {"before": before, "after": after}
        self.listed.append(sample)

    def remove(self, name: str) -> None:
        sample = {"event": sample_name(name)}
        if sample in self.listed:
            self.listed.remove(sample)
