//! Shortens names by removing the part that they all share.

use crate::model::Text;
use crate::model::agent_name::process_of;
use crate::observe::Board;

/// The longest common prefix of `names` that ends in a separator. It is empty unless there are at
/// least two different names.
pub fn shared_prefix<'a>(mut names: impl Iterator<Item = &'a str>) -> &'a str {
    let first = names.next().unwrap_or_default();
    let (mut shared, mut differ) = (first, false);
    for name in names.filter(|name| *name != first) {
        differ = true;
        let is_shared = |it: &str| it.len() < name.len().min(first.len()) && name.starts_with(it);
        while !shared.is_empty() && !is_shared(shared) {
            let start = &shared[..shared.floor_char_boundary(shared.len() - 1)];
            shared = start.rfind(['.', ':', '-', '_', '/']).map_or("", |at| &start[..=at]);
        }
    }
    if differ { shared } else { "" }
}

pub struct ShortNames {
    /// The suffix that names the agents' process, such as ` (desk)`. It is empty unless all agents
    /// with such a suffix have the same one.
    process: String,
    topic_prefix: Text,
}

impl ShortNames {
    pub fn of(board: &Board) -> Self {
        let within = board.agents.keys().filter(|name| process_of(name) != name.as_str());
        let mut processes = within.map(|name| process_of(name));
        let only = processes.next().filter(|first| processes.all(|other| other == *first));
        let messages = board.recent.iter().filter(|event| !event.from_interceptor);
        Self {
            process: only.map(|process| format!(" ({process})")).unwrap_or_default(),
            topic_prefix: shared_prefix(messages.map(|event| event.message.topic())).into(),
        }
    }

    pub fn agent<'a>(&self, name: &'a str) -> &'a str {
        name.strip_suffix(&self.process).unwrap_or(name)
    }

    pub fn topic<'a>(&self, name: &'a str) -> &'a str {
        name.strip_prefix(self.topic_prefix.as_str()).unwrap_or(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_prefix_ends_at_a_separator_and_leaves_something_of_each_name() {
        let prefix = |names: &[&'static str]| shared_prefix(names.iter().copied());
        assert_eq!(prefix(&["eu.claims.paid", "eu.claims.pending"]), "eu.claims.");
        assert_eq!(prefix(&["claims.new", "claims.new.retry"]), "claims.");
        assert_eq!(prefix(&["claims.paid", "claims.paid"]), "");
        assert_eq!(prefix(&["claims.", "claims.paid"]), "");
        assert_eq!(prefix(&["請求", "請求書"]), "");
    }
}
