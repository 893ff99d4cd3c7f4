//! Agents, faults and findings on one time axis, so that cause and effect line up.

mod lanes;

use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::agent::AgentView;
use super::view::{Focus, Intent, View, count_note, draw_no_rows, target_of};
use super::{event, findings};
use crate::console::actions::{Action, Scope, Tab};
use crate::console::filter::Filter;
use crate::console::format::{amount, latency, rate};
use crate::console::names::ShortNames;
use crate::console::scene::Scene;
use crate::console::tree::in_order_of_flow;
use crate::console::widgets::text::{BOLD, elide, ink, line, plain};
use crate::console::widgets::{
    Canvas, Column, Cursor, Grid, Rank, Sort, TimeAxis, row_of, split_left, split_top,
};
use crate::model::Text;
use crate::model::time::brief;
use crate::observe::board::{Agent, FaultState};
use lanes::{Lanes, States};

const LANE: usize = 7;
const MAX_LANE_HEIGHT: u16 = 5;
const FINDINGS_HEIGHT: u16 = 4;

#[derive(Default)]
pub struct Overview {
    cursor: Cursor<Text>,
    filter: Filter,
    sort: Sort,
}

impl View for Overview {
    fn scope(&self) -> Scope {
        Scope::Agents
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let mut agents = in_order_of_flow(scene.board);
        agents.retain(|(name, _)| self.filter.admits(&[name]));
        let is_crowded = agents.len() + 8 > usize::from(area.height * 3 / 4);
        if is_crowded {
            agents.sort_by_key(|(_, agent)| scene.is_idle(&agent.seconds));
        }
        let titles = ["EV/S", "TOK/MIN", "P99", "ERR", "AGENT"];
        self.sort.apply(&mut agents, titles, |(name, agent)| {
            [
                Rank::size(scene.per_second(&agent.seconds, |second| second.events.into())),
                Rank::size(scene.per_minute(&agent.seconds, |second| second.tokens as f64)),
                Rank::size(agent.latency_at(0.99).unwrap_or_default().as_secs_f64()),
                Rank::size(agent.errors as f64),
                Rank::name(name),
            ]
        });
        self.cursor.set_rows_from_top(agents.iter().map(|(name, _)| (*name).clone()));

        let lower = match area.height {
            ..14 => 0,
            ..28 if is_crowded => FINDINGS_HEIGHT,
            height => (height / 4).max(FINDINGS_HEIGHT),
        };
        let most = (agents.len() as u16).saturating_mul(MAX_LANE_HEIGHT).saturating_add(9).max(14);
        let (upper, lower) = split_top(area, (area.height - lower).min(most));
        let mut note = self.sort.noted(count_note(agents.len(), &self.filter));
        if scene.board.events > 0 && scene.board.coverage.time == 0 {
            note.push_str("  these events have no times, so each takes a tenth of a second");
        }
        let inner = canvas.panel(upper, "Agents", &note);
        if agents.is_empty() {
            draw_no_rows(canvas, inner, scene, &self.filter);
        } else {
            let legend = self.draw_agents(canvas, inner, scene, &agents);
            canvas.footnote(upper, legend);
        }
        let (left, right) =
            split_left(lower, if lower.width < 140 { lower.width } else { lower.width / 2 });
        findings::draw_summary(canvas, left, scene);
        canvas.spots.push((left, Action::Show(Tab::Findings)));
        self.draw_latest(canvas, right, scene);
    }

    fn act(&mut self, action: Action, _scene: &Scene) -> Option<Intent> {
        self.cursor.act_sorted(action, &mut self.sort);
        let agent = self.cursor.key().filter(|_| action == Action::Open)?;
        Some(Intent::open(AgentView::new(agent)))
    }

    fn focus(&self, _scene: &Scene) -> Focus {
        Focus::on_agent(self.cursor.key())
    }

    fn filter(&mut self) -> Option<&mut Filter> {
        Some(&mut self.filter)
    }
}

impl Overview {
    /// Returns the legend of the bars and the states.
    fn draw_agents(
        &mut self,
        canvas: &mut Canvas,
        area: Rect,
        scene: &Scene,
        agents: &[(&Text, &Arc<Agent>)],
    ) -> Line<'static> {
        let (short, name_width) = (ShortNames::of(scene.board), area.width / 4);
        let names = agents.iter().map(|(name, _)| short.agent(name));
        let states = if area.width < 110 { 0 } else { 12 };
        let grid = Grid::new(
            [
                Column::fitting("AGENT", names, name_width).wider(2),
                Column::left("STATE", states),
                Column::right("EV/S", 4),
                Column::right("TOK/MIN", 7).shed(2),
                Column::right("P50", 5).shed(3),
                Column::right("P99", 5).shed(1),
                Column::right("ERR", 4).shed(4),
                Column::rest("", 24),
            ],
            area.width,
        )
        .sorted(self.sort);
        let (heading, rest) = (row_of(area, 0), grid.heading(canvas, area));
        let lane = |area| split_left(grid.cell(area, LANE), 1).1;
        let axis = TimeAxis::new(scene, lane(area).width);
        axis.draw_ticks(canvas, lane(heading), scene);
        let lanes = Lanes { scene, axis };

        let count = agents.len() as u16;
        let fewest = if count + 2 <= rest.height { count } else { count.min(rest.height * 2 / 3) };
        let marks = mark_rows(canvas, &lanes, rest.height - fewest);
        let height =
            ((rest.height - marks.len() as u16) / agents.len() as u16).clamp(1, MAX_LANE_HEIGHT);
        let (rows, below) =
            split_top(rest, (agents.len() as u16 * height).min(rest.height - marks.len() as u16));
        let below = split_top(below, u16::from(usize::from(below.height) > marks.len())).1;
        for (row, (label, detail, cells)) in below.rows().zip(marks) {
            let (left, _) = split_left(row, lane(row).x.saturating_sub(row.x + 1));
            let left = canvas.text_right(left, line([plain(" "), detail]));
            canvas.text(left, label);
            for (column, glyph, style) in cells {
                canvas.put(lane(row), column, 0, glyph, style);
            }
        }

        let places = self.cursor.rows(canvas, rows, height);
        let states = States::of(places.iter().map(|(index, _)| agents[*index].1.as_ref()));
        for (index, place) in places {
            let ((name, agent), row) = (agents[index], row_of(place, height - 1));
            let label = elide(short.agent(name), name_width.into());
            grid.row(canvas, row, figures(canvas, scene, name, &label, agent, &states));
            lanes.draw_agent(canvas, lane(place), name, agent, &states);
            if index == self.cursor.index() {
                canvas.select(split_left(row, lane(row).x.saturating_sub(row.x + 1)).0);
            }
        }
        let mut legend = states.legend(canvas.theme);
        if height > 1 {
            let bars = [ink(canvas.theme.border, "▂▄▆"), ink(canvas.theme.muted, " events/s  ")];
            legend.spans.splice(0..0, bars);
        }
        legend
    }

    fn draw_latest(&self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let Some(agent) = self.cursor.key() else {
            canvas.panel(area, "Latest events", "");
            return;
        };
        let inner = canvas.panel(area, "Latest events", agent);
        let mut events: Vec<_> = scene
            .latest()
            .filter(|event| event.agent == *agent)
            .take(inner.height.into())
            .collect();
        events.reverse();
        if events.is_empty() {
            return canvas.empty(inner, "", "Its events are no longer among the latest.");
        }
        let rows = event::Rows::new(scene, inner.width);
        for (row, event) in inner.rows().zip(events) {
            rows.draw(canvas, row, scene, event);
        }
    }
}

fn figures(
    canvas: &Canvas,
    scene: &Scene,
    name: &str,
    label: &str,
    agent: &Agent,
    states: &States,
) -> [Line<'static>; 8] {
    let theme = canvas.theme;
    let faulted = scene.live_faults_on(name).next().is_some();
    let mut stalls = scene.board.workflow.steps.iter().filter(|step| step.stalled);
    let is_stalled = stalls.any(|step| step.awaits.as_deref() == Some(name));
    let state = match agent.state() {
        _ if is_stalled => ink(theme.finding, "stalled"),
        Some(state) if agent.names_states || !scene.is_idle(&agent.seconds) => {
            ink(states.look(state, theme).1, state)
        }
        _ => ink(theme.muted, "idle"),
    };
    let tokens = amount(scene.per_minute(&agent.seconds, |second| second.tokens as f64));
    [
        if faulted {
            ink(theme.fault.patch(BOLD), format!("{label} ◆"))
        } else {
            ink(BOLD, label)
        },
        state,
        plain(rate(scene.per_second(&agent.seconds, |second| second.events.into()))),
        if agent.usage.total() == 0 { plain("-") } else { plain(tokens) },
        plain(latency(agent.latency_at(0.5))),
        plain(latency(agent.latency_at(0.99))),
        ink(if agent.errors > 0 { theme.fault } else { theme.muted }, amount(agent.errors as f64)),
        plain(""),
    ]
    .map(Line::from)
}

type MarkRow = (Line<'static>, Span<'static>, Vec<(u16, char, Style)>);

/// A row for each fault, kind of finding and bookmark on the axis. Rows are merged if there are
/// more than `room`.
fn mark_rows(canvas: &Canvas, lanes: &Lanes, room: u16) -> Vec<MarkRow> {
    let (theme, scene) = (canvas.theme, lanes.scene);
    let (board, now) = (scene.board, scene.board.now);
    let on_axis = board.faults.iter().filter(|record| record.end() >= lanes.axis.start());
    let faults = on_axis.map(|record| {
        let (fault, state) = (&record.arm.fault, record.state(now));
        let style = if state.is_live() { theme.fault } else { theme.muted };
        let name = ink(style.patch(BOLD), format!("◆ {}", scene.name_of(fault)));
        let hits = amount(record.hits() as f64);
        let detail = match state {
            FaultState::Active => format!("{hits} hits, {} left", brief(record.time_left(now))),
            state => state.to_string(),
        };
        let label = line([name, ink(theme.muted, format!(" {}", target_of(fault)))]);
        (label, ink(style, detail), lanes.fault_window(record, theme))
    });
    let kinds = board.findings.counts().filter_map(|(kind, count)| {
        let cells = lanes.finding_marks(kind, theme);
        let label = ink(theme.finding.patch(BOLD), format!("▲ {kind}"));
        (!cells.is_empty()).then(|| (label.into(), ink(theme.finding, amount(count as f64)), cells))
    });
    let notes = board.bookmarks.iter().filter_map(|(at, note)| {
        let cell = (lanes.axis.column(*at)?, '⚑', theme.good);
        Some((ink(theme.good, format!("⚑ {note}")).into(), ink(theme.muted, ""), vec![cell]))
    });
    let mut groups: [(Vec<MarkRow>, _, _); 3] = [
        (faults.collect(), ("◆", "faults"), theme.fault),
        (kinds.collect(), ("▲", "kinds of finding"), theme.finding),
        (notes.collect(), ("⚑", "bookmarks"), theme.good),
    ];
    let counts = groups.each_ref().map(|(rows, ..)| rows.len());
    while groups.iter().map(|(rows, ..)| rows.len()).sum::<usize>() > usize::from(room.min(8)) {
        let longest = groups.iter_mut().zip(counts).max_by_key(|((rows, ..), _)| rows.len());
        let Some(((rows, (mark, noun), style), count)) =
            longest.filter(|((rows, ..), _)| rows.len() > 1)
        else {
            break;
        };
        let (.., mut cells) = rows.remove(0);
        cells.append(&mut rows[0].2);
        let label = format!("{mark} {} {noun}", count + 1 - rows.len());
        rows[0] = (ink(*style, label).into(), plain(""), cells);
    }
    groups.into_iter().flat_map(|(rows, ..)| rows).take(room.into()).collect()
}
