//! MCP's first HTTP transport: calls are posted to an address that an event stream announces, and
//! their answers come on that stream.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Mutex as AsyncMutex, mpsc, oneshot};
use tokio::time::Instant;

use super::body::Body;
use super::coding::Decoder;
use super::events::Events;
use super::failures::unreachable;
use super::incoming::{Broken, Incoming};
use super::target::Target;
use super::upstream::Upstream;
use super::watch::is_event_stream;
use crate::fault::api::{self, Api, Framing, sse};
use crate::intercept::sidecar::{BUDGET, Plan, PublishedCall, Sidecar};

/// The open streams, by the path and query that each has announced.
#[derive(Default)]
pub struct Channels(Mutex<HashMap<String, Weak<Channel>>>);

pub struct Channel {
    /// The stream to the client. The lock is held for a whole event, so events do not interleave.
    to_client: AsyncMutex<mpsc::Sender<Result<Bytes, Broken>>>,
    /// The calls that are waiting for an answer, keyed by their JSON-RPC id as JSON text.
    calls: Mutex<HashMap<String, oneshot::Sender<Bytes>>>,
}

impl Channels {
    pub fn announced(&self, target: &Uri) -> Option<Arc<Channel>> {
        self.0.lock().get(target.path_and_query()?.as_str())?.upgrade()
    }

    fn announce(&self, target: &str, channel: &Arc<Channel>) {
        let mut channels = self.0.lock();
        channels.retain(|_, known| known.upgrade().is_some_and(|it| !Arc::ptr_eq(&it, channel)));
        channels.insert(target.to_owned(), Arc::downgrade(channel));
    }

    /// Opens the upstream's stream and relays it to the client.
    pub async fn open(
        self: &Arc<Self>,
        sidecar: &Sidecar,
        upstream: &Upstream,
        mut head: Parts,
        body: Incoming,
    ) -> Response<Body> {
        head.headers.remove(ACCEPT_ENCODING);
        let path = head.uri.path().to_owned();
        let response = upstream.send(Request::from_parts(head, Body::relay(body))).await;
        let (mut head, body) = match response {
            Ok(response) => response.into_parts(),
            Err(cause) => return unreachable(&cause, Api::Plain, &Value::Null),
        };
        if !is_event_stream(&head.headers) || head.headers.contains_key(CONTENT_ENCODING) {
            return Response::from_parts(head, Body::relay(body));
        }
        head.headers.remove(CONTENT_LENGTH);
        let (sender, stream) = Body::channel();
        let (channels, sidecar, target) =
            (Arc::clone(self), sidecar.clone(), upstream.target().clone());
        tokio::spawn(async move {
            let channel =
                Arc::new(Channel { to_client: sender.clone().into(), calls: Mutex::default() });
            let (events, reading) =
                Events::read(body, Decoder::IDENTITY, Framing::Sse, BUDGET.open_account(), 1);
            tokio::select! {
                () = reading => {}
                () = channels.relay(&sidecar, &target, &channel, &path, events) => {}
                () = sender.closed() => {}
            }
            channel.calls.lock().clear();
        });
        Response::from_parts(head, stream)
    }

    async fn relay(
        &self,
        sidecar: &Sidecar,
        upstream: &Target,
        channel: &Arc<Channel>,
        path: &str,
        mut events: Events,
    ) {
        while let Some(arrival) = events.next().await {
            let is_fragment = arrival.as_ref().is_ok_and(|arrival| arrival.is_fragment);
            let mut passing = arrival.map(|arrival| arrival.event);
            if is_fragment {
                sidecar.count_unread();
            } else if let Ok(event) = &mut passing
                && let Some(data) = sse::data(event)
            {
                if sse::name(event) == Some("endpoint") {
                    let Some(target) = upstream.resolve(path, &data) else {
                        tracing::warn!("an MCP server announces an endpoint on another host");
                        return;
                    };
                    self.announce(&target, channel);
                    if target != data {
                        *event = sse::with_data(event, &target).into();
                    }
                } else if let Some(caller) = channel.take_caller(&data)
                    && caller.send(data.into()).is_ok()
                {
                    continue;
                }
            }
            let _ = channel.to_client.lock().await.send(passing).await;
        }
    }
}

impl Channel {
    /// Handles one posted call. A client posts one message at a time, so if a fault applies, the
    /// post is accepted at once and does not block the client's other calls.
    pub async fn call(
        self: Arc<Self>,
        upstream: Upstream,
        request: Request<Body>,
        mut entry: PublishedCall,
        mut plan: Plan,
    ) -> Response<Body> {
        let (answer, mut answered) = oneshot::channel();
        self.calls.lock().insert(plan.rpc_id.to_string(), answer);
        let (receipt, received) = oneshot::channel();
        let receipt = plan.is_empty().then_some(receipt);
        tokio::spawn(async move {
            let admitted = tokio::select! {
                admitted = plan.admit(&mut entry) => admitted,
                _ = &mut answered => return,
            };
            if let Err(refusal) = admitted {
                self.cancel(&plan.rpc_id);
                return self.send(&plan.refusal_message(&refusal, &mut entry), &plan).await;
            }
            let sent = Instant::now();
            let response = upstream.send(request).await.map_or_else(
                |cause| unreachable(&cause, plan.api, &plan.rpc_id),
                |response| response.map(Body::relay),
            );
            let status = response.status();
            let is_told = receipt.is_some_and(|receipt| receipt.send(response).is_ok());
            if !status.is_success() {
                self.cancel(&plan.rpc_id);
                let message = plan.failure_message(status.as_u16(), &mut entry);
                if !is_told {
                    self.send(&message, &plan).await;
                }
            } else if let Ok(answer) = answered.await {
                let answer = plan.answer_message(answer, sent, &mut entry).await;
                entry.answered(&answer);
                self.send(&answer, &plan).await;
            }
        });
        received.await.unwrap_or_else(|_| {
            let mut accepted = Response::new(Body::default());
            *accepted.status_mut() = StatusCode::ACCEPTED;
            accepted
        })
    }

    pub fn cancel(&self, rpc_id: &Value) {
        self.calls.lock().remove(&rpc_id.to_string());
    }

    fn take_caller(&self, data: &str) -> Option<oneshot::Sender<Bytes>> {
        let message = serde_json::from_str(data).ok().filter(api::is_rpc_answer)?;
        self.calls.lock().remove(&message["id"].to_string())
    }

    async fn send(&self, message: &[u8], plan: &Plan) {
        let event = sse::event(Some("message"), &String::from_utf8_lossy(message)).into();
        let client = self.to_client.lock().await;
        for (index, piece) in plan.pieces(&event).into_iter().enumerate() {
            plan.drip(index).await;
            let _ = client.send(Ok(piece)).await;
        }
    }
}
