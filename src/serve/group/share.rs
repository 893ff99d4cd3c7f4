//! The state of one member's partitions between two rebalances. It decides which events the member
//! counts and which findings it reports.
//!
//! This module does no I/O and reads no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;

use super::alignment::Alignment;
use super::note::{MAX_PROBLEM_BYTES, MAX_TOLD_PER_NOTE, Note};
use super::told::Told;
use crate::bus::{Commit, Commits, Offsets, Partition};
use crate::model::{Entry, Finding, FindingKind, Subjects, Text, Timestamp};
use crate::observe::Change;
use crate::session::{Admission, News};

/// The kinds of finding that need whole conversations. Seeing only part of a conversation can cause
/// a false one, or hide a real one.
pub const SPANNING: [FindingKind; 5] = [
    FindingKind::Loop,
    FindingKind::DuplicateEffect,
    FindingKind::LostEvent,
    FindingKind::Stall,
    FindingKind::SagaIncomplete,
];
/// The longest that a `SPANNING` finding is held back while the other members check the
/// partitioning of the traffic up to its time.
const LONGEST_HOLD: Duration = Duration::from_secs(120);
/// A tap that reports itself as caught up may still be this far behind.
const TOLERATED_LAG: Duration = Duration::from_secs(1);
/// Once the tap has caught up, timeouts for the messages that it reread expire within this time.
const SETTLING: Duration = Duration::from_secs(15);
const MAX_TOLD: usize = 2000;

pub type Notes = BTreeMap<Partition, Note>;

pub fn notes_in(commits: &Commits) -> Notes {
    commits
        .iter()
        .filter_map(|(key, commit)| Some((key.clone(), Note::decode(&commit.note)?)))
        .collect()
}

/// How far the previous owners of this member's partitions got. The fields are as in [`Note`].
#[derive(Clone, Copy)]
pub struct PriorProgress {
    pub since: Timestamp,
    pub read: Timestamp,
    floor: Timestamp,
}

impl PriorProgress {
    /// Combines the notes of the partitions in `own`. A new group has none, and begins at `start`.
    pub fn of(own: &BTreeSet<Partition>, notes: &Notes, start: Timestamp) -> Self {
        let of_own = || own.iter().filter_map(|partition| notes.get(partition));
        let least = |time: fn(&Note) -> Timestamp| {
            of_own().map(time).min().or_else(|| notes.values().map(time).min())
        };
        Self {
            since: notes.values().map(|note| note.since).min().unwrap_or(start),
            read: least(|note| note.read).unwrap_or(start),
            floor: least(|note| note.floor).unwrap_or_default(),
        }
    }
}

/// The member's offsets in one partition.
struct PartitionOffsets {
    /// Messages before this offset were counted by a previous owner.
    counted_from: i64,
    next: i64,
}

pub struct Share {
    pub alignment: Alignment,
    lanes: BTreeMap<Text, HashMap<i32, PartitionOffsets>>,
    window: Duration,
    prior: PriorProgress,
    floor: Timestamp,
    told: Told,
    taken_over: Timestamp,
    now: Timestamp,
    /// `reached` is the time up to which the traffic has been read. `caught_up` is when the tap
    /// first caught up with the present.
    reached: Timestamp,
    caught_up: Option<Timestamp>,
    is_behind: bool,
    /// Every other member has checked its partitioning up to this time. `None` if this is the only
    /// member.
    vouched: Option<Timestamp>,
    own_problem: Option<String>,
    others_problem: Option<String>,
    /// Whether a finding has been reported since the last commit.
    pub has_news: bool,
    /// How many findings were muted because conversations are split between members.
    pub suppressed: u64,
}

impl Share {
    /// `counted` has, for each of the member's partitions, the first offset that nobody has
    /// counted.
    pub fn new(
        counted: &Offsets,
        alignment: Alignment,
        (prior, told): (PriorProgress, Told),
        window: Duration,
        now: Timestamp,
    ) -> Self {
        let mut lanes = BTreeMap::<_, HashMap<_, _>>::new();
        for ((topic, number), offset) in counted {
            lanes
                .entry(topic.clone())
                .or_default()
                .insert(*number, PartitionOffsets { counted_from: *offset, next: 0 });
        }
        Self {
            alignment,
            lanes,
            window,
            prior,
            floor: prior.floor,
            told,
            taken_over: now,
            now,
            reached: Timestamp::default(),
            caught_up: None,
            is_behind: true,
            vouched: Some(Timestamp::default()),
            own_problem: None,
            others_problem: None,
            has_news: false,
            suppressed: 0,
        }
    }

    fn lane(&mut self, topic: &str, partition: &str) -> Option<&mut PartitionOffsets> {
        self.lanes.get_mut(topic)?.get_mut(&partition.parse().ok()?)
    }

    pub fn on_entries(&mut self, entries: &[Entry], now: Timestamp) {
        self.now = now;
        for entry in entries {
            match entry {
                Entry::Message(message) => {
                    let lane = self.lane(&message.topic, &message.position.partition);
                    let Some((lane, offset)) =
                        lane.zip(message.position.offset.parse::<i64>().ok())
                    else {
                        continue;
                    };
                    if offset < lane.next {
                        // Offsets went backwards, so the topic was deleted and created again.
                        lane.counted_from = 0;
                    }
                    lane.next = offset + 1;
                    self.alignment.on_message(message, now);
                    if let Some(time) = message.time.filter(|time| self.is_behind && *time <= now) {
                        self.reached = time;
                    }
                }
                Entry::Tick { behind } => self.is_behind = *behind,
                _ => {}
            }
        }
        if !self.is_behind {
            self.reached = now - TOLERATED_LAG;
            self.caught_up.get_or_insert(now);
        }
    }

    pub fn on_changes(&mut self, changes: &[Change]) {
        for change in changes {
            if let Change::Event(event) = change {
                self.alignment.on_event(event, self.now);
            }
        }
    }

    /// Whether to count `change` in the metrics. False if a previous owner has counted it.
    pub fn counts(&mut self, change: &Change) -> bool {
        let mut is_new = |topic, partition, offset: &str| {
            let both = self.lane(topic, partition).zip(offset.parse::<i64>().ok());
            both.is_none_or(|(lane, offset)| offset >= lane.counted_from)
        };
        match change {
            Change::Event(event) => {
                let position = &event.message.position;
                is_new(&event.message.topic, &position.partition, &position.offset)
            }
            Change::Unreadable { place, .. } => {
                let parts = place
                    .split_once(' ')
                    .and_then(|(topic, rest)| Some((topic, rest.split_once('@')?)));
                parts.is_none_or(|(topic, (partition, offset))| is_new(topic, partition, offset))
            }
            _ => true,
        }
    }

    /// Decides whether a new finding is reported, held back, muted, or adopted from a previous
    /// owner.
    pub fn admit(&mut self, finding: &Finding) -> Admission {
        let began = finding.exhibits.iter().map(|it| it.seen).fold(finding.began(), Timestamp::min);
        // The earliest time at which a previous owner could have reported it. For a timeout,
        // `raised` is no guide, because timeouts fire only after the rereading.
        let due = if Subjects::ABSENCES.contains(finding.kind) { began } else { finding.raised };
        let is_from_rereading = |time| self.caught_up.is_none_or(|at| time <= at + SETTLING);
        let (is_old, is_reread) = (is_from_rereading(began), is_from_rereading(finding.raised));
        if let Some(admission) = self.told.recognise(finding, began, is_old) {
            return admission;
        }
        // Mute what previous owners have already judged. That includes false findings from
        // conversations that began before the reread window.
        if is_reread && due < self.prior.floor {
            return Admission::Mute;
        }
        let Some(vouched) = self.vouched.filter(|_| SPANNING.contains(&finding.kind)) else {
            return Admission::Tell;
        };
        let waited = self.now.since(finding.raised.max(self.caught_up.unwrap_or(self.taken_over)));
        if self.is_blind() {
            self.suppressed += 1;
            Admission::Mute
        } else if finding.raised <= vouched || waited >= LONGEST_HOLD {
            Admission::Tell
        } else {
            Admission::Hold
        }
    }

    pub fn on_news(&mut self, News { status, id, finding }: &News) {
        self.told.note(*status, *id, finding, self.now);
        self.has_news = true;
    }

    /// Why conversations may be split, as this member or another has found.
    pub fn problem(&self) -> Option<&str> {
        self.own_problem.as_deref().or(self.others_problem.as_deref())
    }

    /// Whether split conversations affect this member. They do not if it holds every partition.
    pub fn is_blind(&self) -> bool {
        self.problem().is_some() && self.vouched.is_some()
    }

    /// Whether every member has checked the partitioning of all the traffic that it reread.
    pub fn has_been_checked(&self) -> bool {
        self.vouched.unwrap_or(self.reached) >= self.taken_over
    }

    /// Reads the notes of the other members' partitions: how far they have checked, and what they
    /// found.
    pub fn hear(&mut self, notes: &Notes, topics: &BTreeMap<Text, i32>) {
        let all =
            topics.iter().flat_map(|(topic, count)| (0..*count).map(move |it| (topic.clone(), it)));
        let is_own = |(topic, number): &Partition| {
            self.lanes.get(topic).is_some_and(|it| it.contains_key(number))
        };
        // Ignore notes that were written before the rebalance.
        let current =
            |partition| notes.get(&partition).filter(|note| note.written >= self.taken_over);
        let others: Vec<_> = all.filter(|partition| !is_own(partition)).map(current).collect();
        let checked = others.iter().map(|note| note.map(|it| it.checked).unwrap_or_default()).min();
        self.vouched = checked.map(|checked| checked.min(self.reached));
        self.others_problem = others.iter().find_map(|note| (*note)?.problem.clone());
        self.own_problem = self.alignment.problem(self.now);
    }

    pub fn commits(&mut self) -> Commits {
        let read = self.prior.read.max(self.reached);
        let room =
            MAX_TOLD.min(MAX_TOLD_PER_NOTE * self.lanes.values().map(HashMap::len).sum::<usize>());
        let (told, left_out) = self.told.pack(room, read - self.window, self.now);
        let is_settled =
            !self.is_behind && self.caught_up.is_some_and(|at| self.now >= at + SETTLING);
        let judged = is_settled.then(|| self.now - self.window / 2);
        self.floor = [left_out, judged].into_iter().flatten().fold(self.floor, Timestamp::max);
        self.has_news = false;
        let mut problem = self.alignment.problem(self.now);
        if let Some(text) = &mut problem {
            text.truncate(text.floor_char_boundary(MAX_PROBLEM_BYTES));
        }
        let (mut parts, mut commits) = (told.chunks(MAX_TOLD_PER_NOTE), Commits::new());
        for (topic, lanes) in &self.lanes {
            for (number, lane) in lanes {
                let note = Note {
                    written: self.now,
                    since: self.prior.since,
                    read,
                    checked: self.reached,
                    floor: self.floor,
                    problem: problem.take(),
                    told: parts.next().unwrap_or_default().to_vec(),
                };
                let commit =
                    Commit { offset: lane.counted_from.max(lane.next), note: note.encode() };
                commits.insert((topic.clone(), *number), commit);
            }
        }
        commits
    }
}
