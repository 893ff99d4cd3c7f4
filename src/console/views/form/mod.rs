//! The form that arms any fault of the catalogue. Its fields are the flags of `arm`.

mod preview;
mod suggest;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::view::{EVERY_AGENT, Focus, Intent, View};
use crate::console::actions::{Action, Scope};
use crate::console::scene::Scene;
use crate::console::theme::badge;
use crate::console::widgets::text::{BOLD, Edit, ink, line, plain, tail, wrap};
use crate::console::widgets::{Canvas, Cursor, split_left, split_top};
use crate::model::time::exact;
use crate::model::{Fault, FaultKind, Point, Preset};
use crate::observe::Board;

/// The preview shows the same message for this long, so that the user can read it.
const PREVIEW_TIME: Duration = Duration::from_secs(5);

struct Field {
    name: &'static str,
    help: &'static str,
    /// What leaving it empty means.
    empty: &'static str,
}

const fn field(name: &'static str, help: &'static str, empty: &'static str) -> Field {
    Field { name, help, empty }
}

const FIRST: [Field; 3] = [
    field("kind", "", ""),
    field("agent", "whose interceptor obeys; * and ? match any text", EVERY_AGENT),
    field("on", "where it acts", "wherever it can"),
];
const LAST: [Field; 10] = [
    field("rate", "the share of matches to hit", "100%"),
    field("for", "how long it lasts, at most 24h", "60s"),
    field("topic", "only messages on these topics", "any"),
    field("tool", "only these tools", "any"),
    field("type", "only events of these types", "any"),
    field("where", "only where path=value; join several with &&", "always"),
    field("conversation", "only these conversations", "any"),
    field("nth", "only the Nth match within each conversation, or N-M", "every one"),
    field("times", "it ends after this many hits", "no limit"),
    field("seed", "the same seed hits the same messages", "0"),
];

pub struct Form {
    /// The last valid kind that the `kind` field held.
    kind: FaultKind,
    values: HashMap<&'static str, String>,
    cursor: Cursor<&'static str>,
    /// What the user has typed into the current field. It narrows the suggestions.
    typed: Option<String>,
    previewed: Option<Arc<Board>>,
}

impl Form {
    pub fn new(focus: &Focus) -> Self {
        let kind = focus.kind.unwrap_or(FaultKind::ALL[0]);
        let on = focus.on.map(|point| point.name().into());
        let known =
            [("agent", &focus.agent), ("on", &on), ("topic", &focus.topic), ("tool", &focus.tool)];
        let flags =
            known.into_iter().filter_map(|(name, text)| Some((name, text.as_ref()?.to_string())));
        let mut form = Self::filled(kind.name(), flags);
        form.cursor = Cursor::on(if focus.kind.is_some() { "agent" } else { "kind" });
        form
    }

    pub fn from_preset(preset: &Preset) -> Self {
        let duration =
            (preset.duration != Fault::DEFAULT_DURATION).then(|| ("for", exact(preset.duration)));
        Self::filled(&preset.fault.kind, preset.fault.flags().into_iter().chain(duration))
    }

    fn filled(kind: &str, flags: impl Iterator<Item = (&'static str, String)>) -> Self {
        let mut values = HashMap::from([("kind", kind.to_owned())]);
        for (name, text) in flags {
            values
                .entry(name)
                .and_modify(|first| *first = format!("{first} && {text}"))
                .or_insert(text);
        }
        Self {
            kind: kind.parse().unwrap_or(FaultKind::ALL[0]),
            values,
            cursor: Cursor::on("agent"),
            typed: None,
            previewed: None,
        }
    }

    fn fields(&self) -> Vec<Field> {
        let own = self.kind.settings().iter().map(|setting| field(setting.name, setting.help, ""));
        FIRST.into_iter().chain(own).chain(LAST).collect()
    }

    fn value(&self, name: &str) -> &str {
        self.values.get(name).map_or("", |text| text.trim())
    }

    fn current(&self) -> &'static str {
        self.cursor.key().copied().unwrap_or("kind")
    }

    fn preset(&self) -> Result<Preset, String> {
        let mut flags = Vec::new();
        for Field { name, .. } in self.fields().into_iter().skip(1) {
            let text = self.value(name);
            let parts = if name == "where" {
                text.split("&&").map(str::trim).collect()
            } else {
                vec![text]
            };
            flags
                .extend(parts.into_iter().filter(|part| !part.is_empty()).map(|part| (name, part)));
        }
        Preset::from_flags(self.kind.name(), self.value("kind"), &flags)
    }

    fn suggestions(&self, scene: &Scene) -> Vec<String> {
        let [agent, on, path] = ["agent", "on", "field"].map(|name| self.value(name));
        let chosen = suggest::Chosen { kind: self.kind, agent, on, path };
        let mut all = suggest::values(&chosen, self.current(), &scene.snapshot.present);
        if let Some(typed) = self.typed.as_ref().map(|typed| typed.to_lowercase()) {
            all.retain(|value| value.to_lowercase().contains(&typed));
            all.sort_by_key(|value| !value.to_lowercase().starts_with(&typed));
        }
        all
    }

    fn set(&mut self, text: String) {
        self.values.insert(self.current(), text);
        self.kind = self.value("kind").parse().unwrap_or(self.kind);
        if self.current() == "kind" {
            self.drop_what_does_not_fit();
        }
    }

    /// Clears the values that the new kind does not accept, so that the fault can still be armed.
    fn drop_what_does_not_fit(&mut self) {
        let (points, settings) = (self.kind.points(), self.kind.settings());
        self.values.retain(|name, text| match *name {
            "on" => points.iter().any(|point| point.name() == text),
            "topic" => points.iter().any(|point| matches!(point, Point::Publish | Point::Consume)),
            "tool" => points.iter().any(|point| *point != Point::Llm),
            _ => settings.iter().all(|own| {
                own.name != *name || own.choices.is_empty() || own.choices.contains(&text.as_str())
            }),
        });
    }

    /// Cycles through the suggestions, and then back to what the user typed.
    fn complete(&mut self, step: isize, scene: &Scene) {
        let mut choices = self.suggestions(scene);
        let own = self.typed.clone().unwrap_or_default();
        if self.current() != "kind" && !choices.contains(&own) {
            choices.push(own);
        }
        let place = choices.iter().position(|choice| choice == self.value(self.current()));
        let next = place
            .map_or(0, |place| (place as isize + step).rem_euclid(choices.len() as isize) as usize);
        if let Some(choice) = choices.get(next) {
            self.set(choice.clone());
        }
    }

    fn draw_fields(&mut self, canvas: &mut Canvas, area: Rect) {
        let (theme, fields) = (canvas.theme, self.fields());
        self.cursor.set_rows(fields.iter().map(|field| field.name));
        let widest = fields.iter().map(|field| field.name.len()).max().unwrap_or(0);
        for (index, row) in self.cursor.rows(canvas, area, 1) {
            // A second click on a field must not arm the fault.
            canvas.spots.push((row, Action::Row(index)));
            let (field, is_current) = (&fields[index], index == self.cursor.index());
            let (label, value) = split_left(row, widest as u16 + 1);
            canvas.text(label, ink(if is_current { theme.key() } else { theme.muted }, field.name));
            let text = self.values.get(field.name).map_or("", String::as_str);
            let empty = ink(theme.muted, if text.is_empty() { field.empty } else { "" });
            if is_current {
                canvas.text(
                    value,
                    line([
                        ink(BOLD, tail(text, value.width.saturating_sub(1))),
                        ink(theme.accent, "_"),
                        empty,
                    ]),
                );
                canvas.select(row);
            } else {
                canvas.text(value, line([plain(text), empty]));
            }
        }
    }

    /// Uses as much of `area` as the suggestions need, up to a limit, and returns the rest.
    fn draw_suggestions(&self, canvas: &mut Canvas, area: Rect, scene: &Scene) -> Rect {
        let (theme, name, width) = (canvas.theme, self.current(), area.width.saturating_sub(4));
        let help = self
            .fields()
            .into_iter()
            .find(|field| field.name == name)
            .map_or("", |field| field.help);
        let help = if name == "kind" { self.kind.summary() } else { help };
        let suggestions = self.suggestions(scene);
        let chosen = suggestions.iter().position(|value| value == self.value(name));
        let mut rows = vec![Line::default()];
        let mut chosen_row = 0;
        for (index, value) in suggestions.iter().enumerate() {
            let chip = ink(
                if chosen == Some(index) { badge(theme.accent) } else { theme.accent },
                format!(" {value} "),
            );
            match rows
                .last_mut()
                .filter(|row| row.width() == 0 || row.width() + chip.width() <= usize::from(width))
            {
                Some(row) => row.push_span(chip),
                None => rows.push(chip.into()),
            }
            if chosen == Some(index) {
                chosen_row = rows.len();
            }
        }
        let help = wrap(plain(help), width, 0);
        // Each kind's help gets the same height, so that the list does not move while the user
        // chooses.
        let (help_height, limit) = if name == "kind" {
            (help.len().max(2), area.height.saturating_sub(3))
        } else {
            (help.len(), area.height / 2)
        };
        let needed = (help_height + rows.len() + 2).min(limit.into()) as u16;
        let (own, rest) = split_top(area, needed.max(7));
        let inner = canvas.panel(own, name, "← → choose, or type");
        let (upper, lower) = split_top(inner, help_height as u16);
        let (shown, first) =
            (usize::from(lower.height), chosen_row.saturating_sub(lower.height.into()));
        canvas.scrollbar(lower, first, shown, rows.len());
        canvas.lines(upper, help);
        canvas.lines(lower, rows.into_iter().skip(first));
        rest
    }
}

impl View for Form {
    fn scope(&self) -> Scope {
        Scope::Form
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let (theme, preset) = (canvas.theme, self.preset());
        let command = match &preset {
            Ok(preset) => line([ink(theme.muted, "$ "), ink(theme.accent, preset.command())]),
            Err(problem) => ink(theme.warning, format!("! {problem}")).into(),
        };
        let command = wrap(command, area.width.saturating_sub(4), 2);
        let (upper, lower) =
            split_top(area, area.height.saturating_sub(command.len().clamp(2, 4) as u16 + 2));
        let inner = canvas.panel(
            lower,
            if preset.is_ok() { "The same from a shell" } else { "Not ready" },
            "",
        );
        canvas.lines(inner, command);

        let (left, right) =
            split_left(upper, (upper.width * 2 / 5).clamp(36, 60).min(upper.width / 2));
        let inner = canvas.panel(left, "Arm a fault", "");
        self.draw_fields(canvas, inner);
        let sample = self.draw_suggestions(canvas, right, scene);
        let inner = canvas.panel(sample, "Preview", "nothing is sent");
        let present = &scene.snapshot.present;
        self.previewed.take_if(|board| present.now.since(board.now) > PREVIEW_TIME);
        let board = self.previewed.get_or_insert_with(|| Arc::clone(present));
        match &preset {
            Ok(preset) => {
                let signs = scene.powers.signs;
                canvas
                    .lines(inner, preview::lines(theme, &preset.fault, board, signs, inner.width));
            }
            Err(_) => canvas.empty(inner, "", "It shows once the form is ready."),
        }
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Intent> {
        if matches!(action, Action::Move(_) | Action::Row(_) | Action::Open) {
            // Leaving a field that has a fixed set of values completes a partly typed value.
            let is_closed = matches!(self.current(), "kind" | "on");
            if is_closed
                && self
                    .typed
                    .as_ref()
                    .is_some_and(|typed| !typed.is_empty() && typed == self.value(self.current()))
                && let Some(first) = self.suggestions(scene).first()
            {
                self.set(first.clone());
            }
            self.typed = None;
        }
        self.cursor.act(action);
        match action {
            Action::Complete(step) => self.complete(step, scene),
            Action::Open => return Some(self.preset().map_or_else(Intent::Say, Intent::Arm)),
            Action::Copy => {
                return Some(
                    self.preset().map_or_else(Intent::Say, |preset| Intent::Copy(preset.command())),
                );
            }
            _ => {}
        }
        None
    }

    /// Typing into a prefilled field replaces its text, while Backspace edits it.
    fn edit(&mut self, edit: &Edit) {
        let old = self.values.get(self.current()).cloned().unwrap_or_default();
        let mut text = old.clone();
        edit.apply(&mut text);
        if text != old {
            if self.typed.is_none() && text.len() > old.len() {
                text.drain(..old.len());
            }
            self.typed = Some(text.clone());
            self.set(text);
        }
    }
}
