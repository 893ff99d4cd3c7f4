//! The workflow: a diagram of its steps, and what is known of each.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::diagram::{Arrow, Diagram, Node};
use crate::console::actions::Action;
use crate::console::filter::Filter;
use crate::console::format::amount;
use crate::console::names::shared_prefix;
use crate::console::scene::Scene;
use crate::console::theme::Theme;
use crate::console::tree::Edge;
use crate::console::views::events::Events;
use crate::console::views::view::{Focus, Intent, count_note, draw_no_rows};
use crate::console::widgets::text::{BOLD, ink, line, plain, wrap};
use crate::console::widgets::{Canvas, Column, Cursor, Grid, Rank, Sort, split_left, split_top};
use crate::model::text::{counted, grouped};
use crate::model::time::brief;
use crate::model::{Point, Text};
use crate::observe::board::{Ending, Stage};

/// The rows of the panel that describes the selected step.
const DETAIL_HEIGHT: u16 = 5;
/// From this width on, that panel is beside the list.
const SIDE_BY_SIDE: u16 = 110;

fn is_under_fault(step: &Stage, scene: &Scene) -> bool {
    let live = scene.board.faults.live(scene.board.now).filter(|record| record.was_active());
    live.map(|record| &record.arm.fault).any(|fault| {
        let works_at = |point, agent: &str| {
            fault.selects_agent(agent)
                && fault.check().is_ok_and(|kind| fault.points(kind).any(|own| own == point))
        };
        match &fault.topic {
            Some(glob) => wildmatch::WildMatch::new(glob).matches(&step.topic),
            None => {
                works_at(Point::Publish, &step.agent)
                    || step.awaits.as_ref().is_some_and(|agent| works_at(Point::Consume, agent))
            }
        }
    })
}

#[derive(Default)]
pub struct Steps {
    cursor: Cursor<Text>,
    sort: Sort,
}

impl Steps {
    fn selected<'a>(&self, scene: &Scene<'a>) -> Option<&'a Stage> {
        scene.board.workflow.steps.iter().find(|step| Some(&step.name) == self.cursor.key())
    }

    pub fn act(&mut self, action: Action, scene: &Scene) -> Option<Intent> {
        self.cursor.act_sorted(action, &mut self.sort);
        let step = self.selected(scene).filter(|_| action == Action::Open)?;
        Some(Intent::open(Events::of_step(&step.name)))
    }

    pub fn focus(&self, scene: &Scene) -> Focus {
        self.selected(scene).map_or_else(Focus::default, |step| Focus {
            on: Some(Point::Publish),
            topic: Some(step.topic.clone()),
            ..Focus::on_agent(Some(&step.agent).filter(|agent| **agent != step.topic))
        })
    }

    pub fn draw(
        &mut self,
        canvas: &mut Canvas,
        area: Rect,
        scene: &Scene,
        filter: &Filter,
        hint: Line<'static>,
    ) {
        let chart = &scene.board.workflow;
        let in_order: Vec<_> =
            chart.steps.iter().filter(|step| filter.admits(&[&step.name, &step.agent])).collect();
        let mut steps = in_order.clone();
        self.sort.apply(&mut steps, ["EVENTS", "SLOWEST", "STEP"], |step| {
            let slowest = Rank::size(step.slowest.as_secs_f64());
            [Rank::size(step.events as f64), slowest, Rank::name(&step.name)]
        });
        self.cursor.set_rows_from_top(steps.iter().map(|step| step.name.clone()));
        if steps.is_empty() {
            let inner = canvas.panel(area, "Workflow", &count_note(0, filter));
            canvas.footnote(area, hint);
            return draw_no_rows(canvas, inner, scene, filter);
        }
        let note = shared_prefix(chart.steps.iter().map(|step| step.name.as_str()));
        let prefix = note.len();
        let (nodes, arrows) = self.graph(canvas.theme, scene, &in_order, prefix);
        let diagram = Diagram {
            title: "Workflow",
            note,
            nodes: &nodes,
            arrows: &arrows,
            entry: Some(0),
            hint,
        };
        let rest = diagram.draw(canvas, area);

        let (list, detail) = if rest.width >= SIDE_BY_SIDE {
            split_left(rest, rest.width * 5 / 8)
        } else {
            let has_room = rest.height >= 2 * DETAIL_HEIGHT;
            split_top(rest, rest.height - DETAIL_HEIGHT * u16::from(has_room))
        };
        let inner = canvas.panel(list, "Steps", &self.sort.noted(count_note(steps.len(), filter)));
        let sample = format!("learned from {}", counted(chart.conversations, "conversation"));
        canvas.footnote(list, line([ink(canvas.theme.muted, sample)]));
        self.draw_list(canvas, inner, &steps, prefix);
        draw_detail(canvas, detail, steps[self.cursor.index()], prefix);
    }

    fn graph(
        &self,
        theme: &Theme,
        scene: &Scene,
        steps: &[&Stage],
        prefix: usize,
    ) -> (Vec<Node>, Vec<Arrow>) {
        let node = |step: &&Stage| Node {
            name: step.name[prefix..].to_owned(),
            mark: match () {
                () if step.stalled => Some(('▲', theme.finding)),
                () if is_under_fault(step, scene) => Some(('◆', theme.fault)),
                () => None,
            },
            is_selected: self.cursor.key() == Some(&step.name),
        };
        let mut arrows = Vec::new();
        for (from, step) in steps.iter().enumerate() {
            for (name, count) in &step.next {
                let Some(to) = steps.iter().position(|step| step.name == *name) else { continue };
                arrows.push(Arrow {
                    edge: Edge { from, to, weight: (*count).into() },
                    style: step.stalled.then_some(theme.finding),
                    in_loop: false,
                    is_selected: false,
                });
            }
        }
        (steps.iter().map(node).collect(), arrows)
    }

    fn draw_list(&mut self, canvas: &mut Canvas, area: Rect, steps: &[&Stage], prefix: usize) {
        let theme = canvas.theme;
        let sender =
            |step: &Stage| if step.agent == step.topic { "-".into() } else { step.agent.clone() };
        let senders: Vec<Text> = steps.iter().map(|step| sender(step)).collect();
        let limit = (area.width * 2 / 5).min(32);
        let columns = [
            Column::fitting("STEP", steps.iter().map(|step| &step.name[prefix..]), limit),
            Column::fitting("SENDER", senders.iter().map(Text::as_str), limit).shed(2),
            Column::right("EVENTS", 6).shed(1),
            Column::right("SLOWEST", 7).shed(3),
            Column::rest("THEN", 16),
        ];
        let grid = Grid::new(columns, area.width).sorted(self.sort);
        let list = grid.heading(canvas, area);
        self.cursor.list(canvas, list, |canvas, index, row| {
            let step = steps[index];
            let then = match step.ending {
                _ if step.stalled => {
                    ink(theme.finding, format!("▲ {} waiting", grouped(step.waiting as u64)))
                }
                Ending::Never | Ending::Unknown => ink(theme.muted, step.fate()),
                Ending::Always | Ending::Sometimes | Ending::Failure => plain(step.fate()),
            };
            let has_waits = !step.next.is_empty() && !step.slowest.is_zero();
            let cells = [
                plain(&step.name[prefix..]),
                plain(&senders[index]),
                plain(amount(step.events as f64)),
                plain(if has_waits { brief(step.slowest) } else { "-".to_owned() }),
                then,
            ];
            grid.row(canvas, row, cells);
        });
    }
}

fn draw_detail(canvas: &mut Canvas, area: Rect, step: &Stage, prefix: usize) {
    let (theme, inner) = (canvas.theme, canvas.panel(area, &step.name, ""));
    let mut lines: Vec<Line> = Vec::new();
    if step.stalled {
        let agent = step.awaits.as_deref().unwrap_or("the next agent");
        let lag = step.lag.as_ref().map(|lag| format!("; {lag}")).unwrap_or_default();
        let waiting = counted(step.waiting as u64, "conversation");
        let text = format!("Stalled, with {waiting} waiting for {agent}{lag}.");
        lines.extend(wrap(ink(theme.finding.patch(BOLD), text), inner.width, 0));
    }
    let next = step.next.iter().map(|(name, count)| {
        format!("{} ({})", name.get(prefix..).unwrap_or(name), grouped((*count).into()))
    });
    let facts = [
        (!step.next.is_empty()).then(|| format!("Next: {}", next.collect::<Vec<_>>().join(", "))),
        (step.conversations > 0).then(|| {
            let (all, ended) = (step.conversations.into(), grouped(step.endings.into()));
            format!(
                "Of {} that came here, {ended} ended here.",
                counted(all, "healthy conversation")
            )
        }),
        step.conversation.as_ref().map(|path| format!("The conversation id is read from {path}.")),
    ];
    for fact in facts.into_iter().flatten() {
        lines.extend(wrap(plain(fact), inner.width, 0));
    }
    canvas.lines(inner, lines);
}
