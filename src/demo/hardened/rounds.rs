//! A cap on rounds of correction. What two agents cannot settle goes to a person.
//!
//! The count is in the agent's stored state: neither a restart nor the other agent can reset it.

use serde::{Deserialize, Serialize};

const MAX_ROUNDS: usize = 3;

#[derive(Default, Serialize, Deserialize)]
pub struct Rounds {
    objections: Vec<String>,
}

impl Rounds {
    /// Starts a round that is to meet `objection`, or says why there should be no more.
    pub fn begin(&mut self, objection: &str) -> Result<(), String> {
        if self.objections.iter().any(|earlier| earlier == objection) {
            return Err("a correction did not meet the objection".to_owned());
        }
        if self.objections.len() == MAX_ROUNDS {
            return Err(format!("{MAX_ROUNDS} corrections were not enough"));
        }
        self.objections.push(objection.to_owned());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_end_at_a_repeated_objection_or_at_the_cap() {
        let mut rounds = Rounds::default();
        let begun = ["a", "a", "b", "c", "d"].map(|objection| rounds.begin(objection).is_ok());
        assert_eq!(begun, [true, false, true, true, false]);
    }
}
