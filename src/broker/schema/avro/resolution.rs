//! Whether data written with one Avro schema can be read with another.
//!
//! The rules are those of Java's resolver, which Pulsar asks. It is laxer than the specification:
//! records need not share a name, nor enums their symbols. Nothing here recurses.

use std::collections::{HashMap, HashSet};

use super::{Avro, Field, Id, Node, short};

/// Types, fields and union branches that one comparison may look at.
const MAX_STEPS: usize = 4_000_000;

/// The record and field that have a type, unless it is the root.
type Place<'a> = Option<(&'a str, &'a str)>;

struct Resolution<'a> {
    reader: &'a Avro,
    writer: &'a Avro,
    /// A reader's node, a writer's node, and where they meet.
    waiting: Vec<(Id, Id, Place<'a>)>,
    steps: usize,
}

impl Avro {
    /// The error says where reading would fail.
    pub fn reads(&self, writer: &Self) -> Result<(), String> {
        let mut resolution = Resolution {
            reader: self,
            writer,
            waiting: vec![(self.root, writer.root, None)],
            steps: 0,
        };
        let mut seen = HashSet::new();
        while let Some((read, written, place)) = resolution.waiting.pop() {
            let (read, written) = (self.follow(read), writer.follow(written));
            if seen.insert((read, written)) {
                resolution.compare(read, written, place)?;
            }
        }
        Ok(())
    }
}

impl<'a> Resolution<'a> {
    fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.steps += steps;
        if self.steps > MAX_STEPS {
            return Err(format!("comparing them takes over {MAX_STEPS} steps"));
        }
        Ok(())
    }

    fn compare(&mut self, read: Id, written: Id, place: Place<'a>) -> Result<(), String> {
        let (reader, writer) = (&self.reader.nodes[read], &self.writer.nodes[written]);
        let mismatch = || {
            let place = place.map(|(record, field)| format!(" in field {field:.200} of {record}"));
            let (from, to) = (describe(writer), describe(reader));
            format!("{from} cannot be read as {to}{}", place.unwrap_or_default())
        };
        self.spend(1)?;
        match (reader, writer) {
            (_, Node::Union(branches)) => {
                self.spend(branches.len())?;
                let each = branches.iter().map(|&branch| (read, branch, place));
                self.waiting.extend(each);
            }
            (Node::Union(branches), _) => {
                let branch = self.choose(branches, writer)?.ok_or_else(mismatch)?;
                self.waiting.push((branch, written, place));
            }
            (Node::Array(read), Node::Array(written)) | (Node::Map(read), Node::Map(written)) => {
                self.waiting.push((*read, *written, place));
            }
            (Node::Record(record, wanted), Node::Record(_, given)) => {
                for (field, source) in self.pair(wanted, given)? {
                    let name = &*field.name;
                    match source {
                        Some(source) => {
                            let place = Some((&**record, name));
                            self.waiting.push((field.node, source.node, place));
                        }
                        None if field.has_default => {}
                        None => {
                            return Err(format!(
                                "field {name:.200} of {record} is not written and has no default"
                            ));
                        }
                    }
                }
            }
            _ if leaf_reads(reader, writer) => {}
            _ => return Err(mismatch()),
        }
        Ok(())
    }

    /// Each of the reader's fields, with the writer's field that fills it.
    fn pair(
        &mut self,
        wanted: &'a [Field],
        given: &'a [Field],
    ) -> Result<Vec<(&'a Field, Option<&'a Field>)>, String> {
        let names = wanted.iter().map(|field| 1 + field.aliases.len());
        self.spend(given.len() + names.sum::<usize>())?;
        let given: HashMap<_, _> = given.iter().map(|field| (&field.name, field)).collect();
        let source = |field: &'a Field| {
            let mut names = [&field.name].into_iter().chain(&field.aliases);
            (field, names.find_map(|name| given.get(name).copied()))
        };
        Ok(wanted.iter().map(source).collect())
    }

    /// The branch of a reader's union that fits best, and the first of equals.
    fn choose(&mut self, branches: &[Id], writer: &'a Node) -> Result<Option<Id>, String> {
        self.spend(branches.len())?;
        let schema = self.reader;
        let mut nodes = branches
            .iter()
            .map(|&id| (id, &schema.nodes[schema.follow(id)]));
        let exact = nodes.clone().find(|(_, node)| match (node, writer) {
            (Node::Primitive(read), Node::Primitive(written)) => read == written,
            (Node::Array(_), Node::Array(_)) | (Node::Map(_), Node::Map(_)) => true,
            (Node::Record(read, _), Node::Record(written, _))
            | (Node::Enum(read, _), Node::Enum(written, _))
            | (Node::Fixed(read, _), Node::Fixed(written, _)) => read == written,
            _ => false,
        });
        let (None, Node::Record(written, given)) = (exact, writer) else {
            let found = exact.or_else(|| nodes.find(|(_, node)| leaf_reads(node, writer)));
            return Ok(found.map(|(id, _)| id));
        };
        let mut best = None;
        for (id, node) in nodes {
            if let Node::Record(read, wanted) = node
                && (best.is_none() || short(read) == short(written))
                && (self.pair(wanted, given)?.iter())
                    .all(|(field, source)| field.has_default || source.is_some())
            {
                best = Some(id);
            }
        }
        Ok(best)
    }
}

fn leaf_reads(reader: &Node, writer: &Node) -> bool {
    match (reader, writer) {
        (Node::Primitive(read), Node::Primitive(written)) => {
            read == written
                || matches!(
                    (*written, *read),
                    ("int", "long" | "float" | "double")
                        | ("long", "float" | "double")
                        | ("float", "double")
                        | ("string", "bytes")
                        | ("bytes", "string")
                )
        }
        (Node::Enum(read, _), Node::Enum(written, _)) => short(read) == short(written),
        (Node::Fixed(read, size), Node::Fixed(written, written_size)) => {
            short(read) == short(written) && size == written_size
        }
        _ => false,
    }
}

fn describe(node: &Node) -> String {
    match node {
        Node::Primitive(name) => (*name).to_owned(),
        Node::Array(_) => "an array".to_owned(),
        Node::Map(_) => "a map".to_owned(),
        Node::Union(_) => "any branch of the union".to_owned(),
        Node::Fixed(name, size) => format!("{name} of {size} bytes"),
        Node::Record(name, _) | Node::Enum(name, _) => name.clone(),
        Node::Reference(_) => unreachable!("references are followed"),
    }
}
