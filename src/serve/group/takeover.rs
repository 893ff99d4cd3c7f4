//! Works out where a member begins in the partitions that it has been given.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::alignment::Alignment;
use super::share::{PriorProgress, Share, notes_in};
use super::told::Told;
use crate::bus::{Bus, Commits, Membership, Offsets, Partition, Start, TapPlan};
use crate::model::{Entry, Timestamp};
use crate::session::wall_clock;

/// How many records of each partition are sampled to check the partitioning at the start.
const SAMPLE_RECORDS: i64 = 100;
const SAMPLE_PATIENCE: Duration = Duration::from_secs(3);

pub struct Takeover {
    pub share: Share,
    /// The offset at which the tap starts in each partition. `from` is the corresponding time.
    pub origins: Offsets,
    pub from: Timestamp,
}

/// What a member needs in order to take over partitions.
pub struct TakeoverContext<'a> {
    pub bus: &'a dyn Bus,
    pub membership: &'a dyn Membership,
    /// What this member last tried to commit, which the broker may have missed.
    pub last_commits: &'a Commits,
    /// The time from which a new group starts to read.
    pub start: Timestamp,
    pub window: Duration,
}

impl TakeoverContext<'_> {
    pub fn take_over(&self, own: &BTreeSet<Partition>) -> Result<Takeover> {
        let Self { membership, last_commits, window, .. } = *self;
        let mut commits = membership.committed()?;
        let (notes, own_notes) = (notes_in(&commits), notes_in(last_commits));
        let told = Told::inherit(notes.values().chain(own_notes.values()));
        for (partition, note) in &own_notes {
            if notes.get(partition).is_some_and(|other| other.written < note.written) {
                commits.insert(partition.clone(), last_commits[partition].clone());
            }
        }
        let prior = PriorProgress::of(own, &notes_in(&commits), self.start);
        let from = prior.since.max(prior.read - window);
        let mut origins = membership.offsets_at(own, Some(from))?;
        let (mut counted, ends) = (origins.clone(), membership.offsets_at(own, None)?);
        for (partition, origin) in &mut origins {
            // Ignore a commit beyond the end. Its topic has since been deleted and created again.
            if let Some(commit) = commits.get(partition).filter(|it| it.offset <= ends[partition]) {
                *origin = commit.offset.min(*origin);
                counted.insert(partition.clone(), commit.offset);
            }
        }
        let mut alignment = Alignment::new(membership.topics(), own, window);
        if from > wall_clock() - window {
            self.sample_before(&origins, &mut alignment)?;
        }
        let share = Share::new(&counted, alignment, (prior, told), window, wall_clock());
        Ok(Takeover { share, origins, from })
    }

    /// Checks the keys of the last records before `origins`. A new group has too little to reread
    /// to check its partitioning otherwise.
    fn sample_before(&self, origins: &Offsets, alignment: &mut Alignment) -> Result<()> {
        let (own, now) = (origins.keys().cloned().collect(), wall_clock());
        let mut starts = self.membership.offsets_at(&own, Some(now - self.window))?;
        starts.retain(|partition, start| {
            *start = (origins[partition] - SAMPLE_RECORDS).max(*start);
            *start < origins[partition]
        });
        let mut wanted: i64 =
            starts.iter().map(|(partition, start)| origins[partition] - start).sum();
        if wanted == 0 {
            return Ok(());
        }
        let mut tap = self.bus.tap(TapPlan::default().read("*", Start::Now).only(starts))?;
        let began = Instant::now();
        while wanted > 0 && began.elapsed() < SAMPLE_PATIENCE {
            if let Some(Entry::Message(message)) = tap.poll(SAMPLE_PATIENCE / 10) {
                alignment.on_message(&message, now);
                wanted -= 1;
            }
        }
        Ok(())
    }
}
