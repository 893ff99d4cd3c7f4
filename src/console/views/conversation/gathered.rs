//! The events and findings of one conversation, gathered from the board and from the tape.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::console::scene::Scene;
use crate::model::{Event, Finding, Text, Timestamp};
use crate::observe::Board;
use crate::session::{Request, Transcript};

const MAX_EVENTS: usize = 5000;
const CLOCK_SLACK_MICROS: u64 = 50_000;

#[derive(Default)]
pub struct Gathered {
    /// Without a name, the conversation is whatever `parent_id` links to the seed.
    pub name: Option<Text>,
    seed: Option<Arc<Event>>,
    /// In order of time. They stay here after the board has evicted them.
    pub events: Vec<Arc<Event>>,
    /// Keyed by the index in `events` of the event after which they are shown.
    pub findings: BTreeMap<usize, Vec<Arc<Finding>>>,
    /// The conversation's total number of events, if the tape's index knows it.
    pub total: Option<u64>,
    has_asked: bool,
    has_answer: bool,
    /// The counts of events and findings when the boards were last searched.
    searched: Option<[u64; 3]>,
}

impl Gathered {
    /// `known` lists events that may belong to the conversation and that the board may have
    /// evicted.
    pub fn around(seed: &Arc<Event>, known: &[Arc<Event>]) -> Self {
        let same = known.iter().filter(|event| event.conversation == seed.conversation);
        Self {
            name: seed.conversation.clone(),
            seed: Some(Arc::clone(seed)),
            events: same.chain([seed]).cloned().collect(),
            ..Self::default()
        }
    }

    pub fn named(name: &Text, total: u64) -> Self {
        Self { name: Some(name.clone()), total: Some(total), ..Self::default() }
    }

    /// Whether the tape has yet to send the transcript.
    pub fn is_loading(&self) -> bool {
        self.name.is_some() && !self.has_answer
    }

    pub fn has_seed(&self) -> bool {
        self.seed.is_some()
    }

    /// The time of the event that the conversation was opened from, or else of its last event.
    pub fn time(&self) -> Option<Timestamp> {
        self.seed.as_ref().or(self.events.last()).map(|event| event.seen)
    }

    /// Whether the board has evicted events that can be seen only by going back in time.
    pub fn is_partly_forgotten(&self, board: &Board) -> bool {
        let oldest = board.recent.front().map(|event| event.seen);
        let is_evicted = self.seed.as_ref().is_some_and(|seed| oldest > Some(seed.seen));
        is_evicted && self.total.is_none() && !self.is_loading()
    }

    /// Requests the transcript from the tape once, unless the board already had every event.
    pub fn take_lookup(&mut self) -> Option<Request> {
        let is_whole = self.total.is_some_and(|total| total <= self.events.len() as u64);
        let name = self.name.as_ref().filter(|_| !self.has_asked && !is_whole)?;
        self.has_asked = true;
        Some(Request::Transcript(name.clone()))
    }

    /// A conversation without a name is rebuilt from `parent_id` links after each move in time.
    pub fn handle_time_travel(&mut self) {
        if self.name.is_none() {
            (self.events, self.searched) = (self.seed.iter().cloned().collect(), None);
        }
    }

    /// Returns whether anything may have changed.
    pub fn update(&mut self, scene: &Scene) -> bool {
        let (shown, last) = (scene.board, scene.at_end().board);
        let answer = scene.snapshot.lookups.transcript.as_deref().filter(|transcript| {
            Some(&transcript.conversation) == self.name.as_ref()
                && (!self.has_answer || transcript.total > self.total.unwrap_or(0))
        });
        let counts = Some([shown.events, last.events, last.findings.total()]);
        if std::mem::replace(&mut self.searched, counts) == counts && answer.is_none() {
            return false;
        }
        // The board's events go first, because deduplication keeps the first copy, and the board's
        // copy has the agent's latest name.
        let mut events = match &self.seed {
            Some(seed) if self.name.is_none() => linked_to(seed, shown),
            _ => {
                let recent = last.recent.iter().chain(&shown.recent);
                recent.filter(|event| event.conversation == self.name).cloned().collect()
            }
        };
        events.append(&mut self.events);
        if let Some(Transcript { events: taped, total, .. }) = answer {
            events.extend(taped.iter().cloned());
            (self.has_answer, self.total) =
                (true, self.total.max(Some(*total).filter(|it| *it > 0)));
        }
        self.events = in_order(events);
        self.place_findings(last);
        true
    }

    /// Puts each finding after the event that raised it, or else after the last event before the
    /// finding was raised.
    fn place_findings(&mut self, board: &Board) {
        let places: HashMap<_, _> = self.events.iter().map(|event| event.name()).zip(0..).collect();
        self.findings.clear();
        for (kind, _) in board.findings.counts() {
            for finding in board.findings.of_kind(kind) {
                let is_own = finding.conversation == self.name;
                if !is_own && finding.conversation.is_some() {
                    continue;
                }
                let by_time = || {
                    let before = self.events.partition_point(|event| event.seen <= finding.raised);
                    (is_own && self.name.is_some()).then(|| before.saturating_sub(1))
                };
                if let Some(place) = places.get(&finding.event).copied().or_else(by_time) {
                    self.findings.entry(place).or_default().push(Arc::clone(finding));
                }
            }
        }
    }
}

fn linked_to(seed: &Event, board: &Board) -> Vec<Arc<Event>> {
    let mut ids: HashSet<&Text> = seed.id.iter().chain(&seed.parent_id).collect();
    let mut linked = Vec::new();
    // The backward pass finds the ancestors, and the forward pass finds all their descendants.
    for event in board.recent.iter().rev().chain(&board.recent) {
        let links = event.id.iter().chain(&event.parent_id);
        if links.clone().any(|id| ids.contains(id)) {
            ids.extend(links);
            linked.push(Arc::clone(event));
        }
    }
    linked
}

/// Sorts the events by time, removes duplicates, and gives each agent its latest name.
fn in_order(mut events: Vec<Arc<Event>>) -> Vec<Arc<Event>> {
    // The sender's timestamps are more precise than the broker's, so they are used if the two
    // clocks nearly agree.
    let is_near = |event: &Event, own: &Timestamp| {
        own.micros().abs_diff(event.seen.micros()) < CLOCK_SLACK_MICROS
    };
    events.sort_by_key(|event| {
        (event.ts.filter(|own| is_near(event, own)).unwrap_or(event.seen), event.arrival)
    });
    events.dedup_by_key(|event| event.arrival);
    events.drain(..events.len().saturating_sub(MAX_EVENTS));
    let mut new_names = HashMap::<Text, Text>::new();
    for event in events.iter_mut().rev() {
        if let Some(name) = new_names.get(&event.agent) {
            Arc::make_mut(event).agent.clone_from(name);
        }
        new_names.extend(event.former_name().map(|was| (was, event.agent.clone())));
    }
    events
}
