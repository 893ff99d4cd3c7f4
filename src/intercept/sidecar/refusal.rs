//! The failure with which a fault answers a call.

use crate::fault::Effect;
use crate::fault::error::Problem;
use crate::intercept::engine::PendingHit;
use crate::model::Text;

pub struct Refusal {
    pub problem: Problem,
    pub fault: Text,
    /// The call did happen, though its caller is told otherwise.
    pub took_effect: bool,
}

impl Refusal {
    /// Counts as a hit of the fault.
    pub(super) fn by(pending_hit: &PendingHit, problem: Problem) -> Self {
        pending_hit.count_hit();
        let took_effect = matches!(pending_hit.effect(), Effect::LostAck);
        Self { problem, fault: pending_hit.id().into(), took_effect }
    }
}
