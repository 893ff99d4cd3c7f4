//! From the client to the broker.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, FetchRequest, ProduceRequest};
use tokio::io::AsyncWriteExt;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, watch};
use tokio::time::Instant;

use super::{Handling, Link, Pending, Sent};
use crate::intercept::delays::wait_out;
use crate::intercept::engine::Pause;
use crate::intercept::kafka::fetch::Asked;
use crate::intercept::kafka::frames::{Frames, Writer};
use crate::intercept::kafka::produce::{Gaps, Plan};
use crate::intercept::kafka::redelivery::Exchanges;
use crate::intercept::kafka::tables::key_of;
use crate::intercept::kafka::wire::{self, Decoded, RequestHead, versions};
use crate::model::Point;
use crate::model::text::shorten;

/// The limit on requests that have been read but not yet sent. A larger request is queued alone.
const MAX_QUEUED_BYTES: usize = 8 << 20;
/// What a request costs in the queue besides its bytes.
const QUEUE_ENTRY_BYTES: usize = 512;
const MAX_AGENT_CHARS: usize = 200;
const MAX_PARTITIONS_BEGUN: usize = 100_000;

/// What to do for one request of the client's.
#[derive(Default)]
struct Outgoing {
    pauses: Vec<Pause>,
    frames: Vec<Bytes>,
    pending: Option<Pending>,
}

/// Forwards requests until the client has hung up and all of its requests have been sent.
pub async fn run(
    link: &Link<'_>,
    mut client: Frames,
    mut broker: Writer,
    sent: mpsc::Sender<Sent>,
) -> Result<()> {
    let room = Semaphore::new(MAX_QUEUED_BYTES);
    let (queue, mut queued) = mpsc::unbounded_channel::<(Outgoing, SemaphorePermit<'_>)>();
    let (connected, mut hung_up) = watch::channel(());
    let read = async {
        let (queue, _connected) = (queue, connected);
        let mut reader = Reader {
            link,
            client_id: None,
            expects_token: false,
            gaps: Gaps::default(),
            begun: HashSet::new(),
            exchanges: Exchanges::default(),
        };
        while let Some(start) = client.peek().await? {
            let cost = (start.size + QUEUE_ENTRY_BYTES).min(MAX_QUEUED_BYTES);
            let place = room.acquire_many(cost as u32).await?;
            let outgoing = reader.handle(client.take(start).await?)?;
            if queue.send((outgoing, place)).is_err() {
                break;
            }
        }
        Ok(())
    };
    let write = async move {
        while let Some((Outgoing { pauses, frames, pending }, _place)) = queued.recv().await {
            tokio::select! {
                biased;
                () = wait_out(&pauses) => {}
                // The client gave up and will retry, so drop this request to avoid a duplicate.
                _ = hung_up.changed(), if pending.is_some() => break,
            }
            if let Some(pending) = pending
                && sent.send((pending, Instant::now())).await.is_err()
            {
                break;
            }
            for frame in frames {
                broker.write_all(&frame).await?;
            }
            broker.flush().await?;
        }
        broker.shutdown().await
    };
    // What came before a broken frame still goes to the broker.
    let (read, written): (Result<()>, _) = tokio::join!(read, write);
    read.and(written.map_err(Into::into))
}

struct Reader<'a> {
    link: &'a Link<'a>,
    client_id: Option<Vec<u8>>,
    expects_token: bool,
    gaps: Gaps,
    /// The partitions that this connection has fetched from.
    begun: HashSet<u64>,
    exchanges: Exchanges,
}

impl Reader<'_> {
    fn handle(&mut self, frame: Bytes) -> Result<Outgoing> {
        self.expects_token &= wire::is_sasl_token(&frame);
        if self.expects_token {
            return Ok(Outgoing { frames: vec![frame], ..Outgoing::default() });
        }
        let head = RequestHead::read(&frame).context("it sent a frame that is no Kafka request")?;
        let call = head.call;
        self.identify(head.client_id);
        let expecting = |handling| Some(Pending { call, handling });
        let mut outgoing = Outgoing {
            pauses: Vec::new(),
            frames: vec![frame.clone()],
            pending: expecting(Handling::Pass),
        };
        match call.api {
            Some(ApiKey::Produce) if call.is_readable() => {
                self.produce(&frame, &head, &mut outgoing)?;
            }
            Some(ApiKey::Fetch) if call.shows_records() => {
                let mut request = Decoded::<FetchRequest>::request(&frame, &head)?;
                self.note_fetch(&request.body);
                let asked = Asked::new(&mut request.body, &mut self.link.stashes.lock());
                if asked.changed_request {
                    outgoing.frames = vec![request.frame()?];
                }
                outgoing.pending = expecting(Handling::Fetch(Box::new(asked)));
            }
            // Before version 3 the body begins with `acks`.
            Some(ApiKey::Produce) if call.version < 3 && frame[head.end..].starts_with(&[0, 0]) => {
                self.expect_no_response(&mut outgoing);
            }
            Some(ApiKey::SaslHandshake) if call.version == 0 => {
                self.expects_token = true;
                self.link.has_bare_tokens.store(true, Ordering::Relaxed);
            }
            Some(ApiKey::ApiVersions) if !call.is_readable() => {
                outgoing.frames.clear();
                outgoing.pending = expecting(Handling::Answer(versions::ask_again(call)?));
            }
            _ if Exchanges::is_concerned(call) => self.group(&frame, &head, &mut outgoing),
            _ => {}
        }
        if let Some(api @ (ApiKey::Produce | ApiKey::Fetch | ApiKey::ShareFetch)) = call.api
            && (api == ApiKey::ShareFetch || !call.shows_records())
        {
            self.link.shared.notices.warn(&format!(
                "no fault applies to {api:?} version {}, which {} uses",
                call.version,
                self.link.agent()
            ));
        }
        Ok(outgoing)
    }

    fn identify(&mut self, client_id: &[u8]) {
        let shared = self.link.shared;
        if !shared.names_agents_by_client_id || self.client_id.as_deref() == Some(client_id) {
            return;
        }
        self.client_id = Some(client_id.to_vec());
        let name = String::from_utf8_lossy(client_id);
        let name = shorten(name.trim(), MAX_AGENT_CHARS);
        if !name.is_empty() && *name != *shared.agent {
            shared.faults.engine.admit_guest(&name);
            *self.link.agent.lock() = name.into();
        }
    }

    fn note_fetch(&mut self, request: &FetchRequest) {
        let (faults, agent) = (&self.link.shared.faults, self.link.agent());
        for topic in &request.topics {
            faults.note_fetch(&agent, &topic.topic);
            for wanted in &topic.partitions {
                let partition = key_of((&**topic.topic, wanted.partition));
                if self.begun.len() < MAX_PARTITIONS_BEGUN && self.begun.insert(partition) {
                    faults.redeliveries.lock().note_start(&agent, partition, wanted.fetch_offset);
                }
            }
        }
    }

    fn group(&mut self, frame: &Bytes, head: &RequestHead<'_>, out: &mut Outgoing) {
        let (call, agent) = (head.call, self.link.agent());
        let mut redeliveries = self.link.shared.faults.redeliveries.lock();
        // A request that cannot be read is left for the broker to reject.
        let Ok(routing) = self.exchanges.route(&mut redeliveries, &agent, frame, head) else {
            return;
        };
        if let Some(request) = routing.request {
            out.frames = vec![request];
        }
        if let Some(answer) = routing.answer {
            out.frames.clear();
            out.pending = Some(Pending { call, handling: Handling::Answer(answer) });
        } else if let Some(follow_up) = routing.follow_up {
            out.pending = Some(Pending { call, handling: Handling::Group(follow_up) });
        }
    }

    fn produce(&mut self, frame: &Bytes, head: &RequestHead<'_>, out: &mut Outgoing) -> Result<()> {
        let (call, faults, agent) = (head.call, &self.link.shared.faults, self.link.agent());
        let mut request = Decoded::<ProduceRequest>::request(frame, head)?;
        if call.shows_records()
            && (faults.engine.is_armed_for(&agent, Point::Publish) || !self.gaps.is_empty())
        {
            let plan = Plan::make(faults, &agent, &mut self.gaps, &mut request)?;
            if plan.changed_request() && request.body.topic_data.is_empty() {
                out.frames.clear();
                let handling = Handling::Answer(plan.respond(call, None)?);
                out.pending = Some(Pending { call, handling });
            } else {
                if plan.changed_request() {
                    out.frames = vec![request.frame()?];
                }
                for copies in &plan.copies {
                    out.frames
                        .extend(std::iter::repeat_n(copies.frame.clone(), copies.times as usize));
                }
                out.pauses = plan.pauses_before();
                if plan.concerns_response() {
                    out.pending =
                        Some(Pending { call, handling: Handling::Produce(Box::new(plan)) });
                }
            }
        }
        if request.body.acks == 0 {
            self.expect_no_response(out);
        }
        Ok(())
    }

    fn expect_no_response(&self, outgoing: &mut Outgoing) {
        outgoing.pending = None;
        self.link.has_unacknowledged_produces.store(true, Ordering::Relaxed);
    }
}
