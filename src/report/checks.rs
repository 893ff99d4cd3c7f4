//! A verdict with its checks, as an experiment and a gate both show it.

use std::collections::HashSet;

use super::text::table;
use crate::model::text::grouped;
use crate::model::{Check, Verdict};

pub const HEADINGS: [&str; 6] =
    ["OUTCOME", "EXPECTATION", "OBSERVED", "LIMIT", ">CHECKED", ">UNDER FAULT"];

pub struct Judgement<'a> {
    pub verdict: Verdict,
    pub headline: String,
    pub reasons: &'a [String],
    pub checks: &'a [Check],
}

pub fn cells(check: &Check) -> [String; 6] {
    [
        check.outcome.to_string(),
        check.name.clone(),
        check.observed.clone(),
        check.limit.clone(),
        grouped(check.checked),
        grouped(check.under_fault),
    ]
}

impl Judgement<'_> {
    /// The remedies of the failed checks, without duplicates.
    pub fn remedies(&self) -> impl Iterator<Item = String> {
        let failed = self.checks.iter().filter(|check| check.outcome == Verdict::Fail);
        let mut told = HashSet::new();
        let fresh = failed.filter(move |check| told.insert(&check.remedy));
        fresh.filter_map(|it| Some(format!("Remedy for {}: {}", it.name, it.remedy.as_ref()?)))
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.headline.clone()];
        lines.extend(self.reasons.iter().map(|reason| format!("  - {reason}")));
        lines.push(String::new());
        lines.extend(table(HEADINGS, self.checks.iter().map(cells).collect()));
        lines.extend(self.remedies());
        lines
    }
}
