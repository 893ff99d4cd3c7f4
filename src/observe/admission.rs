//! Feeds events into the sequencer. Spans first wait in `Traces` for the rest of their trace.

use super::Observer;
use super::axis::Axis;
use super::digest::Digested;
use super::traces::Ready;
use crate::model::{Event, Timestamp};

impl Observer {
    pub fn handle_event(&mut self, digested: Box<Digested>) {
        if digested.ticket.from_interceptor {
            self.traces.note_intercepted(&digested.event);
        }
        self.admit(digested, self.arrived);
    }

    /// Handles all the spans of one message.
    pub fn handle_spans(&mut self, batch: Vec<Event>) {
        let ready = self.traces.add(batch, self.arrived);
        self.admit_spans(ready);
    }

    pub(super) fn admit_spans(&mut self, ready: Vec<Ready>) {
        for (event, arrived) in ready {
            self.admit(Digested::new(event).into(), arrived);
        }
    }

    #[inline]
    fn admit(&mut self, mut digested: Box<Digested>, arrived: Option<Timestamp>) {
        if self.is_closed() {
            return;
        }
        if let Some(arrived) = arrived {
            let Digested { event, ticket, .. } = &mut *digested;
            let is_late = self.is_from_backlog(event, self.axis.now());
            ticket.is_late = is_late;
            ticket.seen =
                Axis::on_arrival(ticket.broker_time.or(ticket.own_time), arrived, is_late);
        }
        if digested.ticket.has_ties {
            self.study(&digested.event, &digested.digest.keys);
        }
        self.sequencer.push(digested, arrived);
    }

    pub(super) fn release_all(&mut self) {
        let waiting = self.traces.drain();
        self.admit_spans(waiting);
        self.empty_sequencer();
    }

    pub(super) fn empty_sequencer(&mut self) {
        while let Some((event, arrived)) = self.sequencer.pop_early() {
            self.observe(event, arrived);
        }
    }
}
