//! Reads a response as it passes to the caller, to publish what the caller got.

use bytes::Bytes;
use compact_str::CompactString;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap};
use hyper::http::response::Parts;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::buffer::Buffer;
use super::coding::Decoder;
use super::resumption::Resumable;
use crate::fault::api::{Api, Assembly, Framing, Splitter};
use crate::intercept::secrets::masked;
use crate::intercept::sidecar::{Account, MAX_BODY_BYTES, PublishedCall, Reservation};

/// The limit is high because a stream takes about 250 bytes per token, and little of that is kept.
const MAX_STREAM_BYTES: usize = 128 << 20;
/// How much is kept of a tool's answer that is not JSON. It may be a download or an endless stream.
const KEPT_BYTES: usize = 16 << 10;

fn has_type(headers: &HeaderMap, part: &str) -> bool {
    let given = headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    given.windows(part.len()).any(|window| window.eq_ignore_ascii_case(part.as_bytes()))
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    has_type(headers, "text/event-stream")
}

/// How a response in `api` is divided into events, if it is a stream.
pub fn framing(api: Api, headers: &HeaderMap) -> Option<Framing> {
    let given = headers.get(CONTENT_TYPE)?.to_str().ok()?;
    api.framing(&CompactString::from(given).to_ascii_lowercase())
}

enum Reading {
    /// A stream being assembled, and the memory reserved for the splitter and the assembly.
    Events(Splitter, Assembly, Reservation),
    Whole(Buffer),
    /// The first `KEPT_BYTES` of the body, and a hash of the rest.
    Start(Vec<u8>, u64),
    Unreadable,
}

pub struct Watch {
    /// Absent once the call has been suspended.
    entry: Option<PublishedCall>,
    resumable: Option<Resumable>,
    account: Account,
    decoder: Option<Decoder>,
    reading: Reading,
    decoded: usize,
    /// The bytes left of `Content-Length`. hyper stops polling a body once it has read that many.
    left: Option<u64>,
}

impl Watch {
    /// `resumable` is present for a call in MCP, whose stream ends with its one answer.
    pub fn new(
        mut entry: PublishedCall,
        head: &Parts,
        account: Account,
        resumable: Option<Resumable>,
    ) -> Self {
        let headers = &head.headers;
        if head.status.as_u16() >= 400 {
            let message = head.status.canonical_reason().unwrap_or("the upstream refused");
            entry.meter.cancel();
            entry.failed(head.status.as_u16(), message, &Value::Null);
        }
        let reading = match (entry.api, framing(entry.api, headers)) {
            (Api::Plain, _) if !has_type(headers, "json") => Reading::Start(Vec::new(), 0),
            (api, Some(framing)) => Reading::Events(
                Splitter::new(framing),
                Assembly::new(if resumable.is_some() { Api::Mcp } else { api }, framing),
                account.reservation(),
            ),
            _ => Reading::Whole(Buffer::new(account)),
        };
        let left =
            headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        let (entry, decoder) = (Some(entry), Decoder::new(headers));
        Self { entry, resumable, account, decoder, reading, decoded: 0, left }
    }

    fn is_closed(&self) -> bool {
        self.entry.as_ref().is_none_or(|entry| entry.is_closed)
    }

    /// A stream that stops between two events has not failed if the client can resume it.
    fn suspend_if_resumable(&mut self) {
        if matches!(&self.reading, Reading::Events(splitter, assembly, _)
            if !assembly.ended && splitter.unfinished().is_empty())
            && let Some(resumable) = self.resumable.take_if(|it| it.bookmark.is_set())
            && let Some(entry) = self.entry.take()
        {
            resumable.suspend(entry);
        }
    }

    /// Reads the next chunk. The outcome is published before the last chunk is forwarded, so that
    /// it comes before the agent's next call.
    pub async fn see(&mut self, chunk: &Bytes) {
        if self.is_closed() {
            return;
        }
        if self.read(chunk.clone()).await.is_none() {
            (self.reading, self.decoder) = (Reading::Unreadable, None);
        }
        self.left = self.left.map(|left| left.saturating_sub(chunk.len() as u64));
        if self.left == Some(0)
            || matches!(&self.reading, Reading::Events(_, assembly, _) if assembly.ended)
        {
            self.end().await;
        }
    }

    async fn read(&mut self, mut chunk: Bytes) -> Option<()> {
        while !chunk.is_empty() {
            let piece = self.decoder.as_mut()?.step(&mut chunk)?;
            self.keep(&piece).await?;
        }
        Some(())
    }

    async fn keep(&mut self, piece: &[u8]) -> Option<()> {
        self.decoded = self.decoded.saturating_add(piece.len());
        let fits = match &mut self.reading {
            Reading::Events(splitter, assembly, reservation) => {
                reservation.resize(splitter.size() + assembly.size() + piece.len()).await?;
                splitter.push(piece);
                while let Some(event) = splitter.next_event() {
                    let _workspace = self.account.workspace(event.len()).await?;
                    assembly.absorb(event);
                    if let Some(resumable) = &mut self.resumable {
                        resumable.bookmark.advance(event);
                    }
                }
                splitter.unfinished().len() <= MAX_BODY_BYTES && self.decoded <= MAX_STREAM_BYTES
            }
            Reading::Whole(body) => body.push(piece).await.is_some(),
            Reading::Start(start, hash) => {
                let (kept, rest) = piece.split_at(piece.len().min(KEPT_BYTES - start.len()));
                start.extend_from_slice(kept);
                if !rest.is_empty() {
                    *hash = xxh3_64_with_seed(rest, *hash);
                }
                true
            }
            Reading::Unreadable => false,
        };
        fits.then_some(())
    }

    pub async fn end(&mut self) {
        self.suspend_if_resumable();
        let Some(entry) = self.entry.as_mut().filter(|entry| !entry.is_closed) else { return };
        let size = match &mut self.reading {
            Reading::Events(splitter, assembly, _) => splitter.unfinished().len() + assembly.size(),
            Reading::Whole(body) => body.bytes().len(),
            Reading::Start(..) | Reading::Unreadable => 0,
        };
        let Some(_workspace) = self.account.workspace(size).await else {
            self.reading = Reading::Unreadable;
            return entry.answered_unreadably();
        };
        // Release the memory now, because the caller may be slow to read the last bytes.
        match &mut std::mem::replace(&mut self.reading, Reading::Unreadable) {
            Reading::Events(splitter, assembly, _) => {
                assembly.absorb(splitter.unfinished());
                if assembly.is_whole() {
                    entry.replied(&assembly.reply);
                } else {
                    entry.failed(502, "the stream ended before its last event", &assembly.reply);
                }
            }
            Reading::Start(start, hash) if self.decoded > KEPT_BYTES => {
                let start = json!({"text": masked(&String::from_utf8_lossy(start)), "hash": format!("{hash:016x}")});
                entry.answered(start.to_string().as_bytes());
            }
            Reading::Whole(body) => entry.answered(body.bytes()),
            Reading::Start(body, _) => entry.answered(body),
            Reading::Unreadable => entry.answered_unreadably(),
        }
    }

    pub fn broke(&mut self) {
        self.suspend_if_resumable();
        if let Some(entry) = &mut self.entry {
            entry.failed(502, "the response was cut short", self.reading.so_far());
        }
    }
}

impl Reading {
    fn so_far(&self) -> &Value {
        match self {
            Self::Events(_, assembly, _) => &assembly.reply,
            _ => &Value::Null,
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(entry) = &mut self.entry {
            entry.abandoned(self.reading.so_far());
        }
    }
}
