//! Recordings, experiments, the config and a theme.

use serde_json::Value;

use super::{assert_members_kept, give, output, read};
use crate::screen::Screen;
use crate::support::User;

const RECORDINGS: [&str; 5] =
    ["watch.jsonl", "wrap.jsonl", "judged.jsonl.zst", "aborted.jsonl.zst", "interrupted.jsonl.zst"];
const CONFIG: [&str; 5] =
    ["config.toml", "theme.toml", "schema.json", "secret.txt", "recordings/watch.jsonl"];

/// What a recording holds, as opposed to what is made of it. A `*` stands for each item of a list.
const FACTS: [&str; 22] = [
    "events",
    "unreadable",
    "first_unreadable.place",
    "input_tokens",
    "output_tokens",
    "gap_count",
    "gaps.*.topic",
    "gaps.*.missed",
    "agents.*.name",
    "agents.*.events",
    "faults.*.id",
    "faults.*.arguments",
    "faults.*.operator",
    "faults.*.hits",
    "faults.*.armed",
    "finding_counts.duplicate_key",
    "finding_counts.duplicate_effect",
    "experiment.name",
    "experiment.description",
    "experiment.phases.*.phase",
    "experiment.phases.*.start",
    // None of them is a pass, which a stricter judge might withhold.
    "verdict",
];

fn values_at<'a>(document: &'a Value, path: &str) -> Vec<&'a Value> {
    path.split('.').fold(vec![document], |values, step| match step {
        "*" => values.into_iter().filter_map(Value::as_array).flatten().collect(),
        name => values.into_iter().filter_map(|value| value.get(name)).collect(),
    })
}

#[track_caller]
fn assert_same_facts(name: &str, released: &Value, today: &Value) {
    for path in FACTS {
        assert_eq!(values_at(today, path), values_at(released, path), "{path} of {name}");
    }
}

#[test]
fn recordings_open_whole_and_their_reports_keep_every_member() {
    let user = User::new();
    let reports = RECORDINGS.map(|name| {
        give(&user, &[&format!("recordings/{name}")]);
        let outcome = user.run(&format!("report recordings/{name} --format json"));
        // A warning that the file is cut or damaged names it.
        assert!(!outcome.stderr.contains(name), "{}", outcome.stderr);
        let (released, today): (_, Value) =
            (output(name), serde_json::from_str(&outcome.stdout).expect(&outcome.stderr));
        assert_same_facts(name, &released, &today);
        let checks = "experiment.expectations.*.name";
        let names = values_at(&today, checks);
        assert!(values_at(&released, checks).iter().all(|it| names.contains(it)), "{names:?}");
        (released, today)
    });
    assert_members_kept(reports.iter().map(|it| &it.0), reports.iter().map(|it| &it.1));
}

#[test]
fn doctor_keeps_every_member() {
    let user = User::new();
    give(&user, &["recordings/watch.jsonl"]);
    let today = user.run("doctor recordings/watch.jsonl --format json").json();
    assert_members_kept([&output("doctor-file")], [&today]);
}

#[test]
fn a_config_with_every_key_is_read_and_its_mapping_and_prices_apply() {
    let user = User::new();
    give(&user, &CONFIG);
    let today = user.run("report recordings/watch.jsonl --format json --config config.toml").json();
    let released = output("configured");
    assert_same_facts("the configured report", &released, &today);
    assert_eq!(today["cost"], released["cost"]);
}

#[test]
fn the_console_takes_the_theme_and_shows_the_bookmark() {
    let user = User::new().with("COLORTERM", "truecolor");
    give(&user, &CONFIG);
    let mut screen = Screen::open(&user, "replay recordings/watch.jsonl --config config.toml");
    screen.wait_for("orders").press("$").wait_for("deploy starts");
    assert!(screen.output().contains("48;2;1;2;3"), "the theme's background is not in use");
}

#[test]
fn an_experiment_with_every_key_is_understood_as_before() {
    let user = User::new();
    give(&user, &["every-key.toml"]);
    let outcome = user.run("run every-key.toml --dry-run");
    for line in read("outputs/every-key.txt").lines() {
        assert!(outcome.ok().contains(line), "no `{line}` in\n{}", outcome.ok());
    }
}
