//! Writes an experiment file for each weakness.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::progress::Progress;
use crate::explore::{Ending, Oracle, Schedule, Search, Weakness};
use crate::model::Point;

const MAX_NAME_CHARS: usize = 80;

fn cannot_write(folder: &Path) -> String {
    format!("cannot write to {}; give --out another folder", folder.display())
}

/// Checks that the folder is writable before a long exploration starts. It leaves nothing behind.
pub fn check(folder: &Path) -> Result<()> {
    let folder = std::path::absolute(folder)?;
    let existing = folder.ancestors().find(|path| path.exists()).unwrap_or(&folder);
    tempfile::tempfile_in(existing).map(drop).with_context(|| cannot_write(&folder))
}

/// Sets the verdict and writes a file for each weakness. `schedule` gives the faults and times that
/// reproduce a weakness under `faultdeck run`.
pub fn conclude(
    progress: &Progress,
    ending: Ending,
    (search, oracle, folder): (&Search, &Oracle, &Path),
    schedule: impl Fn(&Weakness) -> Schedule,
) -> Result<()> {
    let mut written = Ok(());
    progress.change(|exploration| {
        exploration.update(search);
        exploration.conclude(ending);
        written = exploration.weaknesses.iter_mut().try_for_each(|weakness| {
            let schedule = schedule(weakness);
            let when = search.describe(weakness.case);
            let text = oracle.weakness_file(&when, &weakness.summary, &weakness.broke, &schedule);
            weakness.faults = schedule.faults;
            let path = write(folder, &name_of(search, weakness), &text);
            weakness.experiment =
                Some(path.with_context(|| cannot_write(folder))?.display().to_string());
            Ok(())
        });
    });
    written
}

/// A file name such as `book-lost-ack` or `payment-duplicate`. It has no slashes or dots, so it
/// cannot escape the folder.
fn name_of(search: &Search, weakness: &Weakness) -> String {
    let parts = search.faults(weakness.case).iter().map(|injection| {
        let site = &injection.site;
        let is_named = site.point == Point::Tool || (!site.is_in_fleet() && !site.name.is_empty());
        let place = if is_named {
            site.name.to_string()
        } else {
            format!("{} {}", search.agent_of(injection), site.point)
        };
        format!("{place} {}", injection.kind)
    });
    let words = parts.collect::<Vec<_>>().join(" ").to_lowercase();
    let words = words
        .split(|it: char| !it.is_ascii_alphanumeric() && it != '_')
        .filter(|it| !it.is_empty());
    words.collect::<Vec<_>>().join("-").chars().take(MAX_NAME_CHARS).collect()
}

/// Writes `NAME.toml`. If that file exists with other contents, it is kept, and the new one is
/// `NAME-2.toml`, and so on.
fn write(folder: &Path, name: &str, text: &str) -> Result<PathBuf> {
    std::fs::create_dir_all(folder)?;
    let mut path = folder.join(format!("{name}.toml"));
    for number in 2.. {
        match std::fs::File::create_new(&path) {
            Ok(mut file) => file.write_all(text.as_bytes())?,
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            Err(_) if std::fs::read(&path).is_ok_and(|there| there == text.as_bytes()) => {}
            Err(_) => {
                path = folder.join(format!("{name}-{number}.toml"));
                continue;
            }
        }
        break;
    }
    Ok(path)
}
