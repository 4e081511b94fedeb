//! How a broker shows itself to the others of its cluster, and to other clusters whose records do not say.

use crate::config::value::{Login, Secret};

settings! {
    Peers, "Calls between brokers":

    /// How a broker authenticates to the others: org.apache.pulsar.client.impl.auth.AuthenticationToken, ...Tls, ...Basic or ...oauth2.AuthenticationOAuth2. Its role must be a super-user.
    "brokerClientAuthenticationPlugin" plugin: Option<Login> = "";
    /// That plug-in's parameters, as for Pulsar's Java client.
    "brokerClientAuthenticationParameters" parameters: Option<Secret> = "";
    /// Call the other brokers on their TLS port. One that has no plain port is called there anyway.
    "brokerClientTlsEnabled" tls_enabled: bool = "false";
    /// Authorities that the other brokers' certificates are checked against. Functions trust them too. Empty means the system's.
    "brokerClientTrustCertsFilePath" trust_certs_file_path: Option<String> = "";
    /// Certificate to show to the other brokers, if the plug-in names none.
    "brokerClientCertificateFilePath" certificate_file_path: Option<String> = "";
    /// That certificate's key.
    "brokerClientKeyFilePath" key_file_path: Option<String> = "";
    /// Also check that another broker's certificate is for its advertised host name. Always so without `brokerClientTrustCertsFilePath`.
    "tlsHostnameVerificationEnabled" verify_host_name: bool = "false";
}
