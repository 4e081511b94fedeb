//! Geminga, a drop-in Apache Pulsar broker. `docs/architecture.md` describes the layers.

mod admin;
mod auth;
mod bookie;
mod broker;
mod cli;
mod client;
mod clock;
mod cluster;
mod cold;
mod config;
mod console;
mod disk;
mod embedded;
#[cfg(test)]
mod fixtures;
mod functions;
mod host;
mod ledger;
mod managed_ledger;
mod metadata;
mod names;
mod node;
mod policy;
mod protocol;
mod service;
#[cfg(test)]
mod simulation;
#[cfg(feature = "sql")]
mod sql;
mod tls;
mod websocket;

// The binary's way in, and no part of the library's interface.
#[doc(hidden)]
pub use cli::run;
pub use embedded::TestBroker;
