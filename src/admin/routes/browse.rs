//! Geminga's own: a page of a topic's messages, decoded by their schema.

use axum::{Json, extract::State};
use serde_json::{Value, json};

use crate::{
    admin::{
        error::{Refusal, Reply},
        extract::{Options, TopicPath},
        permission::Need,
        table::Routes,
    },
    broker::{
        Broker, BrokerError, TopicKind,
        schema::decoding::{Datum, Decoders, bytes_as_json},
    },
    managed_ledger::Entry,
    names::Position,
    protocol::{Message, Unpacker},
};

const MAX_ENTRIES: usize = 500;
/// A page ends with the entry that takes it over this, and has no more messages than the next.
const PAGE_BYTES: usize = 2 << 20;
const MAX_MESSAGES: usize = 2000;
/// Larger values are given as their beginning.
const MAX_VALUE_BYTES: usize = 64 << 10;

pub fn add(routes: &mut Routes) {
    routes
        .at("/geminga/v1/messages/{tenant}/{namespace}/{topic}")
        .get(Need::Inspect, page);
}

fn position(options: &Options, name: &str) -> Result<Option<Position>, Refusal> {
    let parse = |text: &str| match text {
        "earliest" => Some(Position::new(0, 0)),
        _ => text
            .split_once(':')
            .and_then(|it| Some(Position::new(it.0.parse().ok()?, it.1.parse().ok()?))),
    };
    let wrong = || Refusal::bad_request(format!("{name} must be earliest or LEDGER:ENTRY"));
    options
        .text(name)
        .map(|it| parse(it).ok_or_else(wrong))
        .transpose()
}

async fn page(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    options: Options,
) -> Reply<Value> {
    if matches!(broker.kind(&name).await?, TopicKind::Partitioned(_)) {
        return Err(BrokerError::NotAllowed(format!(
            "topic {name} is partitioned: name a partition"
        ))
        .into());
    }
    let count = options
        .number("entries")?
        .unwrap_or(20)
        .clamp(1, MAX_ENTRIES);
    let (mut window, decoders) = (
        broker.window(&name, 0..=u64::MAX).await?,
        broker.decoders(&name).await?,
    );
    let (from, end) = (
        position(&options, "from")?,
        position(&options, "before")?.unwrap_or(window.end()),
    );
    match from {
        Some(from) => window.start_at(from),
        None => window.start_before(end, count),
    }
    let mut entries = Vec::new();
    while let Some(more) = window.next().await.map_err(BrokerError::from)? {
        let is_past = more.last().is_some_and(|it| it.position() >= end);
        entries.extend(more.into_iter().filter(|it| it.position() < end));
        let found = entries.len();
        // A page keeps the side that it was asked by.
        match from {
            Some(_) => entries.truncate(fitting(entries.iter()).min(count)),
            None => drop(entries.drain(..found - fitting(entries.iter().rev()))),
        }
        if is_past || from.is_some() && (entries.len() < found || found == count) {
            break;
        }
    }
    let shown = tokio::task::spawn_blocking(move || show(&entries, &decoders, from.unwrap_or(end)));
    Ok(Json(
        shown
            .await
            .map_err(|it| BrokerError::Storage(it.to_string()))?,
    ))
}

/// How many of them make a page.
fn fitting<'a>(entries: impl Iterator<Item = &'a Entry>) -> usize {
    let (mut bytes, mut messages) = (0, 0);
    let fits = |entry: &&Entry| {
        let has_room = bytes < PAGE_BYTES && messages < MAX_MESSAGES / 2;
        bytes += entry.body().len();
        messages += entry.messages() as usize;
        has_room
    };
    entries.take_while(fits).count()
}

fn show(entries: &[Entry], decoders: &Decoders, mut next: Position) -> Value {
    let (mut unpacker, mut messages, mut bytes) = (Unpacker::default(), Vec::new(), 0);
    for entry in entries {
        let position = entry.position();
        let unpacked = unpacker.unpack(position, entry.body(), |message| {
            if messages.len() < MAX_MESSAGES && bytes < 4 * PAGE_BYTES {
                bytes += message
                    .payload
                    .map_or(0, |it| it.len().min(MAX_VALUE_BYTES));
                messages.push(describe(position, &message, decoders));
            }
        });
        if let Err(why) = unpacked {
            messages.push(json!({ "id": position.to_string(), "publishTime": entry.publish_time_ms(), "error": why.to_string() }));
        }
        next = position.next();
        if messages.len() >= MAX_MESSAGES || bytes >= 4 * PAGE_BYTES {
            break;
        }
    }
    let first = entries.first().map(|it| it.position().to_string());
    json!({ "messages": messages, "first": first, "next": next.to_string() })
}

fn describe(position: Position, message: &Message<'_>, decoders: &Decoders) -> Value {
    let payload = message.payload.unwrap_or_default();
    let mut shown = json!({
        "id": position.to_string(),
        "batchIndex": message.batch_index,
        "publishTime": message.entry.publish_time_ms,
        "eventTime": message.event_time_ms,
        "producer": String::from_utf8_lossy(message.entry.producer_name),
        "key": message.key.map(bytes_as_json),
        "properties": Value::from_iter(message.properties()),
        "schemaVersion": message.schema_version(),
        "bytes": payload.len(),
    });
    let decoded = match payload.len() > MAX_VALUE_BYTES {
        true => Err(format!("only its first {MAX_VALUE_BYTES} bytes are given")),
        false => decoders.read(message),
    };
    match decoded {
        Ok(decoded) => {
            if decoded.key != Datum::Null {
                shown["key"] = decoded.key.into_json();
            }
            shown["value"] = decoded.value.into_json();
        }
        Err(why) => {
            (shown["value"], shown["error"]) = (
                bytes_as_json(&payload[..payload.len().min(MAX_VALUE_BYTES)]),
                why.into(),
            );
        }
    }
    shown
}
