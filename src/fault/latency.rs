//! How long to wait.

use std::time::Duration;

use super::Dice;
use crate::model::Fault;

const DEFAULT_DELAY_MS: u64 = 500;

/// The wait before the operation.
pub fn delay(fault: &Fault, dice: &Dice) -> Duration {
    let default = if fault.factor.is_some() { 0 } else { DEFAULT_DELAY_MS };
    let jitter = fault.jitter_ms.unwrap_or(0) as f64 * dice.jitter();
    Duration::from_millis((fault.delay_ms.unwrap_or(default) as f64 + jitter).max(0.0) as u64)
}

/// The wait after an operation that really `took` this long.
pub fn stretch(fault: &Fault, took: Duration) -> Duration {
    fault.factor.map_or(Duration::ZERO, |factor| took.mul_f64(factor - 1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jitter_spreads_the_delay_both_ways_within_its_bound() {
        let fault = Fault::from_flags("latency", [("delay", "1s"), ("jitter", "200ms")]).unwrap();
        let delays = (0..500).map(|n| delay(&fault, &Dice::new(&fault, "m", n)).as_millis());
        let (least, most) = (delays.clone().min().unwrap(), delays.max().unwrap());
        assert!((800..820).contains(&least) && (1180..=1200).contains(&most), "{least}..{most}");
    }
}
