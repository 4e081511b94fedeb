//! The properties that users attach to a topic. Those of a partitioned topic are in its record, and
//! each partition has its own.

use serde_json::json;

use super::{Properties, check_persistent};
use crate::{
    broker::{Broker, BrokerError, TopicKind, peers::topics::ChangeProperties, registry::missing},
    names::TopicName,
};

/// Of all keys and values together. They are written again with every rollover.
const MAX_PROPERTY_BYTES: usize = 64 << 10;
const MAX_PROPERTIES: usize = 1024;
/// The property by which Pulsar makes a topic the shadow of another.
const SHADOW_SOURCE: &str = "PULSAR.SHADOW_SOURCE";

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub enum PropertyChange {
    /// Adds these, or replaces those of the same keys.
    Merge(Properties),
    Remove(String),
}

impl PropertyChange {
    pub(in crate::broker) fn apply(self, mut to: Properties) -> Result<Properties, BrokerError> {
        match self {
            Self::Merge(more) => {
                to.extend(more);
                check_properties(&to)?;
            }
            Self::Remove(key) => drop(to.remove(&key)),
        }
        Ok(to)
    }
}

pub(in crate::broker) fn check_properties(properties: &Properties) -> Result<(), BrokerError> {
    if properties.contains_key(SHADOW_SOURCE) {
        return Err(BrokerError::Unsupported("shadow topics"));
    }
    let bytes: usize = properties.iter().map(|(k, v)| k.len() + v.len()).sum();
    if bytes > MAX_PROPERTY_BYTES || properties.len() > MAX_PROPERTIES {
        return Err(BrokerError::Invalid(format!(
            "a topic has at most {MAX_PROPERTIES} properties, of {MAX_PROPERTY_BYTES} bytes in all"
        )));
    }
    Ok(())
}

impl Broker {
    /// Loads nothing.
    pub async fn topic_properties(&self, name: &TopicName) -> Result<Properties, BrokerError> {
        match self.kind(name).await? {
            TopicKind::Partitioned(topic) => Ok(topic.properties),
            _ if !name.is_persistent() => self.non_persistent_properties(name).await,
            _ => {
                let log = self.logs().stored(name).await?;
                Ok(log.map(|it| it.user_properties()).unwrap_or_default())
            }
        }
    }

    pub async fn change_topic_properties(
        &self,
        name: TopicName,
        change: PropertyChange,
    ) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            let _hold = broker.own(&name).await?;
            match broker.find(&name).await?.ok_or_else(|| missing(&name))? {
                TopicKind::Partitioned(topic) => {
                    let changed = json!(change.apply(topic.properties)?);
                    broker.amend_partitioned(&name, "properties", changed).await
                }
                TopicKind::Plain if !name.is_persistent() => {
                    let changed = change.apply(broker.non_persistent_properties(&name).await?)?;
                    broker.write_non_persistent(&name, changed).await
                }
                _ => {
                    check_persistent(&name, "setting the properties of one partition")?;
                    broker
                        .ask_owner(
                            &name,
                            ChangeProperties {
                                log: name.clone(),
                                change,
                            },
                        )
                        .await
                }
            }
        })
        .await
    }
}
