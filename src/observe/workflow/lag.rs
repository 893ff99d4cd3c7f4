//! Describes the lag of a stalled topic's consumer groups, for the stall's finding.

use crate::model::text::grouped;
use crate::model::{GroupLag, Timestamp, TopicLag};
use crate::observe::Observer;

const GROUPS_NAMED: usize = 2;

impl Observer {
    pub fn handle_lag(&mut self, TopicLag { topic, groups }: TopicLag) {
        for step in self.workflow.map.steps.iter_mut().filter(|step| step.topic == topic) {
            step.groups = Some(groups.clone());
        }
        // Run the next check at once, so that stalls on this topic report the lag.
        self.next_check = Timestamp::default();
    }
}

/// Describes the groups that most likely belong to `agent`, which cannot be known for sure. It
/// prefers a group whose name contains the agent's, and then one whose lag is close to the number
/// of `waiting` conversations. An abandoned group's lag would not be.
pub fn describe(groups: &[GroupLag], agent: &str, waiting: usize) -> String {
    let agent = agent.to_lowercase();
    let is_named = |group: &GroupLag| group.name.to_lowercase().contains(&agent);
    let mut shown: Vec<_> = groups.iter().filter(|it| it.lag > 0 || is_named(it)).collect();
    shown.sort_by_key(|group| (!is_named(group), group.lag.abs_diff(waiting as u64)));
    let describe_one = |group: &&GroupLag| {
        let members = if group.is_empty { " and no members" } else { "" };
        format!("group {} has a lag of {}{members}", group.name, grouped(group.lag))
    };
    match (groups, &shown[..]) {
        ([], _) => "no consumer group is visible, which takes Describe on it".to_owned(),
        (_, []) => "no visible consumer group has any lag".to_owned(),
        _ => shown.iter().take(GROUPS_NAMED).map(describe_one).collect::<Vec<_>>().join(", "),
    }
}
