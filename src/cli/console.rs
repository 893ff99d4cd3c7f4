//! Chooses the console's look from flags, the config file and the environment, and opens it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::config::{Config, from_toml, read_text};
use super::{Exit, output};
use crate::console::{self, Look, Options, Theme};
use crate::model::text::{counted, suggest};
use crate::session::{Operator, Session, StopSignals};

#[derive(clap::Args)]
pub struct ConsoleArgs {
    /// terminal, dark, light, colorblind, or a theme file [default: terminal]
    #[arg(long, value_name = "NAME|FILE")]
    theme: Option<String>,
    /// Draw with ASCII characters only
    #[arg(long)]
    ascii: bool,
}

impl ConsoleArgs {
    /// `remedy` is the advice to print if there is no terminal.
    pub fn options(&self, config: &Config, remedy: &str) -> Result<Options> {
        let variable = |name| std::env::var(name).unwrap_or_default();
        let theme = match (&self.theme, &config.theme) {
            (Some(name), _) => load_theme(name, Path::new(""))?,
            (None, Some(name)) => load_theme(name, &config.folder)?,
            (None, None) if !variable("NO_COLOR").is_empty() => Theme::default(),
            (None, None) => load_theme("terminal", Path::new(""))?,
        };
        ensure!(console::is_available(), "the console needs a terminal; {remedy}");
        let look = Look {
            theme,
            ascii: self.ascii || config.ascii,
            true_color: matches!(variable("COLORTERM").as_str(), "truecolor" | "24bit"),
        };
        let presets = config.presets.clone();
        Ok(Options { look, file: None, presets, pane: None, leaving_disarms: false })
    }
}

fn load_theme(name: &str, folder: &Path) -> Result<Theme> {
    if let Some(theme) = Theme::built_in(name) {
        return Ok(theme);
    }
    let path = folder.join(name);
    if !path.exists() && !name.contains(['/', '.']) {
        bail!("unknown theme `{name}`; {}", suggest(name, Theme::names()));
    }
    let theme = read_text(&path).and_then(|text| Theme::from_file(&from_toml(&text)?));
    theme.with_context(|| path.display().to_string())
}

/// Runs the console, stops the session, and prints what was disarmed and recorded.
pub async fn show(
    session: Session,
    operator: Option<Operator>,
    signals: StopSignals,
    options: Options,
) -> Result<Exit> {
    let disarmed = console::run(&session, operator, signals, options).await;
    let recording = session.snapshots.borrow().recording.clone();
    let last = session.stop();
    match disarmed? {
        0 => {}
        count => output::note(&format!("Disarmed {}", counted(count as u64, "fault"))),
    }
    let last = last?;
    last.warning.inspect(|warning| output::warn(warning));
    if let Some(error) = last.recording_error {
        bail!("{error}; what was written before that can be read");
    }
    recording.inspect(|path| output::note(&format!("Recorded to {}", path.display())));
    Ok(Exit::Success)
}
