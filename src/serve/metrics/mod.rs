//! What `/metrics` shows. Every label but `agent` has a fixed set of values.

mod agents;

use std::time::Duration;

use agents::Agents;
use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use crate::model::{BlindSpot, Cause, FaultKind, FindingKind, Timestamp};
use crate::observe::{Board, Change};
use crate::session::{FindingStatus, Snapshot};

/// A blind spot stays in the metrics for this long after it ends.
const BLIND_SPOT_AFTERMATH: Duration = Duration::from_secs(300);

type ByKind = [(&'static str, &'static str); 1];

pub struct Metrics {
    registry: Registry,
    agents: Mutex<Agents>,
    findings: Family<ByKind, Counter>,
    withdrawn: Family<ByKind, Counter>,
    open: Family<ByKind, Gauge>,
    checking: Family<ByKind, Gauge>,
    blind_spots: Family<[(&'static str, &'static str); 2], Gauge>,
    live_faults: Family<ByKind, Gauge>,
    interceptors: Gauge,
    connected: Gauge,
    behind: Gauge,
    lag: Gauge,
    topics: Gauge,
    unmatched: Gauge,
    unreadable: Counter,
    gaps: Counter,
    lines_dropped: Counter,
    pub evicted: Counter,
    pub group_partitions: Gauge,
    pub misaligned: Gauge,
    pub rebalances: Counter,
    pub suppressed: Counter,
    pub recording_errors: Counter,
    pub webhook_posts: Counter,
    pub webhook_dropped: Counter,
    /// Held while several series are set together, and while they are read.
    consistency: Mutex<()>,
}

fn registered<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn by_kind(kind: FindingKind) -> ByKind {
    [("kind", kind.name())]
}

/// The value of the `cause` label.
fn name_of(cause: &Cause) -> &'static str {
    match cause {
        Cause::Gap { .. } => "gap",
        Cause::UnreadTail { .. } | Cause::ReadLate { .. } => "held_up",
        Cause::Unpublished { .. } => "unpublished",
        Cause::Unreadable { .. } | Cause::Opaque { .. } => "unreadable",
        Cause::Evicted(_) => "memory",
        _ => "ambiguous",
    }
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("faultdeck");
        let it = &mut registry;
        let build: Family<ByKind, Gauge> = registered(it, "build_info", "The version of faultdeck");
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        let metrics = Self {
            agents: Mutex::new(Agents::new(it)),
            findings: registered(it, "findings", "Findings that were raised"),
            withdrawn: registered(
                it,
                "findings_withdrawn",
                "Findings that later events showed to be wrong",
            ),
            open: registered(it, "findings_open", "Findings that have not ended"),
            checking: registered(
                it,
                "detector_checking",
                "Whether the events have had what this detector needs",
            ),
            blind_spots: registered(
                it,
                "blind_spots",
                "What could have hidden a finding of this kind in the last five minutes",
            ),
            live_faults: registered(it, "live_faults", "Faults that are armed in the namespace"),
            interceptors: registered(
                it,
                "interceptors",
                "Interceptors that are alive in the namespace",
            ),
            connected: registered(it, "connected", "Whether the bus is being read"),
            behind: registered(
                it,
                "behind",
                "Whether messages older than a second are unread, which holds timeouts back",
            ),
            lag: registered(it, "lag_messages", "Messages on the bus that have not been read yet"),
            topics: registered(it, "topics", "Topics that --topic matches"),
            unmatched: registered(
                it,
                "unmatched_topics",
                "Names and globs in --topic that match no topic",
            ),
            unreadable: registered(it, "unreadable_messages", "Messages that could not be read"),
            gaps: registered(it, "gaps", "Stretches of a topic that could not be seen"),
            evicted: registered(
                it,
                "evicted",
                "Things that the observer forgot to stay within its memory",
            ),
            lines_dropped: registered(
                it,
                "lines_dropped",
                "JSON lines that standard output did not take",
            ),
            recording_errors: registered(
                it,
                "recording_errors",
                "Failures that paused the rolling recording",
            ),
            webhook_posts: registered(
                it,
                "webhook_posts",
                "Posts that the webhook's receiver took",
            ),
            webhook_dropped: registered(
                it,
                "webhook_dropped",
                "Findings in posts that could not be delivered",
            ),
            group_partitions: registered(
                it,
                "group_partitions",
                "Partitions that this member of a group holds",
            ),
            misaligned: registered(
                it,
                "group_misaligned",
                "Whether the group's topics are not co-partitioned",
            ),
            rebalances: registered(
                it,
                "group_rebalances",
                "Times that this member has been given partitions",
            ),
            suppressed: registered(
                it,
                "group_suppressed_findings",
                "Findings that were not reported, because split conversations may have caused them",
            ),
            consistency: Mutex::default(),
            registry,
        };
        // Create each series at zero, or Prometheus's `increase` would miss its first finding.
        for kind in FindingKind::ALL.map(by_kind) {
            metrics.findings.get_or_create_owned(&kind);
            metrics.withdrawn.get_or_create_owned(&kind);
        }
        metrics.show_open(std::iter::empty());
        metrics
    }

    pub fn count<'a>(&self, changes: impl Iterator<Item = &'a Change>, now: Timestamp) {
        let mut agents = self.agents.lock();
        for change in changes {
            match change {
                Change::Event(event) => agents.count(event, now),
                Change::Unreadable { .. } => drop(self.unreadable.inc()),
                Change::Gap(_) => drop(self.gaps.inc()),
                _ => {}
            }
        }
    }

    pub fn count_finding(&self, kind: FindingKind, status: FindingStatus) {
        let counter = match status {
            FindingStatus::Raised => &self.findings,
            FindingStatus::Withdrawn => &self.withdrawn,
            FindingStatus::Ended | FindingStatus::Resumed => return,
        };
        counter.get_or_create(&by_kind(kind)).inc();
    }

    /// Sets the gauges of open findings. `kinds` has one item for each open finding.
    pub fn show_open(&self, kinds: impl Iterator<Item = FindingKind>) {
        let mut counts = [0; FindingKind::ALL.len()];
        kinds.for_each(|kind| counts[kind as usize] += 1);
        for (kind, count) in FindingKind::ALL.into_iter().zip(counts) {
            self.open.get_or_create(&by_kind(kind)).set(count);
        }
    }

    /// Sets the gauges for blind spots and detectors. `split` has the kinds of finding that cannot
    /// be detected because conversations are split between members.
    pub fn show_sight(&self, blind_spots: &[BlindSpot], split: &[FindingKind], board: &Board) {
        let _whole = self.consistency.lock();
        self.blind_spots.clear();
        let recent =
            blind_spots.iter().filter(|it| board.now.since(it.until) < BLIND_SPOT_AFTERMATH);
        for spot in recent {
            for kind in FindingKind::ALL.into_iter().filter(|kind| spot.blinds().contains(*kind)) {
                let labels = [("kind", kind.name()), ("cause", name_of(&spot.cause))];
                self.blind_spots.get_or_create(&labels).inc();
            }
        }
        for kind in split {
            self.blind_spots
                .get_or_create(&[("kind", kind.name()), ("cause", "partitioning")])
                .inc();
        }
        for state in &board.detectors {
            self.checking.get_or_create(&by_kind(state.kind)).set(state.has_checked.into());
        }
    }

    /// In Prometheus's text format. There is no `snapshot` between two sessions.
    pub fn render(&self, snapshot: Option<&Snapshot>, lines_dropped: u64) -> String {
        let _whole = self.consistency.lock();
        let idle = Snapshot::default();
        let Snapshot { present: board, health, .. } = snapshot.unwrap_or(&idle);
        self.connected.set(health.connected.into());
        self.behind.set(health.behind.into());
        self.lag.set(health.lag as i64);
        let matches = health.matches.as_ref();
        self.topics.set(matches.map_or(health.topics, |it| it.topics) as i64);
        self.unmatched.set(matches.map_or(0, |it| it.unmatched.len()) as i64);
        self.interceptors.set(board.faults.peers(board.now).count() as i64);
        for kind in FaultKind::ALL {
            let live = board.faults.live(board.now);
            let count = live.filter(|record| record.arm.fault.kind.parse() == Ok(kind)).count();
            self.live_faults.get_or_create(&[("kind", kind.name())]).set(count as i64);
        }
        self.lines_dropped.inc_by(lines_dropped.saturating_sub(self.lines_dropped.get()));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}

#[cfg(test)]
mod tests {
    use super::agents::{MAX_AGENTS, OTHER_AGENTS, RETIREMENT};
    use super::*;
    use crate::model::Event;

    fn count(metrics: &Metrics, agent: &str, now: Timestamp) {
        let event =
            Event { agent: agent.into(), latency: Some(Duration::ZERO), ..Event::default() };
        metrics.count([Change::Event(event.into())].iter(), now);
    }

    #[test]
    fn agents_past_the_limit_share_a_series_until_old_ones_have_retired() {
        let (metrics, start) = (Metrics::new(), Timestamp::default());
        (0..MAX_AGENTS + 50).for_each(|pod| count(&metrics, &format!("pod-{pod}"), start));
        let text = metrics.render(None, 0);
        assert_eq!(text.matches("\nfaultdeck_events_total{").count(), MAX_AGENTS + 1);
        assert!(text.contains(&format!("faultdeck_events_total{{agent=\"{OTHER_AGENTS}\"}} 50\n")));

        count(&metrics, "pod-7", start + RETIREMENT);
        count(&metrics, "a \"new\" \\ one\n", start + RETIREMENT);
        let text = metrics.render(None, 0);
        assert!(text.contains(r#"faultdeck_events_total{agent="a \"new\" \\ one "} 1"#), "{text}");
        assert!(
            text.contains(r#"faultdeck_events_total{agent="pod-7"} 2"#) && !text.contains("pod-8")
        );
    }

    #[test]
    fn a_blind_spot_shows_under_the_kinds_that_it_blinds_until_it_is_long_past() {
        let (metrics, start) = (Metrics::new(), Timestamp::default());
        let spots =
            [BlindSpot::new(Cause::Evicted(FindingKind::Loop.into()), 9).between(start, start)];
        let shown_at = |now| {
            let mut board = Board::default();
            board.now = now;
            metrics.show_sight(&spots, &[], &board);
            let text = metrics.render(None, 0);
            text.lines()
                .filter(|it| it.starts_with("faultdeck_blind"))
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        assert_eq!(shown_at(start), [r#"faultdeck_blind_spots{kind="loop",cause="memory"} 1"#]);
        assert!(shown_at(start + BLIND_SPOT_AFTERMATH).is_empty());
    }
}
