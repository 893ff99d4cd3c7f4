//! Chaos engineering for event-driven multi-agent LLM systems.
//!
//! This library is the [`Interceptor`]: middleware that a Rust agent puts around what it
//! publishes, consumes and calls, and that applies the faults armed with the `faultdeck` command.
//!
//! ```
//! use faultdeck::{Call, Interceptor};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # async fn charge(_: &str) -> std::io::Result<Vec<u8>> { Ok(b"paid".to_vec()) }
//! let chaos = Interceptor::builder("payment").start()?;
//! let request = r#"{"order": 17}"#;
//! let receipt = chaos.call(Call::tool("charge", request), charge(request)).await?;
//! assert_eq!(receipt, b"paid");
//! # Ok(())
//! # }
//! ```
//!
//! The default feature `cli` builds the `faultdeck` command, with its console, sidecars and demo.
//! An agent needs none of that, so depend on this crate with `default-features = false`.

// The modules that the interceptor shares with the command hold much that only the command uses.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod bus;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod console;
mod control;
mod credentials;
mod decode;
#[cfg(feature = "cli")]
mod demo;
#[cfg(feature = "cli")]
mod experiment;
#[cfg(feature = "cli")]
mod explore;
mod fault;
#[cfg(all(feature = "cli", any(test, fuzzing)))]
#[doc(hidden)]
pub mod fuzz;
mod intercept;
mod model;
#[cfg(feature = "cli")]
mod net;
#[cfg(feature = "cli")]
mod observe;
#[cfg(feature = "cli")]
mod otlp;
#[cfg(feature = "cli")]
mod recording;
#[cfg(feature = "cli")]
mod registry;
#[cfg(feature = "cli")]
mod report;
#[cfg(feature = "cli")]
mod serve;
#[cfg(feature = "cli")]
mod session;
#[cfg(test)]
mod testing;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::run as run_command_line;
pub use intercept::middleware::{
    Builder, Call, Error, Inbox, Injected, Interceptor, Publisher, SetupError,
};
pub use model::Message;
