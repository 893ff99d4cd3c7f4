//! The terminal console.
//!
//! `state` turns keys into orders and `views` draws snapshots; neither does any I/O. This file
//! connects them to the terminal, the session and the operator.

mod actions;
mod chrome;
mod courier;
mod evidence;
pub mod exploration;
mod filter;
mod format;
mod help;
mod input;
mod names;
mod presets;
mod said;
mod scene;
mod state;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;
mod tree;
mod views;
mod widgets;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use jiff::tz::TimeZone;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::model::Preset;
use crate::session::{Operator, Session, StopSignals};
use courier::Courier;
use state::{Console, Effect};
use terminal::Terminal;
pub use terminal::is_available;
pub use theme::Theme;
pub use views::{Mood, Pane};

/// A key press redraws the screen at once. New data from the bus redraws it at most this often.
const FRAME_INTERVAL: Duration = Duration::from_millis(100);
/// Replaces `FRAME_INTERVAL` when there is a new finding.
const NEWS_INTERVAL: Duration = Duration::from_millis(20);
const HANG_UP_CHECK: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Look {
    pub theme: Theme,
    pub ascii: bool,
    /// If false, RGB colours are replaced by the nearest of the 256 indexed colours.
    pub true_color: bool,
}

pub struct Options {
    pub look: Look,
    /// The name of the file that is replayed.
    pub file: Option<String>,
    /// If this is empty, the console offers general presets for the agent under the cursor.
    pub presets: Vec<Preset>,
    /// The content of an extra tab.
    pub pane: Option<watch::Receiver<Pane>>,
    /// True while the console shows an experiment, which disarms every fault when the user quits.
    pub leaving_disarms: bool,
}

/// Runs until the user quits, a signal comes or the terminal goes away, and then disarms this
/// console's faults. Returns how many those were. Without an operator it is read-only.
pub async fn run(
    session: &Session,
    operator: Option<Operator>,
    signals: StopSignals,
    options: Options,
) -> Result<usize> {
    let mut console =
        Console::new(options, &session.preamble, operator.is_some(), TimeZone::system());
    console.stage.signs = operator.as_ref().is_some_and(Operator::signs);
    let mut courier = Courier::start(operator);
    let shown = show(&mut console, session, &mut courier, signals);
    // Even a panic must not leave faults armed.
    let shown = AssertUnwindSafe(shown).catch_unwind().await;
    let disarmed = courier.finish().await?;
    shown.unwrap_or_else(|_| Err(anyhow!(terminal::PANICKED))).map(|()| disarmed)
}

async fn show(
    console: &mut Console,
    session: &Session,
    courier: &mut Courier,
    mut signals: StopSignals,
) -> Result<()> {
    let mut terminal = Terminal::open()?;
    let mut snapshots = session.snapshots.clone();
    let (mut news, mut shown) = (snapshots.clone(), 0);
    console.handle_snapshot(&Arc::clone(&snapshots.borrow_and_update()));
    let (mut next_snapshot, mut pane) = (Instant::now(), console.stage.pane.clone());
    while terminal.draw(|buffer| console.draw(buffer))? {
        if let Some(lookup) = console.take_lookup() {
            session.send(lookup);
            next_snapshot = Instant::now();
        }
        let fresh = async {
            let news = async {
                sleep_until(next_snapshot - FRAME_INTERVAL + NEWS_INTERVAL).await;
                let _ = news.wait_for(|it| it.present.findings.next_number() != shown).await;
            };
            let _ = timeout_at(next_snapshot, news).await;
            tokio::select! {
                changed = snapshots.changed() => changed,
                Some(Ok(())) = async { Some(pane.as_mut()?.changed().await) } => Ok(()),
            }
        };
        let wake = console.toast.as_ref().map(|toast| toast.until.into());
        let wake = wake.unwrap_or_else(|| Instant::now() + HANG_UP_CHECK);
        tokio::select! {
            biased;
            () = signals.next() => break,
            event = terminal.next_event() => match event {
                Some(event) => console.handle_event(&event),
                None => break,
            },
            outcome = courier.next_outcome() => console.handle_outcome(outcome),
            changed = fresh => {
                if changed.is_err() {
                    break;
                }
                let snapshot = Arc::clone(&snapshots.borrow_and_update());
                shown = snapshot.present.findings.next_number();
                console.handle_snapshot(&snapshot);
                next_snapshot = Instant::now() + FRAME_INTERVAL;
            }
            () = sleep_until(wake) => console.toast = None,
        }
        for effect in std::mem::take(&mut console.effects) {
            match effect {
                Effect::Quit => return Ok(()),
                Effect::Order(order) => courier.send(order),
                Effect::Request(request) => {
                    session.send(request);
                    next_snapshot = Instant::now();
                }
                Effect::Copy(text) => terminal.copy(&text)?,
                Effect::Save { name, text } => match evidence::save(&name, &text) {
                    Ok(name) => console.say(format!("Saved {name}")),
                    Err(error) => console.complain(format!("{error:#}")),
                },
            }
        }
    }
    Ok(())
}
