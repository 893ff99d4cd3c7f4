//! The conversations of the whole session or recording, with the start of the selected one.

use std::collections::HashMap;
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::conversation::Conversation;
use super::view::{Intent, View, count_note, draw_no_rows};
use crate::console::actions::{Action, Scope};
use crate::console::filter::Filter;
use crate::console::format::{amount, money};
use crate::console::names::ShortNames;
use crate::console::scene::Scene;
use crate::console::theme::Theme;
use crate::console::widgets::text::{BOLD, ink, plain};
use crate::console::widgets::{Canvas, Column, Cursor, Grid, Rank, Sort, split_detail};
use crate::model::text::{counted, grouped};
use crate::model::time::brief;
use crate::model::{EventKind, FindingKind, Text};
use crate::observe::Board;
use crate::session::{ConversationList, ConversationSummary, Request};

/// The worst comes first.
#[derive(Clone, Copy)]
enum Severity {
    Finding,
    Failed,
    HadErrors,
    Unremarkable,
}

/// What is known of how a conversation went. Events never show that one succeeded, so if there was
/// no finding or error, this only names the last step.
struct Outcome {
    severity: Severity,
    text: String,
}

impl Outcome {
    fn of(summary: &ConversationSummary, finding: Option<FindingKind>, names: &ShortNames) -> Self {
        let step = match summary.last_kind {
            EventKind::LlmCall => "asked the model",
            EventKind::LlmResult => "answered",
            EventKind::ToolCall => "called a tool",
            EventKind::ToolResult => "tool answered",
            _ => names.topic(&summary.last_step),
        };
        let (severity, text) = match finding {
            Some(kind) => (Severity::Finding, format!("▲ {kind}")),
            None if summary.last_kind.is_failure() => (Severity::Failed, format!("× {step}")),
            None if summary.errors > 0 => {
                (Severity::HadErrors, format!("{step}, {}", counted(summary.errors, "error")))
            }
            None => (Severity::Unremarkable, step.to_owned()),
        };
        Self { severity, text }
    }

    fn style(&self, theme: &Theme) -> Style {
        match self.severity {
            Severity::Finding => theme.finding.patch(BOLD),
            Severity::Failed => theme.fault,
            Severity::HadErrors => theme.warning,
            Severity::Unremarkable => Style::new(),
        }
    }
}

/// Returns a function that gives the kind of a conversation's first finding. It asks the board,
/// because a finding can be withdrawn. It uses the summary only if the board has evicted the
/// finding.
fn first_findings(board: &Board) -> impl Fn(&ConversationSummary) -> Option<FindingKind> {
    let latest_first = board.findings.in_order().into_iter().rev();
    let kinds: HashMap<_, _> =
        latest_first.filter_map(|it| Some((it.conversation.as_ref()?, it.kind))).collect();
    move |summary| {
        let was_evicted = |(kind, number): &(FindingKind, u64)| {
            let oldest = board.findings.of_kind(*kind).next();
            board.findings.evicted() > 0 && oldest.is_some_and(|oldest| oldest.number > *number)
        };
        let evicted = || summary.finding.filter(was_evicted).map(|(kind, _)| kind);
        kinds.get(&summary.name).copied().or_else(evicted)
    }
}

#[derive(Default)]
pub struct Conversations {
    list: Arc<ConversationList>,
    /// Each row's index in `list`, and its outcome.
    rows: Vec<(usize, Outcome)>,
    /// The filter, the order and the count of findings that `rows` was made for.
    made_for: Option<(String, Sort, u64)>,
    /// The second in which the list was last requested, and the count of events at that time.
    asked: Option<(i64, u64)>,
    preview: Conversation,
    cursor: Cursor<Text>,
    filter: Filter,
    sort: Sort,
}

impl Conversations {
    fn selected(&self) -> Option<&ConversationSummary> {
        self.rows.get(self.cursor.index()).map(|(place, _)| &self.list.summaries[*place])
    }

    fn update(&mut self, scene: &Scene, names: &ShortNames) {
        let board = scene.at_end().board;
        if let Some(list) = &scene.snapshot.lookups.conversations
            && !Arc::ptr_eq(list, &self.list)
        {
            (self.list, self.made_for) = (Arc::clone(list), None);
        }
        let wanted =
            |this: &Self| Some((this.filter.text.clone(), this.sort, board.findings.total()));
        if self.made_for == wanted(self) {
            return;
        }
        let (summaries, finding_of) = (&self.list.summaries, first_findings(board));
        let rows = summaries.iter().enumerate().rev().filter_map(|(place, summary)| {
            let outcome = Outcome::of(summary, finding_of(summary), names);
            let mut parts = vec![summary.name.as_str(), &outcome.text];
            parts.extend(summary.agents.iter().map(Text::as_str));
            self.filter.admits(&parts).then_some((place, outcome))
        });
        self.rows = rows.collect();
        let titles = ["COST", "TOKENS", "EVENTS", "TOOK", "OUTCOME"];
        self.sort.apply(&mut self.rows, titles, |(place, outcome)| {
            let summary = &summaries[*place];
            [
                Rank::size(summary.cost),
                Rank::size(summary.tokens as f64),
                Rank::size(summary.events as f64),
                Rank::size(summary.last_seen.since(summary.started).as_secs_f64()),
                Rank::name(&format!("{}{}", outcome.severity as u8, outcome.text)),
            ]
        });
        self.cursor
            .set_rows_from_top(self.rows.iter().map(|(place, _)| summaries[*place].name.clone()));
        self.made_for = wanted(self);
    }

    fn draw_table(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene, names: &ShortNames) {
        let (theme, board, summaries) = (canvas.theme, scene.at_end().board, &self.list.summaries);
        let when = |is_known: bool, width| if is_known { width } else { 0 };
        let titles = summaries.iter().map(|summary| summary.name.as_str());
        let outcomes = self.rows.iter().map(|(_, outcome)| outcome.text.as_str());
        let columns = [
            Column::left("STARTED", 8).shed(1),
            Column::fitting("CONVERSATION", titles, (area.width / 5).max(16)),
            Column::right("EVENTS", 6),
            Column::right("TOOK", 5),
            Column::right("TOKENS", when(board.coverage.usage > 0, 6)),
            Column::right("COST", when(board.cost > 0.0, 8)),
            Column::fitting("OUTCOME", outcomes, (area.width / 5).max(20)),
            Column::rest("AGENTS", 12).shed(2),
        ];
        let grid = Grid::new(columns, area.width).sorted(self.sort);
        let list = grid.heading(canvas, area);
        self.cursor.list(canvas, list, |canvas, index, row| {
            let (place, outcome) = &self.rows[index];
            let summary = &summaries[*place];
            let agents: Vec<_> = summary.agents.iter().map(|name| names.agent(name)).collect();
            let cells = [
                ink(theme.muted, scene.clock(summary.started)),
                plain(&summary.name),
                plain(amount(summary.events as f64)),
                plain(brief(summary.last_seen.since(summary.started))),
                if summary.tokens == 0 { plain("-") } else { plain(amount(summary.tokens as f64)) },
                plain(money(summary.cost)),
                ink(outcome.style(theme), &outcome.text),
                ink(theme.muted, agents.join(", ")),
            ];
            grid.row(canvas, row, cells);
        });
    }

    fn draw_nothing(&self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let inner = canvas.panel(area, "Conversations", &count_note(0, &self.filter));
        let board = scene.at_end().board;
        if board.events == 0 || !self.list.summaries.is_empty() {
            draw_no_rows(canvas, inner, &scene.at_end(), &self.filter);
        } else if board.coverage.conversation == 0 {
            let next = "Give your events a conversation or a correlation_id. Until then, c on an \
                        event shows the chain of its parents.";
            canvas.empty(inner, "No event names its conversation", next);
        } else if scene.snapshot.lookups.conversations.is_none() {
            canvas.empty(inner, "Reading the conversations…", "");
        }
    }
}

impl View for Conversations {
    fn scope(&self) -> Scope {
        Scope::Conversations
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let names = ShortNames::of(scene.at_end().board);
        self.update(scene, &names);
        let Some(selected) = self.selected() else { return self.draw_nothing(canvas, area, scene) };
        if self.preview.name() != Some(&selected.name) {
            self.preview = Conversation::named(&selected.name, selected.events);
        }
        let spare = area.height.saturating_sub(self.rows.len().min(999) as u16 + 3);
        let (table, preview) = split_detail(area, spare.max(area.height * 2 / 5));
        let mut note = count_note(self.rows.len(), &self.filter);
        if !scene.powers.live {
            note.push_str("  in the whole recording");
        }
        let inner = canvas.panel(table, "Conversations", &self.sort.noted(note));
        if self.list.dropped > 0 {
            let text = format!("{} older ones are left out", grouped(self.list.dropped));
            canvas.footnote(table, ink(canvas.theme.warning, text).into());
        }
        self.draw_table(canvas, inner, scene, &names);
        self.preview.draw_preview(canvas, preview, scene);
    }

    fn act(&mut self, action: Action, _scene: &Scene) -> Option<Intent> {
        self.cursor.act_sorted(action, &mut self.sort);
        let selected = self.selected().filter(|_| action == Action::Open)?;
        Some(Intent::open(Conversation::named(&selected.name, selected.events)))
    }

    fn filter(&mut self) -> Option<&mut Filter> {
        Some(&mut self.filter)
    }

    /// A replay's list is requested once. A live list is refreshed each second, unless the user has
    /// paused.
    fn take_lookup(&mut self, scene: &Scene) -> Option<Request> {
        let (present, transport) = (&scene.snapshot.present, &scene.snapshot.transport);
        let is_due = self.asked.is_none_or(|(second, events)| {
            let has_changed = second != present.now.seconds() && events != present.events;
            has_changed && transport.is_live && !transport.paused
        });
        if is_due {
            self.asked = Some((present.now.seconds(), present.events));
            return Some(Request::ListConversations);
        }
        self.preview.take_lookup(scene)
    }

    fn handle_shown(&mut self) {
        self.asked = None;
    }
}
