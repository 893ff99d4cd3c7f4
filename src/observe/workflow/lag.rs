//! What a stall says of the consumer groups that should be reading.

use crate::model::text::grouped;
use crate::model::{GroupLag, Timestamp, TopicLag};
use crate::observe::Observer;

const GROUPS_NAMED: usize = 2;

impl Observer {
    pub fn handle_lag(&mut self, TopicLag { topic, groups }: TopicLag) {
        for step in self.workflow.map.steps.iter_mut().filter(|step| step.topic == topic) {
            step.groups = Some(groups.clone());
        }
        // The stalls at this topic are to tell of it at the next tick.
        self.next_check = Timestamp::default();
    }
}

/// Nothing says which group is the agent's. One that bears its name is likeliest, and then one
/// whose lag is near the number that are `waiting`, which an abandoned group's is not.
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
