#![allow(unused_variables)]
use super::{Entry, LogError};

/// Entries of a topic in order, up to a fixed end. A clone goes on from the same place by itself.
#[derive(Clone)]
pub struct Scan {}

impl Scan {
    /// The next entries, about a megabyte of them. None at the end.
    pub async fn next(&mut self) -> Result<Vec<Entry>, LogError> {
        todo!()
    }
}

pub struct CompactedWriter {}

impl CompactedWriter {
    /// Keeps `entry` under its own position, with `body` in place of its own if one is given.
    pub async fn push(&mut self, entry: &Entry, body: Option<&[u8]>) -> Result<(), LogError> {
        todo!()
    }
}
