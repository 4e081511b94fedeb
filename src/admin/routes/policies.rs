//! The routes of every declared policy, on namespaces and on topics.

use axum::{
    Extension, Json,
    extract::{FromRequestParts, State},
    http::{Method, StatusCode, header::CONTENT_TYPE, request::Parts},
    response::{IntoResponse, Response},
};
use serde_json::{Map, Value};

use super::{NAMESPACE, TOPIC};
use crate::{
    admin::{
        error::{DONE, Done, Refusal},
        extract::{Body, NamespacePath, Options, Segments, SubscriptionPath, TopicPath},
        permission::{Need, check_reach},
        table::Routes,
    },
    auth::Caller,
    broker::{Broker, BrokerError, PolicyOwner},
    policy::{Level, POLICIES, Policy, PolicyError, Route, Unset, Verb},
};

pub fn add(routes: &mut Routes) {
    routes
        .at(format!("{TOPIC}/policies"))
        .delete(Need::TenantAdmin, clear);
    routes
        .at(format!("{TOPIC}/globalPolicies"))
        .put(Need::TenantAdmin, adopt);
    for &policy in POLICIES {
        // Entries of one map share their routes, which the first of them brings.
        if (entries(policy).next()).is_some_and(|(_, first)| first.shape != policy.shape) {
            continue;
        }
        for (root, route) in [(NAMESPACE, policy.namespace), (TOPIC, policy.topic)] {
            if let Some(route) = route {
                add_at(routes, root, policy, route);
            }
        }
    }
}

fn add_at(routes: &mut Routes, root: &str, policy: &'static Policy, Route(name, verb): Route) {
    let read = async move |State(broker): State<Broker>, At(owner): At, options: Options| {
        let value = read(&broker, &owner, policy, options.flag("applied")?).await?;
        Ok::<_, Refusal>(match value {
            Value::Null => bare_text(None),
            Value::String(text) if verb == Verb::Segment => bare_text(Some(text)),
            value => Json(value).into_response(),
        })
    };
    let set = async move |State(broker): State<Broker>,
                          At(owner): At,
                          options: Options,
                          segments: Segments,
                          Extension(caller): Extension<Caller>,
                          Body(body): Body<Value>| {
        check_reach(&broker, &caller, body.as_ref())?;
        let sent = match verb {
            Verb::Post | Verb::Put => body,
            Verb::Query => options.text(name).map(Value::from).or(body),
            Verb::Segment => Some(segments.text("{value}")?.into()),
            Verb::Switch => Some(true.into()),
        };
        // As in Pulsar, setting nothing removes the policy.
        let policy = chosen_entry(policy, name, &options)?;
        let value = policy.accept(&sent.unwrap_or_default(), &broker.config())?;
        if value.is_none() && matches!(policy.unset, Unset::Never) {
            return Err(BrokerError::Invalid(format!("{name} cannot be empty")).into());
        }
        broker.set_policy(owner, policy, value).await?;
        DONE
    };
    let remove =
        async move |State(broker): State<Broker>, At(owner): At, options: Options| -> Done {
            let policy = chosen_entry(policy, name, &options)?;
            broker.set_policy(owner, policy, None).await?;
            DONE
        };
    let (path, is_namespace) = (format!("{root}/{name}"), root == NAMESPACE);
    let need = match policy.reserved && is_namespace {
        true => Need::SuperUser,
        false => Need::TenantAdmin,
    };
    let (method, suffix) = match verb {
        Verb::Post | Verb::Query | Verb::Switch => (Method::POST, ""),
        Verb::Segment => (Method::POST, "/{value}"),
        Verb::Put => (Method::PUT, ""),
    };
    routes.at(format!("{path}{suffix}")).on(method, need, set);
    if !(is_namespace && matches!(policy.unset, Unset::Never)) {
        routes.at(&path).delete(need, remove);
    }
    if let Some(removal) = policy.removal.filter(|_| is_namespace) {
        routes.at(format!("{root}/{removal}")).delete(need, remove);
    }
    let suffix = policy.entry().map_or("", |_| "Map");
    routes.at(path + suffix).get(Need::TenantAdmin, read);
}

async fn clear(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Done {
    broker.clear_policies(name).await?;
    DONE
}

/// Geminga's own: one cluster passes a topic's global policies to another.
async fn adopt(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    Extension(caller): Extension<Caller>,
    body: Body<Map<String, Value>>,
) -> Done {
    let sent = body.required("the policies")?;
    check_reach(&broker, &caller, Some(&sent.clone().into()))?;
    broker.adopt_global_policies(name, sent).await?;
    DONE
}

/// Pulsar labels a string as JSON but sends it without quotes, and Java's client reads it so.
pub(super) fn bare_text(text: Option<String>) -> Response {
    let headers = [(CONTENT_TYPE, "application/json")];
    text.map_or(StatusCode::NO_CONTENT.into_response(), |text| {
        (headers, text).into_response()
    })
}

/// Whose policy a request means.
struct At(PolicyOwner);

impl FromRequestParts<Broker> for At {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, broker: &Broker) -> Result<Self, Refusal> {
        let segments = Segments::from_request_parts(parts, broker).await?;
        if !segments.has("{topic}") {
            let NamespacePath(name) = NamespacePath::from_request_parts(parts, broker).await?;
            return Ok(Self(PolicyOwner::Namespace(name)));
        }
        let TopicPath(name) = TopicPath::from_request_parts(parts, broker).await?;
        let level = match Options::from_request_parts(parts, broker)
            .await?
            .flag("isGlobal")?
        {
            true => Level::Global,
            false => Level::Topic,
        };
        let subscription = match segments.has("{subscription}") {
            true => Some(SubscriptionPath::from_request_parts(parts, broker).await?.0),
            false => None,
        };
        Ok(Self(PolicyOwner::Topic(name, level, subscription)))
    }
}

/// The entries of the map that this policy is in, if it is in one.
fn entries(policy: &Policy) -> impl Iterator<Item = (&'static str, &'static Policy)> {
    let sharing = POLICIES.iter().filter(|it| it.key == policy.key);
    sharing.filter_map(|it| Some((it.entry()?, *it)))
}

async fn read(
    broker: &Broker,
    owner: &PolicyOwner,
    policy: &Policy,
    applied: bool,
) -> Result<Value, BrokerError> {
    if policy.entry().is_none() {
        return broker.get_policy(owner, policy, applied).await;
    }
    let mut map = Map::new();
    for (entry, policy) in Vec::from_iter(entries(policy)) {
        map.insert(
            entry.to_owned(),
            broker.get_policy(owner, policy, applied).await?,
        );
    }
    map.retain(|_, value| !value.is_null());
    Ok(map.into())
}

/// Among policies that share a route, an option such as `backlogQuotaType` picks one.
fn chosen_entry(
    first: &'static Policy,
    route: &str,
    options: &Options,
) -> Result<&'static Policy, Refusal> {
    let option = format!("{route}Type");
    let Some(wanted) = first.entry().and(options.text(&option)) else {
        return Ok(first);
    };
    let found = entries(first).find(|(entry, _)| *entry == wanted);
    found.map(|(_, policy)| policy).ok_or_else(|| {
        let entries = Vec::from_iter(entries(first).map(|(entry, _)| entry));
        Refusal::bad_request(format!("{option} must be {}", entries.join(" or ")))
    })
}

impl From<PolicyError> for Refusal {
    fn from(error: PolicyError) -> Self {
        match error {
            PolicyError::Malformed(reason) => Self::bad_request(reason),
            PolicyError::Invalid(reason) | PolicyError::Worded(reason) => {
                BrokerError::Invalid(reason).into()
            }
            PolicyError::TooManyPartitions(reason) => Self::new(StatusCode::NOT_ACCEPTABLE, reason),
            PolicyError::Unsupported(what) => BrokerError::Unsupported(what).into(),
        }
    }
}
