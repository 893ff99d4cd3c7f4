//! The earlier state, such as armed faults and schemas, that opens a recording which starts in the
//! middle of a session.

use std::collections::VecDeque;

use indexmap::IndexMap;

use crate::model::{Entry, Namespace, SchemaKey};

const MAX_COMMANDS: usize = 2000;

#[derive(Clone)]
pub struct Prologue {
    control_topic: String,
    /// Control messages and `Unread` entries, which show the armed faults and the blocked topics.
    commands: VecDeque<Entry>,
    schemas: IndexMap<SchemaKey, Entry>,
    is_behind: bool,
}

impl Prologue {
    pub fn new(namespace: &Namespace) -> Self {
        let (commands, schemas) = Default::default();
        Self { control_topic: namespace.control(), commands, schemas, is_behind: false }
    }

    pub fn note(&mut self, entry: &Entry) {
        match entry {
            Entry::Message(message) if message.topic != self.control_topic => {}
            Entry::Message(_) | Entry::Unread(_) => {
                self.commands.push_back(entry.clone());
                self.commands.drain(..self.commands.len().saturating_sub(MAX_COMMANDS));
            }
            Entry::Schema(notice) => drop(self.schemas.insert(notice.key.clone(), entry.clone())),
            Entry::Tick { behind } => self.is_behind = *behind,
            _ => {}
        }
    }

    /// The entries that open the recording. As in a live session, the control topic's history comes
    /// first, as a backlog.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let tick = |behind| std::iter::once(Entry::Tick { behind });
        let earlier = self.schemas.values().chain(&self.commands).cloned();
        tick(true).chain(earlier).chain(tick(self.is_behind))
    }
}
