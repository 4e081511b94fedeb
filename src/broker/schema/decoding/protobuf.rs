//! Protobuf messages, by a descriptor set or by the list of fields that Java adds to its schemas.

use base64::{Engine, engine::general_purpose::STANDARD};
use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, Kind as Type, MapKey, MessageDescriptor,
    Value,
    prost_types::{
        DescriptorProto, FieldDescriptorProto, FileDescriptorProto, field_descriptor_proto as field,
    },
};

use super::{Datum, Kind};

const MAX_DEPTH: usize = 16;
const MAX_KINDS: usize = 10_000;
const TIMESTAMP: &str = "google.protobuf.Timestamp";

pub struct Protobuf(MessageDescriptor);

impl Protobuf {
    pub fn native(definition: &serde_json::Value) -> Result<Self, String> {
        let text = |key| definition[key].as_str().unwrap_or_default();
        let set = STANDARD
            .decode(text("fileDescriptorSet"))
            .map_err(|it| it.to_string())?;
        let pool = DescriptorPool::decode(&*set).map_err(|it| it.to_string())?;
        let root = pool.get_message_by_name(text("rootMessageTypeName"));
        root.map(Self)
            .ok_or_else(|| "its root message is not defined".into())
    }

    /// It says nothing of inner messages or of enums' names, which are read as bytes and numbers.
    pub fn listed(parsing_info: &str) -> Option<Self> {
        let listed: Vec<serde_json::Value> = serde_json::from_str(parsing_info).ok()?;
        let describe = |it: &serde_json::Value| {
            let kind = match it["type"].as_str()? {
                "MESSAGE" => field::Type::Bytes,
                "ENUM" => field::Type::Int32,
                name => field::Type::from_str_name(&format!("TYPE_{name}"))?,
            };
            let is_list = it["label"] == "LABEL_REPEATED";
            Some(FieldDescriptorProto {
                name: Some(it["name"].as_str()?.to_owned()),
                number: Some(it["number"].as_i64()?.try_into().ok()?),
                label: Some(
                    if is_list {
                        field::Label::Repeated
                    } else {
                        field::Label::Optional
                    }
                    .into(),
                ),
                r#type: Some(kind.into()),
                ..Default::default()
            })
        };
        let root = DescriptorProto {
            name: Some("Root".into()),
            field: listed.iter().map(describe).collect::<Option<_>>()?,
            ..Default::default()
        };
        let file = FileDescriptorProto {
            name: Some("listed.proto".into()),
            // So that a field which was left out reads as its zero, as a newer class means it.
            syntax: Some("proto3".into()),
            message_type: vec![root],
            ..Default::default()
        };
        let mut pool = DescriptorPool::new();
        pool.add_file_descriptor_proto(file).ok()?;
        pool.get_message_by_name("Root").map(Self)
    }

    pub fn kind(&self) -> Kind {
        message_kind(&self.0, &mut Vec::new(), &mut 0)
    }

    pub fn read(&self, bytes: &[u8]) -> Result<Datum, String> {
        let decoded = DynamicMessage::decode(self.0.clone(), bytes);
        Ok(message(&decoded.map_err(|it| it.to_string())?, &self.0))
    }
}

fn message_kind(
    own: &MessageDescriptor,
    within: &mut Vec<MessageDescriptor>,
    count: &mut usize,
) -> Kind {
    if own.full_name() == TIMESTAMP {
        return Kind::Timestamp;
    }
    if within.contains(own) || within.len() > MAX_DEPTH || *count > MAX_KINDS {
        return Kind::Text;
    }
    within.push(own.clone());
    let fields = own
        .fields()
        .map(|it| (it.name().into(), field_kind(&it, within, count)));
    let kind = Kind::record(fields.collect());
    within.pop();
    kind
}

fn field_kind(
    field: &FieldDescriptor,
    within: &mut Vec<MessageDescriptor>,
    count: &mut usize,
) -> Kind {
    *count += 1;
    let one = match field.kind() {
        Type::Message(entry) if field.is_map() => {
            return Kind::Map(field_kind(&entry.map_entry_value_field(), within, count).into());
        }
        Type::Message(inner) => message_kind(&inner, within, count),
        Type::Bool => Kind::Bool,
        Type::Int32 | Type::Sint32 | Type::Sfixed32 => Kind::Int,
        Type::Int64 | Type::Sint64 | Type::Sfixed64 | Type::Uint32 | Type::Fixed32 => Kind::Long,
        Type::Uint64 | Type::Fixed64 => Kind::Decimal(20, 0),
        Type::Float => Kind::Float,
        Type::Double => Kind::Double,
        Type::Bytes => Kind::Bytes,
        Type::String | Type::Enum(_) => Kind::Text,
    };
    if field.is_list() {
        Kind::List(one.into())
    } else {
        one
    }
}

fn message(own: &DynamicMessage, descriptor: &MessageDescriptor) -> Datum {
    if descriptor.full_name() == TIMESTAMP {
        let part = |number| own.get_field_by_number(number);
        let seconds = part(1).and_then(|it| it.as_i64()).unwrap_or(0);
        let nanos = part(2).and_then(|it| it.as_i32()).unwrap_or(0);
        return Datum::Timestamp(
            seconds
                .saturating_mul(1_000_000)
                .saturating_add((nanos / 1000).into()),
        );
    }
    let each = |field: FieldDescriptor| match field.supports_presence() && !own.has_field(&field) {
        true => (field.name().into(), Datum::Null),
        false => (
            field.name().into(),
            value(&own.get_field(&field), &field.kind()),
        ),
    };
    Datum::Record(descriptor.fields().map(each).collect())
}

fn value(own: &Value, kind: &Type) -> Datum {
    match (own, kind) {
        (Value::Bool(flag), _) => Datum::Bool(*flag),
        (Value::I32(number), _) => Datum::Whole((*number).into()),
        (Value::U32(number), _) => Datum::Whole((*number).into()),
        (Value::I64(number), _) => Datum::Whole(*number),
        (Value::U64(number), _) => Datum::Decimal((*number).into(), 0),
        (Value::F32(number), _) => Datum::Real((*number).into()),
        (Value::F64(number), _) => Datum::Real(*number),
        (Value::String(text), _) => Datum::Text(text.clone()),
        (Value::Bytes(bytes), _) => Datum::Bytes(bytes.to_vec()),
        (Value::EnumNumber(number), Type::Enum(symbols)) => Datum::Text(
            symbols
                .get_value(*number)
                .map_or_else(|| number.to_string(), |it| it.name().into()),
        ),
        (Value::List(items), _) => Datum::List(items.iter().map(|it| value(it, kind)).collect()),
        (Value::Message(inner), Type::Message(descriptor)) => message(inner, descriptor),
        (Value::Map(entries), Type::Message(entry)) => {
            let kind = entry.map_entry_value_field().kind();
            let key = |key: &MapKey| match key {
                MapKey::String(text) => text.as_str().into(),
                other => value(&other.clone().into(), &kind)
                    .into_json()
                    .to_string()
                    .trim_matches('"')
                    .into(),
            };
            let mut all: Vec<(super::Name, _)> = entries
                .iter()
                .map(|it| (key(it.0), value(it.1, &kind)))
                .collect();
            all.sort_by(|a, b| a.0.cmp(&b.0));
            Datum::Record(all)
        }
        _ => Datum::Null,
    }
}
