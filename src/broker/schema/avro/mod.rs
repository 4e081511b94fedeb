//! Avro schemas, which also describe the JSON and PROTOBUF types.
//!
//! Pulsar accepts whatever Java's parser does with its checks of defaults off, and clients rely on
//! it: names hold `$`, and defaults contradict their types. Strict parsers refuse those, so this
//! one asks only for what comparing two schemas needs.

mod parsing;
mod reading;
mod resolution;
mod writing;

use ring::digest::Digest;
use serde_json::Value;

pub use reading::Reader;
pub use writing::Writer;

/// Once read, each takes up to 700 bytes, however few it was written in.
const MAX_CONTAINERS: usize = 100_000;

/// An index into a schema's nodes.
type Id = usize;

enum Node {
    Primitive(&'static str),
    Array(Id),
    Map(Id),
    Union(Vec<Id>),
    Record(String, Vec<Field>),
    Enum(String, Vec<Box<str>>),
    Fixed(String, u64),
    /// A use of a named type, by its index in `definitions`.
    Reference(usize),
}

struct Field {
    name: String,
    aliases: Vec<String>,
    node: Id,
    has_default: bool,
}

pub struct Avro {
    nodes: Vec<Node>,
    definitions: Vec<Id>,
    root: Id,
    logical: rustc_hash::FxHashMap<Id, reading::Logical>,
    /// Equal for schemas that differ only in layout, spelling of names, docs and aliases.
    pub digest: Digest,
}

/// Reads JSON that nests less than 128 deep. Avro files may hold comments.
pub fn read_json(text: &[u8]) -> Result<Value, String> {
    if text.iter().filter(|it| b"[{".contains(it)).count() > MAX_CONTAINERS {
        return Err(format!(
            "its JSON has over {MAX_CONTAINERS} objects and arrays"
        ));
    }
    let mut json: Value = serde_json::from_slice(text)
        .or_else(|_| serde_json::from_slice(&without_comments(text)))
        .map_err(|error| format!("its JSON cannot be read: {error}"))?;
    json.sort_all_objects();
    Ok(json)
}

fn without_comments(mut text: &[u8]) -> Vec<u8> {
    let (mut kept, mut in_string) = (Vec::new(), false);
    while !text.is_empty() {
        let through = |end: &[u8]| {
            let found = text[2..].windows(end.len()).position(|it| it == end);
            found.map_or(text.len(), |at| 2 + at + end.len())
        };
        let (length, keep) = match text {
            [b'\\', _, ..] if in_string => (2, true),
            [b'/', b'/', ..] if !in_string => (through(b"\n"), false),
            [b'/', b'*', ..] if !in_string => (through(b"*/"), false),
            _ => (1, true),
        };
        in_string ^= text[0] == b'"';
        kept.extend_from_slice(if keep { &text[..length] } else { b" " });
        text = &text[length..];
    }
    kept
}

impl Avro {
    /// The node that `id` stands for, which is never a reference.
    fn follow(&self, id: Id) -> Id {
        match self.nodes[id] {
            Node::Reference(index) => self.definitions[index],
            _ => id,
        }
    }

    /// What a type is called as a branch of a union.
    fn label(&self, id: Id) -> &str {
        match &self.nodes[self.follow(id)] {
            Node::Primitive(name) => name,
            Node::Array(_) => "array",
            Node::Map(_) => "map",
            Node::Union(_) | Node::Reference(_) => "union",
            Node::Record(name, _) | Node::Enum(name, _) | Node::Fixed(name, _) => name,
        }
    }
}

fn short(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, short)| short)
}
