//! Experiments fail the faulty fleet and pass the repaired one.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::fleet::{self, Mishap, Trouble, World, time};
use super::shape::{Shape, Stage};
use super::{for_each_seed, observe};
use crate::control::wire;
use crate::model::{
    Arm, Command, Entry, Expectation, Fault, FindingKind, Limit, Measure, Message, Namespace,
    Phase, Plan, Slot, Standing, Step, Verdict,
};

/// The warm-up, the fault and the cooldown each last this long.
const PHASE_MS: i64 = 15_000;

fn control(agent: &str, mishap: Mishap, measure: Measure, world: &World) -> Vec<(i64, Entry)> {
    let (kind, on) = match mishap {
        Mishap::Malformed => ("malformed", "consume"),
        Mishap::Redelivery => ("duplicate", "consume"),
        Mishap::Copy => ("duplicate", "publish"),
        Mishap::Rejection => ("drift", "consume"),
        Mishap::Outage => ("latency", "consume"),
    };
    let fault = Fault {
        kind: kind.into(),
        ..Fault::from_flags("drop", [("agent", agent), ("on", on)]).unwrap()
    };
    let phase = Duration::from_millis(PHASE_MS as u64);
    let limit =
        if measure == Measure::Completed { Limit::AtLeast(1.0) } else { Limit::AtMost(0.0) };
    let plan = Plan {
        warmup: phase,
        cooldown: phase,
        faults: vec![Slot { arguments: fault.arguments(), after: Duration::ZERO, lasts: phase }],
        expectations: vec![Expectation { measure, agent: None, limit }],
        ..Plan::default()
    };
    let (issued, deadline, duration_ms) = (time(PHASE_MS), time(2 * PHASE_MS), PHASE_MS as u64);
    let arm = Arm { id: "f1".into(), operator: "ops".into(), issued, deadline, duration_ms, fault };
    let arm = wire::encode_command(&Command::Arm(Box::new(arm)));
    let status = |body: serde_json::Value| {
        Entry::Message(Message::new(&Namespace::default().status(), body.to_string()))
    };
    let ack = |state, hits: &[String]| {
        let samples: Vec<_> =
            hits.iter().filter(|_| on == "consume").map(|it| json!({ "event": it })).collect();
        status(json!({
            "version": 1, "type": "ack", "interceptor": "i1", "agent": agent, "fault": "f1",
            "state": state, "hits": hits.len(), "samples": samples,
        }))
    };
    let enter = |phase| Entry::Experiment(Step::Enter(phase));
    vec![
        (0, Entry::Experiment(Step::Begin(Arc::new(plan)))),
        (0, enter(Phase::Warmup)),
        (PHASE_MS, enter(Phase::Faults)),
        (PHASE_MS, Entry::Message(Message::new(&Namespace::default().control(), arm))),
        (PHASE_MS, Entry::Experiment(Step::Armed { fault: 0, id: "f1".into() })),
        (PHASE_MS + 10, ack("active", &[])),
        (2 * PHASE_MS, enter(Phase::Cooldown)),
        (2 * PHASE_MS + 50, ack("ended", &world.hits)),
        (3 * PHASE_MS, enter(Phase::Probes)),
        (3 * PHASE_MS + 1, enter(Phase::Done)),
    ]
}

fn judge(
    shape: &Shape,
    (mishap, stage): (Mishap, usize),
    measure: Measure,
    is_repaired: bool,
) -> (World, Standing) {
    let trouble =
        Trouble { mishap, stage, during: PHASE_MS..2 * PHASE_MS, share: 0.3, is_repaired };
    let world = fleet::run(shape, Some(&trouble), 3 * PHASE_MS);
    let board =
        observe(&world, control(&shape.agent(stage), mishap, measure, &world), 3 * PHASE_MS, "");
    let standing = Standing::clone(board.experiment.as_ref().unwrap());
    (world, standing)
}

fn tells_them_apart(shape: &Shape, site: (Mishap, usize), measure: Measure) -> Result<(), String> {
    for is_repaired in [false, true] {
        let (world, standing) = judge(shape, site, measure, is_repaired);
        if standing.verdict != if world.harmed.is_empty() { Verdict::Pass } else { Verdict::Fail } {
            let Standing { verdict, reasons, .. } = standing;
            return Err(format!(
                "{shape:?}\n  {site:?}, {} harmed: {verdict}: {reasons:?}",
                world.harmed.len()
            ));
        }
    }
    Ok(())
}

fn none_of(kind: FindingKind) -> Measure {
    Measure::Findings(Some(kind))
}

#[test]
fn a_malformed_record_must_not_vanish() {
    for_each_seed(|seed| {
        let shape = Shape::new(seed + 6000);
        tells_them_apart(
            &shape,
            (Mishap::Malformed, shape.plain_stage()),
            none_of(FindingKind::LostEvent),
        )
    });
}

/// Judges a repaired fleet whose dead letters name no conversation. The last `unsent` of them are
/// never sent, so that much work is really lost.
fn judge_bare_dead_letters(shape: &Shape, unsent: usize) -> Standing {
    let (mishap, stage, end) = (Mishap::Malformed, shape.plain_stage(), 3 * PHASE_MS);
    let trouble =
        Trouble { mishap, stage, during: PHASE_MS..2 * PHASE_MS, share: 0.3, is_repaired: true };
    let mut world = fleet::run(shape, Some(&trouble), end);
    for (_, letter) in world.messages.iter_mut().filter(|(_, it)| it.topic == "work.dlq") {
        let bare = Message::new("work.dlq", json!({"why": "not JSON"}).to_string());
        *letter = Message { position: letter.position.clone(), time: letter.time, ..bare };
    }
    for _ in 0..unsent {
        let last = world.messages.iter().rposition(|(_, it)| it.topic == "work.dlq").unwrap();
        world.messages.remove(last);
    }
    let steps = control(&shape.agent(stage), mishap, none_of(FindingKind::LostEvent), &world);
    Standing::clone(observe(&world, steps, end, "").experiment.as_ref().unwrap())
}

#[test]
fn dead_letters_that_name_no_conversation_prove_no_loss_and_no_pass() {
    for_each_seed(|seed| {
        let shape = without_dead_letters(Shape::new(seed + 6000));
        let Standing { verdict, reasons, .. } = judge_bare_dead_letters(&shape, 0);
        let names_the_cause = reasons.iter().any(|it| it.contains("named no conversation"));
        (verdict == Verdict::Inconclusive && names_the_cause)
            .then_some(())
            .ok_or_else(|| format!("{shape:?}\n  {verdict}: {reasons:?}"))
    });
}

#[test]
fn each_such_dead_letter_excuses_only_one_loss() {
    let shape = Shape { stages: vec![Stage::Plain; 3], ..Shape::plain() };
    let standing = judge_bare_dead_letters(&shape, 1);
    assert_eq!(standing.verdict, Verdict::Fail, "{:?}", standing.reasons);
}

#[test]
fn a_redelivered_record_must_not_repeat_the_last_step() {
    for_each_seed(|seed| {
        let shape = Shape::new(seed + 7000);
        let mishap = if seed % 4 == 0 { Mishap::Copy } else { Mishap::Redelivery };
        tells_them_apart(
            &shape,
            (mishap, shape.stages.len() - 1),
            none_of(FindingKind::DuplicateEffect),
        )
    });
}

#[test]
fn a_repeat_that_a_later_stage_hides_is_never_a_pass() {
    let shape = Shape { stages: vec![Stage::Plain; 3], ..Shape::plain() };
    let trouble = Trouble {
        mishap: Mishap::Redelivery,
        stage: 1,
        during: PHASE_MS..2 * PHASE_MS,
        share: 0.3,
        is_repaired: false,
    };
    let mut world = fleet::run(&shape, Some(&trouble), 3 * PHASE_MS);
    let (last, mut done) = (format!("work.{}", shape.names[3]), HashSet::new());
    world.messages.retain(|(_, it)| it.topic != last || done.insert(it.key.clone()));
    let standing = |config: &str| {
        let measure = none_of(FindingKind::DuplicateEffect);
        let entries = control(&shape.agent(1), Mishap::Redelivery, measure, &world);
        observe(&world, entries, 3 * PHASE_MS, config).experiment.unwrap()
    };
    let unsure = standing("");
    assert_eq!(unsure.verdict, Verdict::Inconclusive);
    assert!(unsure.reasons[0].contains("under `once`"), "{:?}", unsure.reasons);
    let with_effect = |name| standing(&format!("detect.workflow.once = ['work.{name}']")).verdict;
    assert_eq!([2, 3].map(|it| with_effect(shape.names[it])), [Verdict::Fail, Verdict::Pass]);
}

#[test]
fn a_rejecting_reviewer_must_not_start_a_loop() {
    for_each_seed(|seed| {
        let (shape, review) = Shape::new(seed + 8000).with_a_review();
        tells_them_apart(&shape, (Mishap::Rejection, review), none_of(FindingKind::Loop))
    });
}

#[test]
fn a_cycle_that_only_ends_with_the_fault_is_never_a_pass() {
    let stages = vec![Stage::Review(0.0), Stage::Plain];
    let shape = Shape { stages, slowest_hop_ms: 2000, relents: true, ..Shape::plain() };
    let standing = |is_repaired| {
        judge(&shape, (Mishap::Rejection, 0), none_of(FindingKind::Loop), is_repaired).1
    };
    let (faulty, repaired) = (standing(false), standing(true));
    assert_eq!(repaired.verdict, Verdict::Pass, "{:?}", repaired.reasons);
    assert_eq!(faulty.verdict, Verdict::Inconclusive);
    assert!(faulty.reasons[0].contains("lengthen `for`"), "{:?}", faulty.reasons);
}

/// Removes the stages that dead-letter, since a dead letter does not count as completed.
fn without_dead_letters(mut shape: Shape) -> Shape {
    shape
        .stages
        .iter_mut()
        .filter(|it| matches!(it, Stage::DeadLetters(_)))
        .for_each(|it| *it = Stage::Plain);
    shape
}

#[test]
fn completed_needs_no_named_endings() {
    for_each_seed(|seed| {
        let shape = without_dead_letters(Shape::new(seed + 9000));
        let last = shape.stages.len() - 1;
        let (_, sound) = judge(&shape, (Mishap::Redelivery, last), Measure::Completed, true);
        let (_, lossy) = judge(&shape, (Mishap::Malformed, last), Measure::Completed, false);
        let is_right = (sound.verdict, lossy.verdict) == (Verdict::Pass, Verdict::Fail);
        is_right
            .then_some(())
            .ok_or_else(|| format!("{shape:?}\n  {:?}\n  {:?}", sound.reasons, lossy.reasons))
    });
}

#[test]
fn the_ledger_has_each_loss_and_each_dead_letter() {
    for_each_seed(|seed| {
        let shape = without_dead_letters(Shape::new(seed + 10_000));
        let site = (Mishap::Malformed, shape.plain_stage());
        let [(faulty, lossy), (repaired, sound)] =
            [false, true].map(|is_repaired| judge(&shape, site, Measure::Completed, is_repaired));
        let got = [lossy.ledger.lost, sound.ledger.lost, sound.ledger.dead_lettered];
        let real = [faulty.harmed.len(), 0, repaired.hits.len()].map(|count| count as u64);
        (got == real)
            .then_some(())
            .ok_or_else(|| format!("{shape:?}\n  {site:?}: {got:?}, not {real:?}"))
    });
}

#[test]
fn a_loss_that_could_be_a_filter_is_never_a_pass() {
    for_each_seed(|seed| {
        let mut shape = Shape::new(seed + 11_000);
        shape.stages.insert(0, Stage::Filter(0.3));
        let passes = |measure| {
            judge(&shape, (Mishap::Malformed, 0), measure, false).1.verdict == Verdict::Pass
        };
        let is_wrong = passes(none_of(FindingKind::LostEvent)) || passes(Measure::Completed);
        if is_wrong { Err(format!("{shape:?}")) } else { Ok(()) }
    });
}
