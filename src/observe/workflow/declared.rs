//! What users say of their workflow: the `[detect.workflow]` table.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::observe::rules::{AtLeast, Globs};

/// Each name is a step's, or a pattern for several.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declared {
    /// With `false`, only what is declared here is checked.
    pub learn: bool,
    /// One of the steps on the right follows the step on the left, unless that is an ending too.
    routes: BTreeMap<String, Globs>,
    /// The steps at which a conversation may end.
    endings: Globs,
    /// The steps that a conversation does only once. Absent if that is left to be learned.
    once: Option<Globs>,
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
    pub routes: Vec<Globs>,
    pub may_end: Option<bool>,
    pub is_once: Option<bool>,
}

impl Declared {
    /// A step goes by its own name and by that of its topic.
    pub fn of(&self, names: [&str; 2]) -> Word {
        let is_in = |globs: &Globs| names.iter().any(|name| globs.matches(name));
        let from_here = self.routes.iter().filter(|(from, _)| is_in(&vec![from].into()));
        let routes: Vec<_> = from_here.map(|(_, to)| to.clone()).collect();
        let is_ending = is_in(&self.endings) || routes.iter().any(Globs::is_empty);
        let may_end = (is_ending || !routes.is_empty()).then_some(is_ending);
        Word { routes, may_end, is_once: self.once.as_ref().map(is_in) }
    }
}
