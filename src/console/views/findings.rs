//! What broke. Findings of one kind and cause form a group, so that a storm is a few rows.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::agent::draw_traffic_below;
use super::evidence::{self, Evidence};
use super::{Focus, Intent, View, count_note, draw_no_rows, event, target_of};
use crate::console::actions::{Action, Scope, key_for};
use crate::console::evidence::events_of;
use crate::console::filter::Filter;
use crate::console::format::{amount, spend};
use crate::console::scene::Scene;
use crate::console::theme::Theme;
use crate::console::widgets::text::{BOLD, ink, line, plain, wrap};
use crate::console::widgets::{
    Canvas, Column, Cursor, Grid, Scroll, fair_share, split_detail, split_top,
};
use crate::model::text::grouped;
use crate::model::{Finding, FindingKind, Text};
use crate::session::Landmark;

type GroupKey = (FindingKind, Option<Text>);

/// Oldest first, and never empty.
struct Group<'a>(Vec<&'a Arc<Finding>>);

impl Group<'_> {
    fn key(&self) -> GroupKey {
        (self.0[0].kind, self.0[0].fault.clone())
    }

    fn heading(&self, theme: &Theme, scene: &Scene) -> Line<'static> {
        let first = self.0[0];
        let mut text = line([
            ink(theme.finding.patch(BOLD), format!("▲ {}", first.kind)),
            ink(BOLD, format!(" ×{}", amount(self.0.len() as f64))),
        ]);
        if let Some(record) = first.fault.as_ref().and_then(|id| scene.board.faults.get(id)) {
            let fault = &record.arm.fault;
            text.push_span(ink(
                theme.fault,
                format!("  ◆ {} on {}", scene.name_of(fault), target_of(fault)),
            ));
        }
        let tokens =
            self.0.iter().fold(0_u64, |sum, finding| sum.saturating_add(finding.wasted_tokens));
        if tokens > 0 {
            let cost = self.0.iter().map(|finding| finding.wasted_cost).sum();
            text.push_span(ink(theme.muted, format!("  wasted {}", spend(tokens, cost))));
        }
        text
    }
}

/// The group that began last comes first.
fn groups<'a>(scene: &Scene<'a>, filter: &Filter) -> Vec<Group<'a>> {
    let mut groups = Vec::new();
    for (kind, _) in scene.board.findings.counts() {
        let mut by_cause: IndexMap<_, Vec<_>, foldhash::fast::RandomState> = IndexMap::default();
        for finding in scene.board.findings.of_kind(kind) {
            let conversation = finding.conversation.as_deref().unwrap_or_default();
            if filter.text.is_empty()
                || filter.admits(&[
                    kind.name(),
                    &finding.summary,
                    conversation,
                    &finding.agents.join(" "),
                ])
            {
                by_cause.entry(&finding.fault).or_default().push(finding);
            }
        }
        groups.extend(by_cause.into_values().map(Group));
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.0[0].number));
    groups
}

/// The overview's panel.
pub fn draw_summary(canvas: &mut Canvas, area: Rect, scene: &Scene) {
    let (theme, total) = (canvas.theme, scene.board.findings.total());
    let inner = canvas.panel(area, "Findings", &grouped(total));
    if total == 0 {
        return canvas.empty(inner, "No findings", &next_step(scene));
    }
    let groups = groups(scene, &Filter::default());
    let lengths: Vec<_> = groups.iter().map(|group| group.0.len() + 1).collect();
    let rows_each = fair_share(&lengths, inner.height.into());
    let lines = groups.iter().flat_map(|group| {
        let mut heading = group.heading(theme, scene);
        if rows_each < 2 {
            heading.spans.truncate(2);
            heading.push_span(plain(format!("  {}", group.0[0].summary)));
        }
        let members = group.0.iter().rev().take(rows_each.saturating_sub(1)).map(|finding| {
            line([
                ink(theme.muted, format!("  {} ", scene.clock(finding.raised))),
                plain(&finding.summary),
            ])
        });
        [heading].into_iter().chain(members)
    });
    canvas.lines(inner, lines);
}

fn next_step(scene: &Scene) -> String {
    let present = &scene.snapshot.present;
    if !scene.powers.live {
        let jump = Action::Jump(Landmark::Finding, true);
        format!("{} jumps to the next finding, if there is one.", key_for(jump))
    } else if present.faults.live(present.now).next().is_some() {
        "A fault is live. Whatever it breaks will show here.".to_owned()
    } else if scene.powers.arming {
        format!(
            "Press 1 to inject a ready-made fault, or {} to make your own.",
            key_for(Action::NewFault)
        )
    } else {
        "Loops, duplicates, token spikes and the like will show here.".to_owned()
    }
}

#[derive(PartialEq)]
enum Row {
    /// It stands for the group's first finding, where the trouble began.
    Heading(GroupKey),
    Member(u64),
    Folded(GroupKey),
}

#[derive(Default)]
pub struct Findings {
    cursor: Cursor<Row>,
    selected: Option<Arc<Finding>>,
    unfolded: HashSet<GroupKey>,
    filter: Filter,
    detail: Scroll,
}

impl Findings {
    /// Each row with the index of its group and of its finding there.
    fn rows(&self, groups: &[Group], height: usize) -> Vec<(Row, usize, usize)> {
        let lengths: Vec<_> = groups.iter().map(|group| group.0.len() + 1).collect();
        let share = fair_share(&lengths, height).saturating_sub(2).max(1);
        let mut rows = Vec::new();
        for (index, group) in groups.iter().enumerate() {
            let (key, count) = (group.key(), group.0.len());
            let shown =
                if self.unfolded.contains(&key) || count <= share + 1 { count } else { share };
            rows.push((Row::Heading(key.clone()), index, 0));
            rows.extend(
                (0..shown).map(|member| (Row::Member(group.0[member].number), index, member)),
            );
            rows.extend((shown < count).then(|| (Row::Folded(key), index, shown)));
        }
        rows
    }

    fn draw_nothing(&self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let inner = canvas.panel(area, "Findings", &count_note(0, &self.filter));
        if scene.board.findings.total() > 0 || scene.board.events == 0 {
            return draw_no_rows(canvas, inner, scene, &self.filter);
        }
        let theme = canvas.theme;
        let blind = scene
            .board
            .detectors
            .iter()
            .filter_map(|state| Some((state.kind, state.lacks.as_ref()?)));
        let mut lines: Vec<_> = blind
            .flat_map(|(kind, lacks)| {
                wrap(line([plain(format!("{kind:<19}")), ink(theme.muted, lacks)]), inner.width, 19)
            })
            .collect();
        if !lines.is_empty() {
            lines.insert(
                0,
                ink(theme.warning, "These cannot be looked for, because of what the events lack:")
                    .into(),
            );
        }
        let (upper, lower) =
            split_top(inner, inner.height.saturating_sub(lines.len() as u16).max(3));
        canvas.empty(upper, "No findings", &next_step(scene));
        canvas.lines(lower, lines);
    }

    fn draw_detail(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let Some(finding) = &self.selected else { return };
        let events = events_of(finding, scene);
        let (area, below) = split_top(
            area,
            if area.height < 40 { area.height } else { 12 + events.len().min(12) as u16 },
        );
        let first = events.get(evidence::starting_point(&events, scene));
        event::draw_detail(canvas, below, scene, first, &mut self.detail);
        let inner = canvas.panel(area, finding.kind.name(), &evidence::note(finding, scene));
        let lines = evidence::account(canvas.theme, finding, scene, inner.width);
        let (upper, lower) = split_top(inner, lines.len() as u16 + 1);
        if below.is_empty() && lower.is_empty() {
            self.detail.draw_beside_list(canvas, upper, lines);
        } else {
            canvas.lines(upper, lines);
        }
        if lower.height > 2 {
            let rows = event::Rows::new(scene, lower.width);
            let list = rows.heading(canvas, lower);
            for (row, event) in list.rows().zip(events) {
                rows.draw(canvas, row, scene, &event);
            }
        }
    }
}

impl View for Findings {
    fn scope(&self) -> Scope {
        Scope::Findings
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let (theme, groups) = (canvas.theme, groups(scene, &self.filter));
        let (list, detail) = split_detail(area, 10);
        let wanted = groups.iter().map(|group| group.0.len() + 1).sum::<usize>() + 2;
        let agent = self.selected.as_ref().or(groups.first().map(|group| group.0[0]));
        let agent = agent.filter(|_| !groups.is_empty()).and_then(|finding| finding.agents.first());
        let list = draw_traffic_below(canvas, list, wanted, scene, agent.map(Text::as_str));
        let rows = self.rows(&groups, list.height.saturating_sub(2).into());
        let places: Vec<_> = rows.iter().map(|(_, group, member)| (*group, *member)).collect();
        self.cursor.set_rows(rows.into_iter().map(|(row, ..)| row));
        self.selected = places
            .get(self.cursor.index())
            .map(|(group, member)| Arc::clone(groups[*group].0[*member]));
        if groups.is_empty() {
            return self.draw_nothing(canvas, area, scene);
        }
        let count = groups.iter().map(|group| group.0.len()).sum();
        let inner = canvas.panel(list, "Findings", &count_note(count, &self.filter));
        let columns = [Column::right("", 10), Column::left("", 14).shed(1), Column::rest("", 70)];
        let grid = Grid::new(columns, inner.width);
        for (index, row) in self.cursor.rows(canvas, inner, 1) {
            let (group, member) = places[index];
            let (group, finding) = (&groups[group], groups[group].0[member]);
            match self.cursor.key_at(index) {
                Row::Heading(_) => _ = canvas.text(row, group.heading(theme, scene)),
                Row::Member(_) => {
                    let conversation =
                        ink(theme.muted, finding.conversation.as_deref().unwrap_or_default());
                    grid.row(
                        canvas,
                        row,
                        [
                            ink(theme.muted, scene.clock(finding.raised)),
                            conversation,
                            plain(&finding.summary),
                        ],
                    );
                }
                Row::Folded(_) => {
                    let latest =
                        group.0.last().map(|latest| scene.clock(latest.raised)).unwrap_or_default();
                    let more =
                        format!("  … {} more, the latest at {latest}", group.0.len() - member);
                    canvas.text(row, ink(theme.muted, more));
                }
            }
            if index == self.cursor.index() {
                canvas.select(row);
            }
        }
        self.draw_detail(canvas, detail, scene);
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Intent> {
        self.cursor.act(action);
        self.detail.act_beside_list(action);
        let finding = self.selected.as_ref()?;
        match (action, self.cursor.key()?) {
            (Action::Toggle, _) | (Action::Open, Row::Folded(_)) => {
                let key = (finding.kind, finding.fault.clone());
                if self.unfolded.remove(&key) {
                    self.cursor = Cursor::on(Row::Heading(key));
                } else {
                    self.unfolded.insert(key);
                }
                None
            }
            (Action::Open, _) => Some(Intent::open(Evidence::new(finding, scene))),
            _ => evidence::act_on(finding, action, scene),
        }
    }

    fn focus(&self, _scene: &Scene) -> Focus {
        Focus::on_agent(self.selected.as_ref().and_then(|finding| finding.agents.first()))
    }

    fn filter(&mut self) -> Option<&mut Filter> {
        Some(&mut self.filter)
    }

    fn handle_shown(&mut self) {
        self.cursor = Cursor::default();
    }
}
