//! Keeps credentials in headers out of recordings and off the screen.

use bytes::Bytes;

use crate::model::Message;

const MASK: &[u8] = b"[masked]";
const SECRET_PARTS: [&str; 9] = [
    "authorization",
    "password",
    "passwd",
    "secret",
    "cookie",
    "credential",
    "apikey",
    "accesskey",
    "privatekey",
];
/// As endings only: `input_tokens` is a count, and `author` is a name.
const SECRET_ENDINGS: [&str; 5] = ["token", "auth", "jwt", "bearer", "subscriptionkey"];

pub fn mask_credentials(message: &mut Message) {
    for header in &mut message.headers {
        if header.value.as_ref().is_some_and(|value| is_credential(&header.name, value)) {
            header.value = Some(Bytes::from_static(MASK));
        }
    }
}

pub fn is_credential(name: &str, value: &[u8]) -> bool {
    let name: crate::model::Text =
        name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    SECRET_PARTS.iter().any(|part| name.contains(part))
        || SECRET_ENDINGS.iter().any(|ending| name.trim_end_matches("value").ends_with(ending))
        || value.get(..7).is_some_and(|start| start.eq_ignore_ascii_case(b"bearer "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_masked_and_look_alikes_are_kept() {
        let masked = |name, value: &str| {
            let mut message = Message::new("t", "").with_header(name, value);
            mask_credentials(&mut message);
            message.headers().any(|(_, value)| value == Some(MASK))
        };
        for name in ["Authorization", "X-API-Key", "x_auth_token", "Set-Cookie", "clientSecret"] {
            assert!(masked(name, "v"), "{name}");
        }
        assert!(masked("forwarded", "Bearer abc"));
        for name in ["idempotency-key", "input_tokens", "author", "ce_id"] {
            assert!(!masked(name, "v"), "{name}");
        }
    }
}
