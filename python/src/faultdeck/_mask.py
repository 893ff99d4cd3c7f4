"""Keeps credentials out of the bodies that are published.

JSON is often inside a string (as a model's tool arguments are), mixed with prose, or cut off. So
this module does not parse it. It counts the backslashes before a quote to find how deeply that
quote is nested in strings.
"""

import base64
import hmac
import os
import re

# Inside a string, a line break or a tab is an escape.
_NAME_END = re.compile(rb'"(?:\s|\\+[nrt])*:(?:\s|\\+[nrt])*')
_CODED_QUOTE = re.compile(rb"(?<!\\)(\\+)u0022")
_NUMBER = re.compile(rb"[-\d][-+.eE\d]*")
_MARK = re.compile(rb'\\+"?|["\[\]{}]')
_NOT_IN_A_NAME = re.compile(rb"[^a-z0-9]")
# `token` and `auth` match only at a name's end, so `input_tokens` and `author` are not masked.
_CREDENTIAL = re.compile(
    rb"authorization|authentication|passw(or)?d|passphrase|secret|cookie|credential"
    rb"|(api|access|private)key|(token|auth|jwt|bearer|subscriptionkey)(value)?$"
)
_SECRET_WORDS = (b"auth", b"jwt", b"bearer", b"pwd")
_WORD_BREAK = re.compile(rb"[^A-Za-z0-9]|(?<=[a-z])(?=[A-Z])")
_BEARER_OR_JWT = re.compile(rb"(?i:bearer )|eyJ[\w-]*\.[\w-]*\.")
# HTTP's basic scheme encodes `user:password` as base64.
_BASIC = re.compile(rb"(?i:basic )([A-Za-z0-9+/]*)")
_SALT = os.urandom(16)


def masked(body: bytes) -> bytes:
    """`body` with the values masked of JSON members that are named or shaped like credentials."""
    return _mask(_CODED_QUOTE.sub(_plain_quote, body) if b"\\u0022" in body else body) or body


def _plain_quote(coded: re.Match[bytes]) -> bytes:
    """Rewrites a quote that is escaped by its code point, as .NET does, with plain backslashes."""
    escapes = len(coded[1])
    return b"\\" * (escapes + (escapes & -escapes) - 1) + b'"'


def _is_secret_name(name: bytes) -> bool:
    return bool(_CREDENTIAL.search(_NOT_IN_A_NAME.sub(b"", name.lower()))) or any(
        word.lower() in _SECRET_WORDS for word in _WORD_BREAK.split(name)
    )


def _is_secret_at(body: bytes, start: int) -> bool:
    if basic := _BASIC.match(body, start):
        try:
            return ":" in base64.b64decode(basic[1] + b"==").decode()
        except ValueError:
            return False
    return bool(_BEARER_OR_JWT.match(body, start))


def _mask(body: bytes) -> bytes | None:
    """None if there is nothing to mask."""
    pieces, copied, start = [], 0, 0
    while found := _NAME_END.search(body, start):
        at, value = found.span()
        start = max(start, body.rfind(b'"', start, at) + 1)
        name = body[start:at].rstrip(b"\\")
        quote, start = body[start + len(name) : at + 1], at + 1
        if len(quote).bit_count() != 1:
            continue
        is_string = body.startswith(quote, value)
        if not (_is_secret_name(name) or (is_string and _is_secret_at(body, value + len(quote)))):
            continue
        if (end := _value_end(body, value, quote)) > value:
            # The mask includes a hash, so calls that differ only in a `page_token` are not a loop.
            mark = hmac.digest(_SALT, body[value:end], "sha256")[:4].hex().encode()
            pieces += [body[copied:value], quote, b"[masked %b]" % mark, quote]
            copied = start = end
    return b"".join(pieces) + body[copied:] if pieces else None


def _value_end(body: bytes, start: int, quote: bytes) -> int:
    """The end of the JSON value at `start`. `quote` is how a quote is written at this depth."""
    if not body.startswith((b"[", b"{", quote), start):
        number = _NUMBER.match(body, start)
        return number.end() if number else start
    in_string, depth = False, 0
    for found in _MARK.finditer(body, start):
        mark = found[0]
        if mark.endswith(b'"'):
            if len(mark) % len(quote):
                # A quote with fewer escapes closes the outer string that holds this JSON.
                return found.start()
            in_string ^= len(mark) % (2 * len(quote)) != 0
        elif not in_string:
            depth += (mark in b"[{") - (mark in b"]}")
        if not in_string and not depth:
            return found.end()
    return len(body)
