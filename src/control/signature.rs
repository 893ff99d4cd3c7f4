//! Signs and verifies control messages.
//!
//! The signature is the message's last member and covers the bytes before it. So it needs no
//! canonical JSON, and no headers, which some buses lack.

use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::model::Namespace;
use crate::model::encoding::unmarked_text;

const PREFIX: &[u8] = br#","signature":""#;
const SUFFIX: &[u8] = br#""}"#;
const HEX_DIGITS: usize = 64;
/// Why an interceptor that has a secret refuses a command with no signature.
pub const UNSIGNED: &str = "it obeys signed messages only; set FAULTDECK_SECRET";

/// Has no `Display` and a blank `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// White space around it, such as a file's last newline, does not count.
    pub fn new(text: &str) -> Result<Self, String> {
        match unmarked_text(text).trim() {
            "" => Err("the shared secret is empty; give one, or leave it unset".to_owned()),
            secret => Ok(Self(secret.to_owned())),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

#[derive(Clone)]
pub struct Signer(Hmac<Sha256>);

impl Signer {
    /// The namespace is signed too, so that a message for staging cannot be copied to production.
    pub fn new(secret: &Secret, namespace: &Namespace) -> Self {
        let mac = Hmac::new_from_slice(secret.0.as_bytes()).expect("HMAC takes keys of any length");
        Self(Mac::chain_update(mac, format!("{namespace}\n")))
    }

    /// `object` is a JSON object with at least one member.
    pub fn sign(&self, object: &[u8]) -> Vec<u8> {
        let signature = hex::encode(self.0.clone().chain_update(object).finalize().into_bytes());
        let open = object.strip_suffix(b"}").unwrap_or(object);
        [open, PREFIX, signature.as_bytes(), SUFFIX].concat()
    }

    pub fn verify(&self, message: &[u8]) -> Result<(), &'static str> {
        let (open, signature) = split(message.trim_ascii_end()).ok_or(UNSIGNED)?;
        let mac = self.0.clone().chain_update(open).chain_update(b"}");
        mac.verify_slice(&signature).map_err(|_| "the signature is wrong; use its shared secret")
    }
}

fn split(message: &[u8]) -> Option<(&[u8], Vec<u8>)> {
    let (rest, digits) = message.strip_suffix(SUFFIX)?.split_last_chunk::<HEX_DIGITS>()?;
    Some((rest.strip_suffix(PREFIX)?, hex::decode(digits).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signer(secret: &str, namespace: &str) -> Signer {
        Signer::new(&Secret::new(secret).unwrap(), &namespace.parse().unwrap())
    }

    #[test]
    fn the_signature_is_what_openssl_computes() {
        // printf 'faultdeck\n{"version":1,"type":"ping"}' | openssl dgst -sha256 -hmac s3cret
        let signed = signer("s3cret\n", "faultdeck").sign(br#"{"version":1,"type":"ping"}"#);
        let expected = r#"{"version":1,"type":"ping","signature":"4073313778b6d2bcddff7f70bf66bc3fcb47c5d8cb250074ad1d3dab9e91dc5e"}"#;
        assert_eq!(String::from_utf8(signed).unwrap(), expected);
    }

    #[test]
    fn any_change_of_text_secret_or_namespace_is_caught() {
        let signed = signer("s", "prod").sign(br#"{"rate":0.1}"#);
        assert_eq!(signer("s", "prod").verify(&signed), Ok(()));
        assert!(signer("t", "prod").verify(&signed).is_err());
        assert!(signer("s", "staging").verify(&signed).is_err());
        for index in 0..signed.len() {
            let mut changed = signed.clone();
            changed[index] ^= 1;
            assert!(signer("s", "prod").verify(&changed).is_err(), "byte {index}");
        }
    }
}
