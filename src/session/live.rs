//! A session on a live bus: taps in, recording and snapshots out.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;

use super::bin::Bin;
use super::feed::{self, Batch};
use super::handle::{Input, Mailbox};
use super::inlet::{Delivery, Inlet};
use super::interpreter::{Interpretation, fetching_ahead};
use super::lag::LagSurvey;
use super::options::{LiveOptions, open_taps};
use super::pipeline::observe;
use super::player::Player;
use super::recorder::Recorder;
use super::supply::SchemaSupply;
use super::tape::Tape;
use super::witness::Witness;
use super::workers::Threads;
use super::{Link, Notice, Pipeline, Request, Session, Snapshot, Transport, wall_clock};
use crate::bus::Health;
use crate::decode::Decoder;
use crate::model::text::counted;
use crate::model::{Entry, Record, Step, Text, Timestamp, Unread};
use crate::observe::{Board, Observer};
use crate::recording::Preamble;
use crate::registry::Catalog;

/// The tick interval while the observer has changed or is holding events back. Their waits must be
/// timed in small steps.
const BUSY_TICK: Duration = Duration::from_millis(20);
const IDLE_TICK: Duration = Duration::from_secs(1);
const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(25);
/// Replaces `SNAPSHOT_INTERVAL` when there is a new finding.
const SNAPSHOT_INTERVAL_AFTER_FINDING: Duration = Duration::from_millis(5);

impl Session {
    /// Starts a live session. It sees every message that is sent after this returns.
    pub fn live(link: &Link, mut options: LiveOptions) -> Result<Self> {
        let (started, started_instant) = (wall_clock(), Instant::now());
        let preamble = Preamble {
            bus: options.source.clone().unwrap_or_else(|| link.options.watched.address.to_string()),
            context: link.options.context.clone(),
            namespace: link.options.namespace.clone(),
            since: options.from.moment(started),
            simulated: options.simulated,
            experiment: options.experiment.is_some(),
            redacted: options.redact.clone(),
            settings: options.analysis.0.clone(),
        };
        let Pipeline { interpreter, mut observer } = Pipeline::new(&preamble, &options.analysis)?;
        // The interpreter gets no catalog, so that it uses only schemas that are also recorded.
        // Each tap looks those up and adds them to its entries.
        let interpreter = interpreter.with_catalog(Catalog::default());
        let taps = open_taps(link, &options)?;
        let mut recorder = Recorder::new(preamble.clone(), options.look_back);
        options.record.map(|path| recorder.start_whole(&path)).transpose()?;
        let player = options.look_back.then(|| {
            observer.take_changes();
            Player::new(Tape::in_memory(observer.board()))
        });
        if let Some(witness) = &mut options.witness {
            observer.take_changes();
            witness.on_start(&preamble);
        }
        let mut worker = Worker {
            observer,
            bin: interpreter.bin.clone(),
            decoder: interpreter.decoder.clone(),
            recorder,
            player,
            witness: options.witness,
            health: vec![Health { connected: true, behind: true, ..Health::default() }; taps.len()],
            lags: LagSurvey::new(Arc::clone(&link.watched)),
            notice: None,
            own_interceptors: options.own_interceptors,
            started,
            started_instant,
        };
        if let Some(plan) = options.experiment {
            worker.handle(Entry::Experiment(Step::Begin(plan)))?;
        }
        let mut session = Self::spawn(preamble, worker.snapshot(), |mailbox, publisher| {
            worker.run(&mailbox, publisher)
        })?;
        for (index, tap) in taps.into_iter().enumerate() {
            let (batches, interpreter) = (session.inputs.clone(), interpreter.clone());
            // Tap 0 reads the control topics, for which one thread is enough.
            let threads = if index == 0 { Threads::ONE } else { options.threads };
            let supply = SchemaSupply::new(options.analysis.catalog().clone());
            thread::Builder::new()
                .name("faultdeck-tap".into())
                .spawn(move || feed::run(index, tap, supply, &interpreter, threads, &batches))?;
        }
        session.inlet = Some(Inlet { interpreter, inputs: session.inputs.clone() });
        Ok(session)
    }
}

struct Worker {
    observer: Observer,
    bin: Bin,
    /// Decodes nothing. It only collects the warnings of the taps' decoders.
    decoder: Decoder,
    recorder: Recorder,
    player: Option<Player>,
    witness: Option<Box<dyn Witness>>,
    health: Vec<Health>,
    lags: LagSurvey,
    notice: Option<Notice>,
    own_interceptors: Option<Text>,
    started: Timestamp,
    started_instant: Instant,
}

impl Worker {
    fn run(
        mut self,
        mailbox: &Mailbox,
        publisher: &watch::Sender<Arc<Snapshot>>,
    ) -> Result<Snapshot> {
        let mut ticked = self.tick()?;
        let (mut published, mut changed, mut shown) = (Instant::now(), true, 0);
        loop {
            let pace = if changed || self.observer.is_holding() { BUSY_TICK } else { IDLE_TICK };
            let was_behind = self.behind();
            match mailbox.inputs.recv_timeout(pace.saturating_sub(ticked.elapsed())) {
                Ok(Input::Batch(batch)) => {
                    let Batch { feed, entries, interpretations, decoder, health } = *batch;
                    self.decoder.absorb(decoder);
                    changed |= !entries.is_empty() || health != self.health[feed];
                    self.take(entries, fetching_ahead(interpretations))?;
                    let is_news = health.unread != self.health[feed].unread;
                    self.health[feed] = health;
                    if is_news {
                        self.handle(Entry::Unread(self.unread()))?;
                    }
                }
                Ok(Input::Delivery(delivery)) => {
                    let Delivery { entries, interpretations, decoder, receipt } = *delivery;
                    self.decoder.absorb(decoder);
                    self.take(entries, interpretations)?;
                    changed = true;
                    let _ = receipt.send(());
                }
                Ok(Input::Stop) | Err(mpsc::RecvTimeoutError::Disconnected) => break,
                Ok(Input::Wake) | Err(mpsc::RecvTimeoutError::Timeout) => {}
            }
            let mut asked = false;
            for request in mailbox.requests.try_iter() {
                let outcome = self.obey(request);
                Notice::update(&mut self.notice, outcome);
                asked = true;
            }
            if ticked.elapsed() >= pace || self.behind() != was_behind {
                (ticked, changed) = (self.tick()?, true);
            }
            let latest = self.observer.board().findings.next_number();
            let interval =
                if latest == shown { SNAPSHOT_INTERVAL } else { SNAPSHOT_INTERVAL_AFTER_FINDING };
            if asked || (changed && published.elapsed() >= interval) {
                self.recorder.flush();
                publisher.send_replace(Arc::new(self.snapshot()));
                (published, changed, shown) = (Instant::now(), false, latest);
            }
        }
        self.tick()?;
        self.observer.finish();
        self.player = None;
        self.pass_on_changes()?;
        let warning = self.recorder.stop().ok().flatten();
        let last = self.snapshot();
        let unread = (last.health.behind && last.health.lag > 0)
            .then(|| format!("it ended with {} unread", counted(last.health.lag, "message")));
        Ok(Snapshot {
            warning: warning
                .into_iter()
                .chain(unread)
                .chain(self.decoder.warnings())
                .reduce(|a, b| format!("{a}; {b}")),
            ..last
        })
    }

    fn obey(&mut self, request: Request) -> Result<Option<String>> {
        match request {
            Request::StartRecording(path) => {
                self.recorder.start_midway(&path, self.now()).map(Some)
            }
            Request::StopRecording => {
                let saved = self.recorder.path().map(|path| format!("Saved {}", path.display()));
                Ok(self.recorder.stop()?.or(saved))
            }
            Request::SaveRecent(path) => self.recorder.save_recent(&path).map(Some),
            Request::Bookmark(note) => {
                self.handle(Entry::Bookmark { note })?;
                Ok(Some("Bookmarked".to_owned()))
            }
            Request::Alert(note) => {
                self.handle(Entry::Bookmark { note: note.clone() })?;
                Err(anyhow::Error::msg(note))
            }
            Request::CommandEnded(end) => self.handle(Entry::Command(end)).map(|()| None),
            Request::ReportDetectors => {
                self.observer.report_detectors();
                Ok(Some("The detectors have reported".to_owned()))
            }
            Request::Experiment(step) => self.handle(Entry::Experiment(step)).map(|()| None),
            request => self.player.as_mut().map_or(Ok(None), |player| player.obey(&request)),
        }
    }

    fn behind(&self) -> bool {
        self.health.iter().any(|health| health.behind)
    }

    fn unread(&self) -> Vec<Unread> {
        self.health.iter().flat_map(|health| health.unread.clone()).collect()
    }

    /// The current time, from a monotonic clock. A change to the system clock therefore neither
    /// fires timeouts nor delays events.
    fn now(&self) -> Timestamp {
        self.started + self.started_instant.elapsed()
    }

    fn tick(&mut self) -> Result<Instant> {
        self.handle(Entry::Tick { behind: self.behind() })?;
        for lag in self.lags.poll(&self.observer.board().workflow) {
            self.handle(Entry::Lag(lag))?;
        }
        Ok(Instant::now())
    }

    /// Records and observes an entry that the session itself made, such as a tick or a bookmark.
    fn handle(&mut self, entry: Entry) -> Result<()> {
        self.take(
            vec![entry.clone()],
            [Interpretation::Arrival(None), Interpretation::Other(Box::new(entry))],
        )
    }

    fn take(
        &mut self,
        entries: Vec<Entry>,
        interpretations: impl IntoIterator<Item = Interpretation>,
    ) -> Result<()> {
        let now = self.now();
        if let Some(witness) = &mut self.witness {
            witness.on_entries(&entries, now);
        }
        let (at, observer) = (Some(now), &mut self.observer);
        for entry in entries {
            self.recorder.write(Record { at, entry });
        }
        for interpretation in interpretations {
            if let Some(witness) = &mut self.witness {
                witness.on_interpretation(&interpretation, now);
            }
            match interpretation {
                Interpretation::Arrival(_) => observer.handle_arrival(at),
                other => observe(observer, other),
            }
        }
        self.bin.put(observer.take_spent());
        self.pass_on_changes()
    }

    fn pass_on_changes(&mut self) -> Result<()> {
        // `take_changes` makes the observer start to log its changes, so avoid it if nobody needs
        // them.
        if self.player.is_none() && self.witness.is_none() {
            return Ok(());
        }
        let changes = self.observer.take_changes();
        if let Some(witness) = &mut self.witness {
            witness.on_changes(&changes, &self.observer);
        }
        let board = self.observer.board();
        self.player.as_mut().map_or(Ok(()), |player| player.tape.append(changes, board))
    }

    fn snapshot(&self) -> Snapshot {
        let present = Arc::new(self.observer.board().clone());
        let past =
            self.player.as_ref().and_then(Player::board).map(|board| Arc::new(board.clone()));
        Snapshot {
            board: past.unwrap_or_else(|| Arc::clone(&present)),
            transport: self.player.as_ref().map_or_else(Transport::default, Player::transport),
            health: Health {
                connected: self.health.iter().all(|health| health.connected),
                lag: self.health.iter().map(|health| health.lag).sum(),
                behind: self.behind(),
                unread: self.unread(),
                topics: self.health.get(1).map_or(0, |health| health.topics),
                matches: self.health.get(1).and_then(|health| health.matches.clone()),
                problem: self.health.iter().find_map(|health| health.problem.clone()),
            },
            recording: self.recorder.path().map(Into::into),
            recording_error: self.recorder.error.clone(),
            warning: self.stranger(&present),
            notice: self.notice.clone(),
            lookups: self.player.as_ref().map(|player| player.lookups.clone()).unwrap_or_default(),
            present,
        }
    }

    /// A warning if an interceptor that is not this session's own is active in the namespace.
    fn stranger(&self, board: &Board) -> Option<String> {
        let own = self.own_interceptors.as_ref()?;
        let mut peers = board.faults.peers(board.now);
        let stranger = peers.find(|peer| {
            peer.heard > self.started && !peer.hello.interceptor.ends_with(own.as_str())
        })?;
        Some(format!(
            "other interceptors share this namespace, such as {}'s, and obey its faults; use --namespace",
            stranger.hello.agent
        ))
    }
}
