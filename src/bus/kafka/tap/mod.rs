//! Reads partitions by direct assignment. It joins no consumer group and commits no offsets.
//!
//! The fetcher gets the records. Discovery asks the brokers, on a thread and a client of its own,
//! how far each partition goes. The ledger compares the two, and makes every decision.

mod cursor;
mod discovery;
mod fetcher;
mod ledger;
mod merge;
mod survey;
#[cfg(test)]
mod tests;

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use discovery::Discovery;
pub use discovery::explain_missing;
use fetcher::{FETCH_BYTES, Fetcher};
use ledger::Ledger;
use rdkafka::consumer::Consumer;
use survey::Survey;

use super::client::Clients;
use crate::bus::{Health, Matches, Tap, TapPlan};
use crate::model::Entry;

/// The tap looks for surveys and serves the client's events this often, even during a long poll.
const UPKEEP_INTERVAL: Duration = Duration::from_millis(100);
const PROBE_POLL: Duration = Duration::from_millis(1);

pub struct KafkaTap {
    clients: Clients,
    /// `None` from a failure of the client until the next survey.
    fetcher: Option<Fetcher>,
    fetch_bytes: usize,
    ledger: Ledger,
    plan: TapPlan,
    matches: Matches,
    surveys: mpsc::Receiver<Result<Survey>>,
    /// Dropping it ends the discovery thread.
    _alive: mpsc::Sender<()>,
    next_upkeep: Instant,
    disconnected: Option<String>,
}

impl KafkaTap {
    pub fn start(clients: &Clients, plan: TapPlan) -> Result<Self> {
        let mut fetcher = Fetcher::new(clients, FETCH_BYTES, false)?;
        let mut discovery = Discovery::new(clients, plan.clone());
        let first = discovery.first(fetcher.client())?;
        let matches = plan.matches(first.topics.keys().map(|name| name.as_str()));
        let mut ledger = Ledger::new(first, Instant::now());
        fetcher.obey(&mut ledger)?;
        let ((found, surveys), (alive, dropped)) = (mpsc::sync_channel(1), mpsc::channel());
        let own_clients = clients.clone();
        thread::Builder::new()
            .name("faultdeck-discovery".into())
            .spawn(move || keep_surveying(discovery, &own_clients, &found, &dropped))?;
        Ok(Self {
            clients: clients.clone(),
            fetcher: Some(fetcher),
            fetch_bytes: FETCH_BYTES,
            ledger,
            plan,
            matches,
            surveys,
            _alive: alive,
            next_upkeep: Instant::now(),
            disconnected: None,
        })
    }

    fn keep_up(&mut self, now: Instant) {
        self.ledger.handle_time(now);
        if now < self.next_upkeep {
            return;
        }
        self.next_upkeep = now + UPKEEP_INTERVAL;
        if self.fetcher.as_ref().is_some_and(|fetcher| !fetcher.serve_events()) {
            self.disconnected = Some("no broker can be reached".to_owned());
        }
        if self.disconnected.is_some() {
            self.ledger.handle_blindness(now);
        }
        while let Ok(survey) = self.surveys.try_recv() {
            let outcome = survey.and_then(|survey| self.take_survey(survey, now));
            self.disconnected = outcome.err().map(|error| error.to_string());
        }
    }

    fn take_survey(&mut self, survey: Survey, now: Instant) -> Result<()> {
        if self.ledger.shows_deletion(&survey) {
            // Drain the client's queue first, so that records already fetched are not counted as
            // lost.
            for _ in 0..self.fetcher.as_ref().map_or(0, Fetcher::waiting) {
                self.pull(Duration::ZERO);
            }
            self.read_watermarks();
        }
        if self.ledger.needs_new_client(&survey) {
            self.fetcher = None;
        }
        self.matches = self.plan.matches(survey.topics.keys().map(|name| name.as_str()));
        self.ledger.handle_survey(survey, now);
        self.open_fetcher()?.client().context().clear_trouble();
        Ok(())
    }

    /// Makes a new fetcher if there is none.
    fn open_fetcher(&mut self) -> Result<&mut Fetcher> {
        Ok(match &mut self.fetcher {
            Some(fetcher) => fetcher,
            none => {
                self.ledger.forget_client();
                none.insert(Fetcher::new(
                    &self.clients,
                    self.fetch_bytes,
                    self.ledger.is_backlogged(),
                )?)
            }
        })
    }

    fn read_watermarks(&mut self) {
        if let Some(fetcher) = &self.fetcher {
            self.ledger.handle_watermarks(|topic, partition| fetcher.watermarks(topic, partition));
        }
    }

    fn pass_on_orders(&mut self) {
        let fetcher = self.fetcher.as_ref();
        let bytes =
            fetcher.filter(|_| self.ledger.wants_pause()).and_then(Fetcher::better_fetch_bytes);
        if bytes.is_some() || fetcher.is_some_and(|it| it.is_hurried != self.ledger.is_backlogged())
        {
            // A client's settings cannot change while it runs.
            (self.fetcher, self.fetch_bytes) = (None, bytes.unwrap_or(self.fetch_bytes));
            if let Err(error) = self.open_fetcher() {
                self.disconnected = Some(error.to_string());
            }
        }
        if let Some(Err(error)) = self.fetcher.as_mut().map(|it| it.obey(&mut self.ledger)) {
            (self.fetcher, self.disconnected) = (None, Some(error.to_string()));
        }
    }

    /// Moves one item from the client to the ledger. Returns false if none came in time.
    fn pull(&mut self, timeout: Duration) -> bool {
        self.pass_on_orders();
        let Some(fetcher) = &mut self.fetcher else {
            thread::sleep(timeout);
            return false;
        };
        // Try without waiting first, so that the ledger learns each time that the queue is empty.
        if fetcher.hand_over(&mut self.ledger, Duration::ZERO) {
            return true;
        }
        self.ledger.handle_idleness(Instant::now());
        !timeout.is_zero() && fetcher.hand_over(&mut self.ledger, timeout)
    }
}

fn keep_surveying(
    mut discovery: Discovery,
    clients: &Clients,
    found: &mpsc::SyncSender<Result<Survey>>,
    dropped: &mpsc::Receiver<()>,
) {
    // Surveys use their own client. On the fetcher's connections, each request would wait behind a
    // fetch.
    let mut client = None;
    while dropped.recv_timeout(discovery.rest()) == Err(mpsc::RecvTimeoutError::Timeout) {
        let survey = client.take().map_or_else(|| clients.probe(), Ok).and_then(|probe| {
            // The client refreshes its token and emits its logs only while it is polled.
            while probe.poll(PROBE_POLL).is_some() {}
            discovery.survey(client.insert(probe).client())
        });
        if found.send(survey).is_err() {
            return;
        }
    }
}

impl Tap for KafkaTap {
    fn poll(&mut self, timeout: Duration) -> Option<Entry> {
        let (started, mut is_idle) = (Instant::now(), false);
        let mut now = started;
        loop {
            self.keep_up(now);
            if let Some(entry) = self.ledger.poll_entry() {
                self.pass_on_orders();
                return Some(entry);
            }
            let waited = now - started;
            // Records can keep filling the merge while none can be delivered, so return to the
            // caller anyway.
            if waited >= if is_idle { timeout } else { timeout + UPKEEP_INTERVAL } {
                return None;
            }
            is_idle = !self.pull(timeout.saturating_sub(waited).min(UPKEEP_INTERVAL));
            now = Instant::now();
        }
    }

    fn health(&mut self) -> Health {
        self.keep_up(Instant::now());
        self.read_watermarks();
        let (connected, fetcher) = (self.disconnected.is_none(), self.fetcher.as_ref());
        let trouble = fetcher.filter(|_| !connected).and_then(|it| it.client().context().trouble());
        let problem = (trouble.map(|trouble| trouble.to_string()))
            .or_else(|| self.disconnected.clone())
            .or_else(|| fetcher?.problem.clone());
        let health = self.ledger.health();
        let matches = Some(self.matches.clone());
        Health { connected, behind: health.behind || !connected, problem, matches, ..health }
    }
}
