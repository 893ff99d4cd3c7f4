//! Results go to standard output; progress, warnings and errors to standard error.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};

use crate::model::text::printable;

/// Writes to standard output. A broken pipe, as from `head`, is not an error.
pub fn result(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}

/// Writes `text` to standard error as one line, with control characters replaced.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

pub fn warn(text: &str) {
    note(&format!("warning: {text}"));
}
