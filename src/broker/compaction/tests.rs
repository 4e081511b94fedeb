//! The compactor on entries in memory, against a plain model.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use bytes::BufMut;
use prost::Message;

use super::*;
use crate::protocol::{
    Content, encode_body,
    proto::{EncryptionKeys, MessageMetadata, SingleMessageMetadata},
};

const ROOMY: Plan = Plan {
    table_bytes: 1 << 16,
    window_messages: 1 << 16,
    body_bytes: 1 << 20,
    keep_keyless: false,
};
const TIGHT: Plan = Plan {
    table_bytes: 64,
    window_messages: 1,
    ..ROOMY
};
const HOUR_MS: u64 = 3_600_000;

/// Its id and its body. Entries are an hour apart.
type Plain = (i64, Vec<u8>);

impl Stored for Plain {
    fn position(&self) -> Position {
        Position::new(1, self.0)
    }

    fn broker_time_ms(&self) -> u64 {
        self.0 as u64 * HOUR_MS
    }

    fn body(&self) -> &[u8] {
        &self.1
    }
}

impl Source<Plain> for std::vec::IntoIter<Plain> {
    async fn next_page(&mut self) -> Result<Vec<Plain>, BrokerError> {
        Ok(self.take(50).collect())
    }
}

impl Sink<Plain> for Vec<Plain> {
    async fn keep(&mut self, entry: &Plain, body: Option<&[u8]>) -> Result<(), BrokerError> {
        self.push((entry.0, body.unwrap_or(&entry.1).to_vec()));
        Ok(())
    }
}

/// `key=value`, where either may be left out.
fn split(message: &str) -> (Option<String>, &str) {
    let (key, value) = message.split_once('=').unwrap();
    (Some(key.to_owned()).filter(|key| !key.is_empty()), value)
}

fn single_with(message: &str, change: impl FnOnce(&mut MessageMetadata)) -> Vec<u8> {
    let (partition_key, value) = split(message);
    let mut metadata = MessageMetadata {
        partition_key,
        ..Default::default()
    };
    change(&mut metadata);
    let mut body = Vec::new();
    encode_body(&metadata, value.as_bytes(), &mut body);
    body
}

fn single(message: &str) -> Vec<u8> {
    single_with(message, |_| {})
}

fn batch(messages: &[impl AsRef<str>]) -> Vec<u8> {
    let mut payload = Vec::new();
    for (partition_key, value) in messages.iter().map(|it| split(it.as_ref())) {
        let payload_size = value.len() as i32;
        let single = SingleMessageMetadata {
            partition_key,
            payload_size,
            ..Default::default()
        };
        payload.put_u32(single.encoded_len() as u32);
        single.encode_raw(&mut payload);
        payload.put_slice(value.as_bytes());
    }
    let metadata = MessageMetadata {
        num_messages_in_batch: Some(messages.len() as i32),
        // Java gives a batch the key of its first message.
        partition_key: split(messages[0].as_ref()).0,
        ..Default::default()
    };
    let mut body = Vec::new();
    encode_body(&metadata, &payload, &mut body);
    body
}

fn chunk(key: &str, uuid: &str, id: i32, of: i32) -> Vec<u8> {
    single_with(&format!("{key}=part"), |it| {
        (it.uuid, it.chunk_id, it.num_chunks_from_msg) = (Some(uuid.into()), Some(id), Some(of));
    })
}

fn encrypt(metadata: &mut MessageMetadata) {
    metadata.encryption_keys.push(EncryptionKeys::default());
}

async fn compacted(entries: Vec<Plain>, plan: Plan) -> Vec<Plain> {
    let mut out = Vec::new();
    run(entries.into_iter(), &mut out, plan).await.unwrap();
    out
}

/// The ids of the entries that survive, which must not depend on the memory.
async fn survivors(bodies: impl IntoIterator<Item = Vec<u8>>) -> Vec<i64> {
    let entries = Vec::from_iter((0..).zip(bodies));
    let out = compacted(entries.clone(), ROOMY).await;
    assert_eq!(out, compacted(entries, TIGHT).await);
    assert_eq!(out, compacted(out.clone(), ROOMY).await);
    out.into_iter().map(|(id, _)| id).collect()
}

/// The entry id and batch index of each message.
fn message_ids(entries: &[Plain]) -> Vec<(i64, usize)> {
    let mut ids = Vec::new();
    for (id, body) in entries {
        match Content::read(body).unwrap().batch() {
            Ok(batch) => {
                let present = batch
                    .members()
                    .enumerate()
                    .filter(|(_, it)| !it.compacted_out);
                ids.extend(present.map(|(index, _)| (*id, index)));
            }
            Err(_) => ids.push((*id, 0)),
        }
    }
    ids
}

#[tokio::test]
async fn repeated_compactions_agree_with_a_model_whatever_the_memory() {
    let mut rng = crate::fixtures::seeded(3);
    for _ in 0..30 {
        let plan = Plan {
            table_bytes: [300, 1 << 16][rng.usize(..2)],
            window_messages: [40, 1 << 16][rng.usize(..2)],
            keep_keyless: rng.bool(),
            ..ROOMY
        };
        let (mut entries, mut newest, mut keyless) = (Vec::new(), HashMap::new(), Vec::new());
        for id in 0..120 {
            let mut messages = Vec::new();
            for index in 0..rng.usize(1..5) {
                // Some keys are prefixes of others, and one is larger than the small table.
                let key = "k".repeat([rng.usize(..40), 400][usize::from(rng.u8(..40) == 0)]);
                let value = ["", "v", "v"][rng.usize(..3)];
                messages.push(format!("{key}={value}"));
                if key.is_empty() {
                    keyless.extend(plan.keep_keyless.then_some((id, index)));
                } else {
                    newest.insert(key, (!value.is_empty()).then_some((id, index)));
                }
            }
            let alone = messages.len() == 1 && rng.bool();
            entries.push((
                id,
                if alone {
                    single(&messages[0])
                } else {
                    batch(&messages)
                },
            ));
            if id % 60 == 59 {
                entries = compacted(entries, plan).await;
                let mut expected =
                    Vec::from_iter(newest.values().flatten().chain(&keyless).copied());
                expected.sort_unstable();
                assert_eq!(message_ids(&entries), expected);
            }
        }
    }
}

#[tokio::test]
async fn a_deletion_is_known_however_it_is_wrapped() {
    let changes: [fn(&mut MessageMetadata); 3] = [
        |it| it.null_value = Some(true),
        |it| (it.compression, it.uncompressed_size) = (Some(2), Some(0)),
        |it| (it.encryption_keys, it.uncompressed_size) = (vec![Default::default()], Some(0)),
    ];
    for change in changes {
        assert_eq!(
            survivors([
                single("a=1"),
                single("b=1"),
                single_with("a=wrapping", change)
            ])
            .await,
            [1]
        );
    }
    let sizeless = single_with("a=2", |it| it.uncompressed_size = Some(0));
    assert_eq!(survivors([single("a=1"), sizeless]).await, [1]);
}

#[tokio::test]
async fn encrypted_messages_go_by_their_key_and_markers_go() {
    let marker = single_with("b=x", |it| it.marker_type = Some(20));
    assert_eq!(
        survivors([
            single_with("a=1", encrypt),
            single_with("a=2", encrypt),
            marker
        ])
        .await,
        [1]
    );
}

#[tokio::test]
async fn an_unreadable_entry_stays_and_so_do_the_deletions_after_it() {
    let garbled = single_with("a=garbage", |it| it.num_messages_in_batch = Some(2));
    let sealed = single_with("a=secret", |it| {
        it.num_messages_in_batch = Some(2);
        encrypt(it);
    });
    for unreadable in [garbled, sealed, vec![9; 20]] {
        let entries = [
            single("a=1"),
            single("b="),
            unreadable,
            single("c="),
            single("c="),
            single("d=1"),
        ];
        assert_eq!(survivors(entries).await, [0, 2, 4, 5]);
    }
}

#[tokio::test]
async fn all_chunks_of_the_newest_message_stay_and_none_of_the_others() {
    let entries = [
        chunk("a", "headless", 1, 2),
        chunk("a", "late", 0, 3),
        chunk("a", "early", 0, 2),
        chunk("b", "deleted", 0, 2),
        chunk("a", "late", 0, 3),
        chunk("a", "late", 1, 3),
        chunk("a", "early", 1, 2),
        chunk("a", "late", 1, 3),
        chunk("b", "deleted", 1, 2),
        single("a=small"),
        single("b="),
        chunk("a", "late", 2, 3),
        chunk("a", "late", 2, 3),
    ];
    assert_eq!(survivors(entries).await, [4, 5, 11]);
}

#[tokio::test]
async fn an_unfinished_message_replaces_nothing_and_is_awaited_for_a_day() {
    let start = || [single("a=1"), chunk("a", "u", 0, 2)].into_iter();
    assert_eq!(
        survivors(start().chain(vec![single("b=1"); 23])).await,
        [0, 1, 24]
    );
    assert_eq!(
        survivors(start().chain(vec![single("b=1"); 24])).await,
        [0, 25]
    );
}

#[tokio::test]
async fn chunks_that_cannot_be_followed_are_kept() {
    let uuid = "u".repeat(2000);
    let entries = [
        chunk("a", &uuid, 0, 2),
        chunk("a", &uuid, 1, 2),
        single("a="),
    ];
    assert_eq!(survivors(entries).await, [0, 1, 2]);
}

#[tokio::test]
async fn entries_that_change_between_readings_fail_the_compaction() {
    #[derive(Clone)]
    struct Shifting(Arc<AtomicUsize>, bool);

    impl Source<Plain> for Shifting {
        async fn next_page(&mut self) -> Result<Vec<Plain>, BrokerError> {
            if !std::mem::replace(&mut self.1, true) {
                return Ok(vec![(0, single("a=1"))]);
            }
            let reads = self.0.fetch_add(1, Ordering::SeqCst);
            Ok(Vec::from_iter((reads == 0).then(|| (1, single("a=2")))))
        }
    }
    let outcome = run(Shifting(Arc::default(), false), &mut Vec::new(), ROOMY).await;
    assert!(outcome.unwrap_err().to_string().contains("changed"));
}

#[tokio::test]
async fn what_is_left_out_is_counted_in_messages() {
    let chunks = ["old", "new"].map(|uuid| [chunk("k", uuid, 0, 2), chunk("k", uuid, 1, 2)]);
    let singles = ["a=1", "a=2", "b=1"].map(|text| single_with(text, |_| {}));
    let entries = Vec::from_iter((0..).zip(chunks.into_iter().flatten().chain(singles)));
    for plan in [ROOMY, TIGHT] {
        let left_out = run(entries.clone().into_iter(), &mut Vec::new(), plan).await;
        assert_eq!(left_out, Ok(2));
    }
}
