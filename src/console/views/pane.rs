//! An extra tab, which a command such as `run` or `wrap` fills with its own lines.

use std::collections::VecDeque;
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::style::Style;
use tokio::sync::{Notify, watch};

use super::view::{Intent, View, count_note};
use crate::console::actions::{Action, Scope, key_for};
use crate::console::filter::Filter;
use crate::console::scene::Scene;
use crate::console::theme::Theme;
use crate::console::widgets::text::{BOLD, ink, line, wrap};
use crate::console::widgets::{Canvas, Scroll};
use crate::model::text::{printable, shorten};

const MAX_LINES: usize = 1000;
const MAX_LINE_CHARS: usize = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mood {
    #[default]
    Plain,
    Heading,
    Muted,
    Good,
    Warning,
    Bad,
}

impl Mood {
    pub(in crate::console) fn style(self, theme: &Theme) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Heading => BOLD,
            Self::Muted => theme.muted,
            Self::Good => theme.good,
            Self::Warning => theme.warning,
            Self::Bad => theme.fault,
        }
    }
}

/// The content of the tab. Put the receiver of a `watch` channel in the console's options, and each
/// change is drawn. The console escapes control characters in the text.
#[derive(Clone, Debug, Default)]
pub struct Pane {
    /// One word, for its tab.
    pub title: &'static str,
    /// A few words, shown in the header of every view.
    pub status: (Mood, String),
    pub lines: VecDeque<(Mood, String)>,
    /// A log is scrolled to its end. Any other pane is shown from its start, and the console opens
    /// on it.
    pub is_log: bool,
    /// Notified when the user asks to run the command again.
    pub rerun: Option<Arc<Notify>>,
}

impl Pane {
    /// Adds a line, and drops the oldest if there are too many.
    pub fn push(&mut self, mood: Mood, text: impl AsRef<str>) {
        self.lines.drain(..self.lines.len().saturating_sub(MAX_LINES - 1));
        self.lines.push_back((mood, shorten(text.as_ref(), MAX_LINE_CHARS).into_owned()));
    }
}

pub struct PaneView {
    pane: watch::Receiver<Pane>,
    /// A copy of a log's lines, taken when the user began to scroll.
    held: Option<VecDeque<(Mood, String)>>,
    scroll: Scroll,
    filter: Filter,
}

impl PaneView {
    pub fn new(pane: watch::Receiver<Pane>) -> Self {
        Self { pane, held: None, scroll: Scroll::default(), filter: Filter::default() }
    }

    fn admitted<'a>(&'a self, pane: &'a Pane) -> Vec<&'a (Mood, String)> {
        let lines = self.held.as_ref().unwrap_or(&pane.lines);
        lines.iter().filter(|(_, text)| self.filter.admits(&[text])).collect()
    }
}

impl View for PaneView {
    fn scope(&self) -> Scope {
        Scope::Pane
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, _scene: &Scene) {
        let (theme, pane) = (canvas.theme, self.pane.borrow());
        let admitted = self.admitted(&pane);
        let note =
            if pane.is_log { count_note(admitted.len(), &self.filter) } else { String::new() };
        let inner = canvas.panel(area, pane.title, &note);
        if admitted.is_empty() && self.filter.text.is_empty() {
            return canvas.empty(inner, "Nothing yet", &pane.status.1);
        }
        let lines = admitted
            .iter()
            .flat_map(|(mood, text)| wrap(ink(mood.style(theme), text), inner.width, 2))
            .collect();
        if pane.is_log && self.held.is_none() {
            self.scroll.act(Action::Last);
        } else if pane.is_log {
            let how = ink(theme.muted, format!(" {} follows", key_for(Action::Last)));
            canvas.footnote(area, line([ink(theme.warning, "‖ held"), how]));
        }
        self.scroll.draw(canvas, inner, lines);
    }

    fn act(&mut self, action: Action, _scene: &Scene) -> Option<Intent> {
        let pane = self.pane.borrow();
        if action == Action::Copy {
            let lines: Vec<_> =
                self.admitted(&pane).iter().map(|line| printable(&line.1)).collect();
            return Some(Intent::Copy(lines.join("\n")));
        }
        if let (Action::Open, Some(rerun)) = (action, &pane.rerun) {
            rerun.notify_one();
            self.held = None;
        }
        let was_following = pane.is_log && self.held.is_none();
        if self.scroll.act(action) && was_following {
            self.held = Some(pane.lines.clone());
        }
        if action == Action::Last {
            self.held = None;
        }
        None
    }

    fn filter(&mut self) -> Option<&mut Filter> {
        Some(&mut self.filter)
    }
}
