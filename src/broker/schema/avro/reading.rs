//! Avro's binary encoding, read by the schema that wrote it.

use serde_json::{Map, Value};

use super::{Avro, Id, Node};
use crate::broker::schema::decoding::{Datum, Kind, Name};

const MAX_DEPTH: usize = 64;
/// Of one message. Nulls and empty records take no bytes, so its size does not bound them.
const MAX_VALUES: usize = 1 << 21;
/// Of one schema. Types that are used again and again can multiply.
const MAX_KINDS: usize = 10_000;

#[derive(Clone, Copy)]
pub(super) enum Logical {
    Date,
    /// With the microseconds in a unit.
    Time(i64),
    Timestamp(i64),
    Decimal(u8, u8),
}

impl Logical {
    pub fn of(object: &Map<String, Value>) -> Option<Self> {
        let small = |key| u8::try_from(object.get(key)?.as_u64()?).ok();
        Some(
            match (
                object.get("type")?.as_str()?,
                object.get("logicalType")?.as_str()?,
            ) {
                ("int", "date") => Self::Date,
                ("int", "time-millis") => Self::Time(1000),
                ("long", "time-micros") => Self::Time(1),
                ("long", "timestamp-millis" | "local-timestamp-millis") => Self::Timestamp(1000),
                ("long", "timestamp-micros" | "local-timestamp-micros") => Self::Timestamp(1),
                ("bytes" | "fixed", "decimal") => {
                    let (precision, scale) = (small("precision")?, small("scale").unwrap_or(0));
                    let fits = (1..=38).contains(&precision) && scale <= precision;
                    fits.then_some(Self::Decimal(precision, scale))?
                }
                _ => return None,
            },
        )
    }
}

pub struct Reader {
    schema: Avro,
    /// Of the fields of each node.
    names: Vec<Vec<Name>>,
}

struct Input<'a> {
    bytes: &'a [u8],
    values: usize,
}

impl<'a> Input<'a> {
    fn take(&mut self, length: i64) -> Result<&'a [u8], &'static str> {
        let length = usize::try_from(length).map_err(|_| "a length is negative")?;
        self.bytes.split_off(..length).ok_or("it is cut short")
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], &'static str> {
        self.take(N as i64)?
            .try_into()
            .map_err(|_| "it is cut short")
    }

    fn long(&mut self) -> Result<i64, &'static str> {
        let zigzag =
            prost::encoding::decode_varint(&mut self.bytes).map_err(|_| "it is cut short")?;
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    fn sized(&mut self) -> Result<&'a [u8], &'static str> {
        self.long().and_then(|length| self.take(length))
    }

    fn text(&mut self) -> Result<&'a str, &'static str> {
        str::from_utf8(self.sized()?).map_err(|_| "a string is not UTF-8")
    }

    fn choice<'b, T>(&mut self, among: &'b [T]) -> Result<&'b T, &'static str> {
        let chosen = usize::try_from(self.long()?)
            .ok()
            .and_then(|at| among.get(at));
        chosen.ok_or("a branch or symbol does not exist")
    }

    fn items<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, &'static str>,
    ) -> Result<Vec<T>, &'static str> {
        let mut items = Vec::new();
        loop {
            let count = match self.long()? {
                0 => return Ok(items),
                count @ ..0 => self.long().map(|_bytes| count.unsigned_abs())?,
                count => count.unsigned_abs(),
            };
            for _ in 0..count {
                items.push(item(self)?);
            }
        }
    }
}

impl Reader {
    pub fn new(schema: Avro) -> Self {
        let names = |node: &Node| match node {
            Node::Record(_, fields) => fields.iter().map(|it| Name::from(&*it.name)).collect(),
            _ => Vec::new(),
        };
        Self {
            names: schema.nodes.iter().map(names).collect(),
            schema,
        }
    }

    pub fn kind(&self) -> Kind {
        self.kind_of(self.schema.root, &mut Vec::new(), &mut 0)
    }

    fn kind_of(&self, id: Id, within: &mut Vec<Id>, count: &mut usize) -> Kind {
        let id = self.schema.follow(id);
        *count += 1;
        if within.contains(&id) || within.len() > MAX_DEPTH / 4 || *count > MAX_KINDS {
            return Kind::Text;
        }
        within.push(id);
        let mut inner = |id: Id| self.kind_of(id, within, count);
        let kind = match (self.schema.logical.get(&id), &self.schema.nodes[id]) {
            (Some(Logical::Date), _) => Kind::Date,
            (Some(Logical::Time(_)), _) => Kind::Time,
            (Some(Logical::Timestamp(_)), _) => Kind::Timestamp,
            (Some(&Logical::Decimal(precision, scale)), _) => Kind::Decimal(precision, scale),
            (_, Node::Primitive("boolean")) => Kind::Bool,
            (_, Node::Primitive("int")) => Kind::Int,
            (_, Node::Primitive("long")) => Kind::Long,
            (_, Node::Primitive("float")) => Kind::Float,
            (_, Node::Primitive("double")) => Kind::Double,
            (_, Node::Primitive("bytes") | Node::Fixed(..)) => Kind::Bytes,
            (_, Node::Array(item)) => Kind::List(inner(*item).into()),
            (_, Node::Map(value)) => Kind::Map(inner(*value).into()),
            (_, Node::Record(_, fields)) => {
                let kinds = fields.iter().map(|it| inner(it.node));
                Kind::record(self.names[id].iter().cloned().zip(kinds).collect())
            }
            (_, Node::Union(branches)) => {
                match &Vec::from_iter(
                    branches
                        .iter()
                        .filter(|&&it| self.schema.label(it) != "null"),
                )[..]
                {
                    [only] => inner(**only),
                    _ => Kind::Text,
                }
            }
            _ => Kind::Text,
        };
        within.pop();
        kind
    }

    /// Gives the times in a value that came as JSON their unit.
    pub fn scale_times(&self, datum: &mut Datum) {
        if !self.schema.logical.is_empty() {
            self.scale(self.schema.root, datum);
        }
    }

    fn scale(&self, id: Id, datum: &mut Datum) {
        let id = self.schema.follow(id);
        match (
            self.schema.logical.get(&id),
            &self.schema.nodes[id],
            &mut *datum,
        ) {
            (Some(Logical::Time(1)), _, Datum::Whole(micros)) => *datum = Datum::Time(*micros),
            (Some(Logical::Timestamp(1)), _, Datum::Whole(micros)) => {
                *datum = Datum::Timestamp(*micros)
            }
            (_, Node::Array(item), Datum::List(items)) => {
                items.iter_mut().for_each(|it| self.scale(*item, it))
            }
            (_, Node::Map(value), Datum::Record(all)) => {
                all.iter_mut().for_each(|it| self.scale(*value, &mut it.1))
            }
            (_, Node::Record(_, fields), Datum::Record(given)) => {
                for (name, datum) in given {
                    if let Some(field) = fields.iter().find(|it| *it.name == **name) {
                        self.scale(field.node, datum);
                    }
                }
            }
            (_, Node::Union(branches), _) => {
                let mut typed = branches
                    .iter()
                    .filter(|&&it| self.schema.label(it) != "null");
                if let (Some(&only), None) = (typed.next(), typed.next()) {
                    self.scale(only, datum);
                }
            }
            _ => {}
        }
    }

    pub fn read(&self, bytes: &[u8]) -> Result<Datum, &'static str> {
        self.value(self.schema.root, &mut Input { bytes, values: 0 }, 0)
    }

    fn value(&self, id: Id, input: &mut Input<'_>, depth: usize) -> Result<Datum, &'static str> {
        let id = self.schema.follow(id);
        input.values += 1;
        if depth > MAX_DEPTH || input.values > MAX_VALUES {
            return Err("it nests too deep or has too many values");
        }
        let inner = |id: Id, input: &mut Input<'_>| self.value(id, input, depth + 1);
        let plain = match &self.schema.nodes[id] {
            Node::Primitive("boolean") => Datum::Bool(input.array()? != [0]),
            Node::Primitive("int" | "long") => Datum::Whole(input.long()?),
            Node::Primitive("float") => Datum::Real(f32::from_le_bytes(input.array()?).into()),
            Node::Primitive("double") => Datum::Real(f64::from_le_bytes(input.array()?)),
            Node::Primitive("bytes") => Datum::Bytes(input.sized()?.into()),
            Node::Primitive("string") => Datum::Text(input.text()?.into()),
            Node::Primitive(_) | Node::Reference(_) => Datum::Null,
            Node::Fixed(_, size) => Datum::Bytes(input.take(size.cast_signed())?.into()),
            Node::Enum(_, symbols) => Datum::Text(input.choice(symbols)?.to_string()),
            Node::Union(branches) => inner(*input.choice(branches)?, input)?,
            Node::Array(item) => Datum::List(input.items(|input| inner(*item, input))?),
            Node::Map(value) => Datum::Record(
                input.items(|input| Ok((input.text()?.into(), inner(*value, input)?)))?,
            ),
            Node::Record(_, fields) => {
                let mut all = Vec::with_capacity(fields.len());
                for (name, field) in self.names[id].iter().zip(fields) {
                    all.push((name.clone(), inner(field.node, input)?));
                }
                Datum::Record(all)
            }
        };
        const RANGE: &str = "a date, time or decimal is out of range";
        Ok(match (self.schema.logical.get(&id), plain) {
            (Some(Logical::Date), Datum::Whole(days)) => {
                Datum::Date(days.try_into().map_err(|_| RANGE)?)
            }
            (Some(Logical::Time(unit)), Datum::Whole(count)) => {
                Datum::Time(count.checked_mul(*unit).ok_or(RANGE)?)
            }
            (Some(Logical::Timestamp(unit)), Datum::Whole(count)) => {
                Datum::Timestamp(count.checked_mul(*unit).ok_or(RANGE)?)
            }
            (Some(Logical::Decimal(_, scale)), Datum::Bytes(bytes)) => {
                let sign = bytes
                    .first()
                    .map_or(0, |&it| i128::from(it.cast_signed() >> 7));
                let shift = |sum: i128, &byte: &u8| sum.checked_mul(256)?.checked_add(byte.into());
                Datum::Decimal(bytes.iter().try_fold(sign, shift).ok_or(RANGE)?, *scale)
            }
            (_, plain) => plain,
        })
    }
}
