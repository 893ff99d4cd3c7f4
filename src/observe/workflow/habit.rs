//! Something that conversations always do, and whether the exceptions are faults or just its way.
//!
//! A filter and a bug both stop conversations. A filter does so steadily from the start, whereas
//! a bug is rare, or comes after a long stretch without it.

/// With fewer conversations than this, nothing is taken for a habit.
pub const LEAST_SAMPLE: u64 = 8;
/// It takes this many to trust a habit when no fault explains an exception to it.
pub const SOUND_SAMPLE: u64 = 60;
/// Exceptions are rare if there is no more than one in this many conversations.
const RARE: u64 = 40;
/// After this many conversations without one, a spell of exceptions is over.
const END_OF_SPELL: u64 = 120;
/// This many exceptions that look steady are the step's way.
const STEADY: u64 = 10;
/// How unlikely a steady rate must make the exceptions' bunching, as a natural logarithm: with a
/// sound sample, and with any.
const SURPRISE: [f64; 2] = [5.0, 8.0];

/// It counts only conversations that were under no fault.
#[derive(Clone, Copy, Default)]
pub struct Habit {
    /// The conversations before the spell's first exception, from that to its latest, and since.
    before: u64,
    within: u64,
    since: u64,
    exceptions: u64,
    is_disproved: bool,
}

/// The logarithm of the likelihood of `some` in `all`, at their own rate.
fn likelihood(some: u64, all: u64) -> f64 {
    let term = |part: u64| part as f64 * (part.max(1) as f64 / all.max(1) as f64).ln();
    term(some) + term(all - some)
}

impl Habit {
    fn total(&self) -> u64 {
        self.before + self.within + self.since
    }

    /// How many conversations have kept to it.
    pub fn sample(&self) -> u64 {
        self.total() - self.exceptions
    }

    /// Returns whether that ends a spell, whose findings then stand for good.
    pub fn keep(&mut self) -> bool {
        *(if self.exceptions == 0 { &mut self.before } else { &mut self.since }) += 1;
        let has_faded = self.is_disproved && self.exceptions * RARE * 3 <= self.total();
        let is_over = has_faded || (self.since >= END_OF_SPELL && self.is_violated());
        if is_over {
            *self = Self { before: self.sample(), ..Self::default() };
        }
        is_over
    }

    pub fn miss(&mut self) {
        self.within += std::mem::take(&mut self.since) + 1;
        self.exceptions += 1;
        self.is_disproved |= self.exceptions >= STEADY && !self.is_violated();
    }

    /// Takes back a call of [`Self::keep`].
    pub fn undo_keep(&mut self) {
        if self.since > 0 {
            self.since -= 1;
        } else if self.within > self.exceptions {
            self.within -= 1;
        } else {
            self.before = self.before.saturating_sub(1);
        }
    }

    /// Takes back a call of [`Self::miss`].
    pub fn undo_miss(&mut self) {
        if self.exceptions > 0 {
            (self.exceptions, self.within) = (self.exceptions - 1, self.within - 1);
        }
        if self.exceptions == 0 {
            *self = Self { before: self.total(), ..Self::default() };
        }
    }

    /// Whether the exceptions of this spell are faults.
    pub fn is_violated(&self) -> bool {
        if self.exceptions == 0 || self.is_disproved || self.sample() < LEAST_SAMPLE {
            return false;
        }
        // The spell starts and ends with an exception by its very choice, so it gets one more.
        let spell = (self.within + 1).min(self.total());
        let surprise =
            likelihood(self.exceptions, spell) - likelihood(self.exceptions, self.total());
        let is_rare = self.exceptions * RARE <= self.total();
        let was_clean = self.before >= SOUND_SAMPLE || self.since >= END_OF_SPELL;
        surprise >= SURPRISE[1] || (was_clean && (is_rare || surprise >= SURPRISE[0]))
    }

    /// Whether a conversation can be expected to keep to it.
    pub fn holds(&self) -> bool {
        let is_rare = self.exceptions * RARE <= self.total() && !self.is_disproved;
        self.sample() >= LEAST_SAMPLE && (is_rare || self.is_violated())
    }

    pub fn is_unbroken(&self) -> bool {
        self.exceptions == 0 && self.holds()
    }

    pub fn is_disproved(&self) -> bool {
        self.is_disproved
    }

    /// The chance of an exception, which a small sample does not take to be 0 or 1.
    pub fn chance_of_exception(&self) -> f64 {
        (self.exceptions + 1) as f64 / (self.total() + 2) as f64
    }
}
