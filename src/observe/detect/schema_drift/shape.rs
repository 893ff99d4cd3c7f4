//! The fields of one kind of payload, and how a new payload compares with them.

use super::Rule;
use super::field::{Field, Found};
use super::outline::{Outline, Value};
use crate::model::text::shorten;

const MAX_FIELDS: usize = 256;
/// An object with more keys than this is treated as a map, and its further keys are not tracked.
const MAX_KEYS: usize = 48;
const ITEM: &str = "[]";

pub struct Shape {
    /// The payload itself comes first.
    fields: Vec<Field>,
    visits: u64,
}

impl Default for Shape {
    fn default() -> Self {
        Self { fields: vec![Field::new("payload", 0, false)], visits: 0 }
    }
}

impl Shape {
    pub fn heap(&self) -> usize {
        self.fields.capacity() * (size_of::<Field>() + size_of::<usize>())
    }

    /// Describes how `payload` drifts, if it does. With `lenient`, any field may be absent.
    pub fn check(&mut self, payload: &Outline, rule: &Rule, lenient: bool) -> Option<String> {
        let mut walk = Walk { shape: self, rule, lenient, drift: None };
        walk.value(0, &payload.0);
        walk.drift
    }

    fn path(&self, index: usize) -> String {
        let Field { key, parent, .. } = &self.fields[index];
        match index {
            0 => key.to_string(),
            _ if key == ITEM => self.path(*parent) + ITEM,
            _ => format!("{}.{key}", self.path(*parent)),
        }
    }

    /// Finds or adds the field `key` under `parent`. `hint` is the position to try first, which is
    /// right if the sender always writes keys in the same order.
    fn child(&mut self, parent: usize, key: &str, hint: usize, optional: bool) -> Option<usize> {
        let children = &self.fields[parent].children;
        let mut candidates = children.get(hint).into_iter().chain(children);
        if let Some(found) = candidates.find(|&&child| self.fields[child].key == key) {
            return Some(*found);
        }
        let index = self.fields.len();
        (children.len() < MAX_KEYS && index < MAX_FIELDS).then(|| {
            self.fields.push(Field::new(key, parent, optional));
            self.fields[parent].children.push(index);
            index
        })
    }
}

struct Walk<'a> {
    shape: &'a mut Shape,
    rule: &'a Rule,
    lenient: bool,
    drift: Option<String>,
}

impl Walk<'_> {
    fn note(&mut self, field: usize, found: Found) {
        if !(self.lenient && found == Found::Nothing)
            && let Some(how) = self.shape.fields[field].check(found, self.rule.min_events.0)
            && self.drift.is_none()
        {
            let path = self.shape.path(field);
            let counts = !self.rule.ignore_fields.matches(&path);
            self.drift = counts.then(|| format!("{} {how}", shorten(&path, 80)));
        }
    }

    /// Checks one value of `field`. `values` holds that value, followed by those nested in it.
    fn value(&mut self, field: usize, values: &[Value]) {
        let Some((value, inner)) = values.split_first() else { return };
        // A key that the first object lacked is optional.
        let optional = !self.shape.fields[field].is_new();
        self.note(field, value.found);
        if value.found == Found::Object {
            self.members(field, inner, optional, value.is_cut);
        } else if value.found == Found::Array
            && let Some(item) = self.shape.child(field, ITEM, 0, true)
        {
            each_child(inner).for_each(|values| self.value(item, values));
        }
    }

    fn members(&mut self, parent: usize, members: &[Value], optional: bool, is_cut: bool) {
        self.shape.visits += 1;
        let visit = self.shape.visits;
        for (hint, values) in each_child(members).enumerate() {
            if let Some(child) = self.shape.child(parent, &values[0].key, hint, optional) {
                self.shape.fields[child].visit = visit;
                self.value(child, values);
            }
        }
        for position in 0..self.shape.fields[parent].children.len() {
            let child = self.shape.fields[parent].children[position];
            if self.shape.fields[child].visit != visit && !is_cut {
                self.note(child, Found::Nothing);
            }
        }
    }
}

/// Splits the contents of an array or object into one slice per child, each with the child's nested
/// values.
fn each_child(mut values: &[Value]) -> impl Iterator<Item = &[Value]> {
    std::iter::from_fn(move || values.split_off(..=values.first()?.inner as usize))
}
