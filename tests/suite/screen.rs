//! Runs the binary in a pseudo-terminal, and reads its screen as a user would.

use std::io::{Read, Write};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use crate::support::{PATIENCE, User, eventually};

struct Seen {
    parser: vt100::Parser,
    bytes: Vec<u8>,
}

/// The process is killed when this is dropped.
pub struct Screen {
    child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    seen: Arc<Mutex<Seen>>,
    reader: JoinHandle<()>,
    /// The terminal's settings before the program had it.
    settings: String,
}

pub const SIZE: PtySize = PtySize { rows: 30, cols: 120, pixel_width: 0, pixel_height: 0 };

pub fn emulator() -> vt100::Parser {
    vt100::Parser::new(SIZE.rows.try_into().unwrap(), SIZE.cols.try_into().unwrap(), 0)
}

pub fn in_terminal(command: &Command) -> CommandBuilder {
    let mut builder = CommandBuilder::new(command.get_program());
    builder.args(command.get_args());
    builder.cwd(command.get_current_dir().unwrap());
    builder.env_clear();
    command.get_envs().for_each(|(name, value)| builder.env(name, value.unwrap()));
    builder
}

impl Screen {
    /// `line` is what follows `faultdeck`.
    pub fn open(user: &User, line: &str) -> Self {
        let pair = native_pty_system().openpty(SIZE).unwrap();
        let master = pair.master;
        let settings = format!("{:?}", master.get_termios());
        let child = pair.slave.spawn_command(in_terminal(&user.command(line))).unwrap();
        let parser = emulator();
        let seen = Arc::new(Mutex::new(Seen { parser, bytes: Vec::new() }));
        let (mut output, shared) = (master.try_clone_reader().unwrap(), Arc::clone(&seen));
        let reader = thread::spawn(move || {
            let mut chunk = vec![0; 1 << 16];
            while let Ok(length @ 1..) = output.read(&mut chunk) {
                let mut seen = shared.lock().unwrap();
                seen.parser.process(&chunk[..length]);
                seen.bytes.extend(&chunk[..length]);
            }
        });
        Self { child, keyboard: master.take_writer().unwrap(), master, seen, reader, settings }
    }

    pub fn text(&self) -> String {
        let seen = self.seen.lock().unwrap();
        seen.parser
            .screen()
            .rows(0, u16::MAX)
            .fold(String::new(), |text, row| format!("{text}{} \n", row.trim_end()))
    }

    /// Everything that the program has written.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.seen.lock().unwrap().bytes).into_owned()
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> &mut Self {
        self.wait_until(text, |screen| screen.contains(text))
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, holds: impl Fn(&str) -> bool) -> &mut Self {
        let started = Instant::now();
        loop {
            let (ended, screen) = (self.reader.is_finished(), self.text());
            if holds(&screen) {
                return self;
            }
            assert!(!ended && started.elapsed() < PATIENCE, "no `{what}` in\n{screen}");
            thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn resize(&mut self, cols: u16, rows: u16) -> &mut Self {
        self.master.resize(PtySize { rows, cols, ..SIZE }).unwrap();
        self
    }

    pub fn signal(&mut self, name: &str) -> &mut Self {
        let script = format!("kill -{name} {}", self.child.process_id().unwrap());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
        self
    }

    /// Checks that it leaves the terminal as it found it, and returns its exit code.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> u32 {
        let status = eventually("the console to end", || self.child.try_wait().unwrap());
        eventually("its last output", || self.reader.is_finished().then_some(()));
        assert_eq!(format!("{:?}", self.master.get_termios()), self.settings);
        let (seen, fresh) = (self.seen.lock().unwrap(), vt100::Parser::default());
        let screen = seen.parser.screen();
        assert!(!screen.alternate_screen() && !screen.hide_cursor());
        assert_eq!(screen.input_mode_formatted(), fresh.screen().input_mode_formatted());
        status.exit_code()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
