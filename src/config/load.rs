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
    Config, ConfigError, Scheme, declaration,
    given::{Given, shown},
    properties, unknown,
    unsupported::{self, OVERRIDDEN},
};

pub(super) const VARIABLE_PREFIX: &str = "PULSAR_PREFIX_";
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Sources<'a> {
    pub file: Option<&'a Path>,
    pub environment: Vec<(OsString, OsString)>,
    /// `KEY=VALUE` each.
    pub overrides: &'a [String],
}

#[derive(Default)]
pub struct Loaded {
    pub config: Config,
    pub warnings: Vec<String>,
    /// The keys that have a value and no effect.
    pub ignored: Vec<String>,
}

/// The last value of each key.
type Merged = BTreeMap<String, Given>;

impl Sources<'_> {
    pub fn load(self) -> Result<Loaded, ConfigError> {
        let merged = self.merge()?;
        let (mut loaded, mut refusals) = (Loaded::default(), Vec::new());
        for (key, given) in &merged {
            refusals.extend(loaded.take(key, given).err());
        }
        // All at once, so that a long file needs one round of corrections.
        if !refusals.is_empty() {
            let refusals: Vec<_> = refusals.into_iter().map(|error| error.0).collect();
            return Err(ConfigError(refusals.join(". ")));
        }
        loaded.close_ports(&merged);
        loaded.config.check()?;
        let summary = unknown::summarize(&loaded.ignored);
        loaded.warnings.extend(summary);
        Ok(loaded)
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
            let Some((key, value)) = pair.split_once('=').filter(|(key, _)| !key.contains(':'))
            else {
                // What follows the key may be a secret.
                let key = shown(pair.split([':', ' ']).next().unwrap_or_default());
                return Err(ConfigError(format!("--set {key}: expected KEY=VALUE")));
            };
            let key = key.trim();
            // An empty value takes back what the file says, and so claims nothing.
            let takes_back = value.trim().is_empty() && unknown::is_inert(key);
            if !unknown::is_known(key) && !takes_back {
                let (why, key) = (unknown::explain(key), shown(key));
                return Err(ConfigError(format!("--set {key}: {why}")));
            }
            give(key, value, "--set".to_owned());
        }
        Ok(merged)
    }
}

impl Loaded {
    fn take(&mut self, key: &str, given: &Given) -> Result<(), ConfigError> {
        let value = given.value.as_str();
        let overridden = OVERRIDDEN.iter().find(|(known, ..)| *known == key);
        if let Some((_, _, instead)) = overridden.filter(|it| value.eq_ignore_ascii_case(it.1)) {
            let setting = given.describe(key, false);
            (self.warnings).push(format!("{setting} is overridden: {instead}"));
        } else if let Some(declared) = declaration(key) {
            self.config.give(declared, given.clone())?;
        } else if let Some(row) = unsupported::find(key) {
            if !row.is_off(value) {
                let (setting, feature) = (given.describe(key, row.may_be_secret()), row.feature);
                return Err(ConfigError(format!(
                    "{setting}: Geminga does not support {feature}; remove the setting to start"
                )));
            }
        } else if overridden.is_some() {
            // What is left is a switch that is only ever overridden.
            if !["", "true", "false"].contains(&&*value.to_ascii_lowercase()) {
                let setting = given.describe(key, false);
                return Err(ConfigError(format!("{setting}: expected true or false")));
            }
        } else if let Some(meant) = unknown::meant_for_security(key).filter(|_| !value.is_empty()) {
            let setting = given.describe(&shown(key), true);
            return Err(ConfigError(format!(
                "{setting}: did you mean the security setting {meant}? Correct or remove it to start"
            )));
        } else if !value.trim_matches('=').is_empty() || unknown::meant(key).is_some() {
            // A bare word is left unnamed: it may be a piece of a secret that an editor has wrapped.
            self.ignored.push(key.to_owned());
        }
        Ok(())
    }

    fn close_ports(&mut self, merged: &Merged) {
        let config = &mut self.config;
        // Pulsar's early stock files name both TLS ports, and turn TLS off by the switch.
        let switch = merged.get("tlsEnabled");
        if switch.is_some_and(|it| it.value.eq_ignore_ascii_case("false"))
            && config.security.tls_certificate_file_path.is_none()
            && [Scheme::PulsarTls, Scheme::Https].map(|it| config.port(it))
                == [Some(6651), Some(8443)]
        {
            for scheme in [Scheme::PulsarTls, Scheme::Https] {
                config.settle_port(scheme.port_key(), None, "tlsEnabled=false");
            }
            let warning = "brokerServicePortTls and webServicePortTls stay closed: \
                           tlsEnabled is false, and there is no tlsCertificateFilePath";
            self.warnings.push(warning.to_owned());
        }
        // An empty plain port is how Pulsar is told to speak nothing but TLS.
        let main = Scheme::ALL
            .into_iter()
            .filter(|it| config.port(*it).is_some());
        let extra = config.network.bind_addresses.iter().map(|it| it.scheme);
        if main.chain(extra).any(Scheme::is_tls) {
            for key in [Scheme::Pulsar, Scheme::Http].map(Scheme::port_key) {
                if let Some(given) = merged.get(key).filter(|it| it.value.is_empty()) {
                    config.settle_port(key, None, &given.origin);
                }
            }
        }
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
