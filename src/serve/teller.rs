//! Follows one session on the observer's thread, and passes its findings, metrics and entries to
//! the service's outputs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use super::Service;
use super::group::{SPANNING, Share};
use super::line::Line;
use crate::model::{Entry, Finding, Timestamp};
use crate::observe::{Change, Observer};
use crate::recording::{Preamble, Rolling};
use crate::session::{Admission, FindingLog, FindingStatus, News, Witness};

/// How often the blind spots and the checks are worked out.
const UPDATE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Teller {
    service: Arc<Service>,
    /// Only a member of a group has one.
    share: Option<Arc<Mutex<Share>>>,
    log: FindingLog,
    is_behind: bool,
    next_update: Timestamp,
    /// The observer's count of evictions at the last update.
    evicted: u64,
}

impl Teller {
    pub fn new(service: Arc<Service>, share: Option<Arc<Mutex<Share>>>) -> Self {
        let (log, next_update) = (FindingLog::new(service.quiet), Timestamp::default());
        Self { service, share, log, is_behind: true, next_update, evicted: 0 }
    }

    /// Runs `write` on the rolling recording, if there is one. An error is only counted and logged.
    fn record<T>(&self, write: impl FnOnce(&mut Rolling) -> Result<T>) -> Option<T> {
        let outcome = write(&mut self.service.recording.as_ref()?.lock());
        let report = |error: &anyhow::Error| {
            self.service.metrics.recording_errors.inc();
            self.service.notices.warn(format!("the recording pauses for a minute: {error:#}"));
        };
        outcome.inspect_err(report).ok()
    }

    fn tell(&self, news: News, now: Timestamp) {
        let Service { metrics, lines, webhook, .. } = &*self.service;
        let is_happening = matches!(news.status, FindingStatus::Raised | FindingStatus::Resumed);
        let began = if news.status == FindingStatus::Raised { news.finding.began() } else { now };
        let keep = |rolling: &mut Rolling| {
            rolling.keep_around(format!("{} {}", news.finding.kind, news.id), began, now)
        };
        let clip = is_happening.then(|| self.record(keep)).flatten().flatten();
        let line = Line::new(news, now, clip.map(|path| path.display().to_string()));
        lines.write(&serde_json::to_string(&line).expect("a line is plain data"));
        metrics.count_finding(line.kind, line.status);
        if let Some(webhook) = webhook {
            webhook.add(line);
        }
    }

    fn update(&mut self, observer: &Observer) {
        let (board, blind_spots) = (observer.board(), observer.blind_spots());
        let metrics = &self.service.metrics;
        if let Some(reason) = self.service.lines.take_failure() {
            self.service.notices.warn(format!("findings are lost on standard output: {reason}"));
        }
        let (mut split, mut told) = (None, None);
        if let Some(mut share) = self.share.as_deref().map(Mutex::lock) {
            metrics.suppressed.inc_by(std::mem::take(&mut share.suppressed));
            split = share.problem().filter(|_| share.is_blind()).map(str::to_owned);
            let mut numbers: Vec<_> = self.log.told().map(|it| (it.number, it.kind)).collect();
            numbers.sort_unstable();
            told = Some(Arc::new(numbers));
        }
        metrics.show_sight(&blind_spots, if split.is_some() { &SPANNING } else { &[] }, board);
        metrics.show_open(self.log.open().map(|finding| finding.kind));
        let evicted = board.evicted() - board.findings.evicted();
        metrics
            .evicted
            .inc_by(evicted.saturating_sub(std::mem::replace(&mut self.evicted, evicted)));
        let checks = Arc::new(observer.checks_given(&blind_spots));
        let mut status = self.service.status.lock();
        (status.checks, status.updated) = (checks, Some(Instant::now()));
        (status.split, status.told) = (split, told);
        status.has_caught_up |= !self.is_behind;
    }
}

impl Witness for Teller {
    fn on_start(&mut self, preamble: &Preamble) {
        if let Some(recording) = &self.service.recording {
            recording.lock().start(preamble);
        }
    }

    fn on_entries(&mut self, entries: &[Entry], at: Timestamp) {
        if let [Entry::Tick { behind }] = entries
            && std::mem::replace(&mut self.is_behind, *behind) != *behind
        {
            self.next_update = at;
        }
        self.share.iter().for_each(|share| share.lock().on_entries(entries, at));
        self.record(|rolling| rolling.write(entries, at));
    }

    fn on_changes(&mut self, changes: &[Change], observer: &Observer) {
        let now = observer.board().now;
        // Hold the lock until the lines are queued, so that no commit lists them as reported too
        // early.
        let mut share = self.share.as_deref().map(Mutex::lock);
        if let Some(share) = &mut share {
            share.on_changes(changes);
        }
        let counts = |change: &&Change| share.as_mut().is_none_or(|share| share.counts(change));
        self.service.metrics.count(changes.iter().filter(counts), now);
        let mut admit =
            |it: &Finding| share.as_mut().map_or(Admission::Tell, |share| share.admit(it));
        let mut news = self.log.follow(changes, now, &mut admit);
        news.extend(self.log.review(now, self.is_behind, &mut admit));
        for news in news {
            if let Some(share) = &mut share {
                share.on_news(&news);
            }
            self.tell(news, now);
        }
        drop(share);
        if now >= self.next_update {
            self.next_update = now + UPDATE_INTERVAL;
            self.update(observer);
        }
    }
}

impl Drop for Teller {
    fn drop(&mut self) {
        if let Some(warning) = self.record(Rolling::finish).flatten() {
            self.service.notices.warn(warning);
        }
        self.service.metrics.show_open(std::iter::empty());
    }
}
