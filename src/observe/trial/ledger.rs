//! Accounts for each addressed event: handled, dead-lettered, in flight or lost.

use std::borrow::Cow;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use crate::model::{Deliveries, Event, Missing, Receipt, Timestamp};
use crate::observe::conclusion::LEAST_PATIENCE;
use crate::observe::links::Link;
use crate::observe::memory::{Memory, Share};
use crate::observe::proof::Excuses;
use crate::observe::table::{Table, key_of};

const MAX_OPEN: usize = 200_000;
const MAX_OPEN_PER_THREAD: usize = 255;
const MAX_NAMES: usize = 20_000;
const MISSING_LISTED: usize = 20;

/// Evidence that an event reached its recipient. If there are several, the later variant wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Receipt,
    Answer,
    DeadLetter,
}

/// An addressed event that has no `Sign` yet.
struct Delivery {
    missing: Missing,
    entry: SentEvent,
    thread: Option<u64>,
    /// It expects an answer. A reply does not, because it may end the conversation.
    asks: bool,
    arrival: u64,
    /// When it was sent, or its recipient last worked on its conversation.
    touched: Timestamp,
}

#[derive(Clone, Copy)]
struct SentEvent {
    to: u64,
    route: u64,
    sent: Timestamp,
    /// False for events sent in the cooldown, which are used only to see how far a recipient has
    /// got.
    counts: bool,
}

#[derive(Default)]
struct Recipient {
    handled_up_to: Timestamp,
    gives_receipts: bool,
    slowest_when_steady: Duration,
}

/// The key of an addressed event's recipient and type.
pub fn route_of(event: &Event) -> Option<u64> {
    Some(key_of(&[event.to.as_ref()?, event.type_name.as_deref().unwrap_or_default()]))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Lost,
    /// It was overdue before the first fault.
    LostWhenSteady,
    /// It looks lost, but its answer may be in a blind spot.
    Hidden,
    InFlight,
}

/// What the ledger knows of one event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeliveryState {
    /// It was answered, received or dead-lettered.
    Signed,
    /// It has no `Sign` yet, and will count as lost or in flight unless one comes.
    Owed,
    /// Its recipient never gives a `Sign` for such events, so it is assumed to be handled.
    Assumed,
    Unaddressed,
}

/// A message that a fault is known to have kept from its recipient.
pub struct Dropped {
    pub key: u64,
    pub thread: Option<u64>,
    pub sent: Timestamp,
    pub missing: Missing,
}

pub struct Balance<'a> {
    pub sums: Deliveries,
    /// Every event that should have a `Sign` and has none.
    pub missing: Vec<(Cow<'a, Missing>, Fate)>,
    pub waiting_threads: HashSet<u64>,
}

impl Balance<'_> {
    /// Adds the missing events to the sums. Call it once `missing` is complete.
    pub fn close(&mut self) {
        let Self { sums, missing, .. } = self;
        missing.sort_by_key(|(_, fate)| *fate);
        sums.lost = missing.iter().filter(|(_, fate)| *fate < Fate::Hidden).count() as u64;
        sums.in_flight = missing.len() as u64 - sums.lost;
        sums.sent += sums.assumed + missing.len() as u64;
        sums.handled = sums.sent - sums.dead_lettered - sums.lost - sums.in_flight;
        let listed = missing.iter().take(MISSING_LISTED);
        sums.missing = listed
            .map(|(event, fate)| Missing { lost: *fate < Fate::Hidden, ..Missing::clone(event) })
            .collect();
    }
}

pub struct Ledger {
    open: HashMap<u64, Delivery>,
    most_open: usize,
    open_by_thread: HashMap<u64, Vec<u64>>,
    /// The sign of each settled event. A sign can arrive before its event, and has no `SentEvent`
    /// until then.
    signs: Table<(Sign, Option<SentEvent>)>,
    latest_by_thread: Table<u64>,
    recipients: HashMap<u64, Recipient>,
    answered_routes: HashSet<u64>,
    settled: Deliveries,
    pub faults_began: Option<Timestamp>,
    overflowed: u64,
}

impl Ledger {
    pub fn new(memory: Memory) -> Self {
        Self {
            open: HashMap::default(),
            open_by_thread: HashMap::default(),
            most_open: memory.scale(MAX_OPEN),
            signs: Table::new(memory.share(Share::Ledger), |_| 0).keeping_evicted_keys(),
            latest_by_thread: Table::new(memory.share(Share::Ledger), |_| 0),
            recipients: HashMap::default(),
            answered_routes: HashSet::default(),
            settled: Deliveries::default(),
            faults_began: None,
            overflowed: 0,
        }
    }

    pub fn on_receipt(&mut self, receipt: &Receipt, at: Timestamp) {
        for id in &receipt.events {
            self.settle(key_of(&[id]), Sign::Receipt, at);
        }
    }

    pub fn on_event(&mut self, event: &Event, link: &Link, at: Timestamp, counts: bool) {
        let in_thread = link.thread.and_then(|thread| self.open_by_thread.get(&thread));
        let mut answered = Vec::new();
        for key in in_thread.into_iter().flatten() {
            let Some(delivery) = self.open.get_mut(key) else { continue };
            if !event.is_by(&delivery.missing.to) {
                continue;
            }
            if event.from_interceptor {
                delivery.touched = at;
            } else if event.parent_id.is_none()
                // An agent that gathers events from several senders can name only one as the
                // parent.
                || event.answers.as_ref().is_some_and(|from| *from != delivery.missing.from)
            {
                answered.push(*key);
            }
        }
        if event.from_interceptor {
            return;
        }
        let (key, parent) = (key_of(&[&event.name()]), event.parent_id.as_ref());
        let parent = parent.map(|id| key_of(&[id]));
        let is_known = self.open.contains_key(&key)
            || self.signs.get(key).is_some_and(|(_, entry)| entry.is_some());
        if link.is_dead_letter {
            // Find the event that failed: the dead letter is that event forwarded, or names it as
            // its parent, or follows it in the thread.
            let latest = link.thread.and_then(|thread| self.latest_by_thread.get(thread).copied());
            if let Some(dead) = is_known.then_some(key).or(parent).or(latest) {
                self.settle(dead, Sign::DeadLetter, at);
            }
        } else if !is_known {
            self.signs.note_absence(key);
            for key in answered.into_iter().chain(parent) {
                self.settle(key, Sign::Answer, at);
            }
            self.add(key, event, link, at, counts);
        }
    }

    fn add(&mut self, key: u64, event: &Event, link: &Link, at: Timestamp, counts: bool) {
        let (Some(to), Some(route)) = (&event.to, route_of(event)) else { return };
        let entry = SentEvent { to: key_of(&[to]), route, sent: at, counts };
        if let Some(thread) = link.thread {
            self.latest_by_thread.insert(thread, key);
        }
        if let Some(&(sign, _)) = self.signs.get(key) {
            return self.book(key, entry, None, sign, at);
        }
        if self.open.len() == self.most_open {
            self.overflowed += u64::from(counts);
            return;
        }
        let missing = Missing {
            event: event.name(),
            from: event.agent.clone(),
            to: to.clone(),
            conversation: event.conversation.clone(),
            lost: false,
        };
        let (thread, asks, arrival) = (link.thread, link.awaits.is_some(), event.arrival);
        self.open.insert(key, Delivery { missing, entry, thread, asks, arrival, touched: at });
        if let Some(thread) = thread {
            let keys = self.open_by_thread.entry(thread).or_default();
            // Older events drop off this list, and can then be settled only by a `parent_id` or a
            // receipt.
            keys.drain(..keys.len().saturating_sub(MAX_OPEN_PER_THREAD));
            keys.push(key);
        }
    }

    fn settle(&mut self, key: u64, sign: Sign, at: Timestamp) {
        if let Some(delivery) = self.open.remove(&key) {
            if let Some(thread) = delivery.thread
                && let Some(keys) = self.open_by_thread.get_mut(&thread)
            {
                keys.retain(|other| *other != key);
                if keys.is_empty() {
                    self.open_by_thread.remove(&thread);
                }
            }
            return self.book(key, delivery.entry, None, sign, at);
        }
        match self.signs.get(key).copied() {
            Some((earlier, Some(entry))) => self.book(key, entry, Some(earlier), sign, at),
            Some((earlier, None)) => drop(self.signs.insert(key, (earlier.max(sign), None))),
            None => drop(self.signs.insert(key, (sign, None))),
        }
    }

    fn book(
        &mut self,
        key: u64,
        entry: SentEvent,
        earlier: Option<Sign>,
        sign: Sign,
        at: Timestamp,
    ) {
        let strongest = earlier.map_or(sign, |earlier| earlier.max(sign));
        self.signs.insert(key, (strongest, Some(entry)));
        if entry.counts {
            let is_dead = |sign| u64::from(sign == Sign::DeadLetter);
            self.settled.sent += u64::from(earlier.is_none());
            self.settled.dead_lettered += is_dead(strongest) - earlier.map_or(0, is_dead);
        }
        if sign == Sign::Answer && self.answered_routes.len() < MAX_NAMES {
            self.answered_routes.insert(entry.route);
        }
        if self.recipients.len() < MAX_NAMES || self.recipients.contains_key(&entry.to) {
            let recipient = self.recipients.entry(entry.to).or_default();
            recipient.handled_up_to = recipient.handled_up_to.max(entry.sent);
            recipient.gives_receipts |= sign == Sign::Receipt;
            if self.faults_began.is_none() {
                recipient.slowest_when_steady =
                    recipient.slowest_when_steady.max(at.since(entry.sent));
            }
        }
    }

    pub fn is_ever_answered(&self, route: u64) -> bool {
        self.answered_routes.contains(&route)
    }

    pub fn has_receipt(&self, key: u64) -> bool {
        self.signs.get(key).is_some_and(|(sign, _)| *sign == Sign::Receipt)
    }

    /// Whether the recipient of `event` sends receipts for the events that reach it.
    pub fn expects_receipt_for(&self, event: &Event) -> bool {
        let recipient = event.to.as_ref().and_then(|to| self.recipients.get(&key_of(&[to])));
        recipient.is_some_and(|recipient| recipient.gives_receipts)
    }

    pub fn evicted(&self) -> u64 {
        self.overflowed + self.signs.evicted() + self.latest_by_thread.evicted()
    }

    /// How many events it had no room to track, or may have mistaken for new after an eviction.
    pub fn missed(&self) -> u64 {
        self.overflowed + self.signs.missed()
    }

    fn owes_a_sign(&self, delivery: &Delivery, is_sink: impl Fn(&str) -> bool) -> bool {
        let recipient = self.recipients.get(&delivery.entry.to);
        let gives_signs = recipient.is_some_and(|recipient| recipient.gives_receipts)
            || (delivery.asks && self.is_ever_answered(delivery.entry.route));
        gives_signs && !is_sink(&delivery.missing.to)
    }

    pub fn account(&self, key: u64, is_sink: impl Fn(&str) -> bool) -> DeliveryState {
        match (self.open.get(&key), self.signs.get(key)) {
            (Some(delivery), _) if self.owes_a_sign(delivery, is_sink) => DeliveryState::Owed,
            (Some(_), _) => DeliveryState::Assumed,
            // An answer alone does not show that the event was addressed: anyone may answer an
            // unaddressed one.
            (None, None | Some((Sign::Answer, None))) => DeliveryState::Unaddressed,
            (None, Some(_)) => DeliveryState::Signed,
        }
    }

    /// Sums up the deliveries. `cooldown` is the start and end of the cooldown if it ran in full.
    /// Without that, no event counts as lost.
    pub fn balance<'a>(
        &'a self,
        cooldown: Option<(Timestamp, Timestamp)>,
        dropped: &'a [Dropped],
        excuses: &Excuses,
        is_sink: impl Fn(&str) -> bool,
    ) -> Balance<'a> {
        let (mut sums, mut threads, mut missing) =
            (self.settled.clone(), HashSet::default(), Vec::new());
        let dropped = if cooldown.is_some() { dropped } else { &[] };
        let dropped_keys: HashSet<u64> = dropped.iter().map(|it| it.key).collect();
        for (_, delivery) in self.open.iter().filter(|(key, _)| !dropped_keys.contains(key)) {
            let entry = delivery.entry;
            if !self.owes_a_sign(delivery, &is_sink) {
                sums.assumed += u64::from(entry.counts);
                continue;
            }
            threads.extend(delivery.thread);
            if entry.counts {
                let fate = self.fate(delivery, cooldown).unwrap_or(Fate::InFlight);
                missing.push((fate, (entry.sent, delivery.arrival), &delivery.missing));
            }
        }
        threads.extend(dropped.iter().filter_map(|it| it.thread));
        missing.extend(dropped.iter().map(|it| (Fate::Lost, (it.sent, 0), &it.missing)));

        let end = cooldown.map_or(Timestamp::default(), |(_, end)| end);
        let mut excuses_left = excuses.count;
        missing.sort_by_key(|&(_, order, _)| order);
        for (fate, (sent, _), _) in missing.iter_mut().filter(|(fate, ..)| *fate != Fate::InFlight)
        {
            if excuses.cover(*sent, end) {
                *fate = Fate::Hidden;
            } else if excuses_left > 0 {
                (*fate, excuses_left) = (Fate::Hidden, excuses_left - 1);
            }
        }
        let missing = missing.into_iter().map(|(fate, _, it)| (Cow::Borrowed(it), fate)).collect();
        Balance { sums, missing, waiting_threads: threads }
    }

    fn fate(&self, delivery: &Delivery, cooldown: Option<(Timestamp, Timestamp)>) -> Option<Fate> {
        let ((start, end), recipient) = (cooldown?, self.recipients.get(&delivery.entry.to)?);
        let due = delivery.touched + LEAST_PATIENCE.max(recipient.slowest_when_steady * 2);
        let passed_over = recipient.handled_up_to > delivery.entry.sent;
        let fate = if due < self.faults_began? { Fate::LostWhenSteady } else { Fate::Lost };
        (passed_over && delivery.touched <= start && due <= end).then_some(fate)
    }
}
