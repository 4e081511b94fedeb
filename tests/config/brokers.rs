//! The broker's account of itself, its probes and its shutdown.

use std::fs;

use serde_json::json;

use crate::{
    read, script,
    support::{Broker, Setup, Subscribe},
};

#[test]
fn the_one_broker_leads_and_owns_every_bundle() {
    let broker = Broker::start();
    let id = format!("localhost:{}", broker.web.port());
    assert_eq!(read(&broker, "brokers/standalone"), json!([id]));
    let leader = json!({"brokerId": id, "serviceUrl": format!("http://{id}")});
    assert_eq!(read(&broker, "brokers/leaderBroker"), leader);
    let internal = read(&broker, "brokers/internal-configuration");
    assert_eq!(internal["ledgersRootPath"], "/ledgers");
    script(
        &broker,
        &format!(
            r#"
            204 PUT namespaces/public/two {{"bundles":{{"numBundles":2}}}}
            204 POST clusters/standalone/namespaceIsolationPolicies/p {{"namespaces":["public/t.*"],"primary":["local"],"secondary":["local.*"],"auto_failover_policy":{{"policy_type":"min_available","parameters":{{"min_limit":"1","usage_threshold":"80"}}}}}}
            200 GET brokers/health?topicVersion=V2&brokerId={id}
            404 GET brokers/health?brokerId=other:8080
            200 GET brokers/standalone/http:%2F%2F{id}/ownedNamespaces
            404 GET brokers/standalone/other:8080/ownedNamespaces
            404 GET brokers/east/{id}/ownedNamespaces
            "#
        ),
    );
    let owned = read(&broker, &format!("brokers/standalone/{id}/ownedNamespaces"));
    assert_eq!(owned.as_object().unwrap().len(), 4 + 4 + 2);
    assert_eq!(
        owned["public/default/0x00000000_0x40000000"],
        json!({"broker_assignment": "shared", "is_controlled": false, "is_active": true})
    );
    assert_eq!(
        owned["public/two/0x80000000_0xffffffff"],
        json!({"broker_assignment": "secondary", "is_controlled": true, "is_active": true})
    );
}

#[test]
fn the_status_page_follows_its_file_and_needs_no_credentials() {
    let setup = Setup::default();
    let file = setup.scratch().join("status");
    let token = "org.apache.pulsar.broker.authentication.AuthenticationProviderToken";
    let mut broker = setup
        .set("statusFilePath", file.display())
        .set("authenticationEnabled", true)
        .set("authenticationProviders", token)
        .set("tokenSecretKey", format!("data:;base64,{}", "A".repeat(44)))
        .start();
    broker.get("/admin/v2/brokers/ready").expect(401);
    broker.get("/status.html").expect(404);
    fs::write(&file, "").unwrap();
    assert_eq!(broker.get("/status.html").expect(200).body, "OK");
    broker.setup.unset("statusFilePath");
    broker.restart();
    broker.get("/status.html").expect(404);
}

#[test]
fn a_quota_check_leaves_no_backlog_over_an_evicting_quota() {
    let broker = Broker::start();
    drop(broker.consumer(Subscribe::shared("t", "s")));
    let mut producer = broker.producer("t");
    for _ in 0..20 {
        producer.send("x".repeat(1000).as_str());
    }
    script(
        &broker,
        r#"
        204 POST namespaces/public/default/backlogQuota {"limitSize":5000,"policy":"consumer_backlog_eviction"}
        204 GET brokers/backlog-quota-check
        "#,
    );
    assert!(broker.backlog("t", "s") <= 5);
}

#[test]
fn a_shutdown_over_rest_is_as_orderly_as_a_signal() {
    let mut broker = Broker::start();
    drop(broker.consumer(Subscribe::shared("t", "s")));
    broker.producer("t").send("kept");
    script(
        &broker,
        "
        400 POST brokers/shutdown?maxConcurrentUnloadPerSec=many
        204 POST brokers/shutdown?maxConcurrentUnloadPerSec=0&forcedTerminateTopic=true
        ",
    );
    broker.logged("stopped");
    // This checks the exit status.
    broker.restart();
    assert_eq!(broker.backlog("t", "s"), 1);
}

#[test]
fn missing_features_are_named() {
    let broker = Broker::start();
    script(&broker, "501 PUT worker/rebalance");
    for (path, feature) in [
        (
            "v2/persistent/public/default/t/shadowTopics",
            "shadow topics",
        ),
        ("v2/worker/cluster", "Functions"),
        ("v2/worker/cluster/leader/ready", "Functions"),
        ("v2/worker/leader/drain", "functions"),
        ("v2/worker-stats/metrics", "worker-stats/metrics"),
        ("v3/functions/public/default", "Functions"),
        ("v3/sink/public/default/a", "sinks"),
        ("v3/packages/function/public/default", "package"),
    ] {
        let refusal = broker.get(&format!("/admin/{path}")).expect(501).json();
        assert!(
            refusal["reason"].as_str().unwrap().contains(feature),
            "{refusal}"
        );
    }
}
