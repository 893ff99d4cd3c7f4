//! What the decoder records as it works: values that it could not use and, for `doctor`, which
//! field it chose for each role.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Role;
use super::search::Rank;
use super::value::Raw;
use crate::model::text::{counted, shorten};
use crate::model::{Message, Text, UNKNOWN_AGENT};

const MAX_TOPICS: usize = 1000;
const MAX_FIELDS_PER_TOPIC: usize = 100;
const EXAMPLE_CHARS: usize = 48;

/// What was found on each topic. Events from a plain file are under the empty topic name.
pub type Survey = BTreeMap<Text, TopicSurvey>;

#[derive(Clone, Debug, Default, Serialize)]
pub struct TopicSurvey {
    pub events: u64,
    pub unreadable: u64,
    /// How many objects or bodies were of each format.
    pub formats: BTreeMap<&'static str, u64>,
    /// The chosen fields, sorted by role and then from the likeliest.
    pub fields: Vec<FieldSurvey>,
    /// Fields that have a role's name but were judged to be business data.
    pub passed_over: Vec<FieldSurvey>,
}

#[derive(Clone, Debug, Serialize)]
pub struct FieldSurvey {
    pub role: Role,
    pub path: String,
    pub events: u64,
    pub example: String,
    /// The path of another field that was just as likely, and had a different value.
    pub tie: Option<String>,
    #[serde(skip)]
    rank: Rank,
}

impl TopicSurvey {
    /// Counts one more event whose `role` was filled from `path`.
    pub(super) fn field(
        &mut self,
        role: Role,
        path: String,
        rank: Rank,
        raw: Raw<'_>,
    ) -> Option<&mut FieldSurvey> {
        count(&mut self.fields, role, path, rank, raw)
    }

    pub(super) fn pass_over(&mut self, role: Role, path: String, raw: Raw<'_>) {
        count(&mut self.passed_over, role, path, Rank::default(), raw);
    }
}

fn count<'f>(
    fields: &'f mut Vec<FieldSurvey>,
    role: Role,
    path: String,
    rank: Rank,
    raw: Raw<'_>,
) -> Option<&'f mut FieldSurvey> {
    let index = match fields.iter().position(|f| f.role == role && f.path == path) {
        Some(index) => index,
        None if fields.len() == MAX_FIELDS_PER_TOPIC => return None,
        None => {
            let index = fields.partition_point(|f| (f.role, f.rank) <= (role, rank));
            let example = example(role, raw);
            fields.insert(index, FieldSurvey { role, path, events: 0, example, tie: None, rank });
            index
        }
    };
    fields[index].events += 1;
    fields.get_mut(index)
}

fn example(role: Role, raw: Raw<'_>) -> String {
    let text = raw.text(role).unwrap_or(raw.written().into());
    let words: Vec<_> = text.split_whitespace().take(EXAMPLE_CHARS).collect();
    shorten(&words.join(" "), EXAMPLE_CHARS).into_owned()
}

/// How many events had an invalid value for one role, with the first as an example.
#[derive(Clone)]
struct InvalidValues {
    events: u64,
    place: String,
    example: String,
}

#[derive(Clone, Default)]
pub struct Notes {
    /// Collected only on request, because that is slow.
    pub survey: Option<Survey>,
    misfits: BTreeMap<Role, InvalidValues>,
    /// The number of events with neither a sender nor a topic.
    pub nameless: u64,
}

impl Notes {
    pub fn topic(&mut self, message: &Message) -> Option<&mut TopicSurvey> {
        let survey = self.survey.as_mut()?;
        (survey.len() < MAX_TOPICS || survey.contains_key(&message.topic))
            .then(|| survey.entry(message.topic.clone()).or_default())
    }

    pub fn format(&mut self, message: &Message, name: &'static str) {
        if let Some(topic) = self.topic(message) {
            *topic.formats.entry(name).or_default() += 1;
        }
    }

    /// Records that the field for `role` was present, but was not a valid time or count.
    pub fn misfit(&mut self, message: &Message, role: Role, raw: Raw<'_>) {
        let first =
            || InvalidValues { events: 0, place: message.place(), example: example(role, raw) };
        self.misfits.entry(role).or_insert_with(first).events += 1;
    }

    pub fn absorb(&mut self, later: Self) {
        self.nameless += later.nameless;
        for (role, misfits) in later.misfits {
            let events = misfits.events;
            self.misfits.entry(role).or_insert(InvalidValues { events: 0, ..misfits }).events +=
                events;
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let nameless = (self.nameless > 0).then(|| {
            format!("no sender was found in {}, counted under `{UNKNOWN_AGENT}`; name its field with --map agent=PATH", counted(self.nameless, "event"))
        });
        let misfits = self.misfits.iter().map(|(role, InvalidValues { events, place, example })| {
            let wanted = match role {
                Role::Time => "an RFC 3339 or epoch time from 2000 to 2099",
                _ => "a whole number",
            };
            format!(
                "`{}` was left out of {}, as it is not {wanted} (first at {place}: `{example}`)",
                role.name(),
                counted(*events, "event")
            )
        });
        nameless.into_iter().chain(misfits)
    }
}
