//! A namespace's bundles, and what is done to all the topics of one or of a namespace.

use axum::{
    Json,
    extract::{FromRequestParts, Query, State},
    http::{Uri, request::Parts},
};
use serde_json::{Map, Value, json};

use super::{NAMESPACE, brokers::member_named, names};
use crate::{
    admin::{
        error::{DONE, Done, Refusal, Reply},
        extract::{Body, NamespacePath, Options, Segments, SubscriptionPath},
        permission::Need,
        table::Routes,
    },
    broker::{
        Broker, BrokerError,
        bundles::{Bundle, Bundles, position},
    },
    names::{NamespaceName, TopicName, form_decode},
};

pub fn add(routes: &mut Routes) {
    let bundle = format!("{NAMESPACE}/{{bundle}}");
    routes
        .at(format!("{NAMESPACE}/bundles"))
        .get(Need::ListTopics, list);
    routes.at(&bundle).delete(Need::TenantAdmin, release);
    routes
        .at(format!("{bundle}/unload"))
        .put(Need::SuperUser, unload);
    routes
        .at(format!("{bundle}/split"))
        .put(Need::SuperUser, split);
    routes
        .at(format!("{bundle}/topicHashPositions"))
        .get(Need::TenantAdmin, positions);
    routes
        .at("/admin/v2/non-persistent/{tenant}/{namespace}/{bundle}")
        .get(Need::ListTopics, non_persistent_topics);
    for root in [NAMESPACE, &bundle] {
        let need = Need::ConsumeNamespace;
        routes
            .at(format!("{root}/clearBacklog"))
            .post(need, clear_all);
        routes
            .at(format!("{root}/clearBacklog/{{subscription}}"))
            .post(need, clear_one);
        routes
            .at(format!("{root}/unsubscribe/{{subscription}}"))
            .post(need, unsubscribe);
    }
}

/// A namespace and, if the route has one, a bundle that the namespace has.
struct Within(NamespaceName, Option<Bundle>);

/// The same where the route always has one.
struct BundlePath(NamespaceName, Bundle);

impl FromRequestParts<Broker> for Within {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, broker: &Broker) -> Result<Self, Refusal> {
        let NamespacePath(name) = NamespacePath::from_request_parts(parts, broker).await?;
        let segments = Segments::from_request_parts(parts, broker).await?;
        let bundle = match segments.has("{bundle}") {
            true => Some((broker.bundles(&name).await?).find(&segments.text("{bundle}")?)?),
            false => None,
        };
        Ok(Self(name, bundle))
    }
}

impl FromRequestParts<Broker> for BundlePath {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, broker: &Broker) -> Result<Self, Refusal> {
        let Within(name, bundle) = Within::from_request_parts(parts, broker).await?;
        Ok(Self(name, bundle.expect("the route has a bundle")))
    }
}

async fn list(State(broker): State<Broker>, NamespacePath(name): NamespacePath) -> Reply<Bundles> {
    Ok(Json(broker.bundles(&name).await?))
}

async fn release(
    State(broker): State<Broker>,
    BundlePath(name, bundle): BundlePath,
    options: Options,
) -> Done {
    let force = options.flag("force")?;
    broker.release_bundle(&name, bundle, force).await?;
    DONE
}

async fn unload(
    State(broker): State<Broker>,
    BundlePath(name, bundle): BundlePath,
    options: Options,
) -> Done {
    let to = options
        .text("destinationBroker")
        .map(|it| member_named(&broker, it))
        .transpose();
    let to = to.map_err(|error| BrokerError::Invalid(error.to_string()))?;
    broker.unload_bundles(&name, Some(bundle), to).await?;
    DONE
}

async fn split(
    State(broker): State<Broker>,
    NamespacePath(name): NamespacePath,
    segments: Segments,
    options: Options,
    Body(positions): Body<Vec<u32>>,
) -> Done {
    let algorithm = match options.text("splitAlgorithmName") {
        None => broker.config().policies.default_split_algorithm,
        Some(named) => serde_json::from_value(named.into())
            .map_err(|error| BrokerError::Invalid(format!("splitAlgorithmName: {error}")))?,
    };
    let unload = options.flag("unload")?;
    let bundle = broker
        .bundle_to_split(&name, &segments.text("{bundle}")?)
        .await?;
    (broker.split_bundle(&name, bundle, algorithm, positions.unwrap_or_default())).await?;
    if unload {
        broker.unload_bundles(&name, Some(bundle), None).await?;
    }
    DONE
}

/// The option `topics` may come several times, and a partitioned topic stands for its partitions.
async fn positions(
    State(broker): State<Broker>,
    BundlePath(name, bundle): BundlePath,
    uri: Uri,
) -> Reply<Value> {
    let options = Query::<Vec<(String, String)>>::try_from_uri(&uri);
    let Query(options) = options.map_err(|error| Refusal::bad_request(error.body_text()))?;
    let wanted = options.into_iter().filter(|(key, _)| key == "topics");
    // Java's client encodes each twice.
    let wanted = wanted.map(|(_, topic)| TopicName::parse(&form_decode(&topic).unwrap_or(topic)));
    let wanted = wanted.collect::<Result<Vec<_>, _>>()?;
    let mut found = Map::new();
    for log in broker.bundle_topics(&name, Some(bundle)).await? {
        let whole = log.as_partition().map(|(topic, _)| topic);
        if wanted.is_empty()
            || wanted.contains(&log)
            || whole.is_some_and(|it| wanted.contains(&it))
        {
            found.insert(log.to_string(), position(&log).into());
        }
    }
    let (name, bundle) = (name.to_string(), bundle.to_string());
    Ok(Json(
        json!({ "namespace": name, "bundle": bundle, "topicHashPositions": found }),
    ))
}

async fn non_persistent_topics(
    State(broker): State<Broker>,
    BundlePath(name, bundle): BundlePath,
) -> Reply<Vec<String>> {
    let logs = broker.bundle_topics(&name, Some(bundle)).await?;
    Ok(names(logs.iter().filter(|log| !log.is_persistent())))
}

async fn clear_all(State(broker): State<Broker>, Within(name, bundle): Within) -> Done {
    broker.clear_backlogs(&name, bundle, None).await?;
    DONE
}

async fn clear_one(
    State(broker): State<Broker>,
    Within(name, bundle): Within,
    only: SubscriptionPath,
) -> Done {
    broker.clear_backlogs(&name, bundle, Some(&only.0)).await?;
    DONE
}

async fn unsubscribe(
    State(broker): State<Broker>,
    Within(name, bundle): Within,
    subscription: SubscriptionPath,
) -> Done {
    broker
        .unsubscribe_all(&name, bundle, &subscription.0)
        .await?;
    DONE
}
