//! One event as a page of its own.

use std::sync::Arc;

use ratatui::layout::Rect;

use super::event::draw_detail;
use super::view::{Focus, Intent, View};
use crate::console::actions::{Action, Scope};
use crate::console::scene::Scene;
use crate::console::widgets::{Canvas, Scroll};
use crate::model::Event;

/// Handles the keys that act on an event. The caller supplies it, so that this module does not
/// import the views that the keys open.
type Keys = fn(&Arc<Event>, Action) -> Option<Intent>;

pub struct Page {
    event: Arc<Event>,
    keys: Keys,
    scroll: Scroll,
}

impl Page {
    pub fn new(event: &Arc<Event>, keys: Keys) -> Self {
        Self { event: Arc::clone(event), keys, scroll: Scroll::default() }
    }
}

impl View for Page {
    fn scope(&self) -> Scope {
        Scope::Page
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        draw_detail(canvas, area, &scene.at_end(), Some(&self.event), &mut self.scroll);
    }

    fn act(&mut self, action: Action, _scene: &Scene) -> Option<Intent> {
        self.scroll.act(action);
        (self.keys)(&self.event, action)
    }

    fn focus(&self, _scene: &Scene) -> Focus {
        Focus::on_event(&self.event)
    }
}
