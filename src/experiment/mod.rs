//! Experiments: the file, and the run that follows its schedule.
//!
//! This module gives no verdict. A run only adds its steps to the session's records, and the
//! observer judges from those, whether they are live or recorded.

mod dry_run;
mod examples;
mod file;
mod guard;
mod probe;
mod progress;
mod runner;

pub use dry_run::dry_run;
pub use examples::{EXAMPLES, example};
pub use file::{Around, amount, timeout};
pub use guard::Guard;
use probe::Probe;
pub use probe::locate;
pub use progress::{Narrator, Progress};
pub use runner::{Command, Runner, disarm_all};

use std::time::Duration;

use crate::model::{Fault, Plan, ProbeResult};

#[derive(Debug, Default)]
pub struct Experiment {
    pub plan: Plan,
    /// The topics to watch, or empty for all of them.
    pub topics: Vec<String>,
    /// How long a command may run.
    pub timeout: Option<Duration>,
    /// `faults` and `probes` are in the same order as in `plan`.
    faults: Vec<Fault>,
    probes: Vec<Probe>,
    pub guard: Guard,
}

impl Experiment {
    /// Runs the probes. If `before` is true, only those that run before the faults.
    pub async fn probe(&self, before: bool) -> Vec<ProbeResult> {
        let mut results = Vec::new();
        for probe in self.probes.iter().filter(|probe| probe.runs_before || !before) {
            results.push(probe.run(if before { "before" } else { "after" }).await.0);
        }
        results
    }
}
