//! What users can tune: the `[detect]` table of the config file.

use std::time::Duration;

use serde::Deserialize;

use super::Memory;
use super::detect::{
    dead_letter, duplicate_effect, duplicate_key, loops, lost_event, out_of_order,
    rate_limit_cascade, saga_incomplete, schema_drift, stall, token_spike,
};
use super::rules::{Globs, Rules};
use crate::model::FindingKind;
use crate::model::time::written;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Within this much, the order in which live events arrive makes no difference.
    #[serde(with = "written")]
    pub lateness: Duration,
    pub(super) memory: Memory,
    /// Agents that no detector reports on.
    mute: Globs,
    /// Recipients that need not answer.
    pub(super) sinks: Globs,
    pub(super) r#loop: Rules<loops::Rule>,
    pub(super) token_spike: Rules<token_spike::Rule>,
    pub(super) duplicate_key: Rules<duplicate_key::Rule>,
    pub(super) duplicate_effect: Rules<duplicate_effect::Rule>,
    pub(super) rate_limit_cascade: Rules<rate_limit_cascade::Rule>,
    pub(super) schema_drift: Rules<schema_drift::Rule>,
    pub(super) out_of_order: Rules<out_of_order::Rule>,
    pub(super) lost_event: Rules<lost_event::Rule>,
    pub(super) stall: Rules<stall::Rule>,
    pub(super) dead_letter: Rules<dead_letter::Rule>,
    pub(super) saga_incomplete: Rules<saga_incomplete::Rule>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lateness: Duration::from_millis(50),
            memory: Memory::default(),
            mute: Globs::default(),
            sinks: Globs::default(),
            r#loop: Rules::default(),
            token_spike: Rules::default(),
            duplicate_key: Rules::default(),
            duplicate_effect: Rules::default(),
            rate_limit_cascade: Rules::default(),
            schema_drift: Rules::default(),
            out_of_order: Rules::default(),
            lost_event: Rules::default(),
            stall: Rules::default(),
            dead_letter: Rules::default(),
            saga_incomplete: Rules::default(),
        }
    }
}

impl Settings {
    pub(super) fn mutes(&self, kind: FindingKind, agent: &str) -> bool {
        let own = match kind {
            FindingKind::Loop => &self.r#loop.mute,
            FindingKind::TokenSpike => &self.token_spike.mute,
            FindingKind::DuplicateKey => &self.duplicate_key.mute,
            FindingKind::DuplicateEffect => &self.duplicate_effect.mute,
            FindingKind::RateLimitCascade => &self.rate_limit_cascade.mute,
            FindingKind::SchemaDrift => &self.schema_drift.mute,
            FindingKind::OutOfOrder => &self.out_of_order.mute,
            FindingKind::LostEvent => &self.lost_event.mute,
            FindingKind::Stall => &self.stall.mute,
            FindingKind::DeadLetter => &self.dead_letter.mute,
            FindingKind::SagaIncomplete => &self.saga_incomplete.mute,
        };
        self.mute.matches(agent) || own.matches(agent)
    }
}
