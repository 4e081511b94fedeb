//! Frames on a connection: a length, and that many bytes.

use std::io;

use bytes::{BufMut, Bytes};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader};

use crate::config::Config;

pub const BUFFER_BYTES: usize = 64 << 10;
/// Holds the largest reply to a read, and the largest add that a writer makes of small entries.
const USUAL_LIMIT: usize = 64 << 20;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}
pub type Socket = Box<dyn Duplex>;

pub fn limit(config: &Config) -> usize {
    USUAL_LIMIT.max(config.messaging.max_message_size as usize + (1 << 20))
}

pub fn invalid(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

pub async fn read_length(reader: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<usize> {
    match reader.read_u32().await? as usize {
        length if (1..=limit).contains(&length) => Ok(length),
        length => Err(invalid(format!(
            "a frame has {length} bytes, and may have from 1 to {limit}"
        ))),
    }
}

/// Into a buffer of its own, so that a slice of it pins no other frame.
pub async fn read_body(reader: &mut (impl AsyncRead + Unpin), length: usize) -> io::Result<Bytes> {
    let mut body = Vec::with_capacity(length);
    while body.len() < length {
        let missing = length - body.len();
        if reader.read_buf(&mut (&mut body).limit(missing)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(body.into())
}

pub async fn read(reader: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Bytes> {
    let length = read_length(reader, limit).await?;
    read_body(reader, length).await
}

/// Whether the next frame can be read without waiting.
pub fn has_whole(reader: &BufReader<impl AsyncRead>) -> bool {
    let split = reader.buffer().split_first_chunk();
    split.is_some_and(|(length, rest)| rest.len() >= u32::from_be_bytes(*length) as usize)
}

pub fn put(out: &mut Vec<u8>, message: &impl Message) {
    let length = message.encoded_len();
    out.reserve(4 + length);
    out.put_u32(length as u32);
    message.encode(out).expect("a vector grows");
}

pub fn of(message: &impl Message) -> Vec<u8> {
    let mut out = Vec::new();
    put(&mut out, message);
    out
}
