//! The server's side of TLS, and the role in a client's certificate. A certificate that a client
//! shows is always verified, whether or not one is required.

use std::{fmt::Display, io, sync::Arc, time::Duration};

use rustls::{
    RootCertStore, ServerConfig, SupportedCipherSuite,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use x509_cert::{
    Certificate,
    der::{Decode, Encode},
};

use super::{Caller, Rejection, SetupError, material};
use crate::config::{Config, Provider, Scheme};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    pub fn load(config: &Config, scheme: Scheme) -> Result<Self, SetupError> {
        let ((protocols_key, protocols), (ciphers_key, ciphers)) = if scheme.is_web() {
            (
                (
                    "webServiceTlsProtocols",
                    &config.security.web_service_tls_protocols,
                ),
                (
                    "webServiceTlsCiphers",
                    &config.security.web_service_tls_ciphers,
                ),
            )
        } else {
            (
                ("tlsProtocols", &config.security.tls_protocols),
                ("tlsCiphers", &config.security.tls_ciphers),
            )
        };
        let allows = |list: &[String], name: &str| {
            list.is_empty() || list.iter().any(|it| it.eq_ignore_ascii_case(name))
        };
        let versions = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)].into_iter();
        let versions = versions.filter(|(name, _)| allows(protocols, name));
        let versions: Vec<_> = versions.map(|(_, version)| version).collect();
        if versions.is_empty() {
            let why = "only TLSv1.3 and TLSv1.2 are supported";
            return Err(SetupError::new(protocols_key, why));
        }
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is the one provider that tokens need too"
        )]
        let mut provider = ring::default_provider();
        (provider.cipher_suites).retain(|suite| allows(ciphers, &standard_name(suite)));
        let provider = Arc::new(provider);
        let builder = ServerConfig::builder_with_provider(provider.clone());
        let builder = builder.with_protocol_versions(&versions).map_err(|_| {
            let known = Vec::from_iter(ring::DEFAULT_CIPHER_SUITES.iter().map(standard_name));
            let why = format!(
                "none is supported with {protocols_key}; the supported ones are {}",
                known.join(", ")
            );
            SetupError::new(ciphers_key, why)
        })?;
        let identity = SingleCertAndKey::from(identity(config, &provider)?);
        let server = builder
            .with_client_cert_verifier(client_verifier(config, provider)?)
            .with_cert_resolver(Arc::new(identity));
        Ok(Self(Arc::new(server).into()))
    }

    pub(super) async fn accept(&self, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let late = |_| {
            let why = format!("it took over {} s", HANDSHAKE_TIME.as_secs());
            io::Error::new(io::ErrorKind::TimedOut, why)
        };
        let handshake = timeout(HANDSHAKE_TIME, self.0.accept(socket));
        handshake.await.map_err(late)?
    }
}

fn standard_name(suite: &SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13_", "TLS_")
}

fn read(key: &'static str, path: Option<&str>) -> Result<Vec<u8>, SetupError> {
    let missing = || SetupError::new(key, "a TLS port needs this file");
    material::read_file(key, path.ok_or_else(missing)?)
}

fn certificates(
    key: &'static str,
    path: Option<&str>,
) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(key, path)?).collect();
    let parsed = parsed.ok().filter(|all| !all.is_empty());
    parsed.ok_or_else(|| SetupError::new(key, "expected certificates in PEM form"))
}

fn unusable(key: &'static str, cause: impl Display) -> SetupError {
    SetupError::new(key, format!("the file cannot be used: {cause}"))
}

fn identity(config: &Config, provider: &CryptoProvider) -> Result<CertifiedKey, SetupError> {
    const CHAIN: &str = "tlsCertificateFilePath";
    const KEY: &str = "tlsKeyFilePath";
    let chain = certificates(CHAIN, config.security.tls_certificate_file_path.as_deref())?;
    let key =
        PrivateKeyDer::from_pem_slice(&read(KEY, config.security.tls_key_file_path.as_deref())?)
            .map_err(|_| SetupError::new(KEY, "expected an unencrypted private key in PEM form"))?;
    let key = provider.key_provider.load_private_key(key);
    let key = key.map_err(|cause| unusable(KEY, cause))?;
    // rustls's own comparison would refuse an X.509 v1 certificate, which clients may well take.
    let certified = Certificate::from_der(&chain[0])
        .and_then(|own| own.tbs_certificate().subject_public_key_info().to_der())
        .map_err(|cause| unusable(CHAIN, cause))?;
    if key.public_key().is_some_and(|public| *public != *certified) {
        let why = format!("this is not the key of the first certificate in {CHAIN}");
        return Err(SetupError::new(KEY, why));
    }
    Ok(CertifiedKey::new(chain, key))
}

fn client_verifier(
    config: &Config,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, SetupError> {
    const KEY: &str = "tlsTrustCertsFilePath";
    let required = config.security.tls_require_trusted_client_cert_on_connect;
    let Some(path) = config.security.tls_trust_certs_file_path.as_deref() else {
        let providers = &config.security.authentication_providers;
        if required
            || (config.security.authentication_enabled && providers.contains(&Provider::Tls))
        {
            let why = "client certificates cannot be verified without this file";
            return Err(SetupError::new(KEY, why));
        }
        return Ok(WebPkiClientVerifier::no_client_auth());
    };
    let mut roots = RootCertStore::empty();
    for root in certificates(KEY, Some(path))? {
        roots.add(root).map_err(|cause| unusable(KEY, cause))?;
    }
    let mut verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
    if !required {
        verifier = verifier.allow_unauthenticated();
    }
    verifier.build().map_err(|cause| unusable(KEY, cause))
}

/// The role is the common name of a certificate that the handshake has verified.
pub(super) fn identify(certificate: Option<&CertificateDer<'_>>) -> Result<Caller, Rejection> {
    let der = certificate.ok_or(Rejection("the client showed no certificate"))?;
    let certificate =
        Certificate::from_der(der).map_err(|_| Rejection("the certificate is malformed"))?;
    let contents = certificate.tbs_certificate();
    let name = contents.subject().common_name().ok().flatten();
    let name = name.ok_or(Rejection("the certificate has no common name"))?;
    let end = contents.validity().not_after.to_unix_duration();
    Caller::new(&name.value(), Some(end.as_secs().saturating_mul(1000)))
}
