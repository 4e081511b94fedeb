//! The session with ZooKeeper, and its watches, across connections.
//!
//! The client library would reconnect by itself, but it then loses persistent watches and waits
//! ever longer between tries. So each connection runs on a runtime of its own, which is dropped at
//! the first trouble, and the session is resumed on the next.

use std::{sync::Arc, thread, time::Duration};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use parking_lot::Mutex;
use tokio::{
    sync::{broadcast, mpsc, oneshot, watch},
    time::{Instant, timeout, timeout_at},
};
use zookeeper_client::{AddWatchMode, Client, Error, EventType, SessionInfo, WatchedEvent};

use super::{Mount, cache::Cache};
use crate::metadata::{Change, MetadataError, Session, shared::is_within};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const CLOSE_TIME: Duration = Duration::from_secs(2);
const MAX_ORDERS: usize = 1024;

#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    pub epoch: u64,
}

#[derive(Clone)]
enum State {
    Up(Connection),
    Down { since: Instant, why: Arc<str> },
    Closed,
}

enum Order {
    /// Answered once every root is watched, and all events that have arrived are passed on.
    Settle(oneshot::Sender<()>),
    Close,
}

/// What the link's thread and its users share.
pub struct Common {
    pub mount: Mount,
    pub cache: Mutex<Cache>,
    pub changes: broadcast::Sender<Change>,
    pub session: watch::Sender<Session>,
    state: watch::Sender<State>,
    /// The paths to watch, and whether the present connection does. A few dozen at most.
    roots: Mutex<Vec<(String, bool)>>,
}

pub struct Link {
    pub common: Arc<Common>,
    pub patience: Duration,
    orders: mpsc::Sender<Order>,
}

impl Link {
    /// The session ends when the link is dropped.
    pub fn open(
        mount: Mount,
        session_timeout: Duration,
        patience: Duration,
        changes: broadcast::Sender<Change>,
    ) -> Result<Self, MetadataError> {
        let (since, why) = (Instant::now(), "it has not answered".into());
        let common = Arc::new(Common {
            mount,
            changes,
            cache: Mutex::default(),
            session: watch::Sender::new(Session {
                epoch: 0,
                is_connected: false,
            }),
            state: watch::Sender::new(State::Down { since, why }),
            roots: Mutex::default(),
        });
        let (orders, queue) = mpsc::channel(MAX_ORDERS);
        let keeper = Keeper {
            common: common.clone(),
            queue,
            session_timeout,
            session: None,
            epoch: 0,
        };
        let thread = thread::Builder::new().name("zookeeper".into());
        (thread.spawn(|| keeper.run())).map_err(|it| MetadataError::Unavailable(it.to_string()))?;
        Ok(Self {
            common,
            patience,
            orders,
        })
    }

    pub fn is_up(&self) -> bool {
        matches!(*self.common.state.borrow(), State::Up(_))
    }

    /// Waits out an outage, until that has lasted as long as an operation may.
    pub async fn connection(&self) -> Result<Connection, MetadataError> {
        let mut states = self.common.state.subscribe();
        loop {
            let state = states.borrow_and_update().clone();
            match state {
                State::Up(connection) => return Ok(connection),
                State::Closed => return Err(self.failure("the session is closed")),
                State::Down { since, why } => {
                    if timeout_at(since + self.patience, states.changed())
                        .await
                        .is_err()
                    {
                        return Err(self.failure(&why));
                    }
                }
            }
        }
    }

    pub fn failure(&self, why: &str) -> MetadataError {
        MetadataError::Unavailable(format!("ZooKeeper at {}: {why}", self.common.mount.servers))
    }

    /// In an outage it returns at once, since the next connection reports `Change::Unknown`.
    pub async fn watch(&self, root: &str) {
        {
            let mut roots = self.common.roots.lock();
            match roots.iter().find(|(known, _)| is_within(root, known)) {
                Some((_, true)) => return,
                Some((_, false)) => {}
                None => roots.push((root.into(), false)),
            }
        }
        self.settle().await;
    }

    /// Passes on the events that have arrived. False if the connection broke first.
    pub async fn settle(&self) -> bool {
        let (done, wait) = oneshot::channel();
        let mut states = self.common.state.subscribe();
        let settled =
            async { self.orders.send(Order::Settle(done)).await.is_ok() && wait.await.is_ok() };
        tokio::select! {
            biased;
            _ = states.wait_for(|it| !matches!(it, State::Up(_))) => false,
            is_settled = settled => is_settled,
        }
    }

    pub async fn close(&self) {
        let _ = self.orders.send(Order::Close).await;
        self.orders.closed().await;
    }
}

struct Keeper {
    common: Arc<Common>,
    queue: mpsc::Receiver<Order>,
    session_timeout: Duration,
    session: Option<SessionInfo>,
    epoch: u64,
}

type Events = SelectAll<BoxStream<'static, WatchedEvent>>;

impl Keeper {
    fn run(mut self) {
        loop {
            // It outlives the runtime, or dropping it would end the session.
            let mut client = None;
            let outcome = match tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
            {
                Ok(runtime) => runtime.block_on(self.attend(&mut client)),
                Err(error) => Err(Error::UnexpectedError(error.to_string())),
            };
            match outcome {
                Ok(()) => break,
                Err(error) => self.note_loss(&error),
            }
            if client.is_none() {
                thread::sleep(RETRY_PAUSE);
            }
        }
        self.common.state.send_replace(State::Closed);
        self.tell(false);
    }

    fn note_loss(&mut self, error: &Error) {
        let servers = &self.common.mount.servers;
        if *error == Error::SessionExpired && self.session.take().is_some() {
            tracing::warn!("the session with ZooKeeper at {servers} has expired");
            self.epoch += 1;
        }
        let why = match error {
            Error::NoHosts | Error::Timeout => "it cannot be reached".into(),
            other => other.to_string().into(),
        };
        self.common.state.send_modify(|state| {
            let since = match state {
                State::Down { since, .. } => *since,
                _ => {
                    tracing::warn!("lost the connection to ZooKeeper at {servers}");
                    Instant::now()
                }
            };
            *state = State::Down { since, why };
        });
        self.common
            .roots
            .lock()
            .iter_mut()
            .for_each(|it| it.1 = false);
        self.tell(false);
    }

    fn tell(&self, is_connected: bool) {
        let now = Session {
            epoch: self.epoch,
            is_connected,
        };
        (self.common.session).send_if_modified(|it| std::mem::replace(it, now) != now);
    }

    /// One connection's life. `Ok` once the link is closed.
    async fn attend(&mut self, kept: &mut Option<Client>) -> Result<(), Error> {
        let mut connector = Client::connector()
            .with_session_timeout(self.session_timeout)
            .with_fail_eagerly();
        if let Some(session) = &self.session {
            connector = connector.with_session(session.clone());
        }
        let closed = async { while let Some(Order::Settle(_)) = self.queue.recv().await {} };
        let client = tokio::select! {
            client = connector.connect(&self.common.mount.servers) => kept.insert(client?),
            () = closed => return Ok(()),
        };
        let is_first = self.session.replace(client.session().clone()).is_none() && self.epoch == 0;
        let (mut states, mut events) = (client.state_watcher(), Events::new());
        self.add_watches(client, &mut events).await?;
        self.common.cache.lock().doubt_all();
        let (epoch, own) = (self.epoch, client.clone());
        self.common
            .state
            .send_replace(State::Up(Connection { client: own, epoch }));
        self.add_watches(client, &mut events).await?;
        self.tell(true);
        if !is_first {
            tracing::info!(
                "connected to ZooKeeper at {} again",
                self.common.mount.servers
            );
            let _ = self.common.changes.send(Change::Unknown);
        }
        loop {
            tokio::select! {
                biased;
                _ = states.changed() => return Err(Error::ConnectionLoss),
                Some(event) = events.next() => self.pass_on(&event)?,
                order = self.queue.recv() => match order {
                    Some(Order::Settle(done)) => {
                        self.add_watches(client, &mut events).await?;
                        let _ = done.send(());
                    }
                    Some(Order::Close) | None => break,
                },
            }
        }
        drop(events);
        self.common.state.send_replace(State::Closed);
        *kept = None;
        let _ = timeout(CLOSE_TIME, states.changed()).await;
        Ok(())
    }

    async fn add_watches(&self, client: &Client, events: &mut Events) -> Result<(), Error> {
        let mut states = client.state_watcher();
        loop {
            let roots = self.common.roots.lock().clone();
            let Some(index) = roots.iter().position(|it| !it.1) else {
                return Ok(());
            };
            let path = self.common.mount.real(&roots[index].0);
            let watcher = tokio::select! {
                watcher = client.watch(&path, AddWatchMode::PersistentRecursive) => watcher?,
                _ = states.changed() => return Err(Error::ConnectionLoss),
            };
            events.push(Box::pin(stream::unfold(watcher, async |mut it| {
                Some((it.changed().await, it))
            })));
            self.common.roots.lock()[index].1 = true;
        }
    }

    /// A watcher must not be asked again after an event of the session.
    fn pass_on(&self, event: &WatchedEvent) -> Result<(), Error> {
        if event.event_type == EventType::Session {
            return Err(Error::ConnectionLoss);
        }
        let path = self.common.mount.shown(&event.path);
        let came_or_went = event.event_type != EventType::NodeDataChanged;
        self.common.cache.lock().changed(&path, came_or_went);
        let _ = self.common.changes.send(Change::Node(path.into()));
        Ok(())
    }
}
