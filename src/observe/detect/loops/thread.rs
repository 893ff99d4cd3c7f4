//! Decides which turns belong together.

use std::num::NonZeroU64;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Part, SketchedTurn, Turn};
use crate::model::{Event, EventKind};
use crate::observe::conversations::Conversations;
use crate::observe::digest::Keys;
use crate::observe::links::{Link, Parent};
use crate::observe::table::key_of;

/// The parent links that join a conversation to another one.
#[derive(Default)]
pub struct Ties {
    /// The conversation that this one continues. The turns of both are kept in that one's record.
    continues: Option<NonZeroU64>,
    /// The low 32 bits of the latest message's arrival number. `latest_parent` has those of its
    /// parent's key.
    latest_message: u32,
    latest_parent: u32,
}

impl Ties {
    pub fn is_joined(&self) -> bool {
        self.continues.is_some()
    }

    /// Records `event`. Returns whether it is a message with the same parent as the previous
    /// message.
    pub fn note(&mut self, event: &Event, keys: &Keys) -> bool {
        if event.kind != EventKind::Message {
            return false;
        }
        self.latest_message = event.arrival as u32;
        let parent = keys.parent.unwrap_or(0) as u32;
        std::mem::replace(&mut self.latest_parent, parent) == parent && parent != 0
    }
}

/// Sketches an event as a turn. `None` if it cannot belong to any thread.
pub fn turn_of(event: &Event, payload: &str) -> Option<SketchedTurn> {
    let is_linked = event.conversation.is_some() || event.parent_id.is_some();
    if is_linked
        || event.kind.is_call()
        || event.kind.is_result()
        || event.includes_call
        || event.is_prompt
    {
        return Some(entry_as(event, event.kind, payload));
    }
    // In a dump, assume that chat belongs to one run. Do not assume that of plain data records.
    let turn = is_from_a_dump(event).then(|| entry_as(event, event.kind, payload));
    turn.filter(|turn| turn.sketch.is_chat() || turn.sketch.is_sentence() || event.usage.is_some())
}

pub fn entry_as(event: &Event, kind: EventKind, payload: &str) -> SketchedTurn {
    let (to, tool) = (event.to.as_deref(), event.tool.as_deref());
    // A transcript may use one name for both sides, so give the user's side its own.
    let prompter = event.is_prompt.then(|| format!("user of {}", event.agent));
    let agent = prompter.as_deref().unwrap_or(&event.agent);
    SketchedTurn::new(&Turn { agent, to, kind, tool, payload })
}

/// The payload of a result that includes its call.
#[derive(Deserialize)]
pub struct Halves<'a> {
    #[serde(borrow)]
    pub arguments: &'a RawValue,
    #[serde(borrow)]
    pub result: &'a RawValue,
}

/// Whether the event is from a file that names no partitions. Such a dump often holds a single run,
/// while a bus rarely does.
pub fn is_from_a_dump(event: &Event) -> bool {
    event.message.position.partition.is_empty()
}

#[derive(Default)]
pub struct Threads {
    /// False until some conversation continues another. Until then, a look-up per event is skipped.
    has_joined_any: bool,
    /// The thread of a dump's latest tool call.
    latest_caller: Option<u64>,
    /// The latest turn was a tool call, so a message with the user's role is its result.
    is_call_open: bool,
}

impl Threads {
    /// Returns the loop state of the thread that `event` belongs to.
    ///
    /// Events with no conversation are grouped like this: each agent's calls are one thread, each
    /// chain of parents is one, and all the remaining messages of a dump are one.
    pub fn part_of<'a>(
        &mut self,
        event: &Event,
        link: &Link,
        records: &'a mut Conversations,
    ) -> Option<&'a mut Part> {
        let answers_call = link.parent.is_some_and(|parent| parent.kind.is_call());
        let dump = || key_of(&["dump"]);
        let is_call_open =
            std::mem::replace(&mut self.is_call_open, event.kind == EventKind::ToolCall);
        let thread = if event.conversation.is_some() {
            self.conversation_of(link.thread?, link.parent, records)
        } else if event.kind.is_call() || event.includes_call {
            let thread = key_of(&["calls", &event.agent]);
            if event.kind != EventKind::LlmCall && is_from_a_dump(event) {
                self.latest_caller = Some(thread);
                // The dump's messages are in another thread than this call, and would look like a
                // loop without it. Reset their count.
                if let Some(record) = records.get(dump()) {
                    record.r#loop.interrupt();
                }
            }
            thread
        } else if event.kind.is_result() || answers_call {
            let caller = event.answers.as_ref().filter(|_| answers_call).or(event.to.as_ref());
            let thread = key_of(&["calls", caller.unwrap_or(&event.agent)]);
            // A transcript attributes a tool's result to `tool` or `user`, which made no call. Put
            // it in the latest caller's thread.
            let is_stray =
                caller.is_none() && event.kind == EventKind::ToolResult && !records.has(thread);
            self.latest_caller.filter(|_| is_stray).unwrap_or(thread)
        } else if event.parent_id.is_some() {
            link.thread?
        } else {
            self.latest_caller.filter(|_| is_call_open && event.is_prompt).unwrap_or_else(dump)
        };
        Some(&mut records.entry(thread).r#loop)
    }

    /// Returns the thread for conversation `own`. A conversation that starts by answering another
    /// one's latest message continues that thread, as in a ring where each hop has a new
    /// conversation id. In a fan-out, only the first branch does.
    fn conversation_of(
        &mut self,
        own: u64,
        parent: Option<Parent>,
        records: &mut Conversations,
    ) -> u64 {
        let elsewhere = parent.filter(|it| it.thread != own && it.kind == EventKind::Message);
        let continued = elsewhere.and_then(|parent| {
            let joined = records.get(parent.thread)?.r#loop.ties.continues;
            let thread = joined.map_or(parent.thread, NonZeroU64::get);
            let ties = &mut records.get(thread)?.r#loop.ties;
            let is_latest = ties.latest_message == parent.arrival as u32;
            // Only one branch may continue it.
            ties.latest_message = if is_latest { u32::MAX } else { ties.latest_message };
            is_latest.then_some(thread)
        });
        self.has_joined_any |= continued.is_some();
        if !self.has_joined_any {
            return own;
        }
        let part = &mut records.entry(own).r#loop;
        if let Some(thread) = continued.filter(|_| !part.has_turns()) {
            part.ties.continues = NonZeroU64::new(thread);
        }
        part.ties.continues.map_or(own, NonZeroU64::get)
    }
}
