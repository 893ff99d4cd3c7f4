//! The fields that a site's messages or answers carry, and which of them are worth a fault.

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use crate::fault::{json, observed};
use crate::model::{Event, EventKind, Text};

const NUMBERS_TRIED: usize = 3;
const STRINGS_TRIED: usize = 2;
/// A field with more distinct values than this is treated as data, and not as a decision.
const MAX_CHOICES: usize = 5;
const MAX_CHOICE_BYTES: usize = 40;
const MAX_FIELDS: usize = 200;

/// Each path, with its value as JSON.
pub type Leaves = Vec<(String, String)>;

/// The fields of a message, without those of its envelope.
pub fn of_message(event: &Event) -> Leaves {
    let Some(text) = json::opened(event.message.body()) else { return Leaves::new() };
    let spans = observed::payload_spans(&event.message, &text);
    let mut leaves = json::leaves(&text, json::root(&text));
    leaves.retain(|(_, place)| spans.iter().any(|it| it.contains(&place.member().value.start)));
    leaves.into_iter().map(|(path, place)| (path, place.value(&text).to_owned())).collect()
}

/// The fields of the JSON in a call's result. For a model, that JSON is in the answer's text or in
/// the arguments of its first tool call.
pub fn of_answer(result: &Event) -> Leaves {
    let payload: Value = serde_json::from_slice(&result.payload).unwrap_or_default();
    let inner = match (payload["text"].as_str(), &payload["tool_calls"][0]["arguments"]) {
        (_, arguments @ Value::Object(_)) => arguments.to_string(),
        (Some(text), _) if result.kind == EventKind::LlmResult => {
            let span = text.find('{').zip(text.rfind('}'));
            span.and_then(|(start, end)| text.get(start..=end)).unwrap_or_default().to_owned()
        }
        _ if payload.get("fingerprint").is_some() => String::new(),
        (Some(_), _) if payload.as_object().is_some_and(|it| it.len() == 1) => String::new(),
        _ => result.payload_text().to_owned(),
    };
    let Some(text) = json::document(inner.as_bytes()) else { return Leaves::new() };
    let leaves = json::leaves(text, json::root(text)).into_iter();
    leaves.map(|(path, place)| (path, place.value(text).to_owned())).collect()
}

#[derive(Default)]
struct Field {
    samples: usize,
    /// For each value, how often it was seen and the steps that came next. Only a few are kept.
    values: IndexMap<String, (usize, IndexSet<Text>)>,
    has_more_values: bool,
    /// The field holds the conversation's name or the message's key. Changing it would detach the
    /// message from its conversation.
    is_identifier: bool,
}

impl Field {
    fn all_values(&self, holds: impl Fn(&str) -> bool) -> bool {
        self.values.keys().all(|value| holds(value))
    }

    /// Whether the field is a decision: its value determines the next step, and different values
    /// lead to different steps.
    fn decides(&self) -> bool {
        let next: IndexSet<_> = self.values.values().flat_map(|(_, next)| next).collect();
        !self.has_more_values
            && self.samples >= 2 * self.values.len()
            && self.all_values(|it| it.len() <= MAX_CHOICE_BYTES && !it.contains(' '))
            && self.all_values(|it| it.starts_with(['"', 't', 'f']))
            && self.values.values().all(|(_, next)| next.len() == 1)
            && next.len() > 1
    }
}

#[derive(Default)]
pub struct Fields {
    samples: usize,
    by_path: IndexMap<String, Field>,
}

/// A field that can drift, and the mode that suits it.
pub struct Drift<'a> {
    pub path: &'a str,
    pub mode: Option<&'static str>,
}

/// The messages of one step that have the same value in the field that decides the next step, such
/// as the approvals among all verdicts.
pub struct Branch<'a> {
    pub path: &'a str,
    /// As JSON.
    pub value: &'a str,
    /// The share of the step's messages that take this branch.
    pub share: f64,
}

impl Fields {
    /// Adds a sample. `names` are the values that identify its conversation, and `next` is the step
    /// that followed it.
    pub fn add(&mut self, leaves: Leaves, names: &[&str], next: &str) {
        self.samples += 1;
        for (path, value) in leaves.into_iter().take(MAX_FIELDS) {
            if self.by_path.len() == MAX_FIELDS && !self.by_path.contains_key(&path) {
                continue;
            }
            let field = self.by_path.entry(path).or_default();
            field.samples += 1;
            field.is_identifier |= names.contains(&json::plain(&value).as_str());
            if field.values.len() < MAX_CHOICES || field.values.contains_key(&value) {
                let (count, steps) = field.values.entry(value).or_default();
                *count += 1;
                steps.insert(next.into());
            } else {
                field.has_more_values = true;
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_path.is_empty()
    }

    fn dependable(&self) -> impl Iterator<Item = (&String, &Field)> {
        self.by_path.iter().filter(|(_, it)| it.samples == self.samples && !it.is_identifier)
    }

    /// The fields to try `drift` on. Scores come first, because models do write `High` for `0.93`.
    pub fn drifts(&self) -> Vec<Drift<'_>> {
        let those = |holds: fn(&str) -> bool, mode| {
            let fields = self.dependable().filter(move |(_, field)| field.all_values(holds));
            fields.map(move |(path, _)| Drift { path, mode })
        };
        let is_score = |value: &str| value.parse().is_ok_and(|it: f64| (0.0..=1.0).contains(&it));
        let mut drifts: Vec<_> = those(is_score, Some("label")).collect();
        drifts.retain(|it| !self.by_path[it.path].all_values(|value| !value.contains('.')));
        let numbers: Vec<_> = those(|value| value.parse::<f64>().is_ok(), None)
            .filter(|number| drifts.iter().all(|score| score.path != number.path))
            .collect();
        drifts.extend(numbers);
        drifts.truncate(NUMBERS_TRIED);
        drifts.extend(those(|value| value.starts_with('"'), Some("null")).take(STRINGS_TRIED));
        drifts
    }

    /// The fields that decide the next step, each with a value that is not its commonest.
    pub fn decisions(&self) -> Vec<(&str, &str)> {
        let mut decisions = Vec::new();
        for (path, field) in self.dependable().filter(|(_, field)| field.decides()) {
            let usual = field.values.iter().max_by_key(|(_, (count, _))| *count).map(|it| it.0);
            let others = field.values.keys().filter(|value| Some(*value) != usual);
            decisions.extend(others.map(|value| (path.as_str(), value.as_str())));
        }
        decisions
    }

    /// The branches of the first field that decides the next step, if there is such a field.
    pub fn branches(&self) -> Vec<Branch<'_>> {
        let Some((path, field)) = self.dependable().find(|(_, field)| field.decides()) else {
            return Vec::new();
        };
        let share = |count: usize| count as f64 / self.samples as f64;
        let values = field.values.iter();
        values.map(|(value, (count, _))| Branch { path, value, share: share(*count) }).collect()
    }

    /// The fields that were always true or always false, each with the other value.
    pub fn flags(&self) -> Vec<(&str, &str)> {
        let opposite = |field: &Field| {
            let pairs = [("true", "false"), ("false", "true")].into_iter();
            pairs.filter(|(usual, _)| field.all_values(|it| it == *usual)).map(|it| it.1).next()
        };
        let flags = self.dependable().filter_map(|(path, it)| Some((path.as_str(), opposite(it)?)));
        flags.take(STRINGS_TRIED).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaves(pairs: &[(&str, &str)]) -> Leaves {
        pairs.iter().map(|(path, value)| ((*path).to_owned(), (*value).to_owned())).collect()
    }

    #[test]
    fn a_decision_is_a_field_that_says_which_step_comes_next() {
        let mut fields = Fields::default();
        for number in 0..12 {
            let (mark, next) =
                if number % 4 == 0 { ("\"no\"", "draft") } else { ("\"ok\"", "pay") };
            let colour = ["\"red\"", "\"green\"", "\"blue\""][number % 3];
            fields.add(leaves(&[("mark", mark), ("colour", colour)]), &[], next);
        }
        assert_eq!(fields.decisions(), [("mark", "\"no\"")]);
        let branches: Vec<_> = fields.branches().iter().map(|it| (it.value, it.share)).collect();
        assert_eq!(branches, [("\"no\"", 0.25), ("\"ok\"", 0.75)]);
    }

    #[test]
    fn scores_drift_first_and_identifiers_and_optional_fields_never() {
        let mut fields = Fields::default();
        let always = [("job", "\"j-1\""), ("pages", "1"), ("title", "\"a\""), ("score", "0.5")];
        fields.add(leaves(&always), &["j-1"], "");
        fields.add(leaves(&[&always[..], &[("extra", "7")]].concat()), &["j-1"], "");
        let drifts: Vec<_> = fields.drifts().iter().map(|it| (it.path, it.mode)).collect();
        assert_eq!(drifts, [("score", Some("label")), ("pages", None), ("title", Some("null"))]);
    }

    #[test]
    fn a_model_s_fields_are_found_in_its_prose_and_a_fingerprint_has_none() {
        let paths = |kind, payload: &'static str| {
            let result = Event { kind, payload: payload.into(), ..Event::default() };
            of_answer(&result).into_iter().map(|(path, _)| path).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(paths(EventKind::LlmResult, r#"{"text":"Sure: {\"a\":{\"b\":1}}!"}"#), "a.b");
        assert_eq!(paths(EventKind::LlmResult, r#"{"text":"} no {"}"#), "");
        assert_eq!(paths(EventKind::ToolResult, r#"{"fingerprint":"00"}"#), "");
        assert_eq!(paths(EventKind::ToolResult, r#"{"text":"hi","n":2}"#), "text n");
    }
}
