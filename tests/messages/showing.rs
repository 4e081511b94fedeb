//! An entry as a response.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::{Value, json};

use crate::{
    header,
    messages::*,
    support::{proto::*, *},
};

fn fetch(broker: &Broker, id: Id) -> Response {
    broker.get(&path(
        "t",
        &format!("ledger/{}/entry/{}", id.ledger, id.entry),
    ))
}

impl Broker {
    /// The head of the response to a GET, as it is on the wire.
    pub fn raw_head(&self, path: &str, headers: &str) -> String {
        let (mut socket, mut response) = (TcpStream::connect(self.web).unwrap(), String::new());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let host = self.web;
        write!(
            socket,
            "GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n{headers}\r\n"
        )
        .unwrap();
        socket.read_to_string(&mut response).unwrap();
        response.split_once("\r\n\r\n").unwrap().0.to_owned()
    }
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

fn with_properties<T: ToString>(pairs: impl IntoIterator<Item = (T, T)>) -> Outgoing {
    let mut message = Outgoing::new("x");
    let pair = |(key, value): (T, T)| KeyValue {
        key: key.to_string(),
        value: value.to_string(),
    };
    message.metadata.properties = pairs.into_iter().map(pair).collect();
    message
}

#[test]
fn properties_keep_their_case_for_new_and_old_java_clients_and_forge_nothing() {
    let broker = Broker::start();
    broker.producer("t").send(with_properties([
        ("myKey", "1"),
        ("MYKEY", "2"),
        ("v", "a\r\nForged: 1"),
        ("k: 1\r\nForged", "3"),
    ]));
    let lines = |agent: &str| {
        let head = broker.raw_head(
            &path("t", "examinemessage"),
            &format!("User-Agent: {agent}\r\n"),
        );
        assert!(!head.to_lowercase().contains("\nforged"), "{head}");
        let lines = head
            .lines()
            .filter_map(|it| it.strip_prefix("X-Pulsar-PROPERTY"));
        Vec::from_iter(lines.map(str::to_owned))
    };
    let all = r#": {"MYKEY":"2","k: 1\r\nForged":"3","myKey":"1","v":"a\r\nForged: 1"}"#;
    assert_eq!(
        lines("Pulsar-Java-v2.7.0"),
        [all, "-MYKEY: 2", "-myKey: 1", "-v: a%0D%0AForged: 1"]
    );
    assert_eq!(lines("None"), [all]);
}

#[test]
fn headers_stay_within_what_clients_take_or_the_entry_is_refused() {
    let broker = Broker::start();
    let mut producer = broker.producer("t");
    for (count, size) in [(200, 1), (5, 1000)] {
        producer.send(with_properties(
            (0..count).map(|n| (n.to_string(), "v".repeat(size))),
        ));
        let head = broker.raw_head(&path("t", "examinemessage"), "");
        assert!(head.contains("X-Pulsar-PROPERTY-0: v"), "{head}");
        assert!(head.len() < 8192 && head.lines().count() <= 100, "{head}");
    }
    let mut message = Outgoing::new("x");
    message.metadata.replicate_to = vec!["c".into(); 40_000];
    assert!(
        fetch(&broker, producer.send(message))
            .expect(500)
            .body
            .contains("headers")
    );
}
