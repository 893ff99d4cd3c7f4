//! The bottom rows: the scrub bar, the presets and the hints.

use std::time::Duration;

use ratatui::layout::Rect;

use crate::console::actions::{Action, Scope, bindings, key_in};
use crate::console::scene::Scene;
use crate::console::theme::badge;
use crate::console::widgets::text::{BOLD, ink, line, plain};
use crate::console::widgets::{Canvas, split_left};
use crate::console::{presets, views};
use crate::model::Preset;
use crate::model::text::shorten;
use crate::session::Landmark;

/// Returns the column that `share` reaches.
pub(super) fn draw_progress(canvas: &mut Canvas, bar: Rect, share: f64) -> u16 {
    let reached = (share * f64::from(bar.width.saturating_sub(1))).round() as u16;
    for column in 0..bar.width {
        let (glyph, style) = if column <= reached {
            ('━', canvas.theme.accent)
        } else {
            ('─', canvas.theme.border)
        };
        canvas.put(bar, column, 0, glyph, style);
    }
    reached
}

pub(super) fn draw_scrub_bar(canvas: &mut Canvas, row: Rect, scene: &Scene) {
    let (theme, transport) = (canvas.theme, &scene.snapshot.transport);
    let state = if transport.paused { "‖" } else { "►" };
    let speed = match transport.speed {
        _ if transport.is_live => String::new(),
        f64::INFINITY => "max".to_owned(),
        speed => format!("{speed}×"),
    };
    let has_days = transport.end.since(transport.start) > Duration::from_secs(12 * 3600);
    let now = scene.format_time(scene.board.now, if has_days { "%b %-d %T" } else { "%T%.3f" });
    let end = scene.format_time(transport.end, if has_days { "%b %-d" } else { "%T" });
    let row = canvas.button(row, ink(theme.key(), format!(" {state} {speed:<5} ")), Action::Pause);
    let row = canvas.text(row, ink(BOLD, format!("{now} ")));
    let bar = canvas.text_right(row, ink(theme.muted, format!(" {end} ")));
    let head = draw_progress(canvas, bar, transport.fraction);
    let last = f64::from(bar.width.saturating_sub(1).max(1));
    // Findings can fill the whole bar, so their marks are spaced out, and the rarer marks are drawn
    // over them.
    for (landmark, glyph, style) in [
        (Landmark::Finding, '▲', theme.finding),
        (Landmark::Fault, '◆', theme.fault),
        (Landmark::Bookmark, '⚑', theme.good),
    ] {
        let mut free_from = 0;
        for (place, _) in transport.marks.iter().filter(|(_, kind)| *kind == landmark) {
            let column = (place * last).round() as u16;
            if column >= free_from || landmark != Landmark::Finding {
                canvas.put(bar, column, 0, glyph, style);
                free_from = column + 3;
            }
        }
    }
    canvas.put(bar, head, 0, '█', theme.page);
    canvas.spots.extend(
        (0..).zip(bar.columns()).map(|(n, cell)| (cell, Action::Scrub(f64::from(n) / last))),
    );
}

pub(super) fn draw_presets(canvas: &mut Canvas, mut row: Rect, scene: &Scene, aimed: bool) {
    let theme = canvas.theme;
    let label = |number: usize, preset: &Preset| {
        let name = shorten(&preset.name, 20);
        match scene.armed_as(&preset.fault) {
            Some(_) => line([plain(" "), ink(badge(theme.fault), format!("{number}◆{name}"))]),
            None => line([ink(theme.fault.patch(BOLD), format!(" {number} ")), plain(name)]),
        }
    };
    // A preset that would be refused is not offered, and the others keep their numbers.
    let numbered = (1..=presets::ON_KEYS).zip(scene.presets);
    let offered = numbered.filter(|(_, preset)| scene.refusal_of(&preset.fault).is_none());
    let labels: Vec<_> =
        offered.map(|(number, preset)| (number - 1, label(number, preset))).collect();
    let title = match scene.presets.first().filter(|_| aimed) {
        Some(first) => format!(" Break {}:", shorten(views::target_of(&first.fault), 18)),
        None => " Break it:".to_owned(),
    };
    let title = ink(theme.muted, title);
    let needed = title.width() + labels.iter().map(|(_, label)| label.width()).sum::<usize>();
    let gap = u16::from(needed + labels.len() <= usize::from(row.width));
    if aimed || needed <= usize::from(row.width) {
        row = canvas.text(row, title);
    }
    if labels.is_empty() {
        canvas.text(row, ink(theme.muted, " the interceptors would refuse every preset"));
    }
    for (index, label) in labels {
        row = split_left(canvas.button(row, label, Action::Preset(index)), gap).1;
    }
}

/// `is_home` hides the hint for Esc, because the first screen has nothing to go back to.
pub(super) fn draw_hints(
    canvas: &mut Canvas,
    mut row: Rect,
    scope: Scope,
    scene: &Scene,
    is_home: bool,
) {
    let theme = canvas.theme;
    let hint = |key: &str, label: &str| {
        line([ink(theme.key(), format!(" {key} ")), ink(theme.muted, format!("{label} "))])
    };
    let (present, transport) = (&scene.snapshot.present, &scene.snapshot.transport);
    let can_stop = scene.powers.stopping && present.faults.live(present.now).next().is_some();
    let pinned = [(Action::Quit, "quit"), (Action::Help, "help")];
    let pinned = pinned.into_iter().filter(|_| !scope.is_modal());
    for (action, label) in pinned.chain(can_stop.then_some((Action::DisarmAll, "stop all"))) {
        let rest = canvas.text_right(row, hint(key_in(scope, action), label));
        canvas.spots.push((split_left(row, rest.width).1, action));
        row = rest;
    }

    let travelling = transport.paused || !transport.is_live;
    let usable = bindings(scope).filter(|binding| binding.is_allowed(scene.powers));
    let shown = usable.filter(|binding| match binding.scope {
        _ if binding.hint.is_empty() || (is_home && binding.action == Action::Back) => false,
        own if own == scope => true,
        Scope::Time if !scope.is_modal() => travelling || binding.action == Action::Pause,
        _ => !scope.is_modal(),
    });
    let mut shown: Vec<_> = shown.collect();
    if travelling && let Some((_, rest)) = shown.split_first_mut() {
        // The view's first key stays first. The keys that play and jump to a finding come next.
        rest.sort_by_key(|binding| match binding.action {
            Action::Pause | Action::Jump(Landmark::Finding, _) => 0,
            _ if binding.scope == scope => 1,
            _ => 2 + u8::from(binding.scope != Scope::Time),
        });
    }
    for binding in shown {
        let label = match binding.action {
            Action::Pause if transport.paused && transport.is_live => "back to live",
            Action::Pause if transport.paused => "play",
            Action::Faster(_) | Action::Jump(_, true) if transport.is_live => continue,
            Action::Jump(_, false) if !transport.is_live => continue,
            Action::Record if scene.snapshot.recording.is_some() => "stop recording",
            _ => binding.hint,
        };
        let text = hint(binding.key(), label);
        if text.width() <= usize::from(row.width) {
            row = canvas.button(row, text, binding.action);
        }
    }
}
