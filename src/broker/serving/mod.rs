//! Which broker serves which topic. Standalone serves them all.
//!
//! A broker owns a bundle while its session holds the bundle's node. That only decides where
//! clients are sent: what keeps a former owner from writing is that loading a topic fences it.

mod claims;
mod handover;
mod leader;
mod load;
mod placing;
mod shedding;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, atomic::AtomicU32},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

pub(super) use self::load::Work;
use self::{
    leader::Lead,
    load::{CpuMeter, Load},
};
use super::{
    Broker, BrokerError,
    bundles::{Bundle, place},
    peers::calls,
};
use crate::{
    cluster::{Joining, Member, Membership, Transport},
    config::Config,
    metadata::{MetadataError, SharedStore},
    names::{NamespaceName, TopicName},
};

/// How long a lookup waits for a bundle that is on its way to another broker. Clients give up
/// after 30 s, and would come back later and later if they were sent to a dead one.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// ZooKeeper ends a session up to a tick late.
const EXPIRY_MARGIN: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Here,
    There(Box<Member>),
}

/// A bundle, with its namespace.
type Unit = (NamespaceName, Bundle);

#[derive(Clone, Copy)]
struct Holding {
    /// Of the session that has the claim.
    epoch: u64,
    is_closing: bool,
}

/// What a broker has only as one of several.
pub(super) struct Seat {
    pub store: Arc<dyn SharedStore>,
    pub transport: Arc<dyn Transport>,
    membership: Membership,
    held: Mutex<HashMap<NamespaceName, BTreeMap<Bundle, Holding>>>,
    /// How many each log has.
    tenures: Tenures,
    lead: Lead,
    cpu: CpuMeter,
    /// Bundles a second that a shutdown hands over. 0 is no limit.
    pace: AtomicU32,
}

type Tenures = Arc<watch::Sender<HashMap<TopicName, usize>>>;

/// A handover waits for it. Hold it briefly: for a load, not for a topic's life.
pub struct Tenure(Option<(Tenures, TopicName)>);

impl Drop for Tenure {
    fn drop(&mut self) {
        if let Some((tenures, log)) = self.0.take() {
            tenures.send_modify(|all| {
                if let Some(count) = all.remove(&log).filter(|&it| it > 1) {
                    all.insert(log, count - 1);
                }
            });
        }
    }
}

impl Seat {
    pub async fn take(
        config: &Config,
        Joining { store, transport }: Joining,
        own: Member,
    ) -> Result<Self, BrokerError> {
        let taken = format!(
            "another broker is running as {}; see advertisedAddress",
            own.id
        );
        let membership =
            match Membership::join(store.clone(), own, config.session_timeout() + EXPIRY_MARGIN)
                .await
            {
                Err(MetadataError::Conflict(_)) => return Err(BrokerError::AlreadyExists(taken)),
                joined => joined?,
            };
        Ok(Self {
            store,
            transport,
            membership,
            held: Mutex::default(),
            tenures: Arc::default(),
            lead: Lead::default(),
            cpu: CpuMeter::new(),
            pace: AtomicU32::new(0),
        })
    }

    fn holding(&self, namespace: &NamespaceName, place: u32) -> Option<(Bundle, Holding)> {
        let held = self.held.lock();
        held.get(namespace)?
            .iter()
            .find(|it| it.0.covers(place))
            .map(|it| (*it.0, *it.1))
    }

    fn units(&self) -> Vec<(Unit, Holding)> {
        let held = self.held.lock();
        let each = held.iter().flat_map(|(name, all)| {
            all.iter()
                .map(|(bundle, it)| ((name.clone(), *bundle), *it))
        });
        each.collect()
    }
}

impl Broker {
    pub fn is_clustered(&self) -> bool {
        self.0.seat.is_some()
    }

    /// The live brokers, by id. Does no I/O.
    pub fn members(&self) -> Vec<Member> {
        match &self.0.seat {
            Some(seat) => seat.membership.roll().borrow().members.clone(),
            None => vec![self.0.member.clone()],
        }
    }

    /// `None` during an election.
    pub fn leader(&self) -> Option<Member> {
        match &self.0.seat {
            Some(seat) => seat.membership.roll().borrow().leader.clone(),
            None => Some(self.0.member.clone()),
        }
    }

    pub fn is_leader(&self) -> bool {
        self.leader().is_some_and(|it| it.id == self.id())
    }

    /// Whether this broker owns the log's bundle now, and is not giving it up. Does no I/O.
    pub fn serves(&self, log: &TopicName) -> bool {
        (self.0.seat.as_ref()).is_none_or(|seat| {
            seat.holding(log.namespace(), place(log))
                .is_some_and(|it| !it.1.is_closing)
        })
    }

    /// `None` in standalone, which has them all.
    pub(super) fn held_bundles(&self) -> Option<Vec<Unit>> {
        Some(
            self.0
                .seat
                .as_ref()?
                .units()
                .into_iter()
                .map(|it| it.0)
                .collect(),
        )
    }

    /// Has the log's bundle assigned if nobody owns it. The topic need not exist.
    pub async fn owner_of(&self, log: &TopicName) -> Result<Owner, BrokerError> {
        match &self.0.seat {
            Some(seat) => Box::pin(self.owner_at(seat, log.namespace(), place(log))).await,
            None => Ok(Owner::Here),
        }
    }

    /// Fails with `Elsewhere` unless this broker is the log's owner.
    pub async fn require_owner(&self, log: &TopicName) -> Result<(), BrokerError> {
        match self.owner_of(log).await? {
            Owner::Here => Ok(()),
            Owner::There(owner) => Err(BrokerError::Elsewhere(owner)),
        }
    }

    /// Sees to it that each of the namespace's bundles has an owner.
    pub(super) async fn place_namespace(
        &self,
        namespace: &NamespaceName,
    ) -> Result<(), BrokerError> {
        let Some(seat) = &self.0.seat else {
            return Ok(());
        };
        for bundle in Vec::from_iter(self.bundles(namespace).await?.iter()) {
            if claims::covering(seat, namespace, bundle.start())
                .await?
                .is_none()
            {
                self.owner_at(seat, namespace, bundle.start()).await?;
            }
        }
        Ok(())
    }

    async fn owner_at(
        &self,
        seat: &Seat,
        namespace: &NamespaceName,
        place: u32,
    ) -> Result<Owner, BrokerError> {
        let (deadline, mut pause) = (Instant::now() + LOOKUP_PATIENCE, FIRST_PAUSE);
        let mut avoid = None;
        loop {
            let is_late = Instant::now() >= deadline;
            let holding = seat.holding(namespace, place);
            if holding.is_some_and(|it| !it.1.is_closing) {
                return Ok(Owner::Here);
            }
            self.check_running()?;
            let unowned = match claims::covering(seat, namespace, place).await? {
                _ if holding.is_some() => None,
                // From an earlier run, or a claim whose answer was lost.
                Some((bundle, notice)) if notice.broker.id == self.id() => {
                    Some((bundle, notice.broker))
                }
                Some((_, notice))
                    if is_late
                        || !(notice.is_closing || seat.transport.is_down(&notice.broker).await) =>
                {
                    return Ok(Owner::There(notice.broker.into()));
                }
                Some(_) => None,
                None => {
                    let bundle = self.bundles(namespace).await?.at(place);
                    Some((
                        bundle,
                        self.find_heir(&(namespace.clone(), bundle), None, avoid.take())
                            .await?,
                    ))
                }
            };
            if is_late {
                return Err(BrokerError::Unavailable(format!(
                    "a bundle of {namespace} has no owner yet"
                )));
            }
            if let Some((bundle, heir)) = unowned {
                match self
                    .ask(
                        &heir,
                        Adopt {
                            unit: (namespace.clone(), bundle),
                        },
                    )
                    .await
                {
                    Ok(()) => seat.store.sync().await?,
                    Err(BrokerError::Unavailable(_)) => avoid = Some(heir.id),
                    Err(error) => return Err(error),
                }
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// For work on a log that only its owner may do. It never waits.
    pub(super) fn tenure(&self, log: &TopicName) -> Result<Tenure, BrokerError> {
        let Some(seat) = &self.0.seat else {
            return Ok(Tenure(None));
        };
        // Counted first, so that a handover which begins now sees it.
        seat.tenures
            .send_modify(|all| *all.entry(log.clone()).or_default() += 1);
        let tenure = Tenure(Some((seat.tenures.clone(), log.clone())));
        self.serves(log).then_some(tenure).ok_or_else(moving)
    }

    /// Runs for the broker's life.
    pub(super) async fn keep_seat(self) {
        if let Some(seat) = &self.0.seat {
            tokio::join!(
                seat.membership.run(),
                self.follow_session(seat),
                self.lead(seat)
            );
        }
    }

    fn seat(&self) -> Result<&Seat, BrokerError> {
        self.0
            .seat
            .as_ref()
            .ok_or_else(|| BrokerError::NotAllowed("this broker is in no cluster".into()))
    }
}

pub(super) fn moving() -> BrokerError {
    BrokerError::Unavailable("the topic is moving to another broker".into())
}

calls! {
    /// To the leader, which may not have heard yet that the `leaver` leaves.
    Assign "assign" { unit: Unit, wanted: Option<String>, avoid: Option<String>, leaver: Option<String> } -> Member =
        |broker| broker.assign(unit, wanted, avoid, leaver).await;
    /// Succeeds also if the bundle has another owner by now.
    Adopt "adopt" { unit: Unit } -> () = |broker| broker.detach(|it| it.adopt_bundle(unit)).await;
    /// Of whatever the broker holds within the bundle, or the namespace.
    HandOver "hand-over" { namespace: NamespaceName, within: Option<Bundle>, to: Option<String> } -> () =
        |broker| broker.detach(|it| it.hand_over_within(namespace, within, to)).await;
    Report "load" {} -> Load = |broker| broker.measure_load().await;
}
