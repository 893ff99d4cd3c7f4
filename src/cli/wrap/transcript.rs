//! Runs the command under the console, with its output in a pane.

use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::sync::{Notify, watch};

use crate::cli::child::Child;
use crate::console::{Mood, Pane};

/// A longer line is wrapped.
const MAX_LINE_BYTES: usize = 1000;
/// How long to keep reading after the command exits. One of its children may keep the pipe open.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

pub struct Transcript {
    pane: watch::Sender<Pane>,
    /// The bytes of the pane's last line, until its newline arrives.
    unfinished: Vec<u8>,
    output: Option<pipe::Receiver>,
}

impl Transcript {
    pub fn new(notes: &[String], can_rerun: bool) -> (Self, watch::Receiver<Pane>) {
        let rerun = can_rerun.then(Arc::default);
        let mut pane = Pane { title: "Output", is_log: true, rerun, ..Pane::default() };
        for note in notes {
            pane.push(Mood::Muted, note);
        }
        let (pane, shown) = watch::channel(pane);
        (Self { pane, unfinished: Vec::new(), output: None }, shown)
    }

    /// Notified when the user asks to run the command again.
    pub fn rerun(&self) -> Option<Arc<Notify>> {
        self.pane.borrow().rerun.clone()
    }

    pub fn start(&mut self, mut command: Command) -> Result<Child> {
        let (reader, writer) = std::io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        self.output = Some(pipe::Receiver::from_owned_fd(reader.into())?);
        let child = Child::spawn(command, false)?;
        self.pane.send_modify(|pane| pane.status = (Mood::Good, "running".to_owned()));
        Ok(child)
    }

    /// Copies the output of `child`, which came from [`Self::start`], to the pane until it exits.
    pub async fn follow(&mut self, child: &mut Child) -> Result<ExitStatus> {
        let status = {
            let mut copying = std::pin::pin!(self.copy_output());
            tokio::select! {
                () = &mut copying => child.wait().await,
                status = child.wait() => {
                    let _ = tokio::time::timeout(LAST_OUTPUT, copying).await;
                    status
                }
            }
        };
        let (mood, outcome) = match &status {
            Ok(status) if status.success() => (Mood::Muted, "finished".to_owned()),
            Ok(status) => (Mood::Bad, format!("failed ({status})")),
            Err(error) => (Mood::Bad, format!("lost: {error}")),
        };
        let hint = self.rerun().map(|_| ". Enter runs it again, under the faults that are armed");
        self.tell(mood, &outcome, hint.unwrap_or_default());
        status
    }

    async fn copy_output(&mut self) {
        let Some(output) = &mut self.output else { return };
        let mut chunk = vec![0; 16 << 10];
        while let Ok(length @ 1..) = output.read(&mut chunk).await {
            self.pane.send_modify(|pane| append(pane, &mut self.unfinished, &chunk[..length]));
            tokio::task::yield_now().await;
        }
    }

    pub fn tell_of_rerun(&mut self) {
        self.tell(Mood::Muted, "running again", "");
    }

    pub fn tell_of_no_start(&mut self, error: &anyhow::Error) {
        self.tell(Mood::Bad, "not started", &format!(": {error:#}"));
    }

    fn tell(&mut self, mood: Mood, status: &str, more: &str) {
        self.unfinished.clear();
        self.pane.send_modify(|pane| {
            pane.push(mood, format!("-- {status}{more}"));
            pane.status = (mood, status.to_owned());
        });
    }
}

/// Adds output to the pane. A partial line is shown at once, because agents print a model's answer
/// token by token.
fn append(pane: &mut Pane, unfinished: &mut Vec<u8>, chunk: &[u8]) {
    if !unfinished.is_empty() {
        pane.lines.pop_back();
    }
    for byte in chunk {
        let begins_character = byte & 0xc0 != 0x80;
        let room = if begins_character { MAX_LINE_BYTES - 4 } else { MAX_LINE_BYTES };
        if *byte == b'\n' || unfinished.len() >= room {
            pane.push(Mood::Plain, visible(&std::mem::take(unfinished)));
        }
        unfinished.extend(Some(*byte).filter(|byte| *byte != b'\n'));
    }
    if !unfinished.is_empty() {
        pane.push(Mood::Plain, visible(unfinished));
    }
}

/// The text of a line, without colour codes and without anything that a `\r` has overwritten.
fn visible(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line);
    let last = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
    let mut parts = last.split("\x1b[");
    let first = parts.next().unwrap_or_default();
    let rest = parts.map(|part| part.split_once(|c| matches!(c, '@'..='~')).unwrap_or_default().1);
    [first].into_iter().chain(rest).collect::<String>().replace('\t', "    ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_read_as_on_a_terminal_wherever_the_chunks_end() {
        let long = "é".repeat(600);
        let output = format!("\x1b[1;31mred\x1b[0m\r\n\n10%\r100%\n{long}\nstill typ");
        for size in [1, 7, output.len()] {
            let (mut pane, mut unfinished) = (Pane::default(), Vec::new());
            for chunk in output.as_bytes().chunks(size) {
                append(&mut pane, &mut unfinished, chunk);
            }
            let lines: Vec<_> = pane.lines.iter().map(|(_, text)| text.as_str()).collect();
            assert_eq!(lines, ["red", "", "100%", &long[..996], &long[996..], "still typ"]);
        }
    }
}
