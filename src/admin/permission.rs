//! What each route asks of its caller. It follows from the shape of the matched route, so a new
//! route is closed from the start: to all but the tenant's admins if it is about a namespace, topic
//! or schema, and to all but super users otherwise.

use axum::{
    extract::{FromRequestParts, MatchedPath},
    http::{Method, request::Parts},
};

use super::{
    error::Refusal,
    extract::{NamespacePath, SubscriptionPath, TenantPath, TopicPath},
};
use crate::{
    auth::Caller,
    broker::{Access, Broker},
    names::{Domain, SubscriptionName, TopicName, form_decode},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Not even credentials.
    Nothing,
    AnyRole,
    Lookup,
    Produce,
    /// Through the subscription that the route names.
    Consume,
    Inspect,
    ListTopics,
    TenantAdmin,
    SuperUser,
}

/// Empty if no route matches.
pub fn route_of(parts: &Parts) -> &str {
    let route = parts.extensions.get::<MatchedPath>();
    route.map_or("", MatchedPath::as_str)
}

/// The parts of a path that a route with a cluster part leaves to its wildcard.
fn forwarded<'a>(route: &str, path: &'a str) -> Option<Vec<&'a str>> {
    let fixed = route.split('/').position(|it| it.starts_with("{*"))?;
    Some(path.split('/').skip(fixed).collect())
}

/// The route's segments, with its wildcard spelled as the route that it is forwarded to.
fn shape<'a>(route: &'a str, path: &'a str) -> Vec<&'a str> {
    let mut segments: Vec<_> = route.split('/').skip(1).collect();
    if let Some(mut rest) = forwarded(route, path) {
        segments.pop();
        match (&segments[..], &mut rest[..]) {
            (["admin", "namespaces", ..], _) | (_, []) => {}
            (_, [topic, tail @ ..]) => {
                *topic = "{topic}";
                // Clients escape a name in different ways, so an escaped one is left to admins.
                if let ["subscription", name, ..] = tail {
                    *name = if name.contains(['%', '+']) {
                        ""
                    } else {
                        "{subscription}"
                    };
                }
            }
        }
        segments.extend(rest);
    }
    segments
}

pub fn need(method: &Method, route: &str, path: &str) -> Need {
    let reads = matches!(*method, Method::GET | Method::HEAD);
    let segments = shape(route, path);
    let after = |name: &str| {
        let at = segments.iter().position(|it| *it == name);
        at.map(|at| &segments[at + 1..])
    };
    // Routes with a cluster part have no version.
    let resource = match &segments[..] {
        ["metrics" | "status.html"] if reads => return Need::Nothing,
        ["lookup", ..] if reads && after("{topic}").is_some() => return Need::Lookup,
        ["admin", "v2" | "v3", rest @ ..] | ["admin", rest @ ..] => rest,
        _ => return Need::SuperUser,
    };
    match (resource, after("{namespace}"), after("{topic}")) {
        (["brokers", "ready" | "version"] | ["clusters"], ..) if reads => Need::AnyRole,
        (["transactions", "transactionMetadata", _, _], ..) if reads => Need::AnyRole,
        (["namespaces", "{tenant}", ..], Some(tail), None) => of_namespace(method, reads, tail),
        (["namespaces", "{tenant}"], ..) => Need::TenantAdmin,
        (["schemas", "{tenant}", ..], _, Some(tail)) => match tail {
            ["schema" | "schemas" | "metadata", ..] if reads => Need::Lookup,
            ["compatibility" | "version"] if method == Method::POST => Need::Lookup,
            ["schema"] if method == Method::POST => Need::Produce,
            _ => Need::TenantAdmin,
        },
        (["persistent" | "non-persistent" | "{domain}", "{tenant}", ..], Some(rest), tail) => {
            match (rest, tail) {
                // The list of partitioned topics shares its route with a topic of that name.
                ([] | ["partitioned" | "{topic}"], _) if reads => Need::ListTopics,
                (_, Some(tail)) => of_topic(reads, tail),
                (_, None) => Need::TenantAdmin,
            }
        }
        _ => Need::SuperUser,
    }
}

fn of_namespace(method: &Method, reads: bool, tail: &[&str]) -> Need {
    match tail {
        ["topics" | "destinations" | "bundles"] if reads => Need::ListTopics,
        // These place load on the cluster's machines.
        [.., "unload" | "split" | "bookieAffinity"] => Need::SuperUser,
        [bundle]
            if method == Method::DELETE && (*bundle == "{bundle}" || bundle.starts_with("0x")) =>
        {
            Need::SuperUser
        }
        _ => Need::TenantAdmin,
    }
}

fn of_topic(reads: bool, tail: &[&str]) -> Need {
    match tail {
        [
            "partitions"
            | "stats"
            | "partitioned-stats"
            | "internalStats"
            | "partitioned-internalStats"
            | "properties",
        ] if reads => Need::Lookup,
        ["subscriptions" | "lastMessageId" | "backlog" | "examinemessage"]
        | ["ledger", _, "entry", _]
        | ["messageid", _]
            if reads =>
        {
            Need::Inspect
        }
        ["subscription", "{subscription}", ..] => Need::Consume,
        _ => Need::TenantAdmin,
    }
}

/// Names are read by the handlers' own extractors, so both see the same resource.
pub async fn check(
    broker: &Broker,
    caller: &Caller,
    need: Need,
    parts: &mut Parts,
) -> Result<(), Refusal> {
    if broker.is_unrestricted(caller) {
        return Ok(());
    }
    let (tenant, namespace, topic, subscription);
    let access = match need {
        Need::Nothing | Need::AnyRole => return Ok(()),
        Need::SuperUser => Access::ManageBroker,
        Need::TenantAdmin => {
            TenantPath(tenant) = extract(parts).await?;
            Access::ManageTenant(&tenant)
        }
        Need::ListTopics => {
            NamespacePath(namespace) = extract(parts).await?;
            Access::ListTopics(&namespace)
        }
        Need::Lookup | Need::Produce | Need::Inspect | Need::Consume => {
            topic = topic_of(parts).await?;
            match need {
                Need::Lookup => Access::Lookup(&topic),
                Need::Produce => Access::Produce(&topic),
                Need::Inspect => Access::Inspect(&topic),
                _ => {
                    subscription = subscription_of(parts).await?;
                    Access::Consume(&topic, &subscription)
                }
            }
        }
    };
    Ok(broker.authorize(caller, access).await?)
}

async fn topic_of(parts: &mut Parts) -> Result<TopicName, Refusal> {
    let NamespacePath(namespace) = extract(parts).await?;
    let route = route_of(parts);
    let Some(rest) = forwarded(route, parts.uri.path()) else {
        return extract(parts).await.map(|TopicPath(topic)| topic);
    };
    let domain = route.split('/').find_map(Domain::parse);
    let local = form_decode(rest[0]).unwrap_or_default();
    Ok(TopicName::in_domain(
        domain.unwrap_or(Domain::Persistent),
        namespace,
        &local,
    )?)
}

async fn subscription_of(parts: &mut Parts) -> Result<SubscriptionName, Refusal> {
    match forwarded(route_of(parts), parts.uri.path()) {
        Some(rest) => Ok(SubscriptionName::parse(rest[2])?),
        None => extract(parts).await.map(|SubscriptionPath(name)| name),
    }
}

async fn extract<T: FromRequestParts<()>>(parts: &mut Parts) -> Result<T, T::Rejection> {
    T::from_request_parts(parts, &()).await
}
