//! Which broker serves which topic. Standalone serves them all.

use std::sync::Arc;

use super::{Broker, BrokerError, bundles::Bundle};
use crate::{
    cluster::{Member, Transport},
    metadata::SharedStore,
    names::{NamespaceName, TopicName},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Here,
    There(Member),
}

/// While it lives, its bundle is not handed over. Hold it briefly: for a load, not for a topic's life.
pub struct Tenure;

impl Broker {
    /// `None` in standalone.
    pub fn shared_store(&self) -> Option<&Arc<dyn SharedStore>> {
        self.0.joining.as_ref().map(|it| &it.store)
    }

    pub(super) fn transport(&self) -> Option<&Arc<dyn Transport>> {
        self.0.joining.as_ref().map(|it| &it.transport)
    }

    /// The live brokers, this one among them. Does no I/O.
    pub fn members(&self) -> Vec<Member> {
        let own = self.address();
        vec![Member {
            id: self.id().to_owned(),
            broker_url: own.broker_url.clone(),
            broker_url_tls: own.broker_url_tls.clone(),
            http_url: own.http_url.clone(),
            http_url_tls: own.http_url_tls.clone(),
        }] // todo: ownership
    }

    pub fn is_leader(&self) -> bool {
        true // todo: ownership
    }

    /// Has the log's bundle assigned if nobody owns it. The topic need not exist.
    pub async fn owner_of(&self, _log: &TopicName) -> Result<Owner, BrokerError> {
        Ok(Owner::Here) // todo: ownership
    }

    pub async fn owner_of_bundle(
        &self,
        _namespace: &NamespaceName,
        _bundle: Bundle,
    ) -> Result<Owner, BrokerError> {
        Ok(Owner::Here) // todo: ownership
    }

    /// Fails with `Elsewhere` if another broker owns the log's bundle or is assigned it now, and
    /// with `Unavailable` while it is being handed over. It never waits for a handover.
    pub(super) async fn tenure(&self, _log: &TopicName) -> Result<Tenure, BrokerError> {
        Ok(Tenure) // todo: ownership
    }

    /// Whether this broker owns the log's bundle now. Does no I/O.
    pub fn serves(&self, _log: &TopicName) -> bool {
        true // todo: ownership
    }
}

/// The calls about ownership and load.
pub const CALLS: &[super::peers::Handler] = &[];
