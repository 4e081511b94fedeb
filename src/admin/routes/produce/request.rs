//! The body of a request to publish: Pulsar's `ProducerMessages`.

use std::{collections::BTreeMap, fmt};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};

use crate::{
    admin::error::Refusal,
    broker::{
        BrokerError,
        schema::{Encoded, key_value, type_named},
    },
    protocol::proto::{KeyValue, MessageMetadata, Schema, schema::Type},
};

const MAX_MESSAGES: usize = 10_000;
/// In `replicate_to`, it keeps a message in its own cluster.
const LOCAL_ONLY: &str = "__local__";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Messages {
    pub producer_name: Option<String>,
    pub schema_version: Option<i64>,
    key_schema: Option<String>,
    value_schema: Option<String>,
    pub messages: Limited,
}

pub struct Limited(pub Vec<Message>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub key: Option<Scalar>,
    pub payload: Option<Scalar>,
    pub context: Option<Scalar>,
    pub sequence_id: Option<u64>,
    properties: Option<BTreeMap<String, Scalar>>,
    event_time: Option<Scalar>,
    deliver_at: Option<i64>,
    deliver_after_ms: Option<i64>,
    replication_clusters: Option<Vec<String>>,
    disable_replication: Option<bool>,
}

/// Text, for which Pulsar also takes a number or a boolean.
pub struct Scalar(pub String);

struct ScalarVisitor;

macro_rules! as_text {
    ($($method:ident $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Scalar, E> {
            Ok(Scalar(value.to_string()))
        }
    )*};
}

impl Visitor<'_> for ScalarVisitor {
    type Value = Scalar;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number or a boolean")
    }

    as_text!(visit_str &str, visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64);
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(ScalarVisitor)
    }
}

/// It stops at the limit, since a message takes far more memory than its shortest text.
impl<'de> Visitor<'de> for Limited {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of messages")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(message) = list.next_element()? {
            if self.0.len() == MAX_MESSAGES {
                return Err(Error::custom(format!(
                    "it has over {MAX_MESSAGES} messages"
                )));
            }
            self.0.push(message);
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Limited {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_seq(Self(Vec::new()))
    }
}

/// Java's `SchemaInfo`.
#[derive(Deserialize)]
struct SchemaInfo {
    name: Option<String>,
    r#type: String,
    /// In Base64.
    schema: Option<String>,
    properties: Option<BTreeMap<String, String>>,
}

fn schema_in(field: &str, text: Option<&str>) -> Result<Option<Schema>, BrokerError> {
    let Some(text) = text.filter(|it| !it.is_empty()) else {
        return Ok(None);
    };
    let invalid = |why: String| BrokerError::InvalidSchema(format!("{field} is not valid: {why}"));
    let info: SchemaInfo = serde_json::from_str(text).map_err(|it| invalid(it.to_string()))?;
    let unknown = || invalid(format!("there is no type {:.200}", info.r#type));
    let kind = type_named(&info.r#type).ok_or_else(unknown)?;
    let definition = STANDARD.decode(info.schema.unwrap_or_default());
    let properties = info.properties.into_iter().flatten();
    Ok(Some(Schema {
        name: info.name.unwrap_or(info.r#type),
        schema_data: definition.map_err(|_| invalid("its schema is not in Base64".into()))?,
        r#type: kind.into(),
        properties: Vec::from_iter(properties.map(|(key, value)| KeyValue { key, value })),
    }))
}

impl Messages {
    /// The schema that the request spells out. Values are strings unless it says otherwise.
    pub fn schema(&self) -> Result<Schema, BrokerError> {
        let value = schema_in("valueSchema", self.value_schema.as_deref())?.unwrap_or(Schema {
            name: "String".into(),
            r#type: Type::String.into(),
            ..Schema::default()
        });
        Ok(match schema_in("keySchema", self.key_schema.as_deref())? {
            Some(key) => key_value::join_separated([key, value]),
            None => value,
        })
    }
}

impl Message {
    /// Its metadata, but for its producer, sequence id and schema version; and its payload.
    pub fn assemble(
        self,
        encoded: Encoded,
        now_ms: u64,
    ) -> Result<(MessageMetadata, Vec<u8>), Refusal> {
        let event_time = self.event_time.filter(|it| !it.0.is_empty());
        let event_time = (event_time.map(|it| it.0.parse::<u64>()).transpose())
            .map_err(|_| Refusal::bad_request("eventTime must be a time in milliseconds"))?;
        let since = event_time.unwrap_or(now_ms).cast_signed();
        let after = self.deliver_after_ms.filter(|&ms| ms != 0);
        let properties = self.properties.into_iter().flatten();
        let null_value = encoded.value.is_none().then_some(true);
        let payload = encoded.value.unwrap_or_default();
        let metadata = MessageMetadata {
            publish_time: now_ms,
            event_time,
            deliver_at_time: (self.deliver_at.filter(|&ms| ms != 0))
                .or(after.map(|ms| since.saturating_add(ms))),
            properties: Vec::from_iter(
                properties.map(|(key, Scalar(value))| KeyValue { key, value }),
            ),
            replicate_to: match self.disable_replication {
                Some(true) => vec![LOCAL_ONLY.to_owned()],
                _ => self.replication_clusters.unwrap_or_default(),
            },
            partition_key_b64_encoded: encoded.key.as_ref().map(|_| encoded.key_is_half),
            null_partition_key: (encoded.key_is_half && encoded.key.is_none()).then_some(true),
            partition_key: encoded.key,
            null_value,
            uncompressed_size: Some(payload.len() as u32),
            ..MessageMetadata::default()
        };
        Ok((metadata, payload))
    }
}
