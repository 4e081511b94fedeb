//! `/admin/v3/transactions`.

mod storage;

use std::collections::BTreeSet;

use axum::{
    Json,
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use serde_json::{Map, Value, json};

use crate::{
    admin::{
        error::{DONE, Done, Refusal, Reply},
        extract::{Body, Options, Segments, SubscriptionPath, TopicPath},
        permission::Need,
        table::Routes,
    },
    broker::{
        Broker, BrokerError, CoordinatorStats,
        topic::{Topic, cursors::Pick},
    },
    broker::{coordinator_seat, peers::calls},
    managed_ledger::{AckSet, BatchBits},
    names::{Position, SubscriptionName, TopicName, TxnId},
};

/// Most transactions in one listing.
const MAX_LISTED: usize = 1000;
/// Nothing is served until it has recovered, so Pulsar's other states never show.
const READY: &str = "Ready";
/// A checkpoint holds a topic's whole state, and is not cut into segments.
const SNAPSHOT_TYPE: &str = "Single";

pub fn add(routes: &mut Routes) {
    let path = |tail: &str| format!("/admin/v3/transactions/{tail}");
    let topic = |name, tail| path(&format!("{name}/{{tenant}}/{{namespace}}/{{topic}}{tail}"));
    routes
        .at(path("coordinators"))
        .get(Need::AnyRole, coordinators);
    routes
        .at(path("coordinatorStats"))
        .get(Need::SuperUser, coordinator_stats);
    routes
        .at(path("transactionCoordinator/replicas"))
        .post(Need::SuperUser, scale);
    routes
        .at(path("transactionMetadata/{most}/{least}"))
        .get(Need::TransactionOwner, metadata);
    routes
        .at(path("slowTransactions/{timeout}"))
        .get(Need::SuperUser, slow);
    routes
        .at(path("abortTransaction/{most}/{least}"))
        .post(Need::SuperUser, abort);
    routes
        .at(topic("transactionBufferStats", ""))
        .get(Need::Inspect, buffer);
    routes
        .at(topic("transactionInBufferStats", "/{most}/{least}"))
        .get(Need::Inspect, in_buffer);
    routes
        .at(topic("pendingAckStats", "/{subscription}"))
        .get(Need::Consume, pending_acks);
    routes
        .at(topic(
            "transactionInPendingAckStats",
            "/{subscription}/{most}/{least}",
        ))
        .get(Need::Consume, in_pending_acks);
    routes
        .at(topic(
            "positionStatsInPendingAck",
            "/{subscription}/{ledger}/{entry}",
        ))
        .get(Need::Consume, position_state);
    routes
        .at(path("coordinatorInternalStats/{coordinator}"))
        .get(Need::SuperUser, storage::coordinator);
    routes
        .at(topic("pendingAckInternalStats", "/{subscription}"))
        .get(Need::Consume, storage::pending_acks);
    routes
        .at(topic("transactionBufferInternalStats", ""))
        .get(Need::Inspect, storage::buffer);
}

/// The broker, if its coordinator is on.
struct Enabled(Broker);

impl FromRequestParts<Broker> for Enabled {
    type Rejection = Refusal;

    async fn from_request_parts(_: &mut Parts, broker: &Broker) -> Result<Self, Refusal> {
        let reason = "transactions are not enabled: set transactionCoordinatorEnabled=true";
        let disabled = |_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason);
        broker.check_transactions_enabled().map_err(disabled)?;
        Ok(Self(broker.clone()))
    }
}

async fn open(broker: &Broker, name: &TopicName) -> Result<Topic, BrokerError> {
    broker.one_part(name, "showing transactions").await
}

async fn chosen_coordinator(broker: &Broker, options: &Options) -> Result<Option<u64>, Refusal> {
    let chosen = options.number("coordinatorId")?;
    if let Some(id) = chosen {
        broker.check_coordinator(id).await?;
    }
    Ok(chosen)
}

async fn coordinators(Enabled(broker): Enabled) -> Reply<Value> {
    let mut all = Vec::new();
    for id in 0..broker.coordinator_count().await? {
        let owner = broker.lookup(&coordinator_seat(id.into())?, None).await?;
        all.push(json!({ "id": id, "brokerServiceUrl": owner.urls.binary() }));
    }
    Ok(Json(all.into()))
}

/// Of every broker's coordinators.
async fn all_coordinators(broker: &Broker) -> Result<Vec<CoordinatorStats>, BrokerError> {
    for id in 0..broker.coordinator_count().await? {
        broker.owner_of(&coordinator_seat(id.into())?).await?;
    }
    let each = broker
        .ask_all(Coordinators {})
        .await
        .into_iter()
        .map(|it| it.1);
    Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
}

calls! {
    Coordinators "coordinators" {} -> Vec<CoordinatorStats> = |broker| broker.coordinator_stats().await;
    Slow "slow-transactions" { chosen: Option<u64>, timeout_ms: u64 } -> Map<String, Value> =
        |broker| slow_here(broker, chosen, timeout_ms).await;
    SendsOf "transaction-sends" { log: TopicName, id: TxnId } -> Value = |broker| sends_of(&open(broker, &log).await?, id).await;
    AcksOf "transaction-acks" { log: TopicName, subscription: SubscriptionName, id: TxnId } -> Value =
        |broker| acks_of(&open(broker, &log).await?, subscription, id).await;
    IsAborted "transaction-aborted" { id: TxnId } -> Option<bool> = |broker| Ok(broker.is_aborted(id));
}

async fn coordinator_stats(Enabled(broker): Enabled, options: Options) -> Reply<Value> {
    let chosen = chosen_coordinator(&broker, &options).await?;
    let render = |stats: &CoordinatorStats| {
        json!({
            "state": READY,
            "leastSigBits": stats.last_number,
            "lowWaterMark": stats.low_water_mark,
            "ongoingTxnSize": stats.active,
            "recoverStartTime": stats.recovery_ms.0,
            "recoverEndTime": stats.recovery_ms.1,
        })
    };
    let all = all_coordinators(&broker).await?;
    Ok(Json(match all.iter().find(|it| Some(it.id) == chosen) {
        Some(one) => render(one),
        None => all
            .iter()
            .map(|it| (it.id.to_string(), render(it)))
            .collect(),
    }))
}

async fn scale(Enabled(broker): Enabled, body: Body<i32>) -> Done {
    let wanted = body
        .required("the number of coordinators")?
        .max(0)
        .cast_unsigned();
    let count = broker.coordinator_count().await?;
    if wanted <= count {
        let reason = format!("there are {count} coordinators, and their number can only grow");
        return Err(Refusal::new(StatusCode::NOT_ACCEPTABLE, reason));
    }
    broker.add_coordinators(wanted).await?;
    DONE
}

async fn metadata(Enabled(broker): Enabled, path: Segments) -> Reply<Value> {
    describe(&broker, path.transaction()?)
        .await
        .map(Json)
        .map_err(Into::into)
}

/// Of a topic that cannot be asked, only the name is shown: it may be what holds the transaction up.
async fn describe(broker: &Broker, id: TxnId) -> Result<Value, BrokerError> {
    broker.recall_transaction(id).await?;
    let record = broker.transaction(id)?;
    let (mut produced, mut acked) = (Map::new(), Map::new());
    for name in record.produced {
        let log = TopicName::parse(&name)?;
        let shown = broker
            .ask_owner(
                &log,
                SendsOf {
                    log: log.clone(),
                    id,
                },
            )
            .await;
        produced.insert(
            name,
            shown.map_or(json!({}), |it| with_fate(it, broker.is_aborted(id))),
        );
    }
    for (name, subscriptions) in record.acked {
        let (log, mut each) = (TopicName::parse(&name)?, Map::new());
        for name in subscriptions {
            let call = AcksOf {
                log: log.clone(),
                subscription: SubscriptionName::parse(&name)?,
                id,
            };
            each.insert(
                name,
                broker.ask_owner(&log, call).await.unwrap_or(json!({})),
            );
        }
        acked.insert(name, each.into());
    }
    Ok(json!({
        "txnId": id.to_string(),
        "status": record.status,
        "owner": record.owner,
        "openTimestamp": record.opened_ms,
        // Despite its name, Pulsar gives the duration here.
        "timeoutAt": record.timeout_ms,
        "producedPartitions": produced,
        "ackedPartitions": acked,
    }))
}

async fn slow(Enabled(broker): Enabled, path: Segments, options: Options) -> Reply<Value> {
    let chosen = chosen_coordinator(&broker, &options).await?;
    let mut listed = Map::new();
    for (_, found) in broker
        .ask_all(Slow {
            chosen,
            timeout_ms: path.number("{timeout}")?,
        })
        .await
    {
        listed.extend(found?);
    }
    Ok(Json(listed.into_iter().take(MAX_LISTED).collect()))
}

async fn slow_here(
    broker: &Broker,
    chosen: Option<u64>,
    timeout_ms: u64,
) -> Result<Map<String, Value>, BrokerError> {
    let mut listed = Map::new();
    for id in broker
        .slow_transactions(chosen, timeout_ms)
        .into_iter()
        .take(MAX_LISTED)
    {
        match describe(broker, id).await {
            Err(BrokerError::NoTransaction(_)) => {}
            shown => drop(listed.insert(id.to_string(), shown?)),
        }
    }
    Ok(listed)
}

async fn abort(Enabled(broker): Enabled, path: Segments) -> Done {
    broker.abort_transaction(path.transaction()?).await?;
    DONE
}

async fn sends_of(topic: &Topic, id: TxnId) -> Result<Value, BrokerError> {
    let starts = topic.transactions().await?.starts;
    let mut shown = json!({});
    if let Some((_, start)) = starts.iter().find(|(txn, _)| *txn == id) {
        shown["startPosition"] = start.to_string().into();
    }
    Ok(shown)
}

fn with_fate(mut sends: Value, is_aborted: Option<bool>) -> Value {
    if let Some((sends, aborted)) = sends.as_object_mut().zip(is_aborted) {
        sends.insert("aborted".into(), aborted.into());
    }
    sends
}

async fn acks_of(topic: &Topic, name: SubscriptionName, id: TxnId) -> Result<Value, BrokerError> {
    let furthest = move |acks: &AckSet| {
        let claim = acks.claims().find(|it| it.cumulative && it.txn == id)?;
        let position = claim.ack.position;
        Some(
            match claim.ack.remaining.as_ref().and_then(BatchBits::first) {
                Some(left) => format!("{position}:{}", i64::from(left) - 1),
                None => position.to_string(),
            },
        )
    };
    let furthest = topic.look_at_acks(name, furthest).await?;
    Ok(Value::from_iter(
        furthest.map(|it| ("cumulativeAckPosition", it)),
    ))
}

async fn in_buffer(
    Enabled(broker): Enabled,
    TopicPath(name): TopicPath,
    path: Segments,
) -> Reply<Value> {
    let (id, topic) = (path.transaction()?, open(&broker, &name).await?);
    let is_aborted = async {
        broker
            .ask_owner(&coordinator_seat(id.coordinator).ok()?, IsAborted { id })
            .await
            .ok()?
    };
    Ok(Json(with_fate(
        sends_of(&topic, id).await?,
        is_aborted.await,
    )))
}

async fn in_pending_acks(
    Enabled(broker): Enabled,
    TopicPath(name): TopicPath,
    SubscriptionPath(subscription): SubscriptionPath,
    path: Segments,
) -> Reply<Value> {
    let (id, topic) = (path.transaction()?, open(&broker, &name).await?);
    Ok(Json(acks_of(&topic, subscription, id).await?))
}

/// What the statistics of a topic's sends and of a subscription's acks have in common.
async fn overview(broker: &Broker, options: &Options, ongoing: usize) -> Result<Value, Refusal> {
    let mut shown = json!({ "state": READY, "ongoingTxnSize": ongoing });
    if options.flag("lowWaterMarks")? {
        let all = all_coordinators(broker).await?.into_iter();
        shown["lowWaterMarks"] = all
            .map(|it| (it.id.to_string(), it.low_water_mark))
            .collect();
    }
    Ok(shown)
}

async fn buffer(
    Enabled(broker): Enabled,
    TopicPath(name): TopicPath,
    options: Options,
) -> Reply<Value> {
    let open = open(&broker, &name).await?.transactions().await?;
    let mut shown = overview(&broker, &options, open.starts.len()).await?;
    shown["maxReadPosition"] = open.readable_until.to_string().into();
    shown["totalAbortedTransactions"] = open.aborted.into();
    shown["snapshotType"] = SNAPSHOT_TYPE.into();
    shown["lastSnapshotTimestamps"] = open.checkpointed_ms.into();
    shown["recoverStartTime"] = open.recovery_ms.0.into();
    shown["recoverEndTime"] = open.recovery_ms.1.into();
    Ok(Json(shown))
}

async fn pending_acks(
    Enabled(broker): Enabled,
    TopicPath(name): TopicPath,
    SubscriptionPath(subscription): SubscriptionPath,
    options: Options,
) -> Reply<Value> {
    let count = |acks: &AckSet| BTreeSet::from_iter(acks.claims().map(|it| it.txn)).len();
    let ongoing = (open(&broker, &name)
        .await?
        .look_at_acks(subscription, count))
    .await?;
    overview(&broker, &options, ongoing).await.map(Json)
}

async fn position_state(
    Enabled(broker): Enabled,
    TopicPath(name): TopicPath,
    SubscriptionPath(subscription): SubscriptionPath,
    path: Segments,
    options: Options,
) -> Reply<Value> {
    let position = Position::new(path.number("{ledger}")?, path.number("{entry}")?);
    let index = options.number::<u32>("batchIndex")?;
    let topic = open(&broker, &name).await?;
    let look = move |acks: &AckSet| (acks.mark(), acks.unclaimed(position, None));
    let state = match (topic.look_at_acks(subscription, look).await?, index) {
        ((mark, _), _) if position <= mark => "MarkDelete",
        ((_, None), _) => "NotInPendingAck",
        (_, None) => "PendingAck",
        ((_, Some(unclaimed)), Some(index)) => {
            let picked = topic.pick(Pick::At(position)).await?;
            if picked.is_none_or(|it| index >= it.entry.messages()) {
                "InvalidPosition"
            } else if unclaimed.contains(index) {
                "NotInPendingAck"
            } else {
                "PendingAck"
            }
        }
    };
    Ok(Json(json!({ "state": state })))
}
