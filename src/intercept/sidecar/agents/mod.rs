//! Tells apart the agents that share one process, by the instructions and tools in their requests.

pub(super) mod names;
mod profile;

use hashlink::LruCache;
use parking_lot::{Mutex, MutexGuard};
use profile::Profile;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::fault::api::Request;
use crate::model::{Text, agent_name};

/// The limit on agents in one process. Calls from further agents use the process's name.
const MAX_AGENTS: usize = 32;
const REQUESTS_REMEMBERED: usize = 1024;

/// Who makes a call. A found agent's name can change, so it is looked up for each event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Speaker {
    Process,
    /// An agent recognized from its requests, by its index in the [`Roster`].
    Found(usize),
    /// An agent that is named in the request's header.
    Named(Text),
}

/// What the conversation says of the agent that makes a request.
#[derive(Default)]
pub struct Clue {
    /// An agent that it cannot be, unless the instructions and tools are identical or state the
    /// same role.
    pub other_than: Option<Speaker>,
    /// The target of the hand-off that led to it.
    pub handed_to: Option<String>,
    /// The name suggested by the tool that runs this agent, such as `Billing` for `ask_billing`.
    pub behind_tool: Option<String>,
}

pub struct Renaming {
    /// Absent for an agent that has had no event yet.
    pub was: Option<Text>,
    pub name: Text,
}

struct Member {
    profile: Profile,
    own_name: String,
    /// The name is a guess, because neither the program nor the instructions gave one.
    is_guess: bool,
    /// The name on its events so far.
    published: Option<Text>,
}

struct Members {
    process: Text,
    list: Vec<Member>,
    has_new_names: bool,
    may_quote_prompts: bool,
    /// By the hash of a request's instructions and tools.
    by_request: LruCache<u64, Speaker>,
}

/// The agents that have been recognized in one process.
pub struct Roster(Mutex<Members>);

impl Roster {
    pub fn new(process: &str, may_quote_prompts: bool) -> Self {
        let by_request = LruCache::new(REQUESTS_REMEMBERED);
        Self(Mutex::new(Members {
            process: process.into(),
            list: Vec::new(),
            has_new_names: false,
            may_quote_prompts,
            by_request,
        }))
    }

    fn members(&self) -> MutexGuard<'_, Members> {
        self.0.lock()
    }

    pub fn identify(&self, request: &Request, clue: impl FnOnce() -> Clue) -> Speaker {
        let texts = request.tools.iter().map(|tool| tool.as_bytes());
        let texts = texts.chain([request.instructions.as_bytes()]);
        let key = texts.fold(0, |seed, text| xxh3_64_with_seed(text, seed));
        if let Some(known) = self.members().by_request.get(&key) {
            return known.clone();
        }
        let (profile, clue) = (Profile::new(&request.instructions, &request.tools), clue());
        let mut members = self.members();
        let speaker = match members.recognise(&profile, &clue) {
            Some(place) => Speaker::Found(place),
            None if members.list.len() == MAX_AGENTS => Speaker::Process,
            None => members.add(profile, clue),
        };
        members.by_request.insert(key, speaker.clone());
        speaker
    }

    /// The name for its events. The only agent of a process goes by the process's name.
    pub fn name(&self, speaker: &Speaker) -> Text {
        match speaker {
            Speaker::Named(name) => name.clone(),
            Speaker::Found(place) => {
                let published = self.members().list[*place].published.clone();
                published.unwrap_or_else(|| self.full_name(speaker))
            }
            Speaker::Process => self.members().process.clone(),
        }
    }

    /// The name that selectors match, so that `--agent Triage` hits the first agent even before a
    /// second is known.
    pub fn full_name(&self, speaker: &Speaker) -> Text {
        let Speaker::Found(place) = speaker else { return self.name(speaker) };
        let members = self.members();
        if members.list[*place].is_guess && members.list.len() == 1 {
            return members.process.clone();
        }
        agent_name::within(&members.process, &members.list[*place].own_name)
    }

    /// Gives `speaker` the name that the program uses for it, unless its events already have a name
    /// that was not guessed.
    pub fn offer_name(&self, speaker: &Speaker, name: impl FnOnce() -> Option<String>) {
        let Speaker::Found(place) = *speaker else { return };
        if self.members().takes_name(place)
            && let Some(name) = name()
        {
            self.members().christen(place, &name, false);
        }
    }

    /// Guesses the name of an unnamed `giver` from the hand-off tools of `taker`. If just one of
    /// them leads to an unknown agent, it probably leads back to `giver`.
    pub fn guess_name(&self, giver: &Speaker, taker: &Request) {
        let (Speaker::Found(place), mut members) = (giver, self.members()) else { return };
        let giver = &members.list[*place];
        let others = taker.tools.iter().filter(|tool| !giver.profile.tools.contains(tool));
        let targets = others.filter_map(|tool| names::offered_hand_off(tool));
        let unknown: Vec<_> = targets.filter(|name| members.place_of(name).is_none()).collect();
        if let ([name], true) = (&unknown[..], giver.is_guess && members.is_unnamed(*place)) {
            members.christen(*place, name, true);
        }
    }

    /// The agents whose events bear a new name from now on.
    pub fn take_renamings(&self) -> Vec<Renaming> {
        let Members { process, list, has_new_names, .. } = &mut *self.members();
        if list.len() < 2 || !std::mem::take(has_new_names) {
            return Vec::new();
        }
        let rename = |member: &mut Member| {
            let name = agent_name::within(process, &member.own_name);
            let was = member.published.replace(name.clone());
            (was.as_ref() != Some(&name)).then_some(Renaming { was, name })
        };
        list.iter_mut().filter_map(rename).collect()
    }
}

impl Members {
    fn recognise(&self, profile: &Profile, clue: &Clue) -> Option<usize> {
        let exact = self.list.iter().position(|member| member.profile == *profile);
        let target = clue.handed_to.as_ref().and_then(|name| self.place_of(name));
        let is_alike = |place: &usize| {
            let known = &self.list[*place].profile;
            // A hand-off to a different name means a different agent, unless both state the same
            // role.
            let is_ruled_out = clue.other_than == Some(Speaker::Found(*place))
                || (clue.handed_to.is_some() && !self.takes_name(*place));
            known.is_of_same_agent(profile) && (!is_ruled_out || known.has_role_of(profile))
        };
        let target = target.filter(|place| !self.list[*place].is_guess);
        exact.or(target).or_else(|| (0..self.list.len()).find(is_alike))
    }

    fn add(&mut self, profile: Profile, clue: Clue) -> Speaker {
        let place = self.list.len();
        let given = clue.handed_to.or_else(|| profile.role.clone()).or(clue.behind_tool);
        let published = (place == 0).then(|| self.process.clone());
        self.list.push(Member { profile, own_name: String::new(), is_guess: true, published });
        match given {
            Some(name) => self.christen(place, &name, false),
            None => self.describe(place),
        }
        Speaker::Found(place)
    }

    fn takes_name(&self, place: usize) -> bool {
        self.list[place].is_guess || self.is_unnamed(place)
    }

    /// Whether its events still bear the process's name.
    fn is_unnamed(&self, place: usize) -> bool {
        self.list[place].published.as_ref() == Some(&self.process)
    }

    fn place_of(&self, name: &str) -> Option<usize> {
        let name = agent_name::simplified(name);
        self.list.iter().position(|member| agent_name::simplified(&member.own_name) == name)
    }

    /// Names the agent after the start of its instructions, or else after its first tool.
    fn describe(&mut self, place: usize) {
        let profile = &self.list[place].profile;
        let name =
            profile.sentences().filter(|_| self.may_quote_prompts).find_map(names::of_sentence);
        let name = name.or_else(|| names::of_identifier(profile.tools.first()?));
        self.christen(place, name.as_deref().unwrap_or("Assistant"), true);
    }

    /// Names the agent at `place`. If the name is taken, a number is added. But a real name
    /// displaces a guessed one, and the other agent is then renamed.
    fn christen(&mut self, place: usize, name: &str, is_guess: bool) {
        self.has_new_names = true;
        self.list[place].own_name.clear();
        let mistaken = self.place_of(name).filter(|other| !is_guess && self.list[*other].is_guess);
        if let Some(other) = mistaken {
            self.list[other].own_name.clear();
        }
        let numbered = (2..=MAX_AGENTS).map(|number| format!("{name} {number}"));
        let mut choices = std::iter::once(name.to_owned()).chain(numbered);
        let free = choices.find(|name| self.place_of(name).is_none()).unwrap_or_default();
        (self.list[place].own_name, self.list[place].is_guess) = (free, is_guess);
        if let Some(other) = mistaken {
            self.describe(other);
        }
    }
}
