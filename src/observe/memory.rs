//! The observer's memory budget, and how it is divided among the tables.

use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

const USUAL_BYTES: u64 = 256 << 20;
const LEAST_BYTES: u64 = 1 << 20;
const MOST_BYTES: u64 = 1 << 40;

/// The uses of memory that have a share of the budget. The rest is left for the board and for
/// incoming batches.
#[derive(Clone, Copy)]
pub enum Share {
    Conversations,
    /// Extra memory that live conversations may borrow. The sequencer's budget shrinks accordingly.
    Loan,
    /// The keys of the conversations that were evicted.
    Forgotten,
    Sequencer,
    /// Spans that wait for their ancestors, and what is remembered of recent traces.
    Spans,
    /// Events by id, so that later events can find their parent.
    Ids,
    /// Idempotency keys.
    Keys,
    Effects,
    /// Each of the three tables of tool calls that await their outcome. Used only with `--effect`.
    OpenCalls,
    PayloadShapes,
    Receipts,
    Baselines,
    /// Each table that has an entry for an agent, a topic or the like.
    Names,
    /// Each of the two tables of an experiment's ledger.
    Ledger,
}

impl Share {
    /// The share's size when the total is the default 256 MiB.
    fn mebibytes(self) -> usize {
        match self {
            Self::Conversations => 36,
            Self::Sequencer | Self::Spans => 48,
            Self::Loan => 54,
            Self::Keys => 20,
            Self::Ledger => 16,
            Self::Ids => 12,
            Self::Forgotten => 9,
            Self::Effects => 8,
            Self::PayloadShapes => 6,
            Self::Receipts | Self::Baselines => 3,
            Self::OpenCalls => 2,
            Self::Names => 1,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory(pub(super) u64);

impl Memory {
    /// The size of `share` in bytes.
    pub fn share(self, share: Share) -> usize {
        self.scale(share.mebibytes() << 20)
    }

    /// Scales a limit to this budget. `usual` is the limit under the default budget.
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
