//! Fetches an answer, and records it while it passes to the caller.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame};
use hyper::http::response::Parts;
use hyper::{Request, Response};
use tokio::sync::{mpsc, oneshot};

use super::Slot;
use super::draft::Draft;
use crate::intercept::http::body::Body;
use crate::intercept::http::incoming::{Broken, Incoming};
use crate::intercept::http::notices;
use crate::intercept::http::server::Server;

/// How long to keep waiting for an answer after the caller has hung up. The caller will make the
/// same request on replay, so the answer is still needed.
const PATIENCE_WITHOUT_CALLER: Duration = Duration::from_secs(60);

type Chunks = mpsc::Sender<Result<Bytes, Broken>>;

impl Slot {
    /// `begin` gives the draft for a response, unless that is not to be recorded.
    pub(super) async fn record(
        self: &Arc<Self>,
        server: &Server,
        request: Request<Body>,
        begin: impl FnOnce(&Parts) -> Option<Draft> + Send + 'static,
    ) -> Result<Response<Incoming>, String> {
        let ((responder, response), (chunks, mut received)) =
            (oneshot::channel(), mpsc::channel(1));
        let (slot, server, caller) = (Arc::clone(self), server.clone(), chunks.clone());
        let under_way = Arc::clone(&self.cassette.0.under_way).read_owned().await;
        let recording = async move {
            let (head, body) = match server.forward(request).await {
                Ok(response) => response.into_parts(),
                Err(cause) => return drop(responder.send(Err(cause))),
            };
            match begin(&head) {
                Some(draft) if !body.is_end_stream() => {
                    let _ = responder.send(Ok((head, None)));
                    slot.follow(draft, body, &chunks).await;
                }
                draft => {
                    slot.conclude(draft, true).await;
                    let _ = responder.send(Ok((head, Some(body))));
                }
            }
        };
        tokio::spawn(async move {
            let _under_way = under_way;
            tokio::select! {
                () = recording => {}
                () = async {
                    caller.closed().await;
                    tokio::time::sleep(PATIENCE_WITHOUT_CALLER).await;
                } => {}
            }
        });
        let (head, body) = response.await.map_err(|_| "faultdeck is stopping")??;
        let body = body.unwrap_or_else(|| {
            let chunks = stream::poll_fn(move |context| received.poll_recv(context));
            Incoming::Local(StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync())
        });
        Ok(Response::from_parts(head, body))
    }

    /// Forwards `body` to the caller while recording it. The answer is saved before the last chunk
    /// is sent.
    async fn follow(&self, draft: Draft, mut body: Incoming, chunks: &Chunks) {
        let mut draft = Some(draft);
        while let Some(frame) = body.frame().await {
            let Ok(frame) = frame else {
                self.conclude(draft, false).await;
                return drop(chunks.send(Err(Broken)).await);
            };
            let chunk = frame.into_data().unwrap_or_default();
            if let Some(Err(reason)) = draft.as_mut().map(|draft| draft.absorb(chunk.clone())) {
                notices::warn(format!("an answer is not in the cassette, because {reason}"));
                draft = None;
            }
            self.conclude(draft.take_if(|it| it.has_ended() || body.is_end_stream()), true).await;
            if chunks.send(Ok(chunk)).await.is_err() && draft.is_none() {
                return;
            }
        }
        self.conclude(draft, true).await;
    }

    async fn conclude(&self, draft: Option<Draft>, is_unbroken: bool) {
        match draft {
            Some(draft) if draft.is_resumable() => {
                self.suspended.suspend(draft.bookmark.clone(), draft, drop);
            }
            Some(draft) if is_unbroken => {
                let cassette = self.cassette.clone();
                let _ = tokio::task::spawn_blocking(move || cassette.add(draft)).await;
            }
            _ => {}
        }
    }
}
