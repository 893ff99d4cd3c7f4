//! Samples of hits for the next status message, limited so that it stays under 400 KiB.

use std::borrow::Cow;

use crate::fault::json::quoted;
use crate::intercept::secrets::masked;
use crate::model::HitSample;
use crate::model::text::shorten;

const MAX_NAMED: usize = 500;
const MAX_WITH_BODIES: usize = 8;
const MAX_NAME_CHARS: usize = 256;
const MAX_BODY_CHARS: usize = 4096;
/// Both budgets count bytes of JSON, in which one character can take six.
const NAMES_BUDGET_BYTES: usize = 128 << 10;
const BODIES_BUDGET_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Samples {
    list: Vec<HitSample>,
    name_bytes: usize,
    body_bytes: usize,
}

/// Adds the JSON size of `texts` to `used` if that stays within `budget`. Returns whether it did.
fn fits(used: &mut usize, budget: usize, texts: &[&str]) -> bool {
    let total = *used + texts.iter().map(|text| quoted(text).len()).sum::<usize>();
    if total <= budget {
        *used = total;
    }
    total <= budget
}

/// The name of an event as a sample gives it.
pub fn shortened(event: &str) -> Cow<'_, str> {
    shorten(event, MAX_NAME_CHARS)
}

impl Samples {
    pub fn has_room(&self) -> bool {
        self.list.len() < MAX_NAMED
    }

    /// `change` is the body before and after the hit.
    pub fn add(&mut self, event: &str, change: Option<(&[u8], &[u8])>) {
        if !self.has_room() {
            return;
        }
        let event = shortened(event);
        if !fits(&mut self.name_bytes, NAMES_BUDGET_BYTES, &[&event]) {
            return;
        }
        let text = |body: &[u8]| {
            shorten(&masked(&String::from_utf8_lossy(body)), MAX_BODY_CHARS).into_owned()
        };
        let (before, after) = change
            .filter(|_| self.list.len() < MAX_WITH_BODIES)
            .map(|(before, after)| (text(before), text(after)))
            .filter(|(before, after)| {
                fits(&mut self.body_bytes, BODIES_BUDGET_BYTES, &[before, after])
            })
            .unzip();
        self.list.push(HitSample { event: event.into(), before, after });
    }

    /// Takes the samples and resets the budgets for the next status.
    pub fn take(&mut self) -> Vec<HitSample> {
        std::mem::take(self).list
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_hundred_hits_are_named_and_the_first_eight_have_bodies() {
        let mut samples = Samples::default();
        for _ in 0..2 {
            (0..600).for_each(|n| samples.add(&format!("{n:0256}"), Some((b"old", b"new"))));
            let taken = samples.take();
            let named: Vec<usize> = taken.iter().map(|it| it.event.parse().unwrap()).collect();
            assert_eq!(named, (0..500).collect::<Vec<_>>());
            assert!(taken[..8].iter().all(|it| it.after.as_deref() == Some("new")));
            assert!(taken[8..].iter().all(|it| it.before.is_none() && it.after.is_none()));
        }
    }

    #[test]
    fn names_and_bodies_that_json_must_escape_still_fit_in_a_message() {
        let (mut samples, text) = (Samples::default(), "\u{1}".repeat(10_000));
        (0..600).for_each(|_| samples.add(&text, Some((text.as_bytes(), text.as_bytes()))));
        let taken = samples.take();
        assert!(taken[0].after.is_some() && taken.len() > 8);
        assert!(serde_json::to_vec(&taken).unwrap().len() < 400 << 10);
    }
}
