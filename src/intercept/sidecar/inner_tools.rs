//! Tools that run inside the agent. The sidecar sees only their results, in the next prompt, so
//! that is where it reads them and where faults change them.

use std::collections::HashMap;

use hashlink::LruCache;
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;

use super::Shared;
use super::histories::{Answered, Awaited, key};
use super::journal::raw;
use crate::fault::api::{self, Api, Request, ToolResult};
use crate::fault::{Dice, Effect, Rewrite, Traffic, tool_result};
use crate::intercept::telemetry::CallEvent;
use crate::model::{Text, reports_failure};

const MAX_CONVERSATIONS: usize = 1000;
/// The limit on changed results in one conversation. No real history holds this many.
const MAX_RESULTS: usize = 1000;

/// The faults applied to one result. They are applied again to each later copy of the result, so no
/// text needs to be stored.
type Damage = Vec<(Effect, Dice)>;

/// The results that faults have changed, by conversation. The agent keeps sending the original
/// results, so each request must be changed in the same way. Otherwise the model would see its
/// history change, which would be a second fault that nobody armed.
pub struct Spoiled(Mutex<LruCache<Text, HashMap<u64, Damage>>>);

/// A tool's result in a request's history.
struct Placed {
    /// Identifies the same result in later requests.
    key: u64,
    /// The message, and the result within it.
    place: (usize, usize),
    result: ToolResult,
}

fn placed_results(api: Api, body: &[u8]) -> Vec<Placed> {
    // Where calls have no ids, two results can be told apart only by their order.
    let (mut seen, mut placed) = (HashMap::<u64, u64>::new(), Vec::new());
    for (message, item) in api::history(api, body).into_iter().enumerate() {
        for (index, result) in item.results.into_iter().enumerate() {
            let alike = key(&result.content, key(&result.call_id, 0));
            let count = seen.entry(alike).and_modify(|count| *count += 1).or_default();
            placed.push(Placed {
                key: alike.wrapping_add(*count),
                place: (message, index),
                result,
            });
        }
    }
    placed
}

impl Spoiled {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(MAX_CONVERSATIONS)))
    }

    fn table(&self) -> MutexGuard<'_, LruCache<Text, HashMap<u64, Damage>>> {
        self.0.lock()
    }

    fn has_room(&self, conversation: &Text) -> bool {
        self.table().peek(conversation).is_none_or(|results| results.len() < MAX_RESULTS)
    }

    fn add(&self, conversation: &Text, result: u64, damage: Damage) {
        let mut table = self.table();
        let mut results = table.remove(conversation).unwrap_or_default();
        results.insert(result, damage);
        table.insert(conversation.clone(), results);
    }

    /// `body` with each spoiled result as the model first saw it, if it holds any.
    pub fn apply(&self, conversation: &Text, api: Api, body: &[u8]) -> Option<Vec<u8>> {
        let spoiled = self.table().get(conversation)?.clone();
        let mut changed: Option<Vec<u8>> = None;
        for Placed { key, place, mut result } in placed_results(api, body) {
            let Some(damage) = spoiled.get(&key) else { continue };
            for (effect, dice) in damage {
                spoil(&mut result, effect, dice);
            }
            let body = changed.as_deref().unwrap_or(body);
            changed =
                api::with_result(api, body, place, &result.content, result.failed).or(changed);
        }
        changed
    }
}

/// Changes `result`, and says what came of it.
fn spoil(result: &mut ToolResult, effect: &Effect, dice: &Dice) -> Rewrite {
    let outcome = tool_result::rewrite(effect, &result.content, dice);
    if let Rewrite::Changed(content) = &outcome {
        result.content = String::from_utf8_lossy(content).into_owned();
        result.failed = matches!(effect, Effect::Error(_));
    }
    outcome
}

impl Shared {
    /// Applies the faults to a result that is new in `request`, and publishes and returns what the
    /// model will get.
    pub(super) fn take_tool_result(
        &self,
        Answered { call, ran_again }: &Answered,
        result: &ToolResult,
        request: &Request,
        body: &[u8],
    ) -> String {
        let second_run = ran_again.then(|| self.publish_second_run(call));
        let call = second_run.as_ref().unwrap_or(call);
        let has_failed = result.failed || reports_failure(&result.content);
        let mut shown = result.clone();
        let failure = (!has_failed).then(|| self.apply_faults(call, &mut shown, request.api, body));
        let content = self.controller.telemetry.payload(shown.content.as_bytes());
        let (type_name, payload) = match failure.flatten() {
            Some((fault, status)) => {
                let message = &shown.content;
                let problem = json!({"status": status, "message": message, "fault": fault, "took_effect": true});
                ("error", raw(&problem))
            }
            None if has_failed => (
                "error",
                raw(&json!({"status": 500, "message": "the tool failed", "detail": content})),
            ),
            None => ("tool_result", content),
        };
        let (tool, parent_id) = (Some(&*call.tool), Some(&*call.event));
        self.publish(
            &call.seat,
            CallEvent { type_name, tool, parent_id, payload, ..CallEvent::default() },
        );
        shown.content
    }

    /// Publishes `call` once more, and returns it with the id of the new event.
    fn publish_second_run(&self, call: &Awaited) -> Awaited {
        let arguments = call.arguments.as_deref().unwrap_or_default();
        let mut second_run = call.clone();
        second_run.event = self.publish_tool_call(&call.seat, &call.tool, arguments, &call.reply);
        second_run
    }

    /// Applies the faults that select `call` to its `result`. If one turns the result into an
    /// error, returns that fault's id and the status.
    fn apply_faults(
        &self,
        call: &Awaited,
        result: &mut ToolResult,
        api: Api,
        body: &[u8],
    ) -> Option<(Text, u16)> {
        let conversation = &call.seat.conversation;
        if self.engine.is_idle() || call.is_hand_off || !self.spoiled.has_room(conversation) {
            return None;
        }
        let (agent, arguments) =
            (self.roster.full_name(&call.seat.speaker), call.arguments.as_deref());
        let traffic = Traffic::call(Some(&call.tool), arguments.unwrap_or_default().as_bytes());
        let traffic =
            traffic.by(&agent).within(Some(conversation)).inside_agent(call.went_out_as.as_deref());
        let pending_hits = self.engine.pending_hits_among(tool_result::is_open_to, &traffic, None);
        let results = (!pending_hits.is_empty()).then(|| placed_results(api, body))?;
        let is_it = |it: &&Placed| {
            it.result.call_id == result.call_id && it.result.content == result.content
        };
        let key = results.iter().rfind(is_it)?.key;
        let (mut damage, mut failure) = (Damage::new(), None);
        for pending_hit in
            pending_hits.into_iter().map(|pending_hit| pending_hit.naming(&call.event))
        {
            let before = result.content.clone();
            let change = || spoil(result, pending_hit.effect(), &pending_hit.dice);
            if pending_hit.rewrite_with(before.as_bytes(), change).is_some() {
                damage.push((pending_hit.effect().clone(), pending_hit.dice.clone()));
                if let Effect::Error(problem) = pending_hit.effect() {
                    failure = Some((pending_hit.id().into(), problem.status));
                    break;
                }
            }
        }
        if !damage.is_empty() {
            self.spoiled.add(conversation, key, damage);
        }
        failure
    }
}
