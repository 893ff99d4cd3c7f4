//! The schemas that are known at one point of a session or a recording.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Answer, Lookup, Schema};
use crate::model::{SchemaKey, SchemaNotice, SchemaOutcome};

/// How many failed lookups are remembered. Random bytes can look like a frame, so there could be no
/// end of unknown ids.
const MAX_MISSING: usize = 1000;

/// Cloning is cheap. A clone does not see schemas that are added to the original later.
#[derive(Clone, Default)]
pub struct Schemas {
    answers: Option<Arc<HashMap<SchemaKey, Answer>>>,
    missing: usize,
}

impl Schemas {
    pub fn is_empty(&self) -> bool {
        self.answers.is_none()
    }

    fn get(&self, key: &SchemaKey) -> Option<&Answer> {
        self.answers.as_ref()?.get(key)
    }

    pub fn has(&self, key: &SchemaKey) -> bool {
        self.get(key).is_some_and(Result::is_ok)
    }

    /// Stores the result of a lookup. If that changed anything, returns a notice for the recording.
    pub fn insert(&mut self, key: SchemaKey, answer: Answer) -> Option<SchemaNotice> {
        match (self.get(&key), &answer) {
            (Some(Ok(_)), _) => return None,
            (Some(Err(known)), Err(reason)) if known == reason => return None,
            (None, Err(_)) if self.missing == MAX_MISSING => return None,
            (None, Err(_)) => self.missing += 1,
            (Some(Err(_)), Ok(_)) => self.missing -= 1,
            (Some(Err(_)), Err(_)) | (None, Ok(_)) => {}
        }
        let outcome = match &answer {
            Ok(schema) => SchemaOutcome::Found(Arc::clone(&schema.source)),
            Err(reason) => SchemaOutcome::Missing(reason.clone()),
        };
        Arc::make_mut(self.answers.get_or_insert_default()).insert(key.clone(), answer);
        Some(SchemaNotice { key, outcome })
    }

    pub fn learn(&mut self, notice: &SchemaNotice) {
        let answer = match &notice.outcome {
            _ if self.has(&notice.key) => return,
            SchemaOutcome::Found(source) => Schema::compile(Arc::clone(source)),
            SchemaOutcome::Missing(reason) => Err(reason.clone()),
        };
        self.insert(notice.key.clone(), answer);
    }
}

impl Lookup for Schemas {
    fn find(&self, key: &SchemaKey) -> Option<Answer> {
        self.get(key).cloned()
    }
}
