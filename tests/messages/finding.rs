//! Finding entries by their place, time or index, and measuring backlogs.

use serde_json::{Value, json};

use crate::{at, header, messages::*, support::*};

fn text(id: Id) -> String {
    format!("{}:{}", id.ledger, id.entry)
}

/// Five batches of three in three ledgers, published at 10, 20 and so on, of which subscription `s`
/// has acknowledged the first and the third, and one message of the fourth.
fn filled() -> (Broker, Vec<Id>) {
    let broker = Setup::default().entries_per_ledger(2).start();
    broker.create_subscription("t", "keeper");
    let mut consumer = broker.consumer(Subscribe::shared("t", "s"));
    let batches = (1..).zip(CODECS).map(|(n, codec)| {
        let mut batch = compressed(codec, batch(&["a=1", "b=2", "c=3"]));
        batch.metadata.publish_time = n * 10;
        batch
    });
    let ids = broker.producer("t").send_all(batches);
    consumer.ack([ids[0].into(), ids[2].into(), ids[3].leaving(&[0b101])]);
    consumer.close();
    (broker, ids)
}

fn shown(broker: &Broker, route: &str) -> String {
    let response = broker.get(&path("t", route)).expect(200);
    assert_eq!(
        response.body.as_bytes(),
        batch(&["a=1", "b=2", "c=3"]).payload
    );
    header(&response, "message-id").to_owned()
}

#[test]
fn peeking_counts_unacknowledged_entries_and_consumes_nothing() {
    let (broker, ids) = filled();
    for (number, id) in (1..).zip([ids[1], ids[3], ids[4]]) {
        assert_eq!(
            shown(&broker, &format!("subscription/s/position/{number}")),
            text(id)
        );
    }
    broker
        .get(&path("t", "subscription/s/position/4"))
        .expect(404);
    broker
        .get(&path("t", "subscription/s/position/0"))
        .expect(400);
    assert_eq!(broker.backlog("t", "s"), 3);
}

#[test]
fn peeking_creates_a_missing_subscription_if_a_client_could() {
    let (mut broker, ids) = filled();
    let route = path("t", "subscription/new/position/1");
    let head = broker.raw_head(&route, "Origin: http://elsewhere.example\r\n");
    assert!(head.starts_with("HTTP/1.1 403"), "{head}");
    assert_eq!(shown(&broker, "subscription/new/position/1"), text(ids[0]));
    broker
        .get(&path("t", "subscription/__compaction/position/1"))
        .expect(404);
    broker.setup.change("allowAutoSubscriptionCreation", false);
    broker.restart();
    assert_eq!(broker.backlog("t", "new"), 5);
    broker
        .get(&path("t", "subscription/newer/position/1"))
        .expect(404);
}

#[test]
fn examining_counts_from_either_end_and_stops_at_the_other() {
    let (broker, ids) = filled();
    for (query, index) in [
        ("", 4),
        ("messagePosition=4", 1),
        ("initialPosition=latest&messagePosition=99", 0),
        ("initialPosition=earliest&messagePosition=-1", 0),
        ("initialPosition=earliest&messagePosition=3", 2),
        ("initialPosition=earliest&messagePosition=99", 4),
    ] {
        assert_eq!(
            shown(&broker, &format!("examinemessage?{query}")),
            text(ids[index]),
            "{query}"
        );
    }
    broker
        .get(&path("t", "examinemessage?initialPosition=middle"))
        .expect(400);
    broker.create_subscription("empty", "s");
    broker.get(&path("empty", "examinemessage")).expect(412);
}

#[test]
fn ids_are_found_by_time_and_by_index() {
    let (broker, ids) = filled();
    let found = |route: String| {
        let mut id = broker.get(&path("t", &route)).expect(200).json();
        assert_eq!(
            id.as_object_mut().unwrap().remove("partitionIndex"),
            Some(json!(-1))
        );
        id
    };
    let end = Id {
        entry: ids[4].entry + 1,
        ..ids[4]
    };
    for (time, id) in [(0, ids[0]), (30, ids[2]), (31, ids[3]), (51, end)] {
        assert_eq!(found(format!("messageid/{time}")), at(id));
    }
    for index in 0..15 {
        assert_eq!(
            found(format!("getMessageIdByIndex?index={index}")),
            at(ids[index / 3])
        );
    }
    for index in [-1, 15] {
        broker
            .get(&path("t", &format!("getMessageIdByIndex?index={index}")))
            .expect(404);
    }
    for name in ["s", "keeper"] {
        broker
            .post(&path("t", &format!("subscription/{name}/skip/2")), "")
            .expect(204);
    }
    wait_until("the first ledger to go", || {
        broker.post(&path("t", "trim"), "");
        found("getMessageIdByIndex?index=5".into()) == at(Id::EARLIEST)
    });
    assert_eq!(found("getMessageIdByIndex?index=6".into()), at(ids[2]));
}

#[test]
fn an_analysis_counts_the_messages_that_are_left() {
    let (broker, ids) = filled();
    for (from, entries, messages, first) in
        [(Value::Null, 3, 8, ids[1]), (at(ids[2]), 2, 5, ids[3])]
    {
        let found = broker.act("t", "analyzeBacklog", from).expect(200).json();
        assert_eq!(
            json!([
                found["entries"],
                found["messages"],
                found["firstMessageId"],
                found["lastMessageId"],
                found["aborted"]
            ]),
            json!([entries, messages, text(first), text(ids[4]), false])
        );
    }
}

#[test]
fn a_long_analysis_stops_where_the_next_can_go_on() {
    let broker = Broker::start();
    broker.create_subscription("t", "s");
    let ids = broker.producer("t").send_many(10_001);
    let found = broker.act("t", "analyzeBacklog", Value::Null).json();
    assert_eq!(
        json!([found["messages"], found["lastMessageId"], found["aborted"]]),
        json!([10_000, text(ids[9999]), true])
    );
    let rest = broker.act("t", "analyzeBacklog", at(ids[1])).json();
    assert_eq!(
        json!([rest["entries"], rest["aborted"]]),
        json!([10_000, false])
    );
}

#[test]
fn backlogs_are_given_in_entries_and_in_bytes() {
    let (broker, ids) = filled();
    let backlog = broker.get(&path("t", "backlog")).expect(200).json();
    assert_eq!(
        json!([backlog["totalMessages"], backlog["messageBacklog"]]),
        json!([5, 8])
    );
    assert_eq!(backlog["cursorDetails"]["s"]["cursorBacklog"], 3);
    let ledgers = backlog["dataLedgerDetails"].as_array().unwrap();
    let of_each =
        |field: &str| Vec::from_iter(ledgers.iter().map(|it| it[field].as_u64().unwrap()));
    assert_eq!(of_each("entries"), [2, 2, 1]);
    let sizes = of_each("size");
    assert_eq!(backlog["storageSize"], sizes.iter().sum::<u64>());
    for (id, first_ledger) in [(Id::EARLIEST, 0), (ids[1], 1), (ids[4], 3)] {
        let bytes = broker.put(&path("t", "backlogSize"), &at(id).to_string());
        assert_eq!(bytes.json(), sizes[first_ledger..].iter().sum::<u64>());
    }
}

#[test]
fn reading_needs_one_partition_of_a_persistent_topic() {
    let broker = Broker::start();
    broker.partitioned("p", 2);
    broker.put(&path("p", "subscription/s"), "").expect(204);
    let ids = ["p-partition-0", "p-partition-1"].map(|it| broker.producer(it).send("x"));
    let volatile = "/admin/v2/non-persistent/public/default/t";
    broker.put(volatile, "").expect(204);
    let by_id = format!("ledger/{}/entry/0", ids[1].ledger);
    for route in [
        "subscription/s/position/1",
        &by_id,
        "examinemessage",
        "messageid/0",
        "getMessageIdByIndex",
    ] {
        for (topic, status) in [("p-partition-1", 200), ("p", 405), ("absent", 404)] {
            assert_eq!(
                broker.get(&path(topic, route)).status,
                status,
                "{route} {topic}"
            );
        }
        broker.get(&format!("{volatile}/{route}")).expect(405);
    }
    assert_eq!(
        broker.get(&path("p-partition-1", "messageid/0")).json()["partitionIndex"],
        1
    );
    assert_eq!(
        broker.get(&path("p", "backlog")).json()["cursorDetails"]["s"]["cursorBacklog"],
        2
    );
}
