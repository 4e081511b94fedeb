//! Reads a client's frames. A connection that waits for input keeps only a small buffer.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use tokio::time::{Instant, timeout_at};

use super::{connection::Fault, transport::Reading};
use crate::protocol::{Command, Frame, FrameError, proto::CommandConnect, split_frame};

/// A read asks for twice what the last one brought, within these bounds.
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 512 << 10;
/// A larger frame needs room in the shared budget, and gets a buffer of its own. It is also the
/// limit before the handshake.
const LARGE_FRAME_BYTES: usize = 256 << 10;
/// Others may be waiting for the room that a large frame takes.
const LARGE_FRAME_TIME: Duration = Duration::from_secs(60);

pub(super) struct Input {
    socket: Reading,
    buffer: BytesMut,
    /// The buffer is part of an allocation that is not worth keeping while nothing arrives.
    is_grown: bool,
    read_bytes: usize,
    frame_limit: usize,
    /// The size of the large frame that is being read, and when it has to be whole.
    large: Option<(usize, Instant)>,
}

impl Input {
    pub fn new(socket: Reading) -> Self {
        Self {
            socket,
            buffer: BytesMut::new(),
            is_grown: false,
            read_bytes: MIN_READ_BYTES,
            frame_limit: LARGE_FRAME_BYTES,
            large: None,
        }
    }

    pub fn set_frame_limit(&mut self, limit: usize) {
        self.frame_limit = limit;
    }

    /// False at the end of the stream.
    pub async fn read(&mut self) -> Result<bool, Fault> {
        if let Some((bytes, deadline)) = self.large {
            let missing = bytes - self.buffer.len();
            let mut rest = (&mut self.buffer).limit(missing);
            let read = timeout_at(deadline, self.socket.read_buf(&mut rest)).await;
            return Ok(read.map_err(|_| Fault::Trickle)?? > 0);
        }
        if self.buffer.is_empty() && std::mem::take(&mut self.is_grown) {
            self.buffer = BytesMut::new();
        }
        if self.buffer.capacity() - self.buffer.len() < self.read_bytes / 2 {
            self.socket.ready().await?;
            let more = self.read_bytes.max(self.buffer.len());
            self.buffer.reserve(more);
            self.is_grown |= more > MIN_READ_BYTES;
        }
        let read = self.socket.read_buf(&mut self.buffer).await?;
        self.read_bytes = (2 * read)
            .max(self.read_bytes / 2)
            .clamp(MIN_READ_BYTES, MAX_READ_BYTES);
        Ok(read > 0)
    }

    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Frame>, FrameError> {
        split_frame(&mut self.buffer, self.frame_limit)
    }

    /// The size of the next frame, if it is large and has yet to be given room.
    pub fn announced_large_frame(&self) -> Option<usize> {
        let bytes = 4 + u32::from_be_bytes(*self.buffer.first_chunk()?) as usize;
        (self.large.is_none() && bytes > LARGE_FRAME_BYTES.max(self.buffer.len())).then_some(bytes)
    }

    pub fn begin_large_frame(&mut self, bytes: usize) {
        let start = std::mem::replace(&mut self.buffer, BytesMut::with_capacity(bytes));
        self.buffer.extend_from_slice(&start);
        (self.large, self.is_grown) = (Some((bytes, Instant::now() + LARGE_FRAME_TIME)), true);
    }

    /// Whether a large frame has just been taken.
    pub fn finish_large_frame(&mut self) -> bool {
        let finished = self.large.take_if(|_| self.buffer.is_empty()).is_some();
        if finished {
            self.buffer = BytesMut::new();
        }
        finished
    }

    pub async fn connect(&mut self) -> Result<Option<CommandConnect>, Fault> {
        loop {
            match self.next_frame()?.map(|frame| frame.command) {
                Some(Command::Connect(connect)) => return Ok(Some(connect)),
                Some(other) => return Err(Fault::NotConnected(other.kind().as_str_name())),
                None if self.read().await? => {}
                None => return Ok(None),
            }
        }
    }

    /// Closing a socket that has unread input resets it, which can cost the client its last receipts.
    pub async fn discard_until_closed(&mut self) {
        self.large = None;
        while self.read().await.is_ok_and(|open| open) {
            self.buffer.clear();
        }
    }
}
