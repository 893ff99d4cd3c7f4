//! Faults on `llm` and `tool`.

use std::fmt::Display;

use serde_json::json;
use tokio::time::Instant;

use super::{Error, Injected, Interceptor};
use crate::fault::error::Problem;
use crate::fault::{Effect, Traffic};
use crate::intercept::delays::{Delays, wait_out};
use crate::intercept::telemetry::{CallEvent, Telemetry, model_and_usage};
use crate::model::Fault;

/// Describes a call to a model or a tool, for [`Interceptor::call`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Call<'a> {
    tool: Option<&'a str>,
    request: &'a [u8],
    id: Option<&'a str>,
    conversation: Option<&'a str>,
}

impl<'a> Call<'a> {
    /// A call to a model. `--where` looks into `request`, which is never changed.
    pub fn llm(request: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { tool: None, request: request.as_ref(), id: None, conversation: None }
    }

    /// A call to the tool that `--tool` selects by this name.
    pub fn tool(name: &'a str, request: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { tool: Some(name), ..Self::llm(request) }
    }

    /// An id that stays the same when this call is retried or run again, such as the id of the
    /// event being handled. Without it, which calls a seed hits depends on their order.
    pub fn id(mut self, id: &'a str) -> Self {
        self.id = Some(id);
        self
    }

    /// The call's conversation. Loop detection, `--conversation` and `--nth` need it.
    pub fn conversation(mut self, conversation: &'a str) -> Self {
        self.conversation = Some(conversation);
        self
    }

    fn event(&self, llm_type: &'a str, tool_type: &'a str) -> CallEvent<'a> {
        let type_name = if self.tool.is_some() { tool_type } else { llm_type };
        CallEvent {
            type_name,
            tool: self.tool,
            conversation: self.conversation,
            ..CallEvent::default()
        }
    }
}

/// Publishes an error event if a call's future is dropped, for example by a timeout around it.
struct Unanswered<'a> {
    telemetry: &'a Telemetry,
    call: Call<'a>,
    id: &'a str,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let problem = json!({"message": "the caller timed out or was cancelled"});
        self.telemetry.publish(&CallEvent {
            parent_id: Some(self.id),
            payload: serde_json::value::to_raw_value(&problem).ok(),
            ..self.call.event("error", "error")
        });
    }
}

impl Interceptor {
    /// Runs `perform`, which yields the response's body, and publishes the call and its result
    /// on the events topic. An `error` fault fails the call without running it.
    ///
    /// # Errors
    /// If the call fails, really or through a fault.
    pub async fn call<E: Display>(
        &self,
        call: Call<'_>,
        perform: impl Future<Output = Result<Vec<u8>, E>>,
    ) -> Result<Vec<u8>, Error<E>> {
        let Some(telemetry) = self.connection.as_ref().map(|connection| &connection.telemetry)
        else {
            return self.perform(&call, perform).await;
        };
        let payload = telemetry.payload(call.request);
        let id = telemetry.publish(&CallEvent { payload, ..call.event("llm_call", "tool_call") });
        let unanswered = Unanswered { telemetry, call, id: &id };
        let outcome = self.perform(&call, perform).await;
        std::mem::forget(unanswered);
        let result = self.result_event(telemetry, &call, &outcome);
        telemetry.publish(&CallEvent { parent_id: Some(&id), ..result });
        outcome
    }

    async fn perform<E>(
        &self,
        call: &Call<'_>,
        perform: impl Future<Output = Result<Vec<u8>, E>>,
    ) -> Result<Vec<u8>, Error<E>> {
        let (mut delays, mut edits, mut failure) = (Delays::default(), Vec::new(), None);
        let (mut hangs, mut lost_ack) = (Vec::new(), None);
        let traffic = Traffic::call(call.tool, call.request).within(call.conversation);
        for pending_hit in self.engine.pending_hits(&traffic, call.id) {
            match *pending_hit.effect() {
                Effect::Latency(latency) => delays.add(pending_hit, latency),
                Effect::Error(ref problem) => {
                    failure = failure.or_else(|| Some(Injected::by(&pending_hit, problem)));
                }
                Effect::Hang => {
                    pending_hit.count_hit();
                    hangs.push(pending_hit.pause(Fault::MAX_DURATION));
                }
                Effect::LostAck => lost_ack = Some(pending_hit),
                Effect::Edit(ref edit) => edits.push((edit.clone(), pending_hit)),
                // The first four are for messages only, and the builder offers none of the others.
                Effect::Drop
                | Effect::Duplicate { .. }
                | Effect::Reorder { .. }
                | Effect::Crash
                | Effect::Disconnect
                | Effect::RateLimit(_)
                | Effect::Truncate(_)
                | Effect::SlowStream { .. } => {}
            }
        }
        wait_out(&delays.before()).await;
        wait_out(&hangs).await;
        if let Some(failure) = failure {
            return Err(Error::Injected(failure));
        }
        let started = Instant::now();
        let response = perform.await.map_err(Error::Real)?;
        wait_out(&delays.after(started.elapsed())).await;
        if let Some(pending_hit) = lost_ack {
            return Err(Error::Injected(Injected::by(&pending_hit, &Problem::lost_ack())));
        }
        Ok(edits.iter().fold(response, |body, (edit, pending_hit)| {
            pending_hit.rewrite(edit, &body).unwrap_or(body)
        }))
    }

    fn result_event<'a, E: Display>(
        &self,
        telemetry: &Telemetry,
        call: &Call<'a>,
        outcome: &Result<Vec<u8>, Error<E>>,
    ) -> CallEvent<'a> {
        let problem = match outcome {
            Ok(response) => {
                let (model, usage) = model_and_usage(response);
                let payload = telemetry.payload(response);
                return CallEvent {
                    model,
                    usage,
                    payload,
                    ..call.event("llm_result", "tool_result")
                };
            }
            Err(Error::Injected(injected)) => {
                let mut problem =
                    json!({"status": injected.status(), "message": injected.to_string()});
                if injected.took_effect {
                    problem["took_effect"] = true.into();
                }
                problem
            }
            // A client's error can quote the request, so it counts as a body.
            Err(Error::Real(error)) if self.engine.publishes_bodies => {
                json!({"message": error.to_string()})
            }
            Err(Error::Real(_)) => json!({"message": "the call failed"}),
        };
        CallEvent {
            payload: serde_json::value::to_raw_value(&problem).ok(),
            ..call.event("error", "error")
        }
    }
}
