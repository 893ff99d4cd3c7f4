//! Moves an agent's data on the board to a new name, when a sidecar has found a better name for it.

use std::sync::Arc;

use super::Board;
use crate::model::Event;

impl Board {
    /// Does nothing if the old name also belongs to a process that publishes on the bus, or if
    /// another sidecar already uses the new name.
    pub(super) fn follow_renaming(&mut self, event: &Event) {
        let Some(was) = event.former_name() else { return };
        let name = &event.agent;
        if self.agents.contains_key(name) || self.agents.get(&was).is_some_and(|it| it.is_on_bus) {
            return;
        }
        let Some(lane) = self.agents.remove(&was) else { return };
        self.agents.insert(name.clone(), lane);
        for sender in self.agents.values_mut().filter(|it| it.recipients.contains_key(&was)) {
            let edges = &mut Arc::make_mut(sender).recipients;
            let edge = edges.remove(&was);
            edges.extend(edge.map(|edge| (name.clone(), edge)));
        }
        let mentions = |it: &&mut Arc<Event>| it.agent == was || it.to.as_ref() == Some(&was);
        for earlier in self.recent.iter_mut().filter(mentions).map(Arc::make_mut) {
            let parties = std::iter::once(&mut earlier.agent).chain(&mut earlier.to);
            parties.filter(|party| **party == was).for_each(|party| party.clone_from(name));
        }
    }
}
