//! The bodies that the sidecar receives.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Body, Frame, SizeHint};

/// The error that ends a body by breaking its connection.
#[derive(Debug, thiserror::Error)]
#[error("the body was cut short")]
pub struct Broken;

pub enum Incoming {
    Peer(hyper::body::Incoming),
    /// From something that stands in for the upstream, such as a cassette.
    Local(UnsyncBoxBody<Bytes, Broken>),
}

impl Body for Incoming {
    type Data = Bytes;
    type Error = Broken;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        match self.get_mut() {
            Self::Peer(body) => Pin::new(body).poll_frame(context).map_err(|_| Broken),
            Self::Local(body) => Pin::new(body).poll_frame(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Peer(body) => body.is_end_stream(),
            Self::Local(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Peer(body) => body.size_hint(),
            Self::Local(body) => body.size_hint(),
        }
    }
}
