//! Takes the fields in `ignore_fields` out of a payload.

use serde_json::Value;

use crate::observe::rules::Globs;

/// Returns the payload without the ignored fields. `None` if `fields` is empty or the payload is
/// not JSON.
pub fn without_fields(payload: &[u8], fields: &Globs) -> Option<String> {
    if fields.is_empty() {
        return None;
    }
    let mut value = serde_json::from_slice(payload).ok()?;
    remove(&mut value, "payload", fields);
    Some(value.to_string())
}

/// A field matches by its name or by its dotted path. Paths have no array indices.
fn remove(value: &mut Value, path: &str, fields: &Globs) {
    match value {
        Value::Object(members) => members.retain(|name, member| {
            let path = format!("{path}.{name}");
            remove(member, &path, fields);
            !fields.matches(name) && !fields.matches(&path)
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| remove(item, path, fields)),
        _ => {}
    }
}
