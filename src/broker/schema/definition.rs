//! What each type of schema means: which definitions are valid, which are the same, and which can
//! read each other's messages.

use ring::digest::{Context, SHA256};
use serde_json::Value;

use super::{
    avro::{Avro, read_json},
    key_value,
};
use crate::protocol::proto::{Schema, schema::Type};

/// How many KEY_VALUE schemas may lie within each other.
const MAX_PAIR_DEPTH: usize = 4;
/// The types of JSON Schema, in which Java clients before 2.1 describe the JSON type.
const LEGACY_TYPES: [&str; 5] = ["object", "array", "number", "integer", "any"];

const NAMES: [(Type, &str); 23] = [
    (Type::None, "NONE"),
    (Type::None, "BYTES"),
    (Type::String, "STRING"),
    (Type::Json, "JSON"),
    (Type::Protobuf, "PROTOBUF"),
    (Type::Avro, "AVRO"),
    (Type::Bool, "BOOLEAN"),
    (Type::Int8, "INT8"),
    (Type::Int16, "INT16"),
    (Type::Int32, "INT32"),
    (Type::Int64, "INT64"),
    (Type::Float, "FLOAT"),
    (Type::Double, "DOUBLE"),
    (Type::Date, "DATE"),
    (Type::Time, "TIME"),
    (Type::Timestamp, "TIMESTAMP"),
    (Type::KeyValue, "KEY_VALUE"),
    (Type::Instant, "INSTANT"),
    (Type::LocalDate, "LOCAL_DATE"),
    (Type::LocalTime, "LOCAL_TIME"),
    (Type::LocalDateTime, "LOCAL_DATE_TIME"),
    (Type::ProtobufNative, "PROTOBUF_NATIVE"),
    (Type::External, "EXTERNAL"),
];

/// The type's name in the admin API.
pub fn type_name(kind: Type) -> &'static str {
    let found = NAMES.iter().find(|(it, _)| *it == kind);
    found.map_or("AUTO_CONSUME", |(_, name)| name)
}

/// Only types that can be stored have a name.
pub fn type_named(name: &str) -> Option<Type> {
    let found = NAMES.iter().find(|(_, it)| *it == name);
    found.map(|(kind, _)| *kind)
}

/// Equal for definitions that count as one version.
pub(super) type Fingerprint = [u8; 32];

pub(super) struct Definition {
    kind: Type,
    shape: Shape,
    pub fingerprint: Fingerprint,
}

enum Shape {
    /// The type says all that the broker can know.
    Plain,
    Avro(Avro),
    LegacyJson {
        id: Value,
    },
    Native {
        root_message: String,
    },
    Pair(Box<[Definition; 2]>),
}

impl Definition {
    /// The error says what is wrong with the schema.
    pub fn parse(schema: &Schema) -> Result<Self, String> {
        Self::parse_within(schema, 0)
    }

    fn parse_within(schema: &Schema, depth: usize) -> Result<Self, String> {
        let unknown = |_| format!("its type {} is unknown", schema.r#type);
        let kind = Type::try_from(schema.r#type).map_err(unknown)?;
        let data = &*schema.schema_data;
        let shape = match kind {
            Type::AutoConsume => return Err("only a consumer can use it".into()),
            Type::Avro | Type::Json | Type::Protobuf => structure(kind, &read_json(data)?)?,
            Type::ProtobufNative => native(&read_json(data)?)?,
            Type::KeyValue if depth == MAX_PAIR_DEPTH => {
                return Err(format!("pairs nest over {MAX_PAIR_DEPTH} deep"));
            }
            Type::KeyValue => {
                let [key, value] = key_value::split(schema)?;
                let parse = |half, name| {
                    Self::parse_within(half, depth + 1).map_err(|why| format!("{name}: {why}"))
                };
                Shape::Pair(Box::new([parse(&key, "key")?, parse(&value, "value")?]))
            }
            Type::None | Type::External => Shape::Plain,
            // Python defines its primitives as `null`.
            _ if matches!(data, b"" | b"null") => Shape::Plain,
            _ => return Err("a primitive type takes no definition".into()),
        };
        let mut hash = Context::new(&SHA256);
        hash.update(&schema.r#type.to_be_bytes());
        match &shape {
            Shape::Avro(avro) => hash.update(avro.digest.as_ref()),
            Shape::Pair(halves) => halves.iter().for_each(|it| hash.update(&it.fingerprint)),
            Shape::Plain if kind != Type::External => {}
            _ => hash.update(data),
        }
        let fingerprint = hash.finish().as_ref().try_into().expect("SHA-256's size");
        Ok(Self {
            kind,
            shape,
            fingerprint,
        })
    }

    /// Whether a consumer with this schema can read what was written with `writer`.
    pub fn reads(&self, writer: &Self) -> Result<(), String> {
        let differ = |what, written: &str, read: &str| {
            Err(format!(
                "{what} {written:.200} cannot be read as {read:.200}"
            ))
        };
        if self.kind != writer.kind {
            return differ("the type", type_name(writer.kind), type_name(self.kind));
        }
        match (&self.shape, &writer.shape) {
            (Shape::Avro(reader), Shape::Avro(writer)) => reader.reads(writer),
            (Shape::LegacyJson { id: read }, Shape::LegacyJson { id }) if read != id => {
                differ("the class", &id.to_string(), &read.to_string())
            }
            (Shape::Native { root_message: read }, Shape::Native { root_message })
                if read != root_message =>
            {
                differ("the message", root_message, read)
            }
            (Shape::Pair(read), Shape::Pair(written)) => {
                (read[0].reads(&written[0])).map_err(|why| format!("key: {why}"))?;
                (read[1].reads(&written[1])).map_err(|why| format!("value: {why}"))
            }
            // That includes the two ways to describe JSON, so that old and new clients can mix.
            _ => Ok(()),
        }
    }
}

fn structure(kind: Type, json: &Value) -> Result<Shape, String> {
    match Avro::parse(json) {
        Ok(_) if kind == Type::Avro && json.is_array() => Err("a union needs a record".into()),
        Ok(avro) => Ok(Shape::Avro(avro)),
        Err(_) if kind == Type::Json && LEGACY_TYPES.iter().any(|it| json["type"] == *it) => {
            let id = json["id"].clone();
            Ok(Shape::LegacyJson { id })
        }
        Err(why) => Err(why),
    }
}

fn native(json: &Value) -> Result<Shape, String> {
    let text = |key| (json[key].as_str()).ok_or_else(|| format!("it lacks \"{key}\""));
    text("fileDescriptorSet")?;
    let root_message = text("rootMessageTypeName")?.to_owned();
    Ok(Shape::Native { root_message })
}
