//! Reads compressed bodies.

use std::io::{self, Write};

use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderMap};

use crate::intercept::sidecar::MAX_BODY_BYTES;

const READABLE: [&str; 4] = ["gzip", "deflate", "zstd", "identity"];

/// Takes from what a request accepts the encodings in which usage could not be read.
pub fn accept_only_readable(headers: &mut HeaderMap) {
    let Some(offer) = headers.get(ACCEPT_ENCODING).and_then(|offer| offer.to_str().ok()) else {
        return;
    };
    let readable = |item: &&str| READABLE.iter().any(|name| item.starts_with(name));
    let items = || offer.split(',').map(str::trim);
    if !items().all(|item| readable(&item)) {
        let kept = items().filter(readable).collect::<Vec<_>>().join(", ");
        if let Ok(kept) = if kept.is_empty() { "identity" } else { &kept }.parse() {
            headers.insert(ACCEPT_ENCODING, kept);
        }
    }
}

/// Refuses to grow past the limit, however well a body was compressed.
#[derive(Default)]
pub struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_BODY_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub enum Decoder {
    Identity,
    Gzip(Box<MultiGzDecoder<Bounded>>),
    Deflate(Box<ZlibDecoder<Bounded>>),
    Zstd(Box<zstd::stream::write::Decoder<'static, Bounded>>),
}

impl Decoder {
    /// `None` for an encoding that it does not know.
    pub fn new(headers: &HeaderMap) -> Option<Self> {
        let Some(name) = headers.get(CONTENT_ENCODING) else { return Some(Self::Identity) };
        let sink = Bounded::default();
        Some(match name.to_str().ok()?.trim().to_lowercase().as_str() {
            "" | "identity" => Self::Identity,
            "gzip" | "x-gzip" => Self::Gzip(Box::new(MultiGzDecoder::new(sink))),
            "deflate" => Self::Deflate(Box::new(ZlibDecoder::new(sink))),
            "zstd" => Self::Zstd(Box::new(zstd::stream::write::Decoder::new(sink).ok()?)),
            _ => return None,
        })
    }

    /// What the next `chunk` adds to the body. `None` if it is broken or too large.
    pub fn decode(&mut self, chunk: &bytes::Bytes) -> Option<bytes::Bytes> {
        let feed =
            |decoder: &mut dyn Write| decoder.write_all(chunk).and_then(|()| decoder.flush()).ok();
        let sink = match self {
            Self::Identity => return Some(chunk.clone()),
            Self::Gzip(decoder) => feed(decoder).map(|()| decoder.get_mut()),
            Self::Deflate(decoder) => feed(decoder).map(|()| decoder.get_mut()),
            Self::Zstd(decoder) => feed(decoder).map(|()| decoder.get_mut()),
        };
        Some(std::mem::take(&mut sink?.0).into())
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use flate2::Compression;
    use flate2::write::{GzEncoder, ZlibEncoder};

    use super::*;

    fn decoder(name: &str) -> Decoder {
        Decoder::new(&HeaderMap::from_iter([(CONTENT_ENCODING, name.parse().unwrap())])).unwrap()
    }

    #[test]
    fn each_encoding_reads_a_byte_at_a_time() {
        let text = "data: hello\n\n".repeat(50);
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(text.as_bytes()).and(zlib.write_all(text.as_bytes())).unwrap();
        let zstd = zstd::encode_all(text.as_bytes(), 1);
        for (name, packed) in [("GZIP", gzip.finish()), ("deflate", zlib.finish()), ("zstd", zstd)]
        {
            let mut decoder = decoder(name);
            let read = packed
                .unwrap()
                .into_iter()
                .flat_map(|byte| decoder.decode(&vec![byte].into()).unwrap());
            assert_eq!(read.collect::<Vec<_>>(), text.as_bytes(), "{name}");
        }
    }

    #[test]
    fn a_small_body_that_unpacks_past_the_limit_is_not_read() {
        let packed = zstd::encode_all(&vec![0; MAX_BODY_BYTES + 1][..], 1).unwrap();
        assert_eq!(decoder("zstd").decode(&Bytes::from(packed)), None);
    }
}
