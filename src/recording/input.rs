//! From the bytes of a file, however compressed and encoded, to UTF-8.

use std::io::{self, Cursor, ErrorKind, Read};

use anyhow::{Result, bail};

use crate::model::encoding;

type Source = Box<dyn Read + Send>;

/// Enough bytes to recognise any of the formats below.
const SNIFF_BYTES: u64 = 6;

pub struct Input {
    source: Source,
    /// The compressed stream stopped before its end.
    pub is_cut: bool,
}

impl Input {
    pub fn new(source: impl Read + Send + 'static) -> Result<Self> {
        let (start, source) = sniff(Box::new(source))?;
        let (start, source) = match start[..] {
            [0x1f, 0x8b, ..] => sniff(Box::new(flate2::read::MultiGzDecoder::new(source)))?,
            // The second is a skippable frame, with which `pzstd` begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                sniff(Box::new(zstd::Decoder::new(source)?))?
            }
            _ => (start, source),
        };
        if let Some((format, remedy)) = foreign(&start) {
            bail!("it is {format}; {remedy}");
        }
        let Some(source) = encoding::json_stream(&start, source) else {
            bail!("it is in UTF-32; save it as UTF-8");
        };
        Ok(Self { source, is_cut: false })
    }
}

/// A truncated stream reads as the end of the file, so that everything before the cut is kept.
impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.source.read(buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    self.is_cut = true;
                    return Ok(0);
                }
                result => return result,
            }
        }
    }
}

/// Returns the first bytes of `source`, and a reader that still yields all of it.
fn sniff(mut source: Source) -> io::Result<(Vec<u8>, Source)> {
    struct Cut;
    impl Read for Cut {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(ErrorKind::UnexpectedEof.into())
        }
    }
    let mut start = Vec::new();
    match source.by_ref().take(SNIFF_BYTES).read_to_end(&mut start) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => source = Box::new(Cut),
        result => drop(result?),
    }
    Ok((start.clone(), Box::new(Cursor::new(start).chain(source))))
}

fn foreign(start: &[u8]) -> Option<(&'static str, &'static str)> {
    const EXPORT: &str = "export the events as JSON";
    Some(match start {
        [0xfd, b'7', b'z', b'X', b'Z', ..] => ("compressed with xz", "pipe it through `xz -dc`"),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
            ("compressed with bzip2", "pipe it through `bzip2 -dc`")
        }
        [4, 0x22, 0x4d, 0x18, ..] => ("compressed with lz4", "pipe it through `lz4 -dc`"),
        [b'P', b'K', 3, 4, ..] => ("a zip archive", "pipe it through `unzip -p`"),
        [b'O', b'b', b'j', 1, ..] => ("an Avro container", EXPORT),
        [b'P', b'A', b'R', b'1', ..] => ("a Parquet file", EXPORT),
        _ => return None,
    })
}
