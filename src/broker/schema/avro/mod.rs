//! Avro schemas, which also describe the JSON and PROTOBUF types.
//!
//! Pulsar accepts whatever Java's parser does with its checks of defaults off, and clients rely on
//! it: names hold `$`, and defaults contradict their types. Strict parsers refuse those, so this
//! one asks only for what comparing two schemas needs.

mod resolution;

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

const PRIMITIVES: [&str; 8] = [
    "null", "boolean", "int", "long", "float", "double", "bytes", "string",
];

/// An index into a schema's nodes.
type Id = usize;

enum Node {
    Primitive(&'static str),
    Array(Id),
    Map(Id),
    Union(Vec<Id>),
    Record(String, Vec<Field>),
    Enum(String),
    Fixed(String, u64),
    /// A use of a named type, which may be defined later.
    Reference(String),
}

struct Field {
    name: String,
    aliases: Vec<String>,
    node: Id,
    has_default: bool,
}

pub struct Avro {
    nodes: Vec<Node>,
    named: HashMap<String, Id>,
    root: Id,
    /// Equal for schemas that differ only in layout, spelling of names, docs and aliases.
    pub canonical: String,
}

/// Reads JSON that nests less than 128 deep. Avro files may hold comments.
pub fn read_json(text: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(text)
        .or_else(|_| serde_json::from_slice(&without_comments(text)))
        .map_err(|error| format!("its JSON cannot be read: {error}"))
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
    pub fn parse(json: &Value) -> Result<Self, String> {
        let mut schema = Self {
            nodes: Vec::new(),
            named: HashMap::new(),
            root: 0,
            canonical: String::new(),
        };
        let (root, mut canonical) = schema.add(json, "")?;
        for node in &schema.nodes {
            if let Node::Reference(name) = node
                && schema.lookup(name).is_none()
            {
                return Err(format!("the type {name:.200} is not defined"));
            }
        }
        canonical.sort_all_objects();
        (schema.root, schema.canonical) = (root, canonical.to_string());
        Ok(schema)
    }

    /// A bare name may also mean a type that has no namespace.
    fn lookup(&self, name: &str) -> Option<Id> {
        let found = self.named.get(name);
        found.or_else(|| self.named.get(short(name))).copied()
    }

    /// The node that `id` stands for, which is never a reference.
    fn follow(&self, id: Id) -> Id {
        match &self.nodes[id] {
            Node::Reference(name) => self.lookup(name).expect("parsing checks references"),
            _ => id,
        }
    }

    fn is_nullable(&self, id: Id) -> bool {
        let is_null = |id: &Id| matches!(self.nodes[*id], Node::Primitive("null"));
        match &self.nodes[id] {
            Node::Union(branches) => branches.iter().any(is_null),
            _ => is_null(&id),
        }
    }

    fn push(&mut self, node: Node) -> Id {
        if let Node::Record(name, _) | Node::Enum(name) | Node::Fixed(name, _) = &node {
            self.named.entry(name.clone()).or_insert(self.nodes.len());
        }
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// Returns the node and its canonical form. Recurses no deeper than the JSON nests.
    fn add(&mut self, json: &Value, namespace: &str) -> Result<(Id, Value), String> {
        match json {
            Value::String(name) => Ok(match PRIMITIVES.iter().find(|it| *it == name) {
                Some(primitive) => (self.push(Node::Primitive(primitive)), json.clone()),
                None => {
                    let name = full_name(name, namespace)?;
                    (self.push(Node::Reference(name.clone())), name.into())
                }
            }),
            Value::Array(branches) => {
                if branches.iter().any(Value::is_array) {
                    return Err("a union holds another union".into());
                }
                let added = branches.iter().map(|branch| self.add(branch, namespace));
                let (ids, forms): (_, Vec<_>) = added.collect::<Result<_, _>>()?;
                Ok((self.push(Node::Union(ids)), forms.into()))
            }
            Value::Object(object) => self.add_object(object, namespace),
            _ => Err(format!("{json} is not a type")),
        }
    }

    fn add_object(
        &mut self,
        object: &Map<String, Value>,
        namespace: &str,
    ) -> Result<(Id, Value), String> {
        let structure = ["type", "name", "namespace", "fields", "items", "values"];
        let mut form = attributes(object, &structure);
        let kind = required(object, "type", Some)?;
        form.insert("type".into(), kind.as_str().into());
        let name = || {
            let namespace = object
                .get("namespace")
                .and_then(Value::as_str)
                .unwrap_or(namespace);
            full_name(required(object, "name", Value::as_str)?, namespace)
        };
        let node = match kind.as_str() {
            Some("record" | "error") => {
                let name = name()?;
                let fields = required(object, "fields", Value::as_array)?;
                let (fields, forms) = self.add_fields(fields, &name)?;
                form.insert("fields".into(), forms.into());
                Node::Record(name, fields)
            }
            Some("enum") => {
                required(object, "symbols", Value::as_array)?;
                Node::Enum(name()?)
            }
            Some("fixed") => Node::Fixed(name()?, required(object, "size", Value::as_u64)?),
            Some(kind @ ("array" | "map")) => {
                let (key, node): (_, fn(Id) -> Node) = match kind {
                    "array" => ("items", Node::Array),
                    _ => ("values", Node::Map),
                };
                let (id, inner) = self.add(required(object, key, Some)?, namespace)?;
                form.insert(key.into(), inner);
                node(id)
            }
            _ => {
                let (id, inner) = self.add(kind, namespace)?;
                if form.len() == 1 {
                    return Ok((id, inner));
                }
                form.insert("type".into(), inner);
                return Ok((id, form.into()));
            }
        };
        if let Node::Record(name, _) | Node::Enum(name) | Node::Fixed(name, _) = &node {
            form.insert("name".into(), json!(name));
        }
        Ok((self.push(node), form.into()))
    }

    fn add_fields(
        &mut self,
        fields: &[Value],
        record: &str,
    ) -> Result<(Vec<Field>, Vec<Value>), String> {
        let namespace = record.rsplit_once('.').map_or("", |(space, _)| space);
        let mut names = HashSet::new();
        let add = |field| {
            let object = Value::as_object(field).ok_or("a field is not an object")?;
            let name = required(object, "name", Value::as_str)?;
            if !names.insert(name) {
                return Err(format!("{record} has two fields named {name:.200}"));
            }
            let (node, inner) = self.add(required(object, "type", Some)?, namespace)?;
            let mut form = attributes(object, &["type"]);
            form.retain(|key, value| key != "order" || value != "ascending");
            form.insert("type".into(), inner);
            let aliases = field["aliases"].as_array().into_iter().flatten();
            let field = Field {
                name: name.to_owned(),
                aliases: aliases.filter_map(Value::as_str).map(Into::into).collect(),
                node,
                has_default: (object.get("default"))
                    .is_some_and(|default| !default.is_null() || self.is_nullable(node)),
            };
            Ok((field, Value::from(form)))
        };
        fields.iter().map(add).collect()
    }
}

fn required<'a, T>(
    object: &'a Map<String, Value>,
    key: &str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<T, String> {
    let missing = || format!("a type or field lacks a valid \"{key}\"");
    object.get(key).and_then(read).ok_or_else(missing)
}

/// The attributes that tell two schemas apart, other than those in `structure`.
fn attributes(object: &Map<String, Value>, structure: &[&str]) -> Map<String, Value> {
    let counts = |key: &str| !structure.contains(&key) && key != "doc" && key != "aliases";
    let kept = object.iter().filter(|(key, _)| counts(key));
    kept.map(|(key, it)| (key.clone(), it.clone())).collect()
}

fn full_name(name: &str, namespace: &str) -> Result<String, String> {
    // Every use of a name repeats its namespace, so a long one would multiply the schema's size.
    const MAX_NAME_BYTES: usize = 512;
    let full = if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{namespace}.{name}")
    };
    if short(&full).is_empty() || full.len() > MAX_NAME_BYTES {
        return Err(format!(
            "the name \"{full:.200}\" is empty or over {MAX_NAME_BYTES} bytes"
        ));
    }
    Ok(full)
}

fn short(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, short)| short)
}
