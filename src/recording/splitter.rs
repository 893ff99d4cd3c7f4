//! Splits a stream into JSON values: one to a line, pretty-printed, run together, or in arrays.
//!
//! It matches brackets but does not validate, so a broken value is returned whole and does not
//! affect the values around it.

use std::io::{self, Read};
use std::sync::LazyLock;

use bytes::{Bytes, BytesMut};
use compact_str::{ToCompactString, format_compact};
use memchr::{memchr, memchr3, memmem};

use super::input::Input;
use crate::model::encoding::MARK;
use crate::model::{Header, Text};

const READ_BYTES: usize = 128 << 10;
/// Short pieces share an allocation of this size, so keeping one piece keeps the whole block.
const BLOCK_BYTES: usize = 4096;
/// How far past a `[` to look for its first item.
const LOOK_AHEAD_BYTES: usize = 4096;
/// Two objects on one line, as when files are concatenated and the first has no final newline.
static JOINT: LazyLock<memmem::Finder<'static>> = LazyLock::new(|| memmem::Finder::new("}{"));

#[derive(Clone)]
pub struct Piece {
    /// `None` if it was too long.
    pub text: Option<Bytes>,
    /// The input ended in the middle of this piece.
    pub is_cut: bool,
    pub line: u64,
    /// Its place among the pieces that start on that line, from 1.
    pub item: u64,
    /// Fields of the object that wrapped this event, as headers.
    #[expect(clippy::box_collection, reason = "few pieces have any, and all are moved often")]
    pub headers: Option<Box<Vec<Header>>>,
}

impl Piece {
    pub fn place(&self) -> Text {
        if self.item > 1 {
            return format_compact!("line {}, item {}", self.line, self.item);
        }
        let mut place = Text::const_new("line ");
        place.push_str(&self.line.to_compact_string());
        place
    }
}

fn copy(text: &[u8], block: &mut BytesMut) -> Bytes {
    if text.len() > BLOCK_BYTES / 4 {
        return Bytes::copy_from_slice(text);
    } else if text.len() > block.capacity() {
        *block = BytesMut::with_capacity(BLOCK_BYTES);
    }
    block.extend_from_slice(text);
    block.split().freeze()
}

pub struct Splitter {
    input: Input,
    pub max_bytes: usize,
    buffer: Vec<u8>,
    /// What is left of the block for short pieces.
    block: BytesMut,
    /// `buffer[start..end]` is yet to be split. Offsets below count from `start`.
    start: usize,
    end: usize,
    is_exhausted: bool,
    /// The current piece is too long, and its start has been discarded.
    is_oversized: bool,
    line: u64,
    items_on_line: u64,
    /// The indentation of the current line.
    indent: usize,
    open_arrays: usize,
    /// The last object had a line to itself, so the next one probably has too.
    expects_lines: bool,
}

impl Splitter {
    pub fn new(input: Input, max_bytes: usize) -> Self {
        Self {
            input,
            max_bytes,
            buffer: Vec::new(),
            block: BytesMut::new(),
            start: 0,
            end: 0,
            is_exhausted: false,
            is_oversized: false,
            line: 1,
            items_on_line: 0,
            indent: 0,
            open_arrays: 0,
            expects_lines: false,
        }
    }

    /// Whether the input was truncated. Call this at its end.
    pub fn is_cut(&self) -> bool {
        self.input.is_cut || self.open_arrays > 0
    }

    pub fn next_piece(&mut self) -> io::Result<Option<Piece>> {
        let Some(first) = self.skip_to_piece()? else { return Ok(None) };
        self.items_on_line += 1;
        self.is_oversized = false;
        let (line, item) = (self.line, self.items_on_line);
        let (length, is_cut) = if first != b'{' && self.open_arrays == 0 {
            let length = self.rest_of_line(true)?;
            (length, self.peek(length)?.is_none())
        } else if let Some(length) = self.object_line()? {
            (length, false)
        } else {
            let (length, is_cut) = self.bracketed()?;
            self.expects_lines = (self.line, item, self.open_arrays) == (line, 1, 0)
                && (self.peek(length)? == Some(b'\n') || self.peek(length + 1)? == Some(b'\n'));
            (length, is_cut)
        };
        let text = self.buffer[self.start..][..length].trim_ascii_end();
        self.start += length;
        let fits = !self.is_oversized && text.len() <= self.max_bytes;
        let text = fits.then(|| copy(text, &mut self.block));
        Ok(Some(Piece { text, is_cut, line, item, headers: None }))
    }

    /// Skips whatever may come between values, and returns the first byte of the next value.
    fn skip_to_piece(&mut self) -> io::Result<Option<u8>> {
        while let Some(byte) = self.peek(0)? {
            match byte {
                b'\n' => (self.line, self.items_on_line, self.indent) = (self.line + 1, 0, 0),
                b' ' | b'\t' => self.indent += usize::from(self.items_on_line == 0),
                // DOS ends a file with 0x1a, and `jq --seq` begins each value with 0x1e.
                b'\r' | b',' | 0x1a | 0x1e => {}
                // A byte order mark: joined files have one each.
                _ if byte == MARK[0]
                    && self.peek(2)?.is_some()
                    && self.buffer[self.start..].starts_with(MARK) =>
                {
                    self.start += 2;
                }
                // A comment or a Markdown fence.
                b'#' | b'/' | b'`' if byte == b'#' || self.peek(1)? == Some(byte) => {
                    let length = self.rest_of_line(true)?;
                    self.start += length;
                    continue;
                }
                // A saved stream of server-sent events.
                b'd' | b'e' | b'i' if self.open_arrays == 0 && self.skip_sse_field()? => continue,
                b'[' if self.opens_array()? => self.open_arrays += 1,
                b']' if self.open_arrays > 0 => self.open_arrays -= 1,
                _ => return Ok(Some(byte)),
            }
            self.start += 1;
        }
        Ok(None)
    }

    /// Skips a server-sent event's line that holds no JSON, or only the `data:` before one that
    /// does.
    fn skip_sse_field(&mut self) -> io::Result<bool> {
        let length = self.rest_of_line(false)?;
        let line = &self.buffer[self.start..][..length];
        self.start += match line.strip_prefix(b"data:").map(<[u8]>::trim_ascii) {
            Some([b'{', ..]) => b"data:".len(),
            Some(b"[DONE]") => length,
            None if line.starts_with(b"event:") || line.starts_with(b"id:") => length,
            _ => return Ok(false),
        };
        Ok(true)
    }

    /// Whether the `[` here opens a JSON array, as opposed to a line such as `[INFO] started`.
    fn opens_array(&mut self) -> io::Result<bool> {
        for at in 1..LOOK_AHEAD_BYTES {
            match self.peek(at)? {
                Some(b' ' | b'\t' | b'\r') => {}
                Some(b'n') => return Ok(self.peek(at + 1)? == Some(b'u')),
                next => return Ok(matches!(next, Some(b'\n' | b'{' | b'[' | b']' | b'"'))),
            }
        }
        Ok(false)
    }

    /// The fast path for JSON Lines, which looks only for the newline.
    fn object_line(&mut self) -> io::Result<Option<usize>> {
        if !self.expects_lines || self.open_arrays > 0 {
            return Ok(None);
        }
        let length = self.rest_of_line(false)?;
        let is_whole = self.peek(length)? == Some(b'\n');
        let line = self.buffer[self.start..][..length].trim_ascii_end();
        Ok((is_whole && line.ends_with(b"}") && JOINT.find(line).is_none()).then_some(length))
    }

    /// The length up to the next newline. Past `max_bytes` it gives up, or with `discards` it drops
    /// what it has read and carries on.
    fn rest_of_line(&mut self, discards: bool) -> io::Result<usize> {
        let mut at = 0;
        while (discards || at <= self.max_bytes) && self.peek(at)?.is_some() {
            let unread = &self.buffer[self.start + at..self.end];
            if let Some(newline) = memchr(b'\n', unread) {
                return Ok(at + newline);
            }
            at += unread.len();
            if discards {
                self.discard_if_oversized(&mut at);
            }
        }
        Ok(at)
    }

    /// The length of an object, or of any item of an array, and whether the input ended first.
    fn bracketed(&mut self) -> io::Result<(usize, bool)> {
        let (own_indent, mut at, mut depth, mut is_quoted) = (self.indent, 0, 0_usize, false);
        // True if the value is pretty-printed without indentation. A `{` at the margin is then no
        // sign that a new value has begun.
        let mut is_flush = false;
        while let Some(byte) = self.peek(at)? {
            match byte {
                b'\n' if depth == 0 => return Ok((at, false)),
                b'\n' => {
                    let (indent, first) = self.indent_at(at + 1)?;
                    is_flush = (is_flush || at <= 2) && indent <= own_indent;
                    let starts_anew = first.is_some_and(|first| !b"\"}],\r\n".contains(&first));
                    if starts_anew && indent <= own_indent && !(is_flush && at > 2) {
                        return Ok((at, false));
                    }
                    // A JSON string cannot span lines, so an unclosed one ends here.
                    is_quoted = false;
                    (self.line, self.items_on_line, self.indent) = (self.line + 1, 0, indent);
                }
                b'\\' if is_quoted => {
                    at += usize::from(self.peek(at + 1)?.is_some_and(|next| next != b'\n'));
                }
                b'"' => is_quoted = !is_quoted,
                _ if is_quoted => {
                    let unread = &self.buffer[self.start + at..self.end];
                    at += memchr3(b'"', b'\\', b'\n', unread).unwrap_or(unread.len()) - 1;
                }
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth == 1 => return Ok((at + 1, false)),
                b',' | b']' if depth == 0 => return Ok((at, false)),
                b'}' | b']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            at += 1;
            self.discard_if_oversized(&mut at);
        }
        Ok((at, true))
    }

    /// The indentation of the line that begins `at`, and its first other byte.
    fn indent_at(&mut self, at: usize) -> io::Result<(usize, Option<u8>)> {
        let mut indent = 0;
        while indent < LOOK_AHEAD_BYTES && matches!(self.peek(at + indent)?, Some(b' ' | b'\t')) {
            indent += 1;
        }
        Ok((indent, self.peek(at + indent)?))
    }

    fn discard_if_oversized(&mut self, at: &mut usize) {
        if *at > self.max_bytes {
            self.start += std::mem::take(at);
            self.is_oversized = true;
        }
    }

    #[inline]
    fn peek(&mut self, at: usize) -> io::Result<Option<u8>> {
        while self.start + at >= self.end {
            if self.is_exhausted {
                return Ok(None);
            }
            self.read_more()?;
        }
        Ok(Some(self.buffer[self.start + at]))
    }

    #[cold]
    fn read_more(&mut self) -> io::Result<()> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        self.buffer.resize(self.buffer.len().max(self.end + READ_BYTES), 0);
        let length = self.input.read(&mut self.buffer[self.end..])?;
        self.end += length;
        self.is_exhausted = length == 0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    /// Gives one byte at a time, as a slow pipe may.
    struct Drip(std::vec::IntoIter<u8>);

    impl Read for Drip {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            Ok(self.0.next().map_or(0, |byte| {
                buffer[0] = byte;
                1
            }))
        }
    }

    /// Each piece as `place: text`.
    fn split(text: &str) -> Vec<String> {
        let pieces = |input| {
            let (mut splitter, mut found) = (Splitter::new(input, 60), Vec::new());
            while let Some(piece) = splitter.next_piece().unwrap() {
                let text = String::from_utf8_lossy(piece.text.as_deref().unwrap_or(b"too long"));
                found.push(format!("{}: {text}", piece.place()));
            }
            found
        };
        let bytes = text.as_bytes().to_vec();
        let at_once = pieces(Input::new(io::Cursor::new(bytes.clone())).unwrap());
        assert_eq!(pieces(Input::new(Drip(bytes.into_iter())).unwrap()), at_once);
        at_once
    }

    #[test]
    fn a_broken_line_costs_its_neighbours_nothing() {
        for broken in [r#"{"a":"b"#, r#"{"a":"#, r#"{"a":[{"b":1},"#, "{", "[INFO] {}", "]"] {
            let expected = ["line 1: {}", &format!("line 2: {broken}"), "line 3: {\"c\":1}"];
            assert_eq!(split(&format!("{{}}\n{broken}\n{{\"c\":1}}")), expected);
        }
    }

    #[test]
    fn a_broken_pretty_value_is_one_piece() {
        assert_eq!(
            split("[\n  {\n    \"a\": \"b,\n    \"c\": [\n  {\n    \"d\": 1\n  }\n]"),
            ["line 2: {\n    \"a\": \"b,\n    \"c\": [", "line 5: {\n    \"d\": 1\n  }"]
        );
    }

    #[test]
    fn values_that_share_a_line_have_places_of_their_own() {
        assert_eq!(
            split("{}\n{}\n\u{feff}{\"a\":\"}{\\\"\"}{}\n[null, {}]"),
            [
                "line 1: {}",
                "line 2: {}",
                "line 3: {\"a\":\"}{\\\"\"}",
                "line 3, item 2: {}",
                "line 4: null",
                "line 4, item 2: {}"
            ]
        );
    }

    #[test]
    fn comments_and_fences_are_not_values() {
        assert_eq!(split("```json\n# a\n{} // b\n/c\n```"), ["line 3: {}", "line 4: /c"]);
    }

    #[test]
    fn what_is_too_long_is_passed_over() {
        let long = format!("{{\"a\":\"{}\"}}", "x".repeat(200));
        assert_eq!(
            split(&format!("{{}}\n{long}\nx{long}\n[{long},{{}}]"))[1..],
            ["line 2: too long", "line 3: too long", "line 4: too long", "line 4, item 2: {}"]
        );
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn any_text_splits_alike_however_it_arrives(text in r#"[\[\]{}",\\a\n\r ]{0,150}"#) {
            split(&text);
        }
    }
}
