//! What healthy work looks like: its kinds, its steps, its pace and its spend.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::traffic::{Conversation, Seen, Traffic, step_of};
use crate::model::text::counted;
use crate::model::time::brief;
use crate::model::{Event, Status, Text, Timestamp};
use crate::observe::Settings;

/// A kind of work is explored once this many of its conversations have been seen from start to end.
pub const LEAST_SAMPLE: usize = 8;
/// With this many conversations, the usual branches have probably been seen too.
const GOOD_SAMPLE: usize = 30;
const MAX_SAMPLE: usize = 64;
/// A flow with fewer samples than this is not waited for. They may only be the tails of
/// conversations that were already under way when watching began.
const LEAST_TO_WAIT_FOR: usize = 3;
const TIMES_TO_SHOW_A_STEP: usize = 4;
const MAX_FLOWS: usize = u64::BITS as usize;
const SHORTEST_WATCH: Duration = Duration::from_secs(10);
const LEAST_LEAD: Duration = Duration::from_secs(2);
const LEAST_QUIET: Duration = Duration::from_secs(1);

/// One kind of work: all the conversations that begin with the same step.
pub struct Flow {
    pub samples: Vec<Conversation>,
    pub per_second: f64,
}

pub struct Baseline {
    /// Keyed by their first step.
    pub flows: IndexMap<Text, Flow>,
    pub receipts: Vec<(Timestamp, Seen)>,
    pub length: Duration,
    pub end: Timestamp,
    /// A conversation that has been silent for so long has probably ended.
    pub quiet: Duration,
    /// The duration of the longest conversation, from its first event to its last.
    pub longest: Duration,
    pub most_tokens: u64,
    pub steps: HashSet<Text>,
    endings: HashSet<Text>,
    /// Every step seen belongs to some complete conversation, and every flow has enough samples.
    is_complete: bool,
}

/// How far a conversation has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// It has ended as healthy ones do, or is a dead letter.
    Finished,
    /// Its last message names no recipient, and is a step that the baseline never took.
    Diverted,
    Unfinished,
}

impl Flow {
    /// Whether its events name their recipients, so that no workflow has to be learned.
    pub fn is_addressed(&self) -> bool {
        self.samples.iter().all(|it| it.messages().any(|event| event.to.is_some()))
    }

    /// The samples that a trial's observer needs as its warm-up. If events name recipients, a few
    /// examples of each step are enough. Otherwise it needs them all, to learn the workflow.
    pub fn digest(&self) -> Vec<&Conversation> {
        let (is_addressed, mut times_shown) = (self.is_addressed(), HashMap::<_, usize>::default());
        let shows_more = |conversation: &&Conversation| {
            let mut is_needed = !is_addressed;
            for step in conversation.all().filter_map(step_of).collect::<HashSet<_>>() {
                let times = times_shown.entry(step).or_default();
                *times += 1;
                is_needed |= *times <= TIMES_TO_SHOW_A_STEP;
            }
            is_needed
        };
        self.samples.iter().filter(shows_more).collect()
    }
}

impl Baseline {
    /// Learns from the conversations that were seen whole between `start` and `now`.
    pub fn of(traffic: &Traffic, start: Timestamp, now: Timestamp) -> Self {
        let all = || traffic.conversations.values();
        let exchanges: Vec<_> = all().filter(|it| it.has_several_steps()).collect();
        let pause = exchanges.iter().map(|it| it.longest_pause()).max().unwrap_or_default();
        let quiet = LEAST_QUIET.max(pause * 2);
        // A conversation first seen before `from` may have begun before watching did.
        let from = start + LEAST_LEAD.max(pause);
        let openings: HashSet<_> = exchanges.iter().map(|it| &it.opening).collect();
        let mut flows = IndexMap::<Text, Flow>::new();
        for conversation in all().filter(|it| it.began >= from && openings.contains(&it.opening)) {
            let flow = flows.entry(conversation.opening.clone());
            let flow = flow.or_insert(Flow { samples: Vec::new(), per_second: 0.0 });
            flow.per_second += 1.0 / now.since(from).as_secs_f64().max(1.0);
            if conversation.is_silent(now, quiet) && flow.samples.len() < MAX_SAMPLE {
                flow.samples.push(conversation.clone());
            }
        }
        let is_short = |flow: &Flow| (LEAST_TO_WAIT_FOR..GOOD_SAMPLE).contains(&flow.samples.len());
        let has_samples = !flows.values().any(is_short);
        flows.retain(|_, flow| flow.samples.len() >= LEAST_SAMPLE);
        flows.sort_keys();
        flows.truncate(MAX_FLOWS);

        let samples = || flows.values().flat_map(|flow| &flow.samples);
        let steps: HashSet<_> = samples().flat_map(Conversation::all).filter_map(step_of).collect();
        let last_step = |it: &Conversation| {
            it.messages().next_back().map_or_else(|| it.all().rev().find_map(step_of), step_of)
        };
        let tokens = |it: &Conversation| it.all().map(Event::tokens).fold(0, u64::saturating_add);
        let is_receipt = |(_, seen): &&(_, Seen)| matches!(seen, Seen::Status(status) if matches!(**status, Status::Receipt(_)));
        // A lone event of an unknown step may belong to a conversation that paused for longer than
        // any seen so far. If there is one, the baseline is not complete.
        let is_explained = |it: &Conversation| {
            it.began < from || !it.is_silent(now, quiet) || steps.contains(&it.opening)
        };
        Self {
            receipts: traffic.notices.iter().filter(is_receipt).cloned().collect(),
            length: now.since(start),
            end: now,
            quiet,
            longest: samples().map(|it| it.last.since(it.began)).max().unwrap_or_default(),
            most_tokens: samples().map(tokens).max().unwrap_or(0),
            endings: samples().filter_map(last_step).collect(),
            is_complete: has_samples && all().all(is_explained),
            steps,
            flows,
        }
    }

    /// Whether more watching would add little.
    pub fn is_enough(&self) -> bool {
        !self.flows.is_empty()
            && self.is_complete
            && self.length >= SHORTEST_WATCH.max((self.longest + self.quiet) * 3)
    }

    pub fn samples(&self) -> impl Iterator<Item = &Conversation> {
        self.flows.values().flat_map(|flow| &flow.samples)
    }

    /// The flows whose bits are set in `flows`.
    pub fn among(&self, flows: u64) -> impl Iterator<Item = &Flow> {
        self.flows.values().enumerate().filter(move |it| flows >> it.0 & 1 == 1).map(|it| it.1)
    }

    /// The bit of the conversation's flow, or 0 if that is not explored.
    pub fn flow_of(&self, conversation: &Conversation) -> u64 {
        self.flows.get_index_of(&conversation.opening).map_or(0, |index| 1 << index)
    }

    pub fn progress(&self, conversation: &Conversation, settings: &Settings) -> Progress {
        let is_ending = |event: &Event| {
            step_of(event).is_some_and(|step| self.endings.contains(&step))
                || settings.is_dead_letter(event)
        };
        let is_new = |event: &Event| step_of(event).is_some_and(|it| !self.steps.contains(&it));
        match conversation.messages().next_back() {
            _ if conversation.all().any(is_ending) => Progress::Finished,
            Some(last) if last.to.is_none() && is_new(last) => Progress::Diverted,
            _ => Progress::Unfinished,
        }
    }

    pub fn describe(&self) -> String {
        if self.flows.is_empty() {
            return format!("too few conversations were seen whole in {}", brief(self.length));
        }
        let seen = counted(self.samples().count() as u64, "conversation");
        let kinds = counted(self.flows.len() as u64, "kind");
        format!("{seen} of {kinds}, seen whole in {}", brief(self.length))
    }
}
