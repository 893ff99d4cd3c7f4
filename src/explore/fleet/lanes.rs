//! Divides conversations among trials before they begin, by one character of their names.
//!
//! `--conversation '*7'` selects about a tenth of `order-1`, `order-2` and so on. Such a share is
//! called a lane. Each trial gets its own lane, and the unused lanes are the control group.

use std::collections::{BTreeMap, BTreeSet};

use super::baseline::Baseline;

/// The furthest that the character may be from the end of a name.
const MAX_PLACE: usize = 24;
const LEAST_LANES: usize = 4;
/// No lane may hold more than this share of a flow.
const WIDEST_LANE: f64 = 0.4;
/// Trials use at most this share of the lanes. The rest show whether the system is still healthy.
const MAX_SHARE: f64 = 0.8;

#[derive(Default)]
pub struct Lanes {
    /// The character's index, counted from the end of a name.
    place: usize,
    /// For each flow, the characters that trials may use, and how many there are in all.
    by_flow: Vec<(Vec<char>, usize)>,
}

/// The distinct characters at `place` in these names, if they divide the names evenly enough.
fn alphabet<'a>(names: impl Iterator<Item = &'a str>, place: usize) -> Option<Vec<char>> {
    let (mut counts, names) = (BTreeMap::<char, usize>::new(), names.collect::<BTreeSet<_>>());
    for name in &names {
        *counts.entry(name.chars().nth_back(place)?).or_default() += 1;
    }
    let widest = *counts.values().max()? as f64 / names.len() as f64;
    counts.retain(|letter, _| !"*?".contains(*letter));
    (counts.len() >= LEAST_LANES && widest <= WIDEST_LANE).then(|| counts.into_keys().collect())
}

impl Lanes {
    /// Trials may use `share` of each flow's conversations.
    pub fn of(baseline: &Baseline, share: f64) -> Self {
        let at = |place: usize| {
            let lanes = baseline.flows.values().map(|flow| {
                let keys = flow.samples.iter().map(|it| it.key.as_str());
                let mut letters = alphabet(keys, place).unwrap_or_default();
                let all = letters.len();
                letters.truncate((all as f64 * share.min(MAX_SHARE) + 1e-9) as usize);
                (letters, all)
            });
            Self { place, by_flow: lanes.collect() }
        };
        let served = |lanes: &Self| lanes.by_flow.iter().filter(|it| !it.0.is_empty()).count();
        (0..MAX_PLACE).rev().map(at).max_by_key(served).unwrap_or_default()
    }

    fn of_flows(&self, flows: u64) -> impl Iterator<Item = &(Vec<char>, usize)> {
        self.by_flow.iter().enumerate().filter(move |it| flows >> it.0 & 1 == 1).map(|it| it.1)
    }

    /// The lanes that all of these flows have.
    pub fn shared_by(&self, flows: u64) -> Vec<char> {
        let mut lanes = self.of_flows(flows).next().map(|it| it.0.clone()).unwrap_or_default();
        lanes.retain(|lane| self.of_flows(flows).all(|(letters, _)| letters.contains(lane)));
        lanes
    }

    /// The number of lanes in these flows: each lane gets about one conversation in this many.
    pub fn divisor(&self, flows: u64) -> usize {
        self.of_flows(flows).map(|(_, all)| *all).max().unwrap_or(1).max(1)
    }

    pub fn lane_of(&self, key: &str) -> Option<char> {
        key.chars().nth_back(self.place)
    }

    pub fn glob(&self, lane: char) -> String {
        format!("*{lane}{}", "?".repeat(self.place))
    }
}
