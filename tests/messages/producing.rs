//! `POST /topics/...`.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{
    NAMESPACE,
    messages::path,
    support::{proto::*, *},
};

fn produce(broker: &Broker, topic: &str, body: Value) -> Response {
    broker.post(
        &format!("/topics/persistent/public/default/{topic}"),
        &body.to_string(),
    )
}

fn texts(payloads: &[&str]) -> Value {
    json!({ "messages": Value::from_iter(payloads.iter().map(|it| json!({ "payload": it }))) })
}

#[track_caller]
fn results(response: Response, field: &str) -> Vec<Value> {
    let reply = response.expect(200).json();
    let results = reply["messagePublishResults"].as_array().unwrap();
    results.iter().map(|it| it[field].clone()).collect()
}

fn info(kind: &str, definition: &str) -> String {
    json!({ "name": "", "type": kind, "schema": STANDARD.encode(definition), "properties": {} })
        .to_string()
}

fn stored(broker: &Broker, topic: &str) -> Vec<String> {
    broker
        .read_all(topic)
        .iter()
        .map(|it| it.text().to_owned())
        .collect()
}

fn with_topic() -> Broker {
    let broker = Broker::start();
    broker.create_subscription("t", "s");
    broker
}

#[test]
fn a_message_is_durable_with_all_its_metadata_once_it_is_answered() {
    let mut broker = with_topic();
    let body = json!({ "producerName": "script", "messages": [
        { "payload": "é", "key": "k", "properties": { "a": "b", "n": 1 }, "context": "c",
          "eventTime": 1000, "deliverAfterMs": 5, "sequenceId": 7, "disableReplication": true },
        { "eventTime": "2000", "deliverAt": 9 },
    ]});
    let reply = produce(&broker, "t", body).expect(200).json();
    broker.crash_and_restart();
    let [first, second] = &broker.read_all("t")[..] else {
        panic!("not two messages")
    };
    let id = |it: &Delivery| format!("{}:{}:-1", it.id.ledger, it.id.entry);
    assert_eq!(
        reply,
        json!({ "schemaVersion": 0, "messagePublishResults": [
            { "messageId": id(first), "errorCode": 0, "schemaVersion": 0, "context": "c" },
            { "messageId": id(second), "errorCode": 0, "schemaVersion": 0 },
        ]})
    );
    let metadata = &first.metadata;
    assert_eq!((first.text(), first.key(), first.number()), ("é", "k", 7));
    assert_eq!(
        (&*metadata.producer_name, metadata.schema_version()),
        ("script", &[0; 8][..])
    );
    assert_eq!(
        (metadata.event_time(), metadata.deliver_at_time()),
        (1000, 1005)
    );
    assert_eq!(metadata.replicate_to, ["__local__"]);
    let properties = Vec::from_iter(metadata.properties.iter().map(|it| (&*it.key, &*it.value)));
    assert_eq!(properties, [("a", "b"), ("n", "1")]);
    let metadata = &second.metadata;
    assert_eq!(
        (
            metadata.null_value(),
            metadata.event_time(),
            metadata.deliver_at_time()
        ),
        (true, 2000, 9)
    );
    let schema = broker.get("/admin/v2/schemas/public/default/t/schema");
    assert_eq!(schema.json()["type"], "STRING");
}

#[test]
fn partitions_take_messages_in_turn_unless_one_is_named() {
    let broker = Broker::start();
    broker.partitioned("p", 2);
    let ids = results(produce(&broker, "p", texts(&["a", "b", "c"])), "messageId");
    let ends = Vec::from_iter(
        ids.iter()
            .map(|it| it.as_str().unwrap().split_once(':').unwrap().1),
    );
    assert_eq!(ends, ["0:0", "0:1", "1:0"]);
    produce(&broker, "p/partitions/1", texts(&["d", "e"])).expect(200);
    produce(&broker, "p-partition-0", texts(&["f"])).expect(200);
    assert_eq!(stored(&broker, "p-partition-0"), ["a", "c", "f"]);
    assert_eq!(stored(&broker, "p-partition-1"), ["b", "d", "e"]);
    for (topic, status) in [
        ("p/partitions/2", 404),
        ("p-partition-0/partitions/0", 400),
        ("absent", 404),
    ] {
        produce(&broker, topic, texts(&["x"])).expect(status);
    }
}

#[test]
fn a_non_persistent_topic_passes_the_message_on() {
    let broker = Broker::start();
    let mut consumer = broker.consumer(Subscribe::shared("non-persistent://public/default/t", "s"));
    consumer.flow(1);
    consumer.expect_nothing();
    broker
        .post(
            "/topics/non-persistent/public/default/t",
            &texts(&["a"]).to_string(),
        )
        .expect(200);
    assert_eq!(consumer.receive().text(), "a");
}

const ORDER: &str = r#"{"type":"record","name":"shop.Order","fields":[
    {"name":"id","type":"long"},
    {"name":"note","type":["null","string"]},
    {"name":"size","type":{"type":"enum","name":"Size","symbols":["S","L"]}},
    {"name":"tags","type":{"type":"map","values":{"type":"array","items":"bytes"}}},
    {"name":"next","type":["null","Order"]}]}"#;

#[test]
fn each_type_is_encoded_as_clients_read_it() {
    let broker = Broker::start();
    let order = r#"{"note":{"string":"hi"},"id":-2,"size":"L","tags":{"k":["\u00ff"]},
        "next":{"shop.Order":{"id":64,"note":null,"size":"S","tags":{},"next":null}}}"#;
    for (kind, definition, text, bytes) in [
        ("BYTES", "", "ab", &b"ab"[..]),
        ("BOOLEAN", "", "TRUE", &[1]),
        ("INT8", "", "-1", &[255]),
        ("INT16", "", "258", &[1, 2]),
        ("INT32", "", "1", &[0, 0, 0, 1]),
        ("INT64", "", "1", &[0, 0, 0, 0, 0, 0, 0, 1]),
        ("FLOAT", "", "1.5", &[0x3f, 0xc0, 0, 0]),
        ("DOUBLE", "", "2", &[0x40, 0, 0, 0, 0, 0, 0, 0]),
        ("DATE", "", "Jan 2, 1970", &86_400_000_i64.to_be_bytes()),
        ("TIMESTAMP", "", "5", &5_i64.to_be_bytes()),
        (
            "INSTANT",
            "",
            "1970-01-01T00:00:02.000000003Z",
            &[0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 3],
        ),
        ("LOCAL_DATE", "", "1969-12-31", &[255; 8]),
        ("LOCAL_TIME", "", "00:01", &60_000_000_000_i64.to_be_bytes()),
        (
            "LOCAL_DATE_TIME",
            "",
            "1970-01-03T00:00:00.000000001",
            &(2_u128 << 64 | 1).to_be_bytes(),
        ),
        ("JSON", ORDER, r#"{"id":1}"#, br#"{"id":1}"#),
        (
            "AVRO",
            ORDER,
            order,
            b"\x03\x02\x04hi\x02\x02\x02k\x02\x02\xff\0\0\x02\x80\x01\0\0\0\0",
        ),
    ] {
        broker.put(&path(kind, ""), "").expect(204);
        let mut body = texts(&[text]);
        body["valueSchema"] = info(kind, definition).into();
        produce(&broker, kind, body).expect(200);
        let mut body = texts(&[text]);
        body["schemaVersion"] = 0.into();
        produce(&broker, kind, body).expect(200);
        let payloads = Vec::from_iter(broker.read_all(kind).into_iter().map(|it| it.payload));
        assert_eq!(payloads, [bytes; 2], "{kind}");
    }
}

#[test]
fn a_pair_has_its_key_apart_unless_the_topics_schema_has_it_inline() {
    let broker = with_topic();
    let messages = json!([{ "key": "7", "payload": "v" }, { "payload": "w" }]);
    produce(
        &broker,
        "t",
        json!({ "keySchema": info("INT8", ""), "messages": messages }),
    )
    .expect(200);
    let read = broker.read_all("t");
    assert_eq!((read[0].key(), read[0].text()), ("Bw==", "v"));
    assert!(read[0].metadata.partition_key_b64_encoded() && read[1].metadata.null_partition_key());
    let mut schema = broker
        .get("/admin/v2/schemas/public/default/t/schema")
        .json();
    assert_eq!(schema["properties"]["kv.encoding.type"], "SEPARATED");

    schema["properties"]["kv.encoding.type"] = "INLINE".into();
    schema["schema"] = schema["data"].clone();
    broker.create_subscription("inline", "s");
    broker
        .post(
            "/admin/v2/schemas/public/default/inline/schema",
            &schema.to_string(),
        )
        .expect(200);
    produce(
        &broker,
        "inline",
        json!({ "schemaVersion": 0, "messages": messages }),
    )
    .expect(200);
    let payloads = Vec::from_iter(broker.read_all("inline").into_iter().map(|it| it.payload));
    assert_eq!(
        payloads,
        [
            &b"\0\0\0\x01\x07\0\0\0\x01v"[..],
            b"\xff\xff\xff\xff\0\0\0\x01w"
        ]
    );
}

#[test]
fn a_bad_request_stores_no_message_and_no_schema() {
    let broker = Setup::default().set("maxMessageSize", 2000).start();
    broker.create_subscription("t", "s");
    let typed = |kind, definition, payloads| {
        let mut body = texts(payloads);
        body["valueSchema"] = info(kind, definition).into();
        body
    };
    for (body, status, reason) in [
        (json!({}), 400, "messages"),
        (
            json!({ "messages": [{ "payload": {} }] }),
            400,
            "expected text",
        ),
        (
            json!({ "messages": [{ "eventTime": "noon" }] }),
            400,
            "eventTime",
        ),
        (texts(&["x"; 10_001]), 400, "over 10000 messages"),
        (texts(&["x", &"x".repeat(2001)]), 413, "message 1"),
        (
            json!({ "schemaVersion": 3, "messages": [] }),
            404,
            "version 3",
        ),
        (
            json!({ "valueSchema": "{", "messages": [] }),
            422,
            "valueSchema",
        ),
        (typed("AVRO", "{", &["1"]), 422, "schema is not valid"),
        (typed("INT8", "", &["1", "300"]), 422, "message 1"),
        (typed("JSON", ORDER, &["{"]), 422, "as JSON"),
        (typed("PROTOBUF", ORDER, &["{}"]), 422, "no form as text"),
        (
            typed("AVRO", ORDER, &[r#"{"id":1}"#]),
            422,
            "note is missing",
        ),
        (
            typed("AVRO", ORDER, &[r#"{"id":1,"note":"a"}"#]),
            422,
            "union",
        ),
    ] {
        let refusal = produce(&broker, "t", body).expect(status);
        assert!(refusal.body.contains(reason), "{}", refusal.body);
    }
    assert_eq!(broker.backlog("t", "s"), 0);
    broker
        .get("/admin/v2/schemas/public/default/t/schema")
        .expect(404);
    produce(&broker, "t", typed("INT8", "", &["1"])).expect(200);
    produce(&broker, "t", texts(&["a"])).expect(409);
}

#[test]
fn deduplication_drops_repeated_sequence_ids_of_a_named_producer_and_nothing_else() {
    let mut broker = with_topic();
    broker
        .post(&format!("{NAMESPACE}/deduplication"), "true")
        .expect(204);
    let numbered = |name: Value, id: u64| json!({ "producerName": name, "messages": [{ "payload": id, "sequenceId": id }] });
    produce(&broker, "t", numbered("p".into(), 5)).expect(200);
    broker.crash_and_restart();
    let repeated = produce(&broker, "t", numbered("p".into(), 5));
    assert_eq!(results(repeated, "messageId"), ["-1:-1:-1"]);
    produce(&broker, "t", numbered("p".into(), 6)).expect(200);
    assert_eq!(stored(&broker, "t"), ["5", "6"]);
    let url = format!("http://{}/topics/persistent/public/default/t", broker.web);
    std::thread::scope(|scope| {
        for body in [texts(&["a", "b"]), numbered(Value::Null, 1)]
            .iter()
            .cycle()
            .take(8)
        {
            let (url, body) = (&url, body.to_string());
            let agent = ureq::Agent::config_builder()
                .proxy(None)
                .build()
                .new_agent();
            scope.spawn(move || agent.post(url).send(body).unwrap());
        }
    });
    assert_eq!(broker.backlog("t", "s"), 2 + 12);
}

#[test]
fn a_topic_turns_requests_away_as_it_does_other_producers() {
    let broker = with_topic();
    let attempt = |status, reason: &str| {
        let refusal = produce(&broker, "t", texts(&["x"])).expect(status);
        assert!(refusal.body.contains(reason), "{}", refusal.body);
    };
    let mut exclusive = Producer::command("t");
    exclusive.set_producer_access_mode(ProducerAccessMode::Exclusive);
    let mut holder = broker.try_producer(exclusive).unwrap();
    holder.connection.alive_during(|| attempt(409, "exclusive"));
    holder.send(Outgoing::new(vec![0; 5000]));
    holder.close();

    let quota = format!("{NAMESPACE}/backlogQuota");
    broker
        .post(
            &quota,
            r#"{"limitSize":1000,"policy":"producer_exception"}"#,
        )
        .expect(204);
    attempt(409, "quota");
    broker.delete(&quota).expect(204);

    let encryption = format!("{NAMESPACE}/encryptionRequired");
    broker.post(&encryption, "true").expect(204);
    attempt(412, "ncrypt");
    broker.post(&encryption, "false").expect(204);

    broker.post(&path("t", "terminate"), "").expect(200);
    attempt(409, "terminated");
    assert_eq!(broker.backlog("t", "s"), 1);
}

#[test]
fn a_topics_limits_on_size_and_rate_hold() {
    let broker = with_topic();
    broker
        .post(&path("t", "maxMessageSize"), "1000")
        .expect(204);
    let reply = produce(&broker, "t", texts(&["a", &"x".repeat(1001), "b"]));
    assert_eq!(results(reply, "errorCode"), [0, 2, 0]);
    assert_eq!(stored(&broker, "t"), ["a", "b"]);

    let rate = r#"{"publishThrottlingRateInMsg":10,"publishThrottlingRateInByte":-1}"#;
    broker.post(&path("t", "publishRate"), rate).expect(204);
    let start = std::time::Instant::now();
    for _ in 0..30 {
        assert_eq!(
            results(produce(&broker, "t", texts(&["x"])), "errorCode"),
            [0]
        );
    }
    assert!(start.elapsed().as_secs() >= 1);
}
