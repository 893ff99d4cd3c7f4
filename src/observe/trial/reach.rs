//! Works out how much of the traffic that each check examined was touched by the experiment's
//! faults.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::commands::{Commands, LastWord};
use super::repeats::unseen_repeats;
use super::risk::{Risk, Risks};
use super::site::{Site, Touch};
use super::trace::{Row, Trace};
use crate::model::{BySubject, FaultKind, FindingKind, Point, Subject, Subjects, Text, Timestamp};
use crate::observe::board::FaultRecord;

/// These subjects concern a whole conversation, so its events from before a hit also count as
/// touched.
const OF_WHOLE_CONVERSATIONS: Subjects = Subjects::of(&[
    Subject::Finding(FindingKind::LostEvent),
    Subject::Finding(FindingKind::SagaIncomplete),
    Subject::Finding(FindingKind::DeadLetter),
]);
/// These subjects concern an agent's load, which a fault can change even in conversations that it
/// never hit.
pub const OF_LOAD: Subjects = Subjects::of(&[
    Subject::Finding(FindingKind::Stall),
    Subject::Finding(FindingKind::TokenSpike),
    Subject::Finding(FindingKind::RateLimitCascade),
    Subject::Latency,
    Subject::Calls,
    Subject::Tokens,
    Subject::Cost,
    Subject::Recovery,
]);

/// Retries affect these subjects in agents upstream of the faulted one too.
const OF_LOAD_UPSTREAM: Subjects = Subjects::of(&[
    Subject::Finding(FindingKind::TokenSpike),
    Subject::Finding(FindingKind::RateLimitCascade),
    Subject::Tokens,
    Subject::Cost,
]);

#[derive(Default)]
pub struct Reach {
    /// By agent: what was examined in the traffic that the faults touched.
    pub under_fault: BTreeMap<Text, BySubject>,
    /// For each of the plan's faults, the subjects that were examined in the traffic that it
    /// touched.
    pub examined: Vec<Subjects>,
    pub threads: HashSet<u64>,
    pub topics: HashSet<Text>,
    /// The duration of the longest conversation.
    pub longest_conversation: Duration,
    pub risks: Risks,
    /// `threads` is known to be complete: every hit named its message, and none can have harmed
    /// another conversation.
    pub is_exact: bool,
    /// The topics on which a fault may have published a message twice.
    pub copied_topics: HashSet<Text>,
    /// The calls after which an agent may have died, each with the index of its fault in the plan.
    pub last_words: Vec<(usize, LastWord)>,
}

impl Reach {
    /// `records` has an entry for each of the plan's faults.
    pub fn of(
        trace: &Trace,
        records: &[Option<&FaultRecord>],
        commands: &Commands,
        mut risk: Risk<'_>,
    ) -> Self {
        let (longest_conversation, is_linked) = conversations_in(trace);
        let mut reach = Self { longest_conversation, is_exact: true, ..Self::default() };
        let mut examined = vec![Subjects::NONE; trace.rows.len()];
        let mut is_touched = vec![false; trace.rows.len()];
        let mut topics = HashSet::default();
        for (place, record) in records.iter().enumerate() {
            let mut by_this_fault = Subjects::NONE;
            for site in record.iter().flat_map(|record| Site::all(trace, record)) {
                let is_repeat = matches!(site.kind, FaultKind::Duplicate | FaultKind::LostAck);
                reach.is_exact &= !(site.has_untraced_hits
                    || site.is_in_calls()
                    || is_repeat
                    || site.kind == FaultKind::Crash);
                if is_repeat && site.is_at(Point::Publish) {
                    let topics = site.outputs().map(|row| trace.name(trace.rows[row].topic));
                    reach.copied_topics.extend(topics.cloned());
                }
                reach.last_words.extend(commands.last_word(trace, &site).map(|it| (place, it)));
                let mut touches = site.touches(is_linked);
                commands.spread(trace, &site, &mut touches);
                let touched =
                    || trace.rows.iter().zip(&touches).filter(|(_, it)| **it != Touch::None);
                let mut senders = HashMap::default();
                for (row, touch) in touched() {
                    let furthest = senders.entry(row.agent).or_insert(*touch);
                    *furthest = (*touch).max(*furthest);
                }
                reach.threads.extend(touched().filter_map(|(row, _)| row.thread));
                topics.extend(touched().map(|(row, _)| row.topic));
                for ((row, touch), examined) in trace.rows.iter().zip(&touches).zip(&mut examined) {
                    let subjects = row.look.checked
                        & reached(
                            row,
                            *touch,
                            senders.get(&row.agent).copied().unwrap_or(Touch::None),
                        );
                    *examined |= subjects;
                    by_this_fault |= subjects;
                }
                for (is_touched, touch) in is_touched.iter_mut().zip(&touches) {
                    *is_touched |= *touch == Touch::Event;
                }
                for row in risk.weigh(&site) {
                    examined[row] |= FindingKind::LostEvent;
                    by_this_fault |= FindingKind::LostEvent;
                }
            }
            reach.examined.push(by_this_fault);
        }
        let mut by_agent = HashMap::<_, BySubject>::default();
        for (row, subjects) in trace.rows.iter().zip(examined) {
            by_agent.entry(row.agent).or_default().count(subjects);
        }
        let named = by_agent.into_iter().map(|(agent, counts)| (trace.name(agent).clone(), counts));
        reach.under_fault = named.collect();
        reach.topics = topics.into_iter().map(|topic| trace.name(topic).clone()).collect();
        // A message that never became an event has no row, so also add the topics that faults
        // select.
        let selected = records.iter().flatten().filter_map(|it| it.arm.fault.topic.as_deref());
        reach.topics.extend(selected.map(Text::from));
        reach.risks = risk.conclude(&reach.threads);
        let repeats = unseen_repeats(trace, &is_touched);
        reach.risks.blind_spots.extend(repeats.into_iter().map(|spot| (spot, Vec::new())));
        reach
    }
}

/// The subjects for which `row` counts as under a fault. `touch` is how the fault touched this row,
/// and `of_sender` is the strongest touch on any row of the same sender.
fn reached(row: &Row, touch: Touch, of_sender: Touch) -> Subjects {
    let subjects = match touch {
        Touch::Event => Subjects::ALL,
        Touch::Conversation => OF_WHOLE_CONVERSATIONS,
        Touch::None => Subjects::NONE,
    };
    let of_load = match of_sender {
        Touch::Event => OF_LOAD,
        Touch::Conversation => OF_LOAD_UPSTREAM,
        Touch::None => Subjects::NONE,
    };
    (subjects | of_load).only_if(row.in_test)
}

/// The duration of the longest conversation, and whether any thread or message key links events of
/// two different streams.
fn conversations_in(trace: &Trace) -> (Duration, bool) {
    let mut first: HashMap<u64, (Timestamp, _)> = HashMap::default();
    let (mut longest, mut is_linked) = (Duration::ZERO, false);
    for row in trace.rows.iter().filter(|row| row.is_on_bus()) {
        for tie in row.ties() {
            let (began, stream) = *first.entry(tie).or_insert((row.at, row.stream()));
            is_linked |= stream != row.stream();
            if Some(tie) == row.thread {
                longest = longest.max(row.at.since(began));
            }
        }
    }
    (longest, is_linked)
}
