//! Tests the judge against ground truth, on simulated time.
//!
//! A seed chooses a fleet, an envelope, a fault and a limit. The fleet either handles the fault or
//! has a bug, and the simulated world records what really happened. The tap sees all of that, or
//! has one kind of blind spot. What it sees goes through the pipeline as raw messages.

mod scenario;
mod tap;
mod world;

use std::collections::BTreeMap;

use scenario::{Blindness, Scenario};

use super::Pipeline;
use crate::model::{Cause, Standing, Verdict};
use crate::observe::OVERLOOKED;
use crate::recording::Preamble;

const QUICK_RUNS: u64 = 300;
/// Seeds that always run: a stall and a loss hidden by a topic that was read late, and an answer
/// that fell in a gap.
const HARD_SEEDS: [(u64, Blindness); 3] =
    [(1511, Blindness::ReadLate), (4238, Blindness::ReadLate), (9919, Blindness::Gap)];
/// Ignoring any one kind of blind spot must cause a wrong verdict within this many runs that have
/// it.
const RUNS_TO_FIND_A_WRONG_VERDICT: usize = 200;

fn judge(scenario: &Scenario) -> (bool, Standing) {
    let world = world::run(scenario);
    let mut pipeline = Pipeline::new(&Preamble::default(), &scenario.settings()).unwrap();
    for record in tap::records(scenario, &world) {
        pipeline.handle(record);
    }
    pipeline.observer.finish();
    (world.is_violated, Standing::clone(pipeline.observer.board().experiment.as_ref().unwrap()))
}

/// What is wrong with the verdict, if anything.
fn flaw(scenario: &Scenario, is_violated: bool, standing: &Standing) -> Option<&'static str> {
    let names_a_remedy = |reason: &String| reason.contains(['`', '[']);
    Some(match standing.verdict {
        Verdict::Pass if is_violated => "a false pass",
        Verdict::Fail if !is_violated => "a false fail",
        Verdict::Pass if standing.checks[0].under_fault == 0 => "a pass on untouched traffic",
        Verdict::Fail if standing.checks[0].evidence.is_empty() => "a fail that names nothing",
        Verdict::Inconclusive if !standing.reasons.iter().any(names_a_remedy) => "no remedy",
        Verdict::Inconclusive if !is_violated && scenario.is_fully_visible() => {
            "a sound run did not pass"
        }
        Verdict::Inconclusive if is_violated && scenario.can_prove_harm() => {
            "a plain violation did not fail"
        }
        _ => return None,
    })
}

/// Set `FAULTDECK_SIMULATED_RUNS` to run more seeds than `QUICK_RUNS`.
#[test]
fn no_verdict_is_false_and_every_sound_visible_run_passes() {
    let runs =
        std::env::var("FAULTDECK_SIMULATED_RUNS").map_or(QUICK_RUNS, |it| it.parse().unwrap());
    let (mut counts, mut flaws) = (BTreeMap::new(), Vec::new());
    assert_eq!(HARD_SEEDS.map(|(seed, _)| (seed, Scenario::new(seed).blindness)), HARD_SEEDS);
    let hard = HARD_SEEDS.map(|(seed, _)| seed).into_iter().filter(|seed| *seed >= runs);
    for seed in (0..runs).chain(hard) {
        let scenario = Scenario::new(seed);
        let (is_violated, standing) = judge(&scenario);
        *counts.entry((is_violated, standing.verdict.to_string())).or_insert(0) += 1;
        if let Some(flaw) = flaw(&scenario, is_violated, &standing) {
            flaws.push(format!("{flaw}: {scenario:?}\n  {:?}", standing.reasons));
        }
    }
    println!("runs by whether the limit was really broken, and by verdict: {counts:?}");
    let shown = &flaws[..flaws.len().min(12)];
    assert!(flaws.is_empty(), "{} wrong verdicts:\n{}", flaws.len(), shown.join("\n"));
    assert_eq!(counts.len(), 4, "every right outcome should occur: {counts:?}");
}

type Kind = fn(&Cause) -> bool;

/// The match has no default arm, so a new cause needs a simulated blindness that brings it about.
fn blindness_of(cause: &Cause) -> Blindness {
    match cause {
        Cause::Gap { .. } => Blindness::Gap,
        Cause::UnreadTail { .. } => Blindness::UnreadTail,
        Cause::ReadLate { .. } => Blindness::ReadLate,
        Cause::Unpublished { .. } => Blindness::Unpublished,
        Cause::Unreadable { .. } | Cause::UntracedDeadLetters => Blindness::Unreadable,
        Cause::Opaque { .. } => Blindness::Opaque,
        Cause::Evicted(_) | Cause::Relinked => Blindness::Evicted,
        Cause::Assumed { .. } => Blindness::SilentSink,
        Cause::UnknownInput { .. } => Blindness::UnknownInput,
        Cause::UnseenStart { .. } => Blindness::UnseenStart,
        Cause::InFlight(_) | Cause::UnsettledCycle => Blindness::Backlog,
        Cause::Undecided(_) => Blindness::LateStall,
        Cause::Stripped(_) => Blindness::Stripped,
        Cause::FreshEffects | Cause::UnjudgedRepeats | Cause::UnsettledCalls => {
            Blindness::FreshEffects
        }
        Cause::Uncounted { .. } => Blindness::Uncounted,
        Cause::Unpriced { .. } => Blindness::Unpriced,
        Cause::MissingRole(_) => Blindness::NoEffects,
        Cause::Untouched(_) => Blindness::EffectsElsewhere,
        Cause::UnseenHarm { .. } => Blindness::UnseenHarm,
        Cause::Muted(_) => Blindness::Muted,
        Cause::UnknownAgent { .. } => Blindness::Misspelt,
        Cause::NoBaseline => Blindness::NoBaseline,
        Cause::UnknownEnding { .. } | Cause::UnknownStep | Cause::PossibleFilter => {
            Blindness::UnknownEnding
        }
    }
}

#[test]
fn a_judge_that_overlooks_any_one_kind_of_blind_spot_gets_a_verdict_wrong() {
    thread_local!(static REMOVED: std::cell::Cell<Blindness> = const { std::cell::Cell::new(Blindness::None) });
    let is_removed: Kind = |cause| blindness_of(cause) == REMOVED.get();
    OVERLOOKED.set(is_removed);
    let unmissed: Vec<_> = (Blindness::SPOILING.into_iter())
        .filter(|blindness| {
            REMOVED.set(*blindness);
            let scenarios = (0..).map(Scenario::new).filter(|it| it.blindness == *blindness);
            !scenarios.take(RUNS_TO_FIND_A_WRONG_VERDICT).any(|scenario| {
                let (is_violated, standing) = judge(&scenario);
                flaw(&scenario, is_violated, &standing).is_some()
            })
        })
        .collect();
    assert_eq!(unmissed, []);
}
