//! A topic that another broker takes, and one whose storage is away for a while.

use async_trait::async_trait;
use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::*;
use crate::{
    bookie::Bookie,
    ledger::{LedgerClient, Quorum},
    metadata::{Expect, MemoryStore, MetadataError, MetadataStore, Node, Version},
};

const SECOND: Duration = Duration::from_secs(1);

/// One broker's connection to the metadata store.
struct Line {
    store: Arc<MemoryStore>,
    is_cut: AtomicBool,
}

impl Line {
    fn store(&self) -> Result<&MemoryStore, MetadataError> {
        match self.is_cut.load(Ordering::SeqCst) {
            true => Err(MetadataError::Unavailable("the line is cut".into())),
            false => Ok(&self.store),
        }
    }

    fn cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, Ordering::SeqCst);
    }
}

#[async_trait]
impl MetadataStore for Line {
    async fn get(&self, path: &str) -> Result<Option<Node>, MetadataError> {
        self.store()?.get(path).await
    }

    async fn children(&self, path: &str) -> Result<Vec<String>, MetadataError> {
        self.store()?.children(path).await
    }

    async fn put(&self, path: &str, data: Bytes, expect: Expect) -> Result<Version, MetadataError> {
        self.store()?.put(path, data, expect).await
    }

    async fn delete(&self, path: &str, expect: Expect) -> Result<(), MetadataError> {
        self.store()?.delete(path, expect).await
    }

    async fn next_number(&self, path: &str) -> Result<u64, MetadataError> {
        self.store()?.next_number(path).await
    }
}

/// Loads the topic as one more broker would. Ledgers are full at four entries, and have two copies.
async fn owner(cluster: &FakeCluster) -> (Fixture, Arc<Line>) {
    let config = Config::default().with(|it| {
        it.ledgers.managed_ledger_max_entries_per_ledger = 4;
        it.ledgers.managed_ledger_cursor_max_entries_per_ledger = 4;
        it.ledgers.managed_ledger_min_ledger_rollover_time_minutes = 0;
    });
    let line = Arc::new(Line {
        store: cluster.metadata.clone(),
        is_cut: AtomicBool::new(false),
    });
    let clock = Arc::new(TestClock::start());
    let bookies = (cluster.bookies.iter()).map(|it| it.clone() as Arc<dyn Bookie>);
    let ledgers = LedgerClient::new(line.clone(), bookies.collect(), clock.clone());
    let quorum = Quorum {
        ensemble: 2,
        write: 2,
        ack: 2,
    };
    let logs = LogStore::new(Arc::new(config.clone()), quorum, line.clone(), ledgers).clustered();
    let policy = Arc::new(TopicPolicy::of_broker(&config));
    let it = Fixture::load_from(logs, cluster.clone(), config, policy, clock).await;
    quiesce().await;
    (it, line)
}

impl Fixture {
    /// The number of receipts after publishing more. No send may have failed.
    async fn receipts_after(&mut self, more: usize) -> usize {
        (0..more).for_each(|_| self.publish(""));
        sleep(2 * SECOND).await;
        let answers = self.receipts.answers.lock();
        assert!(answers.iter().all(Result::is_ok), "{answers:?}");
        answers.len()
    }

    async fn listed(&self) -> Vec<i64> {
        let log = self.context.logs.stored(&name()).await.unwrap().unwrap();
        Vec::from_iter(log.info.ledgers.iter().map(|it| it.entries()))
    }

    async fn shared(&self) -> Client {
        self.subscribe(SubscriptionType::Shared, 100).await.unwrap()
    }
}

impl Client {
    /// `None` if there is no answer within a second.
    async fn ack_with_receipt(&self, got: &Got) -> Option<Result<(), BrokerError>> {
        let (reply, answered) = reply();
        self.ack(got);
        self.handle.sync(reply);
        Some(timeout(SECOND, answered).await.ok()?.unwrap())
    }
}

#[tokio::test(start_paused = true)]
async fn a_former_owner_confirms_no_send_and_sends_its_clients_away() {
    // Never written to, with an open ledger, and with a ledger that has just been closed.
    for earlier in [0, 3, 4] {
        let cluster = FakeCluster::new(2);
        let (mut former, _) = owner(&cluster).await;
        let consumer = former.shared().await;
        assert_eq!(former.receipts_after(earlier).await, earlier);
        let (mut next, _) = owner(&cluster).await;
        assert_eq!(former.receipts_after(1).await, earlier);
        assert!(former.topic.is_closed() && former.receipts.detached.load(Ordering::SeqCst));
        assert!(consumer.link.detached.load(Ordering::SeqCst));
        assert_eq!(next.receipts_after(1).await, 1);
        assert_eq!(next.backlog().await, earlier as u64 + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_former_owner_confirms_no_ack_and_deletes_no_ledger() {
    for has_ledger in [false, true] {
        let cluster = FakeCluster::new(2);
        let (mut former, _) = owner(&cluster).await;
        let consumer = former.shared().await;
        former.receipts_after(8).await;
        let got = consumer.receive().await;
        if has_ledger {
            assert_eq!(consumer.ack_with_receipt(&got[0]).await, Some(Ok(())));
        }
        let (next, _) = owner(&cluster).await;
        let ledgers = cluster.client().list().await.unwrap();
        got.iter().for_each(|it| consumer.ack(it));
        let answer = consumer.ack_with_receipt(&got[7]).await;
        assert!(matches!(answer, Some(Err(BrokerError::Unavailable(_)))));
        former.topic.closed().await;
        assert_eq!(cluster.client().list().await.unwrap(), ledgers);
        let left = 8 - usize::from(has_ledger);
        assert_eq!(next.shared().await.receive().await.len(), left);
        assert_eq!(next.after_crash().await.backlog().await, left as u64);
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_is_attached_by_the_owner_alone_even_in_an_outage() {
    for is_cut in [false, true] {
        let cluster = FakeCluster::new(2);
        let (mut former, line) = owner(&cluster).await;
        let consumer = former.shared().await;
        former.receipts_after(2).await;
        let got = consumer.receive().await;
        assert_eq!(consumer.ack_with_receipt(&got[1]).await, Some(Ok(())));
        line.cut(is_cut);
        let _attached = former.shared().await;
        let _next = owner(&cluster).await;
        let late = former.subscribe(SubscriptionType::Shared, 100).await;
        assert!(matches!(late, Err(BrokerError::Unavailable(_))));
        former.topic.closed().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_former_owner_neither_trims_nor_changes_subscriptions() {
    let subscription = |name| SubscriptionName::parse(name).unwrap();
    for step in 0..3 {
        let cluster = FakeCluster::new(2);
        let (mut former, _) = owner(&cluster).await;
        let consumer = former.shared().await;
        former.receipts_after(4).await;
        let got = consumer.receive().await;
        got.iter().for_each(|it| consumer.ack(it));
        consumer.ack_with_receipt(&got[3]).await.unwrap().unwrap();
        let (next, _) = owner(&cluster).await;
        let kept = next.topic.ensure_subscription(subscription("kept"));
        kept.await.unwrap();
        match step {
            0 => former.topic.set_space_tight(true),
            1 => drop(
                (former
                    .topic
                    .delete_subscription(subscription("s"), true)
                    .await)
                    .unwrap_err(),
            ),
            _ => drop((former.topic.ensure_subscription(subscription("new")).await).unwrap_err()),
        }
        former.topic.closed().await;
        let restarted = next.after_crash().await;
        let names = restarted.topic.subscription_names().await.unwrap();
        assert_eq!(names, ["kept", "s"].map(subscription).into());
        assert_eq!(restarted.backlog().await, 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_was_made_anew_is_safe_from_the_owner_of_the_old_one() {
    let cluster = FakeCluster::new(2);
    let (mut former, _) = owner(&cluster).await;
    former.context.logs.delete(&name()).await.unwrap();
    let (mut next, _) = owner(&cluster).await;
    assert_eq!(former.receipts_after(1).await, 0);
    assert_eq!(next.receipts_after(1).await, 1);
}

#[tokio::test(start_paused = true)]
async fn open_ledgers_go_on_through_an_outage_and_roll_over_after_it() {
    let cluster = FakeCluster::new(2);
    let (mut it, line) = owner(&cluster).await;
    let consumer = it.shared().await;
    it.receipts_after(6).await;
    assert_eq!(it.listed().await, [4, 0]);
    let mut got = consumer.receive().await;
    consumer.ack_with_receipt(&got[1]).await.unwrap().unwrap();
    line.cut(true);
    assert_eq!(it.receipts_after(10).await, 16);
    got.extend(consumer.receive().await);
    for each in &got[2..15] {
        assert_eq!(consumer.ack_with_receipt(each).await, Some(Ok(())));
    }
    assert_eq!(it.after_crash().await.backlog().await, 2);
    let subscription = SubscriptionName::parse("s").unwrap();
    let before = it.topic.cursor_ledger_end(subscription.clone()).await;
    line.cut(false);
    sleep(10 * SECOND).await;
    assert_eq!(it.listed().await, [4, 12]);
    consumer.ack_with_receipt(&got[15]).await.unwrap().unwrap();
    quiesce().await;
    let after = it.topic.cursor_ledger_end(subscription).await;
    assert!(after.unwrap().unwrap().ledger > before.unwrap().unwrap().ledger);
    assert_eq!(it.after_crash().await.backlog().await, 1);
}

#[tokio::test(start_paused = true)]
async fn what_needs_a_new_ledger_waits_for_the_outage_to_end() {
    let cluster = FakeCluster::new(2);
    let (mut it, line) = owner(&cluster).await;
    let consumer = it.shared().await;
    it.receipts_after(4).await;
    let got = consumer.receive().await;
    line.cut(true);
    assert_eq!(consumer.ack_with_receipt(&got[1]).await, None);
    assert_eq!(it.receipts_after(2).await, 4);
    sleep(60 * SECOND).await;
    line.cut(false);
    assert_eq!(it.receipts_after(0).await, 6);
    assert_eq!(it.after_crash().await.backlog().await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_bookie_that_fails_during_an_outage_fails_no_send() {
    for lost in 0..3 {
        let cluster = FakeCluster::new(3);
        let (mut it, line) = owner(&cluster).await;
        let consumer = it.shared().await;
        it.receipts_after(1).await;
        line.cut(true);
        cluster.bookies[lost].set_state(BookieState::Stopped);
        it.receipts_after(2).await;
        line.cut(false);
        assert_eq!(it.receipts_after(0).await, 3);
        assert_eq!(consumer.numbers().await, [0, 1, 2]);
        assert_eq!(it.after_crash().await.backlog().await, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_outcome_is_unknown_is_settled() {
    for fault in [MemoryStore::lose_next_reply, MemoryStore::fail_next_write] {
        let cluster = FakeCluster::new(2);
        let (mut it, _) = owner(&cluster).await;
        fault(&cluster.metadata, "/persistent/t/s");
        let consumer = it.shared().await;
        fault(&cluster.metadata, "/persistent/t");
        assert_eq!(it.receipts_after(6).await, 6);
        fault(&cluster.metadata, "/persistent/t/s");
        let got = consumer.receive().await;
        assert_eq!(consumer.ack_with_receipt(&got[1]).await, Some(Ok(())));
        assert_eq!(cluster.metadata.clear_faults(), 0);
        assert_eq!(it.after_crash().await.backlog().await, 5);
    }
}

#[tokio::test(start_paused = true)]
async fn too_few_bookies_hold_sends_and_acks_for_a_while() {
    let cluster = FakeCluster::new(2);
    let (mut it, _) = owner(&cluster).await;
    let consumer = it.shared().await;
    it.receipts_after(2).await;
    let got = consumer.receive().await;
    cluster.bookies[0].set_state(BookieState::Stopped);
    assert_eq!(it.receipts_after(1).await, 2);
    assert_eq!(consumer.ack_with_receipt(&got[1]).await, None);
    sleep(10 * SECOND).await;
    cluster.bookies[0].set_state(BookieState::Writable);
    assert_eq!(it.receipts_after(0).await, 3);
    assert_eq!(it.after_crash().await.backlog().await, 2);

    cluster.bookies[0].set_state(BookieState::Stopped);
    it.publish("");
    sleep(40 * SECOND).await;
    let last = it.receipts.answers.lock().pop();
    assert!(matches!(last, Some(Err(BrokerError::Storage(_)))));
}

#[tokio::test(start_paused = true)]
async fn closing_during_an_outage_ends_soon_and_fails_no_send() {
    let (mut it, line) = owner(&FakeCluster::new(2)).await;
    line.cut(true);
    assert_eq!(it.receipts_after(1).await, 0);
    let _ = timeout(10 * SECOND, it.topic.close(true)).await.unwrap();
    assert_eq!(it.receipts_after(0).await, 0);
    assert!(it.receipts.detached.load(Ordering::SeqCst));
}

#[tokio::test(start_paused = true)]
async fn only_an_old_ledger_that_nothing_names_is_an_orphan() {
    let cluster = FakeCluster::new(2);
    let (mut it, _) = owner(&cluster).await;
    it.receipts_after(1).await;
    let (logs, ledgers) = (&it.context.logs, cluster.client().list().await.unwrap());
    let path = "/managed-ledgers/public/default/persistent/t";
    cluster.metadata.delete(path, Expect::Any).await.unwrap();
    assert_eq!(logs.delete_orphans(ledgers.clone()).await, Ok(0));
    sleep(3600 * SECOND).await;
    assert_eq!(logs.delete_orphans(ledgers).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_transaction_does_not_end_while_a_crash_could_bring_back_its_failed_send() {
    let cluster = FakeCluster::new(2);
    let (mut it, line) = owner(&cluster).await;
    let txn = TxnId {
        coordinator: 1,
        number: 2,
    };
    it.context.admissions.admit(txn, name());
    cluster.bookies[0].refuse_adds();
    it.publish_with(|it| (it.txnid_most_bits, it.txnid_least_bits) = (Some(1), Some(2)));
    sleep(SECOND).await;
    // Answered in the turn in which the send fails.
    let cutter = line.clone();
    it.producer.close(Reply::new(move |_| cutter.cut(true)));
    sleep(40 * SECOND).await;
    assert!(line.is_cut.load(Ordering::SeqCst));
    let stats = it.after_crash().await.topic.stats().await.unwrap();
    assert_eq!(stats.transactions.open, 1);
    let abort = it.topic.end_transaction(txn, false);
    assert!(timeout(10 * SECOND, abort).await.is_err());
}
