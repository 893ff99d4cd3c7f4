//! The ways in which a stream is divided into events.

use super::{aws_frames, sse};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Framing {
    #[default]
    Sse,
    /// One JSON array of objects. An event is an object with the `[` or the comma before it.
    Array,
    Aws,
}

impl Framing {
    /// The data of an event, which is JSON in a model's stream. `None` if it has none.
    pub fn data(self, event: &[u8]) -> Option<String> {
        match self {
            Self::Sse => sse::data(event),
            Self::Array => String::from_utf8(event[memchr::memchr(b'{', event)?..].to_vec()).ok(),
            Self::Aws => aws_frames::data(event),
        }
    }

    /// Converts the final `events` of a stream to this framing. `from_start` means that they are
    /// the whole stream. Only an array needs converting, because its dialect writes server-sent
    /// events.
    pub fn last_events(self, events: Vec<Vec<u8>>, from_start: bool) -> Vec<Vec<u8>> {
        if self != Self::Array {
            return events;
        }
        let count = events.len();
        let element = |(index, event): (usize, Vec<u8>)| {
            let before = if index == 0 && from_start { "[" } else { ",\r\n" };
            let after = if index + 1 == count { "]" } else { "" };
            [before, &sse::data(&event).unwrap_or_default(), after].concat().into()
        };
        events.into_iter().enumerate().map(element).collect()
    }
}

/// After a large event, the buffer shrinks so that it keeps about this much spare capacity.
const MAX_SPARE_BYTES: usize = 64 << 10;

/// Cuts a stream into events, without losing a byte.
#[derive(Default)]
pub struct Splitter {
    framing: Framing,
    buffer: Vec<u8>,
    /// Where the next event starts, and how far its end has been looked for.
    start: usize,
    searched: usize,
    nesting: Nesting,
}

/// The state of the scan for the end of an array element.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    /// Whether `byte` closes the outermost object.
    fn is_closed_by(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'\\' => self.is_escaped = true,
            b'"' => self.in_string = !self.in_string,
            b'{' if !self.in_string => self.depth += 1,
            b'}' if !self.in_string && self.depth > 0 => {
                self.depth -= 1;
                return self.depth == 0;
            }
            _ => {}
        }
        false
    }
}

impl Splitter {
    pub fn new(framing: Framing) -> Self {
        Self { framing, ..Self::default() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.start);
        if self.start > 0 {
            self.buffer.shrink_to(self.buffer.len() + bytes.len().max(MAX_SPARE_BYTES));
        }
        (self.start, self.searched) = (0, self.searched - self.start);
        self.buffer.extend_from_slice(bytes);
    }

    pub fn next_event(&mut self) -> Option<&[u8]> {
        let end = match self.framing {
            Framing::Sse => self.blank_line(),
            Framing::Array => {
                let mut rest = self.buffer[self.searched..].iter();
                rest.position(|byte| self.nesting.is_closed_by(*byte))
                    .map(|at| self.searched + at + 1)
            }
            Framing::Aws => aws_frames::length(self.unfinished())
                .filter(|length| *length <= self.unfinished().len())
                .map(|length| self.start + length),
        };
        self.searched = end.unwrap_or(self.buffer.len());
        let start = std::mem::replace(&mut self.start, end?);
        Some(&self.buffer[start..self.start])
    }

    fn blank_line(&self) -> Option<usize> {
        let breaks = memchr::memchr_iter(b'\n', &self.buffer[self.searched..]);
        breaks.map(|at| self.searched + at + 1).find(|end| {
            matches!(self.buffer[self.start..*end], [.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n'])
        })
    }

    /// Removes and returns the bytes of the incomplete event.
    pub fn take_unfinished(&mut self) -> Vec<u8> {
        let mut unfinished = std::mem::take(&mut self.buffer);
        unfinished.drain(..self.start);
        (self.start, self.searched) = (0, 0);
        unfinished
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        self.buffer.capacity()
    }

    /// The bytes received so far of an incomplete event.
    pub fn unfinished(&self) -> &[u8] {
        &self.buffer[self.start..]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_chunks_end() {
        let sse = "\u{feff}data: é\n\n: ping\r\n\r\nid: 7\r\ndata:a\r\ndata: b\r\n\r\n";
        let objects = [r#"{"a":{"b":"}\"\\"}}"#, r#"{"c":[{}]}"#];
        let array = format!("[{}\n,\r\n{}", objects[0], objects[1]);
        let frames = ["a", "b"].map(|kind| aws_frames::event(kind, &json!(1))).concat();
        for (framing, stream, expected) in [
            (Framing::Sse, sse.as_bytes(), vec![Some("é"), None, Some("a\nb")]),
            (Framing::Array, array.as_bytes(), objects.map(Some).into()),
            (Framing::Aws, &frames, vec![Some(r#"{"a":1}"#), Some(r#"{"b":1}"#)]),
        ] {
            let stream = [stream, b"data: cut"].concat();
            for size in 1..=stream.len() {
                let (mut splitter, mut found) = (Splitter::new(framing), Vec::new());
                for chunk in stream.chunks(size) {
                    splitter.push(chunk);
                    while let Some(event) = splitter.next_event() {
                        found.push(framing.data(event));
                    }
                }
                assert_eq!(found.iter().map(Option::as_deref).collect::<Vec<_>>(), expected);
                assert_eq!(splitter.unfinished(), b"data: cut");
            }
        }
    }
}
