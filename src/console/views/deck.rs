//! The faults: those that were armed, the ready-made ones and every kind there is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::agent::draw_traffic_below;
use super::event;
use super::form::Form;
use super::view::{Focus, Intent, View};
use crate::console::actions::{Action, Scope};
use crate::console::format::amount;
use crate::console::presets::ON_KEYS;
use crate::console::scene::Scene;
use crate::console::theme::Theme;
use crate::console::widgets::text::{BOLD, ink, labelled, line, plain, wrap};
use crate::console::widgets::{Canvas, Column, Cursor, Grid, Scroll, split_detail, split_top};
use crate::model::text::{counted, grouped};
use crate::model::time::brief;
use crate::model::{FaultKind, Hello, Preset, Text};
use crate::observe::board::{FaultRecord, FaultState};
use crate::report::experiment_file;

/// The deck lists this many ended faults. Older ones are only in the report.
const MAX_ENDED: usize = 20;

#[derive(Clone, PartialEq)]
enum Card {
    Preset(usize),
    Armed(Text),
    Kind(FaultKind),
}

#[derive(Default)]
pub struct Deck {
    cursor: Cursor<Card>,
    detail: Scroll,
}

/// Lists the rows. A preset's row also shows its latest use, so that Space switches it on and off
/// without adding a row.
fn cards(scene: &Scene) -> Vec<Card> {
    let board = &scene.snapshot.present;
    let presets = (0..scene.presets.len()).filter(|_| scene.powers.arming).map(Card::Preset);
    let mut cards: Vec<_> = presets.collect();
    let shown: Vec<_> =
        cards.iter().filter_map(|card| Some(&record_of(card, scene)?.arm.id)).collect();
    let others = board.faults.iter().rev().filter(|record| !shown.contains(&&record.arm.id));
    let (live, ended): (Vec<_>, Vec<_>) =
        others.partition(|record| record.state(board.now).is_live());
    let armed = live.into_iter().chain(ended.into_iter().take(MAX_ENDED));
    cards.splice(0..0, armed.map(|record| Card::Armed(record.arm.id.clone())));
    cards.extend(FaultKind::ALL.into_iter().filter(|_| scene.powers.arming).map(Card::Kind));
    cards
}

fn record_of<'a>(card: &Card, scene: &Scene<'a>) -> Option<&'a FaultRecord> {
    let faults = &scene.snapshot.present.faults;
    match card {
        Card::Armed(id) => faults.get(id),
        Card::Preset(index) => faults.iter().rfind(|record| {
            Some(&record.arm.fault) == scene.presets.get(*index).map(|preset| &preset.fault)
        }),
        Card::Kind(_) => None,
    }
}

fn preset_of(card: &Card, scene: &Scene) -> Option<Preset> {
    if let Card::Preset(index) = card {
        return scene.presets.get(*index).cloned();
    }
    let arm = &record_of(card, scene)?.arm;
    let (name, duration) =
        (scene.name_of(&arm.fault).to_owned(), Duration::from_millis(arm.duration_ms));
    Some(Preset { name, fault: arm.fault.clone(), duration })
}

fn cells(theme: &Theme, card: &Card, scene: &Scene) -> [Line<'static>; 6] {
    let (none, now) = (|| plain(""), scene.snapshot.present.now);
    let Some(preset) = preset_of(card, scene) else {
        let Card::Kind(kind) = card else { return Default::default() };
        return [
            ink(theme.muted, "+"),
            plain(kind.name()),
            ink(theme.muted, "  new…"),
            none(),
            none(),
            ink(theme.muted, kind.summary()),
        ]
        .map(Line::from);
    };
    let record = record_of(card, scene);
    let is_refused = matches!(card, Card::Preset(_)) && scene.refusal_of(&preset.fault).is_some();
    let state = if is_refused { Some(FaultState::Refused) } else { record.map(|it| it.state(now)) };
    let (mark, style) = match state {
        Some(FaultState::Active) => ("◆", theme.fault.patch(BOLD)),
        Some(FaultState::Requested) => ("◇", theme.warning),
        Some(FaultState::Refused) => ("!", theme.warning),
        Some(FaultState::Ended) | None => ("○", theme.muted),
    };
    let live = record.filter(|record| record.state(now).is_live());
    [
        match card {
            Card::Preset(index) if *index < ON_KEYS => {
                ink(theme.fault.patch(BOLD), (index + 1).to_string())
            }
            _ => none(),
        },
        ink(BOLD, &preset.name),
        ink(style, state.map_or_else(|| format!("{mark} off"), |state| format!("{mark} {state}"))),
        record.map_or_else(none, |record| plain(amount(record.hits() as f64))),
        live.map_or_else(none, |record| plain(brief(record.time_left(now)))),
        ink(if live.is_some() { theme.page } else { theme.muted }, preset.fault.arguments()),
    ]
    .map(Line::from)
}

fn describe_kind(theme: &Theme, kind: FaultKind, width: u16) -> Vec<Line<'static>> {
    let points: Vec<_> = kind.points().iter().map(|point| point.name()).collect();
    let mut lines = wrap(ink(BOLD, kind.summary()), width, 0);
    lines.extend(labelled(ink(theme.accent, "on"), plain(points.join(", ")), width));
    for setting in kind.settings() {
        let choices = if setting.choices.is_empty() {
            String::new()
        } else {
            format!(": {}", setting.choices.join(", "))
        };
        lines.extend(labelled(
            ink(theme.accent, setting.name),
            plain(format!("{}{choices}", setting.help)),
            width,
        ));
    }
    lines
}

fn describe_use(
    theme: &Theme,
    record: &FaultRecord,
    scene: &Scene,
    width: u16,
) -> Vec<Line<'static>> {
    let (mut lines, now) = (Vec::new(), scene.snapshot.present.now);
    let mut fact = |label, value| lines.extend(labelled(ink(theme.muted, label), value, width));
    if let Some(refusal) = record.refusal() {
        fact("Refused", ink(theme.warning, refusal));
    }
    if record.state(now) == FaultState::Requested {
        fact(
            "Waiting",
            ink(theme.warning, "no living interceptor has taken it up, so nothing is hit"),
        );
    }
    fact(
        "Armed",
        plain(format!(
            "at {} by {}, as {}",
            scene.clock(record.armed),
            record.arm.operator,
            record.arm.id
        )),
    );
    if record.was_active() {
        let agents = record.answers.values().filter(|(_, status)| status.objection().is_none());
        let agents: BTreeSet<_> = agents.map(|(_, status)| status.agent.as_str()).collect();
        let passed = match record.undecodable() {
            0 => String::new(),
            count => {
                let reason = record.obstacle().unwrap_or("they are not JSON");
                format!("; {} passed because {reason}", grouped(count))
            }
        };
        fact(
            "Hits",
            plain(format!(
                "{} in {}{passed}",
                grouped(record.hits()),
                Vec::from_iter(agents).join(", ")
            )),
        );
    }
    // Only the first hits in each status message include the bodies before and after.
    let with_bodies = record.samples.iter().rfind(|sample| sample.has_bodies());
    if let Some(sample) = with_bodies.or(record.samples.back()) {
        fact("Latest", plain(&sample.event));
        lines.extend(event::change(theme, sample, width));
    }
    lines
}

/// The agents that can be given faults, and what each one's interceptors can do.
fn interceptors(theme: &Theme, scene: &Scene, detailed: bool) -> Vec<Line<'static>> {
    let board = &scene.snapshot.present;
    let mut by_agent: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for peer in board.faults.peers(board.now) {
        by_agent.entry(&peer.hello.agent).or_default().push(&peer.hello);
    }
    let entry = |(agent, hellos): (&Text, Vec<&Hello>)| {
        let copies = if hellos.len() > 1 { format!(" ×{}", hellos.len()) } else { String::new() };
        let mut text = line([
            ink(theme.good, "● "),
            plain(format!("{:<1$}  ", format!("{agent}{copies}"), if detailed { 16 } else { 0 })),
        ]);
        if detailed {
            let points: Vec<_> = hellos[0].points.iter().map(|point| point.name()).collect();
            let signed = if hellos[0].signed { ", signed" } else { "" };
            let kinds = counted(hellos[0].kinds.len() as u64, "kind");
            text.push_span(ink(theme.muted, format!("{kinds} on {}{signed}", points.join(" "))));
        }
        text
    };
    by_agent.into_iter().map(entry).collect()
}

impl Deck {
    fn draw_interceptors(canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let (theme, board) = (canvas.theme, &scene.snapshot.present);
        let alive = board.faults.peers(board.now).count();
        let inner = canvas.panel(area, "Interceptors", &format!("{alive} alive"));
        let lines = interceptors(theme, scene, true);
        if alive == 0 {
            let text = if scene.powers.live {
                ink(
                    theme.warning,
                    "None, so no fault can act. Add the middleware or a sidecar to an agent.",
                )
            } else {
                ink(theme.muted, "None at this moment.")
            };
            canvas.lines(inner, wrap(text, inner.width, 0));
        } else if lines.len() <= usize::from(inner.height) {
            canvas.lines(inner, lines);
        } else {
            let names: Line = interceptors(theme, scene, false).into_iter().flatten().collect();
            let lines = if inner.height > 1 { wrap(names, inner.width, 0) } else { vec![names] };
            canvas.lines(inner, lines);
        }
    }
}

impl View for Deck {
    fn scope(&self) -> Scope {
        Scope::Deck
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let (theme, cards) = (canvas.theme, cards(scene));
        self.cursor.set_rows(cards.iter().cloned());
        let (list, side) = split_detail(area, (area.height * 2 / 5).max(9));
        let (detail, peers) = split_top(
            side,
            side.height.saturating_sub(if side.height < 24 { 3 } else { side.height / 3 }),
        );
        let card = cards.get(self.cursor.index());
        let preset = card.and_then(|card| preset_of(card, scene));
        let agent = preset.as_ref().and_then(|preset| preset.fault.agent.as_deref());
        let list = draw_traffic_below(canvas, list, cards.len() + 3, scene, agent);
        Self::draw_interceptors(canvas, peers, scene);
        let inner =
            canvas.panel(list, "Faults", if scene.powers.arming { "" } else { "read-only" });
        let Some(card) = card else {
            canvas.panel(detail, "Fault", "");
            return canvas.empty(
                inner,
                "No fault has been armed",
                "Those that anyone arms are listed here.",
            );
        };
        let names = scene
            .presets
            .iter()
            .map(|preset| preset.name.as_str())
            .chain(FaultKind::ALL.map(FaultKind::name));
        let columns = [
            Column::left("", 1),
            Column::fitting("FAULT", names, 20),
            Column::left("STATE", 11),
            Column::right("HITS", 4),
            Column::right("LEFT", 6),
            Column::rest("WHAT", 10),
        ];
        let grid = Grid::new(columns, inner.width);
        let rows = grid.heading(canvas, inner);
        self.cursor.list(canvas, rows, |canvas, index, row| {
            grid.row(canvas, row, cells(theme, &cards[index], scene));
        });

        let width = detail.width.saturating_sub(4);
        let (title, lines) = match (card, preset) {
            (Card::Kind(kind), _) => (kind.name().to_owned(), describe_kind(theme, *kind, width)),
            (_, Some(preset)) => {
                let mut lines = wrap(
                    line([ink(theme.muted, "$ "), ink(theme.accent, preset.command())]),
                    width,
                    4,
                );
                if let Some(refusal) = scene.refusal_of(&preset.fault) {
                    let text = format!("It would be refused by {refusal}");
                    lines.extend(wrap(ink(theme.warning, text), width, 0));
                }
                match (record_of(card, scene), preset.fault.check()) {
                    (Some(record), _) => lines.extend(describe_use(theme, record, scene, width)),
                    (None, Ok(kind)) => lines.extend(describe_kind(theme, kind, width)),
                    (None, Err(_)) => {}
                }
                (preset.name, lines)
            }
            (_, None) => Default::default(),
        };
        let inner = canvas.panel(detail, &title, "");
        self.detail.draw_beside_list(canvas, inner, lines);
    }

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Intent> {
        self.cursor.act(action);
        self.detail.act_beside_list(action);
        if action == Action::Save {
            return Some(match experiment_file(&scene.snapshot.present) {
                Some(text) => Intent::Save { name: "experiment.toml".to_owned(), text },
                None => {
                    Intent::Say("Arm a fault first: an experiment repeats what was armed".into())
                }
            });
        }
        let card = self.cursor.key()?;
        let live = record_of(card, scene).filter(|record| {
            record.disarmed.is_none() && record.state(scene.snapshot.present.now).is_live()
        });
        match (action, preset_of(card, scene), live) {
            (Action::Copy, Some(preset), _) => Some(Intent::Copy(preset.command())),
            (Action::Toggle | Action::Open, ..) if !scene.powers.arming => None,
            (Action::Toggle, _, Some(record)) => Some(Intent::Disarm(record.arm.id.clone())),
            (Action::Toggle, Some(preset), None) => Some(Intent::Toggle(preset)),
            (Action::Open, Some(preset), _) => Some(Intent::open(Form::from_preset(&preset))),
            (Action::Toggle | Action::Open, None, _) => {
                Some(Intent::open(Form::new(&self.focus(scene))))
            }
            _ => None,
        }
    }

    fn focus(&self, _scene: &Scene) -> Focus {
        match self.cursor.key() {
            Some(Card::Kind(kind)) => Focus { kind: Some(*kind), ..Focus::default() },
            _ => Focus::default(),
        }
    }
}
