//! An ack within a transaction is pending until the transaction ends.

use crate::{
    client::*,
    support::{
        proto::{MessageIdData, ServerError::*, command_ack::AckType},
        *,
    },
};

#[test]
fn a_pending_ack_is_not_redelivered_and_an_abort_releases_it() {
    let broker = enabled().start();
    let (mut coordinator, mut consumer) = (Coordinator::of(&broker), shared(&broker, "t"));
    let ids = broker
        .producer("t")
        .send_all(["committed", "aborted", "free"]);
    consumer.receive_exactly(3);
    let [good, bad] = [(); 2].map(|()| coordinator.begin_acks("t"));
    good.ack(&mut consumer, ids[0]).unwrap();
    bad.ack(&mut consumer, ids[1]).unwrap();
    consumer.close();
    let mut consumer = shared(&broker, "t");
    expect(&mut consumer, &["free"]);
    assert_eq!(broker.backlog("t", "s"), 3);
    coordinator.commit(good).unwrap();
    assert_eq!(broker.backlog("t", "s"), 2);
    coordinator.abort(bad).unwrap();
    expect(&mut consumer, &["aborted"]);
}

#[test]
fn a_message_is_acknowledged_by_one_transaction_only() {
    let broker = enabled().start();
    let (mut coordinator, mut consumer) = (Coordinator::of(&broker), shared(&broker, "t"));
    let ids = broker.producer("t").send_many(2);
    consumer.receive_exactly(2);
    let [first, second, third] = [(); 3].map(|()| coordinator.begin_acks("t"));
    consumer.ack([ids[1]]);
    assert_eq!(first.ack(&mut consumer, ids[1]), Err(TransactionConflict));
    first.ack(&mut consumer, ids[0]).unwrap();
    assert_eq!(second.ack(&mut consumer, ids[0]), Err(TransactionConflict));
    coordinator.abort(first).unwrap();
    second.ack(&mut consumer, ids[0]).unwrap();
    coordinator.commit(second).unwrap();
    assert_eq!(third.ack(&mut consumer, ids[0]), Err(TransactionConflict));
    assert_eq!(broker.backlog("t", "s"), 0);
}

#[test]
fn transactions_may_share_a_batch_but_not_a_message_of_it() {
    let broker = enabled().start();
    let (mut coordinator, mut consumer) = (Coordinator::of(&broker), shared(&broker, "t"));
    let id = broker.producer("t").send(Outgoing::batch(3));
    consumer.receive();
    let only = |index: u32| MessageIdData {
        batch_size: Some(3),
        ..id.leaving(&[0b111 ^ (1 << index)])
    };
    let [first, second] = [(); 2].map(|()| coordinator.begin_acks("t"));
    first.ack(&mut consumer, only(0)).unwrap();
    second.ack(&mut consumer, only(1)).unwrap();
    assert_eq!(second.ack(&mut consumer, only(0)), Err(TransactionConflict));
    coordinator.commit(first).unwrap();
    coordinator.abort(second).unwrap();
    consumer.close();
    assert_eq!(shared(&broker, "t").receive().command.ack_set, [0b110]);
}

#[test]
fn a_cumulative_ack_follows_its_transaction() {
    let broker = enabled().start();
    let mut coordinator = Coordinator::of(&broker);
    let ids = broker.producer("t").send_all(["a", "b", "c"]);
    let attach = || {
        let mut consumer = broker.consumer(Subscribe::exclusive("t", "s"));
        consumer.flow(10);
        consumer
    };
    for commit in [false, true] {
        let mut consumer = attach();
        expect(&mut consumer, &["a", "b", "c"]);
        let txn = coordinator.begin_acks("t");
        txn.ack_as(AckType::Cumulative, &mut consumer, ids[1])
            .unwrap();
        coordinator.end(txn, commit).unwrap();
        consumer.close();
    }
    expect(&mut attach(), &["c"]);
}

#[test]
fn an_ack_outside_its_transaction_is_refused_and_holds_nothing() {
    let broker = enabled().start();
    let (mut coordinator, mut consumer) = (Coordinator::of(&broker), shared(&broker, "t"));
    let id = broker.producer("t").send("free");
    consumer.receive();
    let (elsewhere, ended) = (coordinator.begin_acks("other"), coordinator.begin_acks("t"));
    coordinator.commit(ended).unwrap();
    assert!(elsewhere.ack(&mut consumer, id).is_err());
    assert!(ended.ack(&mut consumer, id).is_err());
    consumer.close();
    expect(&mut shared(&broker, "t"), &["free"]);
}
