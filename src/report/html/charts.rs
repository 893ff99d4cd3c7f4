//! The timeline and the spend chart, as SVG on one time axis.

use std::fmt::Write;
use std::time::Duration;

use crate::model::text::{counted, grouped, shorten};
use crate::model::time::{brief, exact};
use crate::model::{Phase, Text, Timestamp};
use crate::observe::Board;
use crate::observe::board::{Agent, FaultRecord, Second, Series};
use crate::report::markup::xml;

const WIDTH: f64 = 1000.0;
/// Room for the labels.
const LEFT: f64 = 128.0;
const RIGHT: f64 = 984.0;
const ROW: f64 = 26.0;
const SPEND_HEIGHT: f64 = 170.0;
const MAX_COLUMNS: i64 = 120;
const MAX_LANES: usize = 24;
const MAX_FAULTS: usize = 12;
const LABEL_CHARS: usize = 17;
/// How many agents the spend chart shows separately. The style sheet has a colour for each, and one
/// more for all the others.
const SPENDERS: usize = 7;

pub struct Charts<'a> {
    board: &'a Board,
    /// The first second, and the one after the last.
    first: i64,
    end: i64,
    /// Seconds in a column.
    step: i64,
    /// What the axis counts from.
    origin: Timestamp,
}

impl<'a> Charts<'a> {
    pub fn new(board: &'a Board) -> Option<Self> {
        let began = board.experiment.as_ref().and_then(|it| Some(it.phases.first()?.1));
        let origin = began.or(board.first_seen).filter(|_| board.coverage.time > 0)?;
        let active = board.agents.values().filter_map(|agent| {
            agent.seconds.between(i64::MIN, i64::MAX).next_back().map(|(second, _)| second)
        });
        let mut phases = board.experiment.iter().flat_map(|it| &it.phases);
        let closed = phases.find(|(phase, _)| *phase >= Phase::Probes).map(|(_, at)| at.seconds());
        let end = active.chain(closed).max()? + 1;
        let first = origin.seconds().clamp(end - Series::<Second>::SECONDS, end - 1);
        let step = (end - first + MAX_COLUMNS - 1) / MAX_COLUMNS;
        Some(Self { board, first, end, step, origin })
    }

    pub fn omits_the_start(&self) -> bool {
        self.origin.seconds() < self.first
    }

    fn x(&self, at: Timestamp) -> f64 {
        let seconds = at.micros() as f64 / 1e6 - self.first as f64;
        LEFT + (RIGHT - LEFT) * (seconds / (self.end - self.first) as f64).clamp(0.0, 1.0)
    }

    /// The left edge and the width of a column's bar.
    fn bar(&self, column: usize) -> (f64, f64) {
        let edge =
            |column| self.x(Timestamp::from_millis((self.first + column * self.step) * 1000));
        let (left, right) = (edge(column as i64), edge(column as i64 + 1));
        let gap = ((right - left) * 0.12).min(3.0);
        (left + gap / 2.0, right - left - gap)
    }

    fn columns(&self, agent: &Agent, value: impl Fn(&Second) -> u64) -> Vec<u64> {
        let mut sums = vec![0_u64; ((self.end - self.first + self.step - 1) / self.step) as usize];
        for (second, counts) in agent.seconds.between(self.first, self.end - 1) {
            let sum = &mut sums[((second - self.first) / self.step) as usize];
            *sum = sum.saturating_add(value(counts));
        }
        sums
    }

    fn faults(&self) -> impl Iterator<Item = &FaultRecord> {
        let shown = |record: &&FaultRecord| self.x(record.end()) > self.x(record.armed);
        self.board.faults.iter().filter(shown).take(MAX_FAULTS)
    }

    fn span(
        &self,
        class: &str,
        (from, to): (Timestamp, Timestamp),
        top: f64,
        height: f64,
    ) -> String {
        let (x, width) = (self.x(from), self.x(to) - self.x(from));
        format!(
            r#"<rect class="{class}" x="{x:.1}" y="{top}" width="{width:.1}" height="{height}"/>"#
        )
    }

    /// Puts the fault windows behind `content`, and the time axis under it.
    fn frame(&self, label: &str, top: f64, bottom: f64, content: &str) -> String {
        let mut svg = format!(
            r#"<svg viewBox="0 0 {WIDTH} {}" role="img" aria-label="{label}">"#,
            bottom + 24.0
        );
        for record in self.faults().filter(|record| record.was_active()) {
            svg += &self.span("window", (record.armed, record.end()), top, bottom - top);
        }
        let length = self.end - self.first;
        let pace = [1, 2, 5, 10, 15, 30].into_iter().find(|pace| length / pace <= 12).unwrap_or(60);
        let skipped = (self.first - self.origin.seconds()) / pace;
        for tick in (skipped..).take(14).map(|tick| Duration::from_secs((tick * pace) as u64)) {
            let (at, name) = (self.origin + tick, exact(tick));
            if (self.first..self.end).contains(&at.seconds()) {
                let (x, y) = (self.x(at), bottom + 17.0);
                let _ = write!(
                    svg,
                    r#"<path class="grid" d="M{x:.1} {top}V{bottom}"/><text class="tick" x="{x:.1}" y="{y}">{name}</text>"#
                );
            }
        }
        svg + content + "</svg>"
    }

    pub fn timeline(&self) -> String {
        let (mut svg, mut y) = (String::new(), 0.0);
        if let Some(standing) = &self.board.experiment {
            for pair in standing.phases.windows(2) {
                let ((phase, from), (_, to)) = (pair[0], pair[1]);
                if self.x(to) - self.x(from) > 64.0 {
                    svg += &self.span("phase", (from, to), y, 20.0);
                    let _ =
                        write!(svg, r#"<text x="{:.1}" y="14">{phase}</text>"#, self.x(from) + 8.0);
                }
            }
            y += ROW;
        }
        let top = y;
        for record in self.faults() {
            let (fault, hits) = (&record.arm.fault, counted(record.hits(), "hit"));
            let class = if record.hits() > 0 { "fault" } else { "fault idle" };
            let bar = self.span(class, (record.armed, record.end()), y + 8.0, 10.0);
            let tip = xml(format!("{}: {hits}", fault.arguments()));
            let _ = write!(
                svg,
                "{}<g><title>{tip}</title>{bar}</g>",
                label("name cause", &fault.kind, y)
            );
            y += ROW;
        }
        let mut agents: Vec<_> = self.board.agents.iter().collect();
        agents.sort_by_key(|(_, agent)| std::cmp::Reverse(agent.events));
        agents.truncate(MAX_LANES);
        agents.sort_by_key(|(name, _)| *name);
        for (name, agent) in agents {
            svg += &self.lane(name, agent, y);
            y += ROW + 6.0;
        }
        self.frame("Events of each agent over time", top, y, &svg)
    }

    fn lane(&self, name: &Text, agent: &Agent, top: f64) -> String {
        let (floor, mut svg) = (top + ROW + 4.0, label("name", name, top + 8.0));
        let events = self.columns(agent, |second| second.events.into());
        let errors = self.columns(agent, |second| second.errors.into());
        let peak = events.iter().max().map_or(1.0, |peak| (*peak).max(1) as f64);
        let _ = write!(svg, r#"<path class="grid" d="M{LEFT} {floor}H{RIGHT}"/>"#);
        for (class, noun, counts) in [("events", "event", events), ("errors", "error", errors)] {
            for (column, count) in counts.into_iter().enumerate().filter(|(_, count)| *count > 0) {
                let height = (count as f64 / peak * (ROW - 6.0)).max(2.0);
                svg += &self.block(class, column, floor, height, &counted(count, noun));
            }
        }
        let mut taken = std::collections::HashSet::new();
        for finding in self.board.findings.in_order() {
            let x = self.x(finding.raised);
            let is_shown = finding.raised.seconds() >= self.first && finding.agents.contains(name);
            if is_shown && taken.insert((x / 8.0) as i64) {
                let tip = xml(format!("{}: {}", finding.kind, finding.summary));
                let _ = write!(
                    svg,
                    r##"<a href="#{}"><title>{tip}</title><path class="finding" d="M{x:.1} {}l5 5-5 5-5-5z"/></a>"##,
                    finding.kind,
                    top + 1.0
                );
            }
        }
        svg
    }

    fn block(&self, class: &str, column: usize, floor: f64, height: f64, tip: &str) -> String {
        let ((x, width), y, tip) = (self.bar(column), floor - height, xml(tip));
        format!(
            r#"<rect class="{class}" x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}"><title>{tip}</title></rect>"#
        )
    }

    /// The chart, and the class and caption of each of its colours.
    pub fn spend(&self) -> Option<(String, Vec<(String, String)>)> {
        let mut agents: Vec<_> =
            self.board.agents.iter().filter(|(_, it)| it.usage.total() > 0).collect();
        agents.sort_by_key(|(_, agent)| std::cmp::Reverse(agent.usage.total()));
        let mut series: Vec<(&str, Vec<u64>)> = Vec::new();
        for (name, agent) in agents {
            let tokens = self.columns(agent, |second| second.tokens);
            if let Some((name, rest)) = series.get_mut(SPENDERS) {
                *name = "others";
                rest.iter_mut().zip(tokens).for_each(|(sum, more)| *sum = sum.saturating_add(more));
            } else {
                series.push((name, tokens));
            }
        }
        let rate = |tokens: u64| tokens as f64 / self.step as f64;
        let columns = 0..series.first()?.1.len();
        let total =
            |column: usize| series.iter().map(|(_, tokens)| rate(tokens[column])).sum::<f64>();
        let ceiling = round_up(columns.clone().map(total).fold(1.0, f64::max));
        let (top, bottom, mut svg) = (10.0, 10.0 + SPEND_HEIGHT, String::new());
        for share in [0.0, 0.5, 1.0] {
            let (y, name) = (bottom - share * SPEND_HEIGHT, grouped((ceiling * share) as u64));
            let _ = write!(svg, r#"<path class="grid" d="M{LEFT} {y}H{RIGHT}"/>"#);
            svg += &label("name scale", &name, y - 13.0);
        }
        for column in columns {
            let mut floor = bottom;
            for (index, (name, tokens)) in
                series.iter().enumerate().filter(|(_, it)| it.1[column] > 0)
            {
                let height = rate(tokens[column]) / ceiling * SPEND_HEIGHT;
                let length = brief(Duration::from_secs(self.step as u64));
                let tip = format!("{name}: {} in {length}", counted(tokens[column], "token"));
                svg += &self.block(&format!("s{index}"), column, floor, height, &tip);
                floor -= height;
            }
        }
        let legend = series
            .iter()
            .enumerate()
            .map(|(index, (name, _))| (format!("s{index}"), (*name).to_owned()));
        Some((self.frame("Tokens per second, by agent", top, bottom, &svg), legend.collect()))
    }
}

fn label(class: &str, name: &str, top: f64) -> String {
    let (x, y, short) = (LEFT - 10.0, top + 17.0, xml(shorten(name, LABEL_CHARS)));
    format!(r#"<text class="{class}" x="{x}" y="{y}"><title>{}</title>{short}</text>"#, xml(name))
}

/// Rounds up to a number for the top of an axis: 2, 3, 4, 6, 8 or 10 times a power of ten, so that
/// the middle tick is a round number too.
fn round_up(value: f64) -> f64 {
    let unit = 10_f64.powf(value.log10().floor());
    let steps = [2.0, 3.0, 4.0, 6.0, 8.0].into_iter().map(|step| step * unit);
    steps.into_iter().find(|step| *step >= value).unwrap_or(10.0 * unit)
}
