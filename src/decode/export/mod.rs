//! Takes the events out of an object in a file that wraps them, such as a saved session.

mod lists;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use lists::{Likeness, List};
use xxhash_rust::xxh3::xxh3_64;

use super::json::{self, Member};
use super::profile::Profile;
use super::search::Candidate;
use super::{Decoder, MAX_DEPTH, Mapping, Path, Role, path, spans, wrapped_batch};
use crate::model::text::{counted, shorten};
use crate::model::{Event, Header, Message, Text};

/// How deeply wrappers may be nested.
const MAX_NESTING: usize = 32;
/// An object with a list of one of these names is a wrapper, even in a file of many objects.
const CERTAIN_NAMES: [&str; 4] = ["events", "child_runs", "observations", "trajectory"];
/// A list with one of these names is one run, and gets a generated id if it has none.
const RUN_NAMES: [&str; 5] = ["trajectory", "steps", "messages", "history", "turns"];
const PATHS_SHOWN: usize = 4;

/// What is known about where an object's events are.
#[derive(Clone, Copy)]
pub enum Whereabouts<'a> {
    /// At this path, which the user gave with `--events`.
    At(&'a str),
    /// The object is the whole file, so it is probably a wrapper and not one event.
    InWholeFile,
    /// The object is one of many in its file, so it is an event unless it clearly wraps others.
    InOneOfMany,
}

pub struct Item<'a> {
    pub text: Cow<'a, str>,
    /// The slice of the original text that this item came from.
    pub source: &'a str,
    /// Values inherited from its wrappers, such as the session id. The item's own fields take
    /// priority.
    pub headers: Vec<Header>,
}

pub struct Export<'a> {
    pub items: Vec<Item<'a>>,
    /// A warning that says which list was read, if there were other plausible ones.
    pub doubt: Option<String>,
}

/// `text` as strict JSON if it has Python's `NaN` or `Infinity`, and otherwise `None`.
pub fn mended(text: &str) -> Option<String> {
    json::without_non_finite(text)
}

/// The events that `object` wraps, or `None` if it is itself an event. An error tells the user how
/// to choose the list with `--events`.
pub fn unwrap<'a>(
    object: &'a str,
    whereabouts: Whereabouts<'_>,
) -> Result<Option<Export<'a>>, String> {
    if json::is_deeper_than(object, MAX_DEPTH) {
        return Ok(None);
    }
    let members = json::members(object);
    let (list, doubt) = match whereabouts {
        Whereabouts::At(path) => (Some(named_list(&members, path)?), None),
        Whereabouts::InOneOfMany => (certain_list(&members), None),
        Whereabouts::InWholeFile => likeliest_list(&members)?,
    };
    Ok(list.map(|list| Export { items: items_of(object, &members, &list, 0), doubt }))
}

fn named_list<'a>(members: &[Member<'a>], path: &str) -> Result<List<'a>, String> {
    let dotted = Path::dotted(path);
    let list = path::find(members, &dotted).and_then(|value| {
        let name = RUN_NAMES.into_iter().find(|name| dotted.ends_with(name));
        List::new(dotted.clone(), name.unwrap_or_default(), value)
    });
    list.ok_or_else(|| match &lists::find(members)[..] {
        [] => format!("it has no list at `{path}`; leave out --events"),
        lists => format!("it has no list at `{path}`, but has {}", described(lists)),
    })
}

fn described(lists: &[List<'_>]) -> String {
    let describe = |list: &List<'_>| {
        format!("{} at `{}`", counted(list.items.len() as u64, "object"), shorten(&list.path, 200))
    };
    lists.iter().take(PATHS_SHOWN).map(describe).collect::<Vec<_>>().join(", ")
}

fn batch<'a>(members: &[Member<'a>]) -> Option<List<'a>> {
    List::new(String::new(), "", wrapped_batch(members)?)
}

/// The list of events in an object, if there is no doubt that the object is a wrapper.
fn certain_list<'a>(members: &[Member<'a>]) -> Option<List<'a>> {
    // Spans have their own reader. An A2A task is not unwrapped, because it repeats its history
    // each time it is polled.
    if spans::find(members).is_some() || Profile::of(&Message::default(), members) == Profile::A2a {
        return None;
    }
    let own = lists::roles(members);
    let is_sent = own.iter().any(|it| matches!(it.role, Role::Agent | Role::Payload));
    // A logged model request has these fields. Its messages are not events, because the next
    // request repeats them.
    let is_logged = own.iter().any(|it| match it.role {
        Role::Time => !it.doubtful,
        role => matches!(role, Role::Type | Role::Model) || role.is_tokens(),
    });
    let is_certain = |list: &List<'_>| {
        let is_odd = list.likeness == Likeness::None && !list.items.is_empty();
        let is_named = list.is_named(&CERTAIN_NAMES) && (!is_odd || list.name == "trajectory");
        let is_chat = !is_logged && list.likeness == Likeness::Sent && list.items.len() > 1;
        !is_sent && (is_named || is_chat) && !list.path.contains('.')
    };
    batch(members).or_else(|| by_likelihood(members).into_iter().find(is_certain))
}

fn by_likelihood<'a>(members: &[Member<'a>]) -> Vec<List<'a>> {
    let mut lists = lists::find(members);
    lists.sort_by_key(standing);
    lists
}

/// A sort key that puts the list most likely to hold the events first.
fn standing(list: &List<'_>) -> impl Ord + use<> {
    let (is_odd, rank) = (list.likeness == Likeness::None, list.rank());
    let depth = list.path.matches('.').count();
    (list.items.is_empty(), is_odd, rank.is_none(), rank, Reverse(list.likeness), depth)
}

fn likeliest_list<'a>(
    members: &[Member<'a>],
) -> Result<(Option<List<'a>>, Option<String>), String> {
    if spans::find(members).is_some() {
        return Ok((None, None));
    } else if let Some(batch) = batch(members) {
        return Ok((Some(batch), None));
    }
    let (own, mut lists) = (lists::roles(members), by_likelihood(members));
    // An object with a sender is probably an event that happens to have a list. Treat it as a
    // wrapper only if it has no payload, and the list is a trajectory or its items look like
    // events.
    if own.iter().any(|it| it.role == Role::Agent && it.raw.written().starts_with('"')) {
        let has_payload = own.iter().any(|it| it.role == Role::Payload);
        lists.retain(|list| {
            !has_payload && (list.likeness > Likeness::None || list.is_named(&["trajectory"]))
        });
    }
    let Some(best) = lists.first() else {
        return refuse_other_lists(members, &own).map(|()| (None, None));
    };
    let is_tied = lists.get(1).is_some_and(|next| standing(next) == standing(best));
    if is_tied || (best.rank().is_none() && best.likeness < Likeness::Sent) {
        return Err(format!(
            "it is one object, whose events seem to be in a list: it has {}. Say which with \
             --events PATH, or use `--events .` if the object itself is the event",
            described(&lists)
        ));
    }
    let best = lists.remove(0);
    lists.retain(|it| it.items.len() > 1 && (it.rank().is_some() || it.likeness > Likeness::None));
    let doubt = (!lists.is_empty()).then(|| {
        let (path, others) = (shorten(&best.path, 200), described(&lists));
        format!(
            "the events were read from `{path}`; --events PATH chooses among the rest: {others}"
        )
    });
    Ok((Some(best), doubt))
}

/// Fails if the object does not look like an event and seems to hold its events in a form that
/// cannot be read, such as rows, columns or text.
fn refuse_other_lists(members: &[Member<'_>], own: &[Candidate<'_>]) -> Result<(), String> {
    let is_sign = |it: &Candidate<'_>| {
        (matches!(it.role, Role::Agent | Role::Time | Role::Type) || it.role.is_tokens())
            && it.raw.text(it.role).is_some()
    };
    let mut paths = members.iter().filter_map(|it| lists::other_list(it.key.into(), it.value, 0));
    match paths.next().filter(|_| !own.iter().any(is_sign)) {
        None => Ok(()),
        Some(path) => Err(format!(
            "it is one object, whose events seem to be at `{}`, but not as a list of objects. Make \
             one object of each event, as with jq, or use `--events .` if the object itself is the event",
            shorten(&path, 200)
        )),
    }
}

fn decoded(object: &str) -> Option<Event> {
    let (message, mut events) = (Arc::new(Message::new("", object.to_owned())), Vec::new());
    Decoder::new(&Mapping::default()).decode(&message, &mut events).ok()?;
    events.pop()
}

fn header(name: &str, value: &str) -> Header {
    Header { name: name.into(), value: Some(value.to_owned().into()) }
}

fn items_of<'a>(
    object: &'a str,
    members: &[Member<'a>],
    list: &List<'a>,
    depth: usize,
) -> Vec<Item<'a>> {
    let mut items = Vec::new();
    for &item in &list.items {
        // Elasticsearch wraps each document in a hit, under `_source`.
        let source = json::get(&json::members(item), "_source").unwrap_or(item);
        let inner = json::members(source);
        match certain_list(&inner).filter(|_| depth < MAX_NESTING) {
            Some(list) => items.extend(items_of(source, &inner, &list, depth + 1)),
            None => items.push(Item { text: source.into(), source, headers: Vec::new() }),
        }
    }
    let mut rest = String::new();
    json::write_without(members, &[list.value], &mut rest);
    let wrapper = decoded(&rest).unwrap_or_default();
    let headers = inherited(&wrapper, object, members, list);
    for item in &mut items {
        item.headers.extend(headers.iter().cloned());
    }
    if Profile::of(&Message::default(), members) == Profile::Run {
        items.insert(0, Item { text: rest.into(), source: object, headers });
    } else if wrapper.kind.is_failure() {
        items.push(Item { text: rest.into(), source: &object[object.len() - 1..], headers });
    } else {
        add_tokens(&wrapper, &mut items);
    }
    items
}

/// The headers that pass a wrapper's conversation, id and model on to its events. The id goes in
/// `trace_id`, the lowest-ranked name for a conversation, so that an event's own conversation wins.
fn inherited(
    wrapper: &Event,
    object: &str,
    members: &[Member<'_>],
    list: &List<'_>,
) -> Vec<Header> {
    let id = json::get(members, "id").and_then(json::scalar).map(Text::from);
    let made_up = || format!("run-{:08x}", xxh3_64(object.as_bytes()) as u32).into();
    let is_run = list.is_named(&RUN_NAMES) || (list.rank().is_none() && !list.name.is_empty());
    let values = [
        ("session_id", wrapper.conversation.clone()),
        ("trace_id", id.or_else(|| is_run.then(made_up))),
        ("model", wrapper.model.clone()),
    ];
    values.into_iter().filter_map(|(name, value)| Some(header(name, &value?))).collect()
}

/// A wrapper's token counts are the sum of its events'. If no event has counts of its own, this
/// gives the wrapper's to the last event.
fn add_tokens(wrapper: &Event, items: &mut [Item<'_>]) {
    let tokens_of = |event: &Event| event.usage.or_else(|| event.token_report()?.total);
    let has_tokens = |item: &Item<'_>| {
        item.headers.iter().any(|header| header.name == "input_tokens")
            || decoded(&item.text).and_then(|it| tokens_of(&it)).is_some_and(|it| it.total() > 0)
    };
    let usage = tokens_of(wrapper).filter(|_| !items.iter().any(has_tokens));
    if let Some((usage, last)) = usage.zip(items.last_mut()) {
        last.headers.push(header("input_tokens", &usage.input_tokens.to_string()));
        last.headers.push(header("output_tokens", &usage.output_tokens.to_string()));
    }
}
