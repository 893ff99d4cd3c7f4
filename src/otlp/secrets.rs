//! Masks the credentials in an export before anything else sees it.

use crate::credentials::mask_of_attribute;
use crate::decode::spans::visit_attributes;
use crate::intercept::secrets::masked;

/// `export` is OTLP JSON. Attributes are masked by their names and values, and so are the members
/// of any JSON inside their strings, such as a tool's arguments.
pub fn without_secrets(export: &str) -> String {
    let (mut text, mut copied) = (String::with_capacity(export.len()), 0);
    visit_attributes(export, &mut |key, value| {
        let start = value.as_ptr().addr() - export.as_ptr().addr();
        // Skip an attribute that is nested inside one that was already masked.
        if let Some(mask) = mask_of_attribute(key, value).filter(|_| start >= copied) {
            text.extend([&export[copied..start], "\"", &mask, "\""]);
            copied = start + value.len();
        }
    });
    text += &export[copied..];
    masked(&text).into_owned()
}
