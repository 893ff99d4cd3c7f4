//! Validates a JSON object and finds its members, without parsing their values.
//!
//! This runs several times for each event, and is faster than `serde_json` at the same job. Input
//! that is rejected here is passed to `serde_json`, which makes the final decision.

use super::json::Member;

/// Bounds the recursion. Deeper values are left to `serde_json`, which skips them without
/// recursing.
const MAX_DEPTH: u8 = 64;
/// `0x0101_0101_0101_0101`. Multiplying a byte by this repeats it in all eight bytes of a word.
const EACH: u64 = u64::MAX / 0xff;

/// The members of `object`, or `None` unless the text is exactly one JSON object.
pub fn members(object: &str) -> Option<Vec<Member<'_>>> {
    let (bytes, mut members) = (object.as_bytes(), Vec::with_capacity(16));
    let end = end_of_object(bytes, 0, 0, |key, value| {
        members.push(Member { key: object.get(key)?, value: object.get(value)? });
        Some(())
    })?;
    (after_space(bytes, end) == bytes.len()).then_some(members)
}

type Span = std::ops::Range<usize>;

#[inline]
fn after_space(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at).is_some_and(|byte| *byte <= b' ' && b" \n\r\t".contains(byte)) {
        at += 1;
    }
    at
}

/// The index after `byte`, if `byte` comes next once white space is skipped.
#[inline]
fn after(bytes: &[u8], at: usize, byte: u8) -> Option<usize> {
    let at = if bytes.get(at) == Some(&byte) { at } else { after_space(bytes, at) };
    (*bytes.get(at)? == byte).then_some(at + 1)
}

#[inline]
fn end_of_object(
    bytes: &[u8],
    start: usize,
    depth: u8,
    mut take: impl FnMut(Span, Span) -> Option<()>,
) -> Option<usize> {
    let mut at = after(bytes, start, b'{')?;
    if let Some(end) = after(bytes, at, b'}') {
        return Some(end);
    }
    loop {
        let key = after(bytes, at, b'"')?;
        let after_key = end_of_string(bytes, key)?;
        let value = after_space(bytes, after(bytes, after_key, b':')?);
        let end = end_of_value(bytes, value, depth)?;
        take(key..after_key - 1, value..end)?;
        match after(bytes, end, b',') {
            Some(next) => at = next,
            None => return after(bytes, end, b'}'),
        }
    }
}

fn end_of_array(bytes: &[u8], mut at: usize, depth: u8) -> Option<usize> {
    if let Some(end) = after(bytes, at, b']') {
        return Some(end);
    }
    loop {
        let end = end_of_value(bytes, after_space(bytes, at), depth)?;
        match after(bytes, end, b',') {
            Some(next) => at = next,
            None => return after(bytes, end, b']'),
        }
    }
}

#[inline]
fn end_of_value(bytes: &[u8], at: usize, depth: u8) -> Option<usize> {
    match *bytes.get(at)? {
        b'"' => end_of_string(bytes, at + 1),
        _ => end_of_other_value(bytes, at, depth),
    }
}

fn end_of_other_value(bytes: &[u8], at: usize, depth: u8) -> Option<usize> {
    match &bytes[at..] {
        [b'{', ..] if depth < MAX_DEPTH => end_of_object(bytes, at, depth + 1, |_, _| Some(())),
        [b'[', ..] if depth < MAX_DEPTH => end_of_array(bytes, at + 1, depth + 1),
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => Some(at + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(at + 5),
        [b'-', ..] => end_of_number(bytes, at + 1),
        _ => end_of_number(bytes, at),
    }
}

fn end_of_number(bytes: &[u8], start: usize) -> Option<usize> {
    let digits = |start: usize| {
        let mut at = start;
        while bytes.get(at).is_some_and(u8::is_ascii_digit) {
            at += 1;
        }
        (at > start).then_some(at)
    };
    let mut at = if bytes.get(start) == Some(&b'0') { start + 1 } else { digits(start)? };
    if bytes.get(at) == Some(&b'.') {
        at = digits(at + 1)?;
    }
    match &bytes[at..] {
        [b'e' | b'E', b'+' | b'-', ..] => digits(at + 2),
        [b'e' | b'E', ..] => digits(at + 1),
        _ => Some(at),
    }
}

/// `at` is just after the opening quote.
#[expect(clippy::inline_always, reason = "most strings are shorter than a call")]
#[inline(always)]
fn end_of_string(bytes: &[u8], mut at: usize) -> Option<usize> {
    at = next_special(bytes, at);
    if bytes.get(at) == Some(&b'"') { Some(at + 1) } else { end_of_escaped_string(bytes, at) }
}

fn end_of_escaped_string(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = next_special(bytes, at);
        match bytes.get(at..)? {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => at += 2,
            [b'\\', b'u', hex @ ..] if hex.get(..4)?.iter().all(u8::is_ascii_hexdigit) => at += 6,
            _ => return None,
        }
    }
}

/// Tests eight bytes at a time. Names are short, so this is faster than calling a search function.
#[expect(clippy::inline_always, reason = "most names are shorter than a call")]
#[inline(always)]
pub fn has_backslash(bytes: &[u8]) -> bool {
    // The XOR turns each backslash into a zero byte. The next line is the usual bit trick that
    // gives a nonzero result if any byte is zero.
    let marks = |chunk: &[u8; 8]| {
        let word = u64::from_le_bytes(*chunk) ^ (EACH * u64::from(b'\\'));
        word.wrapping_sub(EACH) & !word & (EACH * 0x80)
    };
    match bytes.last_chunk() {
        Some(last) => bytes.as_chunks().0.iter().fold(marks(last), |all, it| all | marks(it)) != 0,
        None => bytes.contains(&b'\\'),
    }
}

/// The index of the next quote, backslash or control character, or else of the end. Tests eight
/// bytes at a time.
#[expect(clippy::inline_always, reason = "most strings are shorter than a call")]
#[inline(always)]
fn next_special(bytes: &[u8], mut at: usize) -> usize {
    for chunk in bytes.get(at..).unwrap_or_default().as_chunks().0 {
        let word = u64::from_le_bytes(*chunk);
        // XOR with 2 turns a quote (0x22) into 0x20 and keeps control characters below that, so one
        // test for "less than 0x21" finds both.
        let quote_or_control = (word ^ (EACH * 2)).wrapping_sub(EACH * 0x21);
        let backslash = (word ^ (EACH * u64::from(b'\\'))).wrapping_sub(EACH);
        let found = (quote_or_control | backslash) & !word & (EACH * 0x80);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while bytes.get(at).is_some_and(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')) {
        at += 1;
    }
    at
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::value::RawValue;

    use super::*;
    use crate::testing::seeded;

    const SAMPLE: &str = r#"{"id": "a\"b\\\u00e9 é and some more text", "n":[-0.5e+3,10,0,[],{}],
        "o":{"t":true,"f":false,"x":null,"e":1E2}, "":""}"#;

    fn agrees_with_serde_json(text: &str) {
        let expected = serde_json::from_str::<&RawValue>(text).ok().map(RawValue::get);
        let found = members(text);
        assert_eq!(found.is_some(), expected.is_some_and(|it| it.starts_with('{')), "{text}");
        for member in found.into_iter().flatten() {
            let value = serde_json::from_str::<&RawValue>(member.value).unwrap();
            assert_eq!(value.get(), member.value);
        }
    }

    #[test]
    fn a_backslash_is_found_at_any_place_in_a_text_of_any_length() {
        for length in 0..30 {
            let plain = b"a]\xdc[".repeat(8)[..length].to_vec();
            assert!(!has_backslash(&plain));
            for at in 0..length {
                assert!(has_backslash(&[&plain[..at], b"\\", &plain[at + 1..]].concat()));
            }
        }
    }

    #[test]
    fn members_are_slices_of_the_text() {
        let found = members(SAMPLE).unwrap();
        assert_eq!(found.iter().map(|it| it.key).collect::<Vec<_>>(), ["id", "n", "o", ""]);
        assert_eq!(found[1].value, "[-0.5e+3,10,0,[],{}]");
    }

    #[test]
    fn it_agrees_with_serde_json_after_any_change_of_one_character() {
        for (at, old) in SAMPLE.char_indices() {
            let (before, rest) = (&SAMPLE[..at], &SAMPLE[at + old.len_utf8()..]);
            agrees_with_serde_json(before);
            agrees_with_serde_json(&format!("{before}{rest}"));
            for new in (0..=127).map(char::from).chain(['é']) {
                agrees_with_serde_json(&format!("{before}{new}{rest}"));
            }
        }
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn it_agrees_with_serde_json_on_any_value(value in r#"[\[\]{}",:\\u01e.\- ]{0,9}"#) {
            agrees_with_serde_json(&format!(r#"{{"a":{value}}}"#));
        }
    }
}
