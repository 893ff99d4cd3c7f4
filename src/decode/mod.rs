//! Reads events out of messages, whatever their envelope. `docs/events.md` has the rules.

mod answer;
mod body;
mod business;
mod draft;
mod envelope;
pub mod export;
mod format;
mod json;
mod kind;
mod layout;
mod mapping;
mod names;
mod native;
mod notes;
mod path;
mod profile;
mod role;
mod scan;
pub mod schema;
mod search;
pub mod spans;
mod step;
#[cfg(test)]
mod tests;
mod ties;
mod transcript;
mod usage;
mod value;

use std::sync::Arc;

use body::NonJson;
use bytes::Bytes;
use envelope::Reading;
pub use format::{Body, Format};
use json::Member;
pub use layout::{Layout, stand_in_for};
pub use mapping::Mapping;
use mapping::Rules;
pub use names::is_role_header;
use notes::Notes;
pub use notes::{FieldSurvey, Survey, TopicSurvey};
pub use path::{Globs, Path, Stop, walk};
use profile::Profile;
pub use role::Role;
pub use spans::FORMAT as SPANS_FORMAT;
pub use ties::key_as_text;

use crate::model::encoding::repair;
use crate::model::text::grouped;
use crate::model::{Event, Message};

/// The deepest JSON that is accepted. It is below `serde_json`'s own limit, so that the payload of
/// every event can be parsed later.
const MAX_DEPTH: usize = 100;
/// The most events that one message may hold.
const MAX_BATCH: usize = 100_000;

/// Turns messages into events. The result for a message never depends on earlier messages, so
/// clones can decode in parallel.
#[derive(Clone)]
pub struct Decoder {
    rules: Rules,
    notes: Notes,
    lists_ties: bool,
}

impl Decoder {
    pub fn new(mapping: &Mapping) -> Self {
        Self { rules: Rules::new(mapping), notes: Notes::default(), lists_ties: false }
    }

    /// Makes the decoder fill in each event's `ties`: the values that may identify its
    /// conversation.
    #[must_use]
    pub fn listing_ties(self) -> Self {
        Self { lists_ties: true, ..self }
    }

    /// Adds the events in `message` to `events`, and returns an error if any of it is unreadable.
    /// Both can happen at once: an Avro body may be unreadable while its headers still make an
    /// event.
    pub fn decode(
        &mut self,
        message: &Arc<Message>,
        events: &mut Vec<Event>,
    ) -> Result<(), String> {
        let reading = Reading { message, rules: &mut self.rules, notes: &mut self.notes };
        Unpacking { reading, start: events.len(), events, lists_ties: self.lists_ties }.run()
    }

    /// Decodes without the user's mapping, which does not apply to what interceptors publish.
    pub fn decode_unmapped(
        &mut self,
        message: &Arc<Message>,
        events: &mut Vec<Event>,
    ) -> Result<(), String> {
        let rules = std::mem::take(&mut self.rules);
        let lists_ties = std::mem::take(&mut self.lists_ties);
        let result = self.decode(message, events);
        (self.rules, self.lists_ties) = (rules, lists_ties);
        result
    }

    /// Merges in the warnings of a clone that has decoded the next part of the input.
    pub fn absorb(&mut self, later: Self) {
        self.rules.absorb(&later.rules);
        self.notes.absorb(later.notes);
    }

    /// Warnings about mapped paths that have never matched, and values that could not be used.
    pub fn warnings(&self) -> Vec<String> {
        self.rules.warnings().chain(self.notes.warnings()).collect()
    }

    /// Returns the formats and fields found since the last call. Nothing is collected before the
    /// first call.
    pub fn take_survey(&mut self) -> Survey {
        self.notes.survey.replace(Survey::new()).unwrap_or_default()
    }
}

/// Splits one message into the objects that are its events.
struct Unpacking<'r> {
    reading: Reading<'r>,
    events: &'r mut Vec<Event>,
    /// The index in `events` of this message's first event.
    start: usize,
    lists_ties: bool,
}

impl Unpacking<'_> {
    fn run(mut self) -> Result<(), String> {
        let result = self.body();
        let events = &mut self.events[self.start..];
        let siblings = events.len().saturating_sub(1) as u32;
        let decoded_as = schema::decoded_as(self.reading.message);
        for event in events {
            event.siblings = siblings;
            // If a topic has several kinds of record, only the schema's name may distinguish them.
            if let Some((_, name)) = decoded_as.filter(|(_, name)| !name.is_empty()) {
                event
                    .type_name
                    .get_or_insert_with(|| name.rsplit('.').next().unwrap_or(name).into());
            }
        }
        if result.is_err()
            && let Some(topic) = self.reading.notes.topic(self.reading.message)
        {
            topic.unreadable += 1;
        }
        result
    }

    fn body(&mut self) -> Result<(), String> {
        let message = self.reading.message;
        let is_cloud_event = || Profile::of(message, &[]).is_cloud_event();
        let Some(body) = &message.body else {
            let format =
                if is_cloud_event() { Profile::CloudEventsBinary.name() } else { "tombstone" };
            self.outside(None, format);
            return Ok(());
        };
        let is_framed = || schema::has_schema_header(message);
        let is_json = |part: &Bytes| part.ends_with(b"}") || part.ends_with(b"}]") || !is_framed();
        let export = || spans::protobuf::recognise(body).map(Bytes::from);
        let Some(part) = body::json_part(body).filter(is_json).or_else(export) else {
            let foreign = if is_framed() { NonJson::Confluent } else { NonJson::of(body) };
            // A binary-mode CloudEvent is complete in its headers, so its body need not be JSON.
            if matches!(foreign, NonJson::Empty | NonJson::Text | NonJson::Delimited)
                && is_cloud_event()
            {
                self.outside(Some(foreign), Profile::CloudEventsBinary.name());
                return Ok(());
            }
            self.salvage(foreign, foreign.name());
            return Err(match foreign {
                NonJson::Confluent => format!("{}, which needs --schema-registry", foreign.name()),
                NonJson::Protobuf => format!("{}, which needs --schema TOPIC=FILE", foreign.name()),
                _ => format!("{}, not a JSON object", foreign.name()),
            });
        };
        let result = if let Ok(text) = std::str::from_utf8(&part) {
            self.lenient(&part, text)
        } else {
            let part = Bytes::from(repair(&part));
            self.lenient(&part, std::str::from_utf8(&part).unwrap_or_default())
        };
        if result.is_err() && self.events.len() == self.start {
            self.salvage(NonJson::of(body), "unusable JSON");
        }
        result
    }

    /// Makes an event from the key and headers of a message whose body is unreadable, if they say
    /// enough.
    fn salvage(&mut self, foreign: NonJson, format: &'static str) {
        self.outside(Some(foreign), format);
        if self.events.len() == self.start && self.wants_ties() {
            self.events.extend(ties::bare_event(self.reading.message));
        }
        self.events[self.start..].iter_mut().for_each(|event| event.is_salvaged = true);
    }

    /// Adds the event that the key and headers describe, if any.
    fn outside(&mut self, foreign: Option<NonJson>, format: &'static str) {
        self.reading.notes.format(self.reading.message, format);
        if let Some(event) = self.reading.outside(foreign) {
            self.push(event, &[]);
        }
    }

    fn wants_ties(&mut self) -> bool {
        let mut rules = self.reading.rules.for_topic(&self.reading.message.topic);
        self.lists_ties && !rules.any(|rule| rule.role == Role::Conversation)
    }

    fn push(&mut self, mut event: Event, members: &[Member<'_>]) {
        if ties::are_wanted_for(&event) && self.wants_ties() {
            event.ties = ties::of(&event, members);
        }
        self.events.push(event);
    }

    /// Decodes the body. If that fails before any event is added, tries again with `null` for each
    /// `NaN` and `Infinity`. `text` is `body` as a string.
    fn lenient(&mut self, body: &Bytes, text: &str) -> Result<(), String> {
        self.document(body, text).or_else(|reason| {
            let mended = json::without_non_finite(text).filter(|_| self.events.len() == self.start);
            let body = Bytes::from(mended.ok_or(reason)?);
            self.document(&body, std::str::from_utf8(&body).unwrap_or_default())
        })
    }

    fn document(&mut self, body: &Bytes, text: &str) -> Result<(), String> {
        // The quick scan has a lower depth limit, so JSON that it accepts needs no depth check.
        let scanned = scan::members(text);
        if scanned.is_none() && json::is_deeper_than(text, MAX_DEPTH) {
            return Err(format!("JSON nested more than {MAX_DEPTH} deep"));
        }
        if text.starts_with('{') {
            let members =
                scanned.map_or_else(|| json::parse(text), Ok).map_err(|error| broken(&error))?;
            if let Some(event) = self.reading.native(body, &members) {
                self.push(event, &members);
                return Ok(());
            }
            return match wrapped_batch(&members).filter(|_| !self.has_own_id()) {
                Some(array) => self.batch(body, array),
                None => self.object(body, text, &members),
            };
        }
        if !self.has_own_id() {
            return self.batch(body, text);
        }
        json::items(text).map_err(|error| broken(&error))?;
        self.outside(Some(NonJson::Text), Profile::of(self.reading.message, &[]).name());
        Ok(())
    }

    /// Whether a header gives an event id. If so, the message is one event even if its body looks
    /// like a batch.
    fn has_own_id(&self) -> bool {
        let search = search::Search::in_headers(self.reading.message);
        search.candidates.iter().any(|candidate| candidate.role == Role::Id)
    }

    fn batch(&mut self, body: &Bytes, array: &str) -> Result<(), String> {
        let items = json::items(array).map_err(|error| broken(&error))?;
        self.check_room(items.len())?;
        let mut result = Ok(());
        for (number, item) in (1..).zip(items) {
            result = result.and(match json::parse(item) {
                Ok(members) => self.object(body, item, &members),
                Err(_) => Err(format!("item {number} of the array is not a JSON object")),
            });
        }
        result
    }

    fn object(&mut self, body: &Bytes, object: &str, members: &[Member<'_>]) -> Result<(), String> {
        if let Some(spans) = spans::find(members) {
            self.check_room(spans.len())?;
            spans::read(&spans, &mut self.reading, self.events)?;
        } else {
            let event = self.reading.object(body, object, members);
            self.push(event, members);
        }
        Ok(())
    }

    fn check_room(&self, more: usize) -> Result<(), String> {
        if self.events.len() - self.start + more > MAX_BATCH {
            return Err(format!("more than {} events in one message", grouped(MAX_BATCH as u64)));
        }
        Ok(())
    }
}

/// The array of events in `text`, if `text` is an object that only wraps such an array.
pub fn batch_in(text: &str) -> Option<&str> {
    wrapped_batch(&json::members(text))
}

/// The array in a wrapper such as `{"events": […], "count": 2}`. Returns `None` if the object has
/// fields of an event itself, such as an id or a sender.
fn wrapped_batch<'a>(members: &[Member<'a>]) -> Option<&'a str> {
    let is_batch = |member: &&Member<'_>| {
        member.value.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'))
            && (["events", "records"].iter().any(|key| member.key.eq_ignore_ascii_case(key))
                || (members.len() == 1 && ["data", "items", "results"].contains(&member.key)))
    };
    let is_event = |member: &Member<'_>| {
        names::field(&[member.key])
            .is_some_and(|field| !matches!(field.role, Role::Time | Role::Payload))
    };
    let batch = members.iter().find(is_batch)?;
    (!members.iter().any(is_event)).then_some(batch.value)
}

fn broken(error: &serde_json::Error) -> String {
    if error.is_eof() {
        return "JSON that is cut short".to_owned();
    }
    // Drop the line number. It counts within this message, but would be read as a line of the file.
    let cause = error.to_string();
    let cause = cause.split(" at line ").next().unwrap_or_default();
    format!("broken JSON: {cause} at column {}", error.column())
}
