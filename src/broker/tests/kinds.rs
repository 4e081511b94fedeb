use super::*;
use crate::{broker::catalog::INTENTS, names::Domain};

const LIGHT: &str = "non-persistent://public/default";

async fn light_topics(broker: &Broker) -> Vec<String> {
    let default = namespace("public/default");
    let topics = broker.topics_in(&default, &[Domain::NonPersistent]).await;
    Vec::from_iter(topics.unwrap().iter().map(|it| it.local().to_owned()))
}

#[tokio::test(start_paused = true)]
async fn only_a_non_persistent_topic_that_a_client_created_goes_when_unused() {
    let store = Store::empty();
    let config = Config::default().with(|it| {
        it.policies.delete_inactive_topics_enabled = false;
    });
    let broker = store.try_start(config, PORTS).await.unwrap();
    let [asked, used] = ["asked", "used"].map(|local| name(&format!("{LIGHT}/{local}")));
    broker.create_topic(asked.clone()).await.unwrap();
    broker
        .add_partitioned(&format!("{LIGHT}/p"), 1)
        .await
        .unwrap();
    for topic in [&asked, &name(&format!("{LIGHT}/p-partition-0"))] {
        broker.topic(topic, true).await.unwrap();
    }
    for _ in 0..5 {
        broker.topic(&used, true).await.unwrap();
        pass(55).await;
        assert_eq!(
            light_topics(&broker).await,
            ["asked", "p-partition-0", "used"]
        );
    }
    pass(70).await;
    assert_eq!(light_topics(&broker).await, ["asked", "p-partition-0"]);
    assert_eq!(broker.loaded().len(), 2);
    assert!(store.is_empty("/managed-ledgers").await);
}

#[tokio::test(start_paused = true)]
async fn deleting_a_non_persistent_topic_survives_a_crash_and_spares_its_namesake() {
    for partitioned in [false, true] {
        let (store, light) = (Store::empty(), format!("{LIGHT}/t"));
        let broker = store.start().await;
        broker.add_subscription("t", "s").await.unwrap();
        match partitioned {
            true => broker.add_partitioned(&light, 2).await.unwrap(),
            false => broker.create_topic(name(&light)).await.unwrap(),
        }
        let deletion = broker.delete_topic(name(&light), partitioned, false);
        for store in store.crashes_during(deletion).await {
            let broker = store.start().await;
            assert!(light_topics(&broker).await.is_empty());
            pass(1).await;
            assert!(light_topics(&broker).await.is_empty() && store.is_empty(INTENTS).await);
            assert_eq!(broker.subscription_counts("t").await, [1]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_legacy_namespace_never_shares_its_paths_with_a_current_one() {
    let store = Store::empty();
    let broker = store.start().await;
    broker.add_namespace("public/standalone/n").await.unwrap();
    broker.add_namespace("public/global").await.unwrap();
    for refused in ["public/standalone", "public/global/n", "public/west/n"] {
        let refusal = broker.add_namespace(refused).await;
        assert!(matches!(refusal, Err(BrokerError::Invalid(_))), "{refused}");
    }
    let all = ["public/default", "public/global", "public/standalone/n"];
    assert_eq!(
        broker.namespaces("public").await.unwrap(),
        all.map(namespace)
    );

    let topic = "persistent://public/standalone/n/t";
    broker.add_subscription(topic, "s").await.unwrap();
    assert!(
        !store
            .is_empty("/managed-ledgers/public/standalone/n/persistent/t")
            .await
    );
    for store in store
        .crashes_during(broker.delete_topic(name(topic), false, true))
        .await
    {
        store.start().await;
        pass(1).await;
        assert!(store.is_empty("/managed-ledgers").await && store.is_empty(INTENTS).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_was_never_loaded_becomes_inactive_too() {
    let broker = Store::empty().start().await;
    pass(5).await;
    broker.create_topic(name("t")).await.unwrap();
    pass(300).await;
    assert!(broker.listed().await.is_empty());
}
