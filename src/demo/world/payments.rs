//! The simulated payment provider. Its ledger is the truth about money, and never reaches the bus.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use hashlink::LruCache;
use parking_lot::Mutex;
use serde_json::{Value, json};

const KEYS_REMEMBERED: usize = 50_000;

pub struct Payments(Mutex<Books>);

struct Books {
    entries: u64,
    receipts_by_key: LruCache<String, String>,
    ledger: Option<File>,
}

impl Payments {
    pub fn new(ledger: Option<&Path>) -> Result<Self> {
        let create = |path: &Path| {
            File::create_new(path).with_context(|| {
                format!("cannot make the ledger {}; give --ledger a new file", path.display())
            })
        };
        let (ledger, receipts_by_key) =
            (ledger.map(create).transpose()?, LruCache::new(KEYS_REMEMBERED));
        Ok(Self(Mutex::new(Books { entries: 0, receipts_by_key, ledger })))
    }

    /// Moves money and returns the receipt. A request with an `idempotency_key` that it has seen
    /// moves none, and gets the first one's receipt.
    pub fn book(&self, kind: &str, request: &Value) -> std::io::Result<String> {
        let mut books = self.0.lock();
        let key = request["idempotency_key"].as_str();
        if let Some(receipt) = key.and_then(|key| books.receipts_by_key.get(key)) {
            return Ok(receipt.clone());
        }
        books.entries += 1;
        let receipt = format!("PAY-{:05}", books.entries);
        if let Some(ledger) = &mut books.ledger {
            let entry = json!({
                "version": 1,
                "kind": kind,
                "reference": request["reference"],
                "cents": request["cents"],
                "receipt": receipt,
            });
            ledger.write_all(format!("{entry}\n").as_bytes())?;
        }
        if let Some(key) = key {
            books.receipts_by_key.insert(key.to_owned(), receipt.clone());
        }
        Ok(receipt)
    }
}
