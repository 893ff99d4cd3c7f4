//! Decides whether a changed value is progress, from how the value behaves and not from its name.
//!
//! A change that is not progress, such as a retry counter going up, is called *drift*.

use std::ops::BitOr;

use super::value::{Sort, Value};
use super::window::SketchedTurn;

/// A number that is still rising after this many steps is not treated as a score that is improving.
const MOST_STEPS: usize = 8;
/// Scores and percentages go up to this.
const FULL_MARKS: f32 = 100.0;
/// A falling number above this is more likely a budget than a count of errors left to fix.
const MAX_ERRORS_LEFT: f32 = 1000.0;
/// A number counts as elapsed time if its step is within 10% of the time between the events.
const CLOCK_TOLERANCE: f32 = 0.1;

/// Flags for the ways in which a turn differs from the previous one. None of them is progress by
/// itself.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct Drift(u8);

impl Drift {
    pub const NONE: Self = Self(0);
    /// Something changed.
    const ANY: Self = Self(1);
    /// The change may identify a new item or measure work done, so only the answer can decide.
    pub const MAY_BE_WORK: Self = Self(2);
    /// A number went both up and down. In a request, it may still be a new item each time.
    pub const JUMPS: Self = Self(4);
    /// Real work can look like this, so more rounds are needed to report a loop.
    pub const DOUBTFUL: Self = Self(8);
    pub const IN_PROSE: Self = Self(16);
    /// The text is a fixed template with new words in one place.
    pub const FILLED_IN: Self = Self(32);

    const COUNTS_ROUNDS: Self = Self(Self::ANY.0 | Self::MAY_BE_WORK.0);
    const UNEXPLAINED: Self = Self(Self::COUNTS_ROUNDS.0 | Self::DOUBTFUL.0);

    pub fn has(self, any_of: Self) -> bool {
        self.0 & any_of.0 != 0
    }

    /// Compares the values of `new` with those of the `earlier` turns of its voice, which come
    /// latest first. `in_prose` selects the values in free text or those in fields. Returns `None`
    /// if any change is progress.
    pub fn of<'a>(
        new: &SketchedTurn,
        earlier: &(impl Iterator<Item = &'a SketchedTurn> + Clone),
        in_prose: bool,
    ) -> Option<Self> {
        let last = earlier.clone().next()?;
        let count = new.sketch.values_in(in_prose).count();
        if last.sketch.values_in(in_prose).count() != count {
            return None;
        }
        let pairs = new.sketch.values_in(in_prose).zip(last.sketch.values_in(in_prose));
        let mut all = Self::NONE;
        for (place, (value, _)) in pairs.enumerate().filter(|(_, (new, old))| new != old) {
            let history = earlier.clone().map_while(|old| {
                let same_place = old.sketch.values_in(in_prose).nth(place);
                same_place.filter(|it| it.sort() == value.sort()).map(|it| (it, old))
            });
            let one = Self::of_value(value, new, history)?;
            // Several numbers that jump together are probably a data record, not a noisy
            // measurement.
            let is_record = one.has(Self::JUMPS) && all.has(Self::JUMPS);
            all = all | one | if is_record { Self::MAY_BE_WORK } else { Self::NONE };
        }
        Some(if in_prose && all.has(Self::MAY_BE_WORK | Self::JUMPS) {
            all | Self::IN_PROSE
        } else {
            all
        })
    }

    /// Classifies the change in one value. Returns `None` if it is progress.
    fn of_value<'a>(
        value: Value,
        new: &SketchedTurn,
        history: impl Iterator<Item = (Value, &'a SketchedTurn)> + Clone,
    ) -> Option<Self> {
        let (before, last) = history.clone().next()?;
        let Some((size, before)) = value.size().zip(before.size()) else {
            return (value.sort() == Sort::Code).then_some(Self::UNEXPLAINED);
        };
        let step = size - before;
        let steady = steady_steps(size, history.filter_map(|(value, _)| value.size()));
        if value.sort() == Sort::Duration && !new.kind.is_call() {
            // A duration that keeps falling is progress: an estimate running down, or code getting
            // faster.
            return (step > 0.0 || steady.is_none_or(|steps| steps < 2)).then_some(Self::ANY);
        }
        let Some(steps) = steady else { return Some(Self::ANY | Self::JUMPS | Self::DOUBTFUL) };
        let is_whole = size.fract() == 0.0 && before.fract() == 0.0;
        if value.sort() == Sort::Percentage || (!is_whole && size <= 1.0) {
            None
        } else if step < 0.0 {
            // A request that counts down by one may just be counting its remaining attempts.
            let is_request = new.kind.is_call() || new.debut == 1;
            let counts_down = is_request && is_whole && step > -2.0 && !value.in_prose();
            (size > MAX_ERRORS_LEFT || counts_down).then_some(Self::UNEXPLAINED)
        } else if is_whole && step <= f32::from(new.ordinal.wrapping_sub(last.ordinal)) {
            let is_from_the_start = size <= f32::from(new.ordinal);
            Some(if is_from_the_start { Self::COUNTS_ROUNDS } else { Self::UNEXPLAINED })
        } else if keeps_time(step, new.seconds_since(last)) {
            let may_be_a_percentage = is_whole && size <= FULL_MARKS;
            Some(if may_be_a_percentage { Self::UNEXPLAINED } else { Self::ANY | Self::DOUBTFUL })
        } else {
            (size > FULL_MARKS || steps == MOST_STEPS).then_some(Self::UNEXPLAINED)
        }
    }
}

impl BitOr for Drift {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// How many times the number changed on its way to `size`, over the last `MOST_STEPS` turns. `None`
/// if it went both up and down.
fn steady_steps(mut size: f32, earlier: impl Iterator<Item = f32>) -> Option<usize> {
    let (mut rises, mut falls) = (0, 0);
    for before in earlier.take(MOST_STEPS) {
        rises += usize::from(size > before);
        falls += usize::from(size < before);
        size = before;
    }
    (rises == 0 || falls == 0).then_some(rises + falls)
}

/// Whether `step` is the time that has passed, in seconds or milliseconds.
fn keeps_time(step: f32, seconds: f32) -> bool {
    [seconds, seconds * 1000.0].iter().any(|time| (step - time).abs() <= time * CLOCK_TOLERANCE)
}
