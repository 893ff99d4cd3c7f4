//! A tokenizer that finds words and short strings in raw text, in any writing system.

use super::words::mix;

/// Longest string that can be a key or a single value.
const SHORT: usize = 128;

/// Reads the ASCII token at `start`. Returns its end, a case-insensitive hash, and whether it has
/// digits. A token with digits continues through `-`, `:`, `.`, `_` and `+`, so that a date or a
/// UUID stays whole.
#[inline]
pub fn token(bytes: &[u8], start: usize) -> (usize, u64, bool) {
    let (mut count, letters) = leading_letters(bytes, start);
    let (mut end, mut hash) = (start + count, mix(0, letters));
    while count == 8 {
        let more = leading_letters(bytes, end);
        (count, end, hash) = (more.0, end + more.0, mix(hash, more.1));
    }
    let digits = match bytes.get(end) {
        // A UUID whose first group happens to have only letters.
        Some(b'-') => {
            end - start == 8 && [13, 18].iter().all(|i| bytes.get(start + i) == Some(&b'-'))
        }
        next => next.is_some_and(u8::is_ascii_digit),
    };
    (if digits { end_of_figure(bytes, start, end) } else { end }, hash, digits)
}

fn end_of_figure(bytes: &[u8], start: usize, mut end: usize) -> usize {
    loop {
        end += match bytes.get(end..) {
            Some([byte, ..]) if byte.is_ascii_alphanumeric() => 1,
            Some([b'-' | b':' | b'.' | b'_' | b'+', next, ..]) if next.is_ascii_alphanumeric() => 2,
            // A date and a time of day with a space between are one timestamp.
            Some([b' ', b'0'..=b'2', _, b':', _, _, b':', ..]) if end - start == 10 => 1,
            _ => return end,
        };
    }
}

/// Counts the consecutive ASCII letters at `at`, up to eight, and returns them packed in lower
/// case. All eight bytes are tested at once, because a loop would mispredict a branch at the end of
/// every word.
#[inline]
fn leading_letters(bytes: &[u8], at: usize) -> (usize, u64) {
    const EACH: u64 = u64::MAX / 0xff;
    let rest = bytes.get(at..).unwrap_or_default();
    let chunk = rest.first_chunk().copied().unwrap_or_else(|| padded(rest));
    let raw = u64::from_le_bytes(chunk);
    // In each byte: convert to lower case, then add offsets that set the top bit if it is at least
    // `a`, or past `z`. `others` has the top bit set for every byte that is not a letter.
    let lower = (raw | (EACH * 0x20)) & (EACH * 0x7f);
    let from_a = lower + EACH * u64::from(0x80 - b'a');
    let past_z = lower + EACH * u64::from(0x7f - b'z');
    let others = (!from_a | past_z | raw) & (EACH * 0x80);
    let count = others.trailing_zeros() / 8;
    (count as usize, lower & !u64::MAX.unbounded_shl(count * 8))
}

#[cold]
fn padded(rest: &[u8]) -> [u8; 8] {
    std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0))
}

/// Reads the non-ASCII word or the escape at `start`, and returns its end. For scripts written
/// without spaces, it emits overlapping pairs of characters, which approximate words well.
pub fn foreign(text: &str, start: usize, mut emit: impl FnMut(u64)) -> usize {
    match text.as_bytes().get(start..) {
        Some([b'\\', b'n' | b'r' | b't' | b'\\', ..]) => return start + 2,
        // An escaped quote may open a string in nested JSON, so skip only the backslash.
        Some([b'\\', b'"', ..]) => return start + 1,
        _ => {}
    }
    let (mut at, mut hash, mut last) = (start, 0, 0);
    while let Some((character, width)) = character(text, at) {
        if is_unspaced(character) {
            let code = u64::from(character);
            if last == 0 {
                hash = mix(hash, code);
            } else {
                emit(mix(mix(0, last), code));
                hash = 0;
            }
            last = code;
        } else if character.is_alphabetic() && last == 0 {
            hash = character.to_lowercase().map(u64::from).fold(hash, mix);
        } else {
            if at == start {
                at += width;
            }
            break;
        }
        at += width;
    }
    if hash != 0 {
        emit(hash);
    }
    at.max(start + 1)
}

/// The contents and the end of the string that opens at `quote`, if it is short.
pub fn short_string(bytes: &[u8], quote: usize) -> Option<(&[u8], usize)> {
    let rest = bytes.get(quote + 1..)?;
    // These bytes mean that the quote closes a string, or opens nested JSON.
    if matches!(rest.first()?, b',' | b':' | b'}' | b']' | b'{' | b'[' | b' ') {
        return None;
    }
    let length = memchr::memchr(b'"', &rest[..rest.len().min(SHORT)])?;
    let mut inner = &rest[..length];
    while let [head @ .., b'\\'] = inner {
        inner = head;
    }
    Some((inner, quote + length + 2))
}

/// If the colon at `at` follows an error's name, as in `KeyError: 'sku'`, returns a hash of the
/// name and the message. Digits are ignored.
pub fn error_line(bytes: &[u8], at: usize) -> Option<u64> {
    let (before, after) = bytes.split_at(at);
    // "Error" and "Exception" are matched without their first letter, which may be in either case.
    if !before.ends_with(b"rror") && !before.ends_with(b"xception") {
        return None;
    }
    let line = &after[..after.len().min(SHORT)];
    let ends = |pair: &[u8]| {
        matches!(pair, [b'\\', b'n'] | [b'\n', _]) || (pair[0] == b'"' && b",}".contains(&pair[1]))
    };
    let line = &line[..line.windows(2).position(ends).unwrap_or(line.len())];
    let name = before.iter().rev().take_while(|byte| byte.is_ascii_alphabetic());
    let letters = line.iter().filter(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii());
    Some(name.chain(letters).copied().map(u64::from).fold(0, mix))
}

/// Whether a string is a name or a code, as opposed to a phrase. Call arguments are rarely phrases,
/// so the limits for them are looser.
pub fn is_label(string: &[u8], argument: bool) -> bool {
    let (most_spaces, most_foreign) = if argument { (3, 8) } else { (0, 4) };
    let spaces = string.split(|&byte| byte == b' ').count() - 1;
    // Bytes that begin an escape or a character of a script that may have no spaces.
    let foreign = string.iter().filter(|&&byte| byte >= 0xe0 || byte == b'\\').count();
    let is_sentence = spaces > 0 && matches!(string, [.., b'a'..=b'z', b'.' | b'!']);
    !string.is_empty() && !is_sentence && spaces <= most_spaces && foreign <= most_foreign
}

/// The character at `at` and its width in bytes. A `\u` escape is decoded.
fn character(text: &str, at: usize) -> Option<(char, usize)> {
    match text.as_bytes().get(at..)? {
        [b'\\', b'u', ..] => {
            let code = text.get(at + 2..at + 6).and_then(|hex| u32::from_str_radix(hex, 16).ok());
            Some(code.map_or((' ', 2), |code| (char::from_u32(code).unwrap_or(' '), 6)))
        }
        _ => text.get(at..)?.chars().next().map(|c| (c, c.len_utf8())),
    }
}

/// Whether words in this character's script cannot be split at spaces: Thai, Lao, Tibetan, Burmese,
/// Khmer, kana, Han, and Hangul, which attaches particles to its words.
fn is_unspaced(character: char) -> bool {
    matches!(
        u32::from(character),
        0x0e00..=0x109f | 0x1780..=0x17ff | 0x3040..=0x9fff | 0xac00..=0xd7af
    )
}
