//! Who a client is: the ports that it comes in by, TLS, and the providers that turn credentials
//! into a role. What a role may do is the broker's business. No error here repeats a secret.

mod basic;
mod crypt;
mod entrance;
#[cfg(test)]
mod fuzz;
pub mod jwt;
mod login;
mod material;
mod openid;
pub mod signing;
mod tls;
mod token;

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;

use self::{basic::Passwords, jwt::Jwt, openid::OpenId, token::Tokens};
pub use self::{
    entrance::{Arrival, Entrance, Entrances, Origin, SideDoor, Stream},
    login::Credentials,
    tls::Tls,
};
use crate::config::{Config, Provider};
pub use crate::tls::SetupError;

pub const MAX_ROLE_BYTES: usize = 1024;
const MAX_CREDENTIAL_BYTES: usize = 64 << 10;

/// Begins the tokens that the broker makes for functions. They need no provider.
pub const FUNCTION_TOKEN: &str = "geminga-function:";

/// Gives the role of such a token, if it is a function's.
pub type FunctionCheck = Box<dyn Fn(String) -> BoxFuture<'static, Option<String>> + Send + Sync>;

/// Why credentials are not accepted. The client is told.
#[derive(Debug, thiserror::Error)]
#[error("authentication failed: {0}")]
pub struct Rejection(pub &'static str);

/// An authenticated client, or any client while authentication is off.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    role: Option<Arc<str>>,
    /// The role of the proxy that it has come through.
    proxy: Option<Arc<str>>,
    expires_ms: Option<u64>,
}

impl Caller {
    fn new(role: &str, expires_ms: Option<u64>) -> Result<Self, Rejection> {
        if role.is_empty() || role.len() > MAX_ROLE_BYTES {
            return Err(Rejection("the role is empty or too long"));
        }
        Ok(Self {
            role: Some(role.into()),
            proxy: None,
            expires_ms,
        })
    }

    /// A client of which only its role is known, from a proxy.
    pub fn named(role: &str) -> Result<Self, Rejection> {
        Self::new(role, None)
    }

    /// The one with these `roles`, for which another broker vouches.
    pub fn vouched(roles: &[String]) -> Self {
        let role = |at: usize| roles.get(at).map(|it| it.as_str().into());
        Self {
            role: role(0),
            proxy: role(1),
            expires_ms: None,
        }
    }

    /// `None` while authentication is off.
    pub fn role(&self) -> Option<&str> {
        self.role.as_deref()
    }

    /// The roles that each need the permission for what this caller does.
    pub fn roles(&self) -> impl Iterator<Item = &str> {
        self.role().into_iter().chain(self.proxy.as_deref())
    }

    pub fn can_expire(&self) -> bool {
        self.expires_ms.is_some()
    }

    pub fn expires_ms(&self) -> Option<u64> {
        self.expires_ms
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
    open_id: Option<OpenId>,
    passwords: Option<Passwords>,
    anonymous: Option<Caller>,
    proxy_roles: Vec<String>,
    authorizes: bool,
    pub functions: OnceLock<FunctionCheck>,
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
            functions: OnceLock::new(),
            certificates: uses(Provider::Tls),
            tokens: (uses(Provider::Token).then(|| Tokens::load(config))).transpose()?,
            open_id: (uses(Provider::OpenId).then(|| OpenId::load(config))).transpose()?,
            proxy_roles: config.security.proxy_roles.clone(),
            authorizes: config.security.authorization_enabled,
            passwords: (uses(Provider::Basic).then(|| Passwords::load(config))).transpose()?,
            anonymous: anonymous.map_err(|why| SetupError::new("anonymousUserRole", why.0))?,
        })
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    /// Whether a provider is turned on for this method, named as on the wire.
    pub fn takes(&self, method: &str) -> bool {
        match method {
            "tls" => self.certificates,
            "token" => self.tokens.is_some() || self.open_id.is_some(),
            "basic" => self.passwords.is_some(),
            _ => false,
        }
    }

    /// A method that no provider has counts as no credentials, as in Pulsar. Credentials that a
    /// provider rejects never fall back to the anonymous role.
    pub async fn authenticate(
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
        if let Some((check, token)) = self
            .functions
            .get()
            .zip(data.strip_prefix(FUNCTION_TOKEN.as_bytes()))
        {
            let role = check(String::from_utf8_lossy(token).into()).await;
            return Caller::named(&role.ok_or(Rejection("no function has this token"))?);
        }
        let caller = match (method, &self.passwords) {
            ("tls", _) if self.takes(method) => tls::identify(origin.certificate.as_ref())?,
            ("token", _) if self.takes(method) => self.identify_bearer(data, now_ms).await?,
            ("basic", Some(passwords)) => passwords.identify(data)?,
            _ => self.anonymous.clone().ok_or(Rejection(
                "there are no credentials of a kind that this broker takes",
            ))?,
        };
        if caller.is_expired(now_ms) {
            return Err(Rejection("the credentials have expired"));
        }
        Ok(caller)
    }

    /// The broker's own key is tried first, since that needs no network.
    async fn identify_bearer(&self, token: &[u8], now_ms: u64) -> Result<Caller, Rejection> {
        let token = String::from_utf8_lossy(token);
        let jwt = Jwt::parse(&token)?;
        let by_key = self.tokens.as_ref().map(|it| it.identify(&jwt, now_ms));
        match (by_key, &self.open_id) {
            (None | Some(Err(_)), Some(open_id)) if open_id.knows_issuer(&jwt) => {
                // Boxed, or every connection's task would have room for a fetch.
                Box::pin(open_id.identify(&jwt, now_ms)).await
            }
            (by_key, _) => by_key.unwrap_or(Err(openid::UNKNOWN_ISSUER)),
        }
    }

    fn is_proxy(&self, caller: &Caller) -> bool {
        let role = caller.role();
        self.proxy_roles.iter().any(|it| Some(&**it) == role)
    }

    /// Who is acting when `own` says that it speaks for `original`. A proxy must name a client,
    /// or it would lend its own role to all of them, and nobody else may.
    pub fn forward(&self, own: Caller, original: Option<Caller>) -> Result<Caller, Rejection> {
        let why = match (self.is_proxy(&own), original) {
            (false, None) => return Ok(own),
            (true, Some(original)) if !self.is_proxy(&original) => {
                let proxy = own.role;
                return Ok(Caller { proxy, ..original });
            }
            _ if !self.authorizes => return Ok(own),
            (true, Some(_)) => "the original principal is a proxy role itself",
            (true, None) => "a proxy role must name its original principal",
            (false, Some(_)) => "only a proxy role may name an original principal",
        };
        Err(Rejection(why))
    }
}
