//! The status and statistics of functions, and the workers' own routes, in Pulsar's JSON.

use std::collections::BTreeMap;

use axum::{Json, extract::State, http::StatusCode};
use serde_json::{Value, json};

use super::{Enabled, Function};
use crate::{
    admin::{
        error::{Refusal, Reply},
        permission::Need,
        table::Routes,
    },
    broker::{Broker, BrokerError},
    cluster::Member,
    functions::Report,
};

const TOTALS: [(&str, &str); 4] = [
    ("receivedTotal", "received"),
    ("processedSuccessfullyTotal", "succeeded"),
    ("systemExceptionsTotal", "systemExceptions"),
    ("userExceptionsTotal", "userExceptions"),
];

pub fn add_worker_routes(routes: &mut Routes) {
    let (need, path) = (Need::SuperUser, |tail: &str| format!("/admin/v2/{tail}"));
    let all = async |Enabled(worker)| {
        Json(Value::from_iter(
            worker.workers().await.iter().map(describe),
        ))
    };
    routes.at(path("worker/cluster")).get(need, all);
    routes.at(path("worker/cluster/leader")).get(need, leader);
    routes
        .at(path("worker/cluster/leader/ready"))
        .get(need, async |_: Enabled| Json(true));
    routes
        .at(path("worker/initialized"))
        .get(need, async |_: Enabled| Json(true));
    routes.at(path("worker/assignments")).get(need, assignments);
    routes
        .at(path("worker-stats/functionsmetrics"))
        .get(need, own_instances);
}

fn count(counts: &Value, key: &str) -> u64 {
    counts[key].as_u64().unwrap_or(0)
}

/// Of several instances together.
fn totals<'a>(each: impl Iterator<Item = &'a Value> + Clone) -> Value {
    let sum = |key| {
        each.clone()
            .fold(0_u64, |sum, it| sum.saturating_add(count(it, key)))
    };
    let mut shown = Value::from_iter(TOTALS.map(|(name, key)| (name, sum(key))));
    let busy_ms: f64 = each.clone().filter_map(|it| it["busyMs"].as_f64()).sum();
    shown["avgProcessLatency"] = (sum("received") > 0)
        .then(|| busy_ms / sum("received") as f64)
        .into();
    shown
}

fn stats_of(reports: &[&Report]) -> Value {
    let mut shown = totals(reports.iter().map(|it| &it.counts));
    shown["1min"] = totals(reports.iter().map(|it| &it.counts["lastMinute"]));
    shown["lastInvocation"] = reports
        .iter()
        .map(|it| count(&it.counts, "lastMs"))
        .max()
        .filter(|&it| it > 0)
        .into();
    shown
}

fn instance_stats(report: &Report) -> Value {
    let mut shown = stats_of(&[report]);
    shown["userMetrics"] = report.counts["metrics"]
        .as_object()
        .cloned()
        .unwrap_or_default()
        .into();
    shown
}

fn instance_status((worker, report): &(String, Report)) -> Value {
    let counts = &report.counts;
    let faults = report
        .faults
        .iter()
        .map(|(why, ms)| json!({ "exceptionString": why, "timestampMs": ms }));
    json!({
        "running": report.is_running,
        "error": report.error,
        "numRestarts": report.restarts,
        "numReceived": count(counts, "received"),
        "numSuccessfullyProcessed": count(counts, "succeeded"),
        "numUserExceptions": count(counts, "userExceptions"),
        "latestUserExceptions": counts["latest"].as_array().cloned().unwrap_or_default(),
        "numSystemExceptions": count(counts, "systemExceptions"),
        "latestSystemExceptions": Value::from_iter(faults),
        "averageLatency": stats_of(&[report])["avgProcessLatency"].as_f64().unwrap_or(0.0),
        "lastInvocationTime": count(counts, "lastMs"),
        "workerId": worker,
    })
}

fn one(all: &[(String, Report)], number: u32) -> Result<&(String, Report), BrokerError> {
    all.get(number as usize)
        .ok_or_else(|| BrokerError::NotFound(format!("the function has no instance {number}")))
}

pub(super) async fn status(own: Function) -> Reply<Value> {
    let all = own.worker.reports(&own.name).await?;
    if let Some(number) = own.instance {
        return Ok(Json(instance_status(one(&all, number)?)));
    }
    let each = (0..).zip(&all).map(
        |(number, it): (u32, _)| json!({ "instanceId": number, "status": instance_status(it) }),
    );
    let running = all.iter().filter(|it| it.1.is_running).count();
    Ok(Json(
        json!({ "numInstances": all.len(), "numRunning": running, "instances": Value::from_iter(each) }),
    ))
}

pub(super) async fn stats(own: Function) -> Reply<Value> {
    let all = own.worker.reports(&own.name).await?;
    if let Some(number) = own.instance {
        return Ok(Json(instance_stats(&one(&all, number)?.1)));
    }
    let mut shown = stats_of(&Vec::from_iter(all.iter().map(|it| &it.1)));
    shown["instances"] = (0..).zip(&all).map(|(number, it): (u32, _)| json!({ "instanceId": number, "metrics": instance_stats(&it.1) })).collect();
    Ok(Json(shown))
}

fn describe(worker: &Member) -> Value {
    let port = worker
        .id
        .rsplit_once(':')
        .and_then(|it| it.1.parse::<u16>().ok());
    json!({ "workerId": worker.id, "workerHostname": worker.host(), "port": port })
}

/// No worker leads. Tools that ask get the same one from all.
async fn leader(Enabled(worker): Enabled) -> Reply<Value> {
    let first = worker
        .workers()
        .await
        .into_iter()
        .min_by(|a, b| a.id.cmp(&b.id));
    first
        .map(|it| Json(describe(&it)))
        .ok_or_else(|| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "there is no worker"))
}

/// Each as `tenant/namespace/name:number`, with its worker.
async fn instances(
    broker: &Broker,
    Enabled(worker): Enabled,
) -> Result<Vec<(String, (String, Report))>, Refusal> {
    let mut all = Vec::new();
    for name in broker.functions().await?.into_keys() {
        let reports = worker.reports(&name).await.into_iter().flatten();
        all.extend(
            reports
                .enumerate()
                .map(|(number, it)| (format!("{name}:{number}"), it)),
        );
    }
    Ok(all)
}

async fn assignments(
    State(broker): State<Broker>,
    worker: Enabled,
) -> Reply<BTreeMap<String, Vec<String>>> {
    let mut by_worker = BTreeMap::<_, Vec<_>>::new();
    for (name, (worker, _)) in instances(&broker, worker).await? {
        by_worker.entry(worker).or_default().push(name);
    }
    Ok(Json(by_worker))
}

async fn own_instances(State(broker): State<Broker>, worker: Enabled) -> Reply<Value> {
    let own = instances(&broker, worker)
        .await?
        .into_iter()
        .filter(|it| it.1.0 == broker.id());
    Ok(Json(
        own.map(|(name, it)| json!({ "name": name, "metrics": instance_stats(&it.1) }))
            .collect(),
    ))
}
