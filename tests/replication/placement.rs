//! Which clusters have a topic, in both layouts.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use crate::{
    logins::look_up,
    rig::Cluster,
    sites::*,
    support::{
        java::ZooKeeper,
        proto::{base_command::Type, command_lookup_topic_response::LookupType},
        *,
    },
};

#[test]
fn a_cluster_is_added_and_removed_under_load() {
    let [east, west, north] = introduced([site("east"), site("west"), site("north")]);
    east.replicate_to(&["east", "west"]);
    let (mut to_west, mut to_north, is_over) =
        (west.listen("t"), north.listen("t"), AtomicBool::new(false));
    let mut producer = east.producer("t");
    let (sent, added_before, got) = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            while !is_over.load(SeqCst) && producer.next < 1_000_000 {
                producer.send_many(10);
            }
            producer.next
        });
        to_west.receive();
        east.replicate_to(&["east", "west", "north"]);
        let added_before = east.stats("t")["msgInCounter"].as_u64().unwrap();
        let got = numbers(&to_north.receive_many(100));
        east.replicate_to(&["east", "west"]);
        is_over.store(true, SeqCst);
        (load.join().unwrap(), added_before, got)
    });
    assert!(
        got[0] <= added_before && got.iter().copied().eq(got[0]..got[0] + 100),
        "{got:?}"
    );
    assert!(
        numbers(&to_west.receive_exactly(sent as usize - 1))
            .into_iter()
            .eq(1..sent)
    );
    let cursors = east.get(&format!("{TOPICS}/t/internalStats")).json()["cursors"].take();
    assert!(cursors.as_object().unwrap().keys().eq(["pulsar.repl.west"]));
    wait_until("the replicator to leave", || {
        north.stats("t")["publishers"] == json!([])
    });
}

#[test]
fn replication_may_start_at_the_earliest_entry() {
    let [east, west] = introduced([
        site("east").set("replicationStartAt", "earliest"),
        site("west"),
    ]);
    east.create_subscription("t", "keeper");
    east.producer("t").send_many(3);
    east.put(&format!("{TOPICS}/t/unload"), "").expect(204);
    let mut consumer = west.listen("t");
    east.replicate_to(&["east", "west"]);
    consumer.receive_exactly(3);
}

#[test]
fn a_cluster_that_is_left_out_hands_over_its_backlog_and_sends_clients_to_its_peer() {
    let [east, mut west] = pair();
    west.create_subscription("t", "s");
    west.kill();
    let (mut consumer, mut producer) = (east.listen("t"), east.producer("t"));
    producer.send_many(5);
    east.replicate_to(&["west"]);
    producer.connection.take(Type::CloseProducer);
    consumer.connection.take(Type::CloseConsumer);
    for topic in ["t", "new"] {
        let refusal = east.try_producer(Producer::command(topic)).err().unwrap();
        assert!(
            refusal.message.contains("is in west, and this is east"),
            "{refusal:?}"
        );
    }
    assert!(!east.get(TOPICS).body.contains("new"));
    let ask = || look_up(&mut east.connect(), &full_name("t"), "");
    assert_eq!(ask().response(), LookupType::Failed);
    east.post("/admin/v2/clusters/east/peers", r#"["west"]"#)
        .expect(204);
    assert_eq!(
        (ask().response(), ask().broker_service_url()),
        (LookupType::Redirect, &*format!("pulsar://{}", west.address))
    );
    let path = "/lookup/v2/topic/persistent/public/default/t";
    assert_eq!(
        east.get(path).expect(307).headers["location"],
        format!("http://{}{path}", west.web)
    );
    west.start_again();
    west.wait_for_backlog("t", "s", 5);
    east.replicate_to(&["east", "west"]);
    east.listen("t").receive_exactly(5);
}

#[test]
fn global_policies_reach_the_other_clusters_and_the_later_change_wins() {
    let ([mut east, mut west], most) = (pair(), format!("{TOPICS}/t/maxProducers?isGlobal=true"));
    east.put(&format!("{TOPICS}/t"), "").expect(204);
    east.post(&most, "1").expect(204);
    east.post(&format!("{TOPICS}/t/maxConsumers"), "1")
        .expect(204);
    assert_eq!(west.get(&most).body, "1");
    west.get(&format!("{TOPICS}/t/maxConsumers")).expect(204);
    let _first = west.producer("t");
    assert!(west.try_producer(Producer::command("t")).is_err());
    west.kill();
    east.post(&most, "2").expect(204);
    east.kill();
    west.start_again();
    west.delete(&most).expect(204);
    east.start_again();
    wait_until("the removal", || east.get(&most).status == 204);
    west.get(&most).expect(204);

    east.post(
        &format!("{TOPICS}/t/replication?isGlobal=true"),
        r#"["east"]"#,
    )
    .expect(204);
    assert!(west.try_producer(Producer::command("t")).is_err());
    for (field, value) in [
        ("replication_clusters", json!(["nowhere"])),
        ("maxMessageSize", json!(-5)),
        ("other", json!(1)),
    ] {
        let forged = json!({ "gemingaChanged": [u64::MAX, "x"], field: value }).to_string();
        assert!(
            (400..500).contains(
                &west
                    .put(&format!("{TOPICS}/t/globalPolicies"), &forged)
                    .status
            ),
            "{field}"
        );
    }
}

#[test]
fn what_replication_relies_on_is_not_given_away() {
    let [east, _west] = pair();
    let cursor = format!("{TOPICS}/t/subscription/pulsar.repl.west");
    east.producer("t").send("x");
    assert!(
        east.try_consumer(Subscribe::shared("t", "pulsar.repl.west"))
            .is_err()
    );
    east.put(&format!("{TOPICS}/t/subscription/pulsar.repl.x"), "")
        .expect(405);
    east.delete(&format!("{cursor}?force=true")).expect(405);
    east.delete("/admin/v2/clusters/west").expect(412);
    east.post(
        "/admin/v2/tenants/public",
        r#"{"allowedClusters":["east"]}"#,
    )
    .expect(409);
    east.post(&format!("{NAMESPACE}/allowedClusters"), r#"["east"]"#)
        .expect(412);
    // A record that leads back to the cluster itself.
    east.post("/admin/v2/clusters/west", &record(east.address, east.web))
        .expect(204);
    east.producer("t").send("x");
    east.wait_for_trouble("t", "west", "cannot replicate to itself");
}

#[test]
fn a_cluster_may_be_known_by_either_url_alone() {
    let [east, west] = pair();
    let mut consumer = west.listen("t");
    for record in [
        json!({ "serviceUrl": format!("http://{}/", west.web) }),
        json!({ "brokerServiceUrl": format!("pulsar://{}", west.address) }),
    ] {
        east.post("/admin/v2/clusters/west", &record.to_string())
            .expect(204);
        east.producer("t").send("x");
        consumer.receive();
        east.wait_until_replicated("t", "west");
    }
}

#[test]
fn clusters_on_one_configuration_store_are_set_up_once() {
    let store = format!("zk:{}", ZooKeeper::shared().fresh_root());
    let start = |name, nodes| {
        let cluster = Cluster::new()
            .set("configurationMetadataStoreUrl", &store)
            .set("clusterName", name);
        cluster
            .set("transactionCoordinatorEnabled", true)
            .start(nodes)
    };
    let (mut east, west) = (start("east", 3), start("west", 2));
    let [namespace, topic] = [
        "/admin/v2/namespaces/shop/n",
        "/admin/v2/persistent/shop/n/p",
    ];
    let (partitions, last) = (
        format!("{topic}/partitions"),
        "persistent://shop/n/p-partition-2",
    );
    east.ask(
        "PUT",
        "/admin/v2/tenants/shop",
        r#"{"allowedClusters":["east","west"]}"#,
    )
    .expect(204);
    east.ask(
        "PUT",
        namespace,
        r#"{"replication_clusters":["east","west"],"deduplicationEnabled":true}"#,
    )
    .expect(204);
    wait_until("the namespace", || {
        west.ask("GET", namespace, "").status == 200
    });
    east.ask("PUT", &partitions, "2").expect(204);
    west.ask("PUT", &format!("{topic}/subscription/s"), "")
        .expect(204);
    east.ask("POST", &partitions, "3").expect(204);
    east.ask(
        "POST",
        &format!("{topic}/messageTTL?isGlobal=true&messageTTL=900"),
        "",
    )
    .expect(204);
    assert_eq!(
        west.ask("GET", &format!("{topic}/messageTTL?isGlobal=true"), "")
            .body,
        "900"
    );
    // The owner dies, and its heir goes on with no client.
    let owner = east.owner_index(last);
    east.nodes[owner].producer(last).send_many(1000);
    east.nodes[owner].kill();
    let backlog = || {
        west.ask("GET", &format!("{topic}-partition-2/stats"), "")
            .json()["subscriptions"]["s"]["msgBacklog"]
            .take()
    };
    wait_until("every message", || backlog() == 1000);
    east.nodes[owner].start_again();
    let mut consumer = east
        .owner(last)
        .consumer(Subscribe::reader(last, Id::LATEST));
    consumer.flow(1);
    west.owner(last).producer(last).send("back");
    assert_eq!(consumer.receive().text(), "back");
    assert_eq!(backlog(), 1001);

    assert!(
        east.ask("DELETE", namespace, "")
            .expect(412)
            .body
            .contains("still in cluster west")
    );
    east.ask("POST", &format!("{namespace}/replication"), r#"["east"]"#)
        .expect(204);
    wait_until("west to leave", || {
        let lookup = format!("/lookup/v2/topic/{}", last.replace("://", "/"));
        west.nodes[0].get(&lookup).body.contains("and this is west")
    });
    west.ask("DELETE", &format!("{partitions}?force=true"), "")
        .expect(204);
    assert_eq!(east.ask("GET", &partitions, "").json()["partitions"], 3);
}

#[test]
fn a_replicator_that_is_redirected_to_a_peer_keeps_its_backlog() {
    let [east, west, north] = introduced([site("east"), site("west"), site("north")]);
    west.post("/admin/v2/clusters/west/peers", r#"["north"]"#)
        .expect(204);
    north.replicate_to(&["north"]);
    west.replicate_to(&["north"]);
    north.create_subscription("t", "s");
    east.replicate_to(&["east", "west"]);
    east.describe("POST", "west", &record(north.address, north.web));
    east.producer("t").send("x");
    east.wait_for_trouble("t", "west", "this is cluster north");
    west.replicate_to(&["west"]);
    let mut consumer = west.listen("t");
    east.describe("POST", "west", &record(west.address, west.web));
    assert_eq!(consumer.receive().text(), "x");
    assert_eq!(north.backlog("t", "s"), 0);
}
