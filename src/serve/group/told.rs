//! The findings that the group has reported recently, so that rereading does not report them again.

use std::cmp::Reverse;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::note::Note;
use crate::model::{Finding, FindingId, FindingKind, Text, Timestamp};
use crate::session::{Admission, FindingStatus};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Fate {
    Open,
    Ended,
    Withdrawn,
}

#[derive(Clone, Copy)]
struct ToldFinding {
    id: FindingId,
    fate: Fate,
    raised: Timestamp,
    /// When it ended, or was last known to be open.
    latest: Timestamp,
    /// Whether this member is tracking the finding.
    is_own: bool,
}

/// A reported finding as a note stores it. `ages` has its `raised` and `latest` times, in seconds
/// before the note was written.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Packed {
    key: [u8; 4],
    id: [u8; 8],
    fate: Fate,
    ages: [u16; 2],
}

#[cfg(test)]
impl Packed {
    pub const LARGEST: Self =
        Self { key: [255; 4], id: [255; 8], fate: Fate::Withdrawn, ages: [u16::MAX; 2] };
}

/// The conversation or agent that identifies a finding across members. For some kinds, the event
/// that raises the finding, and so its id, depends on where reading began. Returns `None` for the
/// kinds whose id is stable.
fn subject_of(finding: &Finding) -> Option<&Text> {
    use FindingKind::{DuplicateEffect, DuplicateKey, Loop, LostEvent, OutOfOrder, SagaIncomplete};
    match finding.kind {
        DuplicateKey | LostEvent | OutOfOrder | SagaIncomplete => None,
        DuplicateEffect => finding.conversation.as_ref(),
        Loop => finding.conversation.as_ref().or(finding.agents.first()),
        _ => finding.agents.first(),
    }
}

fn key_of(finding: &Finding) -> u32 {
    let of_subject = |name: &Text| xxh3_64([finding.kind.name(), name].join("\0").as_bytes());
    subject_of(finding).map_or_else(|| finding.id().0, of_subject) as u32
}

#[derive(Default)]
pub struct Told {
    /// The findings that had been reported when this member took over.
    inherited: HashMap<u32, ToldFinding>,
    /// The findings to pass on to the next owner.
    current: HashMap<u32, ToldFinding>,
}

impl Told {
    pub fn inherit<'a>(notes: impl Iterator<Item = &'a Note>) -> Self {
        let mut inherited = HashMap::<u32, ToldFinding>::default();
        for note in notes {
            for Packed { key, id, fate, ages } in note.told.iter().copied() {
                let [raised, latest] =
                    ages.map(|age| note.written - Duration::from_secs(age.into()));
                let entry = ToldFinding {
                    id: FindingId(u64::from_le_bytes(id)),
                    fate,
                    raised,
                    latest,
                    is_own: false,
                };
                let known = inherited.entry(u32::from_le_bytes(key)).or_insert(entry);
                if entry.latest > known.latest {
                    *known = entry;
                }
            }
        }
        Self { current: inherited.clone(), inherited }
    }

    /// What to do with `finding` if it was reported before, or `None` if it is new. `began` is when
    /// its problem started, and `is_old` says whether that may have been before the takeover.
    pub fn recognise(
        &mut self,
        finding: &Finding,
        began: Timestamp,
        is_old: bool,
    ) -> Option<Admission> {
        let key = key_of(finding);
        let entry = *self.inherited.get(&key)?;
        let is_same_episode = is_old && (entry.fate == Fate::Open || began <= entry.latest);
        if subject_of(finding).is_some() && entry.id != finding.id() && !is_same_episode {
            return None;
        }
        self.current.insert(key, ToldFinding { is_own: true, ..entry });
        Some(match entry.fate {
            Fate::Open => Admission::Adopt { id: entry.id, ended: None },
            Fate::Ended => Admission::Adopt { id: entry.id, ended: Some(entry.latest) },
            Fate::Withdrawn => Admission::Mute,
        })
    }

    pub fn note(
        &mut self,
        status: FindingStatus,
        id: FindingId,
        finding: &Finding,
        now: Timestamp,
    ) {
        let fate = match status {
            FindingStatus::Raised | FindingStatus::Resumed => Fate::Open,
            FindingStatus::Ended => Fate::Ended,
            FindingStatus::Withdrawn => Fate::Withdrawn,
        };
        let (key, entry) =
            (key_of(finding), ToldFinding { id, fate, raised: now, latest: now, is_own: true });
        if fate == Fate::Open {
            self.current.insert(key, entry);
        } else if let Some(known) = self.current.get_mut(&key).filter(|known| known.id == id) {
            *known = ToldFinding { raised: known.raised, ..entry };
        }
    }

    /// Packs the newest `room` findings, among those that were open at or after `horizon`. If some
    /// did not fit, also returns when the newest of those was reported.
    pub fn pack(
        &mut self,
        room: usize,
        horizon: Timestamp,
        now: Timestamp,
    ) -> (Vec<Packed>, Option<Timestamp>) {
        for entry in self.current.values_mut().filter(|it| it.is_own && it.fate == Fate::Open) {
            entry.latest = now;
        }
        let mut entries: Vec<_> =
            self.current.drain().filter(|(_, it)| it.latest >= horizon).collect();
        entries.sort_by_key(|(key, entry)| (Reverse(entry.raised), *key));
        let left_out = entries.get(room).map(|(_, entry)| entry.raised);
        entries.truncate(room);
        self.current.extend(entries.iter().copied());
        let pack = |(key, entry): (u32, ToldFinding)| Packed {
            key: key.to_le_bytes(),
            id: entry.id.0.to_le_bytes(),
            fate: entry.fate,
            ages: [entry.raised, entry.latest]
                .map(|at| now.since(at).as_secs().try_into().unwrap_or(u16::MAX)),
        };
        (entries.into_iter().map(pack).collect(), left_out)
    }
}
