//! Chooses, for each step, the field that identifies the conversation.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::map::key_of_step;
use super::recurrence::{Family, Field, Fitness, Sample};
use crate::model::{Event, Text, Tie, TieSort, Ties, Timestamp};
use crate::observe::conversations::Conversations;
use crate::observe::digest::Keys;
use crate::observe::memory::{Memory, Share};

const MAX_STEPS: usize = 2000;
/// The size of one entry of the sample, allowing for the map being half empty at times.
const BYTES_PER_VALUE: usize = 48;
const LEAST_VALUES: usize = 1024;
/// Once the sample is thinned, a choice is replaced only by a family with at least this many
/// values.
const VALUES_TO_OVERTURN: u32 = 50;

struct Choice {
    path_key: u64,
    path: Text,
}

#[derive(Default)]
struct StepLinking {
    choice: Option<Choice>,
    /// Until this time, the step's events may have been put in other conversations than `choice`
    /// would give.
    guessed_until: Option<Timestamp>,
    /// This field and the next two cover the events for which there was no choice to apply: how
    /// many there were, how many started a conversation, and the path that last matched a known
    /// conversation.
    events: u64,
    openings: u64,
    guess: Option<Choice>,
    /// The keys of the paths whose values recur but do not identify conversations.
    unfit: Vec<u64>,
}

pub struct Linking {
    sample: Sample,
    /// The choices are made again when the sample has this many events.
    next_review: u64,
    reviewed: u64,
    steps: HashMap<u64, StepLinking>,
    /// The keys of the paths that any step has chosen.
    chosen_paths: HashSet<u64>,
}

impl Linking {
    pub fn new(memory: Memory) -> Self {
        let room = (memory.share(Share::Names) / BYTES_PER_VALUE).max(LEAST_VALUES);
        let (steps, chosen_paths) = Default::default();
        Self { sample: Sample::new(room), next_review: 2, reviewed: 0, steps, chosen_paths }
    }

    /// Adds an event to the sample, and reviews the choices when that is due. Returns whether
    /// earlier events were put in the wrong conversations. An existing choice is never changed
    /// while a fault is armed.
    pub fn study(
        &mut self,
        (ties, keys): (&Ties, &Keys),
        now: Timestamp,
        is_under_fault: impl Fn() -> bool,
    ) -> bool {
        let step = key_of_step(keys);
        if !self.steps.contains_key(&step) {
            if self.steps.len() == MAX_STEPS {
                return false;
            }
            self.steps.insert(step, StepLinking::default());
        }
        self.sample.add(step, ties, keys.conversation);
        let events = self.sample.events;
        if (self.reviewed..self.next_review).contains(&events) {
            return false;
        }
        let stride = if self.sample.is_whole() { events / 8 } else { events.max(64) };
        (self.reviewed, self.next_review) = (events, events + stride.max(1));
        self.review(now, is_under_fault())
    }

    fn review(&mut self, now: Timestamp, is_under_fault: bool) -> bool {
        // A thinned sample covers different conversations for each field, so it cannot compare how
        // many steps they reach. Keep the current choice if it still fits.
        let keeps_what_fits = !self.sample.is_whole();
        let is_forgetful = self.sample.has_started_afresh;
        let mut families = self.sample.families();
        families.retain(|family| !(is_forgetful && family.fitness == Fitness::Loose));
        let steps = &mut self.steps;
        let is_chosen = |steps: &HashMap<u64, StepLinking>, field: &Field| {
            let choice = steps.get(&field.step).and_then(|step| step.choice.as_ref());
            choice.is_some_and(|choice| choice.path_key == field.path_key)
        };
        let most = families.iter().map(|it| it.values).max().unwrap_or(0);
        families.sort_by_cached_key(|family| {
            let is_in_use = family.fields.iter().any(|field| is_chosen(steps, field));
            let Family { fitness, steps, values, sort, .. } = *family;
            // One trace may cover a batch of orders, and then the orders are the conversations.
            let is_coarse = sort != TieSort::Named && 2 * values < most;
            let stays = is_in_use && keeps_what_fits;
            (Reverse((fitness, stays, steps)), is_coarse, !is_in_use, sort, Reverse(values))
        });
        for step in steps.values_mut() {
            step.unfit.clear();
        }
        let (mut decided, mut was_misled) = (HashSet::default(), false);
        for family in &families {
            for fields in family.fields.chunk_by(|a, b| a.step == b.step) {
                let is_in_use = fields.iter().any(|field| is_chosen(steps, field));
                let Some(step) = steps.get_mut(&fields[0].step) else { continue };
                let is_settled = step.choice.is_some()
                    && (is_under_fault || (keeps_what_fits && family.values < VALUES_TO_OVERTURN));
                if family.fitness == Fitness::Unfit {
                    step.unfit.extend(fields.iter().map(|field| field.path_key));
                    let is_wrong =
                        is_in_use && !is_under_fault && !decided.contains(&fields[0].step);
                    was_misled |= step.choice.take_if(|_| is_wrong).is_some();
                } else if decided.insert(fields[0].step) && !is_in_use && !is_settled {
                    let Field { path_key, path, .. } = fields[0];
                    let is_given = fields.iter().any(|field| field.is_given);
                    let has_guessed = step.openings > 0 && !is_given;
                    step.guessed_until = has_guessed.then_some(now);
                    let choice = Choice { path_key: *path_key, path: path.clone() };
                    was_misled |= step.choice.replace(choice).is_some()
                        || (has_guessed && 2 * step.openings > step.events);
                }
            }
        }
        let choices = steps.values().filter_map(|step| step.choice.as_ref());
        self.chosen_paths = choices.map(|choice| choice.path_key).collect();
        was_misled && !is_under_fault
    }

    /// Sets the conversation of `event`. Returns false if none was found and nothing else in the
    /// message is readable.
    pub fn apply(&mut self, event: &mut Event, keys: &mut Keys, records: &Conversations) -> bool {
        let Some(ties) = event.ties.take() else { return true };
        let Some(step) = self.steps.get_mut(&key_of_step(keys)) else {
            return !ties.is_all_there_is;
        };
        let choice = step.choice.as_ref();
        let chosen = choice.and_then(|it| ties.list.iter().find(|tie| tie.path_key == it.path_key));
        // A rare step has no choice yet, and a broken message may lack the field.
        let tie = chosen.or_else(|| step.guess(&ties, keys, &self.chosen_paths, records));
        if let Some(tie) = tie.filter(|tie| keys.conversation != Some(tie.value_key)) {
            event.is_placed = event.conversation.is_none();
            event.conversation = Some(ties.value(tie).into());
            keys.conversation = Some(tie.value_key);
        }
        tie.is_some() || !ties.is_all_there_is
    }

    /// Whether the watch has only just begun, so that a wrong first choice is to be expected.
    pub fn is_young(&self) -> bool {
        self.sample.is_whole()
    }

    pub fn has_chosen(&self) -> bool {
        !self.chosen_paths.is_empty()
    }

    /// Whether a conversation that began at this step and time may be only a fragment, because the
    /// step had no choice yet.
    pub fn was_guessed(&self, step: u64, at: Timestamp) -> bool {
        self.steps.get(&step).and_then(|step| step.guessed_until).is_some_and(|until| at <= until)
    }

    /// The path of the field that identifies the conversation in the events of `step`.
    pub fn path_of(&self, step: u64) -> Option<Text> {
        let step = self.steps.get(&step)?;
        Some(step.choice.as_ref().or(step.guess.as_ref())?.path.clone())
    }
}

impl StepLinking {
    /// Returns the most likely of the event's values that match a known conversation. `None` if
    /// there is none, or if the conversation that the decoder found is already known.
    fn guess<'t>(
        &mut self,
        ties: &'t Ties,
        keys: &Keys,
        chosen_paths: &HashSet<u64>,
        records: &Conversations,
    ) -> Option<&'t Tie> {
        self.events += 1;
        if keys.conversation.is_some_and(|key| records.has(key)) {
            return None;
        }
        let is_usual = |tie: &Tie| chosen_paths.contains(&tie.path_key);
        // A short number can too easily match a conversation by chance.
        let is_telling =
            |tie: &Tie| tie.sort != TieSort::Number || ties.value(tie).len() > 3 || is_usual(tie);
        let candidates =
            ties.list.iter().filter(|tie| is_telling(tie) && !self.unfit.contains(&tie.path_key));
        // The id of a copied event is already known, but that does not make the copy a reply.
        let is_own_id = |tie: &Tie| keys.id == Some(tie.value_key) && !is_usual(tie);
        let known = candidates.filter(|tie| !is_own_id(tie) && records.has(tie.value_key));
        let Some(tie) = known.min_by_key(|tie| (!is_usual(tie), tie.sort)) else {
            self.openings += u64::from(keys.conversation.or(keys.id).is_some());
            return None;
        };
        if self.guess.as_ref().is_none_or(|guess| guess.path_key != tie.path_key) {
            self.guess = Some(Choice { path_key: tie.path_key, path: ties.path(tie).into() });
        }
        Some(tie)
    }
}
