//! `faultdeck report`

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::config::Config;
use super::{Exit, output};
use crate::model::{FindingKind, Verdict};
use crate::observe::Board;
use crate::recording::Reader;
use crate::report::{Format, Gate, Report};
use crate::session::read_whole;

#[derive(clap::Args)]
pub struct Args {
    /// A recording or a file of events; - reads standard input
    file: PathBuf,
    /// Where the file's objects hold their events, such as session.steps; . if each is an event
    #[arg(long, value_name = "PATH")]
    events: Option<String>,
    #[command(flatten)]
    report: ReportArgs,
}

#[derive(clap::Args)]
pub struct ReportArgs {
    #[command(flatten)]
    pub output: OutputArgs,
    /// Exit 1 if there is a finding of these kinds, such as loop; 3 if they could not be checked
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    fail_on: Vec<FindingKind>,
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// The form of the report on standard output
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    #[arg(
        long,
        short,
        value_name = "FILE",
        help = "Write a report to this file too: .txt, .json, .md, .html, or .xml for JUnit"
    )]
    output: Vec<PathBuf>,
}

fn format_of(path: &Path) -> Result<Format> {
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    Ok(match ending.as_str() {
        "txt" => Format::Text,
        "json" => Format::Json,
        "md" => Format::Markdown,
        "html" | "htm" => Format::Html,
        "xml" => Format::Junit,
        _ => bail!("end its name with .txt, .json, .md, .html or .xml, which chooses the form"),
    })
}

impl OutputArgs {
    pub fn names_files(&self) -> bool {
        !self.output.is_empty()
    }

    /// Checks before a long run that each report can be written, and would not overwrite a file in
    /// `taken`.
    pub fn check(&self, taken: &[Option<&PathBuf>]) -> Result<()> {
        let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        let check = |path: &PathBuf| {
            format_of(path)?;
            let is_taken = taken.iter().flatten().any(|other| real(other) == real(path));
            ensure!(!is_taken, "this command has another use for that file");
            if path.exists() {
                File::options().append(true).open(path)?;
            } else {
                let path = std::path::absolute(path)?;
                let folder = path.parent().unwrap_or(&path);
                std::fs::create_dir_all(folder)?;
                tempfile::tempfile_in(folder)?;
            }
            Ok(())
        };
        self.output.iter().try_for_each(|path| check(path).with_context(|| cannot_write(path)))
    }

    pub fn publish(&self, board: &Board, gate: Option<Gate>, shows_bodies: bool) -> Result<()> {
        let mut report = Report::of(board).with_gate(gate);
        report.shows_bodies = shows_bodies;
        let written = self.write(|format| report.render(format));
        // Repeat the verdict at the end, since a long report scrolls it off the screen.
        report.gate_reasons().for_each(|reason| output::warn(reason));
        report.headlines().for_each(|headline| output::note(&headline));
        written
    }

    /// Writes the reports. If one cannot be written, the others still are.
    pub fn write(&self, render: impl Fn(Format) -> String) -> Result<()> {
        let write = |path: &PathBuf| {
            std::fs::write(path, render(format_of(path)?)).with_context(|| cannot_write(path))
        };
        let written: Vec<_> = self.output.iter().map(write).collect();
        output::result(&render(self.format))?;
        written.into_iter().collect()
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write the report {}", path.display())
}

/// The exit code for the worst of `verdicts`.
pub fn exit_of(verdicts: &[Option<Verdict>]) -> Exit {
    if verdicts.contains(&Some(Verdict::Fail)) {
        Exit::Failed
    } else if verdicts.contains(&Some(Verdict::Inconclusive)) {
        Exit::Inconclusive
    } else {
        Exit::Success
    }
}

impl ReportArgs {
    /// Prints the report and returns the exit code. A command's exit is always reported, but
    /// affects the code only with `judges_command`, which is for the run that started the command.
    pub fn print(&self, board: &Board, judges_command: bool, shows_bodies: bool) -> Result<Exit> {
        let gate = Gate::of(board, &self.fail_on, judges_command);
        let verdicts =
            [board.experiment.as_ref().map(|it| it.verdict), gate.as_ref().map(|it| it.verdict)];
        self.output.publish(board, gate, shows_bodies)?;
        Ok(exit_of(&verdicts))
    }
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let mut reader = Reader::open(&args.file, args.events.as_deref())?;
    args.report.output.check(&[Some(&args.file)])?;
    let is_experiment = reader.preamble().is_some_and(|preamble| preamble.experiment);
    let analysis = if is_experiment { &config.mapped } else { &config.analysis };
    let board = read_whole(&mut reader, analysis, config.threads)?;
    reader.warning().inspect(|warning| output::warn(warning));
    args.report.print(&board, false, true)
}
