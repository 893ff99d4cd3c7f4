//! From the JSON of Avro schemas to a table of their types.
//!
//! The parser reads only what affects a record's encoding, and is lenient about the rest.
//! Registries hold schemas with names, defaults and repeated definitions that the specification
//! forbids, and their records can still be read.

use foldhash::HashMap;
use serde_json::Value;

use super::{Notation, Type, TypeId};

/// Bounds memory, because a namespace is copied into the name of each type inside it.
const MAX_NAME_BYTES: usize = 1000;

#[derive(Default)]
pub struct Table {
    types: Vec<Type>,
    /// The named types by full name, each with whether it is defined yet. A type may be used before
    /// its definition.
    named: HashMap<String, (TypeId, bool)>,
}

fn text<'s>(schema: &'s Value, attribute: &str) -> Result<&'s str, String> {
    schema[attribute].as_str().ok_or_else(|| format!("a `{attribute}` is missing"))
}

fn list<'s>(schema: &'s Value, attribute: &str) -> Result<&'s Vec<Value>, String> {
    schema[attribute].as_array().ok_or_else(|| format!("a list of `{attribute}` is missing"))
}

fn count(schema: &Value, attribute: &str) -> Option<usize> {
    schema[attribute].as_u64()?.try_into().ok()
}

fn full_name(name: &str, namespace: &str) -> Result<String, String> {
    if name.len() + namespace.len() > MAX_NAME_BYTES {
        Err(format!("a name is longer than {MAX_NAME_BYTES} bytes"))
    } else if name.contains('.') || namespace.is_empty() {
        Ok(name.trim_start_matches('.').to_owned())
    } else {
        Ok(format!("{namespace}.{name}"))
    }
}

/// An unknown or invalid logical type is ignored, as the specification requires.
fn notation(schema: &Value) -> Notation {
    let scale = count(schema, "scale").unwrap_or(0);
    match (schema["logicalType"].as_str(), count(schema, "precision")) {
        (Some("decimal"), Some(precision)) if scale <= precision => {
            Notation::Decimal { precision, scale }
        }
        (Some("uuid"), _) if count(schema, "size") == Some(size_of::<u128>()) => Notation::Uuid,
        _ => Notation::Base64,
    }
}

impl Table {
    /// `namespace` is that of the named type around `schema`.
    pub fn add(&mut self, schema: &Value, namespace: &str) -> Result<TypeId, String> {
        let kind = match schema {
            Value::Array(branches) => return self.union(branches, namespace),
            Value::Object(_) => &schema["type"],
            _ => schema,
        };
        let added = match kind.as_str() {
            Some("null") => Type::Null,
            Some("boolean") => Type::Boolean,
            Some("int") => Type::Int,
            Some("long") => Type::Long,
            Some("float") => Type::Float,
            Some("double") => Type::Double,
            Some("string") => Type::String,
            Some("bytes") => Type::Bytes(None, notation(schema)),
            Some("array") => Type::Array(self.add(&schema["items"], namespace)?),
            Some("map") => Type::Map(self.add(&schema["values"], namespace)?),
            Some(kind @ ("record" | "error" | "enum" | "fixed")) => {
                return self.define(kind, schema, namespace);
            }
            Some(name) => return self.refer_to(name, namespace),
            None if kind.is_object() || kind.is_array() => return self.add(kind, namespace),
            None => return Err("a `type`, `items` or `values` is missing".to_owned()),
        };
        Ok(self.push(added))
    }

    pub fn finish(self) -> Result<Vec<Type>, String> {
        let undefined = self.named.iter().filter(|(_, (_, is_defined))| !is_defined);
        match undefined.map(|(name, _)| name).min() {
            Some(name) => Err(format!("the type `{name}` is not defined")),
            None => Ok(self.types),
        }
    }

    fn push(&mut self, added: Type) -> TypeId {
        self.types.push(added);
        self.types.len() - 1
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> Result<TypeId, String> {
        let branches = branches.iter().map(|branch| self.add(branch, namespace));
        let branches: Vec<_> = branches.collect::<Result<_, _>>()?;
        if branches.iter().any(|branch| matches!(self.types[*branch], Type::Union(_))) {
            return Err("a union holds another union".to_owned());
        }
        Ok(self.push(Type::Union(branches)))
    }

    fn refer_to(&mut self, name: &str, namespace: &str) -> Result<TypeId, String> {
        let full = full_name(name, namespace)?;
        if let Some((id, _)) = self.named.get(&full).or_else(|| self.named.get(name)) {
            return Ok(*id);
        }
        let id = self.push(Type::Null);
        self.named.insert(full, (id, false));
        Ok(id)
    }

    fn define(&mut self, kind: &str, schema: &Value, around: &str) -> Result<TypeId, String> {
        let name = full_name(text(schema, "name")?, text(schema, "namespace").unwrap_or(around))?;
        let known = self.named.get(&name).map(|(id, _)| *id);
        let id = known.unwrap_or_else(|| self.push(Type::Null));
        self.named.insert(name.clone(), (id, true));
        self.types[id] = match kind {
            "enum" => {
                let symbols = list(schema, "symbols")?.iter().map(|it| Some(it.as_str()?.into()));
                Type::Enum(symbols.collect::<Option<_>>().ok_or("a symbol is not a string")?)
            }
            "fixed" => {
                let size = count(schema, "size").ok_or("a `size` is missing")?;
                Type::Bytes(Some(size), notation(schema))
            }
            _ => {
                let namespace = name.rsplit_once('.').unwrap_or_default().0;
                let fields = list(schema, "fields")?.iter().map(|field| {
                    Ok((text(field, "name")?.to_owned(), self.add(&field["type"], namespace)?))
                });
                let fields = fields.collect::<Result<_, String>>()?;
                Type::Record { name, fields }
            }
        };
        Ok(id)
    }
}
