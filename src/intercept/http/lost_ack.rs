//! Applies `lost-ack`, which has to see the answer first: it hits only a call that did its work.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Response;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap};
use hyper::http::response::Parts;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::body::Body;
use super::coding::Decoder;
use super::events::{Arrival, Events};
use super::failures::refuse;
use super::incoming::{Broken, Incoming};
use super::resumption::Resumable;
use super::watch::{Watch, is_event_stream};
use crate::fault::api::{self, Api, Assembly, Framing, Splitter, sse};
use crate::intercept::sidecar::{Account, Plan, PublishedCall};

/// `resumable` is present for a call in MCP.
pub async fn respond(
    head: Parts,
    body: Incoming,
    mut entry: PublishedCall,
    plan: Arc<Plan>,
    resumable: Option<Resumable>,
) -> Response<Body> {
    if let Some(resumable) = resumable.filter(|_| is_event_stream(&head.headers))
        && let Some(decoder) = Decoder::new(&head.headers)
    {
        return in_stream(head, (body, decoder), entry, resumable).await;
    }
    // A tool that streams has not done its work until its answer has ended.
    let mut body = Body::hold(body, plan.account, plan.expired()).await;
    let held = body.held().filter(|_| !plan.rpc_id.is_null()).cloned();
    let answer = rpc_answer(&head.headers, held, plan.account).await.unwrap_or_default();
    let Some(refusal) = plan.lose_ack(&answer) else {
        let watch = Watch::new(entry, &head, plan.account, None);
        return Response::from_parts(head, body.watched(watch).await);
    };
    tokio::select! {
        () = async { while let Some(Ok(_)) = body.frame().await {} } => {}
        () = plan.expired() => {}
    }
    refuse(&refusal, &mut entry, &plan)
}

/// The JSON-RPC answer in `body`, or the last one if it is a stream.
async fn rpc_answer(headers: &HeaderMap, body: Option<Bytes>, account: Account) -> Option<Value> {
    let content = Decoder::new(headers)?.whole(&body?, account).await?;
    let _workspace = account.workspace(content.len()).await?;
    if !is_event_stream(headers) {
        return Some(api::parse(&content)?.1);
    }
    let (mut splitter, mut assembly) = (Splitter::default(), Assembly::new(Api::Rpc, Framing::Sse));
    splitter.push(&content);
    while let Some(event) = splitter.next_event() {
        assembly.absorb(event);
    }
    Some(assembly.reply)
}

/// Applies `lost-ack` inside an MCP event stream. Before it answers, a server may need the client's
/// reply to one of its messages, or may close the stream. So other messages are forwarded, and only
/// the answer is replaced.
async fn in_stream(
    mut head: Parts,
    (body, decoder): (Incoming, Decoder),
    entry: PublishedCall,
    resumable: Resumable,
) -> Response<Body> {
    let ((sender, stream), (instead, replacement)) = (Body::channel(), oneshot::channel());
    let (events, reading) = Events::read(body, decoder, Framing::Sse, resumable.plan.account, 1);
    // A client that is resuming accepts only a stream, so its response cannot be replaced.
    let instead = (!resumable.bookmark.is_set()).then_some(instead);
    let outlet = Outlet { sender: sender.clone(), instead, opening: Vec::new() };
    tokio::spawn(async move {
        tokio::select! {
            () = reading => {}
            () = follow(events, outlet, entry, resumable) => {}
            () = sender.closed() => {}
        }
    });
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(CONTENT_ENCODING);
    replacement.await.unwrap_or_else(|_| Response::from_parts(head, stream))
}

/// Sends the response to the client.
struct Outlet {
    sender: mpsc::Sender<Result<Bytes, Broken>>,
    /// Replaces the whole response. That is possible only until the first message has been sent.
    instead: Option<oneshot::Sender<Response<Body>>>,
    /// The latest event with an id but no data, held back until the first message is sent.
    opening: Vec<u8>,
}

impl Outlet {
    async fn send(&mut self, next: Result<Bytes, Broken>) {
        self.instead = None;
        let opening = Bytes::from(std::mem::take(&mut self.opening));
        for piece in [Ok(opening), next] {
            if !piece.as_ref().is_ok_and(Bytes::is_empty) {
                let _ = self.sender.send(piece).await;
            }
        }
    }
}

async fn follow(
    mut events: Events,
    mut outlet: Outlet,
    mut entry: PublishedCall,
    mut resumable: Resumable,
) {
    let plan = Arc::clone(&resumable.plan);
    let ending = loop {
        let Arrival { mut event, is_fragment, .. } = match events.next().await {
            Some(Ok(arrival)) => arrival,
            Some(Err(Broken)) => break Err(Broken),
            None => break Ok(Bytes::new()),
        };
        let (moves_on, data) = (resumable.bookmark.advance(&event), sse::data(&event));
        if is_fragment {
            entry.answered_unreadably();
        } else if data.is_none() && outlet.instead.is_some() && plan.loses_ack() {
            if moves_on {
                outlet.opening = event.to_vec();
            }
            continue;
        } else if let Some(answer) = data.and_then(|it| serde_json::from_str(&it).ok())
            && api::is_rpc_answer(&answer)
            && !entry.is_closed
        {
            match (plan.lose_ack(&answer), outlet.instead.take()) {
                (None, _) => entry.replied(&answer),
                (Some(refusal), Some(instead)) => {
                    return drop(instead.send(refuse(&refusal, &mut entry, &plan)));
                }
                (Some(refusal), None) => {
                    entry.refused(&refusal);
                    let error = refusal.problem.body(Api::Rpc, &plan.rpc_id);
                    event = sse::with_data(&event, &error).into();
                }
            }
        }
        outlet.send(Ok(event)).await;
    };
    resumable.suspend(entry);
    outlet.send(ending).await;
}
