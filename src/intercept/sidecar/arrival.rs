//! Works out which agent makes a call, and in which conversation. It also publishes what happened
//! since the previous request: the results of the agent's own tools, and hand-offs between agents.

use std::borrow::Cow;
use std::sync::Arc;

use compact_str::format_compact;
use serde_json::json;

use super::agents::{Renaming, Speaker, names};
use super::histories::{Handover, Seat, key};
use super::journal::{PublishedCall, raw};
use super::{Caller, Shared};
use crate::fault::api::{self, Api, Request};
use crate::fault::json;
use crate::intercept::telemetry::CallEvent;
use crate::model::{Text, agent_name};

impl Shared {
    pub(super) fn publish(&self, seat: &Seat, event: CallEvent<'_>) -> Text {
        let agent = self.roster.name(&seat.speaker);
        let conversation = Some(seat.conversation.as_str());
        self.controller.telemetry.publish(&CallEvent { agent: Some(&agent), conversation, ..event })
    }

    /// Publishes a call to `tool` that a model asked for in the event `reply`, and returns its id.
    pub(super) fn publish_tool_call(
        &self,
        seat: &Seat,
        tool: &str,
        arguments: &str,
        reply: &str,
    ) -> Text {
        let event = CallEvent {
            type_name: "tool_call",
            tool: Some(tool),
            parent_id: Some(reply),
            payload: self.controller.telemetry.payload(arguments.as_bytes()),
            ..CallEvent::default()
        };
        self.publish(seat, event)
    }

    /// Publishes a call to a model. Also returns the new request body, if faults changed a tool
    /// result in it.
    pub(super) fn open_model_call(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        request: &Request,
        body: &[u8],
    ) -> (PublishedCall, Option<Vec<u8>>) {
        let speaker = match self.named_speaker(caller) {
            Some(named) => named,
            // A request that could not be read gives no clue to its agent.
            None if !self.tells_agents_apart || body.is_empty() => Speaker::Process,
            None => {
                self.roster.identify(request, || self.histories.clue(request, caller.conversation))
            }
        };
        let arrival = self.histories.arrive(request, caller.conversation, speaker);
        let seat = arrival.seat;
        for handover in &arrival.handovers {
            self.learn_names(handover, &seat.speaker, request, body);
        }
        self.publish_renamings(&seat);
        let mut as_sent = Cow::Borrowed(request);
        for (call, result) in arrival.answered.iter().zip(&request.results) {
            let shown =
                call.as_ref().map(|call| self.take_tool_result(call, result, request, body));
            if let Some(shown) =
                shown.filter(|shown| *shown != result.content && !result.content.is_empty())
            {
                let (before, after) = (json::escaped(&result.content), json::escaped(&shown));
                as_sent.to_mut().news = as_sent.news.replacen(&before, &after, 1);
            }
        }
        // Agents that name themselves and their conversation already show their hand-offs on a bus.
        if caller.agent.is_none() || caller.conversation.is_none() {
            arrival.handovers.iter().for_each(|handover| self.publish_handover(handover, &seat));
        }
        let changed = self.spoiled.apply(&seat.conversation, request.api, body);
        (PublishedCall::open(self, seat, &as_sent, None), changed)
    }

    pub(super) fn open_tool_call(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        request: &Request,
    ) -> PublishedCall {
        let (tool, named) = (request.tool.clone().unwrap_or_default(), self.named_speaker(caller));
        let asked =
            (request.api == Api::Mcp).then(|| self.histories.carry_out(&tool, &request.news));
        if let Some(asked) = asked.flatten() {
            // The first request is the call that the model asked for. A repeat is one more call.
            return PublishedCall::open(
                self,
                asked.seat,
                request,
                (!asked.is_answered).then_some(asked.event),
            );
        }
        let waiting = self.histories.caller_of(&tool);
        let conversation = caller.conversation.map_or_else(
            || {
                let who = key(caller.agent.unwrap_or(&self.agent), key(&self.instance, 0));
                format_compact!("t-{:012x}", key(caller.session.unwrap_or(""), who) >> 16)
            },
            Text::from,
        );
        let inferred = waiting.filter(|it| matches!(it, Speaker::Found(_)));
        let speaker = named.or(inferred).unwrap_or(Speaker::Process);
        PublishedCall::open(self, Seat { conversation, history: 0, speaker }, request, None)
    }

    fn named_speaker(&self, caller: &Caller<'_>) -> Option<Speaker> {
        let agent = caller.agent?;
        if agent == self.agent {
            return Some(Speaker::Process);
        }
        self.engine.admit_guest(agent);
        Some(Speaker::Named(agent.into()))
    }

    fn learn_names(&self, handover: &Handover, taker: &Speaker, request: &Request, body: &[u8]) {
        self.roster.offer_name(taker, || handover.target.clone());
        // Some frameworks put the speaker's name on each message of the history.
        self.roster.offer_name(&handover.from, || {
            let history = api::history(request.api, body);
            let is_said = |item: &&api::Item| match &handover.target {
                Some(_) => item.calls.iter().any(|call| {
                    names::hand_off_target(&call.name, &call.arguments) == handover.target
                }),
                None => {
                    !handover.text.is_empty() && item.text.trim_start().starts_with(&handover.text)
                }
            };
            names::of_identifier(history.iter().rfind(is_said)?.name.as_deref()?)
        });
        self.roster.guess_name(&handover.from, request);
    }

    fn publish_renamings(&self, seat: &Seat) {
        for Renaming { was, name } in self.roster.take_renamings() {
            self.engine.admit_guest(&name);
            if let Some(was) = was {
                self.controller.telemetry.publish(&CallEvent {
                    agent: Some(&name),
                    type_name: agent_name::RENAMED,
                    conversation: Some(&seat.conversation),
                    payload: raw(&json!({"was": was})),
                    ..CallEvent::default()
                });
            }
        }
    }

    fn publish_handover(&self, Handover { from, text, .. }: &Handover, seat: &Seat) {
        let event = CallEvent {
            to: Some(&self.roster.name(&seat.speaker)),
            type_name: "handoff",
            payload: self.controller.telemetry.payload(json::text_object(text).as_bytes()),
            ..CallEvent::default()
        };
        self.publish(&Seat { speaker: from.clone(), ..seat.clone() }, event);
    }
}
