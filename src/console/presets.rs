//! The ready-made faults on the number keys.

use crate::model::Preset;

/// There are this many number keys; further presets are in the deck only.
pub const ON_KEYS: usize = 9;

const GENERAL: [(&str, &str, (&str, &str)); 6] = [
    ("slow", "latency", ("delay", "2s")),
    ("duplicate", "duplicate", ("rate", "10%")),
    ("drop", "drop", ("rate", "10%")),
    ("drift", "drift", ("rate", "10%")),
    ("error", "error", ("rate", "25%")),
    ("bloat", "token-bloat", ("factor", "10")),
];

/// Faults that make sense on any system, for a user who has written no presets.
pub fn aimed_at(agent: Option<&str>) -> Vec<Preset> {
    let preset = |(name, kind, setting)| {
        let flags: Vec<_> =
            agent.map(|agent| ("agent", agent)).into_iter().chain([setting]).collect();
        Preset::from_flags(name, kind, &flags).expect("the general presets are valid")
    };
    GENERAL.map(preset).into()
}
