//! `/admin/v2/persistent`, and the lists of `/admin/v2/non-persistent`.

use std::collections::BTreeMap;

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
    routing::get,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{TOPIC, names, unknown};
use crate::{
    admin::{
        error::{DONE, Done, Refusal, Reply},
        extract::{Body, NamespacePath, Options, TopicPath},
        guard::check_origin,
        stats::{self, Detail},
    },
    broker::{Broker, MAX_PARTITIONS, Partitioned, TopicKind},
};

pub fn routes() -> Router<Broker> {
    const NON_PERSISTENT: &str = "/admin/v2/non-persistent/{tenant}/{namespace}";
    let partitions = get(partitions).put(create_partitioned);
    Router::new()
        .route("/admin/v2/persistent/{tenant}/{namespace}", get(list))
        .route(TOPIC, get(list_partitioned).put(create).delete(delete))
        .route(
            &format!("{TOPIC}/partitions"),
            partitions.delete(delete_partitioned),
        )
        .route(&format!("{TOPIC}/stats"), get(stats))
        .route(
            &format!("{TOPIC}/partitioned-stats"),
            get(partitioned_stats),
        )
        .route(NON_PERSISTENT, get(list_non_persistent))
        .route(
            &format!("{NON_PERSISTENT}/partitioned"),
            get(list_non_persistent),
        )
}

async fn list(
    State(broker): State<Broker>,
    NamespacePath(namespace): NamespacePath,
    options: Options,
) -> Reply<Vec<String>> {
    if options.text("bundle").is_some() {
        return Err(Refusal::unsupported("listing topics by bundle"));
    }
    Ok(names(broker.topics(&namespace).await?))
}

/// It shares the topic's route, so that a topic may be named `partitioned`.
async fn list_partitioned(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    uri: Uri,
) -> Reply<Vec<String>> {
    if name.local() != "partitioned" {
        return Err(unknown(Method::GET, uri).await);
    }
    Ok(names(broker.partitioned_topics(name.namespace()).await?))
}

/// There can be none, but the Java and Go admin clients ask whenever they list topics.
async fn list_non_persistent(
    State(broker): State<Broker>,
    NamespacePath(namespace): NamespacePath,
) -> Reply<Vec<String>> {
    broker.check_namespace(&namespace).await?;
    Ok(Json(Vec::new()))
}

async fn create(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    Body(properties): Body<BTreeMap<String, String>>,
) -> Done {
    if properties.is_some_and(|properties| !properties.is_empty()) {
        return Err(Refusal::unsupported("properties on a plain topic"));
    }
    broker.create_topic(name).await?;
    DONE
}

async fn delete(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    options: Options,
) -> Done {
    let force = options.flag("force")?;
    broker.delete_topic(name, false, force).await?;
    DONE
}

async fn partitions(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    options: Options,
    headers: HeaderMap,
) -> Reply<Value> {
    if options.flag("checkAllowAutoCreation")? {
        check_origin(&headers, broker.config())?;
        if broker.partitions(&name, true).await? == 0 {
            return Ok(Json(metadata(&TopicKind::Plain)));
        }
    }
    Ok(Json(metadata(&broker.kind(&name).await?)))
}

fn metadata(kind: &TopicKind) -> Value {
    let mut shown = match kind {
        TopicKind::Partitioned(topic) => json!(topic),
        TopicKind::Plain | TopicKind::Partition => json!({ "partitions": 0 }),
    };
    shown["deleted"] = false.into();
    shown
}

#[derive(Deserialize)]
#[serde(untagged)]
#[serde(expecting = "give a number of partitions, or an object with partitions and properties")]
enum NewPartitioned {
    Count(i64),
    Quoted(String),
    Full {
        partitions: i64,
        properties: Option<BTreeMap<String, String>>,
    },
}

async fn create_partitioned(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    body: Body<NewPartitioned>,
) -> Done {
    let (count, properties) = match body.required("the number of partitions")? {
        NewPartitioned::Count(count) => (count.try_into().ok(), None),
        NewPartitioned::Quoted(count) => (count.parse().ok(), None),
        NewPartitioned::Full {
            partitions,
            properties,
        } => (partitions.try_into().ok(), properties),
    };
    let Some(partitions @ 1..=MAX_PARTITIONS) = count else {
        let reason = format!("the number of partitions must be from 1 to {MAX_PARTITIONS}");
        return Err(Refusal::new(StatusCode::NOT_ACCEPTABLE, reason));
    };
    let topic = Partitioned {
        partitions,
        properties: properties.unwrap_or_default(),
    };
    broker.create_partitioned(name, topic).await?;
    DONE
}

async fn delete_partitioned(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    options: Options,
) -> Done {
    let force = options.flag("force")?;
    broker.delete_topic(name, true, force).await?;
    DONE
}

fn detail(options: &Options) -> Result<Detail, Refusal> {
    options.refuse_flag("getEarliestTimeInBacklog")?;
    Ok(Detail {
        publishers: !options.flag("excludePublishers")?,
        consumers: !options.flag("excludeConsumers")?,
    })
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
    let stats = broker.topic(&name, false).await?.stats().await?;
    Ok(Json(stats::topic(&stats, broker.id(), detail)))
}

async fn partitioned_stats(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    options: Options,
) -> Reply<Value> {
    let (detail, per_partition) = (detail(&options)?, options.flag_or("perPartition", true)?);
    let (kind, partitions) = broker.whole_stats(&name).await?;
    if !matches!(kind, TopicKind::Partitioned(_)) {
        let reason = format!("topic {name} is not partitioned: ask for its stats");
        return Err(Refusal::new(StatusCode::NOT_FOUND, reason));
    }
    let each = partitions.iter().filter(|_| per_partition);
    let each = each.map(|(name, it)| (name.to_string(), stats::topic(it, broker.id(), detail)));
    let each = Value::from_iter(each);
    let total = stats::total(partitions.into_iter().map(|(_, stats)| stats));
    let mut shown = stats::topic(&total, broker.id(), detail);
    shown["metadata"] = metadata(&kind);
    shown["partitions"] = each;
    Ok(Json(shown))
}
