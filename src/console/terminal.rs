//! Puts the terminal in raw mode, and restores it however the program exits.

use std::io::{self, BufWriter, IsTerminal, Stdout};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event};
use crossterm::style::Print;
use crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, terminal};
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use tokio::sync::mpsc;

/// Enables clicks, drags and the wheel. crossterm's own command would also report every movement.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1002h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1002l\x1b[?1000l";
/// The buffer holds a whole frame, so that each is written at once and never appears half drawn.
const FRAME_BYTES: usize = 256 << 10;

pub const PANICKED: &str = "the console stopped because of the failure above";

static TAKEN: AtomicBool = AtomicBool::new(false);

pub fn is_available() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

pub struct Terminal {
    // Never dropped: ratatui's `Drop` shows the cursor, and if the terminal is gone, it panics
    // while printing the error.
    screen: std::mem::ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    events: mpsc::Receiver<Event>,
}

impl Terminal {
    pub fn open() -> Result<Self> {
        let backend = CrosstermBackend::new(BufWriter::with_capacity(FRAME_BYTES, io::stdout()));
        let screen = std::mem::ManuallyDrop::new(ratatui::Terminal::new(backend)?);
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report_panic(panic);
        }));
        terminal::enable_raw_mode().context("cannot use this terminal; use --headless")?;
        TAKEN.store(true, Ordering::SeqCst);
        let (sender, events) = mpsc::channel(64);
        let this = Self { screen, events };
        // The theme has already taken NO_COLOR into account.
        crossterm::style::force_color_output(true);
        let clear = terminal::Clear(terminal::ClearType::All);
        execute!(io::stdout(), EnterAlternateScreen, clear, EnableBracketedPaste, Print(MOUSE_ON))?;
        std::thread::Builder::new().name("faultdeck-keys".into()).spawn(move || {
            while event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {}
        })?;
        Ok(this)
    }

    /// Returns false if the terminal has hung up. Fails if a panic on any thread has restored the
    /// terminal.
    pub fn draw(&mut self, draw: impl FnOnce(&mut Buffer)) -> Result<bool> {
        if !TAKEN.load(Ordering::SeqCst) {
            anyhow::bail!(PANICKED);
        }
        match self.screen.draw(|frame| draw(frame.buffer_mut())) {
            _ if !io::stdout().is_terminal() => Ok(false),
            drawn => drawn.map(|_| true).context("cannot draw on the terminal"),
        }
    }

    pub async fn next_event(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    /// Copies with OSC 52, which reaches the user's own clipboard over SSH too.
    pub fn copy(&mut self, text: &str) -> Result<()> {
        Ok(execute!(self.screen.backend_mut(), CopyToClipboard::to_clipboard_from(text))?)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

fn restore() {
    if TAKEN.swap(false, Ordering::SeqCst) {
        let _ = execute!(
            io::stdout(),
            Print(MOUSE_OFF),
            DisableBracketedPaste,
            LeaveAlternateScreen,
            cursor::Show
        );
        let _ = terminal::disable_raw_mode();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use portable_pty::{CommandBuilder, PtySize, native_pty_system};

    use super::*;

    const IS_INNER: &str = "FAULTDECK_TEST_IN_TERMINAL";

    /// The test runs itself again in a pseudo-terminal, and that copy panics.
    #[test]
    fn a_panic_on_any_thread_gives_the_terminal_back_before_it_is_reported() {
        if std::env::var_os(IS_INNER).is_some() {
            let mut terminal = Terminal::open().unwrap();
            assert!(terminal.draw(|_| {}).unwrap());
            std::thread::spawn(|| panic!("out of order")).join().unwrap_err();
            assert_eq!(terminal.draw(|_| {}).unwrap_err().to_string(), PANICKED);
            return std::mem::forget(terminal);
        }
        let pair = native_pty_system().openpty(PtySize::default()).unwrap();
        let settings = pair.master.get_termios();
        let mut command = CommandBuilder::new(std::env::current_exe().unwrap());
        command.args(["--nocapture", "console::terminal::tests::a_panic"]);
        command.env(IS_INNER, "1");
        command.env("RUST_BACKTRACE", "0");
        let mut child = pair.slave.spawn_command(command).unwrap();
        drop(pair.slave);
        let mut output = Vec::new();
        pair.master.try_clone_reader().unwrap().read_to_end(&mut output).unwrap();
        let mut parser = vt100::Parser::default();
        parser.process(&output);
        let screen = parser.screen();
        assert!(child.wait().unwrap().success(), "{}", screen.contents());
        assert!(screen.contents().contains("out of order") && !screen.alternate_screen());
        assert!(!screen.hide_cursor() && pair.master.get_termios() == settings);
    }
}
