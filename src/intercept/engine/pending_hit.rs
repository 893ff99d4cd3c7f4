//! A fault about to hit one message or call, and the waits that it causes.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::quota::Claim;
use super::{Engine, LiveFault, sample_name};
use crate::decode::schema::Encoding;
use crate::fault::rate_limit::Bucket;
use crate::fault::{self, Dice, Edit, Effect, Rewrite, Traffic};
use crate::model::Message;

/// A fault about to hit one message or call. It counts as a hit only once it has had an effect.
pub struct PendingHit {
    engine: Arc<Engine>,
    live: Arc<LiveFault>,
    pub dice: Dice,
    identity: String,
    /// The message before any fault changed it. Its name is worked out only if there is room for
    /// another sample.
    message: Option<Box<Message>>,
    /// If the message has a schema, its encoding or the reason why the schema could not be used.
    encoding: Option<Box<Result<Encoding, String>>>,
    agent: usize,
    /// Present with `--times`.
    share: Option<Box<Share>>,
}

/// A pending hit's claim on one of the hits that `--times` allows.
struct Share {
    is_hit: Arc<AtomicBool>,
    claim: OnceLock<Option<Arc<Claim>>>,
}

impl PendingHit {
    /// Returns `None` if `--times` has no hit left. Pending hits on the same record share `is_hit`.
    pub(super) fn new(
        engine: &Arc<Engine>,
        live: &Arc<LiveFault>,
        agent: usize,
        traffic: &Traffic<'_>,
        (dice, identity): (Dice, String),
        is_hit: Option<Arc<AtomicBool>>,
    ) -> Option<Self> {
        let mut share = None;
        if let Some(quota) = &live.quota {
            let (is_hit, claim) = (is_hit.unwrap_or_default(), OnceLock::new());
            // Edits and rate limits often have no effect, so they claim a hit only when they do.
            let claims_late = matches!(live.effect, Effect::Edit(_) | Effect::RateLimit(_));
            if !claims_late || is_hit.load(Ordering::Relaxed) {
                claim.get_or_init(|| quota.claim(&is_hit)).as_ref()?;
            } else if quota.has_all_hits() {
                return None;
            }
            share = Some(Box::new(Share { is_hit, claim }));
        }
        let encoding = traffic.decoded().map(|decoded| match decoded {
            Ok(decoded) => Box::new(Ok(decoded.encoding.clone())),
            Err(reason) => Box::new(Err(reason.clone())),
        });
        let message = traffic.as_message().cloned().map(Box::new);
        let (engine, live) = (Arc::clone(engine), Arc::clone(live));
        Some(Self { engine, live, dice, identity, message, encoding, agent, share })
    }

    fn claim(&self) -> Option<&Arc<Claim>> {
        let (share, quota) = self.share.as_ref().zip(self.live.quota.as_ref())?;
        share.claim.get_or_init(|| quota.claim(&share.is_hit)).as_ref()
    }

    /// Whether `--times` has a hit left for this. An edit or a rate limit must call it just before
    /// taking effect, as [`Self::rewrite_with`] does. For any other effect it is always true.
    pub fn may_hit(&self) -> bool {
        self.share.is_none() || self.claim().is_some()
    }

    /// Keeps `--times` from ending the fault before its record has been fetched again.
    pub fn expect_again(&self, within: Duration) {
        self.live.quota.as_ref().inspect(|quota| quota.keep_until(Instant::now() + within));
    }

    pub fn id(&self) -> &str {
        &self.live.armed.id
    }

    /// What the fault does. The fault's kind and settings are not exposed, so that interceptors can
    /// apply it only through [`Effect`].
    pub fn effect(&self) -> &Effect {
        &self.live.effect
    }

    /// Reports the hit under the name `event`, instead of the identity that seeded the dice.
    pub fn naming(self, event: &str) -> Self {
        Self { identity: event.to_owned(), ..self }
    }

    pub fn is_live(&self) -> bool {
        self.live.is_live()
    }

    /// Calls `change` with the fault's rate-limit bucket and the current uptime. All of the fault's
    /// traffic shares that bucket.
    pub fn with_bucket<T>(&self, change: impl FnOnce(&mut Bucket, Duration) -> T) -> T {
        let mut bucket = self.live.bucket.lock();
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
        if self.share.is_some() && !self.claim().is_some_and(|claim| claim.count_hit()) {
            return;
        }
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

    /// `body` as a sample shows it. A binary record is converted to JSON, because secrets cannot be
    /// masked in raw bytes.
    fn shown<'a>(&self, body: &'a [u8]) -> Cow<'a, [u8]> {
        match self.encoding.as_deref() {
            Some(Ok(encoding)) if encoding.is_binary() => {
                encoding.json(body).unwrap_or_else(|reason| reason).into_bytes().into()
            }
            _ => body.into(),
        }
    }

    /// Applies `edit` to the body of `message`, which earlier faults may have changed already. This
    /// does not count a hit.
    pub fn edited(&self, edit: &Edit, message: &Message) -> Rewrite {
        match self.encoding.as_deref() {
            Some(Ok(encoding)) => fault::rewrite_record(edit, message, encoding, &self.dice),
            // Only `malformed` works without the schema.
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

    /// Runs `rewrite` and counts the outcome. Returns the new body if the fault changed it.
    pub fn rewrite_with(&self, body: &[u8], rewrite: impl FnOnce() -> Rewrite) -> Option<Vec<u8>> {
        if !self.is_live() {
            return None;
        }
        match rewrite() {
            Rewrite::Changed(changed) if self.may_hit() => {
                self.count_change(Some((body, &changed)));
                return Some(changed);
            }
            Rewrite::Undecodable => self.count_undecodable(),
            Rewrite::Refused(reason) => {
                self.engine.count_passed(&self.live, self.agent, Some(reason));
            }
            Rewrite::Changed(_) | Rewrite::Untouched => {}
        }
        None
    }

    /// A wait that starts now, and ends early if the fault does.
    pub fn pause(&self, duration: Duration) -> Pause {
        let now = Instant::now();
        let until = now + duration.min(self.live.ends.saturating_duration_since(now));
        let claim = self.share.as_ref().and_then(|share| share.claim.get().cloned().flatten());
        Pause { until, disarmed: self.live.disarmed.subscribe(), _claim: claim }
    }
}

#[derive(Clone)]
pub struct Pause {
    until: Instant,
    disarmed: watch::Receiver<bool>,
    /// While this exists, `--times` does not end the fault.
    _claim: Option<Arc<Claim>>,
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
