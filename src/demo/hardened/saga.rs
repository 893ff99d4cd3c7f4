//! A saga: steps in several services, and when one fails, the undoing of those before it.
//!
//! It is plain data, stored in one transaction with the command that it sends. So after a crash
//! it stands where it stood, and the reply that it was waiting for moves it on.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::demo::event::Outgoing;
use crate::demo::role::Role;
use crate::demo::world::Tool;

/// Who does each step, and with what.
const STEPS: [(Role, Tool); 3] =
    [(Role::Inventory, Tool::Reserve), (Role::Payment, Tool::Charge), (Role::Shipping, Tool::Ship)];
/// What undoes each step. A parcel cannot be called back, which is why shipping comes last.
const COMPENSATIONS: [Tool; STEPS.len() - 1] = [Tool::Release, Tool::Refund];

/// A compensation may not fail: it is tried until it succeeds.
pub fn is_compensation(tool: Tool) -> bool {
    COMPENSATIONS.contains(&tool)
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Stage {
    Open,
    Doing(usize),
    Undoing(usize),
    Completed,
    Cancelled,
}

#[derive(Serialize, Deserialize)]
pub struct Saga {
    order: Value,
    stage: Stage,
}

impl Saga {
    pub fn new(order: Value) -> Self {
        Self { order, stage: Stage::Open }
    }

    /// Takes the type of an event, and gives the next command or the result.
    pub fn advance(&mut self, news: &str) -> Result<Outgoing> {
        let undo_before =
            |step: usize| step.checked_sub(1).map_or(Stage::Cancelled, Stage::Undoing);
        self.stage = match self.stage {
            Stage::Open if news == "order_confirmed" => Stage::Doing(0),
            Stage::Doing(step) if news == STEPS[step].1.done() => {
                if step + 1 < STEPS.len() {
                    Stage::Doing(step + 1)
                } else {
                    Stage::Completed
                }
            }
            Stage::Doing(step) if news == STEPS[step].1.failed() => undo_before(step),
            Stage::Undoing(step) if news == COMPENSATIONS[step].done() => undo_before(step),
            stage => bail!("`{news}` does not fit an order at the stage {stage:?}"),
        };
        let order = json!({"order": self.order});
        Ok(match self.stage {
            Stage::Doing(step) => Outgoing::to(STEPS[step].0, STEPS[step].1.name(), order),
            Stage::Undoing(step) => Outgoing::to(STEPS[step].0, COMPENSATIONS[step].name(), order),
            Stage::Completed => Outgoing::result("order_completed", order),
            Stage::Open | Stage::Cancelled => Outgoing::result("order_cancelled", order),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What it says to each of `news`, when it is stored and read back in between.
    fn course(news: &str) -> String {
        let mut stored = json!(Saga::new(Value::Null));
        let said = news.split(' ').map(|news| {
            let mut saga: Saga = serde_json::from_value(stored.take()).unwrap();
            let said = saga.advance(news).map_or("refused", |next| next.type_name);
            stored = json!(saga);
            said
        });
        said.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_failed_step_undoes_those_before_it_in_reverse() {
        for (news, said) in [
            ("reserved charged shipped", "charge ship order_completed"),
            (
                "reserved charged ship_failed refunded released",
                "charge ship refund release order_cancelled",
            ),
            ("reserved charge_failed released", "charge release order_cancelled"),
            ("reserve_failed", "order_cancelled"),
            ("shipped reserved reserved charged", "refused charge refused ship"),
        ] {
            assert_eq!(course(&format!("order_confirmed {news}")), format!("reserve {said}"));
        }
    }
}
