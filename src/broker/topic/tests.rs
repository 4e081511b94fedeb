//! A topic's task with recording links, on in-memory bookies and in virtual time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::*;
use crate::{
    bookie::BookieState,
    broker::{
        link::{ClientLink, ConsumerLink, Delivery, ProducerLink, SendId},
        stats::{ClientInfo, SubscriptionType},
        subscription::{ConsumerSpec, Feedback, KeyPolicy},
    },
    clock::TestClock,
    fixtures::seeded,
    ledger::testing::FakeCluster,
    managed_ledger::Ack,
    managed_ledger::testing::{body, log_store},
    protocol::Summary,
};

/// A delivery. Each message is published at the time that is its number.
#[derive(Clone, Debug)]
struct Got {
    position: Position,
    number: u64,
    key: Vec<u8>,
    redeliveries: u32,
}

#[derive(Default)]
struct Recorder {
    got: Mutex<Vec<Got>>,
    answers: Mutex<Vec<Result<u64, BrokerError>>>,
    dead: AtomicBool,
    detached: AtomicBool,
}

impl ClientLink for Recorder {
    fn probe(&self) -> BoxFuture<'static, bool> {
        std::future::ready(!self.dead.load(Ordering::SeqCst)).boxed()
    }

    fn detached(&self) {
        self.detached.store(true, Ordering::SeqCst);
    }
}

impl ProducerLink for Recorder {
    fn queued(&self) {}

    fn confirmed(&self, sends: &[SendId], _: Position) {
        self.answers
            .lock()
            .extend(sends.iter().map(|it| Ok(it.sequence)));
    }

    fn failed(&self, _: SendId, error: &BrokerError) {
        self.answers.lock().push(Err(error.clone()));
    }
}

impl ConsumerLink for Recorder {
    /// A few entries at a time, so that dispatch is often cut short and resumed.
    fn room(&self) -> usize {
        300
    }

    fn on_room(&self, resume: Box<dyn FnOnce() + Send>) {
        resume();
    }

    fn deliver(&self, deliveries: std::vec::Drain<'_, Delivery>, _: Option<u64>) {
        self.got.lock().extend(deliveries.map(|it| {
            Got {
                position: it.entry.position(),
                number: it.entry.publish_time_ms(),
                key: Summary::read(it.entry.body())
                    .unwrap()
                    .partition_key
                    .unwrap()
                    .to_vec(),
                redeliveries: it.redeliveries,
            }
        }));
    }

    fn reached_end(&self) {}

    fn set_active(&self, _: bool) {}
}

struct Client {
    handle: Consumer,
    link: Arc<Recorder>,
}

impl Client {
    fn tell(&self, feedback: Feedback) {
        self.handle.feedback(vec![feedback], Box::new(()));
    }

    fn ack(&self, got: &Got) {
        self.tell(Feedback::Ack(Ack {
            position: got.position,
            remaining: None,
        }));
    }

    fn nack(&self, got: &Got) {
        self.tell(Feedback::Redeliver {
            positions: vec![got.position],
            epoch: None,
        });
    }

    async fn receive(&self) -> Vec<Got> {
        quiesce().await;
        std::mem::take(&mut *self.link.got.lock())
    }
}

/// Virtual time moves only when every task is idle.
async fn quiesce() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

fn reply() -> (Reply<()>, oneshot::Receiver<Result<(), BrokerError>>) {
    let (answer, answered) = oneshot::channel();
    (Reply::new(|outcome| drop(answer.send(outcome))), answered)
}

struct Fixture {
    cluster: FakeCluster,
    topic: Topic,
    producer: Producer,
    receipts: Arc<Recorder>,
    published: u64,
}

impl Fixture {
    async fn new(cluster: FakeCluster, config: Config) -> Self {
        let name = TopicName::parse("t").unwrap();
        let context = TopicContext {
            logs: log_store(&cluster, config.clone()),
            config: Arc::new(config.clone()),
            admissions: Arc::default(),
            clock: Arc::new(TestClock::start()),
        };
        context.logs.create(&name).await.unwrap();
        let topic = Topic::load(name, context, Arc::new(TopicPolicy::of_broker(&config)))
            .await
            .unwrap();
        let spec = ProducerSpec {
            client: ClientInfo::default(),
            access: AccessMode::Shared,
            topic_epoch: None,
            client_id: 0,
            epoch: 0,
            name_is_generated: false,
        };
        let receipts = Arc::new(Recorder::default());
        let producer = topic.attach_producer(spec, receipts.clone(), Reply::none());
        Self {
            cluster,
            topic,
            producer,
            receipts,
            published: 0,
        }
    }

    async fn plain() -> Self {
        Self::new(FakeCluster::new(1), Config::default()).await
    }

    async fn after_crash(&self) -> Self {
        Self::new(self.cluster.snapshot(), Config::default()).await
    }

    fn publish(&mut self, key: &str) {
        let (mut sends, body) = (Sends::default(), body(key, None, self.published, b""));
        let id = SendId {
            sequence: self.published,
            highest_sequence: 0,
        };
        sends
            .push(id, &body, &Summary::read(body.bytes()).unwrap())
            .unwrap();
        self.producer.publish(sends, Box::new(()));
        self.published += 1;
    }

    async fn subscribe(&self, kind: SubscriptionType, permits: u32) -> Result<Client, BrokerError> {
        let subscription = SubscriptionSpec {
            name: SubscriptionName::parse("s").unwrap(),
            durable: true,
            initial: Position::EARLIEST,
            start: None,
            rollback: None,
            properties: BTreeMap::new(),
        };
        let spec = ConsumerSpec {
            client: ClientInfo::default(),
            kind,
            priority: 0,
            keys: KeyPolicy::default(),
            epoch: None,
            read_compacted: false,
        };
        let (link, (reply, answered)) = (Arc::new(Recorder::default()), reply());
        let handle = self
            .topic
            .attach_consumer(subscription, spec, link.clone(), reply);
        answered.await.unwrap()?;
        let client = Client { handle, link };
        client.tell(Feedback::Flow(permits));
        Ok(client)
    }

    async fn backlog(&self) -> u64 {
        let stats = self.topic.stats().await.unwrap();
        stats
            .subscriptions
            .values()
            .map(|it| it.backlog_entries)
            .sum()
    }
}

#[tokio::test(start_paused = true)]
async fn an_ack_is_durable_before_its_receipt_or_else_within_a_second() {
    let mut it = Fixture::plain().await;
    (0..3).for_each(|_| it.publish(""));
    let consumer = it.subscribe(SubscriptionType::Shared, 10).await.unwrap();
    let got = consumer.receive().await;
    consumer.ack(&got[1]);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(it.after_crash().await.backlog().await, 2);

    it.cluster.bookies[0].hold_adds();
    let (reply, mut answered) = reply();
    consumer.ack(&got[2]);
    consumer.handle.sync(reply);
    quiesce().await;
    assert!(answered.try_recv().is_err());
    it.cluster.bookies[0].release_adds();
    answered.await.unwrap().unwrap();
    assert_eq!(it.after_crash().await.backlog().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_redelivery_count_is_durable_before_a_client_sees_it() {
    let mut it = Fixture::plain().await;
    it.publish("");
    let consumer = it.subscribe(SubscriptionType::Shared, 10).await.unwrap();
    let got = consumer.receive().await;
    it.cluster.bookies[0].hold_adds();
    consumer.nack(&got[0]);
    consumer.nack(&got[0]);
    assert!(consumer.receive().await.is_empty());
    it.cluster.bookies[0].release_adds();
    assert_eq!(consumer.receive().await[0].redeliveries, 1);
    let restarted = it.after_crash().await;
    let consumer = restarted
        .subscribe(SubscriptionType::Shared, 10)
        .await
        .unwrap();
    assert_eq!(consumer.receive().await[0].redeliveries, 1);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_stored_behind_a_failed_send() {
    let mut it = Fixture::plain().await;
    it.publish("");
    quiesce().await;
    it.cluster.bookies[0].set_state(BookieState::ReadOnly);
    it.publish("");
    quiesce().await;
    it.cluster.bookies[0].set_state(BookieState::Writable);
    it.publish("");
    let consumer = it.subscribe(SubscriptionType::Exclusive, 10).await.unwrap();
    assert_eq!(consumer.receive().await.len(), 1);
    assert_eq!(
        *it.receipts.answers.lock(),
        [Ok(0), Err(BrokerError::DiskFull)]
    );
    assert!(it.receipts.detached.load(Ordering::SeqCst));
}

#[tokio::test(start_paused = true)]
async fn an_exclusive_consumer_gives_way_only_if_it_is_dead() {
    let it = Fixture::plain().await;
    let holder = it.subscribe(SubscriptionType::Exclusive, 0).await.unwrap();
    let refusal = it.subscribe(SubscriptionType::Exclusive, 0).await.err();
    assert!(matches!(refusal, Some(BrokerError::ConsumerConflict(_))));
    holder.link.dead.store(true, Ordering::SeqCst);
    it.subscribe(SubscriptionType::Exclusive, 0).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn closing_waits_for_pending_sends_and_stores_acks() {
    let mut it = Fixture::plain().await;
    it.publish("");
    let consumer = it.subscribe(SubscriptionType::Shared, 1).await.unwrap();
    consumer.ack(&consumer.receive().await[0]);
    it.cluster.bookies[0].hold_adds();
    it.publish("");
    assert!(matches!(
        it.topic.close(false).await,
        Err(BrokerError::InUse(_))
    ));
    let mut closing = Box::pin(it.topic.close(true));
    assert!(
        tokio::time::timeout(Duration::from_millis(1), &mut closing)
            .await
            .is_err()
    );
    it.cluster.bookies[0].release_adds();
    closing.await.unwrap();
    assert_eq!(*it.receipts.answers.lock(), [Ok(0), Ok(1)]);
    assert!(it.topic.is_closed() && consumer.link.detached.load(Ordering::SeqCst));
    assert_eq!(it.after_crash().await.backlog().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_storage_fault_unloads_the_topic_and_dismisses_its_clients() {
    let mut it = Fixture::plain().await;
    let consumer = it.subscribe(SubscriptionType::Shared, 1).await.unwrap();
    it.cluster.metadata.fail_next_write("/managed-ledgers");
    it.publish("");
    quiesce().await;
    assert!(it.topic.is_closed() && consumer.link.detached.load(Ordering::SeqCst));
    assert!(matches!(
        it.receipts.answers.lock()[..],
        [Err(BrokerError::Metadata(_))]
    ));
}

#[tokio::test(start_paused = true)]
async fn a_subscription_can_be_made_again_while_it_is_being_deleted() {
    let mut it = Fixture::plain().await;
    it.publish("");
    let first = it.subscribe(SubscriptionType::Exclusive, 1).await.unwrap();
    first.ack(&first.receive().await[0]);
    first.handle.unsubscribe(false, Reply::none());
    let second = it.subscribe(SubscriptionType::Exclusive, 1).await.unwrap();
    assert_eq!(second.receive().await.len(), 1);
    assert_eq!(it.after_crash().await.backlog().await, 1);
}

/// Consumers come, go, ack, nack and run out of permits at random.
async fn churn(kind: SubscriptionType, rng: &mut fastrand::Rng) {
    let config = Config {
        key_shared_look_ahead_per_consumer: rng.u32(..6),
        subscription_key_shared_use_consistent_hashing: rng.bool(),
        max_unacked_messages_per_consumer: rng.u32(..20),
        max_unacked_messages_per_subscription: rng.u32(..40),
        managed_ledger_cache_size_mb: rng.u32(..2),
        managed_ledger_max_entries_per_ledger: 50,
        managed_ledger_min_ledger_rollover_time_minutes: 0,
        ..Config::default()
    };
    let mut it = Fixture::new(FakeCluster::new(1), config).await;
    let mut clients: Vec<(Client, Vec<Got>)> = Vec::new();
    // For each key, the messages that are neither acknowledged nor held.
    let mut due = BTreeMap::<Vec<u8>, BTreeSet<u64>>::new();
    let mut acked = 0;
    for step in 0.. {
        let draining = step >= 600;
        let chosen = rng.usize(..clients.len().max(1));
        let mut give_back = |got: Got| assert!(due.get_mut(&got.key).unwrap().insert(got.number));
        match (rng.u32(..100), clients.get_mut(chosen)) {
            (roll, client) if client.is_none() || (roll < 3 && !draining) => {
                clients.push((it.subscribe(kind, rng.u32(..5)).await.unwrap(), Vec::new()));
            }
            _ if draining => {
                for (client, held) in &mut clients {
                    acked += held.drain(..).map(|got| client.ack(&got)).count() as u64;
                    client.tell(Feedback::Flow(10));
                }
            }
            (3..6, _) => clients
                .swap_remove(chosen)
                .1
                .into_iter()
                .for_each(give_back),
            (6..12, Some((client, held))) if !held.is_empty() => {
                let got = held.swap_remove(rng.usize(..held.len()));
                client.nack(&got);
                give_back(got);
            }
            (12..50, Some((client, held))) if !held.is_empty() => {
                client.ack(&held.swap_remove(rng.usize(..held.len())));
                acked += 1;
            }
            (50..65, Some((client, _))) => client.tell(Feedback::Flow(rng.u32(1..6))),
            _ => {
                let key = format!("key-{}", rng.u32(..12));
                due.entry(key.clone().into())
                    .or_default()
                    .insert(it.published);
                it.publish(&key);
            }
        }
        let mut holders = BTreeMap::new();
        for (index, (client, held)) in clients.iter_mut().enumerate() {
            for got in client.receive().await {
                let waiting = due.get_mut(&got.key).unwrap();
                let in_order = waiting.first() == Some(&got.number);
                assert!(
                    in_order || kind == SubscriptionType::Shared,
                    "{got:?} overtook"
                );
                assert!(waiting.remove(&got.number), "{got:?} came twice");
                held.push(got);
            }
            for got in held.iter().filter(|_| kind == SubscriptionType::KeyShared) {
                assert_eq!(
                    *holders.entry(got.key.clone()).or_insert(index),
                    index,
                    "{got:?}"
                );
            }
        }
        if draining && acked == it.published {
            return assert_eq!(it.backlog().await, 0);
        }
        assert!(step < 2000, "delivery has stalled: {due:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn under_churn_shared_delivers_each_message_to_one_consumer_at_a_time() {
    let mut rng = seeded(1);
    for _ in 0..10 {
        churn(SubscriptionType::Shared, &mut rng).await;
    }
}

#[tokio::test(start_paused = true)]
async fn under_churn_a_key_stays_in_order_and_at_one_consumer() {
    let mut rng = seeded(1);
    for _ in 0..30 {
        churn(SubscriptionType::KeyShared, &mut rng).await;
    }
}
