//! Decoded values, and their types.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{SignedDuration, Timestamp, civil};
use serde_json::{Value, json};

pub type Name = Arc<str>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Int,
    Long,
    Float,
    Double,
    /// Also stands for what has no one type, which is then written as JSON.
    Text,
    Bytes,
    Date,
    Time,
    Timestamp,
    /// Its precision and scale.
    Decimal(u8, u8),
    List(Box<Kind>),
    Map(Box<Kind>),
    Record(Vec<(Name, Kind)>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Datum {
    #[default]
    Null,
    Bool(bool),
    Whole(i64),
    Real(f64),
    Text(String),
    Bytes(Vec<u8>),
    /// Days since 1970. The next two are in microseconds.
    Date(i32),
    Time(i64),
    Timestamp(i64),
    Decimal(i128, u8),
    List(Vec<Datum>),
    /// Or a map.
    Record(Vec<(Name, Datum)>),
}

impl Kind {
    /// A record that no column could stand for is text.
    pub fn record(fields: Vec<(Name, Self)>) -> Self {
        match fields.is_empty() {
            true => Self::Text,
            false => Self::Record(fields),
        }
    }

    /// One that holds the values of both. Its own fields come first.
    #[cfg(any(feature = "sql", test))]
    pub fn merge(self, other: Self) -> Self {
        match (self, other) {
            (one, other) if one == other => one,
            (Self::Int | Self::Long, Self::Int | Self::Long) => Self::Long,
            (
                Self::Int | Self::Long | Self::Float | Self::Double,
                Self::Int | Self::Long | Self::Float | Self::Double,
            ) => Self::Double,
            (Self::Bytes, Self::Text) | (Self::Text, Self::Bytes) => Self::Bytes,
            (Self::List(one), Self::List(other)) => Self::List(one.merge(*other).into()),
            (Self::Map(one), Self::Map(other)) => Self::Map(one.merge(*other).into()),
            (Self::Record(mut fields), Self::Record(more)) => {
                for (name, kind) in more {
                    match fields.iter_mut().find(|it| it.0 == name) {
                        Some((_, own)) => *own = own.clone().merge(kind),
                        None => fields.push((name, kind)),
                    }
                }
                Self::Record(fields)
            }
            _ => Self::Text,
        }
    }
}

impl From<Value> for Datum {
    fn from(json: Value) -> Self {
        match json {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(flag),
            Value::Number(number) => match number.as_i64() {
                Some(whole) => Self::Whole(whole),
                None => number.as_f64().map_or(Self::Null, Self::Real),
            },
            Value::String(text) => Self::Text(text),
            Value::Array(items) => Self::List(items.into_iter().map(Into::into).collect()),
            Value::Object(fields) => Self::Record(
                fields
                    .into_iter()
                    .map(|it| (it.0.into(), it.1.into()))
                    .collect(),
            ),
        }
    }
}

/// Text if they are UTF-8, and otherwise `{"base64": ...}`.
pub fn bytes_as_json(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| json!({ "base64": STANDARD.encode(bytes) }), Into::into)
}

impl Datum {
    pub fn into_json(self) -> Value {
        let shown = |text: Option<String>, raw: i64| text.map_or(raw.into(), Value::from);
        match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => flag.into(),
            Self::Whole(number) => number.into(),
            Self::Real(number) if number.is_finite() => number.into(),
            Self::Real(number) => number.to_string().into(),
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => bytes_as_json(&bytes),
            Self::Date(days) => {
                let since = SignedDuration::from_hours(i64::from(days) * 24);
                let date = civil::date(1970, 1, 1).checked_add(since);
                shown(date.ok().map(|it| it.to_string()), days.into())
            }
            Self::Time(micros) => {
                let time = civil::Time::midnight().checked_add(SignedDuration::from_micros(micros));
                shown(time.ok().map(|it| it.to_string()), micros)
            }
            Self::Timestamp(micros) => shown(
                Timestamp::from_microsecond(micros)
                    .ok()
                    .map(|it| it.to_string()),
                micros,
            ),
            Self::Decimal(units, scale) => {
                let mut digits = format!("{:01$}", units.unsigned_abs(), usize::from(scale) + 1);
                if scale > 0 {
                    digits.insert(digits.len() - usize::from(scale), '.');
                }
                format!("{}{digits}", if units < 0 { "-" } else { "" }).into()
            }
            Self::List(items) => items.into_iter().map(Self::into_json).collect(),
            Self::Record(fields) => fields
                .into_iter()
                .map(|it| (it.0.to_string(), it.1.into_json()))
                .collect(),
        }
    }
}
