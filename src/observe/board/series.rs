//! A value for each second of the last ten minutes.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::model::Timestamp;

/// A sparse time series: only seconds in which something happened use memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series<T>(VecDeque<(i64, T)>);

impl<T: Default> Series<T> {
    pub const SECONDS: i64 = 600;

    /// The value for the second that holds `at`, unless that has already left the window.
    pub fn at_mut(&mut self, at: Timestamp) -> Option<&mut T> {
        let second = at.seconds();
        if self.0.back().is_some_and(|(newest, _)| *newest == second) {
            return self.0.back_mut().map(|(_, value)| value);
        }
        let newest = self.0.back().map_or(second, |(newest, _)| second.max(*newest));
        if second <= newest - Self::SECONDS {
            return None;
        }
        while self.0.pop_front_if(|(oldest, _)| *oldest <= newest - Self::SECONDS).is_some() {}
        let later = self.0.iter().rev().take_while(|(other, _)| *other > second).count();
        let mut index = self.0.len() - later;
        if index > 0 && self.0[index - 1].0 == second {
            index -= 1;
        } else {
            // Grow in small steps. A board can have thousands of series, and doubling would leave a
            // third of each empty.
            if self.0.len() == self.0.capacity() {
                self.0.reserve_exact((self.0.len() / 8).max(4));
            }
            self.0.insert(index, (second, T::default()));
        }
        Some(&mut self.0[index].1)
    }

    /// The seconds from `first` to `last`, both included, that have a value; oldest first.
    pub fn between(&self, first: i64, last: i64) -> impl DoubleEndedIterator<Item = (i64, &T)> {
        let start = self.0.partition_point(|(second, _)| *second < first);
        let end = self.0.partition_point(|(second, _)| *second <= last).max(start);
        self.0.range(start..end).map(|(second, value)| (*second, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_values_find_their_second_and_old_ones_fall_out() {
        let mut series = Series::<u32>::default();
        let mut add =
            |second: i64| series.at_mut(Timestamp::from_millis(second * 1000)).map(|n| *n += 1);
        for second in [10, 700, 650, 700] {
            assert!(add(second).is_some());
        }
        assert!(add(50).is_none());
        assert_eq!(series.between(0, 1000).collect::<Vec<_>>(), [(650, &1), (700, &2)]);
    }
}
