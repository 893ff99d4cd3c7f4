//! A simulated fleet on simulated time: `intake → worker → biller`, with an interceptor at each reader.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use wildmatch::WildMatch;

use crate::explore::fleet::{Baseline, Fleet, Judge, Order, Reach, Seen, Traffic};
use crate::explore::{Ending, Exploration, Mark, Playbook};
use crate::fault::observed;
use crate::model::{
    Answer, Arm, Command, Disarm, Event, Expectation, FaultStatus, FindingKind, Hello, HitSample,
    Limit, Measure, Message, Plan, Point, Status, Timestamp, Verdict,
};
use crate::observe::{Board, Change, Observer, Settings};

const TICK: Duration = Duration::from_millis(100);
const TICKS_BETWEEN_JOBS: u64 = 3;
const SHARE: f64 = 0.5;

/// What the worker does with a message that it cannot read. The biller makes a dead letter of it.
#[derive(Clone, Copy, PartialEq)]
enum OnBroken {
    DeadLetter,
    /// It also tells the biller, which has nothing to say to that.
    DeadLetterAndTell,
    /// Its dead letter names neither the job nor the message.
    BareDeadLetter,
    Skip,
    /// It makes a dead letter of an ordinary job, but skips a quote.
    SkipQuotes,
    TryAgainMuchLater,
    Die,
}

struct World {
    on_broken: OnBroken,
    is_idempotent: bool,
    /// The worker loses one job in this many, with no fault.
    loses_every: u64,
    /// Which job numbers are quotes: a rare kind of job that ends at the worker.
    is_quote: fn(u64) -> bool,
    is_worker_dead: bool,
    board: Board,
    seen: Vec<(Timestamp, Seen)>,
    ticks: u64,
    due: BTreeMap<u64, Vec<Arc<Event>>>,
    live: Vec<Arm>,
    billed: HashSet<String>,
    parked: HashSet<String>,
    jobs_hit: HashSet<String>,
    serial: u64,
}

fn number_of(job: &str) -> u64 {
    job["job-".len()..].parse().unwrap()
}

impl World {
    fn new(on_broken: OnBroken, is_idempotent: bool) -> Self {
        let (board, seen, due, live, billed, parked, jobs_hit) = Default::default();
        let (loses_every, is_worker_dead) = (u64::MAX, false);
        Self {
            on_broken,
            is_idempotent,
            loses_every,
            is_quote: |_| false,
            is_worker_dead,
            board,
            seen,
            ticks: 0,
            due,
            live,
            billed,
            parked,
            jobs_hit,
            serial: 0,
        }
    }

    fn wants(&self, job: &str) -> &'static str {
        if (self.is_quote)(number_of(job)) { "quote" } else { "work" }
    }

    fn publish(
        &mut self,
        agent: &str,
        to: Option<&str>,
        kind: &str,
        job: &str,
        parent: Option<&Event>,
    ) {
        self.serial += 1;
        let effect = (kind == "billed").then(|| format!("bill:{job}"));
        let (id, parent_id) = (format!("e{}", self.serial), parent.and_then(|it| it.id.as_ref()));
        let mut body = json!({"id": id, "agent": agent, "to": to, "type": kind, "parent_id": parent_id, "effect": effect});
        if !job.is_empty() {
            body["conversation"] = job.into();
            body["payload"] = json!({"wants": self.wants(job)});
        }
        let message =
            Message::new(to.unwrap_or(kind), body.to_string()).with_position(0, self.serial);
        let event = Arc::new(observed::events(&message).remove(0));
        self.due.entry(self.ticks + 1).or_default().extend(to.map(|_| Arc::clone(&event)));
        self.seen.push((self.board.now, Seen::Event(event)));
    }

    fn command(&mut self, command: Command) {
        self.board.apply(&Change::Command { at: self.board.now, command: command.clone() });
        self.seen.push((self.board.now, Seen::Command(command.into())));
    }

    /// Ends the fault, and names its hit if it has had one.
    fn end(&mut self, arm: &Arm, hit: Option<&Event>) {
        let sample = hit.map(|event| HitSample { event: event.name(), before: None, after: None });
        let status = Status::Ack(FaultStatus {
            interceptor: "i".into(),
            agent: arm.fault.agent.clone().unwrap_or_default().into(),
            fault: arm.id.clone(),
            state: Answer::Ended,
            reason: hit.map(|_| "it has had its hit".to_owned()),
            hits: hit.is_some().into(),
            undecodable: 0,
            obstacle: None,
            samples: sample.into_iter().collect(),
        });
        self.board.apply(&Change::Status { at: self.board.now, status: status.clone() });
        self.seen.push((self.board.now, Seen::Status(status.into())));
    }

    fn deliver(&mut self, event: &Arc<Event>) {
        let (agent, job) = (event.to.as_deref().unwrap(), event.conversation.as_deref().unwrap());
        let wants = self.wants(job);
        let selects = |arm: &Arm| {
            let lane = arm.fault.conversation.as_deref().unwrap_or("*");
            arm.fault.selects_agent(agent)
                && WildMatch::new(lane).matches(job)
                && arm
                    .fault
                    .conditions
                    .iter()
                    .all(|it| it.path == "payload.wants" && it.value == wants)
        };
        let arm = self.live.iter().position(selects).map(|index| self.live.remove(index));
        if let Some(arm) = &arm {
            self.jobs_hit.insert(job.to_owned());
            self.end(arm, Some(event));
        }
        let kind = arm.map(|arm| arm.fault.kind).unwrap_or_default();
        if kind == "duplicate" {
            self.due.entry(self.ticks + 1).or_default().push(Arc::clone(event));
        }
        let number = number_of(job);
        match (agent, (kind == "malformed").then_some(self.on_broken)) {
            ("biller", _) if self.parked.contains(job) => {}
            ("worker", Some(OnBroken::DeadLetterAndTell)) => {
                self.parked.insert(job.to_owned());
                self.publish(agent, None, "dead_letter", job, Some(event));
                self.publish(agent, Some("biller"), "bill", job, Some(event));
            }
            (_, Some(OnBroken::SkipQuotes)) if wants == "quote" => {}
            ("biller", Some(_)) | (_, Some(OnBroken::DeadLetter | OnBroken::SkipQuotes)) => {
                self.publish(agent, None, "dead_letter", job, Some(event));
            }
            (_, Some(OnBroken::BareDeadLetter)) => {
                self.publish(agent, None, "dead_letter", "", None);
            }
            (_, Some(OnBroken::Skip)) => {}
            (_, Some(OnBroken::Die)) => self.is_worker_dead = true,
            (_, Some(OnBroken::TryAgainMuchLater)) => {
                self.due.entry(self.ticks + 90).or_default().push(Arc::clone(event));
            }
            ("worker", None) if self.is_worker_dead || number.is_multiple_of(self.loses_every) => {}
            ("worker", None) if wants == "quote" => {
                self.publish(agent, None, "quoted", job, Some(event));
            }
            ("worker", None) => self.publish(agent, Some("biller"), "bill", job, Some(event)),
            _ if !self.billed.insert(job.to_owned()) && self.is_idempotent => {
                self.publish(agent, None, "ignored", job, Some(event));
            }
            _ => self.publish(agent, None, "billed", job, Some(event)),
        }
    }

    fn tick(&mut self) {
        self.ticks += 1;
        self.board.apply(&Change::Clock(self.board.now + TICK));
        if self.ticks.is_multiple_of(TICKS_BETWEEN_JOBS) {
            self.publish(
                "intake",
                Some("worker"),
                "job",
                &format!("job-{}", self.ticks / TICKS_BETWEEN_JOBS),
                None,
            );
        }
        for event in self.due.remove(&self.ticks).unwrap_or_default() {
            self.deliver(&event);
        }
    }

    fn watch(&mut self, seconds: u32) -> Fleet {
        (0..seconds * 10).for_each(|_| self.tick());
        let mut traffic = Traffic::default();
        for (at, seen) in self.seen.drain(..) {
            traffic.add(at, seen);
        }
        let hellos = ["worker", "biller"].map(|agent| Hello {
            agent: agent.into(),
            kinds: vec!["duplicate".into(), "malformed".into()],
            points: vec![Point::Consume],
            ..Hello::default()
        });
        let kinds = [FindingKind::LostEvent, FindingKind::DuplicateEffect];
        let expect = |kind| Expectation {
            measure: Measure::Findings(Some(kind)),
            agent: None,
            limit: Limit::AtMost(0.0),
        };
        let judge = Judge {
            observer: Box::new(|| Observer::new(&Settings::default(), None)),
            settings: Settings::default(),
            plan: Plan {
                expectations: kinds.map(expect).into(),
                warmup: TICK * 100,
                ..Plan::default()
            },
            defaults: kinds.map(|kind| kind.to_string()).into(),
        };
        let baseline = Baseline::of(&traffic, Timestamp::default(), self.board.now);
        Fleet::new(
            (baseline, traffic),
            Reach::new("*", hellos.iter(), false, Playbook::default()),
            judge,
            SHARE,
            0,
        )
    }

    fn explore(&mut self) -> Exploration {
        self.explore_with_news().0
    }

    /// Also returns the progress lines.
    fn explore_with_news(&mut self) -> (Exploration, Vec<String>) {
        let (mut fleet, mut ending) = (self.watch(15), None);
        assert_eq!(fleet.flaw(&self.board), None);
        while ending.is_none() {
            assert!(self.ticks < 6000, "it never ends: {:#?}", fleet.search.news);
            self.tick();
            self.seen.drain(..).for_each(|(at, seen)| fleet.see(at, seen));
            let mut orders = fleet.step(&self.board, Duration::MAX);
            orders.extend(fleet.judge_next(&self.board).unwrap_or_default());
            for order in orders {
                ending = ending.or(self.obey(order, &mut fleet));
            }
            ending = ending.or(fleet.is_done().then_some(Ending::NothingLeft));
        }
        let mut exploration = Exploration::default();
        exploration.update(&fleet.search);
        exploration.conclude(ending.unwrap());
        (exploration, fleet.search.news)
    }

    fn obey(&mut self, order: Order, fleet: &mut Fleet) -> Option<Ending> {
        let (issued, operator) = (self.board.now, "tests".into());
        match order {
            Order::Arm { trial, mut faults, lasts } => {
                let (id, duration_ms) = (format!("f{trial}").into(), lasts.as_millis() as u64);
                let arm = Arm {
                    id,
                    operator,
                    issued,
                    deadline: issued + lasts,
                    duration_ms,
                    fault: faults.remove(0),
                };
                fleet.armed(trial, vec![arm.id.clone()]);
                self.live.push(arm.clone());
                self.command(Command::Arm(arm.into()));
            }
            Order::Disarm(mut ids) => {
                if let Some(index) = self.live.iter().position(|arm| ids.contains(&arm.id)) {
                    let arm = self.live.remove(index);
                    self.end(&arm, None);
                }
                self.command(Command::Disarm(Disarm { id: ids.pop(), operator, issued }));
            }
            Order::Probe { .. } => unreachable!("there are no probes"),
            Order::Halt(reason) => return Some(Ending::Halted(reason)),
        }
        None
    }
}

fn sentences(exploration: &Exploration) -> Vec<&str> {
    exploration.weaknesses.iter().map(|weakness| weakness.summary.as_str()).collect()
}

#[test]
fn trials_side_by_side_find_each_bug_once_and_keep_to_their_lanes() {
    let mut world = World::new(OnBroken::Skip, false);
    let found = world.explore();
    assert_eq!(
        sentences(&found),
        [
            "When biller gets `bill` twice, biller does `bill` twice.",
            "When worker gets a truncated `job`, worker loses the work."
        ],
        "{found:#?}"
    );
    assert_eq!(found.weaknesses[0].also, ["worker gets `job` twice"]);
    assert_eq!(found.mark("biller", "malformed"), Some(Mark::Held));
    assert!(world.jobs_hit.iter().all(|job| job.ends_with(['0', '1', '2', '3', '4'])));
}

#[test]
fn a_sound_fleet_passes() {
    let found = World::new(OnBroken::DeadLetter, true).explore();
    assert_eq!(
        (found.verdict, found.cases(Mark::Held).count()),
        (Some(Verdict::Pass), 4),
        "{found:#?}"
    );
}

#[test]
fn an_unanswered_message_beside_a_dead_letter_is_neither_a_weakness_nor_held() {
    let found = World::new(OnBroken::DeadLetterAndTell, true).explore();
    assert_eq!(
        (found.weaknesses.len(), found.mark("worker", "malformed")),
        (0, Some(Mark::NotJudged)),
        "{found:#?}"
    );
}

/// Explores a worker that loses only broken quotes, and counts the trials that had no hit.
fn misses_before_the_lost_quote_is_found(is_quote: fn(u64) -> bool) -> usize {
    let mut world = World { is_quote, ..World::new(OnBroken::SkipQuotes, true) };
    let (found, news) = world.explore_with_news();
    let sentence = r#"When worker gets a truncated `job` with `payload.wants` "quote", worker loses the work."#;
    assert_eq!(sentences(&found), [sentence], "{news:#?}");
    assert!(found.weaknesses[0].faults[0].arguments().contains("--where payload.wants=quote"));
    news.iter().filter(|line| line.contains("no hit")).count()
}

#[test]
fn a_loss_on_a_rare_branch_is_found_though_the_usual_one_holds() {
    assert_eq!(misses_before_the_lost_quote_is_found(|job| job % 7 == 6), 0);
}

#[test]
fn a_fault_that_had_no_hit_in_its_lane_is_tried_again_on_all_work() {
    // No trial gets the lanes of the jobs that end in 7, 8 or 9.
    assert!(misses_before_the_lost_quote_is_found(|job| job % 10 >= 7) > 0);
}

#[test]
fn a_branch_too_rare_for_a_lane_is_tried_on_all_work_from_the_start() {
    assert_eq!(misses_before_the_lost_quote_is_found(|job| job % 40 == 19), 0);
}

#[test]
fn a_dead_letter_that_names_no_conversation_proves_no_loss_and_no_pass() {
    let found = World::new(OnBroken::BareDeadLetter, true).explore();
    assert_eq!(found.verdict, Some(Verdict::Inconclusive), "{found:#?}");
    assert!(found.reasons[0].contains("named no conversation"), "{:?}", found.reasons);
}

#[test]
fn work_that_turns_up_after_all_was_not_lost() {
    let found = World::new(OnBroken::TryAgainMuchLater, true).explore();
    assert_eq!(
        (found.verdict, found.mark("worker", "malformed")),
        (Some(Verdict::Pass), Some(Mark::Held)),
        "{found:#?}"
    );
}

#[test]
fn a_fault_that_brings_the_fleet_down_is_the_only_one_blamed() {
    let found = World::new(OnBroken::Die, true).explore();
    let sentence = "When worker gets a truncated `job`, worker loses the work, and later work stops there too.";
    assert_eq!(sentences(&found), [sentence], "{found:#?}");
    assert!(found.reasons[0].contains("did not recover"), "{:?}", found.reasons);
}

#[test]
fn a_baseline_that_is_thin_or_broken_is_refused() {
    let flaw = |seconds, loses_every| {
        let mut world = World { loses_every, ..World::new(OnBroken::Skip, true) };
        world.watch(seconds).flaw(&world.board).unwrap_or_default()
    };
    assert!(flaw(4, u64::MAX).contains("too thin"));
    assert!(flaw(15, 20).contains("broken with no fault"), "{}", flaw(15, 20));
}
