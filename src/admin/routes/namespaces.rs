//! `/admin/v2/namespaces`, but for declared policies, grants and bundles.

use std::collections::BTreeMap;

use axum::{
    Extension, Json,
    extract::State,
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{NAMESPACE, names, policies::bare_text};
use crate::{
    admin::{
        error::{DONE, Done, Refusal, Reply},
        extract::{Body, ClusterPath, NamespacePath, Options, RawBody, Segments, TenantPath},
        legacy::Legacy,
        permission::{
            Need::{SuperUser, TenantAdmin},
            check_reach,
        },
        table::Routes,
    },
    auth::Caller,
    broker::{
        BookieAffinity, Broker, BrokerError, LocalPolicies, NamespaceSpec, Policies,
        bundles::parse_boundary, take_grants,
    },
    names::NamespaceName,
    policy::Layers,
};

type Properties = BTreeMap<String, String>;

pub fn add(routes: &mut Routes) {
    let under = |tail| format!("{NAMESPACE}/{tail}");
    routes
        .at("/admin/v2/namespaces/{tenant}")
        .get(TenantAdmin, list);
    routes
        .at(NAMESPACE)
        .get(TenantAdmin, read)
        .put(TenantAdmin, create)
        .delete(TenantAdmin, delete);
    routes
        .at(under("properties"))
        .get(TenantAdmin, properties)
        .put(TenantAdmin, add_properties)
        .delete(TenantAdmin, clear_properties);
    routes
        .at(under("property/{key}"))
        .get(TenantAdmin, property)
        .delete(TenantAdmin, remove_property);
    routes
        .at(under("property/{key}/{value}"))
        .put(TenantAdmin, set_property);
    routes
        .at(under("antiAffinity"))
        .get(TenantAdmin, anti_affinity)
        .post(TenantAdmin, set_anti_affinity)
        .delete(TenantAdmin, remove_anti_affinity);
    routes
        .at("/admin/v2/namespaces/{cluster}/antiAffinity/{group}")
        .get(SuperUser, anti_affinity_group);
    routes
        .at(under("persistence/bookieAffinity"))
        .get(SuperUser, bookie_affinity)
        .post(SuperUser, set_bookie_affinity)
        .delete(SuperUser, remove_bookie_affinity);
    routes.at(under("migration")).post(SuperUser, set_migrated);
    routes.at(under("scanOffloadedLedgers")).refuse(
        &[Method::GET],
        TenantAdmin,
        "scanning a bucket for offloaded ledgers",
    );
}

async fn list(State(broker): State<Broker>, TenantPath(tenant): TenantPath) -> Reply<Vec<String>> {
    Ok(names(broker.namespaces(&tenant).await?))
}

async fn read(State(broker): State<Broker>, NamespacePath(name): NamespacePath) -> Reply<Policies> {
    Ok(Json(broker.shown_policies(&name).await?))
}

#[derive(Default, Deserialize)]
struct NewNamespace {
    bundles: Option<Bundles>,
    properties: Option<Properties>,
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
    Extension(caller): Extension<Caller>,
    Body(body): Body<Value>,
) -> Done {
    check_reach(&broker, &caller, body.as_ref())?;
    // In version 1 the body is the bundles alone.
    let body = legacy.map_or(body.clone(), |_| Some(json!({ "bundles": body })));
    let body = body.map(serde_json::from_value::<NewNamespace>).transpose();
    let malformed =
        |error| Refusal::bad_request(format!("the body is not a namespace's policies: {error}"));
    let mut body = body.map_err(malformed)?.unwrap_or_default();
    // Go sends this for a choice that the user has left alone.
    body.other.retain(|_, value| value != "");
    let mut policies = Layers::take_from(&mut body.other, &broker.config())?.namespace;
    take_grants(&mut body.other, &mut policies)?;
    body.other.retain(|_, value| !is_unset(value));
    if !body.other.is_empty() {
        let keys = Vec::from_iter(body.other.keys().cloned()).join(", ");
        return Err(Refusal::unsupported(format!("namespace policies {keys}")));
    }
    let bundles = body.bundles.unwrap_or_default();
    let boundaries = bundles
        .boundaries
        .iter()
        .flatten()
        .map(|it| parse_boundary(it));
    let spec = NamespaceSpec {
        bundles: bundles.num_bundles.unwrap_or_default(),
        boundaries: (boundaries.collect::<Result<_, _>>()).map_err(Refusal::bad_request)?,
        properties: body.properties.unwrap_or_default(),
        policies,
    };
    broker.create_namespace(name, spec).await?;
    DONE
}

/// Java and Go send every field, with these values for those that the user has left alone.
fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Bool(true) | Value::Number(_) => false,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_unset),
    }
}

async fn delete(
    State(broker): State<Broker>,
    NamespacePath(name): NamespacePath,
    options: Options,
) -> Done {
    match options.flag("force")? {
        true => broker.force_delete_namespace(name).await?,
        false => broker.delete_namespace(name).await?,
    }
    DONE
}

async fn properties(
    State(broker): State<Broker>,
    NamespacePath(name): NamespacePath,
) -> Reply<Properties> {
    Ok(Json(broker.namespace_properties(&name).await?))
}

async fn add_properties(
    State(broker): State<Broker>,
    path: NamespacePath,
    body: Body<Properties>,
) -> Done {
    let added = body.required("the properties")?;
    let change = Box::new(move |all: &mut Properties| all.extend(added.clone()));
    broker.change_namespace_properties(path.0, change).await?;
    DONE
}

async fn clear_properties(
    State(broker): State<Broker>,
    NamespacePath(name): NamespacePath,
) -> Done {
    (broker.change_namespace_properties(name, Box::new(Properties::clear))).await?;
    DONE
}

async fn property(
    State(broker): State<Broker>,
    NamespacePath(name): NamespacePath,
    segments: Segments,
) -> Result<Response, Refusal> {
    let mut all = broker.namespace_properties(&name).await?;
    Ok(bare_text(all.remove(&segments.text("{key}")?)))
}

async fn set_property(state: State<Broker>, path: NamespacePath, segments: Segments) -> Done {
    let one = [(segments.text("{key}")?, segments.text("{value}")?)];
    add_properties(state, path, Body(Some(one.into()))).await
}

/// Answers with the value that it had.
async fn remove_property(
    State(broker): State<Broker>,
    NamespacePath(name): NamespacePath,
    segments: Segments,
) -> Result<Response, Refusal> {
    let key = segments.text("{key}")?;
    let removed = key.clone();
    let change = Box::new(move |all: &mut Properties| drop(all.remove(&removed)));
    let mut before = broker.change_namespace_properties(name, change).await?;
    Ok(bare_text(before.remove(&key)))
}

async fn change_local(
    broker: Broker,
    name: NamespaceName,
    change: impl FnOnce(&mut LocalPolicies) + Send + 'static,
) -> Done {
    let change = Box::new(|local: &mut LocalPolicies| {
        change(local);
        Ok(())
    });
    broker.change_local_policies(name, change).await?;
    DONE
}

async fn anti_affinity(
    State(broker): State<Broker>,
    NamespacePath(name): NamespacePath,
) -> Result<Response, Refusal> {
    Ok(bare_text(broker.local_policies(&name).await?.anti_affinity))
}

/// Go sends the group in quotes, and Java without.
async fn set_anti_affinity(
    State(broker): State<Broker>,
    NamespacePath(name): NamespacePath,
    RawBody(body): RawBody,
) -> Done {
    let group = serde_json::from_slice(&body).or_else(|_| String::from_utf8(body.to_vec()));
    let group: String = group.map_err(|_| Refusal::bad_request("the group's name is not UTF-8"))?;
    if group.trim().is_empty() {
        return Err(BrokerError::Invalid("the anti-affinity group needs a name".into()).into());
    }
    change_local(broker, name, |it| it.anti_affinity = Some(group)).await
}

async fn remove_anti_affinity(
    State(broker): State<Broker>,
    NamespacePath(name): NamespacePath,
) -> Done {
    change_local(broker, name, |it| it.anti_affinity = None).await
}

async fn anti_affinity_group(
    State(broker): State<Broker>,
    ClusterPath(cluster): ClusterPath,
    segments: Segments,
    options: Options,
) -> Reply<Vec<String>> {
    let tenant = options.text("tenant");
    let tenant =
        tenant.ok_or_else(|| Refusal::bad_request("the request needs the option tenant"))?;
    if !broker.clusters().await?.contains(&cluster) {
        return Err(BrokerError::Invalid(format!("cluster {cluster} does not exist")).into());
    }
    let (group, mut members) = (segments.text("{group}")?, Vec::new());
    for name in broker.namespaces(tenant).await? {
        let found = match broker.local_policies(&name).await {
            Err(BrokerError::NotFound(_)) => None,
            local => local?.anti_affinity,
        };
        members.extend(
            found
                .filter(|it| it.eq_ignore_ascii_case(&group))
                .map(|_| name),
        );
    }
    Ok(names(members))
}

async fn bookie_affinity(
    State(broker): State<Broker>,
    NamespacePath(name): NamespacePath,
) -> Result<Response, Refusal> {
    Ok(match broker.local_policies(&name).await?.bookie_affinity {
        Some(groups) => Json(groups).into_response(),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

async fn set_bookie_affinity(
    State(broker): State<Broker>,
    path: NamespacePath,
    Body(groups): Body<BookieAffinity>,
) -> Done {
    change_local(broker, path.0, |it| it.bookie_affinity = groups).await
}

async fn remove_bookie_affinity(state: State<Broker>, path: NamespacePath) -> Done {
    set_bookie_affinity(state, path, Body(None)).await
}

async fn set_migrated(State(broker): State<Broker>, path: NamespacePath, body: Body<bool>) -> Done {
    let migrated = body.required("true or false")?;
    change_local(broker, path.0, move |it| it.migrated = migrated).await
}
