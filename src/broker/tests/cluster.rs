//! Several brokers in one process, on sessions of one store in memory.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use crate::{
    bookie::Bookie,
    broker::{Broker, Ports, serving::Owner},
    clock::TestClock,
    cluster::{Joining, Member, Transport},
    config::Config,
    ledger::{
        LedgerClient,
        testing::{FakeCluster, spec},
    },
    managed_ledger::LogStore,
    metadata::{MemorySession, SharedStore},
    names::TopicName,
};

/// The brokers that can be called, by id.
type Directory = Mutex<HashMap<String, Broker>>;

struct Wires(Weak<Directory>);

#[async_trait]
impl Transport for Wires {
    async fn call(&self, to: &Member, name: &'static str, request: Bytes) -> Result<Bytes, String> {
        let broker = (self.0.upgrade()).and_then(|all| all.lock().get(&to.id).cloned());
        let broker = broker.ok_or("the connection is refused")?;
        let reply = broker.answer(name, request, &[]).await;
        Ok(reply.unwrap_or_else(|| panic!("no table lists the call {name}")))
    }

    async fn is_down(&self, member: &Member) -> bool {
        self.0
            .upgrade()
            .is_none_or(|all| !all.lock().contains_key(&member.id))
    }
}

pub struct Team {
    pub ground: FakeCluster,
    pub brokers: Vec<Broker>,
    pub sessions: Vec<Arc<MemorySession>>,
    config: Config,
    clock: Arc<TestClock>,
    directory: Arc<Directory>,
}

impl Team {
    pub async fn start(count: usize, config: Config) -> Self {
        let mut team = Self {
            ground: FakeCluster::new(1),
            brokers: Vec::new(),
            sessions: Vec::new(),
            config,
            clock: Arc::new(TestClock::start()),
            directory: Arc::default(),
        };
        for _ in 0..count {
            team.add().await;
        }
        team
    }

    /// Starts one more broker, and lets the others hear of it.
    pub async fn add(&mut self) -> Broker {
        let (config, session) = (
            Arc::new(self.config.clone()),
            self.ground.metadata.session(),
        );
        let bookies = (self.ground.bookies.iter()).map(|it| it.clone() as Arc<dyn Bookie>);
        let ledgers = LedgerClient::new(session.clone(), bookies.collect(), self.clock.clone());
        let quorum = spec(1, 1, 1).quorum;
        let logs = LogStore::new(config.clone(), quorum, session.clone(), ledgers).clustered();
        let joining = Joining {
            store: session.clone(),
            transport: Arc::new(Wires(Arc::downgrade(&self.directory))),
        };
        let number = self.brokers.len() as u16;
        let ports = Ports {
            broker: 6650 + number,
            web: 8080 + number,
        };
        let broker = Broker::join(config, joining, logs, quorum, self.clock.clone(), ports);
        let broker = broker.await.unwrap();
        (self.directory.lock()).insert(broker.id().into(), broker.clone());
        self.brokers.push(broker.clone());
        self.sessions.push(session);
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        broker
    }

    /// As near to SIGKILL as one process allows: its session ends and nobody can call it. Its tasks
    /// run on, as those of a stale owner would.
    pub async fn kill(&self, index: usize) {
        self.directory.lock().remove(self.brokers[index].id());
        self.sessions[index].close().await;
    }

    /// The index of the log's owner, as the broker at `asked` sees it.
    pub async fn owner(&self, asked: usize, log: &TopicName) -> usize {
        match self.brokers[asked].owner_of(log).await.unwrap() {
            Owner::Here => asked,
            Owner::There(owner) => self
                .brokers
                .iter()
                .position(|it| it.id() == owner.id)
                .unwrap(),
        }
    }
}
