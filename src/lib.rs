//! Geminga, a drop-in Apache Pulsar broker. `docs/architecture.md` describes the layers.
#![allow(dead_code, unused_imports)]

mod admin;
mod bookie;
mod broker;
mod cli;
mod client;
mod clock;
mod config;
mod disk;
mod ledger;
mod managed_ledger;
mod metadata;
mod names;
mod node;
mod protocol;
mod service;

pub use cli::run;
