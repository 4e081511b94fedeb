//! Ledgers roll over, consumed ones give their space back, and a full disk is survived.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::{
    load::unacked,
    support::{proto::ServerError, *},
};

const MIB: usize = 1 << 20;

/// Tolerates files that vanish meanwhile.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if path.is_dir() {
            files.extend(files_under(&path));
        } else {
            files.push(path);
        }
    }
    files
}

fn mebibytes_in_use(folder: &Path) -> u64 {
    let files = files_under(folder).into_iter().flat_map(fs::metadata);
    files.map(|file| file.blocks() * 512).sum::<u64>() / MIB as u64
}

fn ledger_lengths(ids: &[Id]) -> Vec<usize> {
    let ledgers = ids.chunk_by(|a, b| a.ledger == b.ledger);
    ledgers.map(<[Id]>::len).collect()
}

#[test]
fn ledgers_roll_over_by_entries() {
    let broker = Setup::default().entries_per_ledger(10).start();
    broker.create_subscription("t", "s");
    let ids = broker.producer("t").send_many(35);
    assert_eq!(ledger_lengths(&ids), [10, 10, 10, 5]);
    assert!(ids.is_sorted());
    assert!(ids.iter().map(|id| id.entry).eq((0..35).map(|n| n % 10)));
    assert!(broker.read_all("t").iter().map(|entry| entry.id).eq(ids));
}

#[test]
fn a_young_ledger_rolls_over_by_size_but_not_by_entries() {
    let broker = Setup::default()
        .set("managedLedgerMaxEntriesPerLedger", 2)
        .set("managedLedgerMaxSizePerLedgerMbytes", 1)
        .start();
    let ids = broker
        .producer("t")
        .send_all(vec![Outgoing::new(vec![0; MIB / 4]); 10]);
    assert_eq!(ledger_lengths(&ids), [4, 4, 2]);
}

#[test]
fn a_ledger_is_trimmed_only_once_every_subscription_has_consumed_it() {
    let mut broker = Setup::default().entries_per_ledger(10).start();
    let mut fast = broker.consumer(Subscribe::exclusive("t", "fast"));
    let mut slow = broker.consumer(Subscribe::shared("t", "slow"));
    let ids = broker.producer("t").send_many(45);
    fast.read_through(ids[44]);
    fast.ack_through(ids[44]);
    slow.read_through(ids[44]);
    slow.ack(ids[..29].iter().copied());
    let first_kept = |broker: &Broker| broker.read_all("t")[0].number();
    wait_until("two ledgers to go", || first_kept(&broker) >= 20);

    broker.crash_and_restart();
    assert_eq!(first_kept(&broker), 20);
    assert!(
        numbers(&unacked(&broker, "t", "slow"))
            .into_iter()
            .eq(29..45)
    );
}

#[test]
fn consuming_a_backlog_gives_the_disk_space_back() {
    let broker = Setup::default()
        .set("managedLedgerMaxSizePerLedgerMbytes", 16)
        .start();
    let mut consumer = broker.consumer(Subscribe::exclusive("t", "s"));
    let ids = broker
        .producer("t")
        .send_all((0..300).map(|_| Outgoing::new(vec![7; MIB])));
    let reported = || broker.stats("t")["storageSize"].as_u64().unwrap() / MIB as u64;
    assert_eq!(reported(), 300);
    assert!(mebibytes_in_use(broker.data_dir()) >= 300);

    consumer.ack_through(ids[299]);
    wait_until("the reported size to fall", || reported() <= 16);
    wait_until("disk use to fall", || {
        mebibytes_in_use(broker.data_dir()) < 150
    });
}

fn on(volume: &Path) -> Setup {
    let mut setup = Setup::default();
    setup.data_dir = volume.join("data");
    setup.unset("diskUsageThreshold");
    setup.unset("diskUsageWarnThreshold");
    setup
}

fn message(number: usize) -> Outgoing {
    Outgoing::new(vec![number as u8; MIB / 4])
}

/// Publishes, with sends in flight, until one fails. Returns the ids of those confirmed.
fn fill(broker: &Broker) -> Vec<Id> {
    let mut producer = broker.producer("t");
    let mut ids = Vec::new();
    let error = loop {
        assert!(ids.len() < 800, "more was confirmed than fits");
        while (producer.next as usize) < ids.len() + 16 {
            producer.try_post(message(producer.next as usize)).unwrap();
        }
        match producer.try_outcome().unwrap() {
            Ok(receipt) => ids.push(Id::from(&receipt.message_id.unwrap())),
            Err(error) => break error,
        }
    };
    assert_eq!(
        (error.sequence_id, error.error()),
        (ids.len() as u64, ServerError::PersistenceError)
    );
    assert!(error.message.contains("disk is full"), "{error:?}");
    expect_no_producers(broker);
    ids
}

#[track_caller]
fn expect_no_producers(broker: &Broker) {
    let refusal = broker.try_producer(Producer::command("t")).err();
    assert_eq!(
        refusal.map(|refusal| refusal.code),
        Some(ServerError::ProducerBlockedQuotaExceededException)
    );
}

fn expect_publishing_to_resume(broker: &Broker) -> Id {
    let start = Instant::now();
    let id = wait_for("publishing to resume", || {
        let mut producer = broker.try_producer(Producer::command("t")).ok()?;
        producer.try_post("resumed").unwrap();
        producer.try_outcome().ok()?.ok()?.message_id
    });
    assert!(start.elapsed() < Duration::from_secs(20));
    Id::from(&id)
}

fn consume_and_resume(broker: &Broker, ids: &[Id]) {
    let mut consumer = broker.consumer(Subscribe::shared("t", "s"));
    consumer.flow(1000);
    for (number, &id) in ids.iter().enumerate() {
        let delivery = consumer.receive();
        assert_eq!(delivery.id, id);
        assert!(delivery.payload == message(number).payload);
    }
    for chunk in ids.chunks(50) {
        consumer.ack(chunk.iter().copied());
    }
    let id = expect_publishing_to_resume(broker);
    assert_eq!(consumer.receive().id, id, "a refused send was delivered");
    consumer.ack([id]);
    consumer.close();
}

#[test]
fn a_full_disk_refuses_sends_and_recovers_once_the_backlog_is_consumed() {
    let Some(volume) = small_volume(200) else {
        return;
    };
    let mut broker = on(&volume).start();
    broker.create_subscription("t", "s");
    let ids = fill(&broker);
    assert!(ids.len() >= 400, "only {} MiB fitted", ids.len() / 4);
    broker.crash_and_restart();
    expect_no_producers(&broker);
    consume_and_resume(&broker, &ids);

    // The space is really back, and deleting works on a full disk too.
    wait_until("disk use to fall", || mebibytes_in_use(&volume) < 60);
    assert!(fill(&broker).len() >= 400);
    broker
        .delete("/admin/v2/persistent/public/default/t?force=true")
        .expect(204);
    expect_publishing_to_resume(&broker);
}

#[test]
fn three_bookies_that_fill_one_disk_recover_without_a_restart() {
    let Some(volume) = small_volume(200) else {
        return;
    };
    let broker = on(&volume).bookies(3).start();
    broker.create_subscription("t", "s");
    let ids = fill(&broker);
    assert!(ids.len() >= 160, "only {} MiB fitted", ids.len() / 4);
    consume_and_resume(&broker, &ids);
}
