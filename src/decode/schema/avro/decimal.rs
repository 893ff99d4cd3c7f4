//! Avro's decimals. Each is a big-endian integer in two's complement, and the schema's `scale` says
//! how many of its digits follow the decimal point.

/// The number of digits that fit in 128 bits. A longer decimal is shown as bytes.
const MAX_DIGITS: usize = 38;

/// Decodes a decimal to a JSON number.
pub fn to_text(bytes: &[u8], scale: usize) -> Option<String> {
    let sign = i128::from((*bytes.first()? as i8).min(0).signum());
    let append = |number: i128, byte: &u8| number.checked_mul(256)?.checked_add(i128::from(*byte));
    let number = bytes.iter().try_fold(sign, append).filter(|_| scale <= MAX_DIGITS)?;
    let digits = format!("{:0width$}", number.unsigned_abs(), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let (minus, point) = (if number < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" });
    Some([minus, whole, point, fraction].concat())
}

/// Encodes the JSON number `text`, in `size` bytes if that is given. Returns `None` unless it fits
/// without rounding.
pub fn from_text(
    text: &str,
    precision: usize,
    scale: usize,
    size: Option<usize>,
) -> Option<Vec<u8>> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    let zeros = "0".repeat(scale.checked_sub(fraction.len()).filter(|_| scale <= MAX_DIGITS)?);
    let number: i128 = [whole, fraction, &zeros].concat().parse().ok()?;
    let digits = number.unsigned_abs().checked_ilog10().map_or(0, |log| log as usize + 1);
    let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
    let needed = (i128::BITS - sign_bits) as usize / 8 + 1;
    let padding = size.unwrap_or(needed).checked_sub(needed).filter(|it| *it <= MAX_DIGITS)?;
    let padding = vec![if number < 0 { 0xff } else { 0 }; padding];
    (digits <= precision)
        .then(|| [&padding, &number.to_be_bytes()[size_of::<i128>() - needed..]].concat())
}
