//! One finding with the events that show it.

use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::conversation::{Conversation, act_on_event};
use super::event::{self, Rows};
use super::view::{Focus, Intent, View};
use crate::console::actions::{Action, Scope, key_for};
use crate::console::evidence::{events_of, markdown};
use crate::console::format::spend;
use crate::console::scene::Scene;
use crate::console::theme::Theme;
use crate::console::widgets::text::{BOLD, ink, labelled, line, plain, wrap};
use crate::console::widgets::{Canvas, Cursor, Scroll, split_detail, split_top};
use crate::model::text::counted;
use crate::model::{Event, Finding};

pub fn note(finding: &Finding, scene: &Scene) -> String {
    let again = match finding.occurrences {
        ..=1 => String::new(),
        count => format!(", seen {}", counted(count, "time")),
    };
    format!("#{} at {}{again}", finding.number, scene.clock(finding.raised))
}

/// What happened, what it cost, why, and what to do about it.
pub fn account(theme: &Theme, finding: &Finding, scene: &Scene, width: u16) -> Vec<Line<'static>> {
    let mut lines = wrap(ink(BOLD, &finding.summary), width, 0);
    let mut fact = |label, value| lines.extend(labelled(ink(theme.muted, label), value, width));
    match finding.fault.as_ref().and_then(|id| scene.board.faults.get(id)) {
        Some(record) => {
            let fault = ink(theme.fault, format!("◆ {}", record.arm.fault.arguments()));
            fact("Cause", line([plain("probably "), fault]));
        }
        None => fact("Cause", plain("no armed fault explains it").into()),
    }
    if finding.wasted_tokens > 0 {
        fact("Wasted", plain(spend(finding.wasted_tokens, finding.wasted_cost)).into());
    }
    fact("Remedy", plain(finding.kind.remedy()).into());
    lines
}

/// The index of the first event that a fault hit, or else of the first in the finding's own
/// conversation. Evidence may begin with a healthy event from another one, for comparison.
pub fn starting_point(finding: &Finding, events: &[Arc<Event>], scene: &Scene) -> usize {
    let hit = events.iter().position(|event| scene.hit_on(event).is_some());
    let own = || events.iter().position(|event| event.conversation == finding.conversation);
    hit.or_else(own).unwrap_or(0)
}

/// Handles the keys that work on a finding in every view that shows one.
pub fn act_on(finding: &Finding, action: Action, scene: &Scene) -> Option<Intent> {
    match action {
        Action::Copy => Some(Intent::Copy(markdown(finding, scene))),
        Action::Save => {
            let name = format!("finding-{}-{}.md", finding.number, finding.kind);
            Some(Intent::Save { name, text: markdown(finding, scene) })
        }
        Action::Revisit => Some(Intent::Revisit(finding.raised)),
        Action::Conversation => {
            let events = events_of(finding, scene);
            Some(match events.get(starting_point(finding, &events, scene)) {
                Some(first) => Intent::open(Conversation::around(first, &events)),
                None => Intent::Say("Its events are no longer in memory".to_owned()),
            })
        }
        _ => None,
    }
}

pub struct Evidence {
    /// A copy of the finding and its events, because the board may evict them.
    finding: Finding,
    cursor: Cursor<usize>,
    detail: Scroll,
}

impl Evidence {
    pub fn new(finding: &Finding, scene: &Scene) -> Self {
        let exhibits = events_of(finding, scene);
        let mut cursor = Cursor::on(starting_point(finding, &exhibits, scene));
        cursor.set_rows(0..exhibits.len());
        Self { finding: Finding { exhibits, ..finding.clone() }, cursor, detail: Scroll::default() }
    }

    fn selected(&self) -> Option<&Arc<Event>> {
        self.finding.exhibits.get(self.cursor.index())
    }
}

impl View for Evidence {
    fn scope(&self) -> Scope {
        Scope::Evidence
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        if self.finding.exhibits.is_empty() {
            // The events may be in memory again if the user has gone back in time.
            let then = scene.board.findings.get(self.finding.kind, self.finding.number);
            *self = Self::new(then.map_or(&self.finding, Arc::as_ref), scene);
        }
        let (theme, finding) = (canvas.theme, &self.finding);
        let events = &finding.exhibits;
        let mut lines = account(theme, finding, scene, area.width.saturating_sub(4));
        if area.height < 30 {
            lines = wrap(ink(BOLD, &finding.summary), area.width.saturating_sub(4), 0);
        }
        let (upper, rest) = split_top(area, (lines.len() as u16 + 2).min(area.height / 3));
        let inner = canvas.panel(upper, finding.kind.name(), &note(finding, scene));
        canvas.lines(inner, lines);

        let spare = rest.height.saturating_sub(events.len() as u16 + 3);
        let (list, detail) = split_detail(rest, spare.max(rest.height / 2));
        let needed = events.len() as u16 + 3;
        let (list, below) =
            split_top(list, if list.height < needed + 12 { list.height } else { needed });
        if let Some(event) = events.get(self.cursor.index()).filter(|_| !below.is_empty()) {
            Conversation::around(event, events).draw_as_picture(canvas, below, scene);
        }
        let inner = canvas.panel(list, "Evidence", &counted(events.len() as u64, "event"));
        if events.is_empty() {
            let back = key_for(Action::Revisit);
            let next = format!(
                "{back} goes back to their time. They are {}.",
                finding.evidence.join(", ")
            );
            canvas.empty(inner, "Its events are no longer in memory", &next);
        } else {
            let rows = Rows::new(scene, inner.width);
            let inner = rows.heading(canvas, inner);
            self.cursor.list(canvas, inner, |canvas, index, row| {
                rows.draw(canvas, row, scene, &events[index]);
            });
            if events.iter().any(|event| scene.hit_on(event).is_some()) {
                canvas.footnote(
                    list,
                    line([ink(theme.fault, "◆"), ink(theme.muted, " hit by a fault")]),
                );
            }
        }
        event::draw_detail(
            canvas,
            detail,
            scene,
            events.get(self.cursor.index()),
            &mut self.detail,
        );
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Intent> {
        self.cursor.act(action);
        self.detail.act_beside_list(action);
        match (action, self.selected()) {
            (Action::Open, Some(event)) => act_on_event(event, action),
            (Action::Conversation, Some(event)) => {
                Some(Intent::open(Conversation::around(event, &self.finding.exhibits)))
            }
            _ => act_on(&self.finding, action, scene),
        }
    }

    fn focus(&self, _scene: &Scene) -> Focus {
        self.selected().map(|event| Focus::on_event(event)).unwrap_or_default()
    }
}
