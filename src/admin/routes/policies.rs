//! The routes of every declared policy, on namespaces and on topics.

use axum::{
    Json,
    extract::State,
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use serde_json::{Map, Value};

use super::{NAMESPACE, TOPIC};
use crate::{
    admin::{
        error::{DONE, Done, Refusal},
        extract::{Body, NamespacePath, Options, TopicPath},
        permission::Need,
        table::Routes,
    },
    broker::{Broker, BrokerError},
    names::{NamespaceName, TopicName},
    policy::{POLICIES, Policy, PolicyError, Route, Unset, Verb},
};

pub fn add(routes: &mut Routes) {
    for &policy in POLICIES {
        // Policies that share a key share their routes, which the first of them brings.
        if sharing(policy)
            .next()
            .is_some_and(|it| it.entry != policy.entry)
        {
            continue;
        }
        add_at::<NamespacePath>(routes, policy, policy.namespace);
        if let Some(route) = policy.topic {
            add_at::<TopicPath>(routes, policy, route);
        }
    }
}

fn add_at<L: Level>(routes: &mut Routes, policy: &'static Policy, route: Route) {
    let Route(name, verb) = route;
    let read = async move |State(broker): State<Broker>, at: L, options: Options| {
        read(&broker, &at.owner(), policy, &options).await
    };
    let set = async move |State(broker): State<Broker>, at: L, options: Options, Body(body)| {
        let sent = match verb {
            Verb::Query => options.text(name).map(Value::from).or(body),
            Verb::Post | Verb::Put => body,
        };
        write(&broker, at.owner(), policy, &options, sent).await
    };
    let remove = async move |State(broker): State<Broker>, at: L, options: Options| {
        write(&broker, at.owner(), policy, &options, None).await
    };
    let method = match verb {
        Verb::Post | Verb::Query => Method::POST,
        Verb::Put => Method::PUT,
    };
    let path = format!("{}/{name}", L::PATH);
    let suffix = policy.entry.map_or("", |_| "Map");
    routes
        .at(&path)
        .on(method, Need::TenantAdmin, set)
        .delete(Need::TenantAdmin, remove);
    routes.at(path + suffix).get(Need::TenantAdmin, read);
}

enum Owner {
    Namespace(NamespaceName),
    Topic(TopicName),
}

/// The part of a path that names who has the policy.
trait Level: axum::extract::FromRequestParts<Broker> + Send + 'static {
    const PATH: &'static str;

    fn owner(self) -> Owner;
}

impl Level for NamespacePath {
    const PATH: &'static str = NAMESPACE;

    fn owner(self) -> Owner {
        Owner::Namespace(self.0)
    }
}

impl Level for TopicPath {
    const PATH: &'static str = TOPIC;

    fn owner(self) -> Owner {
        Owner::Topic(self.0)
    }
}

fn sharing(policy: &'static Policy) -> impl Iterator<Item = &'static Policy> {
    POLICIES.iter().copied().filter(|it| it.key == policy.key)
}

async fn read(
    broker: &Broker,
    owner: &Owner,
    policy: &'static Policy,
    options: &Options,
) -> Result<Response, Refusal> {
    options.refuse_flag("isGlobal")?;
    let applied = options.flag("applied")?;
    if policy.entry.is_none() {
        return Ok(match read_one(broker, owner, policy, applied).await? {
            None | Some(Value::Null) => StatusCode::NO_CONTENT.into_response(),
            Some(value) => Json(value).into_response(),
        });
    }
    let mut map = Map::new();
    for policy in sharing(policy) {
        let value = read_one(broker, owner, policy, applied).await?;
        map.extend(policy.entry.map(str::to_owned).zip(value));
    }
    Ok(Json(map).into_response())
}

async fn read_one(
    broker: &Broker,
    owner: &Owner,
    policy: &Policy,
    applied: bool,
) -> Result<Option<Value>, BrokerError> {
    match owner {
        Owner::Topic(name) => broker.get_topic_policy(name, policy, applied).await,
        Owner::Namespace(name) => {
            let applied = applied || matches!(policy.unset, Unset::Applied);
            let value = broker.get_namespace_policy(name, policy, applied).await?;
            Ok(value.or_else(|| policy.blank()))
        }
    }
}

/// As in Pulsar, setting nothing removes the policy.
async fn write(
    broker: &Broker,
    owner: Owner,
    policy: &'static Policy,
    options: &Options,
    sent: Option<Value>,
) -> Done {
    options.refuse_flag("isGlobal")?;
    let policy = chosen_entry(policy, options)?;
    let value = policy.accept(&sent.unwrap_or_default())?;
    match owner {
        Owner::Namespace(name) => broker.set_namespace_policy(name, policy, value).await?,
        Owner::Topic(name) => broker.set_topic_policy(name, policy, value).await?,
    }
    DONE
}

/// Among policies that share a route, an option such as `backlogQuotaType` picks one.
fn chosen_entry(first: &'static Policy, options: &Options) -> Result<&'static Policy, Refusal> {
    let option = format!("{}Type", first.namespace.0);
    let Some(wanted) = first.entry.and(options.text(&option)) else {
        return Ok(first);
    };
    let found = sharing(first).find(|it| it.entry == Some(wanted));
    found.ok_or_else(|| {
        let entries = Vec::from_iter(sharing(first).filter_map(|it| it.entry));
        Refusal::bad_request(format!("{option} must be {}", entries.join(" or ")))
    })
}

impl From<PolicyError> for Refusal {
    fn from(error: PolicyError) -> Self {
        match error {
            PolicyError::Malformed(reason) => Self::bad_request(reason),
            PolicyError::Invalid(reason) => BrokerError::Invalid(reason).into(),
            PolicyError::Unsupported(what) => BrokerError::Unsupported(what).into(),
        }
    }
}
