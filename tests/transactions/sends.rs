//! Consumers see what is committed, in order, and nothing else.

use crate::{
    client::*,
    support::{proto::ServerError::*, *},
};

const TOPICS: &str = "/admin/v2/persistent/public/default";

#[test]
fn an_outcome_reaches_every_topic() {
    let broker = enabled().start();
    let mut coordinator = Coordinator::of(&broker);
    let mut consumers = ["a", "b"].map(|topic| shared(&broker, topic));
    let mut producers = ["a", "b"].map(|topic| broker.producer(topic));
    for (commit, seen) in [(false, &[][..]), (true, &["1", "2"])] {
        let txn = coordinator.begin(&["a", "b"]);
        for producer in &mut producers {
            txn.send(producer, "1");
            txn.send(producer, "2");
        }
        consumers.iter_mut().for_each(Consumer::expect_nothing);
        coordinator.end(txn, commit).unwrap();
        consumers.iter_mut().for_each(|it| expect(it, seen));
    }
}

#[test]
fn dispatch_and_the_last_id_stop_before_the_oldest_open_transaction() {
    let broker = enabled().start();
    let (mut coordinator, mut producer) = (Coordinator::of(&broker), broker.producer("t"));
    let kinds = [
        Subscribe::exclusive,
        Subscribe::failover,
        Subscribe::shared,
        Subscribe::key_shared,
    ];
    let mut consumers: Vec<_> = (kinds.iter().zip(["e", "f", "s", "k"]))
        .map(|(kind, name)| broker.consumer(kind("t", name)))
        .collect();
    consumers.iter_mut().for_each(|it| it.flow(100));
    let mut all_get = |texts: &[&str], last: Id| {
        for consumer in &mut consumers {
            expect(consumer, texts);
            assert_eq!(consumer.last_id(), last);
        }
    };
    let [old, young, youngest] = [(); 3].map(|()| coordinator.begin(&["t"]));
    let before = producer.send("before");
    old.send(&mut producer, "old");
    young.send(&mut producer, "young");
    let plain = producer.send("plain");
    let last = youngest.send(&mut producer, "youngest");
    old.send(&mut producer, "old");
    coordinator.commit(young).unwrap();
    all_get(&["before"], before);
    coordinator.abort(old).unwrap();
    all_get(&["young", "plain"], plain);
    coordinator.commit(youngest).unwrap();
    all_get(&["youngest"], last);
}

#[test]
fn a_timeout_aborts_and_releases_what_was_held_back() {
    let broker = enabled().start();
    let (mut coordinator, mut producer) = (Coordinator::of(&broker), broker.producer("t"));
    let mut consumer = shared(&broker, "t");
    // On a slow machine a short timeout may pass before the send.
    let mut timeouts = (0..8).map(|round| 300 << round);
    let txn = timeouts.find_map(|timeout_ms| {
        let txn = coordinator.try_begin(0, timeout_ms).unwrap();
        coordinator.add_topic(txn, "t").ok()?;
        txn.try_send(&mut broker.producer("t"), "lost")
            .unwrap()
            .ok()
            .map(|_| txn)
    });
    producer.send("held");
    expect(&mut consumer, &["held"]);
    assert_eq!(coordinator.commit(txn.unwrap()), Err(InvalidTxnStatus));
}

#[test]
fn a_send_outside_its_transaction_is_refused_and_holds_nothing_back() {
    let broker = enabled().start();
    let (mut coordinator, mut consumer) = (Coordinator::of(&broker), shared(&broker, "t"));
    let (elsewhere, ended) = (coordinator.begin(&["other"]), coordinator.begin(&["t"]));
    coordinator.commit(ended).unwrap();
    for txn in [elsewhere, ended, Txn(1, 1 << 60)] {
        let outcome = txn.try_send(&mut broker.producer("t"), "stray").unwrap();
        assert!(outcome.is_err(), "{txn:?}");
    }
    broker.producer("t").send("plain");
    expect(&mut consumer, &["plain"]);
}

#[test]
fn topics_that_are_gone_or_have_no_log_count_as_done() {
    let broker = enabled().start();
    broker
        .put(&format!("{TOPICS}/parts/partitions"), "2")
        .expect(204);
    let (mut coordinator, mut consumer) = (
        Coordinator::of(&broker),
        shared(&broker, "parts-partition-1"),
    );
    let txn = coordinator.begin(&[
        "gone",
        "never",
        "persistent://no/such/t",
        "parts",
        "parts-partition-1",
    ]);
    txn.send(&mut broker.producer("gone"), "x");
    txn.send(&mut broker.producer("parts-partition-1"), "kept");
    broker
        .delete(&format!("{TOPICS}/gone?force=true"))
        .expect(204);
    coordinator.commit(txn).unwrap();
    expect(&mut consumer, &["kept"]);
    broker.get(&format!("{TOPICS}/never/stats")).expect(404);
}

#[test]
fn a_reader_stops_after_the_committed_batches_and_no_aborted_one_is_ever_redelivered() {
    let mut broker = enabled().entries_per_ledger(3).start();
    broker.create_subscription("t", "s");
    let (mut coordinator, mut producer) = (Coordinator::of(&broker), broker.producer("t"));
    let mut committed = Vec::new();
    for commit in [true, false, true, true, false] {
        let txn = coordinator.begin(&["t"]);
        let id = txn.send(&mut producer, Outgoing::batch(5));
        coordinator.end(txn, commit).unwrap();
        committed.extend(commit.then_some(id));
    }
    let ids = |deliveries: Vec<Delivery>| Vec::from_iter(deliveries.iter().map(|it| it.id));
    for _ in 0..2 {
        let mut reader = broker.consumer(Subscribe::reader("t", Id::EARLIEST));
        let last = reader.last_message_id().last_message_id;
        assert_eq!((Id::from(&last), last.batch_index()), (committed[2], 4));
        assert_eq!(ids(reader.read_through(committed[2])), committed);
        reader.expect_nothing();
        for _ in 0..3 {
            let mut consumer = shared(&broker, "t");
            assert_eq!(ids(consumer.receive_exactly(3)), committed);
            consumer.redeliver(&[]);
            assert_eq!(ids(consumer.receive_exactly(3)), committed);
            consumer.close();
        }
        broker.crash_and_restart();
    }
    let mut consumer = shared(&broker, "t");
    consumer.receive_exactly(3);
    consumer.ack(committed);
    wait_until("an empty backlog", || broker.backlog("t", "s") == 0);
}

#[test]
fn compaction_goes_by_what_is_committed() {
    let broker = enabled().start();
    let (mut coordinator, mut producer) = (Coordinator::of(&broker), broker.producer("t"));
    let compacted_view = || {
        let path = format!("{TOPICS}/t/compaction");
        broker.put(&path, "").expect(204);
        wait_until("the compaction", || {
            broker.get(&path).json()["status"] == "SUCCESS"
        });
        let reader = Subscribe::reader("t", Id::EARLIEST);
        let mut reader = broker.consumer(reader.with(|it| it.read_compacted = Some(true)));
        let last = reader.last_id();
        Vec::from_iter(reader.read_through(last).iter().map(|it| it.id))
    };
    let [aborted, open] = [(); 2].map(|()| coordinator.begin(&["t"]));
    let plain = producer.send_all(["a", "b"].map(Outgoing::keyed));
    aborted.send(&mut producer, Outgoing::keyed("a"));
    let newer = open.send(&mut producer, Outgoing::keyed("b"));
    coordinator.abort(aborted).unwrap();
    assert_eq!(compacted_view(), plain);
    coordinator.commit(open).unwrap();
    assert_eq!(compacted_view(), [plain[0], newer]);
}

#[test]
fn transactions_end_on_a_full_disk() {
    let Some(volume) = small_volume(200) else {
        return;
    };
    let mut setup = enabled();
    setup.data_dir = volume.join("data");
    setup.unset("diskUsageThreshold");
    setup.unset("diskUsageWarnThreshold");
    let mut broker = setup.start();
    broker.create_subscription("t", "s");
    broker.create_subscription("filler", "s");
    let (mut coordinator, mut producer) = (Coordinator::of(&broker), broker.producer("t"));
    let [bad, good] = [(); 2].map(|()| coordinator.begin(&["t"]));
    bad.send(&mut producer, "aborted");
    good.send(&mut producer, "committed");
    let mut filler = broker.producer("filler");
    let refused = (0..800).any(|_| {
        let posted = filler.try_post(Outgoing::new(vec![0; 1 << 18]));
        !matches!(posted.and_then(|()| filler.try_outcome()), Ok(Ok(_)))
    });
    assert!(refused);
    coordinator.abort(bad).unwrap();
    broker.crash_and_restart();
    Coordinator::of(&broker).commit(good).unwrap();
    expect(&mut shared(&broker, "t"), &["committed"]);
}

#[cfg(feature = "sql")]
#[test]
fn a_query_sees_only_what_is_committed() {
    let broker = enabled().start();
    let (mut coordinator, _keeps) = (Coordinator::of(&broker), shared(&broker, "t"));
    let mut producer = broker.producer("t");
    let [kept, dropped, open] = ["kept", "dropped", "open"].map(|text| {
        let txn = coordinator.begin(&["t"]);
        txn.send(&mut producer, text);
        txn
    });
    let seen = || {
        let query = r#"{"query": "SELECT CAST(__value__ AS TEXT) FROM t"}"#;
        let answer = broker.post("/geminga/v1/sql", query).expect(200).body;
        let events = answer
            .lines()
            .map(|it| it.parse::<serde_json::Value>().unwrap());
        let rows = events.flat_map(|it| it["rows"].as_array().cloned().unwrap_or_default());
        Vec::from_iter(rows.map(|it| it[0].as_str().unwrap().to_owned()))
    };
    assert_eq!(seen(), [""; 0]);
    coordinator.commit(kept).unwrap();
    coordinator.abort(dropped).unwrap();
    assert_eq!(seen(), ["kept"]);
    coordinator.commit(open).unwrap();
    assert_eq!(seen(), ["kept", "open"]);
}
