mod proof;
mod script;

use script::{HIT, Input, Order, Script, arm, status};

use crate::model::Limit::{AtLeast, AtMost, TimesWarmup};
use crate::model::Verdict::{Fail, Inconclusive, Pass};
use crate::model::{
    Answer, Command, Disarm, Event, EventKind, FindingKind, Measure, Phase, ProbeResult, Receipt,
    Standing, Status, Step, Timestamp, Verdict,
};

fn none_of(kind: FindingKind, change: impl Fn(&mut Order)) -> Script {
    Script::new(Measure::Findings(Some(kind)), AtMost(0.0), change)
}

fn healthy() -> Script {
    none_of(FindingKind::DuplicateEffect, |_| ())
}

/// Changes one order in five while the fault is on: six in all.
fn some(change: impl Fn(&mut Order)) -> impl Fn(&mut Order) {
    move |order| {
        if HIT.contains(&order.number) && order.number % 5 == 0 {
            change(order);
        }
    }
}

fn billing_twice() -> Script {
    none_of(FindingKind::DuplicateEffect, some(Order::charge_again))
}

#[track_caller]
fn judged(script: Script, verdict: Verdict, reason: &str) -> Standing {
    let standing = script.run();
    let explained = standing.reasons.join("\n").contains(reason);
    assert!(
        standing.verdict == verdict && explained,
        "wanted {verdict}, `{reason}`: {standing:#?}"
    );
    standing
}

/// The ledger's counts: sent, handled, dead-lettered, in flight and lost.
fn accounts(standing: &Standing) -> [u64; 5] {
    let it = &standing.ledger;
    [it.sent, it.handled, it.dead_lettered, it.in_flight, it.lost]
}

#[test]
fn a_system_that_copes_passes_with_every_event_handled() {
    let standing = judged(healthy(), Pass, "");
    assert_eq!((accounts(&standing), standing.reasons.len()), ([60, 60, 0, 0, 0], 0));
}

#[test]
fn findings_count_by_kind_and_agent() {
    judged(billing_twice(), Fail, "duplicate_effect: 6, expected at most 0");
    judged(billing_twice().of_agent("bill*"), Fail, "duplicate_effect of bill*: 6");
    judged(Script::new(Measure::Findings(None), AtMost(6.0), some(Order::charge_again)), Pass, "");
    let of_shop = Script::new(Measure::Findings(None), AtMost(0.0), some(Order::charge_again));
    judged(of_shop.of_agent("shop"), Pass, "");
    judged(healthy().of_agent("biling"), Inconclusive, "did you mean `billing`?");
    judged(healthy().of_agent("shop"), Inconclusive, "it needs an `effect`");
}

#[test]
fn what_happens_after_the_cooldown_does_not_count() {
    let late = |order: &mut Order| {
        if order.number > 90 {
            order.charge_again();
        }
    };
    judged(none_of(FindingKind::DuplicateEffect, late), Pass, "");
}

#[test]
fn a_violation_in_the_warm_up_breaks_the_steady_state_and_skips_the_faults() {
    let always = none_of(FindingKind::DuplicateEffect, Order::charge_again);
    let standing = judged(always, Inconclusive, "the steady state is broken: duplicate_effect: 30");
    let phases: Vec<_> = standing.phases.iter().map(|(phase, _)| *phase).collect();
    assert_eq!(phases, [Phase::Waiting, Phase::Warmup, Phase::Done]);
}

type Spoiler = fn(Script) -> Script;

const SPOILERS: [(Spoiler, &str); 8] = [
    (|it| it.with(6001, status(Answer::Ended, 0)), "the fault `drop` had no hit"),
    (|it| it.with(6001, status(Answer::Refused, 0)), "refused by billing: not allowed"),
    (|it| it.with(4000, Input::Gap), "the tap had 1 gap"),
    (|it| it.with(8950, Input::Tick { behind: true }), "had not caught up"),
    (|it| it.with(7000, Input::Step(Step::Interrupted("by hand".into()))), "by hand"),
    (
        |it| {
            let all = Disarm { id: None, operator: "x".into(), issued: Timestamp::default() };
            it.with(3500, Input::Command(Command::Disarm(all)))
        },
        "was disarmed early",
    ),
    (
        |it| {
            let Input::Status(Status::Ack(mut theirs)) = status(Answer::Active, 1) else {
                panic!()
            };
            theirs.fault = "f2".into();
            it.with(4000, arm("f2")).with(4100, Input::Status(Status::Hits(theirs)))
        },
        "ops armed another fault, f2",
    ),
    (
        |mut it| {
            it.inputs.retain(|(millis, _)| *millis < 7000);
            it
        },
        "the recording ends before",
    ),
];

#[test]
fn a_run_that_could_have_missed_something_is_no_pass_but_can_still_fail() {
    for (spoil, reason) in SPOILERS {
        judged(spoil(healthy()), Inconclusive, reason);
        judged(spoil(billing_twice()), Fail, "duplicate_effect");
    }
}

#[test]
fn silence_is_inconclusive() {
    let silent_from = |first| {
        none_of(FindingKind::Loop, move |order| {
            if order.number >= first {
                (order.request, order.answers) = (None, Vec::new());
            }
        })
    };
    judged(silent_from(0), Inconclusive, "no traffic in the warm-up");
    judged(silent_from(30), Inconclusive, "no traffic after the warm-up");
}

#[test]
fn what_the_events_cannot_show_is_inconclusive() {
    let without = |measure, limit, strip: fn(&mut Event), reason| {
        let script = Script::new(measure, limit, |order| order.events().for_each(strip));
        judged(script, Inconclusive, reason);
    };
    let duplicates = Measure::Findings(Some(FindingKind::DuplicateEffect));
    without(duplicates, AtMost(0.0), |it| it.effect = None, "needs an `effect`");
    without(Measure::Tokens, AtMost(9.0), |it| it.usage = None, "needs token counts");
    without(Measure::Cost, AtMost(9.0), |it| it.cost = None, "had no price");
    without(Measure::Call(99), AtMost(9.0), |_| (), "no model or tool call");
    without(Measure::Completed, AtLeast(0.5), |it| it.to = None, "or set `completed_by`");
    let unlinked = |it: &mut Event| (it.parent_id, it.conversation) = (None, None);
    without(Measure::Latency(99), AtMost(9.0), unlinked, "no answer could be timed");
}

#[test]
fn an_event_passed_over_is_lost_long_before_the_detector_s_timeout() {
    let script = none_of(FindingKind::LostEvent, some(|order| order.answers.clear()));
    let standing = judged(script, Fail, "lost_event: 6");
    assert_eq!(accounts(&standing), [60, 54, 0, 0, 6]);
    assert_eq!(standing.ledger.missing[0].event, "o30");
}

#[test]
fn a_gap_in_the_tap_proves_no_loss() {
    let script = none_of(FindingKind::LostEvent, some(|order| order.answers.clear()));
    let standing = judged(script.with(6500, Input::Gap), Inconclusive, "1 gap");
    assert_eq!(standing.ledger.lost, 0);
}

#[test]
fn events_lost_before_any_fault_are_a_broken_steady_state() {
    let leaky = |order: &mut Order| order.answers.retain(|_| order.number % 7 != 3);
    judged(none_of(FindingKind::LostEvent, leaky), Inconclusive, "the steady state is broken");
}

#[test]
fn an_answer_that_is_only_late_is_no_loss_and_a_backlog_is_in_flight() {
    let delayed = |delay: fn(i64) -> i64| {
        move |order: &mut Order| order.answers[0].0 += delay((order.number - HIT.start).max(0))
    };
    let late = judged(none_of(FindingKind::LostEvent, delayed(|n| n * 90)), Pass, "");
    assert_eq!(accounts(&late), [60, 60, 0, 0, 0]);
    let backlog = none_of(FindingKind::LostEvent, delayed(|n| n * 200));
    let backlog = judged(backlog, Inconclusive, "10 events still in flight");
    assert_eq!(accounts(&backlog), [60, 50, 0, 10, 0]);
}

#[test]
fn dead_letters_receipts_copies_and_sinks_are_accounted_for() {
    let mut script = none_of(FindingKind::LostEvent, |order| match order.number {
        30 => order.answers[0].1.kind = EventKind::DeadLetter,
        31 => {
            let forwarded = Event { kind: EventKind::DeadLetter, ..order.request.clone().unwrap() };
            order.answers = vec![(20, forwarded)];
        }
        32 => order.answers.clear(),
        33 => order.answers.push((50, order.request.clone().unwrap())),
        34 => order.answers[0].1.to = Some("archive".into()),
        35 => order.answers[0].1.parent_id = None,
        _ => {}
    });
    let events = vec!["o31".into(), "o32".into()];
    let receipt = Receipt { interceptor: "i".into(), agent: "billing".into(), events };
    script = script.with(3105, Input::Status(Status::Receipt(receipt)));
    let standing = judged(script, Pass, "");
    assert_eq!((accounts(&standing), standing.ledger.assumed), ([61, 59, 2, 0, 0], 1));
}

#[test]
fn latency_is_limited_outright_or_against_the_warm_up() {
    let slow = |measure, limit| Script::new(measure, limit, some(|order| order.answers[0].0 = 400));
    judged(slow(Measure::Latency(50), AtMost(20.0)), Pass, "");
    judged(slow(Measure::Latency(95), AtMost(300.0)), Fail, "expected at most 300ms");
    judged(slow(Measure::Latency(95), TimesWarmup(25.0)), Pass, "");
    judged(slow(Measure::Conversation(95), TimesWarmup(15.0)), Fail, "20.00x (400ms against 20ms)");
    judged(slow(Measure::Latency(50), AtMost(10.0)), Inconclusive, "the steady state is broken");
}

#[test]
fn spend_is_limited_outright_or_against_the_warm_up() {
    let spend = |measure, limit| Script::new(measure, limit, some(Order::charge_again));
    judged(spend(Measure::Tokens, AtMost(6600.0)), Pass, "");
    judged(spend(Measure::Tokens, AtMost(6599.0)), Fail, "tokens: 6,600");
    judged(spend(Measure::Cost, AtMost(0.66)), Pass, "");
    judged(spend(Measure::Cost, TimesWarmup(1.1)), Pass, "");
    judged(spend(Measure::Tokens, TimesWarmup(1.05)), Fail, "1.10x (1,100/s against 1,000/s)");
}

#[test]
fn a_conversation_that_is_dropped_or_dead_lettered_is_not_completed() {
    let share =
        |change: fn(&mut Order)| Script::new(Measure::Completed, AtLeast(0.9), some(change));
    judged(share(|_| ()), Pass, "");
    judged(share(|it| it.answers.clear()), Fail, "80% (24 of 30)");
    judged(share(|it| it.answers[0].1.kind = EventKind::DeadLetter), Fail, "80% (24 of 30)");
}

#[test]
fn completed_by_names_the_ending_where_events_have_no_recipient() {
    let ended_by = |ending: &str| {
        let mut script = Script::new(Measure::Completed, AtLeast(0.9), |order| {
            order.events().for_each(|event| (event.to, event.parent_id) = (None, None));
            // Orders are declined just as often before the fault, but those must not be counted.
            if order.number % 5 == 0 && !(20..30).contains(&order.number) {
                order.answers[0].1.type_name = Some("declined".into());
            }
        });
        script.plan.completed_by = vec![ending.to_owned()];
        script
    };
    judged(ended_by("PAID"), Fail, "80% (24 of 30)");
    judged(ended_by("payed"), Inconclusive, "no event ever matched `completed_by`");
}

#[test]
fn recovery_ends_with_the_last_symptom() {
    let failing_until = |last: i64| {
        Script::new(Measure::Recovery, AtMost(1000.0), move |order| {
            if (HIT.start..=last).contains(&order.number) {
                order.answers[0].1.kind = EventKind::Error;
            }
        })
    };
    assert_eq!(judged(failing_until(65), Pass, "").checks[0].value, Some(530.0));
    judged(failing_until(75), Fail, "recovery: 1.53s");
    let slow = Script::new(Measure::Recovery, AtMost(1000.0), some(|it| it.answers[0].0 = 2000));
    judged(slow, Fail, "recovery: 1.51s");
    let dead = |order: &mut Order| order.answers.retain(|_| order.number < HIT.start);
    judged(Script::new(Measure::Recovery, AtMost(1000.0), dead), Fail, "still waits on billing");
}

#[test]
fn a_probe_must_pass_before_and_after() {
    let probed = |before, after| {
        let mut script = healthy();
        script.plan.probes = vec!["books".to_owned()];
        let step = |result| Input::Step(Step::Probed { probe: 0, result });
        script.with(2990, step(before)).with(9100, step(after))
    };
    let exit = |code| ProbeResult::Exited { code, said: "3 twice".to_owned() };
    judged(probed(exit(0), exit(0)), Pass, "");
    judged(probed(exit(0), exit(1)), Fail, "books: exit code 1, expected exit code 0: 3 twice");
    judged(probed(exit(1), exit(1)), Inconclusive, "the steady state is broken: books");
    judged(probed(exit(0), ProbeResult::Failed("timed out".into())), Inconclusive, "timed out");
}

#[test]
fn an_abort_fails_only_once_a_fault_is_on() {
    let aborted_at = |millis| {
        let (abort, done) = (Step::Aborted("tokens".into()), Step::Enter(Phase::Done));
        healthy().with(millis, Input::Step(abort)).with(millis, Input::Step(done))
    };
    judged(aborted_at(4000), Fail, "aborted: tokens");
    judged(aborted_at(2000), Inconclusive, "aborted: tokens");
}
