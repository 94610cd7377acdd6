//! The order of things: rounds, getting tables ready, snapshots, and what comes after the rows.

pub mod alterer;
pub mod foreign_keys;
pub mod indexes;
pub mod round;
pub mod rounds;
pub mod setup;
pub mod snapshot;
