//! The statistics of a topic, or of all its partitions.

use axum::{Json, extract::State, http::StatusCode};
use serde_json::Value;

use super::{TOPIC, topics::metadata};
use crate::{
    admin::{
        error::{Refusal, Reply},
        extract::{Options, TopicPath},
        permission::Need,
        stats::{self, Detail},
        table::Routes,
    },
    broker::{Broker, TopicKind, peers::topics::Stats, stats::StatsOptions},
};

pub fn add(routes: &mut Routes) {
    routes.at(format!("{TOPIC}/stats")).get(Need::Lookup, stats);
    routes
        .at(format!("{TOPIC}/partitioned-stats"))
        .get(Need::Lookup, partitioned_stats);
}

fn detail(options: &Options) -> Result<Detail, Refusal> {
    // The backlog is always exact.
    options.flag("getPreciseBacklog")?;
    Ok(Detail {
        publishers: !options.flag("excludePublishers")?,
        consumers: !options.flag("excludeConsumers")?,
        backlog_sizes: options.flag_or("subscriptionBacklogSize", true)?,
        earliest_times: options.flag("getEarliestTimeInBacklog")?,
    })
}

fn wanted(detail: Detail) -> StatsOptions {
    StatsOptions {
        backlog_age: true,
        earliest_times: detail.earliest_times,
    }
}

async fn stats(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    options: Options,
) -> Reply<Value> {
    let detail = detail(&options)?;
    if broker.partitions(&name, false).await? > 0 {
        let reason = format!("topic {name} has partitions: ask for its partitioned-stats");
        return Err(Refusal::new(StatusCode::NOT_FOUND, reason));
    }
    let stats = broker
        .topic(&name, false)
        .await?
        .stats_with(wanted(detail))
        .await?;
    Ok(Json(stats::topic(&stats, broker.id(), detail)))
}

async fn partitioned_stats(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    options: Options,
) -> Reply<Value> {
    let (detail, per_partition) = (detail(&options)?, options.flag_or("perPartition", true)?);
    let (kind, broker) = (broker.kind(&name).await?, &broker);
    if !matches!(kind, TopicKind::Partitioned(_)) {
        let reason = format!("topic {name} is not partitioned: ask for its stats");
        return Err(Refusal::new(StatusCode::NOT_FOUND, reason));
    }
    let options = wanted(detail);
    let partitions = broker
        .ask_owners(kind.logs(&name)?, |log| Stats { log, options })
        .await?;
    let each = partitions.iter().filter(|_| per_partition);
    let each = each.map(|(name, it)| (name.to_string(), stats::topic(it, &it.owner, detail)));
    let each = Value::from_iter(each);
    let total = stats::total(partitions.into_iter().map(|(_, stats)| stats));
    let mut shown = stats::topic(&total, broker.id(), detail);
    shown["metadata"] = metadata(&kind);
    shown["partitions"] = each;
    Ok(Json(shown))
}
