//! A conversation as a sequence diagram, with the chain of causes of the selected event.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexSet;
use ratatui::layout::Rect;

use crate::console::names::ShortNames;
use crate::console::said::gist;
use crate::console::scene::Scene;
use crate::console::views::event;
use crate::console::widgets::text::{BOLD, elide, ink, line, plain};
use crate::console::widgets::{Canvas, Cursor, row_of, split_left, split_top};
use crate::model::time::brief;
use crate::model::{Event, Text};

const GUTTER: u16 = 10;
const MIN_SPACING: u16 = 10;
const MAX_SPACING: u16 = 28;

/// The indices in `events` of the selected event and its ancestors.
pub fn chain(events: &[Arc<Event>], selected: usize) -> HashSet<usize> {
    let places = events.iter().enumerate().rev();
    let by_id: HashMap<_, _> =
        places.filter_map(|(index, event)| Some((event.id.as_ref()?, index))).collect();
    let (mut chain, mut next) = (HashSet::new(), Some(selected));
    while let Some(index) = next.filter(|index| chain.insert(*index)) {
        next = events.get(index).and_then(|event| by_id.get(event.parent_id.as_ref()?).copied());
    }
    chain
}

pub fn draw(
    canvas: &mut Canvas,
    area: Rect,
    scene: &Scene,
    events: &[Arc<Event>],
    cursor: &mut Cursor<u64>,
) {
    let (theme, chain) = (canvas.theme, chain(events, cursor.index()));
    let short = ShortNames::of(scene.board);
    let Some(selected) = events.get(cursor.index()) else { return };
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
        canvas.text(
            split_left(cell, spacing - 1).0,
            ink(BOLD, elide(short.agent(name), usize::from(spacing - 1))),
        );
    }
    let lifelines = || (0..in_sight.min(names.len()) as u16).map(|index| GUTTER + index * spacing);
    for row in 0..list.height {
        lifelines().for_each(|x| canvas.put(list, x, row, '│', theme.border));
    }
    cursor.list(canvas, list, |canvas, index, row| {
        let (event, in_chain) = (&events[index], chain.contains(&index));
        let (gutter, lanes) = split_left(row, GUTTER);
        let since = format!("+{:<7}", brief(event.seen.since(events[0].seen)));
        canvas.text(gutter, line([ink(theme.muted, since), event::hit_mark(theme, scene, event)]));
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
        let (_, label) = split_left(split_left(lanes, end.max(0) as u16).0, start.max(0) as u16);
        let mut text = line([plain(" "), event::kind(theme, &short, event), plain(" ")]);
        if usize::from(label.width) < text.width() {
            let kind = event::kind(theme, &short, event);
            text = ink(kind.style, elide(&kind.content, label.width.into())).into();
        }
        let margin =
            if to.is_some() { label.width.saturating_sub(text.width() as u16) / 2 } else { 0 };
        let after = canvas.text(split_left(label, margin).1, text);
        let taken =
            (names.len() as u16 - 1).saturating_mul(spacing).saturating_add(spacing.min(14));
        let (_, beside) = split_left(lanes, taken.max(after.x.saturating_sub(lanes.x)));
        if beside.width > 12 {
            canvas.text(row_of(beside, 0), ink(theme.muted, gist(event)));
        }
    });
}
