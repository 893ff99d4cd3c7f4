//! The usage to publish for a call, where its reply does not simply report it.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::stored::STORED;
use crate::fault::api::{self, Api, Part};
use crate::model::Usage;

const BYTES_PER_TOKEN: usize = 4;
/// A stretch of this length without a space or a quote is taken for an encoded file.
const STRETCH_BYTES: usize = 256;

/// A slot in which a fault that truncates a reply stores the usage of the complete reply.
pub type WholeUsage = Arc<OnceLock<Usage>>;

#[derive(Default)]
pub struct Meter {
    /// A guess at the input's tokens, while a model is at work on the request.
    input: Option<u64>,
    /// The id of the stored reply that the request merely fetches.
    fetches: Option<String>,
    whole: Option<WholeUsage>,
}

impl Meter {
    /// The request is about to be sent.
    pub fn start(&mut self, api: Api, path: &str, request: &[u8]) {
        if api.is_model() {
            self.input = Some(guess_input(request));
        } else {
            self.fetches = api::fetched_reply(path).map(str::to_owned);
        }
    }

    /// Discards the estimate, because the upstream did not accept the request.
    pub fn cancel(&mut self) {
        self.input = None;
    }

    pub fn whole_usage(&mut self) -> WholeUsage {
        Arc::clone(self.whole.get_or_insert_default())
    }

    /// The usage to publish. If the call has `failed`, `reply` may be partial or empty, and the
    /// missing counts are estimated.
    pub(super) fn usage(&self, api: Api, reply: &Value, failed: bool) -> Option<Usage> {
        let reported = self.whole.as_ref().and_then(|whole| whole.get().copied());
        let (is_final, reported) = (reported.is_some(), reported.or_else(|| api::usage(reply)));
        if let Some(id) = &self.fetches {
            return reported.filter(|usage| usage.total() > 0 && STORED.take_unpaid(id));
        }
        let Some(dialect) = api.dialect() else { return reported };
        if let Some(id) = dialect.unfinished_in_background(reply) {
            STORED.note_unpaid(id);
            return None;
        }
        let Some(input) = self.input.filter(|_| failed && !is_final) else { return reported };
        let output = guess_output(reply);
        let never_began = output == 0 && api::failure_status(reply).is_some();
        if never_began || (reported.is_some() && dialect.is_whole(reply)) {
            return reported;
        }
        let known = reported.filter(|usage| usage.input_tokens > 0).unwrap_or(Usage::new(input, 0));
        Some(Usage { output_tokens: known.output_tokens.max(output), ..known })
    }
}

/// Images and other encoded files are left out, because their size says little of their tokens.
fn guess_input(request: &[u8]) -> u64 {
    let stretches = request.chunks(STRETCH_BYTES);
    let text =
        stretches.filter(|it| it.iter().any(|byte| matches!(byte, b' ' | b'"' | b'\\' | 128..)));
    text.map(<[u8]>::len).sum::<usize>().div_ceil(BYTES_PER_TOKEN) as u64
}

fn guess_output(reply: &Value) -> u64 {
    let size = |part| match part {
        Part::Text { text, .. } => text.len(),
        Part::Call { call, .. } => call.name.len() + call.arguments.len(),
    };
    api::parts(reply).into_iter().map(size).sum::<usize>().div_ceil(BYTES_PER_TOKEN) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_adds_little_to_the_guess() {
        let words = "some words ".repeat(400);
        let with_image = format!(r#"{{"text":"{words}","image":"{}"}}"#, "QUJD".repeat(100_000));
        assert_eq!(guess_input(words.as_bytes()), 1100);
        assert!((1100..1250).contains(&guess_input(with_image.as_bytes())));
    }
}
