//! Records a live session: from its start, from some point on, or by saving the last minutes.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::model::time::brief;
use crate::model::{Record, Timestamp};
use crate::recording::{Preamble, Prologue, Writer};

const RECENT: Duration = Duration::from_secs(600);
const RECENT_BUDGET_BYTES: usize = 48 << 20;

pub struct Recorder {
    preamble: Preamble,
    writer: Option<Writer>,
    /// Why the latest recording failed. A full disk ends the recording, but not the session.
    pub error: Option<String>,
    history: Option<History>,
}

struct History {
    /// What a recording needs to know of the entries before `recent`.
    earlier: Prologue,
    recent: VecDeque<Record>,
    bytes: usize,
}

impl History {
    fn add(&mut self, record: Record) {
        self.bytes += record.size();
        let horizon = record.at.map(|now| now - RECENT);
        self.recent.push_back(record);
        while let Some(old) =
            self.recent.pop_front_if(|old| old.at < horizon || self.bytes > RECENT_BUDGET_BYTES)
        {
            self.bytes -= old.size();
            self.earlier.note(&old.entry);
        }
    }

    fn prologue_at(&self, start: Timestamp) -> Prologue {
        let mut prologue = self.earlier.clone();
        let before = self.recent.iter().take_while(|record| record.at < Some(start));
        before.for_each(|record| prologue.note(&record.entry));
        prologue
    }
}

impl Recorder {
    pub fn new(preamble: Preamble, keeps_history: bool) -> Self {
        let history = keeps_history.then(|| History {
            earlier: Prologue::new(&preamble.namespace),
            recent: VecDeque::new(),
            bytes: 0,
        });
        Self { preamble, writer: None, error: None, history }
    }

    pub fn path(&self) -> Option<&Path> {
        self.writer.as_ref().map(Writer::path)
    }

    /// Starts a recording before the session has read anything.
    pub fn start_whole(&mut self, path: &Path) -> Result<()> {
        self.writer = Some(Writer::create(path, &self.preamble)?);
        Ok(())
    }

    pub fn start_midway(&mut self, path: &Path, now: Timestamp) -> Result<String> {
        if let Some(current) = self.path() {
            bail!("already recording to {}; stop that first", current.display());
        }
        (self.writer, self.error) = (Some(self.open_midway(path, now)?), None);
        Ok(format!("Recording to {}", path.display()))
    }

    pub fn save_recent(&self, path: &Path) -> Result<String> {
        let recent = || self.history.iter().flat_map(|history| &history.recent);
        let Some((first, last)) =
            recent().next().and_then(|first| first.at.zip(recent().next_back()?.at))
        else {
            bail!("there is nothing to save yet");
        };
        let mut writer = self.open_midway(path, first)?;
        recent().try_for_each(|record| writer.write(record))?;
        let saved = format!("Saved the last {} to {}", brief(last.since(first)), path.display());
        Ok(writer.finish()?.map_or(saved.clone(), |warning| format!("{saved}; {warning}")))
    }

    fn open_midway(&self, path: &Path, start: Timestamp) -> Result<Writer> {
        let mut writer =
            Writer::create(path, &Preamble { since: Some(start), ..self.preamble.clone() })?;
        let prologue = self.history.as_ref().map(|history| history.prologue_at(start));
        for entry in prologue.iter().flat_map(Prologue::entries) {
            writer.write(&Record { at: Some(start), entry })?;
        }
        Ok(writer)
    }

    pub fn write(&mut self, record: Record) {
        self.try_to(|writer| writer.write(&record));
        if let Some(history) = &mut self.history {
            history.add(record);
        }
    }

    pub fn flush(&mut self) {
        self.try_to(Writer::flush);
    }

    /// Returns the writer's warning, if it has one.
    pub fn stop(&mut self) -> Result<Option<String>> {
        let finished = self.writer.take().map_or(Ok(None), Writer::finish);
        finished.inspect_err(|error| self.error = Some(format!("{error:#}")))
    }

    fn try_to(&mut self, write: impl FnOnce(&mut Writer) -> Result<()>) {
        if let Some(Err(error)) = self.writer.as_mut().map(write) {
            (self.writer, self.error) = (None, Some(format!("{error:#}")));
        }
    }
}
