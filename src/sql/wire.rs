//! What a broker and a query's worker say to each other. Both are the same binary.
//!
//! A frame is a tag, a length and a body. The broker begins with an [`Order`]. The worker sends the
//! result's lines, and questions, whose answers bear their tag. There is no answer that refuses:
//! the broker ends the query instead.

use std::ops::RangeInclusive;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::{
    managed_ledger::Entry,
    names::{NamespaceName, Position, TopicName},
};

/// The tag of the order, and of a line.
pub const UNASKED: u32 = 0;
pub const HEADER_BYTES: usize = 8;
/// Of a frame from the worker.
pub const MAX_LINE_BYTES: usize = 32 << 20;
/// The pages of a scan that the broker sends unasked.
pub const PAGES_AHEAD: usize = 2;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Parquet,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Request {
    pub(super) query: String,
    #[serde(default)]
    pub(super) format: Format,
    #[serde(default)]
    pub(super) skip_undecodable: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub request: Request,
    pub threads: usize,
    pub memory_bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Whether a query that names no topic may run. Answered by null.
    MayRunAlone,
    /// Answered by pairs of a namespace and a topic, which is empty without `has_topics`.
    List {
        only: Option<NamespaceName>,
        has_topics: bool,
    },
    /// Answered by [`Opened`].
    Open(TopicName),
    /// Answered by one [`Page`] after another, and an empty body at the end.
    Scan {
        logs: Vec<TopicName>,
        times: RangeInclusive<u64>,
    },
    /// With a scan's tag, like the next.
    More,
    Stop,
    Failed(String),
    Done,
}

#[derive(Serialize, Deserialize)]
pub struct Opened {
    pub logs: Vec<TopicName>,
    /// Each version's number, and its Protobuf in Base64.
    pub schemas: Vec<(i64, String)>,
}

pub fn header(tag: u32, length: usize) -> [u8; HEADER_BYTES] {
    (u64::from(tag) << 32 | length as u64).to_be_bytes()
}

pub fn read_header(bytes: [u8; HEADER_BYTES]) -> (u32, usize) {
    let both = u64::from_be_bytes(bytes);
    ((both >> 32) as u32, both as u32 as usize)
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}

/// Entries of one log.
#[derive(Default)]
pub struct Page {
    /// Its place among the scan's logs.
    pub log: usize,
    /// What this page adds to the query's counts.
    pub bytes_read: u64,
    pub bytes_stored: u64,
    pub entries: Bytes,
}

impl Page {
    pub fn encode(&self, entries: &[Entry]) -> Vec<u8> {
        let size: usize = entries.iter().map(|it| 20 + it.body().len()).sum();
        let mut out = Vec::with_capacity(20 + size);
        out.put_u32(self.log as u32);
        out.put_u64(self.bytes_read);
        out.put_u64(self.bytes_stored);
        for entry in entries {
            out.put_i64(entry.position().ledger.0);
            out.put_i64(entry.position().entry.0);
            out.put_u32(entry.body().len() as u32);
            out.put_slice(entry.body());
        }
        out
    }

    pub fn decode(mut body: Bytes) -> Option<Self> {
        Some(Self {
            log: body.try_get_u32().ok()? as usize,
            bytes_read: body.try_get_u64().ok()?,
            bytes_stored: body.try_get_u64().ok()?,
            entries: body,
        })
    }

    pub fn take_entry(&mut self) -> Option<(Position, Bytes)> {
        let rest = &mut self.entries;
        let position = Position::new(rest.try_get_i64().ok()?, rest.try_get_i64().ok()?);
        let length = rest.try_get_u32().ok()? as usize;
        Some((position, rest.split_to(length)))
    }
}
