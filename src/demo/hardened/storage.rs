//! What outlasts a crash: an SQLite file for each agent, and Redis if one is given.

use anyhow::{Context, Result, anyhow};
use tempfile::TempDir;

use super::database::Database;
use super::idempotency::{Keys, Redis};
use super::outbox::Outbox;

/// The demo's files are removed when it ends, and its keys in Redis expire.
pub struct Storage {
    folder: TempDir,
    redis: Option<redis::Client>,
    /// Two runs with one seed have the same keys, but not the same past.
    key_prefix: String,
}

impl Storage {
    /// No error repeats `redis_url`, which may hold a password.
    pub async fn create(redis_url: Option<&str>) -> Result<Self> {
        let unreadable = |_| anyhow!("--redis takes a URL such as redis://localhost:6379");
        let storage = Self {
            redis: redis_url.map(redis::Client::open).transpose().map_err(unreadable)?,
            folder: TempDir::with_prefix("faultdeck-demo-")
                .context("cannot make a folder for the hardened fleet; check TMPDIR")?,
            key_prefix: format!("faultdeck:demo:{:08x}", fastrand::u32(..)),
        };
        if let Some(keys) = storage.redis_keys("start") {
            keys.claim("check").await.map_err(|cause| {
                anyhow!("cannot keep keys in Redis: {cause}; check --redis, which needs Redis 7")
            })?;
        }
        Ok(storage)
    }

    fn redis_keys(&self, agent: &str) -> Option<Keys> {
        Some(Keys::Redis(Redis::new(self.redis.clone()?, format!("{}:{agent}", self.key_prefix))))
    }

    pub fn open(&self, agent: &str) -> Result<(Outbox, Keys)> {
        let database = Database::open(&self.folder.path().join(format!("{agent}.sqlite")))?;
        let keys = self.redis_keys(agent).map_or_else(|| Keys::in_sqlite(database.clone()), Ok)?;
        Ok((Outbox::open(database)?, keys))
    }
}
