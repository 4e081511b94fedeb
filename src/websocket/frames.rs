//! The JSON of the frames, and message ids as text.

use std::collections::BTreeMap;

use base64::{
    Engine,
    alphabet::STANDARD as ALPHABET,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use prost::Message as _;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::protocol::{Message, proto::MessageIdData};

/// Java's decoder takes text without its padding too.
pub const BASE64: GeneralPurpose = GeneralPurpose::new(
    &ALPHABET,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Pulsar's codes.
pub const BAD_JSON: u16 = 3;
pub const BAD_PAYLOAD: u16 = 7;
pub const OTHER_ERROR: u16 = 8;

pub fn id_as_text(id: &MessageIdData) -> String {
    BASE64.encode(id.encode_to_vec())
}

/// In a URL, a `+` that was not escaped arrives as a space.
pub fn id_from_text(text: &str) -> Option<MessageIdData> {
    MessageIdData::decode(&*BASE64.decode(text.replace(' ', "+")).ok()?).ok()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Publish {
    pub payload: Option<String>,
    pub properties: Option<BTreeMap<String, Value>>,
    pub context: Option<Value>,
    pub key: Option<String>,
    pub replication_clusters: Option<Vec<String>>,
    pub disable_replication: Option<bool>,
    pub event_time: Option<Value>,
    pub deliver_at: Option<i64>,
    pub deliver_after_ms: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub message_id: Option<String>,
    pub permit_messages: Option<u32>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Delivery<'a> {
    message_id: String,
    payload: String,
    properties: BTreeMap<String, String>,
    publish_time: String,
    redelivery_count: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    event_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<std::borrow::Cow<'a, str>>,
}

fn time(ms: u64) -> String {
    let time = jiff::Timestamp::from_millisecond(ms.cast_signed());
    format!("{:.3}", time.unwrap_or_default())
}

pub fn delivery(id: &MessageIdData, message: &Message<'_>, redelivery_count: u32) -> String {
    let delivery = Delivery {
        message_id: id_as_text(id),
        payload: BASE64.encode(message.payload.unwrap_or_default()),
        properties: message.properties().collect(),
        publish_time: time(message.entry.publish_time_ms),
        redelivery_count,
        event_time: message.event_time_ms.map(time),
        key: message.key.map(String::from_utf8_lossy),
    };
    serde_json::to_string(&delivery).expect("text and numbers can be encoded")
}
