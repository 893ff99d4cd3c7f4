//! Writes a recording, a line at a time, so that any prefix of it is a recording too.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::format::{FirstLine, Line, Preamble, VERSION};
use super::redact::Redactor;
use crate::model::{Entry, ProbeResult, Record, Step};

const BUFFER_BYTES: usize = 256 << 10;
pub(super) const COMPRESSION_LEVEL: i32 = 1;

pub struct Writer {
    path: PathBuf,
    file: BufWriter<Sink>,
    redactor: Option<Redactor>,
}

enum Sink {
    Plain(File),
    Compressed(zstd::Encoder<'static, File>),
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.write(bytes),
            Self::Compressed(encoder) => encoder.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(file) => file.flush(),
            Self::Compressed(encoder) => encoder.flush(),
        }
    }
}

impl Sink {
    fn close(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(file) => file.sync_all(),
            Self::Compressed(encoder) => {
                encoder.do_finish().and_then(|()| encoder.get_ref().sync_all())
            }
        }
    }
}

impl Writer {
    /// Fails if the file exists, as [`Self::create`] would. Call it before a slow connection is
    /// made.
    pub fn check_free(path: &Path) -> Result<()> {
        if path.symlink_metadata().is_ok() {
            bail!("{} already exists; remove it or record to another name", path.display());
        }
        Ok(())
    }

    /// A name that ends in `.zst` is compressed. The preamble says what to redact.
    pub fn create(path: &Path, preamble: &Preamble) -> Result<Self> {
        let file = create_private(path)?;
        let sink = if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("zst")) {
            Sink::Compressed(zstd::Encoder::new(file, COMPRESSION_LEVEL)?)
        } else {
            Sink::Plain(file)
        };
        let mut writer = Self {
            path: path.to_owned(),
            file: BufWriter::with_capacity(BUFFER_BYTES, sink),
            redactor: Redactor::of(preamble),
        };
        writer
            .write_line(&FirstLine { faultdeck_recording: VERSION, preamble: preamble.clone() })?;
        writer.flush()?;
        Ok(writer)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write(&mut self, record: &Record) -> Result<()> {
        let line = line_of(record, self.redactor.as_mut());
        self.write_line(&line)
    }

    /// After this, what was written survives the death of the process.
    pub fn flush(&mut self) -> Result<()> {
        let flushed = self.file.flush();
        self.explain(flushed)
    }

    /// Closes the recording. Returns a warning if a path to redact never matched, which may be a
    /// typo.
    pub fn finish(mut self) -> Result<Option<String>> {
        self.write_line(&Line::end())?;
        self.flush()?;
        let closed = self.file.get_mut().close();
        self.explain(closed)?;
        Ok(self.redactor.as_ref().and_then(Redactor::warning))
    }

    fn write_line(&mut self, line: &impl Serialize) -> Result<()> {
        let written = serde_json::to_writer(&mut self.file, line).map_err(io::Error::from);
        let written = written.and_then(|()| self.file.write_all(b"\n"));
        self.explain(written)
    }

    fn explain(&self, result: io::Result<()>) -> Result<()> {
        result.with_context(|| format!("recording to {} stopped", self.path.display()))
    }
}

/// A new file that only its owner can read.
pub(super) fn create_private(path: &Path) -> Result<File> {
    let mut options = File::options();
    options.write(true).create_new(true);
    // Recordings hold prompts and customers' data.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.open(path);
    if file.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
        Writer::check_free(path)?;
    }
    file.with_context(|| format!("cannot create {}", path.display()))
}

pub(super) fn line_of(record: &Record, redactor: Option<&mut Redactor>) -> Line {
    match (redactor, &record.entry) {
        (Some(redactor), Entry::Message(message)) => {
            Line::of(&Record { at: record.at, entry: Entry::Message(redactor.apply(message)) })
        }
        (
            Some(_),
            Entry::Experiment(Step::Probed { probe, result: ProbeResult::Exited { code, .. } }),
        ) => {
            let result = ProbeResult::Exited { code: *code, said: String::new() };
            let entry = Entry::Experiment(Step::Probed { probe: *probe, result });
            Line::of(&Record { at: record.at, entry })
        }
        (Some(redactor), Entry::Schema(notice)) => {
            redactor.schemas.learn(notice);
            Line::of(record)
        }
        _ => Line::of(record),
    }
}
