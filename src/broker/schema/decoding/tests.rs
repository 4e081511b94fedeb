use serde_json::{Value, json};

use super::{super::avro::Writer, *};
use crate::{
    fixtures::fuzz::fuzz,
    names::Position,
    protocol::{
        Unpacker, encode_body,
        proto::{KeyValue, MessageMetadata},
    },
};

const RECORD: &str = r#"{"type": "record", "name": "R", "fields": [
    {"name": "next", "type": ["null", "R"]},
    {"name": "all", "type": {"type": "map", "values": {"type": "array", "items": "long"}}},
    {"name": "nothing", "type": {"type": "array", "items": "null"}},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}}]}"#;

fn schema(kind: Type, definition: &str) -> Schema {
    Schema {
        r#type: kind.into(),
        schema_data: definition.into(),
        ..Default::default()
    }
}

fn decode(decoders: &Decoders, payload: &[u8]) -> Result<Value, String> {
    let (mut body, mut found) = (Vec::new(), Err(String::new()));
    encode_body(&MessageMetadata::default(), payload, &mut body);
    let unpacked =
        Unpacker::default().unpack(Position::EARLIEST, &body, |it| found = decoders.read(&it));
    unpacked.unwrap();
    found.map(|it| it.value.into_json())
}

#[test]
fn fuzz_avro_and_read_its_logical_types() {
    let decoders = Decoders::new([(0, &schema(Type::Avro, RECORD))].into_iter());
    let mut writer = Writer::new(Avro::parse(&read_json(RECORD.as_bytes()).unwrap()).unwrap());
    let sent = json!({"next": null, "all": {"k": [1, -2]}, "nothing": [null], "at": 1500, "price": "\u{ff}"});
    let bytes = writer.write(&sent).unwrap();
    let wanted = json!({
        "next": null, "all": {"k": [1, -2]}, "nothing": [null], "at": "1970-01-01T00:00:01.5Z", "price": "-0.01",
    });
    assert_eq!(decode(&decoders, &bytes), Ok(wanted));
    let Some((None, Kind::Record(fields))) = decoders.kinds().next() else {
        panic!()
    };
    assert_eq!(
        (&fields[0].1, &fields[4].1),
        (&Kind::Text, &Kind::Decimal(5, 2))
    );
    let endless = [0, 0, 0xfe, 0xff, 0xff, 0xff, 0xff, 0x7f];
    assert!(
        decode(&decoders, &endless)
            .unwrap_err()
            .contains("too many values")
    );
    assert!(
        decode(&decoders, &[2; 200])
            .unwrap_err()
            .contains("too deep")
    );
    fuzz(300, [bytes], |bytes| decode(&decoders, bytes).is_ok());
}

#[test]
fn protobuf_is_read_by_the_fields_that_java_lists() {
    let value = json!([
        {"number": 2, "name": "text", "type": "STRING", "label": "LABEL_OPTIONAL"},
        {"number": 5, "name": "counts", "type": "SINT32", "label": "LABEL_REPEATED"},
    ]);
    let mut listed = schema(Type::Protobuf, "{}");
    (listed.properties).push(KeyValue {
        key: "__PARSING_INFO__".into(),
        value: value.to_string(),
    });
    let decoders = Decoders::new([(0, &listed)].into_iter());
    assert_eq!(
        decode(&decoders, b"\x12\x02hi\x2a\x02\x01\x04"),
        Ok(json!({"text": "hi", "counts": [-1, 2]}))
    );
    assert!(decode(&decoders, b"\x12\x09").is_err());
}

#[test]
fn kinds_widen_across_versions() {
    let record = |fields: &[(&str, Kind)]| {
        Kind::Record(
            fields
                .iter()
                .map(|it| (it.0.into(), it.1.clone()))
                .collect(),
        )
    };
    let new = record(&[("a", Kind::Long), ("b", Kind::Bool)]);
    let old = record(&[("c", Kind::Date), ("b", Kind::Int), ("a", Kind::Int)]);
    assert_eq!(
        new.merge(old),
        record(&[("a", Kind::Long), ("b", Kind::Text), ("c", Kind::Date)])
    );
}

#[test]
fn json_keeps_the_unit_of_a_time() {
    let record = RECORD.replace("timestamp-millis", "timestamp-micros");
    let decoders = Decoders::new([(0, &schema(Type::Json, &record))].into_iter());
    let found = decode(&decoders, br#"{"next": {"at": 1500000}}"#);
    assert_eq!(found, Ok(json!({"next": {"at": "1970-01-01T00:00:01.5Z"}})));
}

#[test]
fn a_chunked_message_that_there_is_no_room_for_is_reported() {
    let (mut unpacker, mut whole, mut reported) = (Unpacker::default(), 0, 0);
    for (chunk, number) in (0..2).flat_map(|chunk| (0..40).map(move |it| (chunk, it))) {
        let metadata = MessageMetadata {
            uuid: Some(format!("m{number}")),
            chunk_id: Some(chunk),
            num_chunks_from_msg: Some(2),
            ..Default::default()
        };
        let mut body = Vec::new();
        encode_body(&metadata, b"half", &mut body);
        reported += u32::from(
            unpacker
                .unpack(Position::EARLIEST, &body, |_| whole += 1)
                .is_err(),
        );
    }
    assert_eq!((whole, reported), (32, 8));
}
