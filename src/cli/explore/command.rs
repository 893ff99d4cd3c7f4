//! Explores around a command. Each trial is one `faultdeck run FILE -- COMMAND`, in this process.

use std::cell::Cell;
use std::collections::HashMap;
use std::path::Path;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::progress::{INTERRUPTED, Progress};
use super::{Brief, files};
use crate::bus::Start;
use crate::cli::wrap::{Harness, Job, agent_of, name_of};
use crate::console::Mood;
use crate::experiment::{Around, Experiment, Runner};
use crate::explore::calls::{Run, Trial};
use crate::explore::{CaseId, Ending, Injection, Outcome, SPEND_FACTOR, Schedule, Search};
use crate::intercept::http::Cassette;
use crate::model::text::{counted, suggest};
use crate::model::time::{brief, exact};
use crate::model::{Check, Verdict, Wrapped};
use crate::observe::Board;
use crate::session::{LiveOptions, Session};

/// The default timeout is this plus the time of five healthy runs. It allows for retries with
/// backoff.
const PATIENCE: Duration = Duration::from_secs(15);
const HEALTHY_RUNS_OF_PATIENCE: u32 = 5;
/// A command that one fault has hit this many times is taken to be looping, and is stopped.
const MAX_HITS: u64 = 40;
const OUTPUT_LINES_SHOWN: usize = 10;

struct Driver<'a, Stop> {
    brief: Brief<'a>,
    progress: &'a mut Progress,
    stop: Pin<&'a mut Stop>,
    cassette: Option<Cassette>,
    /// The command writes to the bus itself, or it is not yet known whether it does.
    may_publish: bool,
    /// Set if the budget or the user has cut the latest run short.
    ending: Option<Ending>,
    /// The end of the latest run's output.
    output: Vec<String>,
    tokens: u64,
    cost: f64,
}

pub async fn explore(
    brief: Brief<'_>,
    progress: &mut Progress,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let cassette = brief.args.harness.cassette.open()?;
    progress.begin(format!("`{}`", name_of(&brief.args.command)));
    let (stop, output) = (pin!(stop), Vec::new());
    let mut driver = Driver {
        brief,
        progress,
        stop,
        cassette,
        may_publish: true,
        ending: None,
        output,
        tokens: 0,
        cost: 0.0,
    };
    let outcome = driver.explore().await;
    if let Some(cassette) = &driver.cassette {
        cassette.finish().await;
    }
    outcome
}

/// Why a run with no faults cannot serve as the baseline, if there is a reason.
fn flaw(board: &Board) -> Option<String> {
    let standing = board.experiment.as_ref()?;
    let is_unsound = |check: &&Check| {
        check.outcome == Verdict::Fail
            || (check.limit.starts_with("exit") && check.outcome != Verdict::Pass)
    };
    let spoiled = board.command.as_ref().and_then(|end| end.spoiled.clone());
    let unsound = standing.checks.iter().find(is_unsound);
    let unsound = unsound
        .map(|check| check.reason().or(standing.reasons.first().cloned()).unwrap_or_default());
    spoiled.or(unsound.map(|cause| format!("the command is broken with no fault: {cause}")))
}

impl<Stop: Future<Output = ()>> Driver<'_, Stop> {
    async fn explore(&mut self) -> Result<()> {
        let Some((healthy, took)) = self.watch().await? else { return Ok(()) };
        let mut search =
            Search::new(healthy.injections(&self.brief.playbook), self.brief.args.seed);
        let baseline = format!(
            "{} in each run, which takes {}",
            counted(healthy.len() as u64, "call"),
            brief(took)
        );
        self.progress.planned(baseline, &search);
        if search.queue().is_empty() {
            self.progress.halt("none of the allowed faults applies to its calls; check --allow");
            return Ok(());
        }
        if self.brief.args.dry_run {
            self.progress.foresee(&search, took * search.queue().len() as u32);
            return Ok(());
        }
        let (ending, outcome) = match self.try_cases(&mut search, healthy, took).await {
            Ok(ending) => (ending, Ok(())),
            Err(error) => (Ending::Halted(format!("{error:#}")), Err(error)),
        };
        let place = (&search, &self.brief.oracle, &*self.brief.args.out);
        let schedule =
            |it: &crate::explore::Weakness| Schedule { faults: it.faults.clone(), phases: None };
        files::conclude(self.progress, ending, place, schedule).and(outcome)
    }

    /// Runs the command twice with no faults, and sets the oracle's limits from those runs. The
    /// second run shows that the command can be repeated, and how long it takes from a cassette.
    async fn watch(&mut self) -> Result<Option<(Run, Duration)>> {
        for check in ["duplicate_effect", "loop"] {
            self.brief.oracle.expect(check, 0);
        }
        if let Some(timeout) = self.brief.args.timeout {
            self.brief.oracle.set(&["timeout"], exact(timeout).into());
        }
        let (mut healthy, mut took, mut slowest, mut tokens) =
            (Run::default(), Duration::ZERO, Duration::ZERO, 0);
        for _ in 0..2 {
            let started = Instant::now();
            let board = self.run(&[]).await?;
            (healthy, took) = (Run::of(&board.recent, &[]), started.elapsed());
            (slowest, tokens) = (slowest.max(took), tokens.max(board.usage.total()));
            self.may_publish = board.recent.iter().any(|event| !event.from_interceptor);
            let silent = "no call came through the sidecar; the command must take its base URL from a variable such as OPENAI_BASE_URL, or from one that --url-var names";
            let problem = match self.ending.take() {
                Some(Ending::Halted(reason)) => Some(reason),
                Some(_) => Some(
                    "the budget ran out before two healthy runs had ended; raise --budget"
                        .to_owned(),
                ),
                None => flaw(&board).or(healthy.is_empty().then(|| silent.to_owned())),
            };
            if let Some(problem) = problem {
                for line in std::mem::take(&mut self.output) {
                    self.progress.warn(line);
                }
                self.progress.halt(problem);
                return Ok(None);
            }
        }
        let playbook = &mut self.brief.playbook;
        if !playbook.effects.is_empty() && !healthy.tools().any(|tool| playbook.has_effects(tool)) {
            let glob = std::mem::take(&mut playbook.effects).remove(0);
            let tools: std::collections::BTreeSet<_> = healthy.tools().collect();
            self.progress.warn(format!(
                "warning: --effect {glob} names no tool that a healthy run calls; {}",
                suggest(&glob, tools)
            ));
        }
        if tokens > 0 {
            self.brief.oracle.expect("tokens", tokens.saturating_mul(SPEND_FACTOR));
        }
        if !self.brief.oracle.has("timeout") {
            let timeout =
                Duration::from_secs((PATIENCE + slowest * HEALTHY_RUNS_OF_PATIENCE).as_secs());
            self.brief.oracle.set(&["timeout"], exact(timeout).into());
        }
        Ok(Some((healthy, took)))
    }

    async fn try_cases(
        &mut self,
        search: &mut Search,
        healthy: Run,
        took: Duration,
    ) -> Result<Ending> {
        let Brief { args, given, oracle, .. } = &self.brief;
        let has_own_limits =
            args.timeout.or(given.timeout).is_some() || !given.guard.limits.is_empty();
        let defaults = oracle.defaults();
        // The runs that later trials are compared with, keyed by their faults.
        let mut runs = HashMap::from([(String::new(), healthy)]);
        let key = |faults: &[Injection]| faults.iter().map(Injection::id).collect::<String>();
        loop {
            let Some(&case) = search.queue().first() else { return Ok(Ending::NothingLeft) };
            // A new case needs time for its repeats too.
            if took * if search.is_follow_up(case) { 1 } else { 4 } > self.progress.time_left() {
                return Ok(Ending::OutOfTime);
            }
            search.start(case);
            if let Some(ending) = self.progress.update(search, self.tokens, self.cost) {
                return Ok(ending);
            }
            let faults = search.faults(case).to_vec();
            let board = self.run(&faults).await?;
            if let Some(ending) = self.ending.take() {
                return Ok(ending);
            }
            let trial =
                Trial { board: &board, faults: &faults, defaults: &defaults, has_own_limits };
            let (run, before) = (trial.run(), runs.get(&key(&faults[..faults.len() - 1])));
            let observation = trial.observe(&run, before.unwrap_or(&run), &self.brief.playbook);
            if !observation.detours.is_empty() {
                runs.insert(key(&faults), run);
            }
            let has_failed_probe = matches!(&observation.outcome, Outcome::Broke(breach)
                if breach.harms.iter().any(|harm| self.brief.given.plan.probes.contains(&harm.check)));
            search.record(case, observation);
            self.progress.update(search, self.tokens, self.cost);
            // The command's output may hold secrets, so it is shown to the operator but not put in
            // reports.
            let has_failed = board.command.as_ref().is_some_and(|end| end.exit_code != Some(0));
            if let Some(line) =
                self.output.last().filter(|_| has_failed && search.is_new_suspect(case))
            {
                self.progress.say(&format!("{:18}its last line: {line}", ""));
            }
            if search.is_new_suspect(case)
                && let Some(ending) = self.check_health(search, case, has_failed_probe).await?
            {
                return Ok(ending);
            }
        }
    }

    /// Runs the command again with no faults. A trial can leave state behind, and an upstream can
    /// go down, and either would break every later trial.
    async fn check_health(
        &mut self,
        search: &mut Search,
        case: CaseId,
        has_failed_probe: bool,
    ) -> Result<Option<Ending>> {
        let board = self.run(&[]).await?;
        let Some(flaw) = flaw(&board).filter(|_| self.ending.is_none()) else {
            return Ok(self.ending.take());
        };
        if has_failed_probe {
            search.take_on_trust(case, None);
        }
        let what = search.describe(case);
        Ok(Some(Ending::Halted(format!(
            "since the trial in which {what}, {flaw}; let the command reset its state when it starts"
        ))))
    }

    async fn run(&mut self, faults: &[Injection]) -> Result<Arc<Board>> {
        let Brief { args, connection, config, analysis, oracle, .. } = &self.brief;
        let upstreams = args.harness.upstreams()?;
        let setup = args.harness.setup(&agent_of(&args.command), upstreams, self.cassette.clone());
        let command = Wrapped { name: name_of(&args.command), interceptor: setup.interceptor() };
        let schedule =
            Schedule { faults: faults.iter().map(Injection::fault).collect(), phases: None };
        let (text, around) = (oracle.trial_file(&schedule), Some(Around { command, agent: None }));
        let experiment = Experiment::parse_with_any_faults(&text, Path::new("/"), None, around);
        let experiment = experiment.map_err(|cause| anyhow!(cause))?;
        let watching = LiveOptions {
            analysis: analysis.clone(),
            experiment: Some(Arc::new(experiment.plan.clone())),
            ..LiveOptions::control_only(Start::Now)
        };
        let fetched = |cassette: &Option<Cassette>| cassette.as_ref().map(|it| it.tally().added);
        let fetched_before = fetched(&self.cassette);
        let (harness, session) = Harness::start(setup, watching, connection, config).await?;
        let ran = self.conduct(&experiment, &harness, &session).await;
        let board = Arc::clone(&session.snapshots.borrow().present);
        // Their Kafka clients take a while to close, so drop them in the background.
        tokio::task::spawn_blocking(move || drop((session.stop(), harness)));
        // A run that was served entirely from the cassette cost nothing.
        if fetched_before.is_none() || fetched(&self.cassette) != fetched_before {
            (self.tokens, self.cost) =
                (self.tokens.saturating_add(board.usage.total()), self.cost + board.cost);
        }
        ran.map(|()| board)
    }

    async fn conduct(
        &mut self,
        experiment: &Experiment,
        harness: &Harness,
        session: &Session,
    ) -> Result<()> {
        let mut job = Job::new(harness, &self.brief.args.command);
        let output = job.show_in_pane(false);
        if !self.may_publish {
            job.skip_last_look();
        }
        let (ending, mut snapshots) = (Cell::new(None), session.snapshots.clone());
        let runs_away =
            snapshots.wait_for(|it| it.present.faults.iter().any(|it| it.hits() >= MAX_HITS));
        let interrupt = async {
            tokio::select! {
                () = &mut self.stop => ending.set(Some(Ending::Halted(INTERRUPTED.to_owned()))),
                () = sleep(self.progress.time_left()) => ending.set(Some(Ending::OutOfTime)),
                () = runs_away.map(drop) => {}
            }
        };
        let runner = Runner { experiment, session, operator: &harness.operator, warn: &|_| {} };
        let ran = runner.run_around(&mut job, interrupt).await;
        let pane = output.borrow();
        let own = pane.lines.iter().filter(|(mood, _)| *mood == Mood::Plain);
        self.output = own.rev().take(OUTPUT_LINES_SHOWN).map(|(_, line)| line.clone()).collect();
        self.output.reverse();
        self.ending = ending.take();
        ran
    }
}
