//! Judging a schema, and adding it to a history.
//!
//! Judging can take seconds and many times the schema's size in memory. So only a few schemas are
//! judged at once, and none under a lock that topics or policies need.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::{
    definition::Definition,
    history::{self, History},
    incompatible, owner,
    store::Store,
};
use crate::{
    broker::{Broker, BrokerError, locks::Scope},
    names::TopicName,
    policy::SchemaPolicy,
    protocol::proto::Schema,
};

const PARSERS: usize = 2;

pub(in crate::broker) struct Parsers(pub Arc<Semaphore>);

impl Default for Parsers {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(PARSERS)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Producer,
    /// It may bring only a topic's first version.
    Consumer,
    /// It needs no leave from the policy on auto-update.
    Operator,
}

impl Broker {
    /// Runs `work` in its turn, off the threads that move messages.
    pub async fn with_schema_parser<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, BrokerError> + Send + 'static,
    ) -> Result<T, BrokerError> {
        let turn = self.0.schemas.parsers.0.clone().acquire_owned().await;
        // The work goes on if its caller gives up, and so must its claim.
        let task = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        let aborted = |error| BrokerError::Unavailable(format!("the request was aborted: {error}"));
        task.await.map_err(aborted)?
    }

    pub(super) async fn judge_schema<T: Send + 'static>(
        &self,
        history: &Arc<History>,
        schema: &Schema,
        verdict: impl FnOnce(&History, &Definition) -> Result<T, BrokerError> + Send + 'static,
    ) -> Result<T, BrokerError> {
        let (history, schema) = (history.clone(), schema.clone());
        (self.with_schema_parser(move || verdict(&history, &history::parse(&schema)?))).await
    }

    /// Returns the schema's number. A consumer that comes too late adds nothing, and gets the latest.
    pub(super) async fn register(
        &self,
        topic: &TopicName,
        schema: &Schema,
        policy: SchemaPolicy,
        source: Source,
    ) -> Result<i64, BrokerError> {
        if let Some(number) = self.history(topic).await?.find_verbatim(schema) {
            return Ok(number);
        }
        // A client brings its schema to every partition at once, and only the first need parse it.
        let _turn = self
            .0
            .schemas
            .turns
            .exclusive(Scope::Topic(owner(topic)?))
            .await;
        let verdict = move |all: &History, new: &Definition| match all.find(new) {
            None if policy.auto_update || source == Source::Operator => {
                all.check(new, policy.compatibility).map(|()| None)
            }
            None => Err(incompatible(
                "the schema is not registered, and schema auto updating is disabled",
            )),
            known => Ok(known),
        };
        loop {
            let history = self.history(topic).await?;
            let latest = history.0.last().filter(|_| source == Source::Consumer);
            if let Some(number) = history.find_verbatim(schema).or(latest.map(|it| it.number)) {
                return Ok(number);
            }
            if let Some(number) = self.judge_schema(&history, schema, verdict).await? {
                return Ok(number);
            }
            history.check_room(schema)?;
            let (topic, schema) = (topic.clone(), schema.clone());
            let added = self.detach(|broker| broker.add_version(topic, history, schema, source));
            if let Some(number) = added.await? {
                return Ok(number);
            }
        }
    }

    /// `None`, and nothing is added, if the history is no longer the one that was `judged`.
    async fn add_version(
        self,
        topic: TopicName,
        judged: Arc<History>,
        schema: Schema,
        source: Source,
    ) -> Result<Option<i64>, BrokerError> {
        let owner = owner(&topic)?;
        let _hold = self.share(&topic).await?;
        let _lock = self.lock_for_change(&owner).await?;
        if !self.locked_history(&owner).await?.is_same(&judged) {
            return Ok(None);
        }
        let added = (Store(&self).add(&owner, schema, source == Source::Operator)).await;
        self.after_change(&owner, &added);
        let (mut history, version) = (Arc::unwrap_or_clone(judged), added?);
        history.0.push(version.clone());
        let stamp = self.schema_stamp(&owner).await?;
        self.0
            .schemas
            .cache
            .lock()
            .insert(&owner, stamp, Arc::new(history));
        Ok(Some(version.number))
    }
}
