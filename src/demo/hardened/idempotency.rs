//! Idempotency keys, remembered with a TTL in SQLite or Redis.
//!
//! A key is claimed before any work, so a duplicate costs no model call. The claim is a short
//! lease, not a mark of success: if it were kept for good, a crash would lose the work. Only a
//! finished key is kept for long.

use std::time::Duration;

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, FromRedisValue};
use rusqlite::params;
use tokio::sync::Mutex;

use super::database::{Database, now};

/// About as long as the work takes. If it runs out early a model call may be repeated, but no
/// side effect and no answer.
const LEASE_MS: i64 = 2_000;
/// As long as the bus keeps a message, and so could deliver it again.
const TTL_MS: i64 = 3_600_000;
const REDIS_TIMEOUT: Duration = Duration::from_secs(5);

const TABLE: &str = "
    CREATE TABLE IF NOT EXISTS keys (
        key        TEXT PRIMARY KEY,
        finished   INTEGER NOT NULL,
        expires_at INTEGER NOT NULL
    )";

#[derive(Debug, PartialEq, Eq)]
pub enum Claim {
    Ours,
    /// By a worker that is still at it, or has crashed. Ask again later.
    Taken,
    Finished,
}

pub enum Keys {
    Sqlite(Database),
    Redis(Box<Redis>),
}

impl Keys {
    pub fn in_sqlite(database: Database) -> Result<Self> {
        database.lock().execute_batch(TABLE)?;
        Ok(Self::Sqlite(database))
    }

    /// Checks and claims in one step, so that of two workers only one wins.
    pub async fn claim(&self, key: &str) -> Result<Claim> {
        match self {
            Self::Sqlite(database) => claim_in_sqlite(database, key, now()),
            Self::Redis(redis) => {
                let mut set = redis.set(key, "working", LEASE_MS);
                Ok(match redis.run::<Option<String>>(set.arg("NX").arg("GET")).await?.as_deref() {
                    None => Claim::Ours,
                    Some("finished") => Claim::Finished,
                    Some(_) => Claim::Taken,
                })
            }
        }
    }

    pub async fn finish(&self, key: &str) -> Result<()> {
        match self {
            Self::Sqlite(database) => {
                let statement = "INSERT OR REPLACE INTO keys VALUES (?, TRUE, ?)";
                database.lock().execute(statement, params![key, now() + TTL_MS])?;
                Ok(())
            }
            Self::Redis(redis) => redis.run(&redis.set(key, "finished", TTL_MS)).await,
        }
    }

    /// Redis does this by itself.
    pub fn prune(&self) -> Result<()> {
        if let Self::Sqlite(database) = self {
            database.lock().execute("DELETE FROM keys WHERE expires_at <= ?", [now()])?;
        }
        Ok(())
    }
}

fn claim_in_sqlite(database: &Database, key: &str, now: i64) -> Result<Claim> {
    let connection = database.lock();
    let claim = "INSERT INTO keys VALUES (?1, FALSE, ?3)
                 ON CONFLICT DO UPDATE SET finished = FALSE, expires_at = ?3 WHERE expires_at <= ?2";
    if connection.execute(claim, params![key, now, now + LEASE_MS])? == 1 {
        return Ok(Claim::Ours);
    }
    let query = "SELECT finished FROM keys WHERE key = ?";
    let finished = connection.query_row(query, [key], |row| row.get(0))?;
    Ok(if finished { Claim::Finished } else { Claim::Taken })
}

/// Needs Redis 7, the first to take `NX` and `GET` together.
pub struct Redis {
    client: Client,
    /// Keeps one agent's keys apart from another's.
    prefix: String,
    connection: Mutex<Option<MultiplexedConnection>>,
}

impl Redis {
    pub fn new(client: Client, prefix: String) -> Box<Self> {
        Box::new(Self { client, prefix, connection: Mutex::default() })
    }

    fn set(&self, key: &str, value: &str, ttl_ms: i64) -> Cmd {
        let mut set = redis::cmd("SET");
        set.arg(format!("{}:{key}", self.prefix)).arg(value).arg("PX").arg(ttl_ms);
        set
    }

    /// After a failure the next command connects anew.
    async fn run<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let mut kept = self.connection.lock().await;
        let mut connection = if let Some(connection) = kept.take() {
            connection
        } else {
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(REDIS_TIMEOUT))
                .set_response_timeout(Some(REDIS_TIMEOUT));
            self.client.get_multiplexed_async_connection_with_config(&config).await?
        };
        let answer = command.query_async(&mut connection).await?;
        *kept = Some(connection);
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::Claim::{Finished, Ours, Taken};
    use super::*;

    #[tokio::test]
    async fn an_unfinished_claim_runs_out_soon_and_a_finished_one_after_its_ttl() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::open(&folder.path().join("a")).unwrap();
        let (keys, start) = (Keys::in_sqlite(database.clone()).unwrap(), now());
        let claim_after = |millis| claim_in_sqlite(&database, "k", start + millis).unwrap();
        assert_eq!([0, LEASE_MS - 1, LEASE_MS].map(claim_after), [Ours, Taken, Ours]);
        keys.finish("k").await.unwrap();
        assert_eq!([TTL_MS - 1, 2 * TTL_MS].map(claim_after), [Finished, Ours]);
    }
}
