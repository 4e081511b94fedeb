//! What a caller may do. Super users may do anything, and a tenant's admins anything within it.
//! Everyone else needs a grant. Through a proxy, both roles need the permission.
//!
//! Every check reads the stored records, so a change counts from the next request.

mod grants;

use std::collections::HashMap;

use tokio::sync::watch;

use self::grants::AuthPolicies;
pub use self::grants::{Action, Grants, TopicGrant, take_grants};
use super::{Broker, BrokerError};
use crate::{
    auth::Caller,
    names::{NamespaceName, SubscriptionName, TopicName},
};

#[derive(Default)]
pub(super) struct AccessState {
    changed: watch::Sender<()>,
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
    /// Clearing backlogs and unsubscribing across the namespace.
    ConsumeNamespace(&'a NamespaceName),
    ManageFunctions(&'a NamespaceName),
    /// Anything within the tenant of this name.
    ManageTenant(&'a str),
    ManageBroker,
}

fn found<T>(outcome: Result<T, BrokerError>) -> Result<Option<T>, BrokerError> {
    match outcome {
        Err(BrokerError::NotFound(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Clients find the transaction coordinators by looking up its partitions.
fn lists_coordinators(topic: &TopicName) -> bool {
    let parent = topic.as_partition().map(|(parent, _)| parent);
    parent.as_ref().unwrap_or(topic).to_string() == super::txn::ASSIGNMENT_TOPIC
}

impl Broker {
    /// To be called after any write that may have taken a right away, even one that reported a
    /// failure. Connections then check again what they hold.
    pub fn grants_changed(&self) {
        self.0.access.changed.send_replace(());
    }

    /// `None` if nothing can be revoked, because authorization is off.
    pub fn watch_grants(&self) -> Option<watch::Receiver<()>> {
        let enforced = self.config().security.authorization_enabled;
        enforced.then(|| self.0.access.changed.subscribe())
    }

    /// Whether `authorize` lets this caller do everything.
    pub fn is_unrestricted(&self, caller: &Caller) -> bool {
        !self.config().security.authorization_enabled
            || (caller.role().is_some() && caller.roles().all(|role| self.is_super_user(role)))
    }

    fn is_super_user(&self, role: &str) -> bool {
        let config = self.config();
        config.security.super_user_roles.iter().any(|it| it == role)
    }

    pub async fn authorize(&self, caller: &Caller, access: Access<'_>) -> Result<(), BrokerError> {
        Authorizer::new(self, caller).check(access).await
    }
}

/// Makes several checks for one caller, and reads each record once.
pub struct Authorizer<'a> {
    broker: &'a Broker,
    caller: &'a Caller,
    /// The admins of each tenant. Here and below, `None` stands for one that does not exist.
    tenants: HashMap<String, Option<Vec<String>>>,
    namespaces: HashMap<NamespaceName, Option<Rules>>,
}

struct Rules {
    auth: AuthPolicies,
    /// A subscription's name must begin with the role.
    by_prefix: bool,
}

impl<'a> Authorizer<'a> {
    pub fn new(broker: &'a Broker, caller: &'a Caller) -> Self {
        Self {
            broker,
            caller,
            tenants: HashMap::new(),
            namespaces: HashMap::new(),
        }
    }

    pub async fn check(&mut self, access: Access<'_>) -> Result<(), BrokerError> {
        let (broker, caller) = (self.broker, self.caller);
        if broker.is_unrestricted(caller) {
            return Ok(());
        }
        if caller.role().is_none() {
            let reason = "the client has no role".into();
            return Err(BrokerError::Unauthenticated(reason));
        }
        for role in caller.roles() {
            if !broker.is_super_user(role) && !self.allows(role, access).await? {
                return Err(BrokerError::Forbidden(self.reason(role, access)));
            }
        }
        Ok(())
    }

    fn reason(&self, role: &str, access: Access<'_>) -> String {
        let config = self.broker.config();
        let is_anonymous = config.security.anonymous_user_role.as_deref() == Some(role);
        let wish = match access {
            Access::Lookup(topic) => format!("look up {topic}"),
            Access::Produce(topic) => format!("produce to {topic}"),
            Access::Consume(topic, name) => format!("use subscription {name} of {topic}"),
            Access::Inspect(topic) => format!("consume from {topic}"),
            Access::ListTopics(namespace) => format!("list the topics of {namespace}"),
            Access::ConsumeNamespace(namespace) => format!("consume from all of {namespace}"),
            Access::ManageFunctions(namespace) => format!("manage the functions of {namespace}"),
            // The tests of Go's admin client match on these words, and bring no credentials.
            // Other roles do not learn which tenants there are.
            Access::ManageTenant(tenant)
                if is_anonymous && self.tenants.get(tenant) == Some(&None) =>
            {
                return "Tenant does not exist".into();
            }
            Access::ManageTenant(tenant) => format!("manage tenant {tenant}"),
            Access::ManageBroker => "do what is reserved for super users".to_owned(),
        };
        format!("role {role:?} is not authorized to {wish}")
    }

    async fn allows(&mut self, role: &str, access: Access<'_>) -> Result<bool, BrokerError> {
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
            Access::ConsumeNamespace(namespace) => (namespace, None, &[Consume]),
            Access::ManageFunctions(namespace) => (namespace, None, &[Action::Functions]),
        };
        let uses = (any_of.contains(&Consume), any_of.contains(&Produce));
        let is_own = (topic.is_some() || matches!(access, Access::ListTopics(_)))
            && self
                .broker
                .is_within_reach(role, (namespace, topic), uses)
                .await?;
        if is_own || self.is_tenant_admin(role, namespace.tenant()).await? {
            return Ok(true);
        }
        let config = self.broker.config();
        let wildcards = config.security.authorization_allow_wildcards_matching;
        let Some(Rules { auth, by_prefix }) = self.rules(namespace).await? else {
            return Ok(false);
        };
        if let Access::Consume(_, subscription) = access {
            let is_foreign = *by_prefix && !subscription.as_str().starts_with(role);
            if is_foreign || !auth.admits(role, subscription) {
                return Ok(false);
            }
        }
        Ok(auth.allows(role, topic, any_of, wildcards))
    }

    async fn is_tenant_admin(&mut self, role: &str, tenant: &str) -> Result<bool, BrokerError> {
        if !self.tenants.contains_key(tenant) {
            let admins = found(self.broker.tenant(tenant).await)?.map(|it| it.admin_roles);
            self.tenants.insert(tenant.to_owned(), admins);
        }
        Ok(self.tenants[tenant].iter().flatten().any(|it| it == role))
    }

    async fn rules(&mut self, namespace: &NamespaceName) -> Result<Option<&Rules>, BrokerError> {
        if !self.namespaces.contains_key(namespace) {
            let rules = match found(self.broker.policies(namespace).await)? {
                Some(policies) => Some(Rules {
                    auth: AuthPolicies::of(namespace, &policies)?,
                    by_prefix: (policies.get("subscription_auth_mode"))
                        .is_some_and(|mode| mode == "Prefix"),
                }),
                None => None,
            };
            self.namespaces.insert(namespace.clone(), rules);
        }
        Ok(self.namespaces[namespace].as_ref())
    }
}
