//! The rules that a setting's type and range cannot state.

use super::{Config, ConfigError, Scheme, listeners::Host, value::Value};
use crate::names::check_entity_name;

/// The key at fault, and why.
type Fault = (&'static str, String);

fn fault(key: &'static str, why: &str) -> Result<(), Fault> {
    Err((key, why.to_owned()))
}

impl Config {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        (self.check_addresses())
            .and_then(|()| self.check_listeners())
            .and_then(|()| self.check_security())
            .and_then(|()| self.check_order())
            .map_err(|(key, why)| ConfigError(format!("{}: {why}", self.describe(key))))
    }

    fn check_addresses(&self) -> Result<(), Fault> {
        if check_entity_name("cluster", &self.network.cluster_name).is_err() {
            let why = "expected a name of up to 255 letters, digits and - _ = : .";
            return fault("clusterName", why);
        }
        let advertised = self.network.advertised_address.as_deref();
        if advertised.is_some_and(|it| Host::parse(it).is_err()) {
            let why = "expected a host name or IP address, without scheme or port";
            return fault("advertisedAddress", why);
        }
        for (index, scheme) in Scheme::ALL.into_iter().enumerate() {
            let port = self.port(scheme).filter(|&port| port != 0);
            let mut earlier = Scheme::ALL[..index].iter();
            if let Some(other) = earlier.find(|&&it| port.is_some() && self.port(it) == port) {
                let why = format!("must differ from {}", self.describe(other.port_key()));
                return Err((scheme.port_key(), why));
            }
        }
        Ok(())
    }

    fn check_security(&self) -> Result<(), Fault> {
        let security = &self.security;
        if security.authorization_enabled && !security.authentication_enabled {
            return fault("authorizationEnabled", "needs authenticationEnabled=true");
        }
        if security.authentication_enabled
            && security.authentication_providers.is_empty()
            && security.anonymous_user_role.is_none()
        {
            return fault("authenticationEnabled", "needs authenticationProviders");
        }
        Ok(())
    }

    fn check_order(&self) -> Result<(), Fault> {
        let (ledgers, bookie) = (&self.ledgers, &self.bookie);
        let count = |key, value: Option<u32>| (key, value.map(f64::from));
        let ensemble = count(
            "managedLedgerDefaultEnsembleSize",
            ledgers.managed_ledger_default_ensemble_size,
        );
        let write = count(
            "managedLedgerDefaultWriteQuorum",
            ledgers.managed_ledger_default_write_quorum,
        );
        let ack = count(
            "managedLedgerDefaultAckQuorum",
            ledgers.managed_ledger_default_ack_quorum,
        );
        for (key, size) in [ensemble, write, ack] {
            if size == Some(0.0) {
                return fault(key, "expected at least 1");
            }
        }
        let earliest = count(
            "managedLedgerMinLedgerRolloverTimeMinutes",
            Some(ledgers.managed_ledger_min_ledger_rollover_time_minutes),
        );
        let latest = count(
            "managedLedgerMaxLedgerRolloverTimeMinutes",
            Some(ledgers.managed_ledger_max_ledger_rollover_time_minutes),
        );
        let warn = (
            "diskUsageWarnThreshold",
            Some(bookie.disk_usage_warn_threshold),
        );
        let full = ("diskUsageThreshold", Some(bookie.disk_usage_threshold));
        for ((low_key, low), (high_key, high)) in [
            (write, ensemble),
            (ack, write),
            (ack, ensemble),
            (warn, full),
            (earliest, latest),
        ] {
            if low.zip(high).is_some_and(|(low, high)| low > high) {
                let why = format!("must not be above {}", self.describe(high_key));
                return Err((low_key, why));
            }
        }
        Ok(())
    }
}
