//! The detectors, one to a module.

pub mod dead_letter;
pub mod duplicate_effect;
pub mod duplicate_key;
pub mod failure;
pub mod loops;
pub mod lost_event;
pub mod out_of_order;
pub mod rate_limit_cascade;
pub mod saga_incomplete;
pub mod schema_drift;
pub mod stall;
pub mod token_spike;

use super::Settings;
use super::board::{Coverage, Window};
use super::context::Context;
use super::conversations::{Conversations, Part, Stake};
use super::digest::{Digest, Keys};
use super::links;
use super::look::{OF_LINKS, Use};
use super::table::Table;
use super::workflow;
use crate::model::{
    BlindSpot, Event, Finding, FindingKind, Receipt, Subject, Subjects, Text, Timestamp,
};

/// Passes the list of detectors to the macro `$use`, in the order in which they see an event.
///
/// Each line has a kind of finding, the name of its table in the config file, and its module. The
/// module must define a `Rule` (its settings), a `Part` (its state in each conversation's record),
/// and a detector type with the same name as the kind.
macro_rules! with_detectors {
    ($use:ident) => {
        $use! {
            Loop: r#loop in loops,
            DuplicateKey: duplicate_key in duplicate_key,
            DuplicateEffect: duplicate_effect in duplicate_effect,
            TokenSpike: token_spike in token_spike,
            RateLimitCascade: rate_limit_cascade in rate_limit_cascade,
            SchemaDrift: schema_drift in schema_drift,
            OutOfOrder: out_of_order in out_of_order,
            LostEvent: lost_event in lost_event,
            Stall: stall in stall,
            DeadLetter: dead_letter in dead_letter,
            SagaIncomplete: saga_incomplete in saga_incomplete,
        }
    };
}
pub(super) use with_detectors;

macro_rules! detectors_and_record {
    ($($kind:ident: $name:ident in $module:ident,)*) => {
        pub fn all(settings: &Settings) -> Detectors {
            vec![$((
                FindingKind::$kind,
                Box::new($module::$kind::new(settings.$name.clone(), settings.memory)),
            ),)*]
        }

        /// All that is remembered of one conversation.
        #[derive(Default)]
        pub struct Record {
            pub links: links::Part,
            pub workflow: workflow::Part,
            $(pub $name: $module::Part,)*
        }

        impl Record {
            pub fn heap(&self, per_name: usize) -> usize {
                self.links.heap(per_name) + self.workflow.heap(per_name) $(+ self.$name.heap(per_name))*
            }

            /// The subjects that have at least this much to lose with it.
            pub fn at_stake(&self, least: Stake) -> Subjects {
                (OF_LINKS | Subject::Conversations).only_if(self.links.stake() >= least)
                    | self.workflow.at_stake(least)
                    $(| Subjects::from(FindingKind::$kind).only_if(self.$name.stake() >= least))*
            }

            pub fn prefetch(&self) {
                self.workflow.prefetch();
                $(self.$name.prefetch();)*
            }
        }
    };
}
with_detectors!(detectors_and_record);

pub type Detectors = Vec<(FindingKind, Box<dyn Detector>)>;

pub trait Detector: Send {
    /// Examines an event. Events come in time order, unless they arrived later than `lateness`
    /// allows.
    fn on_event(
        &mut self,
        event: &Event,
        digest: &mut Digest,
        records: &mut Conversations,
        context: &mut Context<'_>,
    ) -> Use;

    /// Prefetches the memory that an upcoming event with these keys will need.
    fn prefetch(&self, _keys: &Keys) {}

    /// Runs the timeouts. It is called only when the tap has no lag, so whatever is overdue is
    /// really missing.
    fn on_tick(&mut self, _records: &mut Conversations, _context: &mut Context<'_>) {}

    /// Receipts bypass the sequencer, so a receipt may come before its event.
    fn on_receipt(&mut self, _receipt: &Receipt) {}

    /// The command behind this interceptor has ended, so stop waiting for its calls.
    fn on_exit(&mut self, _interceptor: &str) {}

    /// The tap missed some events, so stop waiting for anything that may have been among them.
    fn on_gap(&mut self, _records: &mut Conversations) {}

    /// A blind spot for possible violations that cannot be proven if the input ends here.
    fn doubt(&mut self) -> Option<BlindSpot> {
        None
    }

    /// Describes the fields that the detector needs, if the events seen so far lack them.
    fn lacks(&self, seen: &Coverage) -> Option<&'static str>;

    /// How many entries it has evicted to stay within its budget, not counting conversation
    /// records.
    fn evicted(&self) -> u64 {
        0
    }

    /// How often it may have needed an evicted entry.
    fn missed(&self) -> u64 {
        0
    }

    /// How far back it remembers, if that bounds what it can find. `now` is absent if the events
    /// have no times.
    fn window(&self, _now: Option<Timestamp>) -> Option<Window> {
        None
    }
}

/// Builds a finding that a timeout raised. The finding is about the first event in `evidence`.
pub fn overdue(
    kind: FindingKind,
    since: Timestamp,
    agents: Vec<Text>,
    evidence: Vec<Text>,
    summary: String,
) -> Finding {
    let event = Event { id: evidence.first().cloned(), ..Event::default() };
    Finding { agents, evidence, onset: Some(since), ..Finding::new(kind, &event, summary) }
}

/// How far back `table` reaches, or `None` if it has evicted nothing. `seen` returns the time of an
/// entry.
fn window_of<V>(
    table: &Table<V>,
    now: Option<Timestamp>,
    seen: fn(&V) -> Timestamp,
) -> Option<Window> {
    let oldest = table.oldest().filter(|_| table.evicted() > 0)?;
    let seconds = now.map(|now| now.since(seen(oldest)).as_secs());
    Some(Window { keys: table.len() as u64, seconds })
}

/// Joins names for a sentence: `a`, `a and b`, `a, b and c`.
pub fn listed(names: &[Text]) -> String {
    match names {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => names.concat(),
    }
}
