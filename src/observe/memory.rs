//! How much the observer may remember.

use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

/// The budgets of the tables are written for this much in all.
const USUAL_BYTES: u64 = 256 << 20;
const LEAST_BYTES: u64 = 1 << 20;
const MOST_BYTES: u64 = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory(pub(super) u64);

impl Memory {
    /// A budget that is `usual` by default, scaled to this much memory.
    pub fn scale(self, usual: usize) -> usize {
        let scaled = usual as u128 * u128::from(self.0) / u128::from(USUAL_BYTES);
        usize::try_from(scaled).unwrap_or(usize::MAX).max(1)
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self(USUAL_BYTES)
    }
}

impl FromStr for Memory {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = text.trim().parse::<bytesize::ByteSize>().map(|size| size.as_u64());
        let size = size.ok().filter(|size| (LEAST_BYTES..=MOST_BYTES).contains(size));
        size.map(Self).ok_or_else(|| {
            format!("`{text}` is not a size from 1MiB to 1TiB; write it like 512MiB or 2GiB")
        })
    }
}

impl<'de> Deserialize<'de> for Memory {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
