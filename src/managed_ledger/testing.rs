//! Fixtures for the tests of this layer and of those above it.

use std::sync::Arc;

use super::{Entry, Ledgers, LogStore, NewEntry, ledgers::Ledger};
use crate::{
    config::Config,
    ledger::{Quorum, testing::FakeCluster},
    names::{LedgerId, Position},
    protocol::{MessageBody, Summary, encode_body, proto::MessageMetadata},
};

/// Ledgers with these ids and numbers of entries.
pub fn ledgers(shape: &[(i64, i64)]) -> Ledgers {
    let mut ledgers = Ledgers::default();
    for &(id, entries) in shape {
        ledgers.push(Ledger {
            entries,
            ..Ledger::open(LedgerId(id), None)
        });
    }
    ledgers
}

pub fn body(key: &str, batch_size: Option<i32>, publish_time: u64, payload: &[u8]) -> MessageBody {
    let metadata = MessageMetadata {
        producer_name: "test".to_owned(),
        publish_time,
        partition_key: Some(key.to_owned()),
        num_messages_in_batch: batch_size,
        ..MessageMetadata::default()
    };
    let mut bytes = Vec::new();
    encode_body(&metadata, payload, &mut bytes);
    MessageBody::verify(bytes.into()).unwrap()
}

pub fn new_entry(body: &MessageBody) -> NewEntry {
    NewEntry::new(body, &Summary::read(body.bytes()).unwrap())
}

pub fn entry(position: Position, key: &str, batch_size: Option<i32>) -> Entry {
    Entry::parse(position, body(key, batch_size, 0, b"").bytes().clone()).unwrap()
}

/// A store as a newly started broker would have it: 1/1/1 on one bookie, 3/2/2 on three.
pub fn log_store(cluster: &FakeCluster, config: Config) -> LogStore {
    let ensemble = cluster.bookies.len();
    let copies = ensemble.min(2);
    let quorum = Quorum {
        ensemble,
        write: copies,
        ack: copies,
    };
    let metadata = cluster.metadata.clone();
    LogStore::new(Arc::new(config), quorum, metadata, cluster.client())
}
