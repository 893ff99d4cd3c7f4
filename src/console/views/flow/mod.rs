//! Who talks to whom: a diagram, and its edges as a list. Where a workflow is known, that comes first.

mod diagram;
mod steps;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use diagram::{Arrow, Diagram, Node};
use indexmap::IndexSet;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;
use steps::Steps;

use super::events::Events;
use super::view::{Focus, Intent, View, count_note, draw_no_rows};
use crate::console::actions::{Action, Scope, key_for};
use crate::console::filter::Filter;
use crate::console::format::{amount, rate};
use crate::console::names::ShortNames;
use crate::console::scene::Scene;
use crate::console::theme::Theme;
use crate::console::tree::{self, entry_point, in_order_of_flow};
use crate::console::widgets::chart::{bars, peak};
use crate::console::widgets::text::{ink, line, plain};
use crate::console::widgets::{
    Canvas, Column, Cursor, Grid, Rank, Sort, TimeAxis, row_of, split_top,
};
use crate::model::{FindingKind, Point, Text};
use crate::observe::board::{Edge, FaultRecord};

/// An edge stops being marked as a loop once the loop has not repeated for this long.
const LOOP_AFTERGLOW: Duration = Duration::from_secs(15);

/// With more edges than this, the active ones are listed first.
const CROWD: usize = 24;

struct Link<'a> {
    from: &'a Text,
    to: &'a Text,
    edge: &'a Edge,
    weight: u64,
    in_loop: bool,
    fault: Option<&'a FaultRecord>,
}

impl Link<'_> {
    fn style(&self, theme: &Theme) -> Option<Style> {
        self.in_loop.then_some(theme.finding).or(self.fault.map(|_| theme.fault))
    }

    fn rate(&self, scene: &Scene) -> f64 {
        scene.per_second(&self.edge.seconds, |events| f64::from(*events))
    }

    /// The marks for a loop and a fault. With `scene`, each is followed by its name.
    fn marks(&self, theme: &Theme, scene: Option<&Scene>) -> Line<'static> {
        let looping = self
            .in_loop
            .then(|| ink(theme.finding, if scene.is_some() { "↻ loop " } else { "↻ " }));
        let name = |record: &FaultRecord| {
            scene.map_or("", |scene| scene.name_of(&record.arm.fault)).to_owned()
        };
        let fault =
            self.fault.map(|record| ink(theme.fault, format!("◆ {}", name(record)).trim_end()));
        looping.into_iter().chain(fault).collect()
    }
}

/// The edges in the order in which work flows. Each sender's minor edges come after its others.
fn links<'a>(scene: &Scene<'a>, filter: &Filter) -> Vec<Link<'a>> {
    let board = scene.board;
    let loops = board.findings.of_kind(FindingKind::Loop);
    let loops: BTreeSet<_> = loops
        .filter(|finding| board.now.since(finding.last_seen) < LOOP_AFTERGLOW)
        .map(|finding| &finding.agents)
        .collect();
    let live: Vec<_> = board.faults.live(board.now).filter(|record| record.was_active()).collect();
    let works_at = |record: &FaultRecord, point: Point, agent: &str| {
        let fault = &record.arm.fault;
        fault.selects_agent(agent)
            && fault.check().is_ok_and(|kind| fault.points(kind).any(|own| own == point))
    };
    let mut links = Vec::new();
    for (from, agent) in in_order_of_flow(board) {
        let (weight_of, first) = (tree::weights_of(agent), links.len());
        for (to, edge) in agent.recipients.iter().filter(|(to, _)| filter.admits(&[from, to])) {
            let in_loop = loops.iter().any(|agents| agents.contains(from) && agents.contains(to));
            let on_edge = |record: &&FaultRecord| {
                works_at(record, Point::Publish, from) || works_at(record, Point::Consume, to)
            };
            let fault = live.iter().copied().find(on_edge);
            links.push(Link { from, to, edge, weight: weight_of(edge), in_loop, fault });
        }
        links[first..].sort_by_key(|link| Reverse(link.weight));
    }
    links
}

#[derive(Default)]
pub struct Flow {
    cursor: Cursor<(Text, Text)>,
    filter: Filter,
    sort: Sort,
    steps: Steps,
    prefers_agents: bool,
}

impl View for Flow {
    fn scope(&self) -> Scope {
        Scope::Flow
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let other = if self.shows_steps(scene) { " agents" } else { " steps" };
        let mut hint = Line::default();
        if !scene.board.workflow.steps.is_empty() {
            let key = ink(canvas.theme.key(), key_for(Action::Toggle));
            hint = line([key, ink(canvas.theme.muted, other)]);
        }
        if self.shows_steps(scene) {
            self.steps.draw(canvas, area, scene, &self.filter, hint);
        } else {
            self.draw_agents(canvas, area, scene, hint);
        }
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Intent> {
        if action == Action::Toggle {
            self.prefers_agents = self.shows_steps(scene);
        } else if self.shows_steps(scene) {
            return self.steps.act(action, scene);
        }
        self.cursor.act_sorted(action, &mut self.sort);
        let (from, to) = self.cursor.key().filter(|_| action == Action::Open)?;
        Some(Intent::open(Events::on_edge(from, to)))
    }

    fn focus(&self, scene: &Scene) -> Focus {
        if self.shows_steps(scene) {
            return self.steps.focus(scene);
        }
        let Some((from, to)) = self.cursor.key() else { return Focus::default() };
        let sent =
            scene.latest().find(|event| event.agent == *from && event.to.as_ref() == Some(to));
        sent.map_or_else(|| Focus::on_agent(Some(from)), |event| Focus::on_event(event))
    }

    fn filter(&mut self) -> Option<&mut Filter> {
        Some(&mut self.filter)
    }
}

impl Flow {
    fn shows_steps(&self, scene: &Scene) -> bool {
        !self.prefers_agents && !scene.board.workflow.steps.is_empty()
    }

    fn draw_agents<'a>(
        &mut self,
        canvas: &mut Canvas,
        area: Rect,
        scene: &Scene<'a>,
        hint: Line<'static>,
    ) {
        let in_order = links(scene, &self.filter);
        let mut links: Vec<_> = in_order.iter().collect();
        if links.len() > CROWD {
            links.sort_by_key(|link| scene.is_idle(&link.edge.seconds));
        }
        self.sort.apply(&mut links, ["RATE", "TOTAL", "FROM", "TO"], |link| {
            let (rate, total) = (Rank::size(link.rate(scene)), Rank::size(link.edge.events as f64));
            [rate, total, Rank::name(link.from), Rank::name(link.to)]
        });
        self.cursor
            .set_rows_from_top(links.iter().map(|link| (link.from.clone(), link.to.clone())));
        if links.is_empty() {
            let inner = canvas.panel(area, "Flow", &count_note(0, &self.filter));
            canvas.footnote(area, hint);
            if scene.board.events > 0 && self.filter.text.is_empty() {
                let next =
                    "An edge needs events with a recipient (to), a parent_id or a conversation.";
                return canvas.empty(inner, "No agent has been seen to reach another", next);
            }
            return draw_no_rows(canvas, inner, scene, &self.filter);
        }
        let (theme, short) = (canvas.theme, ShortNames::of(scene.board));
        let mut names = IndexSet::new();
        let arrow = |link: &Link<'a>| Arrow {
            edge: tree::Edge {
                from: names.insert_full(link.from).0,
                to: names.insert_full(link.to).0,
                weight: link.weight,
            },
            style: link.style(theme),
            in_loop: link.in_loop,
            is_selected: std::ptr::eq(link, links[self.cursor.index()]),
        };
        let arrows: Vec<_> = in_order.iter().map(arrow).collect();
        let node = |name: &&Text| Node {
            name: short.agent(name).to_owned(),
            mark: scene.live_faults_on(name).next().map(|_| ('◆', theme.fault)),
            is_selected: false,
        };
        let nodes: Vec<_> = names.iter().map(node).collect();
        let entry = entry_point(scene.board).and_then(|name| names.get_index_of(name));
        let diagram =
            Diagram { title: "Flow", note: "", nodes: &nodes, arrows: &arrows, entry, hint };
        let rest = diagram.draw(canvas, area);
        self.draw_list(canvas, rest, scene, &links);
    }

    fn draw_list(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene, links: &[&Link]) {
        const TREND: usize = 5;
        let (theme, short) = (canvas.theme, ShortNames::of(scene.board));
        let inner =
            canvas.panel(area, "Edges", &self.sort.noted(count_note(links.len(), &self.filter)));
        let legend = [
            ink(theme.series(0), "▂▄▆"),
            ink(theme.muted, " events/s  "),
            ink(theme.finding, "↻"),
            ink(theme.muted, " in a loop  "),
            ink(theme.fault, "◆"),
            ink(theme.muted, " under a fault"),
        ];
        canvas.footnote(area, line(legend));
        let wide = inner.width > 90;
        let columns = [
            Column::fitting(
                "FROM",
                links.iter().map(|link| short.agent(link.from)),
                (inner.width * 3 / 10).min(24),
            ),
            Column::fitting(
                "TO",
                links.iter().map(|link| short.agent(link.to)),
                (inner.width * 3 / 10).min(24),
            ),
            Column::right("RATE", 6),
            Column::right("TOTAL", 5).shed(1),
            Column::left("", if wide { 18 } else { 3 }),
            Column::rest("", 12).shed(2),
        ];
        let grid = Grid::new(columns, inner.width).sorted(self.sort);
        let list = grid.heading(canvas, inner);
        let axis = TimeAxis::new(scene, grid.cell(list, TREND).width);
        axis.draw_ticks(canvas, grid.cell(row_of(inner, 0), TREND), scene);
        let has_trend = !grid.cell(list, TREND).is_empty();
        let height =
            if has_trend { (usize::from(list.height) / links.len()).clamp(1, 5) as u16 } else { 1 };
        for (index, place) in self.cursor.rows(canvas, list, height) {
            let (link, row) = (&links[index], row_of(place, height - 1));
            let style = link.style(theme);
            let cells = [
                ink(style.unwrap_or_default(), short.agent(link.from)).into(),
                ink(style.unwrap_or_default(), short.agent(link.to)).into(),
                plain(format!("{}/s", rate(link.rate(scene)))).into(),
                plain(amount(link.edge.events as f64)).into(),
                link.marks(theme, wide.then_some(scene)),
                Line::default(),
            ];
            grid.row(canvas, row, cells);
            let (values, trend) = (
                axis.means(&link.edge.seconds, |events| f64::from(*events)),
                grid.cell(place, TREND),
            );
            let (_, trend) = split_top(trend, u16::from(height > 2));
            bars(canvas, trend, &values, peak(&values) * 1.15, |_| {
                style.unwrap_or(theme.series(0))
            });
            if index == self.cursor.index() {
                canvas.select(Rect {
                    width: row.width.saturating_sub(trend.width + u16::from(has_trend)),
                    ..row
                });
            }
        }
    }
}
