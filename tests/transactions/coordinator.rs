//! What the coordinator answers, whatever the topics do.

use std::collections::BTreeSet;

use serde_json::json;

use crate::{
    client::*,
    support::{proto::ServerError::*, *},
};

#[test]
fn a_disabled_coordinator_refuses_as_pulsar_does() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    for command in [
        connect_command(0),
        new_command(0, 1000),
        end_command(Txn(0, 1), Some(0)),
    ] {
        connection.send(command);
        let refusal = connection.answer(7).unwrap_err();
        assert_eq!(
            (refusal.code, &*refusal.message),
            (NotAllowedError, "Transactions are not enabled.")
        );
    }
    broker.get(&Txn(0, 1).admin_path()).expect(503);
}

#[test]
fn there_is_a_coordinator_for_each_partition_of_the_assignment_topic() {
    let broker = enabled().start();
    let path = "/admin/v2/persistent/pulsar/system/transaction_coordinator_assign/partitions";
    assert_eq!(broker.get(path).json()["partitions"], 16);
    let mut coordinator = Coordinator::of(&broker);
    for id in 0..16 {
        coordinator.connect(id).unwrap();
        assert_eq!(coordinator.try_begin(id, LONG_MS).unwrap().0, id);
    }
    assert_eq!(coordinator.connect(16), Err(TransactionCoordinatorNotFound));
    assert_eq!(
        coordinator.try_begin(16, LONG_MS),
        Err(TransactionCoordinatorNotFound)
    );
    assert_eq!(
        coordinator.commit(Txn(16, 1)),
        Err(TransactionCoordinatorNotFound)
    );
    assert_eq!(
        coordinator.commit(Txn(0, 1 << 60)),
        Err(TransactionNotFound)
    );
    assert_eq!(
        coordinator.add_topic(Txn(0, 1 << 60), "t"),
        Err(TransactionNotFound)
    );
}

#[test]
fn ids_never_repeat_across_crashes() {
    let (mut broker, mut ids) = (enabled().start(), BTreeSet::new());
    for _ in 0..3 {
        let mut coordinator = Coordinator::of(&broker);
        for _ in 0..5 {
            assert!(ids.insert(coordinator.begin(&[])));
        }
        broker.crash_and_restart();
    }
}

#[test]
fn an_ending_may_be_repeated_after_reconnecting_but_never_reversed() {
    let mut broker = enabled().start();
    for commit in [true, false] {
        let mut coordinator = Coordinator::of(&broker);
        let txn = coordinator.begin(&[]);
        coordinator.end(txn, commit).unwrap();
        assert_eq!(coordinator.end(txn, commit), Err(TransactionNotFound));
        for _ in 0..2 {
            let mut again = Coordinator::of(&broker);
            assert_eq!(again.end(txn, !commit), Err(InvalidTxnStatus));
            assert_eq!(again.add_topic(txn, "t"), Err(InvalidTxnStatus));
            assert_eq!(again.add_subscription(txn, "t", "s"), Err(InvalidTxnStatus));
            again.end(txn, commit).unwrap();
            broker.crash_and_restart();
        }
    }
}

#[test]
fn bad_requests_leave_the_transaction_open() {
    let broker = enabled().start();
    let mut coordinator = Coordinator::of(&broker);
    let txn = coordinator.begin(&[]);
    assert_eq!(coordinator.end_with(txn, None), Err(NotAllowedError));
    assert_eq!(coordinator.end_with(txn, Some(2)), Err(NotAllowedError));
    assert_eq!(
        coordinator.add_topic(txn, "persistent://x"),
        Err(InvalidTopicName)
    );
    assert_eq!(
        coordinator.add_topic(txn, "non-persistent://public/default/t"),
        Err(NotAllowedError)
    );
    assert_eq!(
        coordinator.add_subscription(txn, "t", ""),
        Err(NotAllowedError)
    );
    coordinator.abort(txn).unwrap();
}

#[test]
fn the_limit_on_open_transactions_holds_across_a_crash() {
    let mut broker = enabled()
        .set("maxActiveTransactionsPerCoordinator", 2)
        .start();
    let mut coordinator = Coordinator::of(&broker);
    let [first, _] = [(); 2].map(|()| coordinator.try_begin(1, LONG_MS).unwrap());
    broker.crash_and_restart();
    let mut coordinator = Coordinator::of(&broker);
    assert_eq!(coordinator.try_begin(1, LONG_MS), Err(NotAllowedError));
    coordinator.try_begin(2, LONG_MS).unwrap();
    coordinator.commit(first).unwrap();
    coordinator.try_begin(1, LONG_MS).unwrap();
}

#[test]
fn the_admin_api_shows_a_transaction_until_it_is_finished() {
    let broker = enabled().start();
    let mut coordinator = Coordinator::of(&broker);
    let txn = coordinator.begin(&["out"]);
    coordinator.add_subscription(txn, "in", "s").unwrap();
    let shown = broker.get(&txn.admin_path()).expect(200).json();
    assert_eq!(shown["status"], "OPEN");
    assert_eq!(shown["producedPartitions"], json!({ full_name("out"): {} }));
    assert_eq!(
        shown["ackedPartitions"],
        json!({ full_name("in"): { "s": {} } })
    );
    coordinator.commit(txn).unwrap();
    broker.get(&txn.admin_path()).expect(404);
    broker
        .get("/admin/v3/transactions/transactionMetadata/0/x")
        .expect(400);
}

#[test]
fn a_timeout_over_the_longest_is_refused() {
    let broker = enabled().set("maxTransactionTimeoutSeconds", 3600).start();
    let mut coordinator = Coordinator::of(&broker);
    coordinator.try_begin(0, LONG_MS).unwrap();
    for timeout_ms in [LONG_MS + 1, u64::MAX] {
        assert_eq!(coordinator.try_begin(0, timeout_ms), Err(NotAllowedError));
    }
}
