//! The events that the benchmarks use, and the fastest way to read them.
//!
//! `workload SHAPE COUNT` prints events of about 500 bytes, a thousand a second.
//! `workload loops COUNT` prints that many interleaved conversations that go round in circles.
//! `workload parse FILE` only parses a file of the shape `events`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};

use serde::Deserialize;
use serde_json::value::RawValue;

const LIVE_CONVERSATIONS: u64 = 10_000;
const STEPS: u64 = 5;
const LOOP_TURNS: u64 = 8;
const START_MILLIS: u64 = 1_772_000_000_000;
const WORDS: &str = "the invoice vendor amount order review total line tax due payment was is for \
                     and checked against approved missing reference customer delivery terms net";

/// Each conversation is a chain through one team of five agents, and there are ten teams.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// The native envelope with short ids.
    Events,
    Uuids,
    /// Another team's envelope, with UUIDs and RFC 3339 times.
    Foreign,
    /// Every event awaits an answer and has an effect, which fills every table of the observer.
    Distinct,
    /// Every second event repeats the one before, which is a finding.
    Storm,
    /// There are 400 teams.
    Agents,
}

struct Event {
    id: String,
    millis: u64,
    agent: u64,
    to: Option<u64>,
    parent: Option<String>,
    effect: Option<u64>,
    conversation: String,
    key: String,
    tokens: [u32; 2],
    payload: String,
}

impl Shape {
    fn name(self, prefix: &str, number: u64) -> String {
        if !matches!(self, Self::Uuids | Self::Foreign) {
            return format!("{prefix}-{number}");
        }
        let seed = number << 8 | prefix.len() as u64;
        let hex = format!("{:032x}", fastrand::Rng::with_seed(seed).u128(..));
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }

    fn event(self, n: u64, chance: &mut fastrand::Rng, words: &[&str]) -> Event {
        let (teams, distinct) =
            (if self == Self::Agents { 400 } else { 10 }, self == Self::Distinct);
        let (round, slot) = (n / LIVE_CONVERSATIONS, n % LIVE_CONVERSATIONS);
        // Conversations are staggered, so that every agent is busy at all times.
        let turn = round + slot / teams % STEPS;
        let step = if distinct { n / teams % STEPS } else { turn % STEPS };
        let run = if distinct { n } else { turn / STEPS * LIVE_CONVERSATIONS + slot };
        let agent = slot % teams * STEPS + step;
        let has_parent = !distinct && step > 0 && round > 0;
        let key = format!("{:032x}{:032x}", chance.u128(..), chance.u128(..));
        let tokens = [chance.u32(800..1200), chance.u32(50..150)];
        let text: Vec<_> = (0..22).map(|_| words[chance.usize(..words.len())]).collect();
        let (score, text) = (chance.u8(..100), text.join(" "));
        Event {
            id: self.name("event", n),
            millis: START_MILLIS + n,
            agent,
            to: (step + 1 < STEPS).then_some(agent + 1),
            parent: has_parent.then(|| self.name("event", n - LIVE_CONVERSATIONS)),
            effect: (distinct || step + 1 == STEPS).then_some(run),
            conversation: self.name("run", run),
            key,
            tokens,
            payload: format!(r#"{{"order":{run},"confidence":0.{score:02},"text":"{text}"}}"#),
        }
    }
}

impl Event {
    fn write_native(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { id, agent, conversation, key, tokens: [input, output], payload, .. } = self;
        let (seconds, millis) = (self.millis / 1000, self.millis % 1000);
        write!(out, r#"{{"id":"{id}","ts":{seconds}.{millis:03},"agent":"agent-{agent}","#)?;
        self.write_links(out, ["to", "parent_id", "effect"])?;
        write!(out, r#""type":"message","conversation":"{conversation}","seq":1,"#)?;
        write!(out, r#""idempotency_key":"{key}","model":"gpt-4o","#)?;
        write!(out, r#""usage":{{"input_tokens":{input},"output_tokens":{output}}},"#)?;
        writeln!(out, r#""payload":{payload}}}"#)
    }

    fn write_foreign(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { id, agent, conversation, key, tokens: [input, output], payload, .. } = self;
        let time =
            jiff::Timestamp::from_millisecond(self.millis as i64).map_err(io::Error::other)?;
        write!(
            out,
            r#"{{"meta":{{"eventId":"{id}","emittedAt":"{time}","sender":"agent-{agent}","#
        )?;
        self.write_links(out, ["recipient", "causationId", "sideEffect"])?;
        write!(out, r#""eventType":"step.finished","correlationId":"{conversation}","#)?;
        write!(out, r#""dedupKey":"{key}"}},"llm":{{"modelName":"gpt-4o","#)?;
        write!(out, r#""usage":{{"promptTokens":{input},"completionTokens":{output}}}}},"#)?;
        writeln!(out, r#""body":{payload}}}"#)
    }

    fn write_links(&self, out: &mut impl Write, names: [&str; 3]) -> io::Result<()> {
        let to = self.to.map(|to| format!("agent-{to}"));
        let effect = self.effect.map(|order| format!("charge:order-{order}"));
        for (name, value) in names.into_iter().zip([&to, &self.parent, &effect]) {
            if let Some(value) = value {
                write!(out, r#""{name}":"{value}","#)?;
            }
        }
        Ok(())
    }
}

fn write(shape: Shape, count: u64, out: &mut impl Write) -> io::Result<()> {
    let (mut chance, words) = (fastrand::Rng::with_seed(1), WORDS.split(' ').collect::<Vec<_>>());
    let copies = if shape == Shape::Storm { 2 } else { 1 };
    for n in 0..count / copies {
        let event = shape.event(n, &mut chance, &words);
        for _ in 0..copies {
            if shape == Shape::Foreign {
                event.write_foreign(out)?;
            } else {
                event.write_native(out)?;
            }
        }
    }
    out.flush()
}

/// Every conversation takes its first turn before any takes its second.
fn write_loops(count: u64, out: &mut impl Write) -> io::Result<()> {
    let sides = [
        (
            "validator",
            "corrector",
            "The total does not match the sum of the lines, please correct it",
        ),
        (
            "corrector",
            "validator",
            "I have checked every line again and the total is right as it is",
        ),
    ];
    for n in 0..count * LOOP_TURNS {
        let (turn, millis) = (n / count, START_MILLIS + n / 100);
        let (agent, to, text) = sides[turn as usize % 2];
        let (id, run) = (Shape::Uuids.name("event", n), Shape::Uuids.name("run", n % count));
        write!(out, r#"{{"id":"{id}","ts":{millis},"agent":"{agent}","to":"{to}","#)?;
        write!(out, r#""type":"message","conversation":"{run}","seq":{},"#, turn + 1)?;
        write!(out, r#""model":"gpt-4o","usage":{{"input_tokens":900,"output_tokens":80}},"#)?;
        writeln!(out, r#""payload":{{"text":"{text}"}}}}"#)?;
    }
    out.flush()
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "parsing them is the work that is measured")]
struct Borrowed<'a> {
    id: &'a str,
    ts: f64,
    agent: &'a str,
    to: Option<&'a str>,
    parent_id: Option<&'a str>,
    effect: Option<&'a str>,
    conversation: &'a str,
    seq: u64,
    idempotency_key: &'a str,
    model: &'a str,
    usage: &'a RawValue,
    payload: &'a RawValue,
}

fn parse(path: &str) -> io::Result<()> {
    let (mut file, mut line) =
        (BufReader::with_capacity(1 << 18, File::open(path)?), String::new());
    while file.read_line(&mut line)? > 0 {
        std::hint::black_box(serde_json::from_str::<Borrowed<'_>>(&line)?);
        line.clear();
    }
    Ok(())
}

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let out = &mut BufWriter::with_capacity(1 << 18, io::stdout().lock());
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["events", count] => write(Shape::Events, count.parse()?, out)?,
        ["uuids", count] => write(Shape::Uuids, count.parse()?, out)?,
        ["foreign", count] => write(Shape::Foreign, count.parse()?, out)?,
        ["distinct", count] => write(Shape::Distinct, count.parse()?, out)?,
        ["storm", count] => write(Shape::Storm, count.parse()?, out)?,
        ["agents", count] => write(Shape::Agents, count.parse()?, out)?,
        ["loops", count] => write_loops(count.parse()?, out)?,
        ["parse", path] => parse(path)?,
        _ => eprintln!("This is a tool of scripts/bench: SHAPE COUNT, loops COUNT or parse FILE"),
    }
    Ok(())
}
