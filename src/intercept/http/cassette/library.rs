//! The recordings of one cassette, and which of them this run has used.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;

use super::format::Call;
use super::matching::{Fingerprints, TIERS};
use crate::fault::api;

/// What becomes of an answer on its way to the caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    #[default]
    Intact,
    /// A fault changes or delays the answer, so the caller may or may not ask again.
    Changed,
    /// A fault withholds the answer, so the caller's retry needs the same one.
    Lost,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Unused,
    /// Already served, but served again if an equal request finds no unused recording.
    Spare,
    Spent,
}

/// One recorded call. It is kept as text, which takes far less memory than parsed JSON.
pub struct Recording {
    pub text: Arc<str>,
    variable: Option<String>,
    fingerprints: Fingerprints,
    is_success: bool,
    /// It is a JSON-RPC answer which says that the work was not done.
    is_undone: bool,
    state: Use,
}

impl Recording {
    pub fn read(text: String) -> Result<Self> {
        let call = Call::read(&text)?;
        Ok(Self {
            fingerprints: Fingerprints::of(&call.request, &call.recorded),
            is_success: call.response.status < 300,
            is_undone: !api::is_work_done(&call.response.last_message()),
            variable: call.variable,
            text: text.into(),
            state: Use::Unused,
        })
    }

    /// Updates the state after the answer is served. Faults leave an upstream's own errors alone,
    /// so those always count as delivered.
    pub fn deliver(&mut self, delivery: Delivery) {
        self.state = match delivery {
            _ if !self.is_success => Use::Spent,
            // `lost-ack` lets such an answer through, and the retry must get the next one.
            Delivery::Lost if self.is_undone => Use::Spare,
            Delivery::Lost => self.state,
            Delivery::Changed => Use::Spare,
            Delivery::Intact => Use::Spent,
        };
    }

    /// Whether the recording matches this `--url-var`. `None` on either side matches anything:
    /// `proxy http` has no variables, and its cassettes are interchangeable with those of `wrap`.
    fn is_for(&self, variable: Option<&str>) -> bool {
        self.variable.as_deref().zip(variable).is_none_or(|(own, given)| own == given)
    }
}

/// What a request is looked up by.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub variable: Option<&'a str>,
    pub fingerprints: &'a Fingerprints,
}

#[derive(Default)]
pub struct Library {
    /// Equal requests are in the order of their recording.
    recordings: Vec<Recording>,
    pub bytes: usize,
}

impl Library {
    pub fn add(&mut self, recording: Recording) {
        self.bytes += recording.text.len();
        self.recordings.push(recording);
    }

    pub fn len(&self) -> usize {
        self.recordings.len()
    }

    /// Filters `calls`, read from the file, down to those that are not in the library yet.
    pub fn lacking(&self, mut calls: Vec<String>) -> Vec<String> {
        let mut held = HashMap::<&str, usize>::new();
        for recording in &self.recordings {
            *held.entry(&recording.text).or_default() += 1;
        }
        calls.retain(|call| match held.get_mut(call.as_str()) {
            Some(count @ 1..) => {
                *count -= 1;
                false
            }
            _ => true,
        });
        calls
    }

    /// The indices of the recordings that match, the strictest matches first.
    fn matches(&self, wanted: Wanted<'_>) -> impl Iterator<Item = usize> {
        (0..TIERS).flat_map(move |tier| {
            (0..self.recordings.len()).filter(move |index| {
                let recording = &self.recordings[*index];
                recording.fingerprints.tiers[tier] == wanted.fingerprints.tiers[tier]
                    && recording.is_for(wanted.variable)
            })
        })
    }

    /// The next answer for a request. With `is_repeatable`, the last one never runs out.
    pub fn take(
        &mut self,
        wanted: Wanted<'_>,
        delivery: Delivery,
        is_repeatable: bool,
    ) -> Option<Arc<str>> {
        let first = |state| self.matches(wanted).find(|it| self.recordings[*it].state == state);
        let last = || self.matches(wanted).max().filter(|_| is_repeatable);
        let index = first(Use::Unused).or_else(|| first(Use::Spare)).or_else(last)?;
        self.recordings[index].deliver(delivery);
        Some(Arc::clone(&self.recordings[index].text))
    }

    /// How many recordings match, used or not.
    pub fn count(&self, wanted: Wanted<'_>) -> usize {
        self.matches(wanted).collect::<HashSet<_>>().len()
    }

    pub fn nearest(&self, wanted: Wanted<'_>) -> Option<Arc<str>> {
        let candidates = self.recordings.iter().filter(|it| it.is_for(wanted.variable));
        let nearest = candidates.min_by_key(|it| it.fingerprints.distance(wanted.fingerprints))?;
        Some(Arc::clone(&nearest.text))
    }

    pub fn rewind(&mut self) {
        self.recordings.iter_mut().for_each(|recording| recording.state = Use::Unused);
    }

    /// In an order that does not depend on which of two parallel calls was answered first.
    pub fn in_order(&self) -> Vec<Arc<str>> {
        let mut sorted: Vec<_> = self.recordings.iter().collect();
        sorted.sort_by_key(|it| (&it.variable, it.fingerprints.place()));
        sorted.into_iter().map(|it| Arc::clone(&it.text)).collect()
    }
}
