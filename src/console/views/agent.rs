//! One agent: its traffic, its latency, the states that it went through and its events.

use std::time::Duration;

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::events::Tail;
use super::view::{Focus, Intent, View};
use crate::console::actions::{Action, Scope};
use crate::console::filter::Filter;
use crate::console::format::{amount, latency, spend};
use crate::console::scene::Scene;
use crate::console::widgets::chart::time_chart;
use crate::console::widgets::text::{ink, line, plain};
use crate::console::widgets::{Canvas, Column, Grid, TimeAxis, split_left, split_top};
use crate::model::Text;
use crate::model::text::counted;
use crate::model::time::brief;
use crate::observe::board::Agent;

pub struct AgentView {
    name: Text,
    tail: Tail,
}

impl AgentView {
    pub fn new(name: &Text) -> Self {
        Self { name: name.clone(), tail: Tail::default() }
    }
}

impl View for AgentView {
    fn scope(&self) -> Scope {
        Scope::Events
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let Some(agent) = scene.board.agents.get(&self.name) else {
            let inner = canvas.panel(area, &self.name, "");
            return canvas.empty(
                inner,
                "It has sent nothing up to this moment",
                "Go on in time to see it.",
            );
        };
        let (traffic, middle, events) = if area.width >= 140 {
            let (upper, events) = split_top(area, area.height * 2 / 5);
            let (traffic, middle) = split_left(upper, upper.width / 2);
            (traffic, middle, events)
        } else {
            let (traffic, rest) = split_top(area, area.height * 3 / 10);
            let (middle, events) = split_top(rest, area.height * 2 / 5);
            (traffic, middle, events)
        };
        draw_traffic(canvas, traffic, scene, &self.name);
        let (left, right) = split_left(middle, middle.width / 2);
        draw_histogram(canvas, left, scene, agent);
        draw_transitions(canvas, right, scene, agent);
        self.tail.draw(canvas, events, scene, |event| event.agent == self.name);
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Intent> {
        self.tail.act(action, scene)
    }

    fn focus(&self, _scene: &Scene) -> Focus {
        self.tail.focus().unwrap_or_else(|| Focus::on_agent(Some(&self.name)))
    }

    fn filter(&mut self) -> Option<&mut Filter> {
        Some(&mut self.tail.filter)
    }

    fn handle_time_travel(&mut self) {
        self.tail.follow();
    }
}

/// Draws nothing for an agent that is not on the board.
pub fn draw_traffic(canvas: &mut Canvas, area: Rect, scene: &Scene, name: &str) {
    let Some(agent) = scene.board.agents.get(name) else { return };
    let inner = canvas.panel(area, name, "events a second");
    let values = |axis: TimeAxis| axis.means(&agent.seconds, |second| second.events.into());
    time_chart(canvas, inner, scene, Some(name), &[], values);
    let theme = canvas.theme;
    let mut facts = vec![counted(agent.events, "event"), counted(agent.errors, "error")];
    facts.extend((agent.usage.total() > 0).then(|| spend(agent.usage.total(), agent.cost)));
    let faults = scene.live_faults_on(name);
    let mut note: Line = faults
        .map(|record| ink(theme.fault, format!("◆ {}  ", scene.name_of(&record.arm.fault))))
        .collect();
    note.push_span(ink(theme.muted, facts.join(", ")));
    canvas.footnote(area, note);
}

/// If `area` is tall enough, draws the traffic of `agent` below a list of `rows`. Returns the area
/// that is left for the list.
pub fn draw_traffic_below(
    canvas: &mut Canvas,
    area: Rect,
    rows: usize,
    scene: &Scene,
    agent: Option<&str>,
) -> Rect {
    let Some(name) =
        agent.filter(|name| area.height >= 40 && scene.board.agents.contains_key(*name))
    else {
        return area;
    };
    let (list, chart) =
        split_top(area, (rows.min(999) as u16).clamp(area.height / 2, area.height * 3 / 4));
    draw_traffic(canvas, chart, scene, name);
    list
}

/// The buckets grow geometrically, so that a slow tail is visible beside the common latencies.
fn draw_histogram(canvas: &mut Canvas, area: Rect, scene: &Scene, agent: &Agent) {
    let (theme, histogram) = (canvas.theme, agent.latency());
    let what = if agent.reply_latency.is_empty() { "of its calls" } else { "of its answers" };
    let inner = canvas.panel(area, "Latency", what);
    if histogram.is_empty() || inner.is_empty() {
        let coverage = &scene.board.coverage;
        let why = if coverage.time > 0 && (coverage.parent_id > 0 || coverage.conversation > 0) {
            "No answer or call by this agent has been seen."
        } else {
            "Events need a time, and a parent_id or a conversation."
        };
        return canvas.empty(inner, "Nothing timed yet", why);
    }
    let quantiles =
        format!("p50 {}  p99 {}", latency(agent.latency_at(0.5)), latency(agent.latency_at(0.99)));
    canvas.footnote(area, ink(theme.muted, quantiles).into());
    let (low, high) = (histogram.min().max(1000) as f64, histogram.max().max(1000) as f64);
    let buckets = inner.height.min(((high - low) / 1000.0).clamp(1.0, 100.0) as u16);
    let bounds: Vec<_> =
        (1..=buckets).map(|n| low * (high / low).powf(f64::from(n) / f64::from(buckets))).collect();
    let mut counts = vec![0_u64; bounds.len()];
    for step in histogram.iter_recorded() {
        let bucket = bounds.partition_point(|bound| *bound < step.value_iterated_to() as f64);
        counts[bucket.min(bounds.len() - 1)] += u64::from(step.count_at_value());
    }
    let most = counts.iter().copied().max().unwrap_or(1);
    let grid =
        Grid::new([Column::right("", 7), Column::rest("", 4), Column::right("", 4)], inner.width);
    for ((row, bound), count) in inner.rows().zip(bounds).zip(counts) {
        let length = (count * u64::from(grid.cell(row, 1).width)).div_ceil(most);
        let cells = [
            ink(theme.muted, format!("<{}", brief(Duration::from_micros(bound as u64)))),
            ink(theme.series(0), "▆".repeat(length as usize)),
            plain(amount(count as f64)),
        ];
        grid.row(canvas, row, cells);
    }
}

fn draw_transitions(canvas: &mut Canvas, area: Rect, scene: &Scene, agent: &Agent) {
    let theme = canvas.theme;
    let inner = canvas.panel(
        area,
        "States",
        if agent.names_states { "" } else { "inferred from event types" },
    );
    let grid = Grid::new(
        [Column::left("", 12).shed(1), Column::rest("", 12), Column::right("", 6)],
        inner.width,
    );
    let mut until = scene.board.now;
    for (row, (at, state)) in inner.rows().zip(agent.transitions.iter().rev()) {
        let name = &agent.states[usize::from(*state)];
        let name = ink(if name == "error" { theme.fault } else { theme.page }, name);
        let cells = [
            ink(theme.muted, scene.fine_clock(*at)).into(),
            line([ink(theme.muted, "→ "), name]),
            ink(theme.muted, brief(until.since(*at))).into(),
        ];
        grid.row(canvas, row, cells);
        until = *at;
    }
}
