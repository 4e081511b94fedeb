//! Who serves which bundle, and how that changes.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    rig::{Cluster, SESSION_TIMEOUT_MS},
    support::{Producer, Subscribe, numbers, proto::ServerError, wait_until},
};

const NAMESPACE: &str = "/admin/v2/namespaces/public/default";

fn counts(cluster: &Cluster, namespace: &str) -> Vec<usize> {
    Vec::from_iter((0..cluster.nodes.len()).map(|it| cluster.bundles_of(it, namespace).len()))
}

fn add_namespace_of_one_bundle(cluster: &Cluster) {
    cluster
        .ask(
            "PUT",
            "/admin/v2/namespaces/public/one",
            r#"{"bundles":{"numBundles":1}}"#,
        )
        .expect(204);
}

fn use_topics(cluster: &Cluster, namespace: &str, count: usize) -> Vec<String> {
    let topics = Vec::from_iter((0..count).map(|it| format!("persistent://{namespace}/t{it}")));
    topics
        .iter()
        .for_each(|it| drop(cluster.owner(it).producer(it)));
    topics
}

#[test]
fn bundles_are_spread_and_other_brokers_send_callers_on() {
    let cluster = Cluster::new()
        .set("defaultNumberOfNamespaceBundles", 6)
        .start(3);
    cluster
        .ask("PUT", "/admin/v2/namespaces/public/six", "")
        .expect(204);
    use_topics(&cluster, "public/six", 40);
    assert_eq!(counts(&cluster, "public/six"), [2, 2, 2]);
    let leaders = cluster
        .nodes
        .iter()
        .map(|it| it.get("/admin/v2/brokers/leaderBroker").body);
    assert_eq!(BTreeSet::from_iter(leaders).len(), 1);

    let owner = cluster.owner_index("t");
    cluster.nodes[owner].producer("t").send("x");
    let (other, path) = (
        &cluster.nodes[(owner + 1) % 3],
        "/admin/v2/persistent/public/default/t/stats?getPreciseBacklog=true",
    );
    let location = &other.get(path).expect(307).headers["location"];
    assert_eq!(
        location,
        &format!("http://{}{path}", cluster.broker_id(owner))
    );
    let refusal = other.try_producer(Producer::command("t")).err().unwrap();
    assert_eq!(refusal.code, ServerError::ServiceNotReady);
}

#[test]
fn a_topic_moves_with_its_messages_and_acknowledgements() {
    let mut cluster = Cluster::new().start(3);
    cluster.move_topic("t", 0);
    let mut consumer = cluster.nodes[0].consumer(Subscribe::shared("t", "s"));
    let ids = cluster.nodes[0].producer("t").send_many(10);
    consumer.flow(10);
    consumer.receive_many(10);
    consumer.ack([ids[0], ids[3], ids[4], ids[8]]);
    let assert_rest = |cluster: &Cluster| {
        let mut consumer = cluster.owner("t").consumer(Subscribe::shared("t", "s"));
        consumer.flow(100);
        assert_eq!(numbers(&consumer.receive_exactly(6)), [1, 2, 5, 6, 7, 9]);
    };
    cluster.move_topic("t", 1);
    assert_rest(&cluster);
    cluster
        .ask("PUT", &format!("{NAMESPACE}/unload"), "")
        .expect(204);
    assert_ne!(cluster.owner_index("t"), 1);
    assert_rest(&cluster);

    cluster.move_topic("t", 2);
    assert_rest(&cluster);
    cluster.nodes[2].stop();
    cluster.nodes[2].logged("no longer serves public/default");
    assert_rest(&cluster);
    cluster.nodes[2].start_again();

    cluster.move_topic("t", 0);
    assert_rest(&cluster);
    cluster.nodes[0].kill();
    assert_rest(&cluster);
}

#[test]
fn a_restarted_broker_does_not_wait_out_its_own_session() {
    let mut cluster = Cluster::new()
        .set("metadataStoreSessionTimeoutMillis", 60_000)
        .start(2);
    cluster.move_topic("t", 0);
    cluster.nodes[0].producer("t").send_many(3);
    cluster.nodes[0].crash_and_restart();
    let waited = Instant::now();
    assert_eq!(cluster.owner("t").read_all("t").len(), 3);
    assert!(
        waited.elapsed() < Duration::from_secs(55),
        "the session ran out"
    );
}

#[test]
fn a_frozen_owner_is_fenced_and_then_gives_its_bundles_up() {
    let cluster = Cluster::new()
        .start_as(&["broker", "--no-bookie"], 2)
        .start_as(&["bookie"], 3);
    cluster.move_topic("t", 1);
    cluster.nodes[1].create_subscription("t", "keeps");
    let mut stale = cluster.nodes[1].producer("t");
    stale.send_many(5);
    cluster.nodes[1].signal(Signal::STOP);
    wait_until(&format!("{SESSION_TIMEOUT_MS} ms"), || {
        cluster.owner_index("t") == 0
    });
    let mut fresh = cluster.nodes[0].producer("t");
    fresh.next = 5;
    fresh.send_many(5);
    stale.try_post("lost").unwrap();
    cluster.nodes[1].signal(Signal::CONT);
    cluster.nodes[1].logged("no longer serves");
    stale.connection.ping();
    assert!(
        !stale
            .connection
            .has(crate::support::proto::base_command::Type::SendReceipt)
    );
    assert_eq!(
        numbers(&cluster.nodes[0].read_all("t")),
        Vec::from_iter(0..10)
    );
    wait_until("its return", || {
        cluster
            .ask("GET", "/admin/v2/brokers", "")
            .body
            .contains(&cluster.broker_id(1))
    });
    cluster.move_topic("t", 1);
    assert_eq!(cluster.nodes[1].read_all("t").len(), 10);
}

#[test]
fn a_split_detaches_no_client_and_the_parts_then_move_apart() {
    let cluster = Cluster::new().start(2);
    add_namespace_of_one_bundle(&cluster);
    let topics = use_topics(&cluster, "public/one", 8);
    let owner = cluster.owner_index(&topics[0]);
    let mut producer = cluster.nodes[owner].producer(&topics[0]);
    let split = "/admin/v2/namespaces/public/one/0x00000000_0xffffffff/split?splitAlgorithmName=topic_count_equally_divide";
    cluster.nodes[1 - owner].put(split, "").expect(204);
    producer.send("x");
    assert_eq!(cluster.bundles_of(owner, "public/one").len(), 2);
    cluster.move_topic(&topics[0], 1 - owner);
    assert_eq!(
        topics
            .iter()
            .filter(|it| cluster.owner_index(it) == owner)
            .count(),
        4
    );
}

#[test]
fn the_leader_splits_a_bundle_with_too_many_topics() {
    let cluster = Cluster::new()
        .set("loadBalancerReportUpdateMinIntervalMillis", 100)
        .set("loadBalancerNamespaceBundleMaxTopics", 5)
        .set("loadBalancerNamespaceMaximumBundles", 2)
        .start(2);
    add_namespace_of_one_bundle(&cluster);
    for number in 0..6 {
        cluster
            .ask(
                "PUT",
                &format!("/admin/v2/persistent/public/one/t{number}/subscription/s"),
                "",
            )
            .expect(204);
    }
    wait_until("a part on each", || {
        counts(&cluster, "public/one") == [1, 1]
    });
}

#[test]
fn traffic_is_shed_to_a_new_broker() {
    let mut cluster = Cluster::new()
        .set("loadBalancerReportUpdateMinIntervalMillis", 100)
        .set("loadBalancerSheddingIntervalMinutes", 0.002)
        .set("loadBalancerSheddingGracePeriodMinutes", 0)
        .set("loadBalancerOverrideBrokerNicSpeedGbps", 0.00001)
        .start(2);
    let topics = Vec::from_iter((0..16).map(|it| format!("t{it}")));
    for topic in &topics {
        let path = format!("/admin/v2/persistent/public/default/{topic}");
        cluster.ask("PUT", &path, "").expect(204);
        cluster.move_topic(topic, 0);
    }
    let new = cluster.add(&["broker"]);
    wait_until("bundles on both others", || {
        for topic in &topics {
            let body = json!({ "messages": [{ "payload": "x".repeat(10_000) }] }).to_string();
            cluster.ask(
                "POST",
                &format!("/topics/persistent/public/default/{topic}"),
                &body,
            );
        }
        [1, new]
            .iter()
            .all(|&it| !cluster.bundles_of(it, "public/default").is_empty())
    });
}

#[test]
fn isolation_policies_and_anti_affinity_decide_the_owner() {
    let mut cluster = Cluster::new()
        .set("loadBalancerReportUpdateMinIntervalMillis", 100)
        .start(3);
    for name in ["a", "b", "c"] {
        let path = format!("/admin/v2/namespaces/public/{name}");
        cluster
            .ask("PUT", &path, r#"{"bundles":{"numBundles":1}}"#)
            .expect(204);
        cluster
            .ask("POST", &format!("{path}/antiAffinity"), "group")
            .expect(204);
    }
    let owners =
        ["a", "b", "c"].map(|it| cluster.owner_index(&format!("persistent://public/{it}/t")));
    assert_eq!(BTreeSet::from(owners).len(), 3);

    use_topics(&cluster, "public/default", 20);
    let policy = json!({
        "namespaces": ["public/default"],
        "primary": [cluster.broker_id(2)],
        "secondary": [cluster.broker_id(1)],
        "auto_failover_policy": { "policy_type": "min_available", "parameters": { "min_limit": "1", "usage_threshold": "1000" } },
    });
    cluster
        .ask(
            "POST",
            "/admin/v2/clusters/standalone/namespaceIsolationPolicies/p",
            &policy.to_string(),
        )
        .expect(204);
    wait_until("the moves", || {
        cluster.bundles_of(0, "public/default").is_empty()
            && ["a", "b", "c"]
                .iter()
                .all(|it| cluster.bundles_of(2, &format!("public/{it}")).is_empty())
    });
    cluster
        .ask("PUT", &format!("{NAMESPACE}/unload"), "")
        .expect(204);
    assert_eq!(counts(&cluster, "public/default"), [0, 0, 4]);
    cluster.nodes[2].stop();
    assert_eq!(cluster.bundles_of(1, "public/default").len(), 4);
}
