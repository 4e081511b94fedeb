//! KEY_VALUE schemas: two definitions joined in one, whose types are given by its properties.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    avro::read_json,
    definition::{type_name, type_named},
};
use crate::protocol::proto::{KeyValue, Schema, schema::Type};

const HALVES: [&str; 2] = ["key", "value"];
const ENCODING: &str = "kv.encoding.type";
const SEPARATED: &str = "SEPARATED";

/// Each half follows its length. C++ gives an empty one the length -1.
fn take_half<'a>(data: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = data.split_first_chunk()?;
    let length = match i32::from_be_bytes(*length) {
        -1 => 0,
        length => length.try_into().ok()?,
    };
    let half;
    (half, *data) = rest.split_at_checked(length)?;
    Some(half)
}

/// The key's schema and the value's.
pub(super) fn split(schema: &Schema) -> Result<[Schema; 2], String> {
    let mut data = &*schema.schema_data;
    let mut next = |half: &str| {
        let property = |name: &str| {
            let key = format!("{half}.schema.{name}");
            let found = schema.properties.iter().find(|it| it.key == key);
            found.map(|it| &*it.value)
        };
        let kind = match property("type") {
            None | Some("AUTO" | "AUTO_CONSUME" | "AUTO_PUBLISH") => Type::None,
            Some(name) => type_named(name)
                .ok_or_else(|| format!("its {half} has the unknown type {name:.200}"))?,
        };
        let properties: BTreeMap<String, String> = property("properties")
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default();
        let definition = take_half(&mut data).ok_or_else(|| format!("its {half} is cut short"))?;
        Ok::<_, String>(Schema {
            name: String::new(),
            schema_data: definition.to_vec(),
            r#type: kind.into(),
            properties: (properties.into_iter())
                .map(|(key, value)| KeyValue { key, value })
                .collect(),
        })
    };
    Ok([next(HALVES[0])?, next(HALVES[1])?])
}

/// Whether a message's key holds the first half, rather than its payload both.
pub(super) fn is_separated(schema: &Schema) -> bool {
    (schema.properties.iter()).any(|it| it.key == ENCODING && it.value == SEPARATED)
}

/// The schema of messages that have the first half as their key.
pub fn join_separated(halves: [Schema; 2]) -> Schema {
    let mut properties = BTreeMap::from([(ENCODING.to_owned(), SEPARATED.to_owned())]);
    let mut schema_data = Vec::new();
    for (half, schema) in HALVES.into_iter().zip(halves) {
        schema_data.extend((schema.schema_data.len() as u32).to_be_bytes());
        schema_data.extend(&schema.schema_data);
        let kind = match schema.r#type() {
            Type::None => "BYTES",
            kind => type_name(kind),
        };
        let own = Value::from_iter(schema.properties.into_iter().map(|it| (it.key, it.value)));
        let facts = [
            ("name", schema.name),
            ("type", kind.to_owned()),
            ("properties", own.to_string()),
        ];
        properties.extend(facts.map(|(name, value)| (format!("{half}.schema.{name}"), value)));
    }
    Schema {
        name: String::new(),
        schema_data,
        r#type: Type::KeyValue.into(),
        properties: Vec::from_iter(
            properties
                .into_iter()
                .map(|(key, value)| KeyValue { key, value }),
        ),
    }
}

/// The form that the admin API shows: `{"key": ..., "value": ...}`, with `""` for a primitive.
pub fn to_json(schema: &Schema) -> Result<String, String> {
    let [key, value] = split(schema)?.map(|half| match read_json(&half.schema_data) {
        Ok(Value::Null) => "".into(),
        Ok(json) => json,
        Err(_) => String::from_utf8_lossy(&half.schema_data).into(),
    });
    Ok(format!(r#"{{"key":{key},"value":{value}}}"#))
}

/// The definition that the admin API's form stands for.
pub fn from_json(text: &str) -> Result<Vec<u8>, String> {
    let json = read_json(text.as_bytes())?;
    let mut data = Vec::new();
    for half in HALVES {
        let definition = match json.get(half).ok_or(format!("it lacks \"{half}\""))? {
            Value::String(text) if text.is_empty() => String::new(),
            definition => definition.to_string(),
        };
        let length = i32::try_from(definition.len()).map_err(|_| "it is too long")?;
        data.extend(length.to_be_bytes());
        data.extend(definition.as_bytes());
    }
    Ok(data)
}
