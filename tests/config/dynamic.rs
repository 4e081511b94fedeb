//! Settings that change while the broker runs.

use std::thread;

use serde_json::json;

use crate::{
    read, script,
    support::{Broker, Setup, Subscribe, wait_until},
};

#[test]
fn a_change_is_validated_outlasts_a_crash_and_can_be_taken_back() {
    let mut broker = Setup::default().set("defaultNumPartitions", 2).start();
    let names = read(&broker, "brokers/configuration");
    let is_live = |key| names.as_array().unwrap().contains(&json!(key));
    assert!(is_live("defaultNumPartitions") && !is_live("clusterName"));
    assert_eq!(read(&broker, "brokers/configuration/values"), json!({}));
    script(
        &broker,
        "
        412 POST brokers/configuration/clusterName/other
        412 POST brokers/configuration/colour/red
        412 POST brokers/configuration/defaultNumPartitions/0
        412 POST brokers/configuration/defaultNumPartitions/many
        412 DELETE brokers/configuration/clusterName
        200 DELETE brokers/configuration/defaultNumPartitions
        200 POST brokers/configuration/defaultNumPartitions/3
        200 POST brokers/configuration/allowAutoTopicCreationType/partitioned
        ",
    );
    broker.crash_and_restart();
    let stored = json!({"defaultNumPartitions": "3", "allowAutoTopicCreationType": "partitioned"});
    assert_eq!(read(&broker, "brokers/configuration/values"), stored);
    let created = |broker: &Broker, topic| {
        let path = format!("persistent/public/default/{topic}/partitions");
        read(broker, &format!("{path}?checkAllowAutoCreation=true"))["partitions"].clone()
    };
    assert_eq!(created(&broker, "a"), 3);
    script(
        &broker,
        "200 DELETE brokers/configuration/defaultNumPartitions",
    );
    assert_eq!(created(&broker, "b"), 2);
    let runtime = read(&broker, "brokers/configuration/runtime");
    assert_eq!(runtime["defaultNumPartitions"], "2");
    assert_eq!(runtime["allowAutoTopicCreationType"], "partitioned");
    assert_eq!(runtime["topicLevelPoliciesEnabled"], "true");
    assert_eq!(runtime["webServicePort"], broker.web.port().to_string());
}

#[test]
fn a_change_reaches_topics_that_are_loaded_or_loading() {
    let broker = Broker::start();
    let topics = Vec::from_iter((0..24).map(|n| format!("t{n}")));
    broker.producer(&topics[0]).send("loaded");
    thread::scope(|scope| {
        for topic in &topics[1..] {
            scope.spawn(|| drop(broker.producer(topic)));
        }
        script(
            &broker,
            "200 POST brokers/configuration/allowAutoSubscriptionCreation/false",
        );
    });
    for topic in &topics {
        let refusal = broker.try_consumer(Subscribe::shared(topic, "s"));
        assert!(refusal.is_err(), "{topic}");
    }
    script(
        &broker,
        "200 DELETE brokers/configuration/allowAutoSubscriptionCreation",
    );
    broker.consumer(Subscribe::shared("t0", "s"));
}

#[test]
fn a_change_reaches_topics_that_are_not_loaded() {
    let broker = Setup::default()
        .set("brokerDeleteInactiveTopicsEnabled", false)
        .set("brokerDeleteInactiveTopicsFrequencySeconds", 1)
        .start();
    script(
        &broker,
        "
        204 PUT persistent/public/default/idle
        200 POST brokers/configuration/brokerDeleteInactiveTopicsEnabled/true
        ",
    );
    let is_gone = || read(&broker, "persistent/public/default") == json!([]);
    wait_until("the idle topic to be deleted", is_gone);
}

#[test]
fn a_switch_takes_other_text_as_false_with_a_warning() {
    let mut broker = Broker::start();
    script(
        &broker,
        "200 POST brokers/configuration/allowAutoTopicCreation/%7Ba%2Fb%7D",
    );
    broker.logged("it counts as false");
    broker.restart();
    let key = "allowAutoTopicCreation";
    assert_eq!(read(&broker, "brokers/configuration/values")[key], "{a/b}");
    assert_eq!(read(&broker, "brokers/configuration/runtime")[key], "false");
}

#[test]
fn secrets_stay_hidden_and_super_users_change_at_once() {
    let broker = Setup::default()
        .set("authenticationEnabled", true)
        .set("authorizationEnabled", true)
        .set("anonymousUserRole", "guest")
        .set("superUserRoles", "guest")
        .set("tokenSecretKey", "data:;base64,hush")
        .start();
    let runtime = read(&broker, "brokers/configuration/runtime");
    assert_eq!(runtime["tokenSecretKey"], "(hidden)");
    assert_eq!(runtime["basicAuthConf"], "");
    script(
        &broker,
        r#"
        412 POST brokers/configuration/tokenSecretKey/hush
        400 PUT clusters/west {"authenticationParameters":"hush","serviceUrl":"hush"}
        204 PUT clusters/west {"authenticationParameters":"hush"}
        200 POST brokers/configuration/superUserRoles/admin
        403 GET brokers/configuration/runtime
        403 GET clusters/west
        200 GET clusters
        "#,
    );
    assert!(!broker.log().contains("hush"));
}
