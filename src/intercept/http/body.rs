//! The bodies that the sidecar sends, in either direction.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use tokio::sync::mpsc;

use super::watch::Watch;
use crate::intercept::sidecar::MAX_BODY_BYTES;

/// Ends a body by breaking its connection.
#[derive(Debug, thiserror::Error)]
#[error("the body was cut short")]
pub struct Broken;

/// What has been read already, and then the rest as it comes.
#[derive(Default)]
pub struct Body {
    pub start: Bytes,
    rest: Rest,
    watch: Option<Box<Watch>>,
}

#[derive(Default)]
enum Rest {
    #[default]
    Nothing,
    Peer(Incoming),
    Channel(mpsc::Receiver<Result<Bytes, Broken>>),
    Breaking,
}

impl Body {
    pub fn whole(bytes: impl Into<Bytes>) -> Self {
        Self { start: bytes.into(), ..Self::default() }
    }

    pub fn relay(peer: Incoming) -> Self {
        Self { rest: Rest::Peer(peer), ..Self::default() }
    }

    pub fn channel() -> (mpsc::Sender<Result<Bytes, Broken>>, Self) {
        let (sender, receiver) = mpsc::channel(1);
        (sender, Self { rest: Rest::Channel(receiver), ..Self::default() })
    }

    /// Reads `peer` to its end, unless it is too large, breaks, or `patience` runs out first.
    pub async fn hold(mut peer: Incoming, patience: impl Future<Output = ()>) -> Self {
        let (mut chunks, mut size) = (Vec::new(), 0);
        let mut patience = std::pin::pin!(patience);
        let rest = loop {
            if peer.is_end_stream() {
                break Rest::Nothing;
            }
            if size + peer.size_hint().lower().min(u32::MAX.into()) as usize > MAX_BODY_BYTES {
                break Rest::Peer(peer);
            }
            let frame = tokio::select! {
                biased;
                frame = peer.frame() => frame,
                () = &mut patience => break Rest::Peer(peer),
            };
            match frame.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(chunk))) => {
                    size += chunk.len();
                    chunks.push(chunk);
                }
                Some(Ok(Err(_trailers))) => {}
                Some(Err(_)) => break Rest::Breaking,
                None => break Rest::Nothing,
            }
        };
        let start = if chunks.len() == 1 { chunks.remove(0) } else { chunks.concat().into() };
        Self { start, rest, watch: None }
    }

    /// All of it, if all has been read.
    pub fn held(&self) -> Option<&Bytes> {
        matches!(self.rest, Rest::Nothing).then_some(&self.start)
    }

    pub fn is_broken(&self) -> bool {
        matches!(self.rest, Rest::Breaking)
    }

    /// Shows `watch` all that is sent.
    pub fn watched(mut self, mut watch: Watch) -> Self {
        if self.is_end_stream() {
            watch.end();
        }
        self.watch = Some(Box::new(watch));
        self
    }

    fn poll_chunk(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Bytes, Broken>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(std::mem::take(&mut self.start))));
        }
        let next = match &mut self.rest {
            Rest::Nothing => None,
            Rest::Breaking => return Poll::Ready(Some(Err(Broken))),
            Rest::Channel(receiver) => ready!(receiver.poll_recv(context)),
            Rest::Peer(peer) => ready!(Pin::new(peer).poll_frame(context)).map(|frame| {
                frame.map(|frame| frame.into_data().unwrap_or_default()).map_err(|_| Broken)
            }),
        };
        if let Some(Err(Broken)) = next {
            // hyper discards what it has not flushed when a body fails, and flushes when one waits.
            self.rest = Rest::Breaking;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(next)
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Broken;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        let next = ready!(self.poll_chunk(context));
        let is_last = self.is_end_stream();
        if let Some(watch) = &mut self.watch {
            match &next {
                Some(Ok(chunk)) => watch.see(chunk),
                Some(Err(Broken)) => watch.broke(),
                None => {}
            }
            if is_last || next.is_none() {
                watch.end();
            }
        }
        Poll::Ready(next.map(|chunk| chunk.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty()
            && match &self.rest {
                Rest::Nothing => true,
                Rest::Peer(peer) => peer.is_end_stream(),
                Rest::Channel(_) | Rest::Breaking => false,
            }
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::Nothing => Some(0),
            Rest::Peer(peer) => peer.size_hint().exact(),
            Rest::Channel(_) | Rest::Breaking => None,
        };
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(rest + self.start.len() as u64))
    }
}
