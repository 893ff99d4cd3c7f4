//! `--cassette`, for the commands that run an HTTP sidecar.

use std::path::PathBuf;

use anyhow::Result;

use super::output;
use crate::intercept::http::Cassette;
use crate::model::text::counted;

#[derive(clap::Args, Default)]
pub struct CassetteArgs {
    /// Serve the upstream's answers from this file; what it lacks is fetched and added
    #[arg(long, value_name = "FILE")]
    pub cassette: Option<PathBuf>,
    /// Contact no upstream; what the cassette lacks is an error
    #[arg(long, requires = "cassette")]
    pub offline: bool,
}

impl CassetteArgs {
    pub fn open(&self) -> Result<Option<Cassette>> {
        self.cassette.as_ref().map(|path| Cassette::open(path, self.offline)).transpose()
    }
}

/// Why a run proves nothing, if its cassette lacked an answer.
pub fn spoiled(cassette: Option<&Cassette>) -> Option<String> {
    let tally = cassette?.tally();
    Some(format!(
        "the cassette lacked {}, the first for {}; run it once without `--offline` to record what is new",
        counted(tally.missed, "answer"),
        tally.first_miss?
    ))
}

/// Finishes writing the cassette, and prints how many answers it replayed and recorded.
pub async fn close(cassette: Option<&Cassette>) {
    let Some(cassette) = cassette else { return };
    cassette.finish().await;
    let (name, tally) = (cassette.name(), cassette.tally());
    let (replayed, added) = (counted(tally.replayed, "answer"), tally.added);
    output::note(&format!("The cassette {name} replayed {replayed} and recorded {added}."));
}
