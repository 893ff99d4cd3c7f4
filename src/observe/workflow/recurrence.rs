//! Finds the fields whose values recur from one step to another, in a sample of the traffic.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use indexmap::IndexMap;

use crate::model::{Text, TieSort, Ties};
use crate::observe::table::joined;

/// Two fields are linked once they have had this many values in common.
const VALUES_TO_LINK: u32 = 4;
/// A value in more fields than this is a constant.
const MAX_FIELDS_PER_VALUE: usize = 48;
const MAX_FIELDS: usize = 4096;
/// The sample is thinned to at most one value in 2^8. If it fills up even then, it is cleared. That
/// must take far longer than a handover does, even on a busy bus.
const MAX_THINNING: u32 = 8;

/// One path in the events of one step.
pub struct Field {
    pub step: u64,
    pub path_key: u64,
    pub path: Text,
    pub sort: TieSort,
    /// This field's value has always been the one that the decoder chose as the conversation.
    pub is_given: bool,
    pub values: u32,
    occurrences: u32,
}

impl Field {
    /// Whether at least `tenths` in ten of the field's occurrences had a value not seen before.
    fn is_new_in(&self, tenths: u32) -> bool {
        u64::from(self.values) * 10 >= u64::from(self.occurrences) * u64::from(tenths)
    }
}

/// How well a family of fields distinguishes one piece of work from another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fitness {
    /// The same few values come again and again, as the names of hosts do.
    Unfit,
    /// A value is sometimes reused, as a customer number is.
    Loose,
    Unique,
}

/// Fields that hold the same values.
pub struct Family<'a> {
    /// Sorted by step, with each step's best field first.
    pub fields: Vec<&'a Field>,
    pub fitness: Fitness,
    pub steps: usize,
    pub values: u32,
    pub sort: TieSort,
}

impl<'a> Family<'a> {
    fn of(mut fields: Vec<&'a Field>) -> Option<Self> {
        fields.sort_by_key(|field| (field.step, Reverse(field.values), field.sort));
        let steps = fields.chunk_by(|a, b| a.step == b.step).count();
        let values = fields.iter().map(|field| field.values).max()?;
        let sort = fields.iter().map(|field| field.sort).min()?;
        let is_named = sort == TieSort::Named;
        let is_new_in = |tenths| {
            // Judge only by fields that have nearly all of the values. In a rare step, even a host
            // name seldom repeats.
            let has_most = |field: &Field| field.values >= values - values / 8;
            fields.iter().any(|field| has_most(field) && field.is_new_in(tenths))
        };
        // A log that every stage writes to has the values of all work under way, while each stage
        // has only some. So also accept two steps that each have at least half.
        let is_new_in_half = |field: &&Field| field.values >= values / 2 && field.is_new_in(9);
        let by_step = fields.chunk_by(|a, b| a.step == b.step);
        let is_new_in_two_steps = by_step.filter(|it| it.iter().any(is_new_in_half)).count() >= 2;
        // A field in a single step counts only if it has a conversation's usual name and its values
        // repeat, since agents may hold a whole conversation in events of one type.
        if steps == 1 && (!is_named || is_new_in(8)) {
            return None;
        }
        let fitness = match () {
            () if is_named || is_new_in(9) || is_new_in_two_steps => Fitness::Unique,
            () if is_new_in(6) => Fitness::Loose,
            () => Fitness::Unfit,
        };
        Some(Self { fields, fitness, steps, values, sort })
    }
}

/// A sample of field values. It samples by the value's hash, so for each value that it keeps, it
/// has every occurrence.
pub struct Sample {
    fields: IndexMap<u64, Field, foldhash::fast::RandomState>,
    /// By value and field.
    counts: HashMap<(u64, u16), u32>,
    room: usize,
    thinning: u32,
    /// The sample was cleared, and the earlier traffic may have shown that a value is reused.
    pub has_started_afresh: bool,
    /// How many events contributed a value.
    pub events: u64,
}

impl Sample {
    pub fn new(room: usize) -> Self {
        let (fields, counts) = Default::default();
        Self { fields, counts, room, thinning: 0, has_started_afresh: false, events: 0 }
    }

    /// Whether the sample still holds every value, because it has not been thinned.
    pub fn is_whole(&self) -> bool {
        self.thinning == 0
    }

    /// `given` is the key of the conversation that the decoder found.
    pub fn add(&mut self, step: u64, ties: &Ties, given: Option<u64>) {
        let mut has_taken = false;
        for tie in ties.list.iter().filter(|it| it.value_key.trailing_zeros() >= self.thinning) {
            let is_full = self.fields.len() == MAX_FIELDS;
            let entry = self.fields.entry(joined([step, tie.path_key]));
            if is_full && entry.index() == MAX_FIELDS {
                continue;
            }
            let count = self.counts.entry((tie.value_key, entry.index() as u16)).or_default();
            *count = count.saturating_add(1);
            let field = entry.or_insert_with(|| Field {
                step,
                path_key: tie.path_key,
                path: ties.path(tie).into(),
                sort: tie.sort,
                is_given: true,
                values: 0,
                occurrences: 0,
            });
            field.is_given &= given == Some(tie.value_key);
            has_taken = true;
        }
        self.events += u64::from(has_taken);
        if self.counts.len() >= self.room {
            self.make_room();
        }
    }

    fn make_room(&mut self) {
        if self.thinning < MAX_THINNING {
            self.thinning += 1;
            self.counts.retain(|(value, _), _| value.trailing_zeros() >= self.thinning);
        } else {
            *self =
                Self { thinning: MAX_THINNING, has_started_afresh: true, ..Self::new(self.room) };
        }
    }

    /// Counts the values that each pair of fields has in common. It also updates each field's
    /// `values` and `occurrences`.
    fn count_shared(&mut self) -> BTreeMap<(u16, u16), u32> {
        self.fields.values_mut().for_each(|field| (field.values, field.occurrences) = (0, 0));
        for (&(_, field), count) in &self.counts {
            let field = &mut self.fields[usize::from(field)];
            field.values += 1;
            field.occurrences = field.occurrences.saturating_add(*count);
        }
        let mut entries: Vec<_> = self.counts.keys().copied().collect();
        entries.sort_unstable();
        let mut shared = HashMap::<_, u32>::default();
        let values = entries.chunk_by(|a, b| a.0 == b.0);
        for holders in values.filter(|holders| holders.len() <= MAX_FIELDS_PER_VALUE) {
            for (place, (_, one)) in holders.iter().enumerate() {
                for (_, other) in &holders[..place] {
                    *shared.entry((*other, *one)).or_default() += 1;
                }
            }
        }
        shared.into_iter().collect()
    }

    /// Groups the fields that share values into families, using union-find.
    pub fn families(&mut self) -> Vec<Family<'_>> {
        let mut heads: Vec<usize> = (0..self.fields.len()).collect();
        let head_of = |heads: &[usize], mut field: usize| {
            while heads[field] != field {
                field = heads[field];
            }
            field
        };
        for ((a, b), shared) in self.count_shared() {
            let (one, other) = (&self.fields[usize::from(a)], &self.fields[usize::from(b)]);
            // Small numbers match by chance, as a quantity does with the number of an early order.
            let is_chance = [one, other].iter().any(|field| {
                field.sort == TieSort::Number && one.path != other.path && !field.is_new_in(3)
            });
            if shared >= VALUES_TO_LINK && 2 * shared >= one.values.min(other.values) && !is_chance
            {
                let [a, b] = [a, b].map(|field| head_of(&heads, field.into()));
                heads[a.max(b)] = a.min(b);
            }
        }
        let mut members = BTreeMap::<usize, Vec<&Field>>::new();
        for (index, field) in self.fields.values().enumerate().filter(|(_, it)| it.values > 0) {
            members.entry(head_of(&heads, index)).or_default().push(field);
        }
        members.into_values().filter_map(Family::of).collect()
    }
}
