//! TLS between bookies and their clients. Each side's files default to the node's own.

use std::time::Duration;

use crate::{
    config::Config,
    tls::{Certificates, Client, Names, Profile, Server, Setting, SetupError},
};

type File = Setting<Option<String>>;

fn given_or(key: &'static str, value: &Option<String>, otherwise: File) -> File {
    if value.is_some() {
        Setting::new(key, value)
    } else {
        otherwise
    }
}

fn bookie_profile(config: &Config) -> Profile {
    let (own, node) = (&config.bookie_wire, &config.security);
    let chain = Setting::new("tlsCertificateFilePath", &node.tls_certificate_file_path);
    let key = Setting::new("tlsKeyFilePath", &node.tls_key_file_path);
    let trust = Setting::new("tlsTrustCertsFilePath", &node.tls_trust_certs_file_path);
    Profile {
        chain: given_or("tlsCertificatePath", &own.certificate_path, chain),
        key: given_or("tlsKeyStore", &own.key_path, key),
        trust: given_or("tlsTrustStore", &own.trust_path, trust),
        protocols: Setting::new("tlsProtocols", &node.tls_protocols),
        ciphers: Setting::new("tlsCiphers", &node.tls_ciphers),
        refresh: Some(Duration::from_secs(
            node.tls_cert_refresh_check_duration_sec.into(),
        )),
    }
}

pub fn server(config: &Config) -> Result<Option<Server>, SetupError> {
    let clients = match (
        config.bookie_wire.tls,
        config.bookie_wire.requires_certificate,
    ) {
        (None, false) => return Ok(None),
        (None, true) => {
            return Err(SetupError::new(
                "tlsClientAuthentication",
                "needs tlsProviderFactoryClass",
            ));
        }
        (Some(_), false) => Certificates::Optional,
        (Some(_), true) => Certificates::Required,
    };
    Server::load("the bookie port", bookie_profile(config), clients).map(Some)
}

pub fn client(config: &Config) -> Result<Option<Client>, SetupError> {
    let (own, bookie) = (&config.bookie_wire, bookie_profile(config));
    if !own.client_tls && own.tls.is_none() {
        return Ok(None);
    }
    let profile = Profile {
        chain: given_or(
            "bookkeeperTLSCertificateFilePath",
            &own.client_certificate_path,
            bookie.chain,
        ),
        key: given_or("bookkeeperTLSKeyFilePath", &own.client_key_path, bookie.key),
        trust: given_or(
            "bookkeeperTLSTrustCertsFilePath",
            &own.client_trust_path,
            bookie.trust,
        ),
        ..bookie
    };
    let names = if config.peers.verify_host_name {
        Names::Checked
    } else {
        Names::Ignored
    };
    Client::load("the client of bookies", profile, names).map(Some)
}
