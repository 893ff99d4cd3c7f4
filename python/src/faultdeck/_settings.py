"""An interceptor's settings, checked."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ._fault import KINDS, kind_named
from ._signature import Verifier
from ._transport import Connector


@dataclass(frozen=True)
class Settings:
    agent: str
    #: Absent when no bus is set.
    connect: Connector | None
    namespace: str
    verifier: Verifier | None
    kinds: tuple[str, ...]
    publishes_bodies: bool
    sends_receipts: bool
    on_crash: Callable[[], object] | None


def variable(name: str) -> str | None:
    return os.environ.get(f"FAULTDECK_{name}") or None


def checked_namespace(given: str | None) -> str:
    name = (variable("NAMESPACE") or "faultdeck") if given is None else given
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,100}", name):
        raise ValueError(f"namespace `{name}` must be 1 to 100 letters, digits, `.`, `_` or `-`")
    return name


def allowed_kinds(allow: Iterable[str] | None) -> tuple[str, ...]:
    """`crash` kills a process, so it is never allowed unless it is named."""
    names = ["*"] if allow is None else [allow] if isinstance(allow, str) else list(allow)
    named = {kind_named(name) for name in names if name != "*"}
    return tuple(kind for kind in KINDS if kind in named or ("*" in names and kind != "crash"))
