//! Examines the work that the faults put at risk: what is proven lost, and where a loss would go
//! unnoticed.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::conversations::Conversations;
use super::ledger::{DeliveryState, Dropped, Ledger};
use super::site::{HitRow, Site};
use super::trace::{NameId, Row, Sort, Stream, Trace};
use crate::model::{
    BlindSpot, Cause, FaultKind, FindingKind, Missing, Point, Subjects, Text, Timestamp,
};
use crate::observe::Settings;
use crate::observe::conclusion::LEAST_PATIENCE;
use crate::observe::look::OF_SINGLE_FIELDS;

/// It takes this many events in the warm-up to conclude what is normal for a stream.
const EVENTS_TO_KNOW_A_STREAM: u64 = 3;

#[derive(Default)]
pub struct Risks {
    /// The messages that a `drop` fault kept from their recipient, and that were never resent or
    /// otherwise handled.
    pub dropped: Vec<Dropped>,
    /// Each blind spot comes with the agents whose expectations it affects. An empty list means
    /// all.
    pub blind_spots: Vec<(BlindSpot, Vec<Text>)>,
    /// By sender, how many messages at risk were seen to be handled although no detector checked
    /// them.
    pub accounted_for: BTreeMap<Text, u64>,
}

/// What the events of one stream were like in the warm-up.
struct Habit {
    events: u64,
    opened: u64,
    followed: u64,
    always_read: Subjects,
}

pub struct Risk<'a> {
    trace: &'a Trace,
    ledger: &'a Ledger,
    conversations: &'a Conversations,
    settings: &'a Settings,
    cooldown: Timestamp,
    /// For each row, the next row of the same thread that is on the bus.
    next: Vec<Option<usize>>,
    habits: HashMap<Stream, Habit>,
    /// The rows whose fate is unknown, each with the faulted agent that consumed it, if any.
    assumed: BTreeMap<usize, Option<Text>>,
    accounted_for: HashSet<usize>,
    could_lose_work: bool,
    found: Risks,
}

impl<'a> Risk<'a> {
    /// `faults` and `cooldown` are when those phases began.
    pub fn new(
        trace: &'a Trace,
        ledger: &'a Ledger,
        conversations: &'a Conversations,
        settings: &'a Settings,
        [faults, cooldown]: [Timestamp; 2],
    ) -> Self {
        let mut later = HashMap::default();
        let mut next = vec![None; trace.rows.len()];
        for (index, row) in trace.rows.iter().enumerate().rev().filter(|(_, row)| row.is_on_bus()) {
            next[index] = row.thread.and_then(|thread| later.insert(thread, index));
        }
        let mut habits = HashMap::<Stream, Habit>::default();
        let steady = |row: &Row| row.sort == Sort::Turn && row.at + LEAST_PATIENCE < faults;
        for (row, next) in trace.rows.iter().zip(&next).filter(|(row, _)| steady(row)) {
            let fresh = Habit { events: 0, opened: 0, followed: 0, always_read: Subjects::ALL };
            let habit = habits.entry(row.stream()).or_insert(fresh);
            habit.events += 1;
            habit.opened += u64::from(row.opens);
            habit.followed += u64::from(next.is_some());
            habit.always_read = habit.always_read & row.look.read;
        }
        habits.retain(|_, habit| habit.events >= EVENTS_TO_KNOW_A_STREAM);
        let (assumed, accounted_for, found) = Default::default();
        let could_lose_work = false;
        Self {
            trace,
            ledger,
            conversations,
            settings,
            cooldown,
            next,
            habits,
            assumed,
            accounted_for,
            could_lose_work,
            found,
        }
    }

    fn after(&self, row: usize) -> impl Iterator<Item = (usize, &'a Row)> {
        let indices = std::iter::successors(self.next[row], |index| self.next[*index]);
        indices.map(|index| (index, &self.trace.rows[index]))
    }

    fn account(&self, row: &Row) -> DeliveryState {
        self.ledger.account(row.name, |agent| self.settings.sinks.matches(agent))
    }

    fn note(&mut self, cause: Cause, agent: &Text) {
        self.found.blind_spots.push((BlindSpot::new(cause, 1), vec![agent.clone()]));
    }

    /// Assesses one fault in one agent. Returns the rows that it put at risk and whose fate is
    /// known.
    pub fn weigh(&mut self, site: &Site<'_>) -> Vec<usize> {
        if !site.kind.can_lose_work() {
            return Vec::new();
        }
        self.could_lose_work = true;
        self.find_stripped(site);
        self.find_unseen_starts(site);
        let dropped = self.find_dropped(site);
        let mut known: Vec<_> = dropped.iter().copied().collect();
        for (index, is_input) in self.at_risk(site) {
            if dropped.contains(&index) {
                continue;
            }
            if self.is_fate_known(site, index, is_input) {
                known.push(index);
            } else {
                self.assumed.insert(index, is_input.then(|| site.agent.clone()));
            }
        }
        known.retain(|index| self.trace.rows[*index].in_test);
        self.accounted_for.extend(&known);
        known
    }

    fn is_fate_known(&self, site: &Site<'_>, index: usize, is_input: bool) -> bool {
        let row = &self.trace.rows[index];
        let mut after = self.after(index).map(|(_, later)| later);
        match self.account(row) {
            DeliveryState::Signed | DeliveryState::Owed => true,
            DeliveryState::Assumed if !is_input => {
                after.any(|later| later.sort == Sort::DeadLetter)
            }
            // A later event counts only if there was a warm-up. Without one, nothing would show
            // whether the work was lost a step later.
            DeliveryState::Assumed | DeliveryState::Unaddressed => after.any(|later| {
                let goes_on =
                    later.stream() != row.stream() && (!is_input || site.may_have_sent(later));
                later.sort == Sort::DeadLetter || (goes_on && !self.habits.is_empty())
            }),
        }
    }

    /// The rows that the fault could cause to be lost, each with whether it was an input of the
    /// agent.
    fn at_risk(&mut self, site: &Site<'_>) -> Vec<(usize, bool)> {
        let rows = &self.trace.rows;
        let stops_publishing = matches!(site.kind, FaultKind::Drop | FaultKind::Error);
        let harms_recipient = site.kind.changes_content() || site.kind == FaultKind::Reorder;
        let hit_rows = site.hit_rows.iter().filter(|it| it.is_consumed || harms_recipient);
        let mut at_risk: Vec<_> = hit_rows.map(|it| (it.row, it.is_consumed)).collect();
        if site.has_untraced_hits && site.is_at(Point::Publish) && harms_recipient {
            at_risk.extend(site.outputs().map(|row| (row, false)));
        }
        let fails_inside =
            site.is_at(Point::Consume) || (site.is_at(Point::Publish) && stops_publishing);
        // A crash can also lose anything else that the agent was working on.
        if site.is_in_calls()
            || site.kind == FaultKind::Crash
            || (site.has_untraced_hits && fails_inside)
        {
            let before = at_risk.len();
            at_risk.extend(site.inputs().map(|row| (row, true)));
            if at_risk.len() == before && !site.hit_rows.iter().any(|it| it.is_consumed) {
                let endings_are_named = self.conversations.endings_are_named();
                self.note(
                    Cause::UnknownInput { agent: site.agent.clone(), endings_are_named },
                    site.agent,
                );
            }
        }
        at_risk.retain(|(row, _)| rows[*row].sort == Sort::Turn);
        at_risk
    }

    fn find_dropped(&mut self, site: &Site<'_>) -> HashSet<usize> {
        let rows = &self.trace.rows;
        let hit_rows =
            || site.hit_rows.iter().filter(|it| it.is_consumed && site.kind == FaultKind::Drop);
        let struck: HashSet<usize> = hit_rows().map(|it| it.row).collect();
        let mut deliveries = HashMap::<(&Text, u64), u64>::default();
        hit_rows().for_each(|it| *deliveries.entry((it.name, rows[it.row].name)).or_default() += 1);
        // If a message is alone in its thread, only its key or body can show that it was sent
        // again.
        let likeness = |row: &Row| (row.stream(), row.to, row.key.unwrap_or(row.body));
        let delivered = rows.iter().enumerate().filter(|(index, _)| !struck.contains(index));
        let last_alike: HashMap<_, _> = delivered
            .filter(|(_, row)| row.thread.is_none_or(|it| it == row.name) && !struck.is_empty())
            .map(|(index, row)| (likeness(row), index))
            .collect();
        let is_lost = |hit_row: &&HitRow<'_>| {
            let row = &rows[hit_row.row];
            let makes_up_for_it = |(index, later): (usize, &Row)| {
                let is_sent_again = later.stream() == row.stream() && later.to == row.to;
                later.sort == Sort::DeadLetter
                    || if is_sent_again {
                        !struck.contains(&index)
                    } else {
                        site.may_have_sent(later)
                    }
            };
            row.sort == Sort::Turn
                && hit_row.hits >= deliveries[&(hit_row.name, row.name)]
                && !self.ledger.has_receipt(row.name)
                && !self.after(hit_row.row).any(makes_up_for_it)
                && last_alike.get(&likeness(row)).is_none_or(|last| *last < hit_row.row)
        };
        let lost: Vec<_> = hit_rows().filter(is_lost).collect();
        self.found.dropped.extend(lost.iter().map(|hit_row| {
            let row = &rows[hit_row.row];
            let missing = Missing {
                event: hit_row.name.clone(),
                from: self.trace.name(row.agent).clone(),
                to: site.agent.clone(),
                conversation: row.thread.and_then(|thread| self.conversations.name_of(thread)),
                lost: true,
            };
            Dropped { key: row.name, thread: row.thread, sent: row.at, missing }
        }));
        lost.into_iter().map(|hit_row| hit_row.row).collect()
    }

    /// Records a blind spot where a fault removed a field that a check needs from published events.
    fn find_stripped(&mut self, site: &Site<'_>) {
        if !(site.kind.changes_content() && site.is_at(Point::Publish)) {
            return;
        }
        let mut stripped = BTreeMap::<NameId, (Subjects, u64)>::new();
        for row in site.outputs().map(|index| &self.trace.rows[index]) {
            let usual = self.habits.get(&row.stream()).map_or(Subjects::NONE, |it| it.always_read);
            let missing = (usual & OF_SINGLE_FIELDS) - row.look.read;
            if missing != Subjects::NONE {
                let (subjects, count) = stripped.entry(row.topic).or_default();
                (*subjects, *count) = (*subjects | missing, *count + 1);
            }
        }
        for (topic, (subjects, count)) in stripped {
            let topic = Some(self.trace.name(topic).clone());
            let spot = BlindSpot { topic, ..BlindSpot::new(Cause::Stripped(subjects), count) };
            self.found.blind_spots.push((spot, Vec::new()));
        }
    }

    /// Records a blind spot if the agent starts conversations and the fault may have kept it from
    /// doing so. Such a loss leaves no event.
    fn find_unseen_starts(&mut self, site: &Site<'_>) {
        let rows = &self.trace.rows;
        let stops_publishing = matches!(site.kind, FaultKind::Drop | FaultKind::Error);
        let loses_first_event =
            site.has_untraced_hits && site.is_at(Point::Publish) && stops_publishing;
        let fails_unseen = site.is_in_calls()
            && !matches!(site.kind, FaultKind::Latency | FaultKind::SlowStream)
            && !self.conversations.calls_are_linked;
        let mut opened = HashMap::<Stream, (u64, u64)>::default();
        let is_its_own = |row: &&Row| {
            row.sort == Sort::Turn
                && site.may_come_from_here(row)
                && (loses_first_event || site.is_known_sender_of(row))
        };
        for row in rows.iter().filter(is_its_own) {
            let (events, opening) = opened.entry(row.stream()).or_default();
            (*events, *opening) = (*events + 1, *opening + u64::from(row.opens));
        }
        let is_usual = |stream| self.habits.get(stream).is_none_or(|it| 2 * it.opened > it.events);
        let starts_conversations = opened
            .iter()
            .any(|(stream, (events, opening))| 2 * opening > *events && is_usual(stream));
        let was_never_heard = loses_first_event && opened.is_empty();
        if (loses_first_event || fails_unseen) && (starts_conversations || was_never_heard) {
            self.note(Cause::UnseenStart { agent: site.agent.clone() }, site.agent);
        }
    }

    /// Marks as possibly lost the conversations that stop at a point where those in the warm-up
    /// always continued.
    fn find_dead_ends(&mut self, touched: &HashSet<u64>) {
        let mut passed = HashSet::default();
        for (index, row) in
            self.trace.rows.iter().enumerate().filter(|(_, it)| it.sort == Sort::Turn)
        {
            let Some(thread) = row.thread else { continue };
            let is_repeat = !passed.insert((thread, row.stream()));
            let is_judged = row.in_test && (row.at < self.cooldown || touched.contains(&thread));
            let always_went_on =
                self.habits.get(&row.stream()).is_some_and(|it| it.followed == it.events);
            if is_judged
                && always_went_on
                && !is_repeat
                && self.next[index].is_none()
                && !self.accounted_for.contains(&index)
                && matches!(self.account(row), DeliveryState::Assumed | DeliveryState::Unaddressed)
            {
                self.assumed.entry(index).or_default();
            }
        }
    }

    /// `touched` holds the threads that the faults touched.
    pub fn conclude(mut self, touched: &HashSet<u64>) -> Risks {
        if self.could_lose_work {
            self.find_dead_ends(touched);
        }
        let (trace, endings_are_named) = (self.trace, self.conversations.endings_are_named());
        let mut groups = BTreeMap::<_, u64>::new();
        for (index, agent) in self.assumed {
            let row = &trace.rows[index];
            *groups.entry((row.topic, row.agent, row.to, agent)).or_default() += 1;
        }
        for ((topic, sender, to, agent), count) in groups {
            let to = to.map(|to| trace.name(to).clone());
            let recipient = agent.or(to.clone());
            let is_anyone_s = recipient.is_none();
            let parties = [Some(trace.name(sender).clone()), to, recipient.clone()];
            let spot = BlindSpot::new(Cause::Assumed { recipient, endings_are_named }, count);
            let spot = BlindSpot { topic: Some(trace.name(topic).clone()), ..spot };
            let parties = parties.into_iter().flatten().filter(|_| !is_anyone_s);
            self.found.blind_spots.push((spot, parties.collect()));
        }
        let unfollowed = self.accounted_for.iter().map(|index| &trace.rows[*index]);
        for row in unfollowed.filter(|row| !row.look.checked.contains(FindingKind::LostEvent)) {
            *self.found.accounted_for.entry(trace.name(row.agent).clone()).or_default() += 1;
        }
        self.found
    }
}
