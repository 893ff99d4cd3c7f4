//! Tracks something that conversations normally do at a step, and decides whether the exceptions
//! are failures or normal behaviour.
//!
//! A filter and a bug both stop conversations. A filter does so at a steady rate from the start,
//! while a bug is rare, or appears after a long period without it. A run of exceptions, from the
//! first to the latest, is called a *spell*.

/// The fewest conversations from which a habit is learned.
pub const LEAST_SAMPLE: u64 = 8;
/// How many conversations it takes to report an exception when no fault explains it.
pub const SOUND_SAMPLE: u64 = 60;
/// Exceptions are rare if there is no more than one in this many conversations.
const RARE: u64 = 40;
/// A spell is over after this many conversations without an exception.
const END_OF_SPELL: u64 = 120;
/// This many exceptions at a steady rate disprove the habit: they are normal for the step.
const STEADY: u64 = 10;
/// Thresholds for how clustered the exceptions must be to count as failures, as a log-likelihood
/// ratio against a steady rate. The first applies after a long run without exceptions, and the
/// second in any case.
const SURPRISE: [f64; 2] = [5.0, 8.0];

/// Counts of conversations that kept to the habit or broke it. Only those under no fault are
/// counted.
#[derive(Clone, Copy, Default)]
pub struct Habit {
    /// The number of conversations before the spell. `within` counts those during it, and `since`
    /// those after its latest exception.
    before: u64,
    within: u64,
    since: u64,
    exceptions: u64,
    is_disproved: bool,
}

/// The log-likelihood of `some` exceptions in `all` conversations, at the rate `some / all`.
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

    /// Counts a conversation that kept to the habit. Returns whether that ends a spell, whose
    /// findings then become permanent.
    pub fn keep(&mut self) -> bool {
        *(if self.exceptions == 0 { &mut self.before } else { &mut self.since }) += 1;
        let has_faded = self.is_disproved && self.exceptions * RARE * 3 <= self.total();
        let is_over = has_faded || (self.since >= END_OF_SPELL && self.is_violated());
        if is_over {
            *self = Self { before: self.sample(), ..Self::default() };
        }
        is_over
    }

    /// Counts a conversation that broke the habit.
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

    /// Whether the exceptions of this spell are failures, and not normal behaviour.
    pub fn is_violated(&self) -> bool {
        if self.exceptions == 0 || self.is_disproved || self.sample() < LEAST_SAMPLE {
            return false;
        }
        // By definition a spell starts and ends with an exception, which overstates its rate. Add
        // one conversation to correct for that.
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

    /// The estimated chance of an exception, smoothed so that a small sample never gives 0 or 1.
    pub fn chance_of_exception(&self) -> f64 {
        (self.exceptions + 1) as f64 / (self.total() + 2) as f64
    }
}
