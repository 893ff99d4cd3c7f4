//! A shop and its billing agent on simulated time: ten orders a second, each answered in 20 ms.
//! The warm-up, the fault and the cooldown take three seconds each.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{
    Answer, Arm, Command, Event, Expectation, Fault, FaultStatus, Gap, HitSample, Limit, Measure,
    Message, Phase, Plan, Slot, Standing, Status, Step, Timestamp, Unread, Usage,
};
use crate::observe::{Digested, Observer, Settings};

const START_MS: i64 = 1_800_000_000_000;
const PHASE: Duration = Duration::from_secs(3);
/// The orders that are placed while the fault is on.
pub const HIT: Range<i64> = 30..60;

pub enum Input {
    Event(Box<Event>),
    Command(Command),
    Status(Status),
    Step(Step),
    Gap,
    Unread(Vec<Unread>),
    Tick { behind: bool },
}

pub struct Order {
    pub number: i64,
    pub request: Option<Event>,
    /// Each with its delay in milliseconds.
    pub answers: Vec<(i64, Event)>,
}

impl Order {
    fn new(number: i64) -> Self {
        let request = Event {
            id: Some(format!("o{number}").into()),
            agent: "shop".into(),
            to: Some("billing".into()),
            type_name: Some("order".into()),
            conversation: Some(format!("c{number}").into()),
            ..Event::default()
        };
        let answer = Event {
            id: Some(format!("p{number}").into()),
            agent: "billing".into(),
            to: None,
            type_name: Some("paid".into()),
            parent_id: request.id.clone(),
            effect: Some(format!("charge:{number}").into()),
            usage: Some(Usage::new(90, 10)),
            cost: Some(0.01),
            ..request.clone()
        };
        Self { number, request: Some(request), answers: vec![(20, answer)] }
    }

    pub fn events(&mut self) -> impl Iterator<Item = &mut Event> {
        self.request.iter_mut().chain(self.answers.iter_mut().map(|(_, answer)| answer))
    }

    pub fn charge_again(&mut self) {
        let id = Some(format!("again{}", self.number).into());
        self.answers.push((40, Event { id, ..self.answers[0].1.clone() }));
    }
}

pub struct Script {
    pub plan: Plan,
    pub settings: Settings,
    pub inputs: Vec<(i64, Input)>,
}

pub fn status(state: Answer, hits: u64) -> Input {
    Input::Status(Status::Ack(FaultStatus {
        interceptor: "i".into(),
        agent: "billing".into(),
        fault: "f1".into(),
        state,
        reason: (state == Answer::Refused).then(|| "not allowed".to_owned()),
        hits,
        undecodable: 0,
        obstacle: None,
        samples: Vec::new(),
    }))
}

pub fn arm(id: &str) -> Input {
    let (issued, deadline) = (Timestamp::default(), Timestamp::default());
    let fault = Fault::from_flags("drop", []).unwrap();
    let (id, operator) = (id.into(), "ops".into());
    let arm = Arm { id, operator, issued, deadline, duration_ms: 3000, fault };
    Input::Command(Command::Arm(Box::new(arm)))
}

impl Script {
    pub fn new(measure: Measure, limit: Limit, change: impl Fn(&mut Order)) -> Self {
        let plan = Plan {
            warmup: PHASE,
            cooldown: PHASE,
            faults: vec![Slot { arguments: "drop".into(), after: Duration::ZERO, lasts: PHASE }],
            expectations: vec![Expectation { measure, agent: None, limit }],
            ..Plan::default()
        };
        let enter = |phase| Input::Step(Step::Enter(phase));
        let mut inputs = vec![
            (0, enter(Phase::Warmup)),
            (3000, enter(Phase::Faults)),
            (3000, arm("f1")),
            (3000, Input::Step(Step::Armed { fault: 0, id: "f1".into() })),
            (6000, enter(Phase::Cooldown)),
            (6000, status(Answer::Ended, 30)),
            (9000, enter(Phase::Probes)),
            (9500, enter(Phase::Done)),
        ];
        inputs.extend((0..95).map(|step| (step * 100, Input::Tick { behind: false })));
        for number in 0..95 {
            let (mut order, sent) = (Order::new(number), number * 100 + 10);
            change(&mut order);
            let events = order.request.map(|it| (0, it)).into_iter().chain(order.answers);
            inputs.extend(events.map(|(delay, event)| (sent + delay, Input::Event(event.into()))));
        }
        Self { plan, settings: Settings::default(), inputs }
    }

    pub fn with(mut self, millis: i64, input: Input) -> Self {
        self.inputs.push((millis, input));
        self
    }

    /// Sets the fault to one that hit the events with these names as `agent` consumed them.
    pub fn hitting(mut self, kind: &str, agent: &str, names: Vec<String>) -> Self {
        let sample = |name: String| HitSample { event: name.into(), before: None, after: None };
        let samples: Vec<_> = names.into_iter().map(sample).collect();
        for (_, input) in &mut self.inputs {
            match input {
                Input::Command(Command::Arm(arm)) => {
                    arm.fault =
                        Fault::from_flags(kind, [("agent", agent), ("on", "consume")]).unwrap();
                }
                Input::Status(Status::Ack(status)) => {
                    (status.agent, status.hits) = (agent.into(), samples.len() as u64);
                    status.samples.clone_from(&samples);
                }
                _ => {}
            }
        }
        self
    }

    pub fn of_agent(mut self, glob: &str) -> Self {
        self.plan.expectations[0].agent = Some(glob.to_owned());
        self
    }

    pub fn run(mut self) -> Standing {
        let mut observer = Observer::new(&self.settings, None);
        self.inputs.insert(0, (0, Input::Step(Step::Begin(Arc::new(self.plan)))));
        self.inputs.sort_by_key(|(millis, _)| *millis);
        for (offset, (millis, input)) in self.inputs.into_iter().enumerate() {
            let at = Timestamp::from_millis(START_MS + millis);
            observer.handle_arrival(Some(at));
            match input {
                Input::Event(event) => {
                    let topic = Some(event.message.topic()).filter(|it| !it.is_empty());
                    let message = Message::new(topic.unwrap_or("t"), "").with_position(0, offset);
                    let message = Arc::new(Message { key: event.message.key.clone(), ..message });
                    observer.handle_event(Digested::new(Event { message, ..*event }).into());
                }
                Input::Command(command) => observer.handle_command(command, None),
                Input::Status(status) => observer.handle_status(status, None),
                Input::Step(step) => observer.handle_step(step),
                Input::Tick { behind } => observer.handle_tick(behind),
                Input::Unread(topics) => observer.handle_unread(topics),
                Input::Gap => observer.handle_gap(Gap {
                    topic: "t".into(),
                    reason: "retention".into(),
                    missed: None,
                }),
            }
        }
        observer.finish();
        Standing::clone(observer.board().experiment.as_ref().unwrap())
    }
}
