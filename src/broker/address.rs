//! Where clients are told to find this broker.

use std::net::{IpAddr, Ipv6Addr};

use super::{Broker, BrokerError};
use crate::{config::Config, names::TopicName};

/// The ports that the node has bound, which differ from the settings when those are 0.
#[derive(Clone, Copy, Debug)]
pub struct Ports {
    pub broker: u16,
    pub web: u16,
}

/// Where a topic is served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    pub broker_url: String,
    pub http_url: String,
    /// The client should keep to the address that it came by, as behind a remapped container port.
    pub through_service_url: bool,
}

impl Broker {
    /// `host:port` of the admin API, by which Pulsar names a broker.
    pub fn id(&self) -> &str {
        self.0.address.http_url.trim_start_matches("http://")
    }

    pub async fn lookup(
        &self,
        topic: &TopicName,
        listener: Option<&str>,
    ) -> Result<Lookup, BrokerError> {
        if listener.is_some_and(|name| !name.is_empty()) {
            return Err(BrokerError::Unsupported("advertised listeners"));
        }
        self.check_running()?;
        self.check_namespace(topic.namespace()).await?;
        Ok(self.0.address.clone())
    }
}

pub(super) fn advertised(config: &Config, ports: Ports) -> Lookup {
    let host = config.advertised_address.as_deref().unwrap_or("localhost");
    let host = host.trim_matches(['[', ']']);
    let through_service_url = host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let host = match host.parse::<Ipv6Addr>() {
        Ok(_) => format!("[{host}]"),
        Err(_) => host.to_owned(),
    };
    Lookup {
        broker_url: format!("pulsar://{host}:{}", ports.broker),
        http_url: format!("http://{host}:{}", ports.web),
        through_service_url,
    }
}
