//! Random choices that depend only on the seed, the fault and the message, so that runs repeat.

use sha2::{Digest, Sha256};

use crate::model::Fault;

/// Four independent random numbers, which decide whether to hit, the field, the mode and the
/// jitter. They come from SHA-256, because every language has it.
#[derive(Clone)]
pub struct Dice([u8; 32]);

impl Dice {
    pub fn new(fault: &Fault, identity: &str, attempt: u32) -> Self {
        let on = fault.on.map_or("", |point| point.name());
        let [agent, topic, tool, type_name, field] =
            [&fault.agent, &fault.topic, &fault.tool, &fault.type_name, &fault.field]
                .map(|part| part.as_deref().unwrap_or(""));
        let (seed, kind) = (fault.seed.unwrap_or(0), &fault.kind);
        let text = format!(
            "{seed}\n{kind}\n{agent}\n{on}\n{topic}\n{tool}\n{type_name}\n{field}\n{identity}\n{attempt}"
        );
        Self(Sha256::digest(text).into())
    }

    fn word(&self, index: usize) -> u64 {
        u64::from_be_bytes(self.0.as_chunks::<8>().0[index])
    }

    /// From 0 up to but not including 1.
    fn share(&self, index: usize) -> f64 {
        (self.word(index) >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn hits(&self, fault: &Fault) -> bool {
        self.share(0) < fault.rate.unwrap_or(1.0)
    }

    pub fn pick_field<'a, T>(&self, fields: &'a [T]) -> Option<&'a T> {
        fields.get(self.word(1).checked_rem(fields.len() as u64)? as usize)
    }

    pub fn pick_mode<'a>(&self, modes: &[&'a str]) -> Option<&'a str> {
        modes.get(self.word(2).checked_rem(modes.len() as u64)? as usize).copied()
    }

    /// From -1 up to 1.
    pub fn jitter(&self) -> f64 {
        self.share(3) * 2.0 - 1.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hits(seed: &str, attempt: u32) -> Vec<u32> {
        let fault = Fault::from_flags("drop", [("rate", "10%"), ("seed", seed)]).unwrap();
        (0..5000).filter(|n| Dice::new(&fault, &n.to_string(), attempt).hits(&fault)).collect()
    }

    #[test]
    fn the_rate_holds_and_only_seed_or_attempt_change_the_hits() {
        assert!((430..570).contains(&hits("7", 0).len()));
        assert_eq!(hits("7", 0), hits("7", 0));
        assert_ne!(hits("7", 0), hits("8", 0));
        assert_ne!(hits("7", 0), hits("7", 1));
    }

    #[test]
    fn the_first_roll_is_what_the_manual_says() {
        // printf '0\ndrop\n\n\n\n\n\n\nm-1\n0' | sha256sum
        let fault = Fault::from_flags("drop", []).unwrap();
        assert_eq!(
            hex::encode(Dice::new(&fault, "m-1", 0).word(0).to_be_bytes()),
            "2e6a4aae9b772b95"
        );
    }
}
