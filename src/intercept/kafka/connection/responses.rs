//! From the broker to the client.

use std::io::ErrorKind;
use std::sync::atomic::Ordering;

use anyhow::{Result, bail};
use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, FetchResponse};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::{Handling, Link, Pending, Sent};
use crate::intercept::delays::wait_out;
use crate::intercept::engine::Pause;
use crate::intercept::kafka::fetch::Asked;
use crate::intercept::kafka::frames::{Frames, Start, Writer};
use crate::intercept::kafka::produce::Plan;
use crate::intercept::kafka::wire::{Call, Decoded, addresses, versions};

struct Responder<'a> {
    link: &'a Link<'a>,
    broker: Frames,
    client: Writer,
    /// When the previous response was finished. A request's duration is not counted from any
    /// earlier.
    free_since: Instant,
}

/// Ends when the broker hangs up.
pub async fn run(
    link: &Link<'_>,
    broker: Frames,
    client: Writer,
    mut pending: mpsc::Receiver<Sent>,
) -> Result<()> {
    let mut responder = Responder { link, broker, client, free_since: Instant::now() };
    let mut upcoming = None;
    loop {
        let next = tokio::select! {
            biased;
            Some(next) = async { upcoming.take() } => next,
            Some(next) = pending.recv() => next,
            start = responder.broker.peek() => {
                let Some(start) = start? else { return Ok(()) };
                let Ok(next) = pending.try_recv() else {
                    responder.unasked(start).await?;
                    continue;
                };
                next
            }
        };
        if let Some(patience) = responder.patience(&next.0) {
            tokio::select! {
                () = patience.over() => {}
                request = pending.recv() => upcoming = request,
            }
        }
        responder.respond(next).await?;
        responder.free_since = Instant::now();
    }
}

impl Responder<'_> {
    /// How long the response is to wait for the client's next request.
    fn patience(&self, pending: &Pending) -> Option<Pause> {
        let Handling::Group(follow_up) = &pending.handling else { return None };
        follow_up.patience(&mut self.link.shared.faults.redeliveries.lock(), &self.link.agent())
    }

    async fn respond(&mut self, (Pending { call, handling }, sent): Sent) -> Result<()> {
        if let Handling::Answer(frame) = handling {
            return Ok(self.client.write_all(&frame).await?);
        }
        let start = self.response_to(call).await?;
        let clamps = call.api == Some(ApiKey::ApiVersions);
        let frame = match handling {
            Handling::Produce(plan) => self.produce(call, start, *plan, sent).await?,
            Handling::Fetch(asked)
                if asked.concerns_response(&self.link.shared.faults, &self.link.agent()) =>
            {
                return self.fetch(call, start, *asked).await;
            }
            Handling::Group(follow_up) => {
                let (frame, agent) = (self.broker.take(start).await?, self.link.agent());
                let mut redeliveries = self.link.shared.faults.redeliveries.lock();
                // A response that cannot be read is left for the client to reject.
                follow_up.respond(&mut redeliveries, &agent, frame.clone(), call).unwrap_or(frame)
            }
            _ if clamps => {
                let notices = &self.link.shared.notices;
                versions::clamp(self.broker.take(start).await?, call, |text| {
                    notices.note_once(text);
                })?
            }
            _ if addresses::may_be_in(call) => self.broker.take(start).await?,
            _ => return Ok(self.broker.relay(start, &mut self.client).await?),
        };
        let Link { shared, reached, .. } = self.link;
        let frame = addresses::rewrite(frame, call, &|id, real| {
            Ok(shared.ports.advertised(*reached, shared.port_for(id, &real)?))
        })?;
        Ok(self.client.write_all(&frame).await?)
    }

    async fn response_to(&mut self, call: Call) -> Result<Start> {
        loop {
            match self.broker.peek().await? {
                Some(start) if start.correlation == Some(call.correlation) => return Ok(start),
                Some(start) => self.unasked(start).await?,
                None => return Err(std::io::Error::from(ErrorKind::UnexpectedEof).into()),
            }
        }
    }

    async fn unasked(&mut self, start: Start) -> Result<()> {
        if self.link.has_unacknowledged_produces.load(Ordering::Relaxed) {
            self.broker.take(start).await?;
        } else if self.link.has_bare_tokens.load(Ordering::Relaxed) {
            self.broker.relay(start, &mut self.client).await?;
        } else {
            bail!("it sent a frame that answers no request");
        }
        Ok(())
    }

    /// Handles the response to a Produce. The client gets it only after any duplicates are stored
    /// too, because it might otherwise hang up before they are.
    async fn produce(
        &mut self,
        call: Call,
        start: Start,
        mut plan: Plan,
        sent: Instant,
    ) -> Result<Bytes> {
        let frame = self.broker.take(start).await?;
        let took = sent.max(self.free_since).elapsed();
        for copies in &mut plan.copies {
            for _ in 0..copies.times {
                let start = self.response_to(call).await?;
                copies.confirm(call, &self.broker.take(start).await?)?;
            }
        }
        wait_out(&plan.pauses_after(took)).await;
        plan.respond(call, Some(frame))
    }

    async fn fetch(&mut self, call: Call, start: Start, asked: Asked) -> Result<()> {
        let (shared, agent) = (self.link.shared, self.link.agent());
        let mut frame = self.broker.take(start).await?;
        let mut response = Decoded::<FetchResponse>::response(&frame, call)?;
        let outcome = asked.respond(
            &shared.faults,
            &agent,
            &mut response.body,
            &mut self.link.stashes.lock(),
        );
        if outcome.changed_response {
            frame = response.frame()?;
        }
        drop(response);
        if !outcome.wait.is_zero() {
            tokio::time::sleep(outcome.wait).await;
        }
        self.client.write_all(&frame).await?;
        if outcome.disconnects {
            let _ = shared.disconnects.send(agent);
        }
        Ok(())
    }
}
