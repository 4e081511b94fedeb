//! Grants on namespaces, topics and subscriptions, kept in Pulsar's `auth_policies` in the
//! namespace's node. A topic is held while it gets a grant, so no grant outlives its topic.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::found;
use crate::{
    auth::MAX_ROLE_BYTES,
    broker::{
        Broker, BrokerError, Policies, TopicKind,
        catalog::{damaged, namespace_path},
        locks::Scope,
        registry::missing,
    },
    metadata::{Expect, MetadataError},
    names::{NamespaceName, SubscriptionName, TopicName},
};

const KEY: &str = "auth_policies";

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

/// What a role is to have on a topic, in place of what it had. `None` revokes.
pub struct TopicGrant {
    pub topic: TopicName,
    pub role: String,
    pub actions: Option<BTreeSet<Action>>,
}

/// The actions of each role.
pub type Grants = BTreeMap<String, BTreeSet<Action>>;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct AuthPolicies {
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
    pub fn of(namespace: &NamespaceName, policies: &Policies) -> Result<Self, BrokerError> {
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

    pub fn allows(
        &self,
        role: &str,
        topic: Option<&TopicName>,
        any_of: &[Action],
        wildcards: bool,
    ) -> bool {
        let fits = |pattern: &str| {
            (pattern.strip_suffix('*')).is_some_and(|start| role.starts_with(start))
                || (pattern.strip_prefix('*')).is_some_and(|end| role.ends_with(end))
        };
        let grants = self.in_force(topic).flatten();
        let own = grants.filter(|(holder, _)| *holder == role || (wildcards && fits(holder)));
        own.flat_map(|(_, actions)| actions)
            .any(|action| any_of.contains(action))
    }

    /// Returns whether there was something to revoke, or anything is granted. Revoking reaches the
    /// topic's partitions too.
    fn set(&mut self, grant: &TopicGrant) -> bool {
        let name = grant.topic.to_string();
        if let Some(actions) = &grant.actions {
            let grants = self.destination_auth.entry(name).or_default();
            grants.insert(grant.role.clone(), actions.clone());
            return true;
        }
        let mut revoked = false;
        for (other, grants) in self.destination_auth.range_mut(name.clone()..) {
            if !other.starts_with(name.as_str()) {
                break;
            }
            revoked |= is_part(other, &grant.topic) && grants.remove(&grant.role).is_some();
        }
        self.destination_auth.retain(|_, grants| !grants.is_empty());
        revoked
    }

    pub fn admits(&self, role: &str, subscription: &SubscriptionName) -> bool {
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

/// Whether `name` is the topic's, or that of one of its partitions.
fn is_part(name: &str, topic: &TopicName) -> bool {
    TopicName::parse(name)
        .is_ok_and(|name| name == *topic || name.as_partition().is_some_and(|it| it.0 == *topic))
}

fn check_role(role: &str) -> Result<(), BrokerError> {
    if role.is_empty() || role.len() > MAX_ROLE_BYTES {
        let reason = format!("a role has from 1 to {MAX_ROLE_BYTES} bytes");
        return Err(BrokerError::Invalid(reason));
    }
    Ok(())
}

impl Broker {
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

    /// The roles that each reserved subscription name is for.
    pub async fn subscription_grants(
        &self,
        namespace: &NamespaceName,
    ) -> Result<BTreeMap<String, BTreeSet<String>>, BrokerError> {
        let auth = AuthPolicies::of(namespace, &self.policies(namespace).await?)?;
        Ok(auth.subscription_auth_roles)
    }

    /// Replaces what the role has on the namespace. `None` revokes.
    pub async fn set_namespace_grant(
        &self,
        namespace: NamespaceName,
        role: String,
        actions: Option<BTreeSet<Action>>,
    ) -> Result<(), BrokerError> {
        check_role(&role)?;
        let change = move |auth: &mut AuthPolicies| match &actions {
            Some(actions) => {
                auth.namespace_auth
                    .insert(role.clone(), actions.clone())
                    .as_ref()
                    != Some(actions)
            }
            None => auth.namespace_auth.remove(&role).is_some(),
        };
        self.change_to_the_end(namespace, change).await.map(drop)
    }

    /// Reserves a subscription name for these roles, in place of those that had it.
    pub async fn grant_subscription(
        &self,
        namespace: NamespaceName,
        name: SubscriptionName,
        roles: BTreeSet<String>,
    ) -> Result<(), BrokerError> {
        roles.iter().try_for_each(|role| check_role(role))?;
        let change = move |auth: &mut AuthPolicies| {
            (auth.subscription_auth_roles).insert(name.to_string(), roles.clone());
            true
        };
        self.change_to_the_end(namespace, change).await.map(drop)
    }

    /// Without its last role, the name is no longer reserved.
    pub async fn revoke_subscription(
        &self,
        namespace: NamespaceName,
        name: SubscriptionName,
        role: String,
    ) -> Result<(), BrokerError> {
        let unknown = format!("subscription {name} has no permissions in {namespace}");
        let change = move |auth: &mut AuthPolicies| {
            let Some(roles) = auth.subscription_auth_roles.get_mut(name.as_str()) else {
                return false;
            };
            roles.remove(&role);
            if roles.is_empty() {
                auth.subscription_auth_roles.remove(name.as_str());
            }
            true
        };
        let known = self.change_to_the_end(namespace, change).await?;
        known.then_some(()).ok_or(BrokerError::NotFound(unknown))
    }

    /// Sets all or none. The topics are of one namespace, and exist.
    pub async fn set_topic_grants(
        &self,
        namespace: NamespaceName,
        grants: Vec<TopicGrant>,
    ) -> Result<(), BrokerError> {
        grants.iter().try_for_each(|it| check_role(&it.role))?;
        self.detach(|broker| async move {
            // Holding several topics would take their namespace's lock several times over.
            let (_topic, _namespace);
            match &grants[..] {
                [only] => _topic = broker.own(&only.topic).await?,
                _ => {
                    let scope = Scope::Namespace(namespace.clone());
                    _namespace = broker.0.locks.exclusive(scope).await;
                }
            }
            let mut unrecorded = BTreeSet::new();
            for TopicGrant { topic, actions, .. } in &grants {
                if broker.0.topics.lock().is_blocked(topic) {
                    let reason = format!("topic {topic} is being changed");
                    return Err(BrokerError::Unavailable(reason));
                }
                let kind = broker.find(topic).await?.ok_or_else(|| missing(topic))?;
                if actions.is_some() && kind == TopicKind::Plain && !topic.is_persistent() {
                    unrecorded.insert(topic);
                }
            }
            // Without a record it would end unseen, and leave its grants to the next of its name.
            for topic in unrecorded {
                match broker.store_non_persistent(topic).await {
                    Ok(()) | Err(BrokerError::Metadata(MetadataError::Conflict(_))) => {}
                    Err(error) => return Err(error),
                }
            }
            let change = |auth: &mut AuthPolicies| {
                let changed = grants.iter().filter(|grant| auth.set(grant));
                changed.count() > 0
            };
            broker.change_grants(&namespace, &change).await.map(drop)
        })
        .await
    }

    /// A step of deleting a whole topic. It may be repeated.
    pub(in crate::broker) async fn delete_grants(
        &self,
        topic: &TopicName,
    ) -> Result<(), BrokerError> {
        let change = |auth: &mut AuthPolicies| {
            let before = auth.destination_auth.len();
            auth.destination_auth
                .retain(|name, _| !is_part(name, topic));
            auth.destination_auth.len() < before
        };
        found(self.change_grants(topic.namespace(), &change).await).map(drop)
    }

    async fn change_to_the_end(
        &self,
        namespace: NamespaceName,
        change: impl Fn(&mut AuthPolicies) -> bool + Send + Sync + 'static,
    ) -> Result<bool, BrokerError> {
        self.detach(|broker| async move { broker.change_grants(&namespace, &change).await })
            .await
    }

    /// Writes only if `change` says that it changed something, and returns the same. The node has
    /// other writers, and each conflict means that one of them has got through.
    async fn change_grants(
        &self,
        namespace: &NamespaceName,
        change: &(dyn Fn(&mut AuthPolicies) -> bool + Sync),
    ) -> Result<bool, BrokerError> {
        let (catalog, path) = (&self.0.catalog, namespace_path(namespace));
        loop {
            let (mut policies, version) = self.read_namespace(namespace).await?;
            let mut auth = AuthPolicies::of(namespace, &policies)?;
            if !change(&mut auth) {
                return Ok(false);
            }
            policies.insert(KEY.to_owned(), json!(auth));
            let written = catalog.write(&path, &policies, Expect::Version(version));
            match written.await {
                Err(MetadataError::Conflict(_)) => {}
                outcome => {
                    self.grants_changed();
                    return Ok(outcome.map(|_| true)?);
                }
            }
        }
    }
}
