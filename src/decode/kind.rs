//! Works out the kind of an event from its type name, which each framework words differently.

use crate::model::text::words_of;
use crate::model::{EventKind, Memo};

/// A type name that ends in one of these words is that of a chunk of a stream.
const CHUNK_WORDS: [&str; 5] = ["chunk", "delta", "partial", "stream", "token"];

/// The kind of event, and whether it is a chunk of a stream.
pub fn read(type_name: &str) -> (EventKind, bool) {
    thread_local!(static KNOWN: Memo<(EventKind, bool)> = const { Memo::new() });
    let kind = match type_name {
        "message" => EventKind::Message,
        "tool_call" => EventKind::ToolCall,
        "tool_result" => EventKind::ToolResult,
        "llm_call" => EventKind::LlmCall,
        "llm_result" => EventKind::LlmResult,
        other => {
            let read = || (from_words(other), names_chunk(other));
            return KNOWN.with(|known| known.get(other.as_bytes(), read));
        }
    };
    (kind, false)
}

fn names_chunk(type_name: &str) -> bool {
    let spaced = spaced(type_name);
    let mut words = spaced.rsplit(' ');
    words.find(|word| !is_filler(word)).is_some_and(|word| CHUNK_WORDS.contains(&word))
}

/// Whether the word says nothing about the kind, as with `event` or a version such as `v2`.
fn is_filler(word: &str) -> bool {
    matches!(word, "" | "event" | "message" | "msg" | "item")
        || word.trim_start_matches('v').bytes().all(|byte| byte.is_ascii_digit())
}

/// Reads the words from last to first, since a prefix such as `com.example.` means nothing. If an
/// unknown word follows the subject (`tool`, `model` and so on), as in `model_review_request`, the
/// event is a plain message.
fn from_words(type_name: &str) -> EventKind {
    use EventKind as Kind;
    let spaced = spaced(type_name);
    let mut words = spaced.rsplit(' ').filter(|word| !is_filler(word)).peekable();
    // The last verb decides: `tool_call_result` is a result.
    let mut outcome = None;
    while let Some(word) = words.next() {
        let (call, result) = match word {
            "dlq" | "deadletter" | "deadlettered" => return Kind::DeadLetter,
            "letter" | "lettered" if words.peek() == Some(&"dead") => return Kind::DeadLetter,
            "error" | "exception" if outcome.is_none() => return Kind::Error,
            "completion" if words.peek() == Some(&"chat") => {
                outcome.get_or_insert(Outcome::Result);
                (Kind::LlmCall, Kind::LlmResult)
            }
            "tool" | "function" => (Kind::ToolCall, Kind::ToolResult),
            "llm" | "model" | "inference" => (Kind::LlmCall, Kind::LlmResult),
            word => {
                let Some(said) = Outcome::of(word) else { break };
                outcome.get_or_insert(said);
                continue;
            }
        };
        return match outcome {
            Some(Outcome::Call) => call,
            Some(Outcome::Result) => result,
            Some(Outcome::Failure) => Kind::Error,
            None => Kind::Message,
        };
    }
    match spaced.as_str() {
        "toolcall" | "tooluse" | "functioncall" => Kind::ToolCall,
        "toolresult" => Kind::ToolResult,
        "llmcall" => Kind::LlmCall,
        "llmresult" => Kind::LlmResult,
        _ => Kind::Message,
    }
}

#[derive(Clone, Copy)]
enum Outcome {
    Call,
    Result,
    Failure,
}

impl Outcome {
    fn of(word: &str) -> Option<Self> {
        match word {
            "call" | "calls" | "called" | "request" | "requested" | "use" | "start" | "started"
            | "invoke" | "invoked" | "invocation" => Some(Self::Call),
            "result" | "results" | "response" | "output" | "return" | "end" | "ended"
            | "completed" | "finished" | "execution" | "executed" => Some(Self::Result),
            "failed" | "failure" => Some(Self::Failure),
            _ => None,
        }
    }
}

/// `LLMCallEvent` and `llm.call.event` both become `llm call event`.
fn spaced(name: &str) -> String {
    words_of(name).collect::<Vec<_>>().join(" ").to_ascii_lowercase()
}
