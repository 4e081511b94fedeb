//! The files that security settings point to.

use std::{fs::File, io::Read};

use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{Profile, Setting};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// A security setting that cannot be honoured.
#[derive(Debug, thiserror::Error)]
#[error("{key}: {why}")]
pub struct SetupError {
    key: &'static str,
    why: String,
}

impl SetupError {
    pub fn new(key: &'static str, why: impl Into<String>) -> Self {
        let why = why.into();
        Self { key, why }
    }
}

#[derive(PartialEq)]
pub(super) struct Files {
    pub chain: Option<Vec<u8>>,
    pub key: Option<Vec<u8>>,
    pub trust: Option<Vec<u8>>,
}

impl Files {
    pub fn read(profile: &Profile) -> Result<Self, SetupError> {
        let read = |Setting { key, value }: &Setting<Option<String>>| {
            value.as_ref().map(|path| read_file(key, path)).transpose()
        };
        Ok(Self {
            chain: read(&profile.chain)?,
            key: read(&profile.key)?,
            trust: read(&profile.trust)?,
        })
    }
}

pub fn read_file(key: &'static str, path: &str) -> Result<Vec<u8>, SetupError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    let cause = match read {
        Ok(size) if size as u64 <= MAX_FILE_BYTES => return Ok(bytes),
        Ok(_) => "it is larger than 4 MiB".to_owned(),
        Err(cause) => cause.to_string(),
    };
    let why = format!("cannot read {path:?}: {cause}");
    Err(SetupError::new(key, why))
}

pub fn read_certificates(
    key: &'static str,
    path: &str,
) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    certificates(key, &read_file(key, path)?)
}

pub(super) fn certificates(
    key: &'static str,
    pem: &[u8],
) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let parsed = parsed.ok().filter(|all| !all.is_empty());
    parsed.ok_or_else(|| SetupError::new(key, "expected certificates in PEM form"))
}
