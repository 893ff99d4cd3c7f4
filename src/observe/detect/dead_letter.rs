//! Detects dead letters, and reports those from one agent on one topic as one finding.

use serde_json::Value;

use super::Detector;
use crate::model::text::{counted, shorten};
use crate::model::{Event, EventKind, Finding, FindingKind, Text, Timestamp};
use crate::observe::Settings;
use crate::observe::board::Coverage;
use crate::observe::context::{Context, Episode};
use crate::observe::conversations::Conversations;
use crate::observe::digest::Digest;
use crate::observe::look::Use;
use crate::observe::memory::{Memory, Share};
use crate::observe::rules::{AtLeast, ConfigDuration, Globs, Rules, rule};
use crate::observe::table::{Table, key_of};

const QUEUE_WORDS: [&str; 5] = ["dlq", "dlt", "dlx", "deadletter", "deadletters"];

/// This detector keeps nothing in a conversation's record.
pub type Part = ();

rule! {
    min_letters: AtLeast<1> = AtLeast(1),
    /// An episode ends after this long without a dead letter.
    window: ConfigDuration = ConfigDuration::seconds(60),
    /// Patterns for dead-letter topics whose names are not recognised automatically.
    topics: Globs = Globs::default(),
}

/// Whether `topic` contains one of `words` as a whole word, or as two adjacent words: `dead-letter`
/// matches `deadletter`.
pub fn has_word(topic: &str, words: &[&str]) -> bool {
    let mut previous = "";
    topic.split(|c: char| !c.is_ascii_alphabetic()).any(|part| {
        let before = std::mem::replace(&mut previous, part);
        words.iter().any(|word| {
            word.eq_ignore_ascii_case(part)
                || word.split_at_checked(before.len()).is_some_and(|(head, tail)| {
                    tail.eq_ignore_ascii_case(part) && head.eq_ignore_ascii_case(before)
                })
        })
    })
}

fn has_usual_name(topic: &str) -> bool {
    has_word(topic, &QUEUE_WORDS) || topic.contains("DeadLetter")
}

impl Settings {
    /// The same test as [`Queues::hold`], without its cache, for callers that rarely ask.
    pub fn is_dead_letter(&self, event: &Event) -> bool {
        let topic = &event.message.topic;
        event.kind == EventKind::DeadLetter
            || has_usual_name(topic)
            || self.dead_letter.of(&event.agent).topics.matches(topic)
    }
}

/// Recognises dead letters by their type or topic, and caches the answer for each topic.
pub struct Queues {
    rules: Rules<Rule>,
    by_topic: Table<bool>,
}

impl Queues {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        Self { rules, by_topic: Table::new(memory.share(Share::Names), |_| 0) }
    }

    /// Whether `topic` is a dead-letter queue.
    pub fn include(&mut self, topic: &str) -> bool {
        self.include_keyed(topic, key_of(&[topic]))
    }

    fn include_keyed(&mut self, topic: &str, key: u64) -> bool {
        self.by_topic.update(key, || has_usual_name(topic), |is_queue| *is_queue)
            || self.rules.usual.topics.matches(topic)
    }

    /// Whether `event` is a dead letter.
    pub fn hold(&mut self, event: &Event, digest: &Digest) -> bool {
        let topic = &event.message.topic;
        event.kind == EventKind::DeadLetter
            || self.include_keyed(topic, digest.keys.topic)
            || self.rules.of(&event.agent).topics.matches(topic)
    }
}

/// The dead letters from one agent on one topic in the current episode.
#[derive(Default)]
struct Pile {
    letters: u64,
    latest: Timestamp,
    names: Vec<Text>,
    episode: Option<Episode>,
}

pub struct DeadLetter {
    rules: Rules<Rule>,
    piles: Table<Pile>,
}

impl DeadLetter {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        Self { rules, piles: Table::new(memory.share(Share::Names), |pile| pile.names.len() * 64) }
    }
}

fn reason_of(event: &Event) -> Option<String> {
    let payload: Value = serde_json::from_slice(&event.payload).ok()?;
    let places = ["/error", "/error/message", "/reason", "/message"];
    let reason = places.into_iter().find_map(|place| payload.pointer(place)?.as_str())?;
    Some(format!(": {}", shorten(reason, 80)))
}

impl Detector for DeadLetter {
    fn on_event(
        &mut self,
        event: &Event,
        _: &mut Digest,
        _: &mut Conversations,
        context: &mut Context<'_>,
    ) -> Use {
        if !context.link.is_dead_letter {
            return Use::Ignored;
        }
        let (rule, now) = (self.rules.of(&event.agent), context.clock());
        self.piles.update(key_of(&[&event.agent, &event.message.topic]), Pile::default, |pile| {
            if now.since(pile.latest) > rule.window.0 {
                *pile = Pile::default();
            }
            pile.latest = now;
            pile.letters += 1;
            let count = format!("{} from {}", counted(pile.letters, "dead letter"), event.agent);
            if let Some(episode) = pile.episode {
                return context.extend(episode, |finding| {
                    let opening = format!(" from {}", event.agent);
                    let reason = finding.summary.split_once(&opening).map_or("", |(_, rest)| rest);
                    finding.summary = count + reason;
                    finding.evidence.push(event.name());
                    finding.waste(event);
                });
            }
            if pile.names.len() == Finding::MAX_EVIDENCE {
                pile.names.remove(0);
            }
            pile.names.push(event.name());
            if pile.letters >= rule.min_letters.0 {
                let summary = count + &reason_of(event).unwrap_or_default();
                let mut finding = Finding::new(FindingKind::DeadLetter, event, summary);
                finding.evidence = std::mem::take(&mut pile.names);
                finding.occurrences = pile.letters;
                finding.waste(event);
                pile.episode = Some(context.raise(finding));
            }
        });
        Use::Checked
    }

    fn lacks(&self, _seen: &Coverage) -> Option<&'static str> {
        None
    }

    fn evicted(&self) -> u64 {
        self.piles.evicted()
    }

    fn missed(&self) -> u64 {
        self.piles.missed()
    }
}
