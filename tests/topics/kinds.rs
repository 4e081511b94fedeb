use serde_json::json;

use crate::{
    read, script,
    support::{Broker, Producer, Subscribe, proto::ServerError},
};

fn light(local: &str) -> String {
    format!("non-persistent://public/default/{local}")
}

#[test]
fn non_persistent_topics_are_created_listed_and_deleted_apart_from_their_namesakes() {
    let mut broker = Broker::start();
    script(
        &broker,
        "
        204 PUT ~/t
        204 PUT ^/t
        409 PUT ^/t/partitions 2
        204 PUT ^/p/partitions 1
        204 POST ^/p/partitions 2
        404 GET ~/p/partitions
        406 POST ^/t/terminate
        405 GET ^/t/lastMessageId
        200 GET /lookup/v2/topic/non-persistent/public/default/t
        ",
    );
    let mut consumer = broker.consumer(Subscribe::shared(&light("used"), "s"));
    consumer.flow(1);
    consumer.connection.ping();
    broker.producer(&light("used")).send("x");
    assert_eq!(consumer.receive().text(), "x");
    assert_eq!(read(&broker, "^/used/stats")["msgInCounter"], 1);
    script(&broker, "412 DELETE ^/used");
    let all = ["p-partition-0", "p-partition-1", "t", "used"].map(light);
    assert_eq!(read(&broker, "^"), json!(all));

    broker.crash_and_restart();
    assert_eq!(read(&broker, "^"), json!(all[..3]));
    assert_eq!(read(&broker, "^/partitioned"), json!([light("p")]));
    assert_eq!(
        read(&broker, "^/p/partitioned-stats")["metadata"]["partitions"],
        2
    );
    script(
        &broker,
        "
        204 DELETE ^/t
        204 DELETE ~/t
        409 DELETE /admin/v2/namespaces/public/default
        204 DELETE ^/p/partitions
        204 DELETE /admin/v2/namespaces/public/default
        ",
    );
}

#[test]
fn non_persistent_topics_can_be_turned_off_and_their_remains_deleted() {
    let mut broker = Broker::start();
    script(&broker, "204 PUT ^/old");
    broker.setup.change("enableNonPersistentTopics", false);
    broker.restart();
    for topic in ["old", "new"] {
        let refusal = broker.try_producer(Producer::command(&light(topic)));
        let refusal = refusal.err().unwrap();
        assert_eq!(refusal.code, ServerError::NotAllowedError);
        assert!(refusal.message.contains("enableNonPersistentTopics"));
    }
    script(
        &broker,
        "405 PUT ^/t\n405 PUT ^/t/partitions 1\n204 DELETE ^/old",
    );
}

#[test]
fn a_legacy_namespace_is_made_and_used_through_the_old_routes() {
    let mut broker = Broker::start();
    script(
        &broker,
        r#"
        204 PUT /admin/namespaces/public/standalone/n {"numBundles":2}
        409 PUT /admin/namespaces/public/standalone/n
        204 PUT /admin/namespaces/public/global/n
        412 PUT /admin/namespaces/public/west/n
        204 POST /admin/namespaces/public/global/n/messageTTL 60
        200 GET /admin/namespaces/public/global/n/backlogQuotaMap
        204 POST /admin/namespaces/public/global/n/permissions/r ["consume"]
        204 PUT /admin/persistent/public/standalone/n/p/partitions 1
        204 PUT /admin/non-persistent/public/standalone/n/light
        204 PUT /admin/persistent/public/standalone/n/a+b/subscription/x%252Fy
        404 GET /lookup/v2/destination/persistent/public/standalone/none/t
        404 GET /admin/schemas/public/standalone/n/t/schema
        501 GET /admin/persistent/public/standalone/n/p/nothing
        "#,
    );
    let topic = "persistent://public/standalone/n/a b";
    broker.producer(topic).send("kept");
    broker.crash_and_restart();
    let mut consumer = broker.consumer(Subscribe::shared(topic, "x/y"));
    consumer.flow(1);
    assert_eq!(consumer.receive().text(), "kept");

    let found = read(
        &broker,
        "/lookup/v2/destination/persistent/public/standalone/n/a+b",
    );
    assert_eq!(
        found["brokerUrl"],
        format!("pulsar://localhost:{}", broker.address.port())
    );
    let all = json!(["public/default", "public/global/n", "public/standalone/n"]);
    assert_eq!(read(&broker, "/admin/namespaces/public"), all);
    assert_eq!(read(&broker, "/admin/v2/namespaces/public"), all);
    let namespace = "/admin/namespaces/public/standalone/n";
    assert_eq!(read(&broker, namespace)["bundles"]["numBundles"], 2);
    assert_eq!(
        read(&broker, &format!("{namespace}/destinations?mode=ALL")),
        json!([
            topic,
            "persistent://public/standalone/n/p-partition-0",
            "non-persistent://public/standalone/n/light"
        ])
    );
    let partitions = "/admin/persistent/public/standalone/n/p/partitions";
    assert_eq!(read(&broker, partitions)["partitions"], 1);
    script(
        &broker,
        "
        412 DELETE /admin/persistent/public/standalone/n/a+b
        204 DELETE /admin/persistent/public/standalone/n/a+b?force=true
        204 DELETE /admin/persistent/public/standalone/n/p/partitions
        204 DELETE /admin/non-persistent/public/standalone/n/light
        204 DELETE /admin/namespaces/public/standalone/n
        204 PUT /admin/v2/namespaces/public/standalone
        ",
    );
}

#[test]
fn system_topics_are_listed_only_on_request() {
    let (broker, system) = (Broker::start(), "/admin/v2/persistent/pulsar/system");
    let name = "transaction_coordinator_assign";
    script(&broker, &format!("204 PUT {system}/{name}/partitions 1"));
    script(
        &broker,
        &format!("405 POST {system}/{name}/terminate/partitions"),
    );
    for list in [system.to_owned(), format!("{system}/partitioned")] {
        assert_eq!(read(&broker, &list), json!([]));
        let all = read(&broker, &format!("{list}?includeSystemTopic=true"));
        assert!(all[0].as_str().unwrap().contains(name));
    }
}
