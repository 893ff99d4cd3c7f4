//! Keeps chosen fields out of a recording.
//!
//! A value is replaced by a salted fingerprint, and the salt is never stored. Equal values stay
//! equal, which the detectors need, but nobody can recover a value by hashing guesses.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;

use super::Preamble;
use crate::control::wire;
use crate::decode::schema::{self, Schemas};
use crate::decode::spans::protobuf;
use crate::decode::{Globs, Layout, stand_in_for};
use crate::fault::json;
use crate::model::{Message, Status};

/// A span of some JSON, and the JSON to put there.
type Edit = (Range<usize>, String);

pub struct Redactor {
    pub schemas: Schemas,
    paths: Globs,
    salt: RandomState,
    control_topic: String,
    status_topic: String,
}

impl Redactor {
    pub fn of(preamble: &Preamble) -> Option<Self> {
        (!preamble.redacted.is_empty()).then(|| Self {
            schemas: Schemas::default(),
            paths: Globs::new(&preamble.redacted),
            salt: RandomState::new(),
            control_topic: preamble.namespace.control(),
            status_topic: preamble.namespace.status(),
        })
    }

    pub fn unmatched(&self) -> Vec<&str> {
        self.paths.unmatched()
    }

    /// A warning about the paths that never matched, which may be typos.
    pub fn warning(&self) -> Option<String> {
        let paths = self.unmatched().join(" and ");
        (!paths.is_empty()).then(|| {
            format!("--redact {paths} matched nothing; check before sharing the recording")
        })
    }

    /// Returns the redacted message. A record with a schema is converted to JSON, because the
    /// placeholder string would not fit most of its types.
    pub fn apply(&mut self, original: &Message) -> Message {
        let decoded = schema::decode(original, &original.topic, &self.schemas).and_then(Result::ok);
        let original = decoded.as_ref().map_or(original, |decoded| &decoded.message);
        let mut message = original.clone();
        if let Some(export) = protobuf::recognise(original.body()) {
            message.body = Some(export.into());
        }
        if message.topic == self.status_topic {
            message.body = without_bodies(message.body()).map(Into::into);
        } else if message.topic != self.control_topic {
            message.body = message.body.map(|body| self.body(&body));
            if message.key.is_some() && self.paths.names_key() {
                message.key = original.key().map(|key| self.stand_in(key).into());
            }
            for header in &mut message.headers {
                if self.paths.names_header(&header.name) {
                    header.value = header.value.as_ref().map(|value| self.stand_in(value).into());
                }
            }
        }
        message
    }

    fn stand_in(&self, value: &[u8]) -> String {
        format!("[redacted {:012x}]", self.salt.hash_one(value) >> 16)
    }

    /// Redacts a body. One that cannot be parsed may hold the field anywhere, so all of it is
    /// replaced.
    fn body(&mut self, body: &Bytes) -> Bytes {
        let layout = Layout::of(body);
        let Some((layout, parts)) = layout.as_ref().and_then(|it| Some((it, it.parts()?))) else {
            return stand_in_for(body, &self.stand_in(body));
        };
        let (text, mut edits) = (layout.json(), Vec::new());
        for part in parts {
            if part.is_base64 {
                edits.extend(
                    self.base64(&text[part.span.clone()], &part.name).map(|it| (part.span, it)),
                );
            } else {
                edits.extend(self.edits(text, part.span, &part.name));
            }
        }
        if edits.is_empty() { body.clone() } else { layout.replace(edits) }
    }

    /// The replacement for a base64 string, if its content needs redacting. `name` is that
    /// content's path.
    fn base64(&mut self, value: &str, name: &str) -> Option<String> {
        let content = BASE64_STANDARD.decode(json::plain(value)).unwrap_or_default();
        let redacted = if let Some(layout) = Layout::of(&content) {
            let edits = self.edits(layout.json(), json::root(layout.json()), name);
            (!edits.is_empty()).then(|| layout.replace(edits))?
        } else {
            (value != "null").then(|| self.stand_in(value.as_bytes()).into())?
        };
        Some(json::quoted(&BASE64_STANDARD.encode(redacted)))
    }

    /// The edits for the value at `span` of `text`, whose path is `name`.
    fn edits(&mut self, text: &str, span: Range<usize>, name: &str) -> Vec<Edit> {
        let values = self.paths.values_in(&text[span], name);
        let stand_in = |value| json::quoted(&self.stand_in(json::plain(value).as_bytes()));
        values.into_iter().map(|value| (json::span_in(text, value), stand_in(value))).collect()
    }
}

/// Removes the samples of message bodies, from before and after a fault, that a status can hold.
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
    use crate::decode::{Decoder, Mapping};
    use crate::model::Event;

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
    fn a_path_may_be_spelled_as_for_a_mapping() {
        let mut redactor = redactor(&["$.users[1].email", "@key", "header:user"]);
        let body = r#"{"key":"kept","users":[{"email":"kept"},{"email":"a@x"}]}"#;
        let message =
            redactor.apply(&Message::new("t", body).with_key("a@x").with_header("User", "a@x"));
        let shown = format!("{message:?}");
        assert!(!shown.contains("@x") && shown.matches("kept").count() == 2, "{shown}");
    }

    const EVENT: &str = r#"{"id":"e1","agent":"a","payload":{"email":"ann@x","n":1}}"#;

    fn decoded(message: Message) -> (Vec<Event>, Result<(), String>) {
        let mut events = Vec::new();
        let result = Decoder::new(&Mapping::default()).decode(&message.into(), &mut events);
        (events, result)
    }

    fn shown(message: &Message) -> String {
        let events = decoded(message.clone()).0;
        format!("{message:?} {:?}", events.iter().map(Event::payload_text).collect::<Vec<_>>())
    }

    /// Nothing changes but the address, however many events the body holds and however it is framed.
    #[test]
    fn a_body_that_the_decoder_reads_loses_only_the_value() {
        let span = r#"{"spanId":"s","attributes":[{"key":"gen_ai.prompt","value":{"stringValue":"ann@x"}}]}"#;
        let resource = r#"{"attributes":[{"key":"user","value":{"stringValue":"ann@x"}}]}"#;
        let a2a = r#"{"messageId":"m","role":"user","parts":[{"text":"ann@x"}]}"#;
        let deep = format!(
            r#"{{"x":{}1{},"payload":{{"email":"ann@x"}}}}"#,
            "[".repeat(90),
            "]".repeat(90)
        );
        let bodies = [
            format!("[{EVENT}, {EVENT}]"),
            format!(r#"{{"events": [{EVENT}, {EVENT}], "count": 2}}"#),
            format!(r#"{{"Records":[{EVENT}]}}"#),
            format!(r#"{{"data":[{EVENT}]}}"#),
            format!("\0\0\0\0\x07{EVENT}"),
            format!("\0\0\0\0\x07{{\"events\":[{EVENT}]}}"),
            format!("\u{feff} {EVENT}\r\n"),
            json::quoted(EVENT),
            EVENT.replace(":1}", r#":NaN,"m":[-Infinity]}"#).replace(r#""a","#, r#""a","x":NaN,"#),
            format!(
                r#"{{"resourceSpans":[{{"resource":{resource},"scopeSpans":[{{"spans":[{span},{span}]}}]}}]}}"#
            ),
            format!(r#"{{"jsonrpc":"2.0","params":{{"message":{a2a}}}}}"#),
            deep,
        ];
        let mut redactor = redactor(&["payload.email", "gen_ai.prompt", "user", "parts.text"]);
        let stand_in = redactor.stand_in(b"ann@x");
        for body in bodies {
            let message = redactor.apply(&Message::new("t", body.clone()));
            assert_eq!(String::from_utf8_lossy(message.body()), body.replace("ann@x", &stand_in));
            let (events, result) = decoded(message);
            assert!(result.is_ok() && !events.is_empty(), "{body}");
        }
    }

    #[test]
    fn a_value_goes_whole_from_base64_from_windows_text_and_where_it_is_nan() {
        let data = BASE64_STANDARD.encode(r#"{"email":"ann@x","city":"Oslo"}"#);
        let cloud_event = format!(r#"{{"specversion":"1.0","id":"e1","data_base64":"{data}"}}"#);
        let bodies: [&[u8]; 3] = [
            cloud_event.as_bytes(),
            b"{\"payload\":{\"name\":\"Ren\xe9\",\"email\":\"ann@x\",\"city\":\"Oslo\"}}",
            br#"{"payload":{"email":-Infinity,"city":"Oslo"}}"#,
        ];
        for body in bodies {
            let message =
                redactor(&["payload.email", "data.email"]).apply(&Message::new("t", body));
            let payload = decoded(message).0[0].payload_text().to_owned();
            assert!(
                payload.contains(r#""email":"[redacted "#) && payload.contains("Oslo"),
                "{payload}"
            );
        }
    }

    #[test]
    fn a_body_that_the_decoder_cannot_read_goes_whole_and_makes_the_same_event() {
        let text = BASE64_STANDARD.encode("mail ann@x");
        let cloud_event = format!(r#"{{"specversion":"1.0","id":"e1","data_base64":"{text}"}}"#);
        let too_deep = format!(r#"{}"ann@x"{}"#, "[".repeat(101), "]".repeat(101));
        let bodies: [&[u8]; 9] = [
            b"\0\0\0\0\x07\x0aann@x",
            b"Obj\x01ann@x",
            b"\xc3\x01ann@x",
            b"\n\x05ann@x",
            b"\xffann@x",
            b"mail ann@x",
            br#""ann@x""#,
            too_deep.as_bytes(),
            cloud_event.as_bytes(),
        ];
        let bare = |body| Message::new("t", body).with_key("c1");
        let binary_mode =
            |body| bare(body).with_header("ce_id", "e1").with_header("ce_source", "a");
        let outline = |message| {
            let (events, result) = decoded(message);
            (
                events.into_iter().map(|it| (it.id, it.conversation)).collect::<Vec<_>>(),
                result.is_ok(),
            )
        };
        for original in bodies.into_iter().flat_map(|body| [bare(body), binary_mode(body)]) {
            let message = redactor(&["email"]).apply(&original);
            assert!(!shown(&message).contains("@x") && !shown(&message).contains(&text));
            assert_eq!(outline(message).0, outline(original.clone()).0, "{original:?}");
        }
        let plain_words = redactor(&["email"]).apply(&binary_mode(b"mail ann@x"));
        assert!(outline(plain_words).1, "a CloudEvent may hold any text");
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
