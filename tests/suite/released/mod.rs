//! What worked with the release still works. `tests/released` holds what that build made and took.

mod api;
mod control;
mod files;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{User, repository};

fn fixture(name: &str) -> PathBuf {
    repository("tests/released").join(name)
}

fn read(name: &str) -> String {
    std::fs::read_to_string(fixture(name)).unwrap()
}

/// What the release printed as JSON.
fn output(name: &str) -> Value {
    serde_json::from_str(&read(&format!("outputs/{name}.json"))).unwrap()
}

/// Copies fixtures into the user's folder, under the same relative names.
fn give(user: &User, names: &[&str]) {
    for name in names {
        std::fs::create_dir_all(user.path(name).parent().unwrap()).unwrap();
        std::fs::copy(fixture(name), user.path(name)).unwrap();
    }
}

/// The path of each member of some JSON documents, with its types other than null.
#[derive(Default)]
struct Members(BTreeMap<String, BTreeSet<&'static str>>);

impl Members {
    fn add(&mut self, path: &str, value: &Value) {
        let type_name = match value {
            Value::Null => None,
            Value::Bool(_) => Some("boolean"),
            Value::Number(number) => Some(if number.is_f64() { "fraction" } else { "integer" }),
            Value::String(_) => Some("string"),
            Value::Array(items) => {
                for item in items {
                    self.add(&format!("{path}[]"), item);
                }
                Some("array")
            }
            Value::Object(members) => {
                members.iter().for_each(|(name, it)| self.add(&format!("{path}.{name}"), it));
                Some("object")
            }
        };
        self.0.entry(path.to_owned()).or_default().extend(type_name);
    }

    /// The paths that `today` lacks, or has with other types. It may have more.
    fn broken_in(&self, today: &Self) -> Vec<&str> {
        let is_kept = |path: &str, types: &BTreeSet<_>| {
            today.0.get(path).is_some_and(|now| types.is_empty() || now == types)
        };
        self.0
            .iter()
            .filter(|(path, types)| !is_kept(path, types))
            .map(|(path, _)| &**path)
            .collect()
    }

    fn of<'a>(documents: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut members = Self::default();
        documents.into_iter().for_each(|document| members.add("", document));
        members
    }
}

#[track_caller]
fn assert_members_kept<'a>(
    released: impl IntoIterator<Item = &'a Value>,
    today: impl IntoIterator<Item = &'a Value>,
) {
    let released = Members::of(released);
    let broken = released.broken_in(&Members::of(today));
    assert!(broken.is_empty(), "these members are gone or have another type: {broken:?}");
}

#[test]
fn a_member_may_be_added_but_not_removed_or_given_another_type() {
    let released = Members::of([&json!({"a": [{"n": 1, "s": "x"}], "b": null, "c": 0.5, "d": 1})]);
    let today = Members::of([&json!({"a": [{"n": 1.5, "s": null}], "b": 1, "d": 2, "new": 1})]);
    assert_eq!(released.broken_in(&today), [".a[].n", ".a[].s", ".c"]);
}

#[test]
fn every_subcommand_and_flag_is_accepted() {
    // Arguments are parsed from left to right, so the help comes only if all before it is valid.
    let user = User::new();
    let start = |line| user.start(&format!("{line} --help"));
    for mistake in ["watch --headles", "report --format pdf", "report --format json --format json"]
    {
        assert_eq!(start(mistake).wait().code, Some(2), "{mistake}");
    }
    let lines = read("command-lines.txt");
    let runs: Vec<_> = lines.lines().map(|line| (line, start(line))).collect();
    for (line, run) in runs {
        let outcome = run.wait();
        assert!(outcome.stdout.contains("Usage:"), "{line}\n{}", outcome.stderr);
    }
}
