//! Recognises what changes on every round whether or not work advances: ids and times.

use crate::model::Memo;

/// What a JSON key says about its value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    /// Free text, which can be reworded. Also whatever stands outside any key.
    Text,
    /// A timestamp or a nonce, which is never evidence of progress.
    Noise,
    /// The id of the request itself. It is ignored unless the payload has nothing else.
    Trace,
    /// The id of a message or a result. It is ignored too, except in a call's arguments, where it
    /// says what to work on.
    Stamp,
    /// A bare `id`, which may name the message or its subject.
    Id,
    /// A hash or a cursor. It looks random but identifies content, so a change is real.
    Digest,
    Data,
}

/// What a token that contains a digit is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Figure {
    Time,
    /// A UUID or another machine-made id.
    Opaque,
    Value,
}

/// Classifies a key, in any of the usual casings, by its last two words.
pub fn field(key: &[u8]) -> Field {
    thread_local!(static KNOWN: Memo<Field> = const { Memo::new() });
    KNOWN.with(|known| known.get(key, || by_last_words(key)))
}

fn by_last_words(key: &[u8]) -> Field {
    let (rest, last) = split_last_word(key);
    let before = || Lower::new(split_last_word(rest).1);
    match Lower::new(last).bytes() {
        b"text" | b"content" | b"message" | b"msg" | b"query" | b"q" | b"sql" | b"code"
            if rest.is_empty() =>
        {
            Field::Text
        }
        b"id" | b"uuid" if rest.is_empty() => Field::Id,
        b"hash" | b"fingerprint" | b"digest" | b"sha" | b"sha256" | b"checksum" | b"commit"
        | b"cursor" | b"token" | b"next" => Field::Digest,
        b"ts" | b"timestamp" | b"now" | b"nonce" | b"traceparent" => Field::Noise,
        // Keys such as `created_at`, `updatedAt` and `sent_at`.
        b"at" if rest.ends_with(b"ed") || rest.ends_with(b"sent") => Field::Noise,
        b"id" | b"uuid" | b"key" => match before().bytes() {
            b"request" | b"req" | b"trace" | b"span" | b"correlation" | b"call"
            | b"idempotency" | b"attempt" => Field::Trace,
            b"message" | b"msg" | b"event" | b"response" | b"parent" | b"run" => Field::Stamp,
            _ => Field::Data,
        },
        _ => Field::Data,
    }
}

/// Classifies a token by its shape alone.
pub fn figure(token: &[u8]) -> Figure {
    // Too short to be a time or an id, or a plain word.
    if token.len() < 7 || !token.iter().any(u8::is_ascii_digit) {
        return Figure::Value;
    }
    // Look for `:MM:` in a time of day, an ISO 8601 date, a Unix time from 2017 to 2033 (in
    // seconds, milliseconds, microseconds or nanoseconds), and the dashes of a UUID.
    let clock = token.windows(5).any(|w| matches!(w, [b':', b'0'..=b'5', b'0'..=b'9', b':', _]));
    let dated = matches!(token, [_, _, _, _, b'-', _, _, b'-', _, _, b'T', ..]);
    let digits = token.iter().take_while(|b| b.is_ascii_digit()).count();
    let epoch = matches!(digits, 10 | 13 | 16 | 19) && matches!(token, [b'1', b'5'..=b'9', ..]);
    let uuid = token.windows(16).any(|w| [0, 5, 10, 15].iter().all(|&i| w[i] == b'-'));
    if clock || dated || epoch {
        Figure::Time
    } else if uuid || token.split(|b| !b.is_ascii_alphanumeric()).any(looks_random) {
        Figure::Opaque
    } else {
        Figure::Value
    }
}

/// Whether the words before a number make it the id of a request: "request id 7", "req-7".
pub fn announces_id(before: &[u8]) -> bool {
    match before {
        [_, _, .., b'i' | b'I', b'd' | b'D'] => field(before) == Field::Trace,
        _ => matches!(before, b"req" | b"msg" | b"trace"),
    }
}

fn looks_random(run: &[u8]) -> bool {
    let long = run.len() >= 16 || (run.len() >= 8 && run.iter().all(u8::is_ascii_hexdigit));
    long && run.iter().any(u8::is_ascii_digit) && run.iter().any(u8::is_ascii_alphabetic)
}

fn split_last_word(key: &[u8]) -> (&[u8], &[u8]) {
    for (at, pair) in key.windows(2).enumerate().rev() {
        if !pair[0].is_ascii_alphanumeric() {
            return (&key[..at], &key[at + 1..]);
        }
        if pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase() {
            return key.split_at(at + 1);
        }
    }
    (&[], key)
}

/// A short word in lower case, on the stack. A longer word becomes empty, since no keyword is that
/// long.
struct Lower([u8; 12], usize);

impl Lower {
    fn new(word: &[u8]) -> Self {
        let mut lower = Self([0; 12], 0);
        if word.len() <= lower.0.len() {
            for (to, from) in lower.0.iter_mut().zip(word) {
                *to = from.to_ascii_lowercase();
            }
            lower.1 = word.len();
        }
        lower
    }

    fn bytes(&self) -> &[u8] {
        &self.0[..self.1]
    }
}
