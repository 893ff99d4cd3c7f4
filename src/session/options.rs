//! The options of a live session, and the taps that it opens for them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::{Analysis, Link, Threads, Witness};
use crate::bus::{Offsets, Start, Tap, TapPlan};
use crate::model::{Plan, Text};

/// How far back the status topic is read. It is long enough to include a hello from every running
/// interceptor.
const STATUS_LOOK_BACK: Start = Start::Ago(Duration::from_secs(16));

pub struct LiveOptions {
    /// Names and globs. With none, only control and status are read.
    pub topics: Vec<String>,
    pub from: Start,
    /// For a member of a group: its partitions of those topics, and where to begin in each.
    pub partitions: Option<Offsets>,
    pub record: Option<PathBuf>,
    /// Paths to keep out of every recording that this session makes.
    pub redact: Vec<String>,
    /// Keep the last minutes in memory, to look back on and to save.
    pub look_back: bool,
    pub analysis: Analysis,
    pub threads: Threads,
    pub simulated: bool,
    /// Warn of any interceptor whose id does not end with this.
    pub own_interceptors: Option<Text>,
    pub experiment: Option<Arc<Plan>>,
    /// The name to show for the source, if the bus is only a placeholder.
    pub source: Option<String>,
    pub witness: Option<Box<dyn Witness>>,
}

impl LiveOptions {
    pub fn control_only(from: Start) -> Self {
        Self {
            topics: Vec::new(),
            from,
            partitions: None,
            record: None,
            redact: Vec::new(),
            look_back: false,
            analysis: Analysis::default(),
            threads: Threads::ONE,
            simulated: false,
            own_interceptors: None,
            experiment: None,
            source: None,
            witness: None,
        }
    }

    /// The plan of which topics to read on the watched bus.
    pub fn watched_plan(&self, link: &Link) -> TapPlan {
        let namespace = &link.options.namespace;
        let plan = TapPlan::default().skip(&namespace.control()).skip(&namespace.status());
        let plan = match link.options.control {
            Some(_) => plan.skip(&namespace.events()),
            None => plan.read(&namespace.events(), self.from),
        };
        let plan = self.topics.iter().fold(plan, |plan, topic| plan.require(topic, self.from));
        self.partitions.clone().into_iter().fold(plan, TapPlan::only)
    }
}

/// Opens the taps. The first reads faultdeck's own topics, separately so that a backlog on the
/// watched topics cannot delay it.
pub(super) fn open_taps(link: &Link, options: &LiveOptions) -> Result<Vec<Box<dyn Tap>>> {
    let namespace = &link.options.namespace;
    let mut own = TapPlan::default()
        .read(&namespace.control(), options.from.or_earlier(Start::LONGEST_FAULT))
        .read(&namespace.status(), options.from.or_earlier(STATUS_LOOK_BACK));
    if options.topics.is_empty() {
        return Ok(vec![link.control.tap(own)?]);
    }
    // A member of a group skips the interceptors' events here, or every member would count them.
    if link.options.control.is_some() && options.partitions.is_none() {
        own = own.read(&namespace.events(), options.from);
    }
    let watched = link.watched.tap(options.watched_plan(link))?;
    Ok(vec![link.control.tap(own)?, watched])
}
