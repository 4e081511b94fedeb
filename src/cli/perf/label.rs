//! The first bytes of each message that the tool sends, big-endian:
//! `"GPF" | u8 version | u32 run | u64 number | u64 due time in nanoseconds since the Unix epoch`.

use bytes::{Buf, BufMut};

pub const LABEL_BYTES: usize = 24;
const MAGIC: &[u8; 4] = b"GPF\x01";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// Random, so that messages of different runs are told apart.
    pub run: u32,
    /// Counts from 0 within a run.
    pub number: u64,
    pub due_ns: u64,
}

impl Label {
    pub fn write(self, mut payload: &mut [u8]) {
        payload.put_slice(MAGIC);
        payload.put_u32(self.run);
        payload.put_u64(self.number);
        payload.put_u64(self.due_ns);
    }

    pub fn read(payload: &[u8]) -> Option<Self> {
        let mut fields = payload.get(..LABEL_BYTES)?.strip_prefix(MAGIC)?;
        Some(Self {
            run: fields.get_u32(),
            number: fields.get_u64(),
            due_ns: fields.get_u64(),
        })
    }
}
