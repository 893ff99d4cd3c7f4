//! The bodies that the sidecar sends, in either direction.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, SizeHint};
use tokio::sync::mpsc;

use super::buffer::Buffer;
use super::incoming::{Broken, Incoming};
use super::watch::Watch;
use crate::intercept::sidecar::Account;

/// A body made of the bytes already read, followed by the rest as it arrives.
#[derive(Default)]
pub struct Body {
    pub start: Bytes,
    /// A chunk that was read after `start`, but could not be added to it.
    overflow: Bytes,
    rest: Rest,
    watch: Option<Box<Watch>>,
    /// The `watch` while it is reading a chunk. The chunk is sent only afterwards, so if the watch
    /// has to wait for memory, reading from the peer waits too.
    watching: Option<BoxFuture<'static, (Box<Watch>, Next)>>,
}

type Next = Option<Result<Bytes, Broken>>;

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

    /// Buffers all of `peer`. It stops early if the body does not fit in memory, the connection
    /// breaks, or `patience` completes.
    pub async fn hold(
        mut peer: Incoming,
        account: Account,
        patience: impl Future<Output = ()>,
    ) -> Self {
        let (mut start, mut overflow) = (Buffer::new(account), Bytes::new());
        let reading = async {
            start.reserve(peer.size_hint().lower().try_into().ok()?).await?;
            while !peer.is_end_stream() {
                match peer.frame().await {
                    Some(Ok(frame)) => overflow = frame.into_data().unwrap_or_default(),
                    Some(Err(_)) => return Some(Rest::Breaking),
                    None => break,
                }
                start.push(&overflow).await?;
                overflow = Bytes::new();
            }
            Some(Rest::Nothing)
        };
        let rest = tokio::select! {
            biased;
            rest = reading => rest,
            () = patience => None,
        };
        let rest = rest.unwrap_or(Rest::Peer(peer));
        Self { start: start.finish(), overflow, rest, ..Self::default() }
    }

    /// The whole body, if all of it has been buffered.
    pub fn held(&self) -> Option<&Bytes> {
        matches!(self.rest, Rest::Nothing).then_some(&self.start)
    }

    pub fn is_broken(&self) -> bool {
        matches!(self.rest, Rest::Breaking)
    }

    /// Passes every chunk to `watch` before it is sent.
    pub async fn watched(mut self, mut watch: Watch) -> Self {
        if self.is_end_stream() {
            watch.end().await;
        }
        self.watch = Some(Box::new(watch));
        self
    }

    fn poll_chunk(&mut self, context: &mut Context<'_>) -> Poll<Next> {
        for read in [&mut self.start, &mut self.overflow] {
            if !read.is_empty() {
                return Poll::Ready(Some(Ok(std::mem::take(read))));
            }
        }
        let next = match &mut self.rest {
            Rest::Nothing => None,
            Rest::Breaking => return Poll::Ready(Some(Err(Broken))),
            Rest::Channel(receiver) => ready!(receiver.poll_recv(context)),
            Rest::Peer(peer) => ready!(Pin::new(peer).poll_frame(context))
                .map(|frame| frame.map(|frame| frame.into_data().unwrap_or_default())),
        };
        if let Some(Err(Broken)) = next {
            // hyper discards unflushed data when a body fails. Return `Pending` once so it flushes.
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
        let next = loop {
            if let Some(watching) = &mut self.watching {
                let (watch, next) = ready!(watching.as_mut().poll(context));
                (self.watch, self.watching) = (Some(watch), None);
                break next;
            }
            let next = ready!(self.poll_chunk(context));
            let Some(mut watch) = self.watch.take() else { break next };
            let is_last = self.is_end_stream() || next.is_none();
            self.watching = Some(Box::pin(async move {
                match &next {
                    Some(Ok(chunk)) => watch.see(chunk).await,
                    Some(Err(Broken)) => watch.broke(),
                    None => {}
                }
                if is_last {
                    watch.end().await;
                }
                (watch, next)
            }));
        };
        Poll::Ready(next.map(|chunk| chunk.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty()
            && self.overflow.is_empty()
            && self.watching.is_none()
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
        let read = (self.start.len() + self.overflow.len()) as u64;
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(rest + read))
    }
}
