//! `/admin/v2/brokers`.

use axum::{
    Json, Router,
    extract::State,
    http::StatusCode,
    routing::{any, get},
};

use super::{names, unknown};
use crate::{
    admin::{
        error::{Refusal, Reply},
        extract::ClusterPath,
    },
    broker::Broker,
};

/// Pulsar's other routes here, which would be taken for cluster names.
const NOT_CLUSTERS: [&str; 5] = [
    "backlog-quota-check",
    "configuration",
    "internal-configuration",
    "leaderBroker",
    "shutdown",
];

pub fn routes() -> Router<Broker> {
    let router = Router::new()
        .route("/admin/v2/brokers", get(list))
        .route("/admin/v2/brokers/{cluster}", get(list_in))
        .route("/admin/v2/brokers/health", get(health))
        .route("/admin/v2/brokers/ready", get(ready))
        .route("/admin/v2/brokers/version", get(env!("CARGO_PKG_VERSION")));
    NOT_CLUSTERS.iter().fold(router, |router, name| {
        router.route(&format!("/admin/v2/brokers/{name}"), any(unknown))
    })
}

async fn list(State(broker): State<Broker>) -> Json<Vec<String>> {
    names([broker.id()])
}

async fn list_in(
    State(broker): State<Broker>,
    ClusterPath(name): ClusterPath,
) -> Reply<Vec<String>> {
    broker.cluster(&name).await?;
    if name != broker.config().cluster_name {
        return Err(Refusal::unsupported("listing another cluster's brokers"));
    }
    Ok(names([broker.id()]))
}

/// The Go client accepts these two letters and nothing more.
async fn health(State(broker): State<Broker>) -> Result<&'static str, Refusal> {
    broker.check_health().await.map_err(|error| {
        let reason = format!("the health check failed: {error}");
        Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, reason)
    })?;
    Ok("ok")
}

async fn ready(State(broker): State<Broker>) -> Result<&'static str, Refusal> {
    broker.check_running()?;
    Ok("ok")
}
