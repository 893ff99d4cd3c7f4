//! Runs a pipeline on simulated time, and records which conversations were really harmed.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use serde_json::json;

use super::shape::{Link, Shape, Stage};
use crate::model::{Message, Timestamp};

/// The fleet has been at work for this long when the watch begins.
const HEAD_START_MS: i64 = 5000;

pub fn time(millis: i64) -> Timestamp {
    Timestamp::from_millis(1_800_000_000_000 + millis)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// A record cannot be parsed. The faulty fleet skips it, and the repaired one dead-letters it.
    Malformed,
    /// A record is delivered twice. Only the repaired fleet's last stage detects the duplicate.
    Redelivery,
    /// The last stage's record is published twice, which is not a bug in the fleet.
    Copy,
    /// The reviewer rejects the work every time. Only the repaired fleet gives up.
    Rejection,
    /// The stage is down, and works off its backlog afterwards.
    Outage,
}

#[derive(Clone, Debug)]
pub struct Trouble {
    pub mishap: Mishap,
    pub stage: usize,
    pub during: Range<i64>,
    pub share: f64,
    pub is_repaired: bool,
}

#[derive(Default)]
pub struct World {
    /// The messages with their times in milliseconds, in order.
    pub messages: Vec<(i64, Message)>,
    /// The topic, partition and offset of each record that the trouble hit.
    pub hits: Vec<String>,
    /// The names of the conversations that it harmed.
    pub harmed: BTreeSet<String>,
}

struct Fleet<'a> {
    shape: &'a Shape,
    trouble: Option<&'a Trouble>,
    chance: Rng,
    world: World,
    end: i64,
    /// The number of the current conversation.
    case: u64,
    is_paid: bool,
}

pub fn run(shape: &Shape, trouble: Option<&Trouble>, end: i64) -> World {
    let (chance, world) = (Rng::with_seed(shape.seed ^ 0xf1ee7), World::default());
    let mut fleet = Fleet { shape, trouble, chance, world, end, case: 0, is_paid: false };
    let mut at = -HEAD_START_MS.max(5 * shape.slowest_hop_ms);
    while at < end.min(shape.closes_at) {
        (fleet.case, fleet.is_paid) = (fleet.case + 1, false);
        fleet.publish(shape.names[0], "gateway", at, false);
        fleet.deliver(0, at);
        at += fleet.chance.i64(1..2 * shape.mean_pause_ms);
    }
    fleet.world.messages.retain(|(at, _)| (0..end).contains(at));
    fleet.world.messages.sort_by_key(|(at, _)| *at);
    fleet.world
}

impl Fleet<'_> {
    fn name(&self) -> String {
        let scattered = Rng::with_seed(self.case).u128(..);
        match self.shape.link {
            Link::Trace => format!("{scattered:032x}"),
            Link::Number => self.case.to_string(),
            _ => format!("K-{}", scattered as u32),
        }
    }

    fn publish(&mut self, step: &str, agent: &str, at: i64, is_opaque: bool) {
        let (shape, name) = (self.shape, self.name());
        let [fresh, own_trace] = [(); 2].map(|()| format!("{:032x}", self.chance.u128(..)));
        let words = [(); 4].map(|()| (0..6).map(|_| self.chance.lowercase()).collect::<String>());
        let mut body = json!({
            "meta": { "producer": agent },
            "note": words.join(" "),
            "currency": "EUR",
            "quantity": self.case % 5 + 1,
        });
        if shape.has_ids {
            body["meta"]["msgId"] = json!(fresh);
        }
        match shape.link {
            Link::Field => body["about"] = json!({ shape.field: name }),
            Link::Number => body[shape.field] = json!(self.case),
            _ => {}
        }
        let mut topic = format!("work.{step}");
        if shape.shares_a_topic && !step.ends_with("dlq") {
            (topic, body["event_type"]) = ("work".to_owned(), json!(step));
        }
        let body = match step {
            _ if is_opaque => [&[0, 0, 0, 0, 7, 0xfe], fresh.as_bytes()].concat(),
            // A dead letter is the record as it was read.
            "dlq" if !matches!(shape.link, Link::Field | Link::Number) => b"{\"meta\": {".to_vec(),
            _ => body.to_string().into_bytes(),
        };
        let message = Message::new(&topic, body).with_position(0, self.world.messages.len());
        let traced = |message: Message, trace: &str| {
            message.with_header("traceparent", format!("00-{trace}-{}-01", &fresh[..16]))
        };
        let mut message = match shape.link {
            Link::Trace if step.len().is_multiple_of(2) && step != shape.names[0] => {
                traced(message.with_header("correlation_id", &*fresh), &name)
            }
            Link::Trace => traced(message, &name),
            Link::Key => message.with_key(name),
            Link::Field => {
                message.with_key(format!("customer-{}", Rng::with_seed(self.case).u8(..12)))
            }
            Link::Number => message,
            Link::KeyAmongFreshIds => {
                traced(message.with_key(name).with_header("correlation_id", &*fresh), &own_trace)
            }
        };
        message.time = Some(time(at));
        self.world.messages.push((at, message));
    }

    fn hop(&mut self, at: i64) -> i64 {
        at + self.chance.i64(self.shape.slowest_hop_ms / 4..=self.shape.slowest_hop_ms)
    }

    fn happens(&mut self, share: f64) -> bool {
        self.chance.f64() < share
    }

    /// Delivers the latest record, which was published at time `at`, to `stage`.
    fn deliver(&mut self, stage: usize, at: i64) {
        if stage == self.shape.stages.len() {
            return;
        }
        let input = self.world.messages.last().map(|(_, it)| it.place()).unwrap_or_default();
        if self.shape.has_log {
            self.publish("log", "logger", at + 2, false);
        }
        let trouble = self.trouble.filter(|it| it.stage == stage && it.during.contains(&at));
        let Some(trouble) = trouble.filter(|it| self.happens(it.share)) else {
            return self.work(stage, at, None);
        };
        self.world.hits.push(input);
        if !trouble.is_repaired && !matches!(trouble.mishap, Mishap::Redelivery | Mishap::Copy) {
            self.world.harmed.insert(self.name());
        }
        match trouble.mishap {
            Mishap::Malformed if trouble.is_repaired => {
                self.publish("dlq", &self.shape.agent(stage), at + 10, false);
            }
            Mishap::Malformed => {}
            Mishap::Redelivery => {
                self.work(stage, at, None);
                self.work(stage, at + 400, None);
            }
            Mishap::Copy => {
                self.work(stage, at, None);
                let (at, original) = self.world.messages.last().unwrap().clone();
                self.world
                    .messages
                    .push((at, original.with_position(0, self.world.messages.len())));
            }
            Mishap::Rejection => self.work(stage, at, Some(trouble.is_repaired)),
            Mishap::Outage => {
                self.work(stage, trouble.during.end + (at - trouble.during.start) / 20, None);
            }
        }
    }

    /// Runs one stage. `gives_up` is `Some` if the reviewer rejects every round, and then says
    /// whether the fleet gives up.
    fn work(&mut self, stage: usize, mut at: i64, gives_up: Option<bool>) {
        let (name, agent) = (self.shape.names[stage + 1], self.shape.agent(stage));
        let aside = |fleet: &mut Self, suffix: &str, at: i64| {
            let at = fleet.hop(at);
            fleet.publish(&format!("{name}.{suffix}"), &format!("{name}-{suffix}"), at, false);
            at
        };
        match self.shape.stages[stage] {
            Stage::Filter(share) if self.happens(share) => return,
            Stage::Branch(share) if self.happens(share) => {
                aside(self, "declined", at);
                return;
            }
            Stage::DeadLetters(share) if self.happens(share) => {
                return self.publish("dlq", &agent, at + 10, false);
            }
            Stage::Retry(share) => {
                while self.happens(share) {
                    at = aside(self, "retry", at);
                }
            }
            Stage::Review(share) => {
                at = aside(self, "proposed", at);
                let mut rounds = 0;
                let until = self.trouble.map_or(0, |trouble| trouble.during.end);
                while at < self.end
                    && ((gives_up == Some(false) && (at < until || !self.shape.relents))
                        || (rounds < 3 && (gives_up.is_some() || self.happens(share))))
                {
                    at = aside(self, "returned", at);
                    at = aside(self, "proposed", at);
                    rounds += 1;
                }
                if gives_up.is_some() {
                    aside(self, "escalated", at);
                    return;
                }
            }
            Stage::FanOut(most) => {
                let split = self.hop(at);
                for _ in 0..self.chance.u32(1..=most) {
                    self.publish(&format!("{name}.part"), &agent, split, false);
                    at = at.max(aside(self, "result", split));
                }
            }
            Stage::Parallel => at = aside(self, "left", at).max(aside(self, "right", at)),
            _ => {}
        }
        if stage + 1 == self.shape.stages.len() && std::mem::replace(&mut self.is_paid, true) {
            if self.trouble.is_some_and(|trouble| trouble.is_repaired) {
                return;
            }
            self.world.harmed.insert(self.name());
        }
        at = self.hop(at);
        self.publish(name, &agent, at, self.shape.opaque == Some(stage));
        self.deliver(stage + 1, at);
    }
}
