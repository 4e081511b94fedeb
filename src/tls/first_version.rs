//! Client certificates of X.509 version 1, which `openssl x509 -req` long made by default and which
//! rustls refuses. One is taken only if a trusted authority without name constraints has signed it
//! directly. It has no extensions, so no chain has to be built and no usage checked.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};
use x509_cert::{
    Certificate, Version,
    der::{Any, Decode, Encode, Tag},
    spki::SubjectPublicKeyInfoOwned,
};

#[derive(Debug)]
pub struct WithFirstVersion {
    /// For every other certificate.
    pub usual: Arc<dyn ClientCertVerifier>,
    pub roots: Arc<RootCertStore>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

fn first_version(der: &CertificateDer<'_>) -> Option<Certificate> {
    Certificate::from_der(der).ok().filter(|certificate| {
        let contents = certificate.tbs_certificate();
        contents.version() == Version::V1 && contents.extensions().is_none()
    })
}

/// rustls keeps names and identifiers without their outer tag and length.
fn is_spelled(sequence: &impl Encode, contents: &[u8]) -> bool {
    let whole = Any::new(Tag::Sequence, contents).and_then(|it| it.to_der());
    whole.is_ok() && whole == sequence.to_der()
}

fn verifies(
    algorithm: &dyn SignatureVerificationAlgorithm,
    key: &SubjectPublicKeyInfoOwned,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let raw = key.subject_public_key.raw_bytes();
    is_spelled(&key.algorithm, &algorithm.public_key_alg_id())
        && algorithm.verify_signature(raw, message, signature).is_ok()
}

impl WithFirstVersion {
    fn is_trusted(&self, certificate: &Certificate) -> Option<bool> {
        let contents = certificate.tbs_certificate();
        let (signed, signature) = (contents.to_der().ok()?, certificate.signature().as_bytes()?);
        let issuers = self.roots.roots.iter().filter(|root| {
            root.name_constraints.is_none() && is_spelled(contents.issuer(), &root.subject)
        });
        let mut keys = issuers.filter_map(|root| {
            let key = Any::new(Tag::Sequence, &*root.subject_public_key_info).ok()?;
            key.decode_as::<SubjectPublicKeyInfoOwned>().ok()
        });
        Some(keys.any(|key| {
            self.algorithms.all.iter().any(|algorithm| {
                is_spelled(contents.signature(), &algorithm.signature_alg_id())
                    && verifies(*algorithm, &key, &signed, signature)
            })
        }))
    }
}

impl ClientCertVerifier for WithFirstVersion {
    fn client_auth_mandatory(&self) -> bool {
        self.usual.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.usual.root_hint_subjects()
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let Some(certificate) = first_version(own) else {
            return self.usual.verify_client_cert(own, intermediates, now);
        };
        let validity = certificate.tbs_certificate().validity();
        let times = [validity.not_before, validity.not_after];
        let [start, end] = times.map(|time| time.to_unix_duration().as_secs());
        if self.is_trusted(&certificate) != Some(true) {
            Err(CertificateError::UnknownIssuer.into())
        } else if now.as_secs() < start {
            Err(CertificateError::NotValidYet.into())
        } else if now.as_secs() > end {
            Err(CertificateError::Expired.into())
        } else {
            Ok(ClientCertVerified::assertion())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(certificate) = first_version(own) else {
            return self.usual.verify_tls12_signature(message, own, proof);
        };
        let key = certificate.tbs_certificate().subject_public_key_info();
        let named = (self.algorithms.mapping.iter()).filter(|(scheme, _)| *scheme == proof.scheme);
        let mut algorithms = named.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|it| verifies(*it, key, message, proof.signature())) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(certificate) = first_version(own) else {
            return self.usual.verify_tls13_signature(message, own, proof);
        };
        let key = certificate.tbs_certificate().subject_public_key_info();
        let key = key.to_der().map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), proof, &self.algorithms)
    }
}
