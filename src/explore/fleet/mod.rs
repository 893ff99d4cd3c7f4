//! Exploring a live fleet: many trials at once, each on conversations of its own.
//!
//! [`Fleet`] does no I/O. Its caller passes in what the session sees and the time, and gets back
//! orders to arm and disarm faults.

mod baseline;
mod course;
mod health;
mod lanes;
mod launch;
mod pace;
mod sites;
mod slice;
mod traffic;
mod trial;

use std::time::Duration;

pub use baseline::Baseline;
use foldhash::{HashMap, HashSet};
use health::Suspect;
use lanes::Lanes;
pub use sites::Reach;
pub use traffic::{Seen, Traffic};
use trial::{LOOK_BACK, Trial};

use super::case::CaseId;
use super::search::Search;
use super::story::sender;
use crate::model::{Fault, Plan, ProbeResult, Text, Timestamp};
use crate::observe::{Board, Observer, Settings};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);

/// What judges a trial.
pub struct Judge {
    /// Makes an observer that has seen nothing yet.
    pub observer: Box<dyn Fn() -> Observer>,
    pub settings: Settings,
    /// Its expectations and probes, with no faults.
    pub plan: Plan,
    /// The names of the checks that the baseline supplies.
    pub defaults: Vec<String>,
}

pub enum Order {
    /// Arm these, and give their ids to [`Fleet::armed`].
    Arm {
        trial: u64,
        faults: Vec<Fault>,
        lasts: Duration,
    },
    Disarm(Vec<Text>),
    /// Run the probes, and give their results to [`Fleet::probed`].
    Probe {
        trial: u64,
    },
    /// The exploration cannot go on, for this reason.
    Halt(String),
}

pub struct Fleet {
    pub search: Search,
    pub baseline: Baseline,
    /// What the conversations of the trials have spent.
    pub tokens: u64,
    pub cost: f64,
    traffic: Traffic,
    reach: Reach,
    lanes: Lanes,
    judge: Judge,
    /// The greatest share of all conversations that faults may hit.
    share: f64,
    conversations_seen: u64,
    conversations_hit: u64,
    running: Vec<Trial>,
    trials_begun: u64,
    own_ids: HashSet<Text>,
    /// How long work must be silent to count as lost. It grows if lost work turns up after all.
    cooldown: Duration,
    /// The conversations that were taken for lost, each with its case and its last event's time.
    lost: HashMap<Text, (CaseId, Timestamp)>,
    /// The baseline's conversations that have stayed silent since. If many resume, the baseline was
    /// wrong to treat them as finished.
    ended: HashSet<Text>,
    /// For each flow, when it became unhealthy.
    ailing_since: Vec<Option<Timestamp>>,
    suspects: Vec<Suspect>,
    next_tidying: Timestamp,
}

impl Fleet {
    pub fn new(
        (baseline, traffic): (Baseline, Traffic),
        mut reach: Reach,
        judge: Judge,
        share: f64,
        seed: u64,
    ) -> Self {
        let lanes = Lanes::of(&baseline, share);
        reach.senders =
            baseline.samples().flat_map(|it| it.messages()).filter_map(sender).cloned().collect();
        let samples = baseline.flows.values().enumerate().flat_map(|(index, flow)| {
            let per_second = flow.per_second / flow.samples.len() as f64;
            flow.samples.iter().map(move |sample| (sample, 1 << index, per_second))
        });
        Self {
            search: Search::new(reach.injections(samples, |_| true, &lanes), seed),
            tokens: 0,
            cost: 0.0,
            conversations_seen: baseline.samples().count() as u64,
            conversations_hit: 0,
            running: Vec::new(),
            trials_begun: 0,
            own_ids: HashSet::default(),
            cooldown: pace::first_cooldown(&baseline),
            lost: HashMap::default(),
            ended: baseline.samples().map(|it| it.name.clone()).collect(),
            ailing_since: vec![None; baseline.flows.len()],
            suspects: Vec::new(),
            next_tidying: baseline.end,
            baseline,
            traffic,
            reach,
            lanes,
            judge,
            share,
        }
    }

    pub fn see(&mut self, at: Timestamp, seen: Seen) {
        let spend = match &seen {
            Seen::Event(event) => (event.tokens(), event.cost.unwrap_or(0.0)),
            _ => (0, 0.0),
        };
        let Some(conversation) = self.traffic.add(at, seen) else { return };
        let (flow, lane) =
            (self.baseline.flow_of(conversation), self.lanes.lane_of(&conversation.key));
        self.conversations_seen += u64::from(flow != 0 && conversation.events.len() == 1);
        let toucher = self.running.iter().find(|trial| trial.reaches(flow, lane, at));
        conversation.owner = conversation.owner.or(toucher.map(|trial| trial.number));
        if conversation.owner.is_some() {
            (self.tokens, self.cost) = (self.tokens.saturating_add(spend.0), self.cost + spend.1);
        }
        // A trial that runs alone, such as a crash, may redeliver old messages. Those do not show
        // that the system is slow.
        if self.running.iter().any(|trial| trial.is_alone) {
            return;
        }
        self.ended.remove(&conversation.name);
        if let Some((case, last)) = self.lost.remove(&conversation.name) {
            self.cooldown = self.cooldown.max(at.since(last) * 2);
            self.search.withdraw(case);
        }
    }

    pub fn armed(&mut self, number: u64, ids: Vec<Text>) {
        self.own_ids.extend(ids.iter().cloned());
        if let Some(trial) = self.running.iter_mut().find(|trial| trial.number == number) {
            trial.ids = ids;
        }
    }

    pub fn probed(&mut self, number: u64, results: Vec<ProbeResult>) {
        if let Some(trial) = self.running.iter_mut().find(|trial| trial.number == number) {
            trial.probes = Some(results);
        }
    }

    pub fn is_done(&self) -> bool {
        self.running.is_empty() && self.search.queue().is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// Advances the trials and starts new ones. `board` is the live session's, and everything in it
    /// must already have been passed to [`Self::see`]. `time_left` is the rest of the time budget.
    pub fn step(&mut self, board: &Board, time_left: Duration) -> Vec<Order> {
        let (now, mut orders) = (board.now, Vec::new());
        for mut trial in std::mem::take(&mut self.running) {
            orders.extend(self.follow_faults(&mut trial, board));
            self.running.push(trial);
        }
        if now >= self.next_tidying {
            self.next_tidying = now + TIDY_INTERVAL;
            orders.extend(self.tidy(now).map(Order::Halt));
        }
        if !orders.iter().any(|order| matches!(order, Order::Halt(_))) {
            self.begin_trials(now, time_left, &mut orders);
        }
        orders
    }

    /// Evicts old traffic and checks the fleet's health. Returns why the exploration must end, if
    /// it must.
    fn tidy(&mut self, now: Timestamp) -> Option<String> {
        let is_in_trial = |owner| self.running.iter().any(|trial| Some(trial.number) == owner);
        let earliest = self.running.iter().map(|trial| trial.armed).fold(now, Timestamp::min);
        self.traffic.forget(now - self.cooldown * 4, |it| is_in_trial(it.owner));
        self.traffic.forget_notices(earliest - LOOK_BACK);
        if self.ended.len() * 4 < self.baseline.samples().count() * 3 {
            self.search = Search::default();
            let reason = "the baseline's conversations went on after they seemed to have ended, so no trial can be trusted; give a longer --warmup";
            return Some(reason.to_owned());
        }
        self.check_health(now)
    }

    /// Whether the user added checks or probes. Those cover the whole fleet, so trials must run one
    /// at a time.
    fn is_judged_whole(&self) -> bool {
        !self.judge.plan.probes.is_empty()
            || self.judge.plan.expectations.len() > self.judge.defaults.len()
    }
}
