//! An agent's SQLite file, which its outbox and its idempotency keys share.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};
use rusqlite::Connection;

use crate::session::wall_clock;

/// Milliseconds since 1970. A monotonic clock would start anew with each process.
pub fn now() -> i64 {
    wall_clock().millis()
}

/// Its statements take microseconds, so they run on the caller's thread.
#[derive(Clone)]
pub struct Database(Arc<Mutex<Connection>>);

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        // This outlasts a crash of the process. To outlast a power cut, use `synchronous = FULL`.
        connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL")?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    pub fn lock(&self) -> MutexGuard<'_, Connection> {
        self.0.lock()
    }
}
