//! How many topics and partitions there may be, and which a client may create.

use std::thread;

use serde_json::json;

use crate::{
    path, read, script,
    support::{Broker, Producer, Setup, Subscribe, proto::ServerError},
};

fn refusal(broker: &Broker, topic: &str) -> (ServerError, String) {
    let refusal = broker.try_producer(Producer::command(topic)).err().unwrap();
    (refusal.code, refusal.message)
}

#[test]
fn the_limit_on_topics_holds_for_every_way_of_adding_one() {
    let broker = Setup::default().set("maxTopicsPerNamespace", 1).start();
    script(
        &broker,
        "
        204 PUT ~/a
        412 PUT ~/b
        409 PUT ~/a
        204 PUT /admin/v2/persistent/pulsar/system/__own/partitions 2
        204 PUT /admin/v2/persistent/pulsar/system/other
        204 POST @/maxTopicsPerNamespace 4
        412 PUT ~/p/partitions 4
        204 PUT ~/p/partitions 2
        422 POST ~/p/partitions 4
        204 POST ~/p/partitions 3
        204 POST ~/p/partitions 3
        412 PUT ~/b/subscription/s
        204 PUT ^/p/partitions 4
        412 PUT ^/b
        ",
    );
    for topic in ["b", "non-persistent://public/default/b"] {
        let (code, reason) = refusal(&broker, topic);
        assert_eq!(code, ServerError::NotAllowedError);
        assert!(reason.contains("maxTopicsPerNamespace"), "{reason}");
    }
    assert!(broker.try_consumer(Subscribe::shared("b", "s")).is_err());
    broker.producer("p-partition-2").send("x");
    script(
        &broker,
        r#"
        204 DELETE ~/a
        204 POST @/autoTopicCreation {"allowAutoTopicCreation":true,"topicType":"partitioned","defaultNumPartitions":2}
        412 GET ~/b/partitions?checkAllowAutoCreation=true
        204 PUT ~/b
        204 POST @/maxTopicsPerNamespace 0
        204 PUT ~/many/partitions 9
        "#,
    );
}

#[test]
fn racing_creations_never_pass_the_limit() {
    let broker = &Broker::start();
    script(broker, "204 POST @/maxTopicsPerNamespace 5");
    let create = |n: u32| match n % 3 {
        0 => broker.put(&path(&format!("~/t{n}")), "").status == 204,
        1 => broker.put(&path(&format!("~/t{n}/partitions")), "1").status == 204,
        _ => (broker.try_producer(Producer::command(&format!("t{n}")))).is_ok(),
    };
    let created = thread::scope(|scope| {
        let racers = Vec::from_iter((0..24).map(|n| scope.spawn(move || create(n))));
        let outcomes = racers.into_iter().map(|it| it.join().unwrap());
        outcomes.filter(|&created| created).count()
    });
    assert_eq!(created, 5);
    assert_eq!(read(broker, "~").as_array().unwrap().len(), 5);
}

#[test]
fn the_limit_on_partitions_names_its_setting() {
    let setting = "maxNumPartitionsPerPartitionedTopic";
    let broker = Setup::default().set(setting, 3).start();
    let refusal = broker.put(&path("~/t/partitions"), "4").expect(406);
    assert!(refusal.body.contains(setting));
    script(
        &broker,
        "204 PUT ~/t/partitions 2\n422 POST ~/t/partitions 4\n204 POST ~/t/partitions 3",
    );
}

#[test]
fn a_namespace_overrules_the_settings_on_creating_topics() {
    let broker = Setup::default()
        .set("allowAutoTopicCreation", false)
        .start();
    let lookup = "/lookup/v2/topic/persistent/public/default/none";
    let is_refused = |topic: &str| {
        assert_eq!(refusal(&broker, topic).0, ServerError::TopicNotFound);
        script(
            &broker,
            &format!("404 GET {lookup}\n404 GET ~/none/partitions?checkAllowAutoCreation=true"),
        );
    };
    let set = |policy| script(&broker, &format!("204 POST @/autoTopicCreation {policy}"));
    is_refused("plain");

    set(json!({"allowAutoTopicCreation": true, "topicType": "non-partitioned"}));
    script(&broker, &format!("200 GET {lookup}"));
    let mut producer = broker.producer("plain");

    set(
        json!({"allowAutoTopicCreation": true, "topicType": "partitioned", "defaultNumPartitions": 3}),
    );
    for topic in ["~/p", "^/p"] {
        let created = read(
            &broker,
            &format!("{topic}/partitions?checkAllowAutoCreation=true"),
        );
        assert_eq!(created["partitions"], 3);
    }

    set(json!({"allowAutoTopicCreation": false}));
    is_refused("none");
    is_refused("non-persistent://public/default/none");
    producer.send("x");
    broker.producer("p-partition-2").send("x");
}

#[test]
fn a_namespace_may_forbid_what_the_settings_allow() {
    let broker = Broker::start();
    script(
        &broker,
        r#"204 POST @/autoTopicCreation {"allowAutoTopicCreation":false}"#,
    );
    assert_eq!(refusal(&broker, "t").0, ServerError::TopicNotFound);
    script(
        &broker,
        "412 PUT ~/t/subscription/s\n204 PUT ~/asked\n204 DELETE @/autoTopicCreation",
    );
    broker.producer("t").send("x");
}
