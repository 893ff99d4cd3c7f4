//! What users say of their workflow: the `[detect.workflow]` table.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::observe::rules::{AtLeast, Globs};

/// Names of steps, or patterns for them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Names {
    whole: Globs,
    /// The topics of those that have a type.
    topics: Globs,
}

impl From<Vec<String>> for Names {
    fn from(names: Vec<String>) -> Self {
        let topics: Vec<_> = names.iter().filter_map(|it| Some(it.split_once(':')?.0)).collect();
        Self { topics: topics.into(), whole: names.into() }
    }
}

impl Names {
    /// A step goes by its own name and by that of its topic.
    pub fn include(&self, names: [&str; 2]) -> bool {
        names.iter().any(|name| self.whole.matches(name))
    }

    pub fn include_a_type_on(&self, topic: &str) -> bool {
        self.topics.matches(topic)
    }
}

/// Each name is a step's, or a pattern for several.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declared {
    /// With `false`, only what is declared here is checked.
    pub learn: bool,
    /// One of the steps on the right follows the step on the left, unless that is an ending too.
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

/// What is declared of one step.
#[derive(Default)]
pub struct Word {
    pub routes: Vec<Names>,
    pub may_end: Option<bool>,
    pub is_once: Option<bool>,
}

impl Declared {
    /// `names` are those of the step and of its topic. An unreadable event may be of any type.
    pub fn of(&self, names: [&str; 2], is_unreadable: bool) -> Word {
        let is_in = |list: &Names| list.include(names);
        let from_here = self.routes.iter().filter(|(from, _)| is_in(&vec![(*from).clone()].into()));
        let routes: Vec<_> = from_here.map(|(_, to)| to.clone()).collect();
        let is_ending = is_in(&self.endings) || routes.iter().any(|to| to.whole.is_empty());
        let may_end = (is_ending || !routes.is_empty()).then_some(is_ending);
        let is_decided = |once: &&Names| !(is_unreadable && once.include_a_type_on(names[1]));
        Word { routes, may_end, is_once: self.once.as_ref().filter(is_decided).map(is_in) }
    }
}
