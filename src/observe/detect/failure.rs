//! Classifies the failure that an event reports.

use crate::model::{Event, EventKind};

/// How many bytes of a payload are searched.
const REACH: usize = 1024;
/// These phrases, and those below, are matched against lower-case text with everything but letters
/// and digits removed.
const THROTTLED: [&str; 7] = [
    "ratelimit",
    "toomanyrequests",
    "throttl",
    "resourceexhausted",
    "quotaexceeded",
    "exceededyourcurrentquota",
    "insufficientquota",
];
const UNAVAILABLE: [&str; 4] = ["overloaded", "unavailable", "timeout", "timedout"];
/// The words that can precede a status code. `http11` is `HTTP/1.1` without its punctuation.
const CODE_LABELS: [&str; 5] = ["status", "code", "http", "error", "http11"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transient {
    /// A 429, in any of its spellings.
    Throttled,
    /// A timeout or a server's error.
    Unavailable,
}

/// Whether `event` reports a failure of the sort that callers retry.
pub fn transient(event: &Event) -> Option<Transient> {
    let labels = [&event.type_name, &event.state].into_iter().flatten();
    let payload = &event.payload[..event.payload.len().min(REACH)];
    match event.kind {
        EventKind::Error => classify(labels.map(|label| label.as_bytes()).chain([payload])),
        // A successful result may also mention rate limits, so require that it starts like an
        // error.
        EventKind::LlmResult | EventKind::ToolResult if opens_as_error(payload) => {
            classify([payload].into_iter())
        }
        EventKind::Message if labels.clone().any(|label| names_failure(label)) => {
            classify(labels.map(|label| label.as_bytes()).chain([payload]))
        }
        _ => None,
    }
}

/// Whether `label` contains the start of "error", "fail", "limit" or "throttle", in any case.
fn names_failure(label: &str) -> bool {
    label.as_bytes().windows(4).any(|part| {
        // Setting bit 32 turns an ASCII letter into lower case.
        let part = [part[0] | 32, part[1] | 32, part[2] | 32, part[3] | 32];
        matches!(&part, b"erro" | b"fail" | b"limi" | b"thro")
    })
}

/// Whether the first 32 bytes contain `429`, or the `rro` of "error" or "Error".
fn opens_as_error(payload: &[u8]) -> bool {
    let start = &payload[..payload.len().min(32)];
    start.windows(3).any(|part| matches!(part, b"429" | b"rro"))
}

fn classify<'a>(parts: impl Iterator<Item = &'a [u8]>) -> Option<Transient> {
    let mut text = String::new();
    let mut status = None;
    for word in parts.flat_map(|part| part.split(|byte| !byte.is_ascii_alphanumeric())) {
        if matches!(word, [b'4' | b'5', b'0'..=b'9', b'0'..=b'9'])
            && CODE_LABELS.iter().any(|label| text.ends_with(label))
        {
            status = status.or(Some(word));
        }
        text.extend(word.iter().map(|byte| char::from(byte.to_ascii_lowercase())));
    }
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    match status {
        Some(b"429") => Some(Transient::Throttled),
        _ if says(&THROTTLED) => Some(Transient::Throttled),
        Some([b'5', ..] | b"408") => Some(Transient::Unavailable),
        _ => says(&UNAVAILABLE).then_some(Transient::Unavailable),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(kind: EventKind, payload: &'static str) -> Option<Transient> {
        transient(&Event { kind, payload: payload.into(), ..Event::default() })
    }

    #[test]
    fn a_429_is_known_in_its_usual_spellings() {
        for payload in [
            r#"{"status":429}"#,
            r#"{"statusCode": "429"}"#,
            r#"{"error":{"type":"rate_limit_error"}}"#,
            r#"{"error":"openai.RateLimitError"}"#,
            r#"{"message":"Error code: 429 - slow down"}"#,
            r#"{"status":"RESOURCE_EXHAUSTED"}"#,
            r#"{"__type":"ThrottlingException"}"#,
            r#""Too Many Requests""#,
        ] {
            assert_eq!(read(EventKind::Error, payload), Some(Transient::Throttled), "{payload}");
        }
        assert_eq!(read(EventKind::LlmResult, r#"{"status":429}"#), Some(Transient::Throttled));
    }

    #[test]
    fn a_number_or_a_topic_of_talk_is_no_429() {
        assert_eq!(read(EventKind::Error, r#"{"error":"no such order","order":429}"#), None);
        assert_eq!(read(EventKind::ToolResult, r#"{"text":"Our rate limit is generous"}"#), None);
        assert_eq!(read(EventKind::Error, r#"{"status":503}"#), Some(Transient::Unavailable));
    }
}
