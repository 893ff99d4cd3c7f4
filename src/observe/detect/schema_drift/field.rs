//! What has been learned about one payload field, and whether a new value deviates from it.

use super::range::Range;
use crate::model::Text;

/// A single absence is drift only after the field was present in this many times `min_events`
/// events, because fields that are rarely omitted are common.
const CERTAINTY: f64 = 2.5;
/// Otherwise, drift takes `STRIKES` deviations before `PROBATION` normal events have passed.
const STRIKES: u8 = 3;
const PROBATION: u8 = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum Found {
    /// Missing, or null.
    Nothing,
    Boolean,
    Number(f64),
    String,
    Array,
    Object,
}

impl Found {
    fn name(self) -> &'static str {
        match self {
            Self::Nothing => "missing or null",
            Self::Boolean => "a boolean",
            Self::Number(_) => "a number",
            Self::String => "a string",
            Self::Array => "an array",
            Self::Object => "an object",
        }
    }
}

/// Counts deviations that may still turn out to be normal.
#[derive(Default)]
pub struct Doubt {
    strikes: u8,
    age: u8,
}

impl Doubt {
    /// Records a deviation. Returns whether there are now enough to report drift.
    pub fn strike(&mut self) -> bool {
        self.strikes = self.strikes.saturating_add(1);
        self.strikes >= STRIKES
    }

    pub fn is_open(&self) -> bool {
        self.strikes > 0
    }

    /// Records a normal value. Returns true if the earlier deviations have just expired, which
    /// means that they were normal too.
    pub fn pass(&mut self) -> bool {
        if !(1..STRIKES).contains(&self.strikes) {
            return false;
        }
        self.age += 1;
        self.age == PROBATION && std::mem::take(self).strikes > 0
    }
}

#[derive(Default)]
pub struct Field {
    /// `[]` for the items of an array.
    pub key: Text,
    pub parent: usize,
    pub children: Vec<usize>,
    /// The value of `Shape::visits` when the field was last seen, used to find missing fields.
    pub visit: u64,
    pub optional: bool,
    count: u64,
    kind: Option<Found>,
    mixed: bool,
    range: Option<Range>,
    absence: Doubt,
}

impl Field {
    pub fn new(key: &str, parent: usize, optional: bool) -> Self {
        Self { key: key.into(), parent, optional, ..Self::default() }
    }

    pub fn is_new(&self) -> bool {
        self.count == 0
    }

    /// Returns a description of the drift if `found` is drift. Otherwise learns from it.
    pub fn check(&mut self, found: Found, min_events: u64) -> Option<String> {
        let (count, known) = (self.count, self.count >= min_events);
        let certain = count as f64 >= CERTAINTY * min_events as f64;
        if found == Found::Nothing {
            self.optional |= !known;
            return (!self.optional && (self.absence.strike() || certain))
                .then(|| format!("is missing or null; it was there in all {count} before"));
        }
        let usual = *self.kind.get_or_insert(found);
        if std::mem::discriminant(&usual) != std::mem::discriminant(&found) {
            if known && !self.mixed {
                let (now, before) = (found.name(), usual.name());
                return Some(format!("is {now}; it was {before} in all {count} before"));
            }
            self.mixed = true;
        }
        self.optional |= self.absence.pass() && !certain;
        self.count += 1;
        let Found::Number(number) = found else { return None };
        self.range.get_or_insert_with(|| Range::of(number)).check(number, known)
    }
}
