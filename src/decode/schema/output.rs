//! Builds the JSON for a record, with limits on depth and size that guard against hostile input.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use crate::model::MAX_MESSAGE_BYTES;

/// How deeply objects and arrays may be nested.
pub const MAX_DEPTH: usize = 64;
/// A record's JSON may take `FREE_BYTES`, plus `MAX_GROWTH` times the record's size. Field names
/// and nulls take no space in a record, so without a limit a few bytes could expand to any size.
const FREE_BYTES: usize = 32 << 10;
const MAX_GROWTH: usize = 128;

pub const CUT_SHORT: &str = "it is cut short";
pub const TOO_DEEP: &str = "it is nested more than 64 deep";
pub const TOO_LARGE: &str = "it stands for far more data than it holds";

/// The error says what is wrong with the record.
pub type Reading<T = ()> = Result<T, &'static str>;

pub struct Output {
    json: Vec<u8>,
    limit: usize,
}

impl Output {
    pub fn for_record(data: &[u8]) -> Self {
        let limit = (FREE_BYTES + MAX_GROWTH * data.len()).min(2 * MAX_MESSAGE_BYTES);
        Self { json: Vec::with_capacity(data.len() + data.len().min(1024) + 64), limit }
    }

    /// An output with no size limit, for one value of a record that has already passed the limits.
    pub fn for_part() -> Self {
        Self { json: Vec::new(), limit: usize::MAX }
    }

    /// Checks the limits. Call this for every value, with the value's depth of nesting.
    pub fn check(&self, depth: usize) -> Reading {
        if depth > MAX_DEPTH {
            Err(TOO_DEEP)
        } else if self.json.len() > self.limit {
            Err(TOO_LARGE)
        } else {
            Ok(())
        }
    }

    pub fn raw(&mut self, json: &str) {
        self.json.extend_from_slice(json.as_bytes());
    }

    pub fn value(&mut self, value: &(impl Serialize + ?Sized)) {
        // Strings, numbers and JSON values cannot fail to be written to memory.
        let _ = serde_json::to_writer(&mut self.json, value);
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.value(&BASE64_STANDARD.encode(bytes));
    }

    /// JSON has no NaN or infinity, so those become strings, spelled as in Protobuf's JSON.
    pub fn float(&mut self, number: impl Serialize + Into<f64> + Copy) {
        match number.into() {
            f64::INFINITY => self.value("Infinity"),
            f64::NEG_INFINITY => self.value("-Infinity"),
            other if other.is_nan() => self.value("NaN"),
            _ => self.value(&number),
        }
    }

    /// Begins an item of an array.
    pub fn item(&mut self) {
        if !matches!(self.json.last(), Some(b'[' | b'{')) {
            self.json.push(b',');
        }
    }

    /// Begins a member of an object.
    pub fn member(&mut self, name: &str) {
        self.item();
        self.value(name);
        self.json.push(b':');
    }

    pub fn finish(self) -> String {
        String::from_utf8(self.json).unwrap_or_default()
    }
}
