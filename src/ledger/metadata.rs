//! A ledger's metadata, and BookKeeper's encoding of it (format version 3).

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use self::proto::{LedgerMetadataFormat, ledger_metadata_format as format};
use super::{DigestType, Extent, Quorum};
use crate::names::{BookieId, EntryId};

#[allow(dead_code, clippy::all)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/bookkeeper.rs"));
}

const VERSION_LINE: &[u8] = b"BookieMetadataFormatVersion\t3\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Open,
    InRecovery,
    Closed(Extent),
}

/// The bookies that hold the entries from `first` up to the next segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub first: EntryId,
    pub ensemble: Vec<BookieId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerMetadata {
    pub quorum: Quorum,
    pub state: State,
    /// Never empty. The first starts at entry 0, and the rest at rising entries.
    pub segments: Vec<Segment>,
    pub digest: DigestType,
    pub password: Vec<u8>,
    pub created_ms: Option<i64>,
    pub labels: BTreeMap<String, Vec<u8>>,
    pub creator_token: Option<i64>,
}

impl LedgerMetadata {
    pub fn last_segment(&self) -> &Segment {
        self.segments.last().expect("a ledger has a segment")
    }

    /// The ensemble that holds `entry`, and the last entry that it can hold.
    pub fn ensemble_of(&self, entry: EntryId) -> (&[BookieId], EntryId) {
        let next = self.segments.partition_point(|s| s.first <= entry).max(1);
        let last = (self.segments.get(next)).map_or(i64::MAX, |segment| segment.first.0 - 1);
        (&self.segments[next - 1].ensemble, EntryId(last))
    }

    /// Makes `segment` the last one, in place of one that starts at the same entry.
    pub fn push_segment(&mut self, segment: Segment) {
        self.segments.retain(|kept| kept.first < segment.first);
        self.segments.push(segment);
    }

    pub fn encode(&self) -> Bytes {
        let body = self.message().encode_length_delimited_to_vec();
        [VERSION_LINE, &body].concat().into()
    }

    pub fn message(&self) -> LedgerMetadataFormat {
        let (state, extent) = match self.state {
            State::Open => (format::State::Open, None),
            State::InRecovery => (format::State::InRecovery, None),
            State::Closed(extent) => (format::State::Closed, Some(extent)),
        };
        let digest = match self.digest {
            DigestType::Crc32 => format::DigestType::Crc32,
            DigestType::Mac => format::DigestType::Hmac,
            DigestType::Crc32c => format::DigestType::Crc32c,
            DigestType::Dummy => format::DigestType::Dummy,
        };
        let segments = self.segments.iter().map(|segment| format::Segment {
            ensemble_member: segment.ensemble.iter().map(ToString::to_string).collect(),
            first_entry_id: segment.first.0,
        });
        let labels = self.labels.iter().map(|(key, value)| format::Label {
            key: Some(key.clone()),
            value: Some(value.clone()),
        });
        LedgerMetadataFormat {
            quorum_size: self.quorum.write as i32,
            ensemble_size: self.quorum.ensemble as i32,
            length: extent.map_or(0, |extent| extent.bytes as i64),
            last_entry_id: Some(extent.map_or(-1, |extent| extent.last.0)),
            state: state.into(),
            segment: segments.collect(),
            digest_type: Some(digest.into()),
            password: Some(self.password.clone()),
            ack_quorum_size: Some(self.quorum.ack as i32),
            ctime: self.created_ms,
            custom_metadata: labels.collect(),
            c_token: self.creator_token,
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let body = (bytes.strip_prefix(VERSION_LINE))
            .ok_or("it is not in version 3 of BookKeeper's format")?;
        let message =
            LedgerMetadataFormat::decode_length_delimited(body).map_err(|e| e.to_string())?;

        let size = |size: i32| usize::try_from(size).unwrap_or(0);
        let quorum = Quorum {
            ensemble: size(message.ensemble_size),
            write: size(message.quorum_size),
            ack: size(message.ack_quorum_size.unwrap_or(message.quorum_size)),
        };
        quorum.check().map_err(|error| error.to_string())?;

        let state = match format::State::try_from(message.state) {
            Ok(format::State::Open) => State::Open,
            Ok(format::State::InRecovery) => State::InRecovery,
            Ok(format::State::Closed) => match (message.last_entry_id, message.length) {
                (Some(last @ -1..), bytes @ 0..) => State::Closed(Extent {
                    last: EntryId(last),
                    bytes: bytes as u64,
                }),
                _ => return Err("it is closed without a valid end".into()),
            },
            Err(_) => return Err(format!("state {} is unknown", message.state)),
        };
        let digest = match message.digest_type.map(format::DigestType::try_from) {
            Some(Ok(format::DigestType::Crc32)) => DigestType::Crc32,
            Some(Ok(format::DigestType::Hmac)) => DigestType::Mac,
            Some(Ok(format::DigestType::Crc32c)) => DigestType::Crc32c,
            Some(Ok(format::DigestType::Dummy)) => DigestType::Dummy,
            _ => return Err("it names no known digest".into()),
        };

        let segments: Vec<Segment> = (message.segment.into_iter())
            .map(|segment| Segment {
                first: EntryId(segment.first_entry_id),
                ensemble: (segment.ensemble_member.into_iter())
                    .map(|id| BookieId(id.into()))
                    .collect(),
            })
            .collect();
        if segments.first().is_none_or(|s| s.first != EntryId::FIRST)
            || !segments.is_sorted_by(|a, b| a.first < b.first)
            || segments.iter().any(|s| s.ensemble.len() != quorum.ensemble)
        {
            return Err("its segments are out of order or of the wrong size".into());
        }

        Ok(Self {
            quorum,
            state,
            segments,
            digest,
            password: message.password.unwrap_or_default(),
            created_ms: message.ctime,
            labels: (message.custom_metadata.into_iter())
                .map(|l| (l.key.unwrap_or_default(), l.value.unwrap_or_default()))
                .collect(),
            creator_token: message.c_token,
        })
    }
}
