"""Keeps credentials out of the bodies that are published."""

import hmac
import os
import re

# It may be cut off, as by a `malformed` fault.
_STRING = rb'"[^"\\]*(?:\\.[^"\\]*)*"?'
# Every string is matched, so that the scan never starts inside one.
_MEMBER = re.compile(rb"(%b)(\s*:\s*%b)?" % (_STRING, _STRING), re.DOTALL)
# `token` and `auth` as endings only: `input_tokens` is a count, and `author` is a name.
_CREDENTIAL = re.compile(
    rb"authorization|passw(or)?d|secret|cookie|credential|(api|access|private)key"
    rb"|(token|auth|jwt|bearer|subscriptionkey)(value)?$"
)
_SALT = os.urandom(16)


def masked(body: bytes) -> bytes:
    """Without the JSON strings whose names say that they are credentials."""
    return _MEMBER.sub(_masked_member, body)


def _masked_member(member: re.Match[bytes]) -> bytes:
    name, value = member.groups()
    if not (value and _CREDENTIAL.search(name.lower().translate(None, b'"-_. '))):
        return member[0]
    # Calls that differ only in a `page_token` must not look like a loop.
    mark = hmac.digest(_SALT, value, "sha256")[:4].hex()
    return b'%b:"[masked %b]"' % (name, mark.encode())
