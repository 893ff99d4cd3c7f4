//! Classifies an answer as a refusal, as work in progress, or as done.
//!
//! A batch of numbered items and a retry with a counter differ only in this. The tone is computed
//! only for a round that is otherwise fruitless.

use std::sync::LazyLock;

use foldhash::HashMap;

/// Only this many bytes are read, because an answer gives its status near the start.
const REACH: usize = 600;

/// If an answer shows several tones, the later variant wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Tone {
    Neutral,
    Done,
    Refusing,
    Working,
}

const DONE: &str = "ok okay done success successful successfully complete ready yes sent paid valid \
    thanks";
/// Words are split at apostrophes, so `t` is the end of "can't", "didn't" and the like.
const REFUSING: &str = "not cannot t unable error exception traceback fail fails failed failing \
    failure reject rejected refused denied declined blocked locked forbidden unauthorized invalid \
    incorrect wrong missing unclear insufficient incomplete unavailable busy timeout timed exceeded \
    sorry again retry redo revise rework resubmit needs";
const WORKING: &str = "running pending queued waiting working processing processed progress building \
    starting provisioning deploying";

static TONES: LazyLock<HashMap<&str, Tone>> = LazyLock::new(|| {
    let lists = [(DONE, Tone::Done), (REFUSING, Tone::Refusing), (WORKING, Tone::Working)];
    lists.iter().flat_map(|&(list, tone)| list.split(' ').map(move |word| (word, tone))).collect()
});

impl Tone {
    pub fn of(payload: &str) -> Self {
        let head = payload[..payload.floor_char_boundary(REACH)].to_ascii_lowercase();
        let head = head.replace("\\n", " ").replace('\\', "");
        let (mut tone, mut previous) = (Self::Neutral, "");
        for piece in head.split_inclusive("\":") {
            let (text, key) = match piece.strip_suffix("\":") {
                Some(keyed) => keyed.rsplit_once('"').unwrap_or((keyed, "")),
                None => (piece, ""),
            };
            tone = tone.max(Self::of_field(previous, text.trim_start())).max(Self::of_text(text));
            previous = key;
        }
        tone
    }

    /// The tone of a JSON field, such as `"error": "…"` or `"approved": false`.
    fn of_field(key: &str, value: &str) -> Self {
        let is_set = value.starts_with(['"', '{']) && !value.starts_with("\"\"");
        match key {
            "error" if is_set => Self::Refusing,
            "done" | "ready" | "finished" | "completed" if value.starts_with("false") => {
                Self::Working
            }
            "ok" | "success" | "valid" | "approved" | "accepted" | "passed"
                if value.starts_with("false") =>
            {
                Self::Refusing
            }
            _ => Self::Neutral,
        }
    }

    fn of_text(text: &str) -> Self {
        let (mut tone, mut previous) = (Self::Neutral, "");
        for word in text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()) {
            tone = tone.max(match (previous, word) {
                ("not" | "t", "done" | "ready" | "finished" | "complete") => Self::Working,
                // "So far" reports work, but a refusal may also say what was spent so far. `Done`
                // lets the refusal win.
                ("so", "far") => Self::Done,
                ("no", "such") => Self::Refusing,
                ("no" | "0" | "without" | "nothing" | "not" | "t", _) => Self::Neutral,
                // A past tense at the start or after one of these words reports something done.
                ("" | "is" | "was" | "been" | "have" | "and", _) if word.ends_with("ed") => {
                    TONES.get(word).copied().unwrap_or(Self::Done)
                }
                _ => TONES.get(word).copied().unwrap_or(Self::Neutral),
            });
            previous = word;
        }
        tone
    }
}
