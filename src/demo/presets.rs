//! The faults that the demo's console offers on one key each.

use crate::model::Preset;

type Flags = &'static [(&'static str, &'static str)];

const PRESETS: &[(&str, &str, Flags)] = &[
    ("duplicate", "duplicate", &[("agent", "extractor"), ("on", "publish"), ("rate", "25%")]),
    (
        "reject",
        "set",
        &[
            ("agent", "validator"),
            ("on", "publish"),
            ("field", "payload.verdict"),
            ("value", "\"rejected\""),
        ],
    ),
    ("bloat", "token-bloat", &[("agent", "analyzer"), ("on", "llm"), ("factor", "20")]),
    (
        "drift",
        "drift",
        &[
            ("agent", "extractor"),
            ("on", "publish"),
            ("field", "payload.confidence"),
            ("mode", "label"),
            ("rate", "50%"),
        ],
    ),
    ("slow", "latency", &[("agent", "analyzer"), ("on", "tool"), ("factor", "10")]),
    ("drop", "drop", &[("agent", "validator"), ("on", "consume"), ("rate", "25%")]),
    ("crash", "crash", &[("agent", "payment"), ("rate", "25%")]),
    ("ship", "error", &[("agent", "shipping"), ("on", "tool"), ("status", "503")]),
];

pub fn presets() -> Vec<Preset> {
    let preset = |(name, kind, flags): &(&str, &str, Flags)| {
        Preset::from_flags(name, kind, flags).expect("the demo's presets are valid")
    };
    PRESETS.iter().map(preset).collect()
}
