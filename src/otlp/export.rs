//! From the body of a request to the OTLP JSON that is observed and recorded.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::{MultiGzDecoder, ZlibDecoder};

use super::protocol::{Protocol, Refusal};
use super::secrets::without_secrets;
use crate::decode::spans::{self, protobuf};
use crate::model::MAX_MESSAGE_BYTES;

fn bad(cause: &(impl ToString + ?Sized)) -> Refusal {
    Refusal::BadData(cause.to_string())
}

/// Converts a request's body to OTLP JSON with its credentials masked. Returns `None` if the export
/// has no spans.
pub fn read(protocol: Protocol, compression: &str, body: &[u8]) -> Result<Option<String>, Refusal> {
    let (is_compressed, body) =
        if protocol == Protocol::Grpc { unframe(body)? } else { (true, body) };
    let body = decompress(if is_compressed { compression } else { "" }, body)?;
    let json = if protocol == Protocol::Json {
        String::from_utf8_lossy(&body)
    } else {
        let refusal =
            |it| if it == protobuf::Error::TooLarge { Refusal::TooLarge } else { bad(&it) };
        protobuf::to_json(&body).map_err(refusal)?.into()
    };
    let json = json.trim_ascii();
    if spans::count_in_export(json).map_err(Refusal::BadData)? == 0 {
        return Ok(None);
    }
    let masked = without_secrets(json);
    if masked.len() > MAX_MESSAGE_BYTES { Err(Refusal::TooLarge) } else { Ok(Some(masked)) }
}

/// Strips gRPC's prefix: one byte that says whether the message is compressed, and four for its
/// length.
fn unframe(body: &[u8]) -> Result<(bool, &[u8]), Refusal> {
    match body.split_first_chunk::<5>() {
        Some(([flag @ (0 | 1), length @ ..], message))
            if u32::from_be_bytes(*length) as usize == message.len() =>
        {
            Ok((*flag == 1, message))
        }
        _ => Err(bad("it is not one whole gRPC message")),
    }
}

fn decompress<'a>(compression: &str, body: &'a [u8]) -> Result<Cow<'a, [u8]>, Refusal> {
    let reader: Box<dyn Read> = match compression {
        "" | "identity" | "none" => return Ok(body.into()),
        "gzip" => Box::new(MultiGzDecoder::new(body)),
        "deflate" | "zlib" => Box::new(ZlibDecoder::new(body)),
        "zstd" => Box::new(zstd::Decoder::new(body).map_err(|error| bad(&error))?),
        _ => {
            return Err(Refusal::Unsupported(
                "the compression must be gzip, deflate, zstd or none",
            ));
        }
    };
    let mut plain = Vec::new();
    let read = reader.take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut plain);
    match read.map_err(|_| bad(&format!("it is not valid {compression}")))? {
        0..=MAX_MESSAGE_BYTES => Ok(plain.into()),
        _ => Err(Refusal::TooLarge),
    }
}

/// The fuzz target. Reads `data` in each protocol, plain and gzipped, and returns what is accepted.
///
/// # Panics
/// If it accepts an export, and passes on something that is not one.
#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) -> Vec<String> {
    let mut accepted = Vec::new();
    for protocol in [Protocol::Protobuf, Protocol::Json, Protocol::Grpc] {
        for compression in ["", "gzip"] {
            let outcome = read(protocol, compression, data);
            protocol.answer(&outcome.clone().map(drop));
            accepted.extend(outcome.ok().flatten());
        }
    }
    assert!(accepted.iter().all(|json| spans::count_in_export(json).is_ok()));
    accepted
}
