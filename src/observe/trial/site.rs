//! One fault in one agent: the events that it hit, and the later events that those hits touched.

use std::ops::RangeInclusive;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use wildmatch::WildMatch;

use super::trace::{NameId, Row, Sort, Stream, Trace};
use crate::model::agent_name::process_of;
use crate::model::{FaultKind, Point, Text, Timestamp};
use crate::observe::board::FaultRecord;
use crate::observe::table::key_of;

/// An interceptor and the tap learn of a fault's start and end at slightly different times.
const SLACK: Duration = Duration::from_secs(1);

/// A row that a hit named.
pub struct HitRow<'a> {
    pub row: usize,
    pub name: &'a Text,
    /// How many hits named it.
    pub hits: u64,
    /// The message was hit as the agent consumed it, so the copy on the bus is unchanged.
    pub is_consumed: bool,
}

/// How a fault affected a row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Touch {
    None,
    /// The row is in a conversation that the fault touched, but is not downstream of the hit.
    Conversation,
    Event,
}

pub struct Site<'a> {
    trace: &'a Trace,
    pub kind: FaultKind,
    pub agent: &'a Text,
    points: Vec<Point>,
    /// The topics that the fault selects; absent if it selects all.
    topics: Option<HashSet<NameId>>,
    window: RangeInclusive<Timestamp>,
    /// The names that the agent has as a sender. `recipients` has those under which it is
    /// addressed.
    senders: HashSet<NameId>,
    recipients: HashSet<NameId>,
    /// The topics that the agent reads, if its interceptor reports them.
    reads: HashSet<NameId>,
    /// The streams that come right after those topics in a conversation. `None` if that is unknown.
    follows_reads: Option<HashSet<Stream>>,
    pub hit_rows: Vec<HitRow<'a>>,
    /// Some hits had no name, or named nothing that the tap saw.
    pub has_untraced_hits: bool,
    /// The topic and recipient of each message that was hit as the agent consumed it.
    inlets: HashSet<(NameId, Option<NameId>)>,
}

/// The items of `names` that refer to `agent`: the exact name if it is there, and otherwise similar
/// names, such as `payout-service` for `payout`.
fn aliases(trace: &Trace, agent: &str, names: impl Iterator<Item = NameId>) -> HashSet<NameId> {
    let mut names: HashSet<NameId> = names.collect();
    if names.iter().any(|name| trace.name(*name) == agent) {
        names.retain(|name| trace.name(*name) == agent);
    } else {
        let agent = agent.to_lowercase();
        names.retain(|name| {
            let name = trace.name(*name).to_lowercase();
            !name.is_empty() && (name.contains(&agent) || agent.contains(name.as_str()))
        });
    }
    names
}

/// The streams whose events come straight after one on these topics, in some conversation.
fn streams_after(trace: &Trace, topics: &HashSet<NameId>) -> Option<HashSet<Stream>> {
    let (mut latest, mut streams, mut is_linked) = (HashMap::default(), HashSet::default(), false);
    for row in trace.rows.iter().filter(|row| row.is_on_bus() && !topics.is_empty()) {
        let previous = row.ties().filter_map(|tie| latest.insert(tie, row.stream()));
        for (_, topic, _) in previous.filter(|stream| *stream != row.stream()) {
            is_linked = true;
            streams.extend(topics.contains(&topic).then(|| row.stream()));
        }
    }
    is_linked.then_some(streams)
}

impl<'a> Site<'a> {
    /// One site for each agent in which the fault had a hit.
    pub fn all(trace: &'a Trace, record: &'a FaultRecord) -> Vec<Self> {
        let Ok(kind) = record.arm.fault.kind.parse() else { return Vec::new() };
        let mut hits = std::collections::BTreeMap::<&Text, u64>::new();
        for (_, status) in record.answers.values().filter(|(_, status)| status.hits > 0) {
            let sum = hits.entry(&status.agent).or_default();
            *sum = sum.saturating_add(status.hits);
        }
        hits.into_iter().map(|(agent, hits)| Self::new(trace, record, kind, agent, hits)).collect()
    }

    fn new(
        trace: &'a Trace,
        record: &FaultRecord,
        kind: FaultKind,
        agent: &'a Text,
        hits: u64,
    ) -> Self {
        let fault = &record.arm.fault;
        let on_bus = || trace.rows.iter().filter(|row| row.is_on_bus());
        let topics = fault.topic.as_deref().map(WildMatch::new).map(|glob| {
            let topics: HashSet<_> = on_bus().map(|row| row.topic).collect();
            topics.into_iter().filter(|topic| glob.matches(trace.name(*topic))).collect()
        });
        let named_senders = on_bus().filter(|row| !row.is_anonymous()).map(|row| row.agent);
        let reads = trace.reads.get(process_of(agent)).into_iter().flatten();
        let reads =
            reads.filter_map(|topic| Some(trace.names.get_index_of(topic)? as NameId)).collect();
        let mut site = Self {
            follows_reads: streams_after(trace, &reads),
            reads,
            trace,
            kind,
            agent,
            points: fault.points(kind).collect(),
            topics,
            window: record.armed - SLACK..=record.end() + SLACK,
            senders: aliases(trace, process_of(agent), named_senders),
            recipients: aliases(trace, process_of(agent), on_bus().filter_map(|row| row.to)),
            hit_rows: Vec::new(),
            has_untraced_hits: false,
            inlets: HashSet::default(),
        };
        let names = trace.hits.get(&(record.arm.id.clone(), agent.clone()));
        site.has_untraced_hits = site.find_hit_rows(names.map_or(&[], Vec::as_slice)) < hits;
        site
    }

    /// Matches the names of the hits to rows. Returns how many hits were matched.
    fn find_hit_rows(&mut self, names: &'a [Text]) -> u64 {
        let mut named: HashMap<u64, (&Text, u64, bool)> = HashMap::default();
        for name in names {
            named.entry(key_of(&[name])).or_insert((name, 0, false)).1 += 1;
        }
        for (index, row) in self.trace.rows.iter().enumerate() {
            let by_place = named.contains_key(&row.place);
            let found = named.get_mut(if by_place { &row.place } else { &row.name });
            let is_selected = self.topics.as_ref().is_none_or(|it| it.contains(&row.topic));
            let Some((name, hits, is_found)) = found.filter(|_| is_selected) else { continue };
            *is_found = true;
            let is_consumed = row.is_on_bus()
                && self.is_at(Point::Consume)
                && (by_place || !self.is_at(Point::Publish) || !self.senders.contains(&row.agent));
            if is_consumed {
                self.inlets.insert((row.topic, row.to));
            }
            self.hit_rows.push(HitRow { row: index, name, hits: *hits, is_consumed });
        }
        named.values().filter(|(.., is_found)| *is_found).map(|(_, hits, _)| hits).sum()
    }

    pub fn is_at(&self, point: Point) -> bool {
        self.points.contains(&point)
    }

    /// Whether the fault hit model or tool calls, or may have.
    pub fn is_in_calls(&self) -> bool {
        let struck_call = |hit_row: &HitRow<'_>| !self.trace.rows[hit_row.row].is_on_bus();
        (self.is_at(Point::Llm) || self.is_at(Point::Tool))
            && (self.has_untraced_hits || self.hit_rows.iter().any(struck_call))
    }

    /// Whether the agent sent `row`, or may have sent it under an unknown name.
    pub fn may_have_sent(&self, row: &Row) -> bool {
        if !row.is_on_bus() {
            // The first agent in a process has the process's name until a second agent is seen.
            let sender = self.trace.name(row.agent);
            return sender == self.agent || process_of(sender) == self.agent;
        }
        // An agent that is only known to consume may publish nothing, so do not attribute named
        // senders' events to it.
        let may_be_unnamed = (row.is_anonymous() || self.points != [Point::Consume])
            && self.follows_reads.as_ref().is_none_or(|streams| streams.contains(&row.stream()));
        self.senders.contains(&row.agent) || (self.senders.is_empty() && may_be_unnamed)
    }

    /// Whether the bus shows any of the agent's work, besides its calls.
    pub fn is_seen_on_bus(&self) -> bool {
        !self.senders.is_empty() || self.inputs().next().is_some()
    }

    pub fn is_known_sender_of(&self, row: &Row) -> bool {
        self.senders.contains(&row.agent)
    }

    fn in_window(&self) -> impl Iterator<Item = (usize, &'a Row)> {
        self.trace.rows.iter().enumerate().filter(|(_, row)| self.window.contains(&row.at))
    }

    /// The messages that the agent is known to have received while the fault was armed.
    pub fn inputs(&self) -> impl Iterator<Item = usize> {
        let is_input = |row: &Row| {
            let selected = self.topics.as_ref().filter(|_| self.is_at(Point::Consume));
            let is_read = selected.unwrap_or(&self.reads).contains(&row.topic);
            (is_read && (row.to.is_none() || self.recipients.is_empty()))
                || row.to.is_some_and(|to| self.recipients.contains(&to))
                || self.inlets.contains(&(row.topic, row.to))
        };
        let others = self.in_window().filter(|(_, row)| !self.is_known_sender_of(row));
        others
            .filter(move |(_, row)| row.sort == Sort::Turn && is_input(row))
            .map(|(index, _)| index)
    }

    /// What the agent sent while the fault was armed. If the fault selects topics to publish on,
    /// only those count.
    pub fn outputs(&self) -> impl Iterator<Item = usize> {
        self.in_window().filter(|(_, row)| self.may_come_from_here(row)).map(|(index, _)| index)
    }

    pub fn may_come_from_here(&self, row: &Row) -> bool {
        match self.topics.as_ref().filter(|_| self.is_at(Point::Publish)) {
            Some(topics) => {
                topics.contains(&row.topic) && (row.is_anonymous() || self.may_have_sent(row))
            }
            None => self.may_have_sent(row),
        }
    }

    /// How the fault affected each row. `is_linked` is whether any events are linked to each other
    /// at all.
    pub fn touches(&self, is_linked: bool) -> Vec<Touch> {
        let rows = &self.trace.rows;
        let mut seeds: Vec<_> = self.hit_rows.iter().map(|it| (it.row, it.is_consumed)).collect();
        let only_consumes = self.points == [Point::Consume];
        let suspects = |with_outputs: bool| {
            let inputs = self.inputs().filter(|_| self.points != [Point::Publish]);
            let outputs = self.outputs().filter(move |_| with_outputs);
            inputs.map(|row| (row, true)).chain(outputs.map(|row| (row, false)))
        };
        if self.has_untraced_hits {
            seeds.extend(suspects(!only_consumes));
        }
        let mut touches = self.spread(&seeds);
        // Nothing links the hits to the agent's events on the bus, so fall back to matching by
        // time.
        if !rows.iter().zip(&touches).any(|(row, touch)| row.is_on_bus() && *touch == Touch::Event)
        {
            seeds.extend(suspects(!only_consumes || !self.senders.is_empty() || !is_linked));
            touches = self.spread(&seeds);
        }
        if !is_linked && self.is_at(Point::Publish) {
            let later =
                rows.iter().zip(&mut touches).filter(|(row, _)| row.at >= *self.window.start());
            later.for_each(|(_, touch)| *touch = Touch::Event);
        }
        touches
    }

    /// Follows the fault's effect from the `seeds` through their conversations. A seed is a row and
    /// whether the agent consumed it. Events count as touched from the point where the agent works
    /// on a seed.
    fn spread(&self, seeds: &[(usize, bool)]) -> Vec<Touch> {
        let rows = &self.trace.rows;
        let ties_of = |wanted: fn(bool) -> bool| -> HashSet<u64> {
            seeds
                .iter()
                .filter(|(_, it)| wanted(*it))
                .flat_map(|(row, _)| rows[*row].ties())
                .collect()
        };
        let (seeded, sent) = (ties_of(|_| true), ties_of(|is_consumed| !is_consumed));
        let seeds: HashMap<usize, bool> = seeds.iter().copied().collect();
        let (mut in_hand, mut reached) = (HashSet::default(), HashSet::default());
        let touch = |(index, row): (usize, &Row)| {
            let seed = seeds.get(&index).copied();
            if seed.is_none()
                && !row.ties().any(|tie| seeded.contains(&tie) || reached.contains(&tie))
            {
                return Touch::None;
            }
            // An event before one that the agent sent may be from any agent, so count it only if it
            // has this agent's name or is a call.
            let led_up_to_it = (self.is_known_sender_of(row) || !row.is_on_bus())
                && row.ties().any(|tie| sent.contains(&tie));
            let works_on_it = row.at >= *self.window.start()
                && seed != Some(true)
                && self.may_have_sent(row)
                && (led_up_to_it || row.ties().any(|tie| in_hand.contains(&tie)));
            if seed == Some(true) {
                in_hand.extend(row.ties());
            }
            if seed == Some(false) || works_on_it || row.ties().any(|tie| reached.contains(&tie)) {
                reached.extend(row.ties());
                return Touch::Event;
            }
            Touch::Conversation
        };
        rows.iter().enumerate().map(touch).collect()
    }
}
