//! An experiment's part of the report, and its opening lines in a terminal.

use serde::Serialize;

use super::checks::Judgement;
use crate::model::text::{counted, grouped};
use crate::model::{Check, Deliveries, Missing, Phase, Standing, Timestamp, Verdict};

const MISSING_SHOWN: usize = 5;

#[derive(Serialize)]
pub struct ExperimentRow {
    pub name: String,
    pub description: Option<String>,
    pub seed: u64,
    pub reasons: Vec<String>,
    pub phases: Vec<PhaseRow>,
    pub expectations: Vec<Check>,
    pub ledger: Deliveries,
    #[serde(skip)]
    pub verdict: Verdict,
    #[serde(skip)]
    is_around_command: bool,
}

#[derive(Serialize)]
pub struct PhaseRow {
    pub phase: Phase,
    pub start: Timestamp,
}

impl ExperimentRow {
    pub fn of(standing: &Standing) -> Self {
        Self {
            name: standing.plan.name.clone(),
            description: standing.plan.description.clone(),
            seed: standing.plan.seed,
            reasons: standing.reasons.clone(),
            phases: standing
                .phases
                .iter()
                .map(|&(phase, start)| PhaseRow { phase, start })
                .collect(),
            expectations: standing.checks.clone(),
            ledger: standing.ledger.clone(),
            verdict: standing.verdict,
            is_around_command: standing.plan.command.is_some(),
        }
    }

    pub fn headline(&self) -> String {
        format!("{}: {} (seed {})", self.verdict.to_string().to_uppercase(), self.name, self.seed)
    }

    pub fn seconds(&self) -> f64 {
        let span = self.phases.first().zip(self.phases.last());
        span.map_or(0.0, |(first, last)| last.start.since(first.start).as_secs_f64())
    }

    pub fn judgement(&self) -> Judgement<'_> {
        let (verdict, headline) = (self.verdict, self.headline());
        Judgement { verdict, headline, reasons: &self.reasons, checks: &self.expectations }
    }

    /// The summary of deliveries. It is omitted for a command that only makes calls and sends no
    /// messages.
    pub fn deliveries(&self) -> Option<String> {
        (self.ledger.sent > 0 || !self.is_around_command).then(|| ledger_summary(&self.ledger))
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = self.judgement().lines();
        lines.extend(self.deliveries().into_iter().flat_map(|line| [String::new(), line]));
        let missing = self.ledger.missing.iter().take(MISSING_SHOWN);
        lines.extend(missing.map(|event| format!("  - {}", missing_summary(event))));
        lines
    }
}

fn ledger_summary(ledger: &Deliveries) -> String {
    if ledger.sent == 0 {
        return "Deliveries: no event named a recipient".to_owned();
    }
    let assumed = match ledger.assumed {
        0 => String::new(),
        count => format!(" ({} assumed, at sinks)", grouped(count)),
    };
    format!(
        "Deliveries: of {} that could be followed, {} handled{assumed}, {} dead-lettered, {} in flight, {} lost",
        counted(ledger.sent, "event"),
        grouped(ledger.handled),
        grouped(ledger.dead_lettered),
        grouped(ledger.in_flight),
        grouped(ledger.lost),
    )
}

pub fn missing_summary(missing: &Missing) -> String {
    let Missing { event, from, to, conversation, lost } = missing;
    let within = conversation.as_ref().map_or(String::new(), |name| format!(", in {name}"));
    format!("{}: {event} from {from} to {to}{within}", if *lost { "lost" } else { "in flight" })
}
