//! Frames as bytes in memory: their headers, and their bodies as kafka-protocol's messages.
//! A frame here always has its length in front.

pub mod addresses;
mod group_shapes;
mod shape;
#[cfg(test)]
mod tests;
pub mod versions;

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Decodable, Encodable};
pub use shape::Shaped;

use super::cursor::Cursor;

/// What a broker accepts by default, in `socket.request.max.bytes`.
pub const MAX_FRAME_BYTES: usize = 100 << 20;
pub const LENGTH_BYTES: usize = 4;

/// The parts of a request needed to decode its response, which carries only the correlation id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// `None` for an API that is newer than this program.
    pub api: Option<ApiKey>,
    pub version: i16,
    pub correlation: i32,
}

impl Call {
    fn broken(self) -> String {
        let api = self.api.map(|api| format!("{api:?} ")).unwrap_or_default();
        format!("a broken {api}frame of version {}", self.version)
    }
}

pub struct RequestHead<'a> {
    pub call: Call,
    pub client_id: &'a [u8],
    /// Where the client id ends.
    pub end: usize,
}

impl<'a> RequestHead<'a> {
    pub fn read(frame: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor::new(frame);
        cursor.take(LENGTH_BYTES)?;
        let (key, version, correlation) = (cursor.i16()?, cursor.i16()?, cursor.i32()?);
        let length = cursor.i16()?.max(0);
        let client_id = cursor.take(length as usize)?;
        let call = Call { api: ApiKey::try_from(key).ok(), version, correlation };
        (key >= 0 && version >= 0).then_some(Self { call, client_id, end: cursor.at() })
    }
}

/// Whether a frame after a version 0 SASL handshake is a bare token and not a request. A request
/// starts with a zero byte. Among tokens only PLAIN's does, and it has text where a request has its
/// version.
pub fn is_sasl_token(frame: &[u8]) -> bool {
    !matches!(frame.get(LENGTH_BYTES..), Some([0, _, 0, version, ..]) if *version < b' ')
}

/// A message that can be changed and framed again under its own header.
#[derive(Clone)]
pub struct Decoded<M> {
    header: Bytes,
    version: i16,
    pub body: M,
}

impl<M: Shaped + Decodable + Encodable> Decoded<M> {
    pub fn request(frame: &Bytes, head: &RequestHead<'_>) -> Result<Self> {
        Self::read(frame, head.end, head.call.version >= M::FLEXIBLE, head.call)
    }

    pub fn response(frame: &Bytes, call: Call) -> Result<Self> {
        Self::read(frame, LENGTH_BYTES + 4, Self::response_has_tags(call), call)
    }

    /// A response that the sidecar makes itself.
    pub fn answer(call: Call, body: M) -> Self {
        let mut header = call.correlation.to_be_bytes().to_vec();
        header.extend(Self::response_has_tags(call).then_some(0));
        Self { header: header.into(), version: call.version, body }
    }

    /// A client must be able to read the header of `ApiVersions` before it knows any version.
    fn response_has_tags(call: Call) -> bool {
        call.version >= M::FLEXIBLE && call.api != Some(ApiKey::ApiVersions)
    }

    fn read(frame: &Bytes, fixed: usize, has_tags: bool, call: Call) -> Result<Self> {
        let broken = || call.broken();
        let start = header_end(frame, fixed, has_tags).with_context(broken)?;
        let mut body = frame.slice(start..);
        ensure!(shape::fits::<M>(&body, call.version), broken());
        let body = M::decode(&mut body, call.version).with_context(broken)?;
        Ok(Self { header: frame.slice(LENGTH_BYTES..start), version: call.version, body })
    }

    pub fn with_body(&self, body: M) -> Self {
        Self { header: self.header.clone(), version: self.version, body }
    }

    pub fn frame(&self) -> Result<Bytes> {
        let length = self.header.len() + self.body.compute_size(self.version)?;
        let mut frame = Vec::with_capacity(LENGTH_BYTES + length);
        frame.put_i32(length.try_into()?);
        frame.put_slice(&self.header);
        self.body.encode(&mut frame, self.version)?;
        Ok(frame.into())
    }
}

fn header_end(frame: &[u8], fixed: usize, has_tags: bool) -> Option<usize> {
    let mut cursor = Cursor::new(frame);
    cursor.take(fixed)?;
    for _ in 0..if has_tags { cursor.unsigned()? } else { 0 } {
        let (_tag, size) = (cursor.unsigned()?, cursor.unsigned()?);
        cursor.take(size as usize)?;
    }
    Some(cursor.at())
}
