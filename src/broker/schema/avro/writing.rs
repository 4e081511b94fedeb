//! From Avro's JSON encoding of a value to its binary one.

use prost::encoding::encode_varint;
use serde_json::Value;

use super::{Avro, Id, Node, short};

/// Union branches and enum symbols that one writer may look at.
const MAX_STEPS: usize = 32_000_000;

pub struct Writer {
    schema: Avro,
    steps: usize,
}

fn long(value: i64, out: &mut Vec<u8>) {
    encode_varint(((value << 1) ^ (value >> 63)).cast_unsigned(), out);
}

fn sized(bytes: &[u8], out: &mut Vec<u8>) {
    long(bytes.len() as i64, out);
    out.extend(bytes);
}

/// Each character of the text stands for one byte.
fn bytes_of(value: &Value) -> Option<Vec<u8>> {
    value
        .as_str()?
        .chars()
        .map(|it| it.try_into().ok())
        .collect()
}

fn float_of(value: &Value) -> Option<f64> {
    let special = || (value.as_str()?.parse().ok()).filter(|it: &f64| !it.is_finite());
    value.as_f64().or_else(special)
}

fn primitive(name: &str, value: &Value, out: &mut Vec<u8>) -> Option<()> {
    match name {
        "null" => value.as_null()?,
        "boolean" => out.push(value.as_bool()?.into()),
        "int" => long(i32::try_from(value.as_i64()?).ok()?.into(), out),
        "long" => long(value.as_i64()?, out),
        "float" => out.extend((float_of(value)? as f32).to_le_bytes()),
        "double" => out.extend(float_of(value)?.to_le_bytes()),
        "bytes" => sized(&bytes_of(value)?, out),
        _ => sized(value.as_str()?.as_bytes(), out),
    }
    Some(())
}

impl Writer {
    pub fn new(schema: Avro) -> Self {
        Self { schema, steps: 0 }
    }

    /// The error says where the value departs from the schema.
    pub fn write(&mut self, value: &Value) -> Result<Vec<u8>, String> {
        let (schema, mut out) = (&self.schema, Vec::new());
        schema.write(schema.root, value, &mut self.steps, &mut out)?;
        Ok(out)
    }
}

impl Avro {
    /// Recurses no deeper than the value nests, and once more for a union's `null`.
    fn write(
        &self,
        id: Id,
        value: &Value,
        steps: &mut usize,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let wrong = || format!("the value is no {:.200}", self.label(id));
        if *steps > MAX_STEPS {
            return Err(format!("encoding takes over {MAX_STEPS} steps"));
        }
        match &self.nodes[self.follow(id)] {
            Node::Primitive(name) => primitive(name, value, out).ok_or_else(wrong)?,
            Node::Fixed(_, size) => {
                let bytes = bytes_of(value).filter(|it| it.len() as u64 == *size);
                out.extend(bytes.ok_or_else(wrong)?);
            }
            Node::Enum(_, symbols) => {
                let index = symbols.iter().position(|it| value.as_str() == Some(it));
                let index = index.ok_or_else(wrong)?;
                *steps += index;
                long(index as i64, out);
            }
            Node::Array(item) => {
                let items = value.as_array().ok_or_else(wrong)?;
                long(items.len() as i64, out);
                for each in items {
                    self.write(*item, each, steps, out)?;
                }
                out.extend((!items.is_empty()).then_some(0));
            }
            Node::Map(item) => {
                let items = value.as_object().ok_or_else(wrong)?;
                long(items.len() as i64, out);
                for (key, each) in items {
                    sized(key.as_bytes(), out);
                    self.write(*item, each, steps, out)?;
                }
                out.extend((!items.is_empty()).then_some(0));
            }
            Node::Record(record, fields) => {
                let given = value.as_object().ok_or_else(wrong)?;
                for field in fields {
                    let name = &field.name;
                    let value =
                        (given.get(name)).ok_or_else(|| format!("field {name:.200} is missing"))?;
                    (self.write(field.node, value, steps, out))
                        .map_err(|why| format!("field {name:.200}: {why}"))?;
                }
                if given.len() > fields.len() {
                    return Err(format!("it has a field that {record} lacks"));
                }
            }
            Node::Union(branches) => {
                let only = value.as_object().filter(|it| it.len() == 1);
                let (label, inner) = match only.and_then(|it| it.iter().next()) {
                    Some((label, inner)) => (&**label, inner),
                    None if value.is_null() => ("null", value),
                    None => return Err(r#"a union's value is null or {"type": value}"#.into()),
                };
                let mut labels = branches.iter().map(|&it| self.label(it));
                let index = (labels.clone().position(|it| it == label))
                    .or_else(|| labels.position(|it| short(it) == label))
                    .ok_or_else(|| format!("the union has no branch {label:.200}"))?;
                *steps += branches.len();
                long(index as i64, out);
                self.write(branches[index], inner, steps, out)?;
            }
            Node::Reference(_) => unreachable!("references are followed"),
        }
        Ok(())
    }
}
