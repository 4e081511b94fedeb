//! Builds a `Config` from defaults, a file, the environment and `--set`, in that order. Only the
//! last value of a key counts. Every error and every warning is one line.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::File,
    io::{self, Read},
    path::Path,
};

use super::{
    Config, Scheme, declarations,
    listeners::Host,
    properties,
    unsupported::{self, OVERRIDDEN, UNSUPPORTED},
    value::Value,
};
use crate::names::check_entity_name;

const VARIABLE_PREFIX: &str = "PULSAR_PREFIX_";
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Longest key or value that a message repeats.
const MAX_SHOWN_CHARS: usize = 100;
/// Most unknown keys that the warning names.
const MAX_NAMED_KEYS: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

#[derive(Default)]
pub struct Sources<'a> {
    pub file: Option<&'a Path>,
    pub environment: Vec<(OsString, OsString)>,
    /// `KEY=VALUE` each.
    pub overrides: &'a [String],
}

struct Given {
    value: String,
    origin: String,
}

/// The last value of each key.
struct Merged(BTreeMap<String, Given>);

impl Sources<'_> {
    /// The settings, and the warnings to log.
    pub fn load(self) -> Result<(Config, Vec<String>), ConfigError> {
        let merged = self.merge()?;
        let mut config = Config::default();
        let (mut warnings, mut unknown) = (Vec::new(), Vec::new());
        for (key, Given { value, .. }) in &merged.0 {
            let refuse = |why: String| ConfigError(format!("{}: {why}", merged.describe(key)));
            let overridden = OVERRIDDEN
                .iter()
                .find(|(known, stock, _)| known == key && value.eq_ignore_ascii_case(stock));
            if !is_known(key) {
                unknown.push(key.as_str());
            } else if value.is_empty() {
                continue;
            } else if let Some(result) = config.set(key, value) {
                result.map_err(|expected| refuse(format!("expected {expected}")))?;
            } else if let Some((_, _, instead)) = overridden {
                warnings.push(format!("{} is overridden: {instead}", merged.describe(key)));
            } else if let Some(row) = unsupported::find(key) {
                if !row.is_off(value) {
                    let feature = row.feature;
                    return Err(refuse(format!(
                        "Geminga does not support {feature}; remove the setting to start"
                    )));
                }
            } else if !value.eq_ignore_ascii_case("true") {
                // What is left is a switch that is only ever overridden.
                return Err(refuse("expected true or false".to_owned()));
            }
        }
        // This is how Pulsar is told to speak nothing but TLS.
        let is_emptied = |key| {
            merged
                .0
                .get(key)
                .is_some_and(|it: &Given| it.value.is_empty())
        };
        let has_tls = config
            .security
            .broker_service_port_tls
            .or(config.security.web_service_port_tls)
            .is_some()
            || config
                .network
                .bind_addresses
                .iter()
                .any(|it| it.scheme.is_tls());
        config
            .network
            .broker_service_port
            .take_if(|_| has_tls && is_emptied("brokerServicePort"));
        config
            .network
            .web_service_port
            .take_if(|_| has_tls && is_emptied("webServicePort"));
        merged.check(&config)?;
        warnings.extend(summarize(&unknown));
        Ok((config, warnings))
    }

    fn merge(self) -> Result<Merged, ConfigError> {
        let mut merged = BTreeMap::new();
        let mut give = |key: &str, value: &str, origin: String| {
            let value = value.trim().to_owned();
            merged.insert(key.to_owned(), Given { value, origin });
        };
        if let Some(path) = self.file {
            let name = path.to_string_lossy().escape_debug().to_string();
            let bytes = read_limited(path)
                .map_err(|cause| ConfigError(format!("cannot read --config {name}: {cause}")))?;
            let parsed = properties::parse(&bytes);
            for property in parsed.map_err(|fault| ConfigError(format!("{name} {fault}")))? {
                let origin = format!("{name} line {}", property.line);
                give(&property.key, &property.value, origin);
            }
        }
        for (name, value) in &self.environment {
            let name = name.to_string_lossy();
            if let Some(key) = name.strip_prefix(VARIABLE_PREFIX) {
                give(key, &value.to_string_lossy(), format!("variable {name}"));
            }
        }
        for pair in self.overrides {
            let (key, value) = pair
                .split_once('=')
                .ok_or_else(|| ConfigError(format!("--set {}: expected KEY=VALUE", shown(pair))))?;
            let key = key.trim();
            if !is_known(key) {
                let hint = closest(key, (key.len() / 3).max(2)).map_or_else(
                    || "`geminga standalone --help` lists the settings".to_owned(),
                    |known| format!("did you mean {known}?"),
                );
                let key = shown(key);
                return Err(ConfigError(format!("--set {key}: unknown setting; {hint}")));
            }
            give(key, value, "--set".to_owned());
        }
        Ok(Merged(merged))
    }
}

impl Merged {
    /// `key=value (origin)`.
    fn describe(&self, key: &str) -> String {
        match self.0.get(key).filter(|given| !given.value.is_empty()) {
            Some(Given { value, origin }) => format!("{key}={} ({origin})", shown(value)),
            None => {
                let declared = declarations().find(|declared| declared.key == key);
                let default = declared.map_or("", |declared| declared.default);
                format!("{key}={default} (the default)")
            }
        }
    }

    /// The rules that a setting's type and range cannot state.
    fn check(&self, config: &Config) -> Result<(), ConfigError> {
        let refuse = |key, why: &str| Err(ConfigError(format!("{}: {why}", self.describe(key))));
        if check_entity_name("cluster", &config.network.cluster_name).is_err() {
            let why = "expected a name of up to 255 letters, digits and - _ = : .";
            return refuse("clusterName", why);
        }
        if config
            .network
            .advertised_address
            .as_deref()
            .is_some_and(|it| Host::parse(it).is_err())
        {
            let why = "expected a host name or IP address, without scheme or port";
            return refuse("advertisedAddress", why);
        }
        for (index, scheme) in Scheme::ALL.into_iter().enumerate() {
            let port = config.port(scheme).filter(|&port| port != 0);
            let mut earlier = Scheme::ALL[..index].iter();
            if let Some(other) = earlier.find(|&&it| port.is_some() && config.port(it) == port) {
                let why = format!("must differ from {}", self.describe(other.port_key()));
                return refuse(scheme.port_key(), &why);
            }
        }
        if let Err((key, why)) = config.check_listeners() {
            return refuse(key, &why);
        }
        if config.security.authorization_enabled && !config.security.authentication_enabled {
            return refuse("authorizationEnabled", "needs authenticationEnabled=true");
        }
        if config.security.authentication_enabled
            && config.security.authentication_providers.is_empty()
            && config.security.anonymous_user_role.is_none()
        {
            return refuse("authenticationEnabled", "needs authenticationProviders");
        }
        let number = |value: Option<u32>| value.map(f64::from);
        let ensemble = (
            "managedLedgerDefaultEnsembleSize",
            number(config.ledgers.managed_ledger_default_ensemble_size),
        );
        let write = (
            "managedLedgerDefaultWriteQuorum",
            number(config.ledgers.managed_ledger_default_write_quorum),
        );
        let ack = (
            "managedLedgerDefaultAckQuorum",
            number(config.ledgers.managed_ledger_default_ack_quorum),
        );
        for (key, size) in [ensemble, write, ack] {
            if size == Some(0.0) {
                return refuse(key, "expected at least 1");
            }
        }
        let warn = (
            "diskUsageWarnThreshold",
            Some(config.bookie.disk_usage_warn_threshold),
        );
        let full = (
            "diskUsageThreshold",
            Some(config.bookie.disk_usage_threshold),
        );
        let earliest = (
            "managedLedgerMinLedgerRolloverTimeMinutes",
            number(Some(
                config
                    .ledgers
                    .managed_ledger_min_ledger_rollover_time_minutes,
            )),
        );
        let latest = (
            "managedLedgerMaxLedgerRolloverTimeMinutes",
            number(Some(
                config
                    .ledgers
                    .managed_ledger_max_ledger_rollover_time_minutes,
            )),
        );
        for ((low_key, low), (high_key, high)) in [
            (write, ensemble),
            (ack, write),
            (ack, ensemble),
            (warn, full),
            (earliest, latest),
        ] {
            if low.zip(high).is_some_and(|(low, high)| low > high) {
                let why = format!("must not be above {}", self.describe(high_key));
                return refuse(low_key, &why);
            }
        }
        Ok(())
    }
}

fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let size = File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if size as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}

fn known_keys() -> impl Iterator<Item = &'static str> {
    let declared = declarations().map(|declared| declared.key);
    declared
        .chain(UNSUPPORTED.iter().flat_map(|row| row.keys).copied())
        .chain(OVERRIDDEN.iter().map(|(key, ..)| *key))
}

fn is_known(key: &str) -> bool {
    known_keys().any(|known| known == key)
}

/// The known key that is fewest edits away, ignoring case and punctuation.
fn closest(key: &str, max_edits: usize) -> Option<&'static str> {
    let plain = |key: &str| {
        key.replace(|c: char| !c.is_ascii_alphanumeric(), "")
            .to_ascii_lowercase()
    };
    let key = plain(key);
    known_keys()
        .map(|known| (plain(known), known))
        .filter(|(plain, _)| plain.len().abs_diff(key.len()) <= max_edits)
        .map(|(plain, known)| (strsim::osa_distance(&key, &plain), known))
        .min()
        .and_then(|(edits, known)| (edits <= max_edits).then_some(known))
}

/// Likely typos come first, so that Pulsar's hundreds of tuning keys do not hide them.
fn summarize(unknown: &[&str]) -> Option<String> {
    let mut keys: Vec<_> = unknown.iter().map(|key| (closest(key, 2), key)).collect();
    keys.sort_by_key(|(meant, _)| meant.is_none());
    let named = keys.iter().take(MAX_NAMED_KEYS).map(|pair| match pair {
        (Some(meant), key) => format!("{} (did you mean {meant}?)", shown(key)),
        (None, key) => shown(key),
    });
    let named = named.collect::<Vec<_>>().join(", ");
    Some(match keys.len() {
        0 => return None,
        1 => format!("ignoring a setting that Geminga does not have: {named}"),
        count @ ..=MAX_NAMED_KEYS => {
            format!("ignoring {count} settings that Geminga does not have: {named}")
        }
        count => format!("ignoring {count} settings that Geminga does not have, such as {named}"),
    })
}

fn shown(text: &str) -> String {
    let start: String = text.chars().take(MAX_SHOWN_CHARS).collect();
    let more = if start.len() < text.len() { "..." } else { "" };
    format!("{}{more}", start.escape_debug())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(
        file: &str,
        environment: &[(&str, &str)],
        overrides: &[&str],
    ) -> Result<(Config, Vec<String>), String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.conf");
        std::fs::write(&path, file).unwrap();
        let sources = Sources {
            file: Some(&path),
            environment: environment
                .iter()
                .map(|&(k, v)| (k.into(), v.into()))
                .collect(),
            overrides: &overrides
                .iter()
                .map(|&pair| pair.to_owned())
                .collect::<Vec<_>>(),
        };
        let prefix = format!("{}/", folder.path().display());
        sources.load().map_err(|error| error.0.replace(&prefix, ""))
    }

    #[test]
    fn later_sources_win_and_an_empty_value_is_the_default() {
        let (config, warnings) = load(
            "clusterName=file\nwebServicePort=1\nbrokerServicePort=bad\nmaxMessageSize=2048\n\
             authenticationEnabled=true\nmanagedLedgerCacheSizeMB=",
            &[
                ("PULSAR_PREFIX_webServicePort", "2"),
                ("PULSAR_PREFIX_brokerServicePort", "3"),
                ("clusterName", "unprefixed"),
            ],
            &[
                "brokerServicePort=4",
                "maxMessageSize=",
                "authenticationEnabled=false",
            ],
        )
        .unwrap();
        let default = Config::default();
        assert_eq!(config.network.cluster_name, "file");
        assert_eq!(
            (
                config.network.web_service_port,
                config.network.broker_service_port
            ),
            (Some(2), Some(4))
        );
        assert_eq!(
            config.messaging.max_message_size,
            default.messaging.max_message_size
        );
        assert_eq!(
            config.ledgers.managed_ledger_cache_size_mb,
            default.ledgers.managed_ledger_cache_size_mb
        );
        assert_eq!(warnings, [""; 0]);
    }

    #[test]
    fn a_bad_value_is_named_with_its_origin_and_what_was_expected() {
        assert_eq!(
            load("\nwebServicePort=80\\n80", &[], &[]).unwrap_err(),
            "webServicePort=80\\n80 (a.conf line 2): expected a whole number from 0 to 65535"
        );
        assert_eq!(
            load("", &[("PULSAR_PREFIX_defaultNumPartitions", "0")], &[]).unwrap_err(),
            "defaultNumPartitions=0 (variable PULSAR_PREFIX_defaultNumPartitions): \
             expected from 1 to 10000"
        );
    }

    #[test]
    fn settings_that_cannot_work_are_refused_by_name() {
        for (overrides, complaint) in [
            (&["brokerPort"][..], "expected KEY=VALUE"),
            (&["brokerServcePort=1"], "did you mean brokerServicePort?"),
            (&["colour=red"], "--set colour: unknown setting; `geminga"),
            (
                &["authenticationEnabled=TRUE"],
                "needs authenticationProviders",
            ),
            (
                &["authorizationEnabled=true"],
                "needs authenticationEnabled",
            ),
            (
                &["authenticationProviders=a.Sasl"],
                "not support \"a.Sasl\"",
            ),
            (
                &["authorizationProvider=a.B"],
                "other authorization providers",
            ),
            (&["proxyRoles=proxy"], "forwarded by a proxy"),
            (&["tlsAllowInsecureConnection=true"], "unverified client"),
            (&["tlsEnabled=true"], "needs brokerServicePortTls"),
            (&["webServicePortTls=8080"], "differ from webServicePort"),
            (
                &["advertisedListeners=pulsar://a:1"],
                "name:scheme://host:port",
            ),
            (
                &["advertisedListeners=a:http://a:1,a:http://b:1"],
                "two http",
            ),
            (
                &["bindAddresses=a:pulsar://127.0.0.1:1"],
                "no listener \"a\"",
            ),
            (
                &[
                    "advertisedListeners=a:pulsar://a:1",
                    "internalListenerName=b",
                ],
                "no listener \"b\"",
            ),
            (&["maxProducersPerTopic=5"], "limits on topics"),
            (&["metadataStoreUrl=zk:a:2181"], "external metadata store"),
            (&["journalSyncData=maybe"], "true or false"),
            (&["clusterName=a/b"], "clusterName=a/b (--set)"),
            (&["advertisedAddress=a:6650"], "without scheme or port"),
            (
                &["webServicePort=6650"],
                "brokerServicePort=6650 (the default)",
            ),
            (&["diskUsageThreshold=NaN"], "from 0.001 to 0.999"),
            (&["diskUsageThreshold=0.5"], "diskUsageWarnThreshold=0.90"),
            (
                &["managedLedgerMaxLedgerRolloverTimeMinutes=9"],
                "MinLedger",
            ),
            (&["managedLedgerDefaultAckQuorum=0"], "at least 1"),
            (
                &[
                    "managedLedgerDefaultAckQuorum=2",
                    "managedLedgerDefaultWriteQuorum=1",
                ],
                "above managedLedgerDefaultWriteQuorum=1",
            ),
            (
                &[
                    "managedLedgerDefaultWriteQuorum=3",
                    "managedLedgerDefaultEnsembleSize=2",
                ],
                "above managedLedgerDefaultEnsembleSize=2",
            ),
        ] {
            let error = load("", &[], overrides).unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }

    #[test]
    fn a_file_written_for_pulsar_loads_with_its_typos_pointed_out() {
        let mut file: String = (0..20).map(|n| format!("aTuningKey{n}=1\n")).collect();
        file += "webServcePort=1\njournalSyncData=false\nbacklogQuotaDefaultLimitGB=10\n\
                 tlsEnabled=false\nmetadataStoreUrl=\nbacklogQuotaDefaultLimitSecond=-1\n\
                 bindAddress=localhost\ndiskUsageThreshold=0.99f";
        let (config, warnings) = load(&file, &[], &[]).unwrap();
        assert!(config.network.bind_address.is_loopback());
        assert_eq!(config.bookie.disk_usage_threshold, 0.99);
        let [sync, unknown] = &warnings[..] else {
            panic!("{warnings:?}");
        };
        assert!(sync.contains("line 22) is overridden"), "{sync}");
        let start = "ignoring 21 settings that Geminga does not have, such as \
                     webServcePort (did you mean webServicePort?), aTuningKey0,";
        assert!(unknown.starts_with(start), "{unknown}");
    }

    #[test]
    fn no_key_is_both_supported_and_refused() {
        for declared in declarations() {
            assert!(
                unsupported::find(declared.key).is_none(),
                "{}",
                declared.key
            );
        }
    }
}
