//! How far a run has come, in words.

use std::collections::HashSet;
use std::time::Duration;

use crate::model::text::counted;
use crate::model::time::{brief, exact};
use crate::model::{Phase, Standing, Verdict};
use crate::observe::Board;
use crate::observe::board::FaultState;

/// A CI system may take a long silence for a hang.
const LONGEST_SILENCE: u64 = 10;

pub struct Progress {
    pub phase: Phase,
    /// The time left in this phase, if its length is known.
    pub left: Option<Duration>,
    /// The share of the whole schedule that is done, from 0 to 1, if its length is known.
    pub share: Option<f64>,
}

impl Progress {
    pub fn of(standing: &Standing, board: &Board) -> Self {
        let (phase, plan) = (standing.phase(), &standing.plan);
        let began = standing.phases.last().map_or(board.now, |(_, start)| *start);
        let left =
            plan.length_of(phase).map(|length| length.saturating_sub(board.now.since(began)));
        let timed = [Phase::Warmup, Phase::Faults, Phase::Cooldown].into_iter();
        let length = |phase| plan.length_of(phase).unwrap_or_default().as_secs_f64();
        let whole: f64 = timed.clone().map(length).sum();
        let ahead: f64 = timed.filter(|later| *later > phase).map(length).sum();
        Self {
            phase,
            left,
            share: (whole > 0.0)
                .then(|| 1.0 - (ahead + left.unwrap_or_default().as_secs_f64()) / whole),
        }
    }
}

/// Produces a run's progress lines, and reports each change once.
#[derive(Default)]
pub struct Narrator {
    said: HashSet<String>,
    last_spoke: Duration,
}

impl Narrator {
    pub fn news(&mut self, board: &Board) -> Vec<String> {
        let Some(standing) = &board.experiment else { return Vec::new() };
        let (plan, mut news) = (&standing.plan, Vec::new());
        for &(phase, _) in &standing.phases {
            let length = exact(plan.length_of(phase).unwrap_or_default());
            let text = match phase {
                Phase::Probes if !plan.probes.is_empty() => "Running the probes".to_owned(),
                _ if plan.command.is_some() => continue,
                Phase::Waiting => "Waiting for traffic".to_owned(),
                Phase::Warmup => format!("Warm-up: measuring the steady state for {length}"),
                Phase::Faults => format!("Faults: {length}"),
                Phase::Cooldown => format!("Cooldown: {length} to recover"),
                Phase::Probes | Phase::Done => continue,
            };
            news.push((phase.to_string(), text));
        }
        for record in standing.armed.iter().flatten().filter_map(|id| board.faults.get(id)) {
            let (id, state) = (&record.arm.id, record.state(board.now));
            news.push((id.to_string(), format!("Armed {id}: {}", record.arm.fault.arguments())));
            let text = match state {
                FaultState::Requested => continue,
                FaultState::Active => format!("{id} is active"),
                FaultState::Refused => {
                    format!("{id} is refused by {}", record.refusal().unwrap_or_default())
                }
                FaultState::Ended => format!("{id} has ended"),
            };
            news.push((format!("{id} {state}"), text));
        }
        for check in standing.checks.iter().filter(|check| check.outcome == Verdict::Fail) {
            let text = format!("Failed: {}, expected {}", check.name, check.limit);
            news.push((text.clone(), text));
        }
        news.retain(|(topic, _)| self.said.insert(topic.clone()));

        let elapsed = board.now.since(standing.phases[0].1);
        if news.is_empty() && elapsed.saturating_sub(self.last_spoke).as_secs() >= LONGEST_SILENCE {
            let Progress { phase, left, .. } = Progress::of(standing, board);
            let left = left.map_or(String::new(), |left| format!(", {} left", brief(left)));
            let (events, findings) =
                (counted(board.events, "event"), counted(board.findings.total(), "finding"));
            news.push((String::new(), format!("{phase}{left}: {events}, {findings}")));
        }
        if !news.is_empty() {
            self.last_spoke = elapsed;
        }
        let stamp = |(_, text)| format!("[{:>5.1}s] {text}", elapsed.as_secs_f64());
        news.into_iter().map(stamp).collect()
    }
}
