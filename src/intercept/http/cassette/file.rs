//! Reads and writes a cassette's file, which other processes may be adding to as well.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;

use super::format;
use super::library::{Library, Recording};

pub const MAX_FILE_BYTES: usize = 256 << 20;

/// A file's inode, size and modification time, used to detect that it has changed.
type Stamp = (u64, u64, i64, i64);

fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.ino(), metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

pub struct CassetteFile {
    path: PathBuf,
    /// The file's stamp when this process last read or wrote it.
    known: Option<Stamp>,
}

impl CassetteFile {
    pub fn at(path: &Path) -> Self {
        // A link is followed, so that saving replaces the file and not the link.
        Self { path: path.canonicalize().unwrap_or_else(|_| path.to_owned()), known: None }
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// Makes sure that the file can be written, before any answer is paid for.
    pub fn prepare(&self) -> Result<()> {
        fs::create_dir_all(self.folder())?;
        Ok(tempfile::tempfile_in(self.folder()).map(drop)?)
    }

    /// Adds the file's calls that `library` does not have yet. Returns whether the file exists.
    pub fn load(&mut self, library: &Mutex<Library>) -> Result<bool> {
        let metadata = match fs::metadata(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            metadata => metadata?,
        };
        if self.known == Some(stamp(&metadata)) {
            return Ok(true);
        }
        if !metadata.is_file() {
            bail!("it is not a file");
        }
        if metadata.len() > MAX_FILE_BYTES as u64 {
            bail!("it is over {} MiB; use one cassette for each test", MAX_FILE_BYTES >> 20);
        }
        let mut bytes = Vec::new();
        File::open(&self.path)?.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes)?;
        let calls = format::split(&bytes)?;
        let lacking = library.lock().lacking(calls);
        for (text, number) in lacking.into_iter().zip(1..) {
            let recording = Recording::read(text)
                .with_context(|| format!("call {number} is damaged; repair it or delete it"))?;
            library.lock().add(recording);
        }
        self.known = Some(stamp(&metadata));
        Ok(true)
    }

    /// Replaces the file atomically, so that it is never left half written if the process is
    /// killed.
    pub fn save(&mut self, library: &Mutex<Library>) -> Result<()> {
        // Lock the folder, because the file itself is replaced. Some file systems cannot lock.
        let folder = File::open(self.folder())?;
        let _ = folder.lock();
        self.load(library)?;
        let calls = library.lock().in_order();
        let mut builder = tempfile::Builder::new();
        builder.prefix(".cassette-").permissions(
            fs::metadata(&self.path).map_or(Permissions::from_mode(0o666), |it| it.permissions()),
        );
        let mut draft = BufWriter::new(builder.tempfile_in(self.folder())?);
        for piece in format::join(calls.iter().map(|call| &**call)) {
            draft.write_all(piece.as_bytes())?;
        }
        let draft = draft.into_inner()?;
        draft.as_file().sync_data()?;
        self.known = Some(stamp(&draft.persist(&self.path)?.metadata()?));
        Ok(())
    }
}
