//! Predicts what a fault would hit if it were armed, from the interceptors' hello messages and the
//! recent events.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::control::UNSIGNED;
use crate::fault::{MatchCounter, Selection, Selector, Traffic};
use crate::model::{Event, Fault, FaultKind, FaultStatus, Point, Text};
use crate::observe::Board;

const MAX_NAMES_LISTED: usize = 5;

pub struct Forecast<'a> {
    fault: &'a Fault,
    selector: Selector,
    /// The agents with an interceptor that would accept the fault.
    pub takers: BTreeSet<&'a Text>,
    /// The agents whose interceptors would all refuse the fault, grouped by reason.
    pub refusals: BTreeMap<String, BTreeSet<&'a Text>>,
    /// The points at which the fault would be applied. If no interceptor is listening, these are
    /// all the points that the fault allows.
    points: Vec<Point>,
    /// The topics that the agents are known to read.
    topics_read: BTreeSet<&'a Text>,
    /// The agents at which the fault would be applied on `consume`, but whose topics are unknown.
    unknown_readers: BTreeSet<&'a str>,
}

impl<'a> Forecast<'a> {
    /// `signs` says whether the operator has a secret with which to sign commands.
    pub fn new(kind: FaultKind, fault: &'a Fault, board: &'a Board, signs: bool) -> Self {
        let (mut forecast, readers) = Self::from_hellos(kind, fault, board, signs);
        if forecast.points.contains(&Point::Consume) {
            forecast.find_topics_read(readers, board);
        }
        forecast
    }

    /// If no interceptor would accept `fault`, says who would refuse it and why. This does not look
    /// at events.
    pub fn refusal(fault: &'a Fault, board: &'a Board, signs: bool) -> Option<String> {
        let (forecast, _) = Self::from_hellos(fault.check().ok()?, fault, board, signs);
        forecast.refusal_texts().next().filter(|_| forecast.is_refused())
    }

    /// A forecast from the hellos alone, and the topics that each agent's interceptors say it
    /// reads.
    fn from_hellos(
        kind: FaultKind,
        fault: &'a Fault,
        board: &'a Board,
        signs: bool,
    ) -> (Self, BTreeMap<&'a Text, Vec<&'a Text>>) {
        let mut forecast = Self {
            fault,
            selector: Selector::new(kind, fault),
            takers: BTreeSet::new(),
            refusals: BTreeMap::new(),
            points: Vec::new(),
            topics_read: BTreeSet::new(),
            unknown_readers: BTreeSet::new(),
        };
        let (mut refused, mut readers) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        let hellos = board.faults.peers(board.now).map(|peer| &peer.hello);
        for hello in hellos.filter(|hello| fault.selects_agent(&hello.agent)) {
            let is_trusted = signs || !hello.signed;
            match if is_trusted { hello.points_for(kind, fault) } else { Err(UNSIGNED.to_owned()) }
            {
                Ok(points) => {
                    forecast.takers.insert(&hello.agent);
                    if points.contains(&Point::Consume) {
                        readers.entry(&hello.agent).or_default().extend(&hello.reads);
                    }
                    forecast.points.extend(points);
                }
                // An agent's other interceptor may have a more useful reason.
                Err(reason) if reason == FaultStatus::ELSEWHERE => {
                    refused.entry(&hello.agent).or_insert(reason);
                }
                Err(reason) => drop(refused.insert(&hello.agent, reason)),
            }
        }
        // An agent may have several interceptors, and one that takes the fault is enough.
        for (agent, reason) in refused.into_iter().filter(|it| !forecast.takers.contains(it.0)) {
            forecast.refusals.entry(reason).or_default().insert(agent);
        }
        if forecast.is_unheard() {
            forecast.points.extend(fault.points(kind));
        }
        (forecast, readers)
    }

    /// `announced` has the topics that each agent's interceptors say it reads.
    fn find_topics_read(&mut self, announced: BTreeMap<&'a Text, Vec<&'a Text>>, board: &'a Board) {
        let shown = std::cell::LazyCell::new(|| topics_read_in(board));
        for (agent, topics) in announced {
            if !topics.is_empty() {
                self.topics_read.extend(topics);
            } else if let Some(topics) = shown.get(agent) {
                self.topics_read.extend(topics);
            } else {
                self.unknown_readers.insert(agent);
            }
        }
        if self.is_unheard() {
            let selected = shown.iter().filter(|(agent, _)| self.fault.selects_agent(agent));
            self.topics_read.extend(selected.flat_map(|(_, topics)| topics));
            if self.topics_read.is_empty() {
                self.unknown_readers.insert(self.fault.agent.as_deref().unwrap_or("any agent"));
            }
        }
    }

    /// Whether no interceptor is listening for the agents that the fault selects.
    pub fn is_unheard(&self) -> bool {
        self.takers.is_empty() && self.refusals.is_empty()
    }

    /// Whether every selected interceptor would refuse the fault.
    pub fn is_refused(&self) -> bool {
        self.takers.is_empty() && !self.refusals.is_empty()
    }

    /// One text for each reason for refusal, in the form `agents: reason`.
    pub fn refusal_texts(&self) -> impl Iterator<Item = String> {
        self.refusals.iter().map(|(reason, agents)| format!("{}: {reason}", listed(agents)))
    }

    /// A clause for the user that names the agents whose topics are unknown, if there are any. What
    /// they consume is missing from the matches.
    pub fn unknown_reading(&self) -> Option<String> {
        (!self.unknown_readers.is_empty()).then(|| {
            format!("nothing shows yet which topics are read by {}", listed(&self.unknown_readers))
        })
    }

    /// Whether the fault would hit the message of `event`, when it is published or consumed.
    pub fn selects_message(&self, event: &Event) -> bool {
        let selects = |point| self.selects(&Traffic::message(point, &event.message));
        (self.topics_read.contains(&event.message.topic) && selects(Point::Consume))
            || (self.reaches(&event.agent) && selects(Point::Publish))
    }

    /// Whether the fault would hit the call that an interceptor reported in `event`.
    pub fn selects_call(&self, event: &Event) -> bool {
        self.reaches(&event.agent) && self.selects(&traffic_of(event))
    }

    /// Returns a filter that applies `--nth` and `--times` to the selected events, as if the fault
    /// had been armed just before the first of them. Call it once for each event, oldest first.
    pub fn counter(&self) -> impl FnMut(&Event) -> bool + use<> {
        let (mut matches, mut left) = (self.fault.nth.map(MatchCounter::new), self.fault.times);
        move |event| {
            let is_nth = |it: &mut MatchCounter| it.count(0, &traffic_of(event).conversation(), 0);
            let is_hit = matches.as_mut().is_none_or(is_nth) && left != Some(0);
            left = left.map(|left| left - u32::from(is_hit));
            is_hit
        }
    }

    fn reaches(&self, agent: &Text) -> bool {
        self.fault.selects_agent(agent) && !self.refusals.values().any(|it| it.contains(agent))
    }

    fn selects(&self, traffic: &Traffic<'_>) -> bool {
        self.points.contains(&traffic.point())
            && self.selector.select(traffic) == Selection::Selected
    }
}

/// The call or the message that `event` reports.
fn traffic_of(event: &Event) -> Traffic<'_> {
    if !event.from_interceptor {
        return Traffic::message(Point::Publish, &event.message);
    }
    let tool = event.tool.as_deref().filter(|_| !event.kind.is_llm());
    Traffic::call(tool, &event.payload).within(event.conversation.as_deref())
}

/// Infers which topics each agent reads: those of the events addressed to it, and those of the
/// parents of its own events.
fn topics_read_in(board: &Board) -> BTreeMap<&Text, BTreeSet<&Text>> {
    let (mut read, mut by_id) = (BTreeMap::<_, BTreeSet<_>>::new(), HashMap::<_, &Event>::new());
    for event in &board.recent {
        let parent = event.parent_id.as_ref().and_then(|id| by_id.get(id));
        if let Some(parent) = parent.filter(|parent| parent.agent != event.agent) {
            read.entry(&event.agent).or_default().insert(&parent.message.topic);
        }
        if !event.from_interceptor {
            by_id.extend(event.id.as_ref().map(|id| (id, &**event)));
            if let Some(to) = &event.to {
                read.entry(to).or_default().insert(&event.message.topic);
            }
        }
    }
    read
}

fn listed(names: &BTreeSet<impl AsRef<str>>) -> String {
    let first: Vec<_> = names.iter().take(MAX_NAMES_LISTED).map(AsRef::as_ref).collect();
    match names.len() - first.len() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::control::wire;
    use crate::model::Message;
    use crate::observe::Change;

    /// `shop` writes three orders, `billing` answers the first, and `audit` is sent two notes.
    fn board(hellos: &[Value]) -> Board {
        let mut board = Board::default();
        for (id, topic, agent, to, parent) in [
            ("o1", "orders", "shop", None, None),
            ("o2", "orders", "shop", None, None),
            ("o3", "orders", "shop", None, None),
            ("c1", "charges", "billing", None, Some("o1")),
            ("n1", "notes", "shop", Some("audit"), None),
            ("n2", "notes", "shop", None, None),
        ] {
            board.apply(&Change::Event(Arc::new(Event {
                id: Some(id.into()),
                agent: agent.into(),
                to: to.map(Text::from),
                parent_id: parent.map(Text::from),
                message: Arc::new(Message::new(topic, "{}").with_key(topic)),
                ..Event::default()
            })));
        }
        for (index, members) in hellos.iter().enumerate() {
            let mut hello = json!({
                "version": 1, "type": "hello", "interceptor": index.to_string(), "agent": "billing",
                "kinds": ["drop"], "points": ["publish", "consume"],
            });
            hello.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
            let status = wire::decode_status(hello.to_string().as_bytes()).unwrap().unwrap();
            board.apply(&Change::Status { at: board.now, status });
        }
        board
    }

    /// The ids of the events that a `drop` would hit, followed by any refusals and caveats.
    fn foreseen(flags: &[(&str, &str)], hellos: &[Value]) -> String {
        let (fault, board) =
            (Fault::from_flags("drop", flags.iter().copied()).unwrap(), board(hellos));
        let forecast = Forecast::new(FaultKind::Drop, &fault, &board, false);
        let mut is_left = forecast.counter();
        let hit = board.recent.iter().filter(|it| forecast.selects_message(it) && is_left(it));
        let said = forecast.refusal_texts().chain(forecast.unknown_reading());
        hit.map(|event| event.name().into()).chain(said).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_consume_fault_matches_only_topics_that_the_agent_is_known_to_read() {
        let consumed = |agent, hellos| foreseen(&[("agent", agent), ("on", "consume")], hellos);
        let unknown = "nothing shows yet which topics are read by mail";
        let [old, told, mail] =
            [json!({}), json!({"reads": ["notes"]}), json!({"agent": "mail"})].map(|it| [it]);
        assert_eq!(consumed("billing", &[]), "o1 o2 o3");
        assert_eq!(consumed("billing", &old), "o1 o2 o3");
        assert_eq!(consumed("billing", &told), "n1 n2");
        assert_eq!(consumed("audit", &[]), "n1 n2");
        assert_eq!(consumed("mail", &[]), unknown);
        let both = [old[0].clone(), mail[0].clone()];
        assert_eq!(consumed("*", &both), format!("o1 o2 o3 {unknown}"));
    }

    #[test]
    fn a_fault_matches_only_at_the_points_where_it_would_be_applied() {
        let (anywhere, publish) =
            ([("agent", "billing")], [("agent", "billing"), ("on", "publish")]);
        let narrow = json!({"offers": {"drop": ["consume"]}});
        let calls_only = json!({"points": ["llm"]});
        assert_eq!(foreseen(&anywhere, &[json!({})]), "o1 o2 o3 c1");
        assert_eq!(foreseen(&anywhere, std::slice::from_ref(&narrow)), "o1 o2 o3");
        let refusal = foreseen(&publish, &[narrow.clone(), calls_only]);
        assert_eq!(refusal, "billing: it cannot apply `drop` on publish");
        assert_eq!(foreseen(&publish, &[narrow, json!({})]), "c1");
        assert_eq!(foreseen(&publish, &[json!({"signed": true})]), format!("billing: {UNSIGNED}"));
    }

    #[test]
    fn matches_are_numbered_within_each_conversation_and_end_with_the_last_hit() {
        let published = |flag| foreseen(&[("on", "publish"), flag], &[json!({"agent": "shop"})]);
        assert_eq!(published(("nth", "2")), "o2 n2");
        assert_eq!(published(("times", "2")), "o1 o2");
        assert_eq!(published(("conversation", "no*")), "n1 n2");
    }
}
