//! Makes one event of one JSON object, or of a message's key and headers alone.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::body::NonJson;
use super::draft::Draft;
use super::json::{self, Member};
use super::mapping::{Rule, Rules};
use super::names::{self, Scope};
use super::notes::Notes;
use super::path::{Path, follow};
use super::profile::{self, Profile};
use super::search::{Candidate, MAX_CANDIDATES, Place, Search, header_value};
use super::value::{self, Raw};
use super::{MAX_DEPTH, Role, answer, business, native, step, transcript};
use crate::model::{Event, EventKind, Message};

/// Where a `CloudEvent` holds its data if that is not written as JSON.
pub const BASE64_DATA: &str = "data_base64";

/// The candidate chosen for each role, indexed by `Role as usize`.
type Chosen<'a> = [Option<Candidate<'a>>; Role::ALL.len()];

/// What is needed to read the events of one message.
pub struct Reading<'r> {
    pub message: &'r Arc<Message>,
    pub rules: &'r mut Rules,
    pub notes: &'r mut Notes,
}

impl<'r> Reading<'r> {
    /// The fast path for the native envelope. Returns `None` if the object is in another format, or
    /// if a mapping, a header or the survey needs the full search.
    pub fn native(&mut self, body: &Bytes, members: &[Member<'_>]) -> Option<Event> {
        let message = self.message;
        if self.notes.survey.is_some()
            || self.rules.for_topic(&message.topic).next().is_some()
            || (!message.headers.is_empty() && !Search::in_headers(message).candidates.is_empty())
        {
            return None;
        }
        let mut draft = Draft::default();
        let payload = body.slice_ref(native::read(members, &mut draft)?.as_bytes());
        Some(draft.finish(message, payload))
    }

    /// Makes an event of `object`, which is a slice of `body` and has these `members`.
    pub fn object(&mut self, body: &Bytes, object: &str, members: &[Member<'_>]) -> Event {
        let profile = Profile::of(self.message, members);
        let mut search = Search::in_headers(self.message);
        profile.search(members, &mut search);
        if profile != (Profile::Native { strict: true }) {
            business::pass_over_by_value(&mut search);
        }
        if profile == Profile::Other {
            let has_mapped_sender = self.has_mapped_sender(&search, members);
            business::pass_over_in_unknown(&mut search, members, has_mapped_sender);
        }
        let (draft, chosen) = self.choose(&search, object, members);
        let written_as =
            super::schema::decoded_as(self.message).filter(|_| profile == Profile::Other);
        self.notes.format(self.message, written_as.map_or(profile.name(), |(it, _)| it.name()));

        let share = |part: &str| body.slice_ref(part.as_bytes());
        let payload = match (draft.payload, profile) {
            (Some(Raw::Json(part)), _) if json::holds(object, part) => share(part),
            (Some(raw), _) => quoted(&raw.text(Role::Payload).unwrap_or_default()),
            (None, Profile::CloudEventsBinary) => share(object),
            (None, Profile::CloudEvents | Profile::Dapr) => {
                base64_data(members).unwrap_or_default()
            }
            (None, _) => remainder(members, &mut search, &chosen).unwrap_or_else(|| share(object)),
        };
        self.notes.nameless += u64::from(!draft.has_agent() && self.message.topic.is_empty());
        let mut event = draft.finish(self.message, payload);
        let has_input = chosen[Role::InputTokens as usize].is_some();
        answer::describe(&mut event, &search, chosen[Role::Id as usize].as_ref(), has_input);
        self.adjust(&mut event, profile, members);
        if self.may_be_a_step(&event, profile) {
            step::type_by_shape(&mut event, members);
        }
        event
    }

    /// Whether the event may be a step of a trajectory, whose type must be guessed from its shape.
    /// Trajectories come from files, so they have no topic. Nothing is guessed if the envelope or
    /// the user's mapping already says what the event is.
    fn may_be_a_step(&mut self, event: &Event, profile: Profile) -> bool {
        let is_mapped = |rule: &mut Rule| matches!(rule.role, Role::Type | Role::Payload);
        (event.kind == EventKind::Message && event.to.is_none() && self.message.topic.is_empty())
            && matches!(
                profile,
                Profile::Other | Profile::Native { strict: false } | Profile::Transcript
            )
            && !self.rules.for_topic("").any(is_mapped)
    }

    /// Whether the mapping gives a sender that the search did not find. Other mapped senders do not
    /// count, so that mapping a field which is found anyway has no effect on the other roles.
    fn has_mapped_sender(&mut self, search: &Search<'_>, members: &[Member<'_>]) -> bool {
        let message = self.message;
        let rules = self.rules.for_topic(&message.topic).filter(|rule| rule.role == Role::Agent);
        let mut found =
            rules.flat_map(|rule| &rule.paths).filter_map(|path| follow(path, message, members));
        found.any(|raw| !search.candidates.iter().any(|c| c.role == Role::Agent && c.raw == raw))
    }

    /// Makes an event from the key and headers alone, if they describe one. `foreign` is the body's
    /// format, or `None` if the body is JSON or absent.
    pub fn outside(&mut self, foreign: Option<NonJson>) -> Option<Event> {
        let message: &'r Message = self.message;
        let mut search = Search::in_headers(message);
        let profile = Profile::of(message, &[]);
        profile.search(&[], &mut search);
        let has_schema = foreign.is_some_and(NonJson::has_schema);
        // Tracing adds `traceparent` to every message, so that header alone does not make an event.
        let tells = |role| matches!(role, Role::Id | Role::Agent | Role::Conversation);
        let has_source = |rule: &mut Rule| {
            tells(rule.role) && rule.paths.iter().any(|path| follow(path, message, &[]).is_some())
        };
        let is_event = (has_schema && !message.topic.is_empty())
            || search.candidates.iter().any(|c| tells(c.role) && c.name != "traceparent")
            || self.rules.for_topic(&message.topic).any(has_source);
        if !is_event {
            return None;
        }
        // Unknown binary data counts too, because Avro without a frame looks like any other bytes.
        let is_binary = has_schema || foreign == Some(NonJson::Binary);
        match message.key().and_then(header_value).filter(|_| is_binary) {
            Some(Raw::Plain(key)) if key.starts_with('{') => {
                search.in_part(&json::members(key), Scope::Context, Place::Header);
            }
            Some(key) => {
                let mut candidate = Candidate::certain(Role::Conversation, key, Place::Header);
                candidate.rank.likelihood = u8::MAX;
                search.candidates.push(candidate);
            }
            None => {}
        }
        let payload = match foreign {
            None | Some(NonJson::Empty) => Bytes::new(),
            Some(_) => opaque(message.body()),
        };
        let mut event = self.choose(&search, "", &[]).0.finish(self.message, payload);
        self.adjust(&mut event, profile, &[]);
        Some(event)
    }

    /// Picks a field for each role: the mapped one if the role is mapped, and otherwise the
    /// best-ranked candidate with a valid value. Records the choices in the survey, if there is
    /// one.
    fn choose<'a>(
        &mut self,
        search: &Search<'a>,
        object: &str,
        members: &[Member<'a>],
    ) -> (Draft<'a>, Chosen<'a>)
    where
        'r: 'a,
    {
        let message: &'r Message = self.message;
        let (mut draft, mut chosen): (_, Chosen<'a>) = (Draft::default(), [None; Role::ALL.len()]);
        let mut mapped = [false; Role::ALL.len()];
        for rule in self.rules.for_topic(&message.topic) {
            mapped[rule.role as usize] = true;
            let mut found = rule.paths.iter().filter_map(|path| follow(path, message, members));
            if let Some(raw) = found.find(|raw| draft.fill(rule.role, *raw)) {
                rule.has_matched = true;
                chosen[rule.role as usize] = Some(Candidate::certain(rule.role, raw, Place::Top));
            }
        }
        let open = || search.candidates.iter().filter(|c| !mapped[c.role as usize]);
        let mut misfit = None;
        for candidate in open() {
            let best = &mut chosen[candidate.role as usize];
            if best.is_none_or(|best| candidate.rank < best.rank) {
                if draft.fill(candidate.role, candidate.raw) {
                    *best = Some(*candidate);
                } else if !candidate.doubtful && candidate.raw.text(candidate.role).is_some() {
                    misfit = misfit.or(Some(candidate));
                }
            }
        }
        if let Some(count) =
            chosen[Role::InputTokens as usize].or(chosen[Role::OutputTokens as usize])
        {
            draft.breakdown = search.breakdown_of(count.raw);
        }
        if let Some(misfit) = misfit.filter(|misfit| chosen[misfit.role as usize].is_none()) {
            self.notes.misfit(message, misfit.role, misfit.raw);
        }
        if let Some(topic) = self.notes.topic(message) {
            topic.events += 1;
            for best in chosen.iter().flatten() {
                let path = path_to(best.raw, message, object);
                let field = topic.field(best.role, path, best.rank, best.raw);
                let tie = open().find(|other| {
                    (other.role, other.rank.likelihood) == (best.role, best.rank.likelihood)
                        && other
                            .raw
                            .text(other.role)
                            .is_some_and(|text| Some(text) != best.raw.text(best.role))
                        && Draft::default().fill(other.role, other.raw)
                });
                if let Some((field, other)) = field.zip(tie) {
                    field.tie.get_or_insert_with(|| path_to(other.raw, message, object));
                }
            }
            let is_open = |c: &&Candidate<'_>| !mapped[c.role as usize] && c.role != Role::Payload;
            for other in search.passed_over.iter().filter(is_open) {
                topic.pass_over(other.role, path_to(other.raw, message, object), other.raw);
            }
        }
        (draft, chosen)
    }

    fn adjust(&self, event: &mut Event, profile: Profile, members: &[Member<'_>]) {
        match profile {
            Profile::A2a => profile::adjust_a2a(event, members),
            Profile::Adk | Profile::Transcript => transcript::type_by_blocks(event, members),
            Profile::Run => transcript::type_run(event, members),
            _ => {}
        }
        // A CloudEvent's id is unique only within its source, so `id@source` is the idempotency
        // key. The id itself stays as it is, because `causationid` refers to it without the source.
        if profile.is_cloud_event() && event.idempotency_key.is_none() {
            let mut headers = self.message.headers();
            let header = headers.find(|(name, _)| names::cloud_attribute(name) == Some("source"));
            let source =
                json::get(members, "source").filter(|_| profile != Profile::CloudEventsBinary);
            let source = source.map(Raw::Json).or_else(|| header_value(header?.1?));
            let identity = event.id.as_ref().zip(source.and_then(|raw| raw.text(Role::Agent)));
            event.idempotency_key =
                identity.map(|(id, source)| value::name(&format!("{id}@{source}")));
        }
    }
}

/// The path of `raw`, as a user would write it in a mapping. It is empty for a field inside a
/// message key that is JSON, because no path can name that.
fn path_to(raw: Raw<'_>, message: &Message, object: &str) -> String {
    let written = raw.written();
    let is_here =
        |bytes: Option<&[u8]>| bytes.is_some_and(|bytes| bytes.as_ptr() == written.as_ptr());
    if json::holds(object, written) {
        json::path_of(object, written)
    } else if let Some((name, _)) = message.headers().find(|(_, value)| is_here(*value)) {
        Path::Header(name.to_owned()).to_string()
    } else if is_here(message.key()) {
        Path::Key.to_string()
    } else if is_here(Some(message.topic.as_bytes())) {
        Path::Topic.to_string()
    } else {
        String::new()
    }
}

/// The object without its envelope fields, for use as the payload. Returns `None` if there are no
/// fields to remove.
fn remainder<'a>(
    members: &[Member<'a>],
    search: &mut Search<'a>,
    chosen: &Chosen<'a>,
) -> Option<Bytes> {
    let is_envelope =
        |c: &&Candidate<'_>| (!c.doubtful && !c.name.is_empty()) || c.role == Role::Time;
    let mut cuts = std::mem::take(&mut search.wrappers);
    cuts.truncate(MAX_CANDIDATES);
    let fields = search.candidates.iter().filter(is_envelope).chain(chosen.iter().flatten());
    cuts.extend(fields.map(|candidate| candidate.raw.written()));
    if cuts.is_empty() {
        return None;
    }
    let mut rest =
        String::with_capacity(members.iter().map(|m| m.key.len() + m.value.len() + 4).sum());
    json::write_without(members, &cuts, &mut rest);
    Some(rest.into())
}

fn base64_data(members: &[Member<'_>]) -> Option<Bytes> {
    let data = BASE64_STANDARD.decode(&*json::string(json::get(members, BASE64_DATA)?)?).ok()?;
    Some(opaque(&data))
}

/// Turns any bytes into a JSON payload. JSON stays as it is, text becomes a string, and anything
/// else becomes a hash of the bytes.
pub fn opaque(data: &[u8]) -> Bytes {
    let is_json = |text| {
        !json::is_deeper_than(text, MAX_DEPTH)
            && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
    };
    match std::str::from_utf8(data) {
        Ok(text) if is_json(text) => Bytes::copy_from_slice(data.trim_ascii()),
        Ok(text) if matches!(NonJson::of(data), NonJson::Text | NonJson::Delimited) => quoted(text),
        _ => format!(r#"{{"fingerprint":"{:016x}"}}"#, xxh3_64(data)).into(),
    }
}

fn quoted(text: &str) -> Bytes {
    serde_json::Value::from(text).to_string().into()
}
