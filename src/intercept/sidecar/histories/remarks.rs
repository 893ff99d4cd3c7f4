//! Recent answers and tool calls of models, kept to detect which agent continues from each.
//!
//! Work passes between agents by a hand-off, by a tool that runs another agent, or because the
//! program puts one agent's answer into another's prompt. In each case the next request shows it.

use std::cell::OnceCell;
use std::collections::VecDeque;

use serde_json::Value;

use super::Seat;
use crate::fault::api::ToolCall;
use crate::fault::json;
use crate::intercept::sidecar::agents::{Speaker, names};
use crate::model::Text;

const MAX_REMARKS: usize = 256;
const MAX_TEXT_BYTES: usize = 4 << 10;
/// How much of a prompt is searched for quotations.
const MAX_SEARCHED_BYTES: usize = 64 << 10;
const MAX_QUOTES: usize = 4;
/// A shorter text, or a single word, could stand in a prompt by chance.
const MIN_QUOTE_BYTES: usize = 16;
const MAX_QUOTE_BYTES: usize = 200;

/// A model's answer, or one of its tool calls.
pub struct Remark {
    pub seat: Seat,
    /// The start of the answer, or of the call's arguments.
    pub text: String,
    pub call: Option<Call>,
    /// The agents that have continued from this remark.
    takers: Vec<Speaker>,
    quotes: OnceCell<Vec<String>>,
}

pub struct Call {
    /// Its key among the calls that await their result.
    pub key: u64,
    pub tool: Text,
    pub hands_to: Option<String>,
}

impl Call {
    pub fn new(key: u64, tool: Text, call: &ToolCall) -> Self {
        Self { key, hands_to: names::hand_off_target(&tool, &call.arguments), tool }
    }
}

impl Remark {
    pub fn new(seat: &Seat, text: &str, call: Option<Call>) -> Self {
        Self {
            seat: seat.clone(),
            text: start_of(text.trim(), MAX_TEXT_BYTES).to_owned(),
            call,
            takers: Vec::new(),
            quotes: OnceCell::new(),
        }
    }

    pub fn hands_to(&self) -> Option<&str> {
        self.call.as_ref()?.hands_to.as_deref()
    }

    pub fn is_of(&self, text: &str) -> bool {
        self.text == start_of(text.trim(), MAX_TEXT_BYTES)
    }

    pub fn is_taken(&self) -> bool {
        !self.takers.is_empty()
    }

    pub fn is_open_to(&self, speaker: Option<&Speaker>) -> bool {
        speaker
            .is_none_or(|speaker| *speaker != self.seat.speaker && !self.takers.contains(speaker))
    }

    pub fn take(&mut self, speaker: &Speaker) {
        self.takers.push(speaker.clone());
    }

    /// Whether `news`, the new content of a request, quotes enough of this remark to rule out
    /// chance.
    pub fn is_quoted_in(&self, news: &str) -> bool {
        let news = start_of(news, MAX_SEARCHED_BYTES);
        self.quotes.get_or_init(|| quotes(&self.text)).iter().any(|quote| news.contains(quote))
    }
}

fn start_of(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The phrases of `text` that a prompt might repeat, escaped as they are in a request's news.
fn quotes(text: &str) -> Vec<String> {
    let document: Value = serde_json::from_str(text).unwrap_or_default();
    let mut phrases = vec![text];
    let mut values = vec![&document];
    while let Some(value) = values.pop() {
        match value {
            Value::String(phrase) => phrases.push(phrase.trim()),
            Value::Array(items) => values.extend(items),
            Value::Object(members) => values.extend(members.values()),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
    let is_telling =
        |it: &&str| it.len() >= MIN_QUOTE_BYTES && (it.contains(' ') || !it.is_ascii());
    let escaped = |phrase| json::escaped(start_of(phrase, MAX_QUOTE_BYTES));
    phrases.into_iter().filter(is_telling).take(MAX_QUOTES).map(escaped).collect()
}

/// Oldest first.
#[derive(Default)]
pub struct Remarks(pub VecDeque<Remark>);

impl Remarks {
    pub fn add(&mut self, remark: Remark) {
        if self.0.len() == MAX_REMARKS {
            self.0.pop_front();
        }
        self.0.push_back(remark);
    }

    /// Finds another agent's remark, in any conversation, that `news` quotes, and returns its seat.
    /// If several match, it prefers one in the `likely` conversation, and then one that nobody has
    /// taken.
    pub fn quoted(&self, news: &str, by: Option<&Speaker>, likely: Option<&Text>) -> Option<&Seat> {
        let quoted = self.0.iter().filter(|it| it.is_open_to(by) && it.is_quoted_in(news));
        Some(&quoted.max_by_key(|it| (Some(&it.seat.conversation) == likely, !it.is_taken()))?.seat)
    }

    /// The seats of the hand-offs that no agent has taken yet, earliest first.
    pub fn waiting_hand_offs(&self, by: Option<&Speaker>) -> impl Iterator<Item = &Seat> {
        let waits =
            move |it: &&Remark| it.hands_to().is_some() && !it.is_taken() && it.is_open_to(by);
        self.0.iter().filter(waits).map(|it| &it.seat)
    }

    /// The indices of the remarks in `conversation` that `speaker` could take, latest first.
    pub fn open_in(&self, conversation: &Text, speaker: Option<&Speaker>) -> Vec<usize> {
        let is_open = |it: &Remark| it.seat.conversation == *conversation && it.is_open_to(speaker);
        (0..self.0.len()).rev().filter(|place| is_open(&self.0[*place])).collect()
    }
}
