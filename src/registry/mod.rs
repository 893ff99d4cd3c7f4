//! Where schemas come from: the user's files, and a registry with Confluent's API.

mod cache;
mod client;
mod files;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cache::Cache;
pub use client::{Access, Login};
pub use files::LocalSchema;
use wildmatch::WildMatch;

use crate::decode::schema::{Answer, Lookup, Schema, Schemas};
use crate::model::SchemaKey;

/// How long a record may wait for the first lookup of its schema.
#[derive(Clone, Copy, Debug, Default)]
pub enum Patience {
    /// The record is on its way to or from an agent.
    Traffic,
    /// A tap has read the record, and falls behind while it waits.
    Tap,
    /// The record is in a file, so nothing else is waiting.
    #[default]
    File,
}

impl Patience {
    fn limit(self) -> Duration {
        match self {
            Self::Traffic => Duration::from_millis(500),
            Self::Tap => Duration::from_secs(3),
            Self::File => Duration::from_secs(15),
        }
    }
}

/// All the schemas that the user has given access to. Clones share the registry's cache.
#[derive(Clone, Default)]
pub struct Catalog {
    by_id: Schemas,
    by_topic: Arc<[(WildMatch, Arc<Schema>)]>,
    registry: Option<Arc<Cache>>,
    patience: Patience,
}

impl Catalog {
    /// Connects to nothing until a schema is needed. If two files apply to a record, the first is
    /// used.
    pub fn new(files: &[LocalSchema], registry: Option<&Access>) -> Result<Self> {
        let (mut by_id, mut by_topic) = (Schemas::default(), Vec::new());
        for file in files {
            match (file.key(), file.load()?) {
                (SchemaKey::Topic(glob), schema) => by_topic.push((WildMatch::new(&glob), schema)),
                (id, schema) => drop(by_id.insert(id, Ok(schema))),
            }
        }
        let client = registry.map(client::Client::new).transpose()?;
        let registry = client.map(|client| Arc::new(Cache::new(client)));
        Ok(Self { by_id, by_topic: by_topic.into(), registry, patience: Patience::default() })
    }

    #[must_use]
    pub fn with_patience(self, patience: Patience) -> Self {
        Self { patience, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.registry.is_none() && self.by_id.is_empty() && self.by_topic.is_empty()
    }

    pub fn of_topic(&self, topic: &str) -> Option<&Arc<Schema>> {
        self.by_topic.iter().find(|(glob, _)| glob.matches(topic)).map(|(_, schema)| schema)
    }

    /// Starts to fetch the schema if it must, and says whether [`Lookup::find`] would now wait.
    pub fn prefetch(&self, key: &SchemaKey) -> bool {
        let is_remote = !matches!(key, SchemaKey::Topic(_)) && !self.by_id.has(key);
        is_remote
            && self.registry.as_ref().is_some_and(|it| it.prefetch(key, self.patience.limit()))
    }
}

impl Lookup for Catalog {
    fn find(&self, key: &SchemaKey) -> Option<Answer> {
        if let SchemaKey::Topic(topic) = key {
            return self.of_topic(topic).cloned().map(Ok);
        }
        let remote = || Some(self.registry.as_ref()?.find(key, self.patience.limit()));
        self.by_id.find(key).or_else(remote)
    }
}

/// Prints no fields, because they hold credentials.
impl std::fmt::Debug for Catalog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Catalog").finish_non_exhaustive()
    }
}
