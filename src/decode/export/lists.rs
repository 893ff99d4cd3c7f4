//! Finds the lists in an object that may hold its events, and rates how much their items look like
//! events.

use crate::decode::Role;
use crate::decode::json::{self, Member};
use crate::decode::search::{Candidate, Place, Search};

/// Names of a list of events, likeliest first.
const NAMES: [&str; 14] = [
    "events",
    "child_runs",
    "observations",
    "runs",
    "trajectory",
    "steps",
    "messages",
    "history",
    "turns",
    "spans",
    "records",
    "data",
    "items",
    "results",
];
/// Keys whose values are parts of one event, and never lists of events.
const PARTS: [&str; 9] = [
    "content",
    "parts",
    "choices",
    "candidates",
    "tool_calls",
    "tools",
    "headers",
    "attributes",
    "usage",
];
const MAX_DEPTH: usize = 5;
/// A list of this many items is suspected of holding events, even if they are not objects.
const LONG_LIST: usize = 5;
const MAX_LISTS: usize = 64;
/// How many items are examined to judge what a list holds.
const SAMPLE: usize = 8;

/// How much the items of a list look like events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    None,
    /// They have times or tokens.
    Measured,
    /// They have senders.
    Sent,
}

pub struct List<'a> {
    pub path: String,
    pub name: &'a str,
    pub value: &'a str,
    pub items: Vec<&'a str>,
    pub likeness: Likeness,
}

impl<'a> List<'a> {
    /// `None` unless `value` is an array, or an object that holds only objects.
    pub fn new(path: String, name: &'a str, value: &'a str) -> Option<Self> {
        let items = json::items(value).ok().or_else(|| {
            let values: Vec<_> = json::members(value).iter().map(|it| it.value).collect();
            (values.len() > 1 && values.iter().all(|it| it.starts_with('{'))).then_some(values)
        })?;
        let mut sample: Vec<_> = items.iter().take(SAMPLE).map(|it| likeness_of(it)).collect();
        sample.sort_unstable();
        // For an array, half of the sample must look like events. For an object, all of it must,
        // because many ordinary objects have a few members that look like events.
        let typical = if value.starts_with('[') { sample.len() / 2 } else { 0 };
        let likeness = sample.get(typical).copied().unwrap_or(Likeness::None);
        Some(Self { path, name, value, items, likeness })
    }

    /// The position of the list's name in `NAMES`, if it is there.
    pub fn rank(&self) -> Option<usize> {
        NAMES.iter().position(|name| name.eq_ignore_ascii_case(self.name))
    }

    pub fn is_named(&self, names: &[&str]) -> bool {
        names.iter().any(|name| name.eq_ignore_ascii_case(self.name))
    }

    fn may_hold_events(&self) -> bool {
        let is_object = |item: &&str| item.starts_with('{') || item.starts_with("\"{");
        let is_list = self.value.starts_with('[') || self.likeness > Likeness::None;
        let is_long = self.rank().is_some() || self.items.len() > 1;
        is_list && is_long && self.items.first().is_none_or(is_object)
    }
}

/// The fields of an object that may play a role. From its payload, only token counts are included.
pub fn roles<'a>(members: &[Member<'a>]) -> Vec<Candidate<'a>> {
    let mut search = Search::default();
    search.in_envelope(members, true);
    let is_set = |it: &Candidate<'_>| it.raw.written() != "null";
    search
        .candidates
        .retain(|it| is_set(it) && (it.place != Place::Payload || it.role.is_tokens()));
    search.candidates
}

fn likeness_of(item: &str) -> Likeness {
    let likeness = |candidate: &Candidate<'_>| match candidate.role {
        Role::Agent => Likeness::Sent,
        role if role == Role::Time || role.is_tokens() => Likeness::Measured,
        _ => Likeness::None,
    };
    let members = json::members(item);
    let members = json::get(&members, "_source").map_or(members, json::members);
    roles(&members).iter().map(likeness).max().unwrap_or(Likeness::None)
}

pub fn find<'a>(members: &[Member<'a>]) -> Vec<List<'a>> {
    let mut lists = Vec::new();
    add(members, "", 0, &mut lists);
    lists
}

fn add<'a>(members: &[Member<'a>], prefix: &str, depth: usize, lists: &mut Vec<List<'a>>) {
    let is_open = |it: &&Member<'_>| it.value.starts_with(['[', '{']) && !PARTS.contains(&it.key);
    for &Member { key, value } in members.iter().filter(is_open) {
        if lists.len() == MAX_LISTS {
            return;
        }
        let path = format!("{prefix}{}", json::unescape(key));
        lists.extend(List::new(path.clone(), key, value).filter(List::may_hold_events));
        if depth < MAX_DEPTH {
            add(&json::members(value), &format!("{path}."), depth + 1, lists);
        }
    }
}

/// Finds a long list in `value`, whose own path is `path`, and returns the list's path. The list
/// may be an array, an object whose keys are numbers, or either of those inside a string.
pub fn other_list(path: String, value: &str, depth: usize) -> Option<String> {
    let text = json::string(value);
    let value = text.as_deref().unwrap_or(value);
    let (items, members) = (json::items(value).unwrap_or_default(), json::members(value));
    let numbered = members.iter().filter(|it| it.key.parse::<u64>().is_ok());
    if items.len() + numbered.count() >= LONG_LIST {
        return Some(path);
    }
    let named = members.iter().map(|it| (it.key.to_owned(), it.value));
    let children = named.chain((0..).zip(items).map(|(index, it)| (index.to_string(), it)));
    let mut children = children.take(if depth < MAX_DEPTH { MAX_LISTS } else { 0 });
    children.find_map(|(step, child)| other_list(format!("{path}.{step}"), child, depth + 1))
}
