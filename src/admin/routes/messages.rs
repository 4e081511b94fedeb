//! Reading a stored entry by its id: its payload as the body, its metadata as `X-Pulsar-` headers.

use std::fmt::Write;

use axum::{
    extract::State,
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, header},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::{CONTROLS, percent_encode};
use serde_json::Value;

use super::TOPIC;
use crate::{
    admin::{error::Refusal, extract::TopicPath, permission::Need, table::Routes},
    broker::{Broker, BrokerError},
    managed_ledger::Entry,
    names::Position,
    protocol::{Content, PayloadError},
};

type Message = (HeaderMap, Vec<u8>);

pub fn add(routes: &mut Routes) {
    routes
        .at(format!("{TOPIC}/ledger/{{ledger}}/entry/{{entry}}"))
        .get(Need::Inspect, by_id);
}

async fn by_id(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    uri: Uri,
) -> Result<Message, Refusal> {
    let mut numbers = uri.path().rsplit('/').map(|part| part.parse().ok());
    let (Some(Some(entry)), Some(Some(ledger))) = (numbers.next(), numbers.nth(1)) else {
        return Err(Refusal::bad_request(
            "ledger and entry ids are whole numbers",
        ));
    };
    let position = Position::new(ledger, entry);
    let entry = broker.topic(&name, false).await?.entry(position).await?;
    let absent = || BrokerError::NotFound(format!("message {position} not found on {name}"));
    let entry = entry.ok_or_else(absent)?;
    let unreadable = |cause: String| {
        let reason = format!("message {position} on {name} cannot be shown: {cause}");
        Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, reason)
    };
    let shown = tokio::task::spawn_blocking(move || show(&entry)).await;
    let shown = shown.map_err(|error| unreadable(error.to_string()))?;
    shown.map_err(|error| unreadable(error.to_string()))
}

struct Headers(HeaderMap);

impl Headers {
    /// Bytes that a header cannot hold are percent-encoded.
    fn text(&mut self, name: &str, value: Option<impl AsRef<[u8]>>) {
        let Some(value) = value else { return };
        let name = HeaderName::try_from(format!("x-pulsar-{name}")).expect("the name is a token");
        let value = HeaderValue::from_bytes(value.as_ref())
            .or_else(|_| percent_encode(value.as_ref(), CONTROLS).to_string().parse());
        self.0
            .insert(name, value.expect("only visible ASCII is left"));
    }

    fn value(&mut self, name: &str, value: Option<impl ToString>) {
        self.text(name, value.map(|value| value.to_string()));
    }

    fn flag(&mut self, name: &str, set: bool) {
        self.value(name, set.then_some(true));
    }

    fn time(&mut self, name: &str, ms: Option<impl TryInto<i64>>) {
        let time = ms.and_then(|ms| jiff::Timestamp::from_millisecond(ms.try_into().ok()?).ok());
        self.value(name, time);
    }
}

/// Clients disagree about what other bytes in a header mean.
fn ascii_json(value: &Value) -> String {
    let mut text = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => text.push(byte.into()),
            _ => write!(text, "\\u{unit:04x}").expect("a string takes any text"),
        }
    }
    text
}

fn show(entry: &Entry) -> Result<Message, PayloadError> {
    let content = Content::read(entry.body())?;
    let (summary, metadata) = (&content.summary, &content.metadata);
    let mut headers = Headers(HeaderMap::new());
    let payload = if content.is_encrypted() || summary.chunk.is_some() {
        headers.value("compression", Some(content.codec()?.as_str_name()));
        summary.payload.to_vec()
    } else {
        content.decompressed()?.into_owned()
    };
    let lossy = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let properties = metadata.properties.iter();
    let properties = Value::from_iter(properties.map(|it| (lossy(&it.key), lossy(&it.value))));
    let base64 = |bytes: Option<&[u8]>| bytes.map(|bytes| STANDARD.encode(bytes));
    let stamp = entry.stamp();

    headers.value("message-id", Some(entry.position()));
    headers.text(
        "property",
        (!metadata.properties.is_empty()).then(|| ascii_json(&properties)),
    );
    headers.time(
        "broker-entry-metadata-timestamp",
        stamp.map(|it| it.broker_time_ms),
    );
    headers.value("broker-entry-metadata-index", stamp.map(|it| it.index));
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
    headers.text("partition-key", summary.partition_key);
    headers.flag("partition-key-b64-encoded", summary.partition_key_is_base64);
    headers.flag("null-partition-key", metadata.null_partition_key);
    headers.text("base64-ordering-key", base64(summary.ordering_key));
    headers.text(
        "base64-schema-version-b64encoded",
        base64(metadata.schema_version.as_deref()),
    );
    headers.value("num-batch-message", summary.batch_size);
    headers.value(
        "batch-size",
        summary.batch_size.map(|_| summary.payload.len()),
    );
    headers.value("uncompressed-size", metadata.uncompressed_size);
    headers.flag("null-value", metadata.null_value);
    headers.value("is-encrypted", Some(content.is_encrypted()));
    headers.value("marker-type", metadata.marker_type);
    headers.value("txnid-most-bits", metadata.txnid_most_bits);
    headers.value("txnid-least-bits", metadata.txnid_least_bits);
    headers.text("uuid", metadata.uuid.as_ref());
    headers.value("chunk-id", metadata.chunk_id);
    headers.value("num-chunks-from-msg", metadata.num_chunks_from_msg);
    headers.value("total-chunk-msg-size", metadata.total_chunk_msg_size);
    // A browser must never take a producer's bytes for a page.
    let Headers(mut headers) = headers;
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    Ok((headers, payload))
}
