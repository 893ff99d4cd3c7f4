//! Detects the same idempotency key at two positions of one topic. Events with no such key are
//! compared by id.
//!
//! The parts of a streamed answer share an id, so they are duplicates only if the same part comes
//! twice.
//!
//! A message with an unreadable body and neither of those fields is compared by its record key and
//! its bytes.

use xxhash_rust::xxh3::xxh3_64;

use super::Detector;
use super::dead_letter::has_word;
use crate::model::{AnswerPart, Event, Finding, FindingKind, Text, Timestamp, text::shorten};
use crate::observe::board::{Coverage, Window};
use crate::observe::context::{Context, Episode};
use crate::observe::conversations::Conversations;
use crate::observe::digest::{Digest, Keys};
use crate::observe::look::Use;
use crate::observe::memory::{Memory, Share};
use crate::observe::rules::{Globs, Rules, rule};
use crate::observe::table::{Table, heap_of, joined, key_of};

const RETRY_WORDS: [&str; 2] = ["retry", "retries"];

/// This detector keeps nothing in a conversation's record.
pub type Part = ();

rule! {
    /// Topics on which a key may recur, such as compacted ones.
    ignore_topics: Globs = Globs::default(),
}

struct Original {
    name: Text,
    position: u64,
    /// Only 32 bits of the payload's hash, because a smaller entry lets the table remember more
    /// keys.
    payload: u32,
    seen: Timestamp,
    /// Different chunks have had this id, so it identifies a stream and not a single event.
    is_stream: bool,
    repeat: Option<Box<Repeat>>,
}

struct Repeat {
    position: u64,
    copies: u64,
    conflict: bool,
    episode: Episode,
}

pub struct DuplicateKey {
    rules: Rules<Rule>,
    seen: Table<Original>,
}

impl DuplicateKey {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        let heap = |original: &Original| {
            heap_of(&original.name) + original.repeat.as_ref().map_or(0, |_| size_of::<Repeat>())
        };
        Self { rules, seen: Table::new(memory.share(Share::Keys), heap).keeping_evicted_keys() }
    }
}

fn key_in(event: &Event) -> Option<&Text> {
    event.idempotency_key.as_ref().or(event.id.as_ref())
}

/// The key that duplicates of `event` share. Many systems put one idempotency key on every step of
/// an order, so this also covers the topic, type, tool and state.
pub fn step_of(event: &Event, keys: &Keys) -> Option<u64> {
    let key = |text: &Option<Text>| text.as_ref().map(|text| key_of(&[text]));
    // If a file names no topics, assume that each recipient (or else each sender) had its own.
    let topic =
        if event.message.topic.is_empty() { keys.to.unwrap_or(keys.agent) } else { keys.topic };
    if event.is_salvaged && key_in(event).is_none() {
        let record_key = event.message.key().filter(|_| !event.payload.is_empty())?;
        return Some(joined([xxh3_64(record_key), topic, keys.payload]));
    }
    let (own, [conversation, sender]) = if let Some(own) = key(&event.idempotency_key) {
        (own, [None, None])
    } else {
        // An id may be unique only within its conversation or, if it is a number, its sender.
        let is_number = event.id.as_ref()?.bytes().all(|byte| byte.is_ascii_digit());
        (part_of(event, keys)?, [keys.conversation, is_number.then_some(keys.agent)])
    };
    let optional = [key(&event.tool), key(&event.state), conversation, sender];
    Some(joined([own, topic, keys.type_name, joined(optional.map(|key| key.unwrap_or(0)))]))
}

/// The key of the event's id, combined with whatever distinguishes the parts of an answer that
/// share that id. `None` for a part that may legitimately repeat.
fn part_of(event: &Event, keys: &Keys) -> Option<u64> {
    let mark = match event.part {
        None | Some(AnswerPart::Chunk) => return Some(keys.name),
        Some(AnswerPart::Repeatable) => return None,
        Some(AnswerPart::Block) => event.seq.unwrap_or(0),
        Some(AnswerPart::Status) => event.ts.map_or(0, |ts| ts.micros() as u64),
    };
    Some(joined([keys.name, keys.payload, mark]))
}

impl Detector for DuplicateKey {
    fn on_event(
        &mut self,
        event: &Event,
        digest: &mut Digest,
        _: &mut Conversations,
        context: &mut Context<'_>,
    ) -> Use {
        let Some(step) = digest.keys.step else { return Use::Ignored };
        let key = key_in(event);
        let (message, rules) = (&event.message, &self.rules);
        let (position, seen) = (digest.keys.position, context.at());
        let payload = digest.keys.payload as u32;
        let name = || event.id.clone().unwrap_or_else(|| digest.name.text());
        let first =
            || Original { name: name(), position, payload, seen, is_stream: false, repeat: None };
        self.seen.update(step.get(), first, |original| {
            original.seen = seen;
            if original.payload != payload && event.idempotency_key.is_none() {
                original.is_stream |= event.part == Some(AnswerPart::Chunk);
            }
            if original.position == position
                || original.is_stream
                || original.repeat.as_ref().is_some_and(|repeat| repeat.position == position)
                || context.link.is_dead_letter
                || has_word(&message.topic, &RETRY_WORDS)
                || rules.of(&event.agent).ignore_topics.matches(&message.topic)
            {
                return;
            }
            let conflict = original.payload != payload;
            let summary = |copies, conflict| {
                let times = if copies == 2 { "twice".into() } else { format!("{copies} times") };
                let payloads = if conflict { "conflict" } else { "match" };
                format!(
                    "{} sent {} {times}; the payloads {payloads}",
                    event.agent,
                    shorten(key.map_or("one record", Text::as_str), 16)
                )
            };
            if let Some(repeat) = &mut original.repeat {
                repeat.position = position;
                repeat.copies += 1;
                repeat.conflict |= conflict;
                return context.extend(repeat.episode, |finding| {
                    finding.summary = summary(repeat.copies, repeat.conflict);
                    finding.evidence.push(event.name());
                    finding.waste(event);
                });
            }
            let mut finding = Finding::new(FindingKind::DuplicateKey, event, summary(2, conflict));
            finding.evidence.insert(0, original.name.clone());
            finding.waste(event);
            let episode = context.raise(finding);
            original.repeat = Some(Box::new(Repeat { position, copies: 2, conflict, episode }));
        });
        // A comparison of bytes does not count as a check, because different bytes may hold the
        // same id.
        if key.is_some() { Use::Checked } else { Use::Ignored }
    }

    fn prefetch(&self, keys: &Keys) {
        keys.step.inspect(|key| self.seen.prefetch(key.get()));
    }

    fn lacks(&self, seen: &Coverage) -> Option<&'static str> {
        (seen.id + seen.idempotency_key == 0).then_some("an `idempotency_key` or an `id`")
    }

    fn evicted(&self) -> u64 {
        self.seen.evicted()
    }

    fn missed(&self) -> u64 {
        self.seen.missed()
    }

    fn window(&self, now: Option<Timestamp>) -> Option<Window> {
        super::window_of(&self.seen, now, |entry| entry.seen)
    }
}
