//! Turns bytes into text. No other module deals with byte order marks or encodings.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The byte order mark in UTF-8.
pub const MARK: &[u8] = "\u{feff}".as_bytes();

/// Decodes a whole file in the encoding that its byte order mark names. Returns `None` if the file
/// has no mark and is not valid UTF-8.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_damaged) = UTF_8.decode(bytes);
    (!is_damaged || Encoding::for_bom(bytes).is_some()).then_some(text)
}

/// UTF-8 without the byte order marks at its start.
pub fn unmarked(mut bytes: &[u8]) -> &[u8] {
    while let Some(rest) = bytes.strip_prefix(MARK) {
        bytes = rest;
    }
    bytes
}

/// `text` without the byte order marks at its start.
pub fn unmarked_text(text: &str) -> &str {
    &text[text.len() - unmarked(text.as_bytes()).len()..]
}

/// Reads each byte that is not UTF-8 as Windows-1252, so that different bytes stay different.
pub fn repair(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.push_str(&WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0);
    }
    text
}

/// Converts a stream of JSON to UTF-8, detecting its encoding from its first bytes, `start`.
/// Returns `None` for UTF-32, which is not supported.
pub fn json_stream(start: &[u8], source: Box<dyn Read + Send>) -> Option<Box<dyn Read + Send>> {
    // JSON begins with ASCII, so the zero bytes reveal UTF-16 even without a byte order mark.
    let encoding = match start {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => return None,
        [0xff, 0xfe, ..] | [1..=0x7f, 0, 1..=0x7f, 0, ..] => UTF_16LE,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, 1..=0x7f, ..] => UTF_16BE,
        _ => return Some(source),
    };
    Some(Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(source)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_names_the_encoding_of_a_file_and_nothing_else_is_guessed() {
        let units = || "\u{feff}é = 1".encode_utf16();
        let little: Vec<_> = units().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = units().flat_map(u16::to_be_bytes).collect();
        for bytes in ["é = 1".as_bytes(), "\u{feff}é = 1".as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).as_deref(), Some("é = 1"), "{bytes:?}");
        }
        assert_eq!(decode(b"\xef\xbb\xbf# \xe9").as_deref(), Some("# \u{fffd}"));
        assert_eq!((decode(b"\xe9 = 1"), decode(&little[2..])), (None, None));
    }

    #[test]
    fn only_the_marks_at_the_start_are_taken_off() {
        assert_eq!(unmarked_text("\u{feff}\u{feff}a\u{feff}"), "a\u{feff}");
        assert_eq!(unmarked(b"\xef\xbb"), b"\xef\xbb");
    }
}
