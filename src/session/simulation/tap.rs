//! Writes what happened as messages in the scenario's envelope, and hides what the tap would miss.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use serde_json::{Value, json};

use super::scenario::{Blindness, Envelope, Naming, PHASE_MS, Scenario};
use super::world::{END_MS, Happening, What, World};
use crate::control::wire;
use crate::model::{
    Arm, Command, Entry, Gap, Message, Namespace, Phase, Record, Step, Timestamp, Unread,
};

const START_MS: i64 = 1_800_000_000_000;
const SENSORS: &str = "sensors";
const DEAD_LETTERS: &str = "work.dlq";

type Timeline = Vec<(i64, Entry)>;

fn time(millis: i64) -> Timestamp {
    Timestamp::from_millis(START_MS + millis)
}

/// Each conversation says something else, as real ones do.
fn content(happening: &Happening) -> Value {
    json!({ "text": format!("{:x}", fastrand::Rng::with_seed(happening.case * 8 + happening.stage as u64).u64(..)) })
}

fn message_of(scenario: &Scenario, happening: &Happening) -> Message {
    let Happening { id, parent, stage, .. } = happening;
    let (agent, case) = (scenario.agents[*stage], format!("case-{}", happening.case));
    let is_blind = |blindness| scenario.blindness == blindness;
    let call = |kind, more: Value| {
        let mut body = json!({ "id": id, "agent": agent, "type": kind, "parent_id": parent, "payload": content(happening) });
        body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        Message::new(&Namespace::default().events(), body.to_string())
    };
    let (topic, step) = match happening.what {
        What::Reading => return Message::new(SENSORS, r#"{"celsius":21}"#),
        What::Call { is_tool } => {
            return call(if is_tool { "tool_call" } else { "llm_call" }, json!({}));
        }
        What::CallEnd { is_tool: true, .. } => return call("tool_result", json!({})),
        What::CallEnd { .. } if happening.is_altered && is_blind(Blindness::Uncounted) => {
            return call("llm_result", json!({}));
        }
        What::CallEnd { tokens, .. } => {
            let model = if happening.is_altered && is_blind(Blindness::Unpriced) {
                "guest"
            } else {
                "house"
            };
            return call(
                "llm_result",
                json!({ "model": model, "usage": { "input_tokens": tokens } }),
            );
        }
        What::Sideline => ("shipments".to_owned(), "shipped".to_owned()),
        What::DeadLetter => (DEAD_LETTERS.to_owned(), "rejected".to_owned()),
        What::Step => (scenario.topic_of(*stage), format!("step{stage}")),
    };
    let is_sideline = matches!(happening.what, What::Sideline);
    let (agent, case) = if is_sideline {
        ("warehouse", format!("parcel-{}", happening.case))
    } else {
        (agent, case)
    };
    let is_addressed = matches!(happening.what, What::Step)
        && !(is_blind(Blindness::UnknownInput) && stage + 1 == scenario.faulted);
    let to = scenario.agents.get(stage + 1).filter(|_| is_addressed);
    let lacks_effect = happening.is_altered
        || [Blindness::NoEffects, Blindness::UnseenHarm, Blindness::EffectsElsewhere]
            .map(is_blind)
            .contains(&true);
    let effect = happening.effect.as_ref().filter(|_| is_sideline || !lacks_effect);
    let effect = effect.map(|effect| if is_blind(Blindness::FreshEffects) { id } else { effect });
    let body = match scenario.envelope {
        Envelope::Native => json!({
            "id": id, "agent": agent, "to": to, "type": step, "conversation": case,
            "parent_id": parent, "effect": effect, "payload": content(happening),
        }),
        Envelope::Mapped => json!({
            "head": { "uid": id, "by": agent, "for": to, "step": step, "case": case },
            "done": effect, "content": content(happening),
        }),
        Envelope::Pipeline => json!({
            "meta": { "msgId": id, "producer": agent }, "booked": effect, "body": content(happening),
        }),
    };
    let has_schema = is_blind(Blindness::Opaque) && !is_sideline && effect.is_some();
    let body = if has_schema {
        [&[0, 0, 0, 0, 7, 0xfe], id.as_bytes()].concat()
    } else {
        body.to_string().into_bytes()
    };
    Message::new(&topic, body).with_key(case)
}

/// The world's messages, and the place of each id's first one.
fn traffic(scenario: &Scenario, world: &World) -> (Timeline, HashMap<String, String>) {
    let (mut timeline, mut places) = (Timeline::new(), HashMap::new());
    let mut reserved = HashSet::new();
    for (offset, happening) in world.happenings.iter().enumerate() {
        let mut message = message_of(scenario, happening).with_position(0, offset);
        message.time = Some(time(happening.at));
        places.entry(happening.id.clone()).or_insert_with(|| message.place());
        timeline.push((happening.at, Entry::Message(message)));
        // The payments are unreadable without their schema. Add one readable effect: the faulted
        // agent reserves stock once.
        let is_faulted =
            scenario.blindness == Blindness::Opaque && happening.stage == scenario.faulted;
        if is_faulted && reserved.insert(happening.case) {
            let body = json!({ "meta": { "producer": scenario.agents[happening.stage] }, "booked": format!("hold:{offset}") });
            let message = Message::new("stock", body.to_string())
                .with_key(format!("case-{}", happening.case));
            timeline.push((happening.at, Entry::Message(message.with_position(0, offset))));
        }
    }
    (timeline, places)
}

fn status(scenario: &Scenario, mut body: Value) -> Entry {
    let common =
        json!({ "version": 1, "interceptor": "i1", "agent": scenario.agents[scenario.faulted] });
    body.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
    Entry::Message(Message::new(&Namespace::default().status(), body.to_string()))
}

fn control(scenario: &Scenario, world: &World, places: &HashMap<String, String>) -> Timeline {
    let enter = |phase| Entry::Experiment(Step::Enter(phase));
    let (issued, deadline, fault) = (time(PHASE_MS), time(2 * PHASE_MS), scenario.fault());
    let arm = Arm {
        id: "f1".into(),
        operator: "ops".into(),
        issued,
        deadline,
        duration_ms: PHASE_MS as u64,
        fault,
    };
    let arm = Message::new(
        &Namespace::default().control(),
        wire::encode_command(&Command::Arm(Box::new(arm))),
    );
    let name = |(number, (_, id)): (usize, &(i64, String))| match scenario.naming {
        Naming::Place if scenario.point == "consume" => json!({ "event": places[id] }),
        Naming::Number => json!({ "event": format!("#{number}") }),
        Naming::Id | Naming::Place => json!({ "event": id }),
    };
    let samples: Vec<_> = world.hits.iter().enumerate().map(name).collect();
    let ended = json!({ "type": "ack", "fault": "f1", "state": "ended", "hits": samples.len(), "samples": samples });
    let mut timeline = vec![
        (0, Entry::Experiment(Step::Begin(Arc::new(scenario.plan())))),
        (0, enter(Phase::Warmup)),
        (0, status(scenario, json!({ "type": "hello" }))),
        (PHASE_MS, enter(Phase::Faults)),
        (PHASE_MS, Entry::Message(arm)),
        (PHASE_MS, Entry::Experiment(Step::Armed { fault: 0, id: "f1".into() })),
        (2 * PHASE_MS, enter(Phase::Cooldown)),
        (2 * PHASE_MS + 50, status(scenario, ended)),
        (END_MS, enter(Phase::Probes)),
        (END_MS + 1, enter(Phase::Done)),
    ];
    timeline.extend((0..END_MS).step_by(100).map(|at| (at, Entry::Tick { behind: false })));
    timeline
}

/// Removes and returns the messages of `topic` whose times are in `during`.
fn withhold(timeline: &mut Timeline, topic: &str, during: &Range<i64>) -> Timeline {
    let is_hidden = |(at, entry): &mut (i64, Entry)| {
        during.contains(at) && matches!(entry, Entry::Message(message) if message.topic == topic)
    };
    timeline.extract_if(.., is_hidden).collect()
}

fn blind(scenario: &Scenario, timeline: &mut Timeline) {
    let mut chance = fastrand::Rng::with_seed(scenario.seed ^ 0xb11d);
    let start = if chance.bool() { PHASE_MS - 100 } else { chance.i64(500..8000) };
    let during =
        start..(start + if chance.bool() { 4500 } else { chance.i64(300..3000) }).min(END_MS - 200);
    let (blindness, topic) = match scenario.blindness {
        Blindness::Elsewhere => (
            chance.choice([Blindness::Gap, Blindness::UnreadTail, Blindness::Unreadable]).unwrap(),
            SENSORS.to_owned(),
        ),
        Blindness::Unpublished => (Blindness::Unpublished, Namespace::default().events()),
        other if scenario.point == "llm" && chance.bool() => (other, Namespace::default().events()),
        other if scenario.kind == "malformed" && chance.u8(..4) == 0 => {
            (other, DEAD_LETTERS.to_owned())
        }
        other if chance.bool() => (other, scenario.topic_of(scenario.agents.len() - 1)),
        other => (other, scenario.topic_of(chance.usize(..scenario.agents.len()))),
    };
    // The observer must see some of a topic's events to know that it is irrelevant to the check.
    let during = if topic == SENSORS {
        during.start.max(PHASE_MS)..during.end.max(PHASE_MS + 1)
    } else {
        during
    };
    let held_up = Entry::Unread(vec![Unread {
        topic: topic.as_str().into(),
        reason: "a transaction is open".into(),
    }]);
    match blindness {
        Blindness::Gap => {
            withhold(timeline, &topic, &during);
            let gap = Gap { topic: topic.into(), reason: "retention".into(), missed: None };
            timeline.push((during.end, Entry::Gap(gap)));
        }
        Blindness::UnreadTail if topic != SENSORS && chance.u8(..3) == 0 => {
            timeline.retain(|(at, entry)| {
                *at < during.start || matches!(entry, Entry::Experiment(_)) || is_control(entry)
            });
            timeline.push((during.start + 900, Entry::Tick { behind: true }));
        }
        Blindness::UnreadTail => {
            withhold(timeline, &topic, &(during.start..END_MS + 1));
            timeline.push((during.start + 900, held_up));
        }
        Blindness::ReadLate => {
            let late = withhold(timeline, &topic, &during);
            timeline.extend(late.into_iter().map(|(_, entry)| (during.end, entry)));
            if during.end - during.start > 900 {
                timeline.extend([
                    (during.start + 900, held_up),
                    (during.end, Entry::Unread(Vec::new())),
                ]);
            }
        }
        Blindness::Unpublished => {
            let dropped = withhold(timeline, &topic, &during).len();
            timeline.push((
                during.end,
                status(scenario, json!({ "type": "hello", "dropped": dropped })),
            ));
        }
        Blindness::Unreadable => {
            for (at, mut entry) in withhold(timeline, &topic, &during) {
                if let Entry::Message(message) = &mut entry {
                    message.body = Some([b"```json\n", message.body(), b"\n```"].concat().into());
                }
                timeline.push((at, entry));
            }
        }
        _ => {}
    }
}

fn is_control(entry: &Entry) -> bool {
    let own = [Namespace::default().control(), Namespace::default().status()];
    matches!(entry, Entry::Message(message) if own.iter().any(|topic| message.topic == *topic))
}

pub fn records(scenario: &Scenario, world: &World) -> Vec<Record> {
    let (traffic, places) = traffic(scenario, world);
    let mut timeline = control(scenario, world, &places);
    timeline.extend(traffic);
    blind(scenario, &mut timeline);
    timeline.sort_by_key(|(at, _)| *at);
    timeline.into_iter().map(|(at, entry)| Record { at: Some(time(at)), entry }).collect()
}
