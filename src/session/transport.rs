//! The requests that the console can send to a session, and the session's playback state.

use std::path::PathBuf;
use std::sync::Arc;

use crate::model::{Step, Text, Timestamp};

/// A request to a session. Moving in time also pauses, except for `Skip` and `SeekFraction` in a
/// replay that is playing.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Pause,
    /// Live, this returns to the present. At the end of a replay it starts over.
    Resume,
    /// Moves by this many events, backwards if negative.
    Step(i64),
    /// Sets the speed of a replay. Infinity means as fast as possible.
    Speed(f64),
    /// Moves by this many seconds, backwards if negative. A forward skip always reaches at least
    /// the next change, even across a longer silence.
    Skip(i64),
    Seek(Timestamp),
    /// From 0 to 1 along the scrub bar.
    SeekFraction(f64),
    Jump {
        target: Landmark,
        forward: bool,
    },
    /// This and `Transcript` are answered in the snapshot's `lookups`, and do not move in time.
    ListConversations,
    Transcript(Text),
    // The rest are for a live session.
    StartRecording(PathBuf),
    StopRecording,
    /// Writes the last minutes to a new recording.
    SaveRecent(PathBuf),
    /// The command under `wrap` has ended.
    CommandEnded(crate::model::CommandEnd),
    /// Adds a bookmark with this note at the current time.
    Bookmark(String),
    /// Adds a bookmark, and also shows its note to the user as an error.
    Alert(String),
    Experiment(Step),
    /// Updates the detectors' states on the board, and confirms that with a notice.
    ReportDetectors,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Landmark {
    Finding,
    Fault,
    Bookmark,
}

/// The playback state, as in the transport controls of a tape player.
#[derive(Clone, Debug, PartialEq)]
pub struct Transport {
    pub is_live: bool,
    /// In a live session, true means that the board shown is from the past.
    pub paused: bool,
    pub speed: f64,
    /// The position of the shown board on the scrub bar, from 0 to 1. The bar measures activity and
    /// not time, so a quiet night takes no space on it.
    pub fraction: f64,
    /// The earliest and the latest moment that can be shown.
    pub start: Timestamp,
    pub end: Timestamp,
    /// Where on the scrub bar the landmarks are, thinned out to what a screen can show.
    pub marks: Arc<Vec<(f64, Landmark)>>,
    /// While a replay's file is being indexed, the share that has been read.
    pub indexing: Option<f64>,
}

impl Default for Transport {
    fn default() -> Self {
        Self {
            is_live: true,
            paused: false,
            speed: 1.0,
            fraction: 1.0,
            start: Timestamp::default(),
            end: Timestamp::default(),
            marks: Arc::default(),
            indexing: None,
        }
    }
}

/// A message for the user about the result of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// Increases with each notice, so that a repeated text still counts as new.
    pub number: u64,
    pub text: String,
    pub is_error: bool,
}

impl Notice {
    pub(super) fn update(latest: &mut Option<Self>, outcome: anyhow::Result<Option<String>>) {
        let is_error = outcome.is_err();
        if let Some(text) = outcome.unwrap_or_else(|error| Some(format!("{error:#}"))) {
            let number = latest.as_ref().map_or(1, |latest| latest.number + 1);
            *latest = Some(Self { number, text, is_error });
        }
    }
}
