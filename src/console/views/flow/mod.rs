//! Who talks to whom: a diagram, and its edges as a list. Where a workflow is known, that comes first.

mod diagram;
mod steps;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use diagram::{Arrow, Node};
use indexmap::IndexSet;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;
use steps::Steps;

use super::events::Events;
use super::{Focus, Intent, View, count_note, draw_no_rows};
use crate::console::actions::{Action, Scope, key_for};
use crate::console::filter::Filter;
use crate::console::format::{amount, rate};
use crate::console::scene::Scene;
use crate::console::theme::Theme;
use crate::console::widgets::chart::{bars, peak};
use crate::console::widgets::text::{ink, line, plain};
use crate::console::widgets::{
    Canvas, Column, Cursor, Grid, TimeAxis, row_of, split_left, split_top,
};
use crate::model::{FindingKind, Point, Text};
use crate::observe::Board;
use crate::observe::board::{Agent, Edge, FaultRecord};

/// A loop that has not gone round for this long is over.
const LOOP_AFTERGLOW: Duration = Duration::from_secs(15);

/// With more, a diagram is a tangle.
const MAX_DRAWN_LINKS: usize = 24;

/// Senders come before their recipients, as far as cycles allow.
pub fn in_order_of_flow(board: &Board) -> Vec<(&Text, &Arc<Agent>)> {
    names_in_order(board).into_iter().filter_map(|name| board.agents.get_key_value(name)).collect()
}

/// Recipients that never send are among them.
fn names_in_order(board: &Board) -> Vec<&Text> {
    let recipients =
        |name: &Text| board.agents.get(name).into_iter().flat_map(|agent| agent.recipients.keys());
    let addressed: HashSet<_> = board.agents.keys().flat_map(recipients).collect();
    let sources = board.agents.keys().filter(|name| !addressed.contains(name));
    let (mut seen, mut order) = (HashSet::new(), Vec::new());
    for start in sources.chain(board.agents.keys()) {
        let (mut path, finished) = (Vec::new(), order.len());
        path.extend(seen.insert(start).then(|| (start, recipients(start))));
        while let Some((name, onward)) = path.last_mut() {
            if let Some(next) = onward.rfind(|next| seen.insert(*next)) {
                path.push((next, recipients(next)));
            } else {
                order.push(*name);
                path.pop();
            }
        }
        order[finished..].reverse();
    }
    order
}

#[derive(Clone)]
struct Link<'a> {
    from: &'a Text,
    to: &'a Text,
    edge: &'a Edge,
    in_loop: bool,
    fault: Option<&'a FaultRecord>,
}

impl Link<'_> {
    fn style(&self, theme: &Theme) -> Option<Style> {
        self.in_loop.then_some(theme.finding).or(self.fault.map(|_| theme.fault))
    }

    fn rate(&self, scene: &Scene) -> String {
        format!("{}/s", rate(scene.per_second(&self.edge.seconds, |events| f64::from(*events))))
    }

    /// With `scene`, the marks come with their names.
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
        for (to, edge) in agent.recipients.iter().filter(|(to, _)| filter.admits(&[from, to])) {
            let in_loop = loops.iter().any(|agents| agents.contains(from) && agents.contains(to));
            let on_edge = |record: &&FaultRecord| {
                works_at(record, Point::Publish, from) || works_at(record, Point::Consume, to)
            };
            links.push(Link { from, to, edge, in_loop, fault: live.iter().copied().find(on_edge) });
        }
    }
    links
}

/// The selected link, and then those that touch it.
fn nearby<'a>(links: &[Link<'a>], selected: usize) -> Vec<Link<'a>> {
    let own = &links[selected];
    let touches = |link: &&Link| {
        !std::ptr::eq(*link, own)
            && [link.from, link.to].iter().any(|end| [own.from, own.to].contains(end))
    };
    let near = [own].into_iter().chain(links.iter().filter(touches));
    near.take(MAX_DRAWN_LINKS / 2).cloned().collect()
}

#[derive(Default)]
pub struct Flow {
    cursor: Cursor<(Text, Text)>,
    filter: Filter,
    steps: Steps,
    prefers_agents: bool,
}

impl View for Flow {
    fn scope(&self) -> Scope {
        Scope::Flow
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let other = if self.shows_steps(scene) {
            self.steps.draw(canvas, area, scene, &self.filter);
            " agents"
        } else {
            self.draw_agents(canvas, area, scene);
            " steps"
        };
        if !scene.board.workflow.steps.is_empty() {
            let key = ink(canvas.theme.key(), key_for(Action::Toggle));
            let (left, _) = split_left(area, area.width * 2 / 5);
            canvas.footnote(left, line([key, ink(canvas.theme.muted, other)]));
        }
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Intent> {
        if action == Action::Toggle {
            self.prefers_agents = self.shows_steps(scene);
        } else if self.shows_steps(scene) {
            return self.steps.act(action, scene);
        }
        self.cursor.act(action);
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

    fn draw_agents(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let mut links = links(scene, &self.filter);
        let is_crowded = links.len() > MAX_DRAWN_LINKS;
        if is_crowded {
            links.sort_by_key(|link| scene.is_idle(&link.edge.seconds));
        }
        self.cursor
            .set_rows_from_top(links.iter().map(|link| (link.from.clone(), link.to.clone())));
        if links.is_empty() {
            let inner = canvas.panel(area, "Flow", &count_note(0, &self.filter));
            if scene.board.events > 0 && self.filter.text.is_empty() {
                let next =
                    "An edge needs events with a recipient (to), a parent_id or a conversation.";
                return canvas.empty(inner, "No agent has been seen to reach another", next);
            }
            return draw_no_rows(canvas, inner, scene, &self.filter);
        }
        let (drawn, selected) = if is_crowded {
            (nearby(&links, self.cursor.index()), 0)
        } else {
            (links.clone(), self.cursor.index())
        };
        let linked: HashSet<_> = drawn.iter().flat_map(|link| [link.from, link.to]).collect();
        let nodes: IndexSet<_> =
            names_in_order(scene.board).into_iter().filter(|name| linked.contains(name)).collect();
        let (left, right) = split_left(area, area.width * 2 / 5);
        let inner = canvas.panel(left, "Flow", if is_crowded { "around the cursor" } else { "" });
        let theme = canvas.theme;
        let arrow = |(index, link): (usize, &Link)| {
            let mut label = link.marks(theme, None);
            label.spans.insert(0, plain(link.rate(scene) + " "));
            let ends = (nodes.get_index_of(&link.from), nodes.get_index_of(&link.to));
            let ends = (ends.0.unwrap_or(0), ends.1.unwrap_or(0));
            Arrow { ends, style: link.style(theme), label, is_selected: index == selected }
        };
        let arrows: Vec<_> = drawn.iter().enumerate().map(arrow).collect();
        let node = |name: &&Text| Node {
            name: name.to_string(),
            mark: scene.live_faults_on(name).next().map(|_| ('◆', theme.fault)),
        };
        let nodes: Vec<_> = nodes.iter().map(node).collect();
        diagram::draw(canvas, inner, &nodes, &arrows, arrows[selected].ends.0);
        self.draw_list(canvas, right, scene, &links);
    }

    fn draw_list(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene, links: &[Link]) {
        const TREND: usize = 5;
        let theme = canvas.theme;
        let inner = canvas.panel(area, "Edges", &count_note(links.len(), &self.filter));
        let legend = [
            ink(theme.finding, "↻"),
            ink(theme.muted, " in a loop  "),
            ink(theme.fault, "◆"),
            ink(theme.muted, " under a fault"),
        ];
        canvas.footnote(area, line(legend));
        let wide = inner.width > 70;
        let columns = [
            Column::fitting(
                "FROM",
                links.iter().map(|link| link.from.as_str()),
                (inner.width * 3 / 10).min(24),
            ),
            Column::fitting(
                "TO",
                links.iter().map(|link| link.to.as_str()),
                (inner.width * 3 / 10).min(24),
            ),
            Column::right("RATE", 6),
            Column::right("TOTAL", 5).shed(1),
            Column::left("", if wide { 18 } else { 3 }),
            Column::rest("", 12).shed(2),
        ];
        let grid = Grid::new(columns, inner.width);
        let list = grid.heading(canvas, inner);
        let axis = TimeAxis::new(scene, grid.cell(list, TREND).width);
        axis.draw_ticks(canvas, grid.cell(row_of(inner, 0), TREND), scene);
        let has_trend = !grid.cell(list, TREND).is_empty();
        let height = if has_trend {
            (usize::from(list.height) / links.len()).clamp(1, 10) as u16
        } else {
            1
        };
        for (index, place) in self.cursor.rows(canvas, list, height) {
            let (link, row) = (&links[index], row_of(place, height - 1));
            let style = link.style(theme);
            let cells = [
                ink(style.unwrap_or_default(), link.from).into(),
                ink(style.unwrap_or_default(), link.to).into(),
                plain(link.rate(scene)).into(),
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
