//! The tokens that a model call used.

use std::ops::AddAssign;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_field_names, reason = "they are the names of the JSON members")]
pub struct Usage {
    /// All input, including what was read from the cache or written to it.
    pub input_tokens: u64,
    /// All output, including reasoning.
    pub output_tokens: u64,
    /// The part of `input_tokens` that was read from the provider's cache.
    pub cache_read_tokens: u64,
    /// The part of `input_tokens` that was written to the provider's cache.
    pub cache_write_tokens: u64,
}

impl Usage {
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }

    /// Sets how many of the input tokens were read from the cache and how many were written to it.
    /// Both are clamped, so that together they never exceed `input_tokens`.
    pub fn with_cache(self, read: u64, written: u64) -> Self {
        let cache_read_tokens = read.min(self.input_tokens);
        let cache_write_tokens = written.min(self.input_tokens - cache_read_tokens);
        Self { cache_read_tokens, cache_write_tokens, ..self }
    }

    pub fn total(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
    }
}

/// JSON omits a cache count of zero. The tape's binary format has no field names, so it needs them
/// all.
impl Serialize for Usage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let has_names = serializer.is_human_readable();
        let cache = [
            ("cache_read_tokens", self.cache_read_tokens),
            ("cache_write_tokens", self.cache_write_tokens),
        ];
        let cache = cache.into_iter().filter(|(_, count)| *count > 0 || !has_names);
        let mut fields = serializer.serialize_struct("Usage", 2 + cache.clone().count())?;
        fields.serialize_field("input_tokens", &self.input_tokens)?;
        fields.serialize_field("output_tokens", &self.output_tokens)?;
        for (name, count) in cache {
            fields.serialize_field(name, &count)?;
        }
        fields.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_names_only_the_cache_counts_that_there_are_and_the_tape_keeps_all() {
        let (plain, cached) = (Usage::new(9, 2), Usage::new(9, 2).with_cache(0, 4));
        assert_eq!(
            [plain, cached].map(|usage| serde_json::to_string(&usage).unwrap()),
            [
                r#"{"input_tokens":9,"output_tokens":2}"#,
                r#"{"input_tokens":9,"output_tokens":2,"cache_write_tokens":4}"#
            ]
        );
        let packed = postcard::to_stdvec(&[plain, cached]).unwrap();
        assert_eq!(postcard::from_bytes::<[Usage; 2]>(&packed).unwrap(), [plain, cached]);
    }

    #[test]
    fn the_cached_parts_never_exceed_the_input() {
        let usage = Usage::new(10, 0).with_cache(7, 7);
        assert_eq!((usage.cache_read_tokens, usage.cache_write_tokens), (7, 3));
    }
}
