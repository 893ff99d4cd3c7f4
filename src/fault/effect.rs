//! What a hit does, with its settings and their defaults.
//!
//! This is the only place that turns a kind of fault into behaviour. Interceptors match
//! [`Effect`] without a default arm, so a new one does not compile until each has handled it.

use std::time::Duration;

use super::api::Stop;
use super::error::Problem;
use super::latency::Latency;
use super::rate_limit::Limit;
use super::truncate::{self, Ending};
use super::{reorder, slow_stream, token_bloat};
use crate::model::{Fault, FaultKind};

#[derive(Clone, Debug)]
pub enum Effect {
    Latency(Latency),
    Edit(Edit),
    Drop,
    /// `copies` are delivered besides the original.
    Duplicate {
        copies: u32,
    },
    /// `window` messages overtake the one that is held.
    Reorder {
        window: u32,
    },
    Error(Problem),
    LostAck,
    /// The message is processed, and then delivered again as if its commit had never been made.
    Crash,
    /// The agent's connections are cut once it has the message.
    Disconnect,
    RateLimit(Limit),
    Hang,
    Truncate(Ending),
    SlowStream {
        gap: Duration,
    },
}

/// A change to a body. Every interceptor applies it with [`super::rewrite_message`],
/// [`super::rewrite`] or [`super::rewrite_reply`]. If the field or mode is `None`, the dice choose.
#[derive(Clone, Debug)]
pub enum Edit {
    Drift { field: Option<String>, mode: Option<String> },
    Set { field: String, value: String },
    Malformed { mode: Option<String> },
    TokenBloat { factor: f64 },
    BadToolCall { mode: Option<String> },
    RepeatToolCall,
    StopEarly(Stop),
}

impl Effect {
    /// `kind` must come from [`Fault::check`], which ensures that the required settings are
    /// present.
    pub fn of(kind: FaultKind, fault: &Fault) -> Self {
        let (field, mode) = (fault.field.clone(), fault.mode.clone());
        match kind {
            FaultKind::Latency => Self::Latency(Latency::of(fault)),
            FaultKind::Drift => Self::Edit(Edit::Drift { field, mode }),
            FaultKind::Set => Self::Edit(Edit::Set {
                field: field.unwrap_or_default(),
                value: fault.value.as_ref().map_or("null", |value| value.as_str()).to_owned(),
            }),
            FaultKind::Malformed => Self::Edit(Edit::Malformed { mode }),
            FaultKind::TokenBloat => {
                Self::Edit(Edit::TokenBloat { factor: token_bloat::factor(fault) })
            }
            FaultKind::BadToolCall => Self::Edit(Edit::BadToolCall { mode }),
            FaultKind::RepeatToolCall => Self::Edit(Edit::RepeatToolCall),
            FaultKind::StopEarly => Self::Edit(Edit::StopEarly(match mode.as_deref() {
                Some("refusal") => Stop::Refusal,
                Some("filter") => Stop::Filter,
                _ => Stop::Length,
            })),
            FaultKind::Drop => Self::Drop,
            FaultKind::Duplicate => Self::Duplicate { copies: fault.copies.unwrap_or(1) },
            FaultKind::Reorder => Self::Reorder { window: reorder::window(fault) },
            FaultKind::Error => Self::Error(Problem::of_status(fault.status.as_deref())),
            FaultKind::LostAck => Self::LostAck,
            FaultKind::Crash if mode.as_deref() == Some("disconnect") => Self::Disconnect,
            FaultKind::Crash => Self::Crash,
            FaultKind::RateLimit => Self::RateLimit(Limit::of(fault)),
            FaultKind::Hang => Self::Hang,
            FaultKind::Truncate => Self::Truncate(truncate::ending(fault)),
            FaultKind::SlowStream => Self::SlowStream { gap: slow_stream::gap(fault) },
        }
    }
}

impl Edit {
    /// The edit that a checked fault makes, if it is one that changes bodies.
    pub fn of(kind: FaultKind, fault: &Fault) -> Option<Self> {
        if let Effect::Edit(edit) = Effect::of(kind, fault) { Some(edit) } else { None }
    }

    /// An estimate of the largest size that a body of `size` bytes can have after this edit.
    pub fn size_after(&self, size: usize) -> usize {
        match self {
            Self::TokenBloat { factor } => {
                (size as f64 * token_bloat::text_factor(*factor, size)) as usize
            }
            Self::Set { value, .. } => size + value.len(),
            Self::Drift { .. }
            | Self::Malformed { .. }
            | Self::BadToolCall { .. }
            | Self::RepeatToolCall
            | Self::StopEarly(_) => size,
        }
    }

    /// Whether it looks into the request as well as the reply.
    pub fn reads_request(&self) -> bool {
        match self {
            Self::BadToolCall { .. } | Self::RepeatToolCall => true,
            Self::Drift { .. }
            | Self::Set { .. }
            | Self::Malformed { .. }
            | Self::TokenBloat { .. }
            | Self::StopEarly(_) => false,
        }
    }
}
