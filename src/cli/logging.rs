//! Logs go to a file, because the console uses the terminal.

use std::path::PathBuf;

use tracing_appender::non_blocking::WorkerGuard;
use tracing_appender::rolling::{RollingFileAppender, Rotation};

const DAYS_KEPT: usize = 3;

/// An XDG base directory, such as `XDG_STATE_HOME`, with our own folder below it.
pub fn user_folder(variable: &str, under_home: &str) -> Option<PathBuf> {
    let base = std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    Some(base.or_else(|| Some(std::env::home_dir()?.join(under_home)))?.join("faultdeck"))
}

/// Without a writable folder there is simply no log.
pub fn start() -> Option<WorkerGuard> {
    let folder = user_folder("XDG_STATE_HOME", ".local/state")?;
    std::fs::create_dir_all(&folder).ok()?;
    let file = RollingFileAppender::builder().rotation(Rotation::DAILY).max_log_files(DAYS_KEPT);
    let file = file.filename_prefix("faultdeck").filename_suffix("log").build(folder).ok()?;
    let (writer, guard) = tracing_appender::non_blocking::NonBlockingBuilder::default()
        .buffered_lines_limit(1024)
        .finish(file);
    tracing_subscriber::fmt().with_writer(writer).with_target(false).try_init().ok()?;
    Some(guard)
}
