//! What an operator changes while the broker runs: the live settings, which lie over those that it
//! started with, and whether it runs at all.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;
use tokio::sync::{Mutex, Notify};

use super::{Broker, BrokerError, catalog::Catalog, cluster_locks::LockName, locks::Scope};
use crate::{
    config::{Config, ConfigError, HIDDEN, declaration},
    metadata::Expect,
};

pub(super) const PATH: &str = "/admin/configuration";

/// Values as they were sent, by key.
type Stored = BTreeMap<String, String>;

pub(super) struct Settings {
    started_with: Arc<Config>,
    current: RwLock<Arc<Config>>,
    /// Held until every topic is told, so that they learn of changes in order.
    turn: Mutex<()>,
    stop_asked: Notify,
}

impl Settings {
    pub async fn load(started_with: Arc<Config>, catalog: &Catalog) -> Result<Self, BrokerError> {
        let stored = read(catalog).await?;
        let (current, doubts) = overlay(&started_with, &stored);
        if !stored.is_empty() {
            let keys = Vec::from_iter(stored.keys().map(String::as_str)).join(", ");
            tracing::info!(
                "dynamic configuration is stored for {}",
                keys.escape_debug()
            );
        }
        doubts.iter().for_each(|doubt| tracing::warn!("{doubt}"));
        Ok(Self {
            started_with,
            current: RwLock::new(Arc::new(current)),
            turn: Mutex::default(),
            stop_asked: Notify::new(),
        })
    }

    pub fn current(&self) -> Arc<Config> {
        self.current.read().clone()
    }
}

async fn read(catalog: &Catalog) -> Result<Stored, BrokerError> {
    let stored = catalog.read(PATH).await?;
    Ok(stored.map(|(stored, _)| stored).unwrap_or_default())
}

/// A stored value that cannot be used is reported and passed over, since only a running broker can
/// remove it.
fn overlay(base: &Config, stored: &Stored) -> (Config, Vec<String>) {
    let mut config = base.clone();
    let doubts = stored.iter().filter_map(|(key, value)| {
        let passed_over = |error| Some(format!("a stored setting has no effect: {error}"));
        config.set_live(key, value).unwrap_or_else(passed_over)
    });
    let doubts = doubts.collect();
    (config, doubts)
}

fn refused(error: ConfigError) -> BrokerError {
    BrokerError::Invalid(error.to_string())
}

impl Broker {
    /// Those that were set over REST. A key that we do not know may hold a secret.
    pub async fn stored_settings(&self) -> Result<Stored, BrokerError> {
        let mut stored = read(&self.0.catalog).await?;
        for (key, value) in &mut stored {
            if declaration(key).is_none_or(|it| it.is_secret()) {
                *value = HIDDEN.to_owned();
            }
        }
        Ok(stored)
    }

    /// `None` goes back to the value that the broker started with. On return, every loaded topic
    /// has the change ahead of any later request.
    pub async fn change_setting(
        &self,
        key: String,
        value: Option<String>,
    ) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            let (settings, catalog) = (&broker.0.settings, &broker.0.catalog);
            let _turn = settings.turn.lock().await;
            let _everywhere = broker.cluster_lock(LockName::Settings).await?;
            let mut stored = read(catalog).await?;
            let was_stored = stored.remove(&key).is_some();
            if value.is_some() || !was_stored {
                let mut trial = overlay(&settings.started_with, &stored).0;
                let doubt = trial.set_live(&key, value.as_deref().unwrap_or_default());
                if let Some(doubt) = doubt.map_err(refused)? {
                    tracing::warn!("{doubt}");
                }
            }
            let verb = if value.is_some() { "set" } else { "deleted" };
            stored.extend(value.map(|value| (key.clone(), value)));
            let written = catalog.write(PATH, &stored, Expect::Any).await;
            match written {
                Ok(_) => tracing::info!("dynamic configuration: {} is {verb}", key.escape_debug()),
                // A write that reports a failure may still have been made.
                Err(_) => stored = read(catalog).await?,
            }
            let config = overlay(&settings.started_with, &stored).0;
            broker.put_in_force(Arc::new(config)).await?;
            Ok(written.map(drop)?)
        })
        .await
    }

    /// After another broker may have changed them.
    pub(super) async fn reread_settings(&self) -> Result<(), BrokerError> {
        let settings = &self.0.settings;
        let _turn = settings.turn.lock().await;
        let config = overlay(&settings.started_with, &read(&self.0.catalog).await?).0;
        self.put_in_force(Arc::new(config)).await
    }

    async fn put_in_force(&self, config: Arc<Config>) -> Result<(), BrokerError> {
        *self.0.settings.current.write() = config.clone();
        self.grants_changed();
        // A load shares its namespace. So those that have read the old settings end before this
        // does, and their topics are among the loaded ones.
        if self.is_clustered() {
            // There its holder may be waiting for another broker, and a load holds its log too.
            for log in self.0.locks.busy_logs() {
                self.0.locks.exclusive(Scope::Log(log)).await;
            }
        } else {
            for name in self.all_namespaces().await {
                self.0.locks.exclusive(Scope::Namespace(name)).await;
            }
        }
        for (_, topic) in self.loaded() {
            topic.set_config(config.clone());
        }
        self.refresh_policies().await;
        Ok(())
    }

    pub fn ask_to_stop(&self) {
        self.0.settings.stop_asked.notify_one();
    }

    /// For the one task that runs the node.
    pub async fn asked_to_stop(&self) {
        self.0.settings.stop_asked.notified().await;
    }
}
