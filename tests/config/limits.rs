//! Limits that only a setting gives.

use serde_json::json;

use crate::support::{Setup, Subscribe, proto::KeyValue};

#[test]
fn a_consumers_properties_are_limited() {
    let broker = Setup::default().set("maxConsumerMetadataSize", 8).start();
    let with = |value: &str| {
        let property = KeyValue {
            key: "key".into(),
            value: value.into(),
        };
        broker.try_consumer(Subscribe::shared("t", "s").with(|it| it.metadata.push(property)))
    };
    assert!(with("12345").is_ok());
    let refusal = with("123456").map(drop).unwrap_err();
    assert!(refusal.message.contains("maxConsumerMetadataSize"));
}

#[test]
fn an_analysis_stops_at_either_limit() {
    for (key, value, entries) in [
        ("subscriptionBacklogScanMaxEntries", 2, 2),
        ("subscriptionBacklogScanMaxTimeMs", 0, 1),
    ] {
        let broker = Setup::default().set(key, value).start();
        broker.create_subscription("t", "s");
        broker.producer("t").send_many(3);
        let path = "/admin/v2/persistent/public/default/t/subscription/s/analyzeBacklog";
        let found = broker.post(path, "").expect(200).json();
        let outcome = json!([found["entries"], found["aborted"]]);
        assert_eq!(outcome, json!([entries, true]), "{key}");
    }
}
