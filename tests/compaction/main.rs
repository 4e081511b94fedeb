//! Compaction, and reading a message by its id, against the real binary.

#[path = "../support/mod.rs"]
mod support;

mod by_id;
mod keeping;
mod messages;
mod view;
