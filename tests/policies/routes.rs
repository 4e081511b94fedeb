//! Quotas, refusals, and policies that come or go with their owner.

use super::*;

#[test]
fn the_two_quotas_are_set_and_resolved_apart() {
    let broker = Setup::default()
        .set("backlogQuotaDefaultLimitGB", 0.5)
        .start();
    broker.create_subscription("t", "s");
    let quota = |size: i64, time: i64, action: &str| json!({ "limit": size, "limitSize": size, "limitTime": time, "policy": action });
    let (shared, own) = (
        format!("{NAMESPACE}/backlogQuotaMap"),
        format!("{TOPICS}/t/backlogQuotaMap"),
    );
    let applied = || read(&broker, &format!("{own}?applied=true"));
    let default = quota(1 << 29, -1, "producer_request_hold");
    assert_eq!(
        [read(&broker, &shared), read(&broker, &own)],
        [json!({}), json!({})]
    );
    assert_eq!(
        applied(),
        json!({ "destination_storage": default, "message_age": default })
    );

    // As the Go client's tests spell it.
    broker.set_shared(
        "backlogQuota",
        json!({ "limit": "1024", "policy": "producer_exception" }),
    );
    let (size, age) = (
        quota(1024, -1, "producer_exception"),
        quota(-1, 9, "consumer_backlog_eviction"),
    );
    broker.set_own(
        "t",
        "backlogQuota?backlogQuotaType=message_age",
        age.clone(),
    );
    assert_eq!(
        read(&broker, &shared),
        json!({ "destination_storage": size })
    );
    assert_eq!(read(&broker, &own), json!({ "message_age": age }));
    assert_eq!(
        applied(),
        json!({ "destination_storage": size, "message_age": age })
    );

    broker
        .delete(&format!("{TOPICS}/t/backlogQuota"))
        .expect(204);
    broker
        .delete(&format!(
            "{NAMESPACE}/backlogQuota?backlogQuotaType=destination_storage"
        ))
        .expect(204);
    assert_eq!(
        applied(),
        json!({ "destination_storage": default, "message_age": age })
    );
}

#[test]
fn a_quota_must_stay_below_the_retention() {
    let broker = Broker::start();
    broker.create_subscription("t", "s");
    let by_size = |bytes: u64| json!({ "limitSize": bytes, "policy": "producer_exception" });
    let by_age = json!({ "limitTime": 600, "policy": "producer_exception" });
    broker.set_shared("retention", retention(10, 2));
    broker.set_shared("backlogQuota", by_size(MIB));
    for owner in [NAMESPACE.to_owned(), format!("{TOPICS}/t")] {
        for (route, value) in [
            ("backlogQuota", by_size(2 * MIB)),
            ("backlogQuota?backlogQuotaType=message_age", by_age.clone()),
            ("retention", retention(10, 1)),
        ] {
            let refusal = broker
                .post(&format!("{owner}/{route}"), &value.to_string())
                .expect(412);
            assert!(refusal.body.contains("below the retention"), "{refusal:?}");
        }
    }
    broker.set_own("t", "retention", retention(-1, -1));
    broker.set_own("t", "backlogQuota", by_size(2 * MIB));
    assert_eq!(
        read(&broker, &format!("{NAMESPACE}/retention")),
        retention(10, 2)
    );
}

#[test]
fn bad_requests_are_refused_with_their_cause_and_change_nothing() {
    let broker = Broker::start();
    broker
        .put(&format!("{TOPICS}/t/partitions"), "2")
        .expect(204);
    let before = broker.get(NAMESPACE).json();
    for owner in [NAMESPACE.to_owned(), format!("{TOPICS}/t")] {
        for (route, body, status, cause) in [
            (
                "retention",
                json!({ "retentionTimeInMinute": 1 }),
                400,
                "retentionTimeInMinutes",
            ),
            ("retention", retention(0, 5), 400, "both"),
            ("retention", retention(-2, 5), 400, "below -1"),
            ("maxConsumersPerSubscription", json!(-1), 412, "negative"),
            (
                "publishRate",
                json!({ "publishThrottlingRateInMsg": "x" }),
                400,
                "whole number",
            ),
            (
                "subscriptionTypesEnabled",
                json!(["Sole"]),
                400,
                "Key_Shared",
            ),
            (
                "persistence",
                persistence(1, 2, 1),
                400,
                "ensemble >= write quorum",
            ),
            ("persistence", persistence(2, 2, 0), 400, "all three 0"),
            (
                "persistence",
                persistence(6, 2, 2),
                400,
                "managedLedgerMaxEnsembleSize",
            ),
            (
                "offloadPolicies",
                json!({ "managedLedgerOffloadDriver": "tape" }),
                412,
                "aws-s3",
            ),
            (
                "offloadPolicies",
                json!({ "managedLedgerOffloadDriver": "s3" }),
                412,
                "Bucket",
            ),
            ("replication", json!([]), 412, "empty"),
            (
                "replication",
                json!(["standalone", "west"]),
                403,
                "does not exist",
            ),
            (
                "entryFilters",
                json!({ "entryFilterNames": "jms" }),
                501,
                "entry filters",
            ),
            ("messageTTL", json!(-1), 412, "negative"),
            ("messageTTL", json!(1_i64 << 31), 400, "32 bits"),
            ("messageTTL", json!(1.5), 400, "whole number"),
            (
                "backlogQuota",
                json!({ "limitSize": 1, "policy": "drop" }),
                400,
                "producer_exception",
            ),
            (
                "backlogQuota",
                json!({ "policy": "producer_exception" }),
                412,
                "limitSize",
            ),
            (
                "backlogQuota?backlogQuotaType=size",
                json!({}),
                400,
                "message_age",
            ),
            (
                "inactiveTopicPolicies",
                json!({ "deleteWhileInactive": true }),
                412,
                "Mode",
            ),
            ("schemaValidationEnforced", json!("yes"), 400, "boolean"),
        ] {
            let refusal = broker.post(&format!("{owner}/{route}"), &body.to_string());
            assert!(
                refusal.status == status && refusal.body.contains(cause),
                "{route}: {refusal:?}"
            );
        }
    }
    for (owner, status) in [
        (format!("{NAMESPACE}-not"), 404),
        (format!("{TOPICS}/missing"), 404),
        (format!("{TOPICS}/t-partition-0"), 412),
    ] {
        for verb in ["GET", "POST", "DELETE"] {
            broker
                .http(
                    verb,
                    &format!("{owner}/messageTTL"),
                    if verb == "POST" { "5" } else { "" },
                )
                .expect(status);
        }
    }
    assert_eq!(broker.get(NAMESPACE).json(), before);
    broker.get(&format!("{TOPICS}/t/retention")).expect(204);
}

#[test]
fn a_new_namespace_takes_its_policies_from_the_request() {
    let broker = Broker::start();
    let path = "/admin/v2/namespaces/public/new";
    let quota =
        json!({ "limit": MIB, "limitSize": MIB, "limitTime": -1, "policy": "producer_exception" });
    let mut body = json!({
        "retention_policies": retention(1, 1),
        "backlog_quota_map": { "destination_storage": quota },
        "message_ttl_in_seconds": 0,
        "deduplicationEnabled": false,
        "is_allow_auto_update_schema": false,
        "schema_auto_update_compatibility_strategy": "Backward",
    });
    broker.put(path, &body.to_string()).expect(412);
    body["retention_policies"] = retention(1, 2);
    broker.put(path, &body.to_string()).expect(204);
    let shown = broker.get(path).expect(200).json();
    for (key, value) in body.as_object().unwrap() {
        assert_eq!(shown[key], *value, "{key}");
    }
    for (route, value) in [
        ("isAllowAutoUpdateSchema", json!(false)),
        ("schemaAutoUpdateCompatibilityStrategy", json!("Backward")),
        (
            "schemaCompatibilityStrategy?applied=true",
            json!("BACKWARD"),
        ),
    ] {
        assert_eq!(read(&broker, &format!("{path}/{route}")), value);
    }
    assert_eq!(
        read(&broker, &format!("{NAMESPACE}/isAllowAutoUpdateSchema")),
        true
    );
}

#[test]
fn policies_go_with_their_topic_and_last_as_long() {
    let mut broker = Broker::start();
    let (stored, transient) = (
        format!("{TOPICS}/t"),
        "/admin/v2/non-persistent/public/default/t",
    );
    broker.create_subscription("t", "s");
    broker.producer("non-persistent://public/default/t").close();
    broker
        .post(&format!("{stored}/messageTTL?messageTTL=5"), "")
        .expect(204);
    broker
        .post(&format!("{transient}/messageTTL?messageTTL=7"), "")
        .expect(204);
    broker.crash_and_restart();
    for (topic, seconds) in [(&*stored, 5), (transient, 7)] {
        assert_eq!(read(&broker, &format!("{topic}/messageTTL")), seconds);
        broker.delete(topic).expect(204);
        broker.put(topic, "").expect(204);
        broker.get(&format!("{topic}/messageTTL")).expect(204);
    }
}
