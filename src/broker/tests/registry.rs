use serde_json::json;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_later_start_keeps_the_users_changes_and_follows_new_ports() {
    let store = Store::empty();
    let broker = store.start().await;
    let first_name = broker.unique_producer_name();
    assert_ne!(broker.unique_producer_name(), first_name);
    broker
        .delete_namespace(namespace("public/default"))
        .await
        .unwrap();
    broker.delete_tenant("public".into()).await.unwrap();
    let (path, edited) = (
        "/admin/clusters/standalone",
        json!({"serviceUrl": "http://lb", "x": 1}),
    );
    store.set(path, edited.to_string()).await;
    broker.shutdown().await.unwrap();

    let broker = store.start().await;
    assert_ne!(broker.unique_producer_name(), first_name);
    assert_eq!(store.json(path).await, edited);
    broker.shutdown().await.unwrap();

    let ports = Ports { broker: 3, web: 4 };
    let broker = store.try_start(Config::default(), ports).await.unwrap();
    assert_eq!(broker.tenants().await.unwrap(), ["pulsar"]);
    assert_eq!(
        store.json(path).await,
        json!({"serviceUrl": "http://localhost:4", "brokerServiceUrl": "pulsar://localhost:3", "x": 1})
    );
}

#[tokio::test(start_paused = true)]
async fn data_of_another_cluster_is_refused_with_the_remedy() {
    let store = Store::empty();
    store.start().await.shutdown().await.unwrap();
    let config = Config::default().with(|it| {
        it.network.cluster_name = "other".into();
    });
    let refusal = store.try_start(config, PORTS).await.err().unwrap();
    assert!(refusal.to_string().contains("set clusterName=standalone"));
}

#[tokio::test(start_paused = true)]
async fn updates_keep_keys_that_we_do_not_know() {
    let store = Store::empty();
    let broker = store.start().await;
    store
        .set("/admin/policies/a", r#"{"adminRoles":["old"],"x":1}"#)
        .await;
    let info = broker.tenant("public").await.unwrap();
    broker.update_tenant("a".into(), info).await.unwrap();
    assert_eq!(
        store.json("/admin/policies/a").await,
        json!({"adminRoles": [], "allowedClusters": ["standalone"], "x": 1})
    );
    store
        .set("/admin/clusters/c", r#"{"serviceUrlTls":"old","x":1}"#)
        .await;
    broker
        .update_cluster("c".into(), Default::default())
        .await
        .unwrap();
    assert_eq!(store.json("/admin/clusters/c").await, json!({"x": 1}));
}

#[tokio::test(start_paused = true)]
async fn lookups_give_the_advertised_address() {
    for (host, url, through) in [
        (None, "pulsar://localhost:1", true),
        (Some("::1"), "pulsar://[::1]:1", true),
        (Some("broker.example"), "pulsar://broker.example:1", false),
    ] {
        let config = Config::default().with(|it| {
            it.network.advertised_address = host.map(Into::into);
        });
        let broker = Store::empty().try_start(config, PORTS).await.unwrap();
        let found = broker.lookup(&name("t"), None).await.unwrap();
        assert_eq!(
            (&*found.urls.broker_url, found.through_service_url),
            (url, through)
        );
        let unknown = broker.lookup(&name("public/none/t"), None).await;
        assert!(matches!(unknown, Err(BrokerError::NotFound(_))));
        let listener = broker.lookup(&name("t"), Some("internal")).await;
        assert!(matches!(listener, Err(BrokerError::Invalid(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_partitions_of_a_partitioned_topic_can_be_opened() {
    let broker = Store::empty().start().await;
    broker.add_partitioned("t", 2).await.unwrap();
    broker.topic(&name("t-partition-1"), false).await.unwrap();
    let whole = broker.topic(&name("t"), true).await;
    assert!(matches!(whole, Err(BrokerError::NotAllowed(_))));
    for stray in ["t-partition-2", "u-partition-0"] {
        let stray = broker.topic(&name(stray), true).await;
        assert!(matches!(stray, Err(BrokerError::NotFound(_))));
    }
    assert_eq!(broker.listed().await, ["t-partition-0", "t-partition-1"]);
    let no_room_for_the_suffix = broker.add_partitioned(&"x".repeat(1020), 1).await;
    assert!(matches!(no_room_for_the_suffix, Err(BrokerError::Name(_))));
}

#[tokio::test(start_paused = true)]
async fn auto_creation_needs_both_the_setting_and_the_request() {
    for (setting, request) in [(false, true), (true, false)] {
        let config = Config::default().with(|it| {
            it.policies.allow_auto_topic_creation = setting;
        });
        let broker = Store::empty().try_start(config, PORTS).await.unwrap();
        let partitions = broker.partitions(&name("t"), request).await;
        assert!(matches!(partitions, Err(BrokerError::NotFound(_))));
        let topic = broker.topic(&name("t"), request).await;
        assert!(matches!(topic, Err(BrokerError::NotFound(_))));
        assert!(broker.listed().await.is_empty());
    }
}
