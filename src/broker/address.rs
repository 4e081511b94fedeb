//! Where clients are told to find this broker.

use std::net::{IpAddr, Ipv6Addr};

use super::{Broker, BrokerError};
use crate::{
    config::{Config, Scheme},
    names::TopicName,
};

/// The plain ports that the node has bound, which differ from the settings when those are 0.
#[derive(Clone, Copy, Debug)]
pub struct Ports {
    pub broker: u16,
    pub web: u16,
}

/// Where a topic is served. A URL is empty if its scheme is not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lookup {
    pub broker_url: String,
    pub broker_url_tls: String,
    pub http_url: String,
    pub http_url_tls: String,
    /// The client should keep to the address that it came by, as behind a remapped container port.
    pub through_service_url: bool,
}

impl Lookup {
    fn set(&mut self, scheme: Scheme, host: &str, port: u16) {
        let url = match scheme {
            Scheme::Pulsar => &mut self.broker_url,
            Scheme::PulsarTls => &mut self.broker_url_tls,
            Scheme::Http => &mut self.http_url,
            Scheme::Https => &mut self.http_url_tls,
        };
        *url = match host.parse::<Ipv6Addr>() {
            Ok(_) => format!("{}://[{host}]:{port}", scheme.as_str()),
            Err(_) => format!("{}://{host}:{port}", scheme.as_str()),
        };
        if !scheme.is_web() {
            self.through_service_url = host.eq_ignore_ascii_case("localhost")
                || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        }
    }

    /// False if there is no such listener.
    fn set_listener(&mut self, config: &Config, name: &str) -> bool {
        let mut found = false;
        for one in (config.network.advertised_listeners.iter()).filter(|it| it.name == name) {
            self.set(one.scheme, &one.host.0, one.port);
            found = true;
        }
        found
    }
}

impl Broker {
    /// Where this broker is found by default.
    pub fn address(&self) -> &Lookup {
        &self.0.address
    }

    /// `host:port` of the admin API, by which Pulsar names a broker.
    pub fn id(&self) -> &str {
        let own = &self.0.address;
        let plain = own.http_url.strip_prefix("http://");
        plain.unwrap_or_else(|| own.http_url_tls.trim_start_matches("https://"))
    }

    pub async fn lookup(
        &self,
        topic: &TopicName,
        listener: Option<&str>,
    ) -> Result<Lookup, BrokerError> {
        let started = std::time::Instant::now();
        let found = self.locate(topic, listener).await;
        if found.is_ok() {
            metrics::counter!("pulsar_broker_lookup_answers_total").increment(1);
            metrics::histogram!("pulsar_broker_lookup")
                .record(started.elapsed().as_secs_f64() * 1e3);
        } else {
            metrics::counter!("pulsar_broker_lookup_failures_total").increment(1);
        }
        found
    }

    async fn locate(
        &self,
        topic: &TopicName,
        listener: Option<&str>,
    ) -> Result<Lookup, BrokerError> {
        let (config, mut found) = (self.config(), self.0.address.clone());
        let listener = listener.filter(|name| !name.is_empty());
        if let Some(name) = listener.filter(|&name| Some(name) != config.internal_listener()) {
            // The internal addresses are of no use to a client that has asked for others.
            (found.broker_url, found.broker_url_tls) = Default::default();
            if !found.set_listener(&config, name) {
                let name: String = name.chars().take(200).collect();
                let reason = format!("advertisedListeners has no listener {name:?}");
                return Err(BrokerError::Invalid(reason));
            }
        }
        self.check_running()?;
        self.check_namespace(topic.namespace()).await?;
        Ok(found)
    }
}

/// The internal listener's addresses, and `advertisedAddress` for the schemes that it lacks.
pub(super) fn advertised(config: &Config, ports: Ports) -> Lookup {
    let host = config.advertised_host();
    let mut own = Lookup::default();
    for scheme in Scheme::ALL {
        let port = config.port(scheme).map(|port| match scheme {
            Scheme::Pulsar => ports.broker,
            Scheme::Http => ports.web,
            Scheme::PulsarTls | Scheme::Https => port,
        });
        if let Some(port) = port {
            own.set(scheme, host.trim_matches(['[', ']']), port);
        }
    }
    if let Some(name) = config.internal_listener() {
        own.set_listener(config, name);
    }
    own
}
