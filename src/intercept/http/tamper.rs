//! Applies the faults that change a response or its pace.

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, ETAG};
use hyper::http::response::Parts;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::body::{Body, Broken};
use super::coding::Decoder;
use super::watch::is_event_stream;
use crate::fault::api::sse::{self, Splitter};
use crate::fault::api::{self, Api, Assembly};
use crate::fault::error::Problem;
use crate::fault::truncate::{Ending, first_half};
use crate::intercept::sidecar::{MAX_BODY_BYTES, Plan};

/// Events are read this far ahead of a slowed stream, to learn when they really came.
const READ_AHEAD: usize = 4096;

/// An event, and when it arrived.
pub type Arrival = Result<(Bytes, Instant), Broken>;

/// The body to send in place of `body`, for a call that was `sent`. Changes `head` to fit.
pub async fn respond(head: &mut Parts, body: Incoming, plan: Plan, sent: Instant) -> Body {
    match Decoder::new(&head.headers) {
        Some(decoder) if is_event_stream(&head.headers) => {
            head.headers.remove(CONTENT_LENGTH);
            head.headers.remove(CONTENT_ENCODING);
            plan.stretch(sent, Instant::now()).await;
            let (arrivals, mut events) = mpsc::channel(READ_AHEAD);
            Outlet::open(plan, |mut outlet| async move {
                tokio::select! {
                    () = read_events(body, decoder, arrivals) => Ok(()),
                    outcome = outlet.stream(&mut events, sent) => outcome,
                }
            })
        }
        decoder => whole(head, body, decoder, plan, sent).await,
    }
}

async fn whole(
    head: &mut Parts,
    body: Incoming,
    decoder: Option<Decoder>,
    plan: Plan,
    sent: Instant,
) -> Body {
    let held = Body::hold(body, plan.expired()).await;
    plan.stretch(sent, Instant::now()).await;
    let content = held.held().and_then(|body| decoder?.decode(body));
    let Some(content) = content else {
        plan.count_undecodable();
        return held;
    };
    let (changed, ending) = (plan.rewrite(&content), plan.truncate());
    let mut body = held.start;
    if changed.is_some() || ending.is_some() {
        head.headers.remove(CONTENT_ENCODING);
        head.headers.remove(ETAG);
        body = changed.map_or(content, Bytes::from);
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

/// Never returns: whoever takes the events decides when the stream is over.
pub async fn read_events(
    mut body: Incoming,
    mut decoder: Decoder,
    arrivals: mpsc::Sender<Arrival>,
) {
    let mut splitter = Splitter::default();
    let pass = async |event: &[u8]| {
        let _ = arrivals.send(Ok((Bytes::copy_from_slice(event), Instant::now()))).await;
    };
    let broke = loop {
        let Some(frame) = body.frame().await else { break false };
        let chunk =
            frame.ok().and_then(|frame| decoder.decode(&frame.into_data().unwrap_or_default()));
        let Some(chunk) = chunk else { break true };
        splitter.push(&chunk);
        while let Some(event) = splitter.next_event() {
            pass(event).await;
        }
        if splitter.unfinished().len() > MAX_BODY_BYTES {
            pass(std::mem::take(&mut splitter).unfinished()).await;
        }
    };
    if !splitter.unfinished().is_empty() {
        pass(splitter.unfinished()).await;
    }
    if broke {
        let _ = arrivals.send(Err(Broken)).await;
    }
    drop(arrivals);
    std::future::pending::<()>().await;
}

/// The way to the caller.
struct Outlet {
    plan: Plan,
    sender: mpsc::Sender<Result<Bytes, Broken>>,
    pieces_sent: usize,
}

impl Outlet {
    /// A body that `write` fills, until it is done or the caller hangs up.
    fn open<F>(plan: Plan, write: impl FnOnce(Self) -> F) -> Body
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
        events: &mut mpsc::Receiver<Arrival>,
        sent: Instant,
    ) -> Result<(), Broken> {
        let api = self.plan.api;
        if api.is_model() && (self.plan.rewrites() || self.plan.truncates()) {
            let (held, ending) = self.retell(events).await;
            for arrival in held {
                let (event, arrived) = arrival?;
                self.plan.stretch(sent, arrived).await;
                self.send(event).await?;
            }
            if let Some(ending) = ending {
                return self.end_early(ending).await;
            }
        }
        let mut has_answered = false;
        while let Some(arrival) = events.recv().await {
            let (event, arrived) = arrival?;
            self.plan.stretch(sent, arrived).await;
            // An MCP server may need the client's answer to one of its other messages to go on.
            let is_answer = |data: &String| match api {
                Api::Mcp => serde_json::from_str(data).is_ok_and(|data| api::is_rpc_answer(&data)),
                _ => api == Api::Plain,
            };
            let Some(data) = sse::data(&event).filter(is_answer) else {
                self.send(event).await?;
                continue;
            };
            let event = self.rewritten(event, &data, has_answered);
            has_answered = true;
            match (self.plan.truncate(), api) {
                (None, Api::Mcp) => self.send_in_pieces(&event).await?,
                (None, _) => self.send(event).await?,
                (Some(ending), _) => {
                    if ending != Ending::Error {
                        self.send(if api == Api::Mcp { first_half(&event) } else { event }).await?;
                    }
                    return self.end_early(ending).await;
                }
            }
        }
        Ok(())
    }

    /// One call is one hit, so of a tool's events only the first answer changes.
    fn rewritten(&self, event: Bytes, data: &str, has_answered: bool) -> Bytes {
        let changed = if has_answered { None } else { self.plan.rewrite(data.as_bytes()) };
        let Some(data) = changed else { return event };
        sse::with_data(&event, &String::from_utf8_lossy(&data)).into()
    }

    /// Holds a model's stream to its end, because JSON in it is spread over many events. Returns
    /// the events to send for it, and how to end after them if that is early.
    async fn retell(&self, events: &mut mpsc::Receiver<Arrival>) -> (Vec<Arrival>, Option<Ending>) {
        let (mut assembly, mut held, mut size) = (Assembly::new(self.plan.api), Vec::new(), 0);
        while !assembly.ended && size <= MAX_BODY_BYTES {
            let arrival = tokio::select! {
                arrival = events.recv() => arrival,
                () = self.plan.expired() => None,
            };
            let Some(arrival) = arrival else { break };
            if let Ok((event, _)) = &arrival {
                assembly.absorb(event);
                size += event.len();
            }
            held.push(arrival);
        }
        if !assembly.is_whole() || api::failure_status(&assembly.reply).is_some() {
            self.plan.count_undecodable();
            return (held, None);
        }
        let changed = self.plan.rewrite(assembly.reply.to_string().as_bytes());
        if let Some(retold) = changed.and_then(|reply| self.plan.api.stream(&api::parse(&reply)?.1))
        {
            let now = Instant::now();
            held = retold.into_iter().map(|event| Ok((event.into(), now))).collect();
        }
        let ending = self.plan.truncate();
        if ending.is_some() {
            held.truncate(held.len() / 2);
        }
        (held, ending)
    }

    async fn end_early(&mut self, ending: Ending) -> Result<(), Broken> {
        match ending {
            Ending::Cut => Err(Broken),
            Ending::Silent => Ok(()),
            Ending::Error => {
                self.send(Problem::overloaded().event(self.plan.api, &self.plan.rpc_id).into())
                    .await
            }
        }
    }
}
