//! What a caller may do. Super users may do anything, and a tenant's admins anything within it.
//! Everyone else needs a grant, kept in Pulsar's `auth_policies` in the namespace's node.
//!
//! Every check reads the stored records, so a change counts from the next request. A refusal does
//! not tell whether the tenant or namespace exists.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    Broker, BrokerError, Policies,
    catalog::{damaged, namespace_path},
};
use crate::{
    auth::{Caller, MAX_ROLE_BYTES},
    metadata::{Expect, MetadataError},
    names::{NamespaceName, SubscriptionName, TopicName},
};

const KEY: &str = "auth_policies";
/// Clients find the transaction coordinators by looking up this topic's partitions.
const COORDINATORS: &str = "persistent://pulsar/system/transaction_coordinator_assign";

#[derive(Default)]
pub(super) struct AccessState {
    changed: tokio::sync::Notify,
}

#[derive(Clone, Copy, Debug)]
pub enum Access<'a> {
    /// Finding a topic, its partitions or its schema.
    Lookup(&'a TopicName),
    Produce(&'a TopicName),
    Consume(&'a TopicName, &'a SubscriptionName),
    /// Reading messages or the names of subscriptions, through no subscription.
    Inspect(&'a TopicName),
    ListTopics(&'a NamespaceName),
    /// Anything within the tenant of this name.
    ManageTenant(&'a str),
    ManageBroker,
}

/// Pulsar's `AuthAction`. Only the first two allow anything here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Produce,
    Consume,
    Functions,
    Sources,
    Sinks,
    Packages,
}

/// The actions of each role.
pub type Grants = BTreeMap<String, BTreeSet<Action>>;

#[derive(Default, Serialize, Deserialize)]
struct AuthPolicies {
    #[serde(default)]
    namespace_auth: Grants,
    /// By the topic's full name.
    #[serde(default)]
    destination_auth: BTreeMap<String, Grants>,
    /// The only roles that may use a subscription, if any are named.
    #[serde(default)]
    subscription_auth_roles: BTreeMap<String, BTreeSet<String>>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl AuthPolicies {
    fn of(namespace: &NamespaceName, policies: &Policies) -> Result<Self, BrokerError> {
        Self::parse(policies).map_err(|error| damaged(&namespace_path(namespace), error))
    }

    fn parse(policies: &Policies) -> serde_json::Result<Self> {
        let Some(mut stored) = policies.get(KEY).filter(|it| !it.is_null()).cloned() else {
            return Ok(Self::default());
        };
        // Go writes an empty map as `null`.
        if let Some(fields) = stored.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        serde_json::from_value(stored)
    }

    /// The namespace's grants, the topic's, and those of the partitioned topic that it is part of.
    fn in_force(&self, topic: Option<&TopicName>) -> impl Iterator<Item = &Grants> {
        let parent = topic.and_then(TopicName::as_partition).map(|it| it.0);
        let names = topic.cloned().into_iter().chain(parent);
        let own = names.filter_map(|name| self.destination_auth.get(&name.to_string()));
        own.chain([&self.namespace_auth])
    }

    fn allows(&self, role: &str, topic: Option<&TopicName>, any_of: &[Action]) -> bool {
        let mut held = self.in_force(topic).filter_map(|it| it.get(role)).flatten();
        held.any(|action| any_of.contains(action))
    }

    fn admits(&self, role: &str, subscription: &SubscriptionName) -> bool {
        let roles = self.subscription_auth_roles.get(subscription.as_str());
        roles.is_none_or(|roles| roles.is_empty() || roles.contains(role))
    }
}

/// Moves the grants in a request for a new namespace into its policies.
pub fn take_grants(request: &mut Policies, policies: &mut Policies) -> Result<(), BrokerError> {
    let invalid = |why| BrokerError::Invalid(format!("{KEY} is not valid: {why}"));
    let auth = AuthPolicies::parse(request).map_err(|error| invalid(error.to_string()))?;
    if let Some(field) = auth.other.keys().next() {
        return Err(invalid(format!("there is no field {field:?}")));
    }
    if request.remove(KEY).is_some() {
        policies.insert(KEY.to_owned(), json!(auth));
    }
    Ok(())
}

fn found<T>(outcome: Result<T, BrokerError>) -> Result<Option<T>, BrokerError> {
    match outcome {
        Err(BrokerError::NotFound(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn lists_coordinators(topic: &TopicName) -> bool {
    let parent = topic.as_partition().map(|(parent, _)| parent);
    parent.as_ref().unwrap_or(topic).to_string() == COORDINATORS
}

impl Broker {
    /// To be called after any write that may have taken a right away, even one that reported a
    /// failure. Connections then check again what they hold.
    pub fn grants_changed(&self) {
        self.0.access.changed.notify_waiters();
    }

    /// Whether `authorize` lets this caller do everything.
    pub fn is_unrestricted(&self, caller: &Caller) -> bool {
        let config = self.config();
        let is_super = |role| config.security.super_user_roles.iter().any(|it| it == role);
        !config.security.authorization_enabled || caller.role().is_some_and(is_super)
    }

    pub async fn authorize(&self, caller: &Caller, access: Access<'_>) -> Result<(), BrokerError> {
        if self.is_unrestricted(caller) {
            return Ok(());
        }
        let Some(role) = caller.role() else {
            return Err(BrokerError::Unauthenticated(
                "the client has no role".into(),
            ));
        };
        if self.allows(role, access).await? {
            return Ok(());
        }
        let wish = match access {
            Access::Lookup(topic) => format!("look up {topic}"),
            Access::Produce(topic) => format!("produce to {topic}"),
            Access::Consume(topic, name) => format!("use subscription {name} of {topic}"),
            Access::Inspect(topic) => format!("consume from {topic}"),
            Access::ListTopics(namespace) => format!("list the topics of {namespace}"),
            Access::ManageTenant(tenant) => format!("manage tenant {tenant}"),
            Access::ManageBroker => "do what is reserved for super users".to_owned(),
        };
        let reason = format!("role {role:?} is not authorized to {wish}");
        Err(BrokerError::Forbidden(reason))
    }

    async fn allows(&self, role: &str, access: Access<'_>) -> Result<bool, BrokerError> {
        use Action::{Consume, Produce};
        let (namespace, topic, any_of): (_, _, &[Action]) = match access {
            Access::ManageBroker => return Ok(false),
            Access::ManageTenant(tenant) => return self.is_tenant_admin(role, tenant).await,
            Access::Lookup(topic) if lists_coordinators(topic) => return Ok(true),
            Access::Lookup(topic) => (topic.namespace(), Some(topic), &[Produce, Consume]),
            Access::Produce(topic) => (topic.namespace(), Some(topic), &[Produce]),
            Access::Consume(topic, _) | Access::Inspect(topic) => {
                (topic.namespace(), Some(topic), &[Consume])
            }
            Access::ListTopics(namespace) => (namespace, None, &[Produce, Consume]),
        };
        if self.is_tenant_admin(role, namespace.tenant()).await? {
            return Ok(true);
        }
        let Some(policies) = found(self.policies(namespace).await)? else {
            return Ok(false);
        };
        let auth = AuthPolicies::of(namespace, &policies)?;
        if let Access::Consume(_, subscription) = access {
            let mode = policies.get("subscription_auth_mode");
            let is_foreign = mode.is_some_and(|mode| mode == "Prefix")
                && !subscription.as_str().starts_with(role);
            if is_foreign || !auth.admits(role, subscription) {
                return Ok(false);
            }
        }
        Ok(auth.allows(role, topic, any_of))
    }

    async fn is_tenant_admin(&self, role: &str, tenant: &str) -> Result<bool, BrokerError> {
        let tenant = found(self.tenant(tenant).await)?;
        Ok(tenant.is_some_and(|it| it.admin_roles.iter().any(|admin| admin == role)))
    }

    /// With a topic, its own grants merged with those that it inherits.
    pub async fn grants(
        &self,
        namespace: &NamespaceName,
        topic: Option<&TopicName>,
    ) -> Result<Grants, BrokerError> {
        let auth = AuthPolicies::of(namespace, &self.policies(namespace).await?)?;
        let mut merged = Grants::new();
        for (role, actions) in auth.in_force(topic).flatten() {
            merged.entry(role.clone()).or_default().extend(actions);
        }
        Ok(merged)
    }

    /// Replaces what the role has on the topic, or without one on the namespace.
    pub async fn grant(
        &self,
        namespace: &NamespaceName,
        topic: Option<&TopicName>,
        role: &str,
        actions: BTreeSet<Action>,
    ) -> Result<(), BrokerError> {
        if role.is_empty() || role.len() > MAX_ROLE_BYTES {
            let reason = format!("a role has from 1 to {MAX_ROLE_BYTES} bytes");
            return Err(BrokerError::Invalid(reason));
        }
        if let Some(topic) = topic {
            self.kind(topic).await?;
        }
        let change = |auth: &mut AuthPolicies| {
            let grants = match topic {
                Some(topic) => auth.destination_auth.entry(topic.to_string()).or_default(),
                None => &mut auth.namespace_auth,
            };
            grants.insert(role.to_owned(), actions.clone());
            true
        };
        self.change_grants(namespace, change).await.map(drop)
    }

    pub async fn revoke(
        &self,
        namespace: &NamespaceName,
        topic: Option<&TopicName>,
        role: &str,
    ) -> Result<(), BrokerError> {
        let change = |auth: &mut AuthPolicies| {
            let grants = match topic {
                Some(topic) => auth.destination_auth.get_mut(&topic.to_string()),
                None => Some(&mut auth.namespace_auth),
            };
            let removed = grants.is_some_and(|grants| grants.remove(role).is_some());
            auth.destination_auth.retain(|_, grants| !grants.is_empty());
            removed
        };
        match (self.change_grants(namespace, change).await?, topic) {
            (false, Some(topic)) => Err(BrokerError::Invalid(format!(
                "the role has no permissions that are set on {topic} itself"
            ))),
            _ => Ok(()),
        }
    }

    /// A step of deleting a whole topic. It may be repeated.
    pub(super) async fn delete_grants(&self, topic: &TopicName) -> Result<(), BrokerError> {
        let is_part = |name: &str| {
            TopicName::parse(name).is_ok_and(|name| {
                name == *topic || name.as_partition().is_some_and(|it| it.0 == *topic)
            })
        };
        let change = |auth: &mut AuthPolicies| {
            let before = auth.destination_auth.len();
            auth.destination_auth.retain(|name, _| !is_part(name));
            auth.destination_auth.len() < before
        };
        found(self.change_grants(topic.namespace(), change).await).map(drop)
    }

    /// Writes only if `change` says that it changed something, and returns the same. The node has
    /// other writers, and each conflict means that one of them has got through.
    async fn change_grants(
        &self,
        namespace: &NamespaceName,
        change: impl Fn(&mut AuthPolicies) -> bool,
    ) -> Result<bool, BrokerError> {
        let (catalog, path) = (&self.0.catalog, namespace_path(namespace));
        let missing = || BrokerError::NotFound(format!("namespace {namespace} not found"));
        loop {
            let (mut policies, version) = catalog.read(&path).await?.ok_or_else(missing)?;
            let mut auth = AuthPolicies::of(namespace, &policies)?;
            if !change(&mut auth) {
                return Ok(false);
            }
            policies.insert(KEY.to_owned(), json!(auth));
            let written = catalog.write(&path, &policies, Expect::Version(version));
            match written.await {
                Err(MetadataError::Conflict(_)) => {}
                outcome => return Ok(outcome.map(|_| true)?),
            }
        }
    }
}
