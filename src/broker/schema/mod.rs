//! The schema registry: one history of versions for each topic, shared by its partitions.
//!
//! A version's number is given out only once it is durable, and equal schemas get one number
//! whoever races to register them. Nothing is read or started until a schema is first needed.

mod avro;
mod cache;
pub mod decoding;
mod definition;
mod encoding;
mod history;
pub mod key_value;
mod registering;
mod store;
#[cfg(test)]
mod tests;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;

pub use definition::{type_name, type_named};
pub use encoding::{Encoded, Text};
pub use history::{MAX_SCHEMA_BYTES, SchemaVersion, size};

use super::{
    Broker, BrokerError,
    cluster_locks::{ClusterLock, LockName},
    locks::{self, Locks, Scope},
    registry::whole_topic,
};
use crate::{
    names::{Domain, NamespaceName, Position, TopicName},
    policy::Compatibility,
    protocol::proto::{Schema, schema::Type},
};
use cache::{Cache, Stamp};
use history::History;
use registering::{Parsers, Source};
use store::Store;
pub(super) use store::{path as schema_path, stored_definition};

/// What the broker keeps in memory for schemas.
#[derive(Default)]
pub(super) struct SchemaState {
    /// A history is loaded or changed only under its lock, which is taken after any topic's.
    locks: Locks,
    /// Lets one newcomer to a history be judged at a time. Taken before any other lock.
    turns: Locks,
    pub(super) parsers: Parsers,
    cache: Mutex<Cache>,
    /// A search for unnamed ledgers has begun since the start, and since the last failed change.
    swept: AtomicBool,
}

impl SchemaState {
    fn suspect_orphans(&self) {
        self.swept.store(false, Ordering::SeqCst);
    }

    async fn lock(&self, owner: &TopicName) -> locks::Exclusive {
        self.locks.exclusive(Scope::Topic(owner.clone())).await
    }
}

/// The name under which a topic's history is kept. As in Pulsar, it has no partition and no domain.
fn owner(topic: &TopicName) -> Result<TopicName, BrokerError> {
    let whole = whole_topic(topic);
    Ok(TopicName::new(whole.namespace().clone(), whole.local())?)
}

fn incompatible(reason: &str) -> BrokerError {
    BrokerError::IncompatibleSchema(reason.to_owned())
}

impl Broker {
    /// Checks or registers a producer's schema. Returns its version as the wire has it, or nothing.
    pub async fn admit_producer_schema(
        &self,
        topic: &TopicName,
        schema: Option<&Schema>,
    ) -> Result<Vec<u8>, BrokerError> {
        // Go sends its automatic types as negative numbers. Its bytes schema is the type NONE, whose
        // version its consumers look up like any other.
        if let Some(schema) = schema.filter(|it| it.r#type >= 0) {
            let number = self.register_producer_schema(topic, schema).await?;
            return Ok(number.to_be_bytes().to_vec());
        }
        let policy = self.topic_policy(topic).await?.schema;
        if policy.validation_enforced && !self.history(topic).await?.0.is_empty() {
            return Err(incompatible(
                "the topic has a schema and enforces validation, so a producer needs a schema",
            ));
        }
        Ok(Vec::new())
    }

    /// Returns the schema's number, which is a new one only if the topic's policies allow.
    pub async fn register_producer_schema(
        &self,
        topic: &TopicName,
        schema: &Schema,
    ) -> Result<i64, BrokerError> {
        let policy = self.topic_policy(topic).await?.schema;
        self.register(topic, schema, policy, Source::Producer).await
    }

    /// Checks a consumer's schema, or registers it on an idle topic that has none. The topic is loaded.
    pub async fn admit_consumer_schema(
        &self,
        topic: &TopicName,
        schema: Option<&Schema>,
    ) -> Result<(), BrokerError> {
        use Compatibility as C;
        let typeless = [Type::None, Type::AutoConsume];
        let Some(schema) = schema.filter(|it| !typeless.contains(&it.r#type())) else {
            return Ok(());
        };
        let policy = self.topic_policy(topic).await?.schema;
        let mut history = self.history(topic).await?;
        if history.0.is_empty() {
            let stats = self.topic(topic, false).await?.stats().await?;
            let idle = stats.producers.is_empty() && stats.storage_bytes == 0;
            if idle {
                self.register(topic, schema, policy, Source::Consumer)
                    .await?;
            }
            // Its own, or one that another client has brought meanwhile.
            history = self.history(topic).await?;
        }
        let strategy = match policy.compatibility {
            C::Forward | C::ForwardTransitive | C::Full => C::Backward,
            other => other,
        };
        match &history.0[..] {
            [] if strategy != C::AlwaysCompatible => Err(incompatible(
                "the topic has producers or messages without a schema, so a consumer cannot have one",
            )),
            [.., latest]
                if history.find_verbatim(schema) == Some(latest.number)
                    && (strategy == C::Backward || history.0.len() == 1) =>
            {
                Ok(())
            }
            _ => {
                self.judge_schema(&history, schema, move |all, new| all.check(new, strategy))
                    .await
            }
        }
    }

    /// Adds a version on an operator's word, even where clients may not. The topic need not exist.
    pub async fn upload_schema(
        &self,
        topic: &TopicName,
        schema: &Schema,
    ) -> Result<i64, BrokerError> {
        let policy = self.topic_policy(topic).await?.schema;
        self.register(topic, schema, policy, Source::Operator).await
    }

    /// The topic's strategy, and whether it would let `schema` be the next version.
    pub async fn test_schema(
        &self,
        topic: &TopicName,
        schema: &Schema,
    ) -> Result<(Compatibility, bool), BrokerError> {
        let strategy = self.topic_policy(topic).await?.schema.compatibility;
        let verdict =
            move |all: &History, new: &_| Ok((strategy, all.check(new, strategy).is_ok()));
        self.judge_schema(&self.history(topic).await?, schema, verdict)
            .await
    }

    /// The number of the version that equals `schema`.
    pub async fn find_schema(
        &self,
        topic: &TopicName,
        schema: &Schema,
    ) -> Result<Option<i64>, BrokerError> {
        let history = self.history(topic).await?;
        match history.find_verbatim(schema) {
            Some(number) => Ok(Some(number)),
            None => {
                self.judge_schema(&history, schema, |all, new| Ok(all.find(new)))
                    .await
            }
        }
    }

    /// One version, or the latest.
    pub async fn schema(
        &self,
        topic: &TopicName,
        number: Option<i64>,
    ) -> Result<Arc<SchemaVersion>, BrokerError> {
        let history = self.history(topic).await?;
        let wanted = |it: &&Arc<SchemaVersion>| number.is_none_or(|number| it.number == number);
        history.0.iter().rfind(wanted).cloned().ok_or_else(|| {
            let version = number.map(|number| format!(" of version {number}"));
            let version = version.unwrap_or_default();
            BrokerError::NotFound(format!("schema{version} not found on {topic}"))
        })
    }

    /// Oldest first.
    pub async fn schemas(&self, topic: &TopicName) -> Result<Vec<Arc<SchemaVersion>>, BrokerError> {
        Ok(self.history(topic).await?.0.clone())
    }

    /// Where each version is stored, oldest first and with the marks of deletions.
    pub async fn schema_positions(
        &self,
        topic: &TopicName,
    ) -> Result<Vec<(i64, Position)>, BrokerError> {
        Store(self).positions(&owner(topic)?).await
    }

    /// Deletes every version. Returns the number that the deletion has used up, unless `force`
    /// makes numbers start again.
    pub async fn delete_schema(
        &self,
        topic: &TopicName,
        force: bool,
    ) -> Result<Option<i64>, BrokerError> {
        let owner = owner(topic)?;
        self.detach(|broker| async move {
            let _hold = broker.share(&owner).await?;
            if force {
                return broker.erase_history(&owner).await.map(|()| None);
            }
            let _lock = broker.lock_for_change(&owner).await?;
            let marked = Store(&broker).mark_deleted(&owner).await;
            broker.after_change(&owner, &marked);
            marked.map(Some)
        })
        .await
    }

    /// A step of deleting a whole topic, on request or because it `is_unused`. It may be repeated.
    pub(super) async fn delete_schemas(
        &self,
        topic: &TopicName,
        is_unused: bool,
    ) -> Result<(), BrokerError> {
        let owner = owner(topic)?;
        let _lock = self.lock_for_change(&owner).await?;
        // An upload may be meant for a persistent topic that is still to come.
        if !topic.is_persistent()
            && is_unused
            && (self.locked_history(&owner).await?.0.iter()).any(|it| it.is_uploaded)
        {
            return Ok(());
        }
        // A namesake that is created from here on has to wait for the lock.
        self.0.schemas.cache.lock().remove(&owner);
        let namesake = match topic.is_persistent() {
            true => TopicName::in_domain(
                Domain::NonPersistent,
                owner.namespace().clone(),
                owner.local(),
            )?,
            false => owner.clone(),
        };
        if !self.is_being_deleted(&namesake) && self.find(&namesake).await?.is_some() {
            return Ok(());
        }
        self.erase_locked(&owner).await
    }

    /// A step of deleting a namespace, for schemas whose topics were never created. It may be
    /// repeated.
    pub(super) async fn delete_namespace_schemas(
        &self,
        namespace: &NamespaceName,
    ) -> Result<(), BrokerError> {
        for owner in Store(self).topics(namespace).await? {
            self.erase_history(&owner).await?;
        }
        Ok(())
    }

    async fn erase_history(&self, owner: &TopicName) -> Result<(), BrokerError> {
        let _lock = self.lock_for_change(owner).await?;
        self.erase_locked(owner).await
    }

    async fn erase_locked(&self, owner: &TopicName) -> Result<(), BrokerError> {
        let erased = Store(self).erase(owner).await;
        self.after_change(owner, &erased);
        erased
    }

    async fn lock_for_change(
        &self,
        owner: &TopicName,
    ) -> Result<(ClusterLock, locks::Exclusive), BrokerError> {
        let everywhere = self.cluster_lock(LockName::Schemas(owner)).await?;
        Ok((everywhere, self.0.schemas.lock(owner).await))
    }

    /// A change that failed may still have been made, or have left a ledger behind.
    fn after_change<T>(&self, owner: &TopicName, outcome: &Result<T, BrokerError>) {
        self.0.schemas.cache.lock().remove(owner);
        match outcome {
            Ok(_) => self.sweep_schema_ledgers(),
            Err(_) => self.0.schemas.suspect_orphans(),
        }
    }

    async fn history(&self, topic: &TopicName) -> Result<Arc<History>, BrokerError> {
        let owner = owner(topic)?;
        let stamp = self.schema_stamp(&owner).await?;
        if let Some(history) = self.0.schemas.cache.lock().get(&owner, stamp) {
            return Ok(history);
        }
        let _lock = self.0.schemas.lock(&owner).await;
        self.locked_history(&owner).await
    }

    async fn locked_history(&self, owner: &TopicName) -> Result<Arc<History>, BrokerError> {
        let stamp = self.schema_stamp(owner).await?;
        if let Some(history) = self.0.schemas.cache.lock().get(owner, stamp) {
            return Ok(history);
        }
        let history = Arc::new(Store(self).load(owner).await?);
        self.0
            .schemas
            .cache
            .lock()
            .insert(owner, stamp, history.clone());
        Ok(history)
    }

    /// In a cluster it is read each time, since a consumer may ask for a version the moment that
    /// another broker has added it.
    async fn schema_stamp(&self, owner: &TopicName) -> Result<Stamp, BrokerError> {
        if !self.is_clustered() {
            return Ok(None);
        }
        Ok(Store(self).positions(owner).await?.pop().map(|it| it.1))
    }

    /// Deletes, in the background, ledgers that a crash or a failed change left unnamed.
    fn sweep_schema_ledgers(&self) {
        if !self.is_leader() || self.0.schemas.swept.swap(true, Ordering::SeqCst) {
            return;
        }
        let sweep = |broker: Self| async move {
            for (owner, ledgers) in Store(&broker).all_ledgers().await? {
                broker.check_running()?;
                let _lock = broker.lock_for_change(&owner).await?;
                Store(&broker).discard_unnamed(&owner, ledgers).await?;
            }
            Ok(())
        };
        let broker = self.clone();
        tokio::spawn(async move {
            if let Err(error) = broker.detach(sweep).await
                && broker.check_running().is_ok()
            {
                tracing::warn!("cannot look for unused schema ledgers: {error}");
                broker.0.schemas.suspect_orphans();
            }
        });
    }
}
