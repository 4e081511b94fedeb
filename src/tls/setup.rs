//! From a profile and its files to a TLS server or client.

use std::{fmt::Display, sync::Arc};

use rustls::{
    ClientConfig, ConfigBuilder, ConfigSide, RootCertStore, ServerConfig, SupportedCipherSuite,
    WantsVerifier, WantsVersions,
    crypto::{CryptoProvider, ring},
    pki_types::{PrivateKeyDer, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_cert::{
    Certificate,
    der::{Decode, Encode},
};

use super::{
    Certificates, Names, Profile, SetupError,
    any_name::AnyName,
    files::{Files, certificates},
    first_version::WithFirstVersion,
};

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is the one provider that tokens need too"
)]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// Each has its own sessions, so none resumes under authorities that have changed.
pub(super) fn acceptor(
    profile: &Profile,
    files: &Files,
    clients: Certificates,
) -> Result<TlsAcceptor, SetupError> {
    let identity = identity(profile, files, "a TLS port needs this file")?;
    let builder = restricted(profile, ServerConfig::builder_with_provider)?;
    let server = builder
        .with_client_cert_verifier(client_verifier(profile, files, clients)?)
        .with_cert_resolver(identity);
    Ok(Arc::new(server).into())
}

pub(super) fn connector(
    profile: &Profile,
    files: &Files,
    names: Names,
) -> Result<TlsConnector, SetupError> {
    let roots = match (&files.trust, names) {
        (Some(trust), _) => roots(profile, trust)?,
        (None, Names::Checked) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            roots
        }
        (None, Names::Ignored) => {
            let why = "servers' certificates cannot be verified without this file";
            return Err(SetupError::new(profile.trust.key, why));
        }
    };
    let builder = restricted(profile, ClientConfig::builder_with_provider)?;
    let builder = match names {
        Names::Checked => builder.with_root_certificates(roots),
        Names::Ignored => {
            let algorithms = provider().signature_verification_algorithms;
            let verifier = Arc::new(AnyName { roots, algorithms });
            (builder.dangerous()).with_custom_certificate_verifier(verifier)
        }
    };
    let client = if files.chain.is_none() && files.key.is_none() {
        builder.with_no_client_auth()
    } else {
        let why = "a client's certificate needs this file too";
        builder.with_client_cert_resolver(identity(profile, files, why)?)
    };
    Ok(Arc::new(client).into())
}

/// A builder that has only the profile's versions and ciphers.
fn restricted<Side: ConfigSide>(
    profile: &Profile,
    begin: impl FnOnce(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
) -> Result<ConfigBuilder<Side, WantsVerifier>, SetupError> {
    let Profile {
        protocols, ciphers, ..
    } = profile;
    let allows = |list: &[String], name: &str| {
        list.is_empty() || list.iter().any(|it| it.eq_ignore_ascii_case(name))
    };
    let versions = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)].into_iter();
    let versions = versions.filter(|(name, _)| allows(&protocols.value, name));
    let versions: Vec<_> = versions.map(|(_, version)| version).collect();
    if versions.is_empty() {
        let why = "only TLSv1.3 and TLSv1.2 are supported";
        return Err(SetupError::new(protocols.key, why));
    }
    let mut provider = provider();
    (provider.cipher_suites).retain(|suite| allows(&ciphers.value, &standard_name(suite)));
    let builder = begin(Arc::new(provider));
    builder.with_protocol_versions(&versions).map_err(|_| {
        let known = Vec::from_iter(ring::DEFAULT_CIPHER_SUITES.iter().map(standard_name));
        let why = format!(
            "none is supported with {}; the supported ones are {}",
            protocols.key,
            known.join(", ")
        );
        SetupError::new(ciphers.key, why)
    })
}

fn standard_name(suite: &SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13_", "TLS_")
}

fn unusable(key: &'static str, cause: impl Display) -> SetupError {
    SetupError::new(key, format!("the file cannot be used: {cause}"))
}

fn identity(
    profile: &Profile,
    files: &Files,
    if_missing: &str,
) -> Result<Arc<SingleCertAndKey>, SetupError> {
    let (chain_setting, key_setting) = (profile.chain.key, profile.key.key);
    let missing = |setting| SetupError::new(setting, if_missing);
    let chain = files.chain.as_ref().ok_or_else(|| missing(chain_setting))?;
    let key = files.key.as_ref().ok_or_else(|| missing(key_setting))?;
    let chain = certificates(chain_setting, chain)?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| {
        SetupError::new(
            key_setting,
            "expected an unencrypted private key in PEM form",
        )
    })?;
    let key = provider().key_provider.load_private_key(key);
    let key = key.map_err(|cause| unusable(key_setting, cause))?;
    // rustls's own comparison would refuse an X.509 v1 certificate, which peers may well take.
    let certified = Certificate::from_der(&chain[0])
        .and_then(|own| own.tbs_certificate().subject_public_key_info().to_der())
        .map_err(|cause| unusable(chain_setting, cause))?;
    if key.public_key().is_some_and(|public| *public != *certified) {
        let why = format!("this is not the key of the first certificate in {chain_setting}");
        return Err(SetupError::new(key_setting, why));
    }
    Ok(Arc::new(CertifiedKey::new(chain, key).into()))
}

fn roots(profile: &Profile, trust: &[u8]) -> Result<RootCertStore, SetupError> {
    let (mut roots, key) = (RootCertStore::empty(), profile.trust.key);
    for root in certificates(key, trust)? {
        roots.add(root).map_err(|cause| unusable(key, cause))?;
    }
    Ok(roots)
}

fn client_verifier(
    profile: &Profile,
    files: &Files,
    clients: Certificates,
) -> Result<Arc<dyn ClientCertVerifier>, SetupError> {
    let key = profile.trust.key;
    let Some(trust) = &files.trust else {
        if clients != Certificates::Optional {
            let why = "client certificates cannot be verified without this file";
            return Err(SetupError::new(key, why));
        }
        return Ok(WebPkiClientVerifier::no_client_auth());
    };
    let (roots, provider) = (Arc::new(roots(profile, trust)?), Arc::new(provider()));
    let algorithms = provider.signature_verification_algorithms;
    let mut verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider);
    if clients != Certificates::Required {
        verifier = verifier.allow_unauthenticated();
    }
    Ok(Arc::new(WithFirstVersion {
        usual: verifier.build().map_err(|cause| unusable(key, cause))?,
        roots,
        algorithms,
    }))
}
