//! The first half of the pipeline, which decodes each record into input for the observer. It shares
//! no state with the observer, and keeps only schemas from one record to the next, so any number of
//! threads can run it.

use std::sync::Arc;

use super::bin::Bin;
use crate::control::wire;
use crate::decode::Decoder;
use crate::decode::schema::{self, Answer, Lookup, Schemas};
use crate::model::{
    Command, Entry, Event, Message, Namespace, Record, SchemaKey, Status, Timestamp, Unreadable,
};
use crate::observe::Digested;
use crate::registry::Catalog;

/// One input for the observer. Each record produces an `Arrival`, followed by any number of the
/// other variants.
pub enum Interpretation {
    Arrival(Option<Timestamp>),
    Event(Box<Digested>),
    /// The spans of one message. They become `Digested` later, once the observer knows their
    /// agents.
    Spans(Vec<Event>),
    /// A command, with the broker's timestamp.
    Command(Box<Command>, Option<Timestamp>),
    Status(Box<Status>, Option<Timestamp>),
    Unreadable(Box<Unreadable>),
    /// An unreadable message on faultdeck's own control or status topic.
    Garbled(Box<Unreadable>),
    /// Any entry but a message.
    Other(Box<Entry>),
}

/// Iterates over decoded records, and prefetches the event eight places ahead into the CPU cache,
/// since another core may have decoded it.
pub fn fetching_ahead(
    interpretations: Vec<Interpretation>,
) -> impl Iterator<Item = Interpretation> {
    let mut interpretations = interpretations.into_iter();
    std::iter::from_fn(move || {
        if let Some(Interpretation::Event(event)) = interpretations.as_slice().get(8) {
            event.prefetch();
        }
        interpretations.next()
    })
}

#[derive(Clone)]
pub struct Interpreter {
    pub bin: Bin,
    pub decoder: Decoder,
    control_topic: String,
    status_topic: String,
    events_topic: String,
    decoded: Vec<Event>,
    /// The schemas that came with the input, as in a recording.
    schemas: Schemas,
    /// Where to look up the schemas that the input lacks.
    catalog: Catalog,
}

impl Lookup for Interpreter {
    fn find(&self, key: &SchemaKey) -> Option<Answer> {
        match self.schemas.find(key) {
            Some(Ok(schema)) => Some(Ok(schema)),
            missing => self.catalog.find(key).or(missing),
        }
    }
}

impl Interpreter {
    pub fn new(decoder: Decoder, namespace: &Namespace) -> Self {
        Self {
            bin: Bin::new(),
            decoder,
            control_topic: namespace.control(),
            status_topic: namespace.status(),
            events_topic: namespace.events(),
            decoded: Vec::new(),
            schemas: Schemas::default(),
            catalog: Catalog::default(),
        }
    }

    #[must_use]
    pub fn with_catalog(self, catalog: Catalog) -> Self {
        Self { catalog, ..self }
    }

    /// Decodes `records`. Also returns the clone of the decoder that was used, which holds its
    /// warnings.
    pub fn read_all(
        &self,
        schemas: Schemas,
        records: impl Iterator<Item = Record>,
    ) -> (Vec<Interpretation>, Decoder) {
        self.bin.empty();
        let mut copy = Self { schemas, ..self.clone() };
        let mut interpretations = Vec::with_capacity(2 * records.size_hint().1.unwrap_or(0));
        records.for_each(|record| copy.read(record, |it| interpretations.push(it)));
        (interpretations, copy.decoder)
    }

    pub fn read(&mut self, record: Record, mut take: impl FnMut(Interpretation)) {
        take(Interpretation::Arrival(record.at));
        let Entry::Message(mut message) = record.entry else {
            if let Entry::Schema(notice) = &record.entry {
                self.schemas.learn(notice);
            }
            return take(Interpretation::Other(Box::new(record.entry)));
        };
        let undecoded =
            if schema::is_plain_json(&message) { None } else { self.apply_schema(&mut message) };
        let message = Arc::new(message);
        let read = self.read_message(&message, &mut take);
        let is_salvaged = self.decoded.iter().any(|event| event.is_salvaged);
        let mut spans = Vec::new();
        for event in self.decoded.drain(..) {
            if event.span().is_some() {
                spans.push(event);
            } else {
                take(Interpretation::Event(Digested::new(event).into()));
            }
        }
        if !spans.is_empty() {
            take(Interpretation::Spans(spans));
        }
        if let Err(reason) = read {
            let (topic, place) = (Some(message.topic.clone()), message.place());
            let is_own = message.topic == self.control_topic || message.topic == self.status_topic;
            let interpretation =
                if is_own { Interpretation::Garbled } else { Interpretation::Unreadable };
            let has_json = std::str::from_utf8(message.body())
                .is_ok_and(|text| text.contains("{\"") || text.starts_with('{'));
            let should_be_readable = has_json || undecoded.is_some();
            let reason = undecoded.unwrap_or(reason);
            let unreadable = Unreadable { topic, place, reason, is_salvaged, should_be_readable };
            take(interpretation(Box::new(unreadable)));
        }
    }

    /// Replaces a body that has a schema with its JSON. Returns the reason if that fails.
    #[cold]
    fn apply_schema(&self, message: &mut Message) -> Option<String> {
        let decoded = schema::decode(message, &message.topic, self)?;
        decoded.map(|decoded| *message = decoded.message).err()
    }

    /// Passes a command or a status to `take`. Events are added to `self.decoded` instead.
    fn read_message(
        &mut self,
        message: &Arc<Message>,
        take: &mut impl FnMut(Interpretation),
    ) -> Result<(), String> {
        if message.topic == self.control_topic {
            if let Some(command) = wire::decode_command(message.body())? {
                take(Interpretation::Command(Box::new(command), message.time));
            }
        } else if message.topic == self.status_topic {
            if let Some(status) = wire::decode_status(message.body())? {
                take(Interpretation::Status(Box::new(status), message.time));
            }
        } else if !belongs_to_another_namespace(message) {
            let from_interceptor = message.topic == self.events_topic;
            let decoded = if from_interceptor {
                self.decoder.decode_unmapped(message, &mut self.decoded)
            } else {
                self.decoder.decode(message, &mut self.decoded)
            };
            self.decoded.iter_mut().for_each(|event| event.from_interceptor = from_interceptor);
            decoded?;
        }
        Ok(())
    }
}

/// Whether this is a command or status of another faultdeck namespace on the same bus. Those are
/// not agent traffic.
fn belongs_to_another_namespace(message: &Message) -> bool {
    match message.topic.rsplit_once('.') {
        Some((_, "control")) => matches!(wire::decode_command(message.body()), Ok(Some(_))),
        Some((_, "status")) => matches!(wire::decode_status(message.body()), Ok(Some(_))),
        _ => false,
    }
}
