//! From settings and files to a TLS server. A certificate that a client shows is always verified,
//! whether or not one is required.

use std::{fmt::Display, sync::Arc};

use rustls::{
    RootCertStore, ServerConfig, SupportedCipherSuite,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use tokio_rustls::TlsAcceptor;
use x509_cert::{
    Certificate,
    der::{Decode, Encode},
};

use super::first_version::WithFirstVersion;
use crate::{
    auth::{SetupError, material},
    config::{Config, Provider, Scheme},
};

const CHAIN: &str = "tlsCertificateFilePath";
const KEY: &str = "tlsKeyFilePath";
const TRUST: &str = "tlsTrustCertsFilePath";

#[derive(PartialEq)]
pub struct Files {
    chain: Vec<u8>,
    key: Vec<u8>,
    trust: Option<Vec<u8>>,
}

impl Files {
    pub fn read(config: &Config) -> Result<Self, SetupError> {
        let read = |key, path: &Option<String>| {
            let bytes = path.as_ref().map(|path| material::read_file(key, path));
            bytes.transpose()
        };
        let needed = |key, path| {
            read(key, path)?.ok_or_else(|| SetupError::new(key, "a TLS port needs this file"))
        };
        Ok(Self {
            chain: needed(CHAIN, &config.security.tls_certificate_file_path)?,
            key: needed(KEY, &config.security.tls_key_file_path)?,
            trust: read(TRUST, &config.security.tls_trust_certs_file_path)?,
        })
    }
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is the one provider that tokens need too"
)]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// Each has its own sessions, so none resumes under authorities that have changed.
pub fn acceptor(config: &Config, scheme: Scheme, files: &Files) -> Result<TlsAcceptor, SetupError> {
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
    let mut provider = provider();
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
    let identity = SingleCertAndKey::from(identity(files, &provider)?);
    let server = builder
        .with_client_cert_verifier(client_verifier(config, files, provider)?)
        .with_cert_resolver(Arc::new(identity));
    Ok(Arc::new(server).into())
}

fn standard_name(suite: &SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13_", "TLS_")
}

pub fn read_certificates(
    key: &'static str,
    path: &str,
) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    certificates(key, &material::read_file(key, path)?)
}

fn certificates(key: &'static str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let parsed = parsed.ok().filter(|all| !all.is_empty());
    parsed.ok_or_else(|| SetupError::new(key, "expected certificates in PEM form"))
}

fn unusable(key: &'static str, cause: impl Display) -> SetupError {
    SetupError::new(key, format!("the file cannot be used: {cause}"))
}

fn identity(files: &Files, provider: &CryptoProvider) -> Result<CertifiedKey, SetupError> {
    let chain = certificates(CHAIN, &files.chain)?;
    let key = PrivateKeyDer::from_pem_slice(&files.key)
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
    files: &Files,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, SetupError> {
    let required = config.security.tls_require_trusted_client_cert_on_connect;
    let Some(trust) = &files.trust else {
        let providers = &config.security.authentication_providers;
        if required
            || (config.security.authentication_enabled && providers.contains(&Provider::Tls))
        {
            let why = "client certificates cannot be verified without this file";
            return Err(SetupError::new(TRUST, why));
        }
        return Ok(WebPkiClientVerifier::no_client_auth());
    };
    let mut roots = RootCertStore::empty();
    for root in certificates(TRUST, trust)? {
        roots.add(root).map_err(|cause| unusable(TRUST, cause))?;
    }
    let (roots, algorithms) = (Arc::new(roots), provider.signature_verification_algorithms);
    let mut verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider);
    if !required {
        verifier = verifier.allow_unauthenticated();
    }
    Ok(Arc::new(WithFirstVersion {
        usual: verifier.build().map_err(|cause| unusable(TRUST, cause))?,
        roots,
        algorithms,
    }))
}
