//! Every policy set, read, applied and removed at each level that it has.

use std::collections::BTreeSet;

use super::*;

/// The namespace, the topic's global set and its local one.
const LEVELS: usize = 3;

struct Case {
    /// On a namespace and on a topic. Empty where it has none.
    routes: [&'static str; 2],
    /// Where the namespace's whole record shows it.
    pointer: &'static str,
    setting: (&'static str, &'static str),
    /// What the setting gives, and two more.
    values: [Value; 3],
    /// What a namespace and a topic give while it is unset.
    unset: [Value; 2],
}

fn case(
    routes: &'static str,
    pointer: &'static str,
    setting: &'static str,
    values: [Value; 3],
) -> Case {
    let routes = routes.split_once('|').unwrap_or((routes, routes));
    Case {
        routes: routes.into(),
        pointer,
        setting: setting.split_once('=').unwrap_or_default(),
        values,
        unset: Default::default(),
    }
}

impl Case {
    fn unset(self, namespace: Value, topic: Value) -> Self {
        Self {
            unset: [namespace, topic],
            ..self
        }
    }

    /// The verb that sets it, and its path with an open query string.
    fn at(&self, level: usize) -> Option<(&'static str, String)> {
        let route = Some(self.routes[level.min(1)]).filter(|it| !it.is_empty())?;
        let (verb, route) = route.split_once(' ').unwrap_or(("POST", route));
        Some(match level {
            0 => (verb, format!("{NAMESPACE}/{route}?")),
            _ => (verb, format!("{TOPICS}/t/{route}?isGlobal={}&", level == 1)),
        })
    }

    /// Each level differs from the one above.
    fn value(&self, level: usize) -> &Value {
        &self.values[[1, 2, 1][level]]
    }
}

#[rustfmt::skip]
fn cases() -> Vec<Case> {
    let numbers = || [9, 0, 5].map(Value::from);
    let flags = |first: bool| [first, !first, first].map(Value::from);
    let inactive = |seconds, enabled| json!({
        "inactiveTopicDeleteMode": "delete_when_no_subscriptions",
        "maxInactiveDurationSeconds": seconds,
        "deleteWhileInactive": enabled,
    });
    let delayed = |active, tick, most| json!({ "active": active, "tickTime": tick, "maxDeliveryDelayInMillis": most });
    let publish = |bytes| json!({ "publishThrottlingRateInMsg": 0, "publishThrottlingRateInByte": bytes });
    let dispatch = |messages, relative, seconds| json!({
        "dispatchThrottlingRateInMsg": messages,
        "dispatchThrottlingRateInByte": 0,
        "relativeToPublishRate": relative,
        "ratePeriodInSecond": seconds,
    });
    let dispatches = || [dispatch(9, false, 1), dispatch(5, true, 2), dispatch(-1, false, 3)];
    let subscribe = |count| json!({ "subscribeThrottlingRatePerConsumer": count, "ratePeriodInSecond": 30 });
    let auto_subscription = |allowed| json!({ "allowAutoSubscriptionCreation": allowed });
    let auto_topic = json!({ "allowAutoTopicCreation": true, "topicType": "partitioned", "defaultNumPartitions": 3 });
    let null = || Value::Null;
    vec![
        case("retention", "/retention_policies", "defaultRetentionSizeInMB=9", [retention(0, 9), retention(-1, 5), retention(0, 0)]),
        case("messageTTL", "/message_ttl_in_seconds", "ttlDurationDefaultInSeconds=9", numbers()),
        case("subscriptionExpirationTime", "/subscription_expiration_time_minutes", "subscriptionExpirationTimeMinutes=9", numbers()),
        case("inactiveTopicPolicies", "/inactive_topic_policies", "brokerDeleteInactiveTopicsFrequencySeconds=900",
            [inactive(900, true), inactive(5, false), inactive(700, true)]),
        case("deduplication|deduplicationEnabled", "/deduplicationEnabled", "brokerDeduplicationEnabled=true", flags(true)),
        case("deduplicationSnapshotInterval", "/deduplicationSnapshotIntervalSeconds", "brokerDeduplicationSnapshotIntervalSeconds=9", numbers()),
        case("delayedDelivery", "/delayed_delivery_policies", "delayedDeliveryMaxDelayInMillis=9",
            [delayed(true, 1000, 9), delayed(false, 5, 0), delayed(true, 7, 3)]),
        case("PUT compactionThreshold|compactionThreshold", "/compaction_threshold", "brokerServiceCompactionThresholdInBytes=9",
            [9, 1_i64 << 40, 0].map(Value::from)),
        case("PUT schemaCompatibilityStrategy", "/schema_compatibility_strategy", "schemaCompatibilityStrategy=BACKWARD",
            ["BACKWARD", "ALWAYS_COMPATIBLE", "FULL_TRANSITIVE"].map(Value::from)).unset(json!("UNDEFINED"), null()),
        case("PUT schemaAutoUpdateCompatibilityStrategy|", "/schema_auto_update_compatibility_strategy", "", [null(), json!("Forward"), null()]),
        case("isAllowAutoUpdateSchema|", "/is_allow_auto_update_schema", "isAllowAutoUpdateSchemaEnabled=false", flags(false))
            .unset(json!(false), null()),
        case("schemaValidationEnforced", "/schema_validation_enforced", "", flags(false)).unset(json!(false), json!(false)),
        case("maxTopicsPerNamespace|", "/max_topics_per_namespace", "maxTopicsPerNamespace=9", [9, 5, 5].map(Value::from)).unset(json!(0), null()),
        case("maxProducersPerTopic|maxProducers", "/max_producers_per_topic", "maxProducersPerTopic=9", numbers()),
        case("maxConsumersPerTopic|maxConsumers", "/max_consumers_per_topic", "maxConsumersPerTopic=8", [8, 1, 0].map(Value::from)),
        case("maxSubscriptionsPerTopic", "/max_subscriptions_per_topic", "maxSubscriptionsPerTopic=7", [7, 2, 0].map(Value::from)),
        case("maxConsumersPerSubscription", "/max_consumers_per_subscription", "maxConsumersPerSubscription=6", [6, 3, 0].map(Value::from)),
        case("maxUnackedMessagesPerConsumer|maxUnackedMessagesOnConsumer", "/max_unacked_messages_per_consumer", "", [50_000, 4, 0].map(Value::from)),
        case("maxUnackedMessagesPerSubscription|maxUnackedMessagesOnSubscription", "/max_unacked_messages_per_subscription", "",
            [200_000, 5, 0].map(Value::from)),
        case("|maxMessageSize", "", "maxMessageSize=4096", [4096, 100, 4000].map(Value::from)),
        case("publishRate", "/publishMaxMessageRate/standalone", "maxPublishRatePerTopicInBytes=9", [9, 5, -1].map(publish)),
        case("dispatchRate", "/topicDispatchRate/standalone", "dispatchThrottlingRatePerTopicInMsg=9", dispatches()),
        case("subscriptionDispatchRate", "/subscriptionDispatchRate/standalone", "dispatchThrottlingRatePerSubscriptionInMsg=9", dispatches()),
        case("replicatorDispatchRate", "/replicatorDispatchRate/standalone", "dispatchThrottlingRatePerReplicatorInMsg=9", dispatches()),
        case("subscribeRate", "/clusterSubscribeRate/standalone", "subscribeThrottlingRatePerConsumer=9", [9, 5, -1].map(subscribe)),
        case("autoTopicCreation|", "/autoTopicCreationOverride", "",
            [json!({ "allowAutoTopicCreation": true, "topicType": "non-partitioned" }), auto_topic, null()]),
        case("autoSubscriptionCreation", "/autoSubscriptionCreationOverride", "allowAutoSubscriptionCreation=false",
            [false, true, false].map(auto_subscription)),
        case("subscriptionTypesEnabled", "/subscription_types_enabled", "subscriptionTypesEnabled=Failover",
            [json!(["Failover"]), json!(["Exclusive", "Key_Shared"]), json!(["Shared"])]).unset(json!([]), null()),
        case("encryptionRequired|", "/encryption_required", "", flags(false)).unset(json!(false), null()),
        case("subscriptionAuthMode|", "/subscription_auth_mode", "", ["None", "Prefix", ""].map(Value::from)).unset(json!("None"), null()),
        case("persistence", "/persistence", "", [persistence(1, 1, 1), persistence(3, 2, 2), persistence(0, 0, 0)]),
        case("dispatcherPauseOnAckStatePersistent", "/dispatcherPauseOnAckStatePersistentEnabled", "", [false, true, true].map(Value::from))
            .unset(json!(false), json!(false)),
        case("allowedClusters|", "/allowed_clusters", "", [json!([]), json!(["standalone"]), null()]).unset(json!([]), null()),
    ]
}

/// Those that `irregular` and `routes` walk.
const ELSEWHERE: [&str; 10] = [
    "backlogQuota",
    "{subscription}/dispatchRate",
    "resourcegroup",
    "replication",
    "offloadPolicies",
    "offloadThreshold",
    "offloadThresholdInSeconds",
    "offloadDeletionLagMs",
    "entryFilters",
    "allowedTopicPropertyKeysForMetrics",
];

#[test]
fn every_declared_route_has_a_case() {
    for (index, field) in ["namespace: ", "topic: "].into_iter().enumerate() {
        let lines = include_str!("../../src/policy/declared.rs").lines();
        let declared = lines.filter_map(|line| line.trim().strip_prefix(field)?.split('"').nth(1));
        let declared = BTreeSet::from_iter(declared.filter(|it| !ELSEWHERE.contains(it)));
        let walked = cases()
            .into_iter()
            .filter_map(|it| it.routes[index].split(' ').next_back());
        assert_eq!(declared, walked.filter(|it| !it.is_empty()).collect());
    }
}

/// So many of the levels are set.
fn check(broker: &Broker, set: usize) {
    let whole = read(broker, NAMESPACE);
    for case in cases() {
        let mut in_force = &case.values[0];
        for (level, (_, path)) in (0..LEVELS).filter_map(|it| Some((it, case.at(it)?))) {
            let mut own = &case.unset[level.min(1)];
            if level < set {
                (own, in_force) = (case.value(level), case.value(level));
            }
            assert_eq!(read(broker, &path), *own, "{path}");
            assert_eq!(
                read(broker, &format!("{path}applied=true")),
                *in_force,
                "{path}"
            );
            match whole.pointer(case.pointer).filter(|_| level == 0) {
                Some(shown) => assert_eq!(shown, own, "{path}"),
                None => assert!(level > 0 || set == 0, "{path}"),
            }
        }
    }
}

#[test]
fn the_nearest_level_counts_across_crashes() {
    let settings = cases()
        .into_iter()
        .map(|it| it.setting)
        .filter(|it| !it.0.is_empty());
    let mut broker = settings
        .fold(Setup::default(), |it, (key, value)| it.set(key, value))
        .start();
    script(&broker, "204 PUT @/t/partitions 2");
    check(&broker, 0);
    for level in 0..LEVELS {
        for case in cases() {
            if let Some((verb, path)) = case.at(level) {
                broker
                    .http(verb, &path, &case.value(level).to_string())
                    .expect(204);
            }
        }
        broker.crash_and_restart();
        check(&broker, level + 1);
    }
    // What a namespace shows is what creates its like.
    let (whole, copy) = (read(&broker, NAMESPACE), format!("{NAMESPACE}-copy"));
    broker.put(&copy, &whole.to_string()).expect(204);
    assert_eq!(read(&broker, &copy), whole);
    for level in (0..LEVELS).rev() {
        for (_, path) in cases().iter().filter_map(|it| it.at(level)) {
            broker.delete(&path).expect(204);
        }
        broker.crash_and_restart();
        check(&broker, level);
    }
}
