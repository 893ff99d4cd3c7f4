//! A number, code or short field of a payload, in four bytes.

use super::words::short;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Sort {
    /// A name, a state or a cursor.
    Label,
    /// A field that mixes letters and digits, as ids and random strings do.
    Code,
    Number,
    Percentage,
    /// A number with a unit of time.
    Duration,
}

/// The top 28 bits are from a hash or an `f32`. Then come one bit for `IN_PROSE` and three for the
/// `Sort`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Value(u32);

const IN_PROSE: u32 = 0b1000;
const TAG: u32 = 0b1111;

impl Value {
    pub fn hashed(sort: Sort, hash: u64, in_prose: bool) -> Self {
        Self::new(short(hash), sort, in_prose)
    }

    /// Parses `token` as an amount, such as `12`, `0.4s`, `v3` or `3rd`. The unit may also be the
    /// first word of `after`.
    pub fn amount(token: &[u8], after: &[u8], in_prose: bool) -> Option<Self> {
        let token = token.strip_prefix(b"v").unwrap_or(token);
        let (mut amount, mut scale, mut read) = (0.0, None, 0);
        for &byte in token {
            match byte {
                b'0'..=b'9' => {
                    amount = amount * 10.0 + f64::from(byte - b'0');
                    scale = scale.map(|scale: f64| scale * 10.0);
                }
                b'.' if scale.is_none() && read > 0 => scale = Some(1.0),
                _ => break,
            }
            read += 1;
        }
        let sort = match &token[read..] {
            _ if read == 0 => return None,
            b"" if in_prose => sort_by_unit(leading_word(after)).unwrap_or(Sort::Number),
            b"" | b"st" | b"nd" | b"rd" | b"th" => Sort::Number,
            unit => sort_by_unit(unit)?,
        };
        Some(Self::new(((amount / scale.unwrap_or(1.0)) as f32).to_bits(), sort, in_prose))
    }

    fn new(bits: u32, sort: Sort, in_prose: bool) -> Self {
        Self(bits & !TAG | if in_prose { IN_PROSE } else { 0 } | sort as u32)
    }

    pub fn halves(self) -> [u16; 2] {
        [self.0 as u16, (self.0 >> 16) as u16]
    }

    pub fn from_halves([low, high]: [u16; 2]) -> Self {
        Self(u32::from(high) << 16 | u32::from(low))
    }

    pub fn sort(self) -> Sort {
        match self.0 & TAG & !IN_PROSE {
            0 => Sort::Label,
            1 => Sort::Code,
            2 => Sort::Number,
            3 => Sort::Percentage,
            _ => Sort::Duration,
        }
    }

    /// Whether the value is inside free text, and not a field of its own.
    pub fn in_prose(self) -> bool {
        self.0 & IN_PROSE != 0
    }

    /// The numeric value, accurate to six digits. `None` for a label or a code.
    pub fn size(self) -> Option<f32> {
        (!matches!(self.sort(), Sort::Label | Sort::Code)).then(|| f32::from_bits(self.0 & !TAG))
    }
}

fn leading_word(text: &[u8]) -> &[u8] {
    let text = text.strip_prefix(b" ").unwrap_or(text);
    let letters = text.iter().take(13).take_while(|byte| byte.is_ascii_alphabetic()).count();
    &text[..if text.starts_with(b"%") { 1 } else { letters }]
}

fn sort_by_unit(unit: &[u8]) -> Option<Sort> {
    match unit.strip_suffix(b"s").filter(|stem| stem.len() > 1).unwrap_or(unit) {
        b"%" | b"percent" => Some(Sort::Percentage),
        b"s" | b"ms" | b"sec" | b"second" | b"millisecond" | b"min" | b"minute" | b"hour" => {
            Some(Sort::Duration)
        }
        _ => None,
    }
}
