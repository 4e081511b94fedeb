//! What all policies have in common: how a value is checked, stored and resolved.

use serde_json::{Map, Value};

use super::{
    POLICIES, TopicPolicy,
    declared::{BACKLOG_AGE, BACKLOG_SIZE, RETENTION},
    values::{BacklogQuota, Retention, parse},
};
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
    #[error("{0} are not supported")]
    Unsupported(&'static str),
}

/// How a value is sent.
#[derive(Clone, Copy)]
pub enum Verb {
    Post,
    Put,
    /// By POST, in the query option that has the route's name.
    Query,
}

/// The last segment of a policy's path, and how it is set there.
#[derive(Clone, Copy)]
pub struct Route(pub &'static str, pub Verb);

/// What a namespace shows for a policy that it has not set.
#[derive(Clone, Copy)]
pub enum Unset {
    Nothing,
    /// JSON that stands for "unset", since Pulsar's field cannot be empty.
    Blank(&'static str),
    /// The broker's setting, since Java's admin client cannot take an empty answer.
    Applied,
}

pub struct Policy {
    pub key: &'static str,
    /// Its entry in the map at `key`, for policies that share a key and a route.
    pub entry: Option<&'static str>,
    pub namespace: Route,
    pub topic: Option<Route>,
    pub unset: Unset,
    /// A policy that this one has replaced, and that counts where this one is unset.
    pub(super) older: Option<&'static Policy>,
    pub(super) normalize: fn(&Value) -> Result<Value, PolicyError>,
    pub(super) setting: fn(&Config) -> Value,
    pub(super) enforce: fn(&Value, &mut TopicPolicy) -> Result<(), PolicyError>,
}

impl Policy {
    /// Checks what a client sent, and gives what is to be stored. `None` unsets the policy.
    pub fn accept(&self, sent: &Value) -> Result<Option<Value>, PolicyError> {
        if sent.is_null() {
            return Ok(None);
        }
        let named = |why| format!("{}: {why}", self.namespace.0);
        match (self.normalize)(sent) {
            Ok(value) => Ok(Some(value).filter(|value| !value.is_null())),
            Err(PolicyError::Malformed(why)) => Err(PolicyError::Malformed(named(why))),
            Err(PolicyError::Invalid(why)) => Err(PolicyError::Invalid(named(why))),
            Err(error) => Err(error),
        }
    }

    /// The value that stands for "unset" in a namespace's record, if there is one.
    pub fn blank(&self) -> Option<Value> {
        match self.unset {
            Unset::Blank(json) => Some(serde_json::from_str(json).expect("blanks are JSON")),
            Unset::Nothing | Unset::Applied => None,
        }
    }

    pub fn get(&self, record: &Record) -> Result<Option<Value>, PolicyError> {
        let found = match (record.get(self.key), self.entry) {
            (None | Some(Value::Null), _) => None,
            (found, None) => found,
            (Some(Value::Object(map)), Some(entry)) => map.get(entry),
            (Some(_), Some(_)) => {
                return Err(PolicyError::Malformed(format!("{} is no map", self.key)));
            }
        };
        found.map_or(Ok(None), |found| self.accept(found))
    }

    /// `value` comes from `accept`.
    pub fn set(&self, record: &mut Record, mut value: Option<Value>) {
        if let Some(entry) = self.entry {
            let mut map = match record.remove(self.key) {
                Some(Value::Object(map)) => map,
                _ => Map::new(),
            };
            map.remove(entry);
            map.extend(value.map(|value| (entry.to_owned(), value)));
            value = (!map.is_empty()).then_some(Value::Object(map));
        }
        record.remove(self.key);
        record.extend(value.map(|value| (self.key.to_owned(), value)));
    }

    /// As `get`, from a namespace's record.
    pub fn get_shared(&self, record: &Record) -> Result<Option<Value>, PolicyError> {
        let value = self.get(record)?;
        Ok(value.filter(|value| Some(value) != self.blank().as_ref()))
    }
}

/// What is set on a namespace, and on one of its topics.
#[derive(Default)]
pub struct Layers {
    pub namespace: Record,
    pub topic: Record,
}

impl Layers {
    fn chosen(&self, policy: &Policy) -> Result<Option<Value>, PolicyError> {
        if let Some(value) = policy.get(&self.topic)? {
            return Ok(Some(value));
        }
        match (policy.get_shared(&self.namespace)?, policy.older) {
            (None, Some(older)) => policy.accept(&self.chosen(older)?.unwrap_or_default()),
            (value, _) => Ok(value),
        }
    }

    /// The value in force, as the admin API spells it.
    pub fn applied(&self, policy: &Policy, config: &Config) -> Result<Value, PolicyError> {
        let chosen = self.chosen(policy)?;
        Ok(chosen.unwrap_or_else(|| (policy.setting)(config)))
    }

    pub fn resolve(&self, config: &Config) -> Result<TopicPolicy, PolicyError> {
        let mut resolved = TopicPolicy::blank();
        for policy in POLICIES {
            (policy.enforce)(&self.applied(policy, config)?, &mut resolved)?;
        }
        Ok(resolved)
    }

    /// Pulsar's rule that a backlog quota stays below the retention. Broker settings take no part,
    /// and it only refuses a change that sets one of the two.
    pub fn check_after_setting(&self, changed: &Policy) -> Result<(), PolicyError> {
        if ![RETENTION.key, BACKLOG_SIZE.key].contains(&changed.key) {
            return Ok(());
        }
        let Some(retention) = self.chosen(&RETENTION)? else {
            return Ok(());
        };
        let retention: Retention = parse(&retention)?;
        for policy in [&BACKLOG_SIZE, &BACKLOG_AGE] {
            let concerned = changed.entry.is_none() || changed.entry == policy.entry;
            if concerned && let Some(quota) = self.chosen(policy)? {
                parse::<BacklogQuota>(&quota)?.check_below(&retention)?;
            }
        }
        Ok(())
    }
}
