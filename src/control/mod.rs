//! The control plane's logic: its wire format, and how an interceptor handles each command.

mod armory;
mod signature;
pub mod wire;

pub use armory::{Armed, Armory, Capabilities, News, Now};
pub use signature::{Secret, Signer, UNSIGNED};
