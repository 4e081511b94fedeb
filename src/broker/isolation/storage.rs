//! The cap on what a tenant stores.
//!
//! Only the cap is stored. When a tenant comes to have one, or the broker starts, its logs are counted
//! once. From then on loaded topics report each change, and an unloaded one changes only by being
//! deleted. Nothing is counted for a tenant without a cap. In a cluster each broker counts the logs
//! that it serves, and again when its bundles change.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use super::{sharing::Stored, unless_damaged};
use crate::{
    broker::{
        Broker, BrokerError, TopicKind,
        catalog::{Catalog, FORMAT, tenant_path},
        lifecycle::for_all,
    },
    config::Config,
    metadata::Expect,
    names::TopicName,
};

pub const QUOTAS: &str = "/geminga/storage-quotas";
/// As a tenant's own limit: it has none, so the setting holds.
const UNSET: i64 = 0;
/// As a tenant's own limit: no cap, whatever the setting says.
const NO_CAP: i64 = -1;
/// Between two looks at the accounts, so that a tenant which hovers at a threshold costs little.
const PAUSE: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct QuotaRecord {
    format: u32,
    limit_bytes: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StorageQuota {
    /// The tenant's own.
    limit_bytes: Option<i64>,
    applied_limit_bytes: i64,
    used_bytes: u64,
    exceeded: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pressure {
    Low,
    /// Three quarters of the cap are used.
    High,
    Full,
}

#[derive(Default)]
struct Account {
    tenant: String,
    own_limit: AtomicI64,
    /// Odd while sizes are kept. It rises whenever that starts or stops, so no stale size gets in.
    epoch: AtomicU64,
    sizes: Mutex<HashMap<TopicName, u64>>,
    /// The sum of `sizes`.
    used: AtomicU64,
    /// What the other brokers last said that they have.
    elsewhere: AtomicU64,
    /// `sizes` has every log.
    is_counted: AtomicBool,
    /// The pressure that idle topics were last woken for.
    announced: AtomicU8,
    reviewing: tokio::sync::Mutex<()>,
    reviewed: watch::Sender<()>,
    wants_review: Arc<Notify>,
}

impl Account {
    fn cap(&self, config: &Config) -> Option<u64> {
        let limit = match self.own_limit.load(SeqCst) {
            UNSET => config.messaging.tenant_storage_quota_default_limit_bytes,
            own => own,
        };
        u64::try_from(limit).ok().filter(|&it| it > 0)
    }

    fn tracking(&self) -> Option<u64> {
        Some(self.epoch.load(SeqCst)).filter(|it| it % 2 == 1)
    }

    fn set_tracking(&self, on: bool) {
        let mut sizes = self.sizes.lock();
        if self.tracking().is_some() != on {
            self.is_counted.store(false, SeqCst);
            self.epoch.fetch_add(1, SeqCst);
            self.used.store(0, SeqCst);
            *sizes = HashMap::new();
        }
    }

    /// `size` is given the one that is known.
    fn note(&self, epoch: u64, log: &TopicName, size: impl FnOnce(Option<u64>) -> Option<u64>) {
        let mut sizes = self.sizes.lock();
        if self.tracking() != Some(epoch) {
            return;
        }
        let known = sizes.get_mut(log);
        let old = known.as_deref().copied();
        let new = size(old);
        match (known, new) {
            (Some(known), Some(new)) => *known = new,
            (None, Some(new)) => drop(sizes.insert(log.clone(), new)),
            (_, None) => drop(sizes.remove(log)),
        }
        let used = self.used.load(SeqCst) - old.unwrap_or(0) + new.unwrap_or(0);
        self.used.store(used, SeqCst);
    }

    fn total(&self) -> u64 {
        self.used.load(SeqCst) + self.elsewhere.load(SeqCst)
    }

    fn pressure(&self, cap: Option<u64>) -> Pressure {
        match cap.map(|cap| (self.total(), cap)) {
            Some((used, cap)) if used >= cap => Pressure::Full,
            Some((used, cap)) if used >= cap - cap / 4 => Pressure::High,
            _ => Pressure::Low,
        }
    }

    fn needs_review(&self, cap: Option<u64>) -> bool {
        let is_settled = match cap {
            Some(_) => self.is_counted.load(SeqCst),
            None => self.tracking().is_none(),
        };
        !is_settled || self.pressure(cap) as u8 != self.announced.load(SeqCst)
    }
}

/// A loaded topic's share of its tenant's account.
pub struct Usage {
    account: Arc<Account>,
    /// The epoch, and the size.
    reported: (u64, u64),
}

impl Usage {
    pub fn report(&mut self, log: &TopicName, bytes: u64, config: &Config) -> Pressure {
        let account = &self.account;
        if let Some(epoch) = account.tracking()
            && std::mem::replace(&mut self.reported, (epoch, bytes)) != (epoch, bytes)
        {
            account.note(epoch, log, |_| Some(bytes));
        }
        let cap = account.cap(config);
        if account.needs_review(cap) {
            account.wants_review.notify_one();
        }
        account.pressure(cap)
    }

    pub fn check(&self, config: &Config) -> Result<(), BrokerError> {
        let cap = self.account.cap(config);
        match cap.filter(|_| self.account.pressure(cap) == Pressure::Full) {
            Some(limit_bytes) => Err(BrokerError::TenantFull {
                tenant: self.account.tenant.clone(),
                limit_bytes,
            }),
            None => Ok(()),
        }
    }

    /// If `check` cannot tell yet, the time to ask again.
    pub fn counting(&self, config: &Config) -> Option<impl Future<Output = ()> + use<>> {
        self.account.cap(config)?;
        let mut reviewed = self.account.reviewed.subscribe();
        (!self.account.is_counted.load(SeqCst)).then(|| {
            self.account.wants_review.notify_one();
            async move { drop(reviewed.changed().await) }
        })
    }
}

#[derive(Default)]
pub struct Accounts {
    by_tenant: Mutex<HashMap<String, Arc<Account>>>,
    wants_review: Arc<Notify>,
}

fn path(tenant: &str) -> String {
    format!("{QUOTAS}/{tenant}")
}

fn counts(log: &TopicName) -> bool {
    log.is_persistent() && !log.is_system()
}

impl Accounts {
    fn get(&self, tenant: &str) -> Arc<Account> {
        let open = || {
            Arc::new(Account {
                tenant: tenant.to_owned(),
                wants_review: self.wants_review.clone(),
                ..Account::default()
            })
        };
        let mut accounts = self.by_tenant.lock();
        let account = accounts.entry(tenant.to_owned());
        account.or_insert_with(open).clone()
    }

    fn all(&self) -> Vec<Arc<Account>> {
        self.by_tenant.lock().values().cloned().collect()
    }

    /// `None` for a topic that no cap applies to.
    pub fn usage(&self, log: &TopicName) -> Option<Usage> {
        counts(log).then(|| Usage {
            account: self.get(log.namespace().tenant()),
            reported: (0, 0),
        })
    }

    pub(super) async fn load(&self, catalog: &Catalog) -> Result<(), BrokerError> {
        for account in self.all() {
            self.refresh(catalog, &account.tenant).await?;
        }
        for tenant in catalog.children(QUOTAS).await? {
            if catalog.exists(&tenant_path(&tenant)).await? {
                self.refresh(catalog, &tenant).await?;
            } else {
                catalog.remove(&path(&tenant)).await?;
            }
        }
        Ok(())
    }

    pub(in crate::broker) async fn refresh(
        &self,
        catalog: &Catalog,
        tenant: &str,
    ) -> Result<(), BrokerError> {
        let stored = unless_damaged(catalog.read_own::<QuotaRecord>(&path(tenant)).await)?;
        let limit = stored.map_or(UNSET, |(it, _)| it.limit_bytes);
        self.get(tenant).own_limit.store(limit, SeqCst);
        self.wants_review.notify_one();
        Ok(())
    }
}

impl Broker {
    fn accounts(&self) -> &Accounts {
        &self.0.context.budgets.accounts
    }

    /// For a tenant without a cap, this looks at each of its topics.
    pub async fn storage_quota(&self, tenant: &str) -> Result<StorageQuota, BrokerError> {
        self.tenant(tenant).await?;
        let account = self.accounts().get(tenant);
        let cap = self.review_everywhere(&account).await?;
        let used_bytes = match cap {
            Some(_) => account.total(),
            None => self
                .ask_all(Stored {
                    tenant: tenant.into(),
                })
                .await
                .into_iter()
                .map(|it| it.1)
                .sum::<Result<_, _>>()?,
        };
        Ok(StorageQuota {
            limit_bytes: Some(account.own_limit.load(SeqCst)).filter(|&it| it != UNSET),
            applied_limit_bytes: cap.map_or(NO_CAP, u64::cast_signed),
            used_bytes,
            exceeded: cap.is_some_and(|cap| used_bytes >= cap),
        })
    }

    /// `None` leaves the tenant to the setting. The cap is in force on return.
    pub async fn set_storage_quota(
        &self,
        tenant: String,
        limit_bytes: Option<i64>,
    ) -> Result<(), BrokerError> {
        if limit_bytes.is_some_and(|it| it <= 0 && it != NO_CAP) {
            let reason = format!("limitBytes must be above 0, or {NO_CAP} for no cap");
            return Err(BrokerError::Invalid(reason));
        }
        let store = |broker: Self| async move {
            let _turn = broker.tenancy_turn().await?;
            broker.tenant(&tenant).await?;
            let (catalog, path, format) = (&broker.0.catalog, path(&tenant), FORMAT);
            let written = match limit_bytes {
                Some(limit_bytes) => {
                    let record = QuotaRecord {
                        format,
                        limit_bytes,
                    };
                    catalog.write(&path, &record, Expect::Any).await.map(drop)
                }
                None => catalog.remove(&path).await,
            };
            // A write that reports a failure may still have been made.
            broker.accounts().refresh(catalog, &tenant).await?;
            written?;
            Ok(broker.accounts().get(&tenant))
        };
        let account = self.detach(store).await?;
        self.review_everywhere(&account).await.map(drop)
    }

    async fn review_everywhere(&self, account: &Arc<Account>) -> Result<Option<u64>, BrokerError> {
        if self.is_clustered() {
            for namespace in self.namespaces(&account.tenant).await? {
                self.place_namespace(&namespace).await?;
            }
            self.catch_up_others().await;
            self.exchange_shares().await;
        }
        self.review(account).await
    }

    pub(super) fn has_capped_tenants(&self) -> bool {
        self.accounts()
            .all()
            .iter()
            .any(|it| it.tracking().is_some())
    }

    pub(super) async fn stored_by_capped_tenants(
        &self,
    ) -> Result<BTreeMap<String, u64>, BrokerError> {
        let mut stored = BTreeMap::new();
        for account in self.accounts().all() {
            if self.review(&account).await?.is_some() {
                stored.insert(account.tenant.clone(), account.used.load(SeqCst));
            }
        }
        Ok(stored)
    }

    pub(super) async fn count_afresh(&self, tenant: &str) -> Result<u64, BrokerError> {
        self.count(&self.accounts().get(tenant), 0).await
    }

    /// A figure that is not `is_complete` may raise what is known, and not lower it.
    pub(super) fn note_stored_elsewhere(&self, stored: impl Fn(&str) -> u64, is_complete: bool) {
        let config = self.config();
        for account in self.accounts().all() {
            let floor = if is_complete {
                0
            } else {
                account.elsewhere.load(SeqCst)
            };
            account
                .elsewhere
                .store(stored(&account.tenant).max(floor), SeqCst);
            if account.needs_review(account.cap(&config)) {
                account.wants_review.notify_one();
            }
        }
    }

    /// After this broker has gained or lost a bundle of the tenant.
    pub(in crate::broker) fn recount_storage(&self, tenant: &str) {
        self.accounts().get(tenant).set_tracking(false);
        self.accounts().wants_review.notify_one();
    }

    /// The name, the cap and the bytes used of each tenant that has been counted.
    pub fn capped_tenants(&self) -> Vec<(String, u64, u64)> {
        let config = self.config();
        let row = |it: Arc<Account>| {
            let cap = it.cap(&config).filter(|_| it.is_counted.load(SeqCst))?;
            Some((it.tenant.clone(), cap, it.total()))
        };
        self.accounts().all().into_iter().filter_map(row).collect()
    }

    /// The last step of deleting a tenant. The caller holds the tenancy.
    pub(in crate::broker) async fn forget_storage_quota(
        &self,
        tenant: &str,
    ) -> Result<(), BrokerError> {
        self.accounts().by_tenant.lock().remove(tenant);
        Ok(self.0.catalog.remove(&path(tenant)).await?)
    }

    /// To be called when a log has been deleted, by whoever owns it.
    pub(in crate::broker) fn forget_storage(&self, log: &TopicName) {
        let account = self.accounts().get(log.namespace().tenant());
        if let Some(epoch) = account.tracking() {
            account.note(epoch, log, |_| None);
        }
    }

    /// Runs for ever, and sleeps while no account asks for it.
    pub(in crate::broker) async fn watch_tenant_storage(self) {
        let (broker, accounts) = (&self, self.accounts());
        loop {
            accounts.wants_review.notified().await;
            let review = |account: Arc<Account>| async move { broker.review(&account).await };
            let outcomes = for_all(accounts.all(), review).await;
            if let Some(error) = outcomes.into_iter().find_map(Result::err) {
                tracing::warn!("cannot count a tenant's storage: {error}");
                accounts.wants_review.notify_one();
                sleep(RETRY_DELAY).await;
            }
            sleep(PAUSE).await;
        }
    }

    /// Brings an account into line with its cap, which it returns.
    async fn review(&self, account: &Arc<Account>) -> Result<Option<u64>, BrokerError> {
        let _turn = account.reviewing.lock().await;
        let cap = account.cap(&self.config());
        account.set_tracking(cap.is_some());
        if let Some(epoch) = account.tracking()
            && !account.is_counted.load(SeqCst)
        {
            self.count(account, epoch).await?;
            account
                .is_counted
                .store(account.tracking() == Some(epoch), SeqCst);
        }
        account.reviewed.send_replace(());
        let pressure = account.pressure(cap);
        if account.announced.swap(pressure as u8, SeqCst) < pressure as u8 {
            let tenant = &account.tenant;
            if pressure == Pressure::Full {
                tracing::warn!(
                    "tenant {tenant} is at its storage cap, so its producers are refused"
                );
            }
            let loaded = self.loaded().into_iter();
            let own = loaded.filter(|(log, _)| log.namespace().tenant() == tenant);
            own.for_each(|(_, topic)| topic.wake());
        }
        Ok(cap)
    }

    /// Adds up the tenant's logs, and enters in the account those that have not reported.
    async fn count(&self, account: &Arc<Account>, epoch: u64) -> Result<u64, BrokerError> {
        let mut total = 0;
        let namespaces = match self.namespaces(&account.tenant).await {
            Err(BrokerError::NotFound(_)) => Vec::new(),
            namespaces => namespaces?,
        };
        for namespace in namespaces {
            let mut logs = self.logs().list(&namespace).await?;
            logs.retain(|log| counts(log) && self.serves(log));
            let measure = |log: TopicName| {
                let account = account.clone();
                self.detach(move |broker| async move {
                    let _hold = broker.share(&log).await?;
                    let bytes = broker.stored_bytes(&log).await?;
                    account.note(epoch, &log, |reported| reported.or(Some(bytes)));
                    Ok(bytes)
                })
            };
            for measured in for_all(logs, measure).await {
                match measured {
                    Ok(bytes) => total += bytes,
                    Err(BrokerError::NotFound(_)) => {}
                    Err(BrokerError::Storage(damage)) => {
                        tracing::warn!("a topic of {namespace} is not counted: {damage}");
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(total)
    }

    /// The caller holds the topic.
    async fn stored_bytes(&self, log: &TopicName) -> Result<u64, BrokerError> {
        if self.if_loaded(log).is_none()
            && let Some(bytes) = self.logs().stored_bytes(log).await?
        {
            return Ok(bytes);
        }
        let topic = self.load(log, &TopicKind::Plain).await?;
        Ok(topic.stats().await?.storage_bytes)
    }
}
