//! The JSON that reports a finding on standard output and to the webhook. `docs/serve.md` describes
//! it.

use serde::Serialize;

use crate::model::{Finding, FindingId, FindingKind, Text, Timestamp};
use crate::session::{FindingStatus, News};

#[derive(Clone, Serialize)]
pub struct Line {
    pub status: FindingStatus,
    pub id: FindingId,
    pub kind: FindingKind,
    /// When this line was written.
    time: Timestamp,
    pub summary: String,
    pub agents: Vec<Text>,
    pub conversation: Option<Text>,
    event: Text,
    evidence: Vec<Text>,
    began: Timestamp,
    last_seen: Timestamp,
    occurrences: u64,
    wasted_tokens: u64,
    wasted_cost: f64,
    pub fault: Option<Text>,
    remedy: &'static str,
    /// The path of the recording of the minutes around the finding.
    pub recording: Option<String>,
}

impl Line {
    pub fn new(
        News { status, id, finding }: News,
        time: Timestamp,
        recording: Option<String>,
    ) -> Self {
        let began = finding.began();
        let Finding { kind, summary, agents, conversation, event, evidence, fault, .. } = finding;
        Self {
            status,
            id,
            kind,
            time,
            summary,
            agents,
            conversation,
            event,
            evidence,
            began,
            last_seen: finding.last_seen,
            occurrences: finding.occurrences,
            wasted_tokens: finding.wasted_tokens,
            wasted_cost: crate::report::dollars(finding.wasted_cost),
            fault,
            remedy: kind.remedy(),
            recording,
        }
    }
}
