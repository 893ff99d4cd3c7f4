//! What the armed faults decide for one call.

use std::sync::Once;
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use tokio::time::Instant;

use super::histories::key;
use super::{Account, PublishedCall, Refusal, Reservation, STORED};
use crate::fault::api::{self, Api, Request, ToolCall};
use crate::fault::error::Problem;
use crate::fault::rate_limit::Limit;
use crate::fault::truncate::Ending;
use crate::fault::{Asked, Edit, Effect, rewrite_reply, slow_stream};
use crate::intercept::delays::{Delays, wait_out};
use crate::intercept::engine::PendingHit;
use crate::model::Fault;

pub struct Plan {
    pub api: Api,
    pub rpc_id: Value,
    pub account: Account,
    /// The request to send instead of the original, if faults changed a tool result in it.
    pub changed_request: Option<Bytes>,
    effects: Effects,
    request_bytes: usize,
    /// The request's body. It is kept only if a fault needs to read it.
    request: Bytes,
    last_call: Option<ToolCall>,
    nonce: u64,
    /// Ensures that `slow-stream` counts one hit, even if a resumed stream starts a second time.
    first_drip: Once,
}

/// The pending hits on one call, grouped by effect, each group in the order of arming.
#[derive(Default)]
struct Effects {
    delays: Delays,
    hangs: Vec<(PendingHit, ())>,
    errors: Vec<(PendingHit, Problem)>,
    limits: Vec<(PendingHit, Limit)>,
    lost_acks: Vec<(PendingHit, ())>,
    edits: Vec<(PendingHit, Edit)>,
    truncations: Vec<(PendingHit, Ending)>,
    /// With the gap between pieces.
    drips: Vec<(PendingHit, Duration)>,
}

impl Effects {
    fn add(&mut self, pending_hit: PendingHit) {
        match pending_hit.effect().clone() {
            Effect::Latency(latency) => self.delays.add(pending_hit, latency),
            Effect::Hang => self.hangs.push((pending_hit, ())),
            Effect::Error(problem) => self.errors.push((pending_hit, problem)),
            Effect::RateLimit(limit) => self.limits.push((pending_hit, limit)),
            Effect::LostAck => self.lost_acks.push((pending_hit, ())),
            Effect::Edit(edit) => self.edits.push((pending_hit, edit)),
            Effect::Truncate(ending) => self.truncations.push((pending_hit, ending)),
            Effect::SlowStream { gap } => self.drips.push((pending_hit, gap)),
            // These are for messages only.
            Effect::Drop
            | Effect::Duplicate { .. }
            | Effect::Reorder { .. }
            | Effect::Crash
            | Effect::Disconnect => {}
        }
    }

    /// The pending hits of live faults that change the response or its pace.
    fn on_response(&self) -> impl Iterator<Item = &PendingHit> {
        pending_hits(&self.edits)
            .chain(pending_hits(&self.truncations))
            .chain(pending_hits(&self.drips))
    }

    /// The pending hits of all live faults, except `latency`.
    fn all(&self) -> impl Iterator<Item = &PendingHit> {
        let before = pending_hits(&self.hangs)
            .chain(pending_hits(&self.errors))
            .chain(pending_hits(&self.limits));
        before.chain(pending_hits(&self.lost_acks)).chain(self.on_response())
    }
}

fn live<T>(list: &[(PendingHit, T)]) -> impl Iterator<Item = &(PendingHit, T)> {
    list.iter().filter(|(pending_hit, _)| pending_hit.is_live())
}

fn pending_hits<T>(list: &[(PendingHit, T)]) -> impl Iterator<Item = &PendingHit> {
    live(list).map(|(pending_hit, _)| pending_hit)
}

impl Plan {
    pub(super) fn new(
        pending_hits: Vec<PendingHit>,
        entry: &PublishedCall,
        request: &Request,
        body: &Bytes,
        account: Account,
    ) -> Self {
        let mut plan = Self {
            api: request.api,
            rpc_id: request.rpc_id.clone(),
            account,
            changed_request: None,
            effects: Effects::default(),
            request_bytes: body.len(),
            request: Bytes::new(),
            last_call: None,
            first_drip: Once::new(),
            nonce: key(&entry.id, 0),
        };
        for pending_hit in pending_hits {
            plan.effects.add(pending_hit.naming(&entry.id));
        }
        if plan.effects.edits.iter().any(|(_, edit)| edit.reads_request()) {
            (plan.request, plan.last_call) = (body.clone(), entry.last_call());
        }
        plan
    }

    pub fn is_empty(&self) -> bool {
        self.effects.delays.is_empty() && self.effects.all().next().is_none()
    }

    pub fn loses_ack(&self) -> bool {
        live(&self.effects.lost_acks).next().is_some()
    }

    pub fn rewrites(&self) -> bool {
        live(&self.effects.edits).next().is_some()
    }

    pub fn truncates(&self) -> bool {
        live(&self.effects.truncations).next().is_some()
    }

    pub fn drips(&self) -> bool {
        live(&self.effects.drips).next().is_some()
    }

    pub fn touches_response(&self) -> bool {
        self.effects.delays.stretches() || self.effects.on_response().next().is_some()
    }

    /// Applies the faults that act before the call: delays, hangs, errors and rate limits. A call
    /// that hangs goes ahead when its fault ends.
    pub async fn admit(&mut self, entry: &mut PublishedCall) -> Result<(), Refusal> {
        wait_out(&self.effects.delays.before()).await;
        for (pending_hit, ()) in &self.effects.hangs {
            if pending_hit.is_live() {
                pending_hit.count_hit();
                pending_hit.pause(Fault::MAX_DURATION).over().await;
            }
        }
        if let Some((pending_hit, problem)) = live(&self.effects.errors).next() {
            return Err(Refusal::by(pending_hit, problem.clone()));
        }
        for (pending_hit, limit) in self.effects.limits.drain(..).filter(|(it, _)| it.is_live()) {
            match pending_hit
                .with_bucket(|bucket, now| bucket.reserve(limit, self.request_bytes, now))
            {
                Ok(reserved) => entry.reservations.push((pending_hit, limit, reserved)),
                Err(problem) if pending_hit.may_hit() => {
                    return Err(Refusal::by(&pending_hit, problem));
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// The `lost-ack` error to send instead of a successful response. `None` if no such fault
    /// applies, or if the JSON-RPC `answer` shows that the work was not done.
    pub fn lose_ack(&self, answer: &Value) -> Option<Refusal> {
        let pending_hit =
            pending_hits(&self.effects.lost_acks).next().filter(|_| api::is_work_done(answer))?;
        Some(Refusal::by(pending_hit, Problem::lost_ack()))
    }

    /// Applies `--factor`: delays data that `arrived` in proportion to the time since the call was
    /// `sent`.
    pub async fn stretch(&self, sent: Instant, arrived: Instant) {
        wait_out(&self.effects.delays.remaining(arrived - sent, arrived.elapsed())).await;
    }

    /// Resolves when no fault has a reason to hold the response back any longer.
    pub async fn expired(&self) {
        wait_out(&self.effects.delays.remaining(Fault::MAX_DURATION * 1000, Duration::ZERO)).await;
        let ends: Vec<_> = self.effects.all().map(|it| it.pause(Fault::MAX_DURATION)).collect();
        wait_out(&ends).await;
    }

    /// The outcome of `waiting`, unless the faults end first.
    pub async fn while_live<T>(&self, waiting: impl Future<Output = Option<T>>) -> Option<T> {
        tokio::select! {
            biased;
            outcome = waiting => outcome,
            () = self.expired() => None,
        }
    }

    /// Waits for the memory in which to rewrite a reply of this `size`, and to hold the result.
    pub async fn workspace(&self, size: usize) -> Option<Reservation> {
        let size = live(&self.effects.edits).fold(size, |size, (_, edit)| edit.size_after(size));
        self.while_live(self.account.workspace(size)).await
    }

    /// The reply as the faults change it, if any does.
    pub async fn rewrite(&self, reply: &[u8]) -> Option<Bytes> {
        if !self.rewrites() {
            return None;
        }
        let Some(workspace) = self.workspace(reply.len()).await else {
            pending_hits(&self.effects.edits).for_each(PendingHit::count_undecodable);
            return None;
        };
        self.rewrite_in(&workspace, reply).map(|changed| workspace.attach(changed))
    }

    /// Like [`Self::rewrite`], for a caller that already has its [`Self::workspace`].
    pub fn rewrite_in(&self, _workspace: &Reservation, reply: &[u8]) -> Option<Vec<u8>> {
        let asked = Asked {
            api: self.api,
            request: &self.request,
            last_call: self.last_call.as_ref(),
            nonce: self.nonce,
        };
        let changed = live(&self.effects.edits).fold(
            None,
            |changed: Option<Vec<u8>>, (pending_hit, edit)| {
                let body = changed.as_deref().unwrap_or(reply);
                let rewrite = || rewrite_reply(edit, &asked, body, &pending_hit.dice);
                pending_hit.rewrite_with(body, rewrite).or(changed)
            },
        )?;
        STORED.note_change(self.api, reply, &changed);
        Some(changed)
    }

    /// The response passes as it is, because it cannot be read or cannot be held.
    pub fn count_undecodable(&self) {
        self.effects.on_response().for_each(PendingHit::count_undecodable);
    }

    /// How the response must end early, if a `truncate` fault applies. Calling this counts the hit.
    pub fn truncate(&self) -> Option<Ending> {
        let (pending_hit, ending) = live(&self.effects.truncations).next()?;
        pending_hit.count_hit();
        Some(*ending)
    }

    /// The parts in which to send an answer that came whole.
    pub fn pieces(&self, body: &Bytes) -> Vec<Bytes> {
        if self.drips() { slow_stream::pieces(body) } else { vec![body.clone()] }
    }

    /// Waits before sending a piece. `sent` is the number of pieces sent so far. The first piece is
    /// not delayed, and counts the hit.
    pub async fn drip(&self, sent: usize) {
        match live(&self.effects.drips).next() {
            Some((pending_hit, _)) if sent == 0 => {
                self.first_drip.call_once(|| pending_hit.count_hit());
            }
            Some((pending_hit, gap)) => pending_hit.pause(*gap).over().await,
            None => {}
        }
    }
}
