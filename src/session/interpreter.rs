//! The first half of the pipeline: what each record means. It shares nothing with the observer,
//! and nothing between records, so any number of threads can run it.

use std::sync::Arc;

use crate::control::wire;
use crate::decode::Decoder;
use crate::model::{
    Command, Entry, Event, Message, Namespace, Record, Status, Timestamp, Unreadable,
};
use crate::observe::Digested;

/// Each record gives an `Arrival`, and then any number of the others.
pub enum Meaning {
    Arrival(Option<Timestamp>),
    Event(Box<Digested>),
    /// The events of a message that has spans.
    Spans(Vec<Digested>),
    /// With the broker's time for it.
    Command(Box<Command>, Option<Timestamp>),
    Status(Box<Status>, Option<Timestamp>),
    Unreadable(Box<Unreadable>),
    /// A message on one of faultdeck's own topics that is no command and no status.
    Garbled(Box<Unreadable>),
    /// Any entry but a message.
    Other(Box<Entry>),
}

/// Another core may have made them, so each event is asked for a little before its turn.
pub fn fetching_ahead(meanings: Vec<Meaning>) -> impl Iterator<Item = Meaning> {
    let mut meanings = meanings.into_iter();
    std::iter::from_fn(move || {
        if let Some(Meaning::Event(far)) = meanings.as_slice().get(8) {
            far.prefetch();
        }
        if let Some(Meaning::Event(near)) = meanings.as_slice().get(4) {
            near.prefetch_message();
        }
        meanings.next()
    })
}

#[derive(Clone)]
pub struct Interpreter {
    pub decoder: Decoder,
    control_topic: String,
    status_topic: String,
    events_topic: String,
    decoded: Vec<Event>,
}

impl Interpreter {
    pub fn new(decoder: Decoder, namespace: &Namespace) -> Self {
        Self {
            decoder,
            control_topic: namespace.control(),
            status_topic: namespace.status(),
            events_topic: namespace.events(),
            decoded: Vec::new(),
        }
    }

    /// What the records mean, and the copy of the decoder that read them, with its warnings.
    pub fn read_all(&self, records: impl Iterator<Item = Record>) -> (Vec<Meaning>, Decoder) {
        let mut copy = self.clone();
        let mut meanings = Vec::with_capacity(2 * records.size_hint().1.unwrap_or(0));
        records.for_each(|record| copy.read(record, |meaning| meanings.push(meaning)));
        (meanings, copy.decoder)
    }

    pub fn read(&mut self, record: Record, mut take: impl FnMut(Meaning)) {
        take(Meaning::Arrival(record.at));
        let Entry::Message(message) = record.entry else {
            return take(Meaning::Other(Box::new(record.entry)));
        };
        let message = Arc::new(message);
        let read = self.read_message(&message, &mut take);
        let is_salvaged = self.decoded.iter().any(|event| event.is_salvaged);
        let has_spans = self.decoded.iter().any(|event| event.lineage.is_some());
        let events = self.decoded.drain(..).map(Digested::new);
        if has_spans {
            take(Meaning::Spans(events.collect()));
        } else {
            events.map(|event| Meaning::Event(event.into())).for_each(&mut take);
        }
        if let Err(reason) = read {
            let (topic, place) = (Some(message.topic.clone()), message.place());
            let is_own = message.topic == self.control_topic || message.topic == self.status_topic;
            let meaning = if is_own { Meaning::Garbled } else { Meaning::Unreadable };
            let has_json = std::str::from_utf8(message.body())
                .is_ok_and(|text| text.contains("{\"") || text.starts_with('{'));
            take(meaning(Box::new(Unreadable { topic, place, reason, is_salvaged, has_json })));
        }
    }

    /// Leaves its events in `decoded`.
    fn read_message(
        &mut self,
        message: &Arc<Message>,
        take: &mut impl FnMut(Meaning),
    ) -> Result<(), String> {
        if message.topic == self.control_topic {
            if let Some(command) = wire::decode_command(message.body())? {
                take(Meaning::Command(Box::new(command), message.time));
            }
        } else if message.topic == self.status_topic {
            if let Some(status) = wire::decode_status(message.body())? {
                take(Meaning::Status(Box::new(status), message.time));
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

/// Another team's control plane on the same bus is not the agents' traffic.
fn belongs_to_another_namespace(message: &Message) -> bool {
    match message.topic.rsplit_once('.') {
        Some((_, "control")) => matches!(wire::decode_command(message.body()), Ok(Some(_))),
        Some((_, "status")) => matches!(wire::decode_status(message.body()), Ok(Some(_))),
        _ => false,
    }
}
