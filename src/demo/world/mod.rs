//! The simulated world outside the fleet: its work, its model provider and its tools.

mod answers;
pub mod intake;
mod model_server;
mod payments;
mod tools;

pub use answers::Task;
use fastrand::Rng;
pub use model_server::{MODEL, ModelServer};
pub use tools::{Tool, Tools};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The same seed and request give the same answer after the same time, in whatever order they come.
fn chance(seed: u64, request: &[u8]) -> Rng {
    Rng::with_seed(xxh3_64_with_seed(request, seed))
}

fn reference(prefix: &str, chance: &mut Rng) -> String {
    format!("{prefix}-{}", chance.u32(10_000..100_000))
}
