use std::thread;

use serde_json::{Value, json};

use crate::{
    client::{bearer, connect_as, http, http_as, look_up, produce, subscribe},
    keys::secured,
    support::{Broker, Setup, proto::*},
};

pub const NAMESPACE: &str = "/admin/v2/namespaces/a/n";
pub const TOPIC: &str = "/admin/v2/persistent/a/n/t";

#[track_caller]
pub fn as_root(broker: &Broker, method: &str, path: &str, body: &str) -> Value {
    let (status, body) = http_as(broker, "root", &format!("{method} {path}"), body);
    assert!(
        matches!(status, 200 | 204),
        "{method} {path}: {status} {body}"
    );
    body
}

/// `admin` runs tenant `a`, where `writer` and `reader` have grants. `stranger` runs tenant `b`.
pub fn furnished() -> Broker {
    furnish(secured())
}

pub fn furnish(setup: Setup) -> Broker {
    let broker = setup.start();
    for (tenant, admin) in [("a", "admin"), ("b", "stranger")] {
        let info = json!({"adminRoles": [admin], "allowedClusters": ["standalone"]});
        as_root(
            &broker,
            "PUT",
            &format!("/admin/v2/tenants/{tenant}"),
            &info.to_string(),
        );
    }
    as_root(&broker, "PUT", NAMESPACE, "");
    as_root(&broker, "PUT", &format!("{TOPIC}/partitions"), "2");
    grant(&broker, NAMESPACE, "writer", "produce");
    grant(&broker, NAMESPACE, "reader", "consume");
    broker
}

#[track_caller]
pub fn grant(broker: &Broker, owner: &str, role: &str, action: &str) {
    as_root(
        broker,
        "POST",
        &format!("{owner}/permissions/{role}"),
        &json!([action]).to_string(),
    );
}

pub fn may_look_up(broker: &Broker, role: &str, topic: &str) -> bool {
    let mut connection = connect_as(broker, role);
    let counted = connection.request(|request_id| CommandPartitionedTopicMetadata {
        topic: topic.into(),
        request_id,
        ..Default::default()
    });
    let counted = counted.unwrap().partition_metadata_response.unwrap();
    let refused = look_up(&mut connection, topic, "").error() == ServerError::AuthorizationError;
    assert_eq!(counted.error() == ServerError::AuthorizationError, refused);
    !refused
}

#[test]
fn each_route_is_open_to_the_roles_that_need_it_and_checked_before_its_body() {
    let broker = furnished();
    let legacy = "/admin/namespaces/a/standalone/old";
    as_root(&broker, "PUT", legacy, "");
    grant(&broker, legacy, "writer", "produce");
    grant(&broker, legacy, "reader", "consume");
    let everyone = "admin writer reader stranger";
    let (granted, readers) = ("admin writer reader", "admin reader");
    for (request, allowed) in [
        ("GET /admin/v2/clusters", everyone),
        ("GET /admin/v2/brokers/version", everyone),
        ("GET /admin/v2/brokers/health", ""),
        ("GET /admin/v2/clusters/standalone", ""),
        ("PUT /admin/v2/clusters/c", ""),
        ("GET /admin/v2/tenants", ""),
        ("POST /admin/v2/tenants/a", ""),
        ("GET /admin/v2/unheard-of", ""),
        ("POST /metrics", ""),
        ("PUT /admin/v2/namespaces/a/n/unload", ""),
        ("PUT /admin/namespaces/a/standalone/old/unload", ""),
        ("GET /admin/v2/namespaces/a", "admin"),
        ("GET /admin/v2/namespaces/a/n", "admin"),
        ("PUT /admin/v2/namespaces/a/new", "admin"),
        ("GET /admin/v2/namespaces/a/absent/topics", "admin"),
        ("GET /admin/v2/namespaces/absent/n/topics", ""),
        ("POST /admin/v2/namespaces/a/n/retention", "admin"),
        ("POST /admin/v2/namespaces/a/n/permissions/reader", "admin"),
        (
            "POST /admin/namespaces/a/standalone/old/permissions/reader",
            "admin",
        ),
        ("GET /admin/v2/namespaces/a/n/topics", granted),
        (
            "GET /admin/namespaces/a/standalone/old/destinations",
            granted,
        ),
        ("GET /admin/v2/persistent/a/n", granted),
        ("GET /admin/v2/persistent/a/n/partitioned", granted),
        ("DELETE /admin/v2/persistent/a/n/absent", "admin"),
        ("DELETE /admin/persistent/a/standalone/old/stats", "admin"),
        ("PUT /admin/v2/persistent/a/n/u/partitions", "admin"),
        ("GET /admin/v2/persistent/a/n/t/permissions", "admin"),
        ("GET /admin/v2/persistent/a/n/t/partitions", granted),
        ("GET /admin/v2/non-persistent/a/n/t/partitions", granted),
        (
            "GET /admin/persistent/a/standalone/old/t/partitions",
            granted,
        ),
        ("GET /admin/v2/persistent/a/n/t/partitioned-stats", granted),
        ("GET /lookup/v2/topic/persistent/a/n/t", granted),
        (
            "GET /lookup/v2/destination/persistent/a/standalone/old/t",
            granted,
        ),
        ("GET /admin/v2/persistent/a/n/t/subscriptions", readers),
        ("GET /admin/v2/persistent/a/n/t/ledger/1/entry/1", readers),
        ("PUT /admin/v2/persistent/a/n/t/subscription/s", readers),
        (
            "PUT /admin/persistent/a/standalone/old/t/subscription/s",
            readers,
        ),
        (
            "POST /admin/persistent/a/standalone/old/t/subscription/s/skip_all",
            readers,
        ),
        (
            "POST /admin/persistent/a/standalone/old/t/subscription/s/skip/1",
            readers,
        ),
        (
            "GET /admin/persistent/a/standalone/old/t/subscription/s/properties",
            readers,
        ),
        (
            "GET /admin/persistent/a/standalone/old/t/ledger/1/entry/0",
            readers,
        ),
        ("GET /admin/schemas/a/standalone/old/t/schemas", granted),
        ("POST /admin/v2/namespaces/a/n/clearBacklog", readers),
        ("GET /admin/v2/schemas/a/n/t/schema", granted),
        ("GET /admin/schemas/a/standalone/old/t/schema", granted),
        ("POST /admin/v2/schemas/a/n/t/schema", "admin writer"),
        ("DELETE /admin/v2/schemas/a/n/t/schema", "admin"),
    ] {
        let body = "{not json";
        for header in ["", &bearer("a.b.c")] {
            assert_eq!(http(broker.web, request, header, body).0, 401, "{request}");
        }
        for role in everyone.split(' ').chain(["root"]) {
            let (status, reason) = http_as(&broker, role, request, body);
            let refused = role != "root" && !allowed.contains(role);
            assert!(!matches!(status, 0 | 401), "{role}: {request}: {status}");
            assert_eq!(status == 403, refused, "{role}: {request}: {reason}");
        }
    }
}

#[test]
fn producing_and_consuming_each_need_their_grant() {
    let broker = furnished();
    let outcome = |allowed| {
        if allowed {
            Ok(())
        } else {
            Err(ServerError::AuthorizationError)
        }
    };
    for (role, writes, reads) in [
        ("admin", true, true),
        ("writer", true, false),
        ("reader", false, true),
        ("stranger", false, false),
    ] {
        let (mut connection, topic) = (connect_as(&broker, role), "persistent://a/n/t-partition-0");
        assert_eq!(may_look_up(&broker, role, topic), writes || reads, "{role}");
        assert_eq!(produce(&mut connection, topic), outcome(writes), "{role}");
        assert_eq!(subscribe(&mut connection, topic), outcome(reads), "{role}");
        let listed = connection.request(|request_id| CommandGetTopicsOfNamespace {
            request_id,
            namespace: "a/n".into(),
            ..Default::default()
        });
        assert_eq!(
            listed.map(drop).map_err(|it| it.code),
            outcome(writes || reads),
            "{role}"
        );
    }
}

#[test]
fn any_role_may_find_the_transaction_coordinators_and_nothing_else_there() {
    let broker = secured().set("transactionCoordinatorEnabled", true).start();
    let assign = "pulsar/system/transaction_coordinator_assign";
    assert!(may_look_up(&broker, "guest", assign));
    assert!(may_look_up(
        &broker,
        "guest",
        &format!("{assign}-partition-0")
    ));
    assert!(!may_look_up(&broker, "guest", "pulsar/system/other"));
}

#[test]
fn a_grant_on_a_topic_covers_its_partitions_survives_a_crash_and_ends_with_it() {
    let mut broker = furnished();
    let role = "a+b@example.com";
    grant(&broker, TOPIC, "a+b%40example.com", "consume");
    grant(&broker, TOPIC, "writer", "consume");
    grant(
        &broker,
        &format!("{TOPIC}-partition-1"),
        "writer",
        "consume",
    );
    broker.crash_and_restart();
    assert_eq!(
        as_root(&broker, "GET", &format!("{TOPIC}/permissions"), ""),
        json!({role: ["consume"], "reader": ["consume"], "writer": ["produce", "consume"]})
    );
    let topics = [
        "a/n/t",
        "a/n/t-partition-1",
        "a/n/u",
        "non-persistent://a/n/t",
    ];
    assert_eq!(
        topics.map(|it| may_look_up(&broker, role, it)),
        [true, true, false, false]
    );
    for (request, body, status) in [
        (format!("DELETE {TOPIC}/permissions/reader"), "", 204),
        (format!("GET {TOPIC}2/permissions"), "", 404),
        (format!("DELETE {TOPIC}/permissions/writer"), "", 204),
        (format!("DELETE {NAMESPACE}/permissions/writer"), "", 204),
        (format!("POST {TOPIC}/permissions/x"), r#"["fly"]"#, 400),
        (format!("POST {TOPIC}2/permissions/x"), "[]", 404),
        (format!("POST {NAMESPACE}2/permissions/x"), "[]", 404),
    ] {
        assert_eq!(
            http_as(&broker, "admin", &request, body).0,
            status,
            "{request}"
        );
    }
    assert!(!may_look_up(&broker, "writer", "a/n/t"));
    assert!(!may_look_up(&broker, "writer", "a/n/t-partition-1"));
    as_root(&broker, "DELETE", &format!("{TOPIC}/partitions"), "");
    as_root(&broker, "PUT", TOPIC, "");
    assert!(!may_look_up(&broker, role, "a/n/t"));
}

#[test]
fn grants_and_policies_that_are_written_at_once_all_last() {
    let broker = &furnished();
    thread::scope(|scope| {
        for number in 0..12 {
            scope.spawn(move || grant(broker, NAMESPACE, &format!("role{number}"), "produce"));
        }
        as_root(broker, "POST", &format!("{NAMESPACE}/messageTTL"), "77");
    });
    let policies = as_root(broker, "GET", NAMESPACE, "");
    let grants = policies["auth_policies"]["namespace_auth"].as_object();
    assert_eq!(grants.unwrap().len(), 14);
    assert_eq!(policies["message_ttl_in_seconds"], 77);
}

#[test]
fn a_new_namespace_may_bring_its_grants() {
    let broker = furnished();
    let create = |auth: Value| {
        let body = json!({ "auth_policies": auth }).to_string();
        http_as(&broker, "admin", "PUT /admin/v2/namespaces/a/new", &body).0
    };
    assert_eq!(create(json!({"namespace_auth": {"x": ["fly"]}})), 412);
    assert_eq!(create(json!({"namespaceAuth": {}})), 412);
    let auth = json!({
        "namespace_auth": {"x": ["consume"], "y": ["consume"]},
        "destination_auth": null,
        "subscription_auth_roles": {"s": ["x"]},
    });
    assert_eq!(create(auth), 204);
    assert!(may_look_up(&broker, "y", "a/new/t") && !may_look_up(&broker, "z", "a/new/t"));
    let request = "PUT /admin/v2/persistent/a/new/t/subscription/s";
    assert_eq!(
        ["x", "y"].map(|role| http_as(&broker, role, request, "").0),
        [204, 403]
    );
}

#[test]
fn only_the_anonymous_role_is_told_that_a_tenant_does_not_exist() {
    let broker = furnish(secured().set("anonymousUserRole", "guest"));
    let request = |tenant: &str| format!("POST /admin/v2/namespaces/{tenant}/n/autoTopicCreation");
    for tenant in ["a", "absent"] {
        let reason = format!(r#"role "stranger" is not authorized to manage tenant {tenant}"#);
        let refusal = http_as(&broker, "stranger", &request(tenant), "");
        assert_eq!(refusal, (403, json!({ "reason": reason })));
    }
    let refusal = http(broker.web, &request("absent"), "", "");
    assert_eq!(refusal, (403, json!({"reason": "Tenant does not exist"})));
}
