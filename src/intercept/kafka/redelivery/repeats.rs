//! The records that are to be delivered again, and the stage that each has reached.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use hashlink::LruCache;
use tokio::time::Instant;

use super::Position;
use super::groups::Member;
use crate::intercept::engine::PendingHit;
use crate::intercept::kafka::tables::key_of;
use crate::model::Text;

/// Past either of these limits, a record is not selected.
pub const MAX_PER_PARTITION: usize = 1000;
const MAX_BYTES: usize = 64 << 20;
/// What a repeat costs besides its record.
const OVERHEAD_BYTES: usize = 1024;
/// The limit on `Repeats::marks`, which has one entry for each fault, agent and partition.
const MAX_MARKS: usize = 10_000;
const SWEEP_EVERY: Duration = Duration::from_millis(100);

/// A record in a Fetch that a fault wants delivered `times` more.
pub struct Selected {
    pub offset: i64,
    pub pending_hit: PendingHit,
    pub times: u32,
    /// The record's size. It counts against `MAX_BYTES`, because the pending hit holds a copy.
    pub bytes: usize,
}

#[derive(PartialEq, Eq)]
enum Stage {
    /// It was fetched, and may still be waiting in the client's buffer.
    Delivered,
    /// Its member has committed past it.
    Processed,
    /// Its member has given up its partitions.
    Released,
    /// This agent was told to resume at it, or before it.
    Rewound(Text),
    /// It was fetched again. The group resumes no later than here until it commits past it again.
    Returned,
}

struct Repeat {
    record: Selected,
    /// Who got the first delivery.
    agent: Text,
    stage: Stage,
    /// Who last committed past it, and at which offset.
    commit: Option<(Member, i64)>,
    /// That commit was refused, and its member has not rejoined since.
    is_aborted: bool,
    is_counted: bool,
    /// Whether the operator has been told of the delivery that is under way.
    is_announced: bool,
}

impl Repeat {
    fn member(&self) -> Option<Member> {
        self.commit.map(|(member, _)| member)
    }

    fn group(&self) -> Option<u64> {
        self.member().map(|member| member.group)
    }

    fn is_expected_by(&self, agent: &str) -> bool {
        matches!(&self.stage, Stage::Rewound(reader) if reader == agent)
    }
}

struct Partition {
    name: String,
    repeats: Vec<Repeat>,
}

pub struct Repeats {
    partitions: HashMap<u64, Partition>,
    /// For a fault and an agent's partition, the last offset that was selected. A record that is
    /// fetched again is not selected again.
    marks: LruCache<u64, i64>,
    /// As of the last sweep, plus what was added since.
    bytes: usize,
    swept: Instant,
}

impl Default for Repeats {
    fn default() -> Self {
        let marks = LruCache::new(MAX_MARKS);
        Self { partitions: HashMap::new(), marks, bytes: 0, swept: Instant::now() }
    }
}

impl Repeats {
    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    fn all(&self) -> impl Iterator<Item = &Repeat> {
        self.partitions.values().flat_map(|partition| &partition.repeats)
    }

    pub fn add(&mut self, agent: &str, (topic, number): (&str, i32), record: Selected) {
        let key = key_of((topic, number));
        let mark = key_of((record.pending_hit.id(), agent, key));
        if self.marks.get(&mark).is_some_and(|last| record.offset <= *last)
            || self.bytes > MAX_BYTES
        {
            return;
        }
        self.marks.insert(mark, record.offset);
        let new = || Partition { name: format!("{topic} partition {number}"), repeats: Vec::new() };
        let repeats = &mut self.partitions.entry(key).or_insert_with(new).repeats;
        // Counted for each agent, so that a reader which never commits leaves room for the others.
        if repeats.iter().filter(|it| it.agent == agent).count() >= MAX_PER_PARTITION {
            return;
        }
        self.bytes += record.bytes + OVERHEAD_BYTES;
        repeats.push(Repeat {
            record,
            agent: agent.into(),
            stage: Stage::Delivered,
            commit: None,
            is_aborted: false,
            is_counted: false,
            is_announced: false,
        });
    }

    /// Marks the repeats that `member` commits past as processed, and returns whether any was not
    /// already. `reads` says whether an agent belongs to the member's group.
    pub fn note_commit(
        &mut self,
        member: Member,
        offsets: &[Position],
        reads: impl Fn(&str) -> bool,
        is_aborted: bool,
    ) -> bool {
        let mut found = false;
        for (key, offset) in offsets {
            let Some(partition) = self.partitions.get_mut(key) else { continue };
            let mut passed = HashSet::new();
            partition.repeats.retain_mut(|repeat| {
                let is_ours =
                    repeat.group().map_or_else(|| reads(&repeat.agent), |it| it == member.group);
                if !is_ours || *offset <= repeat.record.offset {
                    return true;
                }
                // Members with different names may each have fetched the record.
                let is_first =
                    passed.insert(key_of((repeat.record.pending_hit.id(), repeat.record.offset)));
                if !is_first || repeat.record.times == 0 || !repeat.record.pending_hit.is_live() {
                    return false;
                }
                repeat.commit = Some((member, *offset));
                if matches!(repeat.stage, Stage::Delivered | Stage::Returned) {
                    (repeat.stage, repeat.is_announced, found) = (Stage::Processed, false, true);
                    repeat.is_aborted = is_aborted;
                }
                true
            });
        }
        found
    }

    /// Forgets the repeats of these `readers` that a commit moves past. Returns whether there were
    /// any.
    pub fn give_up(&mut self, offsets: &[Position], readers: impl Fn(&str) -> bool) -> bool {
        let mut found = false;
        for (key, offset) in offsets {
            let Some(partition) = self.partitions.get_mut(key) else { continue };
            let is_passed = |repeat: &mut Repeat| {
                repeat.commit.is_none() && repeat.record.offset < *offset && readers(&repeat.agent)
            };
            found |= partition.repeats.extract_if(.., is_passed).count() > 0;
        }
        found
    }

    /// The pending hit of any record that can be delivered again once `agent` commits past it.
    pub fn waiting_for_commit(&self, agent: &str) -> Option<&PendingHit> {
        let waits = |it: &Repeat| matches!(it.stage, Stage::Delivered | Stage::Returned);
        let repeat = self.all().find(|it| it.agent == agent && it.record.times > 0 && waits(it));
        repeat.map(|it| &it.record.pending_hit)
    }

    pub fn waits_for_rejoin(&self, member: Member) -> bool {
        self.all().any(|it| it.member() == Some(member) && it.stage == Stage::Processed)
    }

    pub fn note_rejoin(&mut self, member: Member) {
        for repeat in self.partitions.values_mut().flat_map(|partition| &mut partition.repeats) {
            if repeat.member() == Some(member) {
                repeat.is_aborted = false;
                if repeat.stage == Stage::Processed {
                    repeat.stage = Stage::Released;
                }
            }
        }
    }

    /// The first offset that the group has to read again, which `agent` is about to be told.
    pub fn rewind(&mut self, agent: &str, group: u64, partition: u64) -> Option<i64> {
        let repeats = self.partitions.get_mut(&partition)?.repeats.iter_mut();
        let rewind = |repeat: &mut Repeat| {
            match repeat.stage {
                Stage::Released | Stage::Rewound(_) => repeat.stage = Stage::Rewound(agent.into()),
                // An application that aborts a transaction may go back by itself.
                Stage::Processed if repeat.is_aborted => {
                    repeat.stage = Stage::Rewound(agent.into());
                }
                Stage::Returned => {}
                Stage::Delivered | Stage::Processed => return None,
            }
            Some(repeat.record.offset)
        };
        repeats.filter(|repeat| repeat.group() == Some(group)).filter_map(rewind).min()
    }

    /// Counts the repeats that a Fetch delivers to `agent`, and returns a notice for the operator.
    /// `has_gone_back` is called for a member that receives the record of its aborted transaction.
    pub fn note_return(
        &mut self,
        agent: &str,
        partition: u64,
        has: impl Fn(i64) -> bool,
        mut has_gone_back: impl FnMut(Member),
    ) -> Option<String> {
        let Partition { name, repeats } = self.partitions.get_mut(&partition)?;
        let mut expected: Vec<_> =
            repeats.iter_mut().filter(|it| it.is_expected_by(agent)).collect();
        let is_news = expected.iter().any(|it| has(it.record.offset) && !it.is_announced);
        let selected: BTreeSet<_> = expected.iter().map(|it| it.record.offset).collect();
        let end = expected.iter().filter_map(|it| Some(it.commit?.1)).max()?;
        for repeat in &mut expected {
            repeat.is_announced |= is_news;
            if has(repeat.record.offset) {
                (repeat.stage, repeat.record.times) = (Stage::Returned, repeat.record.times - 1);
                if std::mem::take(&mut repeat.is_aborted) {
                    repeat.member().map(&mut has_gone_back);
                }
                if !std::mem::replace(&mut repeat.is_counted, true) {
                    repeat.record.pending_hit.count_hit();
                }
            }
        }
        let (first, count) = (*selected.first().filter(|_| is_news)?, selected.len() as i64);
        Some(match end - first - count {
            0 if count == 1 => {
                format!("{agent} gets offset {first} of {name} again, with no neighbour.")
            }
            neighbours => format!(
                "{agent} gets offsets {first} to {} of {name} again: {count} selected, and \
                 {neighbours} more that it had processed since.",
                end - 1
            ),
        })
    }

    pub fn is_sweep_due(&self) -> bool {
        !self.is_empty() && self.swept.elapsed() >= SWEEP_EVERY
    }

    /// Forgets the repeats of faults that have ended. Returns warnings for those that never became
    /// hits.
    pub fn sweep(&mut self, is_rebalancing: impl Fn(u64) -> bool) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        let mut stays = |repeat: &Repeat| {
            // A rebalance that is under way must not take back a delivery that has been counted.
            let is_owed =
                repeat.stage == Stage::Returned && repeat.group().is_some_and(&is_rebalancing);
            let stays = is_owed || repeat.record.pending_hit.is_live();
            if !stays && !repeat.is_counted {
                warnings.insert((
                    Text::from(repeat.record.pending_hit.id()),
                    repeat.agent.clone(),
                    repeat.commit.is_some(),
                ));
            }
            stays
        };
        self.partitions.retain(|_, partition| {
            partition.repeats.retain(&mut stays);
            !partition.repeats.is_empty()
        });
        self.bytes = self.all().map(|repeat| repeat.record.bytes + OVERHEAD_BYTES).sum();
        self.swept = Instant::now();
        let explain = |(fault, agent, is_committed)| {
            let reason = if is_committed {
                "had not yet rejoined its group and fetched them"
            } else {
                "had not committed past them (a consumer with no group never does)"
            };
            format!(
                "{fault} ended before some selected records could come again, so they are no \
                 hits: {agent} {reason}"
            )
        };
        warnings.into_iter().map(explain).collect()
    }
}
