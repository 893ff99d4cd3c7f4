//! Finds the fields of a message that may play a role, and ranks them.

use super::Role;
use super::answer::Signs;
use super::json::{self, Member};
use super::names::{self, Field, Reach, Scope, Sign};
use super::usage::Breakdown;
use super::value::Raw;
use crate::model::Message;

/// How many levels of nested objects are searched.
const MAX_SEARCH_DEPTH: u8 = 3;
/// No real envelope has more candidates. The limit matters because the work grows with their number
/// times the size of the body.
pub const MAX_CANDIDATES: usize = 128;

/// Where in a message a candidate was found, from the most trusted place to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Top,
    Wrapper,
    /// In a header, or in a message key that is JSON.
    Header,
    Payload,
}

/// Lower is likelier. Two candidates that differ only in `order` are a tie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub likelihood: u8,
    pub order: u8,
}

/// A field that may play `role`.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub role: Role,
    pub name: &'a str,
    pub raw: Raw<'a>,
    pub place: Place,
    pub rank: Rank,
    /// Business data uses this name too.
    pub doubtful: bool,
}

impl<'a> Candidate<'a> {
    /// A candidate with the best rank, for a field that a profile or the user's mapping names.
    pub fn certain(role: Role, raw: Raw<'a>, place: Place) -> Self {
        Self { role, name: "", raw, place, rank: Rank::default(), doubtful: false }
    }

    pub fn make_certain(&mut self) {
        (self.rank, self.doubtful) = (Rank::default(), false);
    }
}

#[derive(Default)]
pub struct Search<'a> {
    pub candidates: Vec<Candidate<'a>>,
    /// Values in the body that belong to the envelope, even if they play no role. They are left out
    /// of the payload.
    pub wrappers: Vec<&'a str>,
    pub signs: Signs<'a>,
    /// The candidates that were discarded as business data.
    pub passed_over: Vec<Candidate<'a>>,
    /// The members of each object that has a count of cached or reasoning tokens.
    itemised: Vec<Vec<Member<'a>>>,
}

impl<'a> Search<'a> {
    pub fn in_headers(message: &'a Message) -> Self {
        let mut search = Self::default();
        for (name, value) in message.headers() {
            let name = names::bare_header(name);
            if let Some(field) = names::field(&[name]).filter(|field| field.role != Role::Payload)
                && let Some(raw) = value.and_then(header_value)
            {
                search.add(field, name, raw, Place::Header);
            }
        }
        search
    }

    fn add(&mut self, field: Field, name: &'a str, raw: Raw<'a>, place: Place) {
        if self.candidates.len() >= MAX_CANDIDATES {
            return;
        }
        // Candidates are ranked by tier, then by place (there are four). Adding 8 to the tier puts
        // payload fields after all others. Adding 16 puts trace ids last of all: every message has
        // one, so even a run id in the payload identifies the conversation better.
        let is_trace = field.role == Role::Conversation && field.tier == names::TRACE_TIER;
        let tier = field.tier + if is_trace { 16 } else { 8 * u8::from(place == Place::Payload) };
        let rank = Rank { likelihood: 1 + tier * 4 + place as u8, order: field.order };
        let doubtful = field.reach == Reach::Envelope;
        self.candidates.push(Candidate { role: field.role, name, raw, place, rank, doubtful });
    }

    /// Searches an event's top-level object. With `inside_payload`, also searches the payload, but
    /// only for unambiguous names.
    pub fn in_envelope(&mut self, members: &[Member<'a>], inside_payload: bool) {
        let level = Level { scope: Scope::Envelope, place: Place::Top, parent: "", depth: 0 };
        self.candidates.reserve(members.len() + 4);
        self.walk(members, level, inside_payload);
    }

    /// Searches an object that is known to hold no envelope of its own.
    pub fn in_part(&mut self, members: &[Member<'a>], scope: Scope, place: Place) {
        self.walk(members, Level { scope, place, parent: "", depth: 0 }, true);
    }

    fn walk(&mut self, members: &[Member<'a>], level: Level<'a>, inside_payload: bool) {
        let mut is_itemised = false;
        for &Member { key, value } in members {
            let info = names::info(&[key]);
            is_itemised |= info.part.is_some();
            if let Some(sign) = info.sign {
                self.signs.note(sign, Member { key, value }, level.place);
                if sign == Sign::Total {
                    self.wrappers.push(value);
                    continue;
                }
            } else if info.wrapper == Some(Scope::Usage) {
                self.signs.note_usage(value, members, level.parent);
            }
            let is_object = value.starts_with('{');
            let wrapper = info.wrapper.filter(|_| is_object || value == "null");
            let field = level.field(key, info.field).filter(|_| wrapper.is_none());
            if let Some(field) = field {
                // A flat key such as `gen_ai.usage.cache_read.input_tokens` counts only part of the
                // input, so it ranks one tier lower.
                let tier = field.tier + u8::from(info.part.is_some());
                self.add(Field { tier, ..field }, key, Raw::Json(value), level.place);
            }
            let scope = match (wrapper, level.scope) {
                (Some(Scope::Usage), _) => Scope::Usage,
                (None, _) | (_, Scope::Payload) => Scope::Payload,
                (Some(scope), _) => scope,
            };
            if matches!(scope, Scope::Envelope | Scope::Usage) {
                self.wrappers.push(value);
            }
            // Do not search inside a field that already has a role. An object under `to`, for
            // example, describes another agent and not this event.
            let is_spent =
                field.is_some_and(|field| !matches!(field.role, Role::Payload | Role::State));
            let is_wanted = scope != Scope::Payload || (inside_payload && !is_spent);
            if is_object && is_wanted && level.depth < MAX_SEARCH_DEPTH {
                let in_payload = scope == Scope::Payload || level.place == Place::Payload;
                let place =
                    if in_payload { Place::Payload } else { level.place.max(Place::Wrapper) };
                let below = Level { scope, place, parent: key, depth: level.depth + 1 };
                self.walk(&json::members(value), below, inside_payload);
            }
        }
        if is_itemised && self.itemised.len() < MAX_CANDIDATES {
            self.itemised.push(members.to_vec());
        }
        // `model` is normally ignored in a payload. Next to `usage`, it is from a provider's
        // response.
        if level.scope == Scope::Payload
            && let Some(model) = json::get(members, "model")
            && json::get(members, "usage").is_some()
            && let Some(field) = names::field(&["model"])
        {
            self.add(field, "model", Raw::Json(model), Place::Payload);
        }
    }

    /// The cached and reasoning token counts in the same object as `count`, a value in the body.
    pub fn breakdown_of(&self, count: Raw<'_>) -> Breakdown {
        let is_it = |member: &Member<'_>| member.value.as_ptr() == count.written().as_ptr();
        let owner = self.itemised.iter().find(|members| members.iter().any(is_it));
        owner.map(|members| Breakdown::of(members)).unwrap_or_default()
    }

    /// Moves the candidates that are business data to `passed_over`.
    pub fn pass_over(&mut self, is_business: impl Fn(&Candidate<'a>) -> bool) {
        self.passed_over.extend(self.candidates.extract_if(.., |c| is_business(c)));
    }
}

#[derive(Clone, Copy)]
struct Level<'a> {
    scope: Scope,
    place: Place,
    parent: &'a str,
    depth: u8,
}

impl Level<'_> {
    /// The role that `key` can play at this level. `alone` is its role without regard to its
    /// parent.
    fn field(self, key: &str, alone: Option<Field>) -> Option<Field> {
        match self.scope {
            Scope::Envelope => alone.or_else(|| flattened(key)).filter(|field| {
                field.role != Role::Payload || self.depth == 0 || field.reach != Reach::Envelope
            }),
            Scope::Context => names::field(&[self.parent, key])
                .or(alone)
                .filter(|field| field.reach >= Reach::Context || field.role == Role::Time),
            Scope::Usage => alone
                .or_else(|| names::field(&[key, "tokens"]))
                .or_else(|| names::field(&["tokens", key]))
                .filter(|field| field.role.is_tokens() || field.role == Role::Model),
            Scope::Payload => alone.filter(|field| field.reach == Reach::Anywhere),
        }
    }
}

/// The role of a nested field that is written as one key, such as `usage.prompt_tokens`.
fn flattened(key: &str) -> Option<Field> {
    let (parent, key) = key.rsplit_once('.')?;
    let scope = names::info(&[parent]).wrapper.unwrap_or(Scope::Payload);
    Level { scope, place: Place::Top, parent, depth: 1 }.field(key, names::field(&[key]))
}

/// A header's value, if it is printable text. A quoted value is read as a JSON string, because some
/// clients, such as Spring's, write each header as JSON.
pub fn header_value(bytes: &[u8]) -> Option<Raw<'_>> {
    let text = std::str::from_utf8(bytes).ok().filter(|text| !text.contains(char::is_control))?;
    let is_quoted = text.len() > 1 && text.starts_with('"') && text.ends_with('"');
    Some(if is_quoted { Raw::Json(text) } else { Raw::Plain(text) })
}
