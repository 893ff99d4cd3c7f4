//! How long to wait.

use std::time::Duration;

use super::Dice;
use crate::model::Fault;

const DEFAULT_DELAY_MS: u64 = 500;

#[derive(Clone, Copy, Debug)]
pub struct Latency {
    delay_ms: u64,
    jitter_ms: u64,
    factor: Option<f64>,
}

impl Latency {
    pub fn of(fault: &Fault) -> Self {
        let default = if fault.factor.is_some() { 0 } else { DEFAULT_DELAY_MS };
        Self {
            delay_ms: fault.delay_ms.unwrap_or(default),
            jitter_ms: fault.jitter_ms.unwrap_or(0),
            factor: fault.factor,
        }
    }

    /// The wait before the operation.
    pub fn delay(self, dice: &Dice) -> Duration {
        let jitter = self.jitter_ms as f64 * dice.jitter();
        Duration::from_millis((self.delay_ms as f64 + jitter).max(0.0) as u64)
    }

    /// Whether it depends on how long the operation really takes.
    pub fn stretches(self) -> bool {
        self.factor.is_some()
    }

    /// The wait after an operation that really `took` this long.
    pub fn stretch(self, took: Duration) -> Duration {
        self.factor.map_or(Duration::ZERO, |factor| took.mul_f64(factor - 1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jitter_spreads_the_delay_both_ways_within_its_bound() {
        let fault = Fault::from_flags("latency", [("delay", "1s"), ("jitter", "200ms")]).unwrap();
        let delays =
            (0..500).map(|n| Latency::of(&fault).delay(&Dice::new(&fault, "m", n)).as_millis());
        let (least, most) = (delays.clone().min().unwrap(), delays.max().unwrap());
        assert!((800..820).contains(&least) && (1180..=1200).contains(&most), "{least}..{most}");
    }
}
