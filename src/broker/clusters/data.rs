//! The fields of Pulsar's `ClusterData`. Some hold passwords, so no message repeats a value.

use hyper::Uri;
use serde_json::Value;

use crate::broker::Cluster;

#[derive(Clone, Copy)]
enum Kind {
    Url(&'static str),
    ProxyUrl,
    ProxyProtocol,
    Names,
    Switch,
    Text,
}

fn kind(field: &str) -> Option<Kind> {
    Some(match field {
        "serviceUrl" => Kind::Url("http"),
        "serviceUrlTls" => Kind::Url("https"),
        "brokerServiceUrl" => Kind::Url("pulsar"),
        "brokerServiceUrlTls" => Kind::Url("pulsar+ssl"),
        "proxyServiceUrl" => Kind::ProxyUrl,
        "proxyProtocol" => Kind::ProxyProtocol,
        super::PEERS => Kind::Names,
        "brokerClientTlsEnabled"
        | "brokerClientTlsEnabledWithKeyStore"
        | "tlsAllowInsecureConnection" => Kind::Switch,
        "authenticationPlugin" | "authenticationParameters" | "listenerName" => Kind::Text,
        _ if field.starts_with("brokerClient") => Kind::Text,
        _ => return None,
    })
}

pub fn is_known(field: &str) -> bool {
    kind(field).is_some()
}

pub fn is_service_url(field: &str) -> bool {
    matches!(kind(field), Some(Kind::Url(_)))
}

/// Drops the fields that are null or that Pulsar does not have. An error names the field at fault.
pub fn check_cluster(mut cluster: Cluster) -> Result<Cluster, String> {
    cluster.retain(|field, value| is_known(field) && !value.is_null());
    for (field, value) in &cluster {
        let expected = match kind(field) {
            Some(Kind::Url(scheme)) if !is_url(value, scheme) => {
                &format!("like {scheme}://host:port")
            }
            Some(Kind::ProxyUrl) if !is_url(value, "pulsar") && !is_url(value, "pulsar+ssl") => {
                "like pulsar://host:port or pulsar+ssl://host:port"
            }
            Some(Kind::ProxyProtocol) if value != "SNI" => "SNI",
            Some(Kind::Names) if !is_names(value) => "a list of names",
            Some(Kind::Switch) if !value.is_boolean() => "true or false",
            Some(Kind::Text) if !value.is_string() => "a string",
            _ => continue,
        };
        return Err(format!("{field} must be {expected}"));
    }
    Ok(cluster)
}

fn is_names(value: &Value) -> bool {
    (value.as_array()).is_some_and(|names| names.iter().all(Value::is_string))
}

/// Go sends an unset URL as an empty one. Several hosts may follow one scheme.
fn is_url(value: &Value, scheme: &str) -> bool {
    let is_host = |host| format!("{scheme}://{host}").parse::<Uri>().is_ok();
    value
        .as_str()
        .is_some_and(|url| match url.split_once("://") {
            Some((given, hosts)) => given == scheme && hosts.split([',', ';']).all(is_host),
            None => url.is_empty(),
        })
}
