//! The failure with which a fault answers a call.

use crate::fault::Effect;
use crate::fault::error::Problem;
use crate::intercept::engine::Strike;
use crate::model::Text;

pub struct Refusal {
    pub problem: Problem,
    pub fault: Text,
    /// The call did happen, though its caller is told otherwise.
    pub took_effect: bool,
}

impl Refusal {
    /// Counts as a hit of the fault.
    pub(super) fn by(strike: &Strike, problem: Problem) -> Self {
        strike.count_hit();
        let took_effect = matches!(strike.effect(), Effect::LostAck);
        Self { problem, fault: strike.id().into(), took_effect }
    }
}
