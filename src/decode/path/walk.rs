//! Steps along a dotted path through JSON text.

use crate::decode::json::{self, Member};

/// Which key to step into where more than one fits the path.
#[derive(Clone, Copy)]
enum Choice {
    /// For the observer: the first key that leads to a value. Letter case is ignored, but keys in
    /// the same case are tried first.
    Any,
    /// For a fault, which must change only what was asked: the longest key, in the same letter
    /// case. If a key is repeated, the last is used, because an agent's parser keeps that one.
    Exact,
}

/// Where a walk along a path ended.
pub struct Stop<'a, 'p> {
    pub value: &'a str,
    /// The object or array that holds `value`, unless that is where the walk began.
    pub parent: Option<&'a str>,
    /// The part of the path that was not found. It is empty if the whole path exists.
    pub rest: &'p str,
}

impl<'a> Stop<'a, '_> {
    /// The value, if the whole path exists.
    pub fn arrived(&self) -> Option<&'a str> {
        self.rest.is_empty().then_some(self.value)
    }
}

/// Follows a fault's path from the value `json` as far as it exists.
pub fn walk<'a, 'p>(json: &'a str, path: &'p str) -> Stop<'a, 'p> {
    descend(json, path, Choice::Exact)
}

/// The value that the observer finds at `path`, in the object that has these members.
pub fn find<'a>(members: &[Member<'a>], path: &str) -> Option<&'a str> {
    enter(members, path, Choice::Any)?.arrived()
}

fn descend<'a, 'p>(value: &'a str, path: &'p str, choice: Choice) -> Stop<'a, 'p> {
    let below = if path.is_empty() {
        None
    } else if value.starts_with('[') {
        let (index, rest) = path.split_once('.').unwrap_or((path, ""));
        let item = || json::items(value).ok()?.get(index.parse::<usize>().ok()?).copied();
        item().map(|item| descend(item, rest, choice))
    } else {
        enter(&json::members(value), path, choice)
    };
    match below {
        Some(stop) => Stop { parent: stop.parent.or(Some(value)), ..stop },
        None => Stop { value, parent: None, rest: path },
    }
}

fn enter<'a, 'p>(members: &[Member<'a>], path: &'p str, choice: Choice) -> Option<Stop<'a, 'p>> {
    let steps = |same_case: bool| {
        members.iter().filter_map(move |member| {
            let key = json::unescape(member.key);
            let (step, rest) = path.split_at_checked(key.len())?;
            let rest = if rest.is_empty() { rest } else { rest.strip_prefix('.')? };
            (step.eq_ignore_ascii_case(&key) && (step == key) == same_case)
                .then_some((member.value, rest))
        })
    };
    let take = |(value, rest)| descend(value, rest, choice);
    match choice {
        Choice::Any => steps(true).chain(steps(false)).map(take).find(|stop| stop.rest.is_empty()),
        Choice::Exact => steps(true).rev().min_by_key(|(_, rest)| rest.len()).map(take),
    }
}
