//! Finds and edits values in JSON text by splicing, so that every other byte stays as it was.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::decode::{Body, Path, Stop, walk};
use crate::model::encoding::unmarked_text;

/// Deeper values are not searched for fields to change.
const MAX_DEPTH: usize = 32;
const MAX_LEAVES: usize = 10_000;

/// A member of an object or an element of an array, as spans of the whole document.
#[derive(Clone, Debug)]
pub struct Member {
    /// An element's name is its index.
    pub name: String,
    pub key: Option<Range<usize>>,
    pub value: Range<usize>,
}

impl Member {
    fn start(&self) -> usize {
        self.key.as_ref().unwrap_or(&self.value).start
    }
}

/// `body` as text, if it is valid JSON.
pub fn document(body: &[u8]) -> Option<&str> {
    let text = std::str::from_utf8(body).ok()?;
    serde_json::from_str::<&RawValue>(&text[root(text)]).ok().map(|_| text)
}

/// The JSON that `body` holds in any [format](Body), if it is valid.
pub fn opened(body: &[u8]) -> Option<Cow<'_, str>> {
    match Body::open(body)?.json {
        Cow::Borrowed(json) => document(json).map(Cow::Borrowed),
        Cow::Owned(json) => document(&json).map(|text| text.to_owned().into()),
    }
}

/// The span of the outermost value.
pub fn root(text: &str) -> Range<usize> {
    span_in(text, unmarked_text(text).trim_ascii())
}

/// The byte range of `part` in `text`. `part` must be a slice of `text`.
pub fn span_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

struct Members<'a>(&'a str);

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Vec<Member>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Vec<Member>, A::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            members.push(Member {
                name: plain(key.get()),
                key: Some(span_in(self.0, key.get())),
                value: span_in(self.0, value.get()),
            });
        }
        Ok(members)
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut seq: A) -> Result<Vec<Member>, A::Error> {
        let mut members = Vec::new();
        while let Some(value) = seq.next_element::<&RawValue>()? {
            let value = span_in(self.0, value.get());
            members.push(Member { name: members.len().to_string(), key: None, value });
        }
        Ok(members)
    }
}

/// The members of the object or array at `span`. Empty for a scalar.
pub fn members(text: &str, span: Range<usize>) -> Vec<Member> {
    let mut parser = serde_json::Deserializer::from_str(&text[span]);
    parser.deserialize_any(Members(text)).unwrap_or_default()
}

/// A string without its quotes and escapes; any other value as written.
pub fn plain(value: &str) -> String {
    serde_json::from_str(value).unwrap_or_else(|_| value.to_owned())
}

pub fn quoted(text: &str) -> String {
    let mut json = Vec::with_capacity(text.len() + text.len() / 8 + 16);
    // Neither step can fail for a string.
    let _ = serde_json::to_writer(&mut json, text);
    String::from_utf8(json).unwrap_or_default()
}

/// `text` escaped for use inside a JSON string, without the quotes.
pub fn escaped(text: &str) -> String {
    let quoted = quoted(text);
    quoted[1..quoted.len() - 1].to_owned()
}

/// An object whose one member, `text`, holds `text`.
pub fn text_object(text: &str) -> String {
    let mut object = quoted(text);
    object.insert_str(0, r#"{"text":"#);
    object.push('}');
    object
}

/// A member among its siblings.
#[derive(Clone)]
pub struct Place {
    siblings: std::rc::Rc<[Member]>,
    index: usize,
}

impl Place {
    pub fn member(&self) -> &Member {
        &self.siblings[self.index]
    }

    pub fn value<'a>(&self, text: &'a str) -> &'a str {
        &text[self.member().value.clone()]
    }

    pub fn replace(&self, text: &str, value: &str) -> String {
        splice(text, self.member().value.clone(), value)
    }

    /// Removes the member together with one comma.
    pub fn delete(&self, text: &str) -> String {
        let member = self.member();
        let span = match (self.siblings.get(self.index + 1), self.index.checked_sub(1)) {
            (Some(next), _) => member.start()..next.start(),
            (None, Some(previous)) => self.siblings[previous].value.end..member.value.end,
            (None, None) => member.start()..member.value.end,
        };
        splice(text, span, "")
    }

    /// Renames the member. `None` for an array element, or if a sibling already has that name.
    pub fn rename(&self, text: &str, name: &str) -> Option<String> {
        let key = self.member().key.clone()?;
        self.siblings
            .iter()
            .all(|other| other.name != name)
            .then(|| splice(text, key, &quoted(name)))
    }
}

pub fn splice(text: &str, span: Range<usize>, with: &str) -> String {
    [&text[..span.start], with, &text[span.end..]].concat()
}

/// Walks `path` as far as it exists in `text`, and calls `then` with the place where it stopped.
/// The path is tried as written and in its dotted form, and the one with fewer missing parts wins.
fn follow<T>(text: &str, path: &str, then: impl FnOnce(Stop<'_, '_>) -> Option<T>) -> Option<T> {
    let (root, dotted) = (&text[root(text)], Path::dotted(path));
    let written = walk(root, path);
    if written.rest.is_empty() || dotted == path || dotted.is_empty() {
        return then(written);
    }
    let spelled = walk(root, &dotted);
    let missing = |stop: &Stop<'_, '_>| stop.rest.split_terminator('.').count();
    then(if missing(&written) < missing(&spelled) { written } else { spelled })
}

pub fn find(text: &str, path: &str) -> Option<Place> {
    follow(text, path, |stop| {
        let value = span_in(text, stop.arrived()?);
        let siblings = members(text, span_in(text, stop.parent?));
        let index = siblings.iter().position(|member| member.value == value)?;
        Some(Place { siblings: siblings.into(), index })
    })
}

/// The value at `path`, as [`plain`] gives it.
pub fn get(text: &str, path: &str) -> Option<String> {
    follow(text, path, |stop| stop.arrived().map(plain))
}

/// Sets `path`, adding the objects that lead to it. `None` if something else is in the way.
pub fn set(text: &str, path: &str, value: &str) -> Option<String> {
    follow(text, path, |stop| set_below(text, span_in(text, stop.value), stop.rest, value))
}

fn set_below(text: &str, span: Range<usize>, rest: &str, value: &str) -> Option<String> {
    if rest.is_empty() {
        return Some(splice(text, span, value));
    }
    let inside = text[span.clone()].strip_prefix('{')?.strip_suffix('}')?;
    let comma = if inside.trim().is_empty() { "" } else { "," };
    let nested = rest
        .rsplit('.')
        .fold(value.to_owned(), |inner, name| format!("{{{}:{inner}}}", quoted(name)));
    Some(splice(text, span.end - 1..span.end, &format!("{comma}{}", &nested[1..])))
}

/// Every scalar under the value at `span` with its dotted path from there, in document order.
pub fn leaves(text: &str, span: Range<usize>) -> Vec<(String, Place)> {
    let mut found = Vec::new();
    collect_leaves(text, span, "", 0, &mut found);
    found
}

fn collect_leaves(
    text: &str,
    span: Range<usize>,
    prefix: &str,
    depth: usize,
    found: &mut Vec<(String, Place)>,
) {
    let siblings: std::rc::Rc<[Member]> = members(text, span).into();
    for (index, member) in siblings.iter().enumerate() {
        if found.len() == MAX_LEAVES {
            return;
        }
        let path = format!("{prefix}{}", member.name);
        if !text[member.value.clone()].starts_with(['{', '[']) {
            found.push((path, Place { siblings: siblings.clone(), index }));
        } else if depth < MAX_DEPTH {
            collect_leaves(text, member.value.clone(), &format!("{path}."), depth + 1, found);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BODY: &str = r#"{ "n": 123456789012345678901234567890, "a.b": 1.10, "p": {"xs": [1, {"y": "\u00e9"}] } }"#;

    #[test]
    fn paths_reach_elements_and_names_with_dots() {
        assert_eq!(get(BODY, "p.xs.1.y").as_deref(), Some("é"));
        assert_eq!(get(BODY, "a.b").as_deref(), Some("1.10"));
        assert_eq!(get(BODY, "p.xs.2"), None);
        assert_eq!(get(r#"{"a":1,"a":2}"#, "a").as_deref(), Some("2"));
    }

    #[test]
    fn set_replaces_or_adds_and_touches_nothing_else() {
        assert_eq!(set(BODY, "p.xs.0", "null").unwrap(), BODY.replace("[1,", "[null,"));
        assert_eq!(set("\u{feff}{}\r\n", "a.b", "1").unwrap(), "\u{feff}{\"a\":{\"b\":1}}\r\n");
        assert_eq!(set(r#"{"a":{"x":1}}"#, "a.b", "2").unwrap(), r#"{"a":{"x":1,"b":2}}"#);
        assert_eq!(set(BODY, "n.deeper", "1"), None);
    }

    #[test]
    fn delete_takes_one_comma_along() {
        let without = |text, path| find(text, path).unwrap().delete(text);
        assert_eq!(without(r#"{"a":1, "b":2}"#, "a"), r#"{"b":2}"#);
        assert_eq!(without(r#"{"a":1, "b":2}"#, "b"), r#"{"a":1}"#);
        assert_eq!(without(r#"{"a":[7]}"#, "a.0"), r#"{"a":[]}"#);
    }

    #[test]
    fn very_deep_nesting_is_passed_over() {
        let deep = format!("{}1{}", "[".repeat(50_000), "]".repeat(50_000));
        assert!(leaves(&deep, root(&deep)).is_empty());
    }
}
