//! Agents that share one process have names such as `Billing (desk)`: the agent, then the process.
//! This module builds those names and matches globs against them.

use compact_str::format_compact;
use wildmatch::WildMatch;

use super::Text;

/// The type of the event that a sidecar publishes when it renames an agent. The payload's `was`
/// field holds the name in the agent's earlier events.
pub const RENAMED: &str = "renamed";

pub fn within(process: &str, agent: &str) -> Text {
    format_compact!("{agent} ({process})")
}

/// The agent's own name and its process's, if `name` has both.
fn parts(name: &str) -> Option<(&str, &str)> {
    name.strip_suffix(')')?.split_once(" (")
}

/// The name of the agent's process. If the agent is alone in its process, that is its own name.
pub fn process_of(name: &str) -> &str {
    parts(name).map_or(name, |(_, process)| process)
}

/// Normalises a name, so that `Billing agent`, `billing_agent` and `Billing` all become `billing`.
/// Wildcards are kept.
pub fn simplified(name: &str) -> String {
    let is_kept = |c: &char| c.is_alphanumeric() || "*?".contains(*c);
    let plain: String = name.chars().filter(is_kept).flat_map(char::to_lowercase).collect();
    plain.strip_suffix("agent").filter(|stem| !stem.is_empty()).unwrap_or(&plain).to_owned()
}

/// Whether `glob` matches the whole `name`, its process or its agent. faultdeck inferred the
/// agent's name, so that part also matches in its [`simplified`] form.
pub fn selects(glob: &WildMatch, name: &str) -> bool {
    let is_own = |agent: &str| {
        let (pattern, agent) = (glob.pattern(), simplified(agent));
        // A pattern with a `*` is only lower-cased, or `*agent` would become `*`.
        let pattern =
            if pattern.contains('*') { pattern.to_lowercase() } else { simplified(&pattern) };
        WildMatch::new(&pattern).matches(&agent)
    };
    glob.matches(name)
        || parts(name).is_some_and(|(agent, process)| {
            glob.matches(process) || glob.matches(agent) || is_own(agent)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_is_selected_by_its_own_name_in_any_spelling_or_by_its_process() {
        let selected = |glob: &str, name: &str| selects(&WildMatch::new(glob), name);
        let name = within("desk", "Order billing");
        for glob in ["desk", "de*", "Order billing", "order_billing_agent", "order*", &name] {
            assert!(selected(glob, &name), "{glob}");
        }
        for glob in ["Desk", "billing", "*agent", "Order billing (shop)"] {
            assert!(!selected(glob, &name), "{glob}");
        }
        assert!(!selected("Payment", "payment"));
        assert_eq!([process_of(&name), process_of("(other agents)")], ["desk", "(other agents)"]);
    }
}
