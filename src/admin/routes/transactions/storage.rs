//! Where transactions are stored, in the shapes that Pulsar has for its logs of them. What has no
//! counterpart here is left out.

use axum::Json;
use serde_json::{Value, json};

use super::{Enabled, SNAPSHOT_TYPE, open};
use crate::{
    admin::{
        error::Reply,
        extract::{Options, Segments, SubscriptionPath, TopicPath},
    },
    broker::Broker,
    names::{Position, form_encode},
};

/// Its transactions are records in the metadata store, so it has entries and no ledger.
pub(super) async fn coordinator(Enabled(broker): Enabled, path: Segments) -> Reply<Value> {
    let id = path.number("{coordinator}")?;
    broker.check_coordinator(id).await?;
    let (prefix, count) = broker.coordinator_records(id);
    let stats = json!({ "numberOfEntries": count, "ledgers": [], "cursors": {} });
    Ok(Json(json!({ "transactionLogStats": named(prefix, stats) })))
}

/// Pending acks are in the subscription's cursor.
pub(super) async fn pending_acks(
    Enabled(broker): Enabled,
    TopicPath(name): TopicPath,
    SubscriptionPath(subscription): SubscriptionPath,
    options: Options,
) -> Reply<Value> {
    let metadata = options.flag("metadata")?;
    let node = form_encode(subscription.as_str());
    let topic = open(&broker, &name).await?;
    let end = topic.cursor_ledger_end(subscription).await?;
    let stats = ledger_of_records(&broker, end, metadata).await;
    let log = named(format!("{}/{node}", name.storage_name()), stats);
    Ok(Json(json!({ "pendingAckLogStats": log })))
}

/// Open and aborted transactions are in the topic's checkpoint.
pub(super) async fn buffer(
    Enabled(broker): Enabled,
    TopicPath(name): TopicPath,
    options: Options,
) -> Reply<Value> {
    let metadata = options.flag("metadata")?;
    let topic = open(&broker, &name).await?;
    let end = topic.transactions().await?.checkpoint_end;
    let stats = ledger_of_records(&broker, end, metadata).await;
    let log = named(format!("{}/~checkpoint", name.storage_name()), stats);
    Ok(Json(json!({
        "snapshotType": SNAPSHOT_TYPE,
        "singleSnapshotSystemTopicInternalStats": log,
    })))
}

fn named(name: String, stats: Value) -> Value {
    json!({ "managedLedgerName": name, "managedLedgerInternalStats": stats })
}

/// A cursor or a checkpoint has one ledger, whose last entry is `end`, or else none.
async fn ledger_of_records(broker: &Broker, end: Option<Position>, metadata: bool) -> Value {
    let entries = end.map_or(0, |it| it.entry.next().0);
    let mut ledgers = Vec::new();
    if let Some(end) = end {
        let mut ledger =
            json!({ "ledgerId": end.ledger.0, "entries": entries, "offloaded": false });
        // It may just have been replaced.
        if metadata && let Ok(found) = broker.logs().ledgers().describe(end.ledger).await {
            ledger["underReplicated"] = found.lacks_a_bookie.into();
            ledger["metadata"] = found.to_string().into();
        }
        ledgers.push(ledger);
    }
    let last = end.unwrap_or(Position::EARLIEST).to_string();
    json!({
        "numberOfEntries": entries,
        "currentLedgerEntries": entries,
        "lastConfirmedEntry": last,
        "ledgers": ledgers,
        "cursors": {},
    })
}
