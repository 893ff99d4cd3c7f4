//! Server-sent events.

use std::borrow::Cow;

use serde_json::Value;

use crate::model::encoding::unmarked;

fn lines(event: &[u8]) -> impl Iterator<Item = &str> {
    std::str::from_utf8(unmarked(event)).unwrap_or_default().lines()
}

/// The data of `event`. `None` for a comment or a keep-alive.
pub fn data(event: &[u8]) -> Option<String> {
    let values = lines(event).filter_map(|line| line.strip_prefix("data:"));
    let values: Vec<_> = values.map(|value| value.strip_prefix(' ').unwrap_or(value)).collect();
    Some(values.join("\n")).filter(|data| !data.is_empty())
}

pub fn name(event: &[u8]) -> Option<&str> {
    lines(event).find_map(|line| line.strip_prefix("event:")).map(str::trim)
}

pub fn event(name: Option<&str>, data: &str) -> Vec<u8> {
    let name = name.map(|name| format!("event: {name}\n")).unwrap_or_default();
    let data: Cow<'_, str> =
        if data.contains('\n') { data.replace('\n', "\ndata: ").into() } else { data.into() };
    [&name, "data: ", &data, "\n\n"].concat().into()
}

/// An event that is named for its data's `type`.
pub fn named(data: &Value) -> Vec<u8> {
    event(data["type"].as_str(), &data.to_string())
}

/// Returns the event `original` with its data replaced. Its name and id are kept.
pub fn with_data(original: &[u8], data: &str) -> Vec<u8> {
    let kept = lines(original).filter(|line| !line.is_empty() && !line.starts_with("data:"));
    kept.flat_map(|line| line.bytes().chain(*b"\n")).chain(event(None, data)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_data_keeps_the_id_by_which_a_client_resumes() {
        assert_eq!(with_data(b"id: 7\r\ndata: a\r\n\r\n", "b\nc"), b"id: 7\ndata: b\ndata: c\n\n");
    }
}
