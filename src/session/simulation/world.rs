//! Runs a scenario's fleet, and knows what really happened. Nothing here asks the observer.

use super::scenario::{
    BUDGET, Blindness, DEAD_LETTERS_ALLOWED, Goal, PHASE_MS, SLOWEST_ALLOWED_MS, Scenario,
    TOKENS_PER_CALL,
};

const FAULT: std::ops::Range<i64> = PHASE_MS..2 * PHASE_MS;
pub const END_MS: i64 = 3 * PHASE_MS;
/// More effects than the observer can remember in 1 MiB.
const FLOOD_OF_EFFECTS: i64 = 320;

#[derive(Clone, Debug, Default)]
pub enum What {
    /// An agent hands its work on, or finishes it.
    #[default]
    Step,
    DeadLetter,
    /// A model or tool call, as the agent's interceptor reports it.
    Call {
        is_tool: bool,
    },
    CallEnd {
        is_tool: bool,
        tokens: u64,
    },
    /// A reading from a sensor, on a topic of its own.
    Reading,
    /// The effect of an agent that has nothing to do with the fleet.
    Sideline,
}

#[derive(Clone, Debug, Default)]
pub struct Happening {
    pub at: i64,
    pub what: What,
    pub id: String,
    pub parent: Option<String>,
    pub stage: usize,
    pub case: u64,
    pub effect: Option<String>,
    /// A fault changed it on its way to the bus.
    pub is_altered: bool,
}

#[derive(Default)]
pub struct World {
    pub happenings: Vec<Happening>,
    /// When each hit was, and the id of what it struck.
    pub hits: Vec<(i64, String)>,
    pub is_violated: bool,
}

struct Fleet<'a> {
    scenario: &'a Scenario,
    chance: fastrand::Rng,
    world: World,
    share_hit: f64,
    dead_letters: u64,
    /// With a backlog: when the faulted agent can take its next message.
    busy_until: i64,
    done_twice: bool,
    lost: bool,
}

pub fn run(scenario: &Scenario) -> World {
    let mut chance = fastrand::Rng::with_seed(!scenario.seed);
    let (share_hit, pause) = (0.4 + 0.6 * chance.f64(), chance.i64(150..250));
    let (dead_letters, busy_until, done_twice, lost) = Default::default();
    let mut fleet = Fleet {
        scenario,
        chance,
        world: World::default(),
        share_hit,
        dead_letters,
        busy_until,
        done_twice,
        lost,
    };
    for (case, at) in (0..).zip((5..END_MS).step_by(pause as usize)) {
        fleet.start(case, at);
        fleet.add(Happening { at, what: What::Reading, case, ..Happening::default() });
        if matches!(scenario.blindness, Blindness::EffectsElsewhere | Blindness::Opaque) {
            fleet.add_sideline(at, case);
        }
    }
    if scenario.blindness == Blindness::Evicted {
        (0..FLOOD_OF_EFFECTS)
            .for_each(|number| fleet.add_sideline(6300 + number, 1000 + number as u64));
    }
    fleet.world.is_violated = fleet.is_violated();
    fleet.world.happenings.sort_by_key(|happening| happening.at);
    fleet.world
}

impl Fleet<'_> {
    fn add(&mut self, happening: Happening) -> Happening {
        let happening = Happening { id: format!("m{}", self.world.happenings.len()), ..happening };
        self.world.happenings.push(happening.clone());
        happening
    }

    fn add_sideline(&mut self, at: i64, case: u64) {
        let effect = Some(format!("ship:{case}"));
        self.add(Happening { at, what: What::Sideline, case, effect, ..Happening::default() });
    }

    /// Whether the fault hits here. The first match always does, so that there is at least one hit.
    fn is_hit(&mut self, stage: usize, point: &str, at: i64) -> bool {
        let is_exposed =
            stage == self.scenario.faulted && point == self.scenario.point && FAULT.contains(&at);
        is_exposed && (self.world.hits.is_empty() || self.chance.f64() < self.share_hit)
    }

    fn start(&mut self, case: u64, at: i64) {
        if self.is_hit(0, "publish", at) {
            self.world.hits.push((at, format!("never-sent-{case}")));
            // Without the bug, the agent's outbox sends the message again.
            self.lost |= self.scenario.has_bug;
            if self.scenario.has_bug {
                return;
            }
        }
        let first = self.add(Happening { at, case, ..Happening::default() });
        self.deliver(&first);
    }

    /// Delivers `input` to the next agent, and simulates how that agent handles the fault.
    fn deliver(&mut self, input: &Happening) {
        let (scenario, stage) = (self.scenario, input.stage + 1);
        if stage == scenario.agents.len() {
            return;
        }
        let has_bug = scenario.has_bug;
        let dies_at = if scenario.blindness == Blindness::LateStall { 6400 } else { 4500 };
        if scenario.goal == Goal::NoStall
            && has_bug
            && stage == scenario.faulted
            && input.at > dies_at
        {
            return;
        }
        // An agent may ignore a message that has no recipient, so its silence proves nothing.
        if scenario.blindness == Blindness::UnknownInput
            && stage == scenario.faulted
            && input.case % 4 == 1
        {
            return;
        }
        let mut at = input.at + self.chance.i64(10..40);
        if scenario.blindness == Blindness::Backlog
            && stage == scenario.faulted
            && input.at >= FAULT.start
        {
            at = at.max(self.busy_until);
            self.busy_until = at + 900;
            // What has waited too long is thrown away.
            self.lost |= has_bug && at > END_MS && input.at < FAULT.end;
        }
        if !self.is_hit(stage, "consume", input.at) {
            return self.work(input, at);
        }
        self.world.hits.push((input.at + 1, input.id.clone()));
        match (scenario.kind, has_bug) {
            ("duplicate", true) => {
                self.done_twice = true;
                self.work(input, at);
                let is_far_apart = scenario.blindness == Blindness::Evicted;
                self.work(input, if is_far_apart { at.max(7000) } else { at + 60 });
            }
            ("latency", _) if scenario.goal == Goal::Quick => {
                self.work(input, at + if has_bug { 900 } else { 100 });
            }
            ("drop", false) => {
                self.world.happenings.push(Happening { at: at + 200, ..input.clone() });
                self.work(input, at + 220);
            }
            ("malformed", _) if self.dead_letters_it() => {
                self.dead_letters += 1;
                let (parent, case) = (Some(input.id.clone()), input.case);
                self.add(Happening {
                    at,
                    what: What::DeadLetter,
                    parent,
                    stage,
                    case,
                    ..Happening::default()
                });
            }
            ("drop" | "malformed", true) => self.lost = true,
            _ => self.work(input, at),
        }
    }

    fn dead_letters_it(&mut self) -> bool {
        match self.scenario.goal {
            Goal::FewDeadLetters => {
                self.scenario.has_bug || self.dead_letters < DEAD_LETTERS_ALLOWED
            }
            Goal::NothingLost => !self.scenario.has_bug && self.chance.bool(),
            _ => false,
        }
    }

    /// The next agent works on `input`, and finishes at time `at`.
    fn work(&mut self, input: &Happening, at: i64) {
        let (scenario, stage, case) = (self.scenario, input.stage + 1, input.case);
        let is_last = stage + 1 == scenario.agents.len();
        if is_last && scenario.has_sink {
            return;
        }
        if stage == scenario.faulted
            && matches!(scenario.point, "llm" | "tool")
            && !self.call(stage, case, at)
        {
            return;
        }
        let effect = is_last.then(|| format!("pay:{case}"));
        let is_altered = self.is_hit(stage, "publish", at);
        let parent = Some(input.id.clone());
        let step = self.add(Happening {
            at,
            parent,
            stage,
            case,
            effect,
            is_altered,
            ..Happening::default()
        });
        if is_altered {
            self.world.hits.push((at, step.id.clone()));
            // It checks its own record, finds no payment there, and pays again.
            if scenario.has_bug {
                self.done_twice = true;
                self.add(Happening { at: at + 30, ..step.clone() });
            }
        }
        self.deliver(&step);
    }

    /// Returns whether the agent goes on with its work.
    fn call(&mut self, stage: usize, case: u64, at: i64) -> bool {
        let (scenario, is_tool) = (self.scenario, self.scenario.point == "tool");
        if scenario.blindness == Blindness::NoBaseline && at < FAULT.start + 10 {
            return true;
        }
        let call = self.add(Happening {
            at: at - 8,
            what: What::Call { is_tool },
            stage,
            case,
            ..Happening::default()
        });
        let is_hit = self.is_hit(stage, scenario.point, call.at);
        if is_hit {
            self.world.hits.push((call.at, call.id.clone()));
        }
        let tokens = TOKENS_PER_CALL * if is_hit && scenario.has_bug { 40 } else { 1 };
        let (what, parent) = (What::CallEnd { is_tool, tokens }, Some(call.id.clone()));
        self.add(Happening { at: at - 2, what, parent, is_altered: is_hit, ..call });
        let gives_up = is_tool && is_hit && scenario.has_bug;
        self.lost |= gives_up;
        !gives_up
    }

    fn is_violated(&self) -> bool {
        let happenings = &self.world.happenings;
        let judged = || happenings.iter().filter(|it| (FAULT.start..END_MS).contains(&it.at));
        let took = |step: &Happening| {
            let input = happenings.iter().find(|it| Some(&it.id) == step.parent.as_ref());
            input.map_or(0, |input| step.at - input.at)
        };
        let spent =
            judged().map(|it| if let What::CallEnd { tokens, .. } = it.what { tokens } else { 0 });
        match self.scenario.goal {
            Goal::NothingTwice | Goal::NoFindings => self.done_twice,
            Goal::NothingLost | Goal::AllComplete => self.lost,
            Goal::FewDeadLetters => self.dead_letters > DEAD_LETTERS_ALLOWED,
            Goal::NoStall => self.scenario.has_bug,
            Goal::Quick => judged().any(|step| took(step) > SLOWEST_ALLOWED_MS),
            Goal::Tokens if self.scenario.blindness == Blindness::NoBaseline => true,
            Goal::Tokens | Goal::Cost => spent.sum::<u64>() > BUDGET,
        }
    }
}
