//! What a check looks at, and sets of such subjects.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

use super::FindingKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Finding(FindingKind),
    /// The time from an event to its answer.
    Latency,
    /// The length of model and tool calls.
    Calls,
    Conversations,
    Tokens,
    Cost,
    Recovery,
}

impl Subject {
    const MEASURES: [Self; 6] =
        [Self::Latency, Self::Calls, Self::Conversations, Self::Tokens, Self::Cost, Self::Recovery];
    pub const COUNT: usize = FindingKind::ALL.len() + Self::MEASURES.len();

    pub const fn index(self) -> usize {
        match self {
            Self::Latency => 0,
            Self::Calls => 1,
            Self::Conversations => 2,
            Self::Tokens => 3,
            Self::Cost => 4,
            Self::Recovery => 5,
            Self::Finding(kind) => Self::MEASURES.len() + kind as usize,
        }
    }

    /// Shown if no event could be examined: what this subject needs, and how to supply it.
    pub fn needs(self) -> &'static str {
        match self {
            Self::Finding(kind) => kind.needs(),
            Self::Latency => {
                "no answer could be timed; link the events with `--map conversation=PATH` or `--map parent_id=PATH`"
            }
            Self::Calls => {
                "no model or tool call was seen to end; send the calls through an interceptor, or publish `tool_call` and `tool_result` events"
            }
            Self::Conversations => {
                "it needs conversations that run during the faults; link the events with `--map conversation=PATH`, or `--map conversation=@key`"
            }
            Self::Tokens | Self::Cost => NEEDS_USAGE,
            Self::Recovery => {
                "there was no traffic in the cooldown; keep sending work until it ends"
            }
        }
    }
}

const NEEDS_USAGE: &str = "it needs token counts in `usage`; name their fields with `--map input_tokens=PATH` and `--map output_tokens=PATH`";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Subjects(u32);

impl Subjects {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self((1 << Subject::COUNT) - 1);
    pub const SPEND: Self =
        Self::of(&[Subject::Tokens, Subject::Cost, Subject::Finding(FindingKind::TokenSpike)]);
    /// These checks fail when an event is missing, so an event that went unseen looks like a
    /// violation.
    pub const ABSENCES: Self = Self::of(&[
        Subject::Finding(FindingKind::LostEvent),
        Subject::Finding(FindingKind::Stall),
        Subject::Finding(FindingKind::SagaIncomplete),
        Subject::Conversations,
        Subject::Recovery,
    ]);

    pub const fn of(subjects: &[Subject]) -> Self {
        match subjects {
            [] => Self::NONE,
            [first, rest @ ..] => Self(1 << first.index() | Self::of(rest).0),
        }
    }

    pub fn contains(self, subject: impl Into<Self>) -> bool {
        self & subject.into() != Self::NONE
    }

    #[must_use]
    pub fn only_if(self, holds: bool) -> Self {
        if holds { self } else { Self::NONE }
    }
}

impl From<Subject> for Subjects {
    fn from(subject: Subject) -> Self {
        Self(1 << subject.index())
    }
}

impl From<FindingKind> for Subjects {
    fn from(kind: FindingKind) -> Self {
        Subject::Finding(kind).into()
    }
}

impl<T: Into<Self>> BitOr<T> for Subjects {
    type Output = Self;

    fn bitor(self, other: T) -> Self {
        Self(self.0 | other.into().0)
    }
}

impl<T: Into<Self>> BitOrAssign<T> for Subjects {
    fn bitor_assign(&mut self, other: T) {
        *self = *self | other;
    }
}

impl BitAnd for Subjects {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl<T: Into<Self>> Sub<T> for Subjects {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        Self(self.0 & !other.into().0)
    }
}

/// A count for each subject.
#[derive(Clone, Copy, Debug, Default)]
pub struct BySubject([u64; Subject::COUNT]);

impl BySubject {
    pub fn count(&mut self, Subjects(mut bits): Subjects) {
        while bits != 0 {
            self.0[bits.trailing_zeros() as usize] += 1;
            bits &= bits - 1;
        }
    }

    pub fn of(&self, subject: Subject) -> u64 {
        self.0[subject.index()]
    }
}
