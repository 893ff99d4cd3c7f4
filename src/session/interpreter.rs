//! The first half of the pipeline: what each record means. It shares nothing with the observer,
//! so the two can run on different threads.

use std::sync::Arc;

use crate::control::wire;
use crate::decode::Decoder;
use crate::model::{
    Command, Entry, Event, Message, Namespace, Record, Status, Timestamp, Unreadable,
};

/// Each record gives an `Arrival`, and then any number of the others.
pub enum Meaning {
    Arrival(Option<Timestamp>),
    Event(Arc<Event>),
    /// With the broker's time for it.
    Command(Command, Option<Timestamp>),
    Status(Box<Status>, Option<Timestamp>),
    Unreadable(Box<Unreadable>),
    /// A message on one of faultdeck's own topics that is no command and no status.
    Garbled(Box<Unreadable>),
    /// Any entry but a message.
    Other(Box<Entry>),
}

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

    pub fn read(&mut self, record: Record, mut take: impl FnMut(Meaning)) {
        take(Meaning::Arrival(record.at));
        let Entry::Message(message) = record.entry else {
            return take(Meaning::Other(Box::new(record.entry)));
        };
        let message = Arc::new(message);
        let mut is_salvaged = false;
        let read = self.read_message(&message, &mut |meaning| {
            is_salvaged |= matches!(&meaning, Meaning::Event(event) if event.is_salvaged);
            take(meaning);
        });
        if let Err(reason) = read {
            let (topic, place) = (Some(message.topic.clone()), message.place());
            let is_own = message.topic == self.control_topic || message.topic == self.status_topic;
            let meaning = if is_own { Meaning::Garbled } else { Meaning::Unreadable };
            let has_json = std::str::from_utf8(message.body())
                .is_ok_and(|text| text.contains("{\"") || text.starts_with('{'));
            take(meaning(Box::new(Unreadable { topic, place, reason, is_salvaged, has_json })));
        }
    }

    fn read_message(
        &mut self,
        message: &Arc<Message>,
        take: &mut impl FnMut(Meaning),
    ) -> Result<(), String> {
        if message.topic == self.control_topic {
            if let Some(command) = wire::decode_command(message.body())? {
                take(Meaning::Command(command, message.time));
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
            for mut event in self.decoded.drain(..) {
                event.from_interceptor = from_interceptor;
                take(Meaning::Event(Arc::new(event)));
            }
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
