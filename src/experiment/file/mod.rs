//! Reads an experiment file. `docs/experiments.md` describes it.

mod entry;
mod limits;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use entry::{Entry, Parsed, distinct, entries, line_at};
pub use limits::amount;
use toml::de::DeTable;

use super::Experiment;
use super::probe::{Probe, locate};
use crate::model::text::{pasted_flaw, suggest};
use crate::model::time::parse_duration;
use crate::model::{Expectation, Fault, FaultKind, Limit, Measure, Slot, Wrapped};
use crate::session::Analysis;

const VERSION: &str = "1";
const MAX_LISTED: usize = 100;
const DEFAULT_WARMUP: Duration = Duration::from_secs(10);
const DEFAULT_COOLDOWN: Duration = Duration::from_secs(30);
const DEFAULT_PROBE_TIMEOUT: Duration = Duration::from_secs(30);
const KEYS: [&str; 13] = [
    "version",
    "name",
    "description",
    "seed",
    "warmup",
    "cooldown",
    "timeout",
    "topics",
    "completed_by",
    "fault",
    "expect",
    "probe",
    "abort",
];

/// The command around which an experiment is to run.
pub struct Around {
    pub command: Wrapped,
    /// The default agent, for faults that name none.
    pub agent: Option<String>,
}

/// Parses a command's timeout. Its maximum is the longest time that a fault can last.
pub fn timeout(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(&text.to_lowercase())?;
    Fault::check_duration(duration).map_err(|_| "give from 1ms to 24h".to_owned())
}

impl Experiment {
    /// Parses an experiment. `path` is where `source` was read from, and must be absolute. The
    /// caller reads the tables that a config file can have too, such as `[detect]`.
    pub fn parse(
        source: &str,
        path: &Path,
        seed: Option<u64>,
        around: Option<Around>,
    ) -> Result<Self, String> {
        let experiment = Self::parse_with_any_faults(source, path, seed, around)?;
        if experiment.plan.faults.is_empty() {
            return Err("it arms nothing; add a [[fault]] with a `kind`".to_owned());
        }
        Ok(experiment)
    }

    /// Like [`Self::parse`], but accepts a file with no faults, as the baseline of `explore` is.
    pub fn parse_with_any_faults(
        source: &str,
        path: &Path,
        seed: Option<u64>,
        around: Option<Around>,
    ) -> Result<Self, String> {
        let document = DeTable::parse(source).map_err(|error| {
            let line = line_at(source, error.span().map_or(0, |span| span.start));
            let flaw = source.lines().nth(line - 1).and_then(pasted_flaw);
            format!("line {line}: {}", flaw.unwrap_or(error.message()))
        })?;
        let top = distinct(entries(document.get_ref(), source))?;
        if let Some(version) = top.iter().find(|entry| entry.key == "version")
            && version.text()? != VERSION
        {
            let cause = format!("this faultdeck reads version {VERSION}; upgrade");
            return Err(version.error(cause));
        }
        let mut experiment = Self::default();
        experiment.plan.name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        (experiment.plan.warmup, experiment.plan.cooldown) = (DEFAULT_WARMUP, DEFAULT_COOLDOWN);
        top.iter().try_for_each(|entry| experiment.read_setting(entry))?;
        experiment.plan.seed = seed.unwrap_or(experiment.plan.seed);
        let (command, agent) = around.map(|it| (it.command, it.agent)).unzip();
        if command.is_some() {
            (experiment.plan.warmup, experiment.plan.cooldown) = (Duration::ZERO, Duration::ZERO);
            experiment.plan.command = command;
        }
        let folder = path.parent().unwrap_or(path);
        top.iter().try_for_each(|entry| experiment.read_table(entry, folder))?;

        let plan = &mut experiment.plan;
        for (slot, fault) in plan.faults.iter_mut().zip(&mut experiment.faults) {
            fault.agent = fault.agent.take().or_else(|| agent.clone().flatten());
            slot.arguments = fault.arguments();
        }
        if plan.expectations.is_empty() && plan.probes.is_empty() {
            let (measure, limit) = (Measure::Findings(None), Limit::AtMost(0.0));
            plan.expectations.push(Expectation { measure, agent: None, limit });
        }
        Ok(experiment)
    }

    fn read_setting(&mut self, entry: &Entry<'_>) -> Parsed<()> {
        let plan = &mut self.plan;
        match entry.key.as_str() {
            "name" if entry.text()?.trim().is_empty() => {}
            "name" => plan.name = entry.text()?,
            "description" => plan.description = Some(entry.text()?.trim().replace('\r', "")),
            "seed" => {
                let seed = entry.text()?.trim().parse();
                plan.seed = seed.map_err(|_| entry.error("give a whole number, 0 or more"))?;
            }
            "warmup" => plan.warmup = entry.duration()?,
            "cooldown" => plan.cooldown = entry.duration()?,
            "timeout" => {
                self.timeout = Some(timeout(&entry.text()?).map_err(|cause| entry.error(cause))?);
            }
            "topics" => self.topics = entry.texts()?,
            "completed_by" => plan.completed_by = entry.texts()?,
            key if KEYS.contains(&key) || Analysis::TABLES.contains(&entry.name) => {}
            _ => return Err(entry.unknown(KEYS.into_iter().chain(Analysis::TABLES))),
        }
        Ok(())
    }

    fn read_table(&mut self, entry: &Entry<'_>, folder: &Path) -> Parsed<()> {
        let listed = || match entry.items() {
            items if items.len() > MAX_LISTED => Err(entry.error("there can be at most 100")),
            items if items.iter().all(Entry::is_table) => Ok(items),
            _ => Err(entry.error(format!("write each as a table: [[{}]]", entry.key))),
        };
        match entry.key.as_str() {
            "fault" => listed()?.iter().try_for_each(|table| self.read_fault(table)),
            "probe" => listed()?.iter().try_for_each(|table| self.read_probe(table, folder)),
            "expect" => limits::expectations(entry, None, &mut self.plan),
            "abort" => limits::abort_limits(entry).map(|limits| self.guard.limits = limits),
            _ => Ok(()),
        }
    }

    fn read_fault(&mut self, table: &Entry<'_>) -> Parsed<()> {
        let members = distinct(table.members()?)?;
        let Some(named) = members.iter().find(|entry| entry.key == "kind") else {
            let slip = members.iter().find(|entry| strsim::jaro_winkler(&entry.key, "kind") > 0.8);
            let lack = || table.error("it needs a `kind`, such as \"latency\"");
            return Err(slip.map_or_else(lack, |entry| entry.unknown(["kind"])));
        };
        let kind: FaultKind = named.text()?.trim().parse().map_err(|cause| named.at_line(cause))?;
        let own = kind.settings().iter().map(|setting| setting.name);
        let known: Vec<_> = own.chain(Fault::COMMON_SETTINGS).chain(["after", "for"]).collect();
        let (mut after, mut flags) = (Duration::ZERO, Vec::new());
        let mut lasts =
            if self.plan.command.is_some() { Slot::TO_THE_END } else { Fault::DEFAULT_DURATION };
        for entry in &members {
            let flag = known.iter().find(|flag| flag.replace('-', "_") == entry.key);
            match flag.copied() {
                None if entry.key == "kind" => {}
                None => return Err(entry.unknown(known)),
                Some("after") => after = entry.duration()?,
                Some("for") => {
                    lasts =
                        Fault::check_duration(entry.duration()?).map_err(|it| entry.error(it))?;
                }
                Some("where") => {
                    flags.extend(conditions(entry)?.into_iter().map(|it| ("where", it)));
                }
                Some("value") => flags.push(("value", json_value(entry)?)),
                Some(flag) => flags.push((flag, entry.text()?)),
            }
        }
        let flags = flags.iter().map(|(flag, text)| (*flag, text.as_str()));
        let mut fault = Fault::from_flags(kind.name(), flags).map_err(|cause| {
            let names =
                |entry: &&Entry<'_>| cause.contains(&format!("--{}", entry.key.replace('_', "-")));
            let culprit = members.iter().find(names).unwrap_or(table);
            let as_keys = |text: String, flag: &&str| {
                text.replace(&format!("--{flag}"), &format!("`{flag}`"))
            };
            culprit.at_line(known.iter().fold(cause.clone(), as_keys))
        })?;
        fault.seed = fault.seed.or(Some(self.plan.seed));
        self.plan.faults.push(Slot { arguments: fault.arguments(), after, lasts });
        self.faults.push(fault);
        Ok(())
    }

    fn read_probe(&mut self, table: &Entry<'_>, folder: &Path) -> Parsed<()> {
        let (mut name, mut command, mut folder) = (None, None, folder.to_owned());
        let (mut timeout, mut runs_before) = (DEFAULT_PROBE_TIMEOUT, true);
        for entry in distinct(table.members()?)? {
            match entry.key.as_str() {
                "name" => name = Some(entry.text()?),
                "command" => command = Some(entry),
                "folder" => folder.push(entry.text()?),
                "timeout" => timeout = entry.duration()?,
                "when" => match entry.text()?.to_lowercase().as_str() {
                    when @ ("both" | "after") => runs_before = when == "both",
                    other => return Err(entry.error(suggest(other, ["both", "after"]))),
                },
                _ => return Err(entry.unknown(["name", "command", "folder", "timeout", "when"])),
            }
        }
        let command = command.ok_or_else(|| table.error("it needs a `command`"))?;
        let words = command.texts()?;
        let Some((program, arguments)) = words.split_first().filter(|_| command.is_list()) else {
            return Err(
                command.error("no shell reads it, so give a list: [\"./check\", \"--all\"]")
            );
        };
        let Some(found) = locate(program, &folder) else {
            let place =
                if program.contains('/') { "from the experiment's folder" } else { "on PATH" };
            return Err(command.error(format!("no program `{program}` can be run {place}")));
        };
        self.plan.probes.push(name.unwrap_or_else(|| format!("probe {program}")));
        let arguments = arguments.to_vec();
        self.probes.push(Probe { program: found, arguments, folder, timeout, runs_before });
        Ok(())
    }
}

/// Reads `where`, which may be `"a=1"`, a list of such strings, or `{ "a" = 1 }`.
fn conditions(entry: &Entry<'_>) -> Parsed<Vec<String>> {
    if !entry.is_table() {
        return entry.texts();
    }
    let mut all = Vec::new();
    for member in entry.members()? {
        let joint = if member.is_table() { '.' } else { '=' };
        all.extend(conditions(&member)?.iter().map(|rest| format!("{}{joint}{rest}", member.name)));
    }
    Ok(all)
}

fn json_value(entry: &Entry<'_>) -> Parsed<String> {
    match entry.as_str() {
        Some(text) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
            Ok(text.into())
        }
        _ => entry.json(),
    }
}
