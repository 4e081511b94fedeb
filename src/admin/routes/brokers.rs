//! `/admin/v2/brokers`.

use axum::{Json, extract::State, http::StatusCode};

use super::names;
use crate::{
    admin::{
        error::{Refusal, Reply},
        extract::ClusterPath,
        permission::Need,
        table::Routes,
    },
    broker::Broker,
};

pub fn add(routes: &mut Routes) {
    routes.at("/admin/v2/brokers").get(Need::SuperUser, list);
    routes
        .at("/admin/v2/brokers/{cluster}")
        .get(Need::SuperUser, list_in);
    routes
        .at("/admin/v2/brokers/health")
        .get(Need::SuperUser, health);
    routes
        .at("/admin/v2/brokers/ready")
        .get(Need::AnyRole, ready);
    routes
        .at("/admin/v2/brokers/version")
        .get(Need::AnyRole, env!("CARGO_PKG_VERSION"));
}

async fn list(State(broker): State<Broker>) -> Json<Vec<String>> {
    names([broker.id()])
}

async fn list_in(
    State(broker): State<Broker>,
    ClusterPath(name): ClusterPath,
) -> Reply<Vec<String>> {
    broker.cluster(&name).await?;
    if name != broker.config().network.cluster_name {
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
