//! Compaction against the real binary.

#[path = "../support/mod.rs"]
mod support;

mod keeping;
mod messages;
mod view;
