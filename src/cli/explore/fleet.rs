//! Explores a live fleet: connects [`Fleet`] to a session and an operator.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{sleep, timeout};

use super::progress::{INTERRUPTED, Progress};
use super::{Brief, files};
use crate::bus::{Start, TopicSpec};
use crate::cli::config::analysis_in;
use crate::cli::demo;
use crate::experiment::Experiment;
use crate::explore::fleet::{Baseline, Fleet, Judge, Order, Reach, Seen, Traffic};
use crate::explore::{Ending, SPEND_FACTOR, Schedule};
use crate::model::text::{counted, suggest};
use crate::model::{ProbeResult, Timestamp};
use crate::observe::Board;
use crate::session::{Link, LiveOptions, Operator, Pipeline, Session, Snapshot, Testimony};

const STEP: Duration = Duration::from_millis(200);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_LIMIT_ON_WARMUP: Duration = Duration::from_secs(12);
/// Interceptors answer a ping at once, and send a hello every five seconds anyway.
const HELLO_PATIENCE: Duration = Duration::from_secs(8);
const BROKER_PATIENCE: Duration = Duration::from_secs(5);
const DEFAULT_SHARE: f64 = 0.3;
const CHECKS: [&str; 4] = ["lost_event", "duplicate_effect", "loop", "saga_incomplete"];

struct Driver<'a> {
    brief: Brief<'a>,
    progress: &'a mut Progress,
    session: &'a Session,
    seen: flume::Receiver<(Timestamp, Seen)>,
    operator: Operator,
    /// Present once the baseline is known.
    fleet: Option<Fleet>,
}

pub async fn explore<'a>(
    mut brief: Brief<'a>,
    progress: &'a mut Progress,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (Brief { args, connection, config, .. }, (witness, seen)) = (&brief, Testimony::new());
    let topics = [&args.topic, &brief.given.topics].into_iter().find(|topics| !topics.is_empty());
    let watching = LiveOptions {
        topics: topics.cloned().unwrap_or(vec!["*".to_owned()]),
        analysis: brief.analysis.clone(),
        threads: config.threads,
        witness: Some(Box::new(witness)),
        ..LiveOptions::control_only(Start::Now)
    };
    let (demo, link, session) = if let Some(kind) = args.demo {
        let started = demo::start(kind, args.seed, &args.services, watching, connection, config);
        let (demo, session) = started.await?;
        progress.begin(format!("the {} demo fleet", format!("{kind:?}").to_lowercase()));
        let link = demo.link.clone();
        (Some(demo), link, session)
    } else {
        let link = Link::connect(connection.resolve(config)?)?;
        link.options.check_may_arm()?;
        link.control.ensure_topics(&TopicSpec::own(&link.options.namespace))?;
        let session = Session::live(&link, watching)?;
        progress.begin(session.preamble.bus.clone());
        (None, link, session)
    };
    if !args.topic.is_empty() {
        let topics = args.topic.clone();
        brief.oracle.set(&["topics"], topics.into());
    }
    let operator = Operator::new(&link);
    let driver = Driver { brief, progress, session: &session, seen, operator, fleet: None };
    let outcome = Box::pin(driver.run(stop)).await;
    if let Some(demo) = demo {
        demo.stop().await;
    }
    session.stop()?;
    outcome
}

impl Driver<'_> {
    async fn run(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        self.operator.prepare().await?;
        let ending = tokio::select! {
            ending = self.explore() => ending,
            () = pin!(stop) => Ok(Some(Ending::Halted(INTERRUPTED.to_owned()))),
        };
        let disarmed = timeout(BROKER_PATIENCE, self.operator.disarm_own()).await;
        if let Err(error) = disarmed.context("the broker does not answer").flatten() {
            self.progress.warn(format!("warning: each fault runs to its own end: {error:#}"));
        }
        let (ending, outcome) = match ending {
            Ok(None) => return Ok(()),
            Ok(Some(ending)) => (ending, Ok(())),
            Err(error) if self.fleet.is_none() => return Err(error),
            Err(error) => (Ending::Halted(format!("{error:#}")), Err(error)),
        };
        match (&self.fleet, ending) {
            (Some(fleet), ending) => {
                let place = (&fleet.search, &self.brief.oracle, &*self.brief.args.out);
                files::conclude(self.progress, ending, place, |weakness| fleet.schedule(weakness))?;
            }
            (None, ending) => self.progress.change(|exploration| exploration.conclude(ending)),
        }
        outcome
    }

    fn snapshot(&self) -> Result<Arc<Snapshot>> {
        self.session.snapshots.has_changed().context("the observer has stopped")?;
        Ok(Arc::clone(&self.session.snapshots.borrow()))
    }

    fn reach(&self, board: &Board) -> Reach {
        let agents = self.brief.args.harness.agent.as_deref().unwrap_or("*");
        let hellos = board.faults.peers(board.now).map(|peer| &peer.hello);
        Reach::new(agents, hellos, self.operator.signs(), self.brief.playbook.clone())
    }

    /// Returns how the exploration ended, or `None` after a dry run.
    async fn explore(&mut self) -> Result<Option<Ending>> {
        let watched = match self.watch().await? {
            Ok(watched) => watched,
            Err(reason) => return Ok(Some(Ending::Halted(reason))),
        };
        let (args, board) = (self.brief.args, Arc::clone(&self.snapshot()?.present));
        let (judge, experiment) = self.judge(&watched.0)?;
        let share = args.share.unwrap_or(if args.demo.is_some() { 1.0 } else { DEFAULT_SHARE });
        let fleet = Fleet::new(watched, self.reach(&board), judge, share, args.seed);
        let has_passed =
            |result: &ProbeResult| matches!(result, ProbeResult::Exited { code: 0, .. });
        let flaw = if !experiment.probe(true).await.iter().all(has_passed) {
            Some("a probe does not pass with no fault; fix that first".to_owned())
        } else if let flaw @ Some(_) = fleet.flaw(&board) {
            flaw
        } else {
            fleet.is_done().then(|| "no interceptor can apply any of the faults to the work that was seen; check --agent and --allow".to_owned())
        };
        if let Some(flaw) = flaw {
            self.progress.change(|exploration| exploration.baseline = fleet.baseline.describe());
            return Ok(Some(Ending::Halted(flaw)));
        }
        self.progress.planned(fleet.baseline.describe(), &fleet.search);
        if args.dry_run {
            self.progress.foresee(&fleet.search, fleet.estimate());
            return Ok(None);
        }
        self.fleet = Some(fleet);
        loop {
            if let Some(ending) = self.step(&experiment, &board).await? {
                return Ok(Some(ending));
            }
        }
    }

    /// Watches healthy work. The inner error says why there is nothing to explore.
    async fn watch(&mut self) -> Result<Result<(Baseline, Traffic), String>> {
        let (args, mut traffic) = (self.brief.args, Traffic::default());
        let longest = args.warmup.unwrap_or(SHORTEST_LIMIT_ON_WARMUP.max(args.budget / 4));
        let start = self.snapshot()?.present.now.max(crate::session::wall_clock());
        loop {
            sleep(LOOK_INTERVAL).await;
            let board = Arc::clone(&self.snapshot()?.present);
            for (at, seen) in self.seen.drain() {
                traffic.add(at, seen);
            }
            let baseline = Baseline::of(&traffic, start, board.now);
            self.progress.change(|exploration| exploration.baseline = baseline.describe());
            let is_over = baseline.length >= longest || self.progress.time_left().is_zero();
            if (is_over || baseline.length >= HELLO_PATIENCE)
                && self.reach(&board).hellos.is_empty()
            {
                return Ok(Err(self.unheard(&board)));
            }
            let is_full = traffic.overflowed.is_some();
            if is_over || is_full || (args.warmup.is_none() && baseline.is_enough()) {
                return Ok(Ok((baseline, traffic)));
            }
        }
    }

    fn unheard(&self, board: &Board) -> String {
        let (reach, peers) = (self.reach(board), || board.faults.peers(board.now));
        let remedy = if peers().next().is_none() {
            "none is listening: start one with the same --namespace".to_owned()
        } else if !self.operator.signs() && peers().any(|peer| peer.hello.signed) {
            "some obey only signed commands: set FAULTDECK_SECRET".to_owned()
        } else {
            let agents: std::collections::BTreeSet<_> =
                peers().map(|it| it.hello.agent.as_str()).collect();
            format!(
                "of {}, {}",
                counted(agents.len() as u64, "agent"),
                suggest(&reach.agents, agents)
            )
        };
        format!("no interceptor answers for `{}`; {remedy}", reach.agents)
    }

    /// Adds the baseline's limits to the oracle, and builds the judge from it.
    fn judge(&mut self, baseline: &Baseline) -> Result<(Judge, Experiment)> {
        let oracle = &mut self.brief.oracle;
        for check in CHECKS {
            oracle.expect(check, 0);
        }
        if baseline.most_tokens > 0 {
            oracle.limit_conversations(baseline.most_tokens.saturating_mul(SPEND_FACTOR));
        }
        let phases = Some([baseline.length, Duration::ZERO, baseline.quiet]);
        let text = oracle.trial_file(&Schedule { faults: Vec::new(), phases });
        let experiment = Experiment::parse_with_any_faults(&text, Path::new("/"), None, None);
        let experiment = experiment.map_err(|cause| anyhow!(cause))?;
        let folder =
            self.brief.args.with.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        let analysis = self.brief.analysis.over(&analysis_in(&text, folder)?.0);
        let preamble = self.session.preamble.clone();
        let settings = Pipeline::new(&preamble, &analysis)?.observer.settings().clone();
        let observer = Box::new(move || {
            Pipeline::new(&preamble, &analysis)
                .expect("these settings have been read before")
                .observer
        });
        let (plan, defaults) = (experiment.plan.clone(), oracle.defaults());
        Ok((Judge { observer, settings, plan, defaults }, experiment))
    }

    /// `start` is the board as it was before the first trial.
    async fn step(&mut self, experiment: &Experiment, start: &Board) -> Result<Option<Ending>> {
        let (snapshot, time_left) = (self.snapshot()?, self.progress.time_left());
        let Some(fleet) = &mut self.fleet else { return Ok(None) };
        self.seen.drain().for_each(|(at, seen)| fleet.see(at, seen));
        let is_up_to_date = snapshot.health.connected && !snapshot.health.behind;
        let (board, operator) = (&snapshot.present, &self.operator);
        let orders = if is_up_to_date { fleet.step(board, time_left) } else { Vec::new() };
        let mut ending = obey(orders, fleet, operator, experiment).await?;
        match (is_up_to_date && ending.is_none()).then(|| fleet.judge_next(board)).flatten() {
            Some(orders) => {
                ending = obey(orders, fleet, operator, experiment).await?;
                tokio::task::yield_now().await;
            }
            None => sleep(STEP).await,
        }
        let overspent = self.progress.update(&mut fleet.search, fleet.tokens, fleet.cost);
        let aborted = experiment.guard.passed(start, &snapshot.present).map(Ending::Limit);
        let is_late =
            time_left.is_zero() || (fleet.is_idle() && !fleet.has_time_for_more(time_left));
        let done = fleet.is_done().then_some(Ending::NothingLeft);
        Ok(ending.or(overspent).or(aborted).or(done).or(is_late.then_some(Ending::OutOfTime)))
    }
}

/// Returns the ending, if one of the orders is to halt.
async fn obey(
    orders: Vec<Order>,
    fleet: &mut Fleet,
    operator: &Operator,
    experiment: &Experiment,
) -> Result<Option<Ending>> {
    for order in orders {
        match order {
            Order::Arm { trial, faults, lasts } => {
                let mut ids = Vec::new();
                for fault in faults {
                    ids.push(operator.arm(fault, lasts).await.context("could not arm a fault")?);
                }
                fleet.armed(trial, ids);
            }
            Order::Disarm(ids) => {
                for id in ids {
                    operator.disarm(Some(id)).await.context("could not disarm a fault")?;
                }
            }
            Order::Probe { trial } => fleet.probed(trial, experiment.probe(false).await),
            Order::Halt(reason) => return Ok(Some(Ending::Halted(reason))),
        }
    }
    Ok(None)
}
