//! The kinds of fault, with the points where each applies and the settings that it takes. The
//! command line, the console's form and the interceptors all read this one table.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::FindingKind;
use super::text::suggest;

/// Where an interceptor meets traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Point {
    Publish,
    Consume,
    Llm,
    Tool,
}

impl Point {
    pub const ALL: [Self; 4] = [Self::Publish, Self::Consume, Self::Llm, Self::Tool];

    pub fn name(self) -> &'static str {
        match self {
            Self::Publish => "publish",
            Self::Consume => "consume",
            Self::Llm => "llm",
            Self::Tool => "tool",
        }
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Point {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|point| point.name().eq_ignore_ascii_case(given)).ok_or_else(
            || format!("unknown point `{given}`; {}", suggest(given, Self::ALL.map(Self::name))),
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FaultKind {
    Latency,
    Drift,
    Set,
    Malformed,
    Drop,
    Duplicate,
    Reorder,
    Error,
    TokenBloat,
    LostAck,
    Crash,
    RateLimit,
    Hang,
    Truncate,
    SlowStream,
    BadToolCall,
    RepeatToolCall,
    StopEarly,
}

/// A flag of `arm` that belongs to some kinds of fault only.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub name: &'static str,
    pub help: &'static str,
    /// The only values allowed; empty if it takes free text.
    pub choices: &'static [&'static str],
}

const fn setting(name: &'static str, help: &'static str) -> Setting {
    Setting { name, help, choices: &[] }
}

const fn choice(
    name: &'static str,
    help: &'static str,
    choices: &'static [&'static str],
) -> Setting {
    Setting { name, help, choices }
}

struct Description {
    name: &'static str,
    summary: &'static str,
    points: &'static [Point],
    settings: &'static [Setting],
}

const MESSAGES: &[Point] = &[Point::Publish, Point::Consume];
const CALLS: &[Point] = &[Point::Llm, Point::Tool];

const LATENCY: Description = Description {
    name: "latency",
    summary: "slow a message or a call down",
    points: &Point::ALL,
    settings: &[
        setting("delay", "time added; 500ms unless a factor is given"),
        setting("jitter", "the delay varies by up to this much either way"),
        setting("factor", "take this many times the real duration"),
    ],
};
const DRIFT: Description = Description {
    name: "drift",
    summary: "keep the JSON valid, but change one field's meaning",
    points: &Point::ALL,
    settings: &[
        setting("field", "a dotted path; by default a random field of the payload"),
        choice(
            "mode",
            "how it changes; by default one that suits the value",
            &["string", "label", "corrupt", "delete", "rename", "null", "scale"],
        ),
    ],
};
const SET: Description = Description {
    name: "set",
    summary: "overwrite one field",
    points: &Point::ALL,
    settings: &[
        setting("field", "a dotted path, such as payload.verdict"),
        setting("value", "JSON, such as \"rejected\" with its quotes"),
    ],
};
const MALFORMED: Description = Description {
    name: "malformed",
    summary: "make the body something other than plain JSON",
    points: &Point::ALL,
    settings: &[choice("mode", "by default a random one", &["broken", "fence", "prose", "empty"])],
};
const DROP: Description =
    Description { name: "drop", summary: "lose a message", points: MESSAGES, settings: &[] };
const DUPLICATE: Description = Description {
    name: "duplicate",
    summary: "deliver a message more than once",
    points: MESSAGES,
    settings: &[setting("copies", "extra copies; 1 by default")],
};
const REORDER: Description = Description {
    name: "reorder",
    summary: "hold a message back while later ones pass",
    points: MESSAGES,
    settings: &[setting("window", "how many overtake it; 3 by default")],
};
const ERROR: Description = Description {
    name: "error",
    summary: "fail a publish or a call before it happens",
    points: &[Point::Publish, Point::Llm, Point::Tool],
    settings: &[choice("status", "500 by default", &["429", "500", "503", "529", "context"])],
};
const TOKEN_BLOAT: Description = Description {
    name: "token-bloat",
    summary: "inflate a response and the usage that it reports",
    points: CALLS,
    settings: &[setting("factor", "how many times larger; 10 by default")],
};
const LOST_ACK: Description = Description {
    name: "lost-ack",
    summary: "let it happen, but tell the caller that it failed",
    points: &[Point::Publish, Point::Tool],
    settings: &[],
};
const CRASH: Description = Description {
    name: "crash",
    summary: "kill the agent after its side effect and before its commit",
    points: &[Point::Consume],
    settings: &[choice(
        "mode",
        "redeliver by default; disconnect only cuts the connections to `proxy kafka`",
        &["redeliver", "disconnect"],
    )],
};
const RATE_LIMIT: Description = Description {
    name: "rate-limit",
    summary: "answer 429 once the callers' shared tokens are spent",
    points: &[Point::Llm],
    settings: &[setting("tokens-per-minute", "the budget; 10000 by default")],
};
const HANG: Description =
    Description { name: "hang", summary: "give no answer", points: CALLS, settings: &[] };
const TRUNCATE: Description = Description {
    name: "truncate",
    summary: "stop a response halfway",
    points: CALLS,
    settings: &[choice("mode", "how it ends; cut by default", &["cut", "silent", "error"])],
};
const SLOW_STREAM: Description = Description {
    name: "slow-stream",
    summary: "drip a response piece by piece",
    points: CALLS,
    settings: &[setting("delay", "time between pieces; 200ms by default")],
};
const BAD_TOOL_CALL: Description = Description {
    name: "bad-tool-call",
    summary: "make the model invent a tool, or get its arguments wrong",
    points: &[Point::Llm],
    settings: &[choice("mode", "by default a random one", &["name", "arguments"])],
};
const REPEAT_TOOL_CALL: Description = Description {
    name: "repeat-tool-call",
    summary: "make the model ask for its last tool call again",
    points: &[Point::Llm],
    settings: &[],
};
const STOP_EARLY: Description = Description {
    name: "stop-early",
    summary: "make the model stop at its length limit, refuse, or be filtered",
    points: &[Point::Llm],
    settings: &[choice(
        "mode",
        "why it stops; length by default",
        &["length", "refusal", "filter"],
    )],
};

impl FaultKind {
    pub const ALL: [Self; 18] = [
        Self::Latency,
        Self::Drift,
        Self::Set,
        Self::Malformed,
        Self::Drop,
        Self::Duplicate,
        Self::Reorder,
        Self::Error,
        Self::TokenBloat,
        Self::LostAck,
        Self::Crash,
        Self::RateLimit,
        Self::Hang,
        Self::Truncate,
        Self::SlowStream,
        Self::BadToolCall,
        Self::RepeatToolCall,
        Self::StopEarly,
    ];

    fn description(self) -> &'static Description {
        match self {
            Self::Latency => &LATENCY,
            Self::Drift => &DRIFT,
            Self::Set => &SET,
            Self::Malformed => &MALFORMED,
            Self::Drop => &DROP,
            Self::Duplicate => &DUPLICATE,
            Self::Reorder => &REORDER,
            Self::Error => &ERROR,
            Self::TokenBloat => &TOKEN_BLOAT,
            Self::LostAck => &LOST_ACK,
            Self::Crash => &CRASH,
            Self::RateLimit => &RATE_LIMIT,
            Self::Hang => &HANG,
            Self::Truncate => &TRUNCATE,
            Self::SlowStream => &SLOW_STREAM,
            Self::BadToolCall => &BAD_TOOL_CALL,
            Self::RepeatToolCall => &REPEAT_TOOL_CALL,
            Self::StopEarly => &STOP_EARLY,
        }
    }

    pub fn name(self) -> &'static str {
        self.description().name
    }

    pub fn summary(self) -> &'static str {
        self.description().summary
    }

    pub fn points(self) -> &'static [Point] {
        self.description().points
    }

    pub fn settings(self) -> &'static [Setting] {
        self.description().settings
    }

    /// The findings that would show this fault's harm. A run with no expectations can pass only if
    /// it was able to detect at least one of them.
    pub fn harms(self) -> &'static [FindingKind] {
        use FindingKind::{DuplicateEffect, Loop, LostEvent, RateLimitCascade, Stall, TokenSpike};
        match self {
            Self::Duplicate | Self::LostAck | Self::Crash => &[DuplicateEffect],
            Self::Drop
            | Self::Drift
            | Self::Set
            | Self::Malformed
            | Self::Reorder
            | Self::Error
            | Self::Truncate
            | Self::StopEarly
            | Self::BadToolCall => &[LostEvent],
            Self::Latency | Self::SlowStream => &[Stall, LostEvent, RateLimitCascade],
            Self::Hang => &[Stall, LostEvent],
            Self::RateLimit => &[RateLimitCascade, LostEvent],
            Self::TokenBloat => &[TokenSpike],
            Self::RepeatToolCall => &[Loop, DuplicateEffect],
        }
    }

    /// Whether an agent that handles this fault badly could lose its current work.
    pub fn can_lose_work(self) -> bool {
        !matches!(self, Self::Duplicate | Self::TokenBloat)
    }

    /// Whether it alters the body of a message.
    pub fn changes_content(self) -> bool {
        matches!(self, Self::Drift | Self::Set | Self::Malformed)
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for FaultKind {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let name = given.to_lowercase().replace('_', "-");
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(|| {
            format!("unknown fault kind `{given}`; {}", suggest(given, Self::ALL.map(Self::name)))
        })
    }
}
