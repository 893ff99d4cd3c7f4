//! Looks up the schemas that a tap's messages need, and inserts them as entries before those
//! messages.
//!
//! Each lookup's result thus becomes part of the input. A recording stores it, so a replay can
//! decode exactly the messages that the live run could.

use indexmap::IndexSet;

use crate::decode::schema::{Lookup, Schemas, is_plain_json, keys_needed};
use crate::model::{Entry, SchemaKey, SchemaOutcome};
use crate::registry::{Catalog, Patience};

pub struct SchemaSupply {
    catalog: Catalog,
    pub known: Schemas,
    /// The latest schema that was unavailable, with a message for the user.
    problem: Option<(SchemaKey, String)>,
}

impl SchemaSupply {
    pub fn new(catalog: Catalog) -> Self {
        Self {
            catalog: catalog.with_patience(Patience::Tap),
            known: Schemas::default(),
            problem: None,
        }
    }

    pub fn problem(&self) -> Option<String> {
        self.problem.as_ref().map(|(_, problem)| problem.clone())
    }

    fn lacking(&self, entries: &[Entry]) -> IndexSet<SchemaKey> {
        let mut lacking = IndexSet::new();
        for entry in if self.catalog.is_empty() { &[] } else { entries } {
            if let Entry::Message(message) = entry
                && !is_plain_json(message)
            {
                let topic_has_schema = self.catalog.of_topic(&message.topic).is_some();
                let needed = keys_needed(message, topic_has_schema).into_iter();
                lacking.extend(needed.filter(|key| !self.known.has(key)));
            }
        }
        lacking
    }

    /// Starts to fetch all the schemas that `entries` need. Returns whether [`Self::add_to`] would
    /// have to wait.
    pub fn prefetch(&self, entries: &[Entry]) -> bool {
        self.lacking(entries).iter().filter(|key| self.catalog.prefetch(key)).count() > 0
    }

    pub fn add_to(&mut self, entries: &mut Vec<Entry>) {
        let mut notices = Vec::new();
        for key in self.lacking(entries) {
            let answer = self.catalog.find(&key);
            let Some(notice) = answer.and_then(|it| self.known.insert(key.clone(), it)) else {
                continue;
            };
            if let SchemaOutcome::Missing(reason) = &notice.outcome {
                self.problem = Some((key.clone(), format!("{key} is unavailable: {reason}")));
            } else {
                self.problem.take_if(|(missing, _)| *missing == key);
            }
            notices.push(Entry::Schema(Box::new(notice)));
        }
        entries.splice(..0, notices);
    }
}
