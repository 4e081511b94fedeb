use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::{
    broker::PolicyOwner,
    policy::{Compatibility, Level, POLICIES, Policy},
};

const TTL: &str = "message_ttl_in_seconds";
const NAMESPACE: &str = "/admin/policies/public/default";
const RECORD: &str = "/geminga/topic-policies/public%2Fdefault/persistent:t";

fn policy(key: &str) -> &'static Policy {
    let found = POLICIES
        .iter()
        .find(|it| it.entry().unwrap_or(it.key) == key);
    found.unwrap()
}

impl Broker {
    pub(super) async fn set_shared(&self, key: &str, value: Value) {
        let value = policy(key).accept(&value, &self.config()).unwrap();
        let owner = PolicyOwner::Namespace(namespace("public/default"));
        self.set_policy(owner, policy(key), value).await.unwrap();
    }

    pub(super) async fn set_own(
        &self,
        topic: &str,
        key: &str,
        value: Value,
    ) -> Result<(), BrokerError> {
        let value = policy(key).accept(&value, &self.config()).unwrap();
        let owner = PolicyOwner::Topic(name(topic), Level::Topic, None);
        self.set_policy(owner, policy(key), value).await
    }

    async fn ttl(&self, topic: &str) -> Option<Duration> {
        self.topic_policy(&name(topic)).await.unwrap().message_ttl
    }
}

#[tokio::test]
async fn records_have_the_documented_form_and_keep_other_keys() {
    let store = Store::empty();
    let broker = store.start().await;
    broker.add_partitioned("t", 2).await.unwrap();
    store
        .set(NAMESPACE, r#"{"later":1,"backlog_quota_map":{"later":2}}"#)
        .await;
    broker
        .set_shared(
            "message_age",
            json!({ "limitTime": 5, "policy": "producer_exception" }),
        )
        .await;
    let quota =
        json!({ "limit": -1, "limitSize": -1, "limitTime": 5, "policy": "producer_exception" });
    let expected = json!({ "later": 1, "backlog_quota_map": { "later": 2, "message_age": quota } });
    assert_eq!(store.json(NAMESPACE).await, expected);

    broker.set_own("t", TTL, json!(7)).await.unwrap();
    assert_eq!(
        store.json(RECORD).await,
        json!({ "format": 1, "policies": { TTL: 7 } })
    );
    assert_eq!(
        broker.ttl("t-partition-1").await,
        Some(Duration::from_secs(7))
    );
    assert_eq!(broker.ttl("non-persistent://public/default/t").await, None);
    broker.set_own("t", TTL, Value::Null).await.unwrap();
    assert!(store.is_empty("/geminga/topic-policies").await);
}

#[tokio::test]
async fn the_older_schema_strategy_counts_where_the_newer_is_unset() {
    let broker = Store::empty().start().await;
    let in_force = async || {
        broker
            .topic_policy(&name("t"))
            .await
            .unwrap()
            .schema
            .compatibility
    };
    assert_eq!(in_force().await, Compatibility::Full);
    let older = "schema_auto_update_compatibility_strategy";
    broker.set_shared(older, json!("AutoUpdateDisabled")).await;
    assert_eq!(in_force().await, Compatibility::AlwaysIncompatible);
    broker
        .set_shared("schema_compatibility_strategy", json!("FORWARD"))
        .await;
    assert_eq!(in_force().await, Compatibility::Forward);
    broker
        .set_shared("schema_compatibility_strategy", json!("UNDEFINED"))
        .await;
    assert_eq!(in_force().await, Compatibility::AlwaysIncompatible);
}

#[tokio::test]
async fn a_namespace_policy_survives_another_writer_of_its_node() {
    let store = Store::empty();
    let broker = store.start().await;
    for round in 1..=50 {
        let other = async {
            loop {
                let node = store.get(NAMESPACE).await.unwrap().unwrap();
                let mut record: Value = serde_json::from_slice(&node.data).unwrap();
                record["other"] = round.into();
                let (data, expect) = (record.to_string().into(), Expect::Version(node.version));
                if store.put(NAMESPACE, data, expect).await.is_ok() {
                    break;
                }
            }
        };
        tokio::join!(broker.set_shared(TTL, round.into()), other);
        let record = store.json(NAMESPACE).await;
        assert_eq!([&record[TTL], &record["other"]], [round, round]);
    }
}

#[tokio::test]
async fn a_topic_that_loads_during_a_change_gets_the_new_value() {
    let broker = Store::empty().start().await;
    broker.create_topic(name("t")).await.unwrap();
    for round in 0..200 {
        let wanted = round % 2 == 0;
        let change = async {
            match round < 100 {
                true => {
                    broker
                        .set_shared("deduplicationEnabled", wanted.into())
                        .await
                }
                false => broker
                    .set_own("t", "deduplicationEnabled", wanted.into())
                    .await
                    .unwrap(),
            }
        };
        let load = async { broker.topic(&name("t"), false).await.unwrap() };
        let (topic, ()) = tokio::join!(load, change);
        assert_eq!(
            topic.stats().await.unwrap().deduplication,
            wanted,
            "round {round}"
        );
        broker.unload(&name("t"), false).await.unwrap();
    }
}

#[tokio::test]
async fn no_race_or_crash_leaves_a_deleted_topics_policy_to_its_successor() {
    let store = Store::empty();
    let broker = store.start().await;
    for _ in 0..100 {
        broker.create_topic(name("t")).await.unwrap();
        assert_eq!(broker.ttl("t").await, None);
        let delete = broker.delete_topic(name("t"), false, false);
        tokio::join!(delete, broker.set_own("t", TTL, json!(7)))
            .0
            .unwrap();
    }
    broker.create_topic(name("t")).await.unwrap();
    broker.set_own("t", TTL, json!(7)).await.unwrap();
    for crashed in store
        .crashes_during(broker.delete_topic(name("t"), false, false))
        .await
    {
        let broker = crashed.start().await;
        let survived = broker.create_topic(name("t")).await.is_err();
        assert_eq!(broker.ttl("t").await.is_some(), survived);
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_whose_policies_cannot_be_read_neither_loads_nor_loses_anything() {
    for (path, damage) in [
        (RECORD, "{"),
        (RECORD, r#"{"format":2,"policies":{}}"#),
        (
            RECORD,
            r#"{"format":1,"policies":{"retention_policies":7}}"#,
        ),
        (
            NAMESPACE,
            r#"{"retention_policies":{"retentionTimeInMinutes":"long"}}"#,
        ),
    ] {
        let store = Store::empty();
        let broker = sweeping::restarted_with(&store, &["t"], Config::default()).await;
        store.set(path, damage).await;
        let refusal = broker.topic(&name("t"), false).await.err().unwrap();
        assert!(matches!(refusal, BrokerError::Storage(_)), "{refusal}");
        pass(1000).await;
        assert_eq!(sweeping::ledgers(&broker).await, 1, "{damage}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_change_waits_for_a_slow_topic_and_holds_up_no_other() {
    let broker = Store::empty().start().await;
    let slow = broker.share(&name("slow")).await.unwrap();
    let changer = broker.clone();
    let change = tokio::spawn(async move { changer.set_shared(TTL, json!(7)).await });
    pass(1).await;
    let other = name("other");
    let load = tokio::time::timeout(Duration::from_secs(5), broker.topic(&other, true));
    load.await.unwrap().unwrap();
    assert!(!change.is_finished());
    drop(slow);
    change.await.unwrap();
}

#[tokio::test]
async fn a_rate_without_limits_defers_unless_it_is_one_subscriptions() {
    let config = Config::default().with(|it| it.policies.topic_dispatch_messages = 9);
    let broker = Store::empty().try_start(config, PORTS).await.unwrap();
    broker.create_topic(name("t")).await.unwrap();
    let rates = async || broker.topic_policy(&name("t")).await.unwrap().rates.clone();
    let rate = |messages: i32| json!({ "dispatchThrottlingRateInMsg": messages });
    for (shared, own, expected) in [(-1, -1, 9), (5, 0, 5), (5, 3, 3)] {
        broker.set_shared("topicDispatchRate", rate(shared)).await;
        broker
            .set_own("t", "topicDispatchRate", rate(own))
            .await
            .unwrap();
        assert_eq!(rates().await.dispatch.unwrap().messages, Some(expected));
    }
    let subscription = SubscriptionName::parse("s").unwrap();
    for (level, messages, expected) in [(Level::Global, 4, Some(4)), (Level::Topic, -1, None)] {
        let owner = PolicyOwner::Topic(name("t"), level, Some(subscription.clone()));
        let policy = policy("dispatchRateBySubscription");
        broker
            .set_policy(owner, policy, Some(rate(messages)))
            .await
            .unwrap();
        let own = rates().await.by_subscription[&subscription];
        assert_eq!(own.and_then(|it| it.messages), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_forced_deletion_is_all_or_nothing_whenever_the_broker_crashes() {
    let config = Config::default().with(|it| {
        it.policies.force_delete_namespace_allowed = true;
        it.policies.force_delete_tenant_allowed = true;
    });
    for whole_tenant in [false, true] {
        let store = Store::empty();
        let broker = store.try_start(config.clone(), PORTS).await.unwrap();
        let default = namespace("public/default");
        broker.add_partitioned("parts", 2).await.unwrap();
        for topic in ["parts", "t"] {
            broker.add_subscription(topic, "s").await.unwrap();
            broker.set_own(topic, TTL, json!(7)).await.unwrap();
        }
        broker
            .create_topic(name("non-persistent://public/default/n"))
            .await
            .unwrap();
        let migrate = broker.change_local_policies(default.clone(), Box::new(|_| Ok(())));
        migrate.await.unwrap();
        // So that the first write to come is the deletion's.
        pass(30).await;
        broker.unload_bundles(&default, None, None).await.unwrap();
        pass(30).await;
        let deletion = async {
            match whole_tenant {
                true => broker.force_delete_tenant("public".into()).await.unwrap(),
                false => broker
                    .force_delete_namespace(default.clone())
                    .await
                    .unwrap(),
            }
        };
        for crashed in store.crashes_during(deletion).await {
            let broker = crashed.start().await;
            if !whole_tenant {
                let late = broker.topic(&name("late"), true).await.err();
                assert!(matches!(late, Some(BrokerError::NotFound(_))));
            }
            pass(1).await;
            assert!(broker.policies(&default).await.is_err());
            assert_eq!(broker.tenant("public").await.is_err(), whole_tenant);
            for folder in [
                "/managed-ledgers",
                "/admin/partitioned-topics",
                "/admin/local-policies",
                "/geminga/topic-policies",
                "/geminga/topics",
                "/geminga/intents",
            ] {
                assert!(crashed.is_empty(folder).await, "{folder}");
            }
            assert_eq!(sweeping::ledgers(&broker).await, 0);
            broker.shutdown().await.unwrap();
        }
    }
}
