//! What the simulated model can be asked, and the rules that stand in for its thinking.

use fastrand::Rng;
use serde_json::{Value, json};

use super::reference;

/// What the validator requires of an invoice, and how such a value begins.
pub const REQUIRED: [(&str, &str); 2] = [("purchase_order", "PO"), ("tax_id", "TAX")];

#[derive(Clone, Copy, Debug)]
pub enum Task {
    Extract,
    Assess,
    Validate,
    Correct,
    Score,
}

impl Task {
    pub(super) const ALL: [Self; 5] =
        [Self::Extract, Self::Assess, Self::Validate, Self::Correct, Self::Score];

    pub(super) fn instruction(self) -> &'static str {
        match self {
            Self::Extract => "Extract the fields of this invoice.",
            Self::Assess => "Assess the risk of paying this invoice.",
            Self::Validate => "Check this invoice against the rules.",
            Self::Correct => "Correct this invoice so that it passes.",
            Self::Score => "Score this sales lead out of 100.",
        }
    }

    /// The chat messages that ask for it.
    pub fn prompt(self, input: &Value) -> Vec<Value> {
        vec![
            json!({"role": "system", "content": self.instruction()}),
            json!({"role": "user", "content": input.to_string()}),
        ]
    }

    pub(super) fn answer(self, input: &Value, chance: &mut Rng) -> Value {
        match self {
            Self::Extract => {
                let confidence = f64::from(chance.u8(72..100)) / 100.0;
                json!({"invoice": input["scan"], "confidence": confidence})
            }
            Self::Assess => {
                let is_large = input["invoice"]["cents"].as_u64().is_none_or(|it| it > 30_000);
                json!({"risk": if is_large { "medium" } else { "low" }})
            }
            Self::Validate => {
                let lacks =
                    |field: &str| input["invoice"][field].as_str().is_none_or(str::is_empty);
                match REQUIRED.into_iter().find(|(field, _)| lacks(field)) {
                    Some((field, _)) => {
                        json!({"verdict": "rejected", "reason": format!("{field} is missing")})
                    }
                    None => {
                        json!({"verdict": "accepted", "reason": "all required fields are present"})
                    }
                }
            }
            Self::Correct => {
                let mut invoice = input["invoice"].as_object().cloned().unwrap_or_default();
                let reason = input["reason"].as_str().unwrap_or_default();
                for (field, prefix) in REQUIRED.into_iter().filter(|(it, _)| reason.contains(it)) {
                    invoice.insert(field.to_owned(), reference(prefix, chance).into());
                }
                json!({"invoice": invoice})
            }
            Self::Score => {
                let size = input["company"]["employees"].as_u64().unwrap_or(0).min(400) / 10;
                let interest = if input["lead"]["asked_for_demo"] == true { 45 } else { 20 };
                json!({"score": size + interest + chance.u64(..15)})
            }
        }
    }
}
