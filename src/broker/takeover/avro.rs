//! Reads a value in Avro's binary encoding as JSON, by the schema that it was written with.

use std::collections::HashMap;

use serde_json::{Map, Value};

const MAX_DEPTH: usize = 32;
const MAX_ITEMS: i64 = 100_000;

/// `None` if the bytes do not fit the schema. A union reads as its branch.
pub fn read(schema: &Value, mut bytes: &[u8]) -> Option<Value> {
    let mut reader = Reader {
        named: HashMap::new(),
        items_left: MAX_ITEMS,
    };
    reader.collect_names(schema);
    reader.value(schema, &mut bytes, 0)
}

struct Reader<'a> {
    /// By the last part of the name, which is unique in the schemas that Pulsar's events have.
    named: HashMap<&'a str, &'a Value>,
    items_left: i64,
}

fn short(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

fn long(bytes: &mut &[u8]) -> Option<i64> {
    let zigzag = prost::encoding::decode_varint(bytes).ok()?;
    Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}

fn text(bytes: &mut &[u8]) -> Option<String> {
    let size = usize::try_from(long(bytes)?).ok()?;
    Some(String::from_utf8_lossy(bytes.split_off(..size)?).into())
}

impl<'a> Reader<'a> {
    fn collect_names(&mut self, schema: &'a Value) {
        if let (Some("record" | "enum"), Some(name)) =
            (schema["type"].as_str(), schema["name"].as_str())
        {
            self.named.insert(short(name), schema);
        }
        let inner = schema
            .as_object()
            .into_iter()
            .flat_map(Map::values)
            .chain(schema.as_array().into_iter().flatten());
        inner.for_each(|it| self.collect_names(it));
    }

    fn value(&mut self, schema: &Value, bytes: &mut &[u8], depth: usize) -> Option<Value> {
        let deeper = Some(depth + 1).filter(|&it| it < MAX_DEPTH)?;
        let pick = |choices: &'_ Value, bytes: &mut &[u8]| {
            choices.get(usize::try_from(long(bytes)?).ok()?).cloned()
        };
        if schema.is_array() {
            return self.value(&pick(schema, bytes)?, bytes, deeper);
        }
        Some(match schema.as_str().or(schema["type"].as_str())? {
            "null" => Value::Null,
            "boolean" => (*bytes.split_off_first()? != 0).into(),
            "int" | "long" => long(bytes)?.into(),
            "float" => f32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?).into(),
            "double" => f64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?).into(),
            "string" | "bytes" => text(bytes)?.into(),
            "enum" => pick(&schema["symbols"], bytes)?,
            "record" => {
                let field = |it: &Value| {
                    Some((
                        it["name"].as_str()?.to_owned(),
                        self.value(&it["type"], bytes, deeper)?,
                    ))
                };
                schema["fields"]
                    .as_array()?
                    .iter()
                    .map(field)
                    .collect::<Option<Map<_, _>>>()?
                    .into()
            }
            "array" => self
                .items(bytes, |own, bytes| {
                    own.value(&schema["items"], bytes, deeper)
                })?
                .into(),
            "map" => self
                .items(bytes, |own, bytes| {
                    Some((text(bytes)?, own.value(&schema["values"], bytes, deeper)?))
                })?
                .into_iter()
                .collect(),
            name => self.value(self.named.get(short(name))?, bytes, deeper)?,
        })
    }

    fn items<T>(
        &mut self,
        bytes: &mut &[u8],
        item: impl Fn(&mut Self, &mut &[u8]) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut all = Vec::new();
        loop {
            let count = long(bytes)?;
            if count == 0 {
                return Some(all);
            }
            // A negative count is followed by the block's size.
            if count < 0 {
                long(bytes)?;
            }
            self.items_left = Some(self.items_left - count.checked_abs()?).filter(|&it| it >= 0)?;
            for _ in 0..count.abs() {
                all.push(item(self, bytes)?);
            }
        }
    }
}
