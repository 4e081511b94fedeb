//! Schemas through races, crashes, damage and a full disk.

use futures_util::{FutureExt, future::join_all};

use super::*;
use crate::{
    bookie::BookieState,
    names::EntryId,
    protocol::proto::{Schema, schema::Type},
};

const LOCATOR: &str = "/schemas/public/default/t";

/// Any two of these are fully compatible.
fn schema(field: usize) -> Schema {
    let field = format!(r#"{{"name":"f{field}","type":"int","default":0}}"#);
    Schema {
        r#type: Type::Avro.into(),
        schema_data: format!(r#"{{"type":"record","name":"R","fields":[{field}]}}"#).into(),
        ..Schema::default()
    }
}

impl Broker {
    async fn upload(&self, field: usize) -> Result<i64, BrokerError> {
        self.upload_schema(&name("t"), &schema(field)).await
    }

    async fn schema_numbers(&self) -> Vec<i64> {
        let versions = self.schemas(&name("t")).await.unwrap();
        versions.iter().map(|it| it.number).collect()
    }

    async fn ledgers_at_rest(&self) -> usize {
        pass(1).await;
        self.logs().ledgers().list().await.unwrap().len()
    }
}

#[tokio::test(start_paused = true)]
async fn racing_partitions_give_each_schema_one_version() {
    let broker = &Store::empty().start().await;
    broker.add_partitioned("t", 8).await.unwrap();
    let admit = |n: usize| async move {
        let partition = name("t").partition(n as u32 % 8).unwrap();
        let schema = schema(n % 3);
        (broker
            .admit_producer_schema(&partition, Some(&schema))
            .await)
            .unwrap()
    };
    let versions = join_all((0..24).map(admit)).await;
    for (n, version) in versions.iter().enumerate() {
        let number = i64::from_be_bytes(version[..].try_into().unwrap());
        let stored = broker.schema(&name("t"), Some(number)).await.unwrap();
        assert_eq!(stored.schema.schema_data, schema(n % 3).schema_data);
    }
    assert_eq!(broker.schema_numbers().await, [0, 1, 2]);
    assert_eq!(broker.ledgers_at_rest().await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_crash_leaves_a_change_whole_or_undone_and_no_ledger_for_good() {
    for (change, after) in [("add", &[0, 1, 2][..]), ("mark", &[]), ("erase", &[])] {
        let store = Store::empty();
        let broker = store.start().await;
        broker.upload(0).await.unwrap();
        broker.upload(1).await.unwrap();
        let run = async {
            match change {
                "add" => assert_eq!(broker.upload(2).await, Ok(2)),
                "mark" => assert_eq!(broker.delete_schema(&name("t"), false).await, Ok(Some(2))),
                _ => assert_eq!(broker.delete_schema(&name("t"), true).await, Ok(None)),
            }
        };
        for crashed in store.crashes_during(run).await {
            let broker = crashed.start().await;
            let numbers = broker.schema_numbers().await;
            assert!(
                numbers == [0, 1] || numbers == after,
                "{change}: {numbers:?}"
            );
            broker.upload(9).await.unwrap();
            let marks = usize::from(change == "mark" && numbers.is_empty());
            assert_eq!(broker.ledgers_at_rest().await, numbers.len() + 1 + marks);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_to_the_locator_is_settled_by_the_next_attempt() {
    let store = Store::empty();
    let broker = store.start().await;
    broker.upload(0).await.unwrap();
    store.cluster.metadata.lose_next_reply(LOCATOR);
    broker.upload(1).await.unwrap_err();
    assert_eq!(broker.upload(1).await, Ok(1));
    store.cluster.metadata.fail_next_write(LOCATOR);
    broker.upload(2).await.unwrap_err();
    assert_eq!(broker.upload(2).await, Ok(2));
    assert_eq!(broker.ledgers_at_rest().await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_refuses_only_new_versions() {
    let store = Store::empty();
    let broker = store.start().await;
    broker.upload(0).await.unwrap();
    store.cluster.bookies[0].set_state(BookieState::ReadOnly);
    assert_eq!(broker.upload(1).await, Err(BrokerError::DiskFull));
    assert_eq!(broker.upload(0).await, Ok(0));
    assert_eq!(broker.delete_schema(&name("t"), false).await, Ok(Some(1)));
}

#[tokio::test(start_paused = true)]
async fn damage_is_reported_and_never_read_as_no_schema() {
    for locator in [true, false] {
        let store = Store::empty();
        let broker = store.start().await;
        broker.upload(0).await.unwrap();
        let ledger = broker.logs().ledgers().list().await.unwrap()[0];
        let store = Store::over(store.cluster.snapshot());
        if locator {
            store.set(LOCATOR, "\x0a\x7f").await;
        } else {
            assert!(store.cluster.bookies[0].corrupt(ledger, EntryId::FIRST));
        }
        let broker = store.start().await;
        assert!(matches!(
            broker.upload(1).await,
            Err(BrokerError::Storage(_))
        ));
        broker.upload_schema(&name("u"), &schema(0)).await.unwrap();
        assert_eq!(broker.ledgers_at_rest().await, 2);
        broker.delete_schema(&name("t"), true).await.unwrap();
        assert_eq!(broker.ledgers_at_rest().await, 1);
        assert_eq!(broker.upload(1).await, Ok(0));
    }
}

#[tokio::test(start_paused = true)]
async fn schemas_go_with_their_topic_or_namespace() {
    let store = Store::empty();
    let broker = store.start().await;
    broker.add_partitioned("t", 2).await.unwrap();
    broker.upload(0).await.unwrap();
    (broker
        .upload_schema(&name("never created"), &schema(0))
        .await)
        .unwrap();
    broker.delete_topic(name("t"), true, false).await.unwrap();
    assert!(broker.schema_numbers().await.is_empty());
    assert_eq!(broker.ledgers_at_rest().await, 1);
    (broker
        .delete_namespace_schemas(&namespace("public/default"))
        .await)
        .unwrap();
    assert_eq!(broker.ledgers_at_rest().await, 0);
    assert!(store.is_empty("/schemas").await);
}

impl Broker {
    /// While this is held no schema can be parsed, as if others took long.
    async fn all_parsers(&self) -> tokio::sync::SemaphorePermit<'_> {
        self.0.schemas.parsers.0.acquire_many(2).await.unwrap()
    }

    fn admit_later(&self, topic: TopicName, field: usize) -> tokio::task::JoinHandle<i64> {
        let broker = self.clone();
        tokio::spawn(async move {
            (broker
                .register_producer_schema(&topic, &schema(field))
                .await)
                .unwrap()
        })
    }
}

#[tokio::test(start_paused = true)]
async fn a_schema_waits_for_a_parser_and_is_parsed_once_for_all_partitions() {
    let broker = Store::empty().start().await;
    broker.add_partitioned("t", 8).await.unwrap();
    let busy = broker.all_parsers().await;
    let admissions =
        Vec::from_iter((0..8).map(|n| broker.admit_later(name("t").partition(n).unwrap(), 0)));
    pass(1).await;
    assert!(admissions.iter().all(|it| !it.is_finished()));
    drop(busy);
    // The queue is fair, so only a parse that was already waiting gets in before this.
    let _busy = broker.all_parsers().await;
    pass(1).await;
    assert!(admissions.iter().all(|it| it.is_finished()));
    assert_eq!(broker.schema_numbers().await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_check_holds_no_lock_and_is_repeated_if_the_history_has_changed() {
    let broker = Store::empty().start().await;
    broker.upload(0).await.unwrap();
    let busy = broker.all_parsers().await;
    let admission = broker.admit_later(name("t"), 1);
    pass(1).await;
    let scope = crate::broker::locks::Scope::Namespace(namespace("public/default"));
    assert!(broker.0.locks.exclusive(scope).now_or_never().is_some());
    assert_eq!(broker.upload(0).await, Ok(0));
    assert_eq!(broker.delete_schema(&name("t"), false).await, Ok(Some(1)));
    drop(busy);
    assert_eq!(admission.await.unwrap(), 2);
    assert_eq!(broker.schema_numbers().await, [2]);
}

#[tokio::test(start_paused = true)]
async fn a_history_stays_while_either_namesake_exists() {
    let twins = [name("t"), name("non-persistent://public/default/t")];
    for first in [0, 1] {
        let broker = Store::empty().start().await;
        for twin in &twins {
            broker.create_topic(twin.clone()).await.unwrap();
        }
        broker.upload(0).await.unwrap();
        for (twin, left) in [(first, 1), (1 - first, 0)] {
            (broker.delete_topic(twins[twin].clone(), false, false).await).unwrap();
            assert_eq!(broker.schema_numbers().await.len(), left);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unused_non_persistent_topic_takes_its_clients_schema_along_but_no_upload() {
    for uploaded in [false, true] {
        let (store, twin) = (Store::empty(), name("non-persistent://public/default/t"));
        let broker = store.start().await;
        match uploaded {
            true => broker.upload(0).await.unwrap(),
            false => broker.admit_later(twin.clone(), 0).await.unwrap(),
        };
        let broker = Store::over(store.cluster.snapshot()).start().await;
        broker.topic(&twin, true).await.unwrap();
        pass(200).await;
        assert!(broker.kind(&twin).await.is_err());
        assert_eq!(broker.schema_numbers().await.len(), usize::from(uploaded));
    }
}
