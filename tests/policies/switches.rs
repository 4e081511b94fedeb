//! Deduplication, delayed delivery and the schema policies, changed while a topic is in use.

use super::*;

/// A topic, and the route of a policy for it: its namespace's, and then another topic's own.
fn routes(shared: &str, own: &str) -> [(&'static str, String); 2] {
    [
        ("shared", format!("{NAMESPACE}/{shared}")),
        ("own", format!("{TOPICS}/own/{own}")),
    ]
}

#[test]
fn a_repeated_send_is_dropped_only_while_deduplication_is_on() {
    let broker = Broker::start();
    for (topic, route) in routes("deduplication", "deduplicationEnabled") {
        broker.create_subscription(topic, "s");
        let mut producer = broker.producer(topic);
        let mut send_twice = || {
            let sequence = producer.next;
            for _ in 0..2 {
                producer.next = sequence;
                producer.try_post("x").unwrap();
                producer.receipt(sequence);
            }
            broker.backlog(topic, "s")
        };
        broker.post(&route, "true").expect(204);
        assert_eq!(send_twice(), 1);
        broker.delete(&route).expect(204);
        assert_eq!(send_twice(), 3);
    }
}

#[test]
fn turning_delayed_delivery_off_releases_what_waits() {
    let broker = Broker::start();
    for (topic, route) in routes("delayedDelivery", "delayedDelivery") {
        let mut consumer = broker.consumer(Subscribe::shared(topic, "s"));
        consumer.flow(10);
        let mut later = Outgoing::new("x");
        let due_ms = later.metadata.publish_time + 36_000_000;
        later.metadata.deliver_at_time = Some(due_ms.cast_signed());
        let mut producer = broker.producer(topic);
        producer.send(later.clone());
        consumer.expect_nothing();
        broker.post(&route, r#"{"active":false}"#).expect(204);
        consumer.receive_exactly(1);
        producer.send(later);
        consumer.receive_exactly(1);
        broker.delete(&route).expect(204);
    }
}

#[test]
fn a_topics_own_schema_policies_outrank_its_namespaces() {
    let broker = Broker::start();
    let _live = broker.producer("t");
    script(
        &broker,
        r#"
        200 POST schemas/public/default/t/schema {"type":"STRING","schema":""}
        204 PUT ~/schemaAutoUpdateCompatibilityStrategy "AutoUpdateDisabled"
        409 POST schemas/public/default/t/schema {"type":"INT32","schema":""}
        204 PUT @/t/schemaCompatibilityStrategy "ALWAYS_COMPATIBLE"
        200 POST schemas/public/default/t/schema {"type":"INT32","schema":""}
        "#,
    );
    let takes_no_schema = || broker.try_producer(Producer::command("t")).is_ok();
    broker.set_shared("schemaValidationEnforced", json!(true));
    assert!(!takes_no_schema());
    broker.set_own("t", "schemaValidationEnforced", json!(false));
    assert!(takes_no_schema());
}
