//! Prints what is built into the binary: example experiments, shell completions and the man page.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::{Cli, Exit, output};
use crate::experiment::{EXAMPLES, Experiment, example};

fn print(text: &[u8]) -> Result<Exit> {
    output::result(&String::from_utf8_lossy(text)).map(|()| Exit::Success)
}

pub fn examples(name: Option<&str>) -> Result<Exit> {
    if let Some(name) = name {
        let unknown = || format!("there is no example `{name}`; `faultdeck examples` lists them");
        return print(example(name).with_context(unknown)?.as_bytes());
    }
    let mut list = String::new();
    for (name, text) in EXAMPLES {
        let experiment = Experiment::parse(text, Path::new(name), None, None);
        writeln!(list, "{name:<18} {}", experiment.map_err(|cause| anyhow!(cause))?.plan.name)?;
    }
    print(list.as_bytes())
}

pub fn completions(shell: Shell) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "faultdeck", &mut script);
    print(&script)
}

/// With a folder, each command gets a page of its own there.
pub fn man(folder: Option<&Path>) -> Result<Exit> {
    if let Some(folder) = folder {
        std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
            .with_context(|| format!("cannot write to {}", folder.display()))?;
        return Ok(Exit::Success);
    }
    let mut page = Vec::new();
    Man::new(Cli::command()).render(&mut page)?;
    print(&page)
}
