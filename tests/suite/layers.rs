//! Holds the architecture: a module uses only the layers below it, and the logic does no I/O.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::repository;

const LAYERS: [&[&str]; 9] = [
    &["model"],
    &["decode", "observe", "control"],
    &["credentials", "fault"],
    &["explore"],
    &["net"],
    &["bus", "recording", "registry", "report"],
    &["session", "intercept"],
    &["console", "experiment", "demo", "otlp", "serve"],
    &["cli"],
];
/// The layers up to this one do no I/O and read no clock.
const LAST_PURE_LAYER: usize = 3;
/// The crate's root files, and helpers that exist only in tests.
const OUTSIDE: [&str; 4] = ["lib", "main", "testing", "fuzz"];
const IMPURE: [&str; 9] = [
    "tokio",
    "rdkafka",
    "std::fs",
    "std::net",
    "std::thread",
    "std::env",
    "std::process",
    "Instant::now",
    "SystemTime::now",
];

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|modules| modules.contains(&module))
}

pub fn rust_files(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) => path
            .extension()
            .filter(|ending| *ending == "rs")
            .map(|_| path.to_owned())
            .into_iter()
            .collect(),
    }
}

/// A file without its comments and its tests.
pub fn product_code(file: &str) -> String {
    let lines = file.lines().map(str::trim).filter(|line| !line.starts_with("//"));
    lines.take_while(|line| !line.starts_with("mod tests {")).collect::<Vec<_>>().join("\n")
}

/// What `code`, which belongs to `module`, must not contain.
fn violations(module: &str, code: &str) -> Vec<String> {
    let layer = layer_of(module).unwrap_or_else(|| panic!("`{module}` has no layer"));
    let code = product_code(code);
    // Anything else after `crate::`, such as a brace or a re-export, would hide its module.
    let used = code.split("crate::").skip(1).map(|rest| {
        rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
    });
    let upward =
        used.filter(|used| *used != module && layer_of(used).is_none_or(|other| other >= layer));
    let impure = IMPURE.into_iter().filter(|name| layer <= LAST_PURE_LAYER && code.contains(name));
    let client = ["rdkafka", "lapin", "aws_sdk"]
        .into_iter()
        .filter(|name| layer > LAST_PURE_LAYER && module != "bus" && code.contains(name));
    upward.chain(impure).chain(client).map(|name| format!("uses `{name}`")).collect()
}

#[test]
fn every_module_keeps_to_its_layer() {
    let source = repository("src");
    let mut found = Vec::new();
    for file in rust_files(&source) {
        let relative = file.strip_prefix(&source).unwrap().with_extension("");
        let module = relative.iter().next().unwrap().to_str().unwrap();
        if !OUTSIDE.contains(&module) && !relative.iter().any(|part| part == "tests") {
            let problems = violations(module, &std::fs::read_to_string(&file).unwrap());
            found.extend(
                problems.iter().map(|problem| format!("{}: {problem}", relative.display())),
            );
        }
    }
    assert_eq!(found, Vec::<String>::new());
}

#[test]
fn one_module_turns_bytes_into_text() {
    let source = repository("src");
    let knows_encodings = |file: &PathBuf| {
        let code = std::fs::read_to_string(file).unwrap().to_lowercase();
        let code = code.split("mod tests {").next().unwrap_or_default();
        ["feff", "0xef", "\\xef", "encoding_rs"].iter().any(|sign| code.contains(sign))
    };
    let mut files = rust_files(&source);
    files.retain(|file| {
        !file.strip_prefix(&source).unwrap().with_extension("").iter().any(|part| part == "tests")
            && knows_encodings(file)
    });
    assert_eq!(files, [source.join("model/encoding.rs")]);
}

#[test]
fn the_interceptor_alone_builds_no_console_command_line_or_database() {
    let heavy_crates = |flags: &[&str]| {
        let mut tree = Command::new(env!("CARGO"));
        tree.args(["tree", "--frozen", "--edges=no-dev", "--prefix=none"]).args(flags);
        let output = tree.current_dir(repository("")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let crates = String::from_utf8(output.stdout).unwrap();
        let heavy = ["clap", "hyper", "libsqlite3-sys", "ratatui", "redis"];
        heavy.into_iter().filter(|name| crates.contains(&format!("\n{name} v"))).count()
    };
    assert_eq!((heavy_crates(&[]), heavy_crates(&["--no-default-features"])), (5, 0));
}

#[test]
fn the_check_catches_each_kind_of_breach() {
    assert!(
        violations("bus", "use crate::model::Event; use crate::bus::Tap; rdkafka::x").is_empty()
    );
    for (module, code) in [
        ("model", "use crate::bus::Tap;"),
        ("observe", "use crate::decode::Decoder;"),
        ("observe", "use crate::{model, bus};"),
        ("decode", "use crate::fault::json;"),
        ("fault", "let now = Instant::now();"),
        ("session", "use rdkafka::Offset;"),
    ] {
        assert_eq!(violations(module, code).len(), 1, "{module}: {code}");
    }
}
