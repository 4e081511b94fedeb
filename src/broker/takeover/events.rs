//! Topic policies, which Pulsar keeps as events in each namespace's `__change_events`.

use std::collections::{BTreeMap, HashMap, hash_map};

use serde_json::{Value, json};

use super::{Takeover, avro};
use crate::{
    broker::{
        BrokerError, catalog::topic_policies_path, policies::TopicRecord, schema::stored_definition,
    },
    managed_ledger::{
        Entry, LogError,
        pulsar::{PulsarLog, Touch},
    },
    metadata::Expect,
    names::{SubscriptionName, TopicName},
    policy::{Layers, Level, POLICIES, Shape},
    protocol::{Content, PayloadError},
};

const GLOBAL: &str = "__G__";

/// A field of Pulsar's `TopicPolicies`, and the key of our policy that has the same JSON.
const ALIKE: [(&str, &str); 26] = [
    (
        "autoSubscriptionCreationOverride",
        "autoSubscriptionCreationOverride",
    ),
    ("compactionThreshold", "compaction_threshold"),
    ("deduplicationEnabled", "deduplicationEnabled"),
    (
        "deduplicationSnapshotIntervalSeconds",
        "deduplicationSnapshotIntervalSeconds",
    ),
    ("dispatchRate", "topicDispatchRate"),
    (
        "dispatcherPauseOnAckStatePersistentEnabled",
        "dispatcherPauseOnAckStatePersistentEnabled",
    ),
    ("entryFilters", "entryFilters"),
    ("inactiveTopicPolicies", "inactive_topic_policies"),
    ("maxConsumerPerTopic", "max_consumers_per_topic"),
    (
        "maxConsumersPerSubscription",
        "max_consumers_per_subscription",
    ),
    ("maxMessageSize", "maxMessageSize"),
    ("maxProducerPerTopic", "max_producers_per_topic"),
    ("maxSubscriptionsPerTopic", "max_subscriptions_per_topic"),
    (
        "maxUnackedMessagesOnConsumer",
        "max_unacked_messages_per_consumer",
    ),
    (
        "maxUnackedMessagesOnSubscription",
        "max_unacked_messages_per_subscription",
    ),
    ("messageTTLInSeconds", "message_ttl_in_seconds"),
    ("offloadPolicies", "offload_policies"),
    ("persistence", "persistence"),
    ("publishRate", "publishMaxMessageRate"),
    ("replicationClusters", "replication_clusters"),
    ("replicatorDispatchRate", "replicatorDispatchRate"),
    ("retentionPolicies", "retention_policies"),
    (
        "schemaCompatibilityStrategy",
        "schema_compatibility_strategy",
    ),
    ("schemaValidationEnforced", "schema_validation_enforced"),
    ("subscribeRate", "clusterSubscribeRate"),
    ("subscriptionDispatchRate", "subscriptionDispatchRate"),
];

/// By key: the version of the schema, and the value. A deletion leaves no entry.
type Latest = BTreeMap<String, (i64, Vec<u8>)>;

fn note(latest: &mut Latest, entry: &Entry) -> Result<(), PayloadError> {
    let content = Content::read(entry.body())?;
    let version = content
        .metadata
        .schema_version
        .as_deref()
        .and_then(|it| it.try_into().ok());
    let mut keep = |key: Option<&[u8]>, is_empty: bool, value: &[u8]| {
        let key = String::from_utf8_lossy(key.unwrap_or_default()).into_owned();
        match is_empty {
            true => latest.remove(&key),
            false => latest.insert(key, (version.map_or(0, i64::from_be_bytes), value.to_vec())),
        };
    };
    if content.summary.batch_size.is_some() {
        let batch = content.batch()?;
        batch
            .members()
            .filter(|it| !it.compacted_out)
            .for_each(|it| keep(it.key, it.is_empty, it.payload));
    } else if !content.summary.is_marker {
        keep(content.key(), content.is_empty(), &content.decompressed()?);
    }
    Ok(())
}

/// Takes what we know: each with our key, the name of an entry within it, and a subscription.
fn parts(policies: &mut Value) -> Vec<(&'static str, Option<String>, Option<String>, Value)> {
    let mut take = |field: &str| policies.get_mut(field).map(Value::take).unwrap_or_default();
    let entries = |map: Value| map.as_object().cloned().into_iter().flatten();
    let mut parts = Vec::from_iter(
        ALIKE
            .iter()
            .map(|(field, key)| (*key, None, None, take(field))),
    );
    parts.push((
        "subscription_types_enabled",
        None,
        None,
        take("subscriptionTypesEnabled"),
    ));
    parts.push(("shadowTopics", None, None, take("shadowTopics")));
    parts.extend(
        entries(take("backLogQuotaMap"))
            .map(|(kind, quota)| ("backlog_quota_map", Some(kind), None, quota)),
    );
    parts.extend(entries(take("subscriptionPolicies")).map(|(name, it)| {
        (
            "dispatchRateBySubscription",
            None,
            Some(name),
            it["dispatchRate"].clone(),
        )
    }));
    parts.push((
        "subscription_expiration_time_minutes",
        None,
        None,
        take("subscriptionExpirationTimeInMinutes"),
    ));
    if let Value::Bool(active) = take("delayedDeliveryEnabled") {
        let [tick, most] = [
            "delayedDeliveryTickTimeMillis",
            "delayedDeliveryMaxDelayInMillis",
        ]
        .map(|it| take(it).as_i64().unwrap_or(0));
        parts.push((
            "delayed_delivery_policies",
            None,
            None,
            json!({ "active": active, "tickTime": tick, "maxDeliveryDelayInMillis": most }),
        ));
    }
    parts.retain(|it| !it.3.is_null() && it.3 != json!([]));
    parts
}

impl Takeover<'_> {
    pub(super) async fn carry_topic_policies(&self, log: &PulsarLog) -> Result<(), BrokerError> {
        let (mut latest, name) = (Latest::new(), &log.topic);
        let damaged = |cause: PayloadError| LogError::damaged(name, cause);
        let horizon = log
            .scan_compacted(async |entry| note(&mut latest, &entry).map_err(damaged))
            .await?;
        let mut outcome = Ok(());
        log.scan(horizon, |entry| {
            outcome = outcome
                .clone()
                .and(note(&mut latest, &entry).map_err(damaged))
        })
        .await?;
        outcome?;
        let (mut schemas, mut topics) = (HashMap::new(), BTreeMap::<TopicName, Layers>::new());
        for (key, (version, bytes)) in latest {
            if let hash_map::Entry::Vacant(unknown) = schemas.entry(version) {
                let definition =
                    stored_definition(self.catalog.store(), self.logs.ledgers(), name, version)
                        .await?;
                unknown.insert(serde_json::from_slice::<Value>(&definition).unwrap_or_default());
            }
            let topic = TopicName::parse(key.strip_prefix(GLOBAL).unwrap_or(&key)).ok();
            let Some((mut event, topic)) = avro::read(&schemas[&version], &bytes).zip(topic) else {
                self.lose(format!(
                    "{name}: the policies under the key {key:.300?} cannot be read"
                ));
                continue;
            };
            let policies = event
                .pointer_mut("/topicPoliciesEvent/policies")
                .map(Value::take)
                .unwrap_or_default();
            if event["actionType"] != "DELETE" && !policies.is_null() {
                let level = if policies["isGlobal"] == true {
                    Level::Global
                } else {
                    Level::Topic
                };
                self.set_all(
                    topics.entry(topic.clone()).or_default(),
                    level,
                    &topic,
                    policies,
                );
            }
        }
        for (topic, layers) in topics {
            let Some(record) = TopicRecord::of(layers) else {
                continue;
            };
            self.report.lock().topic_policies += 1;
            let path = topic_policies_path(&topic);
            if self.touch == Touch::Anything && self.catalog.store().get(&path).await?.is_none() {
                self.catalog.write(&path, &record, Expect::Absent).await?;
            }
        }
        Ok(())
    }

    fn set_all(&self, layers: &mut Layers, level: Level, topic: &TopicName, mut policies: Value) {
        let parts = parts(&mut policies);
        let unset = [Value::Null, json!(false), json!(0), json!([]), json!({})];
        for (field, value) in policies.as_object().into_iter().flatten() {
            if field != "isGlobal" && !unset.contains(value) {
                self.lose(format!(
                    "{topic}: its policy {field:.100} is dropped: it is not supported"
                ));
            }
        }
        for (key, entry, subscription, value) in parts {
            let fits = |shape: Shape| {
                entry
                    .as_ref()
                    .is_none_or(|it| matches!(shape, Shape::Entry(name) if name == it))
            };
            let policy = POLICIES
                .iter()
                .find(|it| it.key == key && it.topic.is_some() && fits(it.shape));
            layers.subscription = subscription.and_then(|it| SubscriptionName::parse(&it).ok());
            match policy.map(|it| (it, it.accept(&value, self.config))) {
                Some((policy, Ok(value))) => layers.set(level, policy, value),
                Some((_, Err(error))) => {
                    self.lose(format!("{topic}: its policy {key} is dropped: {error}"))
                }
                None => self.lose(format!(
                    "{topic}: its policy {key} is dropped: it is not supported"
                )),
            }
        }
    }
}
