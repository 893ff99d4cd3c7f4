//! Counts findings by kind and agents. The counts include findings that the board has evicted.

use indexmap::IndexMap;

use crate::model::{Example, Finding, FindingKind, Text};

/// The most combinations of kind and agents. Findings of further ones are counted under no agent.
const MAX_LINES: usize = 50_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Window {
    /// The time before an experiment's faults begin. Outside an experiment, everything counts here.
    #[default]
    Warmup = 0,
    Test = 1,
}

/// Identifies the counter under which a finding was counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Account {
    line: u32,
    window: Window,
}

#[derive(Default)]
pub struct Count {
    pub findings: u64,
    pub occurrences: u64,
    /// The first findings, with their numbers.
    pub examples: Vec<(u64, Example)>,
}

#[derive(Default)]
pub struct Tally {
    lines: IndexMap<(FindingKind, Vec<Text>), [Count; 2]>,
    pub window: Window,
    /// `MAX_LINES` was reached, so some findings are counted under no agent.
    pub overflowed: bool,
}

impl Tally {
    pub fn raise(&mut self, finding: &Finding) -> Account {
        let mut key = (finding.kind, finding.agents.clone());
        if self.lines.len() >= MAX_LINES && !self.lines.contains_key(&key) {
            (key.1, self.overflowed) = (Vec::new(), true);
        }
        let entry = self.lines.entry(key);
        let account = Account { line: entry.index() as u32, window: self.window };
        let count = &mut entry.or_default()[self.window as usize];
        count.findings += 1;
        count.occurrences += finding.occurrences;
        if count.examples.len() < Example::SHOWN {
            count.examples.push((finding.number, finding.example()));
        }
        account
    }

    pub fn extend(&mut self, account: Account) {
        self.lines[account.line as usize][self.window as usize].occurrences += 1;
    }

    /// Takes back one occurrence. `withdrawn` is the finding's number if the whole finding is
    /// withdrawn too.
    pub fn retract(&mut self, account: Account, withdrawn: Option<u64>) {
        let count = &mut self.lines[account.line as usize][account.window as usize];
        count.occurrences = count.occurrences.saturating_sub(1);
        count.findings = count.findings.saturating_sub(u64::from(withdrawn.is_some()));
        count.findings = count.findings.min(count.occurrences);
        count.examples.retain(|(number, _)| Some(*number) != withdrawn);
    }

    /// After an agent is renamed, makes the findings that name it as `was` count for `name` too.
    pub fn follow_renaming(&mut self, was: &Text, name: &Text) {
        for line in 0..self.lines.len() {
            let Some(((kind, agents), _)) = self.lines.get_index(line) else { break };
            if agents.contains(was) {
                let renamed = (*kind, agents.iter().chain([name]).cloned().collect());
                let _ = self.lines.replace_index(line, renamed);
            }
        }
    }

    /// The counts for one kind of finding, each with the agents that those findings name.
    pub fn of(&self, kind: FindingKind, window: Window) -> impl Iterator<Item = (&[Text], &Count)> {
        let lines = self.lines.iter().filter(move |((other, _), _)| *other == kind);
        lines.map(move |((_, agents), counts)| (agents.as_slice(), &counts[window as usize]))
    }
}
