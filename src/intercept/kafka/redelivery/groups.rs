//! What the sidecar knows of consumer groups. Groups and members are keyed by their names' hashes.

use std::time::Duration;

use hashlink::LruCache;
use tokio::time::Instant;

use crate::intercept::kafka::tables::key_of;
use crate::model::Text;

/// How many groups or members are remembered. Beyond this, the least recently seen is evicted.
const REMEMBERED: usize = 10_000;
const MAX_AGENTS_PER_GROUP: usize = 1000;
/// Limits on `Groups::starts`: the number of partitions, and the number of groups for each.
const MAX_UNCOMMITTED: usize = 100_000;
const MAX_GROUPS_PER_PARTITION: usize = 100;
/// A rebalance waits for the slowest member, by default for up to this long.
const LONGEST_REBALANCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    pub group: u64,
    id: u64,
}

impl Member {
    /// `None` if `id` is empty, as it is for a client that has not joined the group.
    pub fn new(group: &str, id: &str) -> Option<Self> {
        (!id.is_empty()).then(|| Self { group: key_of(group), id: key_of(id) })
    }
}

pub struct Groups {
    /// The agents that each group has as members. A Fetch names no group, so this ties the two.
    agents: LruCache<u64, LruCache<Text, ()>>,
    /// For each partition, the groups that have no commit in it, and where they began to read it.
    starts: LruCache<u64, LruCache<u64, Option<i64>>>,
    /// When the sidecar last made each group rebalance.
    rebalances: LruCache<u64, Instant>,
    /// Members that had a transaction refused, and have not gone back to its records yet.
    fenced: LruCache<Member, ()>,
    /// Under the new protocol: members whose assignment is the one that the broker gave them.
    in_step: LruCache<Member, ()>,
}

impl Default for Groups {
    fn default() -> Self {
        Self {
            agents: LruCache::new(REMEMBERED),
            starts: LruCache::new(MAX_UNCOMMITTED),
            rebalances: LruCache::new(REMEMBERED),
            fenced: LruCache::new(REMEMBERED),
            in_step: LruCache::new(REMEMBERED),
        }
    }
}

fn set(members: &mut LruCache<Member, ()>, member: Member, is_in: bool) {
    if is_in {
        members.insert(member, ());
    } else {
        members.remove(&member);
    }
}

impl Groups {
    pub fn note_member(&mut self, group: u64, agent: &str) {
        let known = self.agents.remove(&group);
        let mut agents = known.unwrap_or_else(|| LruCache::new(MAX_AGENTS_PER_GROUP));
        agents.insert(agent.into(), ());
        self.agents.insert(group, agents);
    }

    pub fn includes(&self, group: u64, agent: &str) -> bool {
        self.agents.peek(&group).is_some_and(|agents| agents.contains_key(agent))
    }

    /// Notes the first offset that one of the agent's connections asks for. The lowest counts: a
    /// client that reconnects asks for what follows its buffer, which it may not have processed.
    pub fn note_start(&mut self, agent: &str, partition: u64, offset: i64) {
        for (group, start) in self.starts.get_mut(&partition).into_iter().flatten() {
            if self.agents.peek(group).is_some_and(|agents| agents.contains_key(agent)) {
                *start = Some(start.map_or(offset, |start| start.min(offset)));
            }
        }
    }

    /// Notes that the group has no commit in a partition, and returns where it began to read it.
    pub fn note_no_commit(&mut self, group: u64, partition: u64) -> Option<i64> {
        let known = self.starts.remove(&partition);
        let mut groups = known.unwrap_or_else(|| LruCache::new(MAX_GROUPS_PER_PARTITION));
        let start = groups.remove(&group).flatten();
        groups.insert(group, start);
        self.starts.insert(partition, groups);
        start
    }

    /// Forgets where the group began, so that it does not go back there if its commit expires.
    pub fn note_has_commit(&mut self, group: u64, partition: u64) {
        if let Some(groups) = self.starts.peek_mut(&partition) {
            groups.remove(&group);
        }
    }

    pub fn note_rebalance(&mut self, group: u64) {
        self.rebalances.insert(group, Instant::now());
    }

    pub fn is_rebalancing(&self, group: u64) -> bool {
        self.rebalances.peek(&group).is_some_and(|since| since.elapsed() < LONGEST_REBALANCE)
    }

    pub fn is_fenced(&self, member: Member) -> bool {
        self.fenced.contains_key(&member)
    }

    pub fn is_any_fenced(&self) -> bool {
        !self.fenced.is_empty()
    }

    pub fn set_fenced(&mut self, member: Member, is_fenced: bool) {
        set(&mut self.fenced, member, is_fenced);
    }

    pub fn is_in_step(&self, member: Member) -> bool {
        self.in_step.contains_key(&member)
    }

    pub fn set_in_step(&mut self, member: Member, is_in_step: bool) {
        set(&mut self.in_step, member, is_in_step);
    }
}
