//! The kinds of finding. Each has one descriptor with its name, its advice and its possible causes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{FaultKind, text};

struct Descriptor {
    name: &'static str,
    /// Shown if no event could be examined: what the detector needs, and how to supply it.
    needs: &'static str,
    /// The usual fix.
    remedy: &'static str,
    /// Whether a fault of the given kind can cause this finding.
    is_caused_by: fn(FaultKind) -> bool,
}

macro_rules! kinds {
    ($($kind:ident $descriptor:tt)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum FindingKind {
            $($kind,)*
        }

        impl FindingKind {
            pub const ALL: [Self; [$(Self::$kind),*].len()] = [$(Self::$kind),*];

            fn descriptor(self) -> Descriptor {
                match self {
                    $(Self::$kind => Descriptor $descriptor,)*
                }
            }
        }
    };
}

kinds! {
    Loop {
        name: "loop",
        needs: "it needs conversations of several turns that have a `payload`; link the events with `--map conversation=PATH`, or send the calls through an interceptor",
        remedy: "Cap the rounds, and hand the work to a person or a dead-letter queue when a round brings nothing new.",
        is_caused_by: can_send_in_circles,
    }
    DuplicateKey {
        name: "duplicate_key",
        needs: "it needs an `idempotency_key` or an `id`; name the field with `--map id=PATH`",
        remedy: "Make consumers idempotent: remember each key, and skip one that was already handled.",
        is_caused_by: can_repeat_work,
    }
    DuplicateEffect {
        name: "duplicate_effect",
        needs: "it needs an `effect`, or calls and results of a tool that `--effect TOOL` names. For messages, on the topic that reports the work, name a field that stays the same when it is repeated, such as the order's number, with `--map TOPIC:effect=PATH`. In a pipeline with a topic for each stage, a longer `warmup` or watch may be enough",
        remedy: "Claim the idempotency key before the side effect, and pass the key on to the provider.",
        is_caused_by: can_repeat_work,
    }
    TokenSpike {
        name: "token_spike",
        needs: "it needs token counts in `usage`, and enough calls to learn a baseline; watch for longer, or set `budget_per_call` in [detect.token_spike]",
        remedy: "Cap tokens per call and per conversation, and trim tool output before it enters a prompt.",
        is_caused_by: can_raise_spend,
    }
    RateLimitCascade {
        name: "rate_limit_cascade",
        needs: "it needs events for calls and their errors; send the calls through an interceptor, or name the field with `--map type=PATH`",
        remedy: "Give retries a budget and backoff with jitter, and give each agent its own share of the limit.",
        is_caused_by: can_raise_spend,
    }
    SchemaDrift {
        name: "schema_drift",
        needs: "it needs enough events with a JSON `payload` to learn their shape; watch for longer, or set `schemas` or `min_events` in [detect.schema_drift]",
        remedy: "Validate against a schema before publishing, and send what fails to a dead-letter queue.",
        is_caused_by: can_change_shape,
    }
    OutOfOrder {
        name: "out_of_order",
        needs: "it needs a `seq` with a `conversation`, or a `parent_id` within one partition; name the field with `--map seq=PATH`",
        remedy: "Key messages by conversation, use an idempotent producer, and check `seq` in the consumer.",
        is_caused_by: can_change_order,
    }
    LostEvent {
        name: "lost_event",
        needs: "it needs timed events whose recipients are seen to answer them; name the fields with `--map to=PATH` and `--map conversation=PATH`, or expect `completed` with `completed_by`. In a pipeline with a topic for each stage, a longer `warmup` or watch may be enough",
        remedy: "Publish through a transactional outbox, and commit offsets only after the work is done.",
        is_caused_by: FaultKind::can_lose_work,
    }
    Stall {
        name: "stall",
        needs: "it needs timed events whose recipients are seen to answer them, or an interceptor's calls; name the fields with `--map to=PATH` and `--map conversation=PATH`",
        remedy: "Put a timeout on every model and tool call, and restart a consumer that stops making progress.",
        is_caused_by: FaultKind::can_lose_work,
    }
    DeadLetter {
        name: "dead_letter",
        needs: "it needs traffic; check `--topic`, or under `wrap` that the command takes its base URL from the environment",
        remedy: "Read the dead letters' errors, fix the cause, then send them again.",
        is_caused_by: FaultKind::can_lose_work,
    }
    SagaIncomplete {
        name: "saga_incomplete",
        needs: "it needs a `conversation`, times, and an `effect` that can be undone; use `--map effect=PATH`, and set `compensations` in [detect.saga_incomplete]",
        remedy: "Store the saga's state, and compensate every finished step when a later one fails.",
        is_caused_by: FaultKind::can_lose_work,
    }
    Crash {
        name: "crash",
        needs: "it needs a command that ends by itself; use `faultdeck run FILE -- COMMAND`, or run it under `faultdeck wrap`",
        remedy: "Read the command's last output. Retry a call that fails, tell the model of a tool call that cannot be run, and fall back when that does not help.",
        // No guess is needed: the command's exit message lists the faults that hit it.
        is_caused_by: |_| false,
    }
}

fn provokes_retries(fault: FaultKind) -> bool {
    use FaultKind::{Error, Hang, Latency, LostAck, RateLimit, SlowStream, Truncate};
    matches!(fault, Latency | Error | LostAck | RateLimit | Hang | Truncate | SlowStream)
}

fn can_send_in_circles(fault: FaultKind) -> bool {
    let only_slows = matches!(fault, FaultKind::Latency | FaultKind::SlowStream);
    let misleads =
        matches!(fault, FaultKind::BadToolCall | FaultKind::RepeatToolCall | FaultKind::StopEarly);
    fault.changes_content() || misleads || (provokes_retries(fault) && !only_slows)
}

fn can_repeat_work(fault: FaultKind) -> bool {
    provokes_retries(fault)
        || matches!(fault, FaultKind::Duplicate | FaultKind::Crash | FaultKind::RepeatToolCall)
}

/// A fault that raises spend, for example by causing a loop, can also exhaust a rate limit.
fn can_raise_spend(fault: FaultKind) -> bool {
    !matches!(fault, FaultKind::Drop | FaultKind::Reorder)
}

fn can_change_shape(fault: FaultKind) -> bool {
    fault.changes_content()
        || matches!(fault, FaultKind::BadToolCall | FaultKind::Truncate | FaultKind::StopEarly)
}

fn can_change_order(fault: FaultKind) -> bool {
    matches!(fault, FaultKind::Reorder | FaultKind::Latency)
}

impl FindingKind {
    pub fn name(self) -> &'static str {
        self.descriptor().name
    }

    pub fn needs(self) -> &'static str {
        self.descriptor().needs
    }

    pub fn remedy(self) -> &'static str {
        self.descriptor().remedy
    }

    pub fn is_caused_by(self, fault: FaultKind) -> bool {
        (self.descriptor().is_caused_by)(fault)
    }
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for FindingKind {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let name = given.to_lowercase().replace('-', "_");
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(|| {
            format!(
                "unknown finding `{given}`; {}",
                text::suggest(given, Self::ALL.map(Self::name))
            )
        })
    }
}
