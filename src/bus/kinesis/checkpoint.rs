//! A subscription's position. Kinesis does not store positions, so this is kept in a local file.

use std::collections::{BTreeMap, VecDeque};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::aggregate::sequence_number;
use super::shard::Cursor;
use crate::model::{Position, Text, Timestamp};

const VERSION: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    version: u32,
    /// Where to start in the shards from which nothing has been received.
    pub since: Timestamp,
    pub shards: BTreeMap<String, Cursor>,
}

impl Checkpoint {
    pub fn new(since: Timestamp) -> Self {
        Self { version: VERSION, since, shards: BTreeMap::new() }
    }

    pub fn load(path: &Path) -> Result<Option<Self>> {
        let read = || {
            let checkpoint: Self = match std::fs::read(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                bytes => serde_json::from_slice(&bytes?)?,
            };
            ensure!(checkpoint.version == VERSION, "it is from a later faultdeck");
            Ok(Some(checkpoint))
        };
        read()
            .with_context(|| format!("cannot use {}; delete it to start from now", path.display()))
    }

    /// Writes the file atomically.
    pub fn save(&self, path: &Path) -> Result<()> {
        let write = || -> Result<()> {
            let folder = path.parent().unwrap_or(Path::new("."));
            std::fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.as_file().sync_data()?;
            file.persist(path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}; set -X checkpoint.dir", path.display()))
    }
}

/// A checkpoint that never passes a message which has not been acknowledged.
pub struct Progress {
    pub checkpoint: Checkpoint,
    /// By shard, in order: each offset, and whether it has been acknowledged.
    received: BTreeMap<Text, VecDeque<(Text, bool)>>,
}

impl Progress {
    pub fn new(checkpoint: Checkpoint) -> Self {
        Self { checkpoint, received: BTreeMap::new() }
    }

    pub fn receive(&mut self, position: &Position) {
        let offsets = self.received.entry(position.partition.clone()).or_default();
        offsets.push_back((position.offset.clone(), false));
        self.advance(&position.partition);
    }

    pub fn acknowledge(&mut self, position: &Position) {
        let mut offsets = self.received.get_mut(&position.partition).into_iter().flatten();
        if let Some((_, done)) = offsets.find(|(offset, _)| *offset == position.offset) {
            *done = true;
            self.advance(&position.partition);
        }
    }

    fn advance(&mut self, shard: &str) {
        let Some(offsets) = self.received.get_mut(shard) else { return };
        let mut passed = None;
        while let Some((offset, _)) = offsets.pop_front_if(|(_, done)| *done) {
            passed = Some(Cursor::After(sequence_number(&offset).to_owned()));
        }
        let oldest =
            offsets.front().map(|(offset, _)| Cursor::At(sequence_number(offset).to_owned()));
        self.checkpoint.shards.extend(oldest.or(passed).map(|cursor| (shard.to_owned(), cursor)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_at_an_aggregate_until_every_part_is_acknowledged() {
        let at = |offset: &str| Position { partition: "s".into(), offset: offset.into() };
        let mut progress = Progress::new(Checkpoint::new(Timestamp::default()));
        for offset in ["7.0", "7.1", "8"] {
            progress.receive(&at(offset));
        }
        let cursors = ["8", "7.0", "7.0", "7.1"].map(|offset| {
            progress.acknowledge(&at(offset));
            progress.checkpoint.shards["s"].clone()
        });
        let (held, passed) = (Cursor::At("7".into()), Cursor::After("8".into()));
        assert_eq!(cursors, [held.clone(), held.clone(), held, passed]);
    }

    #[test]
    fn the_first_format_still_opens() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let stored = r#"{"version":1,"since":"2026-01-02T03:04:05Z","shards":{"s":{"after":"8"}}}"#;
        std::fs::write(&file, stored).unwrap();
        let checkpoint = Checkpoint::load(file.path()).unwrap().unwrap();
        assert_eq!(checkpoint.since, Timestamp::from_millis(1_767_323_045_000));
        assert_eq!(checkpoint.shards["s"], Cursor::After("8".into()));
    }
}
