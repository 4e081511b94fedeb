//! The subscriptions of a topic, or of all its partitions.

use std::collections::{BTreeMap, BTreeSet};

use axum::{Json, extract::State};
use serde::Deserialize;

use super::{TOPIC, names};
use crate::{
    admin::{
        error::{DONE, Done, Refusal, Reply},
        extract::{Body, Options, Segments, SubscriptionPath, TopicPath},
        permission::Need,
        table::Routes,
    },
    broker::Broker,
    names::Position,
};

pub fn add(routes: &mut Routes) {
    let one = format!("{TOPIC}/subscription/{{subscription}}");
    routes
        .at(format!("{TOPIC}/subscriptions"))
        .get(Need::Inspect, list);
    routes
        .at(&one)
        .put(Need::Consume, create)
        .delete(Need::Consume, delete);
    routes
        .at(format!("{one}/properties"))
        .get(Need::Consume, properties)
        .put(Need::Consume, set_properties);
    routes
        .at(format!("{one}/skip/{{count}}"))
        .post(Need::Consume, skip);
    routes
        .at(format!("{one}/skip_all"))
        .post(Need::Consume, skip_all);
}

async fn list(State(broker): State<Broker>, TopicPath(topic): TopicPath) -> Reply<Vec<String>> {
    let (_, logs) = broker.whole_stats(&topic).await?;
    let all = logs.iter().flat_map(|(_, log)| log.subscriptions.keys());
    Ok(names(BTreeSet::from_iter(all)))
}

/// Pulsar's `ResetCursorData`. As there, a new subscription starts at a whole entry.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Start {
    ledger_id: Option<i64>,
    entry_id: Option<i64>,
    excluded: bool,
    properties: Option<BTreeMap<String, String>>,
}

async fn create(
    State(broker): State<Broker>,
    TopicPath(topic): TopicPath,
    SubscriptionPath(name): SubscriptionPath,
    options: Options,
    Body(start): Body<Start>,
) -> Done {
    options.refuse_flag("replicated")?;
    let start = start.unwrap_or_default();
    let position = match (start.ledger_id, start.entry_id) {
        (None, None) => Position::LATEST,
        (Some(..0), Some(_)) => Position::EARLIEST,
        (Some(ledger), Some(entry)) if start.excluded => Position::new(ledger, entry).next(),
        (Some(ledger), Some(entry)) => Position::new(ledger, entry),
        _ => {
            return Err(Refusal::bad_request(
                "a position needs ledgerId and entryId",
            ));
        }
    };
    let properties = start.properties.unwrap_or_default();
    (broker.create_subscription(topic, name, position, properties)).await?;
    DONE
}

async fn delete(
    State(broker): State<Broker>,
    TopicPath(topic): TopicPath,
    SubscriptionPath(name): SubscriptionPath,
    options: Options,
) -> Done {
    let force = options.flag("force")?;
    broker.delete_subscription(topic, name, force).await?;
    DONE
}

async fn properties(
    State(broker): State<Broker>,
    TopicPath(topic): TopicPath,
    SubscriptionPath(name): SubscriptionPath,
) -> Reply<BTreeMap<String, String>> {
    Ok(Json(broker.subscription_properties(&topic, &name).await?))
}

async fn set_properties(
    State(broker): State<Broker>,
    TopicPath(topic): TopicPath,
    SubscriptionPath(name): SubscriptionPath,
    Body(properties): Body<BTreeMap<String, String>>,
) -> Done {
    let properties = properties.unwrap_or_default();
    (broker.set_subscription_properties(topic, name, properties)).await?;
    DONE
}

async fn skip(
    State(broker): State<Broker>,
    TopicPath(topic): TopicPath,
    SubscriptionPath(name): SubscriptionPath,
    path: Segments,
) -> Done {
    let entries = path.number("{count}")?;
    broker.skip(&topic, name, entries).await?;
    DONE
}

async fn skip_all(
    State(broker): State<Broker>,
    TopicPath(topic): TopicPath,
    SubscriptionPath(name): SubscriptionPath,
) -> Done {
    broker.clear_backlog(topic, name).await?;
    DONE
}
