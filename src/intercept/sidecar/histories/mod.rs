//! Tells which conversation a call belongs to, which call a tool's result answers, and from whom
//! an agent has taken over.
//!
//! A *history* is one growing list of messages, identified by its first message. A conversation is
//! one history, or several that agents began from each other's words.

mod remarks;
mod tables;

use parking_lot::{Mutex, MutexGuard};
use remarks::{Call, Remark};
use tables::Tables;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::agents::{Clue, Speaker, names};
use crate::fault::api::{Request, ToolCall, ToolResult};
use crate::model::Text;

const MAX_KEPT_CALL_BYTES: usize = 2048;
/// A result that has shrunk below this share of its length is taken for a shortened copy.
const CUT_SHORT_BELOW: f64 = 0.9;

/// The conversation and the history that a call belongs to, and the agent that makes it.
#[derive(Clone)]
pub struct Seat {
    pub conversation: Text,
    pub history: u64,
    pub speaker: Speaker,
}

/// A tool call that a model has asked for.
#[derive(Clone)]
pub struct Awaited {
    pub seat: Seat,
    /// The ids of the events for the model's reply and for this call.
    pub reply: Text,
    pub event: Text,
    pub tool: Text,
    /// As JSON with sorted keys, unless they are too long to keep.
    pub arguments: Option<String>,
    /// The call that the tool itself made through the sidecar, if it made one.
    pub went_out_as: Option<Text>,
    /// The call was a hand-off that another agent took, so its result is only the framework's note.
    pub is_hand_off: bool,
    pub is_answered: bool,
    /// The hash and the length of its latest result in a prompt.
    result: Option<(u64, usize)>,
}

/// A call whose result is new in a request.
pub struct Answered {
    pub call: Awaited,
    /// The call had a result before, so the agent has run the tool a second time.
    pub ran_again: bool,
}

impl Awaited {
    /// Notes a result for this call in a prompt, and returns the call if the result is new.
    ///
    /// A request that `is_retry` normally repeats its results. If one differs, the agent has run
    /// the tool again, unless it has only cut the result short to fit the model's context.
    fn note_result(&mut self, content: &str, is_retry: bool) -> Option<Answered> {
        let hash = key(content, 0);
        let earlier = self.result.replace((hash, content.len()));
        let is_other = earlier.is_some_and(|(earlier, length)| {
            earlier != hash && content.len() as f64 >= length as f64 * CUT_SHORT_BELOW
        });
        // A tool that makes its own request is counted there.
        let is_inside_agent = self.went_out_as.is_none() && !self.is_hand_off;
        let ran_again = is_retry && is_other && is_inside_agent && self.arguments.is_some();
        let is_first = !std::mem::replace(&mut self.is_answered, true);
        (is_first || ran_again).then(|| Answered { call: self.clone(), ran_again })
    }
}

/// Work that passed from one agent to another.
pub struct Handover {
    pub from: Speaker,
    pub text: String,
    /// The receiving agent's name, if a hand-off named it.
    pub target: Option<String>,
}

/// Where a request to a model belongs, and the tool results and handovers that it reveals.
pub struct Arrival {
    pub seat: Seat,
    /// The call for each of the request's results, unless the call is unknown or the result is not new.
    pub answered: Vec<Option<Answered>>,
    pub handovers: Vec<Handover>,
}

pub struct Histories(Mutex<Tables>);

pub fn key(text: &str, within: u64) -> u64 {
    xxh3_64_with_seed(text.as_bytes(), within)
}

impl Histories {
    pub fn new(instance: &str) -> Self {
        Self(Mutex::new(Tables::new(instance)))
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.0.lock()
    }

    /// What the conversation reveals about the agent behind a request. `named` is the conversation
    /// in the request's header, if any.
    pub fn clue(&self, request: &Request, named: Option<&str>) -> Clue {
        let tables = self.tables();
        let history = tables.history_of(request, named);
        let Some(conversation) = tables.conversation_of(request, history, named, None) else {
            return Clue::default();
        };
        let is_known_history = tables.histories.contains_key(&history);
        let open = tables.remarks.open_in(&conversation, None);
        let mut open = open.iter().map(|at| &tables.remarks.0[*at]).filter(|it| !it.is_taken());
        let leads_here = |it: &&Remark| it.hands_to().is_some() || it.is_quoted_in(&request.news);
        let Some(remark) = open.find(leads_here) else { return Clue::default() };
        // In a group chat, what one agent has said is a user's message to the others.
        let is_other = remark.hands_to().is_some() || (remark.call.is_none() && is_known_history);
        let runs_it = remark.call.as_ref().filter(|_| !request.has_history);
        Clue {
            other_than: is_other.then(|| remark.seat.speaker.clone()),
            handed_to: remark.hands_to().map(str::to_owned),
            behind_tool: runs_it.and_then(|call| names::behind_tool(&call.tool)),
        }
    }

    /// Records a request to a model, and places it in a conversation.
    pub fn arrive(&self, request: &Request, named: Option<&str>, speaker: Speaker) -> Arrival {
        let mut tables = self.tables();
        tables.meet(&speaker);
        let history = tables.history_of(request, named);
        let conversation = tables.conversation_of(request, history, named, Some(&speaker));
        let is_new = conversation.is_none();
        let conversation = conversation.unwrap_or_else(|| tables.new_conversation());
        let keys: Vec<_> = tables.calls_answered_in(request, history).collect();
        let seat = Seat { conversation, history, speaker };
        tables.enter(&seat, request, is_new);
        let handovers = tables.take_over(request, &seat, &keys);
        let is_retry = tables.broken_off.contains_key(&seat.conversation);
        let answer = |(key, result): (&Option<u64>, &ToolResult)| {
            tables.awaited.get_mut(key.as_ref()?)?.note_result(&result.content, is_retry)
        };
        Arrival {
            answered: keys.iter().zip(&request.results).map(answer).collect(),
            seat,
            handovers,
        }
    }

    /// A call to a model has ended.
    pub fn note_end(&self, seat: &Seat, has_gone_wrong: bool) {
        let mut tables = self.tables();
        if let Some(history) = tables.histories.peek_mut(&seat.history) {
            history.is_under_way = history.has_moved;
        }
        if has_gone_wrong {
            tables.broken_off.insert(seat.conversation.clone(), ());
        } else if !tables.broken_off.is_empty() {
            tables.broken_off.remove(&seat.conversation);
        }
    }

    /// The model has answered without asking for a tool.
    pub fn note_answer(&self, seat: &Seat, text: &str) {
        let remark = Remark::new(seat, text, None);
        self.tables().remarks.add(remark);
    }

    pub fn note_response(&self, seat: &Seat, id: &str) {
        self.tables().responses.insert(key(id, 0), seat.clone());
    }

    /// Records a tool call that the model asked for. `arguments` is JSON with sorted keys, and
    /// `reply` and `event` are the ids of the events that reported the reply and the call.
    pub fn note_call(
        &self,
        seat: &Seat,
        call: ToolCall,
        arguments: &str,
        tool: Text,
        [reply, event]: [Text; 2],
    ) {
        let (mut tables, awaited) = (self.tables(), key(&call.id, seat.history));
        let remarked = Some(Call::new(awaited, tool.clone(), &call));
        tables.remarks.add(Remark::new(seat, arguments, remarked));
        let is_small =
            call.id.len() + call.name.len() + call.arguments.len() <= MAX_KEPT_CALL_BYTES;
        let (seat, arguments) = (seat.clone(), is_small.then(|| arguments.to_owned()));
        tables.by_call_id.insert(key(&call.id, 0), awaited);
        if let Some(history) = tables.histories.peek_mut(&seat.history) {
            history.last_call = is_small.then_some(call);
        }
        let call = Awaited {
            seat,
            reply,
            event,
            tool,
            arguments,
            went_out_as: None,
            is_hand_off: false,
            is_answered: false,
            result: None,
        };
        tables.awaited.insert(awaited, call);
    }

    /// Finds the model's tool call that a request to an MCP server carries out, and marks it as
    /// answered. Returns the call as it was before that.
    pub fn carry_out(&self, tool: &Text, arguments: &str) -> Option<Awaited> {
        let Tables { remarks, awaited, .. } = &mut *self.tables();
        // Clients put the server's name before the tool's.
        let asks_for_it = |remark: &&Remark| {
            remark.call.as_ref().is_some_and(|call| call.tool.ends_with(tool.as_str()))
                && remark.is_of(arguments)
        };
        let keys =
            remarks.0.iter().filter(asks_for_it).filter_map(|it| Some(it.call.as_ref()?.key));
        let key = keys.max_by_key(|key| awaited.peek(key).is_some_and(|it| !it.is_answered))?;
        let call = awaited.get_mut(&key)?;
        let before = call.clone();
        (call.went_out_as, call.is_answered) = (Some(tool.clone()), true);
        Some(before)
    }

    /// The agent whose tool makes a request to `tool`, if only one agent is waiting for tools.
    pub fn caller_of(&self, tool: &Text) -> Option<Speaker> {
        let Tables { remarks, awaited, .. } = &mut *self.tables();
        let latest = remarks.0.iter().rev().filter(|it| !it.is_taken());
        let waiting: Vec<_> =
            latest.map_while(|it| Some((&it.seat.speaker, it.call.as_ref()?))).collect();
        for (_, call) in &waiting {
            if let Some(call) = awaited.peek_mut(&call.key) {
                call.went_out_as = Some(tool.clone());
            }
        }
        let (speaker, _) = *waiting.first()?;
        waiting.iter().all(|(it, _)| *it == speaker).then(|| speaker.clone())
    }

    pub fn last_call(&self, history: u64) -> Option<ToolCall> {
        self.tables().histories.get(&history)?.last_call.clone()
    }
}
