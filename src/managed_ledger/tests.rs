//! The log and its cursors on in-memory bookies, in virtual time.

use std::{collections::BTreeMap, future::poll_fn, task::Poll, time::Duration};

use futures_util::FutureExt;
use tokio::time::{Instant, advance};

use super::{
    testing::{body, log_store, new_entry},
    *,
};
use crate::{
    bookie::BookieState,
    clock::{Now, TestClock},
    config::Config,
    ledger::testing::{FakeCluster, spec},
    names::{Position, SubscriptionName},
    protocol::Summary,
};

const KEEP_NOTHING: RetentionLimits = RetentionLimits {
    time: Some(Duration::ZERO),
    bytes: Some(0),
};
const MINUTE: Duration = Duration::from_secs(60);

struct Fixture {
    cluster: FakeCluster,
    store: LogStore,
    clock: TestClock,
    log: ManagedLedger,
    cursors: Vec<(SubscriptionName, Cursor)>,
}

fn topic() -> TopicName {
    TopicName::parse("t").unwrap()
}

fn consumed(slowest: Option<Position>) -> Consumed {
    Consumed {
        slowest,
        released: Position::LATEST,
        reading: Position::LATEST,
        dropped: Position::EARLIEST,
    }
}

fn rolling_at(entries: u32) -> Config {
    Config::default().with(|it| {
        it.ledgers.managed_ledger_max_entries_per_ledger = entries;
        it.ledgers.managed_ledger_min_ledger_rollover_time_minutes = 0;
    })
}

impl Fixture {
    async fn new(bookies: usize, config: Config) -> Self {
        Self::on(FakeCluster::new(bookies), config).await
    }

    async fn on(cluster: FakeCluster, config: Config) -> Self {
        let store = log_store(&cluster, config);
        store.create(&topic()).await.unwrap();
        let (log, cursors) = store.open(&topic(), KEEP_NOTHING).await.unwrap();
        Self {
            clock: TestClock::start(),
            cluster,
            store,
            log,
            cursors,
        }
    }

    async fn after_crash(&self) -> Self {
        Self::on(self.cluster.snapshot(), self.store.config().clone()).await
    }

    fn now(&self) -> Now {
        Now::read(&self.clock)
    }

    /// Drives the log until it has nothing left to do.
    async fn settle(&mut self) -> Vec<LogEvent> {
        let mut events = Vec::new();
        poll_fn(|cx| {
            while let Poll::Ready(event) = self.log.poll_event(cx, self.now()) {
                let broken = matches!(event, LogEvent::Broken(_));
                events.push(event);
                if broken {
                    return Poll::Ready(());
                }
            }
            if self.log.is_settled() {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        events
    }

    /// Each entry is published at the time that is its number.
    fn append(&mut self, numbers: std::ops::Range<u64>, bytes: usize) {
        let entry = |number| new_entry(&body("", Some(2), number, &vec![7; bytes]));
        self.log.append(numbers.map(entry));
    }

    async fn publish(&mut self, numbers: std::ops::Range<u64>) -> Vec<Position> {
        self.append(numbers, 10);
        confirmed(self.settle().await)
    }

    /// Reads from storage, whatever is cached.
    async fn read_all(&mut self) -> Vec<Entry> {
        self.log.serve_dispatchers(Position::LATEST, self.now());
        let (mut entries, mut from) = (Vec::new(), Position::EARLIEST);
        while let Some(next) = self.log.ledgers().first_from(from) {
            if let Some(entry) = self.log.feed(false).entry(next, 100) {
                entries.push(entry.clone());
                from = next.next();
            } else {
                self.log.serve_dispatchers(next, self.now());
                poll_fn(|cx| self.log.poll_event(cx, self.now())).await;
            }
        }
        entries
    }

    async fn numbers(&mut self) -> Vec<u64> {
        self.read_all()
            .await
            .iter()
            .map(Entry::publish_time_ms)
            .collect()
    }

    fn shape(&self) -> Vec<i64> {
        self.log
            .ledgers()
            .iter()
            .map(|ledger| ledger.entries)
            .collect()
    }

    async fn trim(&mut self, slowest: Option<Position>) {
        self.log.trim(consumed(slowest), false, self.now());
        self.settle().await;
    }

    async fn stored_ledgers(&self) -> usize {
        self.store.ledgers().list().await.unwrap().len()
    }

    async fn cursor(&self) -> Cursor {
        let name = SubscriptionName::parse("a/b").unwrap();
        let acks = AckSet::starting_at(Position::EARLIEST, self.log.view(false));
        let mut cursor = Cursor::create(self.store.clone(), topic(), name, acks, BTreeMap::new());
        sync(&mut cursor).await.unwrap();
        cursor
    }
}

fn confirmed(events: Vec<LogEvent>) -> Vec<Position> {
    let positions = |event| match event {
        LogEvent::Confirmed { first, count } => {
            std::iter::successors(Some(first), |at: &Position| Some(at.next())).take(count)
        }
        other => panic!("{other:?}"),
    };
    events.into_iter().flat_map(positions).collect()
}

async fn sync(cursor: &mut Cursor) -> Result<(), LogError> {
    let point = cursor.sync_point();
    while !cursor.has_reached(point) {
        poll_fn(|cx| cursor.poll_write(cx, Instant::now())).await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn rolls_over_by_entries_but_not_before_the_minimum_age() {
    let config = Config::default().with(|it| {
        it.ledgers.managed_ledger_max_entries_per_ledger = 4;
    });
    let mut it = Fixture::new(1, config).await;
    assert_eq!(it.stored_ledgers().await, 0);
    it.publish(0..10).await;
    assert_eq!(it.shape(), [10]);
    advance(10 * MINUTE).await;
    it.publish(10..11).await;
    assert_eq!(it.shape(), [10, 1]);

    let mut it = Fixture::new(3, rolling_at(4)).await;
    let positions = it.publish(0..10).await;
    assert_eq!(it.shape(), [4, 4, 2]);
    assert_eq!(
        Vec::from_iter(it.read_all().await.iter().map(Entry::position)),
        positions
    );
}

#[tokio::test(start_paused = true)]
async fn rolls_over_by_size_whatever_the_age() {
    let config = Config::default().with(|it| {
        it.ledgers.managed_ledger_max_size_per_ledger_mbytes = 1;
    });
    let mut it = Fixture::new(1, config).await;
    it.append(0..9, 300_000);
    it.settle().await;
    assert_eq!(it.shape(), [4, 4, 1]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_ledger_rolls_over_at_its_maximum_age() {
    let mut it = Fixture::new(1, Config::default()).await;
    it.publish(0..3).await;
    it.log.serve_dispatchers(Position::LATEST, it.now());
    assert_eq!(
        it.log.deadline(it.now()),
        Some(Instant::now() + 240 * MINUTE)
    );
    advance(240 * MINUTE).await;
    it.settle().await;
    it.trim(None).await;
    assert_eq!(
        (it.stored_ledgers().await, it.log.deadline(it.now())),
        (0, None)
    );
}

#[tokio::test]
async fn a_crash_keeps_confirmed_entries_and_the_running_index() {
    let mut it = Fixture::new(3, rolling_at(4)).await;
    it.publish(0..6).await;
    let mut it = it.after_crash().await;
    it.publish(6..7).await;
    let entries = it.read_all().await;
    let indexes = Vec::from_iter(entries.iter().map(|entry| entry.stamp().unwrap().index));
    assert_eq!(indexes, [1, 3, 5, 7, 9, 11, 13]);
    assert!(
        entries
            .iter()
            .all(|it| Summary::read(it.body()).unwrap().payload == [7; 10])
    );

    it.log.close().await.unwrap();
    it.log.trim(consumed(None), true, it.now());
    it.settle().await;
    let mut it = it.after_crash().await;
    it.publish(7..8).await;
    assert_eq!(
        Vec::from_iter(
            it.read_all()
                .await
                .iter()
                .map(|it| it.stamp().unwrap().index)
        ),
        [15]
    );
}

#[tokio::test]
async fn nothing_is_confirmed_or_readable_before_the_quorum_has_it() {
    let mut it = Fixture::new(1, Config::default()).await;
    it.publish(0..1).await;
    it.cluster.bookies[0].hold_adds();
    it.append(1..3, 10);
    assert!(
        poll_fn(|cx| it.log.poll_event(cx, it.now()))
            .now_or_never()
            .is_none()
    );
    assert_eq!(it.shape(), [1]);
    it.cluster.bookies[0].release_adds();
    assert_eq!(confirmed(it.settle().await).len(), 2);
}

#[tokio::test]
async fn losing_one_of_three_bookies_moves_pending_entries_to_a_smaller_ensemble() {
    for lost in 0..3 {
        let mut it = Fixture::new(3, Config::default()).await;
        it.publish(0..5).await;
        it.cluster.bookies[lost].set_state(BookieState::Stopped);
        assert_eq!(it.publish(5..10).await.len(), 5);
        assert_eq!(it.numbers().await, Vec::from_iter(0..10));
        let indexes = it
            .read_all()
            .await
            .into_iter()
            .map(|it| it.stamp().unwrap().index);
        assert!(indexes.eq((1..20).step_by(2)));
    }
}

#[tokio::test]
async fn a_full_disk_rejects_sends_but_takes_acks_and_then_recovers() {
    let mut it = Fixture::new(1, Config::default()).await;
    let positions = it.publish(0..3).await;
    it.cluster.bookies[0].set_state(BookieState::ReadOnly);
    it.append(3..6, 10);
    assert!(matches!(it.settle().await[..], [LogEvent::Rejected(_)]));
    assert!(it.log.check_writable().is_err());
    let mut cursor = it.cursor().await;
    cursor
        .acks
        .acknowledge(positions[1], None, it.log.view(false));
    sync(&mut cursor).await.unwrap();
    it.cluster.bookies[0].set_state(BookieState::Writable);
    it.publish(6..7).await;
    assert_eq!(it.after_crash().await.numbers().await, [0, 1, 2, 6]);
}

#[tokio::test]
async fn a_second_owner_fences_the_first() {
    let mut it = Fixture::new(3, Config::default()).await;
    it.publish(0..3).await;
    let second = log_store(&it.cluster, Config::default());
    second.open(&topic(), KEEP_NOTHING).await.unwrap();
    it.append(3..4, 10);
    assert!(matches!(it.settle().await[..], [LogEvent::Broken(_)]));
    assert_eq!(it.after_crash().await.numbers().await, [0, 1, 2]);
}

#[tokio::test]
async fn a_failed_list_write_breaks_the_log_and_its_orphan_is_found() {
    for reply_lost in [false, true] {
        let mut it = Fixture::new(1, rolling_at(2)).await;
        it.publish(0..2).await;
        let mut cursor = it.cursor().await;
        cursor
            .acks
            .acknowledge(it.log.ledgers().last().unwrap(), None, it.log.view(false));
        sync(&mut cursor).await.unwrap();
        match reply_lost {
            true => it.cluster.metadata.lose_next_reply("/managed-ledgers"),
            false => it.cluster.metadata.fail_next_write("/managed-ledgers"),
        }
        it.append(2..3, 10);
        assert!(matches!(it.settle().await[..], [LogEvent::Broken(_)]));
        it.store.ledgers().create(spec(1, 1, 1)).await.unwrap();
        let candidates = it.store.ledgers().list().await.unwrap();
        let orphans = it.store.delete_orphans(candidates).await.unwrap();
        assert_eq!(orphans, usize::from(!reply_lost));
        let mut it = it.after_crash().await;
        assert_eq!(it.numbers().await, [0, 1]);
        assert_eq!(it.cursors[0].1.acks, cursor.acks);
        // The entries, the cursor, and the ledger that is no topic's.
        assert_eq!(it.stored_ledgers().await, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn only_consumed_ledgers_are_trimmed_and_the_last_one_after_a_grace() {
    let mut it = Fixture::new(1, rolling_at(2)).await;
    let positions = it.publish(0..6).await;
    it.trim(Some(positions[0])).await;
    assert_eq!(it.stored_ledgers().await, 3);
    it.trim(Some(positions[3])).await;
    assert_eq!(it.after_crash().await.numbers().await, [2, 3, 4, 5]);
    advance(2 * MINUTE).await;
    it.trim(Some(positions[3])).await;
    assert_eq!(
        (it.numbers().await, it.stored_ledgers().await),
        (vec![4, 5], 1)
    );
}

#[tokio::test(start_paused = true)]
async fn retention_keeps_consumed_ledgers_by_time_and_by_size() {
    let mut it = Fixture::new(1, rolling_at(1)).await;
    it.log.set_retention(RetentionLimits {
        time: Some(5 * MINUTE),
        bytes: Some(1 << 20),
    });
    it.log.set_space_tight(true);
    it.append(0..5, 400_000);
    it.settle().await;
    it.trim(None).await;
    assert_eq!(it.numbers().await, [2, 3, 4]);
    it.log.serve_dispatchers(Position::LATEST, it.now());
    assert_eq!(it.log.deadline(it.now()), Some(Instant::now() + 5 * MINUTE));
    advance(5 * MINUTE).await;
    it.trim(None).await;
    assert_eq!(it.stored_ledgers().await, 0);
}

#[tokio::test(start_paused = true)]
async fn tight_space_closes_and_deletes_a_consumed_open_ledger() {
    let mut it = Fixture::new(1, Config::default()).await;
    let last = it.publish(0..3).await.pop();
    it.log.set_space_tight(true);
    advance(MINUTE).await;
    it.trim(Some(Position::EARLIEST)).await;
    assert!(it.log.ledgers().newest().unwrap().closed_ms.is_none());
    it.trim(last).await;
    it.trim(last).await;
    assert_eq!(it.stored_ledgers().await, 0);
}

#[tokio::test]
async fn a_search_by_time_finds_the_first_entry_and_skips_other_ledgers_unread() {
    let mut it = Fixture::new(1, rolling_at(8)).await;
    let positions = it.publish(100..120).await;
    let crashed = it.after_crash().await;
    for log in [&it.log, &crashed.log] {
        for (time, expected) in (100..).zip(&positions) {
            assert_eq!(
                log.scan(Position::EARLIEST, false)
                    .first_published_from(time)
                    .await
                    .unwrap(),
                *expected
            );
        }
        assert_eq!(
            log.scan(Position::EARLIEST, false)
                .first_published_from(0)
                .await
                .unwrap(),
            positions[0]
        );
        assert_eq!(
            log.scan(Position::EARLIEST, false)
                .first_published_from(999)
                .await
                .unwrap(),
            positions[19].next()
        );
    }
    let reads = it.cluster.bookies[0].read_count();
    it.log
        .scan(Position::EARLIEST, false)
        .first_published_from(116)
        .await
        .unwrap();
    assert_eq!(it.cluster.bookies[0].read_count(), reads);
}

#[tokio::test]
async fn a_cursor_survives_crashes_across_its_own_rollovers() {
    let config = rolling_at(20).with(|it| {
        it.ledgers.managed_ledger_cursor_max_entries_per_ledger = 3;
    });
    let mut it = Fixture::new(3, config).await;
    let positions = it.publish(0..40).await;
    let mut cursor = it.cursor().await;
    for (step, &at) in positions.iter().enumerate().rev() {
        let ledgers = it.log.view(false);
        match step % 4 {
            _ if step == 20 => cursor.acks.reset(positions[5], ledgers),
            0 => cursor.acks.count_redelivery(at),
            1 => cursor
                .acks
                .acknowledge(at, Some(BatchBits::new([1])), ledgers),
            _ => cursor.acks.acknowledge(at, None, ledgers),
        }
        sync(&mut cursor).await.unwrap();
        assert_eq!(it.after_crash().await.cursors[0].1.acks, cursor.acks);
        assert!(it.stored_ledgers().await <= 3);
    }
    cursor.delete().await.unwrap();
    assert!(it.after_crash().await.cursors.is_empty());
    assert_eq!(it.stored_ledgers().await, 2);
}

#[tokio::test]
async fn a_record_larger_than_an_entry_counts_only_when_it_is_whole() {
    let mut it = Fixture::new(1, Config::default()).await;
    let positions = it.publish(0..10).await;
    let mut cursor = it.cursor().await;
    cursor
        .acks
        .acknowledge(positions[9], None, it.log.view(false));
    sync(&mut cursor).await.unwrap();
    let before = cursor.acks.clone();
    for &at in &positions[..5] {
        let remaining = BatchBits::new(vec![u64::MAX; 60_000]);
        cursor
            .acks
            .acknowledge(at, Some(remaining), it.log.view(false));
    }
    it.cluster.bookies[0].hold_adds();
    assert!(sync(&mut cursor).now_or_never().is_none());
    assert!(it.cluster.bookies[0].release_one());
    assert!(it.after_crash().await.cursors[0].1.acks == before);
    it.cluster.bookies[0].release_adds();
    sync(&mut cursor).await.unwrap();
    assert!(it.after_crash().await.cursors[0].1.acks == cursor.acks);
}

#[tokio::test]
async fn losing_a_bookie_fails_no_acknowledgement() {
    let mut it = Fixture::new(3, Config::default()).await;
    let positions = it.publish(0..10).await;
    let mut cursor = it.cursor().await;
    for (step, &at) in positions.iter().enumerate().skip(1) {
        if step == 3 {
            it.cluster.bookies[1].set_state(BookieState::Stopped);
        }
        cursor.acks.acknowledge(at, None, it.log.view(false));
        sync(&mut cursor).await.unwrap();
    }
    assert_eq!(it.after_crash().await.cursors[0].1.acks, cursor.acks);
}

#[tokio::test]
async fn deleting_a_log_removes_its_cursors_and_ledgers() {
    let mut it = Fixture::new(1, rolling_at(2)).await;
    let positions = it.publish(0..5).await;
    let mut cursor = it.cursor().await;
    cursor
        .acks
        .acknowledge(positions[1], None, it.log.view(false));
    sync(&mut cursor).await.unwrap();
    it.store.delete(&topic()).await.unwrap();
    assert!(!it.store.exists(&topic()).await.unwrap());
    assert_eq!(it.stored_ledgers().await, 0);
}
