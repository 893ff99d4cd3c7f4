//! Which topics to read and from when, and which to create.

use std::str::FromStr;
use std::time::Duration;

use wildmatch::WildMatch;

use super::{Offsets, Partition};
use crate::model::time::parse_duration;
use crate::model::{Fault, Namespace, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Now,
    Beginning,
    Ago(Duration),
}

impl Start {
    /// Far enough back to see every fault that could still be armed, plus an hour for clock skew.
    pub const LONGEST_FAULT: Self =
        Self::Ago(Fault::MAX_DURATION.saturating_add(Duration::from_secs(3600)));

    /// `None` for the beginning.
    pub fn moment(self, now: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Now => Some(now),
            Self::Beginning => None,
            Self::Ago(duration) => Some(now - duration),
        }
    }

    pub fn or_earlier(self, other: Self) -> Self {
        let now = Timestamp::default();
        if self.moment(now) <= other.moment(now) { self } else { other }
    }
}

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "now" => Ok(Self::Now),
            "start" => Ok(Self::Beginning),
            _ => parse_duration(text)
                .map(Self::Ago)
                .map_err(|_| "use now, start or a duration such as 10m".into()),
        }
    }
}

#[derive(Clone, Debug)]
struct Rule {
    pattern: String,
    /// `None` leaves the topic out.
    start: Option<Start>,
    /// The user asked for it.
    is_asked_for: bool,
}

/// The first rule that matches a topic decides. Topics and partitions that appear after the tap
/// has started are read from their beginning.
#[derive(Clone, Debug, Default)]
pub struct TapPlan {
    rules: Vec<Rule>,
    /// If present, only these partitions are read, each from its offset.
    partitions: Option<Offsets>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Matches {
    /// How many topics the user's names and globs match. `unmatched` lists those that match none.
    pub topics: usize,
    pub unmatched: Vec<String>,
}

pub(super) fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?'])
}

impl TapPlan {
    fn with(mut self, pattern: &str, start: Option<Start>, is_asked_for: bool) -> Self {
        self.rules.push(Rule { pattern: pattern.to_owned(), start, is_asked_for });
        self
    }

    /// Reads a topic, or those that match a glob, if and when they exist.
    pub fn read(self, pattern: &str, start: Start) -> Self {
        self.with(pattern, Some(start), false)
    }

    /// Like [`Self::read`], but a plain name that does not exist is an error.
    pub fn require(self, pattern: &str, start: Start) -> Self {
        self.with(pattern, Some(start), true)
    }

    pub fn skip(self, topic: &str) -> Self {
        self.with(topic, None, false)
    }

    /// Reads only these partitions, from these offsets, whatever the rules say. This is for a
    /// member of a Kafka consumer group.
    pub fn only(self, partitions: Offsets) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    pub(super) fn may_include(&self, topic: &str) -> bool {
        self.partitions.is_some() || self.start_of(topic).is_some()
    }

    /// Whether to read this partition of a topic that passed [`Self::may_include`].
    pub(super) fn includes(&self, partition: &Partition) -> bool {
        self.partitions.as_ref().is_none_or(|partitions| partitions.contains_key(partition))
    }

    pub(super) fn offset_of(&self, partition: &Partition) -> Option<i64> {
        self.partitions.as_ref()?.get(partition).copied()
    }

    pub(super) fn start_of(&self, topic: &str) -> Option<Start> {
        // By convention, internal topics start with `_`, so only a pattern that does too matches
        // them.
        let reaches = |rule: &&Rule| !topic.starts_with('_') || rule.pattern.starts_with('_');
        let mut rules = self.rules.iter().filter(reaches);
        rules.find(|rule| WildMatch::new(&rule.pattern).matches(topic))?.start
    }

    fn asked_for(&self) -> impl Iterator<Item = &str> {
        let rules = self.rules.iter().filter(|rule| rule.is_asked_for && self.partitions.is_none());
        rules.map(|rule| rule.pattern.as_str())
    }

    /// Compares the `topics` being read with the patterns that were given to [`Self::require`].
    pub fn matches<'a>(&self, topics: impl Iterator<Item = &'a str>) -> Matches {
        let mut globs: Vec<_> =
            self.asked_for().map(|it| (it, WildMatch::new(it), false)).collect();
        let mut count = 0;
        for topic in topics {
            let mut is_asked_for = self.partitions.is_some();
            for (_, _, has_matched) in globs.iter_mut().filter(|(_, glob, _)| glob.matches(topic)) {
                (*has_matched, is_asked_for) = (true, true);
            }
            count += usize::from(is_asked_for);
        }
        let unmatched = globs.into_iter().filter(|(_, _, has_matched)| !has_matched);
        Matches { topics: count, unmatched: unmatched.map(|(name, ..)| name.to_owned()).collect() }
    }

    /// The names and globs to read.
    pub(super) fn patterns(&self) -> impl Iterator<Item = (&str, Start)> {
        self.rules.iter().filter_map(|rule| Some((rule.pattern.as_str(), rule.start?)))
    }

    pub(super) fn required(&self) -> impl Iterator<Item = &str> {
        self.asked_for().filter(|pattern| !is_glob(pattern))
    }

    /// The topics to read, if they are all known by name and need no listing.
    pub(super) fn names(&self) -> Option<Vec<&str>> {
        let patterns = self.rules.iter().filter(|rule| rule.start.is_some());
        patterns.map(|rule| (!is_glob(&rule.pattern)).then_some(rule.pattern.as_str())).collect()
    }
}

#[derive(Clone, Debug)]
pub struct TopicSpec {
    pub name: String,
    pub partitions: i32,
    pub retention: Duration,
    /// Have the broker stamp each message, so that writers can learn its time.
    pub broker_time: bool,
}

impl TopicSpec {
    /// The control, status and events topics.
    pub fn own(namespace: &Namespace) -> [Self; 3] {
        let spec = |name, partitions, hours: u64, broker_time| Self {
            name,
            partitions,
            retention: Duration::from_secs(hours * 3600),
            broker_time,
        };
        [
            spec(namespace.control(), 1, 7 * 24, true),
            spec(namespace.status(), 1, 24, true),
            spec(namespace.events(), 3, 24, false),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_leave_out_internal_and_skipped_topics() {
        let plan = TapPlan::default()
            .skip("noise")
            .require("_wanted", Start::Beginning)
            .require("*", Start::Now);
        assert_eq!(plan.start_of("orders"), Some(Start::Now));
        assert_eq!(plan.start_of("_wanted"), Some(Start::Beginning));
        assert_eq!(
            ["noise", "__consumer_offsets", "_schemas"].map(|t| plan.start_of(t)),
            [None; 3]
        );
        assert_eq!((plan.required().collect(), plan.names()), (vec!["_wanted"], None));
    }
}
