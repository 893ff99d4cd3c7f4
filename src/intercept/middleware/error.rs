//! The middleware's errors, both real and injected.

use crate::fault::Effect;
use crate::fault::error::{Failure, Problem, failure};
use crate::intercept::engine::PendingHit;

/// The outcome of a publish or a call that failed.
#[derive(Debug, thiserror::Error)]
pub enum Error<E> {
    /// A fault made it fail. Handle it as you would the real failure that it imitates.
    #[error(transparent)]
    Injected(Injected),
    /// It really failed.
    #[error(transparent)]
    Real(E),
}

/// A failure that a fault made up.
#[derive(Clone, Debug, thiserror::Error)]
#[error("status {} (injected by fault {fault})", failure.status)]
pub struct Injected {
    fault: String,
    failure: Failure,
    /// The operation did happen, though its caller is told otherwise.
    pub(super) took_effect: bool,
}

impl Injected {
    pub(super) fn by(pending_hit: &PendingHit, problem: &Problem) -> Self {
        pending_hit.count_hit();
        let took_effect = matches!(pending_hit.effect(), Effect::LostAck);
        Self { fault: pending_hit.id().to_owned(), failure: failure(problem), took_effect }
    }

    /// The HTTP status of the failure that it imitates.
    pub fn status(&self) -> u16 {
        self.failure.status
    }

    /// A JSON error body in the shape of the OpenAI API.
    pub fn body(&self) -> &str {
        &self.failure.body
    }

    /// The id of the fault.
    pub fn fault_id(&self) -> &str {
        &self.fault
    }
}

/// An interceptor cannot be set up as asked, or is not connected.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

impl SetupError {
    pub(super) fn new(cause: impl std::fmt::Display) -> Self {
        Self(format!("{cause:#}"))
    }
}
