//! Applies the faults that change a response or its pace.

use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, ETAG};
use hyper::http::response::Parts;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::body::Body;
use super::coding::Decoder;
use super::events::{Arrival, Events};
use super::incoming::{Broken, Incoming};
use super::watch::framing;
use crate::fault::api::sse;
use crate::fault::api::{self, Api, Assembly, Framing};
use crate::fault::error::Problem;
use crate::fault::truncate::{Ending, first_half};
use crate::intercept::sidecar::{MAX_BODY_BYTES, Plan, Reservation, WholeUsage};

/// How far to read ahead of a slowed stream, to record when its events really arrived.
const READ_AHEAD_BYTES: usize = 1 << 20;

/// Returns the body to send instead of `body`, and updates `head` to match. `sent` is when the call
/// was sent. If the reply is truncated, `usage` is set to the usage of the complete reply.
pub async fn respond(
    head: &mut Parts,
    body: Incoming,
    plan: Arc<Plan>,
    sent: Instant,
    usage: WholeUsage,
) -> Body {
    match (Decoder::new(&head.headers), framing(plan.api, &head.headers)) {
        (Some(decoder), Some(framing)) => {
            head.headers.remove(CONTENT_LENGTH);
            head.headers.remove(CONTENT_ENCODING);
            plan.stretch(sent, Instant::now()).await;
            let (mut events, reading) =
                Events::read(body, decoder, framing, plan.account, READ_AHEAD_BYTES);
            Outlet::open(plan, |mut outlet| async move {
                tokio::select! {
                    () = reading => Ok(()),
                    outcome = outlet.stream(&mut events, framing, sent, &usage) => outcome,
                }
            })
        }
        (decoder, _) => whole(head, body, decoder, plan, sent, &usage).await,
    }
}

async fn whole(
    head: &mut Parts,
    body: Incoming,
    decoder: Option<Decoder>,
    plan: Arc<Plan>,
    sent: Instant,
    usage: &WholeUsage,
) -> Body {
    let held = Body::hold(body, plan.account, plan.expired()).await;
    plan.stretch(sent, Instant::now()).await;
    let body = held.held().cloned();
    let decoding = async { decoder?.whole(&body?, plan.account).await };
    let Some(content) = plan.while_live(decoding).await else {
        plan.count_undecodable();
        return held;
    };
    let (changed, ending) = (plan.rewrite(&content).await, plan.truncate());
    let mut body = held.start;
    if changed.is_some() || ending.is_some() {
        head.headers.remove(CONTENT_ENCODING);
        head.headers.remove(ETAG);
        body = changed.unwrap_or(content);
    }
    if let Some(whole) = ending.and_then(|_| api::usage(&api::accounting(&body))) {
        let _ = usage.set(whole);
    }
    let kept = if ending.is_some() { first_half(&body) } else { body.clone() };
    let breaks = ending.is_some_and(|ending| ending != Ending::Silent);
    head.headers.insert(CONTENT_LENGTH, if breaks { body.len() } else { kept.len() }.into());
    if !breaks && !plan.drips() {
        return Body::whole(kept);
    }
    Outlet::open(plan, move |mut outlet| async move {
        outlet.send_in_pieces(&kept).await?;
        if breaks { Err(Broken) } else { Ok(()) }
    })
}

/// Sends the response body to the caller.
struct Outlet {
    plan: Arc<Plan>,
    sender: mpsc::Sender<Result<Bytes, Broken>>,
    pieces_sent: usize,
}

impl Outlet {
    /// A body that `write` fills, until it is done or the caller hangs up.
    fn open<F>(plan: Arc<Plan>, write: impl FnOnce(Self) -> F) -> Body
    where
        F: Future<Output = Result<(), Broken>> + Send + 'static,
    {
        let (sender, body) = Body::channel();
        let writing = write(Self { plan, sender: sender.clone(), pieces_sent: 0 });
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = writing => outcome,
                () = sender.closed() => Ok(()),
            };
            if outcome.is_err() {
                let _ = sender.send(Err(Broken)).await;
            }
        });
        body
    }

    async fn send(&mut self, piece: Bytes) -> Result<(), Broken> {
        self.plan.drip(self.pieces_sent).await;
        self.pieces_sent += 1;
        self.sender.send(Ok(piece)).await.map_err(|_| Broken)
    }

    async fn send_in_pieces(&mut self, answer: &Bytes) -> Result<(), Broken> {
        for piece in self.plan.pieces(answer) {
            self.send(piece).await?;
        }
        Ok(())
    }

    async fn stream(
        &mut self,
        events: &mut Events,
        framing: Framing,
        sent: Instant,
        usage: &WholeUsage,
    ) -> Result<(), Broken> {
        let api = self.plan.api;
        let changes_content = self.plan.rewrites() || self.plan.truncates();
        if api.is_model() && changes_content {
            let mut reservation = self.plan.account.reservation();
            let (held, ending) = self.retell(events, framing, &mut reservation, usage).await;
            for arrival in held {
                let Arrival { event, at, .. } = arrival?;
                self.plan.stretch(sent, at).await;
                self.send(event).await?;
            }
            if let Some(ending) = ending {
                return self.end_early(ending, framing).await;
            }
        }
        let mut has_answered = false;
        while let Some(arrival) = events.next().await {
            let Arrival { event, at, is_fragment } = arrival?;
            self.plan.stretch(sent, at).await;
            if is_fragment {
                // This unreadable event may be the answer. `retell` has already counted a model's
                // stream.
                if changes_content && !api.is_model() && !has_answered {
                    self.plan.count_undecodable();
                }
                has_answered = true;
                self.send(event).await?;
                continue;
            }
            // Forward an MCP server's other messages: it may need the client's reply to continue.
            let is_answer = |data: &String| match api {
                Api::Mcp => serde_json::from_str(data).is_ok_and(|data| api::is_rpc_answer(&data)),
                _ => api == Api::Plain,
            };
            if sse::data(&event).as_ref().is_none_or(|data| !is_answer(data)) {
                self.send(event).await?;
                continue;
            }
            // A call counts as one hit, so only the first answer in a tool's stream is changed.
            let event = if has_answered { event } else { self.rewritten(event).await };
            has_answered = true;
            match (self.plan.truncate(), api) {
                (None, Api::Mcp) => self.send_in_pieces(&event).await?,
                (None, _) => self.send(event).await?,
                (Some(ending), _) => {
                    if ending != Ending::Error {
                        self.send(if api == Api::Mcp { first_half(&event) } else { event }).await?;
                    }
                    return self.end_early(ending, framing).await;
                }
            }
        }
        Ok(())
    }

    async fn rewritten(&self, event: Bytes) -> Bytes {
        if !self.plan.rewrites() {
            return event;
        }
        let Some(workspace) = self.plan.workspace(event.len()).await else {
            self.plan.count_undecodable();
            return event;
        };
        let data = sse::data(&event).unwrap_or_default();
        let Some(data) = self.plan.rewrite_in(&workspace, data.as_bytes()) else { return event };
        workspace.attach(sse::with_data(&event, &String::from_utf8_lossy(&data)))
    }

    /// Buffers a model's whole stream and applies the faults to it, because JSON in the reply is
    /// spread over many events. Returns the events to send, and how to end the stream if it is
    /// truncated. `reservation` covers the memory of the buffered events.
    async fn retell(
        &self,
        events: &mut Events,
        framing: Framing,
        reservation: &mut Reservation,
        usage: &WholeUsage,
    ) -> (Vec<Result<Arrival, Broken>>, Option<Ending>) {
        let (plan, mut held) = (&self.plan, Vec::new());
        let whole = async {
            let (mut assembly, mut size) = (Assembly::new(plan.api, framing), 0);
            while !assembly.ended {
                let Some(arrival) = events.next().await else { break };
                let read = arrival.as_ref().ok().map(|it| (it.event.clone(), it.is_fragment));
                held.push(arrival);
                let Some((event, is_fragment)) = read else { break };
                size += event.len();
                if is_fragment || size > MAX_BODY_BYTES {
                    return None;
                }
                reservation
                    .resize(size + held.len() * size_of::<Arrival>() + assembly.size())
                    .await?;
                let _workspace = plan.account.workspace(event.len()).await?;
                assembly.absorb(&event);
            }
            if !assembly.is_whole() || api::failure_status(&assembly.reply).is_some() {
                return None;
            }
            Some((plan.workspace(assembly.size()).await?, assembly.reply))
        };
        let Some((workspace, reply)) = plan.while_live(whole).await else {
            plan.count_undecodable();
            return (held, None);
        };
        let changed = plan.rewrite_in(&workspace, reply.to_string().as_bytes());
        let changed = changed.and_then(|changed| Some(api::parse(&changed)?.1));
        if let Some(retold) = changed.as_ref().and_then(|reply| plan.api.stream(reply, framing)) {
            let at = Instant::now();
            let arrival = |event| Ok(Arrival { event, at, is_fragment: false });
            held = workspace.attach_all(retold).into_iter().map(arrival).collect();
        }
        let ending = self.plan.truncate();
        if ending.is_some() {
            held.truncate(held.len() / 2);
            if let Some(whole) = api::usage(changed.as_ref().unwrap_or(&reply)) {
                let _ = usage.set(whole);
            }
        }
        (held, ending)
    }

    async fn end_early(&mut self, ending: Ending, framing: Framing) -> Result<(), Broken> {
        match ending {
            Ending::Cut => Err(Broken),
            Ending::Silent => Ok(()),
            Ending::Error => {
                let event = Problem::overloaded().event(self.plan.api, &self.plan.rpc_id);
                self.send(framing.last_events(vec![event], self.pieces_sent == 0).concat().into())
                    .await
            }
        }
    }
}
