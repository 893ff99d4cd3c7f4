//! Tracks an exploration's time and spend, and reports its progress on the map or as log lines.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::Args;
use crate::cli::output;
use crate::explore::{Ending, Exploration, Search};
use crate::model::Measure;

const DEFAULT_LIMITS: [f64; 2] = [2_000_000.0, 5.0];
const MEASURES: [(Measure, &str); 2] =
    [(Measure::Tokens, "--abort-tokens"), (Measure::Cost, "--abort-cost")];
const MAX_HELD_BACK: usize = 100;
pub const INTERRUPTED: &str = "it was interrupted";

pub struct Progress {
    state: watch::Sender<Exploration>,
    started: Instant,
    /// The spend limits: tokens, then cost.
    limits: [Option<f64>; 2],
    is_in_lines: bool,
    /// Warnings to print once the map has closed and the terminal is restored.
    pub held_back: Vec<String>,
}

impl Progress {
    pub fn new(args: &Args, is_in_lines: bool) -> Self {
        let is_free = args.demo.is_some() || args.harness.cassette.offline;
        let given = [args.abort_tokens, args.abort_cost];
        let limits = if is_free || given != [None; 2] { given } else { DEFAULT_LIMITS.map(Some) };
        let mut exploration = Exploration::new(String::new(), args.seed, args.budget);
        let shown =
            limits.iter().zip(MEASURES).filter_map(|(limit, (it, _))| Some(it.show((*limit)?)));
        exploration.spend_limit = shown.reduce(|tokens, cost| format!("{tokens} or {cost}"));
        let (state, started) = (watch::Sender::new(exploration), Instant::now());
        Self { state, started, limits, is_in_lines, held_back: Vec::new() }
    }

    pub fn subscribe(&self) -> watch::Receiver<Exploration> {
        self.state.subscribe()
    }

    pub fn exploration(&self) -> Exploration {
        self.state.borrow().clone()
    }

    pub fn time_left(&self) -> Duration {
        self.state.borrow().budget.saturating_sub(self.started.elapsed())
    }

    pub fn change(&self, change: impl FnOnce(&mut Exploration)) {
        self.state.send_modify(|exploration| {
            exploration.seconds = self.started.elapsed().as_millis() as f64 / 1000.0;
            change(exploration);
        });
    }

    /// Prints a progress line, unless the map is showing.
    pub fn say(&self, line: &str) {
        if self.is_in_lines {
            output::note(line);
        }
    }

    pub fn warn(&mut self, line: String) {
        if self.is_in_lines {
            output::note(&line);
        } else if self.held_back.len() < MAX_HELD_BACK {
            self.held_back.push(line);
        }
    }

    pub fn begin(&self, target: String) {
        self.say(&format!("Watching healthy work on {target}"));
        self.change(|exploration| exploration.target = target);
    }

    pub fn planned(&self, baseline: String, search: &Search) {
        let cases = crate::model::text::counted(search.queue().len() as u64, "case");
        self.say(&format!("Baseline: {baseline}. {cases} to begin with."));
        self.change(|exploration| {
            exploration.baseline = baseline;
            exploration.update(search);
        });
    }

    /// Records the plan and its estimated time, for a dry run.
    pub fn foresee(&self, search: &Search, estimate: Duration) {
        self.change(|exploration| {
            exploration.plan =
                search.queue().into_iter().map(|case| search.describe(case)).collect();
            exploration.estimated_seconds = Some(estimate.as_secs_f64().ceil());
        });
    }

    /// Returns the ending, if the trials have spent too much.
    pub fn update(&self, search: &mut Search, tokens: u64, cost: f64) -> Option<Ending> {
        for line in std::mem::take(&mut search.news) {
            self.say(&line);
        }
        self.change(|exploration| {
            (exploration.tokens, exploration.cost) = (tokens, (cost * 1e6).round() / 1e6);
            exploration.update(search);
        });
        let mut spent = [tokens as f64, cost].into_iter().zip(self.limits).zip(MEASURES);
        spent.find_map(|((spent, limit), (measure, flag))| {
            let limit = measure.show(limit.filter(|limit| spent > *limit)?);
            Some(Ending::Limit(format!(
                "the trials' {measure} passed the limit of {limit} ({flag})"
            )))
        })
    }

    pub fn halt(&self, reason: impl Into<String>) {
        self.change(|exploration| exploration.conclude(Ending::Halted(reason.into())));
    }
}
