//! The workflow as the user declares it, in the `[detect.workflow]` table.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::observe::rules::{AtLeast, Globs};

/// Names of steps, or patterns for them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Names {
    whole: Globs,
    /// The topics of the names that have the form `topic:type`.
    topics: Globs,
}

impl From<Vec<String>> for Names {
    fn from(names: Vec<String>) -> Self {
        let topics: Vec<_> = names.iter().filter_map(|it| Some(it.split_once(':')?.0)).collect();
        Self { topics: topics.into(), whole: names.into() }
    }
}

impl Names {
    /// Whether a step matches. `names` holds the step's own name and that of its topic.
    pub fn include(&self, names: [&str; 2]) -> bool {
        names.iter().any(|name| self.whole.matches(name))
    }

    pub fn include_a_type_on(&self, topic: &str) -> bool {
        self.topics.matches(topic)
    }
}

/// The `[detect.workflow]` table. Each name in it is a step's name, or a pattern for several.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declared {
    /// With `false`, only what is declared here is checked.
    pub learn: bool,
    /// Maps a step to the steps of which one must follow it, unless it is also in `endings`.
    routes: BTreeMap<String, Names>,
    /// The steps at which a conversation may end.
    endings: Names,
    /// The steps that a conversation does only once. Absent if that is left to be learned.
    once: Option<Names>,
    /// How often a conversation may come back to one step.
    pub max_rounds: Option<AtLeast<1>>,
}

impl Default for Declared {
    fn default() -> Self {
        let (routes, endings) = Default::default();
        Self { learn: true, routes, endings, once: None, max_rounds: None }
    }
}

/// What the user has declared about one step.
#[derive(Default)]
pub struct Declaration {
    pub routes: Vec<Names>,
    pub may_end: Option<bool>,
    pub is_once: Option<bool>,
}

impl Declared {
    /// Collects what is declared about a step. `names` holds the names of the step and of its
    /// topic. An unreadable event may be of any type on that topic.
    pub fn of(&self, names: [&str; 2], is_unreadable: bool) -> Declaration {
        let is_in = |list: &Names| list.include(names);
        let from_here = self.routes.iter().filter(|(from, _)| is_in(&vec![(*from).clone()].into()));
        let routes: Vec<_> = from_here.map(|(_, to)| to.clone()).collect();
        let is_ending = is_in(&self.endings) || routes.iter().any(|to| to.whole.is_empty());
        let may_end = (is_ending || !routes.is_empty()).then_some(is_ending);
        let is_decided = |once: &&Names| !(is_unreadable && once.include_a_type_on(names[1]));
        Declaration { routes, may_end, is_once: self.once.as_ref().filter(is_decided).map(is_in) }
    }
}
