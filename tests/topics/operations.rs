use serde_json::json;

use crate::{
    path, read, script,
    support::{
        Broker, Outgoing, Producer, Subscribe,
        proto::{ServerError, base_command::Type},
    },
};

#[test]
fn partitions_are_added_under_live_clients_with_the_durable_subscriptions() {
    let mut broker = Broker::start();
    script(&broker, "204 PUT ~/t/partitions 1\n204 PUT ~/plain");
    script(
        &broker,
        r#"204 PUT ~/t/subscription/s {"properties":{"k":"v"}}"#,
    );
    let mut producer = broker.producer("t-partition-0");
    let _reader = broker.consumer(Subscribe::reader("t-partition-0", producer.send("x")));
    script(
        &broker,
        "
        204 POST ~/t/partitions 3
        204 POST ~/t/partitions 3
        422 POST ~/t/partitions 2
        422 POST ~/t/partitions 10001
        422 POST ~/t/partitions 0
        204 POST ~/t/partitions?updateLocalTopicOnly=true&force=true 3
        409 POST ~/plain/partitions 2
        412 POST ~/t-partition-0/partitions 2
        404 POST ~/none/partitions 2
        ",
    );
    producer.send("y");
    broker.producer("t-partition-2").send_many(2);
    broker.crash_and_restart();
    assert_eq!(read(&broker, "~/t/partitions")["partitions"], 3);
    assert_eq!(read(&broker, "~/t-partition-2/subscriptions"), json!(["s"]));
    assert_eq!(broker.backlog("t-partition-2", "s"), 2);
    let properties = read(&broker, "~/t-partition-2/subscription/s/properties");
    assert_eq!(properties, json!({"k": "v"}));
}

#[test]
fn unloading_detaches_clients_and_loses_nothing() {
    let broker = Broker::start();
    script(&broker, "204 PUT ~/t/partitions 2\n404 PUT ~/none/unload");
    let routes = [
        "~/t",
        "~/t-partition-1",
        "/admin/v2/namespaces/public/default",
    ];
    for (round, route) in (1..).zip(routes) {
        let mut consumer = broker.consumer(Subscribe::shared("t-partition-1", "s"));
        let mut producer = broker.producer("t-partition-1");
        let sent = producer.send_many(2);
        consumer.ack([sent[0]]);
        script(&broker, &format!("204 PUT {route}/unload"));
        consumer.connection.take(Type::CloseConsumer);
        producer.connection.take(Type::CloseProducer);
        assert_eq!(broker.backlog("t-partition-1", "s"), round);
    }
}

#[test]
fn a_terminated_topic_takes_no_more_after_a_crash_too() {
    let mut broker = Broker::start();
    script(&broker, "204 PUT ~/p/partitions 2");
    let [last, other] = ["t", "p-partition-1"].map(|topic| broker.producer(topic).send("x"));
    script(
        &broker,
        "405 POST ~/p/terminate\n405 POST ~/t/terminate/partitions",
    );
    let end = broker.post(&path("~/t/terminate"), "").expect(200).json();
    let id = json!({"ledgerId": last.ledger, "entryId": last.entry, "partitionIndex": -1});
    assert_eq!(end, id);
    let ends = broker
        .post(&path("~/p/terminate/partitions"), "")
        .expect(200);
    let id = json!({"ledgerId": other.ledger, "entryId": other.entry, "partitionIndex": 1});
    assert_eq!(ends.json()["1"], id);
    broker.crash_and_restart();
    for topic in ["t", "p-partition-0", "p-partition-1"] {
        let refusal = broker.try_producer(Producer::command(topic)).err().unwrap();
        assert_eq!(refusal.code, ServerError::TopicTerminatedError);
    }
}

#[test]
fn the_last_message_id_names_the_end_of_the_last_batch() {
    let broker = Broker::start();
    script(
        &broker,
        "204 PUT ~/t/partitions 1\n404 GET ~/t/lastMessageId",
    );
    let last = || read(&broker, "~/t-partition-0/lastMessageId");
    assert_eq!(last()["entryId"], -1);
    let id = broker.producer("t-partition-0").send(Outgoing::batch(3));
    assert_eq!(
        last(),
        json!({"ledgerId": id.ledger, "entryId": id.entry, "partitionIndex": 0, "batchIndex": 2})
    );
}

#[test]
fn skips_and_new_properties_reach_every_partition_and_last() {
    let mut broker = Broker::start();
    script(&broker, "204 PUT ~/t/partitions 2");
    for name in ["some", "all"] {
        script(
            &broker,
            &format!(r#"204 PUT ~/t/subscription/{name} {{"properties":{{"a":"b"}}}}"#),
        );
    }
    let partitions = ["t-partition-0", "t-partition-1"];
    for topic in partitions {
        broker.producer(topic).send_many(5);
    }
    script(
        &broker,
        r#"
        204 POST ~/t-partition-0/subscription/some/skip/2
        400 POST ~/t-partition-0/subscription/some/skip/-1
        405 POST ~/t/subscription/some/skip/2
        204 POST ~/t/subscription/all/skip_all
        404 POST ~/t/subscription/none/skip_all
        404 POST ~/t-partition-0/subscription/none/skip_all
        204 PUT ~/t/subscription/some/properties {"k":"v"}
        404 PUT ~/t/subscription/none/properties {}
        404 GET ~/t/subscription/none/properties
        "#,
    );
    broker.crash_and_restart();
    assert_eq!(partitions.map(|it| broker.backlog(it, "some")), [3, 5]);
    assert_eq!(partitions.map(|it| broker.backlog(it, "all")), [0, 0]);
    for topic in ["t", "t-partition-1"] {
        let properties = read(&broker, &format!("~/{topic}/subscription/some/properties"));
        assert_eq!(properties, json!({"k": "v"}));
    }
}

#[test]
fn offloading_has_not_run_and_needs_a_driver() {
    let broker = Broker::start();
    script(
        &broker,
        "204 PUT ~/t\n204 PUT ^/t\n404 GET ~/none/offload\n405 GET ^/t/offload",
    );
    let status = read(&broker, "~/t/offload");
    assert_eq!(status["status"], "NOT_RUN");
    assert_eq!(status["firstUnoffloadedMessage"]["ledgerId"], -1);
    let refusal = broker.put(&path("~/t/offload"), r#"{"ledgerId":1,"entryId":0}"#);
    assert!(
        refusal
            .expect(412)
            .body
            .contains("managedLedgerOffloadDriver")
    );
}
