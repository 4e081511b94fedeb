//! What a declaration says about its policy, and how a value is checked and stored by it.

use serde_json::{Map, Value};

use super::TopicPolicy;
use crate::config::Config;

/// The policies set on one namespace or topic, under the keys of Pulsar's `Policies`. It may hold
/// other keys too, which are left alone.
pub type Record = Map<String, Value>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PolicyError {
    /// The JSON has the wrong shape.
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    Invalid(String),
    /// As `Invalid`, in words that the Go admin client compares, so nothing is added to them.
    #[error("{0}")]
    Worded(String),
    #[error("{0}")]
    TooManyPartitions(String),
    #[error("{0} are not supported")]
    Unsupported(&'static str),
}

/// How a value is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Post,
    Put,
    /// By POST, in the query option that has the route's name.
    Query,
    /// By POST, as one more segment of the path. It is read back as bare text.
    Segment,
    /// A POST means `true`.
    Switch,
}

/// The end of a policy's path, and how it is set there.
#[derive(Clone, Copy)]
pub struct Route(pub &'static str, pub Verb);

/// Where the value lies under its key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Whole,
    /// An entry of a map. The policies in it share their routes, where an option picks one.
    Entry(&'static str),
    /// A field of another policy's value.
    Field(&'static str),
    /// A namespace has one for each cluster, and a topic has just the one.
    ByCluster,
    BySubscription,
}

/// What a namespace shows for a policy that it has not set.
#[derive(Clone, Copy)]
pub enum Unset {
    Nothing,
    /// JSON that stands for "unset", since Pulsar's field cannot be empty.
    Blank(&'static str),
    /// JSON that its route gives, though it counts as a value when it is set.
    Shown(&'static str),
    /// The broker's setting, since Java's admin client cannot take an empty answer.
    Applied,
    /// It is never unset.
    Never,
}

/// What a value names, which must exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refers {
    Nothing,
    Clusters,
    ResourceGroup,
}

pub struct Policy {
    pub key: &'static str,
    pub shape: Shape,
    pub namespace: Option<Route>,
    pub topic: Option<Route>,
    /// A further route at which a namespace unsets it.
    pub removal: Option<&'static str>,
    pub unset: Unset,
    /// JSON that a topic gives while it is unset, where clients cannot take an empty answer.
    pub topic_unset: Option<&'static str>,
    /// Only a super user may change it on a namespace. All else is for the tenant's admins.
    pub reserved: bool,
    pub refers: Refers,
    /// The key under which older releases of Pulsar keep it on a namespace.
    pub former: Option<&'static str>,
    /// A policy that counts where this one is unset.
    pub(super) fallback: Option<&'static Policy>,
    /// Each level adds the fields that the nearer ones lack.
    pub(super) merged: bool,
    /// The refusal of a value out of range, where a client compares it.
    pub(super) worded: Option<&'static str>,
    pub(super) normalize: fn(&Value) -> Result<Value, PolicyError>,
    /// Limits that settings put on a request. A stored value outlasts a change to them.
    pub(super) admit: fn(&Value, &Config) -> Result<(), PolicyError>,
    pub(super) setting: fn(&Config) -> Value,
    /// False if the value leaves the matter to the next level.
    pub(super) enforce: fn(&Value, &mut TopicPolicy) -> Result<bool, PolicyError>,
}

pub(super) fn literal(json: &str) -> Value {
    serde_json::from_str(json).expect("declarations hold JSON")
}

impl Policy {
    /// Checks what a client sent, and gives what is to be stored. `None` unsets the policy.
    pub fn accept(&self, sent: &Value, config: &Config) -> Result<Option<Value>, PolicyError> {
        let value = self.read(sent)?;
        if let Some(value) = &value {
            (self.admit)(value, config).map_err(|error| self.named(error))?;
        }
        Ok(value)
    }

    pub(super) fn read(&self, found: &Value) -> Result<Option<Value>, PolicyError> {
        if found.is_null() {
            return Ok(None);
        }
        let value = (self.normalize)(found).map_err(|error| self.named(error))?;
        Ok(Some(value).filter(|value| !value.is_null()))
    }

    fn named(&self, error: PolicyError) -> PolicyError {
        let name = (self.namespace.or(self.topic)).map_or(self.key, |route| route.0);
        match (error, self.worded) {
            (PolicyError::Invalid(_), Some(words)) => PolicyError::Worded(words.to_owned()),
            (PolicyError::Invalid(why), None) => PolicyError::Invalid(format!("{name}: {why}")),
            (PolicyError::Malformed(why), _) => PolicyError::Malformed(format!("{name}: {why}")),
            (error, _) => error,
        }
    }

    /// The name that picks it among the policies that share its routes.
    pub fn entry(&self) -> Option<&'static str> {
        match self.shape {
            Shape::Entry(entry) => Some(entry),
            _ => None,
        }
    }

    /// The value that stands for "unset" in a namespace's record, if there is one.
    pub fn blank(&self) -> Option<Value> {
        match self.unset {
            Unset::Blank(json) => Some(literal(json)),
            _ => None,
        }
    }
}

/// A place in a record: a key, or an entry of the map at that key.
#[derive(Clone, Copy)]
pub(super) struct Spot<'a>(pub &'static str, pub Option<&'a str>);

impl Spot<'_> {
    pub fn find(self, record: &Record) -> Result<&Value, PolicyError> {
        let found = match (record.get(self.0), self.1) {
            (None | Some(Value::Null), _) => None,
            (found, None) => found,
            (Some(Value::Object(map)), Some(entry)) => map.get(entry),
            (Some(_), Some(_)) => {
                return Err(PolicyError::Malformed(format!("{} is no map", self.0)));
            }
        };
        Ok(found.unwrap_or(&Value::Null))
    }

    pub fn put(self, record: &mut Record, mut value: Option<Value>) {
        let before = record.remove(self.0);
        if let Some(entry) = self.1 {
            let mut map = match before {
                Some(Value::Object(map)) => map,
                _ => Map::new(),
            };
            map.remove(entry);
            map.extend(value.map(|value| (entry.to_owned(), value)));
            value = (!map.is_empty()).then_some(Value::Object(map));
        }
        record.extend(value.map(|value| (self.0.to_owned(), value)));
    }
}
