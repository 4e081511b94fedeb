//! Reading a topic's entries without consuming them, and finding their ids.

mod headers;
mod showing;

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use serde_json::{Value, json};

use super::{
    TOPIC,
    subscriptions::{CursorData, partition_index},
};
use crate::{
    admin::{
        error::{Refusal, Reply},
        extract::{Body, Options, Segments, SubscriptionPath, TopicPath},
        permission::Need,
        table::Routes,
    },
    broker::peers::calls,
    broker::{Broker, BrokerError, topic::cursors::Pick},
    names::{Position, TopicName},
};
use showing::show;

pub fn add(routes: &mut Routes) {
    let (path, need) = (|tail: &str| format!("{TOPIC}/{tail}"), Need::Inspect);
    routes
        .at(path("subscription/{subscription}/position/{number}"))
        .get(Need::Consume, peek);
    routes
        .at(path("ledger/{ledger}/entry/{entry}"))
        .get(need, by_id);
    routes.at(path("examinemessage")).get(need, examine);
    routes.at(path("messageid/{time}")).get(need, id_by_time);
    routes
        .at(path("getMessageIdByIndex"))
        .get(need, id_by_index);
    routes.at(path("backlog")).get(need, backlog);
    routes.at(path("backlogSize")).put(need, backlog_size);
}

fn absent(what: String, name: &TopicName) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, format!("{what} not found on {name}"))
}

async fn peek(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    SubscriptionPath(subscription): SubscriptionPath,
    path: Segments,
    request: HeaderMap,
) -> Result<Response, Refusal> {
    let number: u64 = path.number("{number}")?;
    let before =
        (number.checked_sub(1)).ok_or_else(|| Refusal::bad_request("positions count from 1"))?;
    let topic = broker.one_part(&name, "peeking").await?;
    let pick = Pick::Unacknowledged(subscription.clone(), before);
    let picked = match topic.pick(pick.clone()).await {
        // Pulsar creates it, and the Go client's tests rely on that. But tools take
        // compaction's cursor for a subscription, and a real one of that name would keep every entry.
        Err(BrokerError::NoSubscription(_)) if subscription.as_str() != "__compaction" => {
            match topic.ensure_subscription(subscription.clone()).await {
                Err(BrokerError::NotAllowed(why)) => Err(BrokerError::NoSubscription(why)),
                Err(error) => Err(error),
                Ok(()) => topic.pick(pick).await,
            }
        }
        picked => picked,
    };
    let picked =
        picked?.ok_or_else(|| absent(format!("message {number} of {subscription}"), &name))?;
    show(picked, &request).await
}

async fn by_id(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    path: Segments,
    request: HeaderMap,
) -> Result<Response, Refusal> {
    let position = Position::new(path.number("{ledger}")?, path.number("{entry}")?);
    let topic = broker.one_part(&name, "reading by id").await?;
    let picked = topic.pick(Pick::At(position)).await?;
    let picked = picked.ok_or_else(|| absent(format!("message {position}"), &name))?;
    show(picked, &request).await
}

async fn examine(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    options: Options,
    request: HeaderMap,
) -> Result<Response, Refusal> {
    let number = options.number::<i64>("messagePosition")?.unwrap_or(1);
    let before = number.max(1).cast_unsigned() - 1;
    let end = options.text("initialPosition").unwrap_or("latest");
    let pick = match &*end.to_ascii_lowercase() {
        "earliest" => Pick::FromOldest(before),
        "latest" => Pick::FromNewest(before),
        _ => {
            return Err(Refusal::bad_request(
                "initialPosition must be earliest or latest",
            ));
        }
    };
    let picked = broker
        .one_part(&name, "examining")
        .await?
        .pick(pick)
        .await?;
    let empty = || BrokerError::Invalid(format!("topic {name} holds no message to examine"));
    show(picked.ok_or_else(empty)?, &request).await
}

fn message_id(at: Position, name: &TopicName) -> Json<Value> {
    Json(json!({
        "ledgerId": at.ledger.0,
        "entryId": at.entry.0,
        "partitionIndex": partition_index(name),
    }))
}

async fn id_by_time(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    path: Segments,
) -> Reply<Value> {
    let time_ms = path.number::<i64>("{time}")?.max(0).cast_unsigned();
    let topic = broker.one_part(&name, "finding a time").await?;
    let found = topic.first_published_from(time_ms, true).await?;
    // A topic with no ledger has no position for its next entry.
    let found = if found.ledger.0 < 0 {
        Position::EARLIEST
    } else {
        found
    };
    Ok(message_id(found, &name))
}

async fn id_by_index(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    options: Options,
) -> Reply<Value> {
    let index = options.number::<i64>("index")?.unwrap_or(0);
    let missing = || absent(format!("message with index {index}"), &name);
    let topic = broker.one_part(&name, "finding an index").await?;
    let found = topic
        .position_of_index(index.try_into().map_err(|_| missing())?)
        .await?;
    Ok(message_id(found.ok_or_else(missing)?, &name))
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Holdings {
    /// The id, entries and bytes of each.
    ledgers: Vec<(i64, u64, u64)>,
    /// The name, backlog and ledger of each durable one.
    cursors: Vec<(String, u64, Option<i64>)>,
}

calls! {
    Backlog "backlog" { log: TopicName } -> Holdings = |broker| {
        let internals = broker.topic(&log, false).await?.internals().await?;
        let durable = internals.cursors.into_iter().filter(|(_, it)| it.durable);
        Ok(Holdings {
            ledgers: internals.log.ledgers.iter().map(|it| (it.id.0, it.entries, it.bytes)).collect(),
            cursors: durable.map(|(name, it)| (name.to_string(), it.backlog, it.ledger_end.map(|it| it.ledger.0))).collect(),
        })
    };
}

/// Pulsar's `PersistentOfflineTopicStats`, which counts entries and calls them messages.
async fn backlog(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Reply<Value> {
    let parts = broker.parts(&name, "a backlog").await?;
    let (mut ledgers, mut cursors) = (Vec::new(), BTreeMap::new());
    let logs = parts.iter().map(|it| it.name.clone()).collect();
    for (_, holdings) in broker.ask_owners(logs, |log| Backlog { log }).await? {
        ledgers.extend(holdings.ledgers);
        for (subscription, backlog, ledger) in holdings.cursors {
            let ledger = ledger.filter(|_| parts.len() == 1).unwrap_or(-1);
            cursors.entry(subscription).or_insert((0, ledger)).0 += backlog;
        }
    }
    let each_ledger = (ledgers.iter())
        .map(|(id, entries, bytes)| json!({ "ledgerId": id, "entries": entries, "size": bytes }));
    let each_cursor = (cursors.iter()).map(|(name, (backlog, ledger))| {
        (
            name,
            json!({ "cursorBacklog": backlog, "cursorLedgerId": ledger }),
        )
    });
    Ok(Json(json!({
        "topicName": name.storage_name(),
        "brokerName": broker.id(),
        "statGeneratedAt": broker.clock().now_ms(),
        "storageSize": ledgers.iter().map(|it| it.2).sum::<u64>(),
        "totalMessages": ledgers.iter().map(|it| it.1).sum::<u64>(),
        "messageBacklog": cursors.values().map(|it| it.0).sum::<u64>(),
        "dataLedgerDetails": Value::from_iter(each_ledger),
        "cursorDetails": Value::from_iter(each_cursor),
    })))
}

async fn backlog_size(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    body: Body<CursorData>,
) -> Reply<u64> {
    let position = body.place()?.position;
    let topic = broker.one_part(&name, "sizing a backlog").await?;
    Ok(Json(topic.bytes_after(position).await?))
}
