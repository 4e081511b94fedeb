//! Turning messages back into values, each by the version of the schema that wrote it.

mod datum;
mod protobuf;
#[cfg(test)]
mod tests;

use base64::{Engine, engine::general_purpose::STANDARD};

pub use self::datum::{Datum, Kind, Name, bytes_as_json};
use self::protobuf::Protobuf;
use super::{
    avro::{Avro, Reader, read_json},
    key_value,
};
use crate::{
    broker::{Broker, BrokerError},
    names::TopicName,
    protocol::{
        Message,
        proto::{Schema, schema::Type},
    },
};

const DAY_MICROS: i64 = 86_400_000_000;

enum Codec {
    Simple(Type),
    /// With its fields, if its definition can be read.
    Json(Option<Box<Reader>>),
    Avro(Box<Reader>),
    Protobuf(Protobuf),
}

fn simple_kind(kind: Type) -> Kind {
    match kind {
        Type::String => Kind::Text,
        Type::Bool => Kind::Bool,
        Type::Int8 | Type::Int16 | Type::Int32 => Kind::Int,
        Type::Int64 => Kind::Long,
        Type::Float => Kind::Float,
        Type::Double => Kind::Double,
        Type::LocalDate => Kind::Date,
        Type::Time | Type::LocalTime => Kind::Time,
        Type::Date | Type::Timestamp | Type::Instant | Type::LocalDateTime => Kind::Timestamp,
        _ => Kind::Bytes,
    }
}

fn simple(kind: Type, bytes: &[u8]) -> Option<Datum> {
    let long = |bytes: &[u8]| bytes.try_into().ok().map(i64::from_be_bytes);
    let int = |bytes: &[u8]| bytes.try_into().ok().map(i32::from_be_bytes).map(i64::from);
    Some(match kind {
        Type::String => Datum::Text(String::from_utf8_lossy(bytes).into()),
        Type::Bool => Datum::Bool(<[u8; 1]>::try_from(bytes).ok()? != [0]),
        Type::Int8 => Datum::Whole(i8::from_be_bytes(bytes.try_into().ok()?).into()),
        Type::Int16 => Datum::Whole(i16::from_be_bytes(bytes.try_into().ok()?).into()),
        Type::Int32 => Datum::Whole(int(bytes)?),
        Type::Int64 => Datum::Whole(long(bytes)?),
        Type::Float => Datum::Real(f32::from_be_bytes(bytes.try_into().ok()?).into()),
        Type::Double => Datum::Real(f64::from_be_bytes(bytes.try_into().ok()?)),
        Type::LocalDate => Datum::Date(long(bytes)?.try_into().ok()?),
        Type::Time => Datum::Time(long(bytes)?.checked_mul(1000)?.rem_euclid(DAY_MICROS)),
        Type::LocalTime => Datum::Time(long(bytes)? / 1000),
        Type::Date | Type::Timestamp => Datum::Timestamp(long(bytes)?.checked_mul(1000)?),
        Type::Instant | Type::LocalDateTime => {
            let (whole, rest) = bytes.split_at_checked(8)?;
            let (unit, nanos) = match kind {
                Type::Instant => (1_000_000, int(rest)?),
                _ => (DAY_MICROS, long(rest)?),
            };
            Datum::Timestamp(long(whole)?.checked_mul(unit)?.checked_add(nanos / 1000)?)
        }
        _ => Datum::Bytes(bytes.into()),
    })
}

impl Codec {
    fn new(schema: &Schema) -> Result<Self, String> {
        let avro = || Ok::<_, String>(Reader::new(Avro::parse(&read_json(&schema.schema_data)?)?));
        let listed = schema
            .properties
            .iter()
            .find(|it| it.key == "__PARSING_INFO__");
        Ok(match schema.r#type() {
            Type::Avro => Self::Avro(avro()?.into()),
            Type::Json => Self::Json(avro().ok().map(Box::new)),
            Type::ProtobufNative => {
                Self::Protobuf(Protobuf::native(&read_json(&schema.schema_data)?)?)
            }
            Type::Protobuf => (listed.and_then(|it| Protobuf::listed(&it.value)))
                .map_or(Self::Simple(Type::None), Self::Protobuf),
            kind => Self::Simple(kind),
        })
    }

    fn kind(&self) -> Kind {
        match self {
            Self::Simple(kind) => simple_kind(*kind),
            Self::Json(reader) => reader.as_ref().map_or(Kind::Text, |it| it.kind()),
            Self::Avro(reader) => reader.kind(),
            Self::Protobuf(reader) => reader.kind(),
        }
    }

    fn read(&self, bytes: Option<&[u8]>) -> Result<Datum, String> {
        let Some(bytes) = bytes else {
            return Ok(Datum::Null);
        };
        match self {
            Self::Simple(kind) => simple(*kind, bytes)
                .ok_or_else(|| format!("{} bytes are no {}", bytes.len(), super::type_name(*kind))),
            Self::Json(reader) => {
                let json = serde_json::from_slice::<serde_json::Value>(bytes);
                let mut datum = json.map_err(|why| format!("it is not JSON: {why}"))?.into();
                reader.iter().for_each(|it| it.scale_times(&mut datum));
                Ok(datum)
            }
            Self::Avro(reader) => reader.read(bytes).map_err(|why| format!("as Avro, {why}")),
            Self::Protobuf(reader) => reader.read(bytes),
        }
    }
}

/// Of one version.
struct Decoder {
    /// For a KEY_VALUE, with whether the message's key holds that half.
    key: Option<(Codec, bool)>,
    value: Codec,
}

/// The key is null unless the schema is a KEY_VALUE.
#[derive(Debug, Default, PartialEq)]
pub struct Decoded {
    pub key: Datum,
    pub value: Datum,
}

fn take_half<'a>(rest: &mut &'a [u8]) -> Result<Option<&'a [u8]>, String> {
    let short = || "its key and value are cut short".to_owned();
    let length = i32::from_be_bytes(*rest.first_chunk().ok_or_else(short)?);
    *rest = &rest[4..];
    let Ok(length) = usize::try_from(length) else {
        return Ok(None);
    };
    rest.split_off(..length).map(Some).ok_or_else(short)
}

impl Decoder {
    fn new(schema: &Schema) -> Result<Self, String> {
        if schema.r#type() != Type::KeyValue {
            return Codec::new(schema).map(|value| Self { key: None, value });
        }
        let [key, value] = key_value::split(schema)?;
        Ok(Self {
            key: Some((Codec::new(&key)?, key_value::is_separated(schema))),
            value: Codec::new(&value)?,
        })
    }

    fn read(&self, message: &Message<'_>) -> Result<Decoded, String> {
        let mut payload = message.payload;
        let key = match (&self.key, payload) {
            (Some((codec, true)), _) => match message.key.filter(|_| message.key_is_base64) {
                Some(text) => codec.read(Some(
                    &STANDARD
                        .decode(text)
                        .map_err(|it| format!("its key: {it}"))?,
                ))?,
                None => codec.read(message.key)?,
            },
            (Some((codec, false)), Some(mut both)) => {
                let key = take_half(&mut both)?;
                payload = take_half(&mut both)?;
                codec.read(key)?
            }
            _ => Datum::Null,
        };
        Ok(Decoded {
            key,
            value: self.value.read(payload)?,
        })
    }
}

/// All versions of a topic's schema, oldest first. There is at least one.
pub struct Decoders(Vec<(i64, Result<Decoder, String>)>);

impl Decoders {
    pub fn new<'a>(versions: impl Iterator<Item = (i64, &'a Schema)>) -> Self {
        let mut all = Vec::from_iter(versions.map(|(number, it)| (number, Decoder::new(it))));
        if all.is_empty() {
            all.push((-1, Decoder::new(&Schema::default())));
        }
        Self(all)
    }

    /// Of the key, if any version has one, and of the value. The newest come first.
    #[cfg_attr(not(any(feature = "sql", test)), allow(dead_code))]
    pub fn kinds(&self) -> impl Iterator<Item = (Option<Kind>, Kind)> {
        let usable = self.0.iter().rev().filter_map(|it| it.1.as_ref().ok());
        usable.map(|it| (it.key.as_ref().map(|it| it.0.kind()), it.value.kind()))
    }

    /// A message that names no version is read by the newest.
    pub fn read(&self, message: &Message<'_>) -> Result<Decoded, String> {
        let wanted = message.schema_version().filter(|&it| it >= 0);
        let fits = |it: &&(i64, _)| it.0 < 0 || wanted.is_none_or(|wanted| wanted == it.0);
        match self.0.iter().rfind(fits) {
            Some((_, Ok(decoder))) => decoder.read(message),
            Some((number, Err(why))) => {
                Err(format!("version {number} of its schema is unusable: {why}"))
            }
            None => Err(format!(
                "version {} of its schema is gone",
                wanted.unwrap_or(0)
            )),
        }
    }
}

impl Broker {
    pub async fn decoders(&self, topic: &TopicName) -> Result<Decoders, BrokerError> {
        let versions = self.schemas(topic).await?;
        let parse = move || {
            Ok(Decoders::new(
                versions.iter().map(|it| (it.number, &it.schema)),
            ))
        };
        self.with_schema_parser(parse).await
    }
}
