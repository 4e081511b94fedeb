//! Transactions against the real binary, at the level of frames.

#[path = "../support/mod.rs"]
mod support;

mod acks;
mod admin;
mod client;
mod coordinator;
mod crashes;
mod roles;
mod sends;
