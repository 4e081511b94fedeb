//! What a route may ask of its caller, and the check of it.

use axum::{extract::FromRequestParts, http::request::Parts};
use serde_json::Value;

use super::{
    error::Refusal,
    extract::{NamespacePath, Segments, SubscriptionPath, TenantPath, TopicPath},
};
use crate::{
    auth::Caller,
    broker::{Access, Broker, BrokerError},
    names::{TopicName, TxnId},
    policy::reserved_field,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Not even credentials.
    Nothing,
    /// Any role if `authenticateMetricsEndpoint` says so, and otherwise nothing.
    Scrape,
    AnyRole,
    Lookup,
    Produce,
    /// Through the subscription that the route names.
    Consume,
    Inspect,
    /// `consume` on each topic that the body names. Only the handler can check that, and it has to.
    EachTopic,
    ListTopics,
    /// `consume`, granted on the whole namespace.
    ConsumeNamespace,
    Functions,
    TenantAdmin,
    /// Of the tenant that the body names. Only the handler can check that, and it has to.
    NamedTenantAdmin,
    /// The role that opened the transaction which the route names.
    TransactionOwner,
    SuperUser,
}

/// Names are read by the handlers' own extractors, so both see the same resource.
pub async fn check(
    broker: &Broker,
    caller: &Caller,
    need: Need,
    parts: &mut Parts,
) -> Result<(), Refusal> {
    if broker.is_unrestricted(caller) {
        return Ok(());
    }
    let (tenant, namespace, topic, subscription);
    let access = match need {
        Need::Nothing | Need::Scrape | Need::AnyRole | Need::EachTopic | Need::NamedTenantAdmin => {
            return Ok(());
        }
        Need::SuperUser => Access::ManageBroker,
        Need::TransactionOwner => {
            let id = extract::<Segments>(parts).await?.transaction().ok();
            if let Some(id) = id
                && let Err(moved @ BrokerError::Elsewhere(_)) = broker.recall_transaction(id).await
            {
                return Err(moved.into());
            }
            if may_see_transaction(broker, caller, id).await {
                return Ok(());
            }
            // The same refusal, whether it is another's or there is none.
            Access::ManageBroker
        }
        Need::TenantAdmin => {
            TenantPath(tenant) = extract(parts).await?;
            Access::ManageTenant(&tenant)
        }
        Need::ListTopics => {
            NamespacePath(namespace) = extract(parts).await?;
            Access::ListTopics(&namespace)
        }
        Need::Functions => {
            NamespacePath(namespace) = extract(parts).await?;
            Access::ManageFunctions(&namespace)
        }
        Need::ConsumeNamespace => {
            NamespacePath(namespace) = extract(parts).await?;
            Access::ConsumeNamespace(&namespace)
        }
        Need::Lookup | Need::Produce | Need::Inspect | Need::Consume => {
            TopicPath(topic) = extract(parts).await?;
            match need {
                Need::Lookup => Access::Lookup(&topic),
                Need::Produce => Access::Produce(&topic),
                Need::Inspect => Access::Inspect(&topic),
                _ => {
                    SubscriptionPath(subscription) = extract(parts).await?;
                    Access::Consume(&topic, &subscription)
                }
            }
        }
    };
    Ok(broker.authorize(caller, access).await?)
}

/// For a body that may hold an offload policy.
pub fn check_reach(broker: &Broker, caller: &Caller, sent: Option<&Value>) -> Result<(), Refusal> {
    match sent.and_then(reserved_field) {
        Some(field) if !broker.is_unrestricted(caller) => {
            Err(BrokerError::Forbidden(format!("only a super user may set {field}")).into())
        }
        _ => Ok(()),
    }
}

/// Pulsar shows transactions to anyone, and the Go client's tests ask without credentials. So the
/// anonymous role may learn that one does not exist, and see one whose topics it may all look up.
async fn may_see_transaction(broker: &Broker, caller: &Caller, id: Option<TxnId>) -> bool {
    let Some(role) = caller.role() else {
        return false;
    };
    let is_anonymous = broker.config().security.anonymous_user_role.as_deref() == Some(role);
    let Some(record) = id.and_then(|id| broker.transaction(id).ok()) else {
        return is_anonymous;
    };
    let is_owner = record.owner.as_deref() == Some(role);
    if is_owner || !is_anonymous {
        return is_owner;
    }
    for name in record.produced.iter().chain(record.acked.keys()) {
        let Ok(topic) = TopicName::parse(name) else {
            return false;
        };
        if (broker.authorize(caller, Access::Lookup(&topic)).await).is_err() {
            return false;
        }
    }
    true
}

async fn extract<T: FromRequestParts<()>>(parts: &mut Parts) -> Result<T, T::Rejection> {
    T::from_request_parts(parts, &()).await
}
