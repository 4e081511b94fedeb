//! `permissions` of namespaces and topics.

use std::collections::BTreeSet;

use axum::{
    Json,
    extract::{FromRequestParts, State},
    http::request::Parts,
};
use percent_encoding::percent_decode_str;

use super::{NAMESPACE, TOPIC};
use crate::{
    admin::{
        error::{DONE, Done, Refusal, Reply},
        extract::{Body, NamespacePath, Segments, TopicPath},
        permission::Need,
        table::Routes,
    },
    broker::{Action, Broker, Grants},
    names::{NamespaceName, TopicName},
};

pub fn add(routes: &mut Routes) {
    for owner in [NAMESPACE, TOPIC] {
        routes
            .at(format!("{owner}/permissions"))
            .get(Need::TenantAdmin, list);
        routes
            .at(format!("{owner}/permissions/{{role}}"))
            .post(Need::TenantAdmin, grant)
            .delete(Need::TenantAdmin, revoke);
    }
}

/// A namespace, or a topic in it.
struct Owner(NamespaceName, Option<TopicName>);

impl<S: Sync> FromRequestParts<S> for Owner {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        if Segments::from_request_parts(parts, state)
            .await?
            .has("{topic}")
        {
            let TopicPath(topic) = TopicPath::from_request_parts(parts, state).await?;
            return Ok(Self(topic.namespace().clone(), Some(topic)));
        }
        let NamespacePath(namespace) = NamespacePath::from_request_parts(parts, state).await?;
        Ok(Self(namespace, None))
    }
}

/// The path's last segment. Unlike in a topic's name, a `+` stands for itself.
struct Role(String);

impl<S: Sync> FromRequestParts<S> for Role {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let raw = parts.uri.path().rsplit('/').next().unwrap_or_default();
        let role = percent_decode_str(raw).decode_utf8();
        let role = role.map_err(|_| Refusal::bad_request("the role is not UTF-8"))?;
        Ok(Self(role.into_owned()))
    }
}

async fn list(State(broker): State<Broker>, Owner(namespace, topic): Owner) -> Reply<Grants> {
    Ok(Json(broker.grants(&namespace, topic.as_ref()).await?))
}

async fn grant(
    State(broker): State<Broker>,
    Owner(namespace, topic): Owner,
    Role(role): Role,
    body: Body<BTreeSet<Action>>,
) -> Done {
    let actions = body.required("a list of actions")?;
    let granted = broker.grant(&namespace, topic.as_ref(), &role, actions);
    granted.await?;
    DONE
}

async fn revoke(
    State(broker): State<Broker>,
    Owner(namespace, topic): Owner,
    Role(role): Role,
) -> Done {
    broker.revoke(&namespace, topic.as_ref(), &role).await?;
    DONE
}
