//! The nodes by which bundles are owned.
//!
//! A claim may be wider than today's bundles, until its owner has followed a split. So claims are
//! looked up by range, and a new one stands only if no other broker's overlaps it afterwards.

use super::{Holding, Seat, Unit, moving};
use crate::{
    broker::{
        Broker, BrokerError,
        bundles::{Bundle, place},
        locks::Scope,
        stopping,
    },
    cluster::Notice,
    metadata::{Expect, MetadataError},
    names::{NamespaceName, TopicName},
};

fn folder(namespace: &NamespaceName) -> String {
    format!("/namespace/{namespace}")
}

pub fn path((namespace, bundle): &Unit) -> String {
    format!("{}/{bundle}", folder(namespace))
}

/// From the cache.
async fn matching(
    seat: &Seat,
    namespace: &NamespaceName,
    wanted: impl Fn(&Bundle) -> bool,
) -> Result<Vec<(Bundle, Notice)>, BrokerError> {
    let mut found = Vec::new();
    for name in seat.store.children_cached(&folder(namespace)).await? {
        let Some(bundle) = name.parse().ok().filter(&wanted) else {
            continue;
        };
        let path = path(&(namespace.clone(), bundle));
        if let Some(node) = seat.store.get_cached(&path).await? {
            let foreign = || {
                BrokerError::Unavailable(format!("{path} is held by a broker that is not Geminga"))
            };
            found.push((bundle, Notice::parse(&node.data).ok_or_else(foreign)?));
        }
    }
    Ok(found)
}

pub async fn covering(
    seat: &Seat,
    namespace: &NamespaceName,
    place: u32,
) -> Result<Option<(Bundle, Notice)>, BrokerError> {
    Ok(matching(seat, namespace, |it| it.covers(place))
        .await?
        .pop())
}

pub async fn overlapping(
    seat: &Seat,
    namespace: &NamespaceName,
    bundle: Option<Bundle>,
) -> Result<Vec<(Bundle, Notice)>, BrokerError> {
    seat.store.sync().await?;
    matching(seat, namespace, |it| {
        bundle.is_none_or(|bundle| bundle.overlaps(*it))
    })
    .await
}

impl Broker {
    /// Fails unless the store itself says that the log's bundle is this broker's. One that is cut off
    /// from it goes on serving, and does not know when its session has ended.
    pub(in crate::broker) async fn confirm_claim(
        &self,
        log: &TopicName,
    ) -> Result<(), BrokerError> {
        let Some(seat) = &self.0.seat else {
            return Ok(());
        };
        let (bundle, _) = (seat.holding(log.namespace(), place(log))).ok_or_else(moving)?;
        let path = path(&(log.namespace().clone(), bundle));
        match seat.store.holder(&path).await? {
            Some(claim) if claim.is_own => Ok(()),
            _ => Err(moving()),
        }
    }

    pub(super) async fn adopt_bundle(self, unit: Unit) -> Result<(), BrokerError> {
        let (seat, (namespace, bundle)) = (self.seat()?, &unit);
        let _turn = self
            .0
            .locks
            .exclusive(Scope::Bundles(namespace.clone()))
            .await;
        if seat
            .held
            .lock()
            .get(namespace)
            .is_some_and(|all| all.keys().any(|it| it.overlaps(*bundle)))
        {
            return Ok(());
        }
        for (stale, notice) in overlapping(seat, namespace, Some(*bundle)).await? {
            if notice.broker.id != self.id() {
                return Ok(());
            }
            self.evict(seat, &path(&(namespace.clone(), stale))).await?;
        }
        if seat.membership.is_leaving() {
            return Err(stopping());
        }
        let epoch = match seat
            .store
            .claim(&path(&unit), Notice::of_owner(&self.0.member, false))
            .await
        {
            Err(MetadataError::Conflict(_)) => return Ok(()),
            claimed => claimed?,
        };
        let is_alone = overlapping(seat, namespace, Some(*bundle))
            .await
            .is_ok_and(|it| it.len() == 1);
        let is_current = self
            .bundles(namespace)
            .await
            .is_ok_and(|all| all.iter().any(|it| it == *bundle));
        let stands = {
            let mut held = seat.held.lock();
            let stands = is_alone
                && is_current
                && !seat.membership.is_leaving()
                && seat.store.session().borrow().epoch == epoch;
            if stands {
                self.bundle_coming(namespace, *bundle);
                held.entry(namespace.clone()).or_default().insert(
                    *bundle,
                    Holding {
                        epoch,
                        is_closing: false,
                    },
                );
            }
            stands
        };
        if !stands {
            return Ok(seat.store.release(&path(&unit)).await?);
        }
        tracing::info!("this broker now serves {namespace}/{bundle}");
        self.bundle_gained(namespace);
        Ok(())
    }

    /// Removes a claim in this broker's name that it does not act on.
    async fn evict(&self, seat: &Seat, path: &str) -> Result<(), BrokerError> {
        let node = seat.store.get(path).await?;
        let own =
            node.filter(|it| Notice::parse(&it.data).is_some_and(|it| it.broker.id == self.id()));
        let Some(node) = own else { return Ok(()) };
        match seat.store.delete(path, Expect::Version(node.version)).await {
            Ok(()) | Err(MetadataError::NotFound(_) | MetadataError::Conflict(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Swaps each claim that has been split for claims on its parts, without a pause for its topics.
    /// Returns those that no longer fit the namespace, as after its deletion.
    pub(super) async fn recut(
        &self,
        seat: &Seat,
        namespace: &NamespaceName,
    ) -> Result<Vec<Unit>, BrokerError> {
        let _turn = self
            .0
            .locks
            .exclusive(Scope::Bundles(namespace.clone()))
            .await;
        let Some(held) = seat.held.lock().get(namespace).cloned() else {
            return Ok(Vec::new());
        };
        let current = match self.bundles(namespace).await {
            Err(BrokerError::NotFound(_)) => Vec::new(),
            bundles => Vec::from_iter(bundles?.iter()),
        };
        let mut misfits = Vec::new();
        for (whole, holding) in held
            .into_iter()
            .filter(|it| !it.1.is_closing && !current.contains(&it.0))
        {
            let parts = Vec::from_iter(current.iter().copied().filter(|it| it.overlaps(whole)));
            let mut fits = !parts.is_empty() && parts.iter().all(|it| it.is_within(whole));
            for &part in &parts {
                let claim = seat
                    .store
                    .claim(
                        &path(&(namespace.clone(), part)),
                        Notice::of_owner(&self.0.member, false),
                    )
                    .await;
                fits &= claim == Ok(holding.epoch);
                if !fits {
                    break;
                }
            }
            if !fits {
                for part in parts {
                    seat.store
                        .release(&path(&(namespace.clone(), part)))
                        .await?;
                }
                misfits.push((namespace.clone(), whole));
                continue;
            }
            if let Some(all) = seat.held.lock().get_mut(namespace) {
                all.remove(&whole);
                all.extend(parts.into_iter().map(|it| (it, holding)));
            }
            self.release_claim(seat, &(namespace.clone(), whole)).await;
        }
        Ok(misfits)
    }
}
