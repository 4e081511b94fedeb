//! Resource groups: publish and dispatch rates that all namespaces which name the group share.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Bucket, per_second, unless_damaged};
use crate::{
    broker::catalog::GROUPS,
    broker::{Broker, BrokerError, catalog::Catalog, tenancy::missing},
    metadata::Expect,
    names::check_entity_name,
    policy::Rate,
};

const KIND: &str = "resource group";
/// A rate counts as in use for so long afterwards.
const ACTIVE_FOR: Duration = Duration::from_secs(3);
const NO_LIMIT: i32 = -1;

/// Pulsar's `ResourceGroup`. Rates are per second, and 0 or less is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceGroup {
    publish_rate_in_msgs: Option<i32>,
    publish_rate_in_bytes: Option<i64>,
    dispatch_rate_in_msgs: Option<i32>,
    dispatch_rate_in_bytes: Option<i64>,
}

impl ResourceGroup {
    /// A rate that is left out stays as it was.
    fn over(self, old: Self) -> Self {
        fn pick<T: From<i32>>(new: Option<T>, old: Option<T>) -> Option<T> {
            new.or(old).or(Some(NO_LIMIT.into()))
        }
        Self {
            publish_rate_in_msgs: pick(self.publish_rate_in_msgs, old.publish_rate_in_msgs),
            publish_rate_in_bytes: pick(self.publish_rate_in_bytes, old.publish_rate_in_bytes),
            dispatch_rate_in_msgs: pick(self.dispatch_rate_in_msgs, old.dispatch_rate_in_msgs),
            dispatch_rate_in_bytes: pick(self.dispatch_rate_in_bytes, old.dispatch_rate_in_bytes),
        }
    }
}

fn rate(messages: Option<i32>, bytes: Option<i64>) -> Option<Rate> {
    per_second(messages.unwrap_or(0).into(), bytes.unwrap_or(0))
}

/// A group as its topics hold it.
#[derive(Default)]
pub struct Group {
    rates: Mutex<ResourceGroup>,
    /// Publishing, then dispatch.
    uses: Mutex<[Use; 2]>,
    pub publish: Bucket,
    pub dispatch: Bucket,
}

/// How one of a group's two rates is used.
#[derive(Default)]
struct Use {
    last: Option<Instant>,
    /// The other brokers that use it. Each has an equal part.
    others: u64,
}

impl Group {
    pub fn publish_rate(&self) -> Option<Rate> {
        let rates = *self.rates.lock();
        self.own_part(0, rates.publish_rate_in_msgs, rates.publish_rate_in_bytes)
    }

    pub fn dispatch_rate(&self) -> Option<Rate> {
        let rates = *self.rates.lock();
        self.own_part(1, rates.dispatch_rate_in_msgs, rates.dispatch_rate_in_bytes)
    }

    fn own_part(&self, way: usize, messages: Option<i32>, bytes: Option<i64>) -> Option<Rate> {
        let (whole, used) = (rate(messages, bytes)?, &mut self.uses.lock()[way]);
        used.last = Some(Instant::now());
        let part = |it: u64| it.div_ceil(used.others + 1);
        Some(Rate {
            messages: whole.messages.map(part),
            bytes: whole.bytes.map(part),
            ..whole
        })
    }
}

#[derive(Default)]
pub struct Groups(Mutex<HashMap<String, Arc<Group>>>);

fn path(name: &str) -> String {
    format!("{GROUPS}/{name}")
}

impl Groups {
    /// One that does not exist has no limits until it does.
    pub fn get(&self, name: &str) -> Arc<Group> {
        self.0.lock().entry(name.to_owned()).or_default().clone()
    }

    pub(super) fn active(&self) -> BTreeMap<String, [bool; 2]> {
        let is_recent = |it: &Use| it.last.is_some_and(|at| at.elapsed() < ACTIVE_FOR);
        let groups = self.0.lock();
        let each = groups
            .iter()
            .map(|(name, it)| (name.clone(), it.uses.lock().each_ref().map(is_recent)));
        each.filter(|it| it.1 != [false; 2]).collect()
    }

    /// `others` counts the other brokers that use one rate of a group.
    pub(super) fn divide(&self, others: impl Fn(&str, usize) -> usize) {
        for (name, group) in self.0.lock().iter() {
            for (way, used) in group.uses.lock().iter_mut().enumerate() {
                used.others = others(name, way) as u64;
            }
        }
    }

    pub(super) async fn load(&self, catalog: &Catalog) -> Result<(), BrokerError> {
        for name in catalog.children(GROUPS).await? {
            self.refresh(catalog, &name).await?;
        }
        Ok(())
    }

    pub(in crate::broker) async fn refresh(
        &self,
        catalog: &Catalog,
        name: &str,
    ) -> Result<(), BrokerError> {
        let stored = unless_damaged(catalog.read(&path(name)).await)?;
        *self.get(name).rates.lock() = stored.map(|(it, _)| it).unwrap_or_default();
        Ok(())
    }
}

impl Broker {
    pub(super) fn groups(&self) -> &Groups {
        &self.0.context.budgets.groups
    }

    pub async fn resource_groups(&self) -> Result<Vec<String>, BrokerError> {
        Ok(self.0.catalog.children(GROUPS).await?)
    }

    /// The group cannot be deleted while the caller holds the tenancy.
    pub async fn resource_group(&self, name: &str) -> Result<ResourceGroup, BrokerError> {
        check_entity_name(KIND, name)?;
        let stored = self.0.catalog.read(&path(name)).await?;
        Ok(stored.ok_or_else(|| missing(KIND, name))?.0)
    }

    /// Creates the group, or changes the rates that are given.
    pub async fn set_resource_group(
        &self,
        name: String,
        rates: ResourceGroup,
    ) -> Result<(), BrokerError> {
        check_entity_name(KIND, &name)?;
        self.detach(|broker| async move {
            let _turn = broker.tenancy_turn().await?;
            let (catalog, path) = (&broker.0.catalog, path(&name));
            let old = unless_damaged(catalog.read(&path).await)?;
            let rates = rates.over(old.map(|(it, _)| it).unwrap_or_default());
            let written = catalog.write(&path, &rates, Expect::Any).await;
            // A write that reports a failure may still have been made.
            broker.groups().refresh(catalog, &name).await?;
            Ok(written.map(drop)?)
        })
        .await
    }

    pub async fn delete_resource_group(&self, name: String) -> Result<(), BrokerError> {
        check_entity_name(KIND, &name)?;
        self.detach(|broker| async move {
            let _turn = broker.tenancy_turn().await?;
            if !broker.0.catalog.exists(&path(&name)).await? {
                return Err(missing(KIND, name));
            }
            broker.remove_unused_group(&name).await
        })
        .await
    }

    async fn remove_unused_group(&self, name: &str) -> Result<(), BrokerError> {
        for tenant in self.tenants().await? {
            for namespace in self.namespaces(&tenant).await? {
                let policies = match self.policies(&namespace).await {
                    Err(BrokerError::NotFound(_)) => continue,
                    policies => policies?,
                };
                if policies
                    .get("resource_group_name")
                    .is_some_and(|it| it == name)
                {
                    let reason = format!("{KIND} {name} is in use by namespace {namespace}");
                    return Err(BrokerError::InUse(reason));
                }
            }
        }
        self.0.catalog.remove(&path(name)).await?;
        self.groups().0.lock().remove(name);
        Ok(())
    }
}
