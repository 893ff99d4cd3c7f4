//! The state that an interceptor's traffic handlers share with its controller: the live faults and
//! their counts.

mod candidate;
mod pending_hit;
mod quota;
mod reads;
mod samples;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

pub use candidate::{Candidate, Sighting};
use dashmap::DashMap;
use hashlink::LruCache;
use indexmap::IndexSet;
use parking_lot::{Mutex, RwLock};
pub use pending_hit::{Pause, PendingHit};
use quota::Quota;
use reads::Reads;
use samples::Samples;
use tokio::sync::watch;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::control::Armed;
use crate::decode::schema::{self, Lookup};
use crate::fault::rate_limit::Bucket;
use crate::fault::{Dice, Effect, MatchCounter, Selection, Selector, Traffic, observed};
use crate::model::{Message, Text};

/// A message that comes again after this many others counts as a first attempt.
const ATTEMPTS_REMEMBERED: usize = 10_000;
/// The limit on guests. Calls from further agents are counted under the interceptor's own name.
const MAX_AGENTS: usize = 1000;

#[derive(Default)]
pub struct Tally {
    pub hits: u64,
    pub undecodable: u64,
    /// Why the latest undecodable message passed unchanged, if its schema was the cause.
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
    /// How often each message has crashed an earlier process, keyed by its name in hit samples.
    crashes: Mutex<HashMap<Text, u32>>,
    ordinal: AtomicU64,
    bucket: Mutex<Bucket>,
    /// Present with `--nth`.
    matches: Option<Mutex<MatchCounter>>,
    /// Present with `--times`.
    quota: Option<Arc<Quota>>,
    /// With `--nth` or `--times`, the fetched records that the fault has selected. A second fetch
    /// must reuse the first decision. Each flag is set once the record is counted as a hit.
    hit_records: Mutex<LruCache<u64, Arc<AtomicBool>>>,
}

pub struct Engine {
    /// Uptime counts from here.
    pub started: Instant,
    pub publishes_bodies: bool,
    /// The counts, by fault id and then by agent index. Index 0 is the interceptor's own agent, and
    /// a guest's index is its position in [`Self::guests`] plus one.
    pub tallies: DashMap<Text, BTreeMap<usize, Tally>>,
    pub reads: Reads,
    schemas: OnceLock<Box<dyn Lookup + Send + Sync>>,
    guests: RwLock<IndexSet<Text>>,
    /// Lets traffic skip the lock on `faults` while nothing is armed.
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
            schemas: OnceLock::new(),
            guests: RwLock::default(),
            any_armed: AtomicBool::new(false),
            faults: RwLock::default(),
        })
    }

    /// Lets faults read and change the records that have these schemas.
    pub fn use_schemas(&self, schemas: impl Lookup + Send + Sync + 'static) {
        let _ = self.schemas.set(Box::new(schemas));
    }

    /// Decodes a record that has a schema. This may wait for a schema registry, so it holds no
    /// lock, and runs only if a fault may need the record.
    fn decode(&self, traffic: &Traffic<'_>, is_needed: impl FnOnce() -> bool) {
        if let Some(schemas) = self.schemas.get()
            && traffic.as_message().is_some_and(|message| !schema::is_plain_json(message))
            && is_needed()
        {
            traffic.decode_with(&**schemas);
        }
    }

    /// Registers `agent` as a guest: an agent that uses this interceptor besides its own agent.
    pub fn admit_guest(&self, agent: &str) {
        if self.place_of(Some(agent)) == 0 {
            let mut guests = self.guests.write();
            if guests.len() < MAX_AGENTS {
                guests.insert(agent.into());
            }
        }
    }

    /// The guests in order of arrival, skipping the first `known`.
    pub fn guests(&self, known: usize) -> Vec<Text> {
        self.guests.read().iter().skip(known).cloned().collect()
    }

    /// Notes that `agent`, or else the interceptor's own, consumes `topic`.
    pub fn note_read(&self, agent: Option<&str>, topic: &str) {
        self.reads.note(self.place_of(agent), topic);
    }

    /// The index of `agent` in `tallies`. It is 0 for any agent that is not a guest.
    fn place_of(&self, agent: Option<&str>) -> usize {
        let index = |agent| self.guests.read().get_index_of(agent);
        agent.and_then(index).map_or(0, |index| index + 1)
    }

    /// Makes exactly these faults live. Any other fault ends, and so do the delays that it caused.
    pub fn set_armed<'a>(&self, armed: impl Iterator<Item = &'a Armed>) {
        let mut faults = self.faults.write();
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
            matches: armed.fault.nth.map(|nth| Mutex::new(MatchCounter::new(nth))),
            quota: armed.fault.times.map(Quota::new),
            hit_records: Mutex::new(LruCache::new(ATTEMPTS_REMEMBERED)),
            armed: armed.clone(),
        })
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.any_armed.load(Ordering::Acquire)
    }

    /// The faults that select `traffic` and whose dice roll a hit, in the order of arming. For a
    /// call, pass its `identity` if it has one.
    pub fn pending_hits(
        self: &Arc<Self>,
        traffic: &Traffic<'_>,
        identity: Option<&str>,
    ) -> Vec<PendingHit> {
        self.pending_hits_among(|_| true, traffic, identity)
    }

    /// Like [`Self::pending_hits`], but only for faults whose effect is `wanted`. The other faults
    /// do not count the traffic as an attempt.
    pub fn pending_hits_among(
        self: &Arc<Self>,
        wanted: impl Fn(&Effect) -> bool,
        traffic: &Traffic<'_>,
        identity: Option<&str>,
    ) -> Vec<PendingHit> {
        self.pending_hits_of(|live| wanted(&live.effect), traffic, identity)
    }

    /// Like [`Self::pending_hits_among`], for a message that was just tested in the form `earlier`.
    /// Faults that selected it then are skipped, so that they do not roll or count twice.
    pub fn pending_hits_after(
        self: &Arc<Self>,
        wanted: impl Fn(&Effect) -> bool,
        earlier: &Traffic<'_>,
        traffic: &Traffic<'_>,
    ) -> Vec<PendingHit> {
        let is_new = |live: &LiveFault| live.selector.select(earlier) != Selection::Selected;
        self.pending_hits_of(|live| wanted(&live.effect) && is_new(live), traffic, None)
    }

    fn pending_hits_of(
        self: &Arc<Self>,
        wanted: impl Fn(&LiveFault) -> bool,
        traffic: &Traffic<'_>,
        identity: Option<&str>,
    ) -> Vec<PendingHit> {
        if self.is_idle() {
            return Vec::new();
        }
        self.decode(traffic, || {
            let faults = self.faults.read();
            faults.iter().any(|live| live.is_live() && live.selector.concerns(traffic))
        });
        let own_identity =
            std::cell::LazyCell::new(|| identity.map(str::to_owned).or_else(|| traffic.identity()));
        let agent = self.place_of(traffic.agent());
        let faults = self.faults.read();
        let pending_hit = |live: &Arc<LiveFault>| {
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
            // The agents behind one HTTP sidecar share conversations, so all count as reader 0.
            if !(live.is_nth(0, &identity, traffic) && dice.hits(&live.armed.fault)) {
                return None;
            }
            PendingHit::new(self, live, agent, traffic, (dice, identity), None)
        };
        faults
            .iter()
            .filter(|live| live.is_live() && wanted(live))
            .filter_map(pending_hit)
            .collect()
    }

    /// The faults that have had all the hits that `--times` allows, and delay nothing any more.
    pub fn spent(&self) -> Vec<Text> {
        let faults = self.faults.read();
        let spent =
            faults.iter().filter(|live| live.quota.as_ref().is_some_and(|it| it.is_spent()));
        spent.map(|live| live.armed.id.clone()).collect()
    }

    /// Counts a delivery of `event` that an earlier process of this agent crashed on.
    pub fn count_earlier_crash(&self, fault: &str, event: &str) {
        let faults = self.faults.read();
        if let Some(live) = faults.iter().find(|live| live.armed.id == fault) {
            let mut crashes = live.crashes.lock();
            *crashes.entry(event.into()).or_default() += 1;
            live.quota.as_ref().inspect(|quota| quota.count_earlier_hit());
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

    /// Counts an attempt, and returns what seeds the dice: the identity and the attempt's number.
    /// Traffic without an identity gets a sequence number as one.
    fn attempt(&self, identity: Option<String>, traffic: &Traffic<'_>) -> (String, u32) {
        let Some(identity) = identity else {
            return (format!("#{}", self.ordinal.fetch_add(1, Ordering::Relaxed)), 0);
        };
        let key = xxh3_64_with_seed(identity.as_bytes(), traffic.point() as u64);
        let mut attempts = self.attempts.lock();
        let next = attempts.get(&key).map(|last| last.saturating_add(1));
        let attempt = next.unwrap_or_else(|| self.earlier_crashes(&identity, traffic));
        attempts.insert(key, attempt);
        (identity, attempt)
    }

    /// Counts a match, and says whether `--nth` lets it be hit.
    fn is_nth(&self, reader: usize, identity: &str, traffic: &Traffic<'_>) -> bool {
        self.matches.as_ref().is_none_or(|matches| {
            let (conversation, crashes) =
                (traffic.conversation(), self.earlier_crashes(identity, traffic));
            let mut matches = matches.lock();
            matches.count(reader, &conversation, crashes)
        })
    }

    fn earlier_crashes(&self, identity: &str, traffic: &Traffic<'_>) -> u32 {
        let crashes = self.crashes.lock();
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

/// The name of a hit in a sample: the observer's name for the message, or else the dice's identity.
fn sample_name(message: Option<&Message>, identity: &str) -> Text {
    message.and_then(observed::hit_name).unwrap_or_else(|| identity.into())
}
