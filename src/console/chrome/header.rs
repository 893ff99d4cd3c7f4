//! The two top rows: the session at a glance, and the tabs.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::console::actions::{Action, Tab, key_for};
use crate::console::format::{amount, money, rate};
use crate::console::scene::Scene;
use crate::console::state::Console;
use crate::console::theme::{Theme, badge};
use crate::console::widgets::text::{BOLD, ink, line, plain};
use crate::console::widgets::{Canvas, split_left};
use crate::model::text::{counted, grouped, shorten};

impl Console {
    pub(super) fn draw_header(&self, canvas: &mut Canvas, row: Rect, scene: &Scene) {
        let (theme, snapshot) = (canvas.theme, scene.snapshot);
        let row = canvas.text_right(row, fault_count(theme, scene));
        let mut items =
            vec![(0, line([ink(theme.key(), " faultdeck")])), (0, mode(theme, scene).into())];
        items.extend(self.context.iter().map(|name| (0, ink(BOLD, shorten(name, 20)).into())));
        if snapshot.recording.is_some() {
            items.push((0, ink(badge(theme.warning), " REC ").into()));
        }
        let status = self.stage.pane.as_ref().map(|pane| pane.borrow().status.clone());
        if let Some((mood, text)) = status.filter(|(_, text)| !text.is_empty()) {
            items.push((1, ink(mood.style(theme).patch(BOLD), shorten(&text, 30)).into()));
        }
        if scene.powers.live && !scene.powers.arming {
            items.push((1, ink(theme.muted, "read-only").into()));
        }
        let is_narrow = row.width < 110;
        let source =
            if is_narrow { self.source.trim_start_matches("kafka://") } else { &self.source };
        items.push((3, plain(shorten(source, usize::from(row.width / 3))).into()));
        if self.simulated {
            let label = if is_narrow { "simulated LLM" } else { "simulated LLM and tools" };
            items.push((1, ink(theme.muted, label).into()));
        }
        let figure = |value: String, unit: &str| line([plain(value), ink(theme.muted, unit)]);
        let board = scene.board;
        if scene.powers.live {
            let style = if snapshot.health.behind { theme.warning } else { Style::new() };
            items.push((
                2,
                line([ink(theme.muted, "lag "), ink(style, amount(snapshot.health.lag as f64))]),
            ));
        }
        let events = board
            .agents
            .values()
            .map(|agent| scene.per_second(&agent.seconds, |s| s.events.into()));
        items.push((5, figure(rate(events.fold(0.0, |sum, rate| sum + rate)), " events/s")));
        if board.usage.total() > 0 {
            let rank = if board.cost > 0.0 { 4 } else { 2 };
            items.push((rank, figure(amount(board.usage.total() as f64), " tokens")));
        }
        if board.cost > 0.0 {
            items.push((2, plain(money(board.cost)).into()));
        }
        items.push((
            6,
            figure(grouped(board.events), if board.events == 1 { " event" } else { " events" }),
        ));
        items.push((7, ink(theme.muted, scene.clock(board.now)).into()));
        if snapshot.transport.indexing.is_some() {
            items.retain(|(rank, _)| *rank < 4);
        }
        canvas.text(row, fitting(items, row.width));
    }

    /// Returns the room that is left beside the tabs.
    pub(super) fn draw_tabs(&self, canvas: &mut Canvas, mut row: Rect, scene: &Scene) -> Rect {
        let (theme, tabs) = (canvas.theme, self.views.tabs());
        let labels =
            |is_short| tabs.iter().map(move |tab| self.tab_label(*tab, is_short, theme, scene));
        let width = |is_short| labels(is_short).map(|label| label.width() + 1).sum::<usize>();
        let is_short = width(false) > usize::from(row.width);
        let is_tight = width(is_short) > usize::from(row.width);
        for (tab, mut label) in tabs.iter().zip(labels(is_short)) {
            let is_chosen = *tab == self.views.tab;
            if is_chosen || !is_tight {
                label.push_span(plain(" "));
            }
            if is_chosen {
                label = ink(badge(theme.accent), label.to_string()).into();
            }
            let rest = canvas.button(row, label, Action::Show(*tab));
            row = split_left(rest, u16::from(row.right() > 110)).1;
        }
        row
    }

    fn tab_label(&self, tab: Tab, is_short: bool, theme: &Theme, scene: &Scene) -> Line<'static> {
        let title = match (tab, &self.stage.pane) {
            (Tab::Pane, Some(pane)) => pane.borrow().title.to_owned(),
            (Tab::Conversations, _) if is_short => "Convs".to_owned(),
            _ => format!("{tab:?}"),
        };
        let key = ink(theme.key(), format!(" {} ", key_for(Action::Show(tab))));
        let mut label = line([key, plain(title)]);
        let findings = scene.board.findings.total();
        if tab == Tab::Findings && findings > 0 {
            label.push_span(ink(
                theme.finding.patch(BOLD),
                format!(" ▲{}", amount(findings as f64)),
            ));
        }
        label
    }
}

/// Counts what was not seen or not checked. The counts go `beside` the tabs if they fit, and
/// otherwise on the top border of `body`.
pub(super) fn draw_losses(canvas: &mut Canvas, beside: Rect, body: Rect, scene: &Scene) {
    let board = scene.board;
    let losses = [
        (board.unreadable, "unreadable"),
        (board.gap_count, "gaps"),
        (board.unchecked_conversations, "not checked"),
        (board.evicted(), "evicted"),
    ];
    let losses = losses.into_iter().filter(|(count, _)| *count > 0);
    let losses: Vec<_> =
        losses.map(|(count, what)| format!(" {} {what} ", amount(count as f64))).collect();
    let text = ink(canvas.theme.warning, losses.concat());
    if text.width() <= usize::from(beside.width) {
        canvas.text_right(beside, text);
    } else {
        canvas.headnote(body, text);
    }
}

/// Joins the items that fit in `width`. Those with the highest number are dropped first, and those
/// with 0 never are.
fn fitting(mut items: Vec<(u8, Line<'static>)>, width: u16) -> Line<'static> {
    while items.iter().map(|(_, item)| item.width() + 2).sum::<usize>() > usize::from(width) + 1 {
        let Some((index, (1.., _))) = items.iter().enumerate().max_by_key(|(_, item)| item.0)
        else {
            break;
        };
        items.remove(index);
    }
    let mut spans: Vec<_> =
        items.into_iter().flat_map(|(_, item)| item.into_iter().chain([plain("  ")])).collect();
    spans.pop();
    spans.into()
}

fn mode(theme: &Theme, scene: &Scene) -> Span<'static> {
    let transport = &scene.snapshot.transport;
    if !transport.is_live {
        ink(badge(theme.accent), " REPLAY ")
    } else if !scene.snapshot.health.connected {
        ink(badge(theme.warning), " OFFLINE ")
    } else if transport.paused {
        ink(badge(theme.warning), " PAUSED ")
    } else {
        ink(theme.good, "● live")
    }
}

/// Counts the faults that are live now, because they keep acting while the user views the past.
fn fault_count(theme: &Theme, scene: &Scene) -> Span<'static> {
    let present = &scene.snapshot.present;
    match present.faults.live(present.now).count() {
        0 => ink(theme.muted, "no faults "),
        count => {
            let when = if scene.powers.live { "LIVE" } else { "ARMED" };
            ink(
                badge(theme.fault),
                format!(" ◆ {} {when} ", counted(count as u64, "fault").to_uppercase()),
            )
        }
    }
}
