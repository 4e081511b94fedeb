//! Starting a topic's compaction, and asking how it went. A partitioned topic stands for all its
//! partitions.

use axum::{Json, extract::State};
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
        Broker,
        peers::topics::{Compact, Compaction},
        topic::CompactionStatus,
    },
};

pub fn add(routes: &mut Routes) {
    routes
        .at(format!("{TOPIC}/compaction"))
        .get(Need::TenantAdmin, status)
        .put(Need::TenantAdmin, start);
}

async fn start(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Done {
    broker.ask_each(&name, |log| Compact { log }).await?;
    DONE
}

async fn status(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Reply<Value> {
    let statuses = broker.ask_each(&name, |log| Compaction { log }).await?;
    let ranked = statuses.iter().map(|(_, status)| match status {
        CompactionStatus::Running => (0, "RUNNING", ""),
        CompactionStatus::Failed(cause) => (1, "ERROR", cause.as_str()),
        CompactionStatus::NotRun => (2, "NOT_RUN", ""),
        CompactionStatus::Succeeded => (3, "SUCCESS", ""),
    });
    let (_, status, last_error) = ranked.min().expect("a topic has a log");
    Ok(Json(json!({ "status": status, "lastError": last_error })))
}
