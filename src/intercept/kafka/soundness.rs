//! The faults that Kafka's protocol does not let a proxy apply, and what to use instead.

use crate::model::{Fault, FaultKind, Point};

pub const POINTS: [Point; 2] = [Point::Publish, Point::Consume];

/// Why the sidecar leaves `point` alone under this fault, if it does.
pub fn objection(kind: FaultKind, fault: &Fault, point: Point) -> Option<&'static str> {
    Some(match (kind, point) {
        (FaultKind::Drop, Point::Publish) => {
            "dropping from a Produce would break an idempotent producer's sequence numbers; \
             use --on consume, at the agent that reads the topic"
        }
        (FaultKind::Reorder, Point::Publish) => {
            "a producer waits for each acknowledgement, and a broker rejects batches out of \
             sequence; use --on consume, at the agent that reads the topic"
        }
        (FaultKind::Duplicate, Point::Consume) => {
            "a Kafka client skips an offset that it has seen, so a copy in a Fetch would never \
             arrive; use --on publish, at the agent that writes the topic"
        }
        (FaultKind::Latency, Point::Consume) if fault.factor.is_some() => {
            "a Fetch does not show how long the agent takes over a record; \
             use --delay in place of --factor"
        }
        (FaultKind::Error, Point::Publish) if fault.status.as_deref() == Some("context") => {
            "an error that is not retried would fail the other records of a batch too; \
             leave out --status"
        }
        _ => return None,
    })
}

/// Refuses a fault that it could apply at none of its points.
pub fn vet(kind: FaultKind, fault: &Fault) -> Result<(), String> {
    let points = fault.points(kind).filter(|point| POINTS.contains(point));
    let objections: Option<Vec<_>> = points.map(|point| objection(kind, fault, point)).collect();
    objections.and_then(|all| all.first().copied()).map_or(Ok(()), |why| Err(why.to_owned()))
}
