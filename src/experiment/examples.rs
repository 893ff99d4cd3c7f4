//! The files of `experiments/`, so that an installed binary has them too.

macro_rules! examples {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../experiments/", $name, ".toml")))),*]
    };
}

/// Each one's name and text.
pub const EXAMPLES: [(&str, &str); 10] = examples![
    "cascade",
    "crash",
    "drift",
    "duplicates",
    "enrichment-outage",
    "failed-publish",
    "mild-latency",
    "reorder",
    "shipping-failure",
    "validator-loop"
];

pub fn example(name: &str) -> Option<&'static str> {
    let name = name.strip_suffix(".toml").unwrap_or(name);
    EXAMPLES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, text)| *text)
}
