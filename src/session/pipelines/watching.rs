//! What a watch finds, with no fault armed.

use std::collections::BTreeSet;

use super::fleet::{self, Mishap, Trouble};
use super::shape::{Shape, Stage};
use super::{for_each_seed, observe};
use crate::model::{Entry, Finding, FindingKind, Gap, GroupLag, Message, TopicLag, Verdict};
use crate::observe::Board;

pub const END_MS: i64 = 110_000;

/// The findings without `dead_letter` and `duplicate_key`, which are expected: some fleets do
/// dead-letter records, and a copy with an id is a real duplicate key.
pub fn findings(board: &Board) -> Vec<&Finding> {
    let all = board.findings.in_order().into_iter().map(|finding| &**finding);
    all.filter(|it| !matches!(it.kind, FindingKind::DeadLetter | FindingKind::DuplicateKey))
        .collect()
}

pub fn trouble(mishap: Mishap, stage: usize, share: f64) -> Trouble {
    Trouble { mishap, stage, during: 60_000..68_000, share, is_repaired: false }
}

/// The findings must be of `kind`, and name just the conversations that were harmed.
pub fn check(
    shape: &Shape,
    trouble: Option<&Trouble>,
    kind: FindingKind,
    config: &str,
) -> Result<(), String> {
    check_until(END_MS, shape, trouble, kind, config)
}

fn check_until(
    end: i64,
    shape: &Shape,
    trouble: Option<&Trouble>,
    kind: FindingKind,
    config: &str,
) -> Result<(), String> {
    let world = fleet::run(shape, trouble, end);
    let board = observe(&world, Vec::new(), end, config);
    let found = findings(&board);
    let named: BTreeSet<_> =
        found.iter().filter_map(|it| Some(it.conversation.as_ref()?.to_string())).collect();
    if named == world.harmed && found.len() == named.len() && found.iter().all(|it| it.kind == kind)
    {
        return Ok(());
    }
    let summaries: Vec<_> = found.iter().take(3).map(|it| &it.summary).collect();
    Err(format!(
        "{shape:?}\n  {trouble:?}\n  {} harmed, {} found: {summaries:?}",
        world.harmed.len(),
        found.len()
    ))
}

#[test]
fn healthy_pipelines_are_quiet() {
    for_each_seed(|seed| check(&Shape::new(seed), None, FindingKind::Loop, ""));
}

#[test]
fn each_skipped_record_is_a_lost_event() {
    for_each_seed(|seed| {
        let shape = Shape::new(seed + 1000);
        let trouble = trouble(Mishap::Malformed, shape.plain_stage(), 0.3);
        check(&shape, Some(&trouble), FindingKind::LostEvent, "")
    });
}

#[test]
fn each_last_step_that_is_done_twice_is_a_duplicate_effect() {
    for_each_seed(|seed| {
        let shape = Shape::new(seed + 2000);
        let trouble = trouble(Mishap::Redelivery, shape.stages.len() - 1, 0.3);
        check(&shape, Some(&trouble), FindingKind::DuplicateEffect, "")
    });
}

#[test]
fn a_copy_of_the_last_record_is_no_duplicate_effect() {
    for_each_seed(|seed| {
        let shape = Shape::new(seed + 3000);
        let trouble = trouble(Mishap::Copy, shape.stages.len() - 1, 0.3);
        check(&shape, Some(&trouble), FindingKind::DuplicateEffect, "")
    });
}

#[test]
fn each_endless_review_is_a_loop() {
    for_each_seed(|seed| {
        let (shape, review) = Shape::new(seed + 4000).with_a_review();
        check(&shape, Some(&trouble(Mishap::Rejection, review, 0.1)), FindingKind::Loop, "")
    });
}

#[test]
fn a_stage_that_is_down_is_one_stall_and_loses_nothing() {
    for_each_seed(|seed| {
        let shape = Shape::new(seed + 5000);
        let stage = shape.plain_stage();
        let outage = Trouble { during: 30_000..75_000, ..trouble(Mishap::Outage, stage, 1.0) };
        let board = observe(&fleet::run(&shape, Some(&outage), END_MS), Vec::new(), END_MS, "");
        // An unreadable record names no sender, so its topic is used as the agent.
        let is_named = |agent: &str| agent.contains(shape.names[stage + 1]);
        match findings(&board)[..] {
            [only] if only.kind == FindingKind::Stall && is_named(&only.agents[0]) => Ok(()),
            ref found => {
                let summaries: Vec<_> = found.iter().take(3).map(|it| &it.summary).collect();
                Err(format!("{shape:?}\n  stage {stage}: {} found: {summaries:?}", found.len()))
            }
        }
    });
}

#[test]
fn a_steady_loss_passes_for_a_filter_until_its_route_is_declared() {
    let steady = Trouble { during: 3000..70_000, ..trouble(Mishap::Malformed, 1, 0.2) };
    let world = fleet::run(&Shape::plain(), Some(&steady), 70_000);
    assert_eq!(findings(&observe(&world, Vec::new(), 70_000, "")).len(), 0);
    let routes = "detect.workflow.routes = { 'work.read' = ['work.checked'] }";
    check(&Shape::plain(), Some(&steady), FindingKind::LostEvent, routes).unwrap();
}

#[test]
fn a_bug_that_is_older_than_the_watch_is_never_a_pass() {
    let shape = Shape::plain();
    for (mishap, kind) in [
        (Mishap::Malformed, FindingKind::LostEvent),
        (Mishap::Redelivery, FindingKind::DuplicateEffect),
    ] {
        let outcome = |trouble: Option<&Trouble>| {
            let board = observe(&fleet::run(&shape, trouble, END_MS), Vec::new(), END_MS, "");
            let check = board.conclusion.iter().find(|it| it.name == kind.name()).unwrap();
            (check.outcome, check.note.clone().unwrap_or_default().contains("[detect.workflow]"))
        };
        let steady = Trouble { during: 0..END_MS, ..trouble(mishap, shape.stages.len() - 1, 0.2) };
        assert_eq!(outcome(Some(&steady)), (Verdict::Inconclusive, true), "{kind}");
        assert_eq!(outcome(None), (Verdict::Pass, false), "{kind}");
    }
}

#[test]
fn a_route_to_a_type_is_taken_by_an_unreadable_record_on_its_topic() {
    let shape = Shape { opaque: Some(0), ..Shape::plain() };
    let [first, second, ..] = shape.names[..] else { unreachable!() };
    let config = format!("detect.workflow.routes.'work.{first}' = ['work.{second}:Record']");
    check(&shape, None, FindingKind::LostEvent, &config).unwrap();
}

#[test]
fn parts_that_overlap_their_results_are_no_rounds() {
    let shape = Shape::plain();
    let mut world = fleet::run(&shape, None, 0);
    for number in 0..60 {
        // In two of three, all parts are sent before the first result.
        let pause = if number % 3 == 2 { 200 } else { 1 };
        let parts =
            (0..5).flat_map(|part| [("part", part * pause), ("result", part * pause + 100)]);
        for (topic, after) in [("asked", -300), ("done", 1500)].into_iter().chain(parts) {
            let at = 1000 + number * 500 + after;
            let body = format!(r#"{{"job":"job-{number}","sent":{at}}}"#);
            let message = Message::new(topic, body).with_key(format!("job-{number}"));
            world.messages.push((at, Message { time: Some(fleet::time(at)), ..message }));
        }
    }
    let board = observe(&world, Vec::new(), 40_000, "detect.workflow.max_rounds = 1");
    assert_eq!(findings(&board).iter().map(|it| &it.summary).collect::<Vec<_>>(), [""; 0]);
    let result = board.workflow.steps.iter().find(|step| step.name == "result").unwrap();
    assert_eq!(result.next.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["done"]);
}

#[test]
fn declarations_override_what_is_learned() {
    let count = |trouble: Trouble, shape: &Shape, config| {
        let world = fleet::run(shape, Some(&trouble), END_MS);
        findings(&observe(&world, Vec::new(), END_MS, config)).len()
    };
    let loss = || trouble(Mishap::Malformed, 1, 0.3);
    assert!(count(loss(), &Shape::plain(), "") > 0);
    assert_eq!(count(loss(), &Shape::plain(), "detect.workflow.endings = ['work.read']"), 0);
    assert_eq!(count(loss(), &Shape::plain(), "detect.workflow.learn = false"), 0);

    let repeat = |is_repaired| Trouble { is_repaired, ..trouble(Mishap::Redelivery, 1, 0.3) };
    assert_eq!(count(repeat(false), &Shape::plain(), "detect.workflow.once = []"), 0);
    assert_eq!(count(repeat(true), &Shape::plain(), ""), 0);
    assert!(count(repeat(true), &Shape::plain(), "detect.workflow.once = ['*.checked']") > 0);

    let reviewed = Shape { stages: vec![Stage::Review(0.0), Stage::Plain], ..Shape::plain() };
    let capped = || Trouble { is_repaired: true, ..trouble(Mishap::Rejection, 0, 0.3) };
    assert_eq!(count(capped(), &reviewed, "detect.workflow.max_rounds = 3"), 0);
    assert!(count(capped(), &reviewed, "detect.workflow.max_rounds = 2") > 0);
}

/// Gives each record of `topic` an effect of its own.
fn name_effects(world: &mut fleet::World, topic: &str) {
    for (at, message) in world.messages.iter_mut().filter(|(_, it)| it.topic == topic) {
        let mut body: serde_json::Value =
            serde_json::from_slice(message.body.as_ref().unwrap()).unwrap();
        body["side_effect"] = format!("charge:{at}:{}", message.place()).into();
        message.body = Some(body.to_string().into());
    }
}

#[test]
fn an_effect_speaks_for_the_steps_that_come_with_it_unless_once_names_them() {
    let repeat = trouble(Mishap::Redelivery, 2, 0.3);
    let mut world = fleet::run(&Shape::plain(), Some(&repeat), END_MS);
    name_effects(&mut world, "work.checked");
    let count = |config| findings(&observe(&world, Vec::new(), END_MS, config)).len();
    assert!(!world.harmed.is_empty());
    assert_eq!([count(""), count("detect.workflow.once = ['work.done']")], [0, world.harmed.len()]);
}

#[test]
fn an_effect_on_one_branch_hides_no_repeat_on_another() {
    let shape = Shape { stages: vec![Stage::Branch(0.4), Stage::Plain], ..Shape::plain() };
    let mut world = fleet::run(&shape, None, END_MS);
    let is_declined = |it: &Message| it.topic == "work.read.declined";
    let (at, declined) =
        world.messages.iter().find(|(at, it)| *at > 80_000 && is_declined(it)).unwrap().clone();
    // It is delivered again and accepted, and then once more and declined.
    for (topic, at) in [("work.checked", at + 100), ("work.read.declined", at + 200)] {
        let message = Message::new(topic, format!(r#"{{"sent":{at}}}"#)).with_position(1, at);
        let (key, time) = (declined.key.clone(), Some(fleet::time(at)));
        world.messages.push((at, Message { time, key, ..message }));
    }
    name_effects(&mut world, "work.checked");
    let board = observe(&world, Vec::new(), END_MS, "");
    let [only] = findings(&board)[..] else { panic!("{:?}", findings(&board)) };
    assert!(only.summary.starts_with("work.read.declined happened twice"), "{only:?}");
}

#[test]
fn what_the_tap_missed_is_not_lost() {
    let mut world = fleet::run(&Shape::plain(), None, END_MS);
    world.messages.retain(|(at, it)| it.topic != "work.done" || !(60_000..65_000).contains(at));
    assert!(!findings(&observe(&world, Vec::new(), END_MS, "")).is_empty());
    let gap = Gap { topic: "work.done".into(), reason: "retention".into(), missed: None };
    assert_eq!(findings(&observe(&world, vec![(65_000, Entry::Gap(gap))], END_MS, "")).len(), 0);
}

#[test]
fn a_finding_says_what_sample_it_rests_on() {
    let world = fleet::run(&Shape::plain(), Some(&trouble(Mishap::Malformed, 1, 0.3)), END_MS);
    let board = observe(&world, Vec::new(), END_MS, "");
    let summary = &findings(&board)[0].summary;
    let sample: usize = summary.split(' ').nth_back(1).unwrap().parse().unwrap();
    let passed = |until| {
        world.messages.iter().filter(|(at, it)| it.topic == "work.checked" && *at < until).count()
    };
    assert!((passed(80_000)..passed(100_000)).contains(&sample), "{summary}");
}

#[test]
fn an_unreadable_dead_letter_at_the_very_start_is_no_loss() {
    let shape = Shape::new(4);
    let early = fleet::run(&shape, None, 500).messages;
    assert!(early.iter().any(|(_, it)| it.topic == "work.dlq"), "choose a seed that has one");
    check(&shape, None, FindingKind::LostEvent, "").unwrap();
}

/// Each stage has seen only some of the conversations that the log has, for a long time.
#[test]
fn a_log_does_not_keep_a_slow_pipeline_from_being_learned() {
    let stages = vec![Stage::Plain; 8];
    let shape = Shape { stages, has_log: true, slowest_hop_ms: 20_000, ..Shape::new(12_025) };
    let shape = Shape { mean_pause_ms: 1500, ..shape };
    let loss = Trouble { during: 500_000..540_000, ..trouble(Mishap::Malformed, 1, 0.3) };
    check_until(700_000, &shape, Some(&loss), FindingKind::LostEvent, "").unwrap();
}

#[test]
fn a_log_s_word_on_work_from_before_the_watch_is_no_loss() {
    let mut world = fleet::run(&Shape { has_log: true, ..Shape::plain() }, None, END_MS);
    let message = Message::new("work.log", r#"{"note":"closed"}"#).with_key("K-old");
    world.messages.push((50_000, Message { time: Some(fleet::time(50_000)), ..message }));
    assert_eq!(findings(&observe(&world, Vec::new(), END_MS, "")).len(), 0);
}

#[test]
fn hosts_that_report_on_two_topics_are_no_conversations() {
    let mut world = fleet::World::default();
    for beat in 0..2000 {
        let topic = ["metrics", "heartbeats"][beat % 2];
        let message = crate::model::Message::new(topic, r#"{"up":true}"#).with_position(0, beat);
        world.messages.push((beat as i64 * 50, message.with_key(format!("host-{}", beat / 2 % 9))));
    }
    let board = observe(&world, Vec::new(), END_MS, "");
    assert_eq!(findings(&board).len(), 0);
    assert_eq!(board.recent.back().unwrap().conversation, None);
}

/// Each stage takes up to twenty seconds, as a slow model does.
#[test]
fn slow_stages_are_quiet_and_their_losses_are_found() {
    for_each_seed(|seed| {
        let shape =
            Shape { slowest_hop_ms: 20_000, mean_pause_ms: 1500, ..Shape::new(seed + 12_000) };
        let loss = trouble(Mishap::Malformed, shape.plain_stage(), 0.3);
        let loss = Trouble { during: 600_000..640_000, ..loss };
        check_until(900_000, &shape, Some(&loss), FindingKind::LostEvent, "")
    });
}

#[test]
fn a_pipeline_whose_work_runs_out_is_quiet() {
    for_each_seed(|seed| {
        let shape = Shape { closes_at: 40_000, ..Shape::new(seed + 13_000) };
        check_until(240_000, &shape, None, FindingKind::LostEvent, "")
    });
}

#[test]
fn the_very_last_conversation_can_be_lost_too() {
    let mut world = fleet::run(&Shape { closes_at: 40_000, ..Shape::plain() }, None, END_MS);
    let last = world.messages.pop().unwrap().1;
    assert_eq!(last.topic, "work.done");
    let early = observe(&world, Vec::new(), 90_000, "");
    let check = early.conclusion.iter().find(|check| check.name == "lost_event").unwrap();
    assert_eq!((findings(&early).len(), check.outcome), (0, Verdict::Inconclusive));
    let late = observe(&world, Vec::new(), 180_000, "");
    let found: Vec<_> =
        findings(&late).iter().map(|it| (it.kind, it.conversation.clone())).collect();
    let name = std::str::from_utf8(last.key().unwrap()).unwrap();
    assert_eq!(found, [(FindingKind::LostEvent, Some(name.into()))]);
}

#[test]
fn a_loss_in_a_cycle_names_the_step_that_it_had_come_back_to() {
    let stages = vec![Stage::Review(0.3), Stage::Plain];
    let shape = Shape { stages, mean_pause_ms: 120, ..Shape::plain() };
    let mut world = fleet::run(&shape, None, END_MS);
    let messages = &world.messages;
    let returned =
        messages.iter().position(|(at, it)| *at > 50_000 && it.topic.ends_with("returned"));
    let key = messages[returned.unwrap()].1.key.clone();
    let (again, _) =
        *messages[returned.unwrap() + 1..].iter().find(|(_, it)| it.key == key).unwrap();
    world.messages.retain(|(at, it)| it.key != key || *at <= again);
    let board = observe(&world, Vec::new(), END_MS, "");
    let [only] = findings(&board)[..] else { panic!("{:?}", findings(&board)) };
    assert!(only.summary.starts_with("nothing has followed work.read.proposed"), "{only:?}");
    assert_eq!(only.agents, ["read-proposed", "read-agent"]);
}

#[test]
fn a_stall_names_the_group_that_is_likeliest_to_be_its_agent_s() {
    let outage = Trouble { during: 30_000..200_000, ..trouble(Mishap::Outage, 2, 1.0) };
    let world = fleet::run(&Shape::plain(), Some(&outage), END_MS);
    let summary = |topic: &str, groups: &[(&str, u64)]| {
        let group = |(name, lag): &(&str, u64)| GroupLag {
            name: (*name).into(),
            lag: *lag,
            is_empty: *lag > 0,
        };
        let lag = TopicLag { topic: topic.into(), groups: groups.iter().map(group).collect() };
        let board = observe(&world, vec![(END_MS - 5000, Entry::Lag(lag))], END_MS, "");
        findings(&board)[0].summary.clone()
    };
    let groups = [("abandoned", 900_000), ("older", 50_000), ("audit", 0), ("payers", 400)];
    let told = summary("work.checked", &groups);
    assert!(
        told.contains("work.checked; group payers has a lag of 400 and no members, "),
        "{told}"
    );
    assert!(!told.contains("abandoned") && !told.contains("audit"), "{told}");
    let told = summary("work.checked", &[("payers", 400), ("prod-done-agent", 0)]);
    assert!(told.contains("; group prod-done-agent has a lag of 0, "), "{told}");
    assert!(summary("work.checked", &[]).contains("Describe"));
    assert!(!summary("work.read", &groups).contains("group"));
}
