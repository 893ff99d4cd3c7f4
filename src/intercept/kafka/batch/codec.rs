//! The four compression codecs, with a bound on what they may expand to.

use std::io::{Read, Write};

use bytes::{BufMut, Bytes};

use crate::intercept::kafka::cursor::Cursor;

/// The records of a batch that expands to more are not read.
pub const MAX_EXPANDED_BYTES: usize = 32 << 20;
/// Java frames snappy in blocks under this header. librdkafka writes one bare block.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_BYTES: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

/// Numbered as in a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub fn expand(self, packed: Bytes) -> Option<Bytes> {
        let expanded = match self {
            Self::None => return (packed.len() <= MAX_EXPANDED_BYTES).then_some(packed),
            Self::Gzip => read_bounded(flate2::bufread::MultiGzDecoder::new(&*packed)),
            Self::Snappy => expand_snappy(&packed),
            Self::Lz4 => read_bounded(lz4_flex::frame::FrameDecoder::new(&*packed)),
            Self::Zstd => read_bounded(zstd::Decoder::with_buffer(&*packed).ok()?),
        };
        expanded.map(Bytes::from)
    }

    pub fn compress(self, plain: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::None => Some(plain.to_vec()),
            Self::Gzip => {
                let level = flate2::Compression::default();
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
                encoder.write_all(plain).ok()?;
                encoder.finish().ok()
            }
            Self::Snappy => {
                let (mut out, mut encoder) = (XERIAL_HEADER.to_vec(), snap::raw::Encoder::new());
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let block = encoder.compress_vec(block).ok()?;
                    out.put_i32(block.len() as i32);
                    out.put_slice(&block);
                }
                Some(out)
            }
            Self::Lz4 => {
                // Java reads independent blocks only, which is the default here.
                let frame = lz4_flex::frame::FrameInfo::new()
                    .block_size(lz4_flex::frame::BlockSize::Max64KB);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
                encoder.write_all(plain).ok()?;
                encoder.finish().ok()
            }
            Self::Zstd => zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL).ok(),
        }
    }
}

fn read_bounded(decoder: impl Read) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    decoder.take(MAX_EXPANDED_BYTES as u64 + 1).read_to_end(&mut out).ok()?;
    (out.len() <= MAX_EXPANDED_BYTES).then_some(out)
}

fn expand_snappy(packed: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    let mut append = |block: &[u8]| {
        let start = out.len();
        let end = start.checked_add(snap::raw::decompress_len(block).ok()?)?;
        (end <= MAX_EXPANDED_BYTES).then(|| out.resize(end, 0))?;
        snap::raw::Decoder::new().decompress(block, &mut out[start..]).ok()
    };
    if packed.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES]) {
        let mut blocks = Cursor::new(packed.get(XERIAL_HEADER.len()..)?);
        while blocks.left() > 0 {
            let length = blocks.i32()?.try_into().ok()?;
            append(blocks.take(length)?)?;
        }
    } else {
        append(packed)?;
    }
    Some(out)
}
