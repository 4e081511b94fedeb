//! Locks that hold across the brokers of a cluster. Standalone needs none.
//!
//! Each is a node that ends with its holder's session. A holder may outlive that, so what is written
//! under one is still written conditionally wherever a lost update would lose data.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{
    Broker, BrokerError,
    locks::{Exclusive, Scope},
};
use crate::{
    metadata::{Change, MetadataError, SharedStore},
    names::{NamespaceName, TopicName, form_encode},
};

const LOCKS: &str = "/geminga/locks";
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// From the outside in. They are taken in this order.
pub enum LockName<'a> {
    /// The right to delete a namespace.
    Namespace(&'a NamespaceName),
    /// A topic as a whole.
    Topic(&'a TopicName),
    /// The right to add to the topics of a namespace that has a limit on them.
    Census(&'a NamespaceName),
    Schemas(&'a TopicName),
    /// Changes to clusters, tenants and namespaces.
    Tenancy,
    Settings,
}

impl LockName<'_> {
    fn text(&self) -> String {
        match self {
            Self::Namespace(name) => format!("namespace {name}"),
            Self::Topic(name) => format!("topic {name}"),
            Self::Census(name) => format!("census {name}"),
            Self::Schemas(name) => format!("schemas {name}"),
            Self::Tenancy => "tenancy".into(),
            Self::Settings => "settings".into(),
        }
    }
}

/// Dropping it gives the lock up.
pub struct ClusterLock(Option<(Broker, Arc<dyn SharedStore>, String, Exclusive)>);

impl Drop for ClusterLock {
    fn drop(&mut self) {
        let Some((broker, store, path, turn)) = self.0.take() else {
            return;
        };
        tokio::spawn(async move {
            // This broker's next holder waits, or this release would be of its claim.
            let _turn = turn;
            while store.release(&path).await.is_err() && broker.check_running().is_ok() {
                sleep(RETRY_PAUSE).await;
            }
        });
    }
}

/// The sole right to change clusters, tenants and namespaces.
pub struct TenancyTurn<'a> {
    _everywhere: ClusterLock,
    _here: tokio::sync::MutexGuard<'a, ()>,
}

impl Broker {
    /// On return, cached reads show all that earlier holders wrote.
    pub(super) async fn cluster_lock(
        &self,
        name: LockName<'_>,
    ) -> Result<ClusterLock, BrokerError> {
        let Some(seat) = &self.0.seat else {
            return Ok(ClusterLock(None));
        };
        let (store, name) = (&seat.store, name.text());
        let path = format!("{LOCKS}/{}", form_encode(&name));
        let take = async {
            let turn = self.0.locks.exclusive(Scope::Node(path.clone())).await;
            let lock = ClusterLock(Some((self.clone(), store.clone(), path.clone(), turn)));
            let mut changes = store.watch(LOCKS).await?;
            while let Err(error) = store.claim(&path, self.id().to_owned().into()).await {
                let MetadataError::Conflict(_) = error else {
                    return Err(error);
                };
                while matches!(changes.next().await, Change::Node(other) if *other != *path) {}
            }
            store.sync().await.map(|()| lock)
        };
        let busy = |_| BrokerError::Unavailable(format!("another broker is still changing {name}"));
        Ok(timeout(PATIENCE, Box::pin(take)).await.map_err(busy)??)
    }

    pub(super) async fn tenancy_turn(&self) -> Result<TenancyTurn<'_>, BrokerError> {
        let _here = self.0.tenancy.lock().await;
        Ok(TenancyTurn {
            _everywhere: self.cluster_lock(LockName::Tenancy).await?,
            _here,
        })
    }
}
