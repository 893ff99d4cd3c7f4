//! Keeps chosen fields out of a recording.
//!
//! A value is replaced by a salted fingerprint whose salt is never stored. So equal values stay
//! equal, which the detectors need, and yet none can be found by guessing.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use wildmatch::WildMatch;

use super::Preamble;
use crate::control::wire;
use crate::fault::json;
use crate::model::{Message, Status};

/// What lies deeper is redacted unseen.
const MAX_DEPTH: usize = 64;

struct Pattern {
    path: String,
    glob: WildMatch,
    matched: bool,
}

pub struct Redactor {
    patterns: Vec<Pattern>,
    salt: RandomState,
    control_topic: String,
    status_topic: String,
}

impl Redactor {
    pub fn of(preamble: &Preamble) -> Option<Self> {
        let pattern = |path: &String| Pattern {
            path: path.clone(),
            glob: WildMatch::new_case_insensitive(path),
            matched: false,
        };
        (!preamble.redacted.is_empty()).then(|| Self {
            patterns: preamble.redacted.iter().map(pattern).collect(),
            salt: RandomState::new(),
            control_topic: preamble.namespace.control(),
            status_topic: preamble.namespace.status(),
        })
    }

    pub fn unmatched(&self) -> Vec<&str> {
        let unmatched = self.patterns.iter().filter(|pattern| !pattern.matched);
        unmatched.map(|pattern| pattern.path.as_str()).collect()
    }

    pub fn apply(&mut self, original: &Message) -> Message {
        let mut message = original.clone();
        if message.topic == self.status_topic {
            message.body = without_bodies(message.body()).map(Into::into);
        } else if message.topic != self.control_topic {
            message.body = original.body.as_ref().map(|body| self.body(body).into());
            if message.key.is_some() && self.selects("key") {
                message.key = original.key().map(|key| self.stand_in(key).into());
            }
            for header in &mut message.headers {
                if self.selects(&format!("headers.{}", header.name)) {
                    header.value = header.value.as_ref().map(|value| self.stand_in(value).into());
                }
            }
        }
        message
    }

    fn stand_in(&self, value: &[u8]) -> String {
        format!("[redacted {:012x}]", self.salt.hash_one(value) >> 16)
    }

    fn selects(&mut self, path: &str) -> bool {
        let matching = self.patterns.iter_mut().filter(|pattern| pattern.glob.matches(path));
        matching.map(|pattern| pattern.matched = true).count() > 0
    }

    /// A body that is not JSON may hold the field anywhere, so all of it goes.
    fn body(&mut self, body: &[u8]) -> String {
        let Some(text) = json::document(body) else { return self.stand_in(body) };
        let mut spans = Vec::new();
        self.find(text, json::root(text), ["", ""], 0, &mut spans);
        let mut redacted = text.to_owned();
        for span in spans.into_iter().rev() {
            let stand_in = self.stand_in(json::plain(&text[span.clone()]).as_bytes());
            redacted.replace_range(span, &json::quoted(&stand_in));
        }
        redacted
    }

    /// `prefixes` is the path so far, with and without array indexes: either form may be named.
    fn find(
        &mut self,
        text: &str,
        span: Range<usize>,
        prefixes: [&str; 2],
        depth: usize,
        spans: &mut Vec<Range<usize>>,
    ) {
        for member in json::members(text, span) {
            let join = |prefix: &str| {
                if prefix.is_empty() {
                    member.name.clone()
                } else {
                    format!("{prefix}.{}", member.name)
                }
            };
            let indexed = join(prefixes[0]);
            let bare =
                if member.key.is_some() { join(prefixes[1]) } else { prefixes[1].to_owned() };
            if self.selects(&indexed) || self.selects(&bare) || depth == MAX_DEPTH {
                spans.push(member.value);
            } else if text[member.value.clone()].starts_with(['{', '[']) {
                self.find(text, member.value, [&indexed, &bare], depth + 1, spans);
            }
        }
    }
}

/// A status can quote a message from before and after a fault changed it.
fn without_bodies(status: &[u8]) -> Option<Vec<u8>> {
    let mut status = wire::decode_status(status).ok()??;
    if let Status::Ack(fault) | Status::Hits(fault) = &mut status {
        fault.samples.iter_mut().for_each(|sample| (sample.before, sample.after) = (None, None));
    }
    Some(wire::encode_status(&status))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn redactor(paths: &[&str]) -> Redactor {
        Redactor::of(&Preamble {
            redacted: paths.iter().map(ToString::to_string).collect(),
            ..Preamble::default()
        })
        .unwrap()
    }

    #[test]
    fn chosen_fields_go_and_equal_values_stay_equal() {
        let mut redactor = redactor(&["users.email", "*.card", "key", "headers.user", "typo"]);
        let body = r#"{"id":"e1","users":[{"Email":"a@x"},{"email":"b@x"},{"email":"a@x"}],"p":{"q":{"card":[4242]}}}"#;
        let message =
            redactor.apply(&Message::new("t", body).with_key("a@x").with_header("user", "a@x"));
        assert!(
            !format!("{message:?}").contains("@x") && !format!("{message:?}").contains("[4242")
        );
        let body: Value = serde_json::from_slice(message.body()).unwrap();
        assert_eq!(body["users"][0]["Email"], body["users"][2]["email"]);
        assert_ne!(body["users"][1]["email"], body["users"][2]["email"]);
        assert_eq!((body["id"].as_str(), redactor.unmatched()), (Some("e1"), vec!["typo"]));
    }

    #[test]
    fn a_field_does_not_escape_in_a_broken_body_or_a_fault_s_sample() {
        let sample = r#"{"version":1,"type":"hits","interceptor":"i","agent":"a","fault":"f","state":"active","hits":3,"samples":[{"event":"e","before":"a@x"}]}"#;
        let mut redactor = redactor(&["email"]);
        assert!(
            !format!("{:?}", redactor.apply(&Message::new("t", r#"{"email":"a@x""#)))
                .contains("@x")
        );
        let status = String::from_utf8(
            redactor.apply(&Message::new("faultdeck.status", sample)).body().into(),
        )
        .unwrap();
        assert!(status.contains(r#""hits":3"#) && !status.contains("@x"), "{status}");
    }
}
