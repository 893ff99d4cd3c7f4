//! What the tests of `produce`, `fetch` and `redelivery` share.

use std::cell::RefCell;
use std::time::Duration;

use super::Notices;
use super::faults::Faults;
use super::soundness::{LIMITATIONS, POINTS};
use crate::control::{Armed, Capabilities};
use crate::intercept::engine::Engine;
use crate::model::{Fault, FaultKind, Namespace};

pub const AGENT: &str = "payment";
pub const TOPIC: &str = "orders";

/// `line` is what follows `faultdeck arm`.
fn fault(line: &str) -> Fault {
    let words = shlex::split(line).unwrap();
    let flags = words[1..].chunks(2).map(|pair| (&pair[0][2..], pair[1].as_str()));
    Fault::from_flags(&words[0], flags).unwrap()
}

/// The faults are named `f0`, `f1` and so on, and last an hour.
pub fn armed(lines: &[&str]) -> Faults {
    let arm = |(index, line): (usize, &&str)| Armed {
        id: format!("f{index}").into(),
        kind: fault(line).check().unwrap(),
        fault: fault(line),
        ends: Duration::from_secs(3600),
        refused_disarm: None,
    };
    let engine = Engine::new(false);
    engine.set_armed(lines.iter().enumerate().map(arm).collect::<Vec<_>>().iter());
    Faults::new(engine, &Namespace::default(), Notices::new(say, say).into())
}

thread_local! {
    static SAID: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

fn say(text: &str) {
    SAID.with_borrow_mut(|said| said.push(text.to_owned()));
}

/// What this test's sidecar has told its operator since the last call.
pub fn said() -> Vec<String> {
    SAID.take()
}

pub fn disarm(faults: &Faults) {
    faults.engine.set_armed(std::iter::empty());
}

/// The first fault's hits, and the matches that it could do nothing with.
pub fn counts(faults: &Faults) -> (u64, u64) {
    let tallies = faults.engine.tallies.get("f0").unwrap();
    tallies.get(&0).map_or((0, 0), |tally| (tally.hits, tally.undecodable))
}

/// The `n`th event, which `--where tier=gold` selects if it is `gold`.
pub fn event(n: i64, gold: bool) -> String {
    format!(r#"{{"n":{n},"tier":"{}"}}"#, if gold { "gold" } else { "tin" })
}

#[test]
fn a_fault_is_refused_only_if_none_of_its_points_is_sound() {
    let (kinds, points, limitations) = (FaultKind::ALL.into(), POINTS.into(), LIMITATIONS.to_vec());
    let hello = Capabilities { agent: AGENT.into(), kinds, points, limitations }.announced();
    let offers = serde_json::to_value(&hello.offers).unwrap();
    assert_eq!(offers["duplicate"], serde_json::json!(["publish", "consume"]));
    assert_eq!(offers["latency"], serde_json::json!(["publish", "consume"]));
    let refusal = |line| {
        hello.points_for(fault(line).check().unwrap(), &fault(line)).err().unwrap_or_default()
    };
    for (line, alternative) in [
        ("drop --on publish", "use --on consume"),
        ("reorder --on publish", "use --on consume"),
        ("latency --on consume --factor 3", "use --delay"),
        ("error --status context", "leave out --status"),
    ] {
        assert!(refusal(line).contains(alternative), "{line}");
    }
    for line in [
        "drop",
        "duplicate --on consume",
        "crash --mode disconnect",
        "reorder --on consume",
        "latency --factor 3",
        "error --status 429",
    ] {
        assert_eq!(refusal(line), "", "{line}");
    }
}

#[test]
fn faultdeck_s_own_topics_and_unsound_points_are_out_of_reach() {
    use crate::model::Point::{Consume, Publish};
    let faults = armed(&["drop"]);
    let reached = |point, topic| faults.candidates(AGENT, point, topic).len();
    let found =
        [reached(Consume, TOPIC), reached(Publish, TOPIC), reached(Consume, "faultdeck.control")];
    assert_eq!(found, [1, 0, 0]);
}
