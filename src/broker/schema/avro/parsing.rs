//! From a schema's JSON to its nodes and its fingerprint, in memory that grows no faster than its text.

use std::{
    collections::{HashMap, HashSet},
    io,
};

use ring::digest::{Context, SHA256};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Avro, Field, Id, Node, reading::Logical, short};

const PRIMITIVES: [&str; 8] = [
    "null", "boolean", "int", "long", "float", "double", "bytes", "string",
];
/// Every use of a name repeats its namespace, so names can multiply a schema's size.
const MAX_NAME_BYTES: usize = 512;
const MAX_EXPANDED_BYTES: usize = 8 << 20;

/// Hashes what tells two schemas apart, as a series of JSON values.
struct Canonical(Context);

impl io::Write for Canonical {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Canonical {
    fn add(&mut self, value: &(impl Serialize + ?Sized)) {
        serde_json::to_writer(self, value).expect("hashing cannot fail");
    }

    /// Marks structure by a character that starts no JSON value.
    fn mark(&mut self, mark: u8) {
        self.0.update(&[mark]);
    }
}

struct Parser {
    nodes: Vec<Node>,
    named: HashMap<String, Id>,
    /// Each name that is used, with its number.
    used: HashMap<String, usize>,
    logical: rustc_hash::FxHashMap<Id, Logical>,
    expanded_bytes: usize,
    canonical: Canonical,
}

impl Avro {
    /// The keys of `json` are sorted, as `read_json` leaves them.
    pub fn parse(json: &Value) -> Result<Self, String> {
        let mut parser = Parser {
            nodes: Vec::new(),
            named: HashMap::new(),
            used: HashMap::new(),
            logical: Default::default(),
            expanded_bytes: 0,
            canonical: Canonical(Context::new(&SHA256)),
        };
        let root = parser.add(json, "")?;
        let mut used = Vec::from_iter(parser.used);
        used.sort_unstable_by_key(|(_, number)| *number);
        // A bare name may also mean a type that has no namespace.
        let define = |(name, _): &(String, _)| {
            let found = (parser.named.get(name)).or_else(|| parser.named.get(short(name)));
            (found.copied()).ok_or_else(|| format!("the type {name:.200} is not defined"))
        };
        let schema = Self {
            definitions: used.iter().map(define).collect::<Result<_, _>>()?,
            nodes: parser.nodes,
            root,
            logical: parser.logical,
            digest: parser.canonical.0.finish(),
        };
        schema.check_unions()?;
        Ok(schema)
    }

    fn check_unions(&self) -> Result<(), String> {
        for node in &self.nodes {
            if let Node::Union(branches) = node {
                let mut seen = HashSet::new();
                let mut labels = branches.iter().map(|&it| self.label(it));
                if let Some(label) = labels.find(|&it| !seen.insert(it)) {
                    return Err(format!("a union holds {label:.200} twice"));
                }
            }
        }
        Ok(())
    }
}

impl Parser {
    fn is_nullable(&self, id: Id) -> bool {
        let is_null = |id: &Id| matches!(self.nodes[*id], Node::Primitive("null"));
        match &self.nodes[id] {
            Node::Union(branches) => branches.iter().any(is_null),
            _ => is_null(&id),
        }
    }

    fn push(&mut self, node: Node) -> Id {
        if let Node::Record(name, _) | Node::Enum(name, _) | Node::Fixed(name, _) = &node {
            self.named.entry(name.clone()).or_insert(self.nodes.len());
        }
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// Also hashes it.
    fn full_name(&mut self, name: &str, namespace: &str) -> Result<String, String> {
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
        self.expanded_bytes += full.len();
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            return Err(format!(
                "with their namespaces, its names take over {MAX_EXPANDED_BYTES} bytes"
            ));
        }
        self.canonical.add(&full);
        Ok(full)
    }

    /// Recurses no deeper than the JSON nests.
    fn add(&mut self, json: &Value, namespace: &str) -> Result<Id, String> {
        let node = match json {
            Value::String(name) => match PRIMITIVES.iter().find(|it| *it == name) {
                Some(primitive) => {
                    self.canonical.add(name);
                    Node::Primitive(primitive)
                }
                None => {
                    let (name, next) = (self.full_name(name, namespace)?, self.used.len());
                    Node::Reference(*self.used.entry(name).or_insert(next))
                }
            },
            Value::Array(branches) => {
                self.canonical.mark(b'<');
                let added = branches.iter().map(|branch| self.add(branch, namespace));
                let ids: Vec<_> = added.collect::<Result<_, _>>()?;
                if ids
                    .iter()
                    .any(|&id| matches!(self.nodes[id], Node::Union(_)))
                {
                    return Err("a union holds another union".into());
                }
                self.canonical.mark(b'>');
                Node::Union(ids)
            }
            Value::Object(object) => {
                let id = self.add_object(object, namespace)?;
                self.logical.extend(Logical::of(object).map(|it| (id, it)));
                return Ok(id);
            }
            _ => return Err(format!("{json} is not a type")),
        };
        Ok(self.push(node))
    }

    fn add_object(&mut self, object: &Map<String, Value>, namespace: &str) -> Result<Id, String> {
        let structure = ["type", "name", "namespace", "fields", "items", "values"];
        let attributes = Vec::from_iter(attributes(object, &structure));
        let kind = required(object, "type", Some)?;
        let complex = ["record", "error", "enum", "fixed", "array", "map"];
        let Some(kind) = kind.as_str().filter(|it| complex.contains(it)) else {
            if !attributes.is_empty() {
                self.canonical.mark(b'+');
                self.canonical.add(&attributes);
            }
            return self.add(kind, namespace);
        };
        self.canonical.mark(b'(');
        self.canonical.add(&(kind, attributes));
        let node = match kind {
            "array" => Node::Array(self.add(required(object, "items", Some)?, namespace)?),
            "map" => Node::Map(self.add(required(object, "values", Some)?, namespace)?),
            _ => {
                let own = object.get("namespace").and_then(Value::as_str);
                let name = required(object, "name", Value::as_str)?;
                let name = self.full_name(name, own.unwrap_or(namespace))?;
                match kind {
                    "enum" => {
                        let symbols = required(object, "symbols", Value::as_array)?.iter();
                        let text = |it: &Value| it.as_str().unwrap_or_default().into();
                        Node::Enum(name, symbols.map(text).collect())
                    }
                    "fixed" => Node::Fixed(name, required(object, "size", Value::as_u64)?),
                    _ => {
                        let fields = required(object, "fields", Value::as_array)?;
                        let fields = self.add_fields(fields, &name)?;
                        Node::Record(name, fields)
                    }
                }
            }
        };
        self.canonical.mark(b')');
        Ok(self.push(node))
    }

    fn add_fields(&mut self, fields: &[Value], record: &str) -> Result<Vec<Field>, String> {
        let namespace = record.rsplit_once('.').map_or("", |(space, _)| space);
        let mut names = HashSet::new();
        let add = |field| {
            let object = Value::as_object(field).ok_or("a field is not an object")?;
            let name = required(object, "name", Value::as_str)?;
            if !names.insert(name) {
                return Err(format!("{record} has two fields named {name:.200}"));
            }
            let counts =
                |(key, value): &(&String, &Value)| *key != "order" || *value != "ascending";
            (self.canonical).add(&Vec::from_iter(
                attributes(object, &["type"]).filter(counts),
            ));
            let node = self.add(required(object, "type", Some)?, namespace)?;
            let aliases = field["aliases"].as_array().into_iter().flatten();
            Ok(Field {
                name: name.to_owned(),
                aliases: aliases.filter_map(Value::as_str).map(Into::into).collect(),
                node,
                has_default: (object.get("default"))
                    .is_some_and(|default| !default.is_null() || self.is_nullable(node)),
            })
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
fn attributes<'a>(
    object: &'a Map<String, Value>,
    structure: &'a [&str],
) -> impl Iterator<Item = (&'a String, &'a Value)> {
    let counts = |key: &str| !structure.contains(&key) && key != "doc" && key != "aliases";
    object.iter().filter(move |(key, _)| counts(key))
}
