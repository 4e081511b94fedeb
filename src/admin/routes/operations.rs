//! Unloading, trimming, truncating, offloading and terminating topics, and finding where one ends.

use axum::{Json, extract::State, http::StatusCode};
use serde_json::{Value, json};

use super::{NAMESPACE, TOPIC, subscriptions::CursorData};
use crate::{
    admin::{
        error::{DONE, Done, Refusal, Reply},
        extract::{Body, NamespacePath, TopicPath},
        permission::Need,
        table::Routes,
    },
    broker::{
        Broker, TopicKind,
        topic::{OffloadStatus, Topic},
    },
    names::{Position, TopicName},
};

pub fn add(routes: &mut Routes) {
    routes
        .at(format!("{NAMESPACE}/unload"))
        .put(Need::SuperUser, unload_namespace);
    routes
        .at(format!("{TOPIC}/unload"))
        .put(Need::TenantAdmin, unload);
    routes
        .at(format!("{TOPIC}/lastMessageId"))
        .get(Need::Inspect, last_message_id);
    routes
        .at(format!("{TOPIC}/terminate"))
        .post(Need::TenantAdmin, terminate);
    routes
        .at(format!("{TOPIC}/terminate/partitions"))
        .post(Need::TenantAdmin, terminate_partitions);
    routes
        .at(format!("{TOPIC}/trim"))
        .post(Need::TenantAdmin, trim);
    routes
        .at(format!("{TOPIC}/truncate"))
        .delete(Need::TenantAdmin, truncate);
    routes
        .at(format!("{TOPIC}/offload"))
        .get(Need::TenantAdmin, offload_status)
        .put(Need::TenantAdmin, offload);
}

async fn unload_namespace(
    State(broker): State<Broker>,
    NamespacePath(name): NamespacePath,
) -> Done {
    broker.unload_bundles(&name, None, None).await?;
    DONE
}

async fn unload(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Done {
    broker.unload_topic(name).await?;
    DONE
}

async fn trim(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Done {
    broker.trim_topic(&name).await?;
    DONE
}

async fn truncate(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Done {
    broker.truncate_topic(name).await?;
    DONE
}

async fn offloadable(broker: &Broker, name: &TopicName) -> Result<Topic, Refusal> {
    if !name.is_persistent() {
        let reason = format!("topic {name} stores nothing that could be offloaded");
        return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, reason));
    }
    Ok(broker.one_part(name, "offloading").await?)
}

async fn offload(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    body: Body<CursorData>,
) -> Done {
    let end = body.place()?.position.ledger;
    offloadable(&broker, &name).await?.offload(end).await?;
    DONE
}

async fn offload_status(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Reply<Value> {
    // Dashboards ask this of every topic.
    let status = match broker.kind(&name).await? {
        TopicKind::Partitioned(_) if name.is_persistent() => OffloadStatus::NotRun,
        _ => offloadable(&broker, &name).await?.offload_status().await?,
    };
    let (word, error, first) = match &status {
        OffloadStatus::NotRun => ("NOT_RUN", "", Position::EARLIEST),
        OffloadStatus::Running => ("RUNNING", "", Position::EARLIEST),
        OffloadStatus::Succeeded(first) => ("SUCCESS", "", *first),
        OffloadStatus::Failed(cause) => ("ERROR", cause.as_str(), Position::EARLIEST),
    };
    Ok(Json(json!({
        "status": word,
        "lastError": error,
        "firstUnoffloadedMessage": message_id(first, -1),
    })))
}

fn partition_index(name: &TopicName) -> i64 {
    name.as_partition().map_or(-1, |(_, index)| index.into())
}

fn message_id(at: Position, partition: i64) -> Value {
    json!({ "ledgerId": at.ledger.0, "entryId": at.entry.0, "partitionIndex": partition })
}

async fn last_message_id(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Reply<Value> {
    let last = broker.last_entry(&name).await?;
    let position = last.as_ref().map_or(Position::EARLIEST, |it| it.position());
    let mut shown = message_id(position, partition_index(&name));
    if let Some(size) = last.and_then(|entry| entry.batch_size()) {
        shown["batchIndex"] = (size - 1).into();
    }
    Ok(Json(shown))
}

async fn terminate(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Reply<Value> {
    if !name.is_persistent() {
        let reason = format!("topic {name} stores nothing, and cannot be terminated");
        return Err(Refusal::new(StatusCode::NOT_ACCEPTABLE, reason));
    }
    let last = broker.terminate(&name).await?;
    Ok(Json(message_id(last, partition_index(&name))))
}

async fn terminate_partitions(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
) -> Reply<Value> {
    let ends = (0..).zip(broker.terminate_partitions(name).await?);
    let ends = ends.map(|(index, last): (i64, _)| (index.to_string(), message_id(last, index)));
    Ok(Json(ends.collect()))
}
