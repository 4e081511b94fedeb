//! Starting a topic's compaction, and asking how it went. A partitioned topic stands for all its
//! partitions.

use axum::{Json, extract::State};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::TOPIC;
use crate::{
    admin::{
        error::{DONE, Done, Reply},
        extract::TopicPath,
        permission::Need,
        table::Routes,
    },
    broker::{
        Broker, BrokerError,
        topic::{CompactionStatus, Topic},
    },
    names::TopicName,
};

const PARTITIONS_AT_ONCE: usize = 32;

pub fn add(routes: &mut Routes) {
    routes
        .at(format!("{TOPIC}/compaction"))
        .get(Need::TenantAdmin, status)
        .put(Need::TenantAdmin, start);
}

/// Asks every partition, even if one refuses.
async fn ask_all<T, F: Future<Output = Result<T, BrokerError>>>(
    broker: &Broker,
    name: &TopicName,
    ask: fn(Topic) -> F,
) -> Result<Vec<T>, BrokerError> {
    let logs = stream::iter(broker.kind(name).await?.logs(name)?);
    let asks = logs.map(|log| async move { ask(broker.topic(&log, false).await?).await });
    let answers: Vec<_> = asks.buffered(PARTITIONS_AT_ONCE).collect().await;
    answers.into_iter().collect()
}

async fn start(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Done {
    ask_all(&broker, &name, |topic| async move { topic.compact().await }).await?;
    DONE
}

async fn status(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Reply<Value> {
    let ask = |topic: Topic| async move { topic.compaction_status().await };
    let statuses = ask_all(&broker, &name, ask).await?;
    let ranked = statuses.iter().map(|status| match status {
        CompactionStatus::Running => (0, "RUNNING", ""),
        CompactionStatus::Failed(cause) => (1, "ERROR", cause.as_str()),
        CompactionStatus::NotRun => (2, "NOT_RUN", ""),
        CompactionStatus::Succeeded => (3, "SUCCESS", ""),
    });
    let (_, status, last_error) = ranked.min().expect("a topic has a log");
    Ok(Json(json!({ "status": status, "lastError": last_error })))
}
