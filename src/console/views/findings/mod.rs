//! The list of findings, in groups that unfold.

mod groups;

use std::collections::HashSet;
use std::sync::Arc;

use groups::{Group, GroupKey, groups};
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::agent::draw_traffic_below;
use super::event;
use super::evidence::{self, Evidence};
use super::view::{Focus, Intent, View, count_note, draw_no_rows};
use crate::console::actions::{Action, Scope, Tab, key_for};
use crate::console::evidence::events_of;
use crate::console::filter::Filter;
use crate::console::names::ShortNames;
use crate::console::scene::Scene;
use crate::console::theme::Theme;
use crate::console::widgets::text::{elide, ink, line, plain, wrap};
use crate::console::widgets::{Canvas, Cursor, Rank, Scroll, Sort, split_detail, split_top};
use crate::model::text::grouped;
use crate::model::{Finding, Text};
use crate::session::Landmark;

const CONVERSATION_WIDTH: usize = 16;

/// The overview's panel.
pub fn draw_summary(canvas: &mut Canvas, area: Rect, scene: &Scene) {
    let (theme, total) = (canvas.theme, scene.board.findings.total());
    let inner = canvas.panel(area, "Findings", &grouped(total));
    if total == 0 {
        return canvas.empty(inner, "No findings", &next_step(scene));
    }
    let groups = groups(scene, &Filter::default());
    let (names, room) = (ShortNames::of(scene.board), usize::from(inner.height));
    let lines = groups.iter().flat_map(|group| {
        if 2 * groups.len() <= room {
            return vec![
                group.heading(theme, scene, &names, inner.width),
                summary(theme, scene, group.latest()),
            ];
        }
        let mut title = group.title(theme);
        title.push_span(plain(format!("  {}", group.latest().summary)));
        vec![title]
    });
    canvas.lines(inner, lines);
    if groups.len() > room {
        let key = ink(theme.key(), key_for(Action::Show(Tab::Findings)));
        let more = format!(" shows {} more", groups.len() - room);
        canvas.footnote(area, line([key, ink(theme.muted, more)]));
    }
}

fn summary(theme: &Theme, scene: &Scene, finding: &Finding) -> Line<'static> {
    line([ink(theme.muted, format!("  {} ", scene.clock(finding.raised))), plain(&finding.summary)])
}

/// One finding of a group that is unfolded.
fn member(theme: &Theme, scene: &Scene, finding: &Finding) -> Line<'static> {
    let mut text = summary(theme, scene, finding);
    if let Some(name) = &finding.conversation {
        let name = elide(name, CONVERSATION_WIDTH);
        text.spans.insert(1, ink(theme.muted, format!("{name:<CONVERSATION_WIDTH$} ")));
    }
    text
}

fn next_step(scene: &Scene) -> String {
    let present = &scene.snapshot.present;
    if !scene.powers.live {
        let jump = Action::Jump(Landmark::Finding, true);
        format!("{} jumps to the next finding, if there is one.", key_for(jump))
    } else if present.faults.live(present.now).next().is_some() {
        "A fault is live. Whatever it breaks will show here.".to_owned()
    } else if scene.powers.arming {
        format!("Press 1 to arm a preset fault, or {} to make your own.", key_for(Action::NewFault))
    } else {
        "Loops, duplicates, token spikes and the like will show here.".to_owned()
    }
}

#[derive(PartialEq)]
enum Row {
    /// Selecting a heading selects the group's first finding.
    Heading(GroupKey),
    Member(u64),
}

#[derive(Default)]
pub struct Findings {
    cursor: Cursor<Row>,
    selected: Option<Arc<Finding>>,
    unfolded: HashSet<GroupKey>,
    filter: Filter,
    sort: Sort,
    detail: Scroll,
}

impl Findings {
    /// Each row, with the index of its group and the index of its finding within that group.
    fn rows(&self, groups: &[Group]) -> Vec<(Row, (usize, usize))> {
        let mut rows = Vec::new();
        for (index, group) in groups.iter().enumerate() {
            let key = GroupKey::of(group.first());
            let shown = if self.unfolded.contains(&key) { &group.findings[..] } else { &[] };
            rows.push((Row::Heading(key), (index, 0)));
            let members = shown.iter().enumerate();
            rows.extend(members.map(|(place, it)| (Row::Member(it.number), (index, place))));
        }
        rows
    }

    fn sorted_groups<'a>(&mut self, scene: &Scene<'a>) -> Vec<Group<'a>> {
        let mut groups = groups(scene, &self.filter);
        self.sort.apply(&mut groups, ["count", "waste", "latest", "kind"], |group| {
            [
                Rank::size(group.findings.len() as f64),
                Rank::size(group.wasted_tokens() as f64),
                Rank::size(group.latest().number as f64),
                Rank::name(group.first().kind.name()),
            ]
        });
        groups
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
                ink(theme.warning, "These detectors cannot run, because the events lack:").into(),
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
        let lines = evidence::account(canvas.theme, finding, scene, area.width.saturating_sub(4));
        let needed = (lines.len().min(999) + events.len().min(12) + 4) as u16;
        let (area, below) =
            split_top(area, if area.height < needed + 8 { area.height } else { needed });
        let first = events.get(evidence::starting_point(finding, &events, scene));
        event::draw_detail(canvas, below, scene, first, &mut self.detail);
        let inner = canvas.panel(area, finding.kind.name(), &evidence::note(finding, scene));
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
        let (theme, groups) = (canvas.theme, self.sorted_groups(scene));
        let (rows, places): (Vec<_>, Vec<_>) = self.rows(&groups).into_iter().unzip();
        self.cursor.set_rows_from_top(rows);
        let finding_at = |(group, place): (usize, usize)| groups[group].findings[place];
        self.selected = places.get(self.cursor.index()).map(|at| Arc::clone(finding_at(*at)));
        let Some(selected) = &self.selected else { return self.draw_nothing(canvas, area, scene) };

        let wanted = places.len() + groups.len() + 2;
        let spare = area.height.saturating_sub(wanted.min(999) as u16);
        let (list, detail) = split_detail(area, spare.max(9));
        let agent = selected.agents.first().map(Text::as_str);
        let list = draw_traffic_below(canvas, list, wanted, scene, agent);
        let count = groups.iter().map(|group| group.findings.len()).sum();
        let inner =
            canvas.panel(list, "Findings", &self.sort.noted(count_note(count, &self.filter)));
        let names = ShortNames::of(scene.board);
        self.cursor.paragraphs(canvas, inner, |index| {
            let (group, finding) = (places[index].0, finding_at(places[index]));
            let is_in_group = |row: Option<&(usize, usize)>| row.is_some_and(|it| it.0 == group);
            if is_in_group(places[..index].last()) {
                return vec![member(theme, scene, finding)];
            }
            let mut lines = vec![groups[group].heading(theme, scene, &names, inner.width)];
            let is_folded = !is_in_group(places.get(index + 1));
            lines.extend(is_folded.then(|| summary(theme, scene, finding)));
            lines
        });
        self.draw_detail(canvas, detail, scene);
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Intent> {
        self.cursor.act_sorted(action, &mut self.sort);
        self.detail.act_beside_list(action);
        let finding = self.selected.as_ref()?;
        match action {
            Action::Toggle => {
                let key = GroupKey::of(finding);
                if !self.unfolded.remove(&key) {
                    self.unfolded.insert(key.clone());
                }
                self.cursor.move_to(&Row::Heading(key));
                None
            }
            Action::Open => Some(Intent::open(Evidence::new(finding, scene))),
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
