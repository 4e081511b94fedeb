//! The registry's records in the metadata store: Pulsar's paths and JSON, and our own under
//! `/geminga`. Keys that we do not know survive a rewrite. See `docs/formats/catalog.md`.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::BrokerError;
use crate::{
    metadata::{Expect, MetadataError, MetadataStore, Node, Version},
    names::{Domain, NamespaceName, TopicName, form_encode},
};

pub const CLUSTERS: &str = "/admin/clusters";
pub const TENANTS: &str = "/admin/policies";
pub const LOCAL_POLICIES: &str = "/admin/local-policies";
pub const PARTITIONED: &str = "/admin/partitioned-topics";
pub const GROUPS: &str = "/admin/resourcegroups";
pub const ERRANDS: &str = "/geminga/errands";
pub const INTENTS: &str = "/geminga/intents";
pub const SETUP: &str = "/geminga/setup";
pub const TOPIC_POLICIES: &str = "/geminga/topic-policies";
const RUNS: &str = "/counters/producer-name";

/// The version of the records under `/geminga`.
pub const FORMAT: u32 = 1;

pub fn cluster_path(name: &str) -> String {
    format!("{CLUSTERS}/{name}")
}

pub fn tenant_path(name: &str) -> String {
    format!("{TENANTS}/{name}")
}

pub fn namespace_path(name: &NamespaceName) -> String {
    format!("{TENANTS}/{name}")
}

pub fn local_policies_path(name: &NamespaceName) -> String {
    format!("{LOCAL_POLICIES}/{name}")
}

pub fn partitioned_folder(namespace: &NamespaceName, domain: Domain) -> String {
    format!("{PARTITIONED}/{namespace}/{}", domain.as_str())
}

pub fn partitioned_path(topic: &TopicName) -> String {
    format!("{PARTITIONED}/{}", topic.storage_name())
}

fn child_for(topic: &TopicName) -> String {
    let name = topic.to_string();
    form_encode(name.strip_prefix("persistent://").unwrap_or(&name))
}

pub fn intent_path(topic: &TopicName) -> String {
    format!("{INTENTS}/{}", child_for(topic))
}

pub fn errand_path(topic: &TopicName) -> String {
    format!("{ERRANDS}/{}", child_for(topic))
}

pub fn topic_policies_path(topic: &TopicName) -> String {
    let namespace = form_encode(&topic.namespace().to_string());
    let (domain, local) = (topic.domain().as_str(), form_encode(topic.local()));
    format!("{TOPIC_POLICIES}/{namespace}/{domain}:{local}")
}

/// Pulsar's `ClusterData`, as it was given.
pub type Cluster = Map<String, Value>;

/// Pulsar's `Policies` of a namespace.
pub type Policies = Map<String, Value>;

/// Pulsar's `TenantInfo`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tenant {
    #[serde(deserialize_with = "null_as_default")]
    pub admin_roles: Vec<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub allowed_clusters: Vec<String>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// Pulsar's `PartitionedTopicMetadata`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partitioned {
    pub partitions: u32,
    #[serde(default, deserialize_with = "null_as_default")]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, String>,
}

/// Go writes an empty list or map as `null`.
fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

pub fn damaged(path: &str, cause: impl std::fmt::Display) -> BrokerError {
    BrokerError::Storage(format!("metadata node {path} is damaged: {cause}"))
}

fn decode<T: DeserializeOwned>(
    path: &str,
    node: Option<Node>,
) -> Result<Option<(T, Version)>, BrokerError> {
    let Some(node) = node else {
        return Ok(None);
    };
    let record = serde_json::from_slice(&node.data).map_err(|error| damaged(path, error))?;
    Ok(Some((record, node.version)))
}

fn decode_own<T: DeserializeOwned>(
    path: &str,
    node: Option<Node>,
) -> Result<Option<(T, Version)>, BrokerError> {
    let Some((record, version)) = decode::<Value>(path, node)? else {
        return Ok(None);
    };
    if record["format"] != FORMAT {
        return Err(BrokerError::Storage(format!(
            "metadata node {path} has format {}, and this release reads format {FORMAT}",
            record["format"]
        )));
    }
    let record = serde_json::from_value(record).map_err(|error| damaged(path, error))?;
    Ok(Some((record, version)))
}

/// Typed access to JSON nodes.
pub struct Catalog(Arc<dyn MetadataStore>);

impl Catalog {
    pub fn new(store: Arc<dyn MetadataStore>) -> Self {
        Self(store)
    }

    /// For nodes that are not JSON.
    pub fn store(&self) -> &dyn MetadataStore {
        &*self.0
    }

    pub async fn next_run(&self) -> Result<u64, MetadataError> {
        self.0.next_number(RUNS).await
    }

    pub async fn exists(&self, path: &str) -> Result<bool, MetadataError> {
        Ok(self.0.get(path).await?.is_some())
    }

    pub async fn children(&self, path: &str) -> Result<Vec<String>, MetadataError> {
        self.0.children(path).await
    }

    pub async fn read<T: DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<Option<(T, Version)>, BrokerError> {
        decode(path, self.0.get(path).await?)
    }

    /// See `MetadataStore::get_cached`.
    pub async fn read_cached<T: DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<Option<(T, Version)>, BrokerError> {
        decode(path, self.0.get_cached(path).await?)
    }

    /// Reads one of our own records, refusing a format that is not this release's.
    pub async fn read_own<T: DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<Option<(T, Version)>, BrokerError> {
        decode_own(path, self.0.get(path).await?)
    }

    pub async fn read_own_cached<T: DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<Option<(T, Version)>, BrokerError> {
        decode_own(path, self.0.get_cached(path).await?)
    }

    pub async fn write(
        &self,
        path: &str,
        record: &impl Serialize,
        expect: Expect,
    ) -> Result<Version, MetadataError> {
        let data = serde_json::to_vec(record).expect("records have string keys");
        self.0.put(path, data.into(), expect).await
    }

    /// False if the node exists already.
    pub async fn create(&self, path: &str, record: &impl Serialize) -> Result<bool, MetadataError> {
        match self.write(path, record, Expect::Absent).await {
            Ok(_) => Ok(true),
            Err(MetadataError::Conflict(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Succeeds if the node is gone already.
    pub async fn remove(&self, path: &str) -> Result<(), MetadataError> {
        match self.0.delete(path, Expect::Any).await {
            Err(MetadataError::NotFound(_)) => Ok(()),
            outcome => outcome,
        }
    }
}
