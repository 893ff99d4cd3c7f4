//! The files of a rolling recording, and the limit on their size.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use crate::model::Timestamp;
use crate::recording::writer::create_private;

const ENDING: &str = ".jsonl.zst";
const LOCK: &str = ".faultdeck.lock";

/// Locks the folder for this process, for as long as the returned file is open.
pub fn lock(folder: &Path) -> Result<File> {
    let name = folder.to_string_lossy().to_lowercase();
    let is_a_file =
        folder.exists() || [".zst", ".jsonl", ".json"].iter().any(|it| name.ends_with(it));
    ensure!(folder.is_dir() || !is_a_file, "that names a file, and --record takes a folder here");
    fs::create_dir_all(folder)?;
    let file = File::create(folder.join(LOCK))?;
    file.try_lock().map_err(|error| match error {
        fs::TryLockError::WouldBlock => {
            anyhow!("another faultdeck records there; give each its own folder")
        }
        fs::TryLockError::Error(error) => error.into(),
    })?;
    Ok(file)
}

/// The files with one prefix. It deletes the oldest to stay within its limit, and never any other file.
pub struct Series {
    folder: PathBuf,
    prefix: &'static str,
    limit: u64,
    /// Oldest first, with their sizes.
    files: VecDeque<(PathBuf, u64)>,
    /// The last of `files`, while it is being written.
    open: Option<File>,
}

impl Series {
    /// Files left by earlier runs count towards the limit too.
    pub fn open(folder: &Path, prefix: &'static str, limit: u64) -> Result<Self> {
        let mut files = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let middle = name.to_str().and_then(|it| it.strip_prefix(prefix)?.strip_suffix(ENDING));
            if middle.is_some_and(is_stamp) {
                files.push((entry.path(), entry.metadata()?.len()));
            }
        }
        files.sort();
        Ok(Self { folder: folder.to_owned(), prefix, limit, files: files.into(), open: None })
    }

    /// Starts a new file, to which later writes go.
    pub fn begin(&mut self, at: Timestamp) -> Result<()> {
        let named = |millis| self.folder.join(format!("{}{}{ENDING}", self.prefix, stamp(millis)));
        let mut names = (at.millis()..at.millis() + 1000).map(named);
        let path = names.find(|path| path.symlink_metadata().is_err());
        let path = path.context("no name is free")?;
        self.open = Some(create_private(&path)?);
        self.files.push_back((path, 0));
        Ok(())
    }

    /// The file that is being written, and its size.
    pub fn current(&self) -> Option<&(PathBuf, u64)> {
        self.open.as_ref().and(self.files.back())
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.grow(bytes.len() as u64, |file| file.write_all(bytes))
    }

    pub fn append_part_of(&mut self, path: &Path, from: u64, length: u64) -> Result<()> {
        self.grow(length, |file| {
            let mut source = File::open(path)?;
            source.seek(SeekFrom::Start(from))?;
            io::copy(&mut source.take(length), file).map(drop)
        })
    }

    fn grow(&mut self, by: u64, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
        let Some(file) = &mut self.open else { return Ok(()) };
        let mut total: u64 = self.files.iter().map(|(_, size)| size).sum();
        while total + by > self.limit && self.files.len() > 1 {
            let Some((oldest, size)) = self.files.pop_front() else { break };
            // Someone may have moved it away to keep it.
            let _ = fs::remove_file(oldest);
            total -= size;
        }
        let (path, size) = self.files.back_mut().context("no file is open")?;
        *size += by;
        write(file).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Appends `last`, the frame that ends a recording, and closes the file.
    pub fn finish(&mut self, last: &[u8]) -> Result<()> {
        self.append(last)?;
        self.open = None;
        Ok(())
    }

    /// Leaves the file as it is, after a failure.
    pub fn abandon(&mut self) {
        self.open = None;
    }
}

/// Such as `20270102T104128.120Z`, which sorts by time.
fn stamp(millis: i64) -> String {
    let time = jiff::Timestamp::from_millisecond(millis).unwrap_or_default();
    time.strftime("%Y%m%dT%H%M%S%.3fZ").to_string()
}

fn is_stamp(text: &str) -> bool {
    let shape = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "0");
    shape(text) == shape(&stamp(0))
}
