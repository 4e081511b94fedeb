//! A topic's ledgers and cursors: as its task has them, and as the metadata store does.

use axum::{Json, extract::State, http::StatusCode};
use serde_json::{Map, Value, json};

use super::{TOPIC, topics::metadata};
use crate::{
    admin::{
        error::{Refusal, Reply},
        extract::{Options, TopicPath},
        permission::Need,
        table::Routes,
    },
    broker::peers::calls,
    broker::{
        Broker, BrokerError, TopicKind,
        topic::internals::{CursorReport, Internals, Wait},
    },
    ledger::Description,
    managed_ledger::{LedgerSize, LogReport, LogState},
    names::{LedgerId, Position, TopicName, form_encode},
};

/// The most acknowledged ranges that are spelled out for a cursor. All are counted.
const MAX_RANGES_SHOWN: usize = 10_000;

pub fn add(routes: &mut Routes) {
    routes
        .at(format!("{TOPIC}/internalStats"))
        .get(Need::Lookup, internal_stats);
    routes
        .at(format!("{TOPIC}/partitioned-internalStats"))
        .get(Need::Lookup, partitioned_internal_stats);
    routes
        .at(format!("{TOPIC}/internal-info"))
        .get(Need::Lookup, internal_info);
}

async fn internal_stats(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    options: Options,
) -> Reply<Value> {
    let show = Show {
        broker: &broker,
        metadata: options.flag("metadata")?,
    };
    let internals = broker.undivided(&name).await?.internals().await?;
    Ok(Json(
        show.topic(internals, show.schemas(&name).await?).await,
    ))
}

async fn partitioned_internal_stats(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
) -> Reply<Value> {
    if broker.partitions(&name, false).await? == 0 {
        let reason = format!("topic {name} is not partitioned: ask for its internalStats");
        return Err(Refusal::new(StatusCode::NOT_FOUND, reason));
    }
    let kind = broker.kind(&name).await?;
    let each = broker
        .ask_owners(kind.logs(&name)?, |log| InternalStats { log })
        .await?;
    let partitions = Map::from_iter(
        each.into_iter()
            .map(|(log, shown)| (log.to_string(), shown)),
    );
    Ok(Json(
        json!({ "metadata": metadata(&kind), "partitions": partitions }),
    ))
}

calls! {
    InternalStats "internal-stats" { log: TopicName } -> Value = |broker| {
        let (show, internals) = (Show { broker, metadata: false }, broker.topic(&log, false).await?.internals().await?);
        Ok(show.topic(internals, show.schemas(&log).await?).await)
    };
}

fn date(ms: Option<u64>) -> Option<String> {
    let time = jiff::Timestamp::from_millisecond(ms?.try_into().ok()?);
    Some(time.ok()?.to_string())
}

/// Pulsar leaves out the fields that it has no value for.
fn without_nulls(mut object: Value) -> Value {
    (object.as_object_mut().into_iter()).for_each(|it| it.retain(|_, value| !value.is_null()));
    object
}

#[derive(Clone, Copy)]
struct Show<'a> {
    broker: &'a Broker,
    /// Each ledger comes with its metadata.
    metadata: bool,
}

impl Show<'_> {
    /// `None` for one that has just been deleted. Damage must not hide the rest of the report either.
    async fn describe(self, id: Option<LedgerId>) -> Option<Description> {
        self.broker.logs().ledgers().describe(id?).await.ok()
    }

    async fn created(self, id: Option<LedgerId>) -> Option<String> {
        date(self.describe(id).await?.created_ms())
    }

    /// Pulsar shows the lack of a ledger as one of -1.
    async fn ledger(self, size: Option<LedgerSize>) -> Value {
        let id = size.map(|it| it.id);
        let described = self.describe(id.filter(|_| self.metadata)).await;
        without_nulls(json!({
            "ledgerId": id.map_or(-1, |id| id.0),
            "entries": size.map_or(-1, |it| it.entries.cast_signed()),
            "size": size.map_or(-1, |it| it.bytes.cast_signed()),
            "offloaded": size.is_some_and(|it| it.is_offloaded),
            // Geminga's own.
            "bookkeeperDeleted": size.is_some_and(|it| !it.is_on_bookies).then_some(true),
            "underReplicated": described.as_ref().is_some_and(|it| it.lacks_a_bookie),
            "metadata": described.map(|it| it.to_string()),
        }))
    }

    async fn schemas(self, topic: &TopicName) -> Result<Vec<Value>, BrokerError> {
        let mut shown = Vec::new();
        for (_, Position { ledger: id, .. }) in self.broker.schema_positions(topic).await? {
            let Some(extent) = self.describe(Some(id)).await.and_then(|it| it.extent()) else {
                continue;
            };
            let size = LedgerSize::on_bookies(id, extent.last.next().0, extent.bytes);
            shown.push(self.ledger(Some(size)).await);
        }
        Ok(shown)
    }

    async fn topic(self, internals: Internals, schemas: Vec<Value>) -> Value {
        let log = &internals.log;
        let (mut ledgers, mut cursors) = (Vec::new(), Map::new());
        for &size in &log.ledgers {
            ledgers.push(self.ledger(Some(size)).await);
        }
        if let Some((cursor, compacted)) = internals.compaction.as_ref().zip(log.compacted) {
            let mut shown = self.cursor(cursor, log).await;
            shown["properties"]["CompactedTopicLedger"] = compacted.id.0.into();
            cursors.insert("__compaction".to_owned(), shown);
        }
        for (name, cursor) in &internals.cursors {
            cursors.insert(form_encode(name.as_str()), self.cursor(cursor, log).await);
        }
        let newest = log.ledgers.last();
        let current = newest.filter(|_| log.state == LogState::Open);
        let created = self.created(newest.map(|it| it.id)).await;
        let compacted = self.ledger(log.compacted).await;
        let waiting = (internals.cursors.values()).filter(|it| it.wait == Some(Wait::NewEntry));
        without_nulls(json!({
            "entriesAddedCounter": log.entries_added,
            "numberOfEntries": log.ledgers.iter().map(|it| it.entries).sum::<u64>(),
            "totalSize": log.ledgers.iter().map(|it| it.bytes).sum::<u64>(),
            "currentLedgerEntries": current.map_or(0, |it| it.entries),
            "currentLedgerSize": current.map_or(0, |it| it.bytes),
            "lastLedgerCreatedTimestamp": created,
            "lastLedgerCreationFailureTimestamp": date(log.creation_failed_ms),
            "waitingCursorsCount": waiting.count(),
            "pendingAddEntriesCount": log.entries_pending,
            "lastConfirmedEntry": internals.last_confirmed.to_string(),
            "state": match log.state {
                LogState::Open => "LedgerOpened",
                LogState::Closed => "ClosedLedger",
                LogState::Opening => "CreatingLedger",
                LogState::Terminated => "Terminated",
            },
            "ledgers": ledgers,
            "cursors": cursors,
            "properties": internals.properties,
            "schemaLedgers": schemas,
            "compactedLedger": compacted,
        }))
    }

    async fn cursor(self, cursor: &CursorReport, log: &LogReport) -> Value {
        let switched = self.created(cursor.ledger_end.map(|it| it.ledger)).await;
        let end = cursor.ledger_end.unwrap_or(Position::EARLIEST);
        let runs = cursor.acknowledged.each_run().take(MAX_RANGES_SHOWN);
        let ranges = runs.map(|(first, last)| format!("({}..{last}]", first.previous()));
        let is_reading = matches!(cursor.wait, Some(Wait::Storage | Wait::Redelivery));
        let state = match cursor.ledger_end {
            Some(_) => "Open",
            None if cursor.durable => "NoLedger",
            None => "Uninitialized",
        };
        without_nulls(json!({
            "markDeletePosition": cursor.mark.to_string(),
            "readPosition": cursor.read.to_string(),
            "waitingReadOp": cursor.wait == Some(Wait::NewEntry),
            "pendingReadOps": u8::from(is_reading),
            // Tools take the backlog to be the difference of the two counters.
            "messagesConsumedCounter": log.entries_added.cast_signed() - cursor.backlog.cast_signed(),
            "cursorLedger": end.ledger.0,
            "cursorLedgerLastEntry": end.entry.0,
            "individuallyDeletedMessages": format!("[{}]", Vec::from_iter(ranges).join(",")),
            "lastLedgerSwitchTimestamp": switched,
            "state": state,
            "active": cursor.has_consumers,
            // Pulsar counts the read position itself.
            "numberOfEntriesSinceFirstNotAckedMessage": cursor.entries_passed + 1,
            "totalNonContiguousDeletedMessagesRange": cursor.acknowledged.runs(),
            "subscriptionHavePendingRead": matches!(cursor.wait, Some(Wait::NewEntry | Wait::Storage)),
            "subscriptionHavePendingReplayRead": cursor.wait == Some(Wait::Redelivery),
            "properties": {},
        }))
    }
}

async fn internal_info(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Reply<Value> {
    if !name.is_persistent() {
        let reason = format!("topic {name} stores nothing, and has no ledgers");
        return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, reason));
    }
    let kind = broker.kind(&name).await?;
    if !matches!(kind, TopicKind::Partitioned(_)) {
        return Ok(Json(stored(&broker, &name).await?));
    }
    let mut partitions = Map::new();
    for log in kind.logs(&name)? {
        partitions.insert(log.to_string(), stored(&broker, &log).await?);
    }
    Ok(Json(json!({ "version": 0, "partitions": partitions })))
}

async fn stored(broker: &Broker, name: &TopicName) -> Result<Value, BrokerError> {
    // A partition that was never used has no node.
    let Some(log) = broker.logs().stored(name).await? else {
        return Ok(json!({ "version": 0, "ledgers": [], "cursors": {} }));
    };
    let place = |ledger: i64, entry: i64| json!({ "ledgerId": ledger, "entryId": entry });
    let cursors = broker.logs().stored_cursors(name).await?.into_iter();
    let cursors = cursors.map(|(name, (info, version))| {
        let shown = json!({
            "version": version.0,
            "cursorsLedgerId": info.cursor_ledger_id,
            "markDelete": place(info.mark_delete_ledger_id(), info.mark_delete_entry_id()),
        });
        (name, shown)
    });
    let ledgers = log.info.ledgers.iter().map(|it| {
        without_nulls(json!({
            "ledgerId": it.ledger_id,
            "entries": it.entries,
            "size": it.size,
            "timestamp": it.timestamp,
            "isOffloaded": it.offload.as_ref().is_some_and(|it| it.is_complete()),
        }))
    });
    Ok(without_nulls(json!({
        "version": log.version.0,
        "creationDate": date(log.created_ms()),
        "modificationDate": date(log.modified_ms()),
        "ledgers": Value::from_iter(ledgers),
        "terminatedPosition": log.info.terminated.map(|it| place(it.ledger_id, it.entry_id)),
        "cursors": Value::from_iter(cursors),
        "properties": log.user_properties(),
    })))
}
