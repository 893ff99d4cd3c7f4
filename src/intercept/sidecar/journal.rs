//! The events of one call. Payloads leave out what changes every time, such as ids and the
//! history, so that the same call or answer has the same fingerprint.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_json::{Value, json};

use super::histories::Seat;
use super::meter::Meter;
use super::{Refusal, Shared};
use crate::fault::api::{self, Api, Part, Request, ToolCall};
use crate::fault::json;
use crate::fault::rate_limit::Limit;
use crate::intercept::engine::PendingHit;
use crate::intercept::telemetry::{CallEvent, Telemetry};
use crate::model::text::shorten;
use crate::model::{Text, Usage};

/// The status that nginx logs when a client hangs up.
const CALLER_HUNG_UP: u16 = 499;
const MAX_TOOL_CHARS: usize = 128;

/// A call whose event has been published. Its outcome is published exactly once, at the latest when
/// this is dropped.
pub struct PublishedCall {
    shared: Arc<Shared>,
    pub api: Api,
    pub id: Text,
    pub(super) seat: Seat,
    tool: Option<Text>,
    model: Option<Text>,
    /// The rate limits that have reserved tokens for it.
    pub(super) reservations: Vec<(PendingHit, Limit, f64)>,
    /// A fault is to change or cut its answer.
    pub(super) is_tampered_with: bool,
    pub is_closed: bool,
    pub meter: Meter,
}

impl PublishedCall {
    /// Publishes the call, unless `id` names an event that has reported it already.
    pub(super) fn open(
        shared: &Arc<Shared>,
        seat: Seat,
        request: &Request,
        id: Option<Text>,
    ) -> Self {
        shared.calls_begun.fetch_add(1, Ordering::Relaxed);
        let mut entry = Self {
            shared: Arc::clone(shared),
            api: request.api,
            id: Text::default(),
            seat,
            tool: request.tool.clone(),
            model: request.model.clone(),
            reservations: Vec::new(),
            is_tampered_with: false,
            is_closed: false,
            meter: Meter::default(),
        };
        entry.id = id.unwrap_or_else(|| {
            let type_name = if request.api.is_model() { "llm_call" } else { "tool_call" };
            let payload = entry.telemetry().payload(request.news.as_bytes());
            entry.publish(CallEvent {
                model: entry.model.clone(),
                payload,
                ..entry.event(type_name)
            })
        });
        entry
    }

    fn telemetry(&self) -> &Telemetry {
        &self.shared.controller.telemetry
    }

    fn event<'a>(&'a self, type_name: &'a str) -> CallEvent<'a> {
        CallEvent { type_name, tool: self.tool.as_deref(), ..CallEvent::default() }
    }

    fn publish(&self, event: CallEvent<'_>) -> Text {
        self.shared.publish(&self.seat, event)
    }

    pub(super) fn last_call(&self) -> Option<ToolCall> {
        self.shared.histories.last_call(self.seat.history)
    }

    /// The call was answered with this body.
    pub fn answered(&mut self, body: &[u8]) {
        if self.api == Api::Plain {
            self.close(false, self.telemetry().payload(body), &api::accounting(body));
        } else if let Some((_, reply)) = api::parse(body) {
            self.replied(&reply);
        } else {
            self.close(false, self.telemetry().payload(body), &Value::Null);
        }
    }

    /// The answer could not be held, or is in an unknown encoding, so its usage is missing.
    pub fn answered_unreadably(&mut self) {
        self.telemetry().count_dropped();
        self.close(false, None, &Value::Null);
    }

    /// A model or an MCP tool has answered.
    pub fn replied(&mut self, reply: &Value) {
        let (mut texts, mut calls) = (Vec::new(), Vec::new());
        for part in api::parts(reply) {
            match part {
                Part::Text { text, .. } => texts.push(text),
                Part::Call { call, .. } => calls.push(call),
            }
        }
        let text: Cow<'_, str> =
            if let [only] = texts[..] { only.into() } else { texts.join("\n").into() };
        if let Some(status) = api::failure_status(reply) {
            let detail = self.telemetry().payload(text.as_bytes()).filter(|_| !text.is_empty());
            let problem = json!({"status": status, "message": "the answer reports an error", "detail": detail});
            self.close(true, raw(&problem), reply);
            return;
        }
        if api::requires_input(reply) {
            let detail = self.telemetry().payload(reply["result"].to_string().as_bytes());
            let result = json!({"input_required": detail, "took_effect": false});
            self.close(false, raw(&result), reply);
            return;
        }
        let said = match &reply["result"] {
            result if self.api == Api::Mcp && text.is_empty() => {
                result.get("structuredContent").unwrap_or(&result["content"]).to_string()
            }
            _ if self.api == Api::Mcp => text.to_string(),
            result if self.api == Api::Rpc => result.to_string(),
            _ if calls.is_empty() => json::text_object(&text),
            _ => {
                let call = |call: &ToolCall| json!({"name": call.name, "arguments": call.plain_arguments()});
                json!({"text": text, "tool_calls": calls.iter().map(call).collect::<Value>()})
                    .to_string()
            }
        };
        let Some(result) = self.close(false, self.telemetry().payload(said.as_bytes()), reply)
        else {
            return;
        };
        if let Some(id) = self.api.response_id(reply) {
            self.shared.histories.note_response(&self.seat, id);
        }
        if self.api.is_model() && calls.is_empty() {
            self.shared.histories.note_answer(&self.seat, &text);
        }
        for call in calls {
            let tool: Text = shorten(&call.name, MAX_TOOL_CHARS).into();
            let arguments = call.plain_arguments().to_string();
            let event = self.shared.publish_tool_call(&self.seat, &tool, &arguments, &result);
            self.shared.histories.note_call(
                &self.seat,
                call,
                &arguments,
                tool,
                [result.clone(), event],
            );
        }
    }

    /// Publishes a failure. `message` must be faultdeck's own text, because an upstream's error can
    /// quote the key that it rejected. `so_far` is the partial reply, which is read for its usage.
    pub fn failed(&mut self, status: u16, message: &str, so_far: &Value) {
        self.close(true, raw(&json!({"status": status, "message": message})), so_far);
    }

    pub fn refused(&mut self, Refusal { problem, fault, took_effect }: &Refusal) {
        let mut problem =
            json!({"status": problem.status, "message": problem.message, "fault": fault});
        if *took_effect {
            problem["took_effect"] = true.into();
        }
        self.close(true, raw(&problem), &Value::Null);
    }

    pub fn abandoned(&mut self, so_far: &Value) {
        if !self.is_closed {
            self.failed(CALLER_HUNG_UP, "the caller hung up", so_far);
        }
    }

    /// Publishes the outcome and returns its event's id. `None` if it was published already.
    fn close(&mut self, failed: bool, payload: Payload, reply: &Value) -> Option<Text> {
        if std::mem::replace(&mut self.is_closed, true) {
            return None;
        }
        if self.api.is_model() {
            self.shared.histories.note_end(&self.seat, failed || self.is_tampered_with);
        }
        let usage = self.meter.usage(self.api, reply, failed);
        if let Some(used) = usage.map(Usage::total) {
            for (pending_hit, limit, reserved) in &self.reservations {
                pending_hit.with_bucket(|bucket, now| bucket.settle(*limit, *reserved, used, now));
            }
        }
        let type_name = match (failed, self.api.is_model()) {
            (true, _) => "error",
            (false, true) => "llm_result",
            (false, false) => "tool_result",
        };
        // In a tool's answer, `model` may mean something else, such as a car's model.
        let named = api::model(reply).filter(|_| self.api.is_model() || usage.is_some());
        let model = named.or_else(|| self.model.clone());
        let event =
            CallEvent { parent_id: Some(&self.id), model, usage, payload, ..self.event(type_name) };
        Some(self.publish(event))
    }
}

impl Drop for PublishedCall {
    fn drop(&mut self) {
        self.abandoned(&Value::Null);
        self.shared.calls_done.fetch_add(1, Ordering::Release);
    }
}

type Payload = Option<Box<serde_json::value::RawValue>>;

pub(super) fn raw(value: &Value) -> Payload {
    serde_json::value::to_raw_value(value).ok()
}
