//! The live versions of one topic's schema, and the strategies that judge a newcomer by them.

use std::sync::{Arc, OnceLock};

use super::definition::{Definition, Fingerprint, type_name};
use crate::{
    broker::BrokerError,
    policy::Compatibility,
    protocol::proto::{KeyValue, Schema, schema::Type},
};

/// Of a definition and its properties.
pub const MAX_SCHEMA_BYTES: usize = 2 << 20;
pub(super) const MAX_VERSIONS: usize = 10_000;
const MAX_HISTORY_BYTES: usize = 32 << 20;

pub struct SchemaVersion {
    pub number: i64,
    pub created_ms: i64,
    pub schema: Schema,
    /// It came from an operator, not from a client.
    pub(super) is_uploaded: bool,
    /// `None` for a definition that does not parse, which only another broker can have stored.
    fingerprint: OnceLock<Option<Fingerprint>>,
}

impl SchemaVersion {
    pub(super) fn new(
        number: i64,
        created_ms: i64,
        schema: Schema,
        is_uploaded: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            number,
            created_ms,
            schema,
            is_uploaded,
            fingerprint: OnceLock::new(),
        })
    }

    fn is(&self, definition: &Definition) -> bool {
        let compute = || Some(Definition::parse(&self.schema).ok()?.fingerprint);
        *self.fingerprint.get_or_init(compute) == Some(definition.fingerprint)
    }
}

pub fn size(schema: &Schema) -> usize {
    let property = |it: &KeyValue| size_of::<KeyValue>() + it.key.len() + it.value.len();
    let properties: usize = schema.properties.iter().map(property).sum();
    schema.name.len() + schema.schema_data.len() + properties
}

pub(super) fn parse(schema: &Schema) -> Result<Definition, BrokerError> {
    let parsed = match size(schema) {
        ..=MAX_SCHEMA_BYTES => Definition::parse(schema),
        _ => Err(format!("it is over the limit of {MAX_SCHEMA_BYTES} bytes")),
    };
    parsed.map_err(|why| {
        let kind = type_name(schema.r#type());
        BrokerError::InvalidSchema(format!("the {kind} schema is not valid: {why}"))
    })
}

/// Oldest first.
#[derive(Clone, Default)]
pub(super) struct History(pub Vec<Arc<SchemaVersion>>);

impl History {
    pub fn bytes(&self) -> usize {
        let each = |it: &Arc<SchemaVersion>| size_of::<SchemaVersion>() + size(&it.schema);
        self.0.iter().map(each).sum()
    }

    /// Whether both hold the same versions, even if they were loaded separately.
    pub fn is_same(&self, other: &Self) -> bool {
        let same = |(ours, theirs): (&Arc<SchemaVersion>, &Arc<SchemaVersion>)| {
            Arc::ptr_eq(ours, theirs)
                || (ours.number, &ours.schema) == (theirs.number, &theirs.schema)
        };
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(same)
    }

    pub fn check_room(&self, schema: &Schema) -> Result<(), BrokerError> {
        if self.0.len() >= MAX_VERSIONS || self.bytes() + size(schema) > MAX_HISTORY_BYTES {
            return Err(BrokerError::NotAllowed(format!(
                "a topic's schema is limited to {MAX_VERSIONS} versions and {MAX_HISTORY_BYTES} \
                 bytes in all: delete the schema to start afresh"
            )));
        }
        Ok(())
    }

    /// The version that was registered with these very bytes. Parses nothing.
    pub fn find_verbatim(&self, schema: &Schema) -> Option<i64> {
        // The types of a pair's halves are among its properties.
        let same = |known: &Schema| {
            (known.r#type, &known.schema_data) == (schema.r#type, &schema.schema_data)
                && (known.r#type() != Type::KeyValue || known.properties == schema.properties)
        };
        let found = self.0.iter().find(|version| same(&version.schema));
        found.map(|version| version.number)
    }

    pub fn find(&self, definition: &Definition) -> Option<i64> {
        let found = self.0.iter().find(|version| version.is(definition));
        found.map(|version| version.number)
    }

    /// Whether `strategy` lets `new` follow these versions.
    pub fn check(&self, new: &Definition, strategy: Compatibility) -> Result<(), BrokerError> {
        use Compatibility as C;
        let (backward, forward, versions) = match strategy {
            C::AlwaysCompatible => return Ok(()),
            C::AlwaysIncompatible if self.0.is_empty() || self.find(new).is_some() => return Ok(()),
            C::AlwaysIncompatible => {
                let reason = "the topic's strategy ALWAYS_INCOMPATIBLE allows no other schema";
                return Err(BrokerError::IncompatibleSchema(reason.into()));
            }
            C::Backward => (true, false, 1),
            C::Forward => (false, true, 1),
            C::Full => (true, true, 1),
            C::BackwardTransitive => (true, false, usize::MAX),
            C::ForwardTransitive => (false, true, usize::MAX),
            C::FullTransitive => (true, true, usize::MAX),
        };
        for version in self.0.iter().rev().take(versions) {
            let refuse = |relation: &str, why: String| {
                let number = version.number;
                BrokerError::IncompatibleSchema(format!(
                    "the schema is incompatible: it {relation} the topic's version {number}: {why}"
                ))
            };
            let old = Definition::parse(&version.schema)
                .map_err(|why| refuse("cannot be compared with", why))?;
            if backward {
                new.reads(&old).map_err(|why| refuse("cannot read", why))?;
            }
            if forward {
                (old.reads(new)).map_err(|why| refuse("cannot be read by", why))?;
            }
        }
        Ok(())
    }
}
