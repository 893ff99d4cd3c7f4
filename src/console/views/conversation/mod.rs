//! One conversation, as a transcript or as a sequence diagram.

mod diagram;
mod gathered;
mod transcript;

use std::sync::Arc;
use std::time::Duration;

use gathered::Gathered;
use ratatui::layout::Rect;
use ratatui::text::Line;
use transcript::Transcript;

use super::event;
use super::page::Page;
use super::view::{Focus, Intent, View};
use crate::console::actions::{Action, Scope, key_for};
use crate::console::evidence::body_line;
use crate::console::format::spend;
use crate::console::scene::Scene;
use crate::console::theme::Theme;
use crate::console::widgets::text::{elide, ink, line};
use crate::console::widgets::{Canvas, Cursor, Scroll, split_detail};
use crate::model::text::{counted, grouped};
use crate::model::{Event, Text};
use crate::session::Request;

const MAX_NAME_WIDTH: usize = 20;
/// Going back in time to a conversation lands this long after the event that it was opened from.
const LOOK_AHEAD: Duration = Duration::from_secs(10);

/// Handles the keys that act on the selected event. Every list of events shares it.
pub fn act_on_event(event: &Arc<Event>, action: Action) -> Option<Intent> {
    match action {
        Action::Open => Some(Intent::open(Page::new(event, act_on_event))),
        Action::Conversation => Some(Intent::open(Conversation::around(event, &[]))),
        Action::Copy => Some(Intent::Copy(body_line(event))),
        _ => None,
    }
}

#[derive(Default)]
pub struct Conversation {
    gathered: Gathered,
    shows_diagram: bool,
    cursor: Cursor<u64>,
    detail: Scroll,
}

impl Conversation {
    /// `known` lists events that may belong to the conversation and that the board may have
    /// evicted.
    pub fn around(seed: &Arc<Event>, known: &[Arc<Event>]) -> Self {
        let (gathered, cursor) = (Gathered::around(seed, known), Cursor::on(seed.arrival));
        Self { gathered, cursor, ..Self::default() }
    }

    /// Opens the conversation on its first event. `total` is its number of events.
    pub fn named(name: &Text, total: u64) -> Self {
        Self { gathered: Gathered::named(name, total), ..Self::default() }
    }

    pub fn name(&self) -> Option<&Text> {
        self.gathered.name.as_ref()
    }

    fn update(&mut self, scene: &Scene) {
        if self.gathered.update(scene) {
            let keys = self.gathered.events.iter().map(|event| event.arrival);
            if self.gathered.has_seed() {
                self.cursor.set_rows(keys);
            } else {
                self.cursor.set_rows_from_top(keys);
            }
        }
    }

    fn selected(&self) -> Option<&Arc<Event>> {
        self.gathered.events.get(self.cursor.index())
    }

    /// Draws the diagram inside another view. A click on it opens the conversation.
    pub fn draw_as_picture(mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        self.update(scene);
        self.shows_diagram = true;
        self.draw_panel(canvas, area, scene);
        canvas.footnote(area, self.footnote(canvas.theme, scene));
        canvas.spots.push((area, Action::Conversation));
    }

    /// Draws the start of the transcript inside another view. A click on it opens the conversation.
    pub fn draw_preview(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        self.update(scene);
        let (inner, scene) = (canvas.panel(area, "Conversation", &self.note()), scene.at_end());
        let transcript = Transcript::new(canvas.theme, &scene, &self.gathered, inner.width);
        let lines = (0..self.gathered.events.len()).flat_map(|index| transcript.entry(index));
        canvas.lines(inner, lines);
        canvas.spots.push((area, Action::Open));
    }

    fn note(&self) -> String {
        let events = &self.gathered.events;
        let name = self.name().map_or("by parent_id", Text::as_str);
        let mut parts = vec![elide(name, MAX_NAME_WIDTH).into_owned()];
        parts.push(match self.gathered.total.filter(|total| *total > events.len() as u64) {
            Some(total) => {
                format!("{} of {}", grouped(events.len() as u64), counted(total, "event"))
            }
            None => counted(events.len() as u64, "event"),
        });
        let tokens = events.iter().fold(0_u64, |sum, event| sum.saturating_add(event.tokens()));
        let cost = events.iter().filter_map(|event| event.cost).sum();
        parts.extend((tokens > 0).then(|| spend(tokens, cost)));
        parts.join(", ")
    }

    fn footnote(&self, theme: &Theme, scene: &Scene) -> Line<'static> {
        let has_chain = || diagram::chain(&self.gathered.events, self.cursor.index()).len() > 1;
        if self.gathered.is_partly_forgotten(scene.board) {
            let key = key_for(Action::Revisit);
            ink(theme.warning, format!("the rest is no longer in memory; {key} goes back to it"))
                .into()
        } else if self.shows_diagram && has_chain() {
            line([ink(theme.accent, "●━►"), ink(theme.muted, " led to the selected event")])
        } else {
            Line::default()
        }
    }

    fn draw_panel(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let (inner, scene) = (canvas.panel(area, "Conversation", &self.note()), scene.at_end());
        if self.gathered.events.is_empty() && self.gathered.is_loading() {
            canvas.empty(inner, "Reading its events…", "");
        } else if self.gathered.events.is_empty() {
            canvas.empty(
                inner,
                "Its events are no longer in memory",
                "A recording would have them.",
            );
        } else if self.shows_diagram {
            diagram::draw(canvas, inner, &scene, &self.gathered.events, &mut self.cursor);
        } else {
            let transcript = Transcript::new(canvas.theme, &scene, &self.gathered, inner.width);
            self.cursor.paragraphs(canvas, inner, |index| transcript.entry(index));
        }
    }
}

impl View for Conversation {
    fn scope(&self) -> Scope {
        Scope::Conversation
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        self.update(scene);
        let has_detail = self.shows_diagram && area.height >= 30;
        let (list, detail) =
            if has_detail { split_detail(area, area.height / 3) } else { (area, Rect::ZERO) };
        self.draw_panel(canvas, list, scene);
        let (theme, other) =
            (canvas.theme, if self.shows_diagram { "transcript" } else { "diagram" });
        let mut footnote = self.footnote(theme, scene);
        footnote.extend((footnote.width() > 0).then(|| ink(theme.muted, "  ")));
        footnote.push_span(ink(theme.key(), key_for(Action::Toggle)));
        footnote.push_span(ink(theme.muted, format!(" {other}")));
        canvas.footnote(list, footnote);
        if has_detail {
            let selected = self.gathered.events.get(self.cursor.index());
            event::draw_detail(canvas, detail, &scene.at_end(), selected, &mut self.detail);
        }
    }

    fn act(&mut self, action: Action, _scene: &Scene) -> Option<Intent> {
        self.cursor.act(action);
        self.detail.act_beside_list(action);
        self.shows_diagram ^= action == Action::Toggle;
        match action {
            Action::Revisit => Some(Intent::Revisit(self.gathered.time()? + LOOK_AHEAD)),
            Action::Copy => {
                let lines: Vec<_> = self.gathered.events.iter().map(|it| body_line(it)).collect();
                Some(Intent::Copy(lines.join("\n")))
            }
            _ => act_on_event(self.selected()?, action),
        }
    }

    fn focus(&self, _scene: &Scene) -> Focus {
        self.selected().map(|event| Focus::on_event(event)).unwrap_or_default()
    }

    fn take_lookup(&mut self, _scene: &Scene) -> Option<Request> {
        self.gathered.take_lookup()
    }

    fn handle_time_travel(&mut self) {
        self.gathered.handle_time_travel();
    }
}
