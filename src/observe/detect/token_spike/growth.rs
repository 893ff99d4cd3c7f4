//! Distinguishes a context that grows normally from one that multiplies on every call.

/// A call is a step of multiplying growth if its prompt is at least this many times the previous
/// one. A context that grows by a fixed amount falls below this ratio after three calls.
const MIN_RATIO: f32 = 1.4;
/// Consecutive ratios must differ by less than this factor. That rules out sizes that vary at
/// random.
const STEADY: f32 = 1.5;
const MIN_STEPS: u8 = 4;
/// How many times its first size the prompt must have become.
const MIN_RISE: f32 = 30.0;

/// The growth of one agent's prompts in one conversation. There are very many of these, so the
/// fields use small types.
#[derive(Clone, Copy, Default)]
pub struct Growth {
    /// The size of the last ordinary call.
    pub context: f32,
    prompt: f32,
    /// The prompt size before the current run of steps. `ratio` is the growth in the latest step.
    start: f32,
    ratio: f32,
    steps: u8,
}

impl Growth {
    pub fn add(&mut self, prompt_tokens: u64) {
        if prompt_tokens == 0 {
            return;
        }
        let before = std::mem::replace(&mut self.prompt, prompt_tokens as f32);
        if before == 0.0 || self.prompt < MIN_RATIO * before {
            self.steps = 0;
            return;
        }
        let ratio = self.prompt / before;
        if self.steps > 0 && ratio < STEADY * self.ratio && self.ratio < STEADY * ratio {
            self.steps = self.steps.saturating_add(1);
        } else {
            (self.steps, self.start) = (1, before);
        }
        self.ratio = ratio;
    }

    /// Whether the prompt may be running away, in which case its calls must not update the
    /// baseline.
    pub fn is_multiplying(&self) -> bool {
        self.steps >= MIN_STEPS - 1
    }

    /// If the prompt has run away, returns its size at the start and the number of calls since.
    pub fn runaway(&self) -> Option<(u64, u8)> {
        (self.steps >= MIN_STEPS && self.prompt >= MIN_RISE * self.start)
            .then_some((self.start as u64, self.steps))
    }
}
