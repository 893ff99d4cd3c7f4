//! Says on standard error what the console would show: the tap's health, and findings as they come.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::output;
use crate::model::text::{counted, printable, shorten};
use crate::model::{Finding, FindingKind, Timestamp};
use crate::observe::{Change, Observer};
use crate::session::{
    Admission, DEFAULT_QUIET, FindingLog, FindingStatus, LineWriter, News, Snapshot, Witness,
};

const NOTABLE_BACKLOG: u64 = 1000;
const MAX_WARNINGS_REMEMBERED: usize = 2000;
/// At most this many lines are printed for each kind of finding in each period. One more line
/// counts the rest.
const LINES_PER_PERIOD: u64 = 10;
const PERIOD: Duration = Duration::from_secs(10);
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

pub struct Narrator {
    connected: bool,
    /// The largest lag since the tap was last up to date.
    backlog: u64,
    said: HashSet<String>,
}

impl Narrator {
    pub fn new() -> Self {
        Self { connected: true, backlog: 0, said: HashSet::new() }
    }

    pub fn describe(&mut self, snapshot: &Snapshot) {
        let health = &snapshot.health;
        let problem = health.problem.as_ref();
        if std::mem::replace(&mut self.connected, health.connected) != health.connected {
            match problem.filter(|_| !health.connected) {
                Some(cause) => output::warn(&format!("disconnected, and trying again: {cause}")),
                None => output::note("Connected again"),
            }
        }
        if health.behind {
            self.backlog = self.backlog.max(health.lag);
        } else if std::mem::take(&mut self.backlog) >= NOTABLE_BACKLOG {
            output::note("Caught up with the backlog");
        }
        let warnings = [
            problem.filter(|_| health.connected),
            snapshot.warning.as_ref(),
            snapshot.recording_error.as_ref(),
        ];
        let unread = health.unread.iter().take(MAX_WARNINGS_REMEMBERED / 2);
        let unread: Vec<_> = unread.map(ToString::to_string).collect();
        if self.said.len() > MAX_WARNINGS_REMEMBERED {
            self.said.clear();
        }
        for warning in warnings.into_iter().flatten().chain(&unread) {
            if self.said.insert(warning.clone()) {
                output::warn(warning);
            }
        }
    }
}

/// A witness that prints findings to standard error, if the session is headless.
pub fn finding_lines(is_headless: bool) -> Option<Box<dyn Witness>> {
    is_headless.then(|| {
        Box::new(FindingLines {
            log: FindingLog::new(DEFAULT_QUIET),
            lines: LineWriter::to(std::io::stderr()),
            in_period: BTreeMap::new(),
            period_end: Timestamp::default(),
        }) as _
    })
}

struct FindingLines {
    log: FindingLog,
    lines: LineWriter,
    /// How many updates each kind has had in this period. A kind keeps its entry across periods,
    /// which shows that its first finding was already printed.
    in_period: BTreeMap<FindingKind, u64>,
    period_end: Timestamp,
}

impl FindingLines {
    fn tell(&mut self, News { status, finding, .. }: &News) {
        let Finding { kind, summary, conversation, .. } = finding;
        let opening = match status {
            FindingStatus::Raised if self.in_period.contains_key(kind) => "Another",
            FindingStatus::Raised => "First",
            FindingStatus::Withdrawn => "Withdrawn",
            FindingStatus::Ended | FindingStatus::Resumed => return,
        };
        let count = self.in_period.entry(*kind).or_default();
        *count += 1;
        if *count <= LINES_PER_PERIOD {
            let within = conversation.as_ref().map(|name| format!(" (in {})", shorten(name, 60)));
            let line = format!("{opening} {kind}: {summary}{}", within.unwrap_or_default());
            self.lines.write(&printable(&line));
        }
    }

    fn end_period(&mut self) {
        for (kind, count) in &mut self.in_period {
            if let untold @ 1.. = std::mem::take(count).saturating_sub(LINES_PER_PERIOD) {
                let lines = counted(untold, "more line");
                self.lines.write(&format!("Left out {lines} about {kind}; see the report"));
            }
        }
    }
}

impl Witness for FindingLines {
    fn on_changes(&mut self, changes: &[Change], observer: &Observer) {
        let now = observer.board().now;
        if now >= self.period_end {
            self.end_period();
            self.period_end = now + PERIOD;
        }
        // Endings are not printed, but the review is what evicts ended findings from the log.
        self.log.review(now, false, |_| Admission::Tell);
        for news in self.log.follow(changes, now, |_| Admission::Tell) {
            self.tell(&news);
        }
    }
}

impl Drop for FindingLines {
    fn drop(&mut self) {
        self.end_period();
        self.lines.flush(FLUSH_PATIENCE);
    }
}
