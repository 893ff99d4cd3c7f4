//! Previews a fault on a real recent message, using the same code as the interceptors.

use ratatui::text::Line;

use crate::console::theme::Theme;
use crate::console::widgets::json;
use crate::console::widgets::text::{BOLD, ink, line, plain, wrap};
use crate::fault::api::{self, Api};
use crate::fault::json::{get, opened};
use crate::fault::{Asked, Dice, Edit, Rewrite, rewrite_message, rewrite_reply};
use crate::model::text::counted;
use crate::model::{Event, EventKind, Fault, FaultKind};
use crate::observe::Board;
use crate::session::Forecast;

/// Enough to find a match on a mixed bus, and few enough to search in every frame.
const EVENTS_SEARCHED: usize = 500;
const REWRITES_TRIED: usize = 8;
const MAX_BODY_BYTES: usize = 16 << 10;

/// The body that the fault would work on, if it selects `event`.
fn selected<'a>(forecast: &Forecast<'_>, event: &'a Event) -> Option<&'a [u8]> {
    if event.from_interceptor {
        (event.kind.is_result() && forecast.selects_call(event)).then_some(&event.payload)
    } else {
        forecast.selects_message(event).then(|| event.message.body())
    }
}

/// Returns `body` as the fault would rewrite it, or `None` if it would not change.
fn rewritten(kind: FaultKind, fault: &Fault, event: &Event, body: &[u8]) -> Option<Vec<u8>> {
    let reply = api::parse(body).filter(|_| event.kind == EventKind::LlmResult);
    let api = reply.map_or(Api::Plain, |(_, reply)| Api::of_reply(&reply));
    let asked = Asked { api, request: b"{}", last_call: None, nonce: 0 };
    let (edit, dice) = (Edit::of(kind, fault)?, Dice::new(fault, &event.name(), 0));
    let rewrite = if event.from_interceptor {
        rewrite_reply(&edit, &asked, body, &dice)
    } else {
        rewrite_message(&edit, &event.message, &dice)
    };
    match rewrite {
        Rewrite::Changed(after) if after != body => Some(after),
        _ => None,
    }
}

fn has(body: &[u8], path: &str) -> bool {
    opened(body).is_some_and(|text| get(&text, path).is_some())
}

pub fn lines(
    theme: &Theme,
    fault: &Fault,
    board: &Board,
    signs: bool,
    width: u16,
) -> Vec<Line<'static>> {
    let Ok(kind) = fault.check() else { return Vec::new() };
    let warning = |text: String| wrap(ink(theme.warning, format!("! {text}.")), width, 2);
    let forecast = Forecast::new(kind, fault, board, signs);
    let refusals = forecast.refusal_texts().map(|text| format!("It would be refused by {text}"));
    let mut lines: Vec<_> = refusals.flat_map(warning).collect();
    if forecast.is_refused() {
        return lines;
    } else if forecast.is_unheard() {
        lines.extend(warning("No interceptor is listening for this agent".to_owned()));
    }
    let recent = board.recent.iter().rev().take(EVENTS_SEARCHED);
    let searched = counted(recent.len() as u64, "event");
    let mut is_left = forecast.counter();
    let matches = recent.rev().filter_map(|event| Some((event, selected(&forecast, event)?)));
    let mut matches: Vec<_> = matches.filter(|(event, _)| is_left(event)).collect();
    matches.reverse();
    let unknown = forecast.unknown_reading();
    let Some((newest, newest_body)) = matches.first() else {
        lines.extend(warning(match unknown {
            Some(clause) => format!("No match is known: {clause}"),
            None => format!("It matches none of the last {searched}"),
        }));
        return lines;
    };
    let count = format!("It matches {} of the last {searched}.", matches.len());
    lines.extend(wrap(plain(count), width, 0));
    if let Some(clause) = unknown {
        lines.extend(wrap(ink(theme.muted, format!("It may match more: {clause}.")), width, 0));
    }

    let small = || matches.iter().filter(|(_, body)| body.len() <= MAX_BODY_BYTES);
    let with_field =
        small().filter(|(_, body)| fault.field.as_ref().is_some_and(|path| has(body, path)));
    let mut tried = with_field.take(REWRITES_TRIED).chain(small().take(REWRITES_TRIED));
    let changed =
        tried.find_map(|(event, body)| Some((*event, *body, rewritten(kind, fault, event, body)?)));
    let about = |event: &Event, text: &str| {
        wrap(line([ink(theme.accent, event.name()), plain(text)]), width, 0)
    };
    if let Some((event, body, after)) = changed {
        lines.extend(about(event, " would change:"));
        lines.extend(json::difference(body, &after, theme, width));
        lines.extend([Line::default(), ink(theme.muted, "It is now:").into()]);
        lines.extend(json::body(body, theme, width));
    } else {
        let effect = match &fault.field {
            Some(_) => "It would change none of the latest.".to_owned(),
            None => format!("It would {}.", kind.summary()),
        };
        lines.extend(wrap(ink(BOLD, effect), width, 0));
        lines.extend(about(newest, " is one:"));
        lines.extend(json::body(newest_body, theme, width));
    }
    lines
}
