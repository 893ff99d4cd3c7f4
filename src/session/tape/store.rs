//! Where a tape's packed bytes are kept.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};

use anyhow::{Context, Result};

pub enum Stored {
    Memory(Vec<u8>),
    Disk { offset: u64, length: usize },
}

impl Stored {
    /// Appends `packed` to the `spool` file if there is one, and otherwise keeps it in memory.
    pub fn new(packed: Vec<u8>, spool: Option<&File>) -> Result<Self> {
        let Some(mut spool) = spool else { return Ok(Self::Memory(packed)) };
        let offset = spool.seek(SeekFrom::End(0))?;
        spool
            .write_all(&packed)
            .context("cannot write the replay's index; set TMPDIR to a folder with room")?;
        Ok(Self::Disk { offset, length: packed.len() })
    }

    pub fn read(&self, spool: Option<&File>) -> Result<Cow<'_, [u8]>> {
        match self {
            Self::Memory(packed) => Ok(packed.into()),
            Self::Disk { offset, length } => {
                let (mut spool, mut packed) =
                    (spool.context("the index is gone")?, vec![0; *length]);
                spool.seek(SeekFrom::Start(*offset))?;
                spool.read_exact(&mut packed)?;
                Ok(packed.into())
            }
        }
    }

    pub fn bytes_in_memory(&self) -> usize {
        if let Self::Memory(packed) = self { packed.len() } else { 0 }
    }
}
