//! A topic's columns, and their values as Arrow has them.

use std::sync::Arc;

use datafusion::arrow::{
    array::*,
    buffer::{NullBuffer, OffsetBuffer},
    datatypes::{DataType, Field, Fields, TimeUnit},
    error::ArrowError,
};
use serde_json::Value;

use crate::{
    broker::schema::decoding::{Datum, Decoded, Decoders, Kind, Name},
    names::Position,
    protocol::Message,
};

pub const PARTITION: &str = "__partition__";
pub const PUBLISH_TIME: &str = "__publish_time__";
const UTC: &str = "+00:00";

#[derive(Clone, PartialEq)]
enum Source {
    /// The key's or the value's, whole or one field.
    Half(bool, Option<Name>),
    Partition,
    EventTime,
    PublishTime,
    MessageId,
    SequenceId,
    ProducerName,
    Key,
    Properties,
}

#[derive(Clone)]
pub struct Column {
    name: String,
    source: Source,
    kind: Kind,
}

pub fn of_topic(decoders: &Decoders) -> Vec<Column> {
    let mut all = Vec::<Column>::new();
    let halves = decoders
        .kinds()
        .flat_map(|(key, value)| key.map(|it| (true, it)).into_iter().chain([(false, value)]));
    for (is_key, kind) in halves {
        let parts = match kind {
            Kind::Record(fields) => fields
                .into_iter()
                .map(|(name, kind)| (Some(name), kind))
                .collect(),
            kind => vec![(None, kind)],
        };
        for (field, kind) in parts {
            let name = format!(
                "{}{}",
                if is_key { "__key." } else { "" },
                field.as_deref().unwrap_or("__value__")
            );
            match all.iter_mut().find(|it| it.name == name) {
                Some(known) => known.kind = known.kind.clone().merge(kind),
                None => all.push(Column {
                    name,
                    source: Source::Half(is_key, field),
                    kind,
                }),
            }
        }
    }
    for (name, source, kind) in [
        (PARTITION, Source::Partition, Kind::Int),
        ("__event_time__", Source::EventTime, Kind::Timestamp),
        (PUBLISH_TIME, Source::PublishTime, Kind::Timestamp),
        ("__message_id__", Source::MessageId, Kind::Text),
        ("__sequence_id__", Source::SequenceId, Kind::Long),
        ("__producer_name__", Source::ProducerName, Kind::Text),
        ("__key__", Source::Key, Kind::Text),
        ("__properties__", Source::Properties, Kind::Text),
    ] {
        all.retain(|it| it.name != name);
        all.push(Column {
            name: name.into(),
            source,
            kind,
        });
    }
    all
}

pub fn message_id(position: Position, batch_index: Option<u32>) -> String {
    format!(
        "({},{},{})",
        position.ledger,
        position.entry,
        batch_index.unwrap_or(0)
    )
}

impl Column {
    pub fn field(&self) -> Field {
        Field::new(&self.name, data_type(&self.kind), true)
    }

    pub fn needs_decoding(&self) -> bool {
        matches!(self.source, Source::Half(..))
    }

    /// Takes its part out of `decoded`.
    pub fn value(
        &self,
        (partition, position): (i32, Position),
        message: &Message<'_>,
        decoded: &mut Decoded,
    ) -> Result<Datum, String> {
        let text = |bytes: &[u8]| Datum::Text(String::from_utf8_lossy(bytes).into());
        let time =
            |ms: u64| Datum::Timestamp(ms.saturating_mul(1000).min(i64::MAX as u64).cast_signed());
        Ok(match &self.source {
            Source::Partition => Datum::Whole(partition.into()),
            Source::EventTime => message.event_time_ms.map_or(Datum::Null, time),
            Source::PublishTime => time(message.entry.publish_time_ms),
            Source::MessageId => Datum::Text(message_id(position, message.batch_index)),
            Source::SequenceId => Datum::Whole(message.sequence_id.cast_signed()),
            Source::ProducerName => text(message.entry.producer_name),
            Source::Key => message.key.map_or(Datum::Null, text),
            Source::Properties => Datum::Text(Value::from_iter(message.properties()).to_string()),
            Source::Half(is_key, field) => {
                let half = if *is_key {
                    &mut decoded.key
                } else {
                    &mut decoded.value
                };
                let found = match (field, half) {
                    (Some(name), Datum::Record(fields)) => take(fields, name),
                    // Another version has fields instead.
                    (None, Datum::Record(_)) if !matches!(self.kind, Kind::Text | Kind::Map(_)) => {
                        Datum::Null
                    }
                    (None, Datum::Record(fields)) => Datum::Record(fields.clone()),
                    (None, whole) => std::mem::take(whole),
                    (Some(_), _) => Datum::Null,
                };
                fit(&self.kind, found).ok_or_else(|| {
                    format!("{} does not hold a {}", self.name, data_type(&self.kind))
                })?
            }
        })
    }

    pub fn array(&self, values: Vec<Datum>) -> Result<ArrayRef, ArrowError> {
        array(&self.kind, values)
    }
}

fn take(fields: &mut [(Name, Datum)], name: &Name) -> Datum {
    let found = fields.iter_mut().find(|it| it.0 == *name);
    found.map_or(Datum::Null, |it| std::mem::take(&mut it.1))
}

/// Older versions have narrower types, and JSON spells what it lacks as numbers or text.
fn fit(kind: &Kind, datum: Datum) -> Option<Datum> {
    let each = |kind: &Kind, (name, datum): (Name, Datum)| Some((name, fit(kind, datum)?));
    Some(match (kind, datum) {
        (Kind::Int, Datum::Whole(number)) => Datum::Whole(i32::try_from(number).ok()?.into()),
        (_, same @ Datum::Null)
        | (Kind::Bool, same @ Datum::Bool(_))
        | (Kind::Long, same @ Datum::Whole(_))
        | (Kind::Float | Kind::Double, same @ Datum::Real(_))
        | (Kind::Text, same @ Datum::Text(_))
        | (Kind::Bytes, same @ Datum::Bytes(_))
        | (Kind::Date, same @ Datum::Date(_))
        | (Kind::Time, same @ Datum::Time(_))
        | (Kind::Timestamp, same @ Datum::Timestamp(_))
        | (Kind::Decimal(..), same @ Datum::Decimal(..)) => same,
        (Kind::Float | Kind::Double, Datum::Whole(number)) => Datum::Real(number as f64),
        (Kind::Float | Kind::Double, Datum::Text(text)) => Datum::Real(text.parse().ok()?),
        (Kind::Text, other) => Datum::Text(match other.into_json() {
            Value::String(text) => text,
            json => json.to_string(),
        }),
        (Kind::Bytes, Datum::Text(text)) => Datum::Bytes(text.into()),
        (Kind::Date, Datum::Whole(days)) => Datum::Date(days.try_into().ok()?),
        (Kind::Time, Datum::Whole(ms)) => Datum::Time(ms.checked_mul(1000)?),
        (Kind::Timestamp, Datum::Whole(ms)) => Datum::Timestamp(ms.checked_mul(1000)?),
        (Kind::Timestamp, Datum::Real(seconds)) => Datum::Timestamp((seconds * 1e6) as i64),
        (Kind::Timestamp, Datum::Text(text)) => {
            Datum::Timestamp(text.parse::<jiff::Timestamp>().ok()?.as_microsecond())
        }
        (&Kind::Decimal(_, scale), Datum::Whole(number)) => Datum::Decimal(
            10_i128
                .checked_pow(scale.into())?
                .checked_mul(number.into())?,
            scale,
        ),
        (&Kind::Decimal(_, scale), Datum::Real(number)) => {
            Datum::Decimal((number * 10_f64.powi(scale.into())).round() as i128, scale)
        }
        (Kind::List(item), Datum::List(items)) => Datum::List(
            items
                .into_iter()
                .map(|it| fit(item, it))
                .collect::<Option<_>>()?,
        ),
        (Kind::Map(value), Datum::Record(entries)) => Datum::Record(
            entries
                .into_iter()
                .map(|it| each(value, it))
                .collect::<Option<_>>()?,
        ),
        (Kind::Record(kinds), Datum::Record(mut fields)) => {
            let own = kinds
                .iter()
                .map(|(name, kind)| each(kind, (name.clone(), take(&mut fields, name))));
            Datum::Record(own.collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

fn item(kind: &Kind) -> Arc<Field> {
    Field::new_list_field(data_type(kind), true).into()
}

fn fields(kinds: &[(Name, Kind)]) -> Fields {
    kinds
        .iter()
        .map(|(name, kind)| Field::new(&**name, data_type(kind), true))
        .collect()
}

fn pair(value: &Kind) -> Fields {
    [
        Field::new("key", DataType::Utf8, false),
        Field::new("value", data_type(value), true),
    ]
    .into_iter()
    .collect()
}

fn entry(value: &Kind) -> Arc<Field> {
    Field::new_struct("entries", pair(value), false).into()
}

fn data_type(kind: &Kind) -> DataType {
    match kind {
        Kind::Bool => DataType::Boolean,
        Kind::Int => DataType::Int32,
        Kind::Long => DataType::Int64,
        Kind::Float => DataType::Float32,
        Kind::Double => DataType::Float64,
        Kind::Text => DataType::Utf8,
        Kind::Bytes => DataType::Binary,
        Kind::Date => DataType::Date32,
        Kind::Time => DataType::Time64(TimeUnit::Microsecond),
        Kind::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        Kind::Decimal(precision, scale) => DataType::Decimal128(*precision, scale.cast_signed()),
        Kind::List(kind) => DataType::List(item(kind)),
        Kind::Map(value) => DataType::Map(entry(value), false),
        Kind::Record(kinds) => DataType::Struct(fields(kinds)),
    }
}

/// The values have been fitted to `kind`.
fn array(kind: &Kind, values: Vec<Datum>) -> Result<ArrayRef, ArrowError> {
    macro_rules! plain {
        ($array:ty, $pattern:pat => $value:expr) => {
            <$array>::from_iter(values.iter().map(|it| {
                if let $pattern = it {
                    Some($value)
                } else {
                    None
                }
            }))
        };
    }
    let nulls = || {
        Some(NullBuffer::from_iter(
            values.iter().map(|it| *it != Datum::Null),
        ))
    };
    let offsets = || {
        OffsetBuffer::from_lengths(values.iter().map(|it| match it {
            Datum::List(items) => items.len(),
            Datum::Record(entries) => entries.len(),
            _ => 0,
        }))
    };
    let parts = |it| {
        if let Datum::Record(parts) = it {
            parts
        } else {
            Vec::new()
        }
    };
    Ok(match kind {
        Kind::Bool => Arc::new(plain!(BooleanArray, Datum::Bool(it) => *it)),
        Kind::Int => Arc::new(plain!(Int32Array, Datum::Whole(it) => *it as i32)),
        Kind::Long => Arc::new(plain!(Int64Array, Datum::Whole(it) => *it)),
        Kind::Float => Arc::new(plain!(Float32Array, Datum::Real(it) => *it as f32)),
        Kind::Double => Arc::new(plain!(Float64Array, Datum::Real(it) => *it)),
        Kind::Text => Arc::new(plain!(StringArray, Datum::Text(it) => it)),
        Kind::Bytes => Arc::new(plain!(BinaryArray, Datum::Bytes(it) => it)),
        Kind::Date => Arc::new(plain!(Date32Array, Datum::Date(it) => *it)),
        Kind::Time => Arc::new(plain!(Time64MicrosecondArray, Datum::Time(it) => *it)),
        Kind::Timestamp => Arc::new(
            plain!(TimestampMicrosecondArray, Datum::Timestamp(it) => *it).with_timezone(UTC),
        ),
        Kind::Decimal(..) => Arc::new(
            plain!(Decimal128Array, Datum::Decimal(it, _) => *it).with_data_type(data_type(kind)),
        ),
        Kind::List(kind) => {
            let (offsets, nulls) = (offsets(), nulls());
            let items = values.into_iter().flat_map(|it| {
                if let Datum::List(items) = it {
                    items
                } else {
                    Vec::new()
                }
            });
            Arc::new(ListArray::try_new(
                item(kind),
                offsets,
                array(kind, items.collect())?,
                nulls,
            )?)
        }
        Kind::Map(kind) => {
            let (offsets, nulls) = (offsets(), nulls());
            let (keys, values): (Vec<Name>, _) = values.into_iter().flat_map(parts).unzip();
            let halves = vec![
                Arc::new(StringArray::from_iter_values(keys)),
                array(kind, values)?,
            ];
            Arc::new(MapArray::try_new(
                entry(kind),
                offsets,
                StructArray::try_new(pair(kind), halves, None)?,
                nulls,
                false,
            )?)
        }
        Kind::Record(kinds) => {
            let nulls = nulls();
            let mut rows = Vec::from_iter(values.into_iter().map(|it| parts(it).into_iter()));
            let mut column = |kind| {
                array(
                    kind,
                    rows.iter_mut()
                        .map(|it| it.next().map_or(Datum::Null, |it| it.1))
                        .collect(),
                )
            };
            let columns = kinds
                .iter()
                .map(|it| column(&it.1))
                .collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new(fields(kinds), columns, nulls)?)
        }
    })
}
