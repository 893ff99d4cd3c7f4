//! The live tail.

use std::sync::Arc;

use ratatui::layout::Rect;

use super::conversation::act_on_event;
use super::event::{self, Rows};
use super::view::{Focus, Intent, View, count_note, draw_no_rows};
use crate::console::actions::{Action, Scope, key_for};
use crate::console::filter::Filter;
use crate::console::scene::Scene;
use crate::console::widgets::text::{ink, line};
use crate::console::widgets::{Canvas, Cursor, Scroll, split_detail};
use crate::model::{Event, Text};
use crate::observe::board::{Stage, edges_of};

/// A list that follows the newest event until the user moves the cursor, which freezes it.
#[derive(Default)]
pub struct Tail {
    pub filter: Filter,
    /// What its events have in common, for the title.
    subject: Option<String>,
    /// The board's events at the moment when the list was frozen. The filter selects from these.
    held: Option<Vec<Arc<Event>>>,
    rows: Vec<Arc<Event>>,
    /// The filter and the board's count of events that `rows` was made for.
    made_for: Option<(String, u64)>,
    cursor: Cursor<u64>,
}

impl Tail {
    pub fn selected(&self) -> Option<&Arc<Event>> {
        self.rows.get(self.cursor.index())
    }

    /// Returns `None` while the list is following, because the row under the cursor keeps changing.
    pub fn focus(&self) -> Option<Focus> {
        self.selected().filter(|_| self.held.is_some()).map(|event| Focus::on_event(event))
    }

    pub fn follow(&mut self) {
        (self.held, self.made_for) = (None, None);
    }

    pub fn draw(
        &mut self,
        canvas: &mut Canvas,
        area: Rect,
        scene: &Scene,
        belongs: impl Fn(&Event) -> bool,
    ) {
        let wanted = Some((
            self.filter.text.clone(),
            if self.held.is_some() { 0 } else { scene.board.events },
        ));
        if self.made_for != wanted {
            let admitted = |event: &&Arc<Event>| belongs(event) && self.filter.admits_event(event);
            self.rows = match &self.held {
                Some(held) => held.iter().filter(admitted).cloned().collect(),
                None => scene.board.recent.iter().filter(admitted).cloned().collect(),
            };
            self.cursor.set_rows(self.rows.iter().map(|event| event.arrival));
            self.made_for = wanted;
        }
        let theme = canvas.theme;
        let mut note = count_note(self.rows.len(), &self.filter);
        note.extend(self.subject.iter().flat_map(|subject| ["  ", subject]));
        let inner = canvas.panel(area, "Events", &note);
        if self.held.is_some() {
            let how = ink(theme.muted, format!(" {} follows", key_for(Action::Last)));
            canvas.footnote(area, line([ink(theme.warning, "‖ held"), how]));
        } else {
            self.cursor.act(Action::Last);
        }
        if self.rows.is_empty() && self.filter.text.is_empty() && scene.board.events > 0 {
            return canvas.empty(
                inner,
                "None among the latest events",
                "Go back in time to see earlier ones.",
            );
        } else if self.rows.is_empty() {
            return draw_no_rows(canvas, inner, scene, &self.filter);
        }
        let rows = Rows::new(scene, inner.width);
        let list = rows.heading(canvas, inner);
        self.cursor.list(canvas, list, |canvas, index, row| {
            rows.draw(canvas, row, scene, &self.rows[index]);
        });
    }

    pub fn act(&mut self, action: Action, scene: &Scene) -> Option<Intent> {
        if action == Action::Last {
            self.follow();
        } else if self.cursor.act(action) || matches!(action, Action::ScrollDetail(_)) {
            self.held.get_or_insert_with(|| scene.board.recent.iter().cloned().collect());
        }
        act_on_event(self.selected()?, action)
    }
}

#[derive(Default)]
pub struct Events {
    tail: Tail,
    detail: Scroll,
    /// If set, only events from the first agent to the second are listed.
    edge: Option<(Text, Text)>,
    /// If set, only the events of this step of the workflow are listed.
    step: Option<Text>,
}

impl Events {
    pub fn on_edge(from: &Text, to: &Text) -> Self {
        let tail = Tail { subject: Some(format!("{from} → {to}")), ..Tail::default() };
        Self { tail, edge: Some((from.clone(), to.clone())), ..Self::default() }
    }

    pub fn of_step(name: &Text) -> Self {
        let tail = Tail { subject: Some(name.to_string()), ..Tail::default() };
        Self { tail, step: Some(name.clone()), ..Self::default() }
    }
}

impl View for Events {
    fn scope(&self) -> Scope {
        Scope::Events
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let (list, detail) = split_detail(area, area.height * 2 / 5);
        let on_edge = |event: &Event| {
            self.edge
                .as_ref()
                .is_none_or(|(from, to)| edges_of(event).any(|edge| edge == (from, to)))
        };
        let in_step =
            |event: &Event| self.step.as_ref().is_none_or(|it| *it == Stage::name_of(event));
        self.tail.draw(canvas, list, scene, |event| on_edge(event) && in_step(event));
        event::draw_detail(canvas, detail, scene, self.tail.selected(), &mut self.detail);
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Intent> {
        self.detail.act_beside_list(action);
        self.tail.act(action, scene)
    }

    fn focus(&self, _scene: &Scene) -> Focus {
        self.tail.focus().unwrap_or_default()
    }

    fn filter(&mut self) -> Option<&mut Filter> {
        Some(&mut self.tail.filter)
    }

    fn handle_time_travel(&mut self) {
        self.tail.follow();
    }
}
