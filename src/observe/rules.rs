//! A detector's table in the config file: its settings, per-agent overrides and muted agents.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};
use wildmatch::WildMatch;

use crate::model::agent_name;
use crate::model::time::written;

/// A list of patterns with `*` and `?`, in any letter case.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Globs(Vec<WildMatch>);

impl Globs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|glob| glob.matches(name))
    }

    pub fn select_agent(&self, name: &str) -> bool {
        self.0.iter().any(|glob| agent_name::selects(glob, name))
    }
}

impl<T: AsRef<str>> From<Vec<T>> for Globs {
    fn from(patterns: Vec<T>) -> Self {
        Self(patterns.iter().map(|text| WildMatch::new_case_insensitive(text.as_ref())).collect())
    }
}

/// Values by glob pattern. If several patterns match, the most specific wins, whatever their order.
#[derive(Clone, Debug)]
pub struct ByGlob<T>(Vec<(WildMatch, T)>);

impl<T> ByGlob<T> {
    pub fn get(&self, name: &str) -> Option<&T> {
        self.0.iter().find(|(glob, _)| glob.matches(name)).map(|(_, value)| value)
    }

    /// Like [`Self::get`], but `*` alone does not count.
    pub fn get_named(&self, name: &str) -> Option<&T> {
        let named = |glob: &WildMatch| glob.matches(name) && !glob.matches("");
        self.0.iter().find(|(glob, _)| named(glob)).map(|(_, value)| value)
    }
}

impl<T> Default for ByGlob<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> FromIterator<(String, T)> for ByGlob<T> {
    fn from_iter<I: IntoIterator<Item = (String, T)>>(entries: I) -> Self {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_by_key(|(glob, _)| {
            (std::cmp::Reverse(glob.chars().filter(|&c| c != '*').count()), glob.len())
        });
        let compile = |(glob, value): (String, T)| (WildMatch::new_case_insensitive(&glob), value);
        Self(entries.into_iter().map(compile).collect())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ByGlob<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(std::collections::BTreeMap::deserialize(deserializer)?.into_iter().collect())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Rules<R> {
    pub usual: R,
    pub agents: ByGlob<R>,
    pub mute: Globs,
}

impl<R> Rules<R> {
    pub fn of(&self, agent: &str) -> &R {
        let exception = self.agents.0.iter().find(|(glob, _)| agent_name::selects(glob, agent));
        exception.map_or(&self.usual, |(_, rule)| rule)
    }

    pub fn all(&self) -> impl Iterator<Item = &R> {
        self.agents.0.iter().map(|(_, rule)| rule).chain([&self.usual])
    }
}

/// Declares a detector's `Rule` struct with its defaults, and the `Deserialize` impl of
/// `Rules<Rule>`.
///
/// `#[serde(flatten)]` would avoid the macro, but its errors lose the line number.
macro_rules! rule {
    ($($(#[$doc:meta])* $key:ident: $type:ty = $default:expr,)*) => {
        #[derive(Clone, Debug)]
        pub struct Rule {
            $($(#[$doc])* pub $key: $type,)*
        }

        impl Default for Rule {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }

        impl<'de> serde::Deserialize<'de> for $crate::observe::rules::Rules<Rule> {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                #[derive(serde::Deserialize)]
                #[serde(deny_unknown_fields, expecting = "a table of settings")]
                struct Exception {
                    $($key: Option<$type>,)*
                }
                #[derive(serde::Deserialize)]
                #[serde(deny_unknown_fields, expecting = "a table of settings")]
                struct Written {
                    $($key: Option<$type>,)*
                    #[serde(default)]
                    mute: $crate::observe::rules::Globs,
                    #[serde(default)]
                    agents: std::collections::BTreeMap<String, Exception>,
                }
                let written = Written::deserialize(from)?;
                let base = Rule::default();
                let usual = Rule { $($key: written.$key.unwrap_or(base.$key),)* };
                let agents = written.agents.into_iter().map(|(glob, exception)| {
                    let base = usual.clone();
                    (glob, Rule { $($key: exception.$key.unwrap_or(base.$key),)* })
                });
                Ok(Self { agents: agents.collect(), usual, mute: written.mute })
            }
        }
    };
}
pub(super) use rule;

/// A duration, written like `30s`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(transparent)]
pub struct ConfigDuration(#[serde(with = "written")] pub Duration);

impl ConfigDuration {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

/// A whole number from `MIN` up.
#[derive(Clone, Copy, Debug)]
pub struct AtLeast<const MIN: u64>(pub u64);

impl<'de, const MIN: u64> Deserialize<'de> for AtLeast<MIN> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = u64::deserialize(deserializer).ok().filter(|&number| number >= MIN);
        let refusal = || de::Error::custom(format!("give a whole number of at least {MIN}"));
        number.map(Self).ok_or_else(refusal)
    }
}

/// A number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Between<const MIN: u32, const MAX: u32>(pub f64);

impl<'de, const MIN: u32, const MAX: u32> Deserialize<'de> for Between<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let range = f64::from(MIN)..=f64::from(MAX);
        let number = f64::deserialize(deserializer).ok().filter(|number| range.contains(number));
        let refusal = || de::Error::custom(format!("give a number from {MIN} to {MAX}"));
        number.map(Self).ok_or_else(refusal)
    }
}
