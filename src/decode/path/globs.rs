//! Paths with wildcards. Each can match many parts of a message, and ignores letter case.

use wildmatch::WildMatch;

use super::Path;
use crate::decode::json;

struct Glob {
    /// The glob as the user wrote it. Only this form is matched against the aliases `key` and
    /// `headers.NAME`.
    written: String,
    readings: Vec<(Path, WildMatch)>,
    has_matched: bool,
}

pub struct Globs(Vec<Glob>);

impl Globs {
    pub fn new(texts: &[String]) -> Self {
        let compile = |path: Path| {
            let pattern = WildMatch::new_case_insensitive(&path.to_string());
            (path, pattern)
        };
        let glob = |text: &String| Glob {
            written: text.clone(),
            readings: Path::readings(text).into_iter().map(compile).collect(),
            has_matched: false,
        };
        Self(texts.iter().map(glob).collect())
    }

    /// The globs that have matched nothing so far.
    pub fn unmatched(&self) -> Vec<&str> {
        self.0.iter().filter(|glob| !glob.has_matched).map(|glob| glob.written.as_str()).collect()
    }

    pub fn names_key(&mut self) -> bool {
        self.names_outside(&Path::Key, "key")
    }

    pub fn names_header(&mut self, name: &str) -> bool {
        self.names_outside(&Path::Header(name.to_owned()), &format!("headers.{name}"))
    }

    fn names_outside(&mut self, part: &Path, alias: &str) -> bool {
        let name = part.to_string();
        self.any(|readings| {
            readings[0].1.matches(alias)
                || readings.iter().any(|(path, glob)| !path.is_in_body() && glob.matches(&name))
        })
    }

    /// The outermost values in `json` that a glob matches. `name` is the path of `json` itself, and
    /// may be empty.
    pub fn values_in<'a>(&mut self, json: &'a str, name: &str) -> Vec<&'a str> {
        let mut found = Vec::new();
        self.visit(json, [name; 2], &mut found);
        found
    }

    /// `paths` holds the path of `value` twice: with array indexes, and without. A glob may match
    /// either.
    fn visit<'a>(&mut self, value: &'a str, paths: [&str; 2], found: &mut Vec<&'a str>) {
        let join = |path: &str, step: &str| match path {
            "" => step.to_owned(),
            _ => format!("{path}.{step}"),
        };
        if paths.iter().any(|path| !path.is_empty() && self.names_field(path)) {
            found.push(value);
        } else if value.starts_with('[') {
            for (index, item) in json::items(value).unwrap_or_default().into_iter().enumerate() {
                self.visit(item, [&join(paths[0], &index.to_string()), paths[1]], found);
            }
        } else {
            for member in json::members(value) {
                let key = json::unescape(member.key);
                self.visit(member.value, [&join(paths[0], &key), &join(paths[1], &key)], found);
            }
        }
    }

    fn names_field(&mut self, field: &str) -> bool {
        self.any(|readings| {
            readings.iter().any(|(path, glob)| path.is_in_body() && glob.matches(field))
        })
    }

    /// Whether any glob matches. Marks every one that does, not only the first.
    fn any(&mut self, matches: impl Fn(&[(Path, WildMatch)]) -> bool) -> bool {
        let matching = self.0.iter_mut().filter(|glob| matches(&glob.readings));
        matching.map(|glob| glob.has_matched = true).count() > 0
    }
}
