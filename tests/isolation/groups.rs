//! Resource groups.

use super::*;

const OTHER: &str = "/admin/v2/namespaces/public/other";
const OTHER_TOPIC: &str = "persistent://public/other/t";

#[test]
fn a_group_is_created_changed_in_part_and_deleted_only_when_unused() {
    let broker = Broker::start();
    let group = format!("{GROUPS}/g");
    broker.get(&group).expect(404);
    broker.delete(&group).expect(404);
    broker.put(&group, "").expect(400);
    broker
        .put(&group, r#"{"publishRateInMsgs":"many"}"#)
        .expect(400);
    broker.put(&format!("{GROUPS}/a%2Fb"), "{}").expect(412);
    broker.put(&group, r#"{"publishRateInMsgs":5}"#).expect(204);
    let change = r#"{"dispatchRateInBytes":7,"publishRateInMsgs":null}"#;
    broker.put(&group, change).expect(204);
    let expected = json!({
        "publishRateInMsgs": 5,
        "publishRateInBytes": -1,
        "dispatchRateInMsgs": -1,
        "dispatchRateInBytes": 7,
    });
    assert_eq!(broker.get(&group).json(), expected);
    assert_eq!(broker.get(GROUPS).json(), json!(["g"]));
    broker
        .post(&format!("{NAMESPACE}/resourcegroup/g"), "")
        .expect(204);
    assert!(
        broker
            .delete(&group)
            .expect(412)
            .body
            .contains("public/default")
    );
    broker.unset(&format!("{NAMESPACE}/resourcegroup"));
    broker.unset(&group);
    assert_eq!(broker.get(GROUPS).json(), json!([]));
}

fn with_group(rates: Value) -> Broker {
    let mut broker = Broker::start();
    broker.put(OTHER, "").expect(204);
    broker
        .put(&format!("{GROUPS}/g"), &rates.to_string())
        .expect(204);
    broker
        .post(&format!("{NAMESPACE}/resourcegroup/g"), "")
        .expect(204);
    broker.crash_and_restart();
    broker
}

#[test]
fn namespaces_share_their_groups_publish_rate_also_after_a_restart() {
    let broker = with_group(json!({ "publishRateInMsgs": 1 }));
    broker.producer("t").overdraw();
    let mut other = broker.producer(OTHER_TOPIC);
    other.send_many(3);
    broker
        .post(&format!("{OTHER}/resourcegroup/g"), "")
        .expect(204);
    let first = broker.expect_held_back(OTHER_TOPIC, &mut other);
    let raised = r#"{"publishRateInMsgs":1000}"#;
    broker.put(&format!("{GROUPS}/g"), raised).expect(204);
    other.expect_receipts_from(first);
}

#[test]
fn namespaces_share_their_groups_dispatch_rate() {
    let broker = with_group(json!({ "dispatchRateInBytes": 10 }));
    let [mut one, mut other] =
        ["t", OTHER_TOPIC].map(|it| broker.consumer(Subscribe::exclusive(it, "s")));
    broker
        .post(&format!("{OTHER}/resourcegroup/g"), "")
        .expect(204);
    one.flow(1);
    broker.producer("t").overdraw();
    one.receive();
    other.flow(1);
    broker.producer(OTHER_TOPIC).send("x");
    other.expect_nothing();
    broker.unset(&format!("{OTHER}/resourcegroup"));
    other.receive();
}
