//! Whole nodes on a simulated disk, driven over real sockets by the outbound client.

mod failures;
mod power_loss;
mod start_up;

use std::{path::PathBuf, sync::Arc, time::Duration};

use tokio::runtime::{Builder, Runtime};

use super::{Ground, Listeners, Node};
use crate::{
    client::{Consumer, Delivery, Producer, ServiceUrl, Subscription},
    clock::SystemClock,
    config::Config,
    disk::SimDisk,
    metadata::MemoryStore,
    names::TopicName,
    protocol::proto::command_subscribe::{InitialPosition, SubType},
};

const BOOKIES_DIR: &str = "/data/bookies";

/// What outlives a node.
struct Machine {
    disk: SimDisk,
    metadata: Arc<MemoryStore>,
    config: Config,
}

/// A node has a runtime of its own, so that all its tasks can be ended at once.
struct Running {
    node: Node,
    runtime: Runtime,
    url: ServiceUrl,
}

impl Machine {
    fn new(seed: u64) -> Self {
        Self {
            disk: SimDisk::new(seed, 128 << 20),
            metadata: Arc::default(),
            config: Config::default().with(|it| {
                it.network.broker_service_port = Some(0);
                it.network.web_service_port = Some(0);
                it.network.advertised_address = Some("127.0.0.1".into());
            }),
        }
    }

    fn folder(bookie: usize) -> PathBuf {
        format!("{BOOKIES_DIR}/{bookie}").into()
    }

    fn start(&self, bookies: Option<usize>) -> Result<Running, String> {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(2).enable_all().build().unwrap();
        let ground = Ground {
            disk: Arc::new(self.disk.clone()),
            metadata: self.metadata.clone(),
            clock: Arc::new(SystemClock),
            data_dir: "/data".into(),
        };
        let node = runtime.block_on(async {
            let listeners = Listeners::bind(&self.config)?;
            Node::start(self.config.clone(), listeners, ground, bookies).await
        });
        let node = node.map_err(|error| error.to_string())?;
        let url = node.urls()[0].parse().unwrap();
        Ok(Running { node, runtime, url })
    }
}

impl Running {
    fn stop(self) {
        self.runtime.block_on(self.node.shutdown()).unwrap();
    }
}

/// Runs the client's side of a test, which fails rather than hangs.
fn as_client<T>(work: impl Future<Output = T>) -> T {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let bounded = async { tokio::time::timeout(Duration::from_secs(120), work).await };
    runtime.block_on(bounded).expect("the node has stalled")
}

fn topic() -> TopicName {
    TopicName::parse("a topic+1").unwrap()
}

/// The number, repeated to a length that varies with it, so that entries straddle sectors.
fn payload(number: u64) -> Vec<u8> {
    number
        .to_be_bytes()
        .repeat(1 + (number * 37 % 200) as usize)
}

fn numbers(delivery: &Delivery<'_>) -> Vec<u64> {
    let number = |bytes: &[u8]| {
        let number = u64::from_be_bytes(*bytes.first_chunk().unwrap());
        assert!(bytes == payload(number), "message {number} has changed");
        number
    };
    delivery.payloads().map(number).collect()
}

async fn subscribe(url: &ServiceUrl, name: &str) -> Consumer {
    let subscription = Subscription {
        name,
        kind: SubType::Exclusive,
        start: InitialPosition::Earliest,
        permits: 100,
        ack_receipts: true,
    };
    Consumer::open(url, &[topic()], subscription).await.unwrap()
}

async fn publish(url: &ServiceUrl, numbers: impl IntoIterator<Item = u64>) {
    let mut producer = Producer::open(url, &[topic()]).await.unwrap();
    let mut unconfirmed = 0;
    for number in numbers {
        producer.send(&payload(number), ()).unwrap();
        unconfirmed += 1;
    }
    while unconfirmed > 0 {
        producer.exchange(|()| unconfirmed -= 1).await.unwrap();
    }
    producer.close().await.unwrap();
}

/// Everything that the subscription delivers before the message `last`, and that one too.
async fn read_through(url: &ServiceUrl, name: &str, last: u64, acknowledge: bool) -> Vec<u64> {
    let mut consumer = subscribe(url, name).await;
    let mut read = Vec::new();
    while !read.contains(&last) {
        let take = |delivery: &Delivery<'_>| {
            read.extend(numbers(delivery));
            acknowledge
        };
        consumer.exchange(take).await.unwrap();
    }
    consumer.close().await.unwrap();
    read
}
