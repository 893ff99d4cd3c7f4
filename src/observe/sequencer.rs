//! Puts events back in time order before the detectors see them.
//!
//! Each event is held for `lateness` after it arrives, and is then released together with all
//! earlier events. So events that arrive out of order by less than `lateness` come out in order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use foldhash::HashMap;

use super::Digested;
use super::memory::{Memory, Share};
use super::prefetch::{QUEUE_AHEAD, prefetch};
use crate::model::Timestamp;

/// A backlog is read in batches, one partition after another, so it needs a longer wait.
const BACKLOG_LATENESS: Duration = Duration::from_secs(2);
/// The sequencer always keeps at least 1/8 of its budget, however much is lent to conversations.
const LEAST_SHARE: usize = 8;

/// The sort key: the event's time, then the broker's time and the arrival number, which break ties
/// when a sender's clock is coarse.
type Rank = (Timestamp, Option<Timestamp>, u64);

struct Held {
    event: Option<Box<Digested>>,
    arrived: Option<Timestamp>,
    stale: bool,
    bytes: usize,
}

pub struct Sequencer {
    lateness: Duration,
    /// The held events in arrival order. An event that is released before older arrivals leaves an
    /// empty slot.
    held: VecDeque<Held>,
    first_arrival: u64,
    /// Most events arrive in time order, and go in this queue to avoid the cost of the heap.
    in_order: VecDeque<Rank>,
    out_of_order: BinaryHeap<Reverse<Rank>>,
    /// The time and arrival number of each conversation's latest event, which may have been
    /// released already. This is `None` until an event without a time arrives.
    conversations: Option<HashMap<u64, (Timestamp, u64)>>,
    previous_time: Timestamp,
    bytes: usize,
    /// The most bytes to hold. A file has no arrival times, so there this is the only limit on how
    /// long an event waits.
    budget: usize,
    /// How many bytes of the budget the conversation records are borrowing.
    pub lent: usize,
}

impl Sequencer {
    pub fn new(lateness: Duration, memory: Memory) -> Self {
        Self {
            lateness,
            held: VecDeque::new(),
            first_arrival: 0,
            in_order: VecDeque::new(),
            out_of_order: BinaryHeap::new(),
            conversations: None,
            previous_time: Timestamp::default(),
            bytes: 0,
            lent: 0,
            budget: memory.share(Share::Sequencer),
        }
    }

    pub fn push(&mut self, mut digested: Box<Digested>, arrived: Option<Timestamp>) {
        let ticket = &mut digested.ticket;
        ticket.arrival = self.first_arrival + self.held.len() as u64;
        let given = ticket.time(arrived);
        let mut time = given.unwrap_or(self.previous_time);
        if let Some(key) =
            ticket.conversation.filter(|_| given.is_none() || self.conversations.is_some())
        {
            let first_held = self.first_arrival;
            let latest = self.latest_by_conversation().entry(key).or_insert((time, 0));
            // An event without a time keeps its place behind its conversation's previous one.
            time = given.unwrap_or(if latest.1 >= first_held { latest.0 } else { time });
            *latest = (time, ticket.arrival);
        }
        self.previous_time = time;
        let rank = (time, ticket.broker_time, ticket.arrival);
        let stale = arrived.is_some_and(|arrived| arrived.since(time) > BACKLOG_LATENESS);
        let bytes = ticket.bytes;
        self.bytes += bytes;
        if self.in_order.back().is_none_or(|last| *last < rank) {
            self.in_order.push_back(rank);
        } else {
            self.out_of_order.push(Reverse(rank));
        }
        self.held.push_back(Held { event: Some(digested), arrived, stale, bytes });
    }

    fn latest_by_conversation(&mut self) -> &mut HashMap<u64, (Timestamp, u64)> {
        let latest = self.conversations.get_or_insert_with(|| {
            let timed = |held: &Held| {
                let ticket = &held.event.as_ref()?.ticket;
                Some((ticket.conversation?, (ticket.time(held.arrived)?, ticket.arrival)))
            };
            self.held.iter().filter_map(timed).collect()
        });
        if latest.len() > 2 * self.held.len() + 1000 {
            latest.retain(|_, (_, arrival)| *arrival >= self.first_arrival);
        }
        latest
    }

    pub fn prefetch(&self) {
        self.in_order.get(QUEUE_AHEAD).inspect(|rank| prefetch(*rank));
        self.held.get(QUEUE_AHEAD).inspect(|held| prefetch(*held));
    }

    /// The event that will probably be released after `ahead` others.
    pub fn upcoming(&self, ahead: usize) -> Option<&Digested> {
        let (_, _, arrival) = self.in_order.get(ahead)?;
        self.held.get((arrival - self.first_arrival) as usize)?.event.as_deref()
    }

    /// The next event whose wait is over, and when it arrived.
    pub fn pop(
        &mut self,
        now: Option<Timestamp>,
        behind: bool,
    ) -> Option<(Box<Digested>, Option<Timestamp>)> {
        let oldest = self.held.front()?;
        let wait = if behind || oldest.stale { BACKLOG_LATENESS } else { Duration::ZERO };
        let due =
            oldest.arrived.zip(now).is_some_and(|(at, now)| now >= at + wait.max(self.lateness));
        let budget = self.budget.saturating_sub(self.lent).max(self.budget / LEAST_SHARE);
        if due || self.bytes > budget { self.pop_early() } else { None }
    }

    /// The earliest event, whether or not its wait is over.
    pub fn pop_early(&mut self) -> Option<(Box<Digested>, Option<Timestamp>)> {
        let other = self.out_of_order.peek();
        let next = self.in_order.pop_front_if(|rank| other.is_none_or(|other| *rank < other.0));
        let rank = next.or_else(|| Some(self.out_of_order.pop()?.0))?;
        let held = self.held.get_mut((rank.2 - self.first_arrival) as usize)?;
        let (event, arrived) = (held.event.take()?, held.arrived);
        // An empty slot counts against the budget until it leaves the queue. Otherwise an event
        // dated far in the future would stay at the front for ever while slots pile up behind it.
        while let Some(slot) = self.held.pop_front_if(|slot| slot.event.is_none()) {
            self.bytes -= slot.bytes;
            self.first_arrival += 1;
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
    use crate::model::Event;

    fn event(id: &str, conversation: &str, millis: Option<i64>) -> Box<Digested> {
        Digested::new(Event {
            id: Some(id.into()),
            conversation: Some(conversation.into()),
            ts: millis.map(Timestamp::from_millis),
            ..Event::default()
        })
        .into()
    }

    fn due(sequencer: &mut Sequencer, millis: i64, behind: bool) -> String {
        std::iter::from_fn(|| sequencer.pop(Some(Timestamp::from_millis(millis)), behind))
            .map(|(it, _)| it.event.name().to_string())
            .collect()
    }

    #[test]
    fn a_late_event_within_the_lateness_takes_its_place() {
        let mut sequencer = Sequencer::new(Duration::from_millis(50), Memory::default());
        sequencer.push(event("b", "c", Some(1010)), Some(Timestamp::from_millis(1020)));
        assert_eq!(due(&mut sequencer, 1060, false), "");
        sequencer.push(event("a", "c", Some(1000)), Some(Timestamp::from_millis(1060)));
        assert_eq!(due(&mut sequencer, 1070, true), "");
        assert_eq!(due(&mut sequencer, 1070, false), "ab");
    }

    #[test]
    fn an_event_from_the_far_future_leaves_on_time() {
        let mut sequencer = Sequencer::new(Duration::from_millis(50), Memory::default());
        sequencer.push(event("z", "c", Some(9_000_000)), Some(Timestamp::from_millis(1000)));
        assert_eq!(due(&mut sequencer, 1050, false), "z");
    }

    #[test]
    fn events_without_times_keep_their_place_in_their_conversation() {
        let mut sequencer = Sequencer::new(Duration::ZERO, Memory::default());
        for (id, conversation, millis) in
            [("a", "c", Some(500)), ("x", "d", Some(100)), ("b", "c", None), ("c", "c", Some(600))]
        {
            sequencer.push(event(id, conversation, millis), None);
        }
        let order: String = std::iter::from_fn(|| sequencer.pop_early())
            .map(|(it, _)| it.event.name().to_string())
            .collect();
        assert_eq!(order, "xabc");
        assert_eq!(sequencer.bytes, 0);
    }
}
