//! The range that a numeric field has had, and whether its scale has changed.

use super::field::Doubt;

/// A number suggests a change of unit if it is outside the range by a factor of `BEYOND_RANGE`, and
/// differs from the mean by a factor of `BEYOND_MEAN`.
const BEYOND_RANGE: f64 = 4.0;
const BEYOND_MEAN: f64 = 10.0;
/// Whole numbers below this are counts, which vary by any factor.
const SMALL_COUNT: f64 = 100.0;
/// The mean is a moving average over about this many values.
const AVERAGED_OVER: f64 = 100.0;

pub struct Range {
    low: f64,
    high: f64,
    mean: f64,
    weight: f64,
    fractional: bool,
    /// The number has gone down at least once. Until then it may be a counter, which a restart
    /// resets.
    has_fallen: bool,
    outlier: Doubt,
    /// The latest outlier, which is added to the range if it turns out to be normal.
    held: Option<f64>,
}

impl Range {
    pub fn of(first: f64) -> Self {
        Self {
            low: first,
            high: first,
            mean: first,
            weight: 0.0,
            fractional: false,
            has_fallen: false,
            outlier: Doubt::default(),
            held: None,
        }
    }

    /// Returns a description of the drift if the range is `known` and `number` is far outside it.
    /// Otherwise learns from the number, unless it is a suspected outlier.
    pub fn check(&mut self, number: f64, known: bool) -> Option<String> {
        let Self { low, high, mean, .. } = *self;
        if known && !(low..=high).contains(&number) {
            let drift = || format!("is {number}; it was between {low} and {high} before");
            let is_counter = !self.has_fallen && low < high;
            let is_score = self.fractional && low >= 0.0 && (0.5..=1.0).contains(&high);
            if is_score && !is_counter && !(-1.0..=2.0).contains(&number) {
                return Some(drift());
            }
            let is_count =
                !self.fractional && number.fract() == 0.0 && number.max(high) < SMALL_COUNT;
            let is_far =
                number > high * BEYOND_RANGE || (number < low / BEYOND_RANGE && !is_counter);
            if is_far && low >= 0.0 && high > 0.0 && number > 0.0 && !is_count {
                // One large order may appear in several events, so the same outlier twice in a row
                // counts once.
                let is_another = self.held.replace(number) != Some(number);
                let counts = is_another || high <= low;
                let rescaled = (number / mean).max(mean / number) >= BEYOND_MEAN;
                if rescaled {
                    return (counts && self.outlier.strike()).then(drift);
                }
                if self.outlier.is_open() {
                    return None;
                }
            }
        }
        if self.outlier.pass()
            && let Some(held) = self.held.take()
        {
            self.learn(held);
        }
        self.learn(number);
        None
    }

    fn learn(&mut self, number: f64) {
        self.has_fallen |= number < self.high;
        (self.low, self.high) = (self.low.min(number), self.high.max(number));
        self.weight = AVERAGED_OVER.min(self.weight + 1.0);
        self.mean += (number - self.mean) / self.weight;
        self.fractional = self.fractional || number.fract() != 0.0;
    }
}
