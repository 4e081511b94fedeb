//! Pulsar's binary protocol: frames, commands, and the layout of an entry. No sockets, no state.

mod codec;
mod command;
mod content;
mod entry;
mod fields;
mod frame;
#[cfg(test)]
mod fuzz;
mod marker;
mod message;
mod replica;

pub use codec::{PayloadError, compress, decompress};
pub use command::{Command, WireCommand};
pub use content::{Batch, Content};
pub use entry::{BodyError, MAX_BATCH_MESSAGES, MessageBody, Stamp, Summary, crc32c, encode_body};
pub use frame::{
    FRAME_OVERHEAD_BYTES, Frame, FrameError, encode_frame, encode_frame_with, split_frame,
};
pub use marker::Marker;
pub use message::{Message, Unpacker};
pub use replica::{Replica, Source, replicator_name, source_cluster, target_cluster};

use crate::names::Position;

/// Generated from `proto/PulsarApi.proto`, which also has the commands that Geminga refuses.
#[allow(dead_code, clippy::all)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/pulsar.proto.rs"));
}

/// The newest protocol version that Geminga speaks.
pub const PROTOCOL_VERSION: i32 = 21;

impl From<Position> for proto::MessageIdData {
    fn from(position: Position) -> Self {
        Self {
            ledger_id: position.ledger.0.cast_unsigned(),
            entry_id: position.entry.0.cast_unsigned(),
            ..Self::default()
        }
    }
}

impl proto::MessageIdData {
    pub fn position(&self) -> Position {
        Position::new(self.ledger_id.cast_signed(), self.entry_id.cast_signed())
    }
}
