//! Builds boards for the tests. No detector runs, so tuning a detector changes no snapshot.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::model::{
    Arm, Command, Event, EventKind, Finding, FindingKind, Message, Preset, Status, Text, Timestamp,
    Usage,
};
use crate::observe::board::{Baseline, Chart, Ending, Stage};
use crate::observe::{Board, Change};

pub fn at(millis: i64) -> Timestamp {
    Timestamp::from_millis(1_800_000_000_000 + millis)
}

pub fn reject() -> Preset {
    let flags =
        [("agent", "checker"), ("on", "publish"), ("field", "payload.ok"), ("value", "false")];
    Preset::from_flags("reject", "set", &flags).unwrap()
}

pub fn arming(id: &str, preset: &Preset, at: Timestamp) -> Command {
    Command::Arm(Box::new(Arm {
        id: id.into(),
        operator: "ops@desk".into(),
        issued: at,
        deadline: at + preset.duration,
        duration_ms: preset.duration.as_millis() as u64,
        fault: preset.fault.clone(),
    }))
}

#[derive(Default)]
pub struct Story {
    pub board: Board,
}

impl Story {
    /// Forty seconds of orders. From the 25th on, `checker` rejects each one and `fixer` tries again.
    pub fn of_a_loop() -> Self {
        let mut story = Self::default();
        for second in 0..40 {
            story.board.apply(&Change::Clock(at(second * 1000)));
            story.hello("reader");
            story.hello("checker");
            if second == 25 {
                story.arm("f1", &reject());
            }
            let order = story.order(second);
            if second >= 25 {
                story.hit("f1", "checker", second - 24, &order[2]);
            }
            if second >= 25 && second % 5 == 0 {
                let summary = "checker and fixer went round 3 times without progress";
                let finding = story.finding(FindingKind::Loop, summary, &order[2..]);
                story.raise(Finding { agents: vec!["checker".into(), "fixer".into()], ..finding });
            }
        }
        let baseline = Baseline {
            per_call: Some(900),
            per_minute: Some(54_000),
            budget_per_minute: Some(250_000),
            ..Baseline::default()
        };
        story.board.apply(&Change::Baseline { agent: "checker".into(), baseline });
        story
    }

    /// The workflow of claims, whose payer has stopped. Each step's name begins with `prefix`.
    pub fn learn_a_workflow(&mut self, prefix: &str) {
        let name = |step: &str| Text::from(format!("{prefix}{step}"));
        let stage = |step, agent: &str, ending, next: &[(&str, u32)]| Stage {
            name: name(step),
            topic: name(step),
            agent: agent.into(),
            conversation: Some("@key".into()),
            events: 400,
            conversations: 300,
            endings: if next.is_empty() { 300 } else { 0 },
            ending,
            once: ending == Ending::Always,
            next: next.iter().map(|(step, count)| (name(step), *count)).collect(),
            slowest: Duration::from_millis(250),
            waiting: 0,
            stalled: false,
            awaits: None,
            lag: None,
        };
        let approved = Stage {
            waiting: 150,
            stalled: true,
            awaits: Some("payer".into()),
            lag: Some("group payers has a lag of 152 and no members".into()),
            ..stage("approved", "checker", Ending::Never, &[("paid", 240)])
        };
        let verdicts = [("approved", 240), ("returned", 100), ("denied", 60)];
        let steps = vec![
            stage("read", "reader", Ending::Never, &verdicts),
            stage("returned", "checker", Ending::Never, &[("read", 100)]),
            approved,
            stage("paid", "payer", Ending::Always, &[]),
            stage("denied", "checker", Ending::Always, &[]),
        ];
        let chart = Chart { conversations: 300, most_rounds: 2, steps };
        self.board.apply(&Change::Workflow(Arc::new(chart)));
    }

    fn order(&mut self, second: i64) -> Vec<Arc<Event>> {
        let mut steps = vec![
            ("reader", None, "tool_result", json!({"pages": 2})),
            ("reader", Some("checker"), "draft", json!({"total": 100 + second})),
        ];
        if second < 25 {
            steps.push(("checker", Some("payer"), "verdict", json!({"ok": true})));
            let end = if second == 12 { "error" } else { "paid" };
            steps.push(("payer", None, end, json!({"total": 100 + second})));
        }
        for _ in (0..3).filter(|_| second >= 25) {
            steps.push(("checker", Some("fixer"), "verdict", json!({"ok": false})));
            steps.push(("fixer", Some("checker"), "draft", json!({"total": 100 + second})));
        }
        let event =
            |(step, (agent, to, kind, payload)): (i64, (&str, Option<&str>, &str, Value))| {
                self.board.apply(&Change::Clock(at(second * 1000 + step * 100)));
                let body = json!({
                    "id": format!("e{second}-{step}"), "agent": agent, "to": to, "type": kind,
                    "conversation": format!("order-{second}"),
                    "parent_id": format!("e{second}-{}", step - 1), "payload": payload,
                });
                let mut event = self.event(&body);
                event.latency = Some(Duration::from_millis((60 + second * second % 17 * 9) as u64));
                if matches!(agent, "checker" | "fixer") {
                    event.usage = Some(Usage::new(800, 100));
                    (event.model, event.cost) = (Some("small-1".into()), Some(0.004));
                }
                self.add(event)
            };
        (0..).zip(steps).map(event).collect()
    }

    pub fn event(&self, body: &Value) -> Event {
        let text = |name: &str| body[name].as_str().map(Into::into);
        let message = Message::new("orders", body.to_string())
            .with_position(0, self.board.events)
            .with_header("tenant", body["tenant"].as_str().unwrap_or("eu"));
        Event {
            id: text("id"),
            agent: text("agent").unwrap(),
            to: text("to"),
            type_name: text("type"),
            kind: match body["type"].as_str() {
                Some("tool_result") => EventKind::ToolResult,
                Some("error") => EventKind::Error,
                _ => EventKind::Message,
            },
            conversation: text("conversation"),
            parent_id: text("parent_id"),
            state: text("state"),
            payload: body["payload"].to_string().into(),
            message: Arc::new(message),
            arrival: self.board.events,
            time: Some(self.board.now),
            seen: self.board.now,
            ..Event::default()
        }
    }

    pub fn add(&mut self, event: Event) -> Arc<Event> {
        let event = Arc::new(event);
        self.board.apply(&Change::Event(Arc::clone(&event)));
        event
    }

    pub fn finding(&self, kind: FindingKind, summary: &str, events: &[Arc<Event>]) -> Finding {
        let mut finding = Finding::new(kind, &events[0], summary.to_owned());
        for event in events {
            finding.waste(event);
        }
        Finding {
            number: self.board.findings.total() + 1,
            evidence: events.iter().map(|event| event.name()).collect(),
            exhibits: events.to_vec(),
            raised: self.board.now,
            last_seen: self.board.now,
            fault: self.board.faults.iter().next().map(|record| record.arm.id.clone()),
            ..finding
        }
    }

    pub fn raise(&mut self, finding: Finding) {
        self.board.apply(&Change::Finding(Arc::new(finding)));
    }

    pub fn arm(&mut self, id: &str, preset: &Preset) {
        let at = self.board.now;
        self.board.apply(&Change::Command { at, command: arming(id, preset, at) });
    }

    pub fn hello(&mut self, agent: &str) {
        self.status(json!({"Hello": {
            "interceptor": agent, "agent": agent, "kinds": ["set", "drop", "latency"], "points": ["publish", "consume"],
        }}));
    }

    pub fn hit(&mut self, fault: &str, agent: &str, hits: i64, event: &Event) {
        let after = String::from_utf8_lossy(event.message.body());
        let sample = json!({"event": event.name(), "before": after.replace("false", "true"), "after": after});
        self.status(json!({"Hits": {
            "interceptor": agent, "agent": agent, "fault": fault, "state": "active", "hits": hits,
            "samples": [sample],
        }}));
    }

    pub fn status(&mut self, status: Value) {
        let status: Status = serde_json::from_value(status).unwrap();
        self.board.apply(&Change::Status { at: self.board.now, status });
    }
}
