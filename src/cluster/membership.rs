//! Who is alive, and who leads. Each is a node that ends with its broker's session.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep},
};

use super::{Member, Notice};
use crate::metadata::{Expect, MetadataError, SharedStore};

const ROOT: &str = "/loadbalance";
pub const BROKERS: &str = "/loadbalance/brokers";
const LEADER: &str = "/loadbalance/leader";
const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Roll {
    /// By id.
    pub members: Vec<Member>,
    pub leader: Option<Member>,
}

pub struct Membership {
    store: Arc<dyn SharedStore>,
    own: watch::Sender<Member>,
    roll: watch::Sender<Roll>,
    /// What its node says, and in which session. Held for a round.
    shown: Mutex<Option<(Member, u64)>>,
}

impl Membership {
    /// A node under the same id is removed if it is from this machine, and otherwise given
    /// `patience` to expire. It is then a `Conflict`.
    pub async fn join(
        store: Arc<dyn SharedStore>,
        own: Member,
        patience: Duration,
    ) -> Result<Self, MetadataError> {
        let (path, deadline) = (format!("{BROKERS}/{}", own.id), Instant::now() + patience);
        while let Some(node) = store.get(&path).await? {
            if Notice::parse(&node.data).is_some_and(|it| it.broker.machine == own.machine) {
                let _ = store.delete(&path, Expect::Version(node.version)).await;
            } else if Instant::now() < deadline {
                sleep(RETRY_PAUSE).await;
            } else {
                return Err(MetadataError::Conflict(path));
            }
        }
        let joined = Self {
            store,
            own: watch::Sender::new(own),
            roll: Default::default(),
            shown: Mutex::default(),
        };
        joined.round().await?;
        Ok(joined)
    }

    pub fn own(&self) -> Member {
        self.own.borrow().clone()
    }

    pub fn is_leaving(&self) -> bool {
        self.own.borrow().is_leaving
    }

    pub fn roll(&self) -> watch::Receiver<Roll> {
        self.roll.subscribe()
    }

    /// Takes no more bundles, and gives up the lead.
    pub async fn leave(&self) -> Result<(), MetadataError> {
        self.own.send_modify(|it| it.is_leaving = true);
        self.round().await
    }

    pub async fn run(&self) {
        let mut session = self.store.session();
        loop {
            let round = async {
                let changes = self.store.watch(ROOT).await?;
                self.round().await.map(|()| changes)
            };
            let Ok(mut changes) = round.await else {
                sleep(RETRY_PAUSE).await;
                continue;
            };
            tokio::select! {
                _ = changes.next() => {}
                Ok(()) = session.changed() => {}
            }
        }
    }

    async fn round(&self) -> Result<(), MetadataError> {
        let (store, mut shown) = (&self.store, self.shown.lock().await);
        let (own, epoch) = (self.own(), store.session().borrow().epoch);
        if *shown != Some((own.clone(), epoch)) {
            let epoch = store
                .claim(&format!("{BROKERS}/{}", own.id), Notice::of_member(&own))
                .await?;
            *shown = Some((own.clone(), epoch));
        }
        let leader = self.elect(&own).await?;
        let read = async |id: String| store.get_cached(&format!("{BROKERS}/{id}")).await;
        let nodes =
            try_join_all(store.children_cached(BROKERS).await?.into_iter().map(read)).await?;
        let members = nodes
            .into_iter()
            .filter_map(|it| Some(Notice::parse(&it?.data)?.broker))
            .collect();
        let roll = Roll { members, leader };
        self.roll
            .send_if_modified(|it| std::mem::replace(it, roll.clone()) != roll);
        Ok(())
    }

    async fn elect(&self, own: &Member) -> Result<Option<Member>, MetadataError> {
        loop {
            let outcome = match self.store.holder(LEADER).await? {
                None if own.is_leaving => return Ok(None),
                None => {
                    let claimed = self.store.claim(LEADER, Notice::of_leader(own)).await;
                    claimed.map(|_| tracing::info!("this broker is the leader"))
                }
                Some(claim) => match Notice::parse(&claim.node.data).map(|it| it.broker) {
                    Some(_) if claim.is_own && own.is_leaving => self.store.release(LEADER).await,
                    Some(earlier_run) if !claim.is_own && earlier_run.id == own.id => {
                        self.store
                            .delete(LEADER, Expect::Version(claim.node.version))
                            .await
                    }
                    leader => return Ok(leader),
                },
            };
            match outcome {
                Ok(()) | Err(MetadataError::Conflict(_) | MetadataError::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
    }
}
