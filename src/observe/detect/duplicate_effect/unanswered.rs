//! Tracks the open tool calls that agents published themselves, to match them with results that
//! name no parent.

use super::payload::Payload;
use crate::model::{Event, EventKind};
use crate::observe::digest::Keys;
use crate::observe::table::{Table, key_of};

/// The most open calls that one list keeps. Older ones are dropped.
const MAX_LISTED: usize = 128;

struct Call {
    name: u64,
    agent: u64,
    tool: Option<u64>,
    id: Option<u64>,
    /// Another call has been answered since it was made.
    is_passed_over: bool,
    /// It was passed over and a new call has been made since, so it will probably never be
    /// answered.
    is_stale: bool,
}

/// By conversation, oldest first.
pub struct Unanswered(Table<Vec<Call>>);

pub fn push_bounded<T>(list: &mut Vec<T>, item: T) {
    list.drain(..list.len().saturating_sub(MAX_LISTED - 1));
    list.push(item);
}

impl Unanswered {
    pub fn new(budget: usize) -> Self {
        Self(Table::new(budget, |list| list.capacity() * size_of::<Call>()))
    }

    pub fn add(&mut self, event: &Event, keys: &Keys, conversation: u64, payload: &Payload<'_>) {
        let call = Call {
            name: keys.name,
            agent: keys.agent,
            tool: event.tool.as_ref().map(|tool| key_of(&[tool])),
            id: payload.call_id(),
            is_passed_over: false,
            is_stale: false,
        };
        self.0.update(conversation, Vec::new, |list| {
            for earlier in list.iter_mut() {
                earlier.is_stale = earlier.is_passed_over;
            }
            push_bounded(list, call);
        });
    }

    /// Removes the call that `event` answers, and returns the key of its name. It matches by parent
    /// or call id if it can, and otherwise takes the oldest call that fits, preferring one that is
    /// not stale.
    pub fn take(
        &mut self,
        event: &Event,
        keys: &Keys,
        conversation: u64,
        payload: &Payload<'_>,
    ) -> Option<u64> {
        let mut list = self.0.remove(conversation)?;
        let (call_id, tool) = (payload.call_id(), event.tool.as_ref().map(|it| key_of(&[it])));
        let is_named = |call: &Call| {
            Some(call.name) == keys.parent || (call_id.is_some() && call.id == call_id)
        };
        let could_be = |call: &Call| match (tool, event.kind) {
            (Some(_), _) => call.tool == tool,
            (None, EventKind::Error) => call.agent == keys.agent && keys.parent.is_none(),
            (None, _) => true,
        };
        let place = (list.iter().position(is_named))
            .or_else(|| list.iter().position(|call| could_be(call) && !call.is_stale))
            .or_else(|| list.iter().position(could_be));
        let taken = place.map(|place| list.remove(place).name);
        for call in &mut list {
            call.is_passed_over |= taken.is_some();
        }
        if !list.is_empty() {
            self.0.insert(conversation, list);
        }
        taken
    }
}
