//! The compacted view outlives crashes and the ledgers that it was made from.

use std::{collections::BTreeMap, thread, time::Duration};

use crate::{messages::*, support::*};

#[test]
fn the_view_outlives_the_original_ledgers_and_a_kill() {
    let mut broker = Setup::default()
        .entries_per_ledger(2)
        .set("retentionCheckIntervalInSeconds", 1)
        .start();
    broker.create_subscription("t", "holder");
    let mut producer = broker.producer("t");
    let first = producer.send(batch(&["a=1", "b=1", "c=1"]));
    producer.send_all((0..9).map(|value| single(&format!("c={value}"))));
    compact(&broker, "t");
    let before = view_with_ids(&broker, "t");
    assert_eq!(view(&broker, "t"), ["a=1", "b=1", "c=8"]);
    broker
        .consumer(Subscribe::exclusive("t", "holder"))
        .unsubscribe(false)
        .unwrap();
    let original = path(
        "t",
        &format!("ledger/{}/entry/{}", first.ledger, first.entry),
    );
    wait_until("the trimming", || broker.get(&original).status == 404);
    assert_eq!(view_with_ids(&broker, "t"), before);
    for _ in 0..2 {
        broker.crash_and_restart();
        assert_eq!(view_with_ids(&broker, "t"), before);
    }
    // With no subscription, only compaction keeps these.
    broker
        .producer("t")
        .send_all(["b=", "d=1", "d=2", "d=3", "d=4", "d=5"].map(single));
    broker.crash_and_restart();
    compact(&broker, "t");
    assert_eq!(view(&broker, "t"), ["a=1", "c=8", "d=5"]);
}

#[test]
fn a_threshold_starts_compactions_unasked() {
    let mut broker = Setup::default().entries_per_ledger(3).start();
    let policy = "/admin/v2/namespaces/public/default/compactionThreshold";
    broker.put(policy, "5000").expect(204);
    broker
        .producer("t")
        .send_all(["kept=1", "a=1", "a=2", "a=3", "a=4"].map(single));
    assert_eq!(
        broker.get(&path("t", "compaction")).json()["status"],
        "NOT_RUN"
    );
    for letter in ["x", "y"] {
        broker.crash_and_restart();
        let large = format!("a={}", letter.repeat(6000));
        broker.producer("t").send(single(&large));
        await_compaction(&broker, "t");
        assert_eq!(view(&broker, "t"), ["kept=1", &large]);
    }
}

#[test]
fn a_kill_during_a_compaction_loses_no_key() {
    let (mut broker, mut rng) = (Setup::default().entries_per_ledger(20).start(), seeded(5));
    broker.producer("t").send(single("0=first"));
    compact(&broker, "t");
    let apply = |table: &mut BTreeMap<String, String>, message: &str| {
        match message.split_once('=').unwrap() {
            (key, "") => table.remove(key),
            (key, value) => table.insert(key.into(), value.into()),
        };
    };
    let mut expected = BTreeMap::from([("0".into(), "first".into())]);
    for round in 0..8 {
        let mut message = || format!("{}={}", rng.u32(..500), "v".repeat(rng.usize(..4)));
        let messages = Vec::from_iter((0..250).map(|_| message()));
        messages.iter().for_each(|it| apply(&mut expected, it));
        broker.producer("t").send_all(messages.chunks(5).map(batch));
        broker.put(&path("t", "compaction"), "").expect(204);
        thread::sleep(Duration::from_micros(rng.u64(..1000 << round)));
        broker.crash_and_restart();
        let mut found = BTreeMap::new();
        view(&broker, "t")
            .iter()
            .for_each(|it| apply(&mut found, it));
        assert_eq!(found, expected, "round {round}");
    }
    compact(&broker, "t");
    assert_eq!(view(&broker, "t").len(), expected.len());
}
