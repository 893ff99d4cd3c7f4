//! Tests of the real binary and the public API.
//!
//! Those that need a service or another program are ignored by default; `.ci/run` runs them.

mod circles;
mod console;
mod contexts;
mod control;
mod events;
mod experiment;
mod explore;
mod exports;
mod fleets;
mod gate;
mod kafka;
mod kafka_sidecar;
mod layers;
mod main_job;
mod recording;
mod released;
mod scenarios;
mod schemas;
mod screen;
mod serve;
mod sidecar;
mod support;
mod traces;
mod trajectories;
mod watch;
