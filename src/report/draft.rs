//! The faults that were armed by hand, as an experiment file.

use std::fmt::Write;
use std::time::Duration;

use toml::Value;

use crate::model::time::exact;
use crate::observe::Board;
use crate::observe::board::FaultState;

/// As many as an experiment may have.
const MAX_FAULTS: usize = 100;

/// The text of the experiment, or `None` if no fault was armed. It expects zero findings from each
/// detector that could check these events, except for kinds already seen before the faults.
pub fn experiment_file(board: &Board) -> Option<String> {
    let taken = board.faults.iter().filter(|record| record.state(board.now) != FaultState::Refused);
    let mut faults: Vec<_> = taken.rev().take(MAX_FAULTS).collect();
    faults.reverse();
    let first = faults.iter().map(|record| record.armed).min()?;
    let mut kinds: Vec<_> = faults.iter().map(|record| record.arm.fault.kind.as_str()).collect();
    kinds.dedup();
    let name = Value::from(format!("survives {}", kinds.join(", ")));
    let mut file = format!("version = 1\nname = {name}\nwarmup = \"10s\"\ncooldown = \"30s\"\n");
    let tenths = |time: Duration| {
        exact(Duration::from_millis((time.as_millis() as u64).div_ceil(100) * 100))
    };
    for record in faults {
        file += &record.arm.fault.table();
        if record.armed > first {
            let _ = writeln!(file, "after = \"{}\"", tenths(record.armed.since(first)));
        }
        let lasted = record.end().since(record.armed).max(Duration::from_millis(1));
        let _ = writeln!(file, "for = \"{}\"", tenths(lasted));
    }
    file.push_str("\n[expect]\n");
    let findings = board.findings.in_order();
    for state in board.detectors.iter().filter(|state| state.has_checked) {
        let was_there = findings.iter().any(|it| it.kind == state.kind && it.raised < first);
        let note = if was_there { "# seen before the faults too: " } else { "" };
        let _ = writeln!(file, "{note}{} = 0", state.kind);
    }
    Some(file)
}
