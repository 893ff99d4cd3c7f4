//! Lists the ties of a message: the values that may identify its conversation, such as its key, a
//! trace id or an order number. The observer uses them to link events that name no recipient.

use std::borrow::Cow;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::draft::Draft;
use super::envelope::opaque;
use super::json::{self, Member};
use super::search::header_value;
use super::value::{self, MAX_NAME_BYTES};
use super::{Role, names};
use crate::model::{Event, Message, TieSort, Ties};

/// How many levels of nested objects are searched.
const MAX_DEPTH: usize = 3;
/// A longer value is not treated as an identifier.
const MAX_VALUE_BYTES: usize = 128;

struct Listing<'e> {
    event: &'e Event,
    ties: Ties,
    /// A field such as `conversation_id` explicitly names the conversation, so no ties are needed.
    is_stated: bool,
}

/// Whether `event` needs ties. It does not if it names its recipient or its parent, which already
/// links it to other events, or if it has no topic.
pub fn are_wanted_for(event: &Event) -> bool {
    event.to.is_none() && event.parent_id.is_none() && !event.message.topic.is_empty()
}

/// An event for an unreadable message, such as a dead letter, that can be linked to a conversation
/// only by ties in its key or headers.
pub fn bare_event(message: &Arc<Message>) -> Option<Event> {
    let event = Draft::default().finish(message, opaque(message.body()));
    let mut ties = of(&event, &[]).filter(|_| are_wanted_for(&event))?;
    ties.is_all_there_is = true;
    Some(Event { ties: Some(ties), ..event })
}

/// The key of `message` as a conversation's name. A binary or very long key becomes a hash.
pub fn key_as_text(message: &Message) -> Option<Cow<'_, str>> {
    let key = message.key().filter(|key| !key.is_empty())?;
    let text = header_value(key).and_then(|raw| raw.text(Role::Conversation));
    let text = text.filter(|text| text.len() <= MAX_NAME_BYTES);
    Some(text.unwrap_or_else(|| format!("{:016x}", xxh3_64(key)).into()))
}

/// The ties of `event`, whose object in the body has these `members`. Returns `None` if it has no
/// ties, or names its conversation explicitly.
pub fn of(event: &Event, members: &[Member<'_>]) -> Option<Box<Ties>> {
    let message = &event.message;
    let mut listing = Listing { event, ties: Ties::new(), is_stated: false };
    if let Some(text) = key_as_text(message) {
        listing.ties.add(TieSort::Key, &["@key"], text.trim_ascii());
    }
    for (name, value) in message.headers() {
        if let Some(text) = value.and_then(header_value).and_then(|raw| raw.text(Role::Id)) {
            listing.offer(&["header:", name], names::bare_header(name), &text);
        }
    }
    listing.walk(members, "", 0);
    (!listing.is_stated && !listing.ties.list.is_empty()).then(|| Box::new(listing.ties))
}

impl Listing<'_> {
    /// Lists an object's own values first, and then those of its nested objects.
    fn walk(&mut self, members: &[Member<'_>], prefix: &str, depth: usize) {
        for member in members.iter().filter(|member| member.value.len() <= MAX_VALUE_BYTES + 2) {
            if self.is_stated {
                return;
            }
            if let Some(text) = json::scalar(member.value) {
                self.offer(&[prefix, member.key], member.key, &text);
            }
        }
        for member in members.iter().filter(|member| member.value.starts_with('{')) {
            if depth < MAX_DEPTH && !self.ties.is_full() {
                let prefix = compact_str::format_compact!("{prefix}{}.", member.key);
                self.walk(&json::members(member.value), &prefix, depth + 1);
            }
        }
    }

    fn offer(&mut self, path: &[&str], name: &str, text: &str) {
        let text = value::trace_of(text);
        let is_number = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.'));
        let is_fraction = is_number && text.bytes().filter(|byte| *byte == b'.').count() == 1;
        let is_given = self.event.conversation.as_deref() == Some(text);
        if !is_given && (is_fraction || text.len() > MAX_VALUE_BYTES || text.contains(' ')) {
            return;
        }
        let sort = match names::field(&[name]).map(|field| (field.role, field.tier)) {
            Some((Role::Conversation, names::TRACE_TIER)) => TieSort::Trace,
            Some((Role::Conversation, tier)) => {
                self.is_stated |= tier == 0 && is_given;
                TieSort::Named
            }
            // A numeric event id is probably a counter, and two topics' counters would match by
            // chance.
            Some((Role::Id, _)) if is_number && self.event.id.as_deref() == Some(text) => return,
            None | Some((Role::Id | Role::IdempotencyKey | Role::Parent, _)) => {
                if is_number {
                    TieSort::Number
                } else {
                    TieSort::Text
                }
            }
            Some(_) => return,
        };
        self.ties.add(sort, path, text);
    }
}
