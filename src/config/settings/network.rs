//! Where the broker listens, and what it calls itself.

use std::net::IpAddr;

use super::MAX;
use crate::config::listeners::{Host, Listener};

settings! {
    Network, "Ports and connections":

    /// Port of the binary protocol. 0 picks a free one. Empty beside a TLS port closes it.
    "brokerServicePort" broker_service_port: Option<u16> = "6650";
    /// Port of the admin API, HTTP lookup and metrics. 0 picks a free one. Empty beside a TLS port closes it.
    "webServicePort" web_service_port: Option<u16> = "8080";
    /// Address to listen on. 0.0.0.0 opens the broker to other machines.
    "bindAddress" bind_address: IpAddr = "127.0.0.1";
    /// Host name that lookups give to clients. Empty means localhost, or in a cluster the bind address or the host's name.
    "advertisedAddress" advertised_address: Option<String> = "";
    /// Addresses that lookups give by listener name, as a list of name:scheme://host:port.
    "advertisedListeners" advertised_listeners: Vec<Listener<Host>> = "";
    /// The listener for lookups that name none. Empty means the first.
    "internalListenerName" internal_listener_name: Option<String> = "";
    /// More ports, as a list of name:scheme://ip:port. Lookups through one default to its listener.
    "bindAddresses" bind_addresses: Vec<Listener<IpAddr>> = "";
    /// Name of this cluster.
    "clusterName" cluster_name: String = "standalone";
    /// A connection that is silent this long is pinged, and closed after as long again. 0 turns this off.
    "keepAliveIntervalSeconds" keep_alive_interval_seconds: u32 = "30";
    /// How long a client has to answer a ping when another one wants its producer name or Exclusive subscription.
    "connectionLivenessCheckTimeoutMillis" connection_liveness_check_timeout_millis: u32 = "5000", 1..=MAX;
    /// Most characters in the keys and values of a consumer's properties.
    "maxConsumerMetadataSize" max_consumer_metadata_size: u32 = "1024";
    /// How long a shutdown may wait for writes and acknowledgements to become durable.
    live "brokerShutdownTimeoutMs" broker_shutdown_timeout_ms: u32 = "60000", 1..=MAX;
    /// /status.html answers 200 while this file exists, and otherwise 404.
    "statusFilePath" status_file_path: Option<String> = "";
}
