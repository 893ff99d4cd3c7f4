//! Puts events back in time order before the detectors see them.
//!
//! An event is held for a while after it arrives and then leaves together with everything that
//! is earlier. So any order of arrival within that while gives the same order here.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::table::key_of;
use crate::model::{Event, Timestamp};

/// A backlog comes one partition's batch after another, so it needs a longer wait.
const BACKLOG_LATENESS: Duration = Duration::from_secs(2);
/// A file has no arrival times: there, this budget alone bounds the wait.
const BUDGET_BYTES: usize = 48 << 20;

/// Time first; then the broker's time and the arrival, for senders whose clocks are coarse.
type Rank = (Timestamp, Option<Timestamp>, u64);

struct Held {
    event: Option<Arc<Event>>,
    arrived: Option<Timestamp>,
    conversation: Option<u64>,
    stale: bool,
    bytes: usize,
}

pub struct Sequencer {
    lateness: Duration,
    /// In order of arrival. A slot is emptied when its event leaves ahead of its turn.
    held: VecDeque<Held>,
    first_arrival: u64,
    /// Most events come in order, and need no heap.
    in_order: VecDeque<Rank>,
    out_of_order: BinaryHeap<Reverse<Rank>>,
    /// The latest rank and the number of held events of each conversation.
    conversations: HashMap<u64, (Timestamp, usize)>,
    previous_time: Timestamp,
    bytes: usize,
}

impl Sequencer {
    pub fn new(lateness: Duration) -> Self {
        Self {
            lateness,
            held: VecDeque::new(),
            first_arrival: 0,
            in_order: VecDeque::new(),
            out_of_order: BinaryHeap::new(),
            conversations: HashMap::default(),
            previous_time: Timestamp::default(),
            bytes: 0,
        }
    }

    pub fn push(&mut self, mut shared: Arc<Event>, arrived: Option<Timestamp>) {
        let event = Arc::make_mut(&mut shared);
        event.arrival = self.first_arrival + self.held.len() as u64;
        event.time = event.ts.or(event.message.time).or(arrived);
        let mut time = event.time.unwrap_or(self.previous_time);
        let conversation = event.conversation.as_ref().map(|name| key_of(&[name]));
        if let Some(key) = conversation {
            let entry = self.conversations.entry(key).or_insert((time, 0));
            // An event without a time keeps its place behind its conversation's previous one.
            time = event.time.unwrap_or(entry.0);
            *entry = (time, entry.1 + 1);
        }
        self.previous_time = time;
        let rank = (time, event.message.time, event.arrival);
        let stale = arrived.is_some_and(|arrived| arrived.since(time) > BACKLOG_LATENESS);
        let bytes = event.size();
        self.bytes += bytes;
        if self.in_order.back().is_none_or(|last| *last < rank) {
            self.in_order.push_back(rank);
        } else {
            self.out_of_order.push(Reverse(rank));
        }
        self.held.push_back(Held { event: Some(shared), conversation, arrived, stale, bytes });
    }

    /// The next event whose wait is over, and when it arrived.
    pub fn pop(
        &mut self,
        now: Option<Timestamp>,
        behind: bool,
    ) -> Option<(Arc<Event>, Option<Timestamp>)> {
        let oldest = self.held.front()?;
        let wait = if behind || oldest.stale { BACKLOG_LATENESS } else { Duration::ZERO };
        let due =
            oldest.arrived.zip(now).is_some_and(|(at, now)| now >= at + wait.max(self.lateness));
        if due || self.bytes > BUDGET_BYTES { self.pop_early() } else { None }
    }

    /// The earliest event, whether or not its wait is over.
    pub fn pop_early(&mut self) -> Option<(Arc<Event>, Option<Timestamp>)> {
        let other = self.out_of_order.peek();
        let next = self.in_order.pop_front_if(|rank| other.is_none_or(|other| *rank < other.0));
        let rank = next.or_else(|| Some(self.out_of_order.pop()?.0))?;
        let held = self.held.get_mut((rank.2 - self.first_arrival) as usize)?;
        let (event, conversation, arrived) = (held.event.take()?, held.conversation, held.arrived);
        // An emptied slot stays charged until it leaves the queue. Otherwise an event from the
        // far future would sit at the front for ever while slots pile up behind it.
        while let Some(slot) = self.held.pop_front_if(|slot| slot.event.is_none()) {
            self.bytes -= slot.bytes;
            self.first_arrival += 1;
        }
        if let Some(key) = conversation
            && let Some(entry) = self.conversations.get_mut(&key)
        {
            entry.1 -= 1;
            if entry.1 == 0 {
                self.conversations.remove(&key);
            }
        }
        Some((event, arrived))
    }

    /// When the event that has waited longest arrived.
    pub fn waiting_since(&self) -> Option<Timestamp> {
        self.held.front()?.arrived
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(id: &str, conversation: &str, millis: Option<i64>) -> Arc<Event> {
        Arc::new(Event {
            id: Some(id.into()),
            conversation: Some(conversation.into()),
            ts: millis.map(Timestamp::from_millis),
            ..Event::default()
        })
    }

    fn due(sequencer: &mut Sequencer, millis: i64, behind: bool) -> String {
        std::iter::from_fn(|| sequencer.pop(Some(Timestamp::from_millis(millis)), behind))
            .map(|(event, _)| event.name().to_string())
            .collect()
    }

    #[test]
    fn a_late_event_within_the_lateness_takes_its_place() {
        let mut sequencer = Sequencer::new(Duration::from_millis(50));
        sequencer.push(event("b", "c", Some(1010)), Some(Timestamp::from_millis(1020)));
        assert_eq!(due(&mut sequencer, 1060, false), "");
        sequencer.push(event("a", "c", Some(1000)), Some(Timestamp::from_millis(1060)));
        assert_eq!(due(&mut sequencer, 1070, true), "");
        assert_eq!(due(&mut sequencer, 1070, false), "ab");
    }

    #[test]
    fn an_event_from_the_far_future_leaves_on_time() {
        let mut sequencer = Sequencer::new(Duration::from_millis(50));
        sequencer.push(event("z", "c", Some(9_000_000)), Some(Timestamp::from_millis(1000)));
        assert_eq!(due(&mut sequencer, 1050, false), "z");
    }

    #[test]
    fn events_without_times_keep_their_place_in_their_conversation() {
        let mut sequencer = Sequencer::new(Duration::ZERO);
        for (id, conversation, millis) in
            [("a", "c", Some(500)), ("x", "d", Some(100)), ("b", "c", None), ("c", "c", Some(600))]
        {
            sequencer.push(event(id, conversation, millis), None);
        }
        let order: String = std::iter::from_fn(|| sequencer.pop_early())
            .map(|(e, _)| e.name().to_string())
            .collect();
        assert_eq!(order, "xabc");
        assert!(sequencer.conversations.is_empty() && sequencer.bytes == 0);
    }
}
