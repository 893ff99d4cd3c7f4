//! The events that the benchmarks use, and the fastest way to read them.
//!
//! `workload events COUNT` and `workload distinct COUNT` print events of about 500 bytes, a
//! thousand a second, from 50 agents. `workload parse FILE` only parses such a file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};

use serde::Deserialize;
use serde_json::value::RawValue;

const LIVE_CONVERSATIONS: u64 = 10_000;
const TEAMS: u64 = 10;
const STEPS: u64 = 5;
const START_SECONDS: u64 = 1_772_000_000;
const WORDS: &str = "the invoice vendor amount order review total line tax due payment was is for \
                     and checked against approved missing reference customer delivery terms net";

/// Each conversation is a chain through one team of five agents. With `distinct`, it is one event
/// that awaits an answer and has an effect, which fills every table of the observer.
fn write(count: u64, distinct: bool, out: &mut impl Write) -> io::Result<()> {
    let (mut chance, words) = (fastrand::Rng::with_seed(1), WORDS.split(' ').collect::<Vec<_>>());
    for n in 0..count {
        let (round, slot) = (n / LIVE_CONVERSATIONS, n % LIVE_CONVERSATIONS);
        // Conversations are staggered, so that every agent is busy at all times.
        let turn = round + slot / TEAMS % STEPS;
        let step = if distinct { n / TEAMS % STEPS } else { turn % STEPS };
        let run = if distinct { n } else { turn / STEPS * LIVE_CONVERSATIONS + slot };
        let agent = slot % TEAMS * STEPS + step;
        let (seconds, millis) = (START_SECONDS + n / 1000, n % 1000);
        write!(out, r#"{{"id":"event-{n}","ts":{seconds}.{millis:03},"agent":"agent-{agent}","#)?;
        if step + 1 < STEPS {
            write!(out, r#""to":"agent-{}","#, agent + 1)?;
        }
        if !distinct && step > 0 && round > 0 {
            write!(out, r#""parent_id":"event-{}","#, n - LIVE_CONVERSATIONS)?;
        }
        if distinct || step + 1 == STEPS {
            write!(out, r#""effect":"charge:order-{run}","#)?;
        }
        let key = [(); 2].map(|()| chance.u128(..));
        write!(out, r#""type":"message","conversation":"run-{run}","seq":1,"#)?;
        write!(out, r#""idempotency_key":"{:032x}{:032x}","model":"gpt-4o","#, key[0], key[1])?;
        let (input, output) = (chance.u32(800..1200), chance.u32(50..150));
        write!(out, r#""usage":{{"input_tokens":{input},"output_tokens":{output}}},"#)?;
        let text: Vec<_> = (0..22).map(|_| words[chance.usize(..words.len())]).collect();
        let (score, text) = (chance.u8(..100), text.join(" "));
        writeln!(
            out,
            r#""payload":{{"order":{run},"confidence":0.{score:02},"text":"{text}"}}}}"#
        )?;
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
        ["events", count] => write(count.parse()?, false, out)?,
        ["distinct", count] => write(count.parse()?, true, out)?,
        ["parse", path] => parse(path)?,
        _ => {
            eprintln!(
                "This is a tool of scripts/bench: events COUNT, distinct COUNT or parse FILE"
            );
        }
    }
    Ok(())
}
