//! `permissions` of namespaces, topics and subscriptions.

use std::collections::{BTreeMap, BTreeSet};

use axum::{Extension, Json, extract::State, http::StatusCode};
use serde::Deserialize;

use super::{NAMESPACE, TOPIC};
use crate::{
    admin::{
        error::{DONE, Done, Refusal, Reply},
        extract::{Body, NamespacePath, Segments, TopicPath},
        permission::Need::{NamedTenantAdmin, TenantAdmin},
        table::Routes,
    },
    auth::Caller,
    broker::{Access, Action, Broker, Grants, TopicGrant},
    names::{NamespaceName, SubscriptionName, TopicName},
};

type Actions = BTreeSet<Action>;

pub fn add(routes: &mut Routes) {
    routes
        .at(format!("{NAMESPACE}/permissions"))
        .get(TenantAdmin, of_namespace);
    routes
        .at(format!("{NAMESPACE}/permissions/{{role}}"))
        .post(TenantAdmin, grant_namespace)
        .delete(TenantAdmin, revoke_namespace);
    routes
        .at(format!("{NAMESPACE}/permissions/subscription"))
        .get(TenantAdmin, of_subscriptions);
    routes
        .at(format!(
            "{NAMESPACE}/permissions/subscription/{{subscription}}"
        ))
        .post(TenantAdmin, grant_subscription);
    routes
        .at(format!("{NAMESPACE}/permissions/{{subscription}}/{{role}}"))
        .delete(TenantAdmin, revoke_subscription);
    routes
        .at(format!("{TOPIC}/permissions"))
        .get(TenantAdmin, of_topic);
    routes
        .at(format!("{TOPIC}/permissions/{{role}}"))
        .post(TenantAdmin, grant_topic)
        .delete(TenantAdmin, revoke_topic);
    routes
        .at("/admin/v2/namespaces/grantPermissionsOnTopics")
        .post(NamedTenantAdmin, change_topics::<true>);
    routes
        .at("/admin/v2/namespaces/revokePermissionsOnTopics")
        .post(NamedTenantAdmin, change_topics::<false>);
}

async fn of_namespace(
    State(broker): State<Broker>,
    NamespacePath(namespace): NamespacePath,
) -> Reply<Grants> {
    Ok(Json(broker.grants(&namespace, None).await?))
}

async fn grant_namespace(
    State(broker): State<Broker>,
    NamespacePath(namespace): NamespacePath,
    path: Segments,
    body: Body<Actions>,
) -> Done {
    let (role, actions) = (path.text("{role}")?, body.required("a list of actions")?);
    (broker.set_namespace_grant(namespace, role, Some(actions))).await?;
    DONE
}

async fn revoke_namespace(
    State(broker): State<Broker>,
    NamespacePath(namespace): NamespacePath,
    path: Segments,
) -> Done {
    (broker.set_namespace_grant(namespace, path.text("{role}")?, None)).await?;
    DONE
}

async fn of_subscriptions(
    State(broker): State<Broker>,
    NamespacePath(namespace): NamespacePath,
) -> Reply<BTreeMap<String, BTreeSet<String>>> {
    Ok(Json(broker.subscription_grants(&namespace).await?))
}

/// Unlike on a topic's routes, clients encode the name only once here.
fn subscription(path: &Segments) -> Result<SubscriptionName, Refusal> {
    Ok(SubscriptionName::parse(&path.text("{subscription}")?)?)
}

async fn grant_subscription(
    State(broker): State<Broker>,
    NamespacePath(namespace): NamespacePath,
    path: Segments,
    body: Body<BTreeSet<String>>,
) -> Done {
    let (name, roles) = (subscription(&path)?, body.required("a list of roles")?);
    broker.grant_subscription(namespace, name, roles).await?;
    DONE
}

async fn revoke_subscription(
    State(broker): State<Broker>,
    NamespacePath(namespace): NamespacePath,
    path: Segments,
) -> Done {
    let (name, role) = (subscription(&path)?, path.text("{role}")?);
    broker.revoke_subscription(namespace, name, role).await?;
    DONE
}

async fn of_topic(State(broker): State<Broker>, TopicPath(topic): TopicPath) -> Reply<Grants> {
    broker.kind(&topic).await?;
    Ok(Json(broker.grants(topic.namespace(), Some(&topic)).await?))
}

async fn grant_topic(
    State(broker): State<Broker>,
    TopicPath(topic): TopicPath,
    path: Segments,
    body: Body<Actions>,
) -> Done {
    let actions = body.required("a list of actions")?;
    change_topic(&broker, topic, &path, Some(actions)).await
}

async fn revoke_topic(
    State(broker): State<Broker>,
    TopicPath(topic): TopicPath,
    path: Segments,
) -> Done {
    change_topic(&broker, topic, &path, None).await
}

async fn change_topic(
    broker: &Broker,
    topic: TopicName,
    path: &Segments,
    actions: Option<Actions>,
) -> Done {
    let namespace = topic.namespace().clone();
    let grant = TopicGrant {
        topic,
        role: path.text("{role}")?,
        actions,
    };
    broker.set_topic_grants(namespace, vec![grant]).await?;
    DONE
}

/// Pulsar's `GrantTopicPermissionOptions`, or without actions `RevokeTopicPermissionOptions`.
#[derive(Deserialize)]
struct Wish {
    topic: String,
    role: String,
    actions: Option<Actions>,
}

fn read_wishes(
    body: Body<Vec<Wish>>,
    grants: bool,
) -> Result<(NamespaceName, Vec<TopicGrant>), Refusal> {
    let read = |wish: Wish| {
        if grants && wish.actions.is_none() {
            return Err(Refusal::bad_request("each grant needs its actions"));
        }
        Ok(TopicGrant {
            topic: TopicName::parse(&wish.topic)?,
            role: wish.role,
            actions: wish.actions.filter(|_| grants),
        })
    };
    let wishes = body.required("a list of topics and roles")?.into_iter();
    let wishes: Vec<_> = wishes.map(read).collect::<Result<_, _>>()?;
    let mut namespaces = wishes.iter().map(|it| it.topic.namespace());
    match namespaces.next() {
        Some(first) if namespaces.all(|it| it == first) => Ok((first.clone(), wishes)),
        _ => Err(Refusal::bad_request(
            "the list needs topics, all of one namespace",
        )),
    }
}

async fn change_topics<const GRANTS: bool>(
    State(broker): State<Broker>,
    Extension(caller): Extension<Caller>,
    body: Result<Body<Vec<Wish>>, Refusal>,
) -> Done {
    let wishes = body.and_then(|body| read_wishes(body, GRANTS));
    let (namespace, grants) = wishes.map_err(|refusal| {
        if broker.is_unrestricted(&caller) {
            return refusal;
        }
        let reason = format!("the request names no tenant to manage: {}", refusal.reason);
        Refusal::new(StatusCode::FORBIDDEN, reason)
    })?;
    (broker.authorize(&caller, Access::ManageTenant(namespace.tenant()))).await?;
    broker.set_topic_grants(namespace, grants).await?;
    DONE
}
