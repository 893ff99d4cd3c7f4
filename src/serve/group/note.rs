//! What a member leaves in the metadata of each commit, for the partition's next owner and for the
//! other members. So the group needs no topic and no store of its own.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::told::Packed;
use crate::model::Timestamp;

/// The format's version. A later format gets another prefix, so this version ignores its notes.
const PREFIX: &str = "faultdeck1:";
/// These two limits keep a note within Kafka's default of 4,096 bytes for a commit's metadata.
pub const MAX_TOLD_PER_NOTE: usize = 130;
pub const MAX_PROBLEM_BYTES: usize = 480;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub written: Timestamp,
    /// When the group began to watch. Nothing earlier is ever read again.
    pub since: Timestamp,
    /// The owner has read the traffic up to this time.
    pub read: Timestamp,
    /// The partitioning of the owner's traffic has been checked up to this time.
    pub checked: Timestamp,
    /// Findings from before this time count as reported, even if `told` does not list them.
    pub floor: Timestamp,
    /// What the check of the partitioning found wrong, if anything.
    pub problem: Option<String>,
    /// Part of the owner's list of reported findings, which it spreads over the notes of all its
    /// partitions.
    pub told: Vec<Packed>,
}

impl Note {
    pub fn encode(&self) -> String {
        let bytes = postcard::to_stdvec(self).expect("a note is plain data");
        format!("{PREFIX}{}", BASE64_STANDARD.encode(bytes))
    }

    /// Returns `None` if the text is not a note, as after offsets are reset by hand.
    pub fn decode(text: &str) -> Option<Self> {
        postcard::from_bytes(&BASE64_STANDARD.decode(text.strip_prefix(PREFIX)?).ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_note_fits_into_a_commit_and_reads_back() {
        let time = Timestamp::from_micros(i64::MAX);
        let note = Note {
            written: time,
            since: time,
            read: time,
            checked: time,
            floor: time,
            problem: Some("x".repeat(MAX_PROBLEM_BYTES)),
            told: vec![Packed::LARGEST; MAX_TOLD_PER_NOTE],
        };
        let text = note.encode();
        assert!(text.len() <= 4096, "{}", text.len());
        assert_eq!([&text, &text[..50], ""].map(Note::decode), [Some(note), None, None]);
    }
}
