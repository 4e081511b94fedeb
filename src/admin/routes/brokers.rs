//! `/admin/v2/brokers`, and `/status.html`.

use std::path::Path;

use axum::{Json, extract::State, http::StatusCode};
use serde_json::{Map, Value, json};
use tokio::task::spawn_blocking;

use super::names;
use crate::{
    admin::{
        error::{DONE, Done, Refusal, Reply},
        extract::{ClusterPath, Options, Segments},
        permission::Need,
        table::Routes,
    },
    broker::{Broker, BrokerError, clusters::Assignment},
    cluster::Member,
};

pub fn add(routes: &mut Routes) {
    let at = |tail: &str| format!("/admin/v2/brokers{tail}");
    let need = Need::SuperUser;
    routes.at(at("")).get(need, list);
    routes.at(at("/{cluster}")).get(need, list_in);
    routes.at(at("/leaderBroker")).get(need, leader);
    routes
        .at(at("/{cluster}/{broker}/ownedNamespaces"))
        .get(need, owned);
    routes.at(at("/health")).get(need, health);
    routes
        .at(at("/backlog-quota-check"))
        .get(need, check_quotas);
    routes.at(at("/shutdown")).post(need, shut_down);
    routes.at(at("/ready")).get(Need::AnyRole, ready);
    routes
        .at(at("/version"))
        .get(Need::AnyRole, env!("CARGO_PKG_VERSION"));
    // Kubernetes' probes send no credentials.
    routes.at("/status.html").get(Need::Nothing, status);
}

async fn check_local(broker: &Broker, cluster: &str) -> Result<(), Refusal> {
    broker.cluster(cluster).await?;
    if cluster != broker.config().network.cluster_name {
        return Err(Refusal::unsupported("asking another cluster's brokers"));
    }
    Ok(())
}

pub(super) fn member_named(broker: &Broker, name: &str) -> Result<Member, BrokerError> {
    let found = broker.members().into_iter().find(|it| it.is_named(name));
    found.ok_or_else(|| {
        BrokerError::NotFound(format!(
            "broker {name} not found: this one is {}",
            broker.id()
        ))
    })
}

/// Sends the caller on if it means another broker.
fn check_own(broker: &Broker, name: &str) -> Result<(), BrokerError> {
    match member_named(broker, name)? {
        own if own.id == broker.id() => Ok(()),
        other => Err(BrokerError::Elsewhere(other.into())),
    }
}

async fn list(State(broker): State<Broker>) -> Json<Vec<String>> {
    names(broker.members().iter().map(|it| &it.id))
}

async fn list_in(
    State(broker): State<Broker>,
    ClusterPath(cluster): ClusterPath,
) -> Reply<Vec<String>> {
    check_local(&broker, &cluster).await?;
    Ok(list(State(broker)).await)
}

async fn leader(State(broker): State<Broker>) -> Reply<Value> {
    let leader = broker
        .leader()
        .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "a leader is being elected"))?;
    Ok(Json(
        json!({ "brokerId": leader.id, "serviceUrl": leader.urls.web(false) }),
    ))
}

async fn owned(
    State(broker): State<Broker>,
    ClusterPath(cluster): ClusterPath,
    path: Segments,
) -> Reply<Map<String, Value>> {
    check_own(&broker, &path.text("{broker}")?)?;
    check_local(&broker, &cluster).await?;
    let owned = broker.owned_bundles().await?.into_iter();
    let statuses = owned.map(|(bundle, assignment)| {
        let status = json!({
            "broker_assignment": assignment.unwrap_or(Assignment::Shared),
            "is_controlled": assignment.is_some(),
            "is_active": true,
        });
        (bundle, status)
    });
    Ok(Json(statuses.collect()))
}

/// The Go client accepts these two letters and nothing more.
async fn health(State(broker): State<Broker>, options: Options) -> Result<&'static str, Refusal> {
    if let Some(id) = options.text("brokerId") {
        check_own(&broker, id)?;
    }
    broker.check_running()?;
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

async fn check_quotas(State(broker): State<Broker>) -> Done {
    broker.check_backlog_quotas().await;
    DONE
}

/// Bundles are handed over as on SIGTERM, at the pace that the options ask for.
async fn shut_down(State(broker): State<Broker>, options: Options) -> Done {
    let per_second = options.number::<i32>("maxConcurrentUnloadPerSec")?;
    options.flag("forcedTerminateTopic")?;
    broker.pace_handover(per_second.unwrap_or(0).max(0).cast_unsigned());
    broker.ask_to_stop();
    DONE
}

/// The reasons name no path, since anyone may ask.
async fn status(State(broker): State<Broker>) -> Result<&'static str, Refusal> {
    let out_of_service = |reason| Err(Refusal::new(StatusCode::NOT_FOUND, reason));
    let Some(file) = broker.config().network.status_file_path.clone() else {
        return out_of_service("statusFilePath is not set");
    };
    if broker.check_running().is_err() {
        return out_of_service("the broker is shutting down");
    }
    match spawn_blocking(move || Path::new(&file).is_file()).await {
        Ok(true) => Ok("OK"),
        _ => out_of_service("there is no file at statusFilePath"),
    }
}
