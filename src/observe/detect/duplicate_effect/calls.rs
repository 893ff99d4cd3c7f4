//! Matches each tool call with its outcome, and recognises events that describe the same execution.

use std::time::Duration;

use foldhash::HashSet;

use super::payload::Payload;
use super::unanswered::{Unanswered, push_bounded};
use crate::model::{Event, EventKind, Text, Timestamp};
use crate::observe::context::Context;
use crate::observe::digest::Keys;
use crate::observe::memory::{Memory, Share};
use crate::observe::rules::Globs;
use crate::observe::table::{Table, heap_of, joined, key_of};

/// A model's tool request is considered abandoned if an equal request is this much newer.
const REQUEST_PATIENCE: Duration = Duration::from_secs(60);

/// Where a call was seen. One execution may be seen in all three places.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    /// The agent published it.
    Own,
    /// A model asked for it, and the next prompt shows its result.
    Requested,
    /// It went through an interceptor.
    Intercepted,
}

impl View {
    pub const COUNT: usize = 3;
}

/// A call of a tool that has effects.
#[derive(Clone)]
pub struct Done {
    /// The key of its conversation.
    conversation: u64,
    arguments: u64,
    /// The key of its arguments without free text, which a model rewords when it retries.
    gist: u64,
    pub view: View,
    pub name: Text,
    pub tool: Text,
    /// Its events also have an `effect`, and the repeat has already been reported for that.
    pub is_reported: bool,
}

impl Done {
    /// A key shared by calls of the same tool with equal arguments.
    fn likeness(&self) -> u64 {
        joined([key_of(&[&self.tool]), self.arguments])
    }

    /// A key shared by calls of the same tool with equal arguments in the same conversation.
    pub fn key(&self) -> u64 {
        joined([self.conversation, self.likeness()])
    }
}

pub enum Outcome {
    /// The event does not concern a tool that has effects.
    Unrelated,
    /// The event concerns such a tool, but does not show whether the effect happened, or with which
    /// arguments.
    Unknown,
    /// The call failed, or its execution is counted through another event.
    NothingNew,
    Done(Done),
}

#[derive(Clone)]
struct OpenCall {
    done: Done,
    seen: Timestamp,
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Counted,
    /// A model requested this call and an interceptor then saw it run. The intercepted call is
    /// counted instead.
    SeenRunning,
    /// An intercepted call that several conversations had requested. It cannot be assigned to one,
    /// so the results in those conversations are counted instead.
    Unplaced,
}

pub struct Calls {
    /// The calls that await their outcome, by the key of their event's name.
    open: Table<OpenCall>,
    unanswered: Unanswered,
    /// The names of the models' open tool requests, oldest first, by `Done::likeness`.
    requests: Table<Vec<u64>>,
    /// The arguments of the models' requests for tools that do not match `--effect`. A framework
    /// may add a prefix to an MCP tool's name, and then only the result shows the real name.
    other_requests: Table<Option<u64>>,
    /// Calls that took effect although the caller got an error. Maps the tool and `gist` to the
    /// call's key.
    denied: Table<u64>,
    /// Counts possible repeats: such calls whose conversation is unknown, and later calls that
    /// differed from one only in free text or conversation.
    doubtful: u64,
}

/// The key that groups a call with others: its conversation, else its chain of parents, else its
/// agent.
fn conversation_of(keys: &Keys, context: &Context<'_>) -> u64 {
    keys.conversation.or(keys.parent.and(context.link.thread)).unwrap_or(keys.agent)
}

impl Calls {
    pub fn new(memory: Memory) -> Self {
        let budget = memory.share(Share::OpenCalls);
        Self {
            open: Table::new(budget, |call| heap_of(&call.done.name) + heap_of(&call.done.tool)),
            unanswered: Unanswered::new(budget),
            requests: Table::new(budget, |list| list.capacity() * size_of::<u64>()),
            other_requests: Table::new(memory.share(Share::Names), |_| 0),
            denied: Table::new(memory.share(Share::Names), |_| 0),
            doubtful: 0,
        }
    }

    /// How many calls were evicted before their outcome came.
    pub fn evicted(&self) -> u64 {
        self.open.evicted()
    }

    /// How many calls may be repeats, but cannot be judged because their outcome or conversation is
    /// unknown.
    pub fn possible_repeats(&mut self, has_happened: impl Fn(u64) -> bool) -> u64 {
        let (mut count, mut keys) = (self.doubtful, HashSet::default());
        self.open.retain(|OpenCall { done, role, .. }| {
            let is_counted = *role == Role::Counted;
            count +=
                u64::from(is_counted && (has_happened(done.key()) || !keys.insert(done.key())));
            true
        });
        count
    }

    /// Processes one event. `tools` matches the tools that have effects. For `is_reported`, see
    /// [`Done`].
    pub fn follow(
        &mut self,
        event: &Event,
        keys: &Keys,
        context: &Context<'_>,
        tools: &Globs,
        is_reported: bool,
    ) -> Outcome {
        let is_of_tool = match event.kind {
            EventKind::ToolCall | EventKind::ToolResult | EventKind::Error => true,
            EventKind::Message => event.tool.is_some(),
            EventKind::LlmCall | EventKind::LlmResult | EventKind::DeadLetter => false,
        };
        if !is_of_tool || context.link.is_copy {
            return Outcome::Unrelated;
        }
        let (payload, conversation) = (Payload::of(event), conversation_of(keys, context));
        let tool = event.tool.as_ref().filter(|tool| tools.matches(tool));
        let unknown = if tool.is_some() { Outcome::Unknown } else { Outcome::Unrelated };
        let new_call = |conversation, arguments: Option<u64>, view| {
            let done = Done {
                conversation,
                arguments: arguments?,
                gist: payload.arguments_without_prose().or(arguments)?,
                view,
                name: event.name(),
                tool: tool?.clone(),
                is_reported,
            };
            Some(OpenCall { done, seen: context.at(), role: Role::Counted })
        };
        let view = view_of(event, context);
        if event.kind == EventKind::ToolCall && !payload.has_result() {
            let arguments = || payload.arguments(event.tool.as_ref()?);
            if view == View::Own {
                self.unanswered.add(event, keys, conversation, &payload);
            } else if view == View::Requested && tool.is_none() {
                self.other_requests.insert(keys.name, arguments());
            }
            if let Some(call) = tool.and_then(|_| new_call(conversation, arguments(), view)) {
                self.begin(keys.name, call);
            }
            return unknown;
        }
        let is_outcome = matches!(event.kind, EventKind::ToolResult | EventKind::Error);
        let answered = is_outcome.then(|| self.answered(event, keys, conversation, &payload));
        let asked_otherwise = keys.parent.and_then(|parent| self.other_requests.remove(parent));
        let call = answered
            .flatten()
            .or_else(|| new_call(conversation, asked_otherwise?, View::Requested));
        // One event, such as a span, can hold both a call and its result. A tool's client and
        // server may each emit a span, so skip the nested one.
        let whole = || {
            let is_nested = context.link.is_span
                && context.link.parent.is_some_and(|it| it.kind == EventKind::ToolResult);
            let tool = tool.filter(|_| !is_nested && (is_outcome || payload.has_result()))?;
            new_call(conversation, payload.named_arguments(tool), view)
        };
        call.or_else(whole).map_or(unknown, |call| self.end(call, event, &payload, is_reported))
    }

    fn end(
        &mut self,
        call: OpenCall,
        event: &Event,
        payload: &Payload<'_>,
        is_reported: bool,
    ) -> Outcome {
        let OpenCall { mut done, role, .. } = call;
        let has_failed = event.kind == EventKind::Error || payload.reports_failure();
        self.doubtful += u64::from(role == Role::Unplaced && payload.took_effect());
        if role != Role::Counted
            || payload.had_no_effect()
            || (has_failed && !payload.took_effect())
        {
            return Outcome::NothingNew;
        }
        // Use the tool's name as it is on the wire, because a retry on the wire will have that
        // name.
        if let Some(tool) = event.tool.as_ref().filter(|_| event.from_interceptor) {
            done.tool.clone_from(tool);
        }
        done.is_reported |= is_reported;
        let sort = joined([key_of(&[&done.tool]), done.gist]);
        self.doubtful += u64::from(self.denied.remove(sort).is_some_and(|key| key != done.key()));
        if payload.took_effect() {
            self.denied.insert(sort, done.key());
        }
        Outcome::Done(done)
    }

    fn begin(&mut self, name: u64, mut call: OpenCall) {
        match call.done.view {
            View::Own => {}
            View::Requested => {
                self.requests
                    .update(call.done.likeness(), Vec::new, |list| push_bounded(list, name));
            }
            View::Intercepted => self.place_with_request(&mut call),
        }
        self.open.insert(name, call);
    }

    /// If a model has just requested the same call, treats the intercepted `call` as its execution.
    /// The call then joins the model's conversation and is counted in place of the request, because
    /// the interceptor knows the outcome better than the next prompt does.
    fn place_with_request(&mut self, call: &mut OpenCall) {
        let names = self.requests.get(call.done.likeness()).into_iter().flatten();
        let mut requests: Vec<_> =
            names.filter_map(|it| Some((*it, self.open.get(*it)?))).collect();
        if requests.iter().any(|(_, it)| it.done.conversation == call.done.conversation) {
            requests.retain(|(_, it)| it.done.conversation == call.done.conversation);
        }
        let Some(&(_, latest)) = requests.last() else { return };
        requests.retain(|(_, it)| latest.seen.since(it.seen) < REQUEST_PATIENCE);
        if requests.iter().any(|(_, it)| it.done.conversation != latest.done.conversation) {
            call.role = Role::Unplaced;
            return;
        }
        (call.done.conversation, call.done.view) = (latest.done.conversation, View::Requested);
        if let Some(&(name, request)) = requests.iter().find(|(_, it)| it.role == Role::Counted) {
            self.open.insert(name, OpenCall { role: Role::SeenRunning, ..request.clone() });
        }
    }

    /// Removes and returns the open call that `event` is the outcome of, if its tool has effects.
    fn answered(
        &mut self,
        event: &Event,
        keys: &Keys,
        conversation: u64,
        payload: &Payload<'_>,
    ) -> Option<OpenCall> {
        let own = (!event.from_interceptor)
            .then(|| self.unanswered.take(event, keys, conversation, payload));
        let parent = keys.parent.filter(|parent| self.open.get(*parent).is_some());
        let name = parent.or(own.flatten())?;
        let call = self.open.remove(name)?;
        if let Some(mut requests) = self.requests.remove(call.done.likeness()) {
            requests.retain(|request| *request != name);
            if !requests.is_empty() {
                self.requests.insert(call.done.likeness(), requests);
            }
        }
        Some(call)
    }
}

fn view_of(event: &Event, context: &Context<'_>) -> View {
    let follows_model = context.link.parent.is_some_and(|it| it.kind == EventKind::LlmResult);
    match (event.from_interceptor, follows_model) {
        (false, _) => View::Own,
        (true, true) => View::Requested,
        (true, false) => View::Intercepted,
    }
}
