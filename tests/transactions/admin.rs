//! What the admin API shows of transactions, and what it does to them.

use serde_json::{Value, json};

use crate::{
    client::*,
    support::{
        proto::{ServerError::*, command_ack::AckType},
        *,
    },
};

const ROOT: &str = "/admin/v3/transactions";
const TOPIC: &str = "/admin/v2/persistent/public/default/t";

#[track_caller]
fn show(broker: &Broker, route: &str) -> Value {
    broker.get(&format!("{ROOT}/{route}")).expect(200).json()
}

fn text(id: Id) -> String {
    format!("{}:{}", id.ledger, id.entry)
}

#[test]
fn every_route_says_when_the_coordinator_is_off() {
    let (off, on) = (Broker::start(), enabled().start());
    for (method, route, status) in [
        ("GET", "coordinators", 200),
        ("GET", "coordinatorStats?coordinatorId=16", 404),
        ("GET", "slowTransactions/1", 200),
        ("GET", "transactionMetadata/0/1", 404),
        ("POST", "abortTransaction/0/1", 404),
        ("POST", "transactionCoordinator/replicas", 400),
        ("GET", "transactionBufferStats/public/default/t", 404),
        ("GET", "transactionInBufferStats/public/default/t/0/1", 404),
        ("GET", "pendingAckStats/public/default/t/s", 404),
        (
            "GET",
            "transactionInPendingAckStats/public/default/t/s/0/1",
            404,
        ),
        (
            "GET",
            "positionStatsInPendingAck/public/default/t/s/0/1",
            404,
        ),
        ("GET", "coordinatorInternalStats/0", 200),
        ("GET", "coordinatorInternalStats/16", 404),
        ("GET", "pendingAckInternalStats/public/default/t/s", 404),
        (
            "GET",
            "transactionBufferInternalStats/public/default/t",
            404,
        ),
    ] {
        let statuses = [&off, &on].map(|it| it.http(method, &format!("{ROOT}/{route}"), "").status);
        assert_eq!(statuses, [503, status], "{route}");
    }
}

#[test]
fn coordinators_are_listed_and_can_be_added() {
    let mut broker = enabled().start();
    let replicas = format!("{ROOT}/transactionCoordinator/replicas");
    broker.post(&replicas, "16").expect(406);
    broker.post(&replicas, "17").expect(204);
    broker.crash_and_restart();
    let listed = show(&broker, "coordinators");
    assert_eq!(listed[16]["id"], 16);
    let url = listed[16]["brokerServiceUrl"].as_str().unwrap();
    assert!(
        url.ends_with(&format!(":{}", broker.address.port())),
        "{url}"
    );
    let mut coordinator = Coordinator::of(&broker);
    let [first, second] = [(); 2].map(|()| coordinator.try_begin(16, LONG_MS).unwrap());
    coordinator.commit(first).unwrap();
    let stats = show(&broker, "coordinatorStats?coordinatorId=16");
    assert_eq!(
        json!([
            stats["ongoingTxnSize"],
            stats["lowWaterMark"],
            stats["leastSigBits"]
        ]),
        json!([1, first.1, second.1])
    );
    assert_eq!(show(&broker, "coordinatorStats")["16"], stats);
}

#[test]
fn an_operator_finds_and_aborts_the_transaction_that_holds_a_topic_back() {
    let broker = enabled().start();
    let (mut consumer, mut producer) = (shared(&broker, "t"), broker.producer("t"));
    let mut coordinator = Coordinator::of(&broker);
    coordinator.try_begin(3, LONG_MS - 1).unwrap();
    let txn = coordinator.begin(&["t"]);
    let ids = [
        producer.send("before"),
        txn.send(&mut producer, "doomed"),
        producer.send("after"),
    ];
    expect(&mut consumer, &["before"]);
    let flags = |number: u32| {
        let headers = broker
            .get(&format!("{TOPIC}/subscription/s/position/{number}"))
            .expect(200)
            .headers;
        ["aborted", "uncommitted"].map(|name| {
            headers
                .get(format!("x-pulsar-txn-{name}"))
                .is_some_and(|it| it == "true")
        })
    };
    assert_eq!(
        [1, 2, 3].map(flags),
        [[false, false], [false, true], [false, true]]
    );
    let buffer = || {
        let stats = show(&broker, "transactionBufferStats/public/default/t");
        json!([
            stats["ongoingTxnSize"],
            stats["totalAbortedTransactions"],
            stats["maxReadPosition"]
        ])
    };
    assert_eq!(buffer(), json!([1, 0, text(ids[0])]));
    let marks = show(
        &broker,
        "transactionBufferStats/public/default/t?lowWaterMarks=true",
    );
    assert_eq!(marks["lowWaterMarks"]["3"], txn.1 - 2);

    let slow = show(&broker, &format!("slowTransactions/{}", LONG_MS - 1));
    assert_eq!(
        slow,
        json!({ format!("({},{})", txn.0, txn.1): broker.get(&txn.admin_path()).json() })
    );
    assert_eq!(
        show(&broker, "slowTransactions/0?coordinatorId=2"),
        json!({})
    );
    let sends = json!({ "startPosition": text(ids[1]), "aborted": false });
    assert_eq!(
        broker.get(&txn.admin_path()).json()["producedPartitions"][full_name("t")],
        sends
    );

    broker
        .post(&format!("{ROOT}/abortTransaction/{}/{}", txn.0, txn.1), "")
        .expect(204);
    expect(&mut consumer, &["after"]);
    assert_eq!(coordinator.commit(txn), Err(InvalidTxnStatus));
    assert_eq!(
        [1, 2, 3].map(flags),
        [[false, false], [true, false], [false, false]]
    );
    assert_eq!(buffer(), json!([0, 1, text(ids[2])]));
    let route = format!(
        "transactionInBufferStats/public/default/t/{}/{}",
        txn.0, txn.1
    );
    assert_eq!(show(&broker, &route), json!({ "aborted": true }));
    assert_eq!(
        broker
            .post(&format!("{TOPIC}/subscription/s/analyzeBacklog"), "")
            .json()["entries"],
        2
    );

    let committed = coordinator.begin(&[]);
    coordinator.commit(committed).unwrap();
    broker
        .post(&format!("{ROOT}/abortTransaction/3/{}", committed.1), "")
        .expect(409);
}

#[test]
fn pending_acks_are_shown_down_to_the_message() {
    let broker = enabled().start();
    let mut consumer = broker.consumer(Subscribe::exclusive("t", "s"));
    let ids = broker.producer("t").send_all([3; 4].map(Outgoing::batch));
    consumer.read_through(ids[3]);
    consumer.ack([ids[0]]);
    let mut coordinator = Coordinator::of(&broker);
    let [cumulative, single] = [(); 2].map(|()| coordinator.begin_acks("t"));
    cumulative
        .ack_as(AckType::Cumulative, &mut consumer, ids[1].leaving(&[0b100]))
        .unwrap();
    single.ack(&mut consumer, ids[2].leaving(&[0b101])).unwrap();
    assert_eq!(
        show(&broker, "pendingAckStats/public/default/t/s")["ongoingTxnSize"],
        2
    );
    let furthest = |txn: Txn| {
        show(
            &broker,
            &format!(
                "transactionInPendingAckStats/public/default/t/s/3/{}",
                txn.1
            ),
        )
    };
    assert_eq!(
        furthest(cumulative),
        json!({ "cumulativeAckPosition": format!("{}:1", text(ids[1])) })
    );
    assert_eq!(furthest(single), json!({}));
    for (id, index, state) in [
        (ids[0], "", "MarkDelete"),
        (ids[2], "", "PendingAck"),
        (ids[2], "1", "PendingAck"),
        (ids[2], "2", "NotInPendingAck"),
        (ids[2], "3", "InvalidPosition"),
        (ids[3], "", "NotInPendingAck"),
    ] {
        let route = format!(
            "positionStatsInPendingAck/public/default/t/s/{}/{}?batchIndex={index}",
            id.ledger, id.entry
        );
        assert_eq!(show(&broker, &route)["state"], state, "{route}");
    }
}

#[test]
fn internal_stats_show_the_records_the_checkpoint_and_the_cursor() {
    let broker = enabled().start();
    let (mut consumer, mut producer) = (shared(&broker, "t"), broker.producer("t"));
    let id = producer.send("input");
    expect(&mut consumer, &["input"]);
    let stored = |route: &str, key: &str| {
        let shown = show(&broker, route);
        shown[key]["managedLedgerInternalStats"].clone()
    };
    let checkpoint = || {
        stored(
            "transactionBufferInternalStats/public/default/t?metadata=true",
            "singleSnapshotSystemTopicInternalStats",
        )
    };
    let buffer = || show(&broker, "transactionBufferStats/public/default/t");
    assert_eq!(checkpoint()["ledgers"], json!([]));
    assert_eq!(buffer()["lastSnapshotTimestamps"], 0);

    let mut coordinator = Coordinator::of(&broker);
    let (sending, acking) = (coordinator.begin(&["t"]), coordinator.begin_acks("t"));
    sending.send(&mut producer, "doomed");
    coordinator.abort(sending).unwrap();
    acking.ack(&mut consumer, id).unwrap();

    for (id, records) in [(sending.0, 2), (sending.0 + 1, 0)] {
        let route = format!("coordinatorInternalStats/{id}");
        let stats = stored(&route, "transactionLogStats");
        assert_eq!(stats["numberOfEntries"], records);
    }
    assert!(checkpoint()["ledgers"][0]["metadata"].is_string());
    let times = buffer();
    let times = [
        "recoverStartTime",
        "recoverEndTime",
        "lastSnapshotTimestamps",
    ]
    .map(|key| times[key].as_u64().unwrap());
    assert!(times[0] > 0 && times.is_sorted(), "{times:?}");

    let route = "pendingAckInternalStats/public/default/t/s";
    let internals = broker.get(&format!("{TOPIC}/internalStats")).json();
    assert_eq!(
        stored(route, "pendingAckLogStats")["ledgers"][0]["ledgerId"],
        internals["cursors"]["s"]["cursorLedger"]
    );
    broker.get(&format!("{ROOT}/{route}2")).expect(404);
}
