use std::collections::BTreeSet;

use serde_json::json;

use crate::{
    path, read, script,
    support::{Broker, Producer, Subscribe, proto::base_command::Type},
};

#[test]
fn properties_are_given_merged_and_removed_on_every_kind_of_topic() {
    let mut broker = Broker::start();
    script(
        &broker,
        r#"
        204 PUT ~/t {"a":"1","b":"1"}
        204 PUT ^/t {"a":"1","b":"1"}
        204 PUT ~/p/partitions {"partitions":2,"properties":{"a":"1","b":"1"}}
        204 PUT ^/p/partitions {"partitions":2,"properties":{"a":"1","b":"1"}}
        204 PUT ~/p-partition-1/properties {"a":"1","b":"1"}
        405 PUT ^/p-partition-1/properties {"a":"1"}
        404 GET ~/none/properties
        404 PUT ~/none/properties {"a":"1"}
        404 DELETE ~/none/properties?key=a
        400 DELETE ~/t/properties
        400 PUT ~/t/properties {"a":1}
        "#,
    );
    let topics = ["~/t", "^/t", "~/p", "^/p", "~/p-partition-1"];
    for topic in topics {
        script(
            &broker,
            &format!(
                r#"
                204 PUT {topic}/properties {{"b":"2","c":"3"}}
                204 PUT {topic}/properties {{}}
                204 DELETE {topic}/properties?key=a
                204 DELETE {topic}/properties?key=unknown
                "#
            ),
        );
    }
    script(&broker, "204 POST ~/p/partitions 3");
    broker.producer("t").send("x");
    broker.crash_and_restart();
    for topic in topics {
        let properties = read(&broker, &format!("{topic}/properties"));
        assert_eq!(properties, json!({"b": "2", "c": "3"}), "{topic}");
    }
    assert_eq!(read(&broker, "~/p-partition-0/properties"), json!({}));
    script(&broker, "204 DELETE ~/t\n204 PUT ~/t");
    assert_eq!(read(&broker, "~/t/properties"), json!({}));
}

#[test]
fn a_property_cannot_pass_for_one_of_the_brokers_own() {
    let mut broker = Broker::start();
    let given = json!({
        "index": "mine",
        "pulsar.topic.epoch": "7",
        "geminga.compacted.v1": "99:1",
        "geminga.user.index": "other",
    });
    script(&broker, &format!("204 PUT ~/t {given}"));
    broker.create_subscription("t", "s");
    broker.producer("t").send("x");
    broker.restart();
    assert_eq!(broker.read_all("t").len(), 1);
    assert!(broker.stats("t")["topicEpoch"].is_null());
    assert_eq!(read(&broker, "~/t/properties"), given);
}

#[test]
fn properties_are_limited_and_make_no_shadow_topic() {
    let broker = Broker::start();
    let half = "x".repeat(40_000);
    script(
        &broker,
        &format!(
            r#"
            412 PUT ~/t {{"a":"{half}","b":"{half}"}}
            204 PUT ~/t {{"a":"{half}"}}
            412 PUT ~/t/properties {{"b":"{half}"}}
            501 PUT ~/t/properties {{"PULSAR.SHADOW_SOURCE":"x"}}
            501 PUT ~/shadow {{"PULSAR.SHADOW_SOURCE":"x"}}
            501 PUT ~/shadow/partitions {{"partitions":1,"properties":{{"PULSAR.SHADOW_SOURCE":"x"}}}}
            404 GET ~/shadow/partitions
            "#
        ),
    );
    assert_eq!(read(&broker, "~/t/properties"), json!({ "a": half }));
}

#[test]
fn a_deleted_partition_comes_back_empty_and_spares_the_others() {
    let mut broker = Broker::start();
    script(
        &broker,
        r#"
        204 PUT ~/t/partitions 2
        204 PUT ~/t/subscription/s
        204 POST ~/t/messageTTL?messageTTL=999
        204 PUT ^/t/partitions 1
        204 DELETE ^/t-partition-0
        404 DELETE ~/t-partition-2
        409 DELETE ~/t-partition-0/partitions
        "#,
    );
    broker.producer("t-partition-0").send_many(2);
    let mut producer = broker.producer("t-partition-1");
    producer.send_many(3);
    script(&broker, "412 DELETE ~/t-partition-1");
    assert_eq!(broker.backlog("t-partition-1", "s"), 3);
    script(&broker, "204 DELETE ~/t-partition-1?force=true");
    producer.connection.take(Type::CloseProducer);
    broker.crash_and_restart();

    let is_stored = || read(&broker, "~/t-partition-1/internal-info")["creationDate"].is_string();
    assert!(!is_stored());
    script(
        &broker,
        "
        204 POST ~/t/createMissedPartitions
        204 POST ^/t/createMissedPartitions
        404 POST ~/none/createMissedPartitions
        404 POST ~/t-partition-0/createMissedPartitions
        ",
    );
    assert!(is_stored());
    assert!(broker.read_all("t-partition-1").is_empty());
    assert_eq!(broker.backlog("t-partition-0", "s"), 2);
    assert_eq!(read(&broker, "~/t/partitions")["partitions"], 2);
    assert_eq!(read(&broker, "~/t/messageTTL"), 999);
}

#[test]
fn a_forced_deletion_detaches_clients_and_takes_the_schema() {
    let broker = Broker::start();
    let schema = "/admin/v2/schemas/public/default/t/schema";
    for (domain, scheme) in [("~", "persistent"), ("^", "non-persistent")] {
        let topic = format!("{scheme}://public/default/t");
        let mut consumer = broker.consumer(Subscribe::shared(&topic, "s"));
        let mut producer = broker.try_producer(Producer::command(&topic)).unwrap();
        script(
            &broker,
            &format!(
                r#"
                200 POST {schema} {{"type":"STRING","schema":""}}
                412 DELETE {domain}/t?deleteSchema=true
                200 GET {schema}
                204 DELETE {domain}/t?force=true&deleteSchema=false
                404 GET {schema}
                404 GET {domain}/t/partitions
                "#
            ),
        );
        consumer.connection.take(Type::CloseConsumer);
        producer.connection.take(Type::CloseProducer);
    }
}

#[test]
fn a_peer_may_ask_twice_for_the_same_partitioned_topic() {
    script(
        &Broker::start(),
        "
        204 PUT ~/t/partitions?createLocalTopicOnly=true 2
        204 PUT ~/t/partitions?createLocalTopicOnly=true 2
        409 PUT ~/t/partitions?createLocalTopicOnly=true 3
        409 PUT ~/t/partitions?createLocalTopicOnly=false 2
        204 PUT ~/plain
        409 PUT ~/plain/partitions?createLocalTopicOnly=true 1
        ",
    );
}

#[test]
fn each_topic_is_listed_in_the_bundle_that_a_lookup_names() {
    let broker = Broker::start();
    for (short, domain) in [("~", "persistent"), ("^", "non-persistent")] {
        script(&broker, &format!("204 PUT {short}/t/partitions 16"));
        let bundle_of = |topic: &str| {
            let topic = topic.replace("://", "/");
            let found = broker.get(&format!("/lookup/v2/topic/{topic}/bundle"));
            found.expect(200).body
        };
        let topics = (0..16).map(|n| format!("{domain}://public/default/t-partition-{n}"));
        let placed = BTreeSet::from_iter(topics.map(|topic| (bundle_of(&topic), topic)));
        let bundles = BTreeSet::from_iter(placed.iter().map(|(bundle, _)| bundle));
        assert!(bundles.len() > 1);
        for bundle in bundles {
            let within = placed.iter().filter(|(other, _)| other == bundle);
            let within = Vec::from_iter(within.map(|(_, topic)| topic));
            assert_eq!(
                read(&broker, &format!("{short}?bundle={bundle}")),
                json!(within)
            );
        }
    }
    script(
        &broker,
        "
        412 GET ~?bundle=0x00000000_0x00000001
        404 GET /lookup/v2/topic/persistent/public/none/t/bundle
        ",
    );
    let refusal = broker.get(&path("~?properties=a%3Db")).expect(501);
    assert!(refusal.body.contains("properties"));
}
