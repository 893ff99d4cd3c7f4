//! AWS's binary event stream. A frame is its length, the length of its headers, a checksum of
//! those two, the headers, a payload, and a checksum of all that.

use serde_json::Value;

pub const CONTENT_TYPE: &str = "application/vnd.amazon.eventstream";
const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
const STRING: u8 = 7;

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    crc32fast::hash(bytes).to_be_bytes()
}

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

/// The length of the frame at the start of `bytes`. `None` if its prelude is incomplete or invalid.
pub fn length(bytes: &[u8]) -> Option<usize> {
    let (lengths, sum) = bytes.get(..PRELUDE_BYTES)?.split_at(8);
    number(lengths, 0)
        .filter(|it| *it >= PRELUDE_BYTES + CHECKSUM_BYTES && sum == checksum(lengths))
}

/// The frame as JSON text. An event is an object with one member, which is named for its type.
/// An exception is `{"error": {"type": …}}`.
pub fn data(frame: &[u8]) -> Option<String> {
    let (covered, sum) = frame.split_last_chunk().filter(|_| length(frame) == Some(frame.len()))?;
    let rest = covered.get(PRELUDE_BYTES..).filter(|_| *sum == checksum(covered))?;
    let (headers, payload) = rest.split_at_checked(number(frame, 4)?)?;
    let quoted = |name| header(headers, name).map(|text| Value::from(text).to_string());
    Some(match quoted(":exception-type").or_else(|| quoted(":error-code")) {
        Some(kind) => format!(r#"{{"error":{{"type":{kind}}}}}"#),
        None => format!("{{{}:{}}}", quoted(":event-type")?, std::str::from_utf8(payload).ok()?),
    })
}

fn header<'a>(mut headers: &'a [u8], wanted: &str) -> Option<&'a str> {
    loop {
        let (size, rest) = headers.split_first()?;
        let (name, rest) = rest.split_at_checked(usize::from(*size))?;
        let (kind, rest) = rest.split_first()?;
        let (size, rest) = match *kind {
            6 | STRING => {
                let (size, rest) = rest.split_first_chunk()?;
                (usize::from(u16::from_be_bytes(*size)), rest)
            }
            // Value sizes by type: true, false, four integers, the two above, a timestamp, a UUID.
            kind => (*[0, 0, 1, 2, 4, 8, 0, 0, 8, 16].get(usize::from(kind))?, rest),
        };
        let (value, rest) = rest.split_at_checked(size)?;
        if name == wanted.as_bytes() {
            return std::str::from_utf8(value).ok();
        }
        headers = rest;
    }
}

pub fn event(kind: &str, payload: &Value) -> Vec<u8> {
    frame("event", kind, payload)
}

pub fn exception(kind: &str, payload: &Value) -> Vec<u8> {
    frame("exception", kind, payload)
}

fn frame(class: &str, kind: &str, payload: &Value) -> Vec<u8> {
    let (mut headers, kind_name) = (Vec::new(), format!(":{class}-type"));
    for (name, value) in
        [(&*kind_name, kind), (":content-type", "application/json"), (":message-type", class)]
    {
        let size = (value.len() as u16).to_be_bytes();
        headers.extend(
            [&[name.len() as u8], name.as_bytes(), &[STRING], &size, value.as_bytes()].concat(),
        );
    }
    let payload = payload.to_string();
    let total = PRELUDE_BYTES + headers.len() + payload.len() + CHECKSUM_BYTES;
    let mut frame = [total, headers.len()].map(|size| (size as u32).to_be_bytes()).concat();
    frame.extend(checksum(&frame));
    frame.extend(headers.iter().chain(payload.as_bytes()));
    frame.extend(checksum(&frame));
    frame
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_frame_with_any_byte_changed_or_missing_is_not_read() {
        let frame = event("messageStop", &json!({"stopReason": "end_turn"}));
        assert_eq!(data(&frame).unwrap(), r#"{"messageStop":{"stopReason":"end_turn"}}"#);
        for at in 0..frame.len() {
            let mut damaged = frame.clone();
            damaged[at] ^= 1;
            assert_eq!((data(&damaged), data(&frame[..at])), (None, None));
        }
    }
}
