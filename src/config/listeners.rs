//! The entries of `advertisedListeners` and `bindAddresses`, and the rules that join them.

use std::net::IpAddr;

use super::{Config, value::Value};

/// What is spoken on a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Pulsar,
    Http,
    PulsarTls,
    Https,
}

impl Scheme {
    pub const ALL: [Self; 4] = [Self::Pulsar, Self::Http, Self::PulsarTls, Self::Https];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pulsar => "pulsar",
            Self::Http => "http",
            Self::PulsarTls => "pulsar+ssl",
            Self::Https => "https",
        }
    }

    /// The setting that gives the main port.
    pub fn port_key(self) -> &'static str {
        match self {
            Self::Pulsar => "brokerServicePort",
            Self::Http => "webServicePort",
            Self::PulsarTls => "brokerServicePortTls",
            Self::Https => "webServicePortTls",
        }
    }

    pub fn is_tls(self) -> bool {
        matches!(self, Self::PulsarTls | Self::Https)
    }

    pub fn is_web(self) -> bool {
        matches!(self, Self::Http | Self::Https)
    }
}

/// A host name or IP address, without brackets.
#[derive(Clone, Debug)]
pub struct Host(pub String);

impl Value for Host {
    fn parse(text: &str) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let is_name = (1..=253).contains(&text.len()) && text.chars().all(allowed);
        if is_name || text.parse::<IpAddr>().is_ok() {
            return Ok(Self(text.to_owned()));
        }
        Err("a host name or IP address".to_owned())
    }
}

/// `name:scheme://host:port`.
#[derive(Clone, Debug)]
pub struct Listener<H> {
    pub name: String,
    pub scheme: Scheme,
    pub host: H,
    pub port: u16,
}

impl<H: Value> Value for Listener<H> {
    fn parse(text: &str) -> Result<Self, String> {
        let split = || {
            let (front, address) = text.split_once("://")?;
            let (name, scheme) = front.split_once(':')?;
            let (name, scheme) = (name.trim(), scheme.trim());
            let is_meant = |known: &Scheme| known.as_str().eq_ignore_ascii_case(scheme);
            let scheme = Scheme::ALL.into_iter().find(is_meant)?;
            let (host, port) = address.trim_end_matches('/').rsplit_once(':')?;
            (!name.is_empty()).then_some((name, scheme, host, port.parse().ok()?))
        };
        let (name, scheme, host, port) = split().ok_or(
            "a list of name:scheme://host:port, with the scheme pulsar, pulsar+ssl, http or https",
        )?;
        Ok(Self {
            name: name.to_owned(),
            scheme,
            host: H::parse(host.trim_matches(['[', ']']))
                .map_err(|expected| format!("{expected} as each host"))?,
            port,
        })
    }
}

impl Config {
    /// The main port of a scheme, if it is served.
    pub fn port(&self, scheme: Scheme) -> Option<u16> {
        match scheme {
            Scheme::Pulsar => self.network.broker_service_port,
            Scheme::Http => self.network.web_service_port,
            Scheme::PulsarTls => self.security.broker_service_port_tls,
            Scheme::Https => self.security.web_service_port_tls,
        }
    }

    /// The listener whose addresses the broker gives when nothing names another.
    pub fn internal_listener(&self) -> Option<&str> {
        let first = self
            .network
            .advertised_listeners
            .first()
            .map(|it| it.name.as_str());
        self.network.internal_listener_name.as_deref().or(first)
    }

    /// The key at fault, and why.
    pub(super) fn check_listeners(&self) -> Result<(), (&'static str, String)> {
        let advertised = &self.network.advertised_listeners;
        for (index, one) in advertised.iter().enumerate() {
            let (name, scheme) = (&one.name, one.scheme.as_str());
            let mut earlier = advertised[..index].iter();
            if earlier.any(|other| other.name == one.name && other.scheme == one.scheme) {
                let why = format!("listener {name:?} has two {scheme} addresses");
                return Err(("advertisedListeners", why));
            }
            if one.port == 0 {
                let why = format!("clients cannot reach port 0 of listener {name:?}");
                return Err(("advertisedListeners", why));
            }
        }
        let is_advertised = |name: &str| advertised.iter().any(|it| it.name == name);
        let lacks = |name: &str| format!("advertisedListeners has no listener {name:?}");
        let internal = self.internal_listener();
        if let Some(name) = internal.filter(|name| !advertised.is_empty() && !is_advertised(name)) {
            return Err(("internalListenerName", lacks(name)));
        }
        let mut bound = self
            .network
            .bind_addresses
            .iter()
            .map(|it| it.name.as_str());
        if let Some(name) = bound.find(|&name| !is_advertised(name) && internal != Some(name)) {
            return Err(("bindAddresses", lacks(name)));
        }
        let serves = |scheme| {
            self.port(scheme).is_some()
                || self
                    .network
                    .bind_addresses
                    .iter()
                    .any(|it| it.scheme == scheme)
        };
        if self.security.tls_enabled && !serves(Scheme::PulsarTls) && !serves(Scheme::Https) {
            let why = "needs brokerServicePortTls or webServicePortTls";
            return Err(("tlsEnabled", why.to_owned()));
        }
        Ok(())
    }
}
