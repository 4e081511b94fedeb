//! An entry of a topic: one message or one batch, as the producer sent it.

use std::num::NonZeroU32;

use bytes::Bytes;

use super::{BatchBits, LogError};
use crate::{
    names::Position,
    protocol::{BodyError, MessageBody, Stamp, Summary},
};

/// An entry that has no position yet.
#[derive(Clone, Debug)]
pub struct NewEntry {
    pub(super) body: Bytes,
    batch_size: Option<NonZeroU32>,
    pub(super) publish_time_ms: u64,
    is_chunk: bool,
}

impl NewEntry {
    pub fn new(body: &MessageBody, summary: &Summary<'_>) -> Self {
        Self {
            body: body.bytes().clone(),
            is_chunk: summary.chunk.is_some(),
            batch_size: summary.batch_size.and_then(NonZeroU32::new),
            publish_time_ms: summary.publish_time_ms,
        }
    }

    pub fn messages(&self) -> u32 {
        self.batch_size.map_or(1, NonZeroU32::get)
    }

    pub fn summary(&self) -> Summary<'_> {
        Summary::read(&self.body).unwrap_or_default()
    }

    /// Lets go of the buffer that it was read into, for an entry that has to wait.
    pub fn unshare(&mut self) {
        self.body = Bytes::copy_from_slice(&self.body);
    }

    pub fn size(&self) -> usize {
        self.body.len()
    }

    /// `stored` is a stamp followed by this entry's body.
    pub(super) fn placed(self, position: Position, stored: Bytes) -> Entry {
        Entry {
            position,
            stamp_bytes: (stored.len() - self.body.len()) as u16,
            is_chunk: self.is_chunk,
            is_thinned: false,
            stored,
            batch_size: self.batch_size,
            publish_time_ms: self.publish_time_ms,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    position: Position,
    stored: Bytes,
    stamp_bytes: u16,
    is_chunk: bool,
    /// Compaction has left out some of its messages.
    is_thinned: bool,
    batch_size: Option<NonZeroU32>,
    publish_time_ms: u64,
}

impl Entry {
    /// Every entry was checked before it was stored, so one that does not parse is damaged.
    pub(super) fn parse(position: Position, stored: Bytes) -> Result<Self, LogError> {
        let damaged = |cause| LogError::damaged(format_args!("entry {position}"), cause);
        let (_, body) = Stamp::split(&stored).map_err(damaged)?;
        let summary = Summary::read(body).map_err(damaged)?;
        Ok(Self {
            position,
            stamp_bytes: u16::try_from(stored.len() - body.len())
                .map_err(|_| damaged(BodyError::Malformed("its stamp is too long")))?,
            is_chunk: summary.chunk.is_some(),
            is_thinned: summary.is_thinned,
            batch_size: summary.batch_size.and_then(NonZeroU32::new),
            publish_time_ms: summary.publish_time_ms,
            stored,
        })
    }

    /// Takes back an entry that its ledger could not confirm.
    pub(super) fn unplaced(self) -> NewEntry {
        NewEntry {
            is_chunk: self.is_chunk,
            batch_size: self.batch_size,
            publish_time_ms: self.publish_time_ms,
            body: self.into_bytes(false),
        }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    pub fn batch_size(&self) -> Option<u32> {
        self.batch_size.map(NonZeroU32::get)
    }

    pub fn messages(&self) -> u32 {
        self.batch_size().unwrap_or(1)
    }

    pub fn publish_time_ms(&self) -> u64 {
        self.publish_time_ms
    }

    pub fn stamp(&self) -> Option<Stamp> {
        Stamp::split(&self.stored).ok()?.0
    }

    /// When the broker stored it, by the broker's own clock.
    pub fn broker_time_ms(&self) -> u64 {
        self.stamp()
            .map_or(self.publish_time_ms, |it| it.broker_time_ms)
    }

    pub fn summary(&self) -> Summary<'_> {
        Summary::read(self.body()).unwrap_or_default()
    }

    #[inline]
    pub fn is_chunk(&self) -> bool {
        self.is_chunk
    }

    /// The messages of its batch that compaction has kept, unless that is all of them.
    #[inline]
    pub fn survivors(&self) -> Option<BatchBits> {
        self.is_thinned
            .then(|| BatchBits::of_indexes(self.summary().surviving_indexes()))
    }

    pub fn body(&self) -> &[u8] {
        &self.stored[self.stamp_bytes as usize..]
    }

    /// Its size in a ledger.
    pub(super) fn stored_size(&self) -> usize {
        self.stored.len()
    }

    /// What follows the command in a MESSAGE frame.
    pub fn into_bytes(mut self, with_stamp: bool) -> Bytes {
        if !with_stamp {
            bytes::Buf::advance(&mut self.stored, self.stamp_bytes as usize);
        }
        self.stored
    }
}
