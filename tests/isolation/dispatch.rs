//! Dispatch and subscribe rates. Periods are so long that nothing is refilled during a test.

use super::*;

fn rate(messages: i64, bytes: i64) -> Value {
    json!({
        "dispatchThrottlingRateInMsg": messages,
        "dispatchThrottlingRateInByte": bytes,
        "ratePeriodInSecond": 36_000,
    })
}

fn hungry(broker: &Broker, subscribe: Subscribe) -> Consumer {
    let mut consumer = broker.consumer(subscribe);
    consumer.flow(100_000);
    consumer
}

#[test]
fn a_topics_rate_is_shared_by_its_subscriptions() {
    let broker = Broker::start();
    for (topic, route) in levels("dispatchRate", "dispatchRate") {
        let mut first = hungry(&broker, Subscribe::exclusive(&topic, "a"));
        broker.set(&route, rate(5, -1));
        broker.producer(&topic).send_many(20);
        first.receive_exactly(5);
        let mut second = hungry(&broker, Subscribe::shared(&topic, "b"));
        second.expect_nothing();
        let events = "/subscriptions/b/dispatchThrottledMsgEventsByTopicLimit";
        assert_eq!(broker.figure(&topic, events), 1);
        broker.unset(&route);
        assert_eq!(numbers(&first.receive_exactly(15)), Vec::from_iter(5..20));
        second.receive_exactly(20);
    }
}

#[test]
fn each_subscription_has_its_rate_unless_it_is_given_another() {
    let broker = Broker::start();
    for (topic, route) in levels("subscriptionDispatchRate", "subscriptionDispatchRate") {
        let [mut a, mut b, mut c] =
            ["a", "b", "c"].map(|it| hungry(&broker, Subscribe::key_shared(&topic, it)));
        broker.set(&route, rate(5, -1));
        broker.set(&format!("{TOPICS}/{topic}/c/dispatchRate"), rate(-1, 2500));
        let entry = Outgoing::new(vec![0; 1000]);
        broker.producer(&topic).send_all(vec![entry; 20]);
        a.receive_exactly(5);
        b.receive_exactly(5);
        c.receive_exactly(3);
        let events = "/subscriptions/c/dispatchThrottledBytesEventsBySubscriptionLimit";
        assert_eq!(broker.figure(&topic, events), 1);
        broker.set(&format!("{TOPICS}/{topic}/b/dispatchRate"), rate(-1, -1));
        b.receive_exactly(15);
        a.expect_nothing();
        broker.unset(&route);
        a.receive_exactly(15);
    }
}

#[test]
fn settings_say_how_batches_count_and_whether_those_who_keep_up_are_spared() {
    let broker = Broker::start();
    broker.set(&format!("{NAMESPACE}/dispatchRate"), rate(15, -1));
    let load = |topic, count| {
        let consumer = hungry(&broker, Subscribe::exclusive(topic, "s"));
        (broker.producer(topic)).send_all(vec![Outgoing::batch(10); count]);
        consumer
    };
    load("by-message", 20).receive_exactly(2);
    broker.set_setting("dispatchThrottlingOnBatchMessageEnabled", true);
    let mut near = load("by-entry", 20);
    near.receive_exactly(15);
    let mut far = load("far-behind", 1100);
    far.receive_exactly(15);
    broker.set_setting("dispatchThrottlingOnNonBacklogConsumerEnabled", false);
    near.receive_exactly(5);
    far.expect_nothing();
}

#[test]
fn the_brokers_own_rate_is_shared_by_all_topics() {
    for (key, unit) in [
        ("dispatchThrottlingRateInMsg", "Msg"),
        ("dispatchThrottlingRateInByte", "Bytes"),
    ] {
        let broker = Broker::start();
        let [mut one, mut other] =
            ["one", "other"].map(|it| hungry(&broker, Subscribe::exclusive(it, "s")));
        broker.set_setting(key, 1);
        broker.producer("one").overdraw();
        one.receive();
        broker.producer("other").send("x");
        other.expect_nothing();
        let events = format!("/subscriptions/s/dispatchThrottled{unit}EventsByBrokerLimit");
        assert_eq!(broker.figure("other", &events), 1);
        broker.set_setting(key, 0);
        other.receive();
    }
}

#[test]
fn a_consumer_that_subscribes_too_often_is_refused_and_others_are_not() {
    let broker = Broker::start();
    for (topic, route) in levels("subscribeRate", "subscribeRate") {
        let attempt = |name| broker.try_consumer(Subscribe::shared(&topic, "s").named(name));
        let _live = attempt("live").unwrap();
        let rate = json!({ "subscribeThrottlingRatePerConsumer": 2, "ratePeriodInSecond": 36_000 });
        broker.set(&route, rate);
        (0..2).for_each(|_| attempt("eager").unwrap().close());
        assert_eq!(code(attempt("eager")), ServerError::NotAllowedError);
        attempt("calm").unwrap();
        broker.unset(&route);
        attempt("eager").unwrap();
    }
}
