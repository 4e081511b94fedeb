//! What policies refuse outright, with Pulsar's error codes.

use proto::{CommandProducer, EncryptionKeys};

use super::*;

#[test]
fn producers_beyond_the_limit_are_busy() {
    let broker = Broker::start();
    for (topic, route) in levels("maxProducersPerTopic", "maxProducers") {
        let attempt = || broker.try_producer(Producer::command(&topic));
        let mut attached = [(); 3].map(|()| attempt().unwrap());
        broker.set(&route, json!(2));
        attached[2].send("those who are attached stay");
        attached[2].close();
        assert_eq!(code(attempt()), ServerError::ProducerBusy);
        attached[1].close();
        let _second = attempt().unwrap();
        broker.unset(&route);
        attempt().unwrap();
    }
}

#[test]
fn consumers_beyond_a_limit_are_busy() {
    let broker = Broker::start();
    let by_topic = levels("maxConsumersPerTopic", "maxConsumers");
    let by_subscription = levels("maxConsumersPerSubscription", "maxConsumersPerSubscription");
    for (levels, spares_others) in [(by_topic, false), (by_subscription, true)] {
        for (topic, route) in levels {
            let attempt = |name| broker.try_consumer(Subscribe::shared(&topic, name));
            let mut first = attempt("s").unwrap();
            broker.set(&route, json!(1));
            let second = first.connection.alive_during(|| attempt("s"));
            assert_eq!(code(second), ServerError::ConsumerBusy);
            assert_eq!(attempt("other").is_ok(), spares_others);
            first.close();
            let _second = attempt("s").unwrap();
            broker.unset(&route);
            attempt("s").unwrap();
        }
    }
}

#[test]
fn one_host_has_its_own_limits() {
    let broker = Setup::default()
        .set("maxSameAddressProducersPerTopic", 1)
        .set("maxSameAddressConsumersPerTopic", 1)
        .start();
    let _attached = (
        broker.producer("t"),
        broker.consumer(Subscribe::shared("t", "a")),
    );
    let producer = broker.try_producer(Producer::command("t"));
    assert_eq!(code(producer), ServerError::ProducerBusy);
    let consumer = broker.try_consumer(Subscribe::shared("t", "b"));
    assert_eq!(code(consumer), ServerError::ConsumerBusy);
}

#[test]
fn subscriptions_beyond_the_limit_are_not_made() {
    let broker = Broker::start();
    for (topic, route) in levels("maxSubscriptionsPerTopic", "maxSubscriptionsPerTopic") {
        broker.create_subscription(&topic, "s");
        broker.set(&route, json!(1));
        for another in [
            Subscribe::shared(&topic, "b"),
            Subscribe::reader(&topic, Id::EARLIEST),
        ] {
            assert_eq!(
                code(broker.try_consumer(another)),
                ServerError::NotAllowedError
            );
        }
        let by_rest = format!("{TOPICS}/{topic}/subscription/b");
        broker.put(&by_rest, "").expect(412);
        broker.consumer(Subscribe::shared(&topic, "s"));
        broker.unset(&route);
        broker.put(&by_rest, "").expect(204);
    }
}

#[test]
fn an_added_partition_gets_every_subscription_whatever_the_limit() {
    let broker = Broker::start();
    let partitions = format!("{TOPICS}/t/partitions");
    broker.put(&partitions, "2").expect(204);
    for name in ["a", "b"] {
        let route = format!("{TOPICS}/t/subscription/{name}");
        broker.put(&route, "").expect(204);
    }
    broker.set(&format!("{TOPICS}/t/maxSubscriptionsPerTopic"), json!(1));
    broker.set(&partitions, json!(3));
    broker.producer("t-partition-2").send("x");
    let backlogs = ["a", "b"].map(|it| broker.backlog("t-partition-2", it));
    assert_eq!(backlogs, [1, 1]);
}

#[test]
fn settings_require_encryption_and_turn_key_shared_off() {
    let setup = Setup::default().set("encryptionRequireOnProducer", true);
    let broker = setup.set("subscriptionKeySharedEnable", false).start();
    broker.set(&format!("{NAMESPACE}/encryptionRequired"), json!(false));
    let plain = broker.try_producer(Producer::command("t"));
    assert_eq!(code(plain), ServerError::MetadataError);
    let keyed = broker.try_consumer(Subscribe::key_shared("t", "s"));
    assert_eq!(code(keyed), ServerError::NotAllowedError);
    broker.consumer(Subscribe::shared("t", "s"));
}

#[test]
fn delivery_stops_at_a_limit_on_unacknowledged_messages() {
    let broker = Broker::start();
    let by_consumer = levels(
        "maxUnackedMessagesPerConsumer",
        "maxUnackedMessagesOnConsumer",
    );
    let by_subscription = levels(
        "maxUnackedMessagesPerSubscription",
        "maxUnackedMessagesOnSubscription",
    );
    for (levels, others_share) in [(by_consumer, 3), (by_subscription, 0)] {
        for (topic, route) in levels {
            let [mut first, mut second] =
                [(); 2].map(|()| broker.consumer(Subscribe::shared(&topic, "s")));
            broker.set(&route, json!(3));
            broker.producer(&topic).send_many(20);
            first.flow(100);
            let held = first.receive_exactly(3);
            second.flow(3);
            second.receive_exactly(others_share);
            second.close();
            first.ack(&held[..1]);
            first.receive_exactly(1);
            broker.unset(&route);
            first.receive_exactly(16);
        }
    }
}

#[test]
fn a_message_that_is_too_large_fails_alone() {
    let broker = Setup::default()
        .set("brokerDeduplicationEnabled", true)
        .start();
    broker.create_subscription("t", "s");
    let (mut producer, route) = (broker.producer("t"), format!("{TOPICS}/t/maxMessageSize"));
    broker.set(&route, json!(2000));
    let sized = |bytes| Outgoing::new(vec![0; bytes]);
    let frames =
        [sized(10), sized(3000), sized(1000), chunk(1, 2, 3000)].map(|it| producer.frame(it));
    producer.connection.write(&frames.concat());
    producer.receipt(0);
    let failure = producer.try_outcome().unwrap().unwrap_err();
    assert_eq!(
        (failure.sequence_id, failure.error()),
        (1, ServerError::NotAllowedError)
    );
    producer.expect_receipts_from(2);
    broker.unset(&route);
    producer.send(sized(3000));
    assert_eq!(numbers(&broker.read_all("t")), [0, 2, 3, 4]);
}

#[test]
fn a_delay_that_is_too_long_is_refused() {
    let broker = Broker::start();
    for (topic, route) in levels("delayedDelivery", "delayedDelivery") {
        let mut producer = broker.producer(&topic);
        let limit = json!({ "active": true, "tickTime": 1000, "maxDeliveryDelayInMillis": 5000 });
        broker.set(&route, limit);
        producer.send(delayed(5000));
        assert_eq!(
            producer.refusal_of(delayed(5001)),
            ServerError::NotAllowedError
        );
        broker.unset(&route);
        producer.send(delayed(5001));
    }
}

#[test]
fn only_enabled_subscription_types_are_allowed() {
    let broker = Broker::start();
    for (topic, route) in levels("subscriptionTypesEnabled", "subscriptionTypesEnabled") {
        let _live = broker.producer(&topic);
        broker.set(&route, json!(["Failover", "Key_Shared"]));
        let shared = || broker.try_consumer(Subscribe::shared(&topic, "a"));
        assert_eq!(code(shared()), ServerError::NotAllowedError);
        broker.consumer(Subscribe::key_shared(&topic, "b"));
        broker.unset(&route);
        shared().unwrap();
    }
}

#[test]
fn subscriptions_are_made_automatically_only_if_allowed() {
    let broker = Broker::start();
    for (topic, route) in levels("autoSubscriptionCreation", "autoSubscriptionCreation") {
        broker.create_subscription(&topic, "old");
        broker.set(&route, json!({ "allowAutoSubscriptionCreation": false }));
        let attempt = |name| broker.try_consumer(Subscribe::shared(&topic, name));
        assert_eq!(code(attempt("new")), ServerError::SubscriptionNotFound);
        let with_subscription = CommandProducer {
            initial_subscription_name: Some("new".into()),
            ..Producer::command(&topic)
        };
        assert_eq!(
            code(broker.try_producer(with_subscription)),
            ServerError::NotAllowedError
        );
        attempt("old").unwrap();
        broker.consumer(Subscribe::reader(&topic, Id::EARLIEST));
        broker.unset(&route);
        attempt("new").unwrap();
    }
}

#[test]
fn required_encryption_shuts_out_plain_producers_and_messages() {
    let broker = Broker::start();
    let encrypting = CommandProducer {
        encrypted: Some(true),
        ..Producer::command("t")
    };
    let (mut plain, mut careful) = (
        broker.producer("t"),
        broker.try_producer(encrypting).unwrap(),
    );
    let route = format!("{NAMESPACE}/encryptionRequired");
    broker.set(&route, json!(true));
    plain.connection.take(Type::CloseProducer);
    let again = broker.try_producer(Producer::command("t"));
    assert_eq!(code(again), ServerError::MetadataError);
    let mut sealed = Outgoing::new("x");
    sealed.metadata.encryption_keys = vec![EncryptionKeys::default()];
    careful.send(sealed);
    assert_eq!(
        careful.refusal_of("in the clear"),
        ServerError::MetadataError
    );
    broker.set(&route, json!(false));
    broker.producer("t").send("x");
}
