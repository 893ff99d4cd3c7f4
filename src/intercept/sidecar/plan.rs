//! What the armed faults decide for one call.

use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use tokio::time::Instant;

use super::Entry;
use super::threads::key;
use crate::fault::api::{Api, Request, ToolCall};
use crate::fault::error::Problem;
use crate::fault::truncate::{self, Ending};
use crate::fault::{Asked, rewrite_reply, slow_stream};
use crate::intercept::delays::{Delays, wait_out};
use crate::intercept::engine::Strike;
use crate::model::{Fault, FaultKind, Text};

/// A failure that a fault answers with.
pub struct Refusal {
    pub problem: Problem,
    pub fault: Text,
}

impl Refusal {
    fn by(strike: &Strike, problem: Problem) -> Self {
        strike.count_hit();
        Self { problem, fault: strike.id().into() }
    }
}

pub struct Plan {
    pub api: Api,
    pub rpc_id: Value,
    delays: Delays,
    stretches: bool,
    /// Every strike but the delays, in the order of arming.
    strikes: Vec<Strike>,
    request_bytes: usize,
    /// Kept only for a fault that looks into it.
    request: Bytes,
    last_call: Option<ToolCall>,
    nonce: u64,
}

fn rewrites(kind: FaultKind) -> bool {
    use FaultKind::{BadToolCall, Drift, Malformed, RepeatToolCall, Set, TokenBloat};
    matches!(kind, Drift | Set | Malformed | TokenBloat | BadToolCall | RepeatToolCall)
}

fn alters_response(kind: FaultKind) -> bool {
    rewrites(kind) || matches!(kind, FaultKind::Truncate | FaultKind::SlowStream)
}

impl Plan {
    pub(super) fn new(
        strikes: Vec<Strike>,
        entry: &Entry,
        request: &Request,
        body: &Bytes,
    ) -> Self {
        let mut plan = Self {
            api: request.api,
            rpc_id: request.rpc_id.clone(),
            delays: Delays::default(),
            stretches: false,
            strikes: Vec::new(),
            request_bytes: body.len(),
            request: Bytes::new(),
            last_call: None,
            nonce: key(&entry.id, 0),
        };
        for strike in strikes.into_iter().map(|strike| strike.naming(&entry.id)) {
            if matches!(strike.kind(), FaultKind::BadToolCall | FaultKind::RepeatToolCall) {
                (plan.request, plan.last_call) = (body.clone(), entry.last_call());
            }
            if strike.kind() == FaultKind::Latency {
                plan.stretches |= strike.fault().factor.is_some();
                plan.delays.add(strike);
            } else {
                plan.strikes.push(strike);
            }
        }
        plan
    }

    pub fn is_empty(&self) -> bool {
        self.delays.is_empty() && self.strikes.is_empty()
    }

    fn all(&self, wanted: impl Fn(FaultKind) -> bool) -> impl Iterator<Item = &Strike> {
        self.strikes.iter().filter(move |strike| wanted(strike.kind()) && strike.is_live())
    }

    fn first(&self, kind: FaultKind) -> Option<&Strike> {
        self.all(move |other| other == kind).next()
    }

    pub fn has(&self, kind: FaultKind) -> bool {
        self.first(kind).is_some()
    }

    pub fn rewrites(&self) -> bool {
        self.all(rewrites).next().is_some()
    }

    pub fn touches_response(&self) -> bool {
        self.stretches || self.all(alters_response).next().is_some()
    }

    /// Does what comes before the call. A call that hangs goes ahead when its fault ends.
    pub async fn admit(&mut self, entry: &mut Entry) -> Result<(), Refusal> {
        wait_out(&self.delays.before()).await;
        for strike in self.all(|kind| kind == FaultKind::Hang) {
            strike.count_hit();
            strike.pause(Fault::MAX_DURATION).over().await;
        }
        if let Some(strike) = self.first(FaultKind::Error) {
            return Err(Refusal::by(strike, Problem::of(strike.fault())));
        }
        let is_limit =
            |strike: &mut Strike| strike.kind() == FaultKind::RateLimit && strike.is_live();
        for strike in self.strikes.extract_if(.., is_limit) {
            match strike
                .with_bucket(|bucket, now| bucket.reserve(strike.fault(), self.request_bytes, now))
            {
                Ok(reserved) => entry.reservations.push((strike, reserved)),
                Err(problem) => return Err(Refusal::by(&strike, problem)),
            }
        }
        Ok(())
    }

    /// What to answer in place of the success that has just come.
    pub fn lose_ack(&self) -> Option<Refusal> {
        self.first(FaultKind::LostAck)
            .map(|strike| Refusal::by(strike, Problem::of(strike.fault())))
    }

    /// Waits until what `arrived` for a call that was `sent` is due, given any latency factor.
    pub async fn stretch(&self, sent: Instant, arrived: Instant) {
        wait_out(&self.delays.remaining(arrived - sent, arrived.elapsed())).await;
    }

    /// Resolves when no fault has a reason to hold the response back any longer.
    pub async fn expired(&self) {
        wait_out(&self.delays.remaining(Fault::MAX_DURATION * 1000, Duration::ZERO)).await;
        for strike in &self.strikes {
            strike.pause(Fault::MAX_DURATION).over().await;
        }
    }

    /// The reply as the faults change it, if any does.
    pub fn rewrite(&self, reply: &[u8]) -> Option<Vec<u8>> {
        let asked = Asked {
            api: self.api,
            request: &self.request,
            last_call: self.last_call.as_ref(),
            nonce: self.nonce,
        };
        self.all(rewrites).fold(None, |changed: Option<Vec<u8>>, strike| {
            let body = changed.as_deref().unwrap_or(reply);
            let rewrite =
                || rewrite_reply(strike.kind(), strike.fault(), &asked, body, &strike.dice);
            strike.rewrite_with(body, rewrite).or(changed)
        })
    }

    /// The response passes as it is, because it cannot be read or is too large to hold.
    pub fn count_undecodable(&self) {
        self.all(alters_response).for_each(Strike::count_undecodable);
    }

    /// How the response is to end early, if it is. That counts as the hit.
    pub fn truncate(&self) -> Option<Ending> {
        self.first(FaultKind::Truncate)
            .inspect(|strike| strike.count_hit())
            .map(|strike| truncate::ending(strike.fault()))
    }

    /// The parts in which to send an answer that came whole.
    pub fn pieces(&self, body: &Bytes) -> Vec<Bytes> {
        if self.has(FaultKind::SlowStream) { slow_stream::pieces(body) } else { vec![body.clone()] }
    }

    /// Waits before the piece that follows `sent` others. The first counts as the hit.
    pub async fn drip(&self, sent: usize) {
        match self.first(FaultKind::SlowStream) {
            Some(strike) if sent == 0 => strike.count_hit(),
            Some(strike) => strike.pause(slow_stream::gap(strike.fault())).over().await,
            None => {}
        }
    }
}
