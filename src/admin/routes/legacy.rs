//! The routes for names with a cluster part. Each request is served by its twin under `/admin/v2`
//! or `/lookup/v2/topic`, with `cluster/namespace` as one escaped segment.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use axum::{
    Router,
    body::Body as Bytes,
    extract::{FromRequest, MatchedPath, Request, State},
    http::{Method, Uri},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};

use super::{topics, unknown};
use crate::{
    admin::{error::Refusal, extract::Body},
    broker::Broker,
    names::Domain,
    policy::{POLICIES, Route},
};

const NAMESPACE: &str = "{tenant}/{cluster}/{namespace}";
const NEW_NAMESPACE: &str = "/admin/namespaces/{tenant}/{cluster}/{namespace}";

pub fn routes(current: Router<Broker>) -> Router<Broker> {
    let current = current
        .fallback(unknown)
        .method_not_allowed_fallback(unknown);
    let ready = Arc::new(OnceLock::<Router>::new());
    let forward = any(
        |State(broker): State<Broker>, request: Request| async move {
            let ready = ready.get_or_init(|| current.with_state(broker));
            let request = translated(request).await?;
            let Ok(response) = TowerToHyperService::new(ready.clone()).call(request).await;
            Ok::<Response, Refusal>(response.into_response())
        },
    );
    let listing = format!("{NEW_NAMESPACE}/destinations");
    let router = Router::new().route(&listing, get(topics::list_by_mode));
    (paths().iter()).fold(router, |router, path| router.route(path, forward.clone()))
}

/// What a caller needs for a route follows from its shape, so these are spelled like their twins.
/// A wildcard stands only for routes that ask no more than a tenant admin.
fn paths() -> BTreeSet<String> {
    const OF_NAMESPACE: [&str; 4] = ["", "/unload", "/permissions", "/permissions/{role}"];
    const OF_TOPIC: [&str; 9] = [
        "",
        "/partitions",
        "/stats",
        "/partitioned-stats",
        "/lastMessageId",
        "/subscriptions",
        "/subscription/{subscription}",
        "/subscription/{subscription}/{*rest}",
        "/{*rest}",
    ];
    const OF_SCHEMA: [&str; 3] = ["/schema", "/schema/{version}", "/{*rest}"];
    let mut paths = BTreeSet::from([
        "/admin/namespaces/{tenant}".to_owned(),
        format!("/lookup/v2/destination/{{domain}}/{NAMESPACE}/{{topic}}"),
    ]);
    paths.extend(OF_NAMESPACE.map(|tail| format!("{NEW_NAMESPACE}{tail}")));
    paths.extend(OF_SCHEMA.map(|tail| format!("/admin/schemas/{NAMESPACE}/{{topic}}{tail}")));
    for policy in POLICIES {
        let Route(name, _) = policy.namespace;
        paths.insert(format!("{NEW_NAMESPACE}/{name}"));
        paths.extend(policy.entry.map(|_| format!("{NEW_NAMESPACE}/{name}Map")));
    }
    for domain in Domain::ALL {
        let topics = format!("/admin/{}/{NAMESPACE}", domain.as_str());
        paths.extend(OF_TOPIC.map(|tail| format!("{topics}/{{topic}}{tail}")));
        paths.insert(topics);
    }
    paths
}

async fn translated(request: Request) -> Result<Request, Refusal> {
    let (mut parts, mut body) = request.into_parts();
    let route = parts.extensions.remove::<MatchedPath>();
    if parts.method == Method::PUT && route.is_some_and(|it| it.as_str() == NEW_NAMESPACE) {
        // Here the body is the bundles alone.
        let Body(bundles) = Body::<Value>::from_request(Request::new(body), &()).await?;
        body = Bytes::from(json!({ "bundles": bundles }).to_string());
    }
    let mut target = current_path(parts.uri.path());
    target.extend(parts.uri.query().into_iter().flat_map(|query| ["?", query]));
    let too_long = |error| Refusal::bad_request(format!("the path cannot be used: {error}"));
    parts.uri = Uri::try_from(target).map_err(too_long)?;
    Ok(Request::from_parts(parts, body))
}

fn current_path(path: &str) -> String {
    let (root, rest) = match path.strip_prefix("/lookup/v2/destination/") {
        Some(rest) => ("/lookup/v2/topic", rest),
        None => ("/admin/v2", path.strip_prefix("/admin/").unwrap_or(path)),
    };
    match rest.splitn(4, '/').collect::<Vec<_>>()[..] {
        [kind, tenant, cluster, tail] => format!("{root}/{kind}/{tenant}/{cluster}%2F{tail}"),
        _ => format!("{root}/{rest}"),
    }
}
