//! The values of policies that say what may be created or used, and where it is kept.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    AutoTopic, PolicyError,
    values::{PolicyValue, maybe_whole, require, whole},
};
use crate::{
    config::{Config, policy_names::SubscriptionKind},
    ledger::Quorum,
};

const PARTITIONED: &str = "partitioned";
const PLAIN: &str = "non-partitioned";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AutoTopicCreation {
    #[serde(rename = "allowAutoTopicCreation")]
    allowed: bool,
    #[serde(rename = "topicType", skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    #[serde(
        rename = "defaultNumPartitions",
        skip_serializing_if = "Option::is_none"
    )]
    #[serde(deserialize_with = "maybe_whole")]
    partitions: Option<i32>,
}

impl AutoTopicCreation {
    pub fn new(allowed: bool, partitions: Option<i32>) -> Self {
        let kind = Some(partitions.map_or(PLAIN, |_| PARTITIONED).to_owned());
        Self {
            allowed,
            kind,
            partitions,
        }
    }

    pub fn outcome(&self) -> Option<AutoTopic> {
        let count = self.partitions.map(i32::unsigned_abs);
        (self.allowed).then(|| count.map_or(AutoTopic::Plain, AutoTopic::Partitioned))
    }

    pub fn check_count(&self, config: &Config) -> Result<(), PolicyError> {
        let most = config.policies.most_partitions();
        match self.outcome() {
            Some(AutoTopic::Partitioned(count)) if count > most => Err(
                PolicyError::TooManyPartitions(format!("a topic has at most {most} partitions")),
            ),
            _ => Ok(()),
        }
    }
}

impl PolicyValue for AutoTopicCreation {
    fn normalize(self) -> Result<Value, PolicyError> {
        let is = |kind| (self.kind.as_ref()).is_some_and(|it| it.eq_ignore_ascii_case(kind));
        let known = !self.allowed || is(PARTITIONED) || is(PLAIN);
        require(known, "topicType must be partitioned or non-partitioned")?;
        let fault = match (self.allowed, is(PARTITIONED), self.partitions) {
            (true, true, None) => "cannot be null when the type is partitioned",
            (true, true, Some(..=0)) => "cannot be less than 1 for partition type",
            (true, false, Some(_)) => "is not allowed to be set when the type is non-partition",
            _ => return Ok(json!(self)),
        };
        Err(PolicyError::Worded(format!(
            "Invalid configuration for autoTopicCreationOverride. the detail is \
             [defaultNumPartitions] {fault}."
        )))
    }
}

#[derive(Serialize, Deserialize)]
pub struct AutoSubscriptionCreation {
    #[serde(rename = "allowAutoSubscriptionCreation")]
    pub allowed: bool,
}

impl PolicyValue for AutoSubscriptionCreation {}

#[derive(Serialize, Deserialize)]
pub struct SubscriptionKinds(pub BTreeSet<SubscriptionKind>);

impl SubscriptionKinds {
    pub fn others(&self) -> Vec<&'static str> {
        use SubscriptionKind::{Exclusive, Failover, KeyShared, Shared};
        let all = [Exclusive, Shared, Failover, KeyShared].into_iter();
        (all.filter(|kind| !self.0.contains(kind))
            .map(SubscriptionKind::name))
        .collect()
    }
}

impl PolicyValue for SubscriptionKinds {
    fn normalize(self) -> Result<Value, PolicyError> {
        Ok(json!((!self.0.is_empty()).then_some(self)))
    }
}

#[derive(Serialize, Deserialize)]
pub enum SubscriptionAuthMode {
    None,
    Prefix,
}

impl PolicyValue for SubscriptionAuthMode {}

/// All zeros stand for the broker's own quorum.
#[derive(Default, Serialize, Deserialize)]
pub struct Persistence {
    #[serde(rename = "bookkeeperEnsemble", deserialize_with = "whole")]
    ensemble: i32,
    #[serde(rename = "bookkeeperWriteQuorum", deserialize_with = "whole")]
    write: i32,
    #[serde(rename = "bookkeeperAckQuorum", deserialize_with = "whole")]
    ack: i32,
    /// Only shown, since acknowledgements are gathered into writes whatever their rate.
    #[serde(rename = "managedLedgerMaxMarkDeleteRate", default)]
    mark_delete_rate: f64,
    #[serde(
        rename = "managedLedgerStorageClassName",
        skip_serializing_if = "Option::is_none"
    )]
    storage_class: Option<String>,
}

impl Persistence {
    pub fn of(quorum: Quorum) -> Self {
        Self {
            ensemble: quorum.ensemble as i32,
            write: quorum.write as i32,
            ack: quorum.ack as i32,
            ..Self::default()
        }
    }

    pub fn quorum(&self) -> Option<Quorum> {
        (self.ack > 0).then_some(Quorum {
            ensemble: self.ensemble as usize,
            write: self.write as usize,
            ack: self.ack as usize,
        })
    }

    pub fn check_sizes(&self, config: &Config) -> Result<(), PolicyError> {
        let most = &config.policies;
        for (size, most, setting) in [
            (self.ensemble, most.max_ensemble_size, "EnsembleSize"),
            (self.write, most.max_write_quorum, "WriteQuorum"),
            (self.ack, most.max_ack_quorum, "AckQuorum"),
        ] {
            if size.unsigned_abs() > most {
                let why = format!("{size} is above managedLedgerMax{setting}, which is {most}");
                return Err(PolicyError::Malformed(why));
            }
        }
        Ok(())
    }
}

impl PolicyValue for Persistence {
    fn normalize(self) -> Result<Value, PolicyError> {
        let sizes = [self.ack, self.write, self.ensemble];
        if sizes != [0; 3] && !(self.ack >= 1 && sizes.is_sorted()) {
            let rule = "it needs ensemble >= write quorum >= ack quorum >= 1, or all three 0";
            return Err(PolicyError::Malformed(rule.to_owned()));
        }
        match self.storage_class.as_deref() {
            None | Some("" | "bookkeeper") => Ok(json!(self)),
            Some(_) => Err(PolicyError::Unsupported(
                "storage classes other than bookkeeper",
            )),
        }
    }
}

/// An empty set unsets the policy.
#[derive(Serialize, Deserialize)]
pub struct Clusters(pub BTreeSet<String>);

impl PolicyValue for Clusters {
    fn normalize(self) -> Result<Value, PolicyError> {
        Ok(json!((!self.0.is_empty()).then_some(self)))
    }
}

impl PolicyValue for Option<String> {}

#[derive(Default, Serialize, Deserialize)]
pub struct EntryFilters {
    #[serde(rename = "entryFilterNames")]
    names: String,
}

impl PolicyValue for EntryFilters {
    fn normalize(self) -> Result<Value, PolicyError> {
        let unset = self.names.is_empty().then_some(Value::Null);
        unset.ok_or(PolicyError::Unsupported(
            "entry filters, which are Java plug-ins,",
        ))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct MetricLabels(Vec<String>);

impl PolicyValue for MetricLabels {
    fn normalize(self) -> Result<Value, PolicyError> {
        let unset = self.0.is_empty().then_some(Value::Null);
        unset.ok_or(PolicyError::Unsupported(
            "metric labels from topic properties",
        ))
    }
}
