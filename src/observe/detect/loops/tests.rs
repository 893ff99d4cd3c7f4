//! Scripted conversations: each loop has near misses that must stay quiet.

mod endings;
mod fires;
mod numbers;
mod quiet;
mod retries;

use super::{LoopStatus, Occasion, Progress, SketchedTurn, Tuning, Turn};
use crate::model::EventKind::{self, Error, LlmCall, LlmResult, Message, ToolCall, ToolResult};

#[derive(Default)]
struct Script {
    progress: Progress,
    tuning: Tuning,
    steps: Vec<LoopStatus>,
    /// The time and the tokens of the turns to come.
    seconds: usize,
    tokens: u64,
}

impl Script {
    /// Plays rounds 1 to `rounds`.
    fn rounds(rounds: usize, mut round: impl FnMut(&mut Self, usize)) -> Self {
        let mut script = Self::default();
        (1..=rounds).for_each(|n| round(&mut script, n));
        script
    }

    /// An empty `to` is an absent recipient.
    fn push(&mut self, kind: EventKind, agent: &str, to: &str, payload: &str) {
        let to = Some(to).filter(|to| !to.is_empty());
        let tool = matches!(kind, ToolCall | ToolResult).then_some("tool");
        let turn = Turn { agent, to, kind, tool, payload };
        let (payload, millis) = (payload.as_bytes(), self.seconds as u32 * 1000);
        let occasion = Occasion { payload, millis, tokens: self.tokens, ..Occasion::default() };
        self.steps.push(self.progress.push(SketchedTurn::new(&turn), &occasion, &self.tuning));
    }

    fn send(&mut self, agent: &str, to: &str, payload: &str) {
        self.push(Message, agent, to, payload);
    }

    fn say(&mut self, agent: &str, to: &str, text: &str) {
        self.send(agent, to, &format!(r#"{{"text":"{text}"}}"#));
    }

    fn talk(&mut self, question: &str, answer: &str) {
        self.say("ann", "bob", question);
        self.say("bob", "ann", answer);
    }

    /// Each line is a speaker, a colon and what it says to everyone.
    fn chat(lines: &[&str]) -> Self {
        Self::rounds(lines.len(), |s, n| {
            let (agent, text) = lines[n - 1].split_once(':').unwrap();
            s.say(agent, "", text.trim());
        })
    }

    fn ask_model(&mut self, agent: &str, prompt: &str, completion: &str) {
        self.push(LlmCall, agent, "", prompt);
        self.push(LlmResult, agent, "", completion);
    }

    fn trade(&mut self, request: &str, response: &str) {
        self.send("ann", "bob", request);
        self.send("bob", "ann", response);
    }

    fn call(&mut self, arguments: &str, result: &str) {
        self.push(ToolCall, "ann", "", arguments);
        self.push(ToolResult, "ann", "", result);
    }

    #[track_caller]
    fn finds(&self, episodes: usize) {
        let found =
            self.steps.iter().filter(|step| matches!(step, LoopStatus::Stuck { .. })).count();
        assert_eq!(found, episodes, "{:?}", self.steps);
    }
}

/// A number under 100 that follows no pattern.
fn chance(n: usize) -> u64 {
    super::words::mix(7, n as u64) % 90 + 10
}

fn uuid(n: usize) -> String {
    let x = super::words::mix(1, n as u64);
    let part = |shift: u32| (x >> shift) & 0xffff;
    format!("{:08x}-{:04x}-4e1b-{:04x}-{:012x}", x >> 32, part(0), part(8), x >> 16)
}

#[test]
fn an_episode_is_reported_once_with_its_span() {
    let script = Script::rounds(500, |s, _| s.talk("Is the ferry booked?", "Which ferry?"));
    assert!(script.steps[..5].iter().all(|&step| step == LoopStatus::Moving));
    assert_eq!(script.steps[5], LoopStatus::Stuck { turns: 5, rounds: 3, verbatim: true });
    assert!(script.steps[6..].iter().all(|&step| step == LoopStatus::StillStuck));
}

#[test]
fn a_loop_after_real_progress_is_a_new_episode() {
    Script::rounds(11, |s, n| match n {
        6 => s.talk("The morning one to Hydra, two adults", "Booked, seats on the upper deck"),
        _ => s.talk("Is the ferry booked?", "Which ferry?"),
    })
    .finds(2);
}

#[test]
fn one_detour_does_not_split_an_episode() {
    Script::rounds(11, |s, n| match n {
        6 => s.talk("Hello, anybody listening?", "Which ferry?"),
        _ => s.talk("Is the ferry booked?", "Which ferry?"),
    })
    .finds(1);
}

#[test]
fn the_number_of_rounds_is_tunable() {
    let mut script = Script::default();
    script.tuning.rounds = 5;
    for n in 1..=5 {
        script.call("{}", "locked");
        script.finds(usize::from(n == 5));
    }
}

#[test]
fn memory_is_bounded() {
    assert!(
        Script::rounds(2, |s, _| s.talk("Is the ferry booked?", "Not yet")).progress.bytes() < 400
    );
    for size in [3, 90, 5000] {
        Script::rounds(60, |s, n| {
            let words: Vec<_> = (0..size).map(|i| format!("w{}", n * 7919 + i)).collect();
            s.talk(&words.join(" "), &words.join(","));
            assert!(s.progress.bytes() <= 16_000);
        });
    }
}

#[test]
fn no_input_panics() {
    let long = "語".repeat(1365);
    let pieces = [
        "\"",
        "\\",
        "\\u",
        "\\ud83d",
        "\\u4e2d",
        "é",
        "語",
        "🙂",
        ":",
        "{",
        "}",
        "-",
        " ",
        "7",
        "id",
        "abcdefab",
        "2031-01-02",
        "\0",
        "İ",
        "attempt",
        "\"id\":",
        "\\\"",
        &long,
    ];
    let kinds = [Message, ToolCall, ToolResult, LlmCall, LlmResult, Error];
    let mut state = 0;
    let mut pick = |of: usize| {
        state = super::words::mix(state, 1);
        super::words::short(state) as usize % of
    };
    Script::rounds(20_000, |s, _| {
        let payload: String = (0..pick(9)).map(|_| pieces[pick(pieces.len())]).collect();
        s.tuning = Tuning { rounds: 0, novelty: [f32::NAN, 2.0][pick(2)], likeness: -1.0 };
        s.push(kinds[pick(6)], ["a", "b", ""][pick(3)], ["a", "b", ""][pick(3)], &payload);
    });
}
