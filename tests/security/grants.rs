use serde_json::{Value, json};

use crate::{
    authorization::{NAMESPACE, TOPIC, as_root, furnish, furnished, grant, may_look_up},
    client::{connect_as, http_as, produce, subscribe},
    keys::secured,
    support::{Broker, Producer, proto::*},
};

#[test]
fn a_subscription_is_reserved_for_its_roles_until_the_last_is_revoked() {
    let mut broker = furnished();
    grant(&broker, NAMESPACE, "second", "consume");
    let list = format!("{NAMESPACE}/permissions/subscription");
    for name in ["s", "subscription", "a%2Fb+c"] {
        as_root(
            &broker,
            "POST",
            &format!("{list}/{name}"),
            r#"["reader","writer"]"#,
        );
    }
    broker.crash_and_restart();
    let both = ["reader", "writer"];
    let expected = json!({"s": both, "subscription": both, "a/b+c": both});
    assert_eq!(as_root(&broker, "GET", &list, ""), expected);
    let subscribers = || {
        ["admin", "reader", "writer", "second"]
            .map(|role| subscribe(&mut connect_as(&broker, role), "persistent://a/n/u").is_ok())
    };
    // The writer has the name, and still no right to consume.
    assert_eq!(subscribers(), [true, true, false, false]);
    let revoke = |tail| {
        let request = format!("DELETE {NAMESPACE}/permissions/{tail}");
        http_as(&broker, "admin", &request, "").0
    };
    assert_eq!(revoke("s/reader"), 204);
    assert_eq!(subscribers(), [true, false, false, false]);
    let tails = [
        "s/writer",
        "s/writer",
        "subscription/reader",
        "a%2Fb+c/nobody",
    ];
    assert_eq!(tails.map(revoke), [204, 404, 204, 204]);
    assert_eq!(subscribers(), [true, true, false, true]);
    let expected = json!({"subscription": ["writer"], "a/b+c": both});
    assert_eq!(as_root(&broker, "GET", &list, ""), expected);
}

#[test]
fn an_initial_subscription_needs_the_right_to_consume_before_anything_is_created() {
    let broker = furnished();
    let refusal = connect_as(&broker, "writer").request(|request_id| CommandProducer {
        request_id,
        initial_subscription_name: Some("s".into()),
        ..Producer::command("persistent://a/n/u")
    });
    assert_eq!(refusal.unwrap_err().code, ServerError::AuthorizationError);
    let request = "GET /admin/v2/persistent/a/n/u/stats";
    assert_eq!(http_as(&broker, "root", request, "").0, 404);
}

fn batch(broker: &Broker, role: &str, verb: &str, topics: &[&str]) -> u16 {
    let wish = |topic| json!({"topic": topic, "role": "app", "actions": ["produce"]});
    let request = format!("POST /admin/v2/namespaces/{verb}PermissionsOnTopics");
    let body = Value::from_iter(topics.iter().map(wish));
    http_as(broker, role, &request, &body.to_string()).0
}

#[test]
fn a_batch_of_topic_grants_is_for_the_tenants_admin_and_all_or_nothing() {
    let broker = furnished();
    as_root(&broker, "PUT", "/admin/v2/persistent/a/n/u", "");
    let topics = ["persistent://a/n/t", "persistent://a/n/u"];
    let granted = || topics.map(|topic| may_look_up(&broker, "app", topic));
    for (role, named, status) in [
        ("stranger", &topics[..], 403),
        ("writer", &topics, 403),
        ("stranger", &["persistent://b/n/t", topics[0]], 403),
        ("root", &[topics[0], "persistent://public/default/t"], 400),
        ("root", &[], 400),
        ("admin", &[topics[0], "persistent://a/n/absent"], 404),
    ] {
        assert_eq!(
            batch(&broker, role, "grant", named),
            status,
            "{role} {named:?}"
        );
    }
    assert_eq!(granted(), [false; 2]);
    assert_eq!(batch(&broker, "admin", "grant", &topics), 204);
    assert_eq!(batch(&broker, "stranger", "revoke", &topics), 403);
    assert_eq!(granted(), [true; 2]);
    assert_eq!(batch(&broker, "admin", "revoke", &topics[1..]), 204);
    assert_eq!(granted(), [true, false]);
    assert_eq!(batch(&broker, "admin", "revoke", &topics), 204);
    assert_eq!(granted(), [false; 2]);
}

#[test]
fn wildcards_match_at_either_end_and_only_when_they_are_turned_on() {
    let mut broker = furnish(secured().set("authorizationAllowWildcardsMatching", true));
    grant(&broker, NAMESPACE, "team.*", "produce");
    grant(&broker, TOPIC, "*.eu", "consume");
    grant(&broker, NAMESPACE, "a*z", "produce");
    let allowed = |broker: &Broker| {
        [
            "team.one",
            "app.eu",
            "team.*",
            "my.team.one",
            "app.eu.org",
            "abz",
        ]
        .map(|role| may_look_up(broker, role, "a/n/t-partition-0"))
    };
    assert_eq!(allowed(&broker), [true, true, true, false, false, false]);
    assert_eq!(
        produce(
            &mut connect_as(&broker, "app.eu"),
            "persistent://a/n/t-partition-0"
        ),
        Err(ServerError::AuthorizationError)
    );
    broker.setup.unset("authorizationAllowWildcardsMatching");
    broker.restart();
    assert_eq!(allowed(&broker), [false, false, true, false, false, false]);
}

#[test]
fn a_grant_on_a_non_persistent_topic_that_a_client_made_ends_with_the_topic() {
    let mut broker = furnished();
    let (name, path) = ("non-persistent://a/n/x", "/admin/v2/non-persistent/a/n/x");
    produce(&mut connect_as(&broker, "writer"), name).unwrap();
    grant(&broker, path, "app", "consume");
    broker.restart();
    assert!(may_look_up(&broker, "app", name));
    as_root(&broker, "DELETE", path, "");
    assert!(!may_look_up(&broker, "app", name));
}

#[test]
fn expiring_on_all_subscriptions_needs_the_right_to_each_and_moves_none_without() {
    let broker = furnished();
    grant(&broker, NAMESPACE, "second", "consume");
    for name in ["open", "reserved"] {
        as_root(&broker, "PUT", &format!("{TOPIC}/subscription/{name}"), "");
    }
    let reserve = format!("{NAMESPACE}/permissions/subscription/reserved");
    as_root(&broker, "POST", &reserve, r#"["reader"]"#);
    let message = r#"{"messages": [{"payload": "m"}]}"#;
    as_root(&broker, "POST", "/topics/persistent/a/n/t", message);
    let expire = format!("POST {TOPIC}/all_subscription/expireMessages/0");
    for (role, status, left) in [("writer", 403, 2), ("second", 403, 2), ("reader", 204, 0)] {
        assert_eq!(http_as(&broker, role, &expire, "").0, status, "{role}");
        let backlog = as_root(&broker, "GET", &format!("{TOPIC}/backlog"), "");
        assert_eq!(backlog["messageBacklog"], left, "{role}");
    }
}
