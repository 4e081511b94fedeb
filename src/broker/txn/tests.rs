//! The coordinator on a paused clock, over a store that can fail.

use bytes::Bytes;
use tokio::time::sleep;

use super::{
    life::{MAX_REMEMBERED, REMEMBER_FOR},
    topics::End,
    *,
};
use crate::{
    bookie::Bookie,
    broker::{Ports, peers::Call},
    client::Socket,
    clock::TestClock,
    cluster::{Joining, Member, Transport},
    config::Config,
    host::Network,
    ledger::{
        LedgerClient,
        testing::{FakeCluster, spec},
    },
    managed_ledger::LogStore,
    metadata::{MetadataStore, simulated::Server},
};

fn config() -> Arc<Config> {
    Arc::new(Config::default().with(|it| {
        it.messaging.transaction_coordinator_enabled = true;
    }))
}

async fn try_start(cluster: &FakeCluster) -> Result<Broker, BrokerError> {
    let config = config();
    let (store, clock) = (cluster.metadata.clone(), Arc::new(TestClock::start()));
    let quorum = spec(1, 1, 1).quorum;
    let logs = LogStore::new(config.clone(), quorum, store.clone(), cluster.client());
    Broker::start(
        config,
        store,
        logs,
        quorum,
        clock,
        Ports { broker: 1, web: 2 },
    )
    .await
}

async fn start() -> (FakeCluster, Broker) {
    let cluster = FakeCluster::new(1);
    let broker = try_start(&cluster).await.unwrap();
    (cluster, broker)
}

async fn begin(broker: &Broker) -> TxnId {
    broker
        .begin_transaction(&Caller::default(), 0, 10_000)
        .await
        .unwrap()
}

async fn add(
    broker: &Broker,
    id: TxnId,
    topics: impl IntoIterator<Item = impl ToString>,
) -> Result<(), BrokerError> {
    let topics = topics
        .into_iter()
        .map(|it| (it.to_string(), None))
        .collect();
    broker
        .add_to_transaction(&Caller::default(), id, topics)
        .await
}

async fn end(broker: &Broker, id: TxnId, commit: bool) -> Result<(), BrokerError> {
    let connection = uuid::Uuid::new_v4().to_string();
    broker
        .end_transaction(&Caller::default(), id, commit, connection)
        .await
}

async fn records(cluster: &FakeCluster) -> usize {
    cluster
        .metadata
        .children(record::FOLDER)
        .await
        .unwrap()
        .len()
}

#[tokio::test(start_paused = true)]
async fn an_outcome_is_remembered_for_a_while_and_then_nothing_is_left() {
    let (cluster, broker) = start().await;
    let id = begin(&broker).await;
    end(&broker, id, true).await.unwrap();
    sleep(REMEMBER_FOR - Duration::from_secs(1)).await;
    end(&broker, id, true).await.unwrap();
    sleep(Duration::from_secs(2)).await;
    assert_eq!(end(&broker, id, true).await, Err(unknown(id)));
    assert_eq!(records(&cluster).await, 0);
    let table = broker.0.coordinator.table.lock();
    assert!(table.transactions.is_empty() && table.finished.is_empty());
}

#[tokio::test(start_paused = true)]
async fn only_the_newest_outcomes_are_remembered() {
    let (cluster, broker) = start().await;
    let mut ids = Vec::new();
    for _ in 0..=MAX_REMEMBERED {
        ids.push(begin(&broker).await);
        end(&broker, ids[ids.len() - 1], true).await.unwrap();
    }
    sleep(Duration::from_secs(1)).await;
    assert_eq!(records(&cluster).await, MAX_REMEMBERED);
    assert_eq!(end(&broker, ids[0], true).await, Err(unknown(ids[0])));
    end(&broker, ids[1], true).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_commit_in_time_stands_and_a_late_one_is_refused() {
    let (_, broker) = start().await;
    let (early, late) = (begin(&broker).await, begin(&broker).await);
    sleep(Duration::from_millis(9999)).await;
    end(&broker, early, true).await.unwrap();
    sleep(Duration::from_millis(1)).await;
    let refusal = end(&broker, late, true).await;
    assert_eq!(refusal, Err(not_open(late, Status::Aborted)));
    end(&broker, late, false).await.unwrap();
    end(&broker, early, true).await.unwrap();
    end(&broker, begin(&broker).await, false).await.unwrap();
    begin(&broker).await;
    let it = broker.coordinator_stats().await.unwrap()[0];
    assert_eq!(
        [
            it.created,
            it.active,
            it.committed,
            it.aborted,
            it.timed_out
        ],
        [4, 1, 1, 2, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn writes_that_fail_or_go_unanswered_are_made_good() {
    for lost_reply in [false, true] {
        let (cluster, broker) = start().await;
        let spoil = || match lost_reply {
            true => cluster.metadata.lose_next_reply(record::FOLDER),
            false => cluster.metadata.fail_next_write(record::FOLDER),
        };
        let id = begin(&broker).await;
        spoil();
        assert!(add(&broker, id, ["t"]).await.is_err());
        add(&broker, id, ["t"]).await.unwrap();
        let recovered = try_start(&cluster.snapshot()).await.unwrap();
        assert!(recovered.transaction(id).unwrap().produced.contains("t"));
        spoil();
        end(&broker, id, true).await.unwrap();
        assert_eq!(cluster.metadata.clear_faults(), 0);
        let recovered = try_start(&cluster.snapshot()).await.unwrap();
        assert!(end(&recovered, id, false).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn an_ending_waits_for_a_topic_that_fails_to_load() {
    let (cluster, broker) = start().await;
    let name = TopicName::parse("flaky").unwrap();
    broker.create_topic(name.clone()).await.unwrap();
    let id = begin(&broker).await;
    add(&broker, id, ["flaky"]).await.unwrap();
    (0..3).for_each(|_| cluster.metadata.fail_next_read("flaky"));
    end(&broker, id, true).await.unwrap();
    assert_eq!(cluster.metadata.clear_faults(), 0);
    assert!(broker.if_loaded(&name).is_some());
}

#[tokio::test(start_paused = true)]
async fn topics_over_the_limit_are_refused_as_a_whole() {
    let (_, broker) = start().await;
    let id = begin(&broker).await;
    add(&broker, id, 1..record::MAX_PARTICIPANTS).await.unwrap();
    assert_eq!(add(&broker, id, ["a", "b"]).await, Err(record::too_many()));
    add(&broker, id, ["b", "1"]).await.unwrap();
    assert!(!broker.transaction(id).unwrap().produced.contains("a"));
    let long = (0..9000).map(|number| format!("{number:0200}"));
    assert_eq!(
        add(&broker, begin(&broker).await, long).await,
        Err(record::too_many())
    );
}

#[tokio::test(start_paused = true)]
async fn a_record_that_cannot_be_read_stops_the_start_and_is_named() {
    let (cluster, broker) = start().await;
    let path = record::path(begin(&broker).await);
    for content in ["{", r#"{"format":1}"#, r#"{"format":2}"#] {
        let cluster = cluster.snapshot();
        cluster
            .metadata
            .put(&path, content.into(), Expect::Any)
            .await
            .unwrap();
        let refusal = try_start(&cluster).await.err().unwrap();
        assert!(refusal.to_string().contains(&path), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_task_holds_the_broker_after_shutdown() {
    let (_, broker) = start().await;
    let (_open, ended) = (begin(&broker).await, begin(&broker).await);
    end(&broker, ended, false).await.unwrap();
    broker.shutdown().await.unwrap();
    sleep(Duration::from_millis(1)).await;
    assert_eq!(Arc::strong_count(&broker.0), 1);
}

struct NoPeers;

#[async_trait::async_trait]
impl Transport for NoPeers {
    async fn call(&self, _: &Member, _: &'static str, _: Bytes) -> Result<Bytes, String> {
        Err("there is no other broker".into())
    }

    async fn open_line(&self, _: &Member, _: &str) -> Result<Box<dyn Socket>, String> {
        Err("there is no other broker".into())
    }

    async fn is_down(&self, _: &Member) -> bool {
        true
    }
}

/// A cluster's only broker, and what cuts it off from ZooKeeper.
async fn start_clustered() -> (Broker, impl FnOnce()) {
    let (network, own) = (Network::default(), [10, 0, 0, 1].into());
    let server = Server::new(network.clone(), [10, 0, 0, 2].into());
    let (store, wires) = (server.connect(own, 2000, 5000), network.clone());
    let keeper = server.address;
    tokio::spawn(async move {
        loop {
            wires.advance(1);
            server.step(|_| true);
            sleep(Duration::from_millis(1)).await;
        }
    });
    let (config, clock) = (config(), Arc::new(TestClock::start()));
    let bookie: Arc<dyn Bookie> = FakeCluster::new(1).bookies[0].clone();
    let ledgers = LedgerClient::new(store.clone(), vec![bookie], clock.clone());
    let quorum = spec(1, 1, 1).quorum;
    let logs = LogStore::new(config.clone(), quorum, store.clone(), ledgers).clustered();
    let (transport, ports) = (Arc::new(NoPeers), Ports { broker: 1, web: 2 });
    let joining = Joining { store, transport };
    let broker = Broker::join(config, joining, logs, quorum, clock, ports);
    (broker.await.unwrap(), move || {
        network.set_cut(own, keeper, true)
    })
}

#[tokio::test(start_paused = true)]
async fn a_topic_whose_namespace_is_gone_holds_up_no_transaction_in_a_cluster() {
    let (broker, _) = start_clustered().await;
    let id = begin(&broker).await;
    // It is refused only once the record has it.
    add(&broker, id, ["public/gone/t"]).await.unwrap_err();
    let record = broker.find_transaction(id).unwrap().record();
    assert_eq!(record.topics().unwrap().len(), 1);
    end(&broker, id, false).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_has_lost_its_session_unawares_ends_no_transaction() {
    let ((broker, cut_off), log) = (start_clustered().await, TopicName::parse("t").unwrap());
    broker.topic(&log, true).await.unwrap();
    let id = TxnId {
        coordinator: 1,
        number: 2,
    };
    let end = End {
        log: log.clone(),
        id,
        commit: true,
    };
    end.clone().run(&broker).await.unwrap();

    cut_off();
    sleep(Duration::from_secs(10)).await;
    assert!(broker.serves(&log));
    end.run(&broker).await.unwrap_err();
}
