//! Experiment files: those that trials are judged by, and those that reproduce a weakness.

use std::fmt::Write;
use std::time::Duration;

use toml::{Table, Value};

use crate::model::Fault;
use crate::model::time::exact;

/// The keys that `explore` sets itself, and so ignores in the user's file.
const OWN_KEYS: [&str; 7] =
    ["version", "name", "description", "seed", "warmup", "cooldown", "fault"];

/// Defines what counts as broken: doing worse than the baseline, or failing a check in the user's
/// file.
#[derive(Clone, Default)]
pub struct Oracle {
    /// The keys and tables that every file gets.
    settings: Table,
    /// The expectations that the baseline supplies, each with its limit.
    limits: Vec<(String, i64)>,
    /// The tokens that one conversation may spend.
    budget: Option<u64>,
}

/// The faults of one file, and its times.
#[derive(Default)]
pub struct Schedule {
    pub faults: Vec<Fault>,
    /// The warm-up, how long the faults last, and the cooldown. A command needs none of them.
    pub phases: Option<[Duration; 3]>,
}

/// Normalises keys as the experiment parser does: to lower case, with `-` replaced by `_`.
fn with_plain_keys(table: Table) -> Table {
    table.into_iter().map(|(key, value)| (key.to_lowercase().replace('-', "_"), value)).collect()
}

fn merge(table: &mut Table, over: Table) {
    for (key, value) in over {
        match (table.get_mut(&key), value) {
            (Some(Value::Table(own)), Value::Table(over)) => merge(own, over),
            (_, value) => drop(table.insert(key, value)),
        }
    }
}

fn nested(path: &[&str], value: Value) -> Table {
    let wrap = |value, key: &&str| Value::Table(Table::from_iter([((*key).to_owned(), value)]));
    match path.iter().rev().fold(value, wrap) {
        Value::Table(table) => table,
        _ => Table::new(),
    }
}

impl Oracle {
    /// `file` is the user's, and `folder` is where its probes run.
    pub fn with(file: Table, folder: &str) -> Self {
        let mut settings = with_plain_keys(file);
        settings.retain(|key, _| !OWN_KEYS.contains(&key));
        if let Some(Value::Table(expectations)) = settings.remove("expect") {
            settings.insert("expect".into(), with_plain_keys(expectations).into());
        }
        let probes = match settings.remove("probe") {
            Some(Value::Array(probes)) => probes,
            probe => probe.into_iter().collect(),
        };
        let placed = probes.into_iter().filter_map(|probe| {
            let mut probe = with_plain_keys(probe.try_into().ok()?);
            let own = probe.get("folder").and_then(Value::as_str).unwrap_or_default();
            let place = std::path::Path::new(folder).join(own).to_string_lossy().into_owned();
            probe.insert("folder".into(), place.into());
            Some(Value::Table(probe))
        });
        let placed: Vec<_> = placed.collect();
        settings.extend((!placed.is_empty()).then(|| ("probe".to_owned(), placed.into())));
        Self { settings, ..Self::default() }
    }

    pub fn has(&self, key: &str) -> bool {
        self.settings.contains_key(key)
    }

    /// Sets the value at `path` in every generated file, overriding the user's file.
    pub fn set(&mut self, path: &[&str], value: Value) {
        merge(&mut self.settings, nested(path, value));
    }

    /// Expects at most `limit` of this measure, unless the user has a limit of their own.
    pub fn expect(&mut self, measure: &str, limit: u64) {
        if self.settings.get("expect").is_none_or(|table| table.get(measure).is_none()) {
            self.limits.push((measure.to_owned(), limit as i64));
        }
    }

    pub fn limit_conversations(&mut self, tokens: u64) {
        self.budget = Some(tokens);
        self.expect("token_spike", 0);
    }

    /// The names of the checks that the baseline supplies.
    pub fn defaults(&self) -> Vec<String> {
        self.limits.iter().map(|(name, _)| name.clone()).collect()
    }

    /// The file that a trial of these faults is judged by.
    pub fn trial_file(&self, schedule: &Schedule) -> String {
        self.file("", schedule, |_| true)
    }

    /// The file that reproduces a weakness, whose faults `when` describes. Of the default checks,
    /// it keeps only those in `broke`.
    pub fn weakness_file(
        &self,
        when: &str,
        summary: &str,
        broke: &[String],
        schedule: &Schedule,
    ) -> String {
        let name = Value::from(format!("should hold when {when}"));
        let head = format!("name = {name}\ndescription = {}\n", Value::from(summary));
        self.file(&head, schedule, |check| broke.iter().any(|name| name == check))
    }

    fn file(&self, head: &str, schedule: &Schedule, is_wanted: impl Fn(&str) -> bool) -> String {
        let mut settings = self.settings.clone();
        for (name, limit) in self.limits.iter().filter(|(name, _)| is_wanted(name)) {
            merge(&mut settings, nested(&["expect", name], (*limit).into()));
        }
        if let Some(tokens) = self.budget.filter(|_| is_wanted("token_spike")) {
            let path = ["detect", "token_spike", "budget_per_conversation"];
            let mut budget = nested(&path, (tokens as i64).into());
            merge(&mut budget, settings);
            settings = budget;
        }
        let is_table =
            |value: &Value| value.is_table() || value.get(0).is_some_and(Value::is_table);
        let (tables, keys): (Table, Table) = settings.into_iter().partition(|it| is_table(&it.1));
        let mut file = format!("version = 1\n{head}{keys}");
        if let Some([warmup, _, cooldown]) = schedule.phases.map(|phases| phases.map(exact)) {
            let _ = writeln!(file, "warmup = \"{warmup}\"\ncooldown = \"{cooldown}\"");
        }
        for fault in &schedule.faults {
            file += &fault.table();
            if let Some([_, lasts, _]) = schedule.phases {
                let _ = writeln!(file, "for = \"{}\"", exact(lasts));
            }
        }
        if tables.is_empty() { file } else { format!("{file}\n{tables}") }
    }
}
