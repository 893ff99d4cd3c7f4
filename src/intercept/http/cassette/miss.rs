//! Says why a request is not in the cassette.

use serde_json::Value;

use super::format::Call;
use super::matching::Outline;
use super::prompt::{self, HISTORY, INSTRUCTIONS};
use crate::model::text::{counted, shorten};

const MAX_DIFFERENCES: usize = 3;
const EXCERPT_CHARS: usize = 80;
/// An excerpt begins this far before the first character that differs.
const LEAD_CHARS: usize = 20;

pub struct Miss {
    /// A description that quotes nothing from the request, so it is safe to put in a report.
    pub summary: String,
    pub detail: String,
}

struct Difference<'a> {
    path: String,
    recorded: Option<&'a Value>,
    asked: Option<&'a Value>,
}

impl Miss {
    pub fn because(reason: impl Into<String>) -> Self {
        let summary = reason.into();
        Self { detail: summary.clone(), summary }
    }

    pub fn used_up(recordings: usize) -> Self {
        Self::because(format!(
            "the same request was recorded {}, and is now made once more",
            counted(recordings as u64, "time")
        ))
    }

    pub fn between(nearest: &Call, asked: &Outline) -> Self {
        let recorded = Outline::lenient(&nearest.request, &nearest.recorded);
        let mut found = Vec::new();
        if recorded.target != asked.target {
            let [was, now] = excerpts([&recorded.target, &asked.target]);
            let names_model = asked.is_for_model && asked.body.get("model").is_none();
            let part = if names_model { "the model or the path" } else { "the path" };
            found.push((part.to_owned(), format!("it was {was}, and is now {now}")));
        }
        match (&recorded.body, &asked.body) {
            (Value::Object(was), Value::Object(now)) => {
                for name in now.keys().chain(was.keys().filter(|it| !now.contains_key(*it))) {
                    let first = first_difference(name.clone(), was.get(name), now.get(name));
                    found.extend(first.map(|it| (part(name, &recorded, asked), it.describe())));
                }
            }
            (was, now) => {
                let first = first_difference("the body".to_owned(), Some(was), Some(now));
                found.extend(first.map(|it| ("the body".to_owned(), it.describe())));
            }
        }
        found.truncate(MAX_DIFFERENCES);
        let (parts, details): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let summary = format!("it differs from the nearest recording in {}", parts.join(" and "));
        Self { detail: format!("{summary}: {}", details.join("; ")), summary }
    }
}

/// What users call the member `name`, in which two requests differ.
fn part(name: &str, recorded: &Outline, asked: &Outline) -> String {
    let is_in_instructions = || {
        let mut pairs = prompt::history(&recorded.body).iter().zip(prompt::history(&asked.body));
        let first = pairs.find(|(was, now)| was != now);
        first.is_some_and(|(was, now)| prompt::is_instruction(was) || prompt::is_instruction(now))
    };
    let part = match name {
        "params" => "the parameters",
        _ if !asked.is_for_model => return format!("`{}`", shorten(name, EXCERPT_CHARS)),
        "model" => "the model",
        "tools" | "toolConfig" | "functions" => "the tools",
        "previous_response_id" | "conversation" => "the history",
        _ if INSTRUCTIONS.contains(&name) => "the instructions",
        _ if HISTORY.contains(&name) && is_in_instructions() => "the instructions",
        _ if HISTORY.contains(&name) => "the history",
        _ => return format!("`{}`", shorten(name, EXCERPT_CHARS)),
    };
    part.to_owned()
}

fn first_difference<'a>(
    path: String,
    recorded: Option<&'a Value>,
    asked: Option<&'a Value>,
) -> Option<Difference<'a>> {
    match (recorded, asked) {
        _ if recorded == asked => None,
        (Some(Value::Object(was)), Some(Value::Object(now))) => {
            now.keys().chain(was.keys()).find_map(|name| {
                first_difference(format!("{path}.{name}"), was.get(name), now.get(name))
            })
        }
        (Some(Value::Array(was)), Some(Value::Array(now))) => (0..was.len().max(now.len()))
            .find_map(|at| first_difference(format!("{path}.{at}"), was.get(at), now.get(at))),
        _ => Some(Difference { path, recorded, asked }),
    }
}

impl Difference<'_> {
    fn describe(&self) -> String {
        let text = |value: Option<&Value>| match value {
            Some(Value::String(text)) => text.clone(),
            other => other.map(Value::to_string).unwrap_or_default(),
        };
        let [was, now] = excerpts([&text(self.recorded), &text(self.asked)]);
        let path = shorten(&self.path, 2 * EXCERPT_CHARS);
        match (self.recorded, self.asked) {
            (None, _) => format!("{path} is new: {now}"),
            (_, None) => format!("{path} is gone: {was}"),
            _ => format!("{path} was {was}, and is now {now}"),
        }
    }
}

/// The stretch of each text around the place where they first differ.
fn excerpts(texts: [&str; 2]) -> [String; 2] {
    let alike = texts[0].chars().zip(texts[1].chars()).take_while(|(a, b)| a == b).count();
    let skipped = if alike > EXCERPT_CHARS / 2 { alike - LEAD_CHARS } else { 0 };
    texts.map(|text| {
        let rest: String = text.chars().skip(skipped).take(EXCERPT_CHARS + 1).collect();
        format!("`{}{}`", if skipped > 0 { "…" } else { "" }, shorten(&rest, EXCERPT_CHARS))
    })
}
