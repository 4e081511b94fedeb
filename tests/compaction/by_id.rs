//! `GET ledger/{l}/entry/{e}`.

use serde_json::{Value, json};

use crate::{
    messages::*,
    support::{proto::*, *},
};

fn fetch(broker: &Broker, id: Id) -> Response {
    broker.get(&path(
        "t",
        &format!("ledger/{}/entry/{}", id.ledger, id.entry),
    ))
}

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers[format!("x-pulsar-{name}")]
        .to_str()
        .unwrap()
}

#[test]
fn a_batch_comes_decompressed_under_every_codec() {
    let broker = Broker::start();
    let (mut producer, plain) = (broker.producer("t"), batch(&["a=1", "b=2"]));
    for codec in CODECS {
        let id = producer.send(compressed(codec, plain.clone()));
        let response = fetch(&broker, id).expect(200);
        assert_eq!(response.body.as_bytes(), plain.payload, "{codec:?}");
        assert_eq!(header(&response, "num-batch-message"), "2");
        assert_eq!(
            header(&response, "message-id"),
            format!("{}:{}", id.ledger, id.entry)
        );
    }
}

#[test]
fn metadata_travels_in_headers_and_stays_text() {
    let broker = Broker::start();
    let mut message = single("k\r\nx-forged: 1=<html>");
    message.metadata.publish_time = 1_700_000_000_123;
    message.metadata.ordering_key = Some(vec![0xff]);
    message.metadata.properties = vec![KeyValue {
        key: "a\n".into(),
        value: "é😀\x7f".into(),
    }];
    let response = fetch(&broker, broker.producer("t").send(message)).expect(200);
    assert_eq!(response.body, "<html>");
    assert_eq!(response.headers["content-type"], "application/octet-stream");
    assert_eq!(header(&response, "partition-key"), "k%0D%0Ax-forged: 1");
    assert_eq!(
        header(&response, "publish-time"),
        "2023-11-14T22:13:20.123Z"
    );
    assert_eq!(header(&response, "base64-ordering-key"), "/w==");
    let properties: Value = serde_json::from_str(header(&response, "property")).unwrap();
    assert_eq!(properties, json!({ "a\n": "é😀\x7f" }));
    assert!(!response.headers.contains_key("x-pulsar-num-batch-message"));
}

#[test]
fn what_cannot_be_shown_is_refused_with_its_reason() {
    let broker = Broker::start();
    fetch(
        &broker,
        Id {
            ledger: 0,
            entry: 0,
        },
    )
    .expect(404);
    let (mut producer, mut message) = (broker.producer("t"), single("a=sealed"));
    message.metadata.set_compression(CompressionType::Zstd);
    message.metadata.uncompressed_size = Some(u32::MAX);
    let id = producer.send(message.clone());
    assert!(fetch(&broker, id).expect(500).body.contains("the limit is"));
    for absent in [Id { entry: 1, ..id }, Id::EARLIEST, Id::LATEST] {
        fetch(&broker, absent).expect(404);
    }
    broker.get(&path("t", "ledger/x/entry/0")).expect(400);
    message
        .metadata
        .encryption_keys
        .push(EncryptionKeys::default());
    let response = fetch(&broker, producer.send(message)).expect(200);
    assert_eq!(
        (&*response.body, header(&response, "is-encrypted")),
        ("sealed", "true")
    );
}
