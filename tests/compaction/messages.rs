//! Making and reading keyed messages as clients do, and asking for compaction. A message is written
//! `key=value`, and either part may be empty.

use std::io::{Read, Write};

use prost::Message;

use crate::support::{proto::*, *};

pub const CODECS: [CompressionType; 5] = [
    CompressionType::None,
    CompressionType::Lz4,
    CompressionType::Zlib,
    CompressionType::Zstd,
    CompressionType::Snappy,
];

pub fn path(topic: &str, rest: &str) -> String {
    format!("/admin/v2/persistent/public/default/{topic}/{rest}")
}

pub fn single(message: &str) -> Outgoing {
    let (key, value) = message.split_once('=').unwrap();
    let mut single = Outgoing::new(value);
    single.metadata.partition_key = (!key.is_empty()).then(|| key.into());
    single
}

pub fn batch(messages: &[impl AsRef<str>]) -> Outgoing {
    let mut batch = Outgoing::new("");
    for message in messages {
        let Outgoing { metadata, payload } = single(message.as_ref());
        let member = SingleMessageMetadata {
            partition_key: metadata.partition_key,
            payload_size: payload.len() as i32,
            ..Default::default()
        };
        batch.payload.extend(wire::sized(&member.encode_to_vec()));
        batch.payload.extend(payload);
    }
    batch.metadata.num_messages_in_batch = Some(messages.len() as i32);
    batch
}

pub fn compressed(codec: CompressionType, mut message: Outgoing) -> Outgoing {
    let plain = message.payload;
    message.metadata.set_compression(codec);
    message.metadata.uncompressed_size = Some(plain.len() as u32);
    message.payload = match codec {
        CompressionType::None => plain,
        CompressionType::Lz4 => lz4_flex::block::compress(&plain),
        CompressionType::Zlib => {
            // Flushed and never finished, as by the Java client.
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
            encoder
                .write_all(&plain)
                .and_then(|()| encoder.flush())
                .unwrap();
            encoder.get_ref().clone()
        }
        CompressionType::Zstd => zstd::bulk::compress(&plain, 3).unwrap(),
        CompressionType::Snappy => snap::raw::Encoder::new().compress_vec(&plain).unwrap(),
    };
    message
}

fn decompressed(delivery: &Delivery) -> Vec<u8> {
    let (packed, size) = (
        &delivery.payload[..],
        delivery.metadata.uncompressed_size() as usize,
    );
    match delivery.metadata.compression() {
        CompressionType::None => packed.to_vec(),
        CompressionType::Lz4 => lz4_flex::block::decompress(packed, size).unwrap(),
        CompressionType::Zlib => {
            let mut plain = vec![0; size];
            flate2::read::ZlibDecoder::new(packed)
                .read_exact(&mut plain)
                .unwrap();
            plain
        }
        CompressionType::Zstd => zstd::bulk::decompress(packed, size).unwrap(),
        CompressionType::Snappy => snap::raw::Decoder::new().decompress_vec(packed).unwrap(),
    }
}

/// Each message with its batch index, or -1. Go and C++ go by the ack set alone and old Java clients
/// by `compacted_out` alone, so the two have to agree.
pub fn unpack(delivery: &Delivery) -> Vec<(i32, String)> {
    let plain = decompressed(delivery);
    let text = |key: &str, value: &[u8]| format!("{key}={}", str::from_utf8(value).unwrap());
    let Some(size) = delivery.metadata.num_messages_in_batch else {
        return vec![(-1, text(delivery.key(), &plain))];
    };
    let (mut rest, mut messages, ack_set) = (&plain[..], Vec::new(), &delivery.command.ack_set);
    for index in 0..size {
        let length = u32::from_be_bytes(rest.split_off(..4).unwrap().try_into().unwrap());
        let member =
            SingleMessageMetadata::decode(rest.split_off(..length as usize).unwrap()).unwrap();
        let value = rest.split_off(..member.payload_size as usize).unwrap();
        let word = ack_set.get(index as usize / 64);
        let wanted = ack_set.is_empty() || word.is_some_and(|word| word >> (index % 64) & 1 == 1);
        assert_eq!(
            wanted,
            !member.compacted_out(),
            "index {index} of {:?}",
            delivery.command
        );
        messages.extend(wanted.then(|| (index, text(member.partition_key(), value))));
    }
    messages
}

pub fn compacted(subscribe: Subscribe) -> Subscribe {
    subscribe.with(|command| command.read_compacted = Some(true))
}

/// Reads while messages are said to be available, as a table view does. The last id has to be that
/// of the last message, or a client would wait for ever.
#[track_caller]
pub fn view_with_ids(broker: &Broker, topic: &str) -> Vec<(Id, i32, String)> {
    let mut reader = broker.consumer(compacted(Subscribe::reader(topic, Id::EARLIEST)));
    let last = reader.last_message_id().last_message_id;
    let mut messages = Vec::new();
    if Id::from(&last).entry >= 0 {
        for delivery in reader.read_through(Id::from(&last)) {
            messages.extend(
                unpack(&delivery)
                    .into_iter()
                    .map(|(index, text)| (delivery.id, index, text)),
            );
        }
        let (id, index, _) = messages.last().unwrap();
        assert_eq!((*id, *index), (Id::from(&last), last.batch_index()));
    }
    reader.flow(10);
    reader.expect_nothing();
    reader.close();
    messages
}

#[track_caller]
pub fn view(broker: &Broker, topic: &str) -> Vec<String> {
    view_with_ids(broker, topic)
        .into_iter()
        .map(|(.., text)| text)
        .collect()
}

#[track_caller]
pub fn compact(broker: &Broker, topic: &str) {
    broker.put(&path(topic, "compaction"), "").expect(204);
    await_compaction(broker, topic);
}

#[track_caller]
pub fn await_compaction(broker: &Broker, topic: &str) {
    let shown = wait_for("the compaction", || {
        let shown = broker.get(&path(topic, "compaction")).expect(200).json();
        (shown["status"] == "SUCCESS" || shown["status"] == "ERROR").then_some(shown)
    });
    assert_eq!(
        shown,
        serde_json::json!({ "status": "SUCCESS", "lastError": "" })
    );
}
