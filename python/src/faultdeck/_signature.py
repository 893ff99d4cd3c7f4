"""Verifies signed control messages."""

import hmac
import re

_TAIL = re.compile(rb',"signature":"([0-9a-fA-F]{64})"}')
_TAIL_BYTES = len(',"signature":""}') + 64


class Verifier:
    def __init__(self, secret: str, namespace: str) -> None:
        key = secret.lstrip("\ufeff").strip().encode()
        if not key:
            raise ValueError("the shared secret is empty; give one, or leave it unset")
        self._mac = hmac.new(key, f"{namespace}\n".encode(), "sha256")

    def objection(self, message: bytes) -> str | None:
        """Why `message` must not be obeyed, or `None` if its signature is valid."""
        message = message.rstrip(b" \t\n\r\f")
        tail = _TAIL.fullmatch(message[-_TAIL_BYTES:])
        if tail is None:
            return "it obeys signed messages only; set FAULTDECK_SECRET"
        mac = self._mac.copy()
        mac.update(message[:-_TAIL_BYTES] + b"}")
        if not hmac.compare_digest(mac.hexdigest(), tail[1].decode().lower()):
            return "the signature is wrong; use its shared secret"
        return None
