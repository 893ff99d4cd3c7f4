//! The filter that `/` opens. Every word must match; `field=value` tests one field, and `!`
//! negates.

use memchr::memmem;
use wildmatch::WildMatch;

use crate::fault::json;
use crate::model::Event;

enum Test {
    Text(String),
    Field { path: String, value: WildMatch },
}

#[derive(Default)]
pub struct Filter {
    pub text: String,
    /// Each test, with false if it is negated.
    tests: Vec<(Test, bool)>,
}

impl Filter {
    pub fn new(text: &str) -> Self {
        // If a quote has not been closed yet, it is treated as an ordinary character.
        let words = shlex::split(&text.replace('#', r"\#"))
            .unwrap_or_else(|| text.split_whitespace().map(str::to_owned).collect());
        let test = |word: &String| {
            let (word, wanted) = word.strip_prefix('!').map_or((&**word, true), |w| (w, false));
            match word.split_once('=').filter(|(path, _)| !path.is_empty()) {
                Some((path, value)) => {
                    let value =
                        WildMatch::new_case_insensitive(if value.is_empty() { "*" } else { value });
                    let field = Test::Field { path: path.trim_end_matches('!').to_owned(), value };
                    Some((field, wanted != path.ends_with('!')))
                }
                None => (!word.is_empty()).then(|| (Test::Text(word.to_ascii_lowercase()), wanted)),
            }
        };
        Self { text: text.to_owned(), tests: words.iter().filter_map(test).collect() }
    }

    /// Tests a row that is only text. Here `field=value` ignores the field's name, and matches the
    /// value against each of `parts`.
    pub fn admits(&self, parts: &[&str]) -> bool {
        self.tests.iter().all(|(test, wanted)| {
            let found = parts.iter().any(|part| match test {
                Test::Text(word) => contains(part.as_bytes(), word),
                Test::Field { value, .. } => value.matches(part),
            });
            found == *wanted
        })
    }

    pub fn admits_event(&self, event: &Event) -> bool {
        self.tests.iter().all(|(test, wanted)| {
            let found = match test {
                Test::Text(word) => {
                    [event.agent.as_bytes(), event.message.topic().as_bytes(), own_body(event)]
                        .iter()
                        .any(|part| contains(part, word))
                }
                Test::Field { path, value } => {
                    field(event, path).is_some_and(|own| value.matches(&own))
                }
            };
            found == *wanted
        })
    }
}

/// The whole message, or only this event's payload if the message holds several events.
pub fn own_body(event: &Event) -> &[u8] {
    if event.siblings == 0 { event.message.body() } else { &event.payload }
}

fn contains(text: &[u8], lower_case: &str) -> bool {
    memmem::find(&text.to_ascii_lowercase(), lower_case.as_bytes()).is_some()
}

/// Looks `path` up as an envelope field, whatever name the message uses for it. Failing that, looks
/// it up as a JSON path, and then as a header.
fn field(event: &Event, path: &str) -> Option<String> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let known = match path {
        "agent" => Some(&event.agent),
        "topic" => Some(&event.message.topic),
        "id" => event.id.as_ref(),
        "to" => event.to.as_ref(),
        "type" => event.type_name.as_ref(),
        "tool" => event.tool.as_ref(),
        "conversation" => event.conversation.as_ref(),
        "parent_id" => event.parent_id.as_ref(),
        "state" => event.state.as_ref(),
        "model" => event.model.as_ref(),
        "effect" => event.effect.as_ref(),
        "idempotency_key" => event.idempotency_key.as_ref(),
        _ => None,
    };
    let count = match path {
        "seq" => event.seq,
        "usage.input_tokens" => event.usage.map(|usage| usage.input_tokens),
        "usage.output_tokens" => event.usage.map(|usage| usage.output_tokens),
        _ => None,
    };
    let at = |body: &[u8], path: &str| {
        // Most events lack the field, and looking for its name is far cheaper than parsing.
        let mut parts = path.rsplit(['.', '[', ']']).filter(|part| !part.is_empty());
        let name = parts.find(|part| part.parse::<usize>().is_err()).unwrap_or_default();
        memmem::find(body, name.as_bytes())?;
        json::get(&json::opened(body)?, path)
    };
    known
        .map(ToString::to_string)
        .or_else(|| count.map(|count| count.to_string()))
        .or_else(|| event.ts.filter(|_| path == "ts").map(|time| time.to_string()))
        .or_else(|| at(own_body(event), path))
        .or_else(|| at(&event.payload, path.strip_prefix("payload.").unwrap_or(path)))
        .or_else(|| event.message.headers().find(|(name, _)| *name == path)?.1.map(text))
        .or_else(|| event.message.key().filter(|_| path == "key").map(text))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::Message;

    #[test]
    fn words_fields_headers_and_negation_combine() {
        let body = r#"{"source":"billing","data":{"n":5,"note":"Card Declined #4"}}"#;
        let event = Event {
            agent: "billing".into(),
            effect: Some("charge:17".into()),
            seq: Some(3),
            payload: r#"{"n":5}"#.into(),
            message: Arc::new(Message::new("orders", body).with_header("tenant", "eu")),
            ..Event::default()
        };
        let admits = |text| Filter::new(text).admits_event(&event);
        for text in [
            "",
            "!",
            "declined",
            "'card declined'",
            "agent=bill* data.n=5",
            "payload.n=5",
            "tenant=EU",
            "effect=charge* seq=3",
            "n!=6 !refund",
            "#4",
        ] {
            assert!(admits(text), "{text}");
        }
        for text in ["refund", "agent=bill", "data.n=5 !orders", "n!=5", "to=", "#5"] {
            assert!(!admits(text), "{text}");
        }
    }
}
