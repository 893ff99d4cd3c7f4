//! The state of each fault, as the interceptors report it.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use crate::model::{
    Answer, Arm, Command, Fault, FaultStatus, Hello, HitSample, Status, Text, Timestamp,
};

/// An interceptor reports every five seconds. After this much silence it is assumed to be dead.
const SILENCE: Duration = Duration::from_secs(16);
const MAX_FAULTS: usize = 1000;
const MAX_PEERS: usize = 5000;
/// Samples with bodies are large and rare. They have their own limit, so that the many samples with
/// only a name cannot push them out.
const KEPT_WITH_BODIES: Kept = Kept { first: 24, latest: 40 };
const KEPT_NAMES: Kept = Kept { first: 128, latest: 384 };
/// Commands and statuses are on different topics, so an interceptor's answer can be read before the
/// arm command. This many such answers are kept.
const MAX_EARLY_ANSWERS: usize = 5000;

/// How many of the first and of the latest hit samples to keep. The first are kept because the
/// first findings cite them.
#[derive(Clone, Copy)]
struct Kept {
    first: usize,
    latest: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultState {
    Requested,
    Active,
    Refused,
    Ended,
}

impl FaultState {
    /// Whether the fault is being applied, or will be as soon as an interceptor picks it up.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Requested | Self::Active)
    }
}

impl fmt::Display for FaultState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Requested => "requested",
            Self::Active => "active",
            Self::Refused => "refused",
            Self::Ended => "ended",
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FaultRecord {
    pub arm: Arm,
    pub armed: Timestamp,
    pub disarmed: Option<Timestamp>,
    /// Each interceptor's latest status for this fault, and when it came.
    pub answers: BTreeMap<Text, (Timestamp, FaultStatus)>,
    /// The first hits and the latest; oldest first.
    pub samples: VecDeque<HitSample>,
}

impl FaultRecord {
    fn deadline(&self) -> Timestamp {
        self.armed + Duration::from_millis(self.arm.duration_ms).min(Fault::MAX_DURATION)
    }

    fn statuses(&self) -> impl Iterator<Item = &FaultStatus> {
        self.answers.values().map(|(_, status)| status)
    }

    /// When it ended, or will.
    pub fn end(&self) -> Timestamp {
        self.disarmed.map_or(self.deadline(), |disarmed| disarmed.min(self.deadline()))
    }

    pub fn state(&self, now: Timestamp) -> FaultState {
        let refused = !self.answers.is_empty() && !self.was_active();
        if refused {
            FaultState::Refused
        } else if now >= self.deadline() {
            FaultState::Ended
        } else if self.active_in(now).next().is_some() {
            FaultState::Active
        } else if self.disarmed.is_some() || self.statuses().any(FaultStatus::is_spent) {
            FaultState::Ended
        } else {
            FaultState::Requested
        }
    }

    /// The status of each live interceptor that is applying the fault.
    pub fn active_in(&self, now: Timestamp) -> impl Iterator<Item = &FaultStatus> {
        let answers = self.answers.values().filter(move |(at, _)| now.since(*at) < SILENCE);
        answers.map(|(_, status)| status).filter(|status| status.state == Answer::Active)
    }

    pub fn was_active(&self) -> bool {
        self.statuses().any(|status| status.state != Answer::Refused)
    }

    pub fn time_left(&self, now: Timestamp) -> Duration {
        if self.state(now).is_live() { self.deadline().since(now) } else { Duration::ZERO }
    }

    pub fn hits(&self) -> u64 {
        self.statuses().fold(0, |sum, status| sum.saturating_add(status.hits))
    }

    /// How many matching messages the interceptors passed on unchanged because they could not
    /// decode them.
    pub fn undecodable(&self) -> u64 {
        self.statuses().fold(0, |sum, status| sum.saturating_add(status.undecodable))
    }

    /// Why some messages could not be decoded, if the reason was a schema problem.
    pub fn obstacle(&self) -> Option<&str> {
        self.statuses().find_map(|status| status.obstacle.as_deref())
    }

    /// Why an interceptor refused the fault, or refused to disarm it.
    pub fn refusal(&self) -> Option<String> {
        // An agent's messages and its model calls often go through two different interceptors.
        // Ignore a refusal from the one that is not concerned if the other accepted the fault.
        let is_covered = |status: &&FaultStatus| {
            status.reason.as_deref() == Some(FaultStatus::ELSEWHERE)
                && self.statuses().any(|it| it.agent == status.agent && it.state != Answer::Refused)
        };
        self.statuses()
            .filter(|status| !is_covered(status))
            .find_map(|status| Some(format!("{}: {}", status.agent, status.objection()?)))
    }

    fn answer(&mut self, at: Timestamp, status: &FaultStatus) {
        if self.answers.len() >= MAX_PEERS && !self.answers.contains_key(&status.interceptor) {
            return;
        }
        let mut status = status.clone();
        self.samples.extend(std::mem::take(&mut status.samples));
        self.thin_samples(true, KEPT_WITH_BODIES);
        self.thin_samples(false, KEPT_NAMES);
        self.answers.insert(status.interceptor.clone(), (at, status));
    }

    /// Among the samples with bodies, or those without, drops all but the first and the latest.
    fn thin_samples(&mut self, with_bodies: bool, kept: Kept) {
        let is_counted = |sample: &HitSample| sample.has_bodies() == with_bodies;
        let total = self.samples.iter().filter(|sample| is_counted(sample)).count();
        let (middle, mut places) = (kept.first..total.saturating_sub(kept.latest), 0..);
        self.samples.retain(|sample| {
            !is_counted(sample) || places.next().is_some_and(|place| !middle.contains(&place))
        });
    }
}

/// An interceptor that has said hello.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub hello: Hello,
    pub heard: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Faults {
    since: Option<Timestamp>,
    records: Arc<IndexMap<Text, Arc<FaultRecord>>>,
    peers: Arc<BTreeMap<Text, Peer>>,
    early_answers: Arc<VecDeque<(Timestamp, FaultStatus)>>,
}

impl Faults {
    /// Faults that ended before `since` are not listed.
    pub fn new(since: Option<Timestamp>) -> Self {
        Self { since, ..Self::default() }
    }

    /// In the order of arming.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &FaultRecord> {
        let listed = |record: &&FaultRecord| {
            self.since.is_none_or(|since| record.end() > since || record.state(since).is_live())
        };
        self.records.values().map(Arc::as_ref).filter(listed)
    }

    pub fn get(&self, id: &str) -> Option<&FaultRecord> {
        self.records.get(id).map(Arc::as_ref)
    }

    pub fn live(&self, now: Timestamp) -> impl Iterator<Item = &FaultRecord> {
        self.iter().filter(move |record| record.state(now).is_live())
    }

    /// Whether some fault was armed at that time, and not refused.
    pub fn any_armed_at(&self, at: Timestamp) -> bool {
        self.records.values().rev().any(|record| {
            (record.armed..record.end()).contains(&at)
                && (record.answers.is_empty() || record.was_active())
        })
    }

    /// The interceptors that are alive.
    pub fn peers(&self, now: Timestamp) -> impl Iterator<Item = &Peer> {
        self.peers.values().filter(move |peer| now.since(peer.heard) < SILENCE)
    }

    pub fn handle_command(&mut self, at: Timestamp, command: &Command) {
        match command {
            Command::Arm(arm) if !self.records.contains_key(&arm.id) => self.add(at, arm),
            Command::Disarm(disarm) => {
                for (id, record) in Arc::make_mut(&mut self.records) {
                    if record.disarmed.is_none() && disarm.id.as_ref().is_none_or(|only| only == id)
                    {
                        Arc::make_mut(record).disarmed = Some(at);
                    }
                }
            }
            Command::Arm(_) | Command::Ping => {}
        }
    }

    pub fn handle_status(&mut self, at: Timestamp, status: &Status) {
        match status {
            Status::Hello(hello) => {
                let peers = Arc::make_mut(&mut self.peers);
                if peers.len() >= MAX_PEERS {
                    peers.retain(|_, peer| at.since(peer.heard) < SILENCE);
                }
                if peers.len() < MAX_PEERS || peers.contains_key(&hello.interceptor) {
                    peers.insert(
                        hello.interceptor.clone(),
                        Peer { hello: hello.clone(), heard: at },
                    );
                }
            }
            Status::Bye(hello) => drop(Arc::make_mut(&mut self.peers).remove(&hello.interceptor)),
            Status::Ack(status) | Status::Hits(status) => {
                if let Some(record) = Arc::make_mut(&mut self.records).get_mut(&status.fault) {
                    return Arc::make_mut(record).answer(at, status);
                }
                let early = Arc::make_mut(&mut self.early_answers);
                if early.len() == MAX_EARLY_ANSWERS {
                    early.pop_front();
                }
                early.push_back((at, FaultStatus { samples: Vec::new(), ..status.clone() }));
            }
            Status::Receipt(_) | Status::Exit(_) => {}
        }
    }

    fn add(&mut self, at: Timestamp, arm: &Arm) {
        let mut record = FaultRecord {
            arm: arm.clone(),
            armed: at,
            disarmed: None,
            answers: BTreeMap::new(),
            samples: VecDeque::new(),
        };
        Arc::make_mut(&mut self.early_answers).retain(|(at, status)| {
            let is_for_it = status.fault == arm.id;
            if is_for_it {
                record.answer(*at, status);
            }
            !is_for_it
        });
        let records = Arc::make_mut(&mut self.records);
        if records.len() >= MAX_FAULTS {
            let over = records.values().position(|record| !record.state(at).is_live());
            records.shift_remove_index(over.unwrap_or(0));
        }
        records.insert(arm.id.clone(), Arc::new(record));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Disarm;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_millis(seconds * 1000)
    }

    fn arm() -> Command {
        Command::Arm(Box::new(Arm {
            id: "f1".into(),
            operator: "ops".into(),
            issued: at(0),
            deadline: at(60),
            duration_ms: 60_000,
            fault: Fault::from_flags("drop", []).unwrap(),
        }))
    }

    fn disarm_all() -> Command {
        Command::Disarm(Disarm { id: None, operator: "ops".into(), issued: at(0) })
    }

    fn ack(interceptor: &str, state: Answer, hits: u64) -> Status {
        Status::Ack(FaultStatus {
            interceptor: interceptor.into(),
            agent: "payment".into(),
            fault: "f1".into(),
            state,
            reason: (state == Answer::Refused).then(|| "not allowed".to_owned()),
            hits,
            undecodable: 0,
            obstacle: None,
            samples: Vec::new(),
        })
    }

    fn state(faults: &Faults, seconds: i64) -> FaultState {
        faults.get("f1").unwrap().state(at(seconds))
    }

    #[test]
    fn a_fault_is_active_only_on_a_living_interceptor_s_word() {
        let mut faults = Faults::default();
        faults.handle_command(at(0), &arm());
        assert_eq!(state(&faults, 1), FaultState::Requested);
        faults.handle_status(at(1), &ack("a", Answer::Refused, 0));
        assert_eq!(state(&faults, 1), FaultState::Refused);
        faults.handle_status(at(2), &ack("b", Answer::Active, 3));
        assert_eq!(state(&faults, 2), FaultState::Active);
        assert_eq!(state(&faults, 30), FaultState::Requested);
        assert_eq!(state(&faults, 60), FaultState::Ended);
    }

    #[test]
    fn a_disarm_counts_once_the_interceptors_confirm_it() {
        let mut faults = Faults::default();
        faults.handle_status(at(0), &ack("a", Answer::Active, 2));
        faults.handle_command(at(0), &arm());
        faults.handle_command(at(3), &disarm_all());
        assert_eq!(state(&faults, 3), FaultState::Active);
        faults.handle_status(at(4), &ack("a", Answer::Ended, 5));
        faults.handle_status(at(4), &ack("b", Answer::Ended, 1));
        faults.handle_command(at(5), &arm());
        assert_eq!((state(&faults, 5), faults.get("f1").unwrap().hits()), (FaultState::Ended, 6));
    }

    #[test]
    fn a_flood_of_names_leaves_the_first_and_latest_hits_and_those_with_bodies() {
        let mut faults = Faults::default();
        faults.handle_command(at(0), &arm());
        for round in 0..10 {
            let Status::Ack(status) = ack("a", Answer::Active, 0) else { unreachable!() };
            let sample = |n| {
                let body = (n < 8).then(String::new);
                HitSample {
                    event: format!("{round}-{n}").into(),
                    before: body.clone(),
                    after: body,
                }
            };
            let samples = (0..500).map(sample).collect();
            faults.handle_status(at(1), &Status::Hits(FaultStatus { samples, ..status }));
        }
        let samples = &faults.get("f1").unwrap().samples;
        for event in ["0-0", "2-7", "5-0", "9-7", "0-100", "9-200", "9-499"] {
            assert!(samples.iter().any(|sample| sample.event == event), "{event}");
        }
        assert_eq!(samples.len(), 64 + 512);
    }

    #[test]
    fn history_from_before_the_session_is_not_listed() {
        let mut faults = Faults::new(Some(at(10)));
        faults.handle_command(at(0), &arm());
        assert_eq!(faults.iter().count(), 1);
        faults.handle_command(at(3), &disarm_all());
        assert_eq!(faults.iter().count(), 0);
    }

    #[test]
    fn a_fault_that_has_had_its_hits_everywhere_is_ended_and_not_refused() {
        let mut faults = Faults::default();
        faults.handle_command(at(0), &arm());
        let spent = |interceptor| {
            let Status::Ack(status) = ack(interceptor, Answer::Ended, 1) else { unreachable!() };
            Status::Ack(FaultStatus { reason: Some("it has had 1 hit".into()), ..status })
        };
        faults.handle_status(at(1), &ack("b", Answer::Active, 0));
        faults.handle_status(at(1), &spent("a"));
        assert_eq!(state(&faults, 1), FaultState::Active);
        faults.handle_status(at(2), &spent("b"));
        assert_eq!(state(&faults, 2), FaultState::Ended);
        assert_eq!(faults.get("f1").unwrap().refusal(), None);
    }
}
