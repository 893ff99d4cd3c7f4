//! A live session's recordings: from the start, from midway, and after the fact.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use indexmap::IndexMap;

use crate::model::time::brief;
use crate::model::{Entry, Record, SchemaKey, Timestamp};
use crate::recording::{Preamble, Writer};

const RECENT: Duration = Duration::from_secs(600);
const RECENT_BUDGET_BYTES: usize = 48 << 20;
const MAX_COMMANDS: usize = 2000;

pub struct Recorder {
    preamble: Preamble,
    writer: Option<Writer>,
    /// Why the latest recording broke off. A full disk ends the recording, not the session.
    pub error: Option<String>,
    history: Option<History>,
}

#[derive(Default)]
struct History {
    control_topic: String,
    recent: VecDeque<Record>,
    bytes: usize,
    /// A recording that starts midway needs these to know the faults that are already armed,
    /// and the topics that are held up.
    commands: VecDeque<Record>,
    /// What was known of each schema before `recent` begins.
    schemas: IndexMap<SchemaKey, Entry>,
}

impl History {
    fn add(&mut self, record: Record) {
        let is_command =
            matches!(&record.entry, Entry::Message(message) if message.topic == self.control_topic);
        if is_command || matches!(record.entry, Entry::Unread(_)) {
            self.commands.push_back(record.clone());
            self.commands.drain(..self.commands.len().saturating_sub(MAX_COMMANDS));
        }
        self.bytes += record.size();
        let horizon = record.at.map(|now| now - RECENT);
        self.recent.push_back(record);
        while let Some(old) =
            self.recent.pop_front_if(|old| old.at < horizon || self.bytes > RECENT_BUDGET_BYTES)
        {
            self.bytes -= old.size();
            if let Entry::Schema(notice) = &old.entry {
                self.schemas.insert(notice.key.clone(), old.entry);
            }
        }
    }

    /// A recording that begins at `start` needs these to read its messages.
    fn schemas_before(&self, start: Timestamp) -> impl Iterator<Item = Entry> {
        let recent = self.recent.iter().take_while(move |record| record.at < Some(start));
        let recent = recent.map(|record| &record.entry).filter(|it| matches!(it, Entry::Schema(_)));
        self.schemas.values().chain(recent).cloned()
    }
}

impl Recorder {
    pub fn new(preamble: Preamble, keeps_history: bool) -> Self {
        let history = keeps_history
            .then(|| History { control_topic: preamble.namespace.control(), ..History::default() });
        Self { preamble, writer: None, error: None, history }
    }

    pub fn path(&self) -> Option<&Path> {
        self.writer.as_ref().map(Writer::path)
    }

    /// For a session that has not yet begun.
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

    /// Begins as a live session does: with the control topic's past, read as a backlog.
    fn open_midway(&self, path: &Path, start: Timestamp) -> Result<Writer> {
        let mut writer =
            Writer::create(path, &Preamble { since: Some(start), ..self.preamble.clone() })?;
        let commands = self.history.iter().flat_map(|history| &history.commands);
        let earlier =
            commands.filter(|record| record.at < Some(start)).map(|record| record.entry.clone());
        let tick = |behind| std::iter::once(Entry::Tick { behind });
        let schemas = self.history.iter().flat_map(|history| history.schemas_before(start));
        for entry in tick(true).chain(schemas).chain(earlier).chain(tick(false)) {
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
