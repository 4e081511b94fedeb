//! Deleting topics that nobody uses.

use super::*;

fn after_a_second(mode: &str) -> Value {
    json!({ "inactiveTopicDeleteMode": mode, "maxInactiveDurationSeconds": 1, "deleteWhileInactive": true })
}

fn eager() -> Setup {
    small_segments().set("brokerDeleteInactiveTopicsFrequencySeconds", 1)
}

/// Returns when a topic that was abandoned after all others has been deleted, twice over.
fn let_the_sweeper_pass(broker: &Broker) {
    for _ in 0..2 {
        broker.producer("canary").close();
        wait_until("an unused topic to go", || !broker.has_topic("canary"));
    }
}

#[test]
fn only_a_topic_without_clients_subscriptions_or_retained_entries_goes() {
    let broker = eager().start();
    let mut producer = broker.producer("produced");
    let mut reader = broker.consumer(Subscribe::reader("read", Id::EARLIEST));
    broker.create_subscription("subscribed", "s");
    for (topic, route, value) in [
        ("retained", "retention", retention(-1, -1)),
        (
            "exempt",
            "inactiveTopicPolicies",
            json!({ "deleteWhileInactive": false }),
        ),
    ] {
        let mut producer = broker.producer(topic);
        broker.set_own(topic, route, value);
        producer.send("x");
    }
    broker.fill("abandoned", 30);
    let_the_sweeper_pass(&broker);
    wait_until("disk use to fall", || broker.mebibytes_on_disk() < 15);
    assert!(!broker.has_topic("abandoned"));
    for topic in ["produced", "read", "subscribed", "retained", "exempt"] {
        assert!(broker.has_topic(topic), "{topic}");
    }
    producer.send("still attached");
    producer.close();
    reader.close();
    wait_until("both to go", || {
        !broker.has_topic("produced") && !broker.has_topic("read")
    });
}

#[test]
fn in_the_second_mode_subscriptions_count_only_while_they_have_a_backlog() {
    let mut broker = eager().start();
    for topic in ["behind", "caught-up"] {
        broker.create_subscription(topic, "s");
    }
    let id = broker.producer("behind").send("x");
    broker.crash_and_restart();
    broker.set_shared(
        "inactiveTopicPolicies",
        after_a_second("delete_when_subscriptions_caught_up"),
    );
    wait_until("the unloaded topic to go", || {
        !broker.has_topic("caught-up")
    });
    let_the_sweeper_pass(&broker);
    let mut consumer = broker.consumer(Subscribe::exclusive("behind", "s"));
    assert_eq!(consumer.read_through(id)[0].id, id);
    consumer.ack([id]);
    consumer.close();
    wait_until("the other to go", || !broker.has_topic("behind"));
}

#[test]
fn a_non_persistent_topic_goes_too() {
    let broker = eager().start();
    let folder = "/admin/v2/non-persistent/public/default";
    let mut producer = broker.producer("non-persistent://public/default/t");
    let_the_sweeper_pass(&broker);
    assert_ne!(broker.get(folder).expect(200).json(), json!([]));
    producer.close();
    wait_until("it to go", || broker.get(folder).json() == json!([]));
}

#[test]
fn a_changed_setting_reaches_a_topic_that_the_sweeper_has_finished_with() {
    let setting = "brokerDeleteInactiveTopicsEnabled";
    let broker = eager().set(setting, false).start();
    script(&broker, "204 PUT @/idle\n204 PUT @/canary");
    let rule = after_a_second("delete_when_no_subscriptions");
    broker.set_own("canary", "inactiveTopicPolicies", rule);
    wait_until("the canary to go", || !broker.has_topic("canary"));
    assert!(broker.has_topic("idle"));
    script(
        &broker,
        &format!("200 POST brokers/configuration/{setting}/true"),
    );
    wait_until("the idle topic to go", || !broker.has_topic("idle"));
}
