//! The faults that Kafka's protocol does not let a proxy apply, and what to use instead.

use std::sync::LazyLock;

use crate::model::{FaultKind, Limitation, Point};

pub const POINTS: [Point; 2] = [Point::Publish, Point::Consume];

/// Each limitation is for one point. A fault that also has another point still applies there.
pub static LIMITATIONS: LazyLock<[Limitation; 4]> = LazyLock::new(|| {
    [
        Limitation::new(
            FaultKind::Drop,
            Point::Publish,
            None,
            "dropping from a Produce would break an idempotent producer's sequence numbers; \
             use --on consume, at the agent that reads the topic",
        ),
        Limitation::new(
            FaultKind::Reorder,
            Point::Publish,
            None,
            "a producer waits for each acknowledgement, and a broker rejects batches out of \
             sequence; use --on consume, at the agent that reads the topic",
        ),
        Limitation::new(
            FaultKind::Latency,
            Point::Consume,
            Some("factor"),
            "a Fetch does not show how long the agent takes over a record; \
             use --delay in place of --factor",
        ),
        Limitation::new(
            FaultKind::Error,
            Point::Publish,
            Some("status=context"),
            "an error that is not retried would fail the other records of a batch too; \
             leave out --status",
        ),
    ]
});
