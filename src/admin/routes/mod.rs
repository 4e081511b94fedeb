//! The routes, a module for each of Pulsar's resources.

mod brokers;
mod clusters;
mod compaction;
mod grants;
mod legacy;
mod lookup;
mod messages;
mod namespaces;
mod operations;
mod policies;
mod schemas;
mod subscriptions;
mod tenants;
mod topics;
mod transactions;

use axum::{
    Json, Router,
    http::{Method, StatusCode, Uri},
};

use super::{error::Refusal, extract::Options};
use crate::broker::Broker;

const TOPIC: &str = "/admin/v2/{domain}/{tenant}/{namespace}/{topic}";
/// The first path segments under which Pulsar serves something.
const PULSAR_ROOTS: [&str; 5] = ["admin", "lookup", "topics", "ws", "status.html"];

pub fn all() -> Router<Broker> {
    let current = current();
    current.clone().merge(legacy::routes(current))
}

fn current() -> Router<Broker> {
    Router::new()
        .merge(brokers::routes())
        .merge(clusters::routes())
        .merge(policies::routes())
        .merge(schemas::routes())
        .merge(grants::routes())
        .merge(messages::routes())
        .merge(compaction::routes())
        .merge(transactions::routes())
        .merge(lookup::routes())
        .merge(namespaces::routes())
        .merge(operations::routes())
        .merge(subscriptions::routes())
        .merge(tenants::routes())
        .merge(topics::routes())
}

/// Under Pulsar's paths a 404 would tell tools that the resource is gone or the policy unset.
pub async fn unknown(method: Method, uri: Uri) -> Refusal {
    let (path, mut segments) = (uri.path(), uri.path().split('/'));
    if (segments.nth(1)).is_some_and(|root| PULSAR_ROOTS.contains(&root)) {
        return Refusal::unsupported(format!("{method} {path}"));
    }
    let reason = format!("there is no route {method} {path}");
    Refusal::new(StatusCode::NOT_FOUND, reason)
}

fn names<T: ToString>(names: impl IntoIterator<Item = T>) -> Json<Vec<String>> {
    Json(names.into_iter().map(|name| name.to_string()).collect())
}

/// Pulsar answers the same unless a setting allows it.
fn refuse_force(options: &Options, what: &str) -> Result<(), Refusal> {
    if options.flag("force")? {
        let reason = format!("forced deletion of a {what} is not allowed: empty it first");
        return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, reason));
    }
    Ok(())
}
