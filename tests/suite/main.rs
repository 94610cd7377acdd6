//! Drives the `rowferry` binary against real servers and real guests. `tests/run` starts the servers.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod harness;

mod commands;
mod connections;
mod exposure;
mod resume;
mod routing;
mod schema;
mod transforms;
mod values;
mod writes;
