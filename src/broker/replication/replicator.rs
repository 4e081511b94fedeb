//! Takes one topic to one cluster. It is a consumer here and a producer there, and acknowledges an
//! entry once it has the receipt. After any failure it starts again from the cursor.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::stream::{Origin, Stream, Versions};
use crate::{
    broker::{Broker, meter::Meter, subscription::Feedback, topic::Topic},
    client::{ClientError, Line, Outbound},
    clock::Now,
    managed_ledger::Ack,
    names::TopicName,
    protocol::{
        Command,
        proto::{CommandGetOrCreateSchema, CommandProducer, Schema, ServerError},
        replicator_name,
    },
};

/// Most messages that are sent and not confirmed. It is what a million a second need on a long link.
const WINDOW_MESSAGES: u32 = 1 << 18;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A broker that answers pings, and for up to twice this long no send, is connected to afresh.
const RECEIPT_TIME: Duration = Duration::from_secs(60);
const MAX_SOUGHT_VERSIONS: usize = 1024;

/// What a replicator shows in the topic's statistics.
pub(in crate::broker) struct Status {
    /// The other broker's address, and since when.
    pub connection: Option<(String, u64)>,
    pub error: Option<String>,
    pub sent: Meter,
}

impl Status {
    pub fn new(now: Now) -> Self {
        Self {
            connection: None,
            error: None,
            sent: Meter::new(now),
        }
    }
}

/// Shows a connection for as long as it is held, even if the task is aborted.
struct Shown(Arc<Mutex<Status>>);

impl Drop for Shown {
    fn drop(&mut self) {
        self.0.lock().connection = None;
    }
}

struct Replicator {
    broker: Broker,
    name: TopicName,
    topic: Topic,
    origin: Origin,
    cluster: String,
    status: Arc<Mutex<Status>>,
    pause: Duration,
    /// Schema versions that entries have named. Those that do not exist are left out of the copies.
    sought: BTreeSet<Vec<u8>>,
}

impl Broker {
    /// Runs until it is dropped. `birth` is when the topic was created.
    pub(in crate::broker) async fn replicate(
        self,
        name: TopicName,
        topic: Topic,
        birth: u64,
        cluster: String,
        status: Arc<Mutex<Status>>,
    ) {
        let origin = Origin {
            from: self.config().network.cluster_name.clone(),
            to: cluster.clone(),
            birth,
            is_persistent: name.is_persistent(),
            clock: self.clock().clone(),
        };
        let mut own = Replicator {
            broker: self,
            name,
            topic,
            origin,
            cluster,
            status,
            pause: FIRST_PAUSE,
            sought: BTreeSet::new(),
        };
        loop {
            let began = Instant::now();
            let Err(error) = Box::pin(own.connect_and_send()).await else {
                continue;
            };
            if own.broker.check_running().is_ok() && !own.topic.is_closed() {
                own.broker.complain(&own.cluster, &error);
            }
            own.status.lock().error = Some(error.to_string());
            if began.elapsed() > 10 * LONGEST_PAUSE {
                own.pause = FIRST_PAUSE;
            }
            sleep(own.pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            own.pause = (2 * own.pause).min(LONGEST_PAUSE);
        }
    }
}

impl Replicator {
    /// Ends without an error at an entry whose schema is new.
    async fn connect_and_send(&mut self) -> Result<(), ClientError> {
        let remote = self.broker.remote(&self.cluster).await?;
        self.broker.provide_topic(&remote, &self.name).await?;
        let line = remote.owner(&self.name).await?;
        if line.is_geminga
            && let Err(error) = self.broker.push_global_policies(&remote, &self.name).await
        {
            self.broker.complain(&self.cluster, &error);
        }
        let (producer, stream) = match self.open_producer(&line, None).await {
            // Pulsar may enforce validation on replicators too.
            Err(error) if error.code() == Some(ServerError::IncompatibleSchema) => {
                let latest = self
                    .broker
                    .schema(&self.name, None)
                    .await
                    .map_err(|_| error)?;
                self.open_producer(&line, Some(latest.schema.clone()))
                    .await?
            }
            opened => opened?,
        };
        stream.set_versions(self.register_schemas(&line).await?);
        let consumer = self
            .topic
            .attach_replicator(self.cluster.clone(), stream.clone())
            .await?;
        self.status.lock().connection = Some((line.address.clone(), self.broker.clock().now_ms()));
        let _shown = Shown(self.status.clone());
        consumer.feedback(vec![Feedback::Flow(WINDOW_MESSAGES)], Box::new(()));
        let mut was_waiting = false;
        loop {
            let is_quiet = timeout(RECEIPT_TIME, stream.changed()).await.is_err();
            let news = stream.take_news();
            if news.confirmed.entries > 0 {
                let mut status = self.status.lock();
                status
                    .sent
                    .record(news.confirmed, Now::read(&**self.broker.clock()));
                (status.error, self.pause) = (None, FIRST_PAUSE);
            }
            if let Some(position) = news.confirmed_until {
                let feedback = vec![
                    Feedback::AckUntil(Ack {
                        position,
                        remaining: None,
                    }),
                    Feedback::Flow(news.permits),
                ];
                consumer.feedback(feedback, Box::new(()));
            }
            if std::mem::replace(&mut was_waiting, is_quiet && news.is_waiting) && was_waiting {
                return Err(ClientError::Timeout {
                    address: line.address.clone(),
                    request: "SEND",
                });
            }
            match news.ending {
                None => {}
                Some(Err(error)) => return Err(error),
                Some(Ok(version)) => {
                    if self.sought.len() >= MAX_SOUGHT_VERSIONS {
                        self.sought.clear();
                    }
                    self.sought.insert(version);
                    return producer.close().await;
                }
            }
        }
    }

    fn producer_name(&self) -> Option<String> {
        Some(replicator_name(&self.origin.from, &self.cluster))
    }

    async fn open_producer(
        &self,
        line: &Arc<Line>,
        schema: Option<Schema>,
    ) -> Result<(Outbound, Arc<Stream>), ClientError> {
        let producer = line.producer();
        let stream = Arc::new(Stream::new(line.clone(), producer.id, self.origin.clone()));
        producer.listen(stream.clone());
        let request = |request_id| CommandProducer {
            topic: self.name.to_string(),
            producer_id: producer.id,
            producer_name: self.producer_name(),
            request_id,
            schema,
            ..Default::default()
        };
        line.request(request).await?;
        Ok((producer, stream))
    }

    /// Up to the latest that an entry has named, so that a cluster that only consumes changes no other's
    /// schema. Oldest first, since each version was only judged against those before it.
    async fn register_schemas(&self, line: &Line) -> Result<Versions, ClientError> {
        let mut versions =
            BTreeMap::from_iter(self.sought.iter().map(|it| (it.clone(), Ok(Vec::new()))));
        let Some(latest) = self.sought.last() else {
            return Ok(versions);
        };
        for version in self.broker.schemas(&self.name).await? {
            if version.number.to_be_bytes()[..] > latest[..] {
                break;
            }
            let request = |request_id| CommandGetOrCreateSchema {
                request_id,
                topic: self.name.to_string(),
                schema: version.schema.clone(),
                producer_name: self.producer_name(),
            };
            let theirs = match line.request(request).await {
                Ok(Command::GetOrCreateSchemaResponse(answer)) => {
                    Ok(answer.schema_version.unwrap_or_default())
                }
                Ok(_) => Err("the answer is of another kind".to_owned()),
                // It matters only if an entry has this version.
                Err(error) if error.code().is_some() => Err(error.to_string()),
                Err(error) => return Err(error),
            };
            let refused = |why| format!("schema version {} is not accepted: {why}", version.number);
            versions.insert(version.number.to_be_bytes().into(), theirs.map_err(refused));
        }
        Ok(versions)
    }
}
