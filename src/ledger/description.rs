//! What an operator is shown of a ledger's metadata.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    DigestType, Extent,
    catalog::Stored,
    metadata::{Segment, State},
    pool::Pool,
};

/// Displays with BookKeeper's field names, and without the password.
pub struct Description {
    stored: Stored,
    /// Some bookie that holds a part of it is not running.
    pub lacks_a_bookie: bool,
}

impl Description {
    pub(super) fn new(stored: Stored, pool: &Pool) -> Self {
        let mut bookies = stored.metadata.segments.iter().flat_map(|it| &it.ensemble);
        Self {
            lacks_a_bookie: bookies.any(|id| !pool.is_running(id)),
            stored,
        }
    }

    /// `None` unless it is closed.
    pub fn extent(&self) -> Option<Extent> {
        match self.stored.metadata.state {
            State::Closed(extent) => Some(extent),
            State::Open | State::InRecovery => None,
        }
    }

    /// As an index in tiered storage holds it.
    pub fn encode(&self) -> Vec<u8> {
        prost::Message::encode_to_vec(&self.stored.metadata.message())
    }

    pub fn created_ms(&self) -> Option<u64> {
        self.stored.metadata.created_ms?.try_into().ok()
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let metadata = &self.stored.metadata;
        let state = match metadata.state {
            State::Open => "OPEN".to_owned(),
            State::InRecovery => "IN_RECOVERY".to_owned(),
            State::Closed(Extent { last, bytes }) => {
                format!("CLOSED, length={bytes}, lastEntryId={last}")
            }
        };
        let digest = match metadata.digest {
            DigestType::Crc32 => "CRC32",
            DigestType::Mac => "MAC",
            DigestType::Crc32c => "CRC32C",
            DigestType::Dummy => "DUMMY",
        };
        let segment = |Segment { first, ensemble }: &Segment| {
            let bookies = Vec::from_iter(ensemble.iter().map(|id| &*id.0));
            format!("{first}=[{}]", bookies.join(", "))
        };
        let label = |(key, value)| format!("{key}=base64:{}", BASE64_STANDARD.encode(value));
        write!(
            f,
            "LedgerMetadata{{formatVersion=3, ensembleSize={}, writeQuorumSize={}, \
             ackQuorumSize={}, state={state}, digestType={digest}, password=OMITTED, \
             ensembles={{{}}}, customMetadata={{{}}}}}",
            metadata.quorum.ensemble,
            metadata.quorum.write,
            metadata.quorum.ack,
            Vec::from_iter(metadata.segments.iter().map(segment)).join(", "),
            Vec::from_iter(metadata.labels.iter().map(label)).join(", "),
        )
    }
}
