//! Recognises events that are parts of one answer, such as the chunks of a stream, and token counts
//! that other events repeat. With this, the observer does not mistake a part for a duplicate, and
//! counts each token once.

use xxhash_rust::xxh3::xxh3_64;

use super::Role;
use super::draft::Draft;
use super::json::{self, Member};
use super::names::{self, Scope, Sign};
use super::search::{Candidate, Place, Search};
use super::usage::Breakdown;
use crate::model::{AnswerPart, Event, Extra, TokenReport, Usage};

/// Values of `status` which mean that the work is still going on.
const UNFINISHED: [&str; 8] = [
    "queued",
    "pending",
    "submitted",
    "running",
    "in_progress",
    "processing",
    "working",
    "waiting",
];
/// If an object has token usage and one of these fields, its `id` identifies a model's response and
/// not, say, an order.
const RESPONSE_FIELDS: [&str; 5] = ["choices", "content", "role", "object", "stop_reason"];
const TOTAL_PREFIXES: [&str; 3] = ["total", "cumulative", "accumulated"];
const MAX_TOTALS: usize = 8;

/// Hints, collected while an event's fields are searched, about how it relates to its answer.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Signs<'a> {
    is_chunk: bool,
    /// The chunk's text is at the top level, so the event's id cannot belong to an outer message.
    has_own_delta: bool,
    /// The event is marked as partial. The whole answer follows later, with its token counts.
    is_partial: bool,
    is_block: bool,
    is_unfinished: bool,
    closes_turn: bool,
    response_id: Option<&'a str>,
    usage_list: Option<&'a str>,
    totals: Vec<Member<'a>>,
}

impl<'a> Signs<'a> {
    pub fn note(&mut self, sign: Sign, member: Member<'a>, place: Place) {
        let (value, is_top) = (member.value, place == Place::Top);
        match sign {
            Sign::Delta if value.starts_with(['"', '{', '[']) => {
                self.is_chunk = true;
                self.has_own_delta |= is_top;
            }
            Sign::Partial if is_top && value == "true" => self.is_partial = true,
            Sign::Object => self.is_chunk |= value.ends_with("chunk\""),
            Sign::Content if place != Place::Payload => {
                let items = value.strip_prefix('[');
                self.is_block |= items.is_some_and(|items| items.trim_start().starts_with('{'));
            }
            Sign::Index if is_top => self.is_block = true,
            Sign::Status if is_top => {
                let status = value.trim_matches('"');
                self.is_unfinished = UNFINISHED.iter().any(|it| it.eq_ignore_ascii_case(status));
            }
            Sign::TurnSummary if is_top => self.closes_turn = true,
            Sign::Total if self.totals.len() < MAX_TOTALS => self.totals.push(member),
            _ => {}
        }
    }

    /// Notes a field that holds token usage. `usage` is its value, `owner` the members of the
    /// object that has the field, and `owner_name` that object's own key.
    pub fn note_usage(&mut self, usage: &'a str, owner: &[Member<'a>], owner_name: &str) {
        if usage.starts_with('[') {
            self.usage_list.get_or_insert(usage);
        }
        let named = owner.iter().find(|it| matches!(it.key, "response_id" | "responseId"));
        let is_response = owner.iter().any(|member| RESPONSE_FIELDS.contains(&member.key))
            || ["response", "Response", "completion"].iter().any(|end| owner_name.ends_with(end));
        let id = named.map(|it| it.value).or(json::get(owner, "id").filter(|_| is_response));
        self.response_id = self.response_id.or(id.filter(|id| id.len() > 2 && *id != "null"));
    }

    fn are_none(&self) -> bool {
        !(self.is_chunk || self.is_partial || self.is_block || self.is_unfinished)
            && self.totals.is_empty()
    }

    fn part(&self, event: &Event, has_message_id: bool) -> Option<AnswerPart> {
        let is_chunk = self.is_chunk || self.is_partial || event.part == Some(AnswerPart::Chunk);
        if is_chunk && (event.seq.is_some() || self.is_block) {
            Some(AnswerPart::Block)
        } else if self.has_own_delta && has_message_id {
            Some(AnswerPart::Repeatable)
        } else if is_chunk {
            Some(AnswerPart::Chunk)
        } else if self.is_block || (has_message_id && event.usage.is_some()) {
            Some(AnswerPart::Block)
        } else {
            self.is_unfinished.then_some(AnswerPart::Status)
        }
    }

    fn running_total(&self) -> Option<Usage> {
        if self.totals.is_empty() {
            return None;
        }
        let flat: Vec<_> = self.totals.iter().map(without_total_prefix).collect();
        let nested = |member: &Member<'_>| usage_in(&json::members(member.value));
        self.totals.iter().find_map(nested).or_else(|| usage_in(&flat))
    }
}

/// Sets which part of an answer `event` is, and how to count its tokens, from the hints in
/// `search`. `id` is the field that gave the event its id. `has_input` says whether the event has
/// its own count of input tokens.
pub fn describe(
    event: &mut Event,
    search: &Search<'_>,
    id: Option<&Candidate<'_>>,
    has_input: bool,
) {
    let signs = &search.signs;
    if event.usage.is_none() {
        event.usage = signs.usage_list.and_then(sum_of);
    }
    if event.usage.is_none() && event.part.is_none() && signs.are_none() {
        return;
    }
    // The candidate for a mapped id has no name, so find the fields that have the same value.
    let names_of_id = || {
        let is_it =
            |it: &&Candidate<'_>| it.role == Role::Id && id.is_some_and(|id| id.raw == it.raw);
        search.candidates.iter().filter(is_it)
    };
    let is_event_id = names_of_id().any(|it| starts_with(it.name, "event"));
    let has_message_id = names_of_id().any(|it| {
        let is_of_response = signs.response_id == Some(it.raw.written());
        is_message_id(it) || (it.place == Place::Wrapper && is_of_response)
    });
    event.part = signs.part(event, has_message_id).filter(|_| !is_event_id);
    let mut total = signs.running_total();
    if signs.closes_turn {
        total = event.usage.take().or(total);
    } else if signs.is_partial || (total.is_some() && !has_input) {
        event.usage = None;
    }
    let answer = event.usage.and_then(|_| {
        // Do not group a whole answer by its own id. If it is sent twice, the second is a
        // duplicate, and its tokens count as wasted.
        let is_whole =
            |it: &&str| event.part.is_none() && id.is_some_and(|id| id.raw.written() == *it);
        let message_id = || search.candidates.iter().find(|it| is_message_id(it));
        let of_part = id.filter(|_| event.part.is_some());
        (signs.response_id.filter(|it| !is_whole(it)))
            .or_else(|| message_id().or(of_part).map(|it| it.raw.written()))
    });
    let answer = answer.map(|id| xxh3_64(id.as_bytes()));
    if answer.is_some() || total.is_some() {
        let report = TokenReport { answer, total, is_total_of_turn: signs.closes_turn };
        event.extra = Some(Extra::Tokens(report).into());
    }
}

fn starts_with(name: &str, prefix: &str) -> bool {
    name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// Whether the field is the id of a chat message. A header does not count, because a message id
/// there belongs to the transport.
fn is_message_id(candidate: &Candidate<'_>) -> bool {
    let name = candidate.name;
    candidate.role == Role::Id
        && candidate.place != Place::Header
        && (starts_with(name, "message") || starts_with(name, "msg"))
}

fn without_total_prefix<'a>(member: &Member<'a>) -> Member<'a> {
    let prefix = TOTAL_PREFIXES.iter().find(|prefix| starts_with(member.key, prefix));
    let key = &member.key[prefix.map_or(0, |prefix| prefix.len())..];
    // Without its prefix, `cumulative_tokens` is just `tokens`. Rename it to show that it counts
    // input and output together.
    let is_both = names::info(&[key]).wrapper == Some(Scope::Usage);
    Member { key: if is_both { "total_tokens" } else { key }, value: member.value }
}

fn usage_in(members: &[Member<'_>]) -> Option<Usage> {
    let (mut search, mut draft) = (Search::default(), Draft::default());
    search.in_part(members, Scope::Usage, Place::Top);
    search.candidates.sort_by_key(|candidate| std::cmp::Reverse(candidate.rank));
    for count in search.candidates.iter().filter(|candidate| candidate.role.is_tokens()) {
        draft.fill(count.role, count.raw);
    }
    draft.breakdown = Breakdown::of(members);
    draft.usage()
}

/// The total usage in a list that has an item for each model or call.
fn sum_of(list: &str) -> Option<Usage> {
    let items = json::items(list).ok()?.into_iter();
    items.filter_map(|item| usage_in(&json::members(item))).reduce(|mut sum, usage| {
        sum += usage;
        sum
    })
}
