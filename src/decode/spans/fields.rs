//! A span as one flat list of named values, whatever layout it came in.

use std::borrow::Cow;
use std::rc::Rc;

use super::{is_set, names, objects};
use crate::decode::json::{self, Member};

/// The most fields kept for a span, since every lookup scans them all. The SDKs keep 128 attributes
/// by default.
const MAX_FIELDS: usize = 4096;
const MAX_RESOURCE_FIELDS: usize = 128;
/// A nested object is flattened only if its dotted name is at most this long. This also bounds the
/// depth.
const MAX_PREFIX_BYTES: usize = 64;

#[derive(Clone)]
pub struct Field<'a> {
    key: Cow<'a, str>,
    /// JSON text. It is a slice of the message, unless it had to be unescaped from a string.
    value: Cow<'a, str>,
}

#[derive(Clone, Default)]
pub struct List<'a>(Vec<Field<'a>>);

pub struct Fields<'a> {
    own: List<'a>,
    resource: Rc<List<'a>>,
}

impl<'a> List<'a> {
    /// The attributes and the other members of a resource, or of a process in Jaeger.
    pub fn of_resource(members: &[Member<'a>]) -> Self {
        let mut list = Self::default();
        list.add_members(members);
        list.0.truncate(MAX_RESOURCE_FIELDS);
        list
    }

    /// Adds attributes first, so that an attribute takes priority over a column of the same name.
    fn add_members(&mut self, members: &[Member<'a>]) {
        let holds_attributes = |member: &&Member<'_>| names::ATTRIBUTES.contains(&member.key);
        members.iter().filter(holds_attributes).for_each(|it| self.add_attributes("", it.value));
        for Member { key, value } in members.iter().filter(|it| !holds_attributes(it)) {
            // A data frame has a column for each attribute.
            self.add(key.strip_prefix("attributes.").unwrap_or(key).into(), value);
        }
    }

    /// Adds the attributes in `written`: a list of key-value pairs, an object, or a string that
    /// holds either.
    fn add_attributes(&mut self, prefix: &str, written: &'a str) {
        let named = |key: &'a str| -> Cow<'a, str> {
            if prefix.is_empty() { key.into() } else { format!("{prefix}.{key}").into() }
        };
        if let Some(text) = json::string(written).filter(|text| text.starts_with(['{', '['])) {
            let mut inner = List::default();
            inner.add_attributes(prefix, &text);
            let owned = |it: Field<'_>| Field {
                key: it.key.into_owned().into(),
                value: it.value.into_owned().into(),
            };
            self.0.extend(inner.0.into_iter().take(MAX_FIELDS - self.0.len()).map(owned));
        }
        let pairs = objects(written).filter_map(|pair| attribute(&pair));
        pairs.chain(json::members(written)).for_each(|it| self.add(named(it.key), it.value));
    }

    fn add(&mut self, key: Cow<'a, str>, value: &'a str) {
        if self.0.len() == MAX_FIELDS {
            return;
        }
        // Langfuse keeps the original span's attributes under this prefix.
        let key = match key.strip_prefix("metadata.attributes.") {
            Some(attribute) => attribute.to_owned().into(),
            None => key,
        };
        let opens = key.len() <= MAX_PREFIX_BYTES && (value.starts_with('{') || key == "metadata");
        let prefix = opens.then(|| key.clone());
        self.0.push(Field { key, value: value.into() });
        if let Some(prefix) = prefix {
            self.add_attributes(&prefix, value);
        }
    }

    /// Adds the fields of the span's events. Exceptions are recorded as span events, and so are
    /// messages in the older conventions.
    fn add_events(&mut self, events: &'a str) {
        // Add them in reverse, so that a lookup finds the latest event of each name.
        for event in objects(events).take(MAX_FIELDS).collect::<Vec<_>>().iter().rev() {
            let start = self.0.len();
            let written = json::get(event, "attributes").or(json::get(event, "fields"));
            self.add_attributes("", written.unwrap_or_default());
            let is_text = |it: &&Field<'_>| matches!(&*it.key, "content" | "message");
            let text = self.0[start..].iter().find(is_text).map(|it| it.value.clone());
            let name = json::get(event, "name").and_then(json::string);
            if let Some((key, value)) = name.zip(text).filter(|_| self.0.len() < MAX_FIELDS) {
                self.0.push(Field { key, value });
            }
        }
    }
}

/// Whether the object is an observation, which is Langfuse's form of a span.
pub fn is_observation(members: &[Member<'_>]) -> bool {
    let kind = json::get(members, "type").unwrap_or_default().trim_matches('"');
    names::OBSERVATION_TYPES.split(' ').any(|known| known == kind)
        && ["traceId", "startTime", "id"].iter().all(|key| json::get(members, key).is_some())
}

/// One item of a list of attributes. OTLP wraps the value in an object that names its type.
fn attribute<'a>(pair: &[Member<'a>]) -> Option<Member<'a>> {
    let key = json::get(pair, "key")?.strip_prefix('"')?.strip_suffix('"')?;
    let value = json::get(pair, "value")?;
    let value = json::members(value).first().map_or(value, |typed| typed.value);
    Some(Member { key, value })
}

/// Calls `visit` with the key and the value of each attribute in OTLP JSON, at any depth.
pub fn visit_attributes<'a>(value: &'a str, visit: &mut impl FnMut(&'a str, &'a str)) {
    let members = json::members(value);
    if let Some(Member { key, value }) = attribute(&members) {
        visit(key, value);
    }
    let items = if value.starts_with('[') { json::items(value).ok() } else { None };
    let inner = members.iter().map(|member| member.value).chain(items.into_iter().flatten());
    inner.for_each(|value| visit_attributes(value, visit));
}

impl<'a> Fields<'a> {
    /// `resource` is the resource of the span's group. A flat span has its own among its members,
    /// which is used instead.
    pub fn new(members: &[Member<'a>], resource: &Rc<List<'a>>) -> Self {
        let (mut own, mut resource) = (List::default(), Rc::clone(resource));
        let (of_resource, mut rest): (Vec<Member<'a>>, Vec<Member<'a>>) =
            members.iter().partition(|member| names::RESOURCE.contains(&member.key));
        if is_observation(members) {
            for member in &mut rest {
                let known = names::OBSERVATION.iter().find(|(theirs, _)| *theirs == member.key);
                member.key = known.map_or(member.key, |(_, usual)| usual);
            }
        }
        own.add_members(&rest);
        if let Some(Member { value, .. }) = of_resource.first() {
            let as_attributes = Member { key: "attributes", value };
            let inner = json::members(value);
            let has_list = inner.iter().any(|it| names::ATTRIBUTES.contains(&it.key));
            resource =
                List::of_resource(&if has_list { inner } else { vec![as_attributes] }).into();
        }
        // Jaeger names the parent in a list of references.
        let references = objects(json::get(members, "references").unwrap_or_default());
        let mut parents = references.filter(|it| json::get(it, "refType") == Some("\"CHILD_OF\""));
        if let Some(parent) = parents.find_map(|it| json::get(&it, "spanID")) {
            own.add("parentSpanID".into(), parent);
        }
        own.add_events(json::get(members, "events").or(json::get(members, "logs")).unwrap_or(""));
        Self { own, resource }
    }

    /// The span's own fields, followed by its resource's.
    pub fn all(&self) -> impl Iterator<Item = Member<'_>> {
        let fields = self.own.0.iter().chain(&self.resource.0);
        fields.map(|field| Member { key: &field.key, value: &field.value })
    }

    pub fn first(&self, keys: &[&str]) -> Option<Member<'_>> {
        keys.iter().find_map(|key| self.all().find(|it| it.key == *key && is_set(it.value)))
    }

    pub fn text(&self, keys: &[&str]) -> Option<Cow<'_, str>> {
        json::scalar(self.first(keys)?.value)
    }

    /// The fields of `spans` whose values are slices of the message. A shared resource counts once.
    pub fn in_place(spans: &[Self]) -> impl Iterator<Item = Member<'_>> {
        let groups = spans.chunk_by(|a, b| Rc::ptr_eq(&a.resource, &b.resource));
        let fields = groups.flat_map(|group| {
            group.iter().flat_map(|span| &span.own.0).chain(&group[0].resource.0)
        });
        let slices = fields.filter(|field| matches!(field.value, Cow::Borrowed(_)));
        slices.map(|field| Member { key: &field.key, value: &field.value })
    }
}
