//! What faultdeck must know of a model API.

use std::time::Duration;

use serde_json::Value;
use serde_json::value::RawValue;

use super::framing::Framing;
use super::object::Object;
use super::turn::{Item, Part, ToolCall};
use crate::model::{Text, Usage};

/// The parts of a request to a model. The history is left unparsed, because it can be long.
#[derive(Default)]
pub struct Prompt<'a> {
    /// A list of items, oldest first. A request without a history is not a model call.
    pub history: Option<&'a RawValue>,
    /// The system prompt, if the API keeps it outside the history.
    pub system: Option<String>,
    /// The id of the response that the request continues, if the provider stores the history.
    pub follows: Option<String>,
    /// The conversation that the request adds to, if the provider stores the history.
    pub conversation: Option<Value>,
}

/// A failure to report, with the HTTP status that most APIs would give it.
#[derive(Clone, Copy)]
pub struct Trouble<'a> {
    pub status: u16,
    pub message: &'a str,
    pub retry_after: Option<Duration>,
}

/// A failure as one API reports it.
pub struct ErrorReply {
    pub status: u16,
    pub body: Value,
    /// The name and value of a header by which its SDKs choose the exception.
    pub header: Option<(&'static str, &'static str)>,
}

/// Why an answer stops before the model has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It has reached the limit on output tokens.
    Length,
    /// The request is declined, and nothing of the answer comes.
    Refusal,
    /// A content filter ends it part of the way through.
    Filter,
}

impl Stop {
    /// What a model says in place of an answer, in the APIs where it says anything.
    pub const REFUSAL: &str = "I'm sorry, but I can't help with that.";
}

/// The request and reply formats of one model API. The methods that read a reply find nothing when
/// they are given a reply from another API.
pub trait Dialect: Sync {
    /// A name that is unique among dialects, which are compared by it.
    fn name(&self) -> &'static str;

    /// Whether a request to `path`, which has no final slash, asks a model for its next turn.
    fn serves(&self, path: &str, body: &Object<'_>) -> bool;

    /// The model that a request asks for.
    fn asked_model(&self, _path: &str, body: &Object<'_>) -> Option<String> {
        body.get("model")
    }

    fn prompt<'a>(&self, body: &Object<'a>) -> Prompt<'a>;

    /// The names of the tools that a request offers. Their schemas are skipped, not parsed.
    fn tools(&self, body: &Object<'_>) -> Vec<Text>;

    /// Reads one item of a history.
    fn item(&self, item: &Value) -> Item;

    /// Whether tool results are matched to calls by tool name and order within a turn, and not by
    /// id. If so, calls and results are given ids made from that name and order.
    fn pairs_by_order(&self) -> bool {
        false
    }

    /// Returns the JSON text `item` with the content of its tool result number `index` replaced.
    fn with_result(&self, item: &str, index: usize, content: &str, failed: bool) -> Option<String>;

    /// Whether `reply` has this API's shape.
    fn wrote(&self, reply: &Value) -> bool;

    /// Adds the texts and the tool calls of `reply` to `parts`.
    fn add_parts<'a>(&self, reply: &'a Value, parts: &mut Vec<Part<'a>>);

    /// The names of a reply's members that hold the model and the usage.
    fn accounting(&self) -> [&'static str; 2] {
        ["model", "usage"]
    }

    /// Reads a reply's usage member. In the result, input tokens include cached tokens, and output
    /// tokens include reasoning.
    fn usage(&self, usage: &Value) -> Option<Usage>;

    fn error(&self, trouble: Trouble<'_>) -> ErrorReply;

    /// The framing of a response that is streamed in a format other than server-sent events.
    fn other_framing(&self, _content_type: &str) -> Option<Framing> {
        None
    }

    /// The event that reports `trouble` in a stream that has already begun.
    fn error_event(&self, trouble: Trouble<'_>) -> Vec<u8>;

    /// Merges one stream event into `reply`. Returns whether it was the stream's last event.
    fn absorb(&self, reply: &mut Value, event: Value) -> bool;

    /// Whether `reply` is complete even though no event has marked the end of its stream.
    fn is_whole(&self, _reply: &Value) -> bool {
        false
    }

    /// The events in which a model would have streamed `reply`.
    fn stream(&self, reply: &Value) -> Option<Vec<Vec<u8>>>;

    /// Changes `reply` so that it requests `call`, in a form that the provider accepts when the
    /// agent sends it back with the result. The id in `call` only shows the provider's id format,
    /// and may be empty. `nonce` seeds the new id.
    fn put_call(&self, reply: &mut Value, call: &ToolCall, nonce: u64) -> Option<()>;

    /// Makes `reply` a valid answer that has stopped early for this reason.
    fn stop_early(&self, reply: &mut Value, stop: Stop) -> Option<()>;

    /// Some APIs never return a call with malformed arguments. If a fault has put one in `reply`,
    /// this returns what the API would send instead. `None` if `reply` needs no change.
    fn without_malformed_calls(&self, _reply: &[u8]) -> Option<Value> {
        None
    }

    // The remaining methods are only for providers that store their replies.

    /// The id by which a later request can continue `reply`.
    fn response_id<'a>(&self, _reply: &'a Value) -> Option<&'a str> {
        None
    }

    /// If a request to `path` fetches a stored reply, the id of that reply.
    fn fetched_reply<'a>(&self, _path: &'a str) -> Option<&'a str> {
        None
    }

    /// The id of `reply`, if the model is still writing it in the background. Its usage is then
    /// reported when it is fetched.
    fn unfinished_in_background<'a>(&self, _reply: &'a Value) -> Option<&'a str> {
        None
    }

    /// When a fault changes a reply, the provider has stored `real` but the agent has seen `told`.
    /// Returns the id by which the next request will refer to the reply, and the items to add to
    /// that request so that the provider accepts it.
    fn amendment(&self, _real: &[u8], _told: &[u8]) -> Option<(String, Vec<Value>)> {
        None
    }

    /// Adds to `request` those `items` from [`Self::amendment`] that it needs.
    fn amend(&self, _request: &str, _items: Vec<Value>) -> Option<String> {
        None
    }
}
