//! Masks credentials in the bodies that are published. Some tools take their key in the body.
//!
//! The JSON is often nested in a string, as a model's tool arguments are, or mixed with prose, or
//! cut off. So it is scanned and not parsed. The number of backslashes before a quote shows how
//! deeply the quote is nested in strings.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::LazyLock;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::credentials::is_credential;

static SALT: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));

/// `text` without the values of JSON members that are named or shaped like credentials.
///
/// Different values get different masks, or paging by `next_token` would look like a loop.
pub fn masked(text: &str) -> Cow<'_, str> {
    let mark = |value: &[u8]| format!("[masked {:08x}]", xxh3_64_with_seed(value, *SALT) as u32);
    mask(&with_plain_quotes(text), is_credential, mark).map_or(Cow::Borrowed(text), Cow::Owned)
}

/// Like [`masked`], but `is_secret` picks the members, and every value gets the same `mark`.
pub fn masked_alike<'a>(
    text: &'a str,
    mark: &str,
    is_secret: impl Fn(&str, &[u8]) -> bool,
) -> Cow<'a, str> {
    let masked = mask(&with_plain_quotes(text), is_secret, |_| mark.to_owned());
    masked.map_or(Cow::Borrowed(text), Cow::Owned)
}

/// Rewrites `\u0022`, which .NET writes for a quote, as `\"`, at any depth of nesting in strings.
fn with_plain_quotes(text: &str) -> Cow<'_, str> {
    const CODED: &str = r"\u0022";
    if !text.contains(CODED) {
        return text.into();
    }
    let mut plain = String::with_capacity(text.len());
    for part in text.split_inclusive(CODED) {
        if let Some(before) = part.strip_suffix(CODED) {
            let escapes = before.len() - before.trim_end_matches('\\').len() + 1;
            plain.extend([before, &"\\".repeat(1 << escapes.trailing_zeros()), "\""]);
        } else {
            plain += part;
        }
    }
    plain.into()
}

/// `None` if there is nothing to mask.
fn mask(
    text: &str,
    is_secret: impl Fn(&str, &[u8]) -> bool,
    mark: impl Fn(&[u8]) -> String,
) -> Option<String> {
    let (mut result, mut copied, mut from) = (String::new(), 0, 0);
    while let Some(at) = memchr::memchr(b'"', &text.as_bytes()[from..]).map(|at| from + at) {
        let name = text[from..at].trim_end_matches('\\');
        let quote = &text[from + name.len()..=at];
        from = at + 1;
        let Some(value) = skip_blanks(&text[from..]).strip_prefix(':').map(skip_blanks) else {
            continue;
        };
        let content = value.strip_prefix(quote).unwrap_or_default();
        if quote.len().is_power_of_two()
            && is_secret(name, content.as_bytes())
            && let length @ 1.. = value_length(value, quote)
        {
            let start = text.len() - value.len();
            let mark = mark(&value.as_bytes()[..length]);
            let _ = write!(result, "{}{quote}{mark}{quote}", &text[copied..start]);
            (copied, from) = (start + length, start + length);
        }
    }
    (copied > 0).then(|| result + &text[copied..])
}

/// Skips white space, including the escaped line breaks and tabs of JSON nested in a string.
fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_ascii_start();
        let bare = text.trim_start_matches('\\');
        match bare.strip_prefix(['n', 'r', 't']).filter(|_| bare.len() < text.len()) {
            Some(rest) => text = rest,
            None => return text,
        }
    }
}

/// The length of the string, number, list or object at the start of `text`. `quote` is the string
/// delimiter at this depth of nesting, with its backslashes.
fn value_length(text: &str, quote: &str) -> usize {
    if !text.starts_with(['[', '{']) && !text.starts_with(quote) {
        let is_number = text.starts_with(|c: char| c.is_ascii_digit() || c == '-');
        let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || "+-.eE".contains(c));
        return if is_number { text.len() - rest.len() } else { 0 };
    }
    let (mut in_string, mut depth, mut escapes) = (false, 0, 0);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            // This quote closes the outer string in which the JSON is nested.
            b'"' if (escapes + 1) % quote.len() != 0 => return at - escapes,
            b'"' if (escapes + 1) % (2 * quote.len()) != 0 => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
        escapes = if byte == b'\\' { escapes + 1 } else { 0 };
        if escapes == 0 && !in_string && depth == 0 {
            return at + 1;
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn different_values_get_different_masks() {
        assert_ne!(masked(r#"{"next_token":"a"}"#), masked(r#"{"next_token":"b"}"#));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn text_without_a_credential_is_kept(text in r#"["\\:é a]{0,24}"#) {
            prop_assert_eq!(masked(&text), text.as_str());
        }

        #[test]
        fn a_credential_goes_at_any_depth_and_json_stays_json(
            prose in r#"["\\:é \n{\[]{0,6}"#,
            noise in r#"["\\:é \n}\]]{0,6}"#,
            shape in 0..3_usize,
            depth in 1..4_usize,
            kept in 0..200_usize,
            quote in prop::sample::select(vec![r#"\""#, r"\u0022"]),
        ) {
            let secret = format!("{noise}§{noise}");
            let value = &[json!(secret), json!([1, secret]), json!({"a": [secret]})][shape];
            let inner = format!("{prose}{:#}", json!({"api_key": value, "n": 1}));
            let inner: String = inner.chars().take(kept).collect();
            let nest = |text: String, _| {
                let escaped = text.replace('\\', r"\\").replace('"', quote).replace('\n', r"\n");
                format!(r#"{{"text":"{escaped}"}}"#)
            };
            let text = (0..depth).fold(inner, nest);
            let result = masked(&text);
            prop_assert!(!result.contains('§'), "{result}");
            prop_assert!(serde_json::from_str::<Value>(&result).is_ok(), "{result}");
        }
    }
}
