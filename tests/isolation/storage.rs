//! The tenant's storage cap.

use super::*;

const QUOTA: &str = "/admin/v2/tenants/public/storageQuota";
const ENTRY_BYTES: usize = 100_000;
const FULL: ServerError = ServerError::ProducerBlockedQuotaExceededException;

impl Broker {
    fn fill(&self, topic: &str, entries: usize) -> Vec<Id> {
        let mut producer = self.producer(topic);
        let ids = producer.send_all(vec![Outgoing::new(vec![0; ENTRY_BYTES]); entries]);
        producer.close();
        ids
    }

    fn entries_used(&self) -> usize {
        let quota = self.get(QUOTA).expect(200).json();
        quota["usedBytes"].as_u64().unwrap() as usize / ENTRY_BYTES
    }

    fn refusal(&self, topic: &str) -> Option<ServerError> {
        let attempt = self.try_producer(Producer::command(topic));
        attempt.err().map(|it| it.code)
    }

    fn add_tenant(&self) {
        let tenant = r#"{"allowedClusters":["standalone"]}"#;
        self.put("/admin/v2/tenants/other", tenant).expect(204);
    }
}

#[test]
fn unloaded_topics_count_across_restarts_until_they_are_deleted() {
    let mut broker = Broker::start();
    for topic in ["cold", "warm"] {
        broker.create_subscription(topic, "s");
        broker.fill(topic, 5);
    }
    broker.unload("cold");
    assert_eq!(broker.entries_used(), 10);
    let mut attached = broker.producer("third");
    broker.set(QUOTA, json!({ "limitBytes": 800_000 }));
    attached.try_post("x").unwrap();
    attached.connection.take(Type::CloseProducer);
    let refusal = broker
        .try_producer(Producer::command("third"))
        .err()
        .unwrap();
    assert_eq!(refusal.code, FULL);
    assert!(
        refusal
            .message
            .contains("tenant public has reached its storage cap")
    );

    broker.add_tenant();
    broker.put("/admin/v2/namespaces/other/n", "").expect(204);
    broker.fill("persistent://other/n/t", 10);
    broker.fill("non-persistent://public/default/t", 1);

    for restart in [Broker::crash_and_restart, Broker::restart] {
        restart(&mut broker);
        assert_eq!(broker.refusal("third"), Some(FULL));
        assert_eq!(broker.entries_used(), 10);
    }
    broker.unset(&format!("{TOPICS}/cold"));
    assert_eq!(broker.entries_used(), 5);
    assert_eq!(broker.refusal("third"), None);
}

#[test]
fn a_flood_stops_at_the_cap_and_consuming_lets_producers_back() {
    let broker = Broker::start();
    let mut consumer = broker.consumer(Subscribe::exclusive("t", "s"));
    broker.set(QUOTA, json!({ "limitBytes": 20 * ENTRY_BYTES }));
    let mut producer = broker.producer("t");
    for _ in 0..100 {
        producer
            .try_post(Outgoing::new(vec![0; ENTRY_BYTES]))
            .unwrap();
    }
    let receipts = std::iter::from_fn(|| producer.try_outcome().ok());
    let ids = Vec::from_iter(receipts.map(|it| Id::from(&it.unwrap().message_id.unwrap())));
    assert!((20..=31).contains(&ids.len()), "{}", ids.len());
    assert_eq!(broker.refusal("t"), Some(FULL));
    assert_eq!(broker.get(QUOTA).json()["exceeded"], true);

    let last = ids[ids.len() - 1];
    assert_eq!(consumer.read_through(last).len(), ids.len());
    consumer.ack_through(last);
    wait_until("room", || broker.refusal("t").is_none());
}

#[test]
fn an_idle_topic_gives_up_what_is_consumed_when_another_needs_the_room() {
    let broker = Broker::start();
    let mut consumer = broker.consumer(Subscribe::exclusive("idle", "s"));
    broker.set(QUOTA, json!({ "limitBytes": 10 * ENTRY_BYTES }));
    consumer.ack_through(broker.fill("idle", 6)[5]);
    assert_eq!(broker.entries_used(), 6);
    broker.create_subscription("busy", "s");
    broker.fill("busy", 2);
    wait_until("it to be trimmed", || broker.entries_used() == 2);
}

#[test]
fn the_setting_holds_for_tenants_without_a_cap_of_their_own() {
    let broker = Broker::start();
    broker.create_subscription("t", "s");
    broker.fill("t", 2);
    let limits = || {
        let quota = broker.get(QUOTA).json();
        json!([quota["limitBytes"], quota["appliedLimitBytes"]])
    };
    assert_eq!(limits(), json!([null, -1]));
    broker.set_setting("tenantStorageQuotaDefaultLimitBytes", 1000);
    assert_eq!(broker.refusal("t"), Some(FULL));
    assert_eq!(limits(), json!([null, 1000]));
    broker.set(QUOTA, json!({ "limitBytes": -1 }));
    assert_eq!(limits(), json!([-1, -1]));
    broker.fill("t", 1);
    broker.unload("t");
    broker.unset(QUOTA);
    assert_eq!(
        (broker.refusal("t"), broker.entries_used()),
        (Some(FULL), 3)
    );
}

#[test]
fn a_cap_is_checked_and_goes_with_its_tenant() {
    let broker = Broker::start();
    let quota = "/admin/v2/tenants/other/storageQuota";
    broker.get(quota).expect(404);
    broker.post(quota, r#"{"limitBytes":5}"#).expect(404);
    broker.add_tenant();
    for (body, status) in [
        ("", 400),
        ("{}", 400),
        (r#"{"limitBytes":0}"#, 412),
        (r#"{"limitBytes":-2}"#, 412),
        (r#"{"limitBytes":5}"#, 204),
    ] {
        broker.post(quota, body).expect(status);
    }
    broker.unset("/admin/v2/tenants/other");
    broker.add_tenant();
    assert_eq!(broker.get(quota).json()["limitBytes"], Value::Null);
}
