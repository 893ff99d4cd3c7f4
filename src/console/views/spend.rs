//! Tokens and money by agent and model, against what is usual and what is allowed.

use ratatui::layout::Rect;

use super::agent::AgentView;
use super::view::{Focus, Intent, View, count_note, draw_no_rows};
use crate::console::actions::{Action, Scope};
use crate::console::filter::Filter;
use crate::console::format::{amount, money, spend};
use crate::console::names::ShortNames;
use crate::console::scene::Scene;
use crate::console::widgets::chart::{Guide, bars, peak, time_chart};
use crate::console::widgets::text::{BOLD, ink, plain};
use crate::console::widgets::{
    Canvas, Column, Cursor, Grid, Rank, Sort, TimeAxis, split_left, split_top,
};
use crate::model::Text;
use crate::observe::board::{Baseline, ModelSpend};

const TREND: usize = 8;
/// A row is highlighted once its spend is this many times the usual.
const UNUSUAL: f64 = 2.0;
const SMOOTHING_SECONDS: i64 = 5;

struct Account<'a> {
    agent: &'a Text,
    model: &'a Text,
    spend: &'a ModelSpend,
}

#[derive(Default)]
pub struct Spend {
    cursor: Cursor<(Text, Text)>,
    filter: Filter,
    sort: Sort,
}

impl View for Spend {
    fn scope(&self) -> Scope {
        Scope::Agents
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        let all = scene.board.agents.iter().flat_map(|(agent, own)| {
            own.models.iter().map(move |(model, spend)| Account { agent, model, spend })
        });
        let mut accounts: Vec<_> =
            all.filter(|account| self.filter.admits(&[account.agent, account.model])).collect();
        // Totals are rounded to powers of two, so that rows with similar totals do not keep
        // swapping.
        accounts
            .sort_by_key(|account| std::cmp::Reverse(account.spend.usage.total().checked_ilog2()));
        let titles = ["COST", "TOK/MIN", "CALLS", "AGENT", "MODEL"];
        self.sort.apply(&mut accounts, titles, |Account { agent, model, spend }| {
            [
                Rank::size(spend.cost.unwrap_or(0.0)),
                Rank::size(scene.per_minute(&spend.tokens, |tokens| *tokens as f64)),
                Rank::size(spend.calls as f64),
                Rank::name(agent),
                Rank::name(model),
            ]
        });
        self.cursor.set_rows_from_top(
            accounts.iter().map(|account| (account.agent.clone(), account.model.clone())),
        );
        let Some(selected) = accounts.get(self.cursor.index()) else {
            let inner = canvas.panel(area, "Spend", &count_note(0, &self.filter));
            if scene.board.events > 0 && scene.board.coverage.usage == 0 {
                let next = "Add usage.input_tokens and usage.output_tokens to your events, or put an \
                            interceptor around the model calls.";
                return canvas.empty(inner, "No event has reported its tokens", next);
            }
            return draw_no_rows(canvas, inner, scene, &self.filter);
        };

        let (table, charts) =
            split_top(area, (accounts.len().min(999) as u16 + 3).min(area.height / 2));
        self.draw_table(canvas, table, scene, &accounts);
        let (own, rest) =
            split_top(charts, if charts.height < 24 { charts.height } else { charts.height / 2 });
        let agent = &scene.board.agents[selected.agent];
        let baseline = scene.board.baselines.get(selected.agent).copied().unwrap_or_default();
        let inner = canvas.panel(own, selected.agent, "tokens a minute");
        let guides = guides(canvas, baseline);
        time_chart(canvas, inner, scene, Some(selected.agent), &guides, |axis| {
            axis.smoothed(&agent.seconds, SMOOTHING_SECONDS, |second| second.tokens as f64 * 60.0)
        });
        canvas.footnote(
            own,
            ink(
                canvas.theme.muted,
                per_call(agent.tokens_per_call.value_at_quantile(0.99), baseline),
            )
            .into(),
        );

        let has_others = accounts.iter().any(|account| account.model != selected.model);
        let (left, right) = split_left(rest, if has_others { rest.width / 2 } else { rest.width });
        let model = if selected.model.is_empty() { "No model named" } else { selected.model };
        draw_sum(
            canvas,
            left,
            scene,
            model,
            accounts.iter().filter(|account| account.model == selected.model),
        );
        draw_sum(canvas, right, scene, "All models", accounts.iter());
    }

    fn act(&mut self, action: Action, _scene: &Scene) -> Option<Intent> {
        self.cursor.act_sorted(action, &mut self.sort);
        let (agent, _) = self.cursor.key().filter(|_| action == Action::Open)?;
        Some(Intent::open(AgentView::new(agent)))
    }

    fn focus(&self, _scene: &Scene) -> Focus {
        Focus::on_agent(self.cursor.key().map(|(agent, _)| agent))
    }

    fn filter(&mut self) -> Option<&mut Filter> {
        Some(&mut self.filter)
    }
}

impl Spend {
    fn draw_table(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene, accounts: &[Account]) {
        let (theme, board) = (canvas.theme, scene.board);
        let inner =
            canvas.panel(area, "Spend", &self.sort.noted(count_note(accounts.len(), &self.filter)));
        canvas.footnote(
            area,
            ink(theme.muted, format!("in all {}", spend(board.usage.total(), board.cost))).into(),
        );
        let short = ShortNames::of(board);
        let columns = [
            Column::fitting(
                "AGENT",
                accounts.iter().map(|account| short.agent(account.agent)),
                inner.width / 4,
            ),
            Column::fitting(
                "MODEL",
                accounts.iter().map(|account| account.model.as_str()),
                inner.width / 5,
            ),
            Column::right("CALLS", 6).shed(4),
            Column::right("IN", 5).shed(3),
            Column::right("OUT", 5).shed(3),
            Column::right("COST", 9),
            Column::right("TOK/MIN", 8),
            Column::right("× USUAL", 8).shed(1),
            Column::rest("TOKENS", 8).shed(2),
        ];
        let grid = Grid::new(columns, inner.width).sorted(self.sort);
        let list = grid.heading(canvas, inner);
        let axis = TimeAxis::new(scene, grid.cell(list, TREND).width);
        for (index, row) in self.cursor.rows(canvas, list, 1) {
            let Account { agent, model, spend } = accounts[index];
            let usual = board.baselines.get(agent).and_then(|baseline| baseline.per_minute);
            let lately = scene
                .per_second(&board.agents[agent].seconds, |second| second.tokens as f64)
                * 60.0;
            let times = match usual.filter(|usual| *usual > 0).map(|usual| lately / usual as f64) {
                Some(times) if times >= UNUSUAL => {
                    ink(theme.finding.patch(BOLD), format!("▲ {times:.1}×"))
                }
                Some(times) => plain(format!("{times:.1}×")),
                None => ink(theme.muted, "learning"),
            };
            let cells = [
                ink(BOLD, short.agent(agent)),
                ink(theme.muted, model),
                plain(amount(spend.calls as f64)),
                plain(amount(spend.usage.input_tokens as f64)),
                plain(amount(spend.usage.output_tokens as f64)),
                spend.cost.map_or_else(|| ink(theme.muted, "no price"), |cost| plain(money(cost))),
                plain(amount(scene.per_minute(&spend.tokens, |tokens| *tokens as f64))),
                times,
                plain(""),
            ];
            grid.row(canvas, row, cells);
            let (values, faulted) = (
                axis.means(&spend.tokens, |tokens| *tokens as f64),
                scene.fault_columns(axis, Some(agent)),
            );
            let trend = grid.cell(row, TREND);
            bars(canvas, trend, &values, peak(&values) * 1.15, |column| {
                if faulted(column) { theme.fault } else { theme.series(0) }
            });
            if index == self.cursor.index() {
                canvas.select(Rect { width: row.width.saturating_sub(trend.width + 1), ..row });
            }
        }
    }
}

fn guides(canvas: &Canvas, baseline: Baseline) -> Vec<Guide> {
    let levels = [
        ("usual", baseline.per_minute, canvas.theme.good),
        ("budget", baseline.budget_per_minute, canvas.theme.warning),
    ];
    let guide = |(name, level, style): (_, Option<u64>, _)| {
        Some(Guide { name, value: level? as f64, style })
    };
    levels.into_iter().filter_map(guide).collect()
}

fn per_call(p99: u64, baseline: Baseline) -> String {
    let figures =
        [("p99", Some(p99)), ("usual", baseline.per_call), ("budget", baseline.budget_per_call)];
    let known = figures
        .into_iter()
        .filter_map(|(name, tokens)| Some(format!("{name} {}", amount(tokens? as f64))));
    format!("tokens a call: {}", known.collect::<Vec<_>>().join(", "))
}

fn draw_sum<'a>(
    canvas: &mut Canvas,
    area: Rect,
    scene: &Scene,
    title: &str,
    accounts: impl Iterator<Item = &'a Account<'a>>,
) {
    if area.is_empty() {
        return;
    }
    let inner = canvas.panel(area, title, "tokens a minute");
    time_chart(canvas, inner, scene, None, &[], |axis| {
        let each = accounts.map(|account| {
            axis.smoothed(&account.spend.tokens, SMOOTHING_SECONDS, |tokens| *tokens as f64 * 60.0)
        });
        each.reduce(|sum, more| sum.iter().zip(more).map(|(a, b)| a + b).collect())
            .unwrap_or_default()
    });
}
