//! What the leader does: it places bundles, asks for loads, and moves and splits bundles. All that
//! it knows can be asked for again, so a new leader starts empty.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{
    Assign, Report, Seat, Unit,
    load::Work,
    placing::{self, Isolation, Loads, Rivals},
    shedding::Shedder,
};
use crate::{
    broker::{Broker, BrokerError, lifecycle::for_all},
    cluster::Member,
    config::{Config, policy_names::SplitAlgorithm},
    names::NamespaceName,
};

/// A broker that gets no answer from the leader in this time decides for itself.
const ASSIGN_TIME: Duration = Duration::from_secs(2);
/// Whoever asks within this time gets the same answer.
const ASSIGNMENT_HOLDS: Duration = Duration::from_secs(10);
/// Between looks for bundles without an owner, whose retention and timeouts no one would see to.
/// The first is as late, so that brokers which start together all get some.
const SWEEP_PAUSE: Duration = Duration::from_secs(60);
/// The weight of the past in a broker's usage.
const SMOOTHING: f64 = 0.5;
/// Asking takes at most a twentieth of the time, however many topics there are.
const REST_FACTOR: u32 = 20;
/// But one slow answer costs at most so many rounds.
const MOST_INTERVALS: u32 = 50;

#[derive(Default)]
pub struct Lead(Mutex<View>);

#[derive(Default)]
struct View {
    loads: Loads,
    /// The recent ones.
    assignments: HashMap<Unit, (String, Instant)>,
}

impl View {
    /// Shows the bundle with its heir, though no report does yet.
    fn shift(&mut self, unit: &Unit, heir: &str) {
        let mut work = Work::default();
        for load in self.loads.values_mut() {
            if let Some(index) = load.bundles.iter().position(|it| it.0 == *unit) {
                work = load.bundles.swap_remove(index).1;
            }
        }
        self.loads
            .entry(heir.into())
            .or_default()
            .bundles
            .push((unit.clone(), work));
    }
}

fn is_oversized(config: &Config, work: &Work) -> bool {
    let (settings, limits) = (&config.balancing, &config.policies);
    work.topics > 1
        && (work.topics > settings.bundle_max_topics.into()
            || (settings.bundle_max_clients > 0
                && work.clients > settings.bundle_max_clients as u64)
            || work.messages > limits.bundle_max_message_rate.into()
            || work.bytes > f64::from(limits.bundle_max_bandwidth_mb) * f64::from(1 << 20))
}

impl Broker {
    pub(super) async fn find_heir(
        &self,
        unit: &Unit,
        wanted: Option<String>,
        avoid: Option<String>,
    ) -> Result<Member, BrokerError> {
        let leaver = (self.seat()?.membership.is_leaving()).then(|| self.id().to_owned());
        if let Some(leader) = self.leader().filter(|it| it.id != self.id()) {
            let call = Assign {
                unit: unit.clone(),
                wanted: wanted.clone(),
                avoid: avoid.clone(),
                leaver: leaver.clone(),
            };
            if let Ok(Ok(heir)) = timeout(ASSIGN_TIME, self.ask(&leader, call)).await {
                return Ok(heir);
            }
        }
        self.assign(unit.clone(), wanted, avoid, leaver).await
    }

    async fn takers(&self, seat: &Seat) -> Vec<Member> {
        let is_up = async |it: Member| {
            let is_fit = match it.id == self.id() {
                true => !seat.membership.is_leaving(),
                false => !it.is_leaving && !seat.transport.is_down(&it).await,
            };
            is_fit.then_some(it)
        };
        join_all(self.members().into_iter().map(is_up))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// `avoid` is chosen only if no other may be.
    pub(super) async fn assign(
        &self,
        unit: Unit,
        wanted: Option<String>,
        avoid: Option<String>,
        leaver: Option<String>,
    ) -> Result<Member, BrokerError> {
        let (seat, config, namespace) = (self.seat()?, self.config(), &unit.0);
        let (mut takers, rivals) = (self.takers(seat).await, self.rivals(namespace).await?);
        takers.retain(|it| Some(&it.id) != leaver.as_ref());
        let isolation = Isolation::new(&self.own_isolation().await?, &takers);
        let mut view = seat.lead.0.lock();
        view.assignments
            .retain(|_, it| it.1.elapsed() < ASSIGNMENT_HOLDS);
        let earlier = view
            .assignments
            .get(&unit)
            .map(|it| it.0.clone())
            .filter(|_| avoid.is_none());
        let named = wanted
            .or(earlier)
            .and_then(|id| takers.iter().find(|it| it.id == id));
        let heir = named.or_else(|| {
            let mut allowed = isolation.allowed(namespace, &view.loads);
            if allowed.len() > 1 {
                allowed.retain(|it| Some(&it.id) != avoid.as_ref());
            }
            placing::choose(
                allowed,
                namespace,
                &rivals,
                &view.loads,
                config.balancing.overloaded_percent.into(),
            )
        });
        let heir = heir.ok_or_else(|| {
            BrokerError::Unavailable(format!("no broker that may serve {namespace} is running"))
        })?;
        view.shift(&unit, &heir.id);
        view.assignments
            .insert(unit, (heir.id.clone(), Instant::now()));
        Ok(heir.clone())
    }

    async fn rivals(&self, namespace: &NamespaceName) -> Result<Rivals, BrokerError> {
        let mut rivals = Rivals::default();
        let Some(group) = self.local_policies(namespace).await?.anti_affinity else {
            return Ok(rivals);
        };
        let served = {
            let view = self.seat()?.lead.0.lock();
            BTreeSet::from_iter(
                view.loads
                    .values()
                    .flat_map(|it| &it.bundles)
                    .map(|it| it.0.0.clone()),
            )
        };
        for other in served.into_iter().filter(|it| it != namespace) {
            if self
                .local_policies(&other)
                .await
                .is_ok_and(|it| it.anti_affinity.as_ref() == Some(&group))
            {
                rivals.namespaces.insert(other);
            }
        }
        rivals.domains = self.own_failure_domains().await?;
        Ok(rivals)
    }

    pub(super) async fn lead(&self, seat: &Seat) {
        let mut roll = seat.membership.roll();
        let is_own = |it: &Option<Member>| it.as_ref().is_some_and(|it| it.id == self.id());
        // A leader that takes over from another has that one's bundles to place.
        let mut is_successor = !is_own(&roll.borrow().leader);
        while roll.wait_for(|it| is_own(&it.leader)).await.is_ok() {
            tokio::select! {
                _ = roll.wait_for(|it| !is_own(&it.leader)) => {}
                _ = async { tokio::join!(self.balance(seat), self.place_orphans(seat, is_successor)) } => {}
            }
            is_successor = true;
        }
    }

    async fn place_orphans(&self, seat: &Seat, mut is_due: bool) {
        let mut roll = seat.membership.roll();
        loop {
            let known = Vec::from_iter(
                roll.borrow_and_update()
                    .members
                    .iter()
                    .map(|it| it.id.clone()),
            );
            if is_due {
                let place =
                    |name: NamespaceName| async move { (self.place_namespace(&name).await, name) };
                for (outcome, name) in for_all(self.all_namespaces().await, place).await {
                    if let Err(error) = outcome {
                        tracing::debug!("{name} has bundles without an owner: {error}");
                    }
                }
            }
            let has_lost_one = roll.wait_for(|now| {
                known
                    .iter()
                    .any(|id| now.members.iter().all(|it| it.id != *id))
            });
            let _ = timeout(SWEEP_PAUSE, has_lost_one).await.is_ok();
            is_due = true;
        }
    }

    async fn balance(&self, seat: &Seat) {
        let (mut shedder, mut compared) = (Shedder::default(), Instant::now());
        loop {
            let (config, started) = (self.config(), Instant::now());
            let loads = self.gather_loads(seat).await;
            let pause = Duration::from_millis(config.balancing.report_interval_ms.into());
            let pause = (started.elapsed() * REST_FACTOR)
                .min(SWEEP_PAUSE)
                .clamp(pause, pause * MOST_INTERVALS);
            let compares = compared.elapsed().as_secs_f64()
                >= config.balancing.shedding_interval_minutes * 60.0;
            if compares {
                compared = Instant::now();
            }
            let shedder = (compares && config.balancing.shedding_enabled).then_some(&mut shedder);
            if config.balancing.enabled
                && let Err(error) = self.improve(seat, &loads, shedder).await
            {
                tracing::warn!("bundles cannot be balanced now: {error}");
            }
            sleep(pause).await;
        }
    }

    /// Returns those of the brokers that have answered and take bundles.
    async fn gather_loads(&self, seat: &Seat) -> Loads {
        let (asked, mut loads) = (Instant::now(), Loads::new());
        let replies = self.ask_all(Report {}).await;
        let mut view = seat.lead.0.lock();
        for (member, load) in replies.into_iter().filter(|it| !it.0.is_leaving) {
            let Ok(mut load) = load else { continue };
            if let Some(before) = view.loads.get(&member.id) {
                load.usage += (before.usage - load.usage) * SMOOTHING;
            }
            loads.insert(member.id, load);
        }
        view.loads.clone_from(&loads);
        let unreported = view
            .assignments
            .iter()
            .filter(|it| it.1.1 + ASSIGN_TIME > asked);
        for (unit, heir) in
            Vec::from_iter(unreported.map(|(unit, it)| (unit.clone(), it.0.clone())))
        {
            view.shift(&unit, &heir);
        }
        loads
    }

    async fn improve(
        &self,
        seat: &Seat,
        loads: &Loads,
        shedder: Option<&mut Shedder>,
    ) -> Result<(), BrokerError> {
        let (config, takers) = (self.config(), self.takers(seat).await);
        let isolation = Isolation::new(&self.own_isolation().await?, &takers);
        let placed = || {
            loads
                .iter()
                .flat_map(|(id, load)| load.bundles.iter().map(move |it| (id, &it.0, &it.1)))
        };
        let misplaced = placed().filter(|it| isolation.is_misplaced(&it.1.0, it.0));
        let mut moves = Vec::from_iter(misplaced.map(|it| (it.1.clone(), None)));
        if let Some(shedder) = shedder.filter(|_| moves.is_empty()) {
            let mut allowed = BTreeMap::new();
            for name in
                BTreeSet::from_iter(placed().filter(|it| it.2.weight() > 0.0).map(|it| &it.1.0))
            {
                let mut brokers = isolation.allowed(name, loads);
                self.rivals(name).await?.avoid(&mut brokers, loads);
                allowed.insert(name, brokers);
            }
            let may_go = |unit: &Unit, id: &str| allowed[&unit.0].iter().any(|it| it.id == id);
            let planned = shedder.plan(&config, loads, Instant::now(), may_go);
            moves.extend(
                planned
                    .into_iter()
                    .map(|(unit, id)| (unit, takers.iter().find(|it| it.id == id).cloned())),
            );
        }
        for ((namespace, bundle), to) in moves {
            tracing::info!(
                "moving {namespace}/{bundle} to {}",
                to.as_ref().map_or("a broker of its policy", |it| &it.id)
            );
            metrics::counter!("pulsar_lb_unload_bundle_total").increment(1);
            self.move_bundles(&namespace, Some(bundle), to).await?;
        }
        let oversized =
            placed().filter(|it| config.balancing.auto_split && is_oversized(&config, it.2));
        for (namespace, bundle) in Vec::from_iter(oversized.map(|it| it.1.clone())) {
            if self.bundles(&namespace).await?.iter().count()
                >= config.balancing.max_bundles as usize
            {
                continue;
            }
            // No one is there to give positions.
            let algorithm = Some(config.policies.default_split_algorithm)
                .filter(|it| *it != SplitAlgorithm::Positions);
            match self
                .split_bundle(
                    &namespace,
                    bundle,
                    algorithm.unwrap_or(SplitAlgorithm::Range),
                    Vec::new(),
                )
                .await
            {
                Err(BrokerError::Invalid(_)) => continue,
                outcome => outcome?,
            }
            tracing::info!("split {namespace}/{bundle}, which was over its limits");
            metrics::counter!("pulsar_lb_bundles_split_total").increment(1);
            if config.balancing.unload_after_split {
                self.spread_parts(&namespace, bundle).await?;
            }
        }
        Ok(())
    }

    /// After a split: the first part stays, and the others are placed afresh.
    async fn spread_parts(
        &self,
        namespace: &NamespaceName,
        whole: crate::broker::bundles::Bundle,
    ) -> Result<(), BrokerError> {
        let parts = Vec::from_iter(
            self.bundles(namespace)
                .await?
                .iter()
                .filter(|it| it.is_within(whole)),
        );
        for part in parts.into_iter().skip(1) {
            self.move_bundles(namespace, Some(part), None).await?;
        }
        Ok(())
    }
}
