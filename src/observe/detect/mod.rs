//! The detectors, one to a file.

pub mod dead_letter;
pub mod duplicate_effect;
pub mod duplicate_key;
mod failure;
pub mod loops;
pub mod lost_event;
pub mod out_of_order;
pub mod rate_limit_cascade;
pub mod saga_incomplete;
pub mod schema_drift;
pub mod stall;
pub mod token_spike;

use super::Settings;
use super::board::{Board, Coverage, Window};
use super::context::Context;
use super::look::Use;
use super::table::Table;
use crate::model::{Event, Finding, FindingKind, Receipt, Text, Timestamp};

pub trait Detector: Send {
    fn kind(&self) -> FindingKind;

    /// Events come in time order, as far as the lateness allows.
    fn on_event(&mut self, event: &Event, context: &mut Context<'_>) -> Use;

    /// Time has passed and the tap has no lag: whatever is overdue is really missing.
    fn on_tick(&mut self, _context: &mut Context<'_>) {}

    /// Unlike events, receipts come as they arrive, so one may precede its event.
    fn on_receipt(&mut self, _receipt: &Receipt) {}

    /// The tap missed events, so an absence proves nothing about the time before now.
    fn on_gap(&mut self) {}

    /// What it would need in order to work on events like those seen so far.
    fn lacks(&self, seen: &Coverage) -> Option<&'static str>;

    /// How many things it has had to forget to stay within its budget.
    fn evicted(&self) -> u64;

    /// How often it may have needed something that it had forgotten.
    fn missed(&self) -> u64;

    /// How far back it remembers, if that bounds what it can find.
    fn window(&self, _board: &Board) -> Option<Window> {
        None
    }
}

pub fn all(settings: &Settings) -> Vec<Box<dyn Detector>> {
    let memory = settings.memory;
    vec![
        Box::new(loops::Loops::new(settings.r#loop.clone(), memory)),
        Box::new(duplicate_key::DuplicateKey::new(settings.duplicate_key.clone(), memory)),
        Box::new(duplicate_effect::DuplicateEffect::new(settings.duplicate_effect.clone(), memory)),
        Box::new(token_spike::TokenSpike::new(settings.token_spike.clone(), memory)),
        Box::new(rate_limit_cascade::RateLimitCascade::new(
            settings.rate_limit_cascade.clone(),
            memory,
        )),
        Box::new(schema_drift::SchemaDrift::new(settings.schema_drift.clone(), memory)),
        Box::new(out_of_order::OutOfOrder::new(settings.out_of_order.clone(), memory)),
        Box::new(lost_event::LostEvent::new(settings.lost_event.clone(), memory)),
        Box::new(stall::Stall::new(settings.stall.clone(), memory)),
        Box::new(dead_letter::DeadLetter::new(settings.dead_letter.clone(), memory)),
        Box::new(saga_incomplete::SagaIncomplete::new(settings.saga_incomplete.clone(), memory)),
    ]
}

/// A finding that the passing of time raised, about the first of `evidence`.
fn overdue(
    kind: FindingKind,
    since: Timestamp,
    agents: Vec<Text>,
    evidence: Vec<Text>,
    summary: String,
) -> Finding {
    let event = Event { id: evidence.first().cloned(), ..Event::default() };
    Finding { agents, evidence, onset: Some(since), ..Finding::new(kind, &event, summary) }
}

/// What `table` covers, unless that is everything. `seen` gives the time of an entry.
fn window_of<V>(table: &Table<V>, board: &Board, seen: fn(&V) -> Timestamp) -> Option<Window> {
    let oldest = table.oldest().filter(|_| table.evicted() > 0)?;
    let seconds = (board.coverage.time > 0).then(|| board.now.since(seen(oldest)).as_secs());
    Some(Window { keys: table.len() as u64, seconds })
}

/// `a`, `a and b`, `a, b and c`.
fn listed(names: &[Text]) -> String {
    match names {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => names.concat(),
    }
}
