//! Lost folders and damaged files.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Read,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use crate::{
    disk::files_under,
    load::{Consumed, Publisher, audit, unacked},
    support::{proto::base_command::Type, *},
};

fn three_bookies() -> Broker {
    let broker = Setup::default().bookies(3).entries_per_ledger(300).start();
    broker.create_subscription("t", "keep");
    broker
}

#[test]
fn any_one_of_three_bookies_may_be_wiped_after_a_crash() {
    let mut random = seeded(1);
    for lost in 0..3 {
        let mut broker = three_bookies();
        let consumer = Consumed::default().resume(&broker, "t", "work", random.fork());
        let publisher = Publisher::start(&broker, "t");
        publisher.await_receipts(1000);
        broker.kill();
        let (before, consumed) = (publisher.finish(), consumer.join().unwrap());
        fs::remove_dir_all(broker.bookie_dir(lost)).unwrap();
        broker.start_again();

        let publisher = Publisher::start(&broker, "t");
        publisher.await_receipts(400);
        let after = publisher.finish();
        assert_eq!(after.failure, None);
        let stored = audit(&broker, "t", &[before, after]);
        consumed.audit(&broker, "t", "work", &stored);
    }
}

#[test]
fn any_one_of_three_bookies_may_be_wiped_under_load() {
    let mut random = seeded(2);
    for lost in 0..3 {
        let mut broker = three_bookies();
        let consumer = Consumed::default().resume(&broker, "t", "work", random.fork());
        let publisher = Publisher::start(&broker, "t");
        publisher.await_receipts(400);
        // The bookie may create a file while its folder is being emptied.
        wait_for("the folder to go", || {
            fs::remove_dir_all(broker.bookie_dir(lost)).ok()
        });
        publisher.await_receipts(1000);
        let published = [publisher.finish()];
        assert_eq!(published[0].failure, None);
        let stored = audit(&broker, "t", &published);

        broker.crash_and_restart();
        assert_eq!(audit(&broker, "t", &published), stored);
        consumer
            .join()
            .unwrap()
            .audit(&broker, "t", "work", &stored);
    }
}

fn text(number: u64) -> String {
    format!("<message number {number}>")
}

/// One at a time, so that each is a commit of its own.
fn publish_sixty(broker: &Broker) {
    broker.create_subscription("t", "s");
    let mut producer = broker.producer("t");
    for number in 0..60 {
        producer.send(text(number).as_str());
    }
}

fn expect_sixty(broker: &Broker) {
    let left = unacked(broker, "t", "s");
    let texts: Vec<_> = left.iter().map(Delivery::text).collect();
    assert_eq!(texts, (0..60).map(text).collect::<Vec<_>>());
}

/// Where a bookie keeps the payload of a message, if it has it.
fn find(bookie: &Path, number: u64) -> Option<(PathBuf, u64)> {
    let text = text(number);
    files_under(bookie).into_iter().find_map(|path| {
        let mut head = Vec::new();
        File::open(&path)
            .unwrap()
            .take(1 << 19)
            .read_to_end(&mut head)
            .unwrap();
        let offset = head
            .windows(text.len())
            .position(|window| window == text.as_bytes())?;
        Some((path, offset as u64))
    })
}

fn flip_byte(path: &Path, offset: u64) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[!byte[0]], offset).unwrap();
}

#[test]
fn damage_to_the_only_copy_is_reported_by_file_and_never_skipped() {
    for end in [Broker::kill, Broker::stop] {
        let mut broker = Broker::start();
        publish_sixty(&broker);
        end(&mut broker);
        let (path, offset) = find(&broker.bookie_dir(0), 30).unwrap();
        flip_byte(&path, offset);
        let file = path
            .strip_prefix(broker.data_dir())
            .unwrap()
            .to_str()
            .unwrap();

        if broker.try_start_again().is_ok() {
            if let Ok(mut consumer) = broker.try_consumer(Subscribe::exclusive("t", "s")) {
                consumer.flow(100);
                broker.logged(file);
                consumer.connection.ping();
                let mut expected = 0..30;
                while consumer.connection.has(Type::Message) {
                    assert_eq!(Some(consumer.receive().number()), expected.next());
                }
            }
            broker.logged(file);
            broker.kill();
        }
        assert!(broker.log().contains(file), "{file} is not named");

        // Nothing was cut off or closed short, so mending the byte brings everything back.
        flip_byte(&path, offset);
        broker.start_again();
        expect_sixty(&broker);
    }
}

#[test]
fn a_damaged_copy_is_served_from_its_replica() {
    for (damaged, end) in (0..).zip([Broker::kill, Broker::stop, Broker::kill]) {
        let mut broker = Setup::default().bookies(3).start();
        publish_sixty(&broker);
        end(&mut broker);
        let bookie = broker.bookie_dir(damaged);
        let copies: Vec<_> = (30..33)
            .filter_map(|number| find(&bookie, number))
            .collect();
        assert_eq!(copies.len(), 2, "a bookie holds two of every three entries");
        for (path, offset) in copies {
            flip_byte(&path, offset);
        }
        broker.start_again();
        expect_sixty(&broker);
    }
}

fn fingerprints(folder: &Path) -> BTreeMap<PathBuf, u32> {
    let fingerprint = |path: PathBuf| (path.clone(), crc32fast::hash(&fs::read(path).unwrap()));
    files_under(folder).into_iter().map(fingerprint).collect()
}

#[test]
fn without_its_metadata_the_broker_refuses_to_start_and_leaves_the_bookie_alone() {
    let mut broker = Broker::start();
    publish_sixty(&broker);
    broker.stop();
    let metadata = broker.data_dir().join("metadata");
    let aside = broker.setup.scratch().join("aside");
    fs::rename(&metadata, &aside).unwrap();
    let before = fingerprints(&broker.bookie_dir(0));

    // The second attempt meets whatever metadata the first one created.
    for _ in 0..2 {
        assert!(!broker.try_start_again().unwrap_err().success());
        assert!(broker.log().lines().last().unwrap().contains("metadata"));
        assert_eq!(fingerprints(&broker.bookie_dir(0)), before);
    }
    if metadata.exists() {
        fs::remove_dir_all(&metadata).unwrap();
    }
    fs::rename(&aside, &metadata).unwrap();
    broker.start_again();
    expect_sixty(&broker);
}

#[test]
fn the_same_data_serves_under_another_address_name_port_and_path() {
    let mut broker = Setup::default().bookies(3).start();
    publish_sixty(&broker);
    broker.kill();
    let _old_ports = [broker.address, broker.web].map(std::net::TcpListener::bind);
    let moved = broker.setup.scratch().join("moved");
    fs::rename(broker.data_dir(), &moved).unwrap();
    broker.setup.data_dir = moved;
    // Only Linux has more than one IPv4 loopback address out of the box.
    let address = if cfg!(target_os = "linux") {
        "127.0.0.2"
    } else {
        "::1"
    };
    broker.setup.change("bindAddress", address);
    broker
        .setup
        .change("advertisedAddress", "elsewhere.invalid");
    broker.start_again();
    expect_sixty(&broker);
}
