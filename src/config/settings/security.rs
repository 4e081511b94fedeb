//! TLS, authentication, authorization and the limits on connections.

use super::{MAX, MAX_INT};
use crate::config::value::{Provider, Secret};

settings! {
    Security, "Security":

    /// Most connections to the binary protocol port. 0 leaves only the limit on open files.
    "brokerMaxConnections" broker_max_connections: u32 = "0";
    /// Most connections to the binary protocol port from one address. 0 means no limit.
    "brokerMaxConnectionsPerIp" broker_max_connections_per_ip: u32 = "0";
    /// Most HTTP connections. Further ones wait to be accepted. 0 or less leaves only the limit on open files.
    "maxHttpServerConnections" max_http_server_connections: i64 = "2048", -1..=MAX_INT;
    /// Most HTTP requests that are served at once. Further ones wait. 0 or less means no limit.
    "maxConcurrentHttpRequests" max_concurrent_http_requests: i64 = "1024", -1..=MAX_INT;
    /// Most bytes in the body of an HTTP request. 0 or less leaves each route's own limit.
    "httpMaxRequestSize" http_max_request_size: i64 = "-1";
    /// Most bytes in the first line and the headers of an HTTP request.
    "httpMaxRequestHeaderSize" http_max_request_header_size: u32 = "65536", 1..=1_048_576;
    /// Milliseconds that an HTTP client has for a request's head, counted from the last response, again for its body, and to read more of a reply.
    "httpServerIdleTimeout" http_server_idle_timeout: u32 = "30000", 1..=MAX;
    /// Answer 429 to HTTP requests beyond httpRequestsMaxPerSecond.
    "httpRequestsLimitEnabled" http_requests_limit_enabled: bool = "false";
    /// That rate, for all clients together.
    "httpRequestsMaxPerSecond" http_requests_max_per_second: f64 = "100", 0.001..=1e9;
    /// More host names under which browsers and proxies may reach the admin API. Geminga's own setting.
    "webServiceAllowedHosts" web_service_allowed_hosts: Vec<String> = "";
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
    /// How often those three files are read again. 0 reads them for every connection.
    "tlsCertRefreshCheckDurationSec" tls_cert_refresh_check_duration_sec: u32 = "300";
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
    /// Full names of Pulsar's classes AuthenticationProviderTls, AuthenticationProviderToken, AuthenticationProviderOpenID and AuthenticationProviderBasic.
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
    /// The OpenID issuers whose tokens are taken, spelled as in the tokens' iss claim.
    "openIDAllowedTokenIssuers" open_id_allowed_token_issuers: Vec<String> = "";
    /// An OpenID token must have one of these audiences.
    "openIDAllowedAudiences" open_id_allowed_audiences: Vec<String> = "";
    /// The claim that holds an OpenID token's role.
    "openIDRoleClaim" open_id_role_claim: String = "sub";
    /// How far an OpenID token may be outside its time of validity.
    "openIDAcceptedTimeLeewaySeconds" open_id_accepted_time_leeway_seconds: u32 = "0";
    /// Issuers and their keys are reached only by https.
    "openIDRequireIssuersUseHttps" open_id_require_issuers_use_https: bool = "true";
    /// The authorities that are trusted for issuers, as PEM. Empty means the system's.
    "openIDTokenIssuerTrustCertsFilePath" open_id_token_issuer_trust_certs_file_path: Option<String> = "";
    /// An issuer's keys are fetched again in the background when they are used at this age.
    "openIDCacheRefreshAfterWriteSeconds" open_id_cache_refresh_after_write_seconds: u32 = "64800", 1..=MAX;
    /// An issuer's keys verify nothing from this age on.
    "openIDCacheExpirationSeconds" open_id_cache_expiration_seconds: u32 = "86400", 1..=MAX;
    /// A token with an unknown key id has the keys fetched again if they are this old, and at least a second.
    "openIDKeyIdCacheMissRefreshSeconds" open_id_key_id_cache_miss_refresh_seconds: u32 = "300";
    /// How long connecting to an issuer may take.
    "openIDHttpConnectionTimeoutMillis" open_id_http_connection_timeout_millis: u32 = "10000", 1..=MAX;
    /// How much longer the issuer's whole answer may take.
    "openIDHttpReadTimeoutMillis" open_id_http_read_timeout_millis: u32 = "10000", 1..=MAX;
    /// The htpasswd list for basic authentication: a file: or data: URL, a path, or base64.
    "basicAuthConf" basic_auth_conf: Option<Secret> = "";
    /// A role may do only what it is granted.
    "authorizationEnabled" authorization_enabled: bool = "false";
    /// Roles that may do anything.
    live "superUserRoles" super_user_roles: Vec<String> = "";
    /// A role in a grant may begin or end with *, which stands for any text.
    "authorizationAllowWildcardsMatching" authorization_allow_wildcards_matching: bool = "false";
    /// Roles of proxies. Such a role must name its client, and both need the permission.
    "proxyRoles" proxy_roles: Vec<String> = "";
    /// Check the credentials that a proxy forwards in CONNECT, rather than take its word for the role.
    "authenticateOriginalAuthData" authenticate_original_auth_data: bool = "false";
}
