//! Names of tenants, namespaces, topics and subscriptions. A name is either refused here or works
//! everywhere.

use std::{fmt, sync::Arc};

use super::form_encode;

/// Longest tenant, cluster or namespace name, in bytes.
const MAX_ENTITY_BYTES: usize = 255;
/// Longest local topic name or subscription name, in bytes.
const MAX_LOCAL_BYTES: usize = 1024;
const PARTITION_INFIX: &str = "-partition-";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("invalid {kind} name {name:?}: {reason}")]
    Invalid {
        kind: &'static str,
        name: String,
        reason: &'static str,
    },
}

fn invalid(kind: &'static str, name: &str, reason: &'static str) -> NameError {
    let name = name.chars().take(200).collect();
    NameError::Invalid { kind, name, reason }
}

fn check_path_part(kind: &'static str, name: &str, max_bytes: usize) -> Result<(), NameError> {
    let reason = match name {
        _ if name.trim().is_empty() => "it is empty",
        "." | ".." => "it cannot be part of a path",
        _ if name.len() > max_bytes => "it is too long",
        _ if name.chars().any(char::is_control) => "it holds a control character",
        _ => return Ok(()),
    };
    Err(invalid(kind, name, reason))
}

/// Checks the name of a cluster, a tenant, or a namespace without its tenant.
pub fn check_entity_name(kind: &'static str, name: &str) -> Result<(), NameError> {
    check_path_part(kind, name, MAX_ENTITY_BYTES)?;
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_=:.".contains(c);
    if name.chars().all(allowed) {
        Ok(())
    } else {
        let reason = "only letters, digits and - _ = : . are allowed";
        Err(invalid(kind, name, reason))
    }
}

/// `tenant/namespace`, or the legacy form `tenant/cluster/namespace`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NamespaceName(Arc<str>);

impl NamespaceName {
    /// `namespace` is all that follows the tenant, so a legacy one is `cluster/namespace`.
    pub fn new(tenant: &str, namespace: &str) -> Result<Self, NameError> {
        check_entity_name("tenant", tenant)?;
        match namespace.split_once('/') {
            Some((cluster, local)) => {
                check_entity_name("cluster", cluster)?;
                check_entity_name("namespace", local)?;
            }
            None => check_entity_name("namespace", namespace)?,
        }
        Ok(Self(format!("{tenant}/{namespace}").into()))
    }

    pub fn parse(name: &str) -> Result<Self, NameError> {
        let (tenant, namespace) = name
            .split_once('/')
            .ok_or_else(|| invalid("namespace", name, "expected tenant/namespace"))?;
        Self::new(tenant, namespace)
    }

    pub fn tenant(&self) -> &str {
        self.0.split_once('/').map_or("", |(tenant, _)| tenant)
    }

    /// Only a legacy name has one.
    pub fn cluster(&self) -> Option<&str> {
        let (_, rest) = self.0.split_once('/')?;
        rest.split_once('/').map(|(cluster, _)| cluster)
    }
}

/// Whether a topic stores its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Domain {
    Persistent,
    NonPersistent,
}

impl Domain {
    pub const ALL: [Self; 2] = [Self::Persistent, Self::NonPersistent];

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Persistent => "persistent",
            Self::NonPersistent => "non-persistent",
        }
    }
}

/// A topic or one partition of it. Displays as `domain://namespace/local`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicName {
    domain: Domain,
    namespace: NamespaceName,
    local: Arc<str>,
}

impl TopicName {
    /// A persistent topic.
    pub fn new(namespace: NamespaceName, local: &str) -> Result<Self, NameError> {
        Self::in_domain(Domain::Persistent, namespace, local)
    }

    pub fn in_domain(
        domain: Domain,
        namespace: NamespaceName,
        local: &str,
    ) -> Result<Self, NameError> {
        check_path_part("topic", local, MAX_LOCAL_BYTES)?;
        if local.contains('/') {
            return Err(invalid("topic", local, "it holds a slash"));
        }
        Ok(Self {
            domain,
            namespace,
            local: local.into(),
        })
    }

    /// Takes a full name, `tenant/namespace/topic`, or a bare name in `public/default`. A legacy
    /// name must be full.
    pub fn parse(name: &str) -> Result<Self, NameError> {
        let (domain, path) = match name.split_once("://") {
            Some((scheme, path)) => {
                let reason = "its scheme is neither persistent:// nor non-persistent://";
                let unknown = || invalid("topic", name, reason);
                (Some(Domain::parse(scheme).ok_or_else(unknown)?), path)
            }
            None => (None, name),
        };
        let (namespace, local) = match path.splitn(4, '/').collect::<Vec<_>>()[..] {
            [local] if domain.is_none() => (NamespaceName::new("public", "default")?, local),
            [tenant, namespace, local] => (NamespaceName::new(tenant, namespace)?, local),
            [tenant, cluster, namespace, local] if domain.is_some() => {
                let namespace = format!("{cluster}/{namespace}");
                (NamespaceName::new(tenant, &namespace)?, local)
            }
            _ => return Err(invalid("topic", name, "expected tenant/namespace/topic")),
        };
        Self::in_domain(domain.unwrap_or(Domain::Persistent), namespace, local)
    }

    pub fn domain(&self) -> Domain {
        self.domain
    }

    pub fn namespace(&self) -> &NamespaceName {
        &self.namespace
    }

    pub fn is_persistent(&self) -> bool {
        self.domain == Domain::Persistent
    }

    /// Whether the broker keeps it for its own use. Lists leave such topics out.
    pub fn is_system(&self) -> bool {
        let prefixes = ["transaction_coordinator_assign", "__"];
        &*self.namespace.0 == "pulsar/system"
            && prefixes.iter().any(|it| self.local.starts_with(it))
    }

    /// Whether every cluster has its own, which is never replicated or migrated.
    pub fn stays_in_its_cluster(&self) -> bool {
        &*self.namespace.0 == "pulsar/system"
    }

    pub fn local(&self) -> &str {
        &self.local
    }

    /// `<namespace>/<domain>/<encoded local name>`: the tail of this topic's metadata paths.
    pub fn storage_name(&self) -> String {
        let (domain, local) = (self.domain.as_str(), form_encode(&self.local));
        format!("{}/{domain}/{local}", self.namespace)
    }

    /// Fails only if the suffix makes the name too long.
    pub fn partition(&self, index: u32) -> Result<Self, NameError> {
        let local = format!("{}{PARTITION_INFIX}{index}", self.local);
        Self::in_domain(self.domain, self.namespace.clone(), &local)
    }

    /// Its partitions, or itself if it has none.
    pub fn logs(&self, partitions: u32) -> Result<Vec<Self>, NameError> {
        match partitions {
            0 => Ok(vec![self.clone()]),
            _ => (0..partitions).map(|it| self.partition(it)).collect(),
        }
    }

    /// The partitioned topic and the index, if this is spelled like one of its partitions.
    pub fn as_partition(&self) -> Option<(Self, u32)> {
        let (parent, digits) = self.local.rsplit_once(PARTITION_INFIX)?;
        let index = u32::try_from(digits.parse::<i32>().ok()?).ok()?;
        let parent = Self::in_domain(self.domain, self.namespace.clone(), parent).ok()?;
        (index.to_string() == digits).then_some((parent, index))
    }
}

/// Begins the names of replicators' cursors and producers.
pub const REPLICATOR_PREFIX: &str = "pulsar.repl.";

/// Any printable text. Slashes are allowed, since Pulsar Functions name subscriptions with them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SubscriptionName(Arc<str>);

impl SubscriptionName {
    pub fn parse(name: &str) -> Result<Self, NameError> {
        check_path_part("subscription", name, MAX_LOCAL_BYTES)?;
        Ok(Self(name.into()))
    }

    /// The name of the cursor from which a topic is replicated to the cluster.
    pub fn of_replicator(cluster: &str) -> Self {
        Self(format!("{REPLICATOR_PREFIX}{cluster}").into())
    }

    /// The cluster that it replicates to, if it is no subscription of a client's.
    pub fn remote_cluster(&self) -> Option<&str> {
        self.0.strip_prefix(REPLICATOR_PREFIX)
    }

    pub fn is_replicator(&self) -> bool {
        self.remote_cluster().is_some()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for NamespaceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let domain = self.domain.as_str();
        write!(f, "{domain}://{}/{}", self.namespace, self.local)
    }
}

impl fmt::Display for SubscriptionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_are_completed() {
        for (given, full) in [
            ("t", "persistent://public/default/t"),
            ("a/b/t: +%", "persistent://a/b/t: +%"),
            ("persistent://a/b/t", "persistent://a/b/t"),
        ] {
            assert_eq!(TopicName::parse(given).unwrap().to_string(), full);
        }
    }

    #[test]
    fn every_form_has_its_own_storage_name_and_partitions() {
        for (full, stored) in [
            ("persistent://a/b/t u", "a/b/persistent/t+u"),
            ("non-persistent://a/b/t u", "a/b/non-persistent/t+u"),
            ("persistent://a/c/b/t u", "a/c/b/persistent/t+u"),
        ] {
            let name = TopicName::parse(full).unwrap();
            assert_eq!(name.storage_name(), stored);
            let partition = name.partition(3).unwrap();
            assert_eq!(partition.to_string(), format!("{full}-partition-3"));
            assert_eq!(partition.as_partition(), Some((name, 3)));
        }
    }

    #[test]
    fn names_that_could_not_work_everywhere_are_refused() {
        let long = "x".repeat(MAX_LOCAL_BYTES + 1);
        for name in [
            "",
            "..",
            "a/t",
            "a/../t",
            "a b/c/t",
            "t\n",
            "persistent://t",
            "topic://a/b/t",
            "a/b/c/t",
            "persistent://a/b/c/d/t",
            "persistent://a/../c/t",
            &long,
        ] {
            let refusal = TopicName::parse(name);
            assert!(matches!(refusal, Err(NameError::Invalid { .. })), "{name}");
        }
    }

    #[test]
    fn only_a_canonical_suffix_makes_a_partition() {
        let index = |name| TopicName::parse(name).unwrap().as_partition().map(|p| p.1);
        assert_eq!(index("t-partition-12"), Some(12));
        for name in ["t", "t-partition-01", "t-partition--1", "t-partition-1-DLQ"] {
            assert_eq!(index(name), None, "{name}");
        }
    }
}
