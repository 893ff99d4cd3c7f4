//! Short formats for numbers.

use std::time::Duration;

use crate::model::text::grouped;
use crate::model::time::brief;

/// `950`, `1.2k`, `340k`, `5.1M`.
pub fn amount(mut value: f64) -> String {
    for unit in ["", "k", "M", "G", "T", "P"] {
        if value < 9.95 && !unit.is_empty() {
            return format!("{value:.1}{unit}");
        } else if value < 999.5 {
            return format!("{value:.0}{unit}");
        }
        value /= 1000.0;
    }
    format!("{value:.0}E")
}

/// As [`amount`], but a small value keeps a decimal.
pub fn rate(value: f64) -> String {
    if value > 0.0 && value < 9.95 { format!("{value:.1}") } else { amount(value) }
}

/// Always with four decimals, because one call often costs less than a cent.
pub fn money(dollars: f64) -> String {
    match dollars {
        ..=0.0 => "-".to_owned(),
        ..0.0001 => "<$0.0001".to_owned(),
        ..1000.0 => format!("${dollars:.4}"),
        _ => format!("${}", grouped(dollars.round() as u64)),
    }
}

/// `12k tokens ($0.3100)`, or without the price if there is none.
pub fn spend(tokens: u64, dollars: f64) -> String {
    let tokens = format!("{} tokens", amount(tokens as f64));
    if dollars > 0.0 { format!("{tokens} ({})", money(dollars)) } else { tokens }
}

pub fn latency(duration: Option<Duration>) -> String {
    duration.map_or_else(|| "-".to_owned(), brief)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_never_takes_more_than_four_cells() {
        let shown = [0.0, 999.0, 999.6, 9_960.0, 999_600.0, u64::MAX as f64].map(amount);
        assert_eq!(shown, ["0", "999", "1.0k", "10k", "1.0M", "18E"]);
    }

    #[test]
    fn small_and_large_costs_have_the_same_decimals() {
        let shown = [0.000_01, 0.0836, 0.46, 12.5, 1234.5].map(money);
        assert_eq!(shown, ["<$0.0001", "$0.0836", "$0.4600", "$12.5000", "$1,235"]);
    }
}
