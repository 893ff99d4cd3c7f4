//! Schema validation, and a dead-letter queue for whatever cannot be handled.
//!
//! An agent checks what it reads, because senders change, and what it is about to send, because
//! a model wrote it. A dead letter keeps the original whole, so that it can be sent again.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::demo::event::{DEAD_LETTER, Incoming, Outgoing};
use crate::model::Message;

const LOCATION: &str = "demo:///schemas.json";
const PAYLOADS: &str = "/$defs/payloads/$defs";

static SCHEMAS: LazyLock<(Schemas, HashMap<String, SchemaIndex>)> =
    LazyLock::new(|| compile(include_str!("schemas.json")).expect("schemas.json is valid"));

fn compile(text: &str) -> Option<(Schemas, HashMap<String, SchemaIndex>)> {
    let document: Value = serde_json::from_str(text).ok()?;
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    compiler.add_resource(LOCATION, document.clone()).ok()?;
    let mut by_type = HashMap::new();
    for name in document.pointer(PAYLOADS)?.as_object()?.keys() {
        let index = compiler.compile(&format!("{LOCATION}#{PAYLOADS}/{name}"), &mut schemas);
        by_type.insert(name.clone(), index.ok()?);
    }
    Some((schemas, by_type))
}

fn validate(type_name: &str, payload: &Value) -> Result<()> {
    let (schemas, by_type) = &*SCHEMAS;
    let index = by_type.get(type_name).with_context(|| format!("unknown type `{type_name}`"))?;
    let Err(error) = schemas.validate(payload, *index) else { return Ok(()) };
    let cause = std::iter::successors(Some(&error), |error| error.causes.first()).last();
    let cause = cause.unwrap_or(&error);
    bail!("payload{}: {}", cause.instance_location.to_string().replace('/', "."), cause.kind)
}

pub fn read(message: &Message) -> Result<Incoming> {
    let event: Incoming = serde_json::from_slice(message.body()).context("not an event")?;
    validate(&event.type_name, &event.payload)?;
    Ok(event)
}

pub fn checked(reply: Outgoing) -> Result<Outgoing> {
    if reply.to.is_some() {
        validate(reply.type_name, &reply.payload).context("its own answer is not valid")?;
    }
    Ok(reply)
}

/// Enough of an invalid message to answer it with one dead letter. Its key is not the one that it
/// bears, so a mended copy does not count as a duplicate.
pub fn salvage(message: &Message) -> Incoming {
    let body: Value = serde_json::from_slice(message.body()).unwrap_or_default();
    let conversation = String::from_utf8_lossy(message.key().unwrap_or_default()).into_owned();
    Incoming {
        id: body["id"].as_str().unwrap_or_default().to_owned(),
        idempotency_key: format!("{conversation}:{}", hex::encode(Sha256::digest(message.body()))),
        conversation,
        ..Incoming::default()
    }
}

pub fn dead_letter(message: &Message, error: &anyhow::Error) -> Outgoing {
    let letter = json!({
        "error": format!("{error:#}"),
        "topic": message.topic(),
        "original": String::from_utf8_lossy(message.body()),
    });
    Outgoing::result(DEAD_LETTER, letter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drifted_field_is_named() {
        let invoice = json!({"number": "INV-1", "vendor": "mill", "cents": 5});
        let flaw = |confidence: Value| {
            let payload = json!({"invoice": invoice, "confidence": confidence});
            validate("extracted", &payload).err().map(|error| error.to_string())
        };
        assert_eq!(flaw(json!(0.9)), None);
        for drifted in [json!("High"), json!("0.9"), json!(90), Value::Null] {
            assert!(flaw(drifted).unwrap().starts_with("payload.confidence: "));
        }
    }
}
