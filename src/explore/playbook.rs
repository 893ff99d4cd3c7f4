//! Which faults are worth trying at a site, and in what order.

use std::sync::Arc;

use wildmatch::WildMatch;

use super::fields::Fields;
use super::site::{Injection, Site, Span};
use crate::model::{Fault, FaultKind, Point};

/// Ranks order the faults, and lower ranks are tried first. This one is for the failures that every
/// system meets sooner or later.
pub const FIRST: u8 = 0;
/// The most promising of the faults that must run alone. All such faults of one rank are tried back
/// to back, because the other trials have to end first.
const FIRST_ALONE: u8 = 1;
/// Bad content, and slow calls.
pub const SECOND: u8 = 2;
pub const ALONE: u8 = 3;
pub const LAST: u8 = 4;

/// These are tried only if the user asks. Either a correct system need not survive them, or a trial
/// cannot tell a system that is waiting from one that has failed.
const ONLY_ON_REQUEST: [FaultKind; 5] = [
    FaultKind::Drop,
    FaultKind::Hang,
    FaultKind::RateLimit,
    FaultKind::SlowStream,
    FaultKind::TokenBloat,
];

/// What the traffic has shown of a site.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Traits {
    pub fields: Fields,
    /// Its messages have a recipient or a next step, so some agent reads them.
    pub is_followed: bool,
    /// The next step has a side effect, or is the last of a pipeline and so may have one.
    pub leads_to_effect: bool,
    /// Another message of the same conversation can be on the topic at the same time.
    pub can_be_overtaken: bool,
    /// Its interceptor duplicates by rewinding the consumer, which redelivers nearby messages too.
    pub rewinds: bool,
    pub asks_for_tool: bool,
    pub follows_tool: bool,
    /// The agent runs the tool itself, so only the result in the next prompt can be changed.
    pub is_inside_agent: bool,
    /// The site is in a fleet, where trials run in parallel and so a slow fault is cheap to try.
    pub is_in_fleet: bool,
}

#[derive(Clone, Default)]
pub struct Playbook {
    /// The kinds to try. If empty, every kind except those in `ONLY_ON_REQUEST`.
    pub allowed: Vec<FaultKind>,
    /// Globs for the tools that have side effects.
    pub effects: Vec<String>,
}

struct Plays<'a> {
    site: &'a Arc<Site>,
    list: Vec<Injection>,
}

impl Plays<'_> {
    fn add(&mut self, rank: u8, kind: FaultKind, span: Span, settings: &[(&str, &str)]) {
        let selectors = self.site.selectors.iter().map(|(name, value)| (*name, value.as_str()));
        // A name from the traffic may not be a valid selector. The fault is then skipped.
        if let Ok(plain) = Fault::from_flags(kind.name(), selectors.chain(settings.iter().copied()))
        {
            let (site, reaches_neighbours) =
                (Arc::clone(self.site), matches!(rank, FIRST_ALONE | ALONE));
            self.list.push(Injection { site, kind, plain, span, rank, reaches_neighbours });
        }
    }

    fn once(&mut self, rank: u8, kind: FaultKind, settings: &[(&str, &str)]) {
        self.add(rank, kind, Span::Once, settings);
    }

    fn drifts(&mut self, fields: &Fields) {
        for drift in fields.drifts() {
            let rank = if drift.mode == Some("label") { FIRST } else { LAST };
            let mode = drift.mode.map(|mode| ("mode", mode));
            let settings: Vec<_> = [("field", drift.path)].into_iter().chain(mode).collect();
            self.once(rank, FaultKind::Drift, &settings);
        }
    }

    fn sets(&mut self, rank: u8, choices: Vec<(&str, &str)>) {
        for (field, value) in choices {
            self.add(rank, FaultKind::Set, Span::Outage, &[("field", field), ("value", value)]);
        }
    }

    fn on_consume(&mut self, traits: &Traits) {
        self.once(if traits.rewinds { ALONE } else { FIRST }, FaultKind::Duplicate, &[]);
        if traits.can_be_overtaken {
            self.once(FIRST, FaultKind::Reorder, &[]);
        }
        self.once(SECOND, FaultKind::Malformed, &[("mode", "broken")]);
        self.once(if traits.leads_to_effect { FIRST_ALONE } else { ALONE }, FaultKind::Crash, &[]);
        self.once(SECOND, FaultKind::Drop, &[]);
    }

    /// Values are changed on publish, so that every reader sees the same one. Changing a value for
    /// one reader only would break any system.
    fn on_publish(&mut self, traits: &Traits) {
        self.once(FIRST, FaultKind::Error, &[]);
        if traits.is_followed {
            self.sets(FIRST, traits.fields.decisions());
            self.once(if traits.rewinds { FIRST } else { LAST }, FaultKind::Duplicate, &[]);
            self.drifts(&traits.fields);
        }
        self.once(LAST, FaultKind::LostAck, &[]);
    }

    fn on_model(&mut self, traits: &Traits) {
        if !traits.fields.is_empty() && !traits.asks_for_tool {
            self.once(LAST, FaultKind::Malformed, &[("mode", "fence")]);
        }
        if traits.asks_for_tool {
            self.once(SECOND, FaultKind::BadToolCall, &[("mode", "name")]);
        }
        if traits.follows_tool {
            self.once(SECOND, FaultKind::RepeatToolCall, &[]);
        }
        self.sets(SECOND, traits.fields.flags());
        self.once(LAST, FaultKind::Error, &[("status", "429")]);
        self.once(LAST, FaultKind::StopEarly, &[]);
        self.once(SECOND, FaultKind::TokenBloat, &[]);
        self.add(ALONE, FaultKind::RateLimit, Span::Outage, &[("tokens-per-minute", "1")]);
    }

    fn on_any_call(&mut self, traits: &Traits) {
        self.once(FIRST, FaultKind::Error, &[]);
        if !traits.fields.is_empty() {
            self.once(SECOND, FaultKind::Malformed, &[("mode", "broken")]);
        }
        self.drifts(&traits.fields);
        if !traits.is_inside_agent {
            self.once(LAST, FaultKind::Truncate, &[]);
            let rank = if self.site.point == Point::Tool { SECOND } else { LAST };
            self.add(rank, FaultKind::Latency, Span::Outage, &[("factor", "10")]);
            self.once(SECOND, FaultKind::Hang, &[]);
            self.once(SECOND, FaultKind::SlowStream, &[]);
        }
    }
}

impl Playbook {
    pub fn has_effects(&self, tool: &str) -> bool {
        self.effects.iter().any(|glob| WildMatch::new_case_insensitive(glob).matches(tool))
    }

    pub fn injections(&self, site: Site, traits: &Traits) -> Vec<Injection> {
        // A reader may act on one branch and ignore another, so a hit on any one message says
        // little about the rest. Each branch gets its own trials, after those of the whole site.
        let branches =
            traits.fields.branches().into_iter().filter(|_| site.point == Point::Consume);
        let mut later: Vec<_> =
            branches.flat_map(|it| self.injections_at(site.narrowed_to(it), traits)).collect();
        for injection in &mut later {
            let earliest = if injection.reaches_neighbours { ALONE } else { SECOND };
            injection.rank = injection.rank.max(earliest);
        }
        [self.injections_at(site, traits), later].concat()
    }

    fn injections_at(&self, site: Site, traits: &Traits) -> Vec<Injection> {
        let site = Arc::new(site);
        let mut plays = Plays { site: &site, list: Vec::new() };
        match site.point {
            Point::Consume => plays.on_consume(traits),
            Point::Publish => plays.on_publish(traits),
            Point::Llm => {
                plays.on_any_call(traits);
                plays.on_model(traits);
            }
            Point::Tool => plays.on_any_call(traits),
        }
        // For a tool that is known to have no effect, a lost acknowledgement is just another error.
        let has_effects = self.has_effects(&site.name);
        let may_have_effects = self.effects.is_empty() && !traits.is_inside_agent;
        if site.point == Point::Tool && (has_effects || may_have_effects) {
            plays.once(if has_effects { FIRST } else { SECOND }, FaultKind::LostAck, &[]);
        }
        plays.list.retain(|injection| self.allows(injection.kind, traits));
        plays.list
    }

    fn allows(&self, kind: FaultKind, traits: &Traits) -> bool {
        if self.allowed.is_empty() {
            !ONLY_ON_REQUEST.contains(&kind) && (traits.is_in_fleet || kind != FaultKind::Latency)
        } else {
            self.allowed.contains(&kind)
        }
    }
}
