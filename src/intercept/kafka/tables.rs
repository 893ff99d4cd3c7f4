//! Keys for the tables that connections share.

/// A hash to use as the key in a table that has no need to keep the names themselves.
pub fn key_of(parts: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(parts)
}
