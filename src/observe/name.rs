//! The name of an event, in a form that is cheap to keep in many places.

use std::fmt;

use crate::model::Text;

/// Enough for a UUID. `Text` would allocate for every copy of a string that long.
const INLINE_BYTES: usize = 38;

#[derive(Clone, PartialEq, Eq)]
pub enum Name {
    Short(u8, [u8; INLINE_BYTES]),
    Long(Box<str>),
}

impl Name {
    pub fn new(text: &str) -> Self {
        let mut bytes = [0; INLINE_BYTES];
        let Some(start) = bytes.get_mut(..text.len()) else { return Self::Long(text.into()) };
        start.copy_from_slice(text.as_bytes());
        Self::Short(text.len() as u8, bytes)
    }

    fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Short(length, bytes) => &bytes[..usize::from(*length)],
            Self::Long(text) => text.as_bytes(),
        }
    }

    pub fn is(&self, text: &str) -> bool {
        self.as_bytes() == text.as_bytes()
    }

    pub fn text(&self) -> Text {
        Text::from_utf8(self.as_bytes()).unwrap_or_default()
    }

    /// The bytes that it uses on the heap.
    pub fn heap(&self) -> usize {
        if let Self::Long(text) = self { text.len() } else { 0 }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_of_any_length_comes_back_whole() {
        for length in [0, 1, 18, 19, 20, 128] {
            let text = "é".repeat(length);
            let name = Name::new(&text);
            assert!(name.is(&text) && !name.is(&format!("{text}\0")));
            assert_eq!(name.text(), text);
        }
    }
}
