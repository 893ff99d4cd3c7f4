//! Makes a consumer group read a record again, for `crash` and for `duplicate` on `consume`.
//!
//! A client skips an offset that it has seen, so it has to ask for the record itself:
//!
//! 1. The record is delivered as usual, and becomes a *repeat*.
//! 2. The consumer commits past it, which shows that it has processed the record.
//! 3. The response to the member's next heartbeat tells it to give up its partitions and rejoin.
//! 4. It asks where to resume, and is told the record's offset.
//! 5. It fetches the record again. Only now is there a hit.
//!
//! The commit reaches the broker unchanged, so nothing needs repair if the fault or the sidecar
//! ends halfway. A commit inside a transaction is the exception. Kafka never repeats a record whose
//! transaction succeeded, so that commit is refused, as it is for a member that was fenced.
//!
//! This module holds the rules, and `exchange` reads and edits the group protocol's messages.

mod exchange;
mod groups;
mod repeats;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use exchange::{Exchanges, FollowUp};
use groups::{Groups, Member};
use repeats::Repeats;
pub use repeats::Selected;

use super::Notices;
use super::tables::key_of;

/// The redelivery state that all connections share. Partitions are keyed by a hash of their topic
/// and number.
pub struct Redeliveries {
    repeats: Repeats,
    groups: Groups,
    notices: Arc<Notices>,
}

/// A partition, and the offset at which its reader is to resume.
type Position = (u64, i64);

impl Redeliveries {
    pub fn new(notices: Arc<Notices>) -> Self {
        Self { repeats: Repeats::default(), groups: Groups::default(), notices }
    }

    /// Whether any record is on its way to being delivered again.
    pub fn is_busy(&mut self) -> bool {
        if self.repeats.is_sweep_due() {
            self.sweep();
        }
        !self.repeats.is_empty()
    }

    /// Notes the first offset that one of the agent's connections asks for in a partition.
    pub fn note_start(&mut self, agent: &str, partition: u64, offset: i64) {
        self.groups.note_start(agent, partition, offset);
    }

    /// Notes what a Fetch gives to `agent`: `has` tells which offsets are in it, and `selected`
    /// lists the records among them that a fault wants repeated.
    pub fn note_delivery(
        &mut self,
        agent: &str,
        (topic, number): (&str, i32),
        has: impl Fn(i64) -> bool,
        selected: Vec<Selected>,
    ) {
        let unfence = |member| self.groups.set_fenced(member, false);
        if let Some(news) = self.repeats.note_return(agent, key_of((topic, number)), has, unfence) {
            self.notices.note(&news);
        }
        for record in selected {
            self.repeats.add(agent, (topic, number), record);
        }
    }

    /// Forgets the repeats of faults that have ended, and warns of any that were not redelivered.
    fn sweep(&mut self) {
        for warning in self.repeats.sweep(|group| self.groups.is_rebalancing(group)) {
            self.notices.warn(&warning);
        }
    }

    /// Notes a commit outside any transaction. `agent` sent it.
    fn note_commit(
        &mut self,
        agent: &str,
        member: Option<Member>,
        group: u64,
        offsets: &[Position],
    ) {
        let reads = |reader: &str| self.groups.includes(group, reader);
        match member.filter(|_| reads(agent)) {
            Some(member) => {
                self.repeats.note_commit(member, offsets, reads, false);
            }
            None if self.repeats.give_up(offsets, |reader| reader == agent) => {
                self.notices.warn(&format!(
                    "no record can be delivered again to {agent}: it commits without being a \
                     member of a consumer group, so it has no assignment to lose; use \
                     `duplicate --on publish`, at the agent that writes the topic"
                ));
            }
            None => {}
        }
    }

    /// Notes a commit inside a transaction, and returns whether to refuse it. The commit comes from
    /// a producer, whose agent name may differ from the consumer's.
    fn refuses_transaction(
        &mut self,
        member: Option<Member>,
        group: u64,
        offsets: &[Position],
    ) -> bool {
        self.sweep();
        let reads = |reader: &str| self.groups.includes(group, reader);
        let Some(member) = member else {
            if self.repeats.give_up(offsets, reads) {
                self.notices.warn(
                    "no record can be delivered again to a consumer whose transactions commit \
                     offsets without naming the group's member, since Kafka cannot fence it; use \
                     `duplicate --on publish`, at the agent that writes the topic",
                );
            }
            return false;
        };
        // A member that aborts and keeps reading would commit past the aborted records. So its
        // commits fail until it has gone back to them, even if the fault ends first.
        if self.groups.is_fenced(member) {
            return true;
        }
        let is_refused = self.repeats.note_commit(member, offsets, reads, true);
        if is_refused {
            self.groups.set_fenced(member, true);
            self.groups.note_rebalance(group);
        }
        is_refused
    }

    /// Whether the member has to give up its partitions.
    fn must_rejoin(&mut self, member: Member) -> bool {
        self.sweep();
        let must = self.groups.is_fenced(member) || self.repeats.waits_for_rejoin(member);
        if must {
            self.groups.note_rebalance(member.group);
        }
        must
    }

    /// Notes that the member holds no partition now, and is asking for some.
    fn note_rejoin(&mut self, member: Member) {
        self.groups.set_fenced(member, false);
        self.repeats.note_rejoin(member);
        if self.groups.is_rebalancing(member.group) {
            self.groups.note_rebalance(member.group);
        }
    }

    /// Where `agent` is to resume a partition whose committed offset is `committed`.
    fn resume_at(
        &mut self,
        agent: &str,
        group: u64,
        partition: u64,
        committed: Option<i64>,
    ) -> Option<i64> {
        // Tools that only inspect a group's offsets get the real ones.
        if !self.groups.includes(group, agent) {
            return committed;
        }
        let resumes = if committed.is_some() {
            self.groups.note_has_commit(group, partition);
            committed
        } else {
            // With no offset, `auto.offset.reset=latest` would skip what came during our rebalance.
            let start = self.groups.note_no_commit(group, partition);
            start.filter(|_| self.groups.is_rebalancing(group))
        };
        resumes.into_iter().chain(self.repeats.rewind(agent, group, partition)).min()
    }
}
