//! Checks changed JSON against its JSON Schema, as Confluent's serializers would.

use boon::{Compiler, Draft, InstanceToken, SchemaIndex, SchemeUrlLoader};
use serde_json::Value;

use super::WriteError;
use crate::decode::json::is_deeper_than;
use crate::model::SchemaSource;

/// The base URL for relative references. Nothing is ever loaded from it.
const BASE: &str = "faultdeck://schemas/";
/// The library recurses for each level of a record, and for each subschema that applies there.
/// Each such step takes about 12 KiB of stack in an unoptimised build.
const MAX_RECURSION: usize = 96;
const MAX_SUBSCHEMA_DEPTH: usize = 16;
/// The most subschemas that may apply to one value. In a chain of schemas that each refer to the
/// next one twice, the number would double at every step.
const MAX_SUBSCHEMAS: usize = 10_000;
const MAX_SUBSCHEMAS_IN_ALL: usize = 2_000_000;

pub struct Validator {
    schemas: boon::Schemas,
    root: SchemaIndex,
    max_record_depth: usize,
}

impl Validator {
    pub fn new(source: &SchemaSource) -> Result<Self, String> {
        let parse = |text| serde_json::from_str::<Value>(text).map_err(|error| error.to_string());
        let (mut compiler, mut schemas) = (Compiler::new(), boon::Schemas::new());
        // With no schemes, a `$ref` reaches neither the disk nor the network.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        compiler.set_default_draft(Draft::V7);
        let root = parse(&source.text)?;
        let references = source.references.iter().map(|it| Ok((&*it.name, parse(&it.text)?)));
        let references: Vec<_> = references.collect::<Result<_, String>>()?;
        let mut counter = SubschemaCounter { references: &references, subschemas: 0, deepest: 0 };
        let mut documents = references.iter().map(|(_, document)| document).chain([&root]);
        if !documents.all(|document| counter.is_bounded(document, document)) {
            return Err("its subschemas go round in a circle, or are too many for one value".into());
        }
        let max_record_depth = MAX_RECURSION / (counter.deepest + 1);
        let own_folder = root["$id"].as_str().and_then(|id| Some(&id[..=id.rfind('/')?]));
        for (name, document) in &references {
            // The name is absolute, or relative to the schema's `$id` if it has one.
            for base in ["", BASE].into_iter().chain(own_folder) {
                let location = [base, name].concat();
                if location.contains(':') {
                    let _ = compiler.add_resource(&location, document.clone());
                }
            }
        }
        let (location, explain) = (format!("{BASE}-"), |error| format!("{error:#}"));
        compiler.add_resource(&location, root.clone()).map_err(explain)?;
        let root = compiler.compile(&location, &mut schemas).map_err(explain)?;
        Ok(Self { schemas, root, max_record_depth })
    }

    /// Checks the changed record `after`. If the original, `before`, was already invalid, then
    /// nobody enforces the schema, and any change is allowed.
    pub fn check(&self, before: &str, after: &str) -> Result<(), WriteError> {
        if [before, after].iter().any(|json| is_deeper_than(json, self.max_record_depth)) {
            return Err(WriteError::new("is nested too deeply to be checked"));
        }
        self.validate(after)
            .or_else(|misfit| self.validate(before).map_or(Ok(()), |()| Err(misfit)))
    }

    fn validate(&self, json: &str) -> Result<(), WriteError> {
        let value = serde_json::from_str(json).map_err(|_| WriteError::must_be("JSON"))?;
        let Err(error) = self.schemas.validate(&value, self.root) else { return Ok(()) };
        let mut cause = &error;
        while let Some(deeper) = cause.causes.first() {
            cause = deeper;
        }
        let rule = cause.kind.keyword_path().map_or("false", |path| path.keyword);
        let misfit = WriteError::new(format!("breaks the rule `{rule}`"));
        Err(cause.instance_location.tokens.iter().rev().fold(misfit, |misfit, token| match token {
            InstanceToken::Prop(name) => misfit.within(name),
            InstanceToken::Item(_) => misfit,
        }))
    }
}

/// Counts the subschemas that apply to one and the same value, by `$ref`, `allOf` and the like.
struct SubschemaCounter<'s> {
    references: &'s [(&'s str, Value)],
    subschemas: usize,
    deepest: usize,
}

impl<'s> SubschemaCounter<'s> {
    /// Whether the limits hold for `part` of `document`, and for all that is inside it.
    fn is_bounded(&mut self, part: &'s Value, document: &'s Value) -> bool {
        let limit = MAX_SUBSCHEMAS_IN_ALL.min(self.subschemas + MAX_SUBSCHEMAS);
        match part {
            Value::Object(members) => {
                self.count(part, document, 0, limit)
                    && members.values().all(|inner| self.is_bounded(inner, document))
            }
            Value::Array(items) => items.iter().all(|inner| self.is_bounded(inner, document)),
            _ => true,
        }
    }

    fn count(
        &mut self,
        schema: &'s Value,
        document: &'s Value,
        depth: usize,
        limit: usize,
    ) -> bool {
        self.subschemas += 1;
        self.deepest = self.deepest.max(depth);
        let lists = ["allOf", "anyOf", "oneOf"].map(|keyword| schema[keyword].as_array());
        let maps = ["dependencies", "dependentSchemas"].map(|keyword| schema[keyword].as_object());
        let single = ["not", "if", "then", "else"].map(|keyword| schema.get(keyword));
        let inner = (lists.into_iter().flatten().flatten())
            .chain(maps.into_iter().flatten().flat_map(|map| map.values()))
            .chain(single.into_iter().flatten());
        let target = schema["$ref"].as_str().and_then(|target| self.resolve(target, document));
        depth <= MAX_SUBSCHEMA_DEPTH
            && self.subschemas <= limit
            && (inner.map(|inner| (inner, document)).chain(target))
                .all(|(inner, document)| self.count(inner, document, depth + 1, limit))
    }

    /// The schema that a `$ref` in `document` points at, and its own document.
    fn resolve(&self, target: &str, document: &'s Value) -> Option<(&'s Value, &'s Value)> {
        let (file, pointer) = target.split_once('#').unwrap_or((target, ""));
        let document = match file.trim_start_matches("./") {
            "" => document,
            file => &self.references.iter().find(|(name, _)| *name == file)?.1,
        };
        Some((document.pointer(pointer)?, document))
    }
}
