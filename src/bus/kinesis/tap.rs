//! Finds the streams that a plan asks for, and reads them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};

use super::client::Client;
use super::reader::{Origin, RELIST, Reader};
use super::shard::Cursor;
use super::streams;
use crate::bus::plumbing::{self, Inflow};
use crate::bus::{Health, Start, TapPlan};
use crate::model::Entry;

/// Starts the tap. It will see every message that is sent after this returns.
pub async fn start(client: Arc<Client>, plan: TapPlan, inflow: Inflow) -> Result<()> {
    let mut reader = Reader::new(Arc::clone(&client), None);
    let mut unreadable = discover(&client, &plan, &mut reader, None).await?;
    if let Some(name) = plan.required().find(|name| !reader.has(name)) {
        bail!(
            "there is no stream named {name} in {}; check the name and the region",
            client.region
        );
    }
    plumbing::spawn(async move {
        let mut discovered = Instant::now();
        while !inflow.is_closed() {
            for entry in reader.round(Duration::from_millis(500)).await {
                match entry {
                    Entry::Message(message) => inflow.message(message).await,
                    other => inflow.entry(other).await,
                }
            }
            if discovered.elapsed() >= RELIST {
                let found = discover(&client, &plan, &mut reader, Some(Start::Beginning)).await;
                unreadable = found.unwrap_or_else(|cause| Some(format!("{cause:#}")));
                discovered = Instant::now();
            }
            let health = reader.health();
            let problem = health.problem.clone().or(unreadable.clone());
            inflow.health(Health { problem, ..health }).await;
        }
    })
}

/// Adds the plan's new streams to `reader`. An unreadable stream is an error only if the plan
/// requires it by name. Otherwise the reason is returned as a warning.
async fn discover(
    client: &Client,
    plan: &TapPlan,
    reader: &mut Reader,
    instead: Option<Start>,
) -> Result<Option<String>> {
    let names = match plan.names() {
        Some(names) => names.into_iter().map(str::to_owned).collect(),
        None => streams::names(client).await?,
    };
    let mut unreadable = None;
    for name in names {
        let Some(start) = plan.start_of(&name).filter(|_| !reader.has(&name)) else { continue };
        let origin = match instead.unwrap_or(start) {
            Start::Now => Origin::Now,
            start => {
                let usual =
                    start.moment(SystemTime::now().into()).map_or(Cursor::Oldest, Cursor::Time);
                Origin::From { usual, by_shard: BTreeMap::new() }
            }
        };
        match reader.add(&name, origin).await {
            Err(cause) if plan.required().any(|required| required == name) => return Err(cause),
            Err(cause) => unreadable = Some(format!("{cause:#}")),
            Ok(_) => {}
        }
    }
    Ok(unreadable)
}
