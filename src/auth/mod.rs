//! Who a client is: the ports that it comes in by, TLS, and the providers that turn credentials
//! into a role. What a role may do is the broker's business. No error here repeats a secret.

mod basic;
mod entrance;
mod material;
mod tls;
mod token;

use std::sync::Arc;

use self::{basic::Passwords, token::Tokens};
pub use self::{
    entrance::{Arrival, Entrance, Entrances, Origin, Stream},
    tls::Tls,
};
use crate::config::{Config, Provider};

pub const MAX_ROLE_BYTES: usize = 1024;
const MAX_CREDENTIAL_BYTES: usize = 64 << 10;

/// A security setting that cannot be honoured.
#[derive(Debug, thiserror::Error)]
#[error("{key}: {why}")]
pub struct SetupError {
    key: &'static str,
    why: String,
}

impl SetupError {
    fn new(key: &'static str, why: impl Into<String>) -> Self {
        let why = why.into();
        Self { key, why }
    }
}

/// Why credentials are not accepted. The client is told.
#[derive(Debug, thiserror::Error)]
#[error("authentication failed: {0}")]
pub struct Rejection(pub &'static str);

impl Rejection {
    /// Taking the proxy's own role instead would lend it to all its clients.
    pub const FORWARDED: Self = Self("principals forwarded by a proxy are not supported");
}

/// An authenticated client, or any client while authentication is off.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    role: Option<Arc<str>>,
    expires_ms: Option<u64>,
}

impl Caller {
    fn new(role: &str, expires_ms: Option<u64>) -> Result<Self, Rejection> {
        if role.is_empty() || role.len() > MAX_ROLE_BYTES {
            return Err(Rejection("the role is empty or too long"));
        }
        let role = Some(role.into());
        Ok(Self { role, expires_ms })
    }

    /// `None` while authentication is off.
    pub fn role(&self) -> Option<&str> {
        self.role.as_deref()
    }

    pub fn can_expire(&self) -> bool {
        self.expires_ms.is_some()
    }

    pub fn is_expired(&self, now_ms: u64) -> bool {
        self.expires_ms.is_some_and(|end| end <= now_ms)
    }
}

/// The providers that the settings turn on.
#[derive(Default)]
pub struct Authenticator {
    enabled: bool,
    certificates: bool,
    tokens: Option<Tokens>,
    passwords: Option<Passwords>,
    anonymous: Option<Caller>,
}

impl Authenticator {
    pub fn load(config: &Config) -> Result<Self, SetupError> {
        if !config.security.authentication_enabled {
            return Ok(Self::default());
        }
        let uses = |provider| config.security.authentication_providers.contains(&provider);
        let anonymous = config.security.anonymous_user_role.as_deref();
        let anonymous = anonymous.map(|role| Caller::new(role, None)).transpose();
        Ok(Self {
            enabled: true,
            certificates: uses(Provider::Tls),
            tokens: (uses(Provider::Token).then(|| Tokens::load(config))).transpose()?,
            passwords: (uses(Provider::Basic).then(|| Passwords::load(config))).transpose()?,
            anonymous: anonymous.map_err(|why| SetupError::new("anonymousUserRole", why.0))?,
        })
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    /// The provider for a method's name on the wire, if it is turned on.
    pub fn provider(&self, method: &str) -> Option<Provider> {
        match method {
            "tls" if self.certificates => Some(Provider::Tls),
            "token" if self.tokens.is_some() => Some(Provider::Token),
            "basic" if self.passwords.is_some() => Some(Provider::Basic),
            _ => None,
        }
    }

    /// A method that no provider has counts as no credentials, as in Pulsar. Credentials that a
    /// provider rejects never fall back to the anonymous role.
    pub fn authenticate(
        &self,
        method: &str,
        data: &[u8],
        origin: &Origin,
        now_ms: u64,
    ) -> Result<Caller, Rejection> {
        if !self.enabled {
            return Ok(Caller::default());
        }
        if data.len() > MAX_CREDENTIAL_BYTES {
            return Err(Rejection("the credentials are over 64 KiB"));
        }
        let caller = match (self.provider(method), &self.tokens, &self.passwords) {
            (Some(Provider::Tls), ..) => tls::identify(origin.certificate.as_ref())?,
            (Some(Provider::Token), Some(tokens), _) => tokens.identify(data, now_ms)?,
            (Some(Provider::Basic), _, Some(passwords)) => passwords.identify(data)?,
            _ => self.anonymous.clone().ok_or(Rejection(
                "there are no credentials of a kind that this broker takes",
            ))?,
        };
        if caller.is_expired(now_ms) {
            return Err(Rejection("the credentials have expired"));
        }
        Ok(caller)
    }
}
