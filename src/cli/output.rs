//! Results go to standard output; progress, warnings and errors to standard error.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};

use crate::model::text::printable;

/// A reader that has seen enough, such as `head`, is no error.
pub fn result(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}

/// One line, whatever `text` holds.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

pub fn warn(text: &str) {
    note(&format!("warning: {text}"));
}
