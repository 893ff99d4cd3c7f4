//! Keeps credentials out of the bodies that are published. Some tools take their key in the body.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;
use std::sync::LazyLock;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::recording::is_credential;

static SALT: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));

/// `text` without the values of JSON members that are named like credentials. It may be cut off.
///
/// Different values get different masks, or paging by `next_token` would look like a loop.
pub fn masked(text: &str) -> Cow<'_, str> {
    let (mut result, mut copied) = (String::new(), 0);
    let mut previous: Option<Range<usize>> = None;
    while let Some(value) = next_string(text, previous.as_ref().map_or(0, |last| last.end + 1)) {
        if let Some(name) = previous.replace(value.clone())
            && text[name.end + 1..value.start - 1].trim() == ":"
            && is_credential(&text[name], text[value.clone()].as_bytes())
        {
            let mark = xxh3_64_with_seed(text[value.clone()].as_bytes(), *SALT) as u32;
            let _ = write!(result, "{}[masked {mark:08x}]", &text[copied..value.start]);
            copied = value.end;
        }
    }
    if copied == 0 { Cow::Borrowed(text) } else { Cow::Owned(result + &text[copied..]) }
}

/// What stands between the next pair of quotes.
fn next_string(text: &str, from: usize) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    let start = from + memchr::memchr(b'"', bytes.get(from..)?)? + 1;
    let mut at = start;
    while let Some(offset) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if bytes[at + offset] == b'"' {
            return Some(start..at + offset);
        }
        at += offset + 2;
    }
    Some(start..bytes.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_credentials_go_however_deep_and_wherever_the_text_ends() {
        let text = r#"{"q":"a \"password\"","n":["secret","x"],"in":{"api_key" : "hu\"nter2"},"token":"hunter3"#;
        let result = masked(text);
        assert!(result.starts_with(
            r#"{"q":"a \"password\"","n":["secret","x"],"in":{"api_key" : "[masked "#
        ));
        assert!(!result.contains("nter"), "{result}");
        assert_ne!(masked(r#"{"next_token":"a"}"#), masked(r#"{"next_token":"b"}"#));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn text_without_a_credential_is_kept(text in r#"["\\:é a]{0,24}"#) {
            prop_assert_eq!(masked(&text), text.as_str());
        }
    }
}
