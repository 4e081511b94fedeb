//! Pipelined producers and consumers that keep going until the broker ends, and an audit of what
//! the broker kept against what it told them.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use crate::support::{
    proto::{base_command::Type, *},
    *,
};

const IN_FLIGHT: u64 = 64;
const MOST_MESSAGES: u64 = 200_000;

/// Up to 2 KB that depend only on the sequence id.
fn content(sequence_id: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(sequence_id);
    let mut bytes = random.u64(..).to_be_bytes().repeat(250);
    bytes.truncate(random.usize(..2000));
    bytes
}

/// What one producer was told.
pub struct Published {
    name: String,
    attempted: u64,
    /// By sequence id.
    confirmed: Vec<Id>,
    pub failure: Option<String>,
}

pub struct Publisher {
    confirmed: Arc<AtomicUsize>,
    stop: Arc<AtomicBool>,
    thread: JoinHandle<Published>,
}

impl Publisher {
    pub fn start(broker: &Broker, topic: &str) -> Self {
        let producer = broker.producer(topic);
        let (confirmed, stop) = (Arc::default(), Arc::default());
        let shared = (Arc::clone(&confirmed), Arc::clone(&stop));
        let thread = thread::spawn(move || publish(producer, &shared.0, &shared.1));
        Self {
            confirmed,
            stop,
            thread,
        }
    }

    #[track_caller]
    pub fn await_receipts(&self, count: usize) {
        let goal = self.confirmed.load(Relaxed) + count;
        let reached = || self.confirmed.load(Relaxed) >= goal;
        wait_until("receipts", || reached() || self.thread.is_finished());
        assert!(reached(), "publishing stopped");
    }

    pub fn finish(self) -> Published {
        self.stop.store(true, Relaxed);
        self.thread.join().unwrap()
    }
}

fn publish(mut producer: Producer, progress: &AtomicUsize, stop: &AtomicBool) -> Published {
    let mut confirmed = Vec::new();
    let mut writable = true;
    let failure = loop {
        let in_flight = producer.next - confirmed.len() as u64;
        if writable && in_flight < IN_FLIGHT && producer.next < MOST_MESSAGES && !stop.load(Relaxed)
        {
            // Receipts may still be readable after a write fails, and they count.
            writable = producer
                .try_post(Outgoing::new(content(producer.next)))
                .is_ok();
            continue;
        }
        if in_flight == 0 {
            break None;
        }
        match producer.try_outcome() {
            Ok(Ok(receipt)) => {
                assert_eq!(receipt.sequence_id, confirmed.len() as u64);
                confirmed.push(Id::from(&receipt.message_id.unwrap()));
                progress.store(confirmed.len(), Relaxed);
            }
            Ok(Err(error)) => break Some(error.message),
            Err(error) => break Some(error.to_string()),
        }
    };
    Published {
        name: producer.name,
        attempted: producer.next,
        confirmed,
        failure,
    }
}

/// Checks that the topic holds, of each producer, an undamaged prefix of its sends that covers
/// every receipt. Returns the ids of all entries.
pub fn audit(broker: &Broker, topic: &str, producers: &[Published]) -> Vec<Id> {
    let stored = broker.read_all(topic);
    assert!(stored.is_sorted_by(|a, b| a.id < b.id), "ids do not rise");
    let names: BTreeSet<_> = producers.iter().map(|producer| &producer.name).collect();
    assert_eq!(names.len(), producers.len(), "a generated name was reused");
    let mut audited = 0;
    for Published {
        name,
        attempted,
        confirmed,
        ..
    } in producers
    {
        let mut count = 0;
        for entry in stored
            .iter()
            .filter(|entry| entry.metadata.producer_name == *name)
        {
            assert_eq!(
                entry.number(),
                count as u64,
                "a gap or repeat from {name} at {:?}",
                entry.id
            );
            assert!(
                entry.payload == content(entry.number()),
                "{:?} is damaged",
                entry.id
            );
            assert_eq!(confirmed.get(count).unwrap_or(&entry.id), &entry.id);
            count += 1;
        }
        assert!(
            count >= confirmed.len(),
            "{:?} was confirmed to {name} and is lost",
            confirmed[count]
        );
        assert!(count as u64 <= *attempted);
        audited += count;
    }
    assert_eq!(audited, stored.len(), "entries that nobody sent");
    stored.iter().map(|entry| entry.id).collect()
}

/// What the consumers of one subscription were told, over all their connections.
#[derive(Default)]
pub struct Consumed {
    seen: BTreeSet<Id>,
    ack_sent: BTreeSet<Id>,
    ack_confirmed: BTreeSet<Id>,
}

impl Consumed {
    /// Acknowledges three in four messages, asking for receipts, until the connection ends.
    pub fn resume(
        mut self,
        broker: &Broker,
        topic: &str,
        subscription: &str,
        mut random: fastrand::Rng,
    ) -> JoinHandle<Self> {
        let mut consumer = broker.consumer(Subscribe::shared(topic, subscription));
        consumer.flow(10_000_000);
        let mut connection = consumer.connection;
        thread::spawn(move || {
            let mut pending = HashMap::new();
            while let Ok(frame) = connection.try_take(|_| true) {
                if frame.kind() == Type::Message {
                    let id = Delivery::from(frame).id;
                    assert!(
                        !self.ack_confirmed.contains(&id),
                        "{id:?} returned after its ack's receipt"
                    );
                    self.seen.insert(id);
                    if random.u8(..4) > 0 {
                        let request_id = Some(connection.next_request_id());
                        pending.insert(request_id, id);
                        self.ack_sent.insert(id);
                        let ack = CommandAck {
                            request_id,
                            ..Consumer::ack_command([id])
                        };
                        let _ = connection.try_write(&wire::frame(ack, &[]));
                    }
                } else if let Some(response) = frame.command.ack_response
                    && response.error.is_none()
                {
                    self.ack_confirmed.insert(pending[&response.request_id]);
                }
            }
            self
        })
    }

    pub fn audit(&self, broker: &Broker, topic: &str, subscription: &str, stored: &[Id]) {
        assert!(!self.ack_confirmed.is_empty(), "no ack was ever confirmed");
        for id in &self.seen {
            assert!(
                stored.binary_search(id).is_ok(),
                "{id:?} was delivered and is lost"
            );
        }
        let left: BTreeSet<_> = unacked(broker, topic, subscription)
            .iter()
            .map(|entry| entry.id)
            .collect();
        for id in stored {
            if left.contains(id) {
                assert!(
                    !self.ack_confirmed.contains(id),
                    "{id:?} returned after its ack's receipt"
                );
            } else {
                assert!(self.ack_sent.contains(id), "{id:?} is gone without an ack");
            }
        }
    }
}

/// All that an unattended subscription still delivers, up to a sentinel that is then acknowledged.
pub fn unacked(broker: &Broker, topic: &str, subscription: &str) -> Vec<Delivery> {
    let mut consumer = broker.consumer(Subscribe::exclusive(topic, subscription));
    let sentinel = broker.producer(topic).send("sentinel");
    let mut deliveries = consumer.read_through(sentinel);
    assert_eq!(deliveries.pop().unwrap().id, sentinel);
    consumer.ack([sentinel]);
    consumer.close();
    deliveries
}
