//! The routes, a module for each of Pulsar's resources.

mod absent;
mod bookies;
mod broker_stats;
mod brokers;
mod browse;
mod bundles;
mod clusters;
mod compaction;
mod configuration;
mod console;
mod functions;
mod grants;
mod internals;
mod lookup;
mod messages;
mod namespaces;
mod operations;
mod peers;
mod policies;
mod produce;
mod resource_groups;
mod resource_quotas;
mod schemas;
mod sql;
mod stats;
mod subscriptions;
mod tenants;
mod topics;
mod transactions;
mod websocket;

use axum::Json;

use super::table::Routes;

const NAMESPACE: &str = "/admin/v2/namespaces/{tenant}/{namespace}";
const TOPICS: &str = "/admin/v2/{domain}/{tenant}/{namespace}";
const TOPIC: &str = "/admin/v2/{domain}/{tenant}/{namespace}/{topic}";

pub fn all() -> Routes {
    let mut routes = Routes::default();
    absent::add(&mut routes);
    bookies::add(&mut routes);
    broker_stats::add(&mut routes);
    brokers::add(&mut routes);
    browse::add(&mut routes);
    bundles::add(&mut routes);
    clusters::add(&mut routes);
    compaction::add(&mut routes);
    configuration::add(&mut routes);
    console::add(&mut routes);
    functions::add(&mut routes);
    grants::add(&mut routes);
    internals::add(&mut routes);
    lookup::add(&mut routes);
    messages::add(&mut routes);
    namespaces::add(&mut routes);
    operations::add(&mut routes);
    peers::add(&mut routes);
    policies::add(&mut routes);
    produce::add(&mut routes);
    resource_groups::add(&mut routes);
    resource_quotas::add(&mut routes);
    schemas::add(&mut routes);
    sql::add(&mut routes);
    stats::add(&mut routes);
    subscriptions::add(&mut routes);
    tenants::add(&mut routes);
    topics::add(&mut routes);
    transactions::add(&mut routes);
    websocket::add(&mut routes);
    routes
}

fn names<T: ToString>(names: impl IntoIterator<Item = T>) -> Json<Vec<String>> {
    Json(names.into_iter().map(|name| name.to_string()).collect())
}
