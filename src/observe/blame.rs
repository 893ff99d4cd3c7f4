//! Names the fault that probably caused a finding.

use std::time::Duration;

use super::board::{FaultRecord, Faults};
use crate::model::{Finding, Text};

/// Retries and backlogs can still cause a finding this long after the fault has ended.
const AFTERMATH: Duration = Duration::from_secs(10);
/// An interceptor can apply a fault up to this long before the tap reads the arm command.
const LEAD: Duration = Duration::from_secs(1);

/// Returns the id of the fault that most likely caused `finding`.
///
/// Candidates are the faults that can cause this kind of finding and were active around that time.
/// In order, it prefers one that hit an event in the evidence, one that had not ended when the
/// problem began, one that targets an agent in the finding, and the one armed last.
pub fn probable_cause(finding: &Finding, faults: &Faults) -> Option<Text> {
    let hit_evidence = |record: &FaultRecord| {
        record.samples.iter().any(|sample| finding.evidence.contains(&sample.event))
    };
    let in_effect = |record: &&FaultRecord| {
        record.was_active()
            && record.armed - LEAD <= finding.last_seen
            && (finding.began() <= record.end() + AFTERMATH || hit_evidence(record))
    };
    let plausible = |record: &&FaultRecord| {
        record.arm.fault.kind.parse().is_ok_and(|kind| finding.kind.is_caused_by(kind))
    };
    let candidates = faults.iter().filter(in_effect).filter(plausible);
    let best = candidates.max_by_key(|record| {
        let on_agent = finding.agents.iter().any(|agent| record.arm.fault.selects_agent(agent));
        (hit_evidence(record), finding.began() <= record.end(), on_agent, record.armed)
    });
    best.map(|record| record.arm.id.clone())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Arm, Command, Event, Fault, FindingKind, Status, Timestamp};

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_millis(seconds * 1000)
    }

    /// Whether a loss is blamed on a `drop` that hit the event `hit` and ended at second 60.
    fn is_blamed(event: &str, onset: i64, raised: i64) -> bool {
        let (issued, deadline, fault) = (at(0), at(60), Fault::from_flags("drop", []).unwrap());
        let arm = Arm {
            id: "f1".into(),
            operator: "ops".into(),
            issued,
            deadline,
            duration_ms: 60_000,
            fault,
        };
        let ended = r#"{"interceptor":"i","agent":"a","fault":"f1","state":"ended","hits":1,"samples":[{"event":"hit"}]}"#;
        let mut faults = Faults::default();
        faults.handle_command(at(0), &Command::Arm(Box::new(arm)));
        faults.handle_status(at(60), &Status::Ack(serde_json::from_str(ended).unwrap()));
        let event = Event { id: Some(event.into()), ..Event::default() };
        let finding = Finding::new(FindingKind::LostEvent, &event, String::new());
        let (onset, raised) = (Some(at(onset)), at(raised));
        probable_cause(&Finding { onset, raised, last_seen: raised, ..finding }, &faults).is_some()
    }

    #[test]
    fn a_fault_is_blamed_for_what_began_in_its_time_or_for_what_it_hit() {
        assert!(is_blamed("other", 55, 145));
        assert!(!is_blamed("other", 115, 145));
        assert!(is_blamed("hit", 115, 145));
    }
}
