//! What an interceptor's traffic shares with its controller: the live faults and their counts.

mod prospect;
mod reads;
mod samples;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use dashmap::DashMap;
use hashlink::LruCache;
use indexmap::IndexSet;
pub use prospect::{Prospect, Sighting};
use reads::Reads;
use samples::Samples;
use tokio::sync::watch;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::control::Armed;
use crate::decode::schema::{self, Encoding};
use crate::fault::rate_limit::Bucket;
use crate::fault::{self, Dice, Edit, Effect, Rewrite, Selection, Selector, Traffic, observed};
use crate::model::{Message, Text};
use crate::registry::{Catalog, Patience};

/// A message that comes again after this many others counts as a first attempt.
const ATTEMPTS_REMEMBERED: usize = 10_000;
/// The calls of any further agent are counted under the interceptor's own name.
const MAX_AGENTS: usize = 1000;

#[derive(Default)]
pub struct Tally {
    pub hits: u64,
    pub undecodable: u64,
    /// Why the latest of those passed, if a schema was in the way.
    pub obstacle: Option<String>,
    pub samples: Samples,
    pub changed: bool,
}

struct LiveFault {
    armed: Armed,
    selector: Selector,
    effect: Effect,
    ends: Instant,
    disarmed: watch::Sender<bool>,
    attempts: Mutex<LruCache<u64, u32>>,
    /// By the name in their samples, how often messages have crashed earlier processes.
    crashes: Mutex<HashMap<Text, u32>>,
    ordinal: AtomicU64,
    bucket: Mutex<Bucket>,
}

pub struct Engine {
    /// Uptime counts from here.
    pub started: Instant,
    pub publishes_bodies: bool,
    /// By fault, then by the agent's place in [`Self::guests`] plus one; 0 is the interceptor's own.
    pub tallies: DashMap<Text, BTreeMap<usize, Tally>>,
    pub reads: Reads,
    catalog: OnceLock<Catalog>,
    guests: RwLock<IndexSet<Text>>,
    /// Spares traffic the lock while nothing is armed.
    any_armed: AtomicBool,
    faults: RwLock<Vec<Arc<LiveFault>>>,
}

impl Engine {
    pub fn new(publishes_bodies: bool) -> Arc<Self> {
        Arc::new(Self {
            started: Instant::now(),
            publishes_bodies,
            tallies: DashMap::new(),
            reads: Reads::default(),
            catalog: OnceLock::new(),
            guests: RwLock::default(),
            any_armed: AtomicBool::new(false),
            faults: RwLock::default(),
        })
    }

    /// Lets faults read and change the records that have these schemas.
    pub fn use_catalog(&self, catalog: &Catalog) {
        if !catalog.is_empty() {
            let _ = self.catalog.set(catalog.clone().with_patience(Patience::Traffic));
        }
    }

    /// It may wait for a registry, so it holds no lock, and asks only if a fault may need the record.
    fn decode(&self, traffic: &Traffic<'_>, is_needed: impl FnOnce() -> bool) {
        if let Some(catalog) = self.catalog.get()
            && traffic.as_message().is_some_and(|message| !schema::is_plain_json(message))
            && is_needed()
        {
            traffic.decode_with(catalog);
        }
    }

    /// Notes that `agent` uses this interceptor, besides the one that it is named for.
    pub fn admit_guest(&self, agent: &str) {
        if self.place_of(Some(agent)) == 0 {
            let mut guests = self.guests.write().unwrap_or_else(PoisonError::into_inner);
            if guests.len() < MAX_AGENTS {
                guests.insert(agent.into());
            }
        }
    }

    /// In the order of their coming, without the first `known`.
    pub fn guests(&self, known: usize) -> Vec<Text> {
        self.guests
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .skip(known)
            .cloned()
            .collect()
    }

    /// Notes that `agent`, or else the interceptor's own, consumes `topic`.
    pub fn note_read(&self, agent: Option<&str>, topic: &str) {
        self.reads.note(self.place_of(agent), topic);
    }

    fn place_of(&self, agent: Option<&str>) -> usize {
        let index =
            |agent| self.guests.read().unwrap_or_else(PoisonError::into_inner).get_index_of(agent);
        agent.and_then(index).map_or(0, |index| index + 1)
    }

    /// Makes exactly these faults live. Whatever waits on any other is let go.
    pub fn set_armed<'a>(&self, armed: impl Iterator<Item = &'a Armed>) {
        let mut faults = self.faults.write().unwrap_or_else(PoisonError::into_inner);
        let mut before = std::mem::take(&mut *faults);
        for armed in armed {
            let known = before.iter().position(|live| live.armed.id == armed.id);
            faults.push(
                known.map_or_else(|| self.activate(armed), |index| before.swap_remove(index)),
            );
        }
        self.any_armed.store(!faults.is_empty(), Ordering::Release);
        for ended in before {
            ended.disarmed.send_replace(true);
        }
    }

    fn activate(&self, armed: &Armed) -> Arc<LiveFault> {
        self.tallies.insert(armed.id.clone(), BTreeMap::new());
        Arc::new(LiveFault {
            selector: Selector::new(armed.kind, &armed.fault),
            effect: Effect::of(armed.kind, &armed.fault),
            ends: self.started + armed.ends,
            disarmed: watch::Sender::new(false),
            attempts: Mutex::new(LruCache::new(ATTEMPTS_REMEMBERED)),
            crashes: Mutex::default(),
            ordinal: AtomicU64::new(0),
            bucket: Mutex::default(),
            armed: armed.clone(),
        })
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.any_armed.load(Ordering::Acquire)
    }

    /// The faults that select `traffic` and whose dice say so, in the order of arming.
    /// A call brings its own `identity`, if it has one.
    pub fn strikes(self: &Arc<Self>, traffic: &Traffic<'_>, identity: Option<&str>) -> Vec<Strike> {
        self.strikes_among(|_| true, traffic, identity)
    }

    /// For a fault whose effect is not `wanted`, the traffic counts as no attempt.
    pub fn strikes_among(
        self: &Arc<Self>,
        wanted: impl Fn(&Effect) -> bool,
        traffic: &Traffic<'_>,
        identity: Option<&str>,
    ) -> Vec<Strike> {
        if self.is_idle() {
            return Vec::new();
        }
        self.decode(traffic, || {
            let faults = self.faults.read().unwrap_or_else(PoisonError::into_inner);
            faults.iter().any(|live| live.is_live() && live.selector.concerns(traffic))
        });
        let own_identity =
            std::cell::LazyCell::new(|| identity.map(str::to_owned).or_else(|| traffic.identity()));
        let agent = self.place_of(traffic.agent());
        let faults = self.faults.read().unwrap_or_else(PoisonError::into_inner);
        let strike = |live: &Arc<LiveFault>| {
            match live.selector.select(traffic) {
                Selection::Selected => {}
                Selection::Passed => return None,
                Selection::Undecodable => {
                    self.count_passed(live, agent, obstacle_in(traffic));
                    return None;
                }
            }
            let (identity, attempt) = live.attempt(own_identity.clone(), traffic);
            let dice = Dice::new(&live.armed.fault, &identity, attempt);
            dice.hits(&live.armed.fault).then(|| self.strike(live, agent, traffic, dice, identity))
        };
        faults
            .iter()
            .filter(|live| wanted(&live.effect) && live.is_live())
            .filter_map(strike)
            .collect()
    }

    fn strike(
        self: &Arc<Self>,
        live: &Arc<LiveFault>,
        agent: usize,
        traffic: &Traffic<'_>,
        dice: Dice,
        identity: String,
    ) -> Strike {
        let encoding = traffic.decoded().map(|decoded| match decoded {
            Ok(decoded) => Box::new(Ok(decoded.encoding.clone())),
            Err(reason) => Box::new(Err(reason.clone())),
        });
        let message = traffic.as_message().cloned().map(Box::new);
        Strike {
            engine: Arc::clone(self),
            live: Arc::clone(live),
            dice,
            identity,
            message,
            encoding,
            agent,
        }
    }

    /// Counts a delivery of `event` that an earlier process of this agent crashed on.
    pub fn count_earlier_crash(&self, fault: &str, event: &str) {
        let faults = self.faults.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(live) = faults.iter().find(|live| live.armed.id == fault) {
            let mut crashes = live.crashes.lock().unwrap_or_else(PoisonError::into_inner);
            *crashes.entry(event.into()).or_default() += 1;
        }
    }

    /// Counts a message that the fault could not read or change.
    fn count_passed(&self, live: &LiveFault, agent: usize, obstacle: Option<String>) {
        self.count(live, agent, |tally| {
            tally.undecodable += 1;
            tally.obstacle = obstacle.or(tally.obstacle.take());
        });
    }

    fn count(&self, live: &LiveFault, agent: usize, change: impl FnOnce(&mut Tally)) {
        if let Some(mut tallies) = self.tallies.get_mut(&live.armed.id) {
            let tally = tallies.entry(agent).or_default();
            change(tally);
            tally.changed = true;
        }
    }
}

impl LiveFault {
    /// Traffic checks the end itself, so a fault stops on time even if the controller is stuck.
    fn is_live(&self) -> bool {
        Instant::now() < self.ends && !*self.disarmed.borrow()
    }

    /// What the dice are rolled with: the identity or else an ordinal, and the attempt's number.
    fn attempt(&self, identity: Option<String>, traffic: &Traffic<'_>) -> (String, u32) {
        let Some(identity) = identity else {
            return (format!("#{}", self.ordinal.fetch_add(1, Ordering::Relaxed)), 0);
        };
        let key = xxh3_64_with_seed(identity.as_bytes(), traffic.point() as u64);
        let mut attempts = self.attempts.lock().unwrap_or_else(PoisonError::into_inner);
        let next = attempts.get(&key).map(|last| last.saturating_add(1));
        let attempt = next.unwrap_or_else(|| self.earlier_crashes(&identity, traffic));
        attempts.insert(key, attempt);
        (identity, attempt)
    }

    fn earlier_crashes(&self, identity: &str, traffic: &Traffic<'_>) -> u32 {
        let crashes = self.crashes.lock().unwrap_or_else(PoisonError::into_inner);
        if crashes.is_empty() {
            return 0;
        }
        let name = sample_name(traffic.as_message(), identity);
        crashes.get(&*samples::shortened(&name)).copied().unwrap_or(0)
    }
}

fn obstacle_in(traffic: &Traffic<'_>) -> Option<String> {
    Some(traffic.decoded()?.as_ref().err()?.clone())
}

/// A hit goes by the observer's name for its message, else by the identity that it rolled with.
fn sample_name(message: Option<&Message>, identity: &str) -> Text {
    message.and_then(observed::hit_name).unwrap_or_else(|| identity.into())
}

/// A fault about to hit one message or call. It counts as a hit only once it has had an effect.
pub struct Strike {
    engine: Arc<Engine>,
    live: Arc<LiveFault>,
    pub dice: Dice,
    identity: String,
    /// As it was before any fault. It is decoded only if a sample has room for its name.
    message: Option<Box<Message>>,
    /// Set if the message has a schema, or to the reason why that could not be used.
    encoding: Option<Box<Result<Encoding, String>>>,
    agent: usize,
}

impl Strike {
    pub fn id(&self) -> &str {
        &self.live.armed.id
    }

    /// A strike shows neither its kind nor its definition, so this is the only way to apply it.
    pub fn effect(&self) -> &Effect {
        &self.live.effect
    }

    pub fn selects(&self, traffic: &Traffic<'_>) -> bool {
        matches!(self.live.selector.select(traffic), Selection::Selected)
    }

    /// Makes its samples point at this event, whatever identity the dice were rolled with.
    pub fn naming(self, event: &str) -> Self {
        Self { identity: event.to_owned(), ..self }
    }

    pub fn is_live(&self) -> bool {
        self.live.is_live()
    }

    /// Uses the bucket that all of this fault's traffic shares, at the present uptime.
    pub fn with_bucket<T>(&self, change: impl FnOnce(&mut Bucket, Duration) -> T) -> T {
        let mut bucket = self.live.bucket.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut bucket, self.engine.started.elapsed())
    }

    /// Whether the controller has yet to take this fault's latest counts.
    pub fn is_unreported(&self) -> bool {
        let tallies = self.engine.tallies.get(&self.live.armed.id);
        tallies.is_some_and(|tallies| tallies.get(&self.agent).is_some_and(|tally| tally.changed))
    }

    pub fn count_undecodable(&self) {
        self.engine.count_passed(&self.live, self.agent, None);
    }

    pub fn count_hit(&self) {
        self.count_change(None);
    }

    fn count_change(&self, change: Option<(&[u8], &[u8])>) {
        let change = change.filter(|_| self.engine.publishes_bodies);
        let change = change.map(|(before, after)| (self.shown(before), self.shown(after)));
        let change = change.as_ref().map(|(before, after)| (&**before, &**after));
        self.engine.count(&self.live, self.agent, |tally| {
            tally.hits += 1;
            if tally.samples.has_room() {
                tally.samples.add(&sample_name(self.message.as_deref(), &self.identity), change);
            }
        });
    }

    /// A sample shows a record as JSON, and never as raw bytes, in which secrets could not be masked.
    fn shown<'a>(&self, body: &'a [u8]) -> Cow<'a, [u8]> {
        match self.encoding.as_deref() {
            Some(Ok(encoding)) if encoding.is_binary() => {
                encoding.json(body).unwrap_or_else(|reason| reason).into_bytes().into()
            }
            _ => body.into(),
        }
    }

    /// What `edit` makes of the body of `message`, which earlier faults may have changed already.
    /// It counts nothing.
    pub fn edited(&self, edit: &Edit, message: &Message) -> Rewrite {
        match self.encoding.as_deref() {
            Some(Ok(encoding)) => fault::rewrite_record(edit, message, encoding, &self.dice),
            // Bytes can be broken without their schema.
            Some(Err(reason)) if !matches!(edit, Edit::Malformed { .. }) => {
                Rewrite::Refused(reason.clone())
            }
            _ => fault::rewrite_message(edit, message, &self.dice),
        }
    }

    /// The body of `message` as `edit` changes it, if it does.
    pub fn rewrite_message(&self, edit: &Edit, message: &Message) -> Option<Vec<u8>> {
        self.rewrite_with(message.body(), || self.edited(edit, message))
    }

    /// The answer to a call as `edit` changes it, if it does.
    pub fn rewrite(&self, edit: &Edit, body: &[u8]) -> Option<Vec<u8>> {
        self.rewrite_with(body, || fault::rewrite(edit, body, &self.dice))
    }

    /// Counts what `rewrite` makes of `body`.
    pub fn rewrite_with(&self, body: &[u8], rewrite: impl FnOnce() -> Rewrite) -> Option<Vec<u8>> {
        if !self.is_live() {
            return None;
        }
        match rewrite() {
            Rewrite::Changed(changed) => {
                self.count_change(Some((body, &changed)));
                return Some(changed);
            }
            Rewrite::Undecodable => self.count_undecodable(),
            Rewrite::Refused(reason) => {
                self.engine.count_passed(&self.live, self.agent, Some(reason));
            }
            Rewrite::Untouched => {}
        }
        None
    }

    /// A wait that starts now, and ends early if the fault does.
    pub fn pause(&self, duration: Duration) -> Pause {
        let now = Instant::now();
        let until = now + duration.min(self.live.ends.saturating_duration_since(now));
        Pause { until, disarmed: self.live.disarmed.subscribe() }
    }
}

#[derive(Clone)]
pub struct Pause {
    until: Instant,
    disarmed: watch::Receiver<bool>,
}

impl Pause {
    /// Safe to cancel and to await again.
    pub async fn over(&self) {
        if Instant::now() < self.until {
            let mut disarmed = self.disarmed.clone();
            let _ =
                tokio::time::timeout_at(self.until, disarmed.wait_for(|disarmed| *disarmed)).await;
        }
    }
}
