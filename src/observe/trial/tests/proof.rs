//! Runs that would pass or fail wrongly if a verdict did not rest on what was seen.

use super::script::{HIT, Input, Order, Script};
use super::{accounts, billing_twice, healthy, judged, none_of, some};
use crate::model::Limit::{AtLeast, AtMost};
use crate::model::Verdict::{Fail, Inconclusive, Pass};
use crate::model::{Event, EventKind, FindingKind, Hello, Measure, Message, Status, Unread};
use crate::observe::Settings;

fn hit_names(prefix: &str) -> Vec<String> {
    HIT.map(|number| format!("{prefix}{number}")).collect()
}

/// Billing sends to a mailer, which never publishes anything.
fn with_mailer(order: &mut Order) {
    order.answers[0].1.to = Some("mailer".into());
}

#[test]
fn the_hits_of_drop_prove_a_loss_at_a_sink() {
    let dropped = |measure, limit| {
        Script::new(measure, limit, with_mailer).hitting("drop", "mailer", hit_names("p"))
    };
    let lost = dropped(Measure::Findings(Some(FindingKind::LostEvent)), AtMost(0.0));
    let standing =
        judged(lost, Fail, "lost_event: 30, expected at most 0; see p30 in conversation c30");
    assert_eq!((accounts(&standing), standing.ledger.assumed), ([120, 90, 0, 0, 30], 30));
    let completed = dropped(Measure::Completed, AtLeast(0.99));
    judged(completed, Fail, "0% (0 of 30), expected at least 99%; see conversation c30");
}

#[test]
fn a_dropped_message_that_came_again_under_its_key_is_not_proven_lost() {
    let dropped = |is_sent_again: bool| {
        let script = none_of(FindingKind::LostEvent, move |order| {
            let message = Message::new("orders", "").with_key(order.number.to_string());
            let (id, agent) = (order.request.take().unwrap().id, "shop".into());
            let request = Event { id, agent, message: message.into(), ..Event::default() };
            let again = Event { id: Some(format!("r{}", order.number).into()), ..request.clone() };
            order.answers = is_sent_again.then_some((50, again)).into_iter().collect();
            order.request = Some(request);
        });
        script.hitting("drop", "billing", hit_names("o"))
    };
    judged(dropped(false), Fail, "lost_event: 30");
    assert_eq!(dropped(true).run().checks[0].outcome, Inconclusive);
}

#[test]
fn a_delivery_that_is_assumed_blinds_only_if_a_fault_put_it_at_risk() {
    let script = || none_of(FindingKind::LostEvent, with_mailer);
    let at_sink = script().hitting("malformed", "mailer", hit_names("p"));
    judged(at_sink, Inconclusive, "nothing shows that mailer handled them");
    judged(script().hitting("malformed", "billing", hit_names("o")), Pass, "");
}

#[test]
fn deliveries_that_are_all_assumed_are_not_examined() {
    let to_a_topic = |order: &mut Order| {
        order.events().for_each(|event| (event.to, event.parent_id) = (Some("work".into()), None));
    };
    let script =
        none_of(FindingKind::LostEvent, to_a_topic).hitting("duplicate", "billing", hit_names("o"));
    assert_eq!(judged(script, Inconclusive, "seen to answer").checks[0].checked, 0);
}

#[test]
fn a_check_counts_what_it_examined_and_what_a_fault_touched() {
    let script = healthy().hitting("duplicate", "billing", hit_names("o")[..7].to_vec());
    let check = &judged(script, Pass, "").checks[0];
    assert_eq!((check.checked, check.under_fault), (60, 7));
}

#[test]
fn an_effect_that_came_before_the_fault_is_not_under_it() {
    let script = none_of(FindingKind::DuplicateEffect, with_mailer);
    let script = script.hitting("duplicate", "mailer", hit_names("p"));
    judged(script, Inconclusive, "it examined 60, but none that a fault touched");
}

#[test]
fn the_answers_before_a_slow_sink_say_nothing_of_its_latency_or_its_stall() {
    for measure in [Measure::Latency(99), Measure::Findings(Some(FindingKind::Stall))] {
        let script = || Script::new(measure, AtMost(100.0), with_mailer);
        judged(script().hitting("latency", "billing", hit_names("o")), Pass, "");
        judged(
            script().hitting("latency", "mailer", hit_names("p")),
            Inconclusive,
            "none that a fault touched",
        );
    }
}

#[test]
fn an_effect_that_is_new_each_time_cannot_vouch_for_a_repeated_step() {
    let with_receipts = |change: fn(&mut Order)| {
        none_of(FindingKind::DuplicateEffect, move |order| {
            some(change)(order);
            order.answers.iter_mut().for_each(|(_, paid)| paid.effect.clone_from(&paid.id));
        })
    };
    judged(with_receipts(|_| ()), Pass, "");
    judged(
        with_receipts(Order::charge_again),
        Inconclusive,
        "6 conversations repeated a step on t",
    );
}

#[test]
fn where_events_name_no_sender_an_agent_s_are_those_that_follow_what_it_reads() {
    let with_effect_on = |topic: &'static str| {
        let script = none_of(FindingKind::DuplicateEffect, move |order| {
            let effect = Some(format!("order:{}", order.number).into());
            for (event, own) in order.events().zip(["orders", "paid"]) {
                (event.agent, event.to, event.parent_id) = (own.into(), None, None);
                event.effect = effect.clone().filter(|_| own == topic);
                event.message = Message::new(own, "").into();
            }
        });
        let hello =
            Hello { agent: "billing".into(), reads: vec!["orders".into()], ..Hello::default() };
        script.with(100, Input::Status(Status::Hello(hello)))
    };
    judged(with_effect_on("paid"), Pass, "");
    judged(with_effect_on("orders"), Inconclusive, "none that a fault touched");
}

#[test]
fn with_no_expectation_a_check_must_be_able_to_see_each_fault_s_harm() {
    let any = |change: fn(&mut Order)| {
        Script::new(Measure::Findings(None), AtMost(0.0), change).hitting(
            "duplicate",
            "billing",
            hit_names("o"),
        )
    };
    judged(any(|_| ()), Pass, "");
    judged(any(|order| some(Order::charge_again)(order)), Fail, "findings: 6 (duplicate_effect)");
    let blind = any(|order| order.answers[0].1.effect = None);
    judged(blind, Inconclusive, "would show as duplicate_effect, and it needs an `effect`");
}

fn effect_of(agent: &str, id: String, effect: String) -> Input {
    let (id, effect) = (Some(id.into()), Some(effect.into()));
    Input::Event(Box::new(Event { id, effect, agent: agent.into(), ..Event::default() }))
}

#[test]
fn one_agent_s_findings_are_counted_through_a_storm_of_another_s() {
    let mut script = billing_twice().of_agent("billing");
    for number in 0..10_400 {
        script = script
            .with(7000, effect_of("noisy", format!("n{number}"), format!("log:{}", number / 2)));
    }
    judged(script, Fail, "duplicate_effect of billing: 6, expected at most 0; see again30 in");
}

#[test]
fn an_eviction_blinds_only_if_what_was_evicted_came_back() {
    let flooded = |memory: &str, again: &str| {
        let mut script = healthy().with(8000, effect_of("billing", "late".into(), again.into()));
        script.settings = toml::from_str::<Settings>(&format!("memory = '{memory}'")).unwrap();
        (0..300).fold(script, |script, number| {
            script.with(7000, effect_of("stock", format!("s{number}"), format!("hold:{number}")))
        })
    };
    judged(flooded("1MiB", "charge:31"), Inconclusive, "raise `--memory`");
    judged(flooded("1MiB", "charge:new"), Pass, "");
    judged(flooded("8MiB", "charge:31"), Fail, "duplicate_effect: 1");
}

#[test]
fn a_loss_from_the_warm_up_that_is_withdrawn_later_counts_for_nothing() {
    let mut script =
        Script::new(Measure::Findings(Some(FindingKind::LostEvent)), AtMost(1.0), |order| {
            if order.number == 5 {
                order.answers[0].0 = 4000;
            }
        });
    script.settings = toml::from_str("lost_event.timeout = '500ms'").unwrap();
    assert_eq!(judged(script, Pass, "").checks[0].observed, "0");
}

#[test]
fn occurrences_count_every_dead_letter_of_an_episode() {
    let letters = |measure| {
        Script::new(
            measure,
            AtMost(3.0),
            some(|order| order.answers[0].1.kind = EventKind::DeadLetter),
        )
    };
    judged(letters(Measure::Findings(Some(FindingKind::DeadLetter))), Pass, "");
    judged(
        letters(Measure::Occurrences(FindingKind::DeadLetter)),
        Fail,
        "dead_letter_occurrences: 6",
    );
}

#[test]
fn a_topic_that_is_held_up_spoils_a_run_only_until_it_is_read() {
    let held = || Input::Unread(vec![Unread { topic: "t".into(), reason: "no leader".into() }]);
    judged(
        healthy().with(7000, held()),
        Inconclusive,
        "messages on t were still unread at the end (no leader)",
    );
    judged(healthy().with(7000, held()).with(8000, Input::Unread(Vec::new())), Pass, "");
}

#[test]
fn a_gap_long_before_the_faults_spoils_nothing() {
    judged(healthy().with(1200, Input::Gap), Pass, "");
}
