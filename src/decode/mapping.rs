//! The user's mapping, which says which field plays which role.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::{Path, Role};

/// The name of the table within `[mapping]` that holds the `--map` flags.
const FLAGS: &str = "command_line";

/// The `[mapping]` table of the config file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mapping {
    every_topic: Table,
    topics: BTreeMap<String, Table>,
    /// The `--map` flags. They are kept separate so that they override even the per-topic tables of
    /// a config file or a recording.
    flags: Option<Box<Mapping>>,
}

type Table = BTreeMap<Role, Paths>;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "a role takes a path in quotes, or a list of them")]
enum Paths {
    One(String),
    FirstOf(Vec<String>),
}

impl Mapping {
    /// Converts `--map [TOPIC:]ROLE=PATH` to the equivalent `[mapping]` table.
    pub fn table_of_flag(flag: &str) -> Result<Value, String> {
        let (name, path) = flag.split_once('=').ok_or("write ROLE=PATH, such as agent=meta.by")?;
        let (topic, role) = name.rsplit_once(':').map_or((None, name), |(t, r)| (Some(t), r));
        let table = json!({ role.parse::<Role>()?.name(): path });
        Ok(match topic {
            Some(topic) => json!({ FLAGS: { "topics": { topic: table } } }),
            None => json!({ FLAGS: table }),
        })
    }

    /// Whether any per-topic table maps `role`.
    pub fn places_by_topic(&self, role: Role) -> bool {
        self.tables().iter().any(|(topic, table)| topic.is_some() && table.contains_key(&role))
    }

    /// Every table with its topic or glob (`None` for all topics), in order of precedence: flags
    /// first, then exact names, then globs from the longest, then the table for all topics.
    fn tables(&self) -> Vec<(Option<&str>, &Table)> {
        let mut topics: Vec<_> = self.topics.iter().collect();
        topics.sort_by_key(|(name, _)| (is_glob(name), usize::MAX - name.len()));
        let mut tables = self.flags.as_deref().map(Self::tables).unwrap_or_default();
        tables.extend(topics.into_iter().map(|(name, table)| (Some(name.as_str()), table)));
        tables.push((None, &self.every_topic));
        tables
    }
}

fn is_glob(topic: &str) -> bool {
    topic.contains(['*', '?'])
}

impl<'de> Deserialize<'de> for Mapping {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

// Not derived, because errors under `#[serde(flatten)]` lose their line numbers.
impl<'de> Visitor<'de> for Mapping {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of roles")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key()? {
            match key {
                Key::Topics => self.topics = map.next_value()?,
                Key::Flags => self.flags = Some(map.next_value()?),
                Key::Role(role) => drop(self.every_topic.insert(role, map.next_value()?)),
            }
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
enum Key {
    Topics,
    Flags,
    Role(Role),
}

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(key: String) -> Result<Self, String> {
        match key.as_str() {
            "topics" => Ok(Self::Topics),
            FLAGS => Ok(Self::Flags),
            "topic" => Err("unknown key `topic`; did you mean `topics`?".to_owned()),
            role => role.parse().map(Self::Role),
        }
    }
}

#[derive(Clone)]
pub struct Rule {
    pub role: Role,
    pub paths: Vec<Path>,
    pub has_matched: bool,
    was_tried: bool,
}

#[derive(Clone)]
enum Topics {
    All,
    One(String),
    Glob(WildMatch),
}

/// A compiled [`Mapping`]. For each role, the first rule that applies to the topic is used.
#[derive(Clone, Default)]
pub struct Rules(Vec<(Topics, Vec<Rule>)>);

impl Rules {
    pub fn new(mapping: &Mapping) -> Self {
        let rule = |(role, paths): (&Role, &Paths)| {
            let paths = match paths {
                Paths::One(path) => std::slice::from_ref(path),
                Paths::FirstOf(paths) => paths,
            };
            // Empty paths are dropped. A rule with no paths turns its role off.
            let texts = paths.iter().map(|text| text.trim()).filter(|text| !text.is_empty());
            let paths = texts.map(Path::parse).collect();
            Rule { role: *role, paths, has_matched: false, was_tried: false }
        };
        let tables = mapping.tables().into_iter().filter(|(_, table)| !table.is_empty());
        let groups = tables.map(|(topic, table)| {
            let topics = match topic {
                None => Topics::All,
                Some(glob) if is_glob(glob) => Topics::Glob(WildMatch::new(glob)),
                Some(name) => Topics::One(name.to_owned()),
            };
            (topics, table.iter().map(rule).collect())
        });
        Self(groups.collect())
    }

    /// The rules that apply to `topic`, at most one for each role. Marks them as tried.
    pub fn for_topic(&mut self, topic: &str) -> impl Iterator<Item = &mut Rule> {
        let mut decided = [false; Role::ALL.len()];
        let groups = self.0.iter_mut().filter(move |(topics, _)| match topics {
            Topics::All => true,
            Topics::One(name) => name == topic,
            Topics::Glob(glob) => glob.matches(topic),
        });
        groups.flat_map(|(_, rules)| rules).filter_map(move |rule| {
            let is_first = !std::mem::replace(&mut decided[rule.role as usize], true);
            rule.was_tried |= is_first;
            is_first.then_some(rule)
        })
    }

    /// Merges in which rules a clone has tried and matched.
    pub fn absorb(&mut self, copy: &Self) {
        let own = self.0.iter_mut().flat_map(|(_, rules)| rules);
        for (rule, copy) in own.zip(copy.0.iter().flat_map(|(_, rules)| rules)) {
            rule.has_matched |= copy.has_matched;
            rule.was_tried |= copy.was_tried;
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|(topics, rules)| {
            let place = match topics {
                Topics::All => String::new(),
                Topics::One(name) => format!(" on `{name}`"),
                Topics::Glob(glob) => format!(" on `{glob}`"),
            };
            let unmatched = rules.iter().filter(|rule| rule.was_tried && !rule.has_matched);
            unmatched.filter_map(move |rule| {
                let (role, path) = (rule.role.name(), rule.paths.first()?);
                Some(format!(
                    "`{role}` is mapped to `{path}`, where no event{place} had a value for it"
                ))
            })
        })
    }
}
