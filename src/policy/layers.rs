//! The levels at which policies are set, and which of them counts.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};

use super::{
    POLICIES, Placement, Policy, PolicyError, Record, Shape, TopicPolicy, Unset,
    choices::Persistence,
    declared::{
        ALLOWED_CLUSTERS, BACKLOG_AGE, BACKLOG_SIZE, OFFLOAD, OFFLOAD_AGE, OFFLOAD_LAG,
        OFFLOAD_SIZE, ONE_SUBSCRIPTION_RATE, PERSISTENCE, REPLICATION, RETENTION,
    },
    offload::Offload,
    rates::DispatchRate,
    record::{Spot, literal},
    values::{BacklogQuota, Retention, parse},
};
use crate::{config::Config, ledger::Quorum, managed_ledger::Tiering, names::SubscriptionName};

/// The nearest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Topic,
    /// What a topic has set for every cluster.
    Global,
    Namespace,
}

/// What is set on a namespace, and on one of its topics.
#[derive(Default)]
pub struct Layers {
    pub namespace: Record,
    pub global: Record,
    pub topic: Record,
    /// Whose entry is meant, in a policy that has one for each.
    pub cluster: String,
    pub subscription: Option<SubscriptionName>,
}

impl Layers {
    pub fn of_namespace(namespace: Record, config: &Config) -> Self {
        Self {
            namespace,
            cluster: config.network.cluster_name.clone(),
            ..Self::default()
        }
    }

    /// Moves the declared policies out of a request for a new namespace.
    pub fn take_from(request: &mut Record, config: &Config) -> Result<Self, PolicyError> {
        let mut taken = Self::of_namespace(Record::new(), config);
        for policy in POLICIES.iter().filter(|it| it.namespace.is_some()) {
            for key in [policy.key].into_iter().chain(policy.former) {
                let entries = match (policy.shape, request.get(key)) {
                    (Shape::ByCluster, Some(Value::Object(map))) => {
                        map.keys().cloned().map(Some).collect()
                    }
                    _ => vec![taken.spot(Level::Namespace, policy, key).1.map(Into::into)],
                };
                for entry in entries {
                    let spot = Spot(key, entry.as_deref());
                    let value = policy.accept(spot.find(request)?, config)?;
                    spot.put(request, None);
                    if value.is_some() && value != policy.blank() {
                        spot.put(&mut taken.namespace, value);
                    }
                }
            }
            taken.check_after_setting(Level::Namespace, policy)?;
        }
        Ok(taken)
    }

    fn record(&self, level: Level) -> &Record {
        match level {
            Level::Topic => &self.topic,
            Level::Global => &self.global,
            Level::Namespace => &self.namespace,
        }
    }

    /// `key` is the policy's own or its former one.
    fn spot(&self, level: Level, policy: &Policy, key: &'static str) -> Spot<'_> {
        let entry = match policy.shape {
            Shape::Whole => None,
            Shape::Entry(entry) | Shape::Field(entry) => (key == policy.key).then_some(entry),
            Shape::ByCluster => (level == Level::Namespace).then_some(&*self.cluster),
            Shape::BySubscription => Some(self.subscription.as_ref().map_or("", |it| it.as_str())),
        };
        Spot(key, entry)
    }

    /// What one level has set.
    pub fn get(&self, level: Level, policy: &Policy) -> Result<Option<Value>, PolicyError> {
        let read = |key| policy.read(self.spot(level, policy, key).find(self.record(level))?);
        let value = read(policy.key)?;
        if level != Level::Namespace {
            return Ok(value);
        }
        let value = match (value, policy.former) {
            (None, Some(former)) => read(former)?,
            (value, _) => value,
        };
        Ok(value.filter(|value| Some(value) != policy.blank().as_ref()))
    }

    /// `value` comes from `Policy::accept`.
    pub fn set(&mut self, level: Level, policy: &Policy, value: Option<Value>) {
        let mut record = self.record(level).clone();
        if level == Level::Namespace {
            let parts = POLICIES.iter().filter(|it| it.key == policy.key);
            let replaced =
                parts.filter(|it| policy.shape == Shape::Whole || it.shape == policy.shape);
            for (part, former) in replaced.filter_map(|it| Some((it, it.former?))) {
                // Pulsar keeps a rate under both keys.
                let copy = value.clone().filter(|_| part.shape == Shape::ByCluster);
                self.spot(level, part, former).put(&mut record, copy);
            }
        }
        self.spot(level, policy, policy.key).put(&mut record, value);
        match level {
            Level::Topic => self.topic = record,
            Level::Global => self.global = record,
            Level::Namespace => self.namespace = record,
        }
    }

    /// The nearest value from `level` outwards that `takes` accepts.
    fn find(
        &self,
        level: Level,
        policy: &Policy,
        takes: &mut dyn FnMut(&Value) -> Result<bool, PolicyError>,
    ) -> Result<Option<Value>, PolicyError> {
        let levels = [Level::Topic, Level::Global, Level::Namespace];
        for level in levels.into_iter().filter(|it| *it >= level) {
            if let Some(value) = self.get(level, policy)?
                && takes(&value)?
            {
                return Ok(Some(value));
            }
        }
        let Some(fallback) = policy.fallback else {
            return Ok(None);
        };
        match policy.read(&self.nearest(level, fallback)?.unwrap_or_default())? {
            Some(value) if takes(&value)? => Ok(Some(value)),
            _ => Ok(None),
        }
    }

    fn nearest(&self, level: Level, policy: &Policy) -> Result<Option<Value>, PolicyError> {
        self.find(level, policy, &mut |_| Ok(true))
    }

    /// The value that holds at a level, as the admin API spells it. `quorum` is the broker's own.
    pub fn applied(
        &self,
        level: Level,
        policy: &Policy,
        config: &Config,
        quorum: Quorum,
    ) -> Result<Value, PolicyError> {
        let setting = match policy.key == PERSISTENCE.key {
            true => json!(Persistence::of(quorum)),
            false => (policy.setting)(config),
        };
        if !policy.merged {
            return Ok(self.nearest(level, policy)?.unwrap_or(setting));
        }
        let mut fields = Record::new();
        let mut add = |value: &Value| {
            for (name, value) in value.as_object().into_iter().flatten() {
                fields.entry(name).or_insert_with(|| value.clone());
            }
            Ok(false)
        };
        self.find(level, policy, &mut add)?;
        add(&setting)?;
        Ok(fields.into())
    }

    /// What a policy's route gives where `applied` is not asked for.
    pub fn shown(
        &self,
        level: Level,
        policy: &Policy,
        config: &Config,
    ) -> Result<Value, PolicyError> {
        let unset = || match (level, policy.unset) {
            (Level::Topic | Level::Global, _) => policy.topic_unset.map_or(Value::Null, literal),
            (_, Unset::Blank(json) | Unset::Shown(json)) => literal(json),
            (_, Unset::Applied | Unset::Never) => (policy.setting)(config),
            (_, Unset::Nothing) => Value::Null,
        };
        Ok(self.get(level, policy)?.unwrap_or_else(unset))
    }

    /// The namespace's record, with what Pulsar shows for unset policies. Tools fail without it.
    pub fn shown_whole(self, config: &Config) -> Record {
        let mut shown = self.namespace;
        for policy in POLICIES {
            let keys = [policy.key].into_iter().chain(policy.former);
            let unset = match (policy.shape, policy.unset) {
                (Shape::Entry(_) | Shape::ByCluster, _) => Some(json!({})),
                (_, Unset::Applied) => Some((policy.setting)(config)),
                _ => policy.blank(),
            };
            let is_field = matches!(policy.shape, Shape::Field(_));
            for key in keys.skip(is_field.into()) {
                if let Some(unset) = &unset {
                    shown.entry(key).or_insert_with(|| unset.clone());
                }
            }
        }
        shown
    }

    pub fn resolve(&self, config: &Config) -> Result<TopicPolicy, PolicyError> {
        let mut resolved = TopicPolicy::blank();
        for policy in POLICIES
            .iter()
            .filter(|it| it.shape != Shape::BySubscription)
        {
            let mut enforce = |value: &Value| (policy.enforce)(value, &mut resolved);
            if self.find(Level::Topic, policy, &mut enforce)?.is_none() {
                enforce(&(policy.setting)(config))?;
            }
        }
        for record in [&self.global, &self.topic] {
            let rates = Spot(ONE_SUBSCRIPTION_RATE.key, None).find(record)?;
            for (name, rate) in parse::<Option<Record>>(rates)?.unwrap_or_default() {
                let name = SubscriptionName::parse(&name);
                let name = name.map_err(|error| PolicyError::Malformed(error.to_string()))?;
                let rate = parse::<DispatchRate>(&rate)?.rate();
                resolved.rates.by_subscription.insert(name, rate);
            }
        }
        // Connections see to the broker's own limit.
        let largest = config.messaging.max_message_size;
        resolved.limits.message_bytes.take_if(|it| *it >= largest);
        resolved.placement = self.placement()?;
        resolved.tiering = Arc::new(self.tiering(config)?);
        Ok(resolved)
    }

    fn tiering(&self, config: &Config) -> Result<Tiering, PolicyError> {
        let mut levels = Vec::new();
        self.find(Level::Topic, &OFFLOAD, &mut |value| {
            levels.push(Offload(value.clone()));
            Ok(false)
        })?;
        levels.push(Offload::of_broker(config));
        let amount = |policy: &Policy| {
            let value = self.nearest(Level::Topic, policy)?;
            Ok(value.unwrap_or_else(|| (policy.setting)(config)).as_u64())
        };
        let amounts = [
            amount(&OFFLOAD_SIZE)?,
            amount(&OFFLOAD_AGE)?,
            amount(&OFFLOAD_LAG)?,
        ];
        Ok(Offload::resolve(&levels, amounts))
    }

    /// The clusters that are replicated between, from a level outwards.
    pub fn clusters(&self, level: Level) -> Result<BTreeSet<String>, PolicyError> {
        let named = self.nearest(level, &REPLICATION)?;
        named.map_or_else(|| Ok([self.cluster.clone()].into()), |it| parse(&it))
    }

    /// Empty if the namespace leaves that to its tenant.
    fn allowed_clusters(&self) -> Result<BTreeSet<String>, PolicyError> {
        let named = self.get(Level::Namespace, &ALLOWED_CLUSTERS)?;
        named.map_or_else(|| Ok(BTreeSet::new()), |it| parse(&it))
    }

    pub fn placement(&self) -> Result<Placement, PolicyError> {
        let mut clusters = self.clusters(Level::Topic)?;
        let is_named = clusters.remove(&self.cluster);
        Ok(Placement {
            remotes: clusters.into_iter().collect(),
            is_foreign: !is_named && !self.allowed_clusters()?.contains(&self.cluster),
            migration: None,
        })
    }

    fn check_clusters(&self, level: Level) -> Result<(), PolicyError> {
        let (named, allowed) = (self.clusters(level)?, self.allowed_clusters()?);
        let outsider = named
            .difference(&allowed)
            .next()
            .filter(|_| !allowed.is_empty());
        outsider.map_or(Ok(()), |name| {
            let (list, other) = (ALLOWED_CLUSTERS.key, REPLICATION.key);
            Err(PolicyError::Invalid(format!(
                "{list} must include {name}, which {other} names"
            )))
        })
    }

    /// Pulsar's rules that replication stays within the allowed clusters, and a backlog quota below the
    /// retention. Broker settings take no part, and each only refuses a change that sets one of its two.
    pub fn check_after_setting(&self, level: Level, changed: &Policy) -> Result<(), PolicyError> {
        if [REPLICATION.key, ALLOWED_CLUSTERS.key].contains(&changed.key) {
            return self.check_clusters(level);
        }
        if ![RETENTION.key, BACKLOG_SIZE.key].contains(&changed.key) {
            return Ok(());
        }
        let Some(retention) = self.nearest(level, &RETENTION)? else {
            return Ok(());
        };
        let retention: Retention = parse(&retention)?;
        for policy in [&BACKLOG_SIZE, &BACKLOG_AGE] {
            let concerned = changed.shape == Shape::Whole || changed.shape == policy.shape;
            if concerned && let Some(quota) = self.nearest(level, policy)? {
                parse::<BacklogQuota>(&quota)?.check_below(&retention)?;
            }
        }
        Ok(())
    }
}
