//! The faults that are armed in one interceptor, and the rules for arming and ending them.

use std::time::Duration;

use hashlink::LinkedHashSet;
use indexmap::IndexMap;

use super::{Signer, wire};
use crate::model::text::counted;
use crate::model::{
    Answer, Arm, Command, Fault, FaultKind, Hello, Limitation, Point, Text, Timestamp,
};

const MAX_ARMED: usize = 256;
/// How many fault ids are kept, to recognize an arm command that is delivered again. A command
/// whose id has been evicted is still refused once its deadline has passed.
const MAX_REMEMBERED: usize = 100_000;
const MAX_NEWS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// An estimate of the broker's time. It can shorten a fault, but never extend its duration.
    pub wall: Timestamp,
    /// Monotonic time since the interceptor started.
    pub uptime: Duration,
}

#[derive(Clone, Debug)]
pub struct Capabilities {
    pub agent: Text,
    pub kinds: Vec<FaultKind>,
    pub points: Vec<Point>,
    pub limitations: Vec<Limitation>,
}

impl Capabilities {
    /// The part of a hello that says which faults the interceptor takes.
    pub fn announced(&self) -> Hello {
        let offer = |kind: &FaultKind| {
            let is_open = |point: &Point| {
                let plain = Fault::default();
                self.points.contains(point)
                    && !self.limitations.iter().any(|it| it.bars(*kind, &plain, *point))
            };
            let points: Vec<_> = kind.points().iter().copied().filter(is_open).collect();
            (!points.is_empty()).then(|| (kind.name().into(), points))
        };
        let mut limitations = self.limitations.clone();
        limitations.retain(|it| self.kinds.iter().any(|kind| it.kind == kind.name()));
        Hello {
            agent: self.agent.clone(),
            kinds: self.kinds.iter().map(|kind| kind.name().into()).collect(),
            points: self.points.clone(),
            offers: Some(self.kinds.iter().filter_map(offer).collect()),
            limitations,
            ..Hello::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Armed {
    pub id: Text,
    pub kind: FaultKind,
    pub fault: Fault,
    /// The uptime at which it ends.
    pub ends: Duration,
    /// Why the latest attempt to disarm it was not obeyed.
    pub refused_disarm: Option<String>,
}

/// A change in a fault's state, to be reported to the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct News {
    pub state: Answer,
    pub reason: Option<String>,
    /// A glob for the agents that the fault applies to. `None` means all agents.
    pub agents: Option<String>,
}

impl News {
    fn active(armed: &Armed, reason: Option<String>) -> Self {
        Self { state: Answer::Active, reason, agents: armed.fault.agent.clone() }
    }
}

/// One interceptor's armed faults. It does no I/O: the controller feeds it commands and the time.
pub struct Armory {
    serves_fleet: bool,
    announced: Hello,
    signer: Option<Signer>,
    armed: IndexMap<Text, Armed>,
    remembered: LinkedHashSet<Text>,
    /// The changes that are still to be reported. Only the latest is kept for each fault, so
    /// reading old commands at start-up leaves just the current state.
    news: IndexMap<Text, News>,
    pinged: bool,
}

impl Armory {
    pub fn new(capabilities: &Capabilities, signer: Option<Signer>) -> Self {
        Self {
            serves_fleet: false,
            announced: capabilities.announced(),
            signer,
            armed: IndexMap::new(),
            remembered: LinkedHashSet::new(),
            news: IndexMap::new(),
            pinged: false,
        }
    }

    /// An interceptor that serves a fleet arms the faults of every agent, because any of them may
    /// call next.
    pub fn serving_fleet(self, serves_fleet: bool) -> Self {
        Self { serves_fleet, ..self }
    }

    pub fn armed(&self) -> impl Iterator<Item = &Armed> {
        self.armed.values()
    }

    pub fn take_news(&mut self) -> IndexMap<Text, News> {
        std::mem::take(&mut self.news)
    }

    pub fn take_ping(&mut self) -> bool {
        std::mem::take(&mut self.pinged)
    }

    /// Drops the news of faults that have ended or were refused. Call it after reading the old
    /// commands on the control topic.
    pub fn forget_history(&mut self) {
        self.news =
            self.armed().map(|armed| (armed.id.clone(), News::active(armed, None))).collect();
    }

    pub fn handle_time(&mut self, now: Now) {
        self.end(|armed| now.uptime >= armed.ends);
    }

    /// Ends a fault that has had all the hits that its `times` allows.
    pub fn handle_spent(&mut self, id: &str) {
        if let Some(Armed { id, fault, .. }) = self.armed.shift_remove(id) {
            let hits = counted(fault.times.unwrap_or(0).into(), "hit");
            let reason = format!("it has had the {hits} that --times allows");
            self.tell(id, fault.agent, Answer::Ended, Some(reason));
        }
    }

    pub fn handle_message(&mut self, body: &[u8], now: Now) {
        let trusted = self.signer.as_ref().map_or(Ok(()), |signer| signer.verify(body));
        match (wire::decode_command(body), trusted) {
            (Ok(Some(Command::Ping)), _) => self.pinged = true,
            (Ok(Some(Command::Arm(arm))), trusted) => self.handle_arm(&arm, trusted, now),
            (Ok(Some(Command::Disarm(disarm))), Ok(())) => {
                self.end(|armed| disarm.id.as_ref().is_none_or(|id| *id == armed.id));
                disarm.id.into_iter().for_each(|id| self.remember(id));
            }
            (Ok(Some(Command::Disarm(disarm))), Err(reason)) => {
                let reason = Some(format!("not disarmed: {reason}"));
                for (id, armed) in &mut self.armed {
                    if disarm.id.as_ref().is_none_or(|only| only == id) {
                        armed.refused_disarm.clone_from(&reason);
                        self.news.insert(id.clone(), News::active(armed, reason.clone()));
                    }
                }
            }
            (Ok(None), _) => {}
            (Err(reason), _) => {
                if let Ok(wire::Head { type_name, id: Some(id), .. }) = wire::head(body)
                    && type_name == "arm"
                    && !self.remembered.contains(&id)
                {
                    let fault = Fault { agent: wire::addressees(body), ..Fault::default() };
                    if self.is_for_us(&fault) {
                        self.tell(id, fault.agent, Answer::Refused, Some(reason));
                    }
                }
            }
        }
    }

    fn is_for_us(&self, fault: &Fault) -> bool {
        self.serves_fleet || fault.selects_agent(&self.announced.agent)
    }

    fn handle_arm(&mut self, arm: &Arm, trusted: Result<(), &str>, now: Now) {
        if self.remembered.contains(&arm.id) || !self.is_for_us(&arm.fault) {
            return;
        }
        let agents = arm.fault.agent.clone();
        // The id of an untrusted command is not remembered. Otherwise a forged command could block
        // a real one with the same id.
        if let Err(reason) = trusted {
            return self.tell(arm.id.clone(), agents, Answer::Refused, Some(reason.to_owned()));
        }
        self.remember(arm.id.clone());
        match self.admit(arm, now) {
            Ok(armed) => {
                self.armed.insert(arm.id.clone(), armed);
                self.tell(arm.id.clone(), agents, Answer::Active, None);
            }
            Err(reason) => self.tell(arm.id.clone(), agents, Answer::Refused, Some(reason)),
        }
    }

    fn admit(&self, arm: &Arm, now: Now) -> Result<Armed, String> {
        let duration = Fault::check_duration(Duration::from_millis(arm.duration_ms))?;
        let left = arm.deadline.since(now.wall).min(duration);
        if left.is_zero() {
            return Err(
                "its deadline has passed by this interceptor's clock; check both clocks".into()
            );
        }
        let kind = arm.fault.check()?;
        self.announced.points_for(kind, &arm.fault)?;
        if self.armed.len() >= MAX_ARMED {
            return Err(format!("it already holds {MAX_ARMED} faults; disarm some"));
        }
        Ok(Armed {
            id: arm.id.clone(),
            kind,
            fault: arm.fault.clone(),
            ends: now.uptime + left,
            refused_disarm: None,
        })
    }

    fn end(&mut self, is_over: impl Fn(&Armed) -> bool) {
        let over: Vec<_> = self.armed.extract_if(.., |_, armed| is_over(armed)).collect();
        for (id, armed) in over {
            self.tell(id, armed.fault.agent, Answer::Ended, None);
        }
    }

    fn remember(&mut self, id: Text) {
        self.remembered.insert(id);
        if self.remembered.len() > MAX_REMEMBERED {
            self.remembered.pop_front();
        }
    }

    fn tell(&mut self, id: Text, agents: Option<String>, state: Answer, reason: Option<String>) {
        if state != Answer::Refused || self.news.len() < MAX_NEWS {
            self.news.insert(id, News { state, reason, agents });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::Secret;
    use crate::model::{Disarm, Namespace};

    const HOUR: i64 = 3600;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_millis((1_000_000 + seconds) * 1000)
    }

    fn now(wall: i64, uptime: u64) -> Now {
        Now { wall: at(wall), uptime: Duration::from_secs(uptime) }
    }

    fn signer() -> Signer {
        Signer::new(&Secret::new("s3cret").unwrap(), &Namespace::default())
    }

    fn armory(signer: Option<Signer>) -> Armory {
        let kinds = vec![FaultKind::Drop, FaultKind::Latency];
        Armory::new(
            &Capabilities {
                agent: "payment".into(),
                kinds,
                points: vec![Point::Publish],
                limitations: Vec::new(),
            },
            signer,
        )
    }

    /// Issued at second 0, for a minute.
    fn arm(kind: &str, flags: &[(&'static str, &'static str)]) -> Vec<u8> {
        wire::encode_command(&Command::Arm(Box::new(Arm {
            id: "f1".into(),
            operator: "ops".into(),
            issued: at(0),
            deadline: at(60),
            duration_ms: 60_000,
            fault: Fault::from_flags(kind, flags.iter().copied()).unwrap(),
        })))
    }

    fn disarm_all() -> Vec<u8> {
        wire::encode_command(&Command::Disarm(Disarm {
            id: None,
            operator: "ops".into(),
            issued: at(0),
        }))
    }

    fn ends(armory: &Armory) -> Option<u64> {
        armory.armed().next().map(|armed| armed.ends.as_secs())
    }

    fn reason(armory: &mut Armory) -> String {
        armory.take_news()["f1"].reason.clone().unwrap()
    }

    #[test]
    fn a_late_interceptor_applies_what_is_left() {
        let mut armory = armory(None);
        armory.handle_message(&arm("drop", &[]), now(45, 1));
        assert_eq!(ends(&armory), Some(16));
        armory.handle_time(now(-HOUR, 16));
        assert_eq!((ends(&armory), armory.take_news()["f1"].state), (None, Answer::Ended));
    }

    #[test]
    fn a_slow_clock_gets_one_duration_and_a_fast_one_says_why_not() {
        let (mut slow, mut fast) = (armory(None), armory(None));
        slow.handle_message(&arm("drop", &[]), now(-HOUR, 0));
        assert_eq!(ends(&slow), Some(60));
        slow.handle_time(now(60 - HOUR, 60));
        slow.handle_message(&arm("drop", &[]), now(61 - HOUR, 61));
        assert_eq!(ends(&slow), None);
        fast.handle_message(&arm("drop", &[]), now(HOUR, 0));
        assert!(reason(&mut fast).contains("clock"));
    }

    #[test]
    fn it_refuses_what_it_cannot_do_and_ignores_what_is_not_for_it() {
        let refusal = |message: Vec<u8>| {
            let mut armory = armory(None);
            armory.handle_message(&message, now(0, 0));
            assert_eq!(ends(&armory), None);
            armory.take_news().get("f1").and_then(|news| news.reason.clone())
        };
        assert!(refusal(arm("duplicate", &[])).unwrap().contains("allows"));
        assert!(refusal(arm("latency", &[("on", "llm")])).unwrap().contains("points"));
        assert!(
            refusal(br#"{"version":9,"type":"arm","id":"f1"}"#.to_vec()).unwrap().contains('9')
        );
        assert_eq!(refusal(arm("duplicate", &[("agent", "ship*")])), None);
        let another_s = br#"{"version":9,"type":"arm","id":"f1","fault":{"agent":"ship*"}}"#;
        assert_eq!(refusal(another_s.to_vec()), None);
    }

    #[test]
    fn with_a_secret_only_signed_commands_count() {
        let mut armory = armory(Some(signer()));
        armory.handle_message(&arm("drop", &[]), now(0, 0));
        assert!(reason(&mut armory).contains("FAULTDECK_SECRET"));
        armory.handle_message(&signer().sign(&arm("drop", &[])), now(0, 0));
        armory.handle_message(&disarm_all(), now(1, 1));
        assert_eq!(ends(&armory), Some(60));
        assert!(reason(&mut armory).starts_with("not disarmed"));
    }

    #[test]
    fn a_replayed_arm_neither_extends_nor_revives() {
        let signed = signer().sign(&arm("drop", &[]));
        let mut armory = armory(Some(signer()));
        armory.handle_message(&signed, now(0, 0));
        armory.handle_message(&signed, now(0, 30));
        assert_eq!(ends(&armory), Some(60));
        armory.handle_message(&signer().sign(&disarm_all()), now(31, 31));
        armory.handle_message(&signed, now(32, 32));
        armory.forget_history();
        assert_eq!((ends(&armory), armory.take_news().len()), (None, 0));
    }
}
