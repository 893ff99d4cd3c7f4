//! One conversation as a sequence diagram, with the chain of causes of the selected event.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use ratatui::layout::Rect;

use super::{Focus, Intent, View, event};
use crate::console::actions::{Action, Scope, key_for};
use crate::console::evidence::body_line;
use crate::console::scene::Scene;
use crate::console::widgets::text::{BOLD, ink, line, plain};
use crate::console::widgets::{
    Canvas, Cursor, Scroll, row_of, split_detail, split_left, split_top,
};
use crate::model::text::counted;
use crate::model::time::brief;
use crate::model::{Event, Text, Timestamp};

const GUTTER: u16 = 10;
const MIN_SPACING: u16 = 10;
const MAX_SPACING: u16 = 28;
const MAX_EVENTS: usize = 5000;
const CLOCK_SLACK_MICROS: u64 = 50_000;
/// Going back to a conversation lands this long after the event that it was opened from.
const LOOK_AHEAD: Duration = Duration::from_secs(10);

pub struct Conversation {
    seed: Arc<Event>,
    /// In order of time. They stay here after the board has let them go.
    events: Vec<Arc<Event>>,
    /// The board's count of events when it was last searched.
    searched: Option<u64>,
    cursor: Cursor<u64>,
    detail: Scroll,
}

impl Conversation {
    /// `known` are events that may belong to it and that the board may no longer have.
    pub fn around(seed: &Arc<Event>, known: &[Arc<Event>]) -> Self {
        let same = known.iter().filter(|event| event.conversation == seed.conversation);
        Self {
            seed: Arc::clone(seed),
            events: same.chain([seed]).cloned().collect(),
            searched: None,
            cursor: Cursor::on(seed.arrival),
            detail: Scroll::default(),
        }
    }

    /// Without a conversation's name, it is whatever `parent_id` links to the seed.
    fn gather(&mut self, scene: &Scene) {
        if self.searched.replace(scene.board.events) == Some(scene.board.events) {
            return;
        }
        let recent = &scene.board.recent;
        if self.seed.conversation.is_some() {
            self.events.extend(
                recent.iter().filter(|event| event.conversation == self.seed.conversation).cloned(),
            );
        } else {
            let mut ids: HashSet<&Text> = self.seed.id.iter().chain(&self.seed.parent_id).collect();
            // Backwards finds the ancestors, and then forwards everything that came of them.
            for event in recent.iter().rev().chain(recent) {
                let links = event.id.iter().chain(&event.parent_id);
                if links.clone().any(|id| ids.contains(id)) {
                    ids.extend(links);
                    self.events.push(Arc::clone(event));
                }
            }
        }
        // A sender's own times are finer than the broker's, as long as its clock is about right.
        let is_near = |event: &Event, own: &Timestamp| {
            own.micros().abs_diff(event.seen.micros()) < CLOCK_SLACK_MICROS
        };
        self.events.sort_by_key(|event| {
            (event.ts.filter(|own| is_near(event, own)).unwrap_or(event.seen), event.arrival)
        });
        self.events.dedup_by_key(|event| event.arrival);
        self.events.drain(..self.events.len().saturating_sub(MAX_EVENTS));
        self.cursor.set_rows(self.events.iter().map(|event| event.arrival));
    }

    fn selected(&self) -> Option<&Arc<Event>> {
        self.events.get(self.cursor.index())
    }

    /// The selected event and its ancestors, by their places in the list.
    fn chain(&self) -> HashSet<usize> {
        let places = self.events.iter().enumerate().rev();
        let by_id: HashMap<_, _> =
            places.filter_map(|(index, event)| Some((event.id.as_ref()?, index))).collect();
        let (mut chain, mut next) = (HashSet::new(), Some(self.cursor.index()));
        while let Some(index) = next.filter(|index| chain.insert(*index)) {
            next = self
                .events
                .get(index)
                .and_then(|event| by_id.get(event.parent_id.as_ref()?).copied());
        }
        chain
    }

    /// Inside another view, where a click opens it.
    pub fn draw_as_picture(mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        self.gather(scene);
        self.draw_panel(canvas, area, scene);
        canvas.spots.push((area, Action::Conversation));
    }

    fn draw_panel(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let name = self.seed.conversation.as_deref().unwrap_or("by parent_id");
        let note = format!("{name}, {}", counted(self.events.len() as u64, "event"));
        let (theme, inner) = (canvas.theme, canvas.panel(area, "Conversation", &note));
        if scene.board.recent.front().is_some_and(|oldest| oldest.seen > self.seed.seen) {
            let how = format!(
                "the rest is no longer in memory; {} goes back to it",
                key_for(Action::Revisit)
            );
            canvas.footnote(area, ink(theme.warning, how).into());
        } else if self.chain().len() > 1 {
            canvas.footnote(
                area,
                line([ink(theme.accent, "●━►"), ink(theme.muted, " led to the selected event")]),
            );
        }
        self.draw_diagram(canvas, inner, scene);
    }

    fn draw_diagram(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let (theme, chain) = (canvas.theme, self.chain());
        let events = &self.events;
        let Some(selected) = events.get(self.cursor.index()) else { return };
        let names: IndexSet<&Text> =
            events.iter().flat_map(|event| [&event.agent].into_iter().chain(&event.to)).collect();
        let room = area.width.saturating_sub(GUTTER);
        let spacing = (room / names.len().min(100) as u16).clamp(MIN_SPACING, MAX_SPACING);
        let in_sight = usize::from(room / spacing).max(1);
        let first = (names.get_index_of(&selected.agent).unwrap_or(0) + 2)
            .min(names.len())
            .saturating_sub(in_sight);
        let column = |name: &Text| {
            let index = names.get_index_of(name).unwrap_or(0) as i32 - first as i32;
            (index * i32::from(spacing)).clamp(-1, room.into())
        };

        let (heading, list) = split_top(area, 1);
        for name in names.iter().skip(first).take(in_sight) {
            let (_, cell) = split_left(heading, GUTTER + column(name) as u16);
            canvas.text(split_left(cell, spacing - 1).0, ink(BOLD, name));
        }
        let lifelines =
            || (0..in_sight.min(names.len()) as u16).map(|index| GUTTER + index * spacing);
        for row in 0..list.height {
            lifelines().for_each(|x| canvas.put(list, x, row, '│', theme.border));
        }
        self.cursor.list(canvas, list, |canvas, index, row| {
            let (event, in_chain) = (&events[index], chain.contains(&index));
            let (gutter, lanes) = split_left(row, GUTTER);
            let since = format!("+{:<7}", brief(event.seen.since(events[0].seen)));
            canvas.text(
                gutter,
                line([ink(theme.muted, since), event::hit_mark(theme, scene, event)]),
            );
            let style = if in_chain { theme.accent } else { theme.muted };
            let (from, to) = (column(&event.agent), event.to.as_ref().map(column));
            let mut put = |x: i32, glyph| {
                if let Ok(x) = u16::try_from(x) {
                    canvas.put(lanes, x, 0, glyph, style);
                }
            };
            let (start, end) = match to.filter(|to| *to != from) {
                Some(to) => {
                    (from.min(to) + 1..from.max(to))
                        .for_each(|x| put(x, if in_chain { '━' } else { '─' }));
                    if to > from {
                        put(to - 1, '►');
                    } else {
                        put(to + 1, '◄');
                    }
                    (from.min(to) + 1 + i32::from(to < from), from.max(to) - i32::from(to > from))
                }
                None => (from + 1, room.into()),
            };
            put(from, if in_chain { '●' } else { '○' });
            let (_, label) =
                split_left(split_left(lanes, end.max(0) as u16).0, start.max(0) as u16);
            let mut text = line([plain(" "), event::kind(theme, event), plain(" ")]);
            if usize::from(label.width) < text.width() && to.is_some() {
                text = event::kind(theme, event).into();
            }
            let margin =
                if to.is_some() { label.width.saturating_sub(text.width() as u16) / 2 } else { 0 };
            let after = canvas.text(split_left(label, margin).1, text);
            let taken =
                (names.len() as u16 - 1).saturating_mul(spacing).saturating_add(spacing.min(14));
            let (_, beside) = split_left(lanes, taken.max(after.x.saturating_sub(lanes.x)));
            if beside.width > 12 {
                canvas.text(row_of(beside, 0), ink(theme.muted, event::gist(event)));
            }
        });
    }
}

impl View for Conversation {
    fn scope(&self) -> Scope {
        Scope::Conversation
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        self.gather(scene);
        let (list, detail) = split_detail(area, if area.height < 30 { 0 } else { area.height / 3 });
        self.draw_panel(canvas, list, scene);
        event::draw_detail(
            canvas,
            detail,
            scene,
            self.events.get(self.cursor.index()),
            &mut self.detail,
        );
    }

    fn act(&mut self, action: Action, _scene: &Scene) -> Option<Intent> {
        self.cursor.act(action);
        self.detail.act_beside_list(action);
        if action == Action::Revisit {
            return Some(Intent::Revisit(self.seed.seen + LOOK_AHEAD));
        } else if action == Action::Copy {
            let lines: Vec<_> = self.events.iter().map(|event| body_line(event)).collect();
            return Some(Intent::Copy(lines.join("\n")));
        }
        event::act_on(self.selected()?, action)
    }

    fn focus(&self, _scene: &Scene) -> Focus {
        self.selected().map(|event| Focus::on_event(event)).unwrap_or_default()
    }

    fn handle_time_travel(&mut self) {
        (self.events, self.searched) = (vec![Arc::clone(&self.seed)], None);
    }
}
