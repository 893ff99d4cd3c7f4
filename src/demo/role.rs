//! The agents, and the topics between them.

use crate::model::Namespace;

/// The sender of all new work. It stands for the outside world, so no fault reaches it.
pub const INTAKE: &str = "intake";
/// Topics that no agent reads.
pub const RESULTS: &str = "results";
pub const DEAD_LETTERS: &str = "dead-letters";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Extractor,
    Analyzer,
    Validator,
    Corrector,
    Enricher,
    Scorer,
    Saga,
    Inventory,
    Payment,
    Shipping,
}

impl Role {
    pub const ALL: [Self; 10] = [
        Self::Extractor,
        Self::Analyzer,
        Self::Validator,
        Self::Corrector,
        Self::Enricher,
        Self::Scorer,
        Self::Saga,
        Self::Inventory,
        Self::Payment,
        Self::Shipping,
    ];
    pub const MODEL_USERS: [Self; 5] =
        [Self::Extractor, Self::Analyzer, Self::Validator, Self::Corrector, Self::Scorer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Extractor => "extractor",
            Self::Analyzer => "analyzer",
            Self::Validator => "validator",
            Self::Corrector => "corrector",
            Self::Enricher => "enricher",
            Self::Scorer => "scorer",
            Self::Saga => "saga",
            Self::Inventory => "inventory",
            Self::Payment => "payment",
            Self::Shipping => "shipping",
        }
    }
}

/// Each agent reads the topic that bears its name.
pub fn topic(namespace: &Namespace, recipient: &str) -> String {
    format!("{namespace}.demo.{recipient}")
}
