//! Writes lines on its own thread, so that a slow reader never blocks the caller.

use std::fmt::Display;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// When this many bytes are queued, further lines are dropped and counted.
const MAX_WAITING_BYTES: usize = 32 << 20;

#[derive(Default)]
struct Queue {
    text: String,
    /// Running totals of lines: `accepted` into the queue, `handled` by the writer thread (even if
    /// the write failed), and `dropped` for any reason.
    accepted: u64,
    handled: u64,
    dropped: u64,
    is_closed: bool,
    is_failing: bool,
    /// Why lines began to be dropped. It is kept until `take_failure` is called.
    failure: Option<String>,
}

impl Queue {
    fn drop_lines(&mut self, count: u64, reason: &dyn Display) {
        self.dropped += count;
        if !std::mem::replace(&mut self.is_failing, true) {
            self.failure = Some(reason.to_string());
        }
    }
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

pub struct LineWriter(Arc<Shared>);

impl LineWriter {
    pub fn to(output: impl Write + Send + 'static) -> Self {
        let shared = Arc::new(Shared::default());
        let for_thread = Arc::clone(&shared);
        std::thread::spawn(move || keep_writing(&for_thread, output));
        Self(shared)
    }

    /// Queues `line`, which must not contain a line break. Never blocks.
    pub fn write(&self, line: &str) {
        let mut queue = self.0.queue.lock();
        if queue.text.len() + line.len() > MAX_WAITING_BYTES {
            queue.drop_lines(1, &"its reader does not keep up");
        } else {
            queue.text.extend([line, "\n"]);
            queue.accepted += 1;
            self.0.changed.notify_all();
        }
    }

    /// Waits for the lines queued so far to be written. Returns false on a timeout.
    pub fn flush(&self, patience: Duration) -> bool {
        let mut queue = self.0.queue.lock();
        let accepted = queue.accepted;
        self.0.changed.wait_while_for(&mut queue, |it| it.handled < accepted, patience);
        queue.handled >= accepted
    }

    /// Why lines are being dropped. The reason is returned only once for each run of failures.
    pub fn take_failure(&self) -> Option<String> {
        self.0.queue.lock().failure.take()
    }

    /// How many lines were dropped, because the queue was full or a write failed.
    pub fn dropped(&self) -> u64 {
        self.0.queue.lock().dropped
    }
}

impl Drop for LineWriter {
    fn drop(&mut self) {
        self.0.queue.lock().is_closed = true;
        self.0.changed.notify_all();
    }
}

fn keep_writing(shared: &Shared, mut output: impl Write) {
    loop {
        let mut queue = shared.queue.lock();
        shared.changed.wait_while(&mut queue, |it| it.text.is_empty() && !it.is_closed);
        let (text, count) = (std::mem::take(&mut queue.text), queue.accepted - queue.handled);
        drop(queue);
        if text.is_empty() {
            return;
        }
        let written = output.write_all(text.as_bytes()).and_then(|()| output.flush());
        let mut queue = shared.queue.lock();
        queue.handled += count;
        match written {
            Ok(()) => queue.is_failing = false,
            Err(error) => queue.drop_lines(count, &error),
        }
        shared.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_reader_that_stalls_loses_only_the_lines_that_are_counted() {
        let (mut reader, pipe) = std::io::pipe().unwrap();
        let (lines, line, total) = (LineWriter::to(pipe), "x".repeat(1 << 20), 80);
        (0..total).for_each(|_| lines.write(&line));
        assert!(!lines.flush(Duration::from_millis(10)));
        let dropped = lines.dropped() as usize;
        drop(lines);
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert!(dropped > 0);
        assert_eq!(text.len(), (total - dropped) * (line.len() + 1));
    }

    #[test]
    fn lines_to_a_reader_that_has_left_are_counted() {
        let (_, pipe) = std::io::pipe().unwrap();
        let lines = LineWriter::to(pipe);
        // Another test's child process may hold the reading end for a moment.
        while lines.dropped() == 0 {
            lines.write("one");
            assert!(lines.flush(Duration::from_secs(60)));
        }
        assert!(lines.take_failure().is_some() && lines.take_failure().is_none());
    }
}
