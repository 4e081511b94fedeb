//! Creating, changing and deleting functions.

use bytes::Bytes;
use serde_json::{Map, Value};

use super::{
    Spec, Worker, place,
    spec::{Guarantee, complete},
};
use crate::{
    auth::Caller,
    broker::{
        Access, Authorizer, BrokerError, TopicPattern,
        functions::{FunctionName, FunctionRecord, Reach},
    },
    names::{SubscriptionName, TopicName},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Start,
    Stop,
    Restart,
}

impl Worker {
    /// `upload` is a file's name and content.
    pub async fn deploy(
        &self,
        (caller, name): (&Caller, FunctionName),
        sent: Map<String, Value>,
        upload: Option<(String, Bytes)>,
        updates: bool,
    ) -> Result<(), BrokerError> {
        let (broker, refuse) = (&self.broker, |why: String| Err(BrokerError::Invalid(why)));
        let earlier = match updates {
            true => Some(broker.function(&name).await?.config),
            false if upload.is_none() => {
                return refuse("the request has no part `data` with the function's code".into());
            }
            false => None,
        };
        let config = complete(
            &name,
            sent,
            earlier.as_ref(),
            upload.as_ref().map(|it| &*it.0),
        )?;
        let spec = Spec::of(&config)?;
        let reach = spec.check(&name, &broker.config())?;
        self.check_reach(caller, &spec, &reach).await?;
        if let Some(output) = spec
            .output
            .as_ref()
            .filter(|_| spec.processing_guarantees == Guarantee::EffectivelyOnce)
            && !broker
                .topic_policy(&TopicName::parse(output)?)
                .await?
                .deduplication
        {
            return refuse(format!("EFFECTIVELY_ONCE needs deduplication on {output}"));
        }
        let others = broker
            .functions()
            .await?
            .into_iter()
            .filter(|it| it.0 != name && !it.1.is_deleted);
        let most = broker.config().doors.most_instances;
        if others
            .filter_map(|it| it.1.config["parallelism"].as_u64())
            .sum::<u64>()
            + u64::from(spec.parallelism)
            > most.into()
        {
            return refuse(format!("functionsMaxInstances is {most}"));
        }
        let upload = upload.map(|(sent, content)| (spec.file_name(&sent, &content), content));
        broker
            .put_function(name, (config, reach), upload, updates)
            .await?;
        self.settle_all().await;
        Ok(())
    }

    /// A function gets no right that whoever deploys it lacks.
    async fn check_reach(
        &self,
        caller: &Caller,
        spec: &Spec,
        reach: &Reach,
    ) -> Result<(), BrokerError> {
        let (mut authorizer, subscription) = (
            Authorizer::new(&self.broker, caller),
            SubscriptionName::parse(&spec.sub_name)?,
        );
        let mut wishes = Vec::from_iter(
            reach
                .consumes
                .iter()
                .map(|it| Access::Consume(it, &subscription)),
        );
        wishes.extend(
            reach
                .patterns
                .iter()
                .map(|it| Access::ConsumeNamespace(&it.0)),
        );
        wishes.extend(reach.produces.iter().map(Access::Produce));
        for wish in wishes {
            authorizer.check(wish).await?;
        }
        for topic in reach.consumes.iter().chain(&reach.produces) {
            self.broker.check_namespace(topic.namespace()).await?;
        }
        Ok(())
    }

    /// To one instance, or to all.
    pub async fn command(
        &self,
        name: &FunctionName,
        only: Option<u32>,
        command: Command,
    ) -> Result<(), BrokerError> {
        let count = Spec::of(&self.broker.function(name).await?.config)?.parallelism;
        if let Some(number) = only.filter(|&it| it >= count) {
            return Err(BrokerError::NotFound(format!(
                "Function {} has no instance {number}",
                name.local
            )));
        }
        let change = |record: &mut FunctionRecord| {
            for number in (0..count).filter(|&it| only.is_none_or(|only| only == it)) {
                match command {
                    Command::Start => drop(record.stopped.remove(&number)),
                    Command::Stop => drop(record.stopped.insert(number)),
                    Command::Restart => *record.restarts.entry(number).or_default() += 1,
                }
            }
        };
        self.broker.change_function(name, change).await?;
        self.settle_all().await;
        Ok(())
    }

    pub async fn delete(&self, name: &FunctionName) -> Result<(), BrokerError> {
        let record = self
            .broker
            .change_function(name, |it| it.is_deleted = true)
            .await?;
        self.finish_deletion(name, &record).await
    }

    /// Those that a crash or a failure has cut short.
    pub(super) async fn finish_deletions(&self) -> Result<(), BrokerError> {
        let mut outcome = Ok(());
        for (name, record) in self
            .broker
            .functions()
            .await?
            .into_iter()
            .filter(|it| it.1.is_deleted)
        {
            if place(&self.workers().await, &name, 0).is_some_and(|it| it.id == self.broker.id()) {
                outcome = outcome.and(self.finish_deletion(&name, &record).await);
            }
        }
        outcome
    }

    async fn finish_deletion(
        &self,
        name: &FunctionName,
        record: &FunctionRecord,
    ) -> Result<(), BrokerError> {
        self.settle_all().await;
        let (broker, spec) = (&self.broker, Spec::of(&record.config)?);
        let mut topics = record.reach.consumes.clone();
        for (namespace, pattern) in &record.reach.patterns {
            let pattern = TopicPattern::new(pattern, &broker.config())?;
            let logs = broker
                .topics(namespace)
                .await
                .into_iter()
                .flatten()
                .filter(|it| pattern.matches(it));
            topics.extend(logs.map(|it| it.as_partition().map_or(it, |whole| whole.0)));
        }
        topics.dedup();
        // One that others use too stays.
        for topic in topics
            .into_iter()
            .filter(|_| spec.cleanup_subscription != Some(false))
        {
            let _ = broker
                .unsubscribe(topic, SubscriptionName::parse(&spec.sub_name)?)
                .await;
        }
        broker.erase_function(name).await
    }
}
