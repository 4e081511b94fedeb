//! The worker that runs Pulsar Functions. There is no scheduler: every worker works out the same
//! placement from the stored functions and the live brokers, and runs its own share.

mod deployment;
mod instance;
mod launch;
mod spec;
mod trigger;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{FutureExt, future::join_all};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::instance::{Instance, Plan};
pub use self::{deployment::Command, instance::Report, spec::Spec, trigger::trigger};
use crate::{
    auth::Authenticator,
    broker::{Broker, BrokerError, functions::FunctionName, peers::calls},
    cluster::Member,
};

const ROUND_PAUSE: Duration = Duration::from_secs(1);
/// How long it is believed that another broker is a worker, or is none.
const ANSWER_HOLDS: Duration = Duration::from_secs(30);

type Key = (FunctionName, u32);

pub struct Worker {
    broker: Broker,
    folder: PathBuf,
    instances: Mutex<BTreeMap<Key, Instance>>,
    /// By their ids: whether they run functions, and when they said so.
    others: Mutex<BTreeMap<String, (bool, Instant)>>,
    /// Held for a round. It says whether the worker has stopped for good.
    turn: tokio::sync::Mutex<bool>,
}

calls! {
    IsWorker "is-worker" {} -> bool = |broker| Ok(broker.worker::<Worker>().is_some());
    Settle "settle-functions" {} -> () = |broker| match broker.worker::<Worker>() {
        Some(worker) => worker.settle().await,
        None => Ok(()),
    };
    Reports "function-reports" { name: String } -> BTreeMap<u32, Report> = |broker| {
        let worker = broker.worker::<Worker>();
        let instances = worker.as_ref().map(|it| it.instances.lock());
        let own = instances.iter().flat_map(|it| it.iter()).filter(|it| it.0.0.to_string() == name);
        Ok(own.map(|(key, it)| (key.1, it.report.lock().clone())).collect())
    };
}

/// Adding or losing a worker moves only the instances that it gets or had.
pub fn place<'a>(workers: &'a [Member], name: &FunctionName, number: u32) -> Option<&'a Member> {
    let weight = |worker: &&Member| {
        murmur3::murmur3_32(&mut format!("{} {name} {number}", worker.id).as_bytes(), 0).ok()
    };
    workers.iter().max_by_key(weight)
}

impl Worker {
    pub fn start(
        broker: &Broker,
        authenticator: &Authenticator,
        data_dir: &Path,
    ) -> Option<Arc<Self>> {
        // Any broker may own a topic of a function that runs elsewhere.
        let judge = broker.clone();
        authenticator.functions.get_or_init(|| {
            Box::new(move |token| {
                let broker = judge.clone();
                async move { broker.function_role(&token).await }.boxed()
            })
        });
        if !broker.config().doors.functions_enabled {
            return None;
        }
        // Testcontainers waits for these words.
        tracing::info!("Function worker service started");
        let worker = Arc::new(Self {
            broker: broker.clone(),
            folder: data_dir.join("functions"),
            instances: Mutex::default(),
            others: Mutex::default(),
            turn: Default::default(),
        });
        broker.set_worker(Arc::downgrade(&worker) as Weak<_>);
        tokio::spawn(Self::keep_settling(Arc::downgrade(&worker)));
        Some(worker)
    }

    async fn keep_settling(own: Weak<Self>) {
        let mut has_failed = false;
        while let Some(worker) = own.upgrade() {
            let outcome = worker.settle().await.and(worker.finish_deletions().await);
            if let Err(error) = outcome.as_ref().inspect(|()| has_failed = false)
                && !std::mem::replace(&mut has_failed, true)
            {
                tracing::warn!("functions stay as they are for now: {error}");
            }
            drop(worker);
            sleep(ROUND_PAUSE).await;
        }
    }

    pub async fn stop(&self) {
        let mut turn = self.turn.lock().await;
        *turn = true;
        let all = std::mem::take(&mut *self.instances.lock());
        join_all(all.into_values().map(Instance::stop)).await;
    }

    /// The live brokers that run functions.
    pub async fn workers(&self) -> Vec<Member> {
        let (mut members, own) = (self.broker.members(), self.broker.id());
        let is_known = |it: &Member| {
            self.others
                .lock()
                .get(&it.id)
                .is_some_and(|it| it.1.elapsed() < ANSWER_HOLDS)
        };
        if members.iter().any(|it| it.id != own && !is_known(it)) {
            let answers = self.broker.ask_others(IsWorker {}).await;
            let mut others = self.others.lock();
            others.retain(|id, _| members.iter().any(|it| it.id == *id));
            others.extend(
                answers
                    .into_iter()
                    .filter_map(|(member, it)| Some((member.id, (it.ok()?, Instant::now())))),
            );
        }
        members.retain(|it| {
            !it.is_leaving
                && (it.id == own || self.others.lock().get(&it.id).is_some_and(|it| it.0))
        });
        members
    }

    /// Starts and stops instances, until those run here that should.
    async fn settle(&self) -> Result<(), BrokerError> {
        let has_stopped = self.turn.lock().await;
        if *has_stopped {
            return Ok(());
        }
        let functions = self.broker.functions().await?;
        let workers = if functions.is_empty() {
            Vec::new()
        } else {
            self.workers().await
        };
        let mut wanted = BTreeMap::new();
        for (name, record) in functions.into_iter().filter(|it| !it.1.is_deleted) {
            let Ok(spec) = Spec::of(&record.config) else {
                continue;
            };
            let is_own = |number: &u32| {
                !record.stopped.contains(number)
                    && place(&workers, &name, *number).is_some_and(|it| it.id == self.broker.id())
            };
            for number in (0..spec.parallelism).filter(is_own) {
                wanted.insert(
                    (name.clone(), number),
                    Plan {
                        name: name.clone(),
                        number,
                        record: record.clone(),
                        spec: spec.clone(),
                    },
                );
            }
        }
        let mark = |it: &Plan| {
            (
                it.record.id.clone(),
                it.record.revision,
                it.record.restarts.get(&it.number).copied(),
            )
        };
        let is_stale = |key: &Key, it: &mut Instance| {
            wanted
                .get(key)
                .is_none_or(|plan| mark(plan) != mark(&it.plan))
        };
        let stale = Vec::from_iter(self.instances.lock().extract_if(.., is_stale));
        join_all(stale.into_iter().map(|it| it.1.stop())).await;
        let mut instances = self.instances.lock();
        for (key, plan) in wanted {
            instances
                .entry(key)
                .or_insert_with(|| Instance::start(self.broker.clone(), plan, &self.folder));
        }
        Ok(())
    }

    /// Returns once every worker that answers has acted on what is stored.
    async fn settle_all(&self) {
        self.broker.catch_up_others().await;
        self.broker.ask_all(Settle {}).await;
    }

    /// Of each instance: its worker, and what that says of it.
    pub async fn reports(&self, name: &FunctionName) -> Result<Vec<(String, Report)>, BrokerError> {
        let record = self.broker.function(name).await?;
        let (workers, mut found) = (self.workers().await, BTreeMap::new());
        for (member, reports) in self
            .broker
            .ask_all(Reports {
                name: name.to_string(),
            })
            .await
        {
            found.extend(
                reports
                    .into_iter()
                    .flatten()
                    .map(|(number, it)| (number, (member.id.clone(), it))),
            );
        }
        let absent = |number, stopped: &BTreeSet<u32>| {
            let error = if stopped.contains(&number) {
                "Stopped"
            } else {
                "Function has not been scheduled"
            };
            let worker = place(&workers, name, number).map(|it| it.id.clone());
            (
                worker.unwrap_or_default(),
                Report {
                    error: error.into(),
                    ..Report::default()
                },
            )
        };
        let numbers = 0..Spec::of(&record.config)?.parallelism;
        Ok(numbers
            .map(|number| {
                found
                    .remove(&number)
                    .unwrap_or_else(|| absent(number, &record.stopped))
            })
            .collect())
    }
}
