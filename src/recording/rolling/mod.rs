//! A recording that never ends: *segments*, of which the oldest are deleted, and *clips* of the
//! minutes around findings. Each file is a recording of its own.
//!
//! Records are compressed in independent zstd frames, which can be concatenated. So a clip is a new
//! header followed by bytes copied from the segments, with no second compression.

mod folder;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use folder::Series;
use serde::Serialize;

use super::format::{FirstLine, Line, VERSION};
use super::redact::Redactor;
use super::writer::{COMPRESSION_LEVEL, line_of};
use super::{Preamble, Prologue};
use crate::model::{Entry, Record, Timestamp};

const FRAME_INTERVAL: Duration = Duration::from_secs(1);
const MAX_FRAME_BYTES: u64 = 512 << 10;
const MAX_SEGMENT_BYTES: u64 = 64 << 20;
/// How many possible starting points a clip has within the `before` window.
const STARTS_PER_CLIP: u32 = 10;
/// A finding may be raised only after a timeout, so keep this much more to cover its beginning.
const LONGEST_ONSET: Duration = Duration::from_secs(600);
/// How long recording pauses after a failure, such as a full disk.
const RETRY_PAUSE: Duration = Duration::from_secs(60);
/// The first findings of a clip get a bookmark each.
const BOOKMARKS_PER_CLIP: u32 = 100;

#[derive(Clone, Debug)]
pub struct RollingOptions {
    pub folder: PathBuf,
    /// In bytes, of all files together. The segments get one half and the clips the other.
    pub limit: u64,
    /// How much a clip holds of the time before a finding, and after it.
    pub before: Duration,
    pub after: Duration,
}

/// A run of frames in one segment, at whose beginning a clip can start.
struct Stretch {
    began: Timestamp,
    /// The frame with the preamble and the prologue, which opens a file that starts at this
    /// stretch.
    header: Vec<u8>,
    segment: PathBuf,
    offset: u64,
    length: u64,
}

/// What is recorded of one session.
struct Source {
    preamble: Preamble,
    prologue: Prologue,
    redactor: Option<Redactor>,
    /// Whether anything has been written, so that a header needs a prologue.
    has_past: bool,
}

pub struct Rolling {
    options: RollingOptions,
    lock: File,
    segments: Series,
    clips: Series,
    source: Option<Source>,
    /// Oldest first. The last is being written.
    stretches: VecDeque<Stretch>,
    /// The lines of the next frame, and when that is due.
    lines: Vec<u8>,
    frame_due: Timestamp,
    clip_start: Timestamp,
    clip_end: Timestamp,
    bookmarks: u32,
    paused_until: Timestamp,
}

fn add_line(lines: &mut Vec<u8>, line: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *lines, line)?;
    lines.push(b'\n');
    Ok(())
}

fn frame(lines: &[u8]) -> Result<Vec<u8>> {
    Ok(zstd::bulk::compress(lines, COMPRESSION_LEVEL)?)
}

fn last_frame() -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    add_line(&mut lines, &Line::end())?;
    frame(&lines)
}

impl Source {
    fn header(&mut self, at: Timestamp) -> Result<Vec<u8>> {
        let (mut lines, mut preamble) = (Vec::new(), self.preamble.clone());
        let has_past = std::mem::replace(&mut self.has_past, true);
        preamble.since = if has_past { Some(at) } else { preamble.since };
        add_line(&mut lines, &FirstLine { faultdeck_recording: VERSION, preamble })?;
        for entry in self.prologue.entries().filter(|_| has_past) {
            add_line(
                &mut lines,
                &line_of(&Record { at: Some(at), entry }, self.redactor.as_mut()),
            )?;
        }
        frame(&lines)
    }
}

impl Rolling {
    pub fn open(mut options: RollingOptions) -> Result<Self> {
        let failure = format!("cannot record in {}", options.folder.display());
        let lock = folder::lock(&options.folder).context(failure.clone())?;
        // Alerts name a clip's path, and their readers do not know this process's working
        // directory.
        options.folder = std::path::absolute(&options.folder)?;
        let series = |prefix| Series::open(&options.folder, prefix, options.limit / 2);
        Ok(Self {
            lock,
            segments: series("rolling-").context(failure.clone())?,
            clips: series("finding-").context(failure)?,
            options,
            source: None,
            stretches: VecDeque::new(),
            lines: Vec::new(),
            frame_due: Timestamp::default(),
            clip_start: Timestamp::default(),
            clip_end: Timestamp::default(),
            bookmarks: 0,
            paused_until: Timestamp::default(),
        })
    }

    /// Starts recording a new session. Call [`Self::finish`] at the end of each.
    pub fn start(&mut self, preamble: &Preamble) {
        self.source = Some(Source {
            prologue: Prologue::new(&preamble.namespace),
            redactor: Redactor::of(preamble),
            preamble: preamble.clone(),
            has_past: false,
        });
    }

    /// After a failure it pauses, and then begins a new segment.
    pub fn write(&mut self, entries: &[Entry], at: Timestamp) -> Result<()> {
        if at < self.paused_until {
            if let Some(source) = &mut self.source {
                for entry in entries {
                    source.prologue.note(entry);
                }
            }
            return Ok(());
        }
        let written = entries.iter().try_for_each(|entry| self.add(entry, at));
        self.pause_on_failure(written, at)
    }

    /// Saves a clip of the time around a finding that started at `began`, and returns the clip's
    /// path. The part before the finding is written at once.
    pub fn keep_around(
        &mut self,
        note: String,
        began: Timestamp,
        at: Timestamp,
    ) -> Result<Option<PathBuf>> {
        if self.stretches.is_empty() {
            return Ok(None);
        }
        let kept = self.extend_clip(note, began, at);
        self.pause_on_failure(kept, at)
    }

    /// Returns a warning if a path to redact never matched.
    pub fn finish(&mut self) -> Result<Option<String>> {
        let finished = self.write_frame().and_then(|()| {
            self.clips.finish(&last_frame()?)?;
            self.segments.finish(&last_frame()?)
        });
        self.stretches.clear();
        self.pause_on_failure(finished, self.frame_due)?;
        Ok(self.source.take().and_then(|source| source.redactor?.warning()))
    }

    fn pause_on_failure<T>(&mut self, outcome: Result<T>, at: Timestamp) -> Result<T> {
        if outcome.is_err() {
            self.segments.abandon();
            self.clips.abandon();
            self.stretches.clear();
            self.lines.clear();
            self.paused_until = at + RETRY_PAUSE;
        }
        outcome
    }

    /// The size at which a clip ends. The part before its finding takes at most half of this.
    fn clip_limit(&self) -> u64 {
        self.options.limit / 8
    }

    fn add(&mut self, entry: &Entry, at: Timestamp) -> Result<()> {
        let frame_limit = MAX_FRAME_BYTES.min(self.clip_limit() / 8);
        if at >= self.frame_due
            || self.lines.len() as u64 >= frame_limit
            || self.stretches.is_empty()
        {
            self.write_frame()?;
            self.frame_due = at + FRAME_INTERVAL;
            self.move_on(at)?;
        }
        let source = self.source.as_mut().context("the recording has not started")?;
        source.prologue.note(entry);
        let record = Record { at: Some(at), entry: entry.clone() };
        add_line(&mut self.lines, &line_of(&record, source.redactor.as_mut()))
    }

    fn write_frame(&mut self) -> Result<()> {
        if let Some(stretch) = self.stretches.back_mut().filter(|_| !self.lines.is_empty()) {
            let frame = frame(&self.lines)?;
            self.lines.clear();
            stretch.length += frame.len() as u64;
            self.segments.append(&frame)?;
            self.clips.append(&frame)?;
        }
        Ok(())
    }

    /// Between two frames, ends the clip, the segment and the stretch if they are due.
    fn move_on(&mut self, at: Timestamp) -> Result<()> {
        let clip_limit = self.clip_limit();
        if self.clips.current().is_some_and(|(_, size)| at >= self.clip_end || *size >= clip_limit)
        {
            self.clips.finish(&last_frame()?)?;
        }
        let segment_limit = MAX_SEGMENT_BYTES.min(self.options.limit / 16);
        let is_full = self.segments.current().is_none_or(|(_, size)| *size >= segment_limit);
        let is_due = |stretch: &Stretch| {
            at.since(stretch.began) >= self.options.before / STARTS_PER_CLIP
                || stretch.length >= clip_limit / u64::from(STARTS_PER_CLIP)
        };
        if !is_full && !self.stretches.back().is_none_or(is_due) {
            return Ok(());
        }
        let header = self.source.as_mut().context("the recording has not started")?.header(at)?;
        if is_full {
            self.segments.finish(&last_frame()?)?;
            self.segments.begin(at)?;
            self.segments.append(&header)?;
        }
        let (segment, offset) = self.segments.current().cloned().context("no segment is open")?;
        self.stretches.push_back(Stretch { began: at, header, segment, offset, length: 0 });
        while self.stretches.get(1).is_some_and(|second| {
            let bytes: u64 = self.stretches.iter().map(|stretch| stretch.length).sum();
            at.since(second.began) >= self.options.before.saturating_add(LONGEST_ONSET)
                || bytes > clip_limit / 2
        }) {
            self.stretches.pop_front();
        }
        Ok(())
    }

    fn extend_clip(
        &mut self,
        note: String,
        began: Timestamp,
        at: Timestamp,
    ) -> Result<Option<PathBuf>> {
        self.clip_end = at + self.options.after;
        let can_reach_further = self.stretches.front().is_some_and(|it| it.began < self.clip_start);
        if self.clips.current().is_none() || (began < self.clip_start && can_reach_further) {
            self.write_frame()?;
            self.clips.finish(&last_frame()?)?;
            // Someone may have moved a segment away to keep it.
            let missing = self.stretches.iter().rposition(|stretch| !stretch.segment.exists());
            self.stretches.drain(..missing.map_or(0, |index| index + 1));
            let later =
                self.stretches.partition_point(|it| it.began <= began - self.options.before);
            let start = later.saturating_sub(1);
            let first =
                self.stretches.get(start).context("the current segment has been removed")?;
            self.clip_start = first.began;
            self.clips.begin(at)?;
            self.clips.append(&first.header)?;
            for Stretch { segment, offset, length, .. } in self.stretches.range(start..) {
                self.clips.append_part_of(segment, *offset, *length)?;
            }
            self.bookmarks = 0;
        }
        if self.bookmarks < BOOKMARKS_PER_CLIP {
            self.bookmarks += 1;
            let record = Record { at: Some(at), entry: Entry::Bookmark { note } };
            add_line(&mut self.lines, &Line::of(&record))?;
        }
        Ok(self.clips.current().map(|(path, _)| path.clone()))
    }
}

impl Drop for Rolling {
    fn drop(&mut self) {
        // Closing the file is not enough while a child process that was just forked shares it.
        let _ = self.lock.unlock();
    }
}
