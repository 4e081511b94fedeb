//! The quorum of a namespace or topic.

use std::fs;

use serde_json::json;

use crate::{
    compact, read, script,
    support::{Broker, Outgoing, Producer, Setup, Subscribe, numbers, proto::ServerError},
};

#[track_caller]
fn set_quorum(broker: &Broker, owner: &str, [ensemble, write, ack]: [u32; 3]) {
    let policy = json!({
        "bookkeeperEnsemble": ensemble,
        "bookkeeperWriteQuorum": write,
        "bookkeeperAckQuorum": ack,
        "managedLedgerMaxMarkDeleteRate": 0,
    });
    script(broker, &format!("204 POST {owner}/persistence {policy}"));
}

/// Of each ledger, by its metadata, and last of the compacted one.
fn quorums(broker: &Broker, topic: &str) -> Vec<[u32; 3]> {
    let stats = read(broker, &format!("~/{topic}/internalStats?metadata=true"));
    let ledgers = stats["ledgers"].as_array().unwrap().iter();
    let texts = ledgers.chain([&stats["compactedLedger"]]);
    let quorum = |text: &str| {
        ["ensembleSize=", "writeQuorumSize=", "ackQuorumSize="]
            .map(|field| text.split_once(field).unwrap().1[..1].parse().unwrap())
    };
    Vec::from_iter(texts.filter_map(|it| it["metadata"].as_str()).map(quorum))
}

#[test]
fn the_next_entry_of_a_live_topic_has_the_new_quorum() {
    let mut broker = Setup::default().bookies(3).start();
    script(&broker, "204 PUT /admin/v2/namespaces/public/other");
    let mut producer = broker.producer("t");
    let mut send = || producer.send(Outgoing::keyed("k"));
    send();
    set_quorum(&broker, "/admin/v2/namespaces/public/other", [1, 1, 1]);
    script(&broker, "204 POST @/maxProducersPerTopic 9");
    send();
    set_quorum(&broker, "@", [3, 3, 2]);
    send();
    set_quorum(&broker, "~/t", [2, 1, 1]);
    send();
    script(
        &broker,
        "204 DELETE ~/t/persistence\n204 DELETE @/persistence",
    );
    send();
    let expected = [[3, 2, 2], [3, 3, 2], [2, 1, 1], [3, 2, 2]];
    assert_eq!(quorums(&broker, "t"), expected);

    broker.create_subscription("t", "s");
    set_quorum(&broker, "~/t", [3, 3, 3]);
    broker.crash_and_restart();
    broker.producer("t").send("x");
    compact(&broker, "t");
    assert_eq!(quorums(&broker, "t")[4..], [[3, 3, 3]; 2]);
    assert_eq!(broker.read_all("t").len(), 6);
}

#[test]
fn three_copies_of_entries_and_acks_outlast_two_lost_bookies() {
    for kept in 0..3 {
        let mut broker = Setup::default().bookies(3).start();
        let mut consumer = broker.consumer(Subscribe::shared("t", "s"));
        let mut producer = broker.producer("t");
        // Both ledgers are open, with two copies, when the policy comes.
        consumer.ack([producer.send("old")]);
        set_quorum(&broker, "@", [3, 3, 3]);
        let ids = producer.send_many(12);
        ids[..9].iter().for_each(|&id| consumer.ack([id]));
        broker.stop();
        for lost in (0..3).filter(|&it| it != kept) {
            fs::remove_dir_all(broker.bookie_dir(lost)).unwrap();
        }
        broker.start_again();
        let mut consumer = broker.consumer(Subscribe::shared("t", "s"));
        consumer.flow(100);
        assert_eq!(numbers(&consumer.receive_exactly(3)), [10, 11, 12]);
    }
}

#[test]
fn more_copies_than_bookies_fail_sends_until_the_policy_goes() {
    let broker = Setup::default().bookies(3).start();
    broker.create_subscription("t", "s");
    let mut producer = broker.producer("t");
    producer.send("before");
    set_quorum(&broker, "~/t", [4, 4, 2]);
    let cause = "the write quorum needs 4 writable bookies, and there are 3";
    producer.try_post("refused").unwrap();
    let error = producer.try_outcome().unwrap().unwrap_err();
    assert_eq!(
        (error.error(), &*error.message),
        (ServerError::PersistenceError, cause)
    );
    let refusal = broker.try_producer(Producer::command("t")).err().unwrap();
    assert_eq!(refusal.message, cause);
    assert!(read(&broker, "~/t/internalStats")["lastLedgerCreationFailureTimestamp"].is_string());
    broker.producer("other").send("x");

    // A wider ensemble than there are bookies costs no copy.
    set_quorum(&broker, "~/t", [5, 3, 3]);
    broker.producer("t").send("after");
    assert_eq!(quorums(&broker, "t"), [[3, 2, 2], [3, 3, 3]]);
    let stored = broker.read_all("t");
    assert_eq!(
        Vec::from_iter(stored.iter().map(|it| it.text())),
        ["before", "after"]
    );
}
