//! Distinguishes an envelope's fields from business data that has the same names.
//!
//! An order has an `id` and a `state`, and an email has a `to`. If such fields were given roles,
//! detectors would report duplicates and lost events that never happened. Ignoring a real envelope
//! field is the safer mistake: a detector then only reports that it lacks the field.

use super::Role;
use super::json::Member;
use super::search::{Candidate, Place, Search};

/// The score at which an object counts as an envelope. A clear sender or payload scores this much
/// alone, and each weaker hint scores one.
const SIGNS_NEEDED: i32 = 2;
/// Fields that hold what an agent said.
const SPEECH: [&str; 3] = ["content", "text", "message"];
/// In an object with one of these fields, `id` usually identifies an entity, such as an order, and
/// not an event.
const ENTITY: [&str; 8] =
    ["status", "state", "amount", "price", "currency", "quantity", "sku", "address"];

/// Discards the candidates with ambiguous names in an object of no known format, unless the object
/// looks like an envelope. `has_mapped_sender` says that the user's mapping found a sender which
/// the usual names would have missed.
pub fn pass_over_in_unknown(
    search: &mut Search<'_>,
    members: &[Member<'_>],
    has_mapped_sender: bool,
) {
    let at_top = |test: fn(&Candidate<'_>) -> bool| {
        search.candidates.iter().any(|c| c.place == Place::Top && test(c))
    };
    let has_key = |names: &[&str]| {
        members.iter().any(|m| names.iter().any(|name| m.key.eq_ignore_ascii_case(name)))
    };
    let has_payload =
        at_top(|c| c.role == Role::Payload && (!c.doubtful || c.raw.written().starts_with('{')));
    let has_sender = has_mapped_sender || at_top(|c| c.role == Role::Agent && !c.doubtful);
    let is_named_elsewhere = search.candidates.iter().any(|c| {
        matches!(c.place, Place::Wrapper | Place::Header)
            && matches!(c.role, Role::Id | Role::Agent)
    });
    let is_named_here = at_top(|c| {
        c.role == Role::Parent || (matches!(c.role, Role::Id | Role::Conversation) && !c.doubtful)
    });
    // The envelope is in headers or under a key such as `meta`, so the rest is the payload.
    if is_named_elsewhere && !(has_payload || has_sender || is_named_here) {
        return search.pass_over(|c| is_in_doubt(c) && !matches!(c.role, Role::Type | Role::Time));
    }
    let hints = [
        at_top(|c| c.role == Role::Agent && c.doubtful),
        at_top(|c| c.role == Role::To),
        is_named_here,
        at_top(|c| c.role == Role::Seq),
        search.candidates.iter().any(|c| c.role.is_tokens()),
        has_key(&SPEECH),
    ];
    let signs = hints.into_iter().map(i32::from).sum::<i32>()
        + SIGNS_NEEDED * (i32::from(has_sender) + i32::from(has_payload))
        - i32::from(!has_payload && has_key(&ENTITY));
    if signs < SIGNS_NEEDED {
        search.pass_over(|c| {
            is_in_doubt(c)
                && match c.role {
                    Role::Agent => c.name.eq_ignore_ascii_case("from"),
                    Role::Id | Role::To | Role::Parent | Role::Seq | Role::Effect | Role::State => {
                        true
                    }
                    _ => false,
                }
        });
    }
}

fn is_in_doubt(candidate: &Candidate<'_>) -> bool {
    candidate.place == Place::Top && candidate.doubtful
}

/// Discards the candidates whose values show that they are business data, such as a `to` that holds
/// an email address. This applies to every format but the strict native envelope.
pub fn pass_over_by_value(search: &mut Search<'_>) {
    let has_source = search.candidates.iter().any(|c| c.name.eq_ignore_ascii_case("source"));
    search.pass_over(|c| match c.role {
        // Without a `source` field, these are just as likely to name a city or a language.
        Role::To if ["target", "destination"].iter().any(|n| c.name.eq_ignore_ascii_case(n)) => {
            !has_source
        }
        Role::To => is_contact(c.raw.written()),
        Role::Agent => !c.name.eq_ignore_ascii_case("agent") && is_contact(c.raw.written()),
        Role::Payload => c.doubtful && !c.raw.written().starts_with(['{', '[']),
        _ => false,
    });
}

/// Whether the JSON value `written` looks like an email address or a phone number.
fn is_contact(written: &str) -> bool {
    let is_email = written.split_once('@').is_some_and(|(user, host)| {
        !user.contains('/') && host.contains('.') && !host.starts_with(|c: char| c.is_ascii_digit())
    });
    is_email || written.starts_with("\"+")
}
