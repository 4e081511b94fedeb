//! How bookies are served and reached.

use crate::config::value::TlsFactory;

settings! {
    BookieWire, "Bookie protocol":

    /// The port of a cluster node's bookie, or 0 for a free one. Empty means 3181.
    "bookiePort" port: Option<u16> = "";
    /// What ledgers call a new bookie. Empty means its first advertised HOST:PORT. It then stays with the data.
    "bookieId" id: Option<String> = "";
    /// Seconds after which a request to a bookie has failed.
    "bookkeeperClientTimeoutInSeconds" timeout_seconds: u32 = "30", 1..=3600;
    /// org.apache.bookkeeper.tls.TLSContextFactory makes the bookie offer TLS, and the node use it.
    "tlsProviderFactoryClass" tls: Option<TlsFactory> = "";
    /// The bookie serves only clients that show a trusted certificate.
    "tlsClientAuthentication" requires_certificate: bool = "false";
    /// The bookie's certificate. Empty means tlsCertificateFilePath.
    "tlsCertificatePath" certificate_path: Option<String> = "";
    /// Its key, in PEM. Empty means tlsKeyFilePath.
    "tlsKeyStore" key_path: Option<String> = "";
    /// Authorities that the bookie trusts, in PEM. Empty means tlsTrustCertsFilePath.
    "tlsTrustStore" trust_path: Option<String> = "";
    /// Reach bookies over TLS.
    "bookkeeperTLSClientAuthentication" client_tls: bool = "false";
    /// Certificate to show to bookies. Empty means the bookie's own.
    "bookkeeperTLSCertificateFilePath" client_certificate_path: Option<String> = "";
    /// Its key.
    "bookkeeperTLSKeyFilePath" client_key_path: Option<String> = "";
    /// Authorities that bookies' certificates are checked against. Empty means the bookie's own.
    "bookkeeperTLSTrustCertsFilePath" client_trust_path: Option<String> = "";
}
