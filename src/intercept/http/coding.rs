//! Reads compressed bodies.

use std::io::Write;

use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderMap};

use super::buffer::Buffer;
use crate::intercept::sidecar::{Account, MAX_BODY_BYTES};

const READABLE: [&str; 4] = ["gzip", "deflate", "zstd", "identity"];
/// About this much is decoded at a time, however well a body was compressed.
const STEP_BYTES: usize = 32 << 10;

/// Removes from `Accept-Encoding` the encodings that the sidecar cannot decode to read the usage.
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

enum Coding {
    Identity,
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
    Zstd(Box<zstd::stream::write::Decoder<'static, Vec<u8>>>),
}

pub struct Decoder {
    coding: Coding,
    /// The bytes decoded so far from the current chunk. This is limited, to bound the time per
    /// chunk.
    unpacked: usize,
}

impl Decoder {
    pub const IDENTITY: Self = Self { coding: Coding::Identity, unpacked: 0 };

    /// `None` for an encoding that it does not know.
    pub fn new(headers: &HeaderMap) -> Option<Self> {
        let Some(name) = headers.get(CONTENT_ENCODING) else { return Some(Self::IDENTITY) };
        let sink = Vec::new();
        let coding = match name.to_str().ok()?.trim().to_lowercase().as_str() {
            "" | "identity" => Coding::Identity,
            "gzip" | "x-gzip" => Coding::Gzip(Box::new(MultiGzDecoder::new(sink))),
            "deflate" => Coding::Deflate(Box::new(ZlibDecoder::new(sink))),
            "zstd" => Coding::Zstd(Box::new(zstd::stream::write::Decoder::new(sink).ok()?)),
            _ => return None,
        };
        Some(Self { coding, unpacked: 0 })
    }

    /// Decodes part of `chunk`, and returns the decoded bytes. Call it until `chunk` is empty.
    /// `None` if the chunk is corrupt or expands to more than `MAX_BODY_BYTES`.
    pub fn step(&mut self, chunk: &mut Bytes) -> Option<Bytes> {
        let piece = match &mut self.coding {
            Coding::Identity => return Some(std::mem::take(chunk)),
            Coding::Gzip(decoder) => feed(&mut **decoder, |it| it.get_mut(), chunk),
            Coding::Deflate(decoder) => feed(&mut **decoder, |it| it.get_mut(), chunk),
            Coding::Zstd(decoder) => feed(&mut **decoder, |it| it.get_mut(), chunk),
        }?;
        let unpacked = self.unpacked + piece.len();
        self.unpacked = if chunk.is_empty() { 0 } else { unpacked };
        (unpacked <= MAX_BODY_BYTES).then(|| piece.into())
    }

    /// Decodes a whole body within the budget. `None` if it is broken or cannot be held.
    pub async fn whole(mut self, body: &Bytes, account: Account) -> Option<Bytes> {
        if matches!(self.coding, Coding::Identity) {
            return Some(body.clone());
        }
        let (mut rest, mut content) = (body.clone(), Buffer::new(account));
        while !rest.is_empty() {
            content.push(&self.step(&mut rest)?).await?;
            // The thread's other calls go on meanwhile.
            tokio::task::yield_now().await;
        }
        Some(content.finish())
    }
}

/// Each write fills at most the decoder's own small buffer, so the output stays near one step.
fn feed<D: Write>(
    decoder: &mut D,
    output: impl Fn(&mut D) -> &mut Vec<u8>,
    chunk: &mut Bytes,
) -> Option<Vec<u8>> {
    while !chunk.is_empty() && output(decoder).len() < STEP_BYTES {
        chunk.advance(decoder.write(chunk).ok().filter(|taken| *taken > 0)?);
    }
    if chunk.is_empty() {
        decoder.flush().ok()?;
    }
    Some(std::mem::take(output(decoder)))
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::{GzEncoder, ZlibEncoder};

    use super::*;
    use crate::intercept::sidecar::BUDGET;

    fn decoder(name: &str) -> Decoder {
        Decoder::new(&HeaderMap::from_iter([(CONTENT_ENCODING, name.parse().unwrap())])).unwrap()
    }

    fn packings(text: &str) -> [(&'static str, Vec<u8>); 3] {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(text.as_bytes()).and(zlib.write_all(text.as_bytes())).unwrap();
        let zstd = zstd::encode_all(text.as_bytes(), 1);
        [("GZIP", gzip.finish()), ("deflate", zlib.finish()), ("zstd", zstd)]
            .map(|(name, packed)| (name, packed.unwrap()))
    }

    #[test]
    fn each_encoding_reads_a_byte_at_a_time() {
        let text = "data: hello\n\n".repeat(50);
        for (name, packed) in packings(&text) {
            let mut decoder = decoder(name);
            let read =
                packed.into_iter().flat_map(|byte| decoder.step(&mut vec![byte].into()).unwrap());
            assert_eq!(read.collect::<Vec<_>>(), text.as_bytes(), "{name}");
        }
    }

    #[test]
    fn a_chunk_that_unpacks_to_megabytes_comes_in_small_pieces() {
        let text = "a".repeat(2 << 20);
        for (name, packed) in packings(&text) {
            let (mut decoder, mut chunk, mut read) =
                (decoder(name), Bytes::from(packed), Vec::new());
            while !chunk.is_empty() {
                let piece = decoder.step(&mut chunk).unwrap();
                assert!(piece.len() <= 10 * STEP_BYTES, "{name}: {}", piece.len());
                read.extend_from_slice(&piece);
            }
            assert!(read == text.as_bytes(), "{name}");
        }
    }

    #[tokio::test]
    async fn a_small_body_that_unpacks_past_the_limit_is_not_read() {
        let packed = zstd::encode_all(&vec![0; MAX_BODY_BYTES + 1][..], 1).unwrap();
        assert!(decoder("zstd").whole(&packed.into(), BUDGET.open_account()).await.is_none());
    }
}
