use serde_json::{Value, json};

use crate::{
    compact, ledgers, read, script,
    support::{Broker, Id, Outgoing, Setup, Subscribe, full_name},
};

fn place(id: Id) -> String {
    format!("{}:{}", id.ledger, id.entry)
}

#[track_caller]
fn assert_has(shown: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&shown[field], value, "{field} in {shown}");
    }
}

#[test]
fn internal_stats_follow_ledgers_and_cursors_across_a_crash() {
    let mut broker = Setup::default().entries_per_ledger(6).start();
    let mut consumer = broker.consumer(Subscribe::shared("t", "a/b"));
    let fresh = read(&broker, "~/t/internalStats");
    assert_has(
        &fresh,
        json!({"ledgers": [], "lastConfirmedEntry": "-1:-1", "state": "ClosedLedger"}),
    );
    assert_eq!(fresh["compactedLedger"]["ledgerId"], -1);
    assert_has(
        &fresh["cursors"]["a%2Fb"],
        json!({"cursorLedger": -1, "state": "NoLedger", "individuallyDeletedMessages": "[]"}),
    );

    let ids = broker.producer("t").send_many(10);
    consumer.flow(8);
    consumer.receive_many(8);
    consumer.ack([0, 2, 3].map(|n| ids[n]));
    consumer.ack([ids[7]]);
    let stats = read(&broker, "~/t/internalStats");
    let sizes = ledgers(&broker, "t", "size");
    assert_eq!(ledgers(&broker, "t", "entries"), [6, 4]);
    assert_eq!(
        ledgers(&broker, "t", "ledgerId"),
        [ids[0].ledger, ids[9].ledger]
    );
    assert_has(
        &stats,
        json!({
            "entriesAddedCounter": 10,
            "numberOfEntries": 10,
            "totalSize": broker.stats("t")["storageSize"],
            "currentLedgerEntries": 4,
            "currentLedgerSize": sizes[1],
            "lastConfirmedEntry": place(ids[9]),
            "state": "LedgerOpened",
            "waitingCursorsCount": 0,
            "pendingAddEntriesCount": 0,
        }),
    );
    assert!(
        stats["lastLedgerCreatedTimestamp"]
            .as_str()
            .unwrap()
            .ends_with('Z')
    );
    assert!(stats["ledgers"][0].get("metadata").is_none());
    let [a, b, c, d] = [1, 3, 6, 7].map(|n| place(ids[n]));
    let stored = json!({
        "markDeletePosition": place(ids[0]),
        "individuallyDeletedMessages": format!("[({a}..{b}],({c}..{d}]]"),
        "totalNonContiguousDeletedMessagesRange": 2,
        "cursorLedger": read(&broker, "~/t/internal-info")["cursors"]["a%2Fb"]["cursorsLedgerId"],
        "cursorLedgerLastEntry": 1,
        "state": "Open",
    });
    let cursor = &stats["cursors"]["a%2Fb"];
    assert_has(cursor, stored.clone());
    assert_has(
        cursor,
        json!({
            "readPosition": place(ids[8]),
            "numberOfEntriesSinceFirstNotAckedMessage": 8,
            "messagesConsumedCounter": 4,
            "active": true,
            "waitingReadOp": false,
        }),
    );

    consumer.flow(5);
    consumer.receive_exactly(2);
    let stats = read(&broker, "~/t/internalStats");
    assert_eq!(stats["waitingCursorsCount"], 1);
    assert_has(
        &stats["cursors"]["a%2Fb"],
        json!({"readPosition": format!("{}:4", ids[9].ledger), "waitingReadOp": true}),
    );

    broker.crash_and_restart();
    let stats = read(&broker, "~/t/internalStats");
    assert_has(
        &stats,
        json!({"entriesAddedCounter": 0, "numberOfEntries": 10}),
    );
    let cursor = &stats["cursors"]["a%2Fb"];
    assert_has(cursor, stored);
    assert_has(
        cursor,
        json!({"readPosition": place(ids[1]), "messagesConsumedCounter": -6, "active": false}),
    );
}

#[test]
fn compacted_and_schema_ledgers_are_shown_with_their_metadata() {
    let broker = Broker::start();
    broker.create_subscription("t", "s");
    let ids = (broker.producer("t")).send_all(["a", "b", "a"].map(Outgoing::keyed));
    compact(&broker, "t");
    script(
        &broker,
        r#"200 POST /admin/v2/schemas/public/default/t/schema {"type":"STRING","schema":""}"#,
    );
    let stats = read(&broker, "~/t/internalStats?metadata=true");
    let compacted = &stats["compactedLedger"];
    assert_eq!(compacted["entries"], 2);
    assert_has(
        &stats["cursors"]["__compaction"],
        json!({
            "markDeletePosition": place(ids[2]),
            "properties": {"CompactedTopicLedger": compacted["ledgerId"]},
        }),
    );
    assert_eq!(stats["schemaLedgers"].as_array().unwrap().len(), 1);
    let schema = &stats["schemaLedgers"][0];
    assert_eq!(schema["entries"], 1);
    for (ledger, state) in [
        (&stats["ledgers"][0], "state=OPEN".to_owned()),
        (compacted, format!("length={}", compacted["size"])),
        (schema, format!("length={}, lastEntryId=0", schema["size"])),
    ] {
        let metadata = ledger["metadata"].as_str().unwrap();
        assert!(metadata.contains(&state), "{metadata}");
        assert!(metadata.contains("ensembleSize=1, writeQuorumSize=1, ackQuorumSize=1"));
        assert_eq!(ledger["underReplicated"], false);
    }
}

#[test]
fn each_kind_of_topic_has_its_own_routes_to_its_internals() {
    let broker = Broker::start();
    script(
        &broker,
        "
        204 PUT ~/t
        204 PUT ~/p/partitions 2
        204 PUT ^/p/partitions 1
        404 GET ~/p/internalStats
        404 GET ~/t/partitioned-internalStats
        404 GET ~/none/internalStats
        404 GET ~/none/partitioned-internalStats
        404 GET ~/none/internal-info
        405 GET ^/p/internal-info
        400 GET ~/t/internalStats?metadata=yes
        ",
    );
    broker.producer("p-partition-1").send_many(3);
    let [first, second] = ["p-partition-0", "p-partition-1"].map(full_name);
    let info = read(&broker, "~/p/internal-info");
    assert_eq!(info["partitions"][&first]["ledgers"], json!([]));
    assert_eq!(info["partitions"][&second]["ledgers"][0]["timestamp"], 0);
    let stats = read(&broker, "~/p/partitioned-internalStats");
    assert_eq!(stats["metadata"]["partitions"], 2);
    assert_eq!(stats["partitions"][&first]["numberOfEntries"], 0);
    assert_eq!(stats["partitions"][&second]["numberOfEntries"], 3);

    let light = "non-persistent://public/default/p-partition-0";
    let _consumer = broker.consumer(Subscribe::shared(light, "s"));
    broker.producer(light).send_many(2);
    let stats = &read(&broker, "^/p/partitioned-internalStats")["partitions"][light];
    assert_has(stats, json!({"entriesAddedCounter": 2, "ledgers": []}));
    assert_eq!(stats["cursors"]["s"]["active"], true);
}

#[test]
fn internal_info_shows_what_is_stored() {
    let mut broker = Broker::start();
    script(&broker, r#"204 PUT ~/t {"k":"v"}"#);
    let created = read(&broker, "~/t/internal-info")["creationDate"].clone();
    let mut consumer = broker.consumer(Subscribe::exclusive("t", "s"));
    let ids = broker.producer("t").send_many(3);
    consumer.ack([ids[0]]);
    script(&broker, "200 POST ~/t/terminate");
    assert_eq!(read(&broker, "~/t/internalStats")["state"], "Terminated");
    let size = ledgers(&broker, "t", "size")[0];
    broker.crash_and_restart();
    let info = read(&broker, "~/t/internal-info");
    let position = |id: Id| json!({"ledgerId": id.ledger, "entryId": id.entry});
    assert_has(
        &info,
        json!({
            "creationDate": created.as_str().unwrap(),
            "terminatedPosition": position(ids[2]),
            "properties": {"k": "v"},
        }),
    );
    assert_ne!(info["modificationDate"].as_str().unwrap(), created);
    assert_has(
        &info["ledgers"][0],
        json!({"ledgerId": ids[0].ledger, "entries": 3, "size": size}),
    );
    assert_eq!(info["cursors"]["s"]["markDelete"], position(ids[0]));
}
