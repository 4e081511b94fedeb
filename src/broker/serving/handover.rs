//! Giving bundles up, and what becomes of their topics.
//!
//! The claim is marked before clients are detached, so that their lookups wait for the heir rather
//! than return here and back off.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::{Adopt, HandOver, Seat, Unit, claims};
use crate::{
    broker::{Broker, BrokerError, bundles::Bundle, lifecycle::for_all, locks::Scope},
    cluster::{Member, Notice},
    names::NamespaceName,
};

/// A load that takes longer is not waited for. It closes its topic when it ends.
const TENURE_PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

impl Broker {
    /// Has the owners hand the bundle, or all of the namespace, to `to` or to whoever suits.
    pub(in crate::broker) async fn move_bundles(
        &self,
        namespace: &NamespaceName,
        within: Option<Bundle>,
        to: Option<Member>,
    ) -> Result<(), BrokerError> {
        let (seat, to) = (self.seat()?, to.map(|it| it.id));
        let mut owners = Vec::from_iter(
            claims::overlapping(seat, namespace, within)
                .await?
                .into_iter()
                .map(|it| it.1.broker),
        );
        owners.sort_by(|a, b| a.id.cmp(&b.id));
        owners.dedup_by(|a, b| a.id == b.id);
        if let (Some(bundle), Some(_), []) = (within, &to, &owners[..]) {
            let unit = (namespace.clone(), bundle);
            return self
                .ask(&self.find_heir(&unit, to, None).await?, Adopt { unit })
                .await;
        }
        let call = HandOver {
            namespace: namespace.clone(),
            within,
            to,
        };
        join_all(owners.iter().map(|it| self.ask(it, call.clone())))
            .await
            .into_iter()
            .collect()
    }

    pub(super) async fn hand_over_within(
        self,
        namespace: NamespaceName,
        within: Option<Bundle>,
        to: Option<String>,
    ) -> Result<(), BrokerError> {
        let seat = self.seat()?;
        seat.store.sync().await?;
        self.follow_bundles(&namespace).await?;
        let units = seat.units().into_iter().map(|it| it.0);
        let units = units
            .filter(|it| it.0 == namespace && within.is_none_or(|within| it.1.overlaps(within)));
        for_all(units.collect(), |unit| {
            self.hand_over(seat, unit, to.clone())
        })
        .await;
        Ok(())
    }

    /// After the namespace's bundles may have changed.
    pub(in crate::broker) async fn follow_bundles(
        &self,
        namespace: &NamespaceName,
    ) -> Result<(), BrokerError> {
        let seat = self.seat()?;
        for_all(self.recut(seat, namespace).await?, |unit| {
            self.give_up(seat, unit)
        })
        .await;
        Ok(())
    }

    pub fn pace_handover(&self, bundles_per_second: u32) {
        self.0
            .seat
            .iter()
            .for_each(|it| it.pace.store(bundles_per_second, Relaxed));
    }

    /// The first step of shutting down. Without the metadata store there is nothing to be gained.
    pub(in crate::broker) async fn leave_cluster(&self) {
        let Some(seat) = &self.0.seat else { return };
        let mut session = seat.store.session();
        let leave = async {
            if let Err(error) = seat.membership.leave().await {
                tracing::warn!("the other brokers cannot be told that this one leaves: {error}");
            }
            loop {
                let pace = Some(seat.pace.load(Relaxed) as usize).filter(|&it| it > 0);
                let units = Vec::from_iter(
                    seat.units()
                        .into_iter()
                        .map(|it| it.0)
                        .take(pace.unwrap_or(usize::MAX)),
                );
                if units.is_empty() {
                    return;
                }
                for_all(units, |unit| self.hand_over(seat, unit, None)).await;
                sleep(Duration::from_millis(pace.map_or(1, |_| 1000))).await;
            }
        };
        tokio::select! {
            () = leave => {}
            _ = session.wait_for(|it| !it.is_connected) => {}
        }
    }

    /// Another broker may have served the bundles since the session ended, so none is kept.
    pub(super) async fn follow_session(&self, seat: &Seat) {
        let mut session = seat.store.session();
        while session.changed().await.is_ok() {
            let epoch = session.borrow_and_update().epoch;
            let is_lost = |it: &(Unit, super::Holding)| it.1.epoch != epoch && !it.1.is_closing;
            while let lost @ [_, ..] = &Vec::from_iter(seat.units().into_iter().filter(is_lost))[..]
            {
                tracing::warn!(
                    "the session has ended, so {} bundles are given up",
                    lost.len()
                );
                join_all(lost.iter().map(|it| self.give_up(seat, it.0.clone()))).await;
            }
        }
    }

    async fn hand_over(&self, seat: &Seat, unit: Unit, to: Option<String>) {
        let heir = self.find_heir(&unit, to, Some(self.id().to_owned())).await;
        self.give_up(seat, unit.clone()).await;
        // Failing that, the next lookup or the leader's next round finds it an owner.
        if let Ok(heir) = heir {
            let _ = self.ask(&heir, Adopt { unit }).await;
        }
    }

    async fn give_up(&self, seat: &Seat, unit: Unit) {
        let (namespace, bundle) = &unit;
        let turn = self
            .0
            .locks
            .exclusive(Scope::Bundles(namespace.clone()))
            .await;
        let epoch = match seat
            .held
            .lock()
            .get_mut(namespace)
            .and_then(|it| it.get_mut(bundle))
        {
            Some(holding) if !holding.is_closing => {
                holding.is_closing = true;
                holding.epoch
            }
            _ => return,
        };
        drop(turn);
        if seat.store.session().borrow().epoch == epoch {
            let _ = seat
                .store
                .claim(&claims::path(&unit), Notice::of_owner(&self.0.member, true))
                .await;
        }
        let is_within =
            |log: &crate::names::TopicName| log.namespace() == namespace && bundle.contains(log);
        let mut tenures = seat.tenures.subscribe();
        let _ = timeout(
            TENURE_PATIENCE,
            tenures.wait_for(|all| !all.keys().any(is_within)),
        )
        .await
        .is_ok();
        self.coordinators_leaving(namespace, *bundle);
        let logs = self.loaded().into_iter().map(|it| it.0).filter(is_within);
        join_all(logs.map(async |log| self.unload_or_log(&log).await)).await;
        self.forget_transient(is_within).await;
        self.0.context.admissions.forget_topics(is_within);
        self.release_claim(seat, &unit).await;
        let mut held = seat.held.lock();
        if let Some(all) = held.get_mut(namespace) {
            all.remove(bundle);
            if all.is_empty() {
                held.remove(namespace);
            }
        }
        drop(held);
        self.recount_storage(namespace.tenant());
        tracing::info!("this broker no longer serves {namespace}/{bundle}");
    }

    pub(super) async fn release_claim(&self, seat: &Seat, unit: &Unit) {
        while seat.store.release(&claims::path(unit)).await.is_err() && self.check_running().is_ok()
        {
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Just before the bundle's topics can be loaded.
    pub(super) fn bundle_coming(&self, namespace: &NamespaceName, bundle: Bundle) {
        self.0
            .context
            .admissions
            .forget_topics(|log| log.namespace() == namespace && bundle.contains(log));
        self.doubt_admissions();
    }

    pub(super) fn bundle_gained(&self, namespace: &NamespaceName) {
        self.0
            .policies
            .change(|agenda| agenda.namespaces.insert(namespace.clone()));
        self.recount_storage(namespace.tenant());
        self.coordinators_gained(namespace);
    }
}
