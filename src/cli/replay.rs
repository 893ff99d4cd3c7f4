//! `faultdeck replay`

use std::path::PathBuf;

use anyhow::Result;

use super::Exit;
use super::config::Config;
use super::console::{self, ConsoleArgs};
use crate::session::{Session, StopSignals};

#[derive(clap::Args)]
pub struct Args {
    /// A recording or a file of events
    file: PathBuf,
    /// Where the file's objects hold their events, such as session.steps; . if each is an event
    #[arg(long, value_name = "PATH")]
    events: Option<String>,
    /// The playback speed: a factor from 0.1, or max
    #[arg(long, default_value = "1", value_parser = parse_speed)]
    speed: f64,
    #[command(flatten)]
    console: ConsoleArgs,
}

fn parse_speed(text: &str) -> Result<f64, String> {
    if ["max", "unlimited"].contains(&text.to_lowercase().as_str()) {
        return Ok(f64::INFINITY);
    }
    let speed = text.trim_end_matches(['x', '×']).parse().ok().filter(|speed| *speed >= 0.1);
    speed.ok_or_else(|| "write a number from 0.1, such as 4, or max".to_owned())
}

pub async fn run(args: Args, config: &Config) -> Result<Exit> {
    let events = args.events.as_deref();
    let session =
        Session::replay(&args.file, events, &config.analysis, config.threads, args.speed)?;
    let mut options =
        args.console.options(config, "`faultdeck report` prints a file's findings")?;
    options.file = args.file.file_name().map(|name| name.to_string_lossy().into_owned());
    console::show(session, None, StopSignals::listen()?, options).await
}
