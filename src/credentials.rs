//! Recognizes credentials by their name or by the format of their value, and masks those in headers
//! so that they are neither recorded nor shown.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::Bytes;

use crate::decode::is_role_header;
use crate::model::text::words_of;
use crate::model::{Memo, Message, Text};

const MASK: &[u8] = b"[masked]";
/// A name that contains one of these is a credential's, ignoring case and separators.
const SECRET_PARTS: [&str; 11] = [
    "authorization",
    "authentication",
    "password",
    "passwd",
    "passphrase",
    "secret",
    "cookie",
    "credential",
    "apikey",
    "accesskey",
    "privatekey",
];
/// These match only as whole words, so that `author` is not taken for `auth`.
const SECRET_WORDS: [&str; 4] = ["auth", "jwt", "bearer", "pwd"];
/// These match only at the end of a name, because `input_tokens` and `token_count` are not secret.
const SECRET_ENDINGS: [&str; 5] = ["token", "auth", "jwt", "bearer", "subscriptionkey"];
/// A header that ends in one of these words, or in `key`, often holds a credential.
const SUSPECT_LAST_WORDS: [&str; 6] = ["token", "assertion", "pass", "passcode", "pin", "otp"];
/// Words that make a name ending in `key` ordinary data, as in `partition_key`.
const DATA_KEYS: &str = "idempotency dedup dedupe deduplication message msg record event partition \
    partitioning routing ordering shard group grouping correlation conversation business aggregate \
    entity object cache sort primary foreign lookup original kafka public";

static SALT: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// Masks the credentials in the headers of `message`. A header that only might be a credential is
/// replaced by a fingerprint, so that it still works if the user maps it to a role.
pub fn mask_credentials(message: &mut Message) {
    for header in &mut message.headers {
        let Some(value) = &header.value else { continue };
        // Some clients write each header as a JSON string.
        let bare = value.trim_ascii_start();
        let bare = bare.strip_prefix(b"\"").unwrap_or(bare);
        if is_credential(&header.name, bare) {
            header.value = Some(Bytes::from_static(MASK));
        } else if is_suspect(&header.name, bare) && !is_role_header(&header.name) {
            header.value = Some(fingerprint(value).into());
        }
    }
}

fn fingerprint(value: &[u8]) -> String {
    format!("[masked {:012x}]", SALT.hash_one(value) >> 16)
}

/// What to put in place of a span's attribute, if it may hold a credential. `value` is JSON.
pub fn mask_of_attribute(name: &str, value: &str) -> Option<String> {
    let text = value.trim_start_matches('"');
    let is_secret_parameter = |pair: &str| {
        pair.split_once('=').is_some_and(|(name, _)| name == "key" || names_a_credential(name))
    };
    let is_url = name.split(['.', '_']).any(|word| matches!(word, "url" | "target"));
    let is_secret = is_credential(name, text.as_bytes())
        || is_suspect(name, b"")
        || is_url_with_password(text.as_bytes())
        || (is_url && text.split(['?', '&']).any(is_secret_parameter))
        || matches!(name, "process.command_args" | "process.command_line");
    is_secret.then(|| fingerprint(value.as_bytes()))
}

/// Only the start of `value` is looked at, so other text may follow it.
pub fn is_credential(name: &str, value: &[u8]) -> bool {
    thread_local!(static KNOWN: Memo<bool> = const { Memo::new() });
    KNOWN.with(|known| known.get(name.as_bytes(), || names_a_credential(name)))
        || after(value, "bearer ").is_some()
        || after(value, "basic ").is_some_and(is_user_and_password)
        || is_jwt(value)
}

/// Like [`is_credential`], but a weak sign is enough. Use it for headers and URL parameters.
pub fn may_be_credential(name: &str, value: &[u8]) -> bool {
    is_credential(name, value) || is_suspect(name, value)
}

fn names_a_credential(name: &str) -> bool {
    let joined = joined(name);
    SECRET_PARTS.iter().any(|part| joined.contains(part))
        || SECRET_ENDINGS.iter().any(|ending| joined.trim_end_matches("value").ends_with(ending))
        || words_of(name).any(|word| is_among(word, &SECRET_WORDS))
}

/// Whether there is a weak sign of a credential. These signs are too weak to use in a body, where
/// `issue_key` and `Basic training` are ordinary data.
fn is_suspect(name: &str, value: &[u8]) -> bool {
    let is_version = |word: &str| word.trim_start_matches(['v', 'V']).parse::<u32>().is_ok();
    let last =
        words_of(name).filter(|word| !is_version(word) && !is_among(word, &["value"])).last();
    let names_a_secret_key = || {
        let joined = joined(name);
        let (kind, _) = joined.rsplit_once("key").unwrap_or_default();
        !kind.is_empty() && !DATA_KEYS.split_whitespace().any(|data| kind.ends_with(data))
    };
    let ends_in_key =
        |word: &str| joined(word).trim_end_matches(|c: char| c.is_ascii_digit()).ends_with("key");
    last.is_some_and(|word| is_among(word, &SUSPECT_LAST_WORDS))
        || (last.is_some_and(ends_in_key) && names_a_secret_key())
        || after(value, "basic ").is_some()
        || memchr::memmem::find_iter(value, "eyJ").take(8).any(|at| is_jwt(&value[at..]))
        || is_url_with_password(value)
}

/// The letters and digits of `name`, in lower case.
fn joined(name: &str) -> Text {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

fn is_among(word: &str, known: &[&str]) -> bool {
    known.iter().any(|it| word.eq_ignore_ascii_case(it))
}

/// The rest of `value` after the prefix `start`, which is matched in any letter case.
fn after<'a>(value: &'a [u8], start: &str) -> Option<&'a [u8]> {
    let (given, rest) = value.split_at_checked(start.len())?;
    given.eq_ignore_ascii_case(start.as_bytes()).then_some(rest)
}

/// Splits off the letters, digits and `others` at the start of `text`.
fn split_run<'a>(text: &'a [u8], others: &[u8]) -> (&'a [u8], &'a [u8]) {
    let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || others.contains(byte);
    text.split_at(text.iter().take_while(is_part).count())
}

/// HTTP's basic scheme encodes `user:password` as base64.
fn is_user_and_password(text: &[u8]) -> bool {
    let decoded = BASE64_STANDARD_NO_PAD.decode(split_run(text, b"+/").0).unwrap_or_default();
    String::from_utf8(decoded).is_ok_and(|pair| pair.contains(':'))
}

/// A JSON Web Token has at least three parts in base64, and the first is a JSON object.
fn is_jwt(value: &[u8]) -> bool {
    let skip_part = |text| split_run(text, b"-_").1.strip_prefix(b".");
    value.starts_with(b"eyJ") && skip_part(value).and_then(skip_part).is_some()
}

fn is_url_with_password(value: &[u8]) -> bool {
    let Some(at) = memchr::memmem::find(value, b"://") else { return false };
    let authority = value[at + 3..].split(|byte| b"/ ".contains(byte)).next().unwrap_or_default();
    memchr::memrchr(b'@', authority).is_some_and(|end| authority[..end].contains(&b':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recorded(name: &str, value: &str) -> String {
        let mut message = Message::new("t", "").with_header(name, value);
        mask_credentials(&mut message);
        String::from_utf8(message.headers().next().unwrap().1.unwrap().to_vec()).unwrap()
    }

    #[test]
    fn a_header_is_masked_for_the_words_of_its_name() {
        let names = "Authorization X-API-Key x_auth_token Set-Cookie clientSecret authentication \
            x-auth-key x-openai-key x-functions-key x-goog-iap-jwt-assertion passphrase pwd dbPwd \
            X-Key licenseKey SIGNINGKEY x-vendor-key-v2 x-token-2 saml-assertion db_pass";
        for name in names.split_whitespace() {
            assert!(recorded(name, "hunter2").starts_with("[masked"), "{name}");
        }
    }

    #[test]
    fn a_header_of_any_name_is_masked_for_the_shape_of_its_value() {
        let jwt = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhIn0.";
        for value in ["Bearer abc", " \"bearer abc\"", "Basic dXNlcjpwdw==", jwt] {
            for name in ["forwarded", "idempotency-key", "session_id"] {
                assert_eq!(recorded(name, value), "[masked]", "{name}: {value}");
            }
        }
        for value in ["Basic abc", &format!("user={jwt}"), "amqp://me:hunter2@host/queue"] {
            assert!(recorded("forwarded", value).starts_with("[masked"), "{value}");
        }
    }

    #[test]
    fn what_the_observer_needs_is_kept() {
        let names = "idempotency-key X-Idempotency-Key dedupKey message-key partition-key routing-key \
            key kafka_receivedMessageKey ce_partitionkey traceparent tracestate input_tokens \
            x-token-count prompt_token_count total-tokens author keyword key-count ce_id passenger";
        for name in names.split_whitespace() {
            assert_eq!(recorded(name, "v"), "v", "{name}");
        }
        for (name, value) in [
            ("x-agent", "Basic Agent"),
            ("cursor", "eyJwYWdlIjoyfQ"),
            ("origin", "https://host:8080/a@b"),
        ] {
            assert_eq!(recorded(name, value), value);
        }
    }

    #[test]
    fn the_values_of_a_key_that_is_only_suspect_stay_equal_or_distinct() {
        let mask = |value| recorded("x-order-key", value);
        assert!(mask("a") == mask("a") && mask("a") != mask("b") && mask("a") != "a");
    }
}
