//! Everything that limits what faultdeck can see. A check passes only if none of it applies.
//!
//! No `match` here has a default arm. A new cause therefore does not compile until you have said
//! which checks it affects, whether it can look like a violation, and how the user can fix it.

use std::fmt;

use super::text::{counted, grouped, shorten};
use super::{FaultKind, FindingKind, Subject, Subjects, Text, Timestamp};

const DELIVERIES: Subjects =
    Subjects::of(&[Subject::Finding(FindingKind::LostEvent), Subject::Conversations]);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The tap missed messages, so the detectors in `reset` dropped what they were waiting for.
    Gap {
        reason: String,
        reset: Subjects,
    },
    /// Messages were still unread at the end.
    UnreadTail {
        reason: String,
    },
    /// Messages were read in the end, but long after those of other topics.
    ReadLate {
        reason: String,
    },
    /// An interceptor could not publish some of its events and receipts.
    Unpublished {
        agent: Text,
    },
    /// The bodies of these messages could not be read. The subjects in `kept` are unaffected,
    /// because the key and the headers were enough for them.
    Unreadable {
        place: String,
        reason: String,
        kept: Subjects,
    },
    /// As `Unreadable`, on a topic whose messages are all in another format.
    Opaque {
        reason: String,
        kept: Subjects,
    },
    /// State was evicted to stay within the memory limit, and these subjects may have needed it.
    Evicted(Subjects),
    /// The observer found out late that it had been assigning events to the wrong conversations.
    Relinked,
    /// Dead letters named no conversation and no parent, so work that looks lost may be among them.
    UntracedDeadLetters,
    /// A fault put deliveries at risk, and nothing shows whether their recipient handled them.
    Assumed {
        recipient: Option<Text>,
        endings_are_named: bool,
    },
    /// A fault could make `agent` lose work, and nothing shows what work it was given.
    UnknownInput {
        agent: Text,
        endings_are_named: bool,
    },
    /// A fault could keep `agent` from sending the first event of a conversation.
    UnseenStart {
        agent: Text,
    },
    /// Work that began before the cooldown was still running when the cooldown ended.
    InFlight(Subject),
    /// Something looked overdue at the end, but its timeout had not run out.
    Undecided(FindingKind),
    /// A fault removed the fields that these subjects are read from.
    Stripped(Subjects),
    /// Conversations under a fault repeated a step, with a new `effect` each time.
    FreshEffects,
    /// Conversations repeated a step, and it is not known whether that step has an effect.
    UnjudgedRepeats,
    /// Calls of a tool with effects may be repeats, but their outcome or conversation is unknown.
    UnsettledCalls,
    /// A steady share of conversations ends at one step, which could be a filter or a loss.
    PossibleFilter,
    /// Conversations cycled until the faults ended, but not long enough to count as loops.
    UnsettledCycle,
    /// Conversations stopped at a step, and it is not known whether that step is a normal ending.
    UnknownStep,
    /// An interceptor saw model calls whose answers gave no token counts.
    Uncounted {
        agent: Text,
    },
    Unpriced {
        model: Text,
    },
    /// No event had the fields that this subject needs.
    MissingRole(Subject),
    /// The check examined traffic, but none that a fault touched.
    Untouched(Subject),
    /// Every detector that would show this fault's harm had a blind spot. `first` is that of the
    /// first such detector.
    UnseenHarm {
        fault: FaultKind,
        first: Box<BlindSpot>,
    },
    Muted(FindingKind),
    UnknownAgent {
        glob: String,
        suggestion: String,
    },
    /// A limit is relative to the warm-up, and the warm-up produced no value to compare with.
    NoBaseline,
    /// No conversation was seen to end.
    UnknownEnding {
        endings_are_named: bool,
    },
}

/// Which messages a blind spot may have hidden. A hidden message can make a healthy system look as
/// if it had lost work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hides {
    Nothing,
    /// At most [`BlindSpot::count`] messages.
    ItsCount,
    /// Any number of messages between [`BlindSpot::since`] and [`BlindSpot::until`].
    ItsTime,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlindSpot {
    pub cause: Cause,
    /// Absent if it is not known, or if the cause concerns no topic.
    pub topic: Option<Text>,
    /// The subjects that the topic's messages may matter to.
    pub carried: Subjects,
    pub since: Timestamp,
    pub until: Timestamp,
    pub count: u64,
}

impl BlindSpot {
    /// A blind spot that covers the whole run and every topic.
    pub fn new(cause: Cause, count: u64) -> Self {
        let (since, until) = (Timestamp::default(), Timestamp::from_micros(i64::MAX));
        Self { cause, topic: None, carried: Subjects::ALL, since, until, count }
    }

    #[must_use]
    pub fn between(self, since: Timestamp, until: Timestamp) -> Self {
        Self { since, until, ..self }
    }

    /// The subjects in which it could hide a violation.
    pub fn blinds(&self) -> Subjects {
        match &self.cause {
            Cause::Gap { reset, .. } => self.carried | *reset,
            Cause::UnreadTail { .. } => self.carried,
            // Work that the tap reads late seems not to have waited, so a stall would be missed.
            Cause::ReadLate { .. } => self.carried & FindingKind::Stall.into(),
            Cause::Unpublished { .. } => self.carried | FindingKind::LostEvent,
            Cause::Unreadable { kept, .. } | Cause::Opaque { kept, .. } => self.carried - *kept,
            Cause::Evicted(subjects) | Cause::Stripped(subjects) => *subjects,
            Cause::Assumed { endings_are_named, .. }
            | Cause::UnknownInput { endings_are_named, .. } => {
                DELIVERIES - Subjects::from(Subject::Conversations).only_if(*endings_are_named)
            }
            Cause::UnseenStart { .. } => DELIVERIES,
            // They can only make work look lost. They cannot hide a loss.
            Cause::UntracedDeadLetters => Subjects::NONE,
            Cause::Relinked => {
                DELIVERIES | FindingKind::Stall | FindingKind::Loop | FindingKind::DuplicateEffect
            }
            Cause::InFlight(subject) | Cause::MissingRole(subject) | Cause::Untouched(subject) => {
                (*subject).into()
            }
            Cause::Undecided(kind) | Cause::Muted(kind) => (*kind).into(),
            Cause::FreshEffects | Cause::UnjudgedRepeats | Cause::UnsettledCalls => {
                FindingKind::DuplicateEffect.into()
            }
            Cause::PossibleFilter => FindingKind::LostEvent.into(),
            Cause::UnsettledCycle => FindingKind::Loop.into(),
            Cause::Uncounted { .. } => Subjects::SPEND,
            Cause::Unpriced { .. } => Subject::Cost.into(),
            Cause::UnknownEnding { .. } | Cause::UnknownStep => Subject::Conversations.into(),
            Cause::UnseenHarm { .. } | Cause::UnknownAgent { .. } | Cause::NoBaseline => {
                Subjects::ALL
            }
        }
    }

    /// Which messages this blind spot may have hidden, causing a false violation of `subject`.
    pub fn hides(&self, subject: Subject) -> Hides {
        let (hides, subjects) = match &self.cause {
            Cause::Gap { .. }
            | Cause::UnreadTail { .. }
            | Cause::Unpublished { .. }
            | Cause::Evicted(_)
            | Cause::Relinked
            | Cause::UnknownEnding { .. } => (Hides::ItsTime, self.blinds()),
            Cause::ReadLate { .. } => (Hides::ItsTime, self.carried),
            Cause::UntracedDeadLetters => (Hides::ItsCount, FindingKind::LostEvent.into()),
            Cause::Unreadable { .. } | Cause::Opaque { .. } => (Hides::ItsCount, self.blinds()),
            Cause::Assumed { .. }
            | Cause::UnknownInput { .. }
            | Cause::UnseenStart { .. }
            | Cause::InFlight(_)
            | Cause::Undecided(_)
            | Cause::Stripped(_)
            | Cause::FreshEffects
            | Cause::UnjudgedRepeats
            | Cause::UnsettledCalls
            | Cause::PossibleFilter
            | Cause::UnsettledCycle
            | Cause::UnknownStep
            | Cause::Uncounted { .. }
            | Cause::Unpriced { .. }
            | Cause::MissingRole(_)
            | Cause::Untouched(_)
            | Cause::UnseenHarm { .. }
            | Cause::Muted(_)
            | Cause::UnknownAgent { .. }
            | Cause::NoBaseline => (Hides::Nothing, Subjects::NONE),
        };
        if (subjects & Subjects::ABSENCES).contains(subject) { hides } else { Hides::Nothing }
    }

    /// Whether some events went unexamined or unjudged. If false, the events were examined but do
    /// not hold enough information.
    pub fn is_loss_of_data(&self) -> bool {
        match self.cause {
            Cause::Gap { .. }
            | Cause::UnreadTail { .. }
            | Cause::ReadLate { .. }
            | Cause::Unpublished { .. }
            | Cause::Unreadable { .. }
            | Cause::Evicted(_)
            | Cause::Relinked
            | Cause::Stripped(_)
            | Cause::FreshEffects
            | Cause::UnjudgedRepeats
            | Cause::UnsettledCalls
            | Cause::UnsettledCycle
            | Cause::InFlight(_)
            | Cause::Undecided(_)
            | Cause::UnknownAgent { .. } => true,
            Cause::Opaque { .. }
            | Cause::UntracedDeadLetters
            | Cause::Assumed { .. }
            | Cause::UnknownInput { .. }
            | Cause::UnseenStart { .. }
            | Cause::Uncounted { .. }
            | Cause::Unpriced { .. }
            | Cause::MissingRole(_)
            | Cause::Untouched(_)
            | Cause::UnseenHarm { .. }
            | Cause::Muted(_)
            | Cause::NoBaseline
            | Cause::PossibleFilter
            | Cause::UnknownStep
            | Cause::UnknownEnding { .. } => false,
        }
    }
}

impl BlindSpot {
    fn lack_of(&self, subject: Subject, on: &str) -> String {
        if self.topic.is_none() {
            return subject.needs().to_owned();
        }
        let events = counted(self.count, "event");
        format!("{events}{on} seem to be turns, but name no conversation; {}", subject.needs())
    }
}

/// Describes the problem, and then how to fix it.
impl fmt::Display for BlindSpot {
    #[expect(clippy::too_many_lines, reason = "it has one sentence for each cause")]
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topic = self.topic.as_ref().filter(|topic| !topic.is_empty());
        let on = topic.map_or(String::new(), |topic| format!(" on {}", shorten(topic, 80)));
        let count = |noun| counted(self.count, noun);
        let or_leave_out = match topic {
            Some(_) => {
                "; if this check does not need that topic, leave it out of `topics` or `--topic`"
            }
            None => "",
        };
        let or_name_endings = "or set `completed_by` and expect `completed`";
        f.write_str(&match &self.cause {
            Cause::Gap { reason, .. } => format!(
                "the tap had {}{on} ({reason}); run it again, with a longer retention if that was the cause{or_leave_out}",
                count("gap")
            ),
            Cause::UnreadTail { reason } => format!(
                "messages{on} were still unread at the end ({reason}); run it again once they can be read, or with a longer `cooldown` or `--duration`{or_leave_out}"
            ),
            Cause::ReadLate { reason } => format!(
                "messages{on} were read late ({reason}), so their order and their waits are unknown; run it again{or_leave_out}"
            ),
            Cause::Unpublished { agent } => format!(
                "the interceptor of {agent} could not publish {} of its events; run it again with less traffic, or give it a bus of its own with `--control-bus`",
                grouped(self.count)
            ),
            Cause::Unreadable { place, reason, .. } => format!(
                "{}{on} could not be read (the first at {place}: {reason}); remove that cause, or if a fault broke them, give it `on = \"consume\"`{or_leave_out}",
                count("message")
            ),
            Cause::Opaque { reason, .. } => format!(
                "no message{on} can be read ({reason}), and the work passes through it; say where the field is with `--map TOPIC:ROLE=PATH`{or_leave_out}"
            ),
            Cause::Evicted(_) => "what it needed may have been evicted to stay within memory; raise `--memory`".into(),
            Cause::Relinked => "the value that first seemed to tie a conversation together was the wrong one, so earlier conversations were not judged; name the right one with `--map conversation=PATH`".into(),
            Cause::UntracedDeadLetters => format!(
                "{} named no conversation, so the missing work may be there; keep the failed message's key and headers on its dead letter, or say where it names its conversation with `--map TOPIC:conversation=PATH`",
                count("dead letter")
            ),
            Cause::Assumed { recipient, .. } => format!(
                "a fault put {}{on} at risk, and nothing shows that {} handled them; set `completed_by` and expect `completed`, turn on `send_receipts` in its middleware, or use a [[probe]]",
                count("message"),
                recipient.as_deref().unwrap_or("their recipient")
            ),
            Cause::UnknownInput { agent, .. } => format!(
                "no event is addressed to {agent}, so work that it loses would not show; use `--map to=PATH`, {or_name_endings}"
            ),
            Cause::UnseenStart { agent } => format!(
                "{agent} starts conversations, so one that it never started would not show; give its messages an `id` and its calls a `conversation`, or count them with a [[probe]]"
            ),
            Cause::InFlight(subject) => {
                let noun = match subject {
                    Subject::Conversations => "conversation",
                    Subject::Calls => "call",
                    _ => "event",
                };
                format!("{} still in flight; lengthen `cooldown`", count(noun))
            }
            Cause::Undecided(kind) => format!(
                "{} looked overdue at the end, before the timeout had run out; watch for longer, or lower `timeout` in [detect.{kind}]",
                count("wait")
            ),
            Cause::Stripped(_) => format!(
                "a fault removed the field that it reads from {}{on}; use `on = \"consume\"`, or another `field`",
                count("message")
            ),
            Cause::FreshEffects => format!(
                "{} repeated a step{on} that the others did once, with a new `effect` each time; use `--map TOPIC:effect=PATH` to name a field that stays the same, such as the order's number",
                count("conversation")
            ),
            Cause::UnjudgedRepeats => format!(
                "{} had a step{on} more than once, and nothing shows whether an effect was repeated; list the steps that have one under `once` in [detect.workflow], or use `--map TOPIC:effect=PATH` to name a field that stays the same",
                count("conversation")
            ),
            Cause::UnsettledCalls => format!(
                "{} of a tool with effects may have been a repeat, but had no result, was worded differently, or could not be tied to one conversation; let the agent finish, name its conversations to every interceptor, or check the effect with a [[probe]]",
                count("call")
            ),
            Cause::PossibleFilter => format!(
                "{} ended{on} though others went on, which may be a filter or a steady loss; add the step to `endings` in [detect.workflow], or give its route if none may end there",
                count("conversation")
            ),
            Cause::UnsettledCycle => format!(
                "{} went round more often than any healthy one until the fault ended, and might have gone on; lengthen `for`, or set `max_rounds` in [detect.workflow]",
                count("conversation")
            ),
            Cause::UnknownStep => format!(
                "{} stopped{on}, and too few healthy ones show whether that is an ending; lengthen `warmup`, or set `completed_by`, or `endings` in [detect.workflow]",
                count("conversation")
            ),
            Cause::Uncounted { agent } => format!(
                "{} of {agent} gave no token counts; for a stream, set `stream_options.include_usage` in the request",
                count("model call")
            ),
            Cause::Unpriced { model } => format!(
                "{} had no price; add \"{}\" to [prices], or load a newer list with --prices",
                count("token"),
                if model.is_empty() { "*".into() } else { shorten(model, 60) }
            ),
            Cause::MissingRole(subject) => self.lack_of(*subject, &on),
            Cause::Untouched(subject) => format!(
                "it examined {}, but none that a fault touched. Aim the fault at their `agent` or `topic`, or else see what the touched conversations lack: {}",
                grouped(self.count),
                subject.needs()
            ),
            Cause::UnseenHarm { fault, first } => {
                let harms: Vec<_> = fault.harms().iter().map(|kind| kind.name()).collect();
                format!("the harm of `{fault}` would show as {}, and {first}", harms.join(" or "))
            }
            Cause::Muted(kind) => {
                format!("these agents are muted; take them out of `mute` in [detect] or [detect.{kind}]")
            }
            Cause::UnknownAgent { glob, suggestion } => {
                format!("no agent matches `{glob}`; {suggestion}")
            }
            Cause::NoBaseline => {
                "the warm-up had nothing to compare with; lengthen `warmup`".to_owned()
            }
            Cause::UnknownEnding { endings_are_named: true } => {
                "no event ever matched `completed_by`; give it the `type`, `state` or topic of a last event".to_owned()
            }
            Cause::UnknownEnding { endings_are_named: false } => {
                "these events name no recipients, and too few healthy conversations show how one ends; lengthen `warmup`, or set `completed_by`".to_owned()
            }
        })
    }
}
