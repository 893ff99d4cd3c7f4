//! A transactional outbox: a change of state and the event that tells of it are stored in one
//! transaction, and a relay publishes the event afterwards, for as long as that takes.
//!
//! The relay may send an event twice, when it never learns that the first try arrived. The copy
//! has the same id and key, so its readers know it.

use std::time::Duration;

use anyhow::Result;
use rusqlite::{OptionalExtension, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use super::database::{Database, now};
use super::retry::backoff;
use crate::model::Message;

/// Longer than any conversation goes quiet, and than any agent stays down.
const RETENTION: Duration = Duration::from_secs(3600);
/// One caller is no storm, and all that follows waits behind it, so the relay's pauses stay short.
const MAX_BACKOFF_STEPS: u32 = 2;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS states (
        conversation TEXT PRIMARY KEY,
        state        TEXT NOT NULL,
        changed_at   INTEGER NOT NULL
    );
    CREATE TABLE IF NOT EXISTS outbox (
        id           INTEGER PRIMARY KEY,
        cause        TEXT NOT NULL UNIQUE, -- the idempotency key of the event that it answers
        conversation TEXT NOT NULL,
        topic        TEXT NOT NULL,
        body         BLOB NOT NULL,
        sent_at      INTEGER
    );
    CREATE INDEX IF NOT EXISTS unsent ON outbox (id) WHERE sent_at IS NULL;";

pub struct Outbox {
    database: Database,
    filled: Notify,
}

impl Outbox {
    pub fn open(database: Database) -> Result<Self> {
        database.lock().execute_batch(TABLES)?;
        Ok(Self { database, filled: Notify::new() })
    }

    pub fn state<S: DeserializeOwned + Default>(&self, conversation: &str) -> Result<S> {
        let query = "SELECT state FROM states WHERE conversation = ?";
        let stored: Option<String> =
            self.database.lock().query_row(query, [conversation], |row| row.get(0)).optional()?;
        Ok(stored.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default())
    }

    pub fn has_answer(&self, cause: &str) -> Result<bool> {
        let query = "SELECT EXISTS (SELECT 1 FROM outbox WHERE cause = ?)";
        Ok(self.database.lock().query_row(query, [cause], |row| row.get(0))?)
    }

    /// Stores both or neither. It fails if `cause` has been answered meanwhile, by a worker that
    /// took over when this one's claim ran out.
    pub fn commit(
        &self,
        cause: &str,
        conversation: &str,
        state: &impl Serialize,
        answer: &Message,
    ) -> Result<()> {
        let mut connection = self.database.lock();
        let transaction = connection.transaction()?;
        transaction.execute(
            "INSERT OR REPLACE INTO states VALUES (?, ?, ?)",
            params![conversation, serde_json::to_string(state)?, now()],
        )?;
        transaction.execute(
            "INSERT INTO outbox (cause, conversation, topic, body) VALUES (?, ?, ?, ?)",
            params![cause, conversation, answer.topic(), answer.body()],
        )?;
        transaction.commit()?;
        self.filled.notify_one();
        Ok(())
    }

    /// Publishes what is stored, oldest first, and never returns.
    pub async fn relay<F>(&self, publish: impl Fn(Message) -> F)
    where
        F: Future<Output = Result<()>>,
    {
        let mut failures = 0;
        loop {
            match self.relay_oldest(&publish).await {
                Ok(()) => failures = 0,
                Err(error) => {
                    tracing::warn!("the relay will try again: {error:#}");
                    failures = MAX_BACKOFF_STEPS.min(failures + 1);
                    tokio::time::sleep(backoff(failures)).await;
                }
            }
        }
    }

    async fn relay_oldest<F>(&self, publish: impl Fn(Message) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let Some((id, message)) = self.oldest_unsent()? else {
            self.filled.notified().await;
            return Ok(());
        };
        publish(message).await?;
        self.database.lock().execute("UPDATE outbox SET sent_at = ? WHERE id = ?", [now(), id])?;
        Ok(())
    }

    fn oldest_unsent(&self) -> Result<Option<(i64, Message)>> {
        let query = "SELECT id, topic, body, conversation FROM outbox
                     WHERE sent_at IS NULL ORDER BY id LIMIT 1";
        let oldest = self.database.lock().query_row(query, [], |row| {
            let (id, topic, body, key): (i64, String, Vec<u8>, String) = row.try_into()?;
            Ok((id, Message::new(&topic, body).with_key(key)))
        });
        Ok(oldest.optional()?)
    }

    pub fn prune(&self) -> Result<()> {
        let (connection, horizon) = (self.database.lock(), now() - RETENTION.as_millis() as i64);
        connection.execute("DELETE FROM outbox WHERE sent_at < ?", [horizon])?;
        connection.execute("DELETE FROM states WHERE changed_at < ?", [horizon])?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn what_was_committed_is_sent_in_order_after_a_crash_and_failed_tries() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Outbox::open(Database::open(&folder.path().join("a")).unwrap()).unwrap();
        let outbox = open();
        outbox.commit("k1", "c", &1, &Message::new("t", "first")).unwrap();
        outbox.commit("k2", "c", &2, &Message::new("t", "second")).unwrap();
        assert!(outbox.commit("k2", "c", &3, &Message::new("t", "again")).is_err());
        drop(outbox);

        let (outbox, tries) = (open(), RefCell::new(Vec::new()));
        assert_eq!(outbox.state::<u32>("c").unwrap(), 2);
        assert!(outbox.has_answer("k2").unwrap() && !outbox.has_answer("k3").unwrap());
        let relay = outbox.relay(|message| {
            let mut tries = tries.borrow_mut();
            tries.push(String::from_utf8_lossy(message.body()).into_owned());
            std::future::ready(if tries.len() < 3 { Err(anyhow::anyhow!("down")) } else { Ok(()) })
        });
        assert!(tokio::time::timeout(Duration::from_secs(60), relay).await.is_err());
        assert_eq!(*tries.borrow(), ["first", "first", "first", "second"]);
    }
}
