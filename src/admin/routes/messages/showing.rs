//! An entry as a response: its payload as the body, its metadata as headers.

use axum::{
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::headers::Headers;
use crate::{
    admin::error::Refusal,
    broker::topic::cursors::Picked,
    protocol::{Content, PayloadError, proto::CompressionType},
};

/// Decompressing shares its threads with the bookies' reads.
static UNPACKERS: Semaphore = Semaphore::const_new(2);
/// What the Go admin client calls itself. It would list a property that has a header of its own
/// twice, the second time in another case.
const GO_AGENTS: [&str; 2] = ["None", "pulsar-admin-go"];

pub async fn show(picked: Picked, request: &HeaderMap) -> Result<Response, Refusal> {
    let position = picked.entry.position();
    let unreadable = |cause: String| {
        let reason = format!("message {position} cannot be shown: {cause}");
        Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, reason)
    };
    let agent = request
        .get(header::USER_AGENT)
        .map_or(&[][..], |it| it.as_bytes());
    let is_go = GO_AGENTS.iter().any(|it| agent.starts_with(it.as_bytes()));
    let turn = UNPACKERS.acquire().await;
    let unpacked = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        unpack(&picked, !is_go)
    });
    let unpacked = unpacked.await.map_err(|it| unreadable(it.to_string()))?;
    let (headers, payload) = unpacked.map_err(|it| unreadable(it.to_string()))?;
    // A browser must never take a producer's bytes for a page.
    let mut response = ([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], payload).into_response();
    headers.attach_to(&mut response).await.map_err(unreadable)?;
    Ok(response)
}

fn unpack(picked: &Picked, each_property: bool) -> Result<(Headers, Vec<u8>), PayloadError> {
    let entry = &picked.entry;
    let content = Content::read(entry.body())?;
    let (summary, metadata) = (&content.summary, &content.metadata);
    let payload = if content.is_encrypted() || summary.chunk.is_some() {
        summary.payload.to_vec()
    } else {
        content.decompressed()?.into_owned()
    };
    let lossy = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let properties = metadata.properties.iter();
    let properties = Value::from_iter(properties.map(|it| (lossy(&it.key), lossy(&it.value))));
    let base64 = |bytes: Option<&[u8]>| bytes.map(|bytes| STANDARD.encode(bytes));
    let codec = Some(content.codec()?).filter(|&it| it != CompressionType::None);
    let (stamp, version) = (entry.stamp(), base64(metadata.schema_version.as_deref()));

    let mut headers = Headers::default();
    headers.value("Message-ID", Some(entry.position()));
    headers.json("PROPERTY", &properties);
    headers.time(
        "Broker-Entry-METADATA-timestamp",
        stamp.map(|it| it.broker_time_ms),
    );
    headers.value("Broker-Entry-METADATA-index", stamp.map(|it| it.index));
    headers.time("publish-time", Some(summary.publish_time_ms));
    headers.time("event-time", metadata.event_time);
    headers.time("deliver-at-time", summary.deliver_at_ms);
    headers.text("producer-name", Some(summary.producer_name));
    headers.value("sequence-id", Some(summary.sequence_id.cast_signed()));
    headers.value(
        "highest-sequence-id",
        metadata.highest_sequence_id.map(u64::cast_signed),
    );
    headers.text("replicated-from", metadata.replicated_from.as_ref());
    for cluster in &metadata.replicate_to {
        headers.text("replicated-to", Some(cluster));
    }
    headers.text("partition-key", summary.partition_key);
    headers.flag("partition-key-b64-encoded", summary.partition_key_is_base64);
    headers.flag("null-partition-key", metadata.null_partition_key);
    headers.text("Base64-ordering-key", base64(summary.ordering_key));
    // Pulsar writes the first, and its Java client reads the second.
    headers.text("Base64-schema-version", version.as_ref());
    headers.text("Base64-schema-version-b64encoded", version);
    headers.value("num-batch-message", summary.batch_size);
    headers.value(
        "batch-size",
        summary.batch_size.map(|_| summary.payload.len()),
    );
    headers.value("compression", codec.map(|it| it.as_str_name()));
    headers.value("uncompressed-size", metadata.uncompressed_size);
    headers.flag("null-value", metadata.null_value);
    headers.value("Is-Encrypted", Some(content.is_encrypted()));
    headers.text("encryption-algo", metadata.encryption_algo.as_ref());
    headers.text(
        "Base64-encryption-param",
        base64(metadata.encryption_param.as_deref()),
    );
    for key in &metadata.encryption_keys {
        headers.text("Base64-encryption-keys", base64(Some(key)));
    }
    headers.value("marker-type", metadata.marker_type);
    headers.value("txnid-most-bits", metadata.txnid_most_bits);
    headers.value("txnid-least-bits", metadata.txnid_least_bits);
    headers.value("txn-aborted", summary.txn.map(|_| picked.is_aborted));
    headers.value("txn-uncommitted", Some(picked.is_held_back));
    headers.text("uuid", metadata.uuid.as_ref());
    headers.value("chunk-id", metadata.chunk_id);
    headers.value("num-chunks-from-msg", metadata.num_chunks_from_msg);
    headers.value("total-chunk-msg-size", metadata.total_chunk_msg_size);
    headers.value("PROPERTY-TOTAL-CHUNKS", metadata.num_chunks_from_msg);
    headers.value("PROPERTY-CHUNK-ID", metadata.chunk_id);
    // Older Java clients read only these.
    for (key, value) in properties.as_object().into_iter().flatten() {
        if let Some(value) = value.as_str().filter(|_| each_property) {
            headers.optional(&format!("PROPERTY-{key}"), value.as_bytes());
        }
    }
    Ok((headers, payload))
}
