//! Interceptors: the running parts that obey the control topic and apply faults to traffic.

mod controller;
mod crashes;
mod delays;
mod engine;
#[cfg(feature = "cli")]
pub mod http;
#[cfg(feature = "cli")]
pub mod kafka;
#[cfg(feature = "cli")]
pub mod mcp;
pub mod middleware;
mod outcomes;
#[cfg(feature = "cli")]
pub mod relay;
pub(crate) mod secrets;
#[cfg(feature = "cli")]
pub mod sidecar;
mod telemetry;
