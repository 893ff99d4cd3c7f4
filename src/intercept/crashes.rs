//! Finds the crashes of an agent's earlier processes. Without them, each new process would roll the
//! same dice for the redelivered message, and crash on it again.

use std::time::{Duration, Instant};

use crate::bus::{Bus, Start, TapPlan};
use crate::control::{Armory, wire};
use crate::model::{Entry, FaultKind, Namespace, Status, Text};

/// How far back to read the status topic. It is longer than process managers wait before a restart.
const LOOK_BACK: Duration = Duration::from_secs(600);
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

/// The fault id and the event name of each earlier crash, as reported on the status topic.
pub fn earlier_crashes(
    bus: &dyn Bus,
    namespace: &Namespace,
    agent: &str,
    armory: &Armory,
) -> Vec<(Text, Text)> {
    let crashes = armory.armed().filter(|armed| armed.kind == FaultKind::Crash);
    let faults: Vec<_> = crashes.map(|armed| &armed.id).collect();
    let (mut found, started) = (Vec::new(), Instant::now());
    if faults.is_empty() {
        return found;
    }
    let plan = TapPlan::default().require(&namespace.status(), Start::Ago(LOOK_BACK));
    let tap = bus.tap(plan).inspect_err(|error| {
        tracing::warn!("one message may crash this agent until the fault ends: {error:#}");
    });
    let Ok(mut tap) = tap else { return found };
    while started.elapsed() < PATIENCE {
        match tap.poll(POLL) {
            Some(Entry::Message(message)) => {
                if let Ok(Some(Status::Hits(hits) | Status::Ack(hits))) =
                    wire::decode_status(message.body())
                    && hits.agent == agent
                    && faults.contains(&&hits.fault)
                {
                    found.extend(hits.samples.into_iter().map(|it| (hits.fault.clone(), it.event)));
                }
            }
            None if !tap.health().behind => break,
            _ => {}
        }
    }
    found
}
