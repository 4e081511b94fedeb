//! TLS, authentication, authorization and the limits on connections.

use super::MAX;
use crate::config::value::{Provider, Secret};

settings! {
    Security, "Security":

    /// Most connections to the binary protocol port. 0 leaves only the limit on open files.
    "brokerMaxConnections" broker_max_connections: u32 = "0";
    /// Port of the binary protocol over TLS. 0 picks a free one.
    "brokerServicePortTls" broker_service_port_tls: Option<u16> = "";
    /// Port of the admin API over TLS. 0 picks a free one.
    "webServicePortTls" web_service_port_tls: Option<u16> = "";
    /// Refuse to start without a TLS port.
    "tlsEnabled" tls_enabled: bool = "false";
    /// The broker's certificate, followed by any intermediate ones, as PEM.
    "tlsCertificateFilePath" tls_certificate_file_path: Option<String> = "";
    /// The unencrypted private key of that certificate, as PEM.
    "tlsKeyFilePath" tls_key_file_path: Option<String> = "";
    /// The authorities whose client certificates are trusted, as PEM.
    "tlsTrustCertsFilePath" tls_trust_certs_file_path: Option<String> = "";
    /// TLS ports take no client without a trusted certificate.
    "tlsRequireTrustedClientCertOnConnect" tls_require_trusted_client_cert_on_connect: bool = "false";
    /// TLS versions allowed for the binary protocol. Empty means TLSv1.3,TLSv1.2.
    "tlsProtocols" tls_protocols: Vec<String> = "";
    /// Cipher suites allowed for the binary protocol, by their standard names. Empty means all that Geminga has.
    "tlsCiphers" tls_ciphers: Vec<String> = "";
    /// TLS versions allowed for HTTPS.
    "webServiceTlsProtocols" web_service_tls_protocols: Vec<String> = "";
    /// Cipher suites allowed for HTTPS.
    "webServiceTlsCiphers" web_service_tls_ciphers: Vec<String> = "";
    /// Every client must have a role.
    "authenticationEnabled" authentication_enabled: bool = "false";
    /// Full names of Pulsar's classes AuthenticationProviderTls, AuthenticationProviderToken and AuthenticationProviderBasic.
    "authenticationProviders" authentication_providers: Vec<Provider> = "";
    /// The role of clients without credentials. Empty refuses them.
    "anonymousUserRole" anonymous_user_role: Option<String> = "";
    /// How often a connection's credentials are checked for expiry, and how long it has to renew them.
    "authenticationRefreshCheckSeconds" authentication_refresh_check_seconds: u32 = "60", 1..=MAX;
    /// The metrics page needs credentials too.
    "authenticateMetricsEndpoint" authenticate_metrics_endpoint: bool = "false";
    /// The secret that tokens are signed with: a file: or data: URL, a path, or base64.
    "tokenSecretKey" token_secret_key: Option<Secret> = "";
    /// The public key that verifies tokens if there is no secret, spelled the same ways.
    "tokenPublicKey" token_public_key: Option<String> = "";
    /// The algorithm of that key: RS256, RS384, RS512, PS256, PS384, PS512, ES256 or ES384.
    "tokenPublicAlg" token_public_alg: String = "RS256";
    /// The claim that holds a token's role.
    "tokenAuthClaim" token_auth_claim: String = "sub";
    /// The claim that holds a token's audience. Empty means aud.
    "tokenAudienceClaim" token_audience_claim: Option<String> = "";
    /// The audience that tokens must have. Empty takes any.
    "tokenAudience" token_audience: Option<String> = "";
    /// How far a token may be outside its time of validity.
    "tokenAllowedClockSkewSeconds" token_allowed_clock_skew_seconds: u32 = "0";
    /// The htpasswd list for basic authentication: a file: or data: URL, a path, or base64.
    "basicAuthConf" basic_auth_conf: Option<Secret> = "";
    /// A role may do only what it is granted.
    "authorizationEnabled" authorization_enabled: bool = "false";
    /// Roles that may do anything.
    "superUserRoles" super_user_roles: Vec<String> = "";
}
