//! Ids for the tool calls that faults make up. Providers check the form of an id that comes back.

use xxhash_rust::xxh3::xxh3_64_with_seed;

const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
const HEX: &[u8] = b"0123456789abcdef";
/// With fewer random characters, two ids in one conversation could well be the same.
const MIN_RANDOM_CHARS: usize = 6;

/// A new id with the prefix, the length and the kind of characters of `example`.
pub fn like(example: &str, nonce: u64) -> String {
    let start = example.rfind(|c: char| !c.is_ascii_alphanumeric()).map_or(0, |at| at + 1);
    let (prefix, tail) = example.split_at(example.ceil_char_boundary(start));
    let alphabet = match tail.as_bytes() {
        tail if tail.iter().all(u8::is_ascii_digit) => &HEX[..10],
        tail if tail.iter().all(|byte| HEX.contains(byte)) => HEX,
        _ => ALPHABET,
    };
    let mut random = fastrand::Rng::with_seed(xxh3_64_with_seed(example.as_bytes(), nonce));
    let tail = (0..tail.len().max(MIN_RANDOM_CHARS))
        .map(|_| char::from(alphabet[random.usize(..alphabet.len())]));
    prefix.chars().chain(tail).collect()
}

/// Chooses the id for a tool call that a fault puts in a reply. It reuses `own`, the id of a call
/// in the real reply, if there is one. Otherwise it makes a new id in the format of `earlier`, or
/// of `usual` if `earlier` is empty.
pub fn choose(own: Option<&str>, earlier: &str, usual: &str, nonce: u64) -> String {
    let example = if earlier.is_empty() { usual } else { earlier };
    own.filter(|id| !id.is_empty()).map_or_else(|| like(example, nonce), str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_id_has_the_form_of_the_provider_s_own() {
        for (example, prefix) in [
            ("D681PevKs", ""),
            ("call_qbEiQ4HdHutj0aVuIQGIKbhN", "call_"),
            ("toolu_bdrk_01A09q90qw90lq917835lq9", "toolu_bdrk_"),
            ("é—chatcmpl-tool-0f3a9c77", "é—chatcmpl-tool-"),
        ] {
            let (id, other) = (like(example, 1), like(example, 2));
            assert!(id != example && id != other && id.len() == example.len(), "{id}");
            assert!(id.strip_prefix(prefix).unwrap().chars().all(|c| c.is_ascii_alphanumeric()));
        }
        let numbered = like("functions.search:0", 1);
        assert!(numbered.strip_prefix("functions.search:").unwrap().parse::<u32>().is_ok());
    }
}
