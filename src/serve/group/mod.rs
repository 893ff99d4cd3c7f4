//! `serve --group`: Kafka assigns partitions to the members, and each member observes its own.
//!
//! At every rebalance a member ends its session, commits, and starts a new session that rereads a
//! window of its new partitions. So the only state that moves between members is the note in each
//! commit's metadata.

mod alignment;
mod note;
mod share;
mod takeover;
#[cfg(test)]
mod tests;
mod told;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use share::notes_in;
pub use share::{SPANNING, Share};
use takeover::{Takeover, TakeoverContext};

use super::{Notice, Service};
use crate::bus::{Commits, Membership, Partition, Rebalance, Start};
use crate::model::Timestamp;
use crate::model::text::counted;
use crate::session::{Link, LiveOptions, wall_clock};

const POLL: Duration = Duration::from_millis(100);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// Replaces `COMMIT_INTERVAL` after a finding is reported. If the member dies before it commits,
/// the next owner reports the finding again.
const COMMIT_INTERVAL_WITH_NEWS: Duration = Duration::from_millis(100);
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);
/// Commits can fail during any normal rebalance, so failures are logged only after this long.
const TROUBLE_PATIENCE: Duration = Duration::from_secs(10);

pub struct GroupOptions {
    pub name: String,
    /// How much a member rereads when it takes a partition over.
    pub window: Duration,
    /// Makes the options of each session.
    pub watching: Box<dyn Fn() -> LiveOptions + Send>,
}

pub struct Member {
    service: Arc<Service>,
    link: Link,
    options: GroupOptions,
    membership: Box<dyn Membership>,
    /// The time from which a new group starts to read.
    start: Timestamp,
    assigned: Option<BTreeSet<Partition>>,
    /// Present while a session runs.
    share: Option<Arc<Mutex<Share>>>,
    last_commits: Commits,
    /// When the member last tried to take over or to commit, and since when those tries have
    /// failed.
    tried: Option<Instant>,
    failing_since: Option<Instant>,
    /// The last warnings logged about group errors and about partitioning, to avoid repeating them.
    said_trouble: Option<String>,
    said_problem: Option<String>,
}

impl Member {
    pub fn join(service: Arc<Service>, link: Link, options: GroupOptions) -> Result<Self> {
        let watching = (options.watching)();
        let start = watching.from.moment(wall_clock()).unwrap_or_default();
        let plan = watching.watched_plan(&link);
        let membership = link.watched.join(&options.name, plan.clone())?;
        let (notices, group) = (&service.notices, membership.group_id());
        notices.say(Notice::Note(format!("Joining the group {group}")));
        for glob in plan.matches(membership.topics().keys().map(|name| name.as_str())).unmatched {
            notices.say(Notice::unmatched(&glob));
        }
        if link.options.control.is_some() {
            notices
                .warn("a group does not read the interceptors' events on --control-bus".to_owned());
        }
        Ok(Self {
            service,
            link,
            options,
            membership,
            start,
            assigned: None,
            share: None,
            last_commits: Commits::new(),
            tried: None,
            failing_since: None,
            said_trouble: None,
            said_problem: None,
        })
    }

    /// Runs until `is_stopping` is set or the observer fails, and then leaves the group.
    pub fn run(mut self, is_stopping: &AtomicBool) -> Result<()> {
        while !is_stopping.load(Ordering::Relaxed) {
            match self.membership.poll(POLL) {
                Ok(Some(rebalance)) => {
                    self.hand_over()?;
                    self.assigned =
                        if let Rebalance::Assigned(own) = rebalance { Some(own) } else { None };
                }
                Ok(None) => {}
                Err(error) => self.report(&error),
            }
            ensure!(!self.service.has_failed(), "the observer stopped unexpectedly");
            self.work();
        }
        self.hand_over()
    }

    fn work(&mut self) {
        let has_news = self.share.as_ref().is_some_and(|share| share.lock().has_news);
        let interval = if has_news { COMMIT_INTERVAL_WITH_NEWS } else { COMMIT_INTERVAL };
        if self.tried.is_some_and(|at| at.elapsed() < interval) {
            return;
        }
        let outcome = match (self.share.clone(), self.assigned.clone()) {
            (Some(share), _) => self.commit(&share).and(self.hear_others(&share)),
            (None, Some(own)) => self.take_over(&own),
            (None, None) => return,
        };
        self.tried = Some(Instant::now());
        match outcome {
            Ok(()) => (self.failing_since, self.said_trouble) = (None, None),
            Err(error) => {
                if self.failing_since.get_or_insert_with(Instant::now).elapsed() >= TROUBLE_PATIENCE
                {
                    self.report(&error);
                }
            }
        }
    }

    fn report(&mut self, error: &anyhow::Error) {
        let text = format!("{error:#}");
        if self.said_trouble.replace(text.clone()).as_ref() != Some(&text) {
            self.service.notices.warn(text);
        }
    }

    fn take_over(&mut self, own: &BTreeSet<Partition>) -> Result<()> {
        let context = TakeoverContext {
            bus: &*self.link.watched,
            membership: &*self.membership,
            last_commits: &self.last_commits,
            start: self.start,
            window: self.options.window,
        };
        let Takeover { share, origins, from } = context.take_over(own)?;
        let (share, from) = (Arc::new(Mutex::new(share)), Start::Ago(wall_clock().since(from)));
        let watching = LiveOptions { from, partitions: Some(origins), ..(self.options.watching)() };
        self.service.observe_share(&self.link, watching, Some(Arc::clone(&share)))?;
        self.share = Some(share);
        self.service.metrics.rebalances.inc();
        self.service.metrics.group_partitions.set(own.len() as i64);
        let (all, own) = (self.membership.topics().values().sum::<i32>() as u64, own.len());
        let note = format!("This member has {own} of the group's {}", counted(all, "partition"));
        self.service.notices.say(Notice::Note(note));
        Ok(())
    }

    fn hand_over(&mut self) -> Result<()> {
        self.tried = None;
        let Some(share) = self.share.take() else { return Ok(()) };
        self.service.stop_observing()?;
        self.service.metrics.group_partitions.set(0);
        if let Err(error) = self.commit(&share) {
            let warning =
                format!("the last commit failed, so the next owner may repeat a little: {error:#}");
            self.service.notices.warn(warning);
        }
        Ok(())
    }

    fn commit(&mut self, share: &Mutex<Share>) -> Result<()> {
        self.last_commits = share.lock().commits();
        // The commit lists findings as reported, so their lines must be written first.
        self.service.lines.flush(FLUSH_PATIENCE);
        self.membership.commit(&self.last_commits)
    }

    fn hear_others(&mut self, share: &Mutex<Share>) -> Result<()> {
        let notes = notes_in(&self.membership.committed()?);
        let mut share = share.lock();
        share.hear(&notes, self.membership.topics());
        let kinds = SPANNING.map(|kind| kind.name()).join(", ");
        let problem = share.problem().map(|problem| {
            let when = if share.is_blind() { "Until then" } else { "With a second member" };
            format!("the topics are not co-partitioned: {problem}. {when}, the group is blind to {kinds}; one process without --group is not")
        });
        let is_settled = share.has_been_checked();
        drop(share);
        if problem != self.said_problem && (problem.is_some() || is_settled) {
            self.service.metrics.misaligned.set(problem.is_some().into());
            let all_clear = || Notice::Note("The topics look co-partitioned now".to_owned());
            self.service.notices.say(problem.clone().map_or_else(all_clear, Notice::Warning));
            self.said_problem = problem;
        }
        Ok(())
    }
}
