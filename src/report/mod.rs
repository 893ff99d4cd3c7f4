//! The board as a document. The JSON form is the report itself; other formats render it.

mod checks;
mod checkup;
mod draft;
mod experiment;
pub mod exploration;
mod gate;
mod html;
mod junit;
mod markdown;
mod markup;
mod text;
mod workflow;

use std::collections::BTreeMap;

pub use checkup::Checkup;
pub use draft::experiment_file;
use experiment::ExperimentRow;
pub use gate::Gate;
use serde::Serialize;

use crate::model::{Finding, FindingKind, Text, Timestamp, Verdict};
use crate::observe::Board;
use crate::observe::board::{Agent, FaultRecord};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
    Html,
    Junit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ListFormat {
    #[default]
    Text,
    Json,
}

#[derive(Serialize)]
pub struct Report {
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    experiment: Option<ExperimentRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gate: Option<Gate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<CommandRow>,
    events: u64,
    unreadable: u64,
    first_unreadable: Option<Unreadable>,
    input_tokens: u64,
    output_tokens: u64,
    cost: f64,
    agents: Vec<AgentRow>,
    faults: Vec<FaultRow>,
    findings: Vec<FindingRow>,
    /// Includes findings that were evicted from the list.
    finding_counts: BTreeMap<FindingKind, u64>,
    gap_count: u64,
    gaps: Vec<crate::model::Gap>,
    evicted: u64,
    unchecked_conversations: u64,
    detectors: Vec<DetectorRow>,
    /// For the page's charts and exhibits.
    #[serde(skip)]
    board: Board,
    /// Whether the page may quote events' payloads.
    #[serde(skip)]
    pub shows_bodies: bool,
}

#[derive(Serialize)]
struct CommandRow {
    name: Option<Text>,
    /// Absent if faultdeck stopped it.
    exit_code: Option<i32>,
}

#[derive(Serialize)]
struct Unreadable {
    place: String,
    reason: String,
}

#[derive(Serialize)]
struct AgentRow {
    name: Text,
    events: u64,
    input_tokens: u64,
    output_tokens: u64,
    cost: f64,
    errors: u64,
    state: Option<Text>,
    latency_p50_ms: Option<f64>,
    latency_p99_ms: Option<f64>,
}

#[derive(Serialize)]
pub struct FaultRow {
    id: Text,
    kind: String,
    hits: u64,
    undecodable: u64,
    state: String,
    reason: Option<String>,
    operator: Text,
    /// The arguments for `faultdeck arm` that define this fault.
    arguments: String,
    armed: Timestamp,
    end: Timestamp,
    time_left_ms: u64,
}

#[derive(Serialize)]
struct FindingRow {
    id: crate::model::FindingId,
    kind: FindingKind,
    agents: Vec<Text>,
    conversation: Option<Text>,
    event: Text,
    summary: String,
    evidence: Vec<Text>,
    /// Absent if the events have no times.
    time: Option<Timestamp>,
    occurrences: u64,
    wasted_tokens: u64,
    wasted_cost: f64,
    fault: Option<Text>,
    remedy: &'static str,
}

#[derive(Serialize)]
struct DetectorRow {
    kind: FindingKind,
    lacks: Option<Text>,
    checked: u64,
    under_fault: u64,
    /// Why the detector cannot rule out such a finding, and what would let it decide.
    note: Option<String>,
    evicted: u64,
    window: Option<crate::observe::board::Window>,
}

impl Report {
    pub fn of(board: &Board) -> Self {
        let first_unreadable = board.first_unreadable.clone();
        let timed = board.coverage.time > 0;
        let detectors = board.detectors.iter().map(|state| {
            let check = board.conclusion.iter().find(|check| check.name == state.kind.name());
            DetectorRow {
                kind: state.kind,
                lacks: state.lacks.as_deref().map(Text::from),
                checked: check.map_or(0, |check| check.checked),
                under_fault: check.map_or(0, |check| check.under_fault),
                note: check.and_then(|check| check.note.clone()),
                evicted: state.evicted,
                window: state.window,
            }
        });
        Self {
            verdict: board.experiment.as_ref().map(|standing| standing.verdict),
            experiment: board.experiment.as_deref().map(ExperimentRow::of),
            gate: None,
            command: board
                .command
                .as_ref()
                .map(|end| CommandRow { name: end.name.clone(), exit_code: end.exit_code }),
            events: board.events,
            unreadable: board.unreadable,
            first_unreadable: first_unreadable.map(|(place, reason)| Unreadable { place, reason }),
            input_tokens: board.usage.input_tokens,
            output_tokens: board.usage.output_tokens,
            cost: dollars(board.cost),
            agents: board.agents.iter().map(|(name, agent)| AgentRow::of(name, agent)).collect(),
            faults: FaultRow::all(board),
            findings: board.findings.in_order().iter().map(|f| FindingRow::of(f, timed)).collect(),
            finding_counts: board.findings.counts().collect(),
            gap_count: board.gap_count,
            gaps: board.gaps.iter().map(|(_, gap)| gap.clone()).collect(),
            evicted: board.evicted(),
            unchecked_conversations: board.unchecked_conversations,
            detectors: detectors.collect(),
            board: board.clone(),
            shows_bodies: true,
        }
    }

    #[must_use]
    pub fn with_gate(self, gate: Option<Gate>) -> Self {
        Self { verdict: self.verdict.or(gate.as_ref().map(|gate| gate.verdict)), gate, ..self }
    }

    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Text => text::report(self),
            Format::Json => json(self),
            Format::Markdown => markdown::report(self),
            Format::Html => html::report(self),
            Format::Junit => junit::report(self),
        }
    }

    /// The reasons why the gate did not pass.
    pub fn gate_reasons(&self) -> impl Iterator<Item = &String> {
        self.gate.iter().flat_map(|gate| &gate.reasons)
    }

    /// Each verdict, with what it is about.
    pub fn headlines(&self) -> impl Iterator<Item = String> {
        let of_gate = self.gate.as_ref().map(|gate| gate.judgement().headline);
        self.experiment.as_ref().map(ExperimentRow::headline).into_iter().chain(of_gate)
    }

    fn findings_of(&self, kind: FindingKind) -> impl Iterator<Item = &FindingRow> {
        self.findings.iter().filter(move |finding| finding.kind == kind)
    }
}

/// What `faultdeck faults` prints.
pub fn render_faults(board: &Board, format: ListFormat) -> String {
    #[derive(Serialize)]
    struct Listing<'a> {
        faults: Vec<FaultRow>,
        interceptors: Vec<&'a crate::model::Hello>,
    }
    let interceptors = board.faults.peers(board.now).map(|peer| &peer.hello).collect();
    let listing = Listing { faults: FaultRow::all(board), interceptors };
    match format {
        ListFormat::Text => text::listing(&listing.faults, &listing.interceptors),
        ListFormat::Json => json(&listing),
    }
}

fn json(document: &impl Serialize) -> String {
    serde_json::to_string_pretty(document).expect("reports are plain data") + "\n"
}

/// Rounds a cost to a millionth of a dollar, to remove floating-point noise from sums.
pub fn dollars(cost: f64) -> f64 {
    (cost * 1e6).round() / 1e6
}

impl AgentRow {
    fn of(name: &Text, agent: &Agent) -> Self {
        let millis = |quantile| agent.latency_at(quantile).map(|d| d.as_micros() as f64 / 1000.0);
        Self {
            name: name.clone(),
            events: agent.events,
            input_tokens: agent.usage.input_tokens,
            output_tokens: agent.usage.output_tokens,
            cost: dollars(agent.cost),
            errors: agent.errors,
            state: agent.state().map(Text::from),
            latency_p50_ms: millis(0.5),
            latency_p99_ms: millis(0.99),
        }
    }
}

impl FaultRow {
    fn all(board: &Board) -> Vec<Self> {
        board.faults.iter().map(|record| Self::of(record, board.now)).collect()
    }

    fn of(record: &FaultRecord, now: Timestamp) -> Self {
        Self {
            id: record.arm.id.clone(),
            kind: record.arm.fault.kind.clone(),
            hits: record.hits(),
            undecodable: record.undecodable(),
            state: record.state(now).to_string(),
            reason: record.refusal().or_else(|| record.obstacle().map(str::to_owned)),
            operator: record.arm.operator.clone(),
            arguments: record.arm.fault.arguments(),
            armed: record.armed,
            end: record.end(),
            time_left_ms: record.time_left(now).as_millis() as u64,
        }
    }
}

impl FindingRow {
    fn of(finding: &Finding, timed: bool) -> Self {
        Self {
            id: finding.id(),
            kind: finding.kind,
            agents: finding.agents.clone(),
            conversation: finding.conversation.clone(),
            event: finding.event.clone(),
            summary: finding.summary.clone(),
            evidence: finding.evidence.clone(),
            time: timed.then_some(finding.raised),
            occurrences: finding.occurrences,
            wasted_tokens: finding.wasted_tokens,
            wasted_cost: dollars(finding.wasted_cost),
            fault: finding.fault.clone(),
            remedy: finding.kind.remedy(),
        }
    }
}
