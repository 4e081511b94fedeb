//! `/admin/v2/namespaces`.

use std::collections::BTreeMap;

use axum::{Extension, Json, extract::State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{NAMESPACE, names, tenants::refuse_force};
use crate::{
    admin::{
        error::{DONE, Done, Refusal, Reply},
        extract::{Body, NamespacePath, Options, TenantPath},
        legacy::Legacy,
        permission::Need,
        table::Routes,
    },
    broker::{Broker, NamespaceSpec, Policies, take_grants},
    policy::{Layers, POLICIES, PolicyError},
};

pub fn add(routes: &mut Routes) {
    routes
        .at("/admin/v2/namespaces/{tenant}")
        .get(Need::TenantAdmin, list);
    routes
        .at(NAMESPACE)
        .get(Need::TenantAdmin, read)
        .put(Need::TenantAdmin, create)
        .delete(Need::TenantAdmin, delete);
}

async fn list(State(broker): State<Broker>, TenantPath(tenant): TenantPath) -> Reply<Vec<String>> {
    Ok(names(broker.namespaces(&tenant).await?))
}

async fn read(State(broker): State<Broker>, NamespacePath(name): NamespacePath) -> Reply<Value> {
    // What Pulsar shows for unset policies. Some tools fail without these keys.
    let mut shown = json!({
        "auth_policies": {
            "namespace_auth": {}, "destination_auth": {}, "subscription_auth_roles": {},
        },
        "backlog_quota_map": {},
        "clusterDispatchRate": {},
        "clusterSubscribeRate": {},
        "deleted": false,
        "encryption_required": false,
        "latency_stats_sample_rate": {},
        "offload_threshold": -1,
        "offload_threshold_in_seconds": -1,
        "publishMaxMessageRate": {},
        "replicatorDispatchRate": {},
        "subscriptionDispatchRate": {},
        "subscription_auth_mode": "None",
        "subscription_types_enabled": [],
        "topicDispatchRate": {},
    });
    for policy in POLICIES {
        if let Some(blank) = policy.blank() {
            shown[policy.key] = blank;
        }
    }
    for (key, value) in broker.policies(&name).await? {
        shown[key] = value;
    }
    Ok(Json(shown))
}

#[derive(Default, Deserialize)]
struct NewNamespace {
    replication_clusters: Option<Vec<String>>,
    bundles: Option<Bundles>,
    properties: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    other: Policies,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bundles {
    boundaries: Option<Vec<String>>,
    num_bundles: Option<u64>,
}

async fn create(
    State(broker): State<Broker>,
    NamespacePath(name): NamespacePath,
    legacy: Option<Extension<Legacy>>,
    Body(body): Body<Value>,
) -> Done {
    // In version 1 the body is the bundles alone.
    let body = legacy.map_or(body.clone(), |_| Some(json!({ "bundles": body })));
    let body = body.map(serde_json::from_value::<NewNamespace>).transpose();
    let malformed =
        |error| Refusal::bad_request(format!("the body is not a namespace's policies: {error}"));
    let mut body = body.map_err(malformed)?.unwrap_or_default();
    let mut policies = take_declared(&mut body.other)?;
    take_grants(&mut body.other, &mut policies)?;
    body.other.retain(|key, value| !is_unset(key, value));
    if !body.other.is_empty() {
        let keys = Vec::from_iter(body.other.keys().cloned()).join(", ");
        return Err(Refusal::unsupported(format!("namespace policies {keys}")));
    }
    let bundles = body.bundles.unwrap_or_default();
    let boundaries = bundles.boundaries.into_iter().flatten().map(boundary);
    let spec = NamespaceSpec {
        clusters: body.replication_clusters.unwrap_or_default(),
        bundles: bundles.num_bundles.unwrap_or_default(),
        boundaries: boundaries.collect::<Result<_, _>>()?,
        properties: body.properties.unwrap_or_default(),
        policies,
    };
    broker.create_namespace(name, spec).await?;
    DONE
}

/// Moves the policies that we know out of a request's body.
fn take_declared(body: &mut Policies) -> Result<Policies, PolicyError> {
    let mut layers = Layers::default();
    for policy in POLICIES {
        policy.set(&mut layers.namespace, policy.get_shared(body)?);
        policy.set(body, None);
        layers.check_after_setting(policy)?;
    }
    Ok(layers.namespace)
}

fn boundary(text: String) -> Result<u32, Refusal> {
    let digits = text.strip_prefix("0x");
    let boundary = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok());
    let reason = || format!("bundle boundary {text:?} must look like 0x40000000");
    boundary.ok_or_else(|| Refusal::bad_request(reason()))
}

/// Java and Go send every policy, with these values for those that the user has left alone.
fn is_unset(key: &str, value: &Value) -> bool {
    is_empty(value)
        || match key {
            "offload_threshold" => value == -1 || value == 0,
            "offload_threshold_in_seconds" => value == -1,
            "subscription_auth_mode" => value == "None",
            _ => value == false,
        }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(_) | Value::Number(_) => false,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
    }
}

async fn delete(
    State(broker): State<Broker>,
    NamespacePath(name): NamespacePath,
    options: Options,
) -> Done {
    refuse_force(&options, "namespace")?;
    broker.delete_namespace(name).await?;
    DONE
}
