//! A door's handles to the producers and consumers that it has attached. Dropping one detaches it.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use tokio::time::Instant;

use super::{
    Granted, LastMessage, ProducerSpec, SeekTarget, Sends, SubscriptionSpec, Topic,
    request::{
        AttachConsumer, AttachProducer, ConsumerRequest, ProducerId, ProducerRequest, Request,
    },
};
use crate::{
    broker::{
        BrokerError,
        link::{ConsumerLink, Hold, ProducerLink, ReplicatorLink, Reply, SendId},
        stats::SubscriptionStats,
        subscription::{ConsumerId, ConsumerSpec, Feedback},
    },
    managed_ledger::Claim,
    protocol::Marker,
};

fn next_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

impl Topic {
    /// The producer may be used once `reply` has had `Ok`.
    pub fn attach_producer(
        &self,
        spec: ProducerSpec,
        link: Arc<dyn ProducerLink>,
        reply: Reply<Granted>,
    ) -> Producer {
        let (id, wanted) = (ProducerId(next_id()), Arc::new(()));
        self.send(Request::AttachProducer(Box::new(AttachProducer {
            id,
            spec,
            link,
            wanted: Arc::downgrade(&wanted),
            probed: false,
            reply,
        })));
        Producer {
            topic: self.clone(),
            id,
            wanted: Some(wanted),
        }
    }

    /// The consumer may be used once `reply` has had `Ok`.
    pub fn attach_consumer(
        &self,
        subscription: SubscriptionSpec,
        spec: ConsumerSpec,
        link: Arc<dyn ConsumerLink>,
        reply: Reply<()>,
    ) -> Consumer {
        let (id, wanted) = (ConsumerId(next_id()), Arc::new(()));
        self.send(Request::AttachConsumer(Box::new(AttachConsumer {
            id,
            subscription,
            spec,
            link,
            counted: false,
            is_owned: None,
            wanted: Arc::downgrade(&wanted),
            probed: false,
            reply,
        })));
        Consumer {
            topic: self.clone(),
            id,
            wanted: Some(wanted),
        }
    }

    /// Makes `link` the consumer of the cursor for that cluster.
    pub(in crate::broker) async fn attach_replicator(
        &self,
        cluster: String,
        link: Arc<dyn ReplicatorLink>,
    ) -> Result<Consumer, BrokerError> {
        let id = ConsumerId(next_id());
        let consumer = Consumer {
            topic: self.clone(),
            id,
            wanted: Some(Arc::new(())),
        };
        self.call(move |task, reply, now| {
            reply.send(task.attach_replicator(&cluster, id, link, now))
        })
        .await?;
        Ok(consumer)
    }
}

pub struct Producer {
    topic: Topic,
    id: ProducerId,
    /// Calls off an attach that is still waiting, by being dropped.
    wanted: Option<Arc<()>>,
}

impl Producer {
    pub fn publish(&self, mut sends: Sends, hold: Hold) {
        sends.read_at = Some(Instant::now());
        self.request(ProducerRequest::Publish(sends, hold));
    }

    /// Fails a send in its turn, after the receipts of earlier ones.
    pub fn refuse(&self, send: SendId, error: BrokerError, hold: Hold) {
        self.request(ProducerRequest::Refuse(send, Box::new(error), hold));
    }

    /// For a replicator. The marker is acted on once the sends before it are stored, and is not stored itself.
    pub fn mark(&self, send: SendId, marker: Option<Marker>, hold: Hold) {
        self.request(ProducerRequest::Mark(send, marker.map(Box::new), hold));
    }

    /// Answers after the receipts of its pending sends. With nobody to answer, those that wait for a
    /// rate limit are dropped.
    pub fn close(&mut self, reply: Reply<()>) {
        self.wanted = None;
        self.request(ProducerRequest::Detach(reply));
    }

    fn request(&self, request: ProducerRequest) {
        self.topic.send(Request::Producer(self.id, request));
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        if self.wanted.is_some() {
            self.close(Reply::none());
        }
    }
}

pub struct Consumer {
    topic: Topic,
    id: ConsumerId,
    /// Calls off an attach that is still waiting, by being dropped.
    wanted: Option<Arc<()>>,
}

impl Consumer {
    pub fn feedback(&self, items: Vec<Feedback>, hold: Hold) {
        self.request(ConsumerRequest::Feedback(items, hold));
    }

    /// Answers once its acknowledgements so far are durable.
    pub fn sync(&self, reply: Reply<()>) {
        self.request(ConsumerRequest::Sync(reply));
    }

    /// Acknowledges in a transaction. Answers once that is durable.
    pub fn claim(&self, claims: Vec<Claim>, reply: Reply<()>) {
        self.request(ConsumerRequest::Claim(claims, reply));
    }

    /// Detaches the consumers that hold prefetched entries, then answers.
    pub fn seek(&self, target: SeekTarget, reply: Reply<()>) {
        self.request(ConsumerRequest::Seek(target, reply));
    }

    pub fn last_message(&self, reply: Reply<LastMessage>) {
        self.request(ConsumerRequest::LastMessage(reply));
    }

    /// The statistics of its subscription, listing only this consumer.
    pub fn stats(&self, reply: Reply<SubscriptionStats>) {
        self.request(ConsumerRequest::Stats(reply));
    }

    /// Deletes the subscription. Without `force`, refuses while it has other consumers.
    pub fn unsubscribe(&self, force: bool, reply: Reply<()>) {
        self.request(ConsumerRequest::Unsubscribe { force, reply });
    }

    /// Answers once its acknowledgements are durable.
    pub fn close(&mut self, reply: Reply<()>) {
        self.wanted = None;
        self.request(ConsumerRequest::Detach(reply));
    }

    fn request(&self, request: ConsumerRequest) {
        self.topic.send(Request::Consumer(self.id, request));
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if self.wanted.is_some() {
            self.close(Reply::none());
        }
    }
}
